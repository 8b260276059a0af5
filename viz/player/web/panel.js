// The panel. What does not fit flows into further columns, and each column is a page.

const flow = $("flow");
const pageOf = (element) => {
  const x = element.getBoundingClientRect().left - flow.getBoundingClientRect().left;
  return Math.floor((x + flow.scrollLeft) / flow.clientWidth);
};
const panelPages = () => Math.round(flow.scrollWidth / flow.clientWidth) || 1;
const pageCount = () => Math.max(panelPages(), chosen ? 1 : railGroups().length);

// A sign stands level with the arrays, and a caption comes between them and their norms.
function row([formula, ...terms]) {
  const maps = terms.map(([, , index]) => unpack(index));
  // The terms of a sum share one colour scale, so that they can be compared.
  const shared = terms.some(([sign]) => sign === "+") && Math.max(...maps.map((map) => map.reach));
  const shown = terms.map(([sign, caption], i) => {
    const map = maps[i], label = make("div", "caption", ...typeset(caption));
    const entries = map.summary.replaceAll(", ", ",\n");
    const body = map.width
      ? [heatMap(map, shared || map.reach, [30, 80]), label, make("div", "summary", entries)]
      : [make("div", "summary number", map.summary), label];
    return make("div", "term", make("span", "sign", sign), make("div", "array", ...body));
  });
  const written = make("div", "formula", ...typeset(formula));
  return make("div", "row", written, make("div", terms.length > 3 ? "terms long" : "terms", ...shown));
}

function fillPanel() {
  const { stage: now, title, remark, line, sections = {} } = slides[at];
  const section = (name, className, body) => make("section", className, make("h3", "", name), ...body);
  const code = ([place, text]) =>
    make("p", "line", make("span", "", place), " ", make("code", "", text));
  let heading = title, body = [];
  if (chosen === "help") {
    heading = "Keys";
    body = [$("keys").content.cloneNode(true)];
  } else if (chosen) {
    const [name, shown, source] = looks[chosen];
    heading = name;
    body = Object.entries(shown).map(([kind, i]) => section(kind, "large", largeMap(i)));
    if (source) body.unshift(code(source));
  } else {
    if (line) body.push(code(line));
    if (remark) body.push(make("p", "remark", ...typeset(remark)));
    if (at === 0) body.push($("welcome").content.cloneNode(true));
    body.push(...Object.entries(sections).map(([name, rows]) => section(name, "", rows.map(row))));
  }
  const h2 = make("h2", "", ...typeset(heading));
  $("close").hidden = !chosen;
  $("heading").replaceChildren(h2);
  flow.replaceChildren(...body);
  document.body.classList.remove("wide");
  if (h2.offsetHeight > $("panel").clientHeight / 3) flow.prepend(h2); // too long to repeat
  document.body.classList.toggle("wide", now === "done" && !chosen && panelPages() > 1);
  flow.scrollTop = 0;
}

function showPage(pages) {
  flow.scrollLeft = Math.min(page, panelPages() - 1) * flow.getBoundingClientRect().width;
  $("page").textContent = pages > 1 ? `page ${page + 1} of ${pages}` : "";
  const continued = [...flow.querySelectorAll(".row:has(.term)")].find(
    (each) => pageOf(each.firstChild) < page && page <= pageOf(each.lastChild.lastChild),
  );
  const where = continued ? [...continued.firstChild.cloneNode(true).childNodes, ", continued"] : null;
  $("where").replaceChildren(...(where ?? [chosen ? "" : slides[at].where ?? ""]));
  hideReading();
}

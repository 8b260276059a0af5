// The graph as it stands at this slide, and the strip that keeps its rails in sight.

const firstSlide = { forward: new Map(), backward: new Map() };
const weights = new Map(); // each shared weight's id → its gradient before the first share
slides.forEach(({ stage, boxes = [], wires = [], taps = [], sums = {} }, i) => {
  const first = firstSlide[stage === "forward" ? stage : "backward"];
  for (const id of [...boxes, ...wires, ...taps]) if (!first.has(id)) first.set(id, i);
  for (const [id, total] of Object.entries(sums)) weights.set(id, total.replace(/ .*/, " 0"));
});
const isGraded = (id) => at >= (firstSlide.backward.get(id) ?? slides.length - 1);
const sumsSoFar = () =>
  Object.assign(Object.fromEntries(weights), ...slides.slice(0, at + 1).map((slide) => slide.sums));

// The ids of what this slide is about.
function lit() {
  const { stage: now, boxes = [], wires = [], arrivals = [], taps = [], sums = {} } = slides[at];
  return now === "done" ? boxes : [...boxes, ...wires, ...arrivals, ...Object.keys(sums), ...taps];
}

function markGraph() {
  const active = new Set(lit()), near = new Set(lit().flatMap((id) => ends[id] ?? []));
  for (const [id, part] of parts) {
    const summing = weights.has(id) && slides[at].stage === "backward";
    part.classList.toggle("valued", at >= (firstSlide.forward.get(id) ?? 0));
    part.classList.toggle("graded", summing || isGraded(id));
    part.classList.toggle("active", active.has(id));
    part.classList.toggle("near", near.has(id));
    part.classList.toggle("chosen", id === chosen);
    part.classList.toggle("alarm", at >= alarms[id]);
    part.classList.toggle("before-alarm", at < alarms[id]);
  }
  for (const [id, total] of Object.entries(sumsSoFar())) {
    parts.get(id).querySelector(".gradient").textContent = total;
  }
}

// A few rails stay in the strip. Of more, it holds those being updated, a group to a page.
function railGroups() {
  const { stage: now, sums = {} } = slides[at];
  if (!["forward", "backward"].includes(now)) return [];
  const most = clamp(Math.floor(stage.clientHeight / (7.5 * em())), 1, 5);
  const shown = rails.length <= Math.min(most, 3) ? rails : rails.filter(({ id }) => id in sums);
  const count = Math.ceil(shown.length / most) || 1, size = Math.ceil(shown.length / count);
  return Array.from({ length: count }, (_, i) => shown.slice(i * size, (i + 1) * size));
}

function fillStrip(pages) {
  const groups = railGroups(), group = groups[Math.floor((page * groups.length) / pages)];
  $("strip").hidden = !group || (!group.length && steps.length < 2);
  if ($("strip").hidden) return;
  const { column, stage: now } = slides[at], totals = sumsSoFar(), active = lit();
  const marked = (element, id) => {
    element.dataset.id = id;
    element.classList.toggle("active", active.includes(id));
    element.classList.toggle("alarm", at >= alarms[id]);
    return element;
  };
  const track = (className, contents) =>
    make("div", className, ...steps.map((_, i) => make("div", i === column ? "now" : "", contents(i))));
  function dot([id, label, colour] = []) {
    if (!id) return "";
    const spot = make("i", "");
    if (isGraded(id)) spot.style.background = spot.style.borderColor = colour;
    return marked(make("span", "share", spot, make("span", "", isGraded(id) ? label : "")), id);
  }
  const rows = group.flatMap(({ id, name, taps }) => {
    const total = make("b", "", now === "backward" ? totals[id] ?? "" : "");
    const pill = make("div", "pill", make("span", "", ...typeset(name)), total);
    return [marked(pill, id), track("track", (i) => dot(taps[i]))];
  });
  const timeline = steps.length > 1 ? [track("timeline", (i) => make("span", "", steps[i]))] : [];
  $("strip").replaceChildren(...rows, ...timeline);
}

// The steps start as one pile in the middle, where the folded cell stood, and slide apart.
function fanOut() {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const timing = { duration: 1300 / $("speed").value, easing: "ease-in-out" };
  const rest = new Set(picture.querySelectorAll("g g"));
  for (const ids of columns) {
    const { x, width } = parts.get(ids[0]).getBBox();
    const transform = `translateX(${picture.viewBox.baseVal.width / 2 - x - width / 2}px)`;
    for (const part of ids.map((id) => parts.get(id))) {
      part.animate([{ transform }, { transform, offset: 0.2 }, { transform: "none" }], timing);
      rest.delete(part);
    }
  }
  for (const part of rest) part.animate([{ opacity: 0 }, { opacity: 0, offset: 0.7 }, {}], timing);
}

// Press Page Down to the end, and report each slide's text that no page showed whole and large.
(least) => {
  const $ = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const edges = (selector) => $(selector).getBoundingClientRect();
  const inside = (a, b) =>
    a.left >= b.left - 1 && a.right <= b.right + 1 && a.top >= b.top - 1 && a.bottom <= b.bottom + 1;
  const place = () => `${$("#scrubber").value} ${$("#page").textContent}`;

  function* texts(root) {
    const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode, parent = node.parentElement;
      if (node.data.trim() && parent.checkVisibility({ visibilityProperty: true })) yield node;
    }
  }

  function isLegible(node, room) {
    const parent = node.parentElement, range = document.createRange();
    range.selectNodeContents(node);
    const size = parseFloat(getComputedStyle(parent).fontSize) * (parent.getScreenCTM?.().a ?? 1);
    return size >= least && [...range.getClientRects()].every((line) => inside(line, room));
  }

  const slides = [], places = [];
  while (places.at(-1) !== place()) {
    places.push(place());
    const slide = (slides[$("#scrubber").value] ??= { panel: [], graph: [], rails: [], signs: [] });
    const { left, right, top, bottom } = edges("#stage");
    const clear = { left, right, top, bottom: $("#strip").hidden ? bottom : edges("#strip").top };
    [...texts($("#heading")), ...texts($("#flow"))].forEach((node, i) => {
      const seen = slide.panel[i] === null || isLegible(node, edges("#panel"));
      slide.panel[i] = seen ? null : node.data;
    });
    const active = all("#unrolled .box.active:not([data-id^=weight])");
    const box = active.find((g) => inside(g.getBoundingClientRect(), clear));
    if (active.length && !box) slide.graph.push("the box is out of sight");
    if (all("#unrolled .near").some((g) => !g.checkVisibility())) slide.graph.push("a source is hidden");
    for (const node of box ? texts(box) : []) if (!isLegible(node, clear)) slide.graph.push(node.data);
    for (const part of $("#strip").hidden ? [] : all("#strip .active")) {
      const written = [...texts(part)];
      if (written.length && written.every((node) => isLegible(node, edges("#stage")))) {
        slide.rails.push(part.dataset.id);
      }
    }
    for (const sign of all(".term:has(canvas) .sign").filter((each) => each.innerText)) {
      const at = sign.getBoundingClientRect(), map = sign.parentNode.querySelector("canvas").getBoundingClientRect();
      const range = document.createRange();
      range.selectNodeContents(sign);
      const glyph = range.getBoundingClientRect();
      if (at.width && (glyph.top < map.top || glyph.bottom > map.bottom)) slide.signs.push(sign.innerText);
    }
    slide.terms = all(".term").length;
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "PageDown", bubbles: true }));
  }
  const faults = ({ panel, graph, signs }) => [...panel.filter(Boolean), ...graph, ...signs];
  return { places, slides: slides.map((slide) => ({ ...slide, faults: faults(slide) })) };
}

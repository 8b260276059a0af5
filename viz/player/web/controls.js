// Moving from slide to slide, by buttons, keys, the mouse and fingers.

let timer = null;
const tabs = [...document.querySelectorAll("nav button")];

function show(index, toPage = 0, id = null) {
  const before = slides[at].stage;
  at = clamp(index, 0, slides.length - 1);
  chosen = id;
  const now = (document.body.dataset.stage = slides[at].stage);
  for (const tab of tabs) tab.setAttribute("aria-current", tab.dataset.stage === now);
  $("scrubber").value = at;
  $("position").value = `${at + 1} / ${slides.length}`;
  markGraph();
  fillPanel();
  turnTo(toPage);
  if (before === "folded" && now === "unrolled" && !id) fanOut();
}

function turnTo(wanted) {
  const pages = pageCount();
  page = clamp(wanted, 0, pages - 1);
  showPage(pages);
  fillStrip(pages);
  remember();
}

const atEnd = () => at === slides.length - 1 && page === pageCount() - 1;

// Through the pages of a slide, and then to the next slide.
function step(by) {
  if (page + by >= 0 && page + by < pageCount()) turnTo(page + by);
  else if (slides[at + by]) show(at + by, by < 0 ? Infinity : 0);
  else if (chosen) show(at);
  aim(true);
}

function go(index, id) {
  pause();
  show(index, 0, id);
  aim(true);
}

function pause() {
  timer = clearTimeout(timer);
  $("play").textContent = "Play";
}

function advance() {
  if (atEnd()) go(0);
  else step(1);
  if (atEnd()) return pause();
  timer = setTimeout(advance, (slides[at].stage === "forward" ? 900 : 2000) / $("speed").value);
  $("play").textContent = "Pause";
}

// The folded cell has no numbers of its own, so inspecting it opens it.
const opened = () => (slides[at].stage === "folded" ? at + 1 : at);

function click(id) {
  if (opened() !== at) return go(opened(), twins[id]);
  if (!(id in looks) && !chosen) return;
  pause();
  const width = stage.clientWidth;
  show(at, 0, id in looks ? id : null);
  if (stage.clientWidth !== width) aim(false);
}

// Go through everything of one kind, this slide's first.
function inspect(kind, by) {
  const all = [...new Set([...lit(), ...Object.keys(looks)])];
  const ids = all.filter((id) => id in looks && parts.get(id).matches(kind));
  const from = ids.includes(chosen) ? ids.indexOf(chosen) : Math.min(-by, 0);
  if (ids.length) go(opened(), ids.at((from + by) % ids.length));
}

// The place is kept in two ways, since a sandbox or the reader's settings may forbid either.

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

// Which of several equal players in one page this is.
const copy = attempt(() => {
  const frames = [...frameElement.ownerDocument.querySelectorAll("iframe")];
  return frames.filter((frame) => frame.srcdoc === frameElement.srcdoc).indexOf(frameElement);
});
const placeKey = `player ${document.baseURI.split(/[?#]/)[0]} ${$("data").dataset.checksum} ${copy}`;

function remember() {
  const here = [at, chosen ? 0 : page];
  attempt(() => sessionStorage.setItem(placeKey, JSON.stringify(here)));
  attempt(() => history.replaceState({ [placeKey]: here }, ""));
}

const recall = () =>
  attempt(() => JSON.parse(sessionStorage.getItem(placeKey))) ?? history.state?.[placeKey] ?? [0, 0];

// Buttons and keys

for (const tab of tabs) {
  const first = slides.findIndex((slide) => slide.stage === tab.dataset.stage);
  tab.hidden = first < 0;
  tab.onclick = () => go(first);
}
const pace = (change) => ($("speed").selectedIndex = clamp($("speed").selectedIndex + change, 0, 4));
const stepper = (by) => () => {
  pause();
  step(by);
};
const buttons = {
  play: () => (timer ? pause() : advance()),
  back: stepper(-1),
  next: stepper(1),
  "zoom-in": () => zoom(1.3),
  "zoom-out": () => zoom(1 / 1.3),
  fit,
  full: () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
  help: () => go(at, chosen === "help" ? null : "help"),
  close: () => go(at),
};
const keys = {
  " ": buttons.play,
  // A presenter's clicker sends one of these pairs.
  pageup: buttons.back, arrowleft: buttons.back, arrowup: buttons.back,
  pagedown: buttons.next, arrowright: buttons.next, arrowdown: buttons.next,
  home: () => go(0), end: () => go(Infinity),
  "+": buttons["zoom-in"], "=": buttons["zoom-in"], "-": buttons["zoom-out"], 0: fit,
  "[": () => pace(-1), "]": () => pace(1),
  f: () => $("full").hidden || buttons.full(),
  i: (by) => inspect(BOX, by),
  a: (by) => inspect(".wire", by),
  w: (by) => inspect(".weight", by),
  d: (by) => inspect(".tap", by),
  "?": buttons.help,
  escape: () => (chosen ? go(at) : document.activeElement.blur()),
};
for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
flow.onclick = ({ target }) => target.id === "start" && buttons.play();
$("full").hidden = !document.fullscreenEnabled;
$("scrubber").max = slides.length - 1;
$("scrubber").oninput = () => go(+$("scrubber").value);

onkeydown = (event) => {
  const { key, target, shiftKey } = event, name = key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (key === " " && target.matches("button, select")) return;
  if (ARROWS[key]?.[1] && target.matches("select")) return;
  if (shiftKey && key in ARROWS) pan(...ARROWS[key].map((way) => -6 * em() * way));
  else if (Object.hasOwn(keys, name)) keys[name](shiftKey ? -1 : 1);
  else return;
  event.preventDefault();
};

// The mouse and fingers

function zoomAt(factor, x, y) {
  const { left, top } = stage.getBoundingClientRect();
  zoom(factor, x - left, y - top);
}

// Inside another page, the bare wheel must go on scrolling that page.
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && window.parent !== window && !document.fullscreenElement) return;
  event.preventDefault();
  zoomAt(2 ** (-clamp(event.deltaY, -100, 100) / 300), event.clientX, event.clientY);
}, { passive: false });

const pointers = new Map(); // those that are down: id → its last event
let pressed = null; // what a click would be on; null once the pointer has dragged
const distance = (a, b) => Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY);

stage.onpointerdown = (event) => {
  if (event.button) return;
  pointers.set(event.pointerId, event);
  pressed = pointers.size === 1 ? event.target : null;
  stage.setPointerCapture(event.pointerId);
};
stage.onpointermove = (event) => {
  const last = pointers.get(event.pointerId);
  if (!last || (pressed && distance(event, last) < 6)) return;
  pressed = null;
  pointers.set(event.pointerId, event);
  const other = [...pointers.values()].find((each) => each !== event);
  if (!other) return pan(event.clientX - last.clientX, event.clientY - last.clientY);
  const middle = (axis) => (event[axis] + other[axis]) / 2;
  pan((event.clientX - last.clientX) / 2, (event.clientY - last.clientY) / 2);
  zoomAt(distance(event, other) / (distance(last, other) || 1), middle("clientX"), middle("clientY"));
};
stage.onpointerup = stage.onpointercancel = ({ pointerId, type }) => {
  const clicked = pointers.delete(pointerId) && type === "pointerup" && pressed;
  if (clicked) click(clicked.closest("#stage [data-id]")?.dataset.id);
};

// A new size breaks the panel into other pages.
[at, page] = recall();
new ResizeObserver(() => {
  if (!stage.clientWidth) return; // a notebook hides what is out of view
  show(at, page, chosen);
  aim(false);
  document.body.inert = false;
}).observe(document.body);

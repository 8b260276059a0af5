// Every number and sentence comes from Python. This script shows one slide of them at a time.

const $ = (id) => document.getElementById(id);
const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const zipped = new Blob([bytes($("data").textContent)]).stream();
const json = new Response(zipped.pipeThrough(new DecompressionStream("deflate")));
const { slides, looks, columns, arrays } = await json.json();
const stage = $("stage");
const picture = $("unrolled").firstElementChild;
const parts = new Map(
  [...picture.querySelectorAll("g:is(.box, .wire, .tap, .frame)")].map((g) => [g.dataset.id, g]),
);
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
let at = 0; // the slide on show
let timer = null;
let chosen = null; // the id of what was clicked

// The panel

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// Text is never parsed as HTML. Control characters enclose a subscript, as in text.py.
const typeset = (label) =>
  label.split(/[\x0e\x0f]/).map((run, i) => (i % 2 ? make("sub", "", run) : run));
const digits = (x) => String(+x.toPrecision(3)).replace("-", "−").replace("Infinity", "∞");

function float16(bits) {
  const exponent = (bits >> 10) & 31, fraction = (bits & 1023) / 1024;
  const special = fraction ? NaN : Infinity;
  const size = exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14;
  return (bits >> 15 ? -1 : 1) * (exponent === 31 ? special : size);
}

function unpack(index) {
  const [summary, shape, width, block, reach = 0, data = ""] = arrays[index];
  const halves = new Uint16Array(bytes(data).buffer);
  const values = Array.from(halves, (bits) => float16(bits) * (reach || 1));
  return { summary, shape, width, block, reach, values };
}

// Red below zero, blue above, black for NaN and infinity.
function colour(value, reach) {
  if (!isFinite(value)) return [0, 0, 0];
  const strength = Math.sqrt(Math.abs(value) / (reach || 1));
  return (value < 0 ? [178, 24, 43] : [33, 102, 172]).map((end) => 255 + (end - 255) * strength);
}

// Where values must share a pixel the largest wins, so a lone row of a one-hot product still shows.
function heatMap({ values, width }, reach, [mostRows, mostColumns]) {
  const height = values.length / width;
  const image = new ImageData(Math.min(width, mostColumns), Math.min(height, mostRows));
  const strongest = new Float64Array(image.width * image.height);
  values.forEach((value, i) => {
    const y = Math.floor((Math.floor(i / width) * image.height) / height);
    const pixel = y * image.width + Math.floor(((i % width) * image.width) / width);
    if (isNaN(value) || Math.abs(value) > Math.abs(strongest[pixel])) strongest[pixel] = value;
  });
  strongest.forEach((value, pixel) => image.data.set([...colour(value, reach), 255], 4 * pixel));
  const canvas = Object.assign(make("canvas", ""), { width: image.width, height: image.height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function row([formula, ...terms]) {
  const maps = terms.map(([, , index]) => unpack(index));
  // The terms of a sum share one colour scale, so that they can be compared.
  const shared = terms.some(([sign]) => sign === "+") && Math.max(...maps.map((map) => map.reach));
  const size = [24, terms.length > 3 ? 44 : 80];
  const shown = terms.flatMap(([sign, caption], i) => [
    ...(sign ? [make("span", "sign", sign)] : []),
    make(
      "div", "term",
      ...(maps[i].width ? [heatMap(maps[i], shared || maps[i].reach, size)] : []),
      make("div", "summary", maps[i].summary),
      make("div", "caption", ...typeset(caption)),
    ),
  ]);
  const written = make("div", "formula", ...typeset(formula));
  return make("div", "row", written, make("div", "terms", ...shown));
}

function numberTable({ values, width, reach }) {
  const table = make("table", "");
  values.forEach((value, i) => {
    const cell = (i % width ? table.rows[table.rows.length - 1] : table.insertRow()).insertCell();
    cell.textContent = digits(value);
    cell.style.background = `rgb(${colour(value, reach)})`;
    cell.style.color = Math.abs(value) <= 0.55 * reach ? "" : "white";
  });
  return table;
}

function largeMap(index) {
  const map = unpack(index);
  const summary = make("div", "summary", map.summary);
  if (!map.width) return [summary];
  const [tall, wide] = map.block, pooled = tall * wide > 1;
  const about = `Shape ${map.shape}.` + (pooled ? ` A square: the largest of ${tall}×${wide}.` : "");
  const note = make("p", "reading", about);
  if (map.width <= 6 && map.values.length <= 36 && !pooled) return [summary, numberTable(map), note];
  const canvas = heatMap(map, map.reach, [180, 280]), height = map.values.length / map.width;
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const i = clamp(Math.floor((offsetY / canvas.clientHeight) * height), 0, height - 1);
    const j = clamp(Math.floor((offsetX / canvas.clientWidth) * map.width), 0, map.width - 1);
    const entry = `${pooled ? "near " : ""}[${height > 1 ? `${i * tall}, ` : ""}${j * wide}]`;
    note.textContent = `${entry} ≈ ${digits(map.values[i * map.width + j])}`;
  };
  canvas.onpointerleave = () => (note.textContent = about);
  const key = make("p", "key", digits(-map.reach), make("i", ""), digits(map.reach));
  return [summary, canvas, key, note];
}

function fillPanel() {
  const { title, remark = "", sections = {} } = slides[at];
  const section = (name, className, body) => make("section", className, make("h3", "", name), ...body);
  let top = [make("h2", "", ...typeset(title)), make("p", "remark", ...typeset(remark))];
  let body = Object.entries(sections).map(([name, rows]) => section(name, "", rows.map(row)));
  if (chosen) {
    const close = Object.assign(make("button", "", "Close"), { id: "close", onclick: () => choose() });
    top = [close, make("h2", "", ...typeset(looks[chosen][0]))];
    body = Object.entries(looks[chosen][1]).map(([name, i]) => section(name, "large", largeMap(i)));
  } else if (at === 0) {
    top.push($("welcome").content.cloneNode(true));
    top.at(-1).getElementById("start").onclick = buttons.play;
  }
  $("panel").replaceChildren(...top, make("div", "sections", ...body));
  $("panel").scrollTop = 0;
}

function choose(id) {
  parts.get(chosen)?.classList.remove("chosen");
  chosen = id in looks ? id : null;
  parts.get(chosen)?.classList.add("chosen");
  if (chosen) pause();
  fillPanel();
}

// The graph

const firstSlide = { forward: new Map(), backward: new Map() };
const weights = new Map(); // each shared weight's id → its gradient before the first share
slides.forEach(({ stage, boxes = [], wires = [], taps = [], sums = {} }, i) => {
  const first = firstSlide[stage === "forward" ? stage : "backward"];
  for (const id of [...boxes, ...wires, ...taps]) if (!first.has(id)) first.set(id, i);
  for (const [id, total] of Object.entries(sums)) weights.set(id, total.replace(/ .*/, " 0"));
});
// They slide along their rails to stay in sight, so they must be drawn over the taps.
for (const id of weights.keys()) parts.get(id).parentNode.append(parts.get(id));

// The folded cell is only an introduction, so it gets the room of its weights and its legend.
function cropToCell(svg) {
  const kept = [...svg.querySelectorAll(".box:not(.weight), .frame, .wire")].map((g) => g.getBBox());
  const [x, y] = ["x", "y"].map((axis) => Math.min(...kept.map((box) => box[axis])) - 12);
  const width = Math.max(...kept.map((box) => box.x + box.width)) + 12 - x;
  const height = Math.max(...kept.map((box) => box.y + box.height)) + 12 - y;
  svg.setAttribute("viewBox", `${x} ${y + svg.viewBox.baseVal.height} ${width} ${height}`);
}

function show(index) {
  const before = slides[at].stage;
  at = clamp(index, 0, slides.length - 1);
  const { stage: now, boxes = [], wires = [], arrivals = [], taps = [], sums = {} } = slides[at];
  const lit = now === "done" ? [] : [...boxes, ...wires, ...arrivals, ...taps, ...Object.keys(sums)];
  for (const [id, part] of parts) {
    const summing = weights.has(id) && now === "backward";
    part.classList.toggle("valued", at >= (firstSlide.forward.get(id) ?? 0));
    part.classList.toggle("graded", summing || at >= (firstSlide.backward.get(id) ?? slides.length - 1));
    part.classList.toggle("active", lit.includes(id));
  }
  const totals = Object.assign({}, ...slides.slice(0, at + 1).map((slide) => slide.sums));
  for (const [id, zero] of weights) {
    parts.get(id).querySelector(".gradient").textContent = totals[id] ?? zero;
  }
  document.body.dataset.stage = now;
  for (const tab of tabs) tab.setAttribute("aria-current", tab.dataset.stage === now);
  $("scrubber").value = at;
  $("position").value = `${at + 1} / ${slides.length}`;
  choose();
  aim(true);
  if (before === "folded" && now === "unrolled") fanOut();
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

// The camera. It shows everything if that is legible, and otherwise follows the active box.

const camera = { x: 0, y: 0, scale: 1, chosenScale: null };
const current = () => (slides[at].stage === "folded" ? $("folded") : $("unrolled")).firstElementChild;
const em = () => parseFloat(getComputedStyle(document.body).fontSize);

function fittingScale() {
  const { width, height } = current().viewBox.baseVal;
  return Math.min(stage.clientWidth / width, stage.clientHeight / height, em() / 8);
}

function place(glide) {
  const { width, height } = current().viewBox.baseVal;
  const kept = (offset, room, size) =>
    size <= room && !camera.dragged ? (room - size) / 2 : clamp(offset, 60 - size, room - 60);
  camera.x = kept(camera.x, stage.clientWidth, width * camera.scale);
  camera.y = kept(camera.y, stage.clientHeight, height * camera.scale);
  stage.classList.toggle("gliding", glide);
  const transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
  Object.assign(current().style, { width: `${width}px`, height: `${height}px`, transform });
  for (const id of weights.keys()) {
    // The sums stay in sight, however far the camera goes along their rails.
    const shift = (4 - camera.x) / camera.scale - parts.get(id).getBBox().x;
    parts.get(id).style.transform = `translateX(${Math.max(shift, 0)}px)`;
  }
}

function aim(glide) {
  const box = parts.get(slides[at].boxes?.[0])?.getBBox(), fitting = fittingScale();
  const { width, height } = current().viewBox.baseVal;
  const tooSmall = fitting < em() / 21 && (box || fitting < em() / 110) && current() === picture;
  const close = clamp(stage.clientHeight / height, em() / 16, em() / 13);
  const scale = (current() === picture && camera.chosenScale) || (tooSmall ? close : fitting);
  const follow = (offset, room, size, middle) => {
    const seen = Math.abs(offset + middle * scale - room / 2) < 0.3 * room;
    const wanted = scale === camera.scale && (seen || !box) ? offset : room / 2 - middle * scale;
    return clamp(wanted, room - size * scale, 0);
  };
  // Graphviz counts y upwards from the bottom, so the boxes' y is negative.
  const [x, y] = box ? [box.x + box.width / 2, height + box.y + box.height / 2] : [0, height / 2];
  if (!box) camera.x = 0; // with no box to follow, show the first step and the weights
  camera.x = follow(camera.x, stage.clientWidth, width, x);
  camera.y = follow(camera.y, stage.clientHeight, height, y);
  Object.assign(camera, { scale, dragged: false });
  place(glide && current().style.transform !== "");
}

function zoom(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const scale = clamp(camera.scale * factor, fittingScale() / 2, 8);
  camera.x = x - ((x - camera.x) * scale) / camera.scale;
  camera.y = y - ((y - camera.y) * scale) / camera.scale;
  camera.scale = scale;
  if (current() === picture) camera.chosenScale = scale;
  place(false);
}

function fit() {
  const whole = camera.scale === fittingScale() || current() !== picture;
  camera.chosenScale = whole ? null : fittingScale();
  aim(true);
}

// The controls

function pause() {
  timer = clearTimeout(timer);
  $("play").textContent = "Play";
}

function advance() {
  show(at === slides.length - 1 ? 0 : at + 1);
  if (at === slides.length - 1) return pause();
  timer = setTimeout(advance, (slides[at].stage === "forward" ? 700 : 2000) / $("speed").value);
  $("play").textContent = "Pause";
}

function go(index) {
  pause();
  show(index);
}

const tabs = [...document.querySelectorAll("nav button")];
for (const tab of tabs) {
  const first = slides.findIndex((slide) => slide.stage === tab.dataset.stage);
  tab.hidden = first < 0;
  tab.onclick = () => go(first);
}
const pace = (change) => ($("speed").selectedIndex = clamp($("speed").selectedIndex + change, 0, 4));
const buttons = {
  play: () => (timer ? pause() : advance()),
  back: () => go(at - 1),
  next: () => go(at + 1),
  "zoom-in": () => zoom(1.3),
  "zoom-out": () => zoom(1 / 1.3),
  fit,
  full: () =>
    document.fullscreenElement ? document.exitFullscreen() : document.documentElement.requestFullscreen(),
};
const keys = {
  " ": buttons.play,
  ArrowLeft: buttons.back, PageUp: buttons.back, // a presenter's clicker sends the page keys
  ArrowRight: buttons.next, PageDown: buttons.next,
  Home: () => go(0), End: () => go(Infinity),
  "+": buttons["zoom-in"], "=": buttons["zoom-in"], "-": buttons["zoom-out"], 0: fit,
  "[": () => pace(-1), "]": () => pace(1),
  f: () => $("full").hidden || buttons.full(),
  i: () => choose(slides[at].boxes?.[0]),
  Escape: () => choose(),
};
for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
$("full").hidden = !document.fullscreenEnabled;
$("scrubber").max = slides.length - 1;
$("scrubber").oninput = () => go(+$("scrubber").value);

onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
};
onkeyup = (event) => event.key === " " && event.preventDefault(); // or it presses a button too

// Inside another page, the bare wheel must go on scrolling that page.
stage.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && window.parent !== window && !document.fullscreenElement) return;
  event.preventDefault();
  const { left, top } = stage.getBoundingClientRect();
  zoom(2 ** (-clamp(event.deltaY, -100, 100) / 300), event.clientX - left, event.clientY - top);
}, { passive: false });

stage.onpointerdown = (down) => {
  if (down.button) return;
  const { x, y } = camera;
  let moved = false;
  stage.setPointerCapture(down.pointerId);
  stage.onpointermove = (move) => {
    const dx = move.clientX - down.clientX, dy = move.clientY - down.clientY;
    if (!(moved ||= Math.hypot(dx, dy) > 4)) return;
    Object.assign(camera, { x: x + dx, y: y + dy, dragged: true });
    place(false);
  };
  stage.onpointerup = stage.onpointercancel = () => {
    stage.onpointermove = stage.onpointerup = null;
    if (!moved) choose(down.target.closest("#unrolled g")?.dataset.id);
  };
};

if ($("folded").firstElementChild) cropToCell($("folded").firstElementChild);
new ResizeObserver(() => aim(false)).observe(stage);
show(0);
document.body.inert = false;

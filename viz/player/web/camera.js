// The camera. It follows the active box, close enough for its smallest text to be read.

const camera = { x: 0, y: 0, scale: 1, chosenScale: null };
const current = () => (slides[at].stage === "folded" ? $("folded") : $("unrolled")).firstElementChild;
const room = () => ({ width: stage.clientWidth, height: stage.clientHeight - $("strip").offsetHeight });
const MARGIN = 10; // pixels around what must be seen

// In the viewBox's terms. Graphviz has an origin of its own, and shifts the whole graph.
function areaOf(part) {
  const { x, y, width, height } = part.getBBox();
  const shift = part.closest(".graph").transform.baseVal.consolidate().matrix;
  return { x: x + shift.e, y: y + shift.f, width, height };
}

function around(...areas) {
  const [x, y] = ["x", "y"].map((axis) => Math.min(...areas.map((area) => area[axis])));
  const width = Math.max(...areas.map((area) => area.x + area.width)) - x;
  return { x, y, width, height: Math.max(...areas.map((area) => area.y + area.height)) - y };
}

const graphArea = (svg) =>
  around(...[...svg.querySelectorAll(`${BOX}, .frame, .wire`)].map(areaOf));
const unrolledArea = graphArea(picture);
const smallestText = [...picture.querySelectorAll(`${BOX} :is(text, tspan)`)]
  .reduce((least, text) => Math.min(least, fontSize(text)), 16);

function scaleFor({ width, height }) {
  const free = room();
  return Math.min((free.width - 2 * MARGIN) / width, (free.height - 2 * MARGIN) / height);
}

// A phone is held close, and needs its little room for the box's neighbours.
const legibleScale = () => (1.01 * Math.min(em(), stage.clientWidth / 32)) / smallestText;
// The folded cell is only an introduction, so it gets the room of its weights and its legend.
const wholeArea = () => (current() === picture ? picture.viewBox.baseVal : graphArea(current()));
const fittingScale = () => Math.min(scaleFor(wholeArea()), 1.3 * legibleScale());

function place(glide) {
  const { width, height } = current().viewBox.baseVal;
  camera.x = clamp(camera.x, 60 - width * camera.scale, stage.clientWidth - 60);
  camera.y = clamp(camera.y, 60 - height * camera.scale, stage.clientHeight - 60);
  stage.classList.toggle("gliding", glide && current().style.transform !== "");
  const transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.scale})`;
  Object.assign(current().style, { width: `${width}px`, height: `${height}px`, transform });
}

// Stay put if the subject is in sight. Otherwise centre it, but show nothing beyond the bounds.
function frame(subject, bounds, scale) {
  for (const [axis, side] of [["x", "width"], ["y", "height"]]) {
    const free = room()[side] - 2 * MARGIN, start = camera[axis] - MARGIN + subject[axis] * scale;
    const seen = scale === camera.scale && start >= 0 && start + subject[side] * scale <= free;
    const centred = (area) => free / 2 - (area[axis] + area[side] / 2) * scale;
    const wanted = seen ? camera[axis] - MARGIN : centred(subject), last = -bounds[axis] * scale;
    const spare = free - bounds[side] * scale;
    camera[axis] = MARGIN + (spare >= 0 ? centred(bounds) : clamp(wanted, last + spare, last));
  }
  camera.scale = scale;
}

function aim(glide) {
  const ids = chosen in looks ? [chosen] : slides[at].boxes ? lit() : [];
  const [first, ...others] = ids.flatMap((id) => ends[id] ?? id).map((id) => parts.get(id));
  const onRail = (part) => part.matches(`${RAIL}, .tap`);
  const following = Boolean(first) && !onRail(first) && !camera.chosenScale;
  stage.classList.toggle("following", following);
  if (first) {
    let subject = areaOf(first);
    const bounds = following ? unrolledArea : wholeArea();
    const wanted = clamp(scaleFor(bounds), legibleScale(), 1.3 * legibleScale());
    const scale = camera.chosenScale ?? Math.min(wanted, scaleFor(subject));
    for (const other of others.filter((part) => !onRail(part))) {
      const both = around(subject, areaOf(other));
      if (scaleFor(both) >= scale) subject = both;
    }
    frame(subject, bounds, scale);
  } else {
    // All of a very long run would be a smear, so show its first steps.
    const whole = wholeArea(), tall = scaleFor({ width: 1, height: whole.height });
    const overview = Math.max(fittingScale(), Math.min(tall, legibleScale() / 8));
    const start = { x: whole.x, y: whole.y, width: 0, height: whole.height };
    frame(start, whole, (current() === picture && camera.chosenScale) || overview);
  }
  place(glide);
}

function pan(right, down) {
  camera.x += right;
  camera.y += down;
  stage.classList.remove("following");
  place(false);
}

function zoom(factor, x = room().width / 2, y = room().height / 2) {
  const scale = clamp(camera.scale * factor, fittingScale() / 2, 4 * legibleScale());
  const growth = scale / camera.scale - 1;
  camera.scale = scale;
  if (current() === picture) camera.chosenScale = scale;
  pan((camera.x - x) * growth, (camera.y - y) * growth);
}

function fit() {
  const follows = !camera.chosenScale && current() === picture && camera.scale !== fittingScale();
  camera.chosenScale = follows ? fittingScale() : null;
  aim(true);
}

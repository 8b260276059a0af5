// Arrays as pictures, whose entries a mouse, a finger or the arrow keys can read.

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
function heatMap(map, reach, [mostRows, mostColumns]) {
  const { values, width } = map;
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
  makeReadable(canvas, map);
  return canvas;
}

function makeReadable(canvas, { values, width, block: [tall, wide] }) {
  const height = values.length / width;
  let i = 0, j = 0;
  function read(row, column) {
    [i, j] = [clamp(row, 0, height - 1), clamp(column, 0, width - 1)];
    const entry = `${tall * wide > 1 ? "near " : ""}[${height > 1 ? `${i * tall}, ` : ""}${j * wide}]`;
    const area = canvas.getBoundingClientRect(), reading = $("reading");
    const x = area.left + ((j + 0.5) * area.width) / width;
    reading.textContent = `${entry} ≈ ${digits(values[i * width + j])}`;
    reading.hidden = false;
    const left = clamp(x - reading.offsetWidth / 2, 0, innerWidth - reading.offsetWidth);
    const top = area.top + ((i + 0.5) * area.height) / height;
    reading.style.cssText = `left: ${left}px; top: ${top}px; --tip: ${x - left}px`;
  }
  canvas.tabIndex = 0;
  canvas.onpointerdown = canvas.onpointermove = ({ offsetX, offsetY }) => {
    const down = offsetY / canvas.clientHeight, across = offsetX / canvas.clientWidth;
    read(Math.floor(down * height), Math.floor(across * width));
  };
  canvas.onmousedown = (event) => event.preventDefault(); // with the focus it would keep the arrows
  canvas.onpointerleave = ({ pointerType }) => pointerType === "mouse" && hideReading();
  canvas.onblur = hideReading;
  canvas.onfocus = () => {
    turnTo(pageOf(canvas));
    read(i, j);
  };
  canvas.onkeydown = (event) => {
    const [right, down] = ARROWS[event.key] ?? [];
    if (right === undefined || event.shiftKey) return;
    event.preventDefault();
    read(i + down, j + right);
  };
}

function hideReading() {
  $("reading").hidden = true;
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
  if (!map.width) return [make("div", "summary number", map.summary)];
  const [tall, wide] = map.block, pooled = tall * wide > 1;
  const summary = make("span", "summary", map.summary);
  const about = make("p", "", `Shape ${map.shape}, `, summary);
  if (pooled) about.append(`. A square: the largest of ${tall}×${wide}.`);
  if (map.width <= 6 && map.values.length <= 36 && !pooled) return [about, numberTable(map)];
  const key = make("p", "key", digits(-map.reach), make("i", ""), digits(map.reach));
  return [about, heatMap(map, map.reach, [140, 280]), key];
}

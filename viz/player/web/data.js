// Every number and sentence comes from Python. These scripts show one slide of them at a time.

const $ = (id) => document.getElementById(id);
const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
const zipped = new Blob([bytes($("data").textContent)]).stream();
const json = new Response(zipped.pipeThrough(new DecompressionStream("deflate")));
const { slides, looks, ends, twins, columns, steps, rails, alarms, arrays } = await json.json();
const stage = $("stage");
const picture = $("unrolled").firstElementChild;
const parts = new Map(
  [...picture.querySelectorAll("g:is(.box, .wire, .tap, .frame)")].map((g) => [g.dataset.id, g]),
);
let at = 0; // the slide on show
let page = 0; // of that slide, if it does not all fit at once
let chosen = null; // the id of what is being inspected, or "help"

const RAIL = '[data-id^="weight"]'; // a rail's box. The ops view has weights in the graph instead
const BOX = `.box:not(${RAIL})`;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const fontSize = (element) => parseFloat(getComputedStyle(element).fontSize);
const em = () => fontSize(document.body);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

// Text is never parsed as HTML. Control characters enclose a subscript, as in text.py.
const typeset = (label) =>
  label.split(/[\x0e\x0f]/).map((run, i) => (i % 2 ? make("sub", "", run) : run));

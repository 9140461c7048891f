// Making elements, and printing numbers. Page text only ever becomes a text node, never markup.
const SVG_TAGS = new Set(["svg", "line", "text", "polyline", "circle", "rect"]);
const byId = (id) => document.getElementById(id);
const fixed = (value) => (value === null ? "\u2013" : value.toFixed(3).replace("-", "\u2212"));
const counted = (value) => value.toLocaleString("en");
const runNames = (data) => (data.runs.length > 1 ? ["A", "B"] : ["predicted"]);

// Two decimals, unless they would turn a score beside the threshold into 0.
function decimals(value) {
  const text = value && Math.abs(value) < 0.005 ? value.toPrecision(1) : value.toFixed(2);
  return text.replace(/^-/, "\u2212");
}

function make(tag, attributes, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}

const dim = (...children) => make("span", { class: "dim" }, children);
const joined = (items, separator) => items.flatMap((item, number) => (number ? [separator, item] : [item]));

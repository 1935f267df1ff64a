// Making elements and formatting numbers. A string only ever becomes a text node.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const soft = (...children) => html("p", { class: "soft" }, children);
const card = (title, ...children) => html("section", {}, html("h2", {}, title), children);
const list = (items) =>
  html(
    "ul",
    {},
    items.map((item) => html("li", {}, item)),
  );

const digits = (number, most = 3) => String(Number(number.toPrecision(most)));
const times = (ratio) => `${ratio.toFixed(ratio < 0.1 || (ratio > 0.9 && ratio < 1.1) ? 3 : 2)}×`;
const span = ([low, high]) => `${times(low)} to ${times(high)}`;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const dollars = (usd) =>
  usd == null ? "unknown" : `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;
const firstLine = (text) => (text ?? "").trim().split("\n")[0];
const extent = (numbers) =>
  numbers.reduce(([a, b], n) => [Math.min(a, n), Math.max(b, n)], [Infinity, -Infinity]);

function duration(seconds, most) {
  const [unit, size] = [
    ["s", 1],
    ["ms", 1e-3],
    ["µs", 1e-6],
  ].find(([, size]) => seconds >= size) ?? ["ns", 1e-9];
  return `${digits(seconds / size, most)} ${unit}`;
}

function legend(...items) {
  const item = ([colour, mark, label]) =>
    html("span", {}, html("b", { class: colour }, mark), label);
  return html("div", { class: "legend" }, items.filter(Boolean).map(item));
}

// Lines that are false are left out.
function tile(title, figure, kind, ...lines) {
  const notes = lines.filter(Boolean).map((line) => soft(line));
  return card(title, html("p", { class: `figure ${kind}` }, figure), notes);
}

function costTile(usd, ...lines) {
  if (usd == null) return tile("Cost", "Not known", "words", ...lines);
  return tile("Cost", dollars(usd), "", ...lines);
}

// Only a gain that its interval bears out is green.
const colourOfSpeed = (speed) => ({ faster: "best", slower: "fail" })[speed] ?? "tie";

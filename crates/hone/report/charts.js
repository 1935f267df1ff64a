// What the charts share: their box, marks and scales.

// Each chart is drawn for the width that it has, so that its text keeps its size.
function chart(draw) {
  const box = html("div", { class: "chart" });
  box.draw = () => box.replaceChildren(draw(box.clientWidth));
  return box;
}
const drawCharts = (within) => within.querySelectorAll(".chart").forEach((box) => box.draw());
const picture = (width, height, label, ...children) =>
  svg("svg", { width, height, "aria-label": label }, children);
const words = (x, y, text, anchor = "start", kind) =>
  svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const path = (kind, d) => svg("path", { class: `stroke ${kind}`, d });

function linear([low, high], [from, to], wanted) {
  const rough = (high - low || 1) / wanted;
  const step = [1, 2, 5, 10]
    .map((n) => n * 10 ** Math.floor(Math.log10(rough)))
    .find((size) => size >= rough);
  const at = (value) => from + ((value - low) / (high - low || 1)) * (to - from);
  const first = Math.ceil(low / step);
  at.ticks = Array.from(
    { length: Math.floor(high / step) - first + 1 },
    (_, n) => (first + n) * step,
  );
  return at;
}

function logarithmic([low, high], places, wanted) {
  const even = linear([Math.log10(low), Math.log10(high)], places, wanted);
  const at = (value) => even(Math.log10(value));
  const decades = Array.from({ length: 41 }, (_, n) => 10 ** (n - 20));
  const among = (steps) =>
    decades.flatMap((ten) => steps.map((n) => n * ten)).filter((n) => n >= low && n <= high);
  at.ticks =
    high / low < 5
      ? linear([low, high], places, wanted).ticks
      : among(high / low < 200 ? [1, 2, 5] : [1]);
  return at;
}

const rules = (y, left, right, label) =>
  y.ticks.map((n) => [
    svg("path", { class: "grid", d: `M${left} ${y(n)}H${right}` }),
    words(left - 6, y(n) + 4, label(n), "end"),
  ]);

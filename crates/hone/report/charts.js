// Each chart is drawn for the width that it has, so that its text keeps its size.
function chart(draw) {
  const box = html("div", { class: "chart" });
  box.draw = () => box.replaceChildren(draw(box.clientWidth));
  return box;
}
const drawCharts = (within) => within.querySelectorAll(".chart").forEach((box) => box.draw());
const picture = (width, height, label, ...children) => svg("svg", { width, height, "aria-label": label }, children);
const words = (x, y, text, anchor = "start", kind) => svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
const path = (kind, d) => svg("path", { class: `stroke ${kind}`, d });

function linear([low, high], [from, to], wanted) {
  const rough = (high - low || 1) / wanted;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const at = (value) => from + ((value - low) / (high - low || 1)) * (to - from);
  const first = Math.ceil(low / step);
  at.ticks = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
  return at;
}

function logarithmic([low, high], places, wanted) {
  const even = linear([Math.log10(low), Math.log10(high)], places, wanted);
  const at = (value) => even(Math.log10(value));
  const decades = Array.from({ length: 41 }, (_, n) => 10 ** (n - 20));
  const among = (steps) => decades.flatMap((ten) => steps.map((n) => n * ten)).filter((n) => n >= low && n <= high);
  at.ticks = high / low < 5 ? linear([low, high], places, wanted).ticks : among(high / low < 200 ? [1, 2, 5] : [1]);
  return at;
}

const rules = (y, left, right, label) =>
  y.ticks.map((n) => [svg("path", { class: "grid", d: `M${left} ${y(n)}H${right}` }), words(left - 6, y(n) + 4, label(n), "end")]);

const hasFailed = (attempt) => !["correct", "probe", "pending"].includes(attempt.verdict);
const colourOf = (attempt) => (attempt.promoted ? "best" : hasFailed(attempt) ? "fail" : "base");

function dot(attempt, cx, cy, all) {
  const r = attempt.promoted ? 5 : all > 500 ? 1.5 : 3.5;
  const title = svg("title", {}, `Attempt ${attempt.attempt}: ${firstLine(attempt.hypothesis)}`);
  const onclick = () => openAttempt(attempt.attempt);
  return svg("circle", { cx, cy, r, class: colourOf(attempt), style: "cursor:pointer", onclick }, title);
}

// `rival` is the best rivals' speed-up over the baseline, if any raced.
function progressChart({ attempts, summary, plateau }, rival) {
  const timed = attempts.filter((attempt) => attempt.over_baseline && !attempt.probe);
  const [low, high] = extent([1, rival ?? 1, ...timed.map((attempt) => attempt.over_baseline)]);
  const lastOf = (round) => attempts.findLast((attempt) => (attempt.round ?? 0) <= round)?.attempt ?? 0;
  const drawn = chart((width) => {
    const x = linear([0, attempts.length + 0.5], [48, width - 6], Math.min(width / 90, attempts.length + 0.5));
    // One very slow attempt must not flatten the rest.
    const least = Math.max(low, 0.25) / 1.06;
    const y = logarithmic([least, high * 1.04], [216, 20], 5);
    const stall = ({ after_round: round, only_listed: listed }) => {
      const [from, to] = [lastOf(round - plateau), lastOf(round)].map((number) => x(number + 0.5));
      const band = svg("rect", { class: "flat faint", x: from, y: 8, width: to - from, height: 208 });
      return [band, !listed && path("read dashed", `M${to} 8V216`)];
    };
    const label = (it) => words(x(it.attempt), y(it.over_baseline) - 10, times(it.over_baseline), "middle", "name");
    const steps = timed.filter((it) => it.promoted).map((it) => `H${x(it.attempt)}V${y(it.over_baseline)}`);
    return picture(width, 262, "Speed-up over attempts",
      summary.expansions.map(stall),
      rules(y, 48, width, (n) => `${digits(n)}×`),
      x.ticks.map((n) => words(x(n), 258, String(n), "middle")),
      attempts.some(hasFailed) && words(42, 236, "failed", "end"),
      rival > least && path("rival dashed", `M48 ${y(rival)}H${width}`),
      attempts.length <= width / 60 && timed.filter((it) => it.promoted).map(label),
      path("best", `M${x(0)} ${y(1)}${steps.join("")}H${width}`),
      attempts.filter(hasFailed).map((it) => dot(it, x(it.attempt), 232, attempts.length)),
      timed.sort((a, b) => a.promoted - b.promoted).map((it) => dot(it, x(it.attempt), y(Math.max(it.over_baseline, least)), attempts.length)));
  });
  const stalled = summary.expansions.length > 0;
  const isSeen = ([colour]) => attempts.some((attempt) => colourOf(attempt) === colour);
  return [drawn, legend(...[["best", "●", "new best"], ["base", "●", "correct"], ["fail", "●", "failed"]].filter(isSeen),
    rival > 0.25 && ["rival", "┄", "best rival"], stalled && ["flat", "■", "plateau"], stalled && ["read", "┆", "research"])];
}

function workloadChart(rooms) {
  const drawn = chart((width) => {
    let top = 0;
    const group = (room) => {
      const bars = [["base", room.raced_baseline ?? room.baseline, ""], ["rival", room.best_rival?.seconds, room.best_rival?.name],
        ["best", room.seconds, room.ratio && times(room.ratio.speedup)]].filter(([, seconds]) => seconds);
      // A far slower baseline is broken off, so that the others can be told apart.
      const [shortest, longest] = extent(bars.map(([, seconds]) => seconds));
      const end = Math.min(longest, 6 * shortest);
      const scale = linear([0, end], [0, width - 150], 1);
      const x = (seconds) => scale(Math.min(seconds, end));
      const start = top + 20;
      top = start + 18 * bars.length + 10;
      const bar = ([kind, seconds, more], n) => [
        svg("rect", { class: kind, y: start + 18 * n, width: Math.max(x(seconds), 1), height: 14, rx: 2 }),
        seconds > end && path("gap", `M${x(end) - 16} ${start + 18 * n + 15}l6 -16m5 0l-6 16`),
        words(x(seconds) + 6, start + 18 * n + 11, `${duration(seconds)}${more ? `, ${more.slice(0, 14)}` : ""}`)];
      const floor = room.floor && path("fail dashed", `M${x(room.floor)} ${start - 3}V${top - 11}`);
      return [words(0, start - 7, room.name.slice(0, width / 7), "start", "name"), bars.map(bar), floor];
    };
    const groups = rooms.map(group);
    return picture(width, top, "Time of a call, by workload", groups);
  });
  return [drawn, legend(["base", "■", "baseline"], rooms.some((it) => it.best_rival) && ["rival", "■", "best rival"],
    ["best", "■", "best kernel"], rooms.some((it) => it.floor) && ["fail", "┆", "this GPU's ceiling"])];
}

// A roof is what is counted up (`work`), what runs across, and the ceiling at each place across, which bends at its knee.
// There is none for arithmetic whose rate was not measured.
function arithmeticRoof({ bytes_per_second: bandwidth, tensor_flops: tensor, fp32_flops: fp32, fp16_only: fp16Only }, precision) {
  const sinceAmpere = fp16Only ? null : tensor;
  const peak = /fp16/.test(precision) ? tensor : /bf16/.test(precision) ? sinceAmpere : /tf32/.test(precision) ? sinceAmpere / 2
    : /fp32/.test(precision) ? fp32 : null;
  if (!peak) return null;
  return { work: (room) => room.flops, unit: "TFLOP/s", across: (room) => room.flops / room.bytes, acrossUnit: "FLOP for each byte",
    at: (intensity) => Math.min(intensity * bandwidth, peak), knee: [peak / bandwidth],
    name: `measured: ${digits(bandwidth / 1e12)} TB/s, ${digits(peak / 1e12)} TFLOP/s` };
}

const copyRoof = ({ bytes_per_second: bandwidth }) => ({
  work: (room) => room.bytes, unit: "TB/s", across: (room) => room.bytes / 1e6, acrossUnit: "MB that a call must move",
  at: () => bandwidth, knee: [], name: `a large copy: ${digits(bandwidth / 1e12)} TB/s` });

function rooflineChart(rooms, ceilings, precision) {
  if (!ceilings) return soft("Ceilings are measured only on a GPU.");
  const roof = (rooms.some((room) => room.flops) && arithmeticRoof(ceilings, precision)) || copyRoof(ceilings);
  const points = rooms.filter((room) => roof.work(room) && room.bytes).flatMap((room) =>
    [["base", room.baseline], ["rival", room.best_rival?.seconds], ["best", room.seconds]].filter(([, time]) => time)
      .map(([kind, time]) => ({ kind, name: room.name, across: roof.across(room), rate: roof.work(room) / time / 1e12 })));
  if (!points.length) return soft("Nothing has been timed yet.");
  const [least, most] = extent([...roof.knee, ...points.map((point) => point.across)]);
  const corners = [least / 4, ...roof.knee, most * 3].map((across) => ({ across, rate: roof.at(across) / 1e12 }));
  const [slowest, fastest] = extent([...corners, ...points].map((point) => point.rate));
  const drawn = chart((width) => {
    const x = logarithmic([least / 4, most * 3], [48, width - 6], 5);
    const y = logarithmic([slowest / 1.3, fastest * 1.3], [206, 22], 5);
    // A rival is drawn larger, so that it shows behind a kernel that ties with it.
    const point = ({ kind, name, across, rate }) => svg("circle", { class: kind, cx: x(across), cy: y(rate), r: kind === "rival" ? 7 : 4.5 },
      svg("title", {}, `${name}: ${digits(rate)} ${roof.unit}`));
    return picture(width, 246, "Roofline",
      rules(y, 48, width, digits),
      x.ticks.map((n) => words(x(n), 222, digits(n), "middle")),
      words(0, 10, roof.unit), words(width, 242, roof.acrossUnit, "end"),
      path("fail dashed", `M${corners.map(({ across, rate }) => `${x(across)} ${y(rate)}`).join("L")}`),
      points.map(point));
  });
  return [drawn, legend(["base", "●", "baseline"], rooms.some((it) => it.best_rival) && ["rival", "●", "best rival"],
    ["best", "●", "best kernel"], ["fail", "┄", roof.name])];
}

// The ladder runs along the top. Any other attempt hangs below its parent, in the first lane that is free.
function treeChart(attempts) {
  const [lanes, busyUntil, MAX_LANES] = [[0], [Infinity], 12];
  for (const { attempt, parent, promoted } of attempts) {
    const isFree = (lane) => (busyUntil[lane] ?? 0) <= parent;
    let lane = lanes[parent] > 0 && isFree(lanes[parent]) ? lanes[parent] : 1;
    while (!isFree(lane) && lane < MAX_LANES) lane += 1;
    lanes[attempt] = promoted ? 0 : isFree(lane) ? lane : 1 + (attempt % MAX_LANES);
    if (!promoted) busyUntil[lanes[attempt]] = attempt;
  }
  return chart((width) => {
    const [x, y] = [linear([0, attempts.length + 0.5], [48, width - 6], 1), (number) => 10 + 16 * lanes[number]];
    const edge = ({ attempt, parent }) => `M${x(parent)} ${y(parent)}V${y(attempt)}H${x(attempt)}`;
    const edges = (promoted) => attempts.filter((it) => it.promoted === promoted).map(edge).join("");
    return picture(width, 20 + 16 * extent(lanes)[1], "Which attempt was made from which",
      path("base thin faint", edges(false)), path("best", edges(true)),
      words(40, 14, "base", "end"), svg("circle", { class: "base", cx: x(0), cy: 10, r: 5 }),
      attempts.map((it) => dot(it, x(it.attempt), y(it.attempt), attempts.length)));
  });
}

function samplesChart({ samples, unit }) {
  const [sides, [low, high]] = [Object.entries(samples), extent(Object.values(samples).flat())];
  return chart((width) => {
    const x = linear([low * unit, high * unit], [92, width - 24], width / 140);
    const side = ([name, values], n) => [words(0, 14 + 18 * n, name),
      values.map((value, k) => svg("circle", { class: `faint ${n ? "base" : "best"}`, cx: x(value * unit), cy: 7 + 18 * n + (k % 4) * 2, r: 2.5 }))];
    return picture(width, 74, "Samples", sides.map(side), x.ticks.map((n) => words(x(n), 70, duration(n, 6), "middle")));
  });
}

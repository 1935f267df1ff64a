const tile = (title, figure, kind, ...lines) =>
  html("section", {}, html("h2", {}, title), html("p", { class: `figure ${kind}` }, figure), lines.filter(Boolean).map((line) => soft(line)));

function overBaseline({ summary, attempts }) {
  const title = "Over the baseline";
  if (summary.interval) {
    const sure = summary.confirmed ? "at 99.9% confidence" : "which is no confirmed gain";
    return tile(title, times(summary.speedup), summary.confirmed ? "best" : "", `${span(summary.interval)}, ${sure}`,
      `${duration(summary.baseline.seconds)} → ${duration(summary.best.seconds)}`);
  }
  const soFar = attempts.find((attempt) => attempt.attempt === summary.best?.attempt)?.over_baseline;
  if (soFar) return tile(title, `≈ ${times(soFar)}`, "", "So far: the product of its steps, with no last race to bear it out");
  return tile(title, "Nothing faster", "words", summary.stopped ? "No attempt was confirmed faster" : "So far");
}

const weighted = (rooms, time) => rooms.reduce((sum, room) => sum + room.weight * time(room), 0);

function rivalOverBaseline(rooms) {
  if (!rooms.length || !rooms.every((room) => room.best_rival)) return undefined;
  return weighted(rooms, (room) => room.baseline) / weighted(rooms, (room) => room.best_rival.seconds);
}

const costTile = (usd, ...lines) => (usd == null ? tile("Cost", "Not known", "words", ...lines) : tile("Cost", dollars(usd), "", ...lines));

// Each side was raced against the baseline, so no times of two races are divided.
function overRival(rooms) {
  const title = "Over the best rival";
  const raced = rooms.filter((room) => room.best_rival && room.ratio);
  if (!raced.length) return tile(title, rooms.some((room) => room.best_rival) ? "No result yet" : "None was raced", "words");
  const ratio = weighted(raced, (room) => room.best_rival.seconds) / weighted(raced, (room) => room.baseline / room.ratio.speedup);
  const names = [...new Set(raced.map((room) => room.best_rival.name))].join(", ");
  return tile(title, times(ratio), ratio > 1 ? "best" : "", names, "From each one's race against the baseline");
}

function runPage(data) {
  const { summary, attempts, checks } = data;
  const { device, versions, unprotected = [] } = summary.environment ?? {};
  const rooms = (summary.headroom?.workloads ?? []).map((room, n) => ({ ...room, ...data.workloads[n] }));
  const tools = [versions?.nvrtc, ...["torch", "triton"].map((name) => versions?.[name] && `${name} ${versions[name]}`)].filter(Boolean);
  const tokens = summary.input_tokens + summary.output_tokens;
  const isOfResearch = (note) => note.startsWith("research");
  const doubts = [...summary.notes.filter((note) => !isOfResearch(note)), ...(summary.headroom?.out ?? []), ...unprotected];
  document.title = `${summary.task} · hone`;
  return [
    html("h1", {}, summary.task),
    soft(firstLine(data.description)),
    soft(`${summary.run} · ${summary.stopped ? `stopped: ${summary.stopped}` : "not yet ended"} · begun ${summary.started_at.slice(0, 16).replace("T", " ")} UTC`),
    html("div", { class: "tiles" }, overBaseline(data), overRival(rooms),
      tile("Hardware", device?.name ?? "Not yet known", "words", device?.driver ? `Driver ${device.driver}` : device?.architecture, tools.join(", ")),
      costTile(summary.usd, tokens > 0 && count(tokens, "token"), `${count(summary.attempts, "attempt")}, ${count(summary.optimizations, "optimization")}`)),
    card("What was checked, and what was not",
      checks && html("p", {}, `Correct in ${data.precision} on ${count(checks.sets, "set")} of inputs.`, checks.passed.length > 0 && ` It also passed: ${checks.passed.join(", ")}.`),
      summary.numerics && html("p", {}, summary.numerics.bits_changed ? "Its bits differ from the baseline's." : "Its bits are the baseline's."),
      doubts.length ? list(doubts) : soft("No check was left out.")),
    attempts.length > 0 && card("Speed-up over the baseline, by attempt", progressChart(data, rivalOverBaseline(rooms)), summary.notes.filter(isOfResearch).map((note) => soft(note))),
    html("div", { class: "pair" }, card("Time of a call", workloadChart(rooms)), card("Roofline", rooflineChart(rooms, data.ceilings, data.precision))),
    attempts.length > 0 && [card("Which attempt came from which", treeChart(attempts)), card("Attempts, each against the best of its moment", attemptTable(attempts))],
  ];
}

function overviewPage({ runs }) {
  const columns = [
    { name: "run", title: "Run", value: (it) => it.run },
    { name: "device", title: "Device", width: 15, kind: "wide", value: (it) => it.environment?.device.name },
    { name: "speedup", title: "Speed-up", width: 6.6, kind: "number", value: (it) => it.speedup,
      cell: (it) => it.speedup && html("span", { class: it.confirmed ? "best" : null }, times(it.speedup)) },
    { name: "interval", title: "99.9% interval", width: 11, kind: "wide", value: (it) => it.interval?.[0], cell: (it) => it.interval && span(it.interval) },
    { name: "attempts", title: "Attempts", width: 6.5, kind: "number wide", value: (it) => it.attempts },
    { name: "usd", title: "Cost", width: 6.5, kind: "number wide", value: (it) => it.usd, cell: (it) => dollars(it.usd) },
    { name: "stopped", title: "Stopped", width: 7, value: (it) => it.stopped ?? "not yet" },
  ];
  const [box, ended] = [html("div", {}), runs.filter((run) => run.speedup)];
  const redraw = () => box.replaceChildren(sortedTable(columns, runs, (_, cells) => html("tr", {}, cells), redraw));
  const mean = Math.exp(ended.reduce((sum, run) => sum + Math.log(run.speedup), 0) / ended.length);
  const [usd, isPartial] = [runs.reduce((sum, run) => sum + (run.usd ?? 0), 0), runs.some((run) => run.usd == null)];
  redraw();
  return [
    html("h1", {}, "All runs"),
    html("div", { class: "tiles" },
      tile("Confirmed faster", `${runs.filter((run) => run.confirmed).length} of ${runs.length}`, ""),
      ended.length > 0 && tile("Geometric mean", times(mean), "", `Over the baselines of ${count(ended.length, "ended run")}`),
      costTile(isPartial && !usd ? null : usd, isPartial && usd > 0 && "Without calls of unknown price")),
    card("Runs", box, soft(html("code", {}, "hone report RUN"), " shows one.")),
  ];
}

const data = JSON.parse(document.getElementById("data").textContent);
filled(document.querySelector("main"), {}, data.runs ? overviewPage(data) : runPage(data));
drawCharts(document);
addEventListener("resize", () => drawCharts(document));
document.body.dataset.drawnAt = Math.round(performance.now());

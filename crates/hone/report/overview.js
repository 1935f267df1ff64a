// The overview of all runs.

function runCell(summary) {
  const link = html("a", { href: `#${new URLSearchParams({ run: summary.run })}` }, summary.run);
  const losses = lossesOf(summary).map((workload) => workload.name);
  const notRaced = summary.rivals_not_raced.map((rival) => rival.name);
  const { peak } = summary;
  return [
    link,
    peak && html("div", {}, `Peak memory ${peak.peak}; ${peak.comparisons.join("; ")}`),
    summary.timing && html("div", { class: "soft" }, summary.timing),
    losses.length > 0 && html("div", { class: "fail" }, `Loses on ${losses.join("; ")}`),
    notRaced.length > 0 && html("div", { class: "soft" }, `Not raced: ${notRaced.join(", ")}`),
  ];
}

function overRivalCell({ over_rival: result, speedup }) {
  if (!result) return speedup && html("span", { class: "soft" }, "none raced");
  const weights = result.workloads.map((workload) => workload.weight);
  return [
    html("b", { class: colourOfSpeed(result.speed) }, times(result.speedup)),
    result.speed !== "faster" && ` ${result.speed}`,
    html("div", { class: "soft" }, span(result.interval)),
    weights.length > 1 && html("div", { class: "soft" }, `weights ${weights.join(":")}`),
  ];
}

const overBaselineCell = ({ speedup, interval }) => [
  speedup && times(speedup),
  interval && html("div", { class: "soft" }, span(interval)),
];

const RUN_COLUMNS = [
  { name: "run", title: "Run", kind: "main", value: (it) => it.run, cell: runCell },
  {
    name: "rival",
    title: "Over best rival",
    width: 11,
    value: (it) => it.over_rival?.speedup,
    cell: overRivalCell,
  },
  {
    name: "speedup",
    title: "Over baseline",
    width: 11,
    value: (it) => it.speedup,
    cell: overBaselineCell,
  },
  {
    name: "device",
    title: "Device",
    width: 10,
    kind: "wide wraps",
    value: (it) => it.environment?.device.name,
  },
  {
    name: "attempts",
    title: "Attempts",
    width: 6.5,
    kind: "number wide",
    value: (it) => it.attempts,
  },
  {
    name: "usd",
    title: "Cost",
    width: 6,
    kind: "number wide",
    value: (it) => it.usd,
    cell: (it) => dollars(it.usd),
  },
  {
    name: "stopped",
    title: "Stopped",
    width: 7,
    kind: "wide",
    value: (it) => it.stopped ?? "not yet",
  },
];

function meanTile(title, speedups, kind) {
  if (!speedups.length) return null;
  const mean = Math.exp(
    speedups.reduce((sum, speedup) => sum + Math.log(speedup), 0) / speedups.length,
  );
  return tile(title, times(mean), kind, `The geometric mean of ${count(speedups.length, "run")}`);
}

function overviewTiles(runs) {
  const results = runs.map((run) => run.over_rival).filter(Boolean);
  const wins = results.filter((result) => result.speed === "faster").length;
  const confirmed = `${runs.filter((run) => run.confirmed).length} of ${runs.length}`;
  const better = runs.some(optimizesMemory) ? "Better" : "Faster";
  const usd = runs.reduce((sum, run) => sum + (run.usd ?? 0), 0);
  const isPartial = runs.some((run) => run.usd == null);
  return html(
    "div",
    { class: "tiles" },
    meanTile(
      "Over the best rival",
      results.map((result) => result.speedup),
      "",
    ),
    results.length > 0
      ? tile(
          "Faster than the best rival",
          `${wins} of ${results.length}`,
          "",
          `${confirmed} beat the baseline`,
        )
      : tile(`${better} than the baseline`, confirmed, ""),
    meanTile(
      "Over the baseline",
      runs.map((run) => run.speedup).filter(Boolean),
      results.length ? "lesser" : "",
    ),
    costTile(
      isPartial && !usd ? null : usd,
      isPartial && usd > 0 && "Without calls of unknown price",
    ),
  );
}

function overviewPage(runs) {
  const box = html("div", {});
  const line = (_, cells) => html("tr", {}, cells);
  const redraw = () =>
    replaceKeepingFocus(box, table(RUN_COLUMNS, sorted(runs, RUN_COLUMNS), line, redraw));
  redraw();
  document.title = "All runs · hone";
  return [
    html("h1", {}, "All runs"),
    overviewTiles(runs),
    card(
      "Runs",
      box,
      soft(
        html("code", {}, "hone report RUN"),
        " writes a run's page with its diffs and samples too.",
      ),
    ),
  ];
}

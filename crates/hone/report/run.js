// The page of one run.

const NEVER_SHOWN = [
  "that the kernel is correct on sizes that were not drawn, or that lie outside the task's ranges",
  "that it has no data race in global memory",
  "that a kernel written to deceive has not shaved a little off the time that it reports",
];

const bestOf = (summary, attempts) =>
  attempts.find((attempt) => attempt.attempt === summary.best?.attempt);

// Times from different races do not compare, since clocks drift between them. Paired speed-ups do,
// so each attempt is placed relative to the best kernel, whose time is the run's result.
function onOneScale({ summary, attempts }) {
  const best = bestOf(summary, attempts)?.over_baseline ?? 1;
  const { seconds } = summary.best ?? summary.baseline;
  return attempts.map((attempt) => {
    if (!attempt.over_baseline) return attempt;
    const overBest = attempt.over_baseline / best;
    return { ...attempt, over_best: overBest, scaled_seconds: seconds && seconds / overBest };
  });
}

const lossesOf = (summary) =>
  summary.over_rival?.workloads.filter((workload) => workload.loses) ?? [];

const hasRacedRivals = (summary) =>
  summary.headroom?.workloads.some((workload) => workload.best_rival);

const optimizesMemory = (summary) => summary.optimize === "memory";

// On the CPU there is only one way to time calls.
function timingOf({ summary, workloads }) {
  if (summary.target !== "cuda" || !workloads.some((it) => it.method)) return null;
  if (workloads.every((it) => it.method === "eager")) return "Timed eagerly, with the host's cost";
  return summary.environment?.in_context ? "Timed in context" : "Timed back to back";
}

function overRivalTile({ summary, rival_names: names }) {
  const title = "Over the best rival";
  const result = summary.over_rival;
  if (result) {
    const weights = result.workloads.map((workload) => workload.weight);
    return tile(
      title,
      times(result.speedup),
      colourOfSpeed(result.speed),
      `${span(result.interval)}, at 99.9% confidence`,
      `Against ${names}`,
      weights.length > 1 && `Workloads weighted ${weights.join(":")}`,
    );
  }
  return tile(title, hasRacedRivals(summary) ? "No result yet" : "None was raced", "words");
}

function overBaselineTile({ summary, attempts }) {
  const title = "Over the baseline";
  // Beside a rival's figure or a peak, it is the lesser one, and does not get the colour of a win.
  const isLesser = hasRacedRivals(summary) || optimizesMemory(summary);
  const kind = isLesser ? "lesser" : summary.confirmed ? "best" : "";
  if (summary.interval) {
    const sure = summary.confirmed ? "at 99.9% confidence" : "which is no confirmed gain";
    return tile(
      title,
      times(summary.speedup),
      kind,
      `${span(summary.interval)}, ${sure}`,
      `${duration(summary.baseline.seconds)} → ${duration(summary.best.seconds)}`,
    );
  }
  const soFar = bestOf(summary, attempts)?.over_baseline;
  if (soFar)
    return tile(
      title,
      `≈ ${times(soFar)}`,
      kind,
      "So far: the product of its steps, with no last race to bear it out",
    );
  const better = optimizesMemory(summary) ? "better" : "faster";
  return tile(
    title,
    `Nothing ${better}`,
    "words",
    summary.stopped ? `No attempt was confirmed ${better}` : "So far",
  );
}

function memoryTile({ summary, memory, warning }) {
  if (!memory) return null;
  const kind = summary.confirmed && !warning ? "best" : "";
  return tile("Peak memory", memory.peak, kind, ...memory.comparisons);
}

function tiles(data) {
  const { summary } = data;
  const { device, versions } = summary.environment ?? {};
  const packages = ["torch", "triton"].map(
    (name) => versions?.[name] && `${name} ${versions[name]}`,
  );
  const tools = [versions?.nvrtc, ...packages].filter(Boolean).join(", ");
  const tokens = summary.input_tokens + summary.output_tokens;
  const speedups = [overRivalTile(data), overBaselineTile(data)];
  return html(
    "div",
    { class: "tiles" },
    memoryTile(data),
    hasRacedRivals(summary) ? speedups : speedups.reverse(),
    tile(
      "Hardware",
      device?.name ?? "Not yet known",
      "words",
      device?.driver ? `Driver ${device.driver}` : device?.architecture,
      tools,
      timingOf(data),
    ),
    costTile(
      summary.usd,
      tokens > 0 && count(tokens, "token"),
      `${count(summary.attempts, "attempt")}, ${count(summary.optimizations, "optimization")}`,
    ),
  );
}

function rivalsCard(summary) {
  const loss = ({ name, weight, rival, speedup, interval }) => [
    html("b", { class: "fail" }, "Loses"),
    ` on ${name} (weight ${weight}) to ${rival}: ${times(speedup)} (${span(interval)})`,
  ];
  const notRaced = ({ name, reason }) => [html("b", {}, "Not raced"), `: ${name} (${reason})`];
  const lines = [...lossesOf(summary).map(loss), ...summary.rivals_not_raced.map(notRaced)];
  return lines.length > 0 && card("Rivals", list(lines));
}

const methodNote = () =>
  soft(
    "Where the kernel did not race its rival, the speed-up is the ratio of their two races ",
    "against the baseline. ",
    html("code", {}, "hone compare"),
    " races the two directly.",
  );

const isOfResearch = (note) => note.startsWith("research");

function checksCard({ summary, checks, precision }) {
  const doubts = [
    ...summary.notes.filter((note) => !isOfResearch(note)),
    ...(summary.environment?.unprotected ?? []),
  ];
  const passed = checks?.passed.length > 0 && ` It also passed: ${checks.passed.join(", ")}.`;
  const bits = summary.numerics?.bits_changed
    ? " Its bits differ from the baseline's."
    : " Its bits are the baseline's.";
  return card(
    "What was checked, and what was not",
    checks &&
      html(
        "p",
        {},
        `Correct in ${precision} on ${count(checks.sets, "set")} of inputs.`,
        passed,
        summary.numerics && bits,
      ),
    doubts.length > 0 && list(doubts),
    html("h3", {}, "No verdict shows"),
    html("div", { class: "soft" }, list(NEVER_SHOWN)),
  );
}

function runPage(stored) {
  const data = { ...stored, attempts: onOneScale(stored) };
  const { summary, attempts } = data;
  const workloads = workloadsOf(data);
  const ending = summary.stopped ? `stopped: ${summary.stopped}` : "not yet ended";
  const begun = summary.started_at.slice(0, 16).replace("T", " ");
  const opponent = summary.over_rival ? "the best rival" : "the baseline";
  const research = summary.notes.filter(isOfResearch).map((note) => soft(note));
  document.title = `${summary.task} · hone`;
  return [
    html("h1", {}, summary.task),
    soft(firstLine(data.description)),
    soft(`${summary.run} · ${ending} · begun ${begun} UTC`),
    data.warning && html("section", { class: "warning" }, data.warning),
    tiles(data),
    rivalsCard(summary),
    html(
      "div",
      { class: "pair" },
      card(
        "Time of a call",
        workloadChart(workloads),
        summary.best && summary.over_rival?.workloads.some((it) => it.derived) && methodNote(),
      ),
      card("Roofline", rooflineChart(workloads, data.ceilings, data.precision)),
    ),
    attempts.length > 0 &&
      card(`Speed-up over ${opponent}, by attempt`, progressChart(data), research),
    checksCard(data),
    attempts.length > 0 && [
      card("Which attempt came from which", treeChart(attempts)),
      card("Attempts", attemptTable(attempts, summary.run)),
    ],
  ];
}

// The charts of a run's attempts: how fast each was, and which came from which.

function dot(attempt, cx, cy, total) {
  const r = attempt.promoted ? 5 : total > 500 ? 1.5 : 3.5;
  const title = svg("title", {}, `Attempt ${attempt.attempt}: ${firstLine(attempt.hypothesis)}`);
  const onclick = () => openAttempt(attempt.attempt);
  return svg(
    "circle",
    { cx, cy, r, class: colourOf(attempt), style: "cursor:pointer", onclick },
    title,
  );
}

// The speed-ups that the chart shows. One beyond them is drawn in a lane at the bottom, so that a
// large first step or one very slow attempt does not flatten the rest.
function speedupRange(promoted, others, baseline, rival) {
  const [low, high] = extent(promoted.length ? promoted : [baseline]);
  const isZoomed = promoted.length > 0 && promoted.length + others.length > 1;
  const reach = isZoomed ? Math.max((high / low) ** 2, 1.15) : 4;
  const isNear = (speedup) => speedup >= low / reach && speedup <= high * reach;
  const lines = [baseline, rival ?? baseline].filter((speedup) => !isZoomed || isNear(speedup));
  const [least, most] = extent([low, high, ...lines, ...others.filter((it) => it >= low / reach)]);
  const margin = Math.max((most / least) ** 0.08, 1.01);
  return [least / margin, most * margin];
}

function progressChart({ attempts, summary, plateau, baseline_over_rival: baselineOverRival }) {
  const overRival = summary.over_rival?.speedup;
  // The best kernel stands at the run's result, and the others are placed relative to it.
  const result = overRival ?? summary.speedup ?? bestOf(summary, attempts)?.over_baseline ?? 1;
  const baseline = overRival ? overRival / summary.speedup : 1;
  const rival = overRival ? 1 : baselineOverRival && 1 / baselineOverRival;
  const speedupOf = (attempt) => result * attempt.over_best;
  const timed = attempts.filter((attempt) => attempt.over_best && !attempt.probe);
  const promoted = timed.filter((attempt) => attempt.promoted);
  const others = timed.filter((attempt) => !attempt.promoted);
  const [least, most] = speedupRange(
    promoted.map(speedupOf),
    others.map(speedupOf),
    baseline,
    rival,
  );
  const hasSlowLane = [baseline, ...timed.map(speedupOf)].some((speedup) => speedup < least);
  const showsRival = rival && least <= rival && rival <= most;
  const lastOf = (round) =>
    attempts.findLast((attempt) => (attempt.round ?? 0) <= round)?.attempt ?? 0;

  const drawn = chart((width) => {
    const LEFT = 52;
    const BOTTOM = 190;
    const SLOW_LANE = 214;
    const FAILED_LANE = 234;
    const end = attempts.length + 0.5;
    const x = linear([0, end], [LEFT, width - 6], Math.min(width / 90, end));
    const scale = logarithmic([least, most], [hasSlowLane ? BOTTOM : SLOW_LANE, 24], 5);
    const y = (speedup) => (speedup < least ? SLOW_LANE : scale(speedup));
    const stall = ({ after_round: round, only_listed: listed }) => {
      const [from, to] = [lastOf(round - plateau), lastOf(round)].map((number) => x(number + 0.5));
      const band = svg("rect", {
        class: "flat faint",
        x: from,
        y: 8,
        width: to - from,
        height: 208,
      });
      return [band, !listed && path("read dashed", `M${to} 8V216`)];
    };
    const gain = (it) => {
      const isSmallGain = it.speedup > 1 && it.speedup < 2;
      const text = isSmallGain ? `+${digits(100 * (it.speedup - 1), 2)}%` : times(it.speedup);
      return words(x(it.attempt) - 7, y(speedupOf(it)) - 2, text, "end");
    };
    const stairs = promoted.map((it) => `H${x(it.attempt)}V${y(speedupOf(it))}`).join("");
    const place = (it) => dot(it, x(it.attempt), y(speedupOf(it)), attempts.length);
    return picture(
      width,
      262,
      "Speed-up over attempts",
      summary.expansions.map(stall),
      rules(scale, LEFT, width, (n) => `${digits(n, 4)}×`),
      x.ticks.map((n) => words(x(n), 258, String(n), "middle")),
      hasSlowLane && words(LEFT - 6, SLOW_LANE + 4, "slower", "end"),
      hasSlowLane && path("base thin", `M${LEFT - 22} ${BOTTOM + 12}l14 -5m-14 9l14 -5`),
      attempts.some(hasFailed) && words(LEFT - 6, FAILED_LANE + 4, "failed", "end"),
      showsRival && path("rival dashed", `M${LEFT} ${y(rival)}H${width}`),
      path("best", `M${x(0)} ${y(baseline)}${stairs}H${width}`),
      attempts.length <= width / 50 && promoted.slice(1).map(gain),
      words(width, y(result) - 14, times(result), "end", "name"),
      attempts.filter(hasFailed).map((it) => dot(it, x(it.attempt), FAILED_LANE, attempts.length)),
      others.map(place),
      promoted.map(place),
    );
  });
  const stalled = summary.expansions.length > 0;
  const isSeen = ([colour]) => attempts.some((attempt) => colourOf(attempt) === colour);
  const dots = [
    ["best", "●", "promoted"],
    ["base", "●", "not promoted"],
    ["fail", "●", "failed"],
  ];
  return [
    drawn,
    legend(
      ...dots.filter(isSeen),
      showsRival && ["rival", "┄", "best rival"],
      stalled && ["flat", "■", "plateau"],
      stalled && ["read", "┆", "research"],
    ),
  ];
}

// Promoted attempts run along the top. Any other attempt hangs below its parent, in the first
// lane that is free.
function treeChart(attempts) {
  const MAX_LANES = 12;
  const lanes = [0];
  const busyUntil = [Infinity];
  for (const { attempt, parent, promoted } of attempts) {
    const isFree = (lane) => (busyUntil[lane] ?? 0) <= parent;
    let lane = lanes[parent] > 0 && isFree(lanes[parent]) ? lanes[parent] : 1;
    while (!isFree(lane) && lane < MAX_LANES) lane += 1;
    lanes[attempt] = promoted ? 0 : isFree(lane) ? lane : 1 + (attempt % MAX_LANES);
    if (!promoted) busyUntil[lanes[attempt]] = attempt;
  }
  return chart((width) => {
    const x = linear([0, attempts.length + 0.5], [52, width - 6], 1);
    const y = (number) => 10 + 16 * lanes[number];
    const edge = ({ attempt, parent }) => `M${x(parent)} ${y(parent)}V${y(attempt)}H${x(attempt)}`;
    const edges = (promoted) =>
      attempts
        .filter((it) => it.promoted === promoted)
        .map(edge)
        .join("");
    return picture(
      width,
      20 + 16 * extent(lanes)[1],
      "Which attempt was made from which",
      path("base thin faint", edges(false)),
      path("best", edges(true)),
      words(40, 14, "base", "end"),
      svg("circle", { class: "base", cx: x(0), cy: 10, r: 5 }),
      attempts.map((it) => dot(it, x(it.attempt), y(it.attempt), attempts.length)),
    );
  });
}

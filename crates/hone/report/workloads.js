// The time of a call on each workload: the baseline's, the best rival's and the best kernel's.

// Each has a name, weight, bytes, flops, floor and `sides`: {colour, label, seconds, ratio}.
function workloadsOf({ summary, workloads }) {
  return (summary.headroom?.workloads ?? []).map((headroom, index) => {
    const raced = workloads[index];
    const result = summary.over_rival?.workloads[index];
    const sides = [
      { colour: "base", label: "baseline", seconds: raced.raced_baseline ?? headroom.baseline },
    ];
    const rival = result
      ? { name: result.rival, seconds: result.rival_seconds }
      : headroom.best_rival;
    if (rival && rival.name !== "baseline") {
      sides.push({ colour: "rival", label: rival.name, seconds: rival.seconds });
    }
    if (raced.seconds) {
      const ratio = result ?? raced.ratio;
      const colour = result?.loses ? "fail" : colourOfSpeed(ratio?.speed);
      // The kernel's time is from the same race as the rival's.
      const seconds = result?.seconds ?? raced.seconds;
      sides.push({ colour, label: "best kernel", seconds, ratio, isKernel: true });
    }
    return {
      ...raced,
      name: headroom.name,
      floor: headroom.floor,
      opponent: result?.rival ?? "baseline",
      sides,
    };
  });
}

function sidesLegend(workloads, mark, ...more) {
  const sides = workloads.flatMap((workload) => workload.sides);
  const isRaced = sides.some((side) => side.ratio);
  const labels = {
    base: "baseline",
    rival: "best rival",
    best: "kernel wins",
    tie: isRaced ? "no clear difference" : "best kernel so far",
    fail: "kernel loses",
  };
  const seen = Object.keys(labels).filter((colour) => sides.some((side) => side.colour === colour));
  return legend(...seen.map((colour) => [colour, mark, labels[colour]]), ...more);
}

function workloadBars({ sides, floor }) {
  // A far slower baseline is broken off, so that the others can be told apart.
  const [shortest, longest] = extent(sides.map((side) => side.seconds));
  const close = sides.map((side) => side.seconds).filter((seconds) => seconds <= 6 * shortest);
  const limit = Math.min(longest, 1.5 * Math.max(...close));
  return chart((width) => {
    const scale = linear([0, limit], [0, width - 170], 1);
    const x = (seconds) => scale(Math.min(seconds, limit));
    const bar = ({ colour, label, seconds, ratio, isKernel }, n) => {
      const top = 3 + 18 * n;
      const more = isKernel ? ratio && times(ratio.speedup) : label.slice(0, 17);
      const text = [duration(seconds), more].filter(Boolean).join(", ");
      return [
        svg("rect", { class: colour, y: top, width: Math.max(x(seconds), 1), height: 14, rx: 2 }),
        seconds > limit && path("gap", `M${x(limit) - 16} ${top + 15}l6 -16m5 0l-6 16`),
        words(
          x(Math.max(seconds, floor ?? 0)) + 6,
          top + 11,
          text,
          "start",
          isKernel ? "name" : null,
        ),
      ];
    };
    const height = 18 * sides.length + 2;
    return picture(
      width,
      height,
      "Time of a call",
      sides.map(bar),
      floor && path("ink thin dashed", `M${x(floor)} 0V${height}`),
    );
  });
}

const SPEED_WORDS = {
  faster: "faster than",
  slower: "slower than",
  same: "as fast as",
  unresolved: "not told apart from",
};

function workloadChart(workloads) {
  const group = (workload) => {
    const { ratio, colour } = workload.sides.at(-1);
    const opponent = workload.opponent === "baseline" ? "the baseline" : workload.opponent;
    return html(
      "div",
      { class: "workload" },
      html("p", {}, workload.name, html("span", { class: "soft" }, ` · weight ${workload.weight}`)),
      workloadBars(workload),
      ratio &&
        soft(
          html("b", { class: colour }, SPEED_WORDS[ratio.speed]),
          ` ${opponent}: ${span(ratio.interval)}`,
        ),
    );
  };
  const floor = workloads.some((workload) => workload.floor) && ["ink", "┆", "this GPU's ceiling"];
  return [workloads.map(group), sidesLegend(workloads, "■", floor)];
}

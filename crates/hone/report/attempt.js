// One attempt: what became of it, and what its row expands to.

const hasFailed = (attempt) => !["correct", "probe", "pending"].includes(attempt.verdict);
const colourOf = (attempt) => (attempt.promoted ? "best" : hasFailed(attempt) ? "fail" : "base");

const outcomeOf = (attempt) =>
  attempt.promoted
    ? "promoted"
    : (attempt.verdict === "correct" && attempt.speed) || attempt.verdict;

function whyNotPromoted({ verdict, speed, reason, objection }) {
  if (objection) return `the reviewer objects: ${firstLine(objection)}`;
  if (verdict === "pending") return "it has no verdict yet";
  if (verdict === "probe") return "a probe is only timed";
  // Where memory is optimized, the speed alone does not say why.
  if (reason?.startsWith("peak memory")) return firstLine(reason);
  if (verdict === "correct" && speed === "slower")
    return "it was slower than the best at that time";
  if (verdict === "correct" && speed === "unresolved")
    return "its race could not tell it from the best at that time";
  return firstLine(reason);
}

const TOKENS = new RegExp(
  [
    /(\/\/.*|#\s.*)/,
    /("(?:[^"\\]|\\.)*")/,
    /(\b\d[\w.]*)/,
    /\b(__\w+__|if|else|for|while|return|const|void|int|float|double|static|struct|template|def|class|import|from|in)\b/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);
const TOKEN_COLOURS = ["soft", "best", "read", "rival"];

function highlighted(line) {
  const parts = [];
  let done = 0;
  for (const found of line.matchAll(TOKENS)) {
    const colour = TOKEN_COLOURS[found.slice(1).findIndex(Boolean)];
    parts.push(line.slice(done, found.index), html("span", { class: colour }, found[0]));
    done = found.index + found[0].length;
  }
  return [parts, line.slice(done)];
}

function diffView(diff) {
  let isHeading = false;
  const row = (line) => {
    isHeading = line.startsWith("diff --git") || (isHeading && !line.startsWith("@@"));
    if (isHeading)
      return (
        line.startsWith("+++") && html("div", {}, html("b", {}, line.replace(/^\S+ (b\/)?/, "")))
      );
    if (line.startsWith("@@")) return html("div", { class: "soft" }, line);
    return html("div", { class: { "+": "added", "-": "removed" }[line[0]] }, highlighted(line));
  };
  return html("pre", { class: "diff" }, diff.trimEnd().split("\n").map(row));
}

function samplesChart({ samples, unit }) {
  const sides = Object.entries(samples);
  const [low, high] = extent(Object.values(samples).flat());
  return chart((width) => {
    const x = linear([low * unit, high * unit], [92, width - 24], width / 140);
    const side = ([name, values], n) => [
      words(0, 14 + 18 * n, name),
      values.map((value, k) =>
        svg("circle", {
          class: `faint ${n ? "base" : "best"}`,
          cx: x(value * unit),
          cy: 7 + 18 * n + (k % 4) * 2,
          r: 2.5,
        }),
      ),
    ];
    return picture(
      width,
      74,
      "Samples",
      sides.map(side),
      x.ticks.map((n) => words(x(n), 70, duration(n, 6), "middle")),
    );
  });
}

function attemptDetail(attempt, run) {
  const { workloads = [], remarks, fixes, diagnosis, sources = [], diff } = attempt.detail ?? {};
  const part = (title, content) => content && [html("h3", {}, title), content];
  const source = ({ key, title, url, licence }) => [
    url?.startsWith("https://") ? html("a", { href: url, rel: "noreferrer" }, key) : key,
    `: ${title} (${licence ?? "licence unknown"})`,
  ];
  const raced = (it) => [
    html("p", {}, `${it.name}: ${times(it.ratio.speedup)} (${span(it.ratio.interval)})`),
    samplesChart(it),
  ];
  return [
    part("Hypothesis", html("pre", { class: "prose" }, attempt.hypothesis)),
    soft(
      `${attempt.proposer}, from ${attempt.parent ? `attempt ${attempt.parent}` : "the baseline"}; commit ${attempt.commit.slice(0, 8)}`,
    ),
    part(`Verdict: ${attempt.verdict}`, html("pre", {}, attempt.reason)),
    part("Known fix", fixes?.length > 0 && fixes.map((fix) => html("p", {}, fix))),
    part("The reviewer objects", attempt.objection && html("p", {}, attempt.objection)),
    remarks?.length > 0 && soft(list(remarks)),
    part("Samples", workloads.length > 0 && workloads.map(raced)),
    part(
      "Diagnosis",
      diagnosis &&
        html(
          "p",
          {},
          `${diagnosis.bottleneck}: ${diagnosis.evidence}. Next: ${diagnosis.next_edit}`,
        ),
    ),
    part("Sources", sources.length > 0 && list(sources.map(source))),
    part(
      "Change",
      attempt.detail
        ? diff && diffView(diff)
        : soft(
            html("code", {}, `hone ledger show ${run} ${attempt.attempt}`),
            " has the rest of this attempt.",
          ),
    ),
  ];
}

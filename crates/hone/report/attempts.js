const TOKENS = new RegExp([
  /(\/\/.*|#\s.*)/, /("(?:[^"\\]|\\.)*")/, /(\b\d[\w.]*)/,
  /\b(__\w+__|if|else|for|while|return|const|void|int|float|double|static|struct|template|def|class|import|from|in)\b/,
].map((pattern) => pattern.source).join("|"), "g");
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
    if (isHeading) return line.startsWith("+++") && html("div", {}, html("b", {}, line.replace(/^\S+ (b\/)?/, "")));
    if (line.startsWith("@@")) return html("div", { class: "soft" }, line);
    return html("div", { class: { "+": "added", "-": "removed" }[line[0]] }, highlighted(line));
  };
  return html("pre", { class: "diff" }, diff.trimEnd().split("\n").map(row));
}

function attemptDetail(attempt) {
  const { workloads = [], remarks, diagnosis, sources = [], diff } = attempt.detail ?? {};
  const part = (title, content) => content && [html("h3", {}, title), content];
  const source = ({ key, title, url, licence }) => [
    url?.startsWith("https://") ? html("a", { href: url, rel: "noreferrer" }, key) : key,
    `: ${title} (${licence ?? "licence unknown"})`];
  const raced = (it) => [html("p", {}, `${it.name}: ${times(it.ratio.speedup)} (${span(it.ratio.interval)})`), samplesChart(it)];
  return [
    part("Hypothesis", html("pre", { class: "prose" }, attempt.hypothesis)),
    soft(`${attempt.proposer}, from ${attempt.parent ? `attempt ${attempt.parent}` : "the baseline"}; commit ${attempt.commit.slice(0, 8)}`),
    part(`Verdict: ${attempt.verdict}`, html("pre", {}, attempt.reason)),
    part("The reviewer objects", attempt.objection && html("p", {}, attempt.objection)),
    remarks?.length > 0 && soft(list(remarks)),
    part("Samples", workloads.length > 0 && workloads.map(raced)),
    part("Diagnosis", diagnosis && html("p", {}, `${diagnosis.bottleneck}: ${diagnosis.evidence}. Next: ${diagnosis.next_edit}`)),
    part("Sources", sources.length > 0 && list(sources.map(source))),
    part("Change", attempt.detail ? diff && diffView(diff) : soft(html("code", {}, "hone ledger show"), " has the rest of this attempt.")),
  ];
}

const outcomeOf = (attempt) => (attempt.promoted ? "promoted" : (attempt.verdict === "correct" && attempt.speed) || attempt.verdict);
const ATTEMPT_COLUMNS = [
  { name: "attempt", title: "#", width: 3.8, kind: "number", value: (it) => it.attempt },
  { name: "hypothesis", title: "Hypothesis", value: (it) => firstLine(it.hypothesis) },
  { name: "proposer", title: "By", width: 9, kind: "wide", value: (it) => it.proposer },
  { name: "verdict", title: "Verdict", width: 7.4, value: outcomeOf,
    cell: (it) => html("span", { class: colourOf(it).replace("base", "soft") }, outcomeOf(it)) },
  { name: "speedup", title: "Speed-up", width: 6.6, kind: "number", value: (it) => it.speedup, cell: (it) => it.speedup && times(it.speedup) },
  { name: "seconds", title: "Time", width: 6, kind: "number wide", value: (it) => it.seconds, cell: (it) => it.seconds && duration(it.seconds) },
  { name: "usd", title: "Cost", width: 5.5, kind: "number wide", value: (it) => it.usd, cell: (it) => it.usd > 0 && dollars(it.usd) },
];
const ROWS_AT_ONCE = 200;
let openAttempt;

function attemptTable(attempts) {
  const box = html("div", { id: "attempts" });
  const columns = ATTEMPT_COLUMNS.filter(({ name }) => name !== "usd" || attempts.some((it) => it.usd > 0));
  let most = ROWS_AT_ONCE;
  const matches = (attempt) => {
    const [wanted, verdict] = [(state.get("find") ?? "").toLowerCase(), state.get("verdict")];
    const text = wanted.startsWith("#") ? `#${attempt.attempt} ` : `${attempt.hypothesis}\n${attempt.reason}\n${attempt.proposer}`;
    return (!verdict || outcomeOf(attempt) === verdict) && text.toLowerCase().includes(wanted);
  };
  const line = (attempt, cells) => {
    const isOpen = Number(state.get("open")) === attempt.attempt;
    const onclick = () => (choose("open", !isOpen && attempt.attempt), redraw());
    const onkeydown = (event) => event.key === "Enter" && onclick();
    const shownColumns = matchMedia("(max-width: 700px)").matches ? 4 : cells.length;
    return [html("tr", { class: `row${isOpen ? " open" : ""}`, tabindex: 0, "data-attempt": attempt.attempt, onclick, onkeydown }, cells),
      isOpen && html("tr", {}, html("td", { class: "detail", colspan: shownColumns }, attemptDetail(attempt)))];
  };
  const redraw = () => {
    const rows = attempts.filter(matches);
    const more = html("button", { onclick: () => ((most += 5 * ROWS_AT_ONCE), redraw()) }, `Show more of ${rows.length}`);
    box.replaceChildren(sortedTable(columns, rows, line, redraw, most), rows.length > most ? more : "");
    if (box.isConnected) drawCharts(box);
  };
  const control = (name) => ({ "aria-label": name, oninput: (event) => (choose(name, event.target.value), redraw()) });
  const find = html("input", { type: "search", placeholder: "Filter by any words", value: state.get("find"), ...control("find") });
  const option = (value) => html("option", { value, selected: value === state.get("verdict") ? "" : null }, value || "every verdict");
  const verdict = html("select", control("verdict"), ["", ...new Set(attempts.map(outcomeOf))].map(option));
  openAttempt = (number) => {
    [find.value, verdict.value] = [attempts.length > most ? `#${number} ` : "", ""];
    Object.entries({ find: find.value, verdict: "", open: number }).forEach(([name, value]) => choose(name, value));
    redraw();
    box.querySelector(".open").scrollIntoView();
  };
  redraw();
  return [html("div", { class: "controls" }, find, verdict), box];
}

// The table of attempts, with its filter.

function hypothesisCell(attempt) {
  const why =
    !attempt.promoted &&
    html("div", { class: "soft clamped" }, `Not promoted: ${whyNotPromoted(attempt)}`);
  return [html("div", { class: "clamped" }, firstLine(attempt.hypothesis)), why];
}

const ATTEMPT_COLUMNS = [
  { name: "attempt", title: "#", width: 3.8, kind: "number", value: (it) => it.attempt },
  {
    name: "hypothesis",
    title: "Hypothesis",
    kind: "main",
    value: (it) => firstLine(it.hypothesis),
    cell: hypothesisCell,
  },
  { name: "proposer", title: "By", width: 9, kind: "wide", value: (it) => it.proposer },
  {
    name: "verdict",
    title: "Verdict",
    width: 7.4,
    value: outcomeOf,
    cell: (it) => html("span", { class: colourOf(it).replace("base", "soft") }, outcomeOf(it)),
  },
  {
    name: "speedup",
    title: "Step",
    width: 6,
    kind: "number",
    value: (it) => it.speedup,
    cell: (it) => it.speedup && times(it.speedup),
  },
  {
    name: "seconds",
    title: "Time",
    width: 6,
    kind: "number",
    value: (it) => it.scaled_seconds,
    cell: (it) => it.scaled_seconds && duration(it.scaled_seconds),
  },
  {
    name: "usd",
    title: "Cost",
    width: 5.5,
    kind: "number wide",
    value: (it) => it.usd,
    cell: (it) => it.usd > 0 && dollars(it.usd),
  },
];
const FIRST_ROWS = 200;
const MORE_ROWS = 1000;

// Every word must match. `#3`, `promoted` and `not promoted` ask about the attempt, not its text.
function filterFor(query, outcome) {
  const terms = query.toLowerCase().match(/not\s+promoted\b|\S+/g) ?? [];
  return (attempt) => {
    const { hypothesis, reason, objection, proposer, verdict, speed } = attempt;
    const text = [hypothesis, reason, objection, proposer, verdict, speed].join("\n").toLowerCase();
    const matches = (term) => {
      if (term === "promoted") return attempt.promoted;
      if (/^not\s/.test(term)) return !attempt.promoted;
      if (/^#\d+$/.test(term)) return term === `#${attempt.attempt}`;
      return text.includes(term);
    };
    return (!outcome || outcomeOf(attempt) === outcome) && terms.every(matches);
  };
}

// Opens an attempt and scrolls to it. The table that is on the page sets this.
let openAttempt;

function scrollToOpenAttempt() {
  const row = document.querySelector("tr.open");
  row?.scrollIntoView();
  row?.focus({ preventScroll: true });
}

function attemptTable(attempts, run) {
  const box = html("div", { id: "attempts" });
  const columns = ATTEMPT_COLUMNS.filter(
    ({ name }) => name !== "usd" || attempts.some((it) => it.usd > 0),
  );
  const isOpen = (attempt) => attempt.attempt === openNumber;
  let openNumber;
  let most = FIRST_ROWS;

  const line = (attempt, cells) => {
    const open = isOpen(attempt);
    const toggle = () => {
      choose({ open: !open && attempt.attempt });
      redraw();
    };
    const onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      toggle();
    };
    const row = html(
      "tr",
      {
        class: open ? "row open" : "row",
        tabindex: 0,
        "aria-expanded": open,
        "data-attempt": attempt.attempt,
        "data-focus": `attempt-${attempt.attempt}`,
        onclick: toggle,
        onkeydown,
      },
      cells,
    );
    const detail =
      open && html("td", { class: "detail", colspan: cells.length }, attemptDetail(attempt, run));
    return [row, detail && html("tr", {}, detail)];
  };
  const moreButton = (total) => {
    const onclick = () => {
      const firstNew = most;
      most += MORE_ROWS;
      redraw();
      box.querySelectorAll("tr.row")[firstNew].focus();
    };
    return html("button", { onclick }, `Show more of ${total}`);
  };
  const emptyState = () => {
    const onclick = () => {
      clearFilter();
      find.focus();
    };
    return html(
      "p",
      { class: "soft empty", role: "status" },
      "No attempt matches. ",
      html("button", { onclick }, "Clear the filter"),
    );
  };
  const redraw = () => {
    openNumber = Number(chosen("open"));
    const rows = sorted(attempts.filter(filterFor(chosen("find"), chosen("verdict"))), columns);
    // A link may lead to an attempt that is far down.
    const shown = [...rows.slice(0, most), ...rows.slice(most).filter(isOpen)];
    const content = rows.length ? table(columns, shown, line, redraw) : emptyState();
    replaceKeepingFocus(box, content, rows.length > most && moreButton(rows.length));
    if (box.isConnected) drawCharts(box);
  };
  const clearFilter = () => {
    find.value = "";
    verdict.value = "";
    choose({ find: "", verdict: "" });
    redraw();
  };

  const control = (name, label) => {
    const oninput = (event) => {
      choose({ [name]: event.target.value });
      redraw();
    };
    return { "aria-label": label, oninput };
  };
  const find = html("input", {
    type: "search",
    placeholder: "Filter by words, a verdict or #3",
    value: chosen("find"),
    ...control("find", "Filter"),
  });
  const option = (value) =>
    html(
      "option",
      { value, selected: value === chosen("verdict") ? "" : null },
      value || "every verdict",
    );
  const verdict = html(
    "select",
    control("verdict", "Verdict"),
    ["", ...new Set(attempts.map(outcomeOf))].map(option),
  );
  openAttempt = (number) => {
    choose({ open: number });
    clearFilter();
    scrollToOpenAttempt();
  };
  redraw();
  return [
    soft(
      "A step is the speed-up over the best at that time. ",
      "The result is a race of its own, and not their product. ",
      "Times are the best kernel's, scaled by the steps, so that they rank the attempts.",
    ),
    html("div", { class: "controls" }, find, verdict),
    box,
  ];
}

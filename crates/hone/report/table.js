// Sortable tables, and the choices that the reader has made in them.

// What is chosen stands in the address, so that any view can be linked to.
const choices = () => new URLSearchParams(location.hash.slice(1));
const chosen = (name) => choices().get(name) ?? "";

function choose(changes) {
  const all = choices();
  for (const [name, value] of Object.entries(changes)) {
    if (value) all.set(name, value);
    else all.delete(name);
  }
  history.replaceState(null, "", `#${all}`);
}

// Keyboard focus moves to the new element that has the same `data-focus` as the one that had it.
function replaceKeepingFocus(box, ...children) {
  const key = box.contains(document.activeElement) && document.activeElement.dataset.focus;
  box.replaceChildren();
  filled(box, {}, children);
  if (key) box.querySelector(`[data-focus="${key}"]`)?.focus({ preventScroll: true });
}

// A column is {name, title, value, cell, kind, width}. Rows that have no value come last.
function sorted(rows, columns) {
  const sort = chosen("sort");
  const column = columns.find(({ name }) => name === sort.replace("-", ""));
  if (!column) return rows;
  const sign = sort.startsWith("-") ? -1 : 1;
  const order = (a, b) => (a == null) - (b == null) || sign * ((a > b) - (a < b));
  return [...rows].sort((a, b) => order(column.value(a), column.value(b)));
}

function columnHead({ name, title, kind, width }, redraw) {
  const direction = new Map([
    [name, "ascending"],
    [`-${name}`, "descending"],
  ]).get(chosen("sort"));
  const onclick = () => {
    choose({ sort: direction === "descending" ? name : `-${name}` });
    redraw();
  };
  const arrow = { ascending: " ↑", descending: " ↓" }[direction];
  const button = html("button", { onclick, "data-focus": `sort-${name}` }, title, arrow);
  const style = width && `width:${width}em`;
  return html("th", { class: kind, style, "aria-sort": direction }, button);
}

// `line` gives a row's elements, from its cells. A phone shows each cell after its `data-title`.
function table(columns, rows, line, redraw) {
  const cell = (row, column) => {
    const attributes = { class: column.kind, "data-title": column.title };
    return html("td", attributes, (column.cell ?? column.value)(row));
  };
  const heads = columns.map((column) => columnHead(column, redraw));
  const lines = rows.map((row) =>
    line(
      row,
      columns.map((column) => cell(row, column)),
    ),
  );
  return html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, lines));
}

// Shows the page that the address asks for.

const report = JSON.parse(document.getElementById("data").textContent);

function currentPage() {
  if (!report.runs) return runPage(report);
  const run = report.runs.find(({ summary }) => summary.run === chosen("run"));
  const row = (data) => ({ ...data.summary, timing: timingOf(data), peak: data.memory });
  if (!run) return overviewPage(report.runs.map(row));
  return [html("p", {}, html("a", { href: "#" }, "← All runs")), runPage(run)];
}

function show() {
  const main = document.querySelector("main");
  main.replaceChildren();
  filled(main, {}, currentPage());
  drawCharts(document);
  scrollTo(0, 0);
  scrollToOpenAttempt();
}

show();
addEventListener("hashchange", show);
addEventListener("resize", () => drawCharts(document));
document.body.dataset.drawnAt = Math.round(performance.now());

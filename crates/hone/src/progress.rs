//! Live progress on standard error: a status line on a terminal, and plain lines anywhere.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use console::style;
use hone_agent::{Event, Headroom, RunProgress, Watcher, WorkloadHeadroom};
use hone_core::text;
use hone_ledger::Attempt;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::watch;

use crate::output;

/// Runs that go on side by side have a status line each.
static STATUS_LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Prints an indented line above the status lines.
pub fn log(line: &str) {
    STATUS_LINES.suspend(|| output::eprint(&format!("  {}", output::sanitized(line))));
}

/// With no `interrupt`, the run is never asked to stop.
pub fn watcher(
    on_event: impl Fn(Event) + 'static,
    interrupt: Option<watch::Receiver<bool>>,
) -> Watcher {
    Watcher {
        on_event: Box::new(on_event),
        log,
        interrupt: interrupt.unwrap_or_else(|| watch::channel(false).1),
    }
}

/// The best speed-up, the cost and the time left, each after a comma.
fn progress_suffix(progress: RunProgress) -> String {
    let mut suffix = String::new();
    if let Some(speedup) = progress.speedup {
        suffix += &format!(", best about {speedup:.2}x");
    }
    let tokens = progress.cost.input_tokens + progress.cost.output_tokens;
    if tokens > 0 {
        suffix += &match progress.cost.usd {
            Some(usd) => format!(", ${usd:.2}"),
            None => format!(", {tokens} tokens"),
        };
    }
    if let Some(deadline) = progress.deadline {
        let mut seconds = deadline.saturating_duration_since(Instant::now()).as_secs();
        if seconds > 600 {
            seconds -= seconds % 60;
        }
        let left = humantime::format_duration(Duration::from_secs(seconds));
        suffix += &format!(", {left} left");
    }
    suffix
}

pub struct Progress {
    /// What goes before each line.
    name: String,
    status: ProgressBar,
    round: RefCell<Option<(String, RunProgress)>>,
}

impl Progress {
    pub fn new() -> Self {
        Self::named(String::new())
    }

    pub fn named(name: String) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
            .expect("the template is valid");
        let spinner = ProgressBar::new_spinner()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let status = STATUS_LINES.add(spinner);
        if !status.is_hidden() {
            // Ticks are rare, since on a small machine they share a core with the timed kernels.
            status.enable_steady_tick(Duration::from_millis(250));
        }
        Self {
            name,
            status,
            round: RefCell::default(),
        }
    }

    pub fn show(&self, event: Event) {
        match event {
            Event::Working(what) => self.working(&what),
            Event::Opened { run, environment } => {
                let run = style(output::sanitized(run)).for_stderr().bold();
                let device = output::sanitized(&environment.device.name);
                self.line(&format!("{run} on {device}"));
                let label = style("warning:").for_stderr().yellow();
                for gap in &environment.unprotected {
                    self.line(&format!("{label} {}", output::sanitized(gap)));
                }
            }
            Event::Headroom(headroom) => self.headroom(headroom),
            Event::Round {
                number,
                max_rounds,
                direction,
                progress,
            } => {
                let round = match max_rounds {
                    Some(max) => format!("round {number} of {max}"),
                    None => format!("round {number}"),
                };
                let mut line = round.clone();
                // A terminal shows the progress on the status line instead.
                if self.status.is_hidden() {
                    line += &progress_suffix(progress);
                }
                if let Some(title) = direction {
                    line += &format!(": {}", output::sanitized(&text::gist(title, 100)));
                }
                self.line(&line);
                self.round.replace(Some((round, progress)));
            }
            Event::Swept {
                settings,
                failed,
                seconds,
            } => {
                let mut line = format!("  swept {}", text::count(settings, "setting"));
                // Results from a bundle are only looked up, so their time says nothing.
                if seconds >= 0.05 {
                    line += &format!(" in {seconds:.1} s");
                }
                if failed > 0 {
                    line += &format!("; {failed} failed");
                }
                self.line(&line);
            }
            Event::Attempt(attempt) => self.attempt(attempt),
            Event::Note(note) => {
                let note = output::sanitized(&text::clip(&note, 300));
                self.line(&format!("  {note}"));
            }
        }
    }

    fn working(&self, what: &str) {
        let mut message = self.name.clone();
        if let Some((round, progress)) = &*self.round.borrow() {
            message += &format!("{round}{}: ", progress_suffix(*progress));
        }
        self.status.set_message(message + &output::sanitized(what));
    }

    fn headroom(&self, Headroom { workloads, out }: &Headroom) {
        let mut lines = String::new();
        let has_comparison =
            |workload: &WorkloadHeadroom| workload.best_rival.is_some() || workload.floor.is_some();
        if workloads.iter().any(has_comparison) {
            let header = ["workload", "baseline", "best rival", "floor", "headroom"];
            lines += &output::table(&header, workloads.iter().map(headroom_row));
        }
        lines += &output::notes(out);
        if !lines.is_empty() {
            self.line(&output::sanitized(lines.trim_end()));
        }
    }

    fn attempt(&self, attempt: &Attempt) {
        let short = |text: &str| output::sanitized(&text::clip(text::first_line(text), 160));
        let reason = short(attempt.reason.as_deref().unwrap_or_default());
        let outcome = match attempt.seconds.map(text::duration) {
            Some(time) if attempt.probe => style(format!("probe: {time}, {reason}")),
            Some(time) if attempt.objection.is_some() => {
                let objection = short(attempt.objection.as_deref().unwrap_or_default());
                style(format!(
                    "{time}, {reason}; the reviewer objects: {objection}"
                ))
                .yellow()
            }
            Some(time) if attempt.promoted => style(format!("new best: {time}, {reason}")).green(),
            Some(time) => style(format!("{time}, {reason}")),
            None if attempt.speed.is_some() => style(reason),
            None => style(format!("{}: {reason}", attempt.verdict)).red(),
        };
        self.line(&format!(
            "  attempt {}: {}\n    {}",
            attempt.attempt,
            short(&attempt.hypothesis),
            outcome.for_stderr()
        ));
    }

    fn line(&self, line: &str) {
        let named = line.lines().map(|line| format!("{}{line}", self.name));
        let lines = text::join(named, "\n");
        STATUS_LINES.suspend(|| output::eprint(&lines));
    }
}

fn headroom_row(workload: &WorkloadHeadroom) -> [String; 5] {
    let rival = match &workload.best_rival {
        Some(rival) => format!("{} ({})", text::duration(rival.seconds), rival.name),
        None => String::new(),
    };
    let headroom = workload.headroom.map(|headroom| format!("{headroom:.2}x"));
    [
        workload.name.clone(),
        text::duration(workload.baseline),
        rival,
        workload.floor.map(text::duration).unwrap_or_default(),
        headroom.unwrap_or_default(),
    ]
}

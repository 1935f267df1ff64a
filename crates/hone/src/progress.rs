//! Live progress on standard error: a status line on a terminal, and plain lines anywhere.

use std::cell::RefCell;
use std::sync::LazyLock;
use std::time::Duration;

use console::style;
use hone_agent::{Event, Headroom, RunProgress, Watcher, WorkloadHeadroom};
use hone_core::text;
use hone_ledger::Attempt;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::watch;

use crate::output;

/// Runs that go on side by side have a status line each.
static STATUS_LINES: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub fn aside(line: &str) {
    STATUS_LINES.suspend(|| output::aside(&format!("  {}", output::harmless(line))));
}

/// With no `interrupt`, it is never asked to stop.
pub fn watcher(
    on_event: impl Fn(Event) + 'static,
    interrupt: Option<watch::Receiver<bool>>,
) -> Watcher {
    Watcher {
        on_event: Box::new(on_event),
        log: aside,
        interrupt: interrupt.unwrap_or_else(|| watch::channel(false).1),
    }
}

fn stands(
    RunProgress {
        speedup,
        cost,
        deadline,
    }: RunProgress,
) -> String {
    let tokens = cost.input_tokens + cost.output_tokens;
    let left = deadline.map(|deadline| {
        deadline
            .saturating_duration_since(std::time::Instant::now())
            .as_secs()
    });
    let parts = [
        speedup.map(|speedup| format!("best about {speedup:.2}x")),
        (tokens > 0).then(|| {
            cost.usd
                .map_or(format!("{tokens} tokens"), |usd| format!("${usd:.2}"))
        }),
        left.map(|left| {
            format!(
                "{} left",
                humantime::format_duration(Duration::from_secs(if left > 600 {
                    left / 60 * 60
                } else {
                    left
                }))
            )
        }),
    ];
    parts
        .into_iter()
        .flatten()
        .map(|part| format!(", {part}"))
        .collect()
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
        let look = ProgressStyle::with_template("{spinner} {elapsed:>3} {wide_msg}")
            .expect("the template is valid");
        let status = STATUS_LINES.add(
            ProgressBar::new_spinner()
                .with_style(look)
                .with_finish(ProgressFinish::AndClear),
        );
        if !status.is_hidden() {
            // Seldom, since on a small machine it shares a core with the kernels being timed.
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
            Event::Working(what) => {
                let round = self
                    .round
                    .borrow()
                    .as_ref()
                    .map(|(round, progress)| format!("{round}{}: ", stands(*progress)));
                self.status.set_message(format!(
                    "{}{}{}",
                    self.name,
                    round.unwrap_or_default(),
                    output::harmless(&what)
                ));
            }
            Event::Opened { run, environment } => {
                let run = style(output::harmless(run)).for_stderr().bold();
                self.line(&format!(
                    "{run} on {}",
                    output::harmless(&environment.device.name)
                ));
                for gap in &environment.unprotected {
                    self.line(&format!(
                        "{} {}",
                        style("warning:").for_stderr().yellow(),
                        output::harmless(gap)
                    ));
                }
            }
            Event::Headroom(headroom) => self.headroom(headroom),
            Event::Round {
                number,
                max_rounds,
                direction,
                progress,
            } => {
                let round = format!(
                    "round {number}{}",
                    max_rounds
                        .map(|max| format!(" of {max}"))
                        .unwrap_or_default()
                );
                let direction = direction
                    .map(|title| format!(": {}", output::harmless(&text::gist(title, 100))));
                // A terminal has it on the status line.
                let plainly = if self.status.is_hidden() {
                    stands(progress)
                } else {
                    String::new()
                };
                self.line(&format!(
                    "{round}{plainly}{}",
                    direction.unwrap_or_default()
                ));
                self.round.replace(Some((round, progress)));
            }
            Event::Swept {
                settings,
                failed,
                seconds,
            } => {
                let failed = if failed > 0 {
                    format!("; {failed} failed")
                } else {
                    String::new()
                };
                // A bundle's results are only looked up.
                let took = if seconds < 0.05 {
                    String::new()
                } else {
                    format!(" in {seconds:.1} s")
                };
                self.line(&format!(
                    "  screened {}{took}{failed}",
                    text::count(settings, "setting")
                ));
            }
            Event::Attempt(attempt) => self.attempt(attempt),
            Event::Note(note) => {
                self.line(&format!("  {}", output::harmless(&text::clip(&note, 300))))
            }
        }
    }

    fn headroom(&self, Headroom { workloads, out }: &Headroom) {
        let row = |WorkloadHeadroom {
                       name,
                       baseline,
                       best_rival,
                       floor,
                       headroom,
                   }: &WorkloadHeadroom| {
            [
                name.clone(),
                text::duration(*baseline),
                best_rival
                    .as_ref()
                    .map(|rival| format!("{} ({})", text::duration(rival.seconds), rival.name))
                    .unwrap_or_default(),
                floor.map(text::duration).unwrap_or_default(),
                headroom
                    .map(|headroom| format!("{headroom:.2}x"))
                    .unwrap_or_default(),
            ]
        };
        let mut lines = output::notes(out);
        if workloads
            .iter()
            .any(|room| room.best_rival.is_some() || room.floor.is_some())
        {
            lines.insert_str(
                0,
                &output::table(
                    &["workload", "baseline", "best rival", "floor", "headroom"],
                    workloads.iter().map(row),
                ),
            );
        }
        if !lines.is_empty() {
            self.line(&output::harmless(lines.trim_end()));
        }
    }

    fn attempt(&self, attempt: &Attempt) {
        let short = |text: &str| output::harmless(&text::clip(text::first_line(text), 160));
        let reason = short(attempt.reason.as_deref().unwrap_or_default());
        let outcome = match attempt.seconds.map(text::duration) {
            Some(time) if attempt.probe => style(format!("probe: {time}, {reason}")),
            Some(time) if attempt.objection.is_some() => style(format!(
                "{time}, {reason}; the reviewer objects: {}",
                short(attempt.objection.as_deref().unwrap_or_default())
            ))
            .yellow(),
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
        STATUS_LINES.suspend(|| {
            output::aside(&text::join(
                line.lines().map(|line| format!("{}{line}", self.name)),
                "\n",
            ))
        });
    }
}

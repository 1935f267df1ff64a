//! Racing a kernel directly against the baseline and each rival, outside any run.

use hone_core::comparison::{Ratio, WorkloadResult};
use hone_core::rivals::{Chosen, why_out};
use hone_core::verdict::{Depth, Verdict};
use hone_core::{Candidate, Result, Task, text};
use hone_judge::job::{Evaluation, Job, Timing};
use hone_remote::{Completed, Judge, Prefetch};
use serde::Serialize;
use serde_json::Value;

use crate::event::Event;
use crate::halt::{Halt, done_or_deferred};

#[derive(Clone, Debug, Default, Serialize)]
pub struct RivalComparison {
    /// Empty if the kernel was rejected.
    pub workloads: Vec<Matchup>,
    pub rejection: Option<String>,
    /// The rivals that could not race, and why.
    pub out: Vec<String>,
}

/// The race on one workload against the opponent that did best there. Times are seconds a call.
#[derive(Clone, Debug, Serialize)]
pub struct Matchup {
    pub name: String,
    pub seconds: f64,
    pub rival: String,
    pub rival_seconds: f64,
    #[serde(flatten)]
    pub ratio: Ratio,
    /// The roofline: the longest of the call's memory traffic, its arithmetic and a launch.
    pub floor: Option<f64>,
}

/// One opponent's jobs.
struct Bout<'t> {
    name: &'t str,
    /// A rival must pass this first. The baseline has none.
    check: Option<Evaluation>,
    race: Evaluation,
}

/// The baseline goes first. `pins` are the configurations that `triton.autotune` chose for `kernel`.
fn bouts<'t>(
    task: &'t Task,
    kernel: &Candidate,
    pins: Option<&Value>,
    chosen: Chosen<'t>,
    seed: u64,
) -> Vec<Bout<'t>> {
    let race = |opponent, depth| Evaluation {
        pins: Vec::from_iter(pins.map(|pins| (kernel.digest(), pins.clone()))),
        ..Evaluation::new(kernel, opponent, depth, seed, Timing::Always)
    };
    let mut bouts = vec![Bout {
        name: "baseline",
        check: None,
        race: race(&task.baseline, Depth::Verdict),
    }];
    for rival in chosen.of(task) {
        let check = Evaluation {
            succeeds: true,
            rivals_to_build: chosen.names_in(task),
            ..Evaluation::new(
                &rival.kernel,
                &task.baseline,
                Depth::Rival,
                seed,
                Timing::Never,
            )
        };
        bouts.push(Bout {
            name: &rival.name,
            check: Some(check),
            race: race(&rival.kernel, Depth::Rival),
        });
    }
    bouts
}

impl RivalComparison {
    /// All that [`Self::measure`] may ask for, so that one bundle carries it.
    pub fn prefetch(
        task: &Task,
        kernel: &Candidate,
        pins: Option<&Value>,
        chosen: Chosen<'_>,
        seed: u64,
    ) -> Vec<Prefetch> {
        let bouts = bouts(task, kernel, pins, chosen, seed).into_iter();
        let jobs = bouts.flat_map(|bout| bout.check.into_iter().chain([bout.race]));
        // Jobs run in the order of their labels.
        let labelled = |(place, job)| Prefetch {
            label: format!("{place:03}"),
            jobs: vec![Job::Judge(job)],
        };
        jobs.enumerate().map(labelled).collect()
    }

    pub async fn measure(
        judge: &Judge,
        kernel: &Candidate,
        pins: Option<&Value>,
        chosen: Chosen<'_>,
        seed: u64,
        on_event: impl Fn(Event),
    ) -> Result<Self, Halt> {
        let task = judge.task();
        let mut comparison = Self::default();
        for rival in task.rivals.iter().filter(|it| !chosen.includes(&it.name)) {
            let line = format!("{} is out (it was not named)", rival.name);
            comparison.out.push(line);
        }
        for Bout { name, check, race } in bouts(task, kernel, pins, chosen, seed) {
            if let Some(check) = check {
                on_event(Event::Working(format!("{}: checking {name}", task.name)));
                let checked = done_or_deferred(judge.evaluate(check).await?)?;
                if let Some(rejection) = checked.outcome.rejection() {
                    let why = why_out(rejection);
                    comparison.out.push(format!("{name} is out ({why})"));
                    continue;
                }
            }
            on_event(Event::Working(format!("{}: racing {name}", task.name)));
            let done = done_or_deferred(judge.evaluate(race).await?)?;
            comparison.rejection = why_rejected(&done.outcome);
            if comparison.rejection.is_some() {
                comparison.workloads.clear();
                break;
            }
            comparison.keep_closest(name, &done, judge);
        }
        Ok(comparison)
    }

    /// Keeps, for each workload, the race in which the kernel did worst.
    fn keep_closest(&mut self, rival: &str, done: &Completed<Verdict>, judge: &Judge) {
        let Some(races) = done.outcome.comparison() else {
            return;
        };
        let ceilings = done.site.audit.ceilings;
        let workloads = races.workloads.iter().zip(&judge.task().workloads);
        for (index, (race, workload)) in workloads.enumerate() {
            let floor = ceilings.and_then(|ceilings| ceilings.floor(workload));
            let matchup = Matchup::of(rival, race, floor);
            match self.workloads.get_mut(index) {
                None => self.workloads.push(matchup),
                Some(kept) if matchup.ratio.speedup < kept.ratio.speedup => *kept = matchup,
                Some(_) => {}
            }
        }
    }
}

impl Matchup {
    fn of(rival: &str, race: &WorkloadResult, floor: Option<f64>) -> Self {
        Self {
            name: race.race.name.clone(),
            seconds: race.candidate_seconds,
            rival: rival.into(),
            rival_seconds: race.best_seconds,
            ratio: race.ratio,
            floor,
        }
    }
}

fn why_rejected(verdict: &Verdict) -> Option<String> {
    verdict.rejection()?;
    let reason = verdict.reason();
    Some(format!("{}: {}", verdict.word(), text::first_line(&reason)))
}

//! How a kernel stands against all that the user could run instead: each raced directly, with the
//! kernel as the one on trial.

use hone_core::comparison::{Ratio, WorkloadResult};
use hone_core::verdict::{Depth, Verdict};
use hone_core::{Candidate, Result, text};
use hone_judge::job::{Evaluation, Timing};
use hone_remote::Judge;
use serde::Serialize;

use crate::Event;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Standing {
    /// None, if the kernel was rejected.
    pub workloads: Vec<Matchup>,
    pub rejection: Option<String>,
    /// Rivals that could not race, and why.
    pub out: Vec<String>,
}

/// The race, on one workload, against whichever did best there. Times are seconds a call.
#[derive(Clone, Debug, Serialize)]
pub struct Matchup {
    pub name: String,
    pub seconds: f64,
    pub rival: String,
    pub rival_seconds: f64,
    #[serde(flatten)]
    pub ratio: Ratio,
    /// A copy of as many bytes as the call must move, its arithmetic at the GPU's best rate, or a
    /// launch: the longest.
    pub floor: Option<f64>,
}

impl Standing {
    /// `pins` are what `triton.autotune` chose for `kernel`.
    pub async fn measure(
        judge: &Judge,
        kernel: &Candidate,
        pins: Option<serde_json::Value>,
        seed: u64,
        tell: impl Fn(Event),
    ) -> Result<Self> {
        let (task, mut standing) = (judge.task(), Self::default());
        let rivals = task
            .rivals
            .iter()
            .map(|rival| (rival.name.as_str(), &rival.kernel, Depth::Rival));
        for (name, opponent, depth) in [("baseline", &task.baseline, Depth::Verdict)]
            .into_iter()
            .chain(rivals)
        {
            if depth == Depth::Rival {
                tell(Event::Working(format!("{}: checking {name}", task.name)));
                let check = Evaluation::new(opponent, &task.baseline, depth, seed, Timing::Never);
                if let Some(why) = objection(
                    &judge
                        .judge(Evaluation {
                            succeeds: true,
                            ..check
                        })
                        .await?
                        .outcome,
                ) {
                    standing.out.push(format!("{name} is out ({why})"));
                    continue;
                }
            }
            tell(Event::Working(format!("{}: racing {name}", task.name)));
            let pins = Vec::from_iter(pins.clone().map(|pins| (kernel.digest(), pins)));
            let done = judge
                .judge(Evaluation {
                    pins,
                    ..Evaluation::new(kernel, opponent, depth, seed, Timing::Always)
                })
                .await?;
            if let Some(why) = objection(&done.outcome) {
                return Ok(Self {
                    rejection: Some(why),
                    workloads: Vec::new(),
                    ..standing
                });
            }
            let races = done
                .outcome
                .comparison()
                .into_iter()
                .flat_map(|comparison| &comparison.workloads);
            for (place, (race, workload)) in races.zip(&task.workloads).enumerate() {
                let matchup = Matchup::of(
                    name,
                    race,
                    done.site
                        .audit
                        .ceilings
                        .and_then(|ceilings| ceilings.floor(workload)),
                );
                match standing.workloads.get_mut(place) {
                    Some(hardest) if matchup.ratio.speedup < hardest.ratio.speedup => {
                        *hardest = matchup
                    }
                    Some(_) => {}
                    None => standing.workloads.push(matchup),
                }
            }
        }
        Ok(standing)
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

fn objection(verdict: &Verdict) -> Option<String> {
    verdict.rejection().map(|_| {
        format!(
            "{}: {}",
            verdict.word(),
            text::first_line(&verdict.reason())
        )
    })
}

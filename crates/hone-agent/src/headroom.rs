//! Headroom: how far the best that the user already has is from what the device allows.

use hone_core::verdict::Verdict;
use hone_core::{Result, Task, text};
use hone_judge::job::Audit;
use hone_ledger::Purpose;
use serde::Serialize;

use crate::{Event, Session};

/// So near a plain copy, there is nothing to win.
const MIN_HEADROOM: f64 = 1.03;

#[derive(Clone, Debug, Serialize)]
pub struct Headroom {
    pub workloads: Vec<Room>,
    /// Rivals that could not race, and why.
    pub out: Vec<String>,
}

/// Times are seconds a call.
#[derive(Clone, Debug, Serialize)]
pub struct Room {
    pub name: String,
    pub baseline: f64,
    pub best_rival: Option<RivalTime>,
    /// A copy of as many bytes as the call must move, its arithmetic at the GPU's best rate, or a
    /// launch: the longest.
    pub floor: Option<f64>,
    /// The faster of baseline and rival, over the floor.
    pub headroom: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RivalTime {
    pub name: String,
    pub seconds: f64,
}

impl Headroom {
    pub fn of(task: &Task, audit: &Audit, rivals: &[(String, Verdict)]) -> Self {
        let room = |(place, workload): (usize, &hone_core::task::Workload)| {
            let raced = rivals.iter().filter_map(|(name, verdict)| {
                Some((name, verdict.comparison()?.workloads.get(place)?))
            });
            let best = raced.max_by(|a, b| a.1.ratio.speedup.total_cmp(&b.1.ratio.speedup));
            let baseline =
                best.map_or(audit.baseline_seconds[place], |(_, race)| race.best_seconds);
            let fastest = best.map_or(baseline, |(_, race)| race.candidate_seconds.min(baseline));
            let floor = audit
                .ceilings
                .and_then(|ceilings| ceilings.floor_under(workload, fastest));
            Room {
                name: workload.name.clone(),
                baseline,
                best_rival: best.map(|(name, race)| RivalTime {
                    name: name.clone(),
                    seconds: race.candidate_seconds,
                }),
                floor,
                headroom: floor.map(|floor| fastest / floor),
            }
        };
        let out = rivals
            .iter()
            .filter(|(_, verdict)| verdict.rejection().is_some());
        let out = out.map(|(name, verdict)| {
            format!(
                "{name} is out ({}): {}",
                verdict.word(),
                text::first_line(&verdict.reason())
            )
        });
        Self {
            workloads: task.workloads.iter().enumerate().map(room).collect(),
            out: out.collect(),
        }
    }

    /// The weighted sum of a time for each workload. The baseline's stands in for one that is
    /// longer, or unknown.
    pub fn total(&self, weights: &[f64], time: fn(&Room) -> Option<f64>) -> f64 {
        let least = |room: &Room| time(room).map_or(room.baseline, |time| time.min(room.baseline));
        self.workloads
            .iter()
            .zip(weights)
            .map(|(room, weight)| weight * least(room))
            .sum()
    }

    pub fn is_none(&self) -> bool {
        self.workloads.iter().all(|room| {
            room.headroom
                .is_some_and(|headroom| headroom < MIN_HEADROOM)
        })
    }
}

/// Races each rival that has not yet against the baseline.
pub async fn measure(session: &Session<'_>) -> Result<Headroom> {
    let (task, baseline, raced) = (
        session.task.clone(),
        session.run.baseline().clone(),
        session.run.ledger().rivals()?,
    );
    for rival in task
        .rivals
        .iter()
        .filter(|rival| raced.iter().all(|(name, _)| *name != rival.name))
    {
        if session.settings.rivals && session.must_stop().is_none() {
            session.tell(Event::Working(format!("racing {}", rival.name)));
            let judgement = session
                .hear(&rival.kernel, &baseline, Purpose::Rival)
                .await?;
            session.run.add_rival(&rival.name, &judgement)?;
        }
    }
    Ok(Headroom::of(
        &task,
        &session.audit,
        &session.run.ledger().rivals()?,
    ))
}

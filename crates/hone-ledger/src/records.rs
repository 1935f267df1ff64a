//! The ledger's rows, as values. Their JSON is what `hone ledger --json` prints.

use hone_core::comparison::Ratio;
use hone_core::knobs::Setting;
use hone_core::verdict::Verdict;
use hone_core::{Candidate, Cost, Digest};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct RunRecord {
    pub run: String,
    pub task: String,
    pub target: String,
    pub task_hash: String,
    pub baseline_commit: String,
    /// The baseline is kept from proposers, and its commit is empty.
    pub from_scratch: bool,
    pub seed: u64,
    pub started_at: String,
    pub ended_at: Option<String>,
    /// Why it ended. A run that is going on, or was killed, has none.
    pub stopped: Option<Ending>,
    pub attempts: u32,
    pub optimizations: u32,
}

/// Why a run stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    Rounds,
    Time,
    /// Another model call could have passed the cap in dollars.
    Budget,
    /// Or that in tokens.
    Tokens,
    /// The tuner's last rounds gained next to nothing.
    Plateau,
    /// The tuner has tried every setting.
    Exhausted,
    /// The baseline or a rival is as fast as a copy already.
    NoHeadroom,
    /// Only the plan was asked for.
    Planned,
    /// It waits for `hone next` and `hone submit`.
    Manual,
    /// Its jobs wait to be carried away in a bundle.
    Waiting,
    /// `hone finish` ended it.
    Finished,
    Interrupted,
    /// The machine or a service did.
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub attempt: u32,
    pub round: Option<u32>,
    pub commit: String,
    pub parent_commit: String,
    pub proposer: String,
    pub hypothesis: String,
    /// As `hone check` says it, `probe`, or `pending`.
    pub verdict: String,
    pub reason: Option<String>,
    /// Against the best of that moment.
    pub speed: Option<String>,
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The weighted mean time of a call.
    pub seconds: Option<f64>,
    /// Its own speed-up, times those of the ladder up to its opponent. Unlike times, these compare
    /// from one device to another.
    pub over_baseline: Option<f64>,
    /// It was judged on another kind of device, or with other tools, than the run has now.
    pub outdated: bool,
    /// It was only to be timed.
    pub probe: bool,
    pub promoted: bool,
    /// For a would-be promotion: `approved`, `objected`, or `unreviewed` if the reviewer gave no
    /// answer.
    pub review: Option<String>,
    pub objection: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
    pub created_at: String,
}

impl Attempt {
    /// As a proposer.
    pub const DISPATCHER: &str = "dispatcher";

    /// It is correct, and has met no objection.
    pub fn is_sound(&self) -> bool {
        self.verdict == "correct" && self.objection.is_none()
    }

    /// No model or person has put anything into it that an earlier attempt did not have.
    pub fn is_by_the_harness(&self) -> bool {
        ["task", "tuner", Self::DISPATCHER].contains(&self.proposer.as_str())
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Optimization {
    /// Its place on the ladder, from 1.
    pub rung: u32,
    pub attempt: u32,
    /// On the main branch.
    pub commit: String,
    pub proposer: String,
    pub hypothesis: String,
    /// Over the rung below.
    #[serde(flatten)]
    pub ratio: Ratio,
    pub seconds: f64,
}

/// Why a judgement was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Rival,
    Probe,
    Verdict,
    /// The second win that an optimization needs.
    Promotion,
    /// At the end of a run, the best against the baseline.
    Final,
    /// At the end of a run, the best against the task's `start`.
    FinalOverStart,
}

impl Purpose {
    pub fn is_last_race(self) -> bool {
        matches!(self, Self::Final | Self::FinalOverStart)
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub purpose: Purpose,
    pub against_commit: String,
    pub job: Digest,
    /// Its row.
    pub environment: u32,
    pub verdict: Verdict,
}

impl Judgement {
    /// Whether it can be an attempt's own verdict, whose speed is against the best and not against
    /// the baseline.
    pub fn decides(&self) -> bool {
        !self.purpose.is_last_race() || self.verdict.rejection().is_some()
    }

    /// If it is a race against the baseline, the names of any workloads that break `allow_slower`.
    pub fn too_slow_for_the_baseline(&self) -> Option<String> {
        self.verdict
            .comparison()
            .filter(|_| self.purpose == Purpose::Final)?
            .slower_names()
    }
}

/// A kernel in the run's repository.
#[derive(Clone, Debug)]
pub struct Version {
    /// The baseline is none.
    pub attempt: Option<u32>,
    pub commit: String,
    pub candidate: Candidate,
}

#[derive(Clone, Debug)]
pub struct TrialRecord {
    pub setting: Setting,
    /// None if it failed.
    pub seconds: Option<f64>,
}

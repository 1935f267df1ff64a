//! Jobs: everything that needs a device or a toolchain, as data.
//!
//! With its task, a job is complete. Where it runs makes no difference to what it means.

use std::path::PathBuf;
use std::sync::Arc;

use hone_build::Limits;
use hone_core::knobs::Setting;
use hone_core::profile::{Profile, Resources};
use hone_core::task::Blob;
use hone_core::verdict::{Depth, Evidence, Failure, Rejection, Verdict};
use hone_core::{Candidate, Ceilings, Digest, Environment, Stack, Task};
use serde::{Deserialize, Serialize};

/// A judge server's first line. Its number goes up when anything in this file changes its form, but
/// for a new field that has a default and may be ignored.
pub const GREETING: &str = concat!("hone-oracle 1 ", env!("CARGO_PKG_VERSION"));

/// The settings that apply to all of a judge server's jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub limits: Limits,
    /// The Python interpreter. The default is the active environment's.
    pub python: Option<PathBuf>,
    /// The stack that candidates will use, if it may differ from the task's own.
    pub stack: Option<Stack>,
    /// The audit's seed.
    pub seed: u64,
    /// No second job is expected, so no worker is started for it.
    #[serde(default)]
    pub one_job: bool,
    /// No race is expected, so less of the device's memory is set aside.
    #[serde(default)]
    pub no_race: bool,
    /// An earlier audit of this task. It stands for a new one on the same kind of device, with the
    /// same tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audited: Option<Arc<Site>>,
}

/// The client's first message. If the server does not have the task archive with this digest, it
/// answers `null`, and the client then sends the archive.
#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    #[serde(rename = "parcel")]
    pub archive: Option<Digest>,
    pub terms: Terms,
}

/// The server's answer to an [`Opening`], once the task has passed its audit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    pub site: Arc<Site>,
    /// The task, if running its script has added to it.
    pub described: Option<Arc<Task>>,
    /// How many GPUs the judge server can see. It uses the first.
    pub gpus: u32,
}

/// A device on which the task has been audited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub environment: Environment,
    pub audit: Audit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "job", rename_all = "snake_case")]
pub enum Job {
    Build {
        candidate: Candidate,
    },
    Judge(Evaluation),
    Profile(ProfileRequest),
    #[serde(rename = "screen")]
    Sweep(SweepRequest),
}

/// At which of these settings is `candidate` fastest? Each rung of the sweep drops the slower ones,
/// until one is left.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SweepRequest {
    pub candidate: Candidate,
    pub settings: Vec<Setting>,
    /// Whether to try the others only if the first is correct.
    pub is_gated: bool,
    /// How many blocks of each setting are timed on the first rung.
    pub blocks: usize,
    pub seed: u64,
}

/// Is `candidate` right, and how does it compare with `best`?
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    pub candidate: Candidate,
    pub best: Candidate,
    pub depth: Depth,
    pub seed: u64,
    pub timing: Timing,
    /// Whether it becomes the next kernel to beat if it wins, or if it is correct and not raced.
    pub succeeds: bool,
    /// The number and the code digest of each earlier attempt that was correct.
    pub earlier: Vec<(u32, Digest)>,
    /// What `triton.autotune` has chosen before, by the digest of a candidate.
    pub pins: Vec<(Digest, serde_json::Value)>,
    /// The names of the task's rivals that later jobs will ask about. They are built now, side by
    /// side.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rivals_to_build: Vec<String>,
    /// Whether the extreme input families are tried even at a depth that leaves them out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adds_extreme_families: bool,
}

/// When a correct candidate is raced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    /// Unless it has the code and launches of the kernel to beat, or of an earlier attempt.
    UnlessRefactor,
    Always,
    Never,
}

impl Evaluation {
    pub fn new(
        candidate: &Candidate,
        best: &Candidate,
        depth: Depth,
        seed: u64,
        timing: Timing,
    ) -> Self {
        Self {
            candidate: candidate.clone(),
            best: best.clone(),
            depth,
            seed,
            timing,
            succeeds: false,
            earlier: Vec::new(),
            pins: Vec::new(),
            rivals_to_build: Vec::new(),
            adds_extreme_families: false,
        }
    }
}

/// Where does `candidate`'s time go? It need not be right.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProfileRequest {
    pub candidate: Candidate,
    pub seed: u64,
    /// Whether to try Nsight Compute.
    pub counters: bool,
    /// The index of the workload to profile. The default is the one that has most to gain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<usize>,
    /// What `triton.autotune` has chosen for it before.
    pub pins: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profiled {
    pub profile: Profile,
    /// Nsight Compute's report file.
    pub report: Option<Blob>,
}

impl Job {
    /// Identifies exactly this job on `task`, seeds included.
    pub fn address(&self, task: &Digest) -> Digest {
        Digest::of(&(task, self))
    }

    /// Identifies what the job asks, without its seeds. Jobs with the same question can use each
    /// other's answers.
    pub fn question(&self) -> Digest {
        match self {
            Self::Build { candidate } => Digest::of(&("build", candidate)),
            Self::Judge(it) if it.adds_extreme_families => {
                Digest::of(&("judge in full", &it.candidate, &it.best, it.timing))
            }
            Self::Judge(it) => Digest::of(&(
                "judge",
                &it.candidate,
                &it.best,
                it.depth,
                it.timing,
                it.succeeds,
            )),
            Self::Profile(it @ ProfileRequest { workload: None, .. }) => {
                Digest::of(&("profile", &it.candidate, it.counters))
            }
            Self::Profile(it) => Digest::of(&("profile", &it.candidate, it.counters, it.workload)),
            Self::Sweep(it) => Digest::of(&("screen", &it.candidate)),
        }
    }
}

/// A random seed. It has 48 bits, so that any reader of JSON keeps it exact.
pub fn fresh_seed() -> u64 {
    rand::random::<u64>() >> 16
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Verdict(Box<Verdict>),
    Trials(Vec<Trial>),
    /// With each kernel's resources, unless none are known.
    Built(Result<Option<Vec<Resources>>, Rejection>),
    Profiled(Box<Result<Profiled, Rejection>>),
}

impl Outcome {
    /// Whether it has a failure that killing a worker or a compiler from outside would also cause.
    pub fn could_be_a_kill(&self) -> bool {
        let rejections = match self {
            Self::Verdict(verdict) => Vec::from_iter(verdict.rejection()),
            Self::Trials(trials) => trials
                .iter()
                .filter_map(|trial| trial.outcome.as_ref().err())
                .collect(),
            Self::Built(built) => Vec::from_iter(built.as_ref().err()),
            Self::Profiled(profiled) => Vec::from_iter(profiled.as_ref().as_ref().err()),
        };
        rejections
            .iter()
            .any(|rejection| matches!(rejection.failure, Failure::Crashed | Failure::BuildFailed))
    }
}

/// What the audit learnt of a task that passed it. A faulty task gives an error instead.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    #[serde(flatten)]
    pub evidence: Evidence,
    /// The time of one call of the baseline, on each workload.
    pub baseline_seconds: Vec<f64>,
    /// Only in a task that optimizes memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline_peak_bytes: Option<u64>,
    pub ceilings: Option<Ceilings>,
}

/// One setting's result in a sweep. It is good enough to rank settings, and is not a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub setting: Setting,
    pub blocks: usize,
    /// The weighted mean seconds of a call.
    pub outcome: Result<f64, Rejection>,
}

//! What the judge says of a candidate.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::comparison::{Comparison, Ratio, Speed};
use crate::memory::{PeakChange, Peaks};
use crate::{Digest, text};

/// How thoroughly a candidate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Depth {
    /// No checks. A kernel that leaves a part out is timed, to learn what that part costs.
    Probe,
    /// Every input family on one workload, and the task's own inputs on the rest. The task's
    /// other rules do not apply, because a rival is only measured and never shipped.
    Rival,
    /// A rival's checks, plus hidden sizes, repeated calls and the task's rules.
    Verdict,
    /// Every family on every workload, more hidden sizes and the sanitizer, with all sides in fresh
    /// processes.
    Promotion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Failure {
    Wrong,
    BuildFailed,
    Crashed,
    TimedOut,
    /// It differs from a reference whose output is random, so nobody can say whether it is right.
    Undecidable,
}

/// A failure that is the candidate's own fault. Any other is an [`Error`](crate::Error).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub failure: Failure,
    pub reason: String,
}

impl Failure {
    pub fn because(self, reason: impl Into<String>) -> Rejection {
        Rejection {
            failure: self,
            reason: reason.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Correct(Comparison),
    /// Correct, and not timed, because it has the same machine code and launch as another kernel.
    Refactor(SameCodeAs),
    /// Correct, and no time was asked for.
    Untimed,
    /// Timed, and not checked.
    Probe(Comparison),
    Rejected(Rejection),
}

/// The kernel of which a candidate is a pure refactor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SameCodeAs {
    /// The kernel that it would have raced.
    Opponent,
    Attempt(u32),
}

/// How a candidate's outputs compare with the baseline's, on each workload's own inputs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numerics {
    pub bits_changed: bool,
    /// `None` if the bits are the same, or if the task has no float64 reference.
    pub nearer_to_float64: Option<bool>,
}

impl std::fmt::Display for Numerics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match (self.bits_changed, self.nearer_to_float64) {
            (false, _) => "bit-identical to the baseline on the inputs that were compared",
            (true, None) => "not bit-identical to the baseline",
            (true, Some(true)) => "not bit-identical to the baseline, and more accurate",
            (true, Some(false)) => "not bit-identical to the baseline, and no more accurate",
        })
    }
}

/// Whether a kernel is right wherever the baseline is, including at sizes and scalars that the task
/// does not ask for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generality {
    General,
    /// It is not. The text is its first failure.
    Specialized(String),
    /// That could not be tested. The text says why.
    Unknown(String),
}

impl Generality {
    /// What the kernel's author can do about it.
    pub fn advice(&self) -> Option<String> {
        let Self::Specialized(why) = self else {
            return None;
        };
        Some(format!(
            "it cannot replace the baseline until it keeps the original path for other sizes and \
             scalars: {why}"
        ))
    }
}

/// What the judge learnt about a candidate, whether or not it passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub checks: Vec<Check>,
    /// Further tests that it passed, such as `memcheck`.
    pub passed: Vec<String>,
    /// What could not be checked, and why. Each completes the phrase "not checked …".
    pub unchecked: Vec<String>,
    /// Doubts about the task or the measurement.
    pub notes: Vec<String>,
    pub format_check: Option<FormatCheck>,
    pub numerics: Option<Numerics>,
    /// A digest of its machine code, host code and launches.
    pub code: Option<Digest>,
    /// What `triton.autotune` chose, and must choose from now on.
    pub pins: Option<serde_json::Value>,
    /// Tested only when a faster C or CUDA kernel is promoted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generality: Option<Generality>,
    /// For each workload of a task that has a backward pass.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<PassCosts>,
}

/// The two passes of one call, measured apart and outside the race.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PassCosts {
    #[serde(default)]
    pub workload: String,
    pub forward_seconds: f64,
    pub backward_seconds: f64,
    /// What torch's allocator held at most, beyond the call's inputs. On the CPU it is measured
    /// only for a task that caps or optimizes memory.
    pub peak_bytes: Option<u64>,
}

/// A kernel's peak, given its costs on each workload.
pub fn highest_peak(passes: &[PassCosts]) -> Option<u64> {
    passes.iter().filter_map(|costs| costs.peak_bytes).max()
}

impl std::fmt::Display for PassCosts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "on {}, one call alone takes {} forward and {} backward",
            self.workload,
            text::duration(self.forward_seconds),
            text::duration(self.backward_seconds)
        )?;
        match self.peak_bytes {
            Some(bytes) => write!(f, ", and allocates {} at its peak", text::size(bytes)),
            None => Ok(()),
        }
    }
}

impl Evidence {
    /// The costs of each pass, the notes, and what was not checked, as lines.
    pub fn remarks(&self) -> Vec<String> {
        let unchecked = self
            .unchecked
            .iter()
            .map(|what| format!("not checked {what}"));
        let passes = self.passes.iter().map(PassCosts::to_string);
        let notes = self.notes.iter().cloned();
        passes.chain(notes).chain(unchecked).collect()
    }

    /// Completes "the worst error is …", for the check that came nearest to its limit.
    pub fn worst_error(&self) -> Option<String> {
        let share = |check: &Check| check.score / check.limit;
        let checks = self.checks.iter();
        let Check { score, limit, .. } = checks.max_by(|a, b| share(a).total_cmp(&share(b)))?;
        Some(format!(
            "{score:.1} times the noise floor, of {limit} allowed"
        ))
    }
}

/// One set of inputs on which the candidate was right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub workload: String,
    /// Whether its sizes are hidden, rather than one of the task's own workloads.
    pub hidden: bool,
    /// The name of the input family.
    pub family: String,
    /// The error of the output nearest its limit, in noise floors.
    pub score: f64,
    pub limit: f64,
}

/// What the checker of the task's own format says, on the task's own inputs. It is shown, and
/// decides nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FormatCheck {
    pub passed: bool,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub finding: Finding,
    pub depth: Depth,
    /// The same seed gives the same inputs and hidden sizes.
    pub seed: u64,
    #[serde(flatten)]
    pub evidence: Evidence,
    /// How long the judge took, building included.
    pub seconds: f64,
}

impl Verdict {
    /// `correct`, `probe`, or a [`Failure`].
    pub fn word(&self) -> String {
        match &self.finding {
            Finding::Rejected(rejection) => rejection.failure.to_string(),
            Finding::Probe(_) => "probe".into(),
            _ => "correct".into(),
        }
    }

    pub fn rejection(&self) -> Option<&Rejection> {
        match &self.finding {
            Finding::Rejected(rejection) => Some(rejection),
            _ => None,
        }
    }

    /// The timing of a correct kernel or of a probe.
    pub fn race(&self) -> Option<&Comparison> {
        match &self.finding {
            Finding::Correct(comparison) | Finding::Probe(comparison) => Some(comparison),
            _ => None,
        }
    }

    /// The timing of a correct kernel.
    pub fn comparison(&self) -> Option<&Comparison> {
        match &self.finding {
            Finding::Correct(comparison) => Some(comparison),
            _ => None,
        }
    }

    pub fn speed(&self) -> Option<Speed> {
        match self.finding {
            Finding::Refactor(_) => Some(Speed::Same),
            _ => self.ratio().map(|ratio| ratio.speed),
        }
    }

    pub fn ratio(&self) -> Option<Ratio> {
        match self.finding {
            Finding::Refactor(SameCodeAs::Opponent) => Some(Ratio {
                speed: Speed::Same,
                speedup: 1.0,
                interval: [1.0; 2],
            }),
            _ => self.race().map(|comparison| comparison.ratio),
        }
    }

    /// Its peak and its opponent's, in a task that optimizes memory.
    pub fn peaks(&self) -> Option<Peaks> {
        Some(self.comparison()?.memory?.peaks)
    }

    pub fn is_win(&self) -> bool {
        self.comparison().is_some_and(Comparison::is_win)
    }

    /// Why it was rejected, or how its speed compares, and its peak if memory is optimized.
    pub fn reason(&self) -> String {
        let comparison = match &self.finding {
            Finding::Correct(comparison) | Finding::Probe(comparison) => comparison,
            Finding::Rejected(rejection) => return rejection.reason.clone(),
            Finding::Untimed => return "not timed".into(),
            Finding::Refactor(original) => {
                let original = match original {
                    SameCodeAs::Opponent => "the kernel to beat".to_owned(),
                    SameCodeAs::Attempt(number) => format!("attempt {number}"),
                };
                return format!(
                    "same: a pure refactor, with the code and launch of {original}, so it was not \
                     timed"
                );
            }
        };
        let ratio = comparison.ratio;
        let time = match (ratio.speed, comparison.slower_names()) {
            (Speed::Faster, Some(slower)) => format!("faster, {ratio}, but slower on {slower}"),
            (speed, _) => format!("{speed}, {ratio}"),
        };
        let Some(memory) = comparison.memory else {
            return time;
        };
        let objection = match memory.peaks.change() {
            PeakChange::Higher => "; a higher peak never wins",
            PeakChange::Lower if !comparison.is_win() => "; that breaks `allow_slower`",
            PeakChange::Lower | PeakChange::Same => "",
        };
        format!("{}; time: {time}{objection}", memory.peaks)
    }
}

/// Proof that a candidate won twice. Only this admits it to the optimization ledger.
#[derive(Clone, Copy, Debug)]
pub struct Win<'a>(&'a Comparison);

impl<'a> Win<'a> {
    pub fn confirmed(first: &Verdict, second: &'a Verdict) -> Option<Self> {
        let is_independent = second.depth == Depth::Promotion && second.seed != first.seed;
        let comparison = second.comparison()?;
        (is_independent && first.is_win() && comparison.is_win()).then_some(Self(comparison))
    }

    /// The second measurement. The first was selected for being good, so it overstates the gain.
    pub fn comparison(self) -> &'a Comparison {
        self.0
    }
}

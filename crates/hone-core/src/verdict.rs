//! What the judge says of a candidate.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::comparison::{Comparison, Ratio, Speed};
use crate::{Digest, Family};

/// How hard a candidate is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Depth {
    /// No checks at all: a kernel that leaves a part out is timed, to learn what that part costs.
    Probe,
    /// Every input family on one workload, and the task's own inputs on the rest. None of the
    /// task's other demands: a rival is only measured, never shipped.
    Rival,
    /// As for a rival, and hidden sizes, repeats and the task's rules.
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
    /// It differs from a reference that is itself one draw of many. That is the task's fault.
    Undecidable,
}

/// The candidate's own fault. The machine's is an [`Error`](crate::Error).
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
    /// Correct, with the very machine code and launch of the kernel that this names, and so not
    /// timed.
    Refactor(Twin),
    /// Correct, and no time was asked for.
    Untimed,
    /// Timed, and not checked.
    Probe(Comparison),
    Rejected(Rejection),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Twin {
    /// The kernel that it would have raced.
    Opponent,
    Attempt(u32),
}

/// A candidate's outputs beside the baseline's, on the task's own inputs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Numerics {
    pub bits_changed: bool,
    /// With no float64 truth, or no change, there is no saying.
    pub nearer_to_float64: Option<bool>,
}

impl std::fmt::Display for Numerics {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match (self.bits_changed, self.nearer_to_float64) {
            (false, _) => "the same bits as the baseline",
            (true, None) => "other bits than the baseline",
            (true, Some(true)) => "other bits than the baseline, and nearer to float64",
            (true, Some(false)) => "other bits than the baseline, and no nearer to float64",
        })
    }
}

/// Whether a kernel is right wherever the baseline is, at other sizes and scalars than the task's
/// too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generality {
    General,
    /// With its first failure.
    Specialized(String),
    /// With the reason.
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

/// What a verdict gathers on its way, whichever way it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub checks: Vec<Check>,
    /// Further tests that it passed, such as `memcheck`.
    pub passed: Vec<String>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
    /// Doubts about the task or the measurement.
    pub notes: Vec<String>,
    pub format_check: Option<FormatCheck>,
    pub numerics: Option<Numerics>,
    /// Of its machine code, host code and launches.
    pub code: Option<Digest>,
    /// What `triton.autotune` chose, and must choose from now on.
    pub pins: Option<serde_json::Value>,
    /// Of a faster C or CUDA kernel, at a promotion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generality: Option<Generality>,
}

impl Evidence {
    /// The notes, and what was not checked, as lines.
    pub fn remarks(&self) -> Vec<String> {
        self.notes
            .iter()
            .cloned()
            .chain(
                self.unchecked
                    .iter()
                    .map(|what| format!("not checked {what}")),
            )
            .collect()
    }
}

/// One set of inputs on which the candidate was right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub workload: String,
    /// It is none of the task's own workloads.
    pub hidden: bool,
    pub family: Family,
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

    /// What was timed, a probe too.
    pub fn race(&self) -> Option<&Comparison> {
        if let Finding::Probe(comparison) = &self.finding {
            Some(comparison)
        } else {
            self.comparison()
        }
    }

    /// Of a correct kernel.
    pub fn comparison(&self) -> Option<&Comparison> {
        match &self.finding {
            Finding::Correct(comparison) => Some(comparison),
            _ => None,
        }
    }

    pub fn speed(&self) -> Option<Speed> {
        matches!(self.finding, Finding::Refactor(_))
            .then_some(Speed::Same)
            .or(self.ratio().map(|ratio| ratio.speed))
    }

    pub fn ratio(&self) -> Option<Ratio> {
        let same = Ratio {
            speed: Speed::Same,
            speedup: 1.0,
            interval: [1.0; 2],
        };
        self.race()
            .map(|comparison| comparison.ratio)
            .or((self.finding == Finding::Refactor(Twin::Opponent)).then_some(same))
    }

    pub fn is_win(&self) -> bool {
        self.comparison().is_some_and(Comparison::is_win)
    }

    /// Why it was rejected, or how its speed compares.
    pub fn reason(&self) -> String {
        let comparison = match &self.finding {
            Finding::Correct(comparison) | Finding::Probe(comparison) => comparison,
            Finding::Rejected(rejection) => return rejection.reason.clone(),
            Finding::Untimed => return "not timed".into(),
            Finding::Refactor(twin) => {
                let twin = match twin {
                    Twin::Opponent => "the kernel to beat".to_owned(),
                    Twin::Attempt(number) => format!("attempt {number}"),
                };
                return format!(
                    "same: a pure refactor, with the code and launch of {twin}, so it was not \
                     timed"
                );
            }
        };
        let Comparison { ratio, .. } = comparison;
        match comparison
            .slower_names()
            .filter(|_| ratio.speed == Speed::Faster)
        {
            Some(slower) => format!("faster, {ratio}, but slower on {slower}"),
            None => format!("{}, {ratio}", ratio.speed),
        }
    }
}

/// Proof that a candidate won twice. Only this admits it to the optimization ledger.
#[derive(Clone, Copy, Debug)]
pub struct Win<'a>(&'a Comparison);

impl<'a> Win<'a> {
    pub fn confirmed(first: &Verdict, second: &'a Verdict) -> Option<Self> {
        let independent = second.depth == Depth::Promotion && second.seed != first.seed;
        second
            .comparison()
            .filter(|comparison| independent && first.is_win() && comparison.is_win())
            .map(Self)
    }

    /// The second measurement. The first was picked for being good, and so flatters.
    pub fn comparison(self) -> &'a Comparison {
        self.0
    }
}

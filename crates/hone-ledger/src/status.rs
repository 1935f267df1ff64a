//! Where an attempt stands. The ledger stores each value, and commands print it, in snake case.

use hone_core::verdict::{Failure, Finding, Verdict};
use serde::{Deserialize, Serialize};
use strum::Display;

/// An attempt's verdict in one word, or that it has none yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AttemptStatus {
    Pending,
    Correct,
    /// It was timed, and its outputs were not checked.
    Probe,
    #[serde(untagged)]
    #[strum(to_string = "{0}")]
    Rejected(Failure),
}

impl AttemptStatus {
    pub const ALL: [Self; 8] = [
        Self::Correct,
        Self::Rejected(Failure::Wrong),
        Self::Rejected(Failure::BuildFailed),
        Self::Rejected(Failure::Crashed),
        Self::Rejected(Failure::TimedOut),
        Self::Rejected(Failure::Undecidable),
        Self::Probe,
        Self::Pending,
    ];

    pub fn of(verdict: &Verdict) -> Self {
        match &verdict.finding {
            Finding::Rejected(rejection) => Self::Rejected(rejection.failure),
            Finding::Probe(_) => Self::Probe,
            _ => Self::Correct,
        }
    }
}

/// What a second model made of a kernel that was about to be promoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Review {
    Approved,
    Objected(String),
    /// The reviewer gave no answer.
    Unreviewed,
}

/// A [`Review`] without the objection's text, which has a column of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewStatus {
    Approved,
    Objected,
    Unreviewed,
}

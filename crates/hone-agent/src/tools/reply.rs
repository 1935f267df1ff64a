//! What a tool answers, and why it may not.

use hone_core::Error;
use hone_core::verdict::Failure;
use hone_ledger::AttemptStatus;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::halt::Halt;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolReply {
    /// For a person or a model.
    pub text: String,
    /// What `--json` prints. It is only output: code that acts on a reply reads `kind`.
    pub json: Value,
    pub kind: ReplyKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplyKind {
    /// The text is what matters, as in a brief, a file or a profile.
    Prose,
    /// The JSON says all that the text does.
    Data,
    /// A verdict that is no attempt, as from `check`.
    Verdict(Acceptance),
    Attempt {
        number: u32,
        acceptance: Acceptance,
        promoted: bool,
    },
}

/// What a verdict means for a command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Acceptance {
    /// The kernel is correct, or was a probe.
    Accepted,
    Rejected,
    Undecidable,
}

impl Acceptance {
    pub(crate) fn of(status: AttemptStatus) -> Self {
        match status {
            AttemptStatus::Correct | AttemptStatus::Probe => Self::Accepted,
            AttemptStatus::Rejected(Failure::Undecidable) => Self::Undecidable,
            AttemptStatus::Rejected(_) | AttemptStatus::Pending => Self::Rejected,
        }
    }
}

impl ToolReply {
    pub fn plain(text: impl Into<String>) -> Self {
        let text = text.into();
        Self {
            json: json!({ "text": text }),
            text,
            kind: ReplyKind::Prose,
        }
    }

    /// `None` if the reply holds no verdict.
    pub fn acceptance(&self) -> Option<Acceptance> {
        match self.kind {
            ReplyKind::Verdict(acceptance) | ReplyKind::Attempt { acceptance, .. } => {
                Some(acceptance)
            }
            ReplyKind::Prose | ReplyKind::Data => None,
        }
    }

    pub(crate) fn is_promotion(&self) -> bool {
        matches!(self.kind, ReplyKind::Attempt { promoted: true, .. })
    }

    pub(crate) fn attempt(&self) -> Option<u32> {
        match self.kind {
            ReplyKind::Attempt { number, .. } => Some(number),
            _ => None,
        }
    }
}

/// Why a tool did nothing.
pub enum ToolError {
    /// The proposer is told, and can try again.
    Mistake(Error),
    /// The round cannot go on.
    Halt(Halt),
}

impl From<Halt> for ToolError {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

/// An error is a fault unless it is marked as the proposer's mistake.
impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::Halt(Halt::Fault(error))
    }
}

/// For a caller who is the proposer, and so is told of both kinds alike.
impl From<ToolError> for Halt {
    fn from(error: ToolError) -> Self {
        match error {
            ToolError::Mistake(mistake) => Self::Fault(mistake),
            ToolError::Halt(halt) => halt,
        }
    }
}

/// For a submission that hone makes on a proposer's behalf, with nobody left to hear of a mistake.
pub fn ignoring_mistakes(result: Result<ToolReply, ToolError>) -> Result<(), Halt> {
    match result {
        Ok(_) | Err(ToolError::Mistake(_)) => Ok(()),
        Err(ToolError::Halt(halt)) => Err(halt),
    }
}

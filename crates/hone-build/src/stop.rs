//! Whose fault it is when a step of judging fails.

use hone_core::verdict::{Failure, Rejection};
use hone_core::{Error, Result};

/// Why a step gave nothing: the candidate's fault, which is a verdict, or anybody else's.
#[derive(Clone, Debug)]
pub enum Stop {
    Rejected(Rejection),
    Error(Error),
}

pub type Judged<T> = Result<T, Stop>;

impl From<Rejection> for Stop {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Self::Error(error.into())
    }
}

impl Stop {
    /// A mistake in a candidate's header or launch.
    pub fn unbuildable(error: Error) -> Self {
        Failure::BuildFailed.because(error.explained()).into()
    }

    /// Parts the candidate's fault from an error.
    pub fn split<T>(judged: Judged<T>) -> Result<Result<T, Rejection>> {
        match judged {
            Ok(value) => Ok(Ok(value)),
            Err(Self::Rejected(rejection)) => Ok(Err(rejection)),
            Err(Self::Error(error)) => Err(error),
        }
    }

    /// `what` completes "the task's Python code …".
    pub fn blaming_script(self, what: &str) -> Error {
        let Self::Rejected(Rejection { reason, .. }) = self else {
            return self.blaming("the task");
        };
        let hint = "it must run by itself, on this target's device, and read no other files";
        Error::from_explained(&reason, hint).at(format!("the task's Python code {what}"))
    }

    /// When the code is the task's own, its failure is a faulty task and no verdict.
    pub fn blaming(self, whose: &str) -> Error {
        let Rejection { failure, reason } = match self {
            Self::Rejected(rejection) => rejection,
            Self::Error(error) => return error,
        };
        let (what, hint) = match failure {
            Failure::Wrong | Failure::Undecidable => (
                "is wrong",
                "check the task's arguments, their order and `precision` against it and the \
                 reference",
            ),
            Failure::BuildFailed => (
                "does not build",
                "`hone task` shows the arguments that it is called with",
            ),
            Failure::Crashed => (
                "crashed",
                "check the task's shapes, dtypes and values against what it reads and writes",
            ),
            Failure::TimedOut => ("timed out", "raise `--timeout`, or use smaller workloads"),
        };
        Error::from_explained(&reason, hint).at(format!("{whose} {what}"))
    }
}

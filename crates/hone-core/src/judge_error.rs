//! The error type of the steps that build, check and time a candidate.

use crate::verdict::{Failure, Rejection};
use crate::{Error, Result};

pub type JudgeResult<T> = Result<T, JudgeError>;

/// Why a step of judging failed.
#[derive(Clone, Debug)]
pub enum JudgeError {
    /// The kernel is at fault. For a candidate, this becomes its verdict.
    Rejected(Rejection),
    /// The task or the machine is at fault. This must never become a verdict.
    Error(Error),
}

impl JudgeError {
    /// Rejects a candidate for a mistake in its files, its header or its launch.
    pub fn build_failed(mistake: Error) -> Self {
        Failure::BuildFailed.because(mistake.explained()).into()
    }

    /// Returns the rejection, so that `?` passes on any failure that is not the kernel's fault.
    pub fn into_rejection(self) -> Result<Rejection> {
        match self {
            Self::Rejected(rejection) => Ok(rejection),
            Self::Error(error) => Err(error),
        }
    }

    /// Converts a failure of the task's own code, which means a faulty task and not a verdict.
    /// `subject` names that code, as in "the baseline".
    pub fn into_task_error(self, subject: &str) -> Error {
        let Rejection { failure, reason } = match self {
            Self::Rejected(rejection) => rejection,
            Self::Error(error) => return error,
        };
        let (predicate, hint) = match failure {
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
        Error::from_explained(&reason, hint).at(format!("{subject} {predicate}"))
    }

    /// Converts a failure of the task's script. `predicate` completes "the task's Python code …".
    pub fn into_script_error(self, predicate: &str) -> Error {
        let reason = match self {
            Self::Rejected(rejection) => rejection.reason,
            Self::Error(error) => return error,
        };
        let hint = "it must run by itself, on this target's device, and read no other files";
        Error::from_explained(&reason, hint).at(format!("the task's Python code {predicate}"))
    }
}

impl From<Rejection> for JudgeError {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<Error> for JudgeError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<std::io::Error> for JudgeError {
    fn from(error: std::io::Error) -> Self {
        Self::Error(error.into())
    }
}

/// For callers that expect a rejection, and carry on after one.
pub trait JudgeResultExt<T> {
    /// Returns the value, or `None` if the kernel was rejected.
    fn accepted(self) -> Result<Option<T>>;

    /// Returns the rejection, or `None` if the step succeeded.
    fn rejection(self) -> Result<Option<Rejection>>;
}

impl<T> JudgeResultExt<T> for JudgeResult<T> {
    fn accepted(self) -> Result<Option<T>> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(JudgeError::Rejected(_)) => Ok(None),
            Err(JudgeError::Error(error)) => Err(error),
        }
    }

    fn rejection(self) -> Result<Option<Rejection>> {
        match self {
            Ok(_) => Ok(None),
            Err(error) => error.into_rejection().map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_of_the_machine_never_becomes_a_rejection() {
        let error = Error::machine("the disk is full");
        let result = JudgeResult::<()>::Err(error.clone().into());
        assert_eq!(result.clone().rejection(), Err(error.clone()));
        assert_eq!(result.accepted(), Err(error.clone()));
        let fault = JudgeError::from(error.clone());
        assert_eq!(fault.into_task_error("the baseline"), error);
    }

    #[test]
    fn a_rejection_of_the_tasks_own_code_is_the_users_mistake_and_keeps_its_hint() {
        let rejected = JudgeError::build_failed(Error::input("no `k`").hint("define it"));
        assert_eq!(
            rejected.into_task_error("the baseline"),
            Error::input("the baseline does not build: no `k`").hint("define it")
        );
    }
}

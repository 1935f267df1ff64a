//! The exit statuses that scripts rely on.

use std::process::ExitCode;

use hone_core::{Blame, Error};

use crate::commands::Status;

#[derive(Clone, Copy)]
pub enum ExitStatus {
    Success = 0,
    /// The candidate was rejected.
    Rejected = 1,
    /// Bad usage, or a task that is faulty or cannot decide on the candidate.
    BadInput = 2,
    /// The machine, one of its tools or a service failed.
    MachineFault = 3,
    /// Jobs wait for a bundle.
    Waiting = 4,
    /// What a shell reports after SIGINT.
    Interrupted = 130,
}

impl From<&Status> for ExitStatus {
    fn from(status: &Status) -> Self {
        match status {
            Status::Done => Self::Success,
            Status::Rejected => Self::Rejected,
            Status::Undecidable => Self::BadInput,
            Status::Miscalibrated => Self::MachineFault,
            Status::Waiting | Status::Deferred(_) => Self::Waiting,
            Status::Abandoned => Self::Interrupted,
            Status::Failed(error) => error.into(),
        }
    }
}

impl From<&Error> for ExitStatus {
    fn from(error: &Error) -> Self {
        match error.blame {
            Blame::Input => Self::BadInput,
            Blame::Machine => Self::MachineFault,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        Self::from(status as u8)
    }
}

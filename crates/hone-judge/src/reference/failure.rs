//! Tells a failure of the task's own code from a failure of the machine.
//!
//! The reference is often run on inputs or sizes that the task never asked for. It may fail on
//! those, and judging goes on without them. A broken machine must still stop the job.

use hone_core::{Blame, Error, Result, text};

/// The first line of `error` if the task's code is to blame. Any other error is passed on.
pub fn task_failure(error: Error) -> Result<String> {
    if error.blame == Blame::Input {
        Ok(text::first_line(&error.message).to_owned())
    } else {
        Err(error)
    }
}

/// `None` if the task's code failed.
pub fn unless_task_fails<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.blame == Blame::Input => Ok(None),
        result => result.map(Some),
    }
}

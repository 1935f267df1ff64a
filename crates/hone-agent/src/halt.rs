//! The two reasons for which work on a run stops short: a deferred job, and a fault.

use hone_core::Error;
use hone_remote::JobAnswer;

#[derive(Debug, PartialEq)]
pub enum Halt {
    /// A job has no result yet. Nothing is lost: the same command goes on once it has one.
    Deferred(Deferral),
    Fault(Error),
}

/// What the user is told of a deferred job.
#[derive(Debug, PartialEq)]
pub struct Deferral {
    pub message: String,
    pub hint: &'static str,
}

impl Deferral {
    /// The job is in the outbox.
    pub fn bundle() -> Self {
        Self {
            message: "jobs wait to be carried to the machine".into(),
            hint: "`hone bundle write jobs.hone`; there, `hone bundle run jobs.hone`; here, `hone \
                   bundle read results.hone`; then give this command again",
        }
    }

    /// A kernel is in the outbox. Its author may edit on, so repeating the command could submit
    /// another.
    pub(crate) fn submission() -> Self {
        Self {
            hint: "`hone bundle write jobs.hone`; there, `hone bundle run jobs.hone`; here, `hone \
                   bundle read results.hone`; then `hone next` gives the verdict",
            ..Self::bundle()
        }
    }

    /// The job was still queued for a machine when the run had to stop.
    pub(crate) fn queue() -> Self {
        Self {
            message: "no machine had come by then".into(),
            hint: "ask again, with more `--time` if that ran out",
        }
    }
}

impl From<Deferral> for Halt {
    fn from(deferral: Deferral) -> Self {
        Self::Deferred(deferral)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

impl From<std::io::Error> for Halt {
    fn from(error: std::io::Error) -> Self {
        Self::Fault(error.into())
    }
}

/// The judge's answer in the form that `?` carries up to the loop.
pub fn done_or_deferred<T>(answer: JobAnswer<T>) -> Result<T, Halt> {
    match answer {
        JobAnswer::Done(result) => Ok(result),
        JobAnswer::Deferred => Err(Deferral::bundle().into()),
    }
}

/// `None` for work that was deferred, where the caller can go on without it.
pub(crate) fn unless_deferred<T>(result: Result<T, Halt>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(Halt::Deferred(_)) => Ok(None),
        Err(Halt::Fault(error)) => Err(error),
    }
}

//! The refusals that several formats share.

use std::fmt::Display;

use hone_core::Error;
use hone_core::task::Objective;

pub fn nothing_confirmed(objective: Objective) -> Error {
    let better = objective.comparative();
    Error::input(format!(
        "nothing in this run was confirmed {better} than the baseline"
    ))
    .hint("`hone ledger attempts` shows what was tried")
}

/// The kernel is good, but this format cannot hold it.
pub fn unexportable(why: impl Display) -> Error {
    Error::input(why).hint("the best kernel is in the run's repository, as it is")
}

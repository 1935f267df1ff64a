//! Functions that belong to the task: its reference, generator, script and custom checker.

use serde::{Deserialize, Serialize};

use crate::Candidate;

/// A function in plain C over the type `real`, or a Python function or `nn.Module` class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub code: Candidate,
    pub symbol: String,
}

/// A function that checks outputs which have several right answers, in place of the error rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomChecker {
    pub function: Function,
    /// The names of the outputs that it checks. `None` means all of them.
    pub outputs: Option<Vec<String>>,
}

//! What one run of the user's script is asked for, and what `python/steps.py` reports of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A compiled step is warmed up once and then captured, before it runs at its usual speed.
const STEPS_AFTER_COMPILING: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// Sample the outputs, which costs time.
    Check,
    /// With no window, the whole process is timed.
    Time(Option<Window>),
}

pub enum Outcome {
    Ran(Record),
    /// The script did not reach its end, for this reason.
    Failed(String),
}

/// The steps that are timed, counted from 0, with all that the script does between them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Window {
    pub first: usize,
    pub last: usize,
}

impl Window {
    /// Leaves out the warm-up: `warm_up` steps, or else the first quarter and all compiling. There
    /// is no window if no step is left.
    pub fn of(steps: usize, last_compiled: Option<usize>, warm_up: Option<usize>) -> Option<Self> {
        let last = steps.checked_sub(1)?;
        let settled = match last_compiled {
            Some(step) if step < last => (step + 1 + STEPS_AFTER_COMPILING).min(last),
            _ => 0,
        };
        let first = warm_up.unwrap_or(steps.div_ceil(4).max(settled));
        (first <= last).then_some(Self { first, last })
    }
}

#[derive(Clone, Default, Deserialize)]
pub struct Record {
    pub steps: usize,
    /// The last step during which torch.compile made a graph.
    pub last_compiled: Option<usize>,
    /// Of the window, or of the process if there is none.
    pub seconds: Option<f64>,
    pub outputs: Vec<StepOutput>,
    /// The coarsest floating-point type that the steps were seen to use.
    pub precision: String,
    pub counts: BTreeMap<String, Counts>,
    /// Why regions fell back, where the package says.
    pub reasons: BTreeMap<String, String>,
    /// Whether the package was imported.
    pub has_package: bool,
    /// Why the package could not be applied.
    pub problem: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct StepOutput {
    pub step: usize,
    /// A digest of the integer inputs of all steps so far.
    pub inputs: String,
    pub tensors: Vec<Sample>,
}

#[derive(Clone, Deserialize)]
pub struct Sample {
    pub shape: Vec<u64>,
    /// Of doubles.
    pub bits: Vec<i64>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct Counts {
    pub fast: u64,
    pub fallback: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_begins_after_the_first_quarter_and_after_compiling() {
        let first = |steps, compiled, warm_up| Some(Window::of(steps, compiled, warm_up)?.first);
        assert_eq!(first(40, None, None), Some(10));
        assert_eq!(first(40, Some(1), None), Some(10));
        assert_eq!(first(40, Some(20), None), Some(23));
        assert_eq!(first(40, Some(38), None), Some(39));
        assert_eq!(first(40, Some(39), None), Some(10));
        assert_eq!(first(40, Some(20), Some(0)), Some(0));
        assert_eq!(first(1, None, None), None);
        assert_eq!(first(0, None, Some(0)), None);
    }
}

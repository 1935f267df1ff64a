//! The structs and functions of `ops.h`. The numbers in this file follow the order of its enums.

use hone_core::accuracy::BlockDiff;

use super::operands::{Against, Fill, Randomness, Slack, ValueChange};
use super::view::{RawView, View};

/// One slot's tensor, in a few numbers.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Summary {
    /// The sum of its finite elements with random signs. The projections of two tensors differ by
    /// about the distance between the tensors.
    pub projection: f64,
    pub sum_of_squares: f64,
    /// A hash of its bits.
    pub fingerprint: u64,
    pub not_finite: u64,
}

#[repr(C)]
pub(crate) struct SummariseOp {
    view: RawView,
    slots: u64,
    pub samples: u64,
    seed: u64,
}

impl SummariseOp {
    pub fn new(view: View, max_samples: usize, seed: u64) -> Self {
        Self {
            view: view.raw(),
            slots: view.slots() as u64,
            samples: view.count().min(max_samples) as u64,
            seed,
        }
    }
}

#[repr(C)]
pub(crate) struct WriteOp {
    to: RawView,
    from: RawView,
    base: RawView,
    source: i32,
    slots: i32,
    by_value: i32,
    seed: u64,
    stream: u64,
    parameters: [f64; 2],
    change: [f64; 5],
}

impl WriteOp {
    pub fn new(to: View, fill: Fill, randomness: Randomness) -> Self {
        let operand = |view: View| view.operand_of(to, to.slots());
        let (source, parameters, from) = match fill {
            Fill::Constant(value) => (0, [value, 0.0], None),
            Fill::Normal { mean, deviation } => (1, [mean, deviation], None),
            Fill::Uniform { low, high } => (2, [low, high], None),
            Fill::Integers { low, high } => (3, [low as f64, high as f64], None),
            Fill::Values(from, _) => (4, [0.0; 2], Some(from)),
            Fill::Bits(from) => (5, [0.0; 2], Some(from)),
            Fill::Poison => (6, [0.0; 2], None),
            Fill::AddDifference(from, _) => (7, [0.0; 2], Some(from)),
            Fill::KeepLarger(from) => (8, [0.0; 2], Some(from)),
        };
        let change = match fill {
            Fill::Values(_, change) => change,
            _ => ValueChange::NONE,
        };
        let base = match fill {
            Fill::AddDifference(_, base) => operand(base),
            _ => RawView::default(),
        };
        Self {
            to: to.raw(),
            from: from.map(operand).unwrap_or_default(),
            base,
            source,
            slots: to.slots() as i32,
            by_value: change.by_value.into(),
            seed: randomness.seed,
            stream: randomness.stream,
            parameters,
            change: [
                change.scale,
                change.shift,
                change.jitter,
                change.spike,
                change.spike_share,
            ],
        }
    }
}

#[repr(C)]
pub(crate) struct MeasureOp {
    actual: RawView,
    expected: RawView,
    slack: RawView,
    slack_factor: f64,
    slack_threshold: f64,
    span: u64,
    mode: i32,
    rounded_to: i32,
    alternatives: i32,
}

impl MeasureOp {
    /// Each `span` of elements gets a [`BlockDiff`].
    pub fn new(actual: View, against: Against, slack: Option<Slack>, span: usize) -> Self {
        let (mode, expected) = match against {
            Against::Values(expected) => (0, Some(expected)),
            Against::Bits(expected) => (1, Some(expected)),
            Against::Zero => (2, None),
            Against::Rounding(_) => (3, None),
            Against::Guard => (4, None),
            Against::Poison => (5, None),
            Against::AnyOf(expected) => (6, Some(expected)),
            Against::BeyondRounding(expected) => (7, Some(expected)),
            Against::Steps(expected) => (8, Some(expected)),
        };
        let mut op = Self {
            actual: actual.raw(),
            expected: RawView::default(),
            slack: RawView::default(),
            slack_factor: 0.0,
            slack_threshold: 0.0,
            span: span as u64,
            mode,
            rounded_to: 0,
            alternatives: 0,
        };
        if let Some(expected) = expected {
            op.expected = expected.operand_of(actual, expected.slots());
            op.alternatives = expected.slots() as i32;
        }
        if let Some(slack) = slack {
            op.slack = slack.sizes.operand_of(actual, actual.slots());
            op.slack_factor = slack.factor;
            op.slack_threshold = slack.threshold;
        }
        if let Against::Rounding(dtype) = against {
            op.rounded_to = dtype as i32;
        }
        op
    }
}

unsafe extern "C" {
    pub(crate) fn hone_write(op: &WriteOp);
    pub(crate) fn hone_summarise(op: &SummariseOp, summaries: *mut Summary);
    pub(crate) fn hone_measure(op: &MeasureOp, blocks: *mut BlockDiff);
}

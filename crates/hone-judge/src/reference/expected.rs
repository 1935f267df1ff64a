//! What a call on one test case must give, and how far from that it may be.

use std::rc::Rc;

use hone_core::accuracy::{self, BlockDiff, Criterion, NoiseFloors, Violation};
use hone_core::task::{Arg, Tensor};
use hone_core::{Dtype, Result};
use hone_device::ops::{Against, Slack, View};
use hone_device::{Buffer, Device};

use crate::inputs::Inputs;
use crate::snapshot::Snapshot;

/// Ties are looked into on the CPU, so only in tensors of up to this many elements.
pub(super) const MAX_TIE_ELEMENTS: usize = 1 << 24;
/// An element may be out by this many times its largest known jump, because jumps add up and not
/// all of them are found.
const JUMP_FACTOR: f64 = 3.0;
/// On a GPU, even a small buffer takes a page of this size.
const GPU_PAGE_BYTES: usize = 2 << 20;

pub struct Expected {
    pub inputs: Rc<Inputs>,
    pub outputs: Vec<ExpectedOutput>,
}

#[derive(Clone)]
pub struct ExpectedOutput<Truth = Snapshot> {
    /// Its index among the arguments.
    pub index: usize,
    /// The reference's output, in float64 if it can run so.
    pub truth: Truth,
    /// The RMS of the truth's finite elements.
    pub rms: f64,
    pub has_infinities: bool,
    pub criterion: Criterion,
    pub noise_floors: NoiseFloors,
    /// The highest score that passes.
    pub limit: f64,
    /// The RMS error of rounding the truth once.
    pub one_rounding: f64,
    pub jumps: Option<Jumps>,
    /// For quantised values: the truth, and the other results that rounding can lead to.
    pub(super) alternatives: Option<Snapshot>,
}

/// How far each element moves when the reference crosses a nearby tie or threshold.
#[derive(Clone)]
pub struct Jumps {
    pub(super) sizes: Snapshot,
    /// A smaller size does not count as a jump.
    pub(super) threshold: f64,
    /// The limit on the whole output's RMS error, jumps included.
    pub(super) max_rms: f64,
}

impl Expected {
    pub fn arg(&self, output: &ExpectedOutput) -> &Arg {
        &self.inputs.workload().args[output.index]
    }

    pub fn tensor(&self, output: &ExpectedOutput) -> &Tensor {
        self.arg(output).tensor().expect("an output is a tensor")
    }

    /// Whether the error rule applies to `output`. If not, the task's custom checker judges it.
    pub fn is_compared(&self, output: &ExpectedOutput) -> bool {
        !self.inputs.task.leaves_to_checker(self.arg(output))
    }

    /// The memory of its inputs and its truths, where nothing else uses it.
    pub(super) fn into_buffers(self) -> Vec<Buffer> {
        let inputs = Rc::into_inner(self.inputs).and_then(Inputs::into_buffer);
        let outputs = self.outputs.into_iter();
        let truths = outputs.filter_map(|output| output.truth.into_buffer());
        truths.chain(inputs).collect()
    }

    /// Roughly how much device memory it holds.
    pub(super) fn bytes(&self) -> usize {
        let mut snapshots = Vec::new();
        for output in &self.outputs {
            snapshots.push(&output.truth);
            snapshots.extend(&output.alternatives);
            snapshots.extend(output.jumps.as_ref().map(|jumps| &jumps.sizes));
        }
        let buffers = snapshots
            .into_iter()
            .map(Snapshot::bytes)
            .chain([self.inputs.bytes()]);
        buffers.map(|bytes| bytes.max(GPU_PAGE_BYTES)).sum()
    }
}

impl<Truth> ExpectedOutput<Truth> {
    /// The same output with another copy of its truth, or with `()` for none.
    pub(super) fn with_truth<Other>(&self, truth: Other) -> ExpectedOutput<Other> {
        ExpectedOutput {
            index: self.index,
            truth,
            rms: self.rms,
            has_infinities: self.has_infinities,
            criterion: self.criterion,
            noise_floors: self.noise_floors.clone(),
            limit: self.limit,
            one_rounding: self.one_rounding,
            jumps: self.jumps.clone(),
            alternatives: self.alternatives.clone(),
        }
    }
}

impl ExpectedOutput {
    /// Whether it may hold indices, and is small enough for their ties to be looked into. Bytes are
    /// taken for quantised values.
    pub fn may_hold_indices(&self) -> bool {
        let dtype = self.truth.dtype();
        let is_quantised = dtype.bytes() == 1 && dtype != Dtype::Bool;
        self.criterion == Criterion::Exact
            && !is_quantised
            && self.truth.count() <= MAX_TIE_ELEMENTS
    }

    /// Whether it may hold indices, but too many for their ties to be looked into.
    pub(super) fn has_too_many_indices(&self) -> bool {
        self.criterion == Criterion::Exact
            && self.truth.dtype().bytes() > 1
            && !self.may_hold_indices()
    }

    /// How each block of `actual` differs from what is right.
    pub fn error(&self, actual: View, device: &Device) -> Result<Vec<BlockDiff>> {
        match &self.alternatives {
            Some(alternatives) => {
                device.measure(actual, Against::AnyOf(alternatives.all_versions()))
            }
            None => self.error_from(self.truth.view(), actual, device),
        }
    }

    /// How each block of `actual` differs from `truth`, which may belong to other inputs.
    pub(super) fn error_from(
        &self,
        truth: View,
        actual: View,
        device: &Device,
    ) -> Result<Vec<BlockDiff>> {
        let against = match self.criterion {
            Criterion::Exact => Against::Bits(truth),
            Criterion::Fp8 if actual.dtype().is_quantised() => Against::BeyondRounding(truth),
            _ => Against::Values(truth),
        };
        let slack = self.jumps.as_ref().map(|jumps| Slack {
            sizes: jumps.sizes.view(),
            factor: JUMP_FACTOR,
            threshold: jumps.threshold,
        });
        device.measure_beyond(actual, against, slack)
    }

    /// A kernel may cross some of the nearby ties, but not far more than the reference does.
    pub fn too_many_jumps(&self, actual: View, device: &Device) -> Result<Option<Violation>> {
        let Some(jumps) = &self.jumps else {
            return Ok(None);
        };
        let error = device.measure(actual, Against::Values(self.truth.view()))?;
        let excess = accuracy::total_rms(&error, actual.count()) / jumps.max_rms;
        let worst = error
            .iter()
            .enumerate()
            .max_by(|a, b| a.1.largest.total_cmp(&b.1.largest));
        let index = worst.map_or(0, |(block, diff)| {
            block * accuracy::BLOCK + diff.largest_at as usize
        });
        let score = excess * self.limit;
        Ok((excess > 1.0).then_some(Violation::Inaccurate { score, index }))
    }

    /// How far each of the first `count` elements may be out because of its jumps.
    pub fn jump_slack(&self, count: usize, device: &Device) -> Result<Vec<f64>> {
        let Some(jumps) = &self.jumps else {
            return Ok(vec![0.0; count]);
        };
        let slack = |size| {
            if size > jumps.threshold {
                JUMP_FACTOR * size
            } else {
                0.0
            }
        };
        let sizes = device.values(jumps.sizes.view().first(count))?;
        Ok(sizes.into_iter().map(slack).collect())
    }
}

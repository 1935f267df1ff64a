//! What a call on one case must give.

use std::rc::Rc;

use hone_core::Result;
use hone_core::accuracy::{self, BlockDiff, Miss, NoiseFloors, Standard};
use hone_device::Device;
use hone_device::ops::{Against, Slack, View};

use crate::inputs::Inputs;
use crate::snapshot::Snapshot;

/// An element may be out by so many times its largest jump, since jumps add up and not all are
/// seen.
const JUMP_FACTOR: f64 = 3.0;

pub struct Expected {
    pub inputs: Rc<Inputs>,
    pub outputs: Vec<Output>,
}

#[derive(Clone)]
pub struct Output {
    /// Its place among the arguments.
    pub index: usize,
    pub truth: Snapshot,
    /// The RMS of the truth's finite elements.
    pub size: f64,
    pub has_infinities: bool,
    pub standard: Standard,
    pub noise_floors: NoiseFloors,
    pub limit: f64,
    /// The RMS of one rounding of the truth.
    pub rounding: f64,
    pub jumps: Option<Jumps>,
    /// For quantised codes: the truth, and what honest rounding can make of it.
    pub(super) alternatives: Option<Snapshot>,
}

/// How far each element moves when the reference crosses a nearby tie or threshold.
#[derive(Clone)]
pub struct Jumps {
    pub(super) sizes: Snapshot,
    /// What is smaller is no jump.
    pub(super) threshold: f64,
    /// Of the whole output's error, jumps included.
    pub(super) max_rms: f64,
}

impl Expected {
    /// Roughly: on a GPU each buffer takes a page of 2 MiB at least.
    pub(super) fn bytes(&self) -> usize {
        let kept = self.outputs.iter().flat_map(|output| {
            [&output.truth]
                .into_iter()
                .chain(&output.alternatives)
                .chain(output.jumps.iter().map(|jumps| &jumps.sizes))
        });
        kept.map(Snapshot::bytes)
            .chain([self.inputs.bytes()])
            .map(|bytes| bytes.max(2 << 20))
            .sum()
    }
}

impl Output {
    /// How each block of `actual` departs from what is right.
    pub fn error(&self, actual: View, device: &Device) -> Result<Vec<BlockDiff>> {
        match &self.alternatives {
            Some(alternatives) => device.measure(actual, Against::AnyOf(alternatives.all())),
            None => self.departure(actual, self.truth.view(), device),
        }
    }

    /// From `truth`, which may be that of other inputs.
    pub(super) fn departure(
        &self,
        actual: View,
        truth: View,
        device: &Device,
    ) -> Result<Vec<BlockDiff>> {
        let against = match self.standard {
            Standard::Exact => Against::Bits(truth),
            Standard::Fp8 if actual.dtype().is_quantised() => Against::BeyondRounding(truth),
            _ => Against::Values(truth),
        };
        let slack = self.jumps.as_ref().map(|jumps| Slack {
            sizes: jumps.sizes.view(),
            factor: JUMP_FACTOR,
            threshold: jumps.threshold,
        });
        device.measure_beyond(actual, against, slack)
    }

    /// A kernel may cross some of the ties that are near, and not far more of them than the
    /// reference does.
    pub fn too_many_jumps(&self, actual: View, device: &Device) -> Result<Option<Miss>> {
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
        Ok((excess > 1.0).then_some(Miss::Inaccurate {
            score: excess * self.limit,
            index,
        }))
    }

    /// What each of the first `count` elements may be out by for its jumps.
    pub fn slack(&self, count: usize, device: &Device) -> Result<Vec<f64>> {
        let Some(jumps) = &self.jumps else {
            return Ok(vec![0.0; count]);
        };
        let sizes = device.values(jumps.sizes.view().first(count))?;
        Ok(sizes
            .into_iter()
            .map(|size| {
                if size > jumps.threshold {
                    JUMP_FACTOR * size
                } else {
                    0.0
                }
            })
            .collect())
    }
}

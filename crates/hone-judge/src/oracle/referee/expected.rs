//! What a call on one case must give.

use std::rc::Rc;

use hone_core::accuracy::{BlockDiff, Standard, Yardsticks};
use hone_core::{Dtype, Result};
use hone_device::ops::{Against, Randomness, Source, View};
use hone_device::{Buffer, Device};

use crate::oracle::inputs::Inputs;

pub struct Expected {
    pub inputs: Rc<Inputs>,
    pub outputs: Vec<Output>,
}

pub struct Output {
    /// Its place among the arguments.
    pub index: usize,
    pub truth: Kept,
    pub standard: Standard,
    pub yardsticks: Yardsticks,
    pub limit: f64,
    /// The RMS of one rounding of the truth.
    pub rounding: f64,
    /// For integers worked out from floats: the truth, and what honest rounding can make of it.
    pub(super) alternatives: Option<Kept>,
}

impl Expected {
    /// Roughly: on a GPU each buffer takes a page of 2 MiB at least.
    pub(super) fn bytes(&self) -> usize {
        let kept = self.outputs.iter().flat_map(|output| [&output.truth].into_iter().chain(&output.alternatives));
        kept.map(|kept| kept.buffer.bytes()).chain([self.inputs.bytes()]).map(|bytes| bytes.max(2 << 20)).sum()
    }
}

impl Output {
    /// How each block of `actual` departs from what is right.
    pub fn error(&self, actual: View, device: &Device) -> Result<Vec<BlockDiff>> {
        match &self.alternatives {
            Some(alternatives) => device.measure(actual, Against::AnyOf(alternatives.all())),
            None => departure(actual, self.truth.view(), self.standard, device),
        }
    }
}

pub(super) fn departure(actual: View, truth: View, standard: Standard, device: &Device) -> Result<Vec<BlockDiff>> {
    let against = match standard {
        Standard::Exact => Against::Bits(truth),
        Standard::Fp8 if actual.dtype().is_quantised() => Against::BeyondRounding(truth),
        _ => Against::Values(truth),
    };
    device.measure(actual, against)
}

/// One version of a tensor's elements, or several, in memory that only the oracle has.
pub struct Kept {
    buffer: Buffer,
    dtype: Dtype,
    count: usize,
    versions: usize,
}

impl Kept {
    pub fn copy_of(view: View, device: &Device) -> Result<Self> {
        Self::copies_of(view, 1, device)
    }

    pub(super) fn copies_of(view: View, versions: usize, device: &Device) -> Result<Self> {
        let (dtype, count) = (view.dtype(), view.count());
        let buffer = device.allocate(versions * (count * dtype.bytes()).next_multiple_of(8))?;
        let kept = Self { buffer, dtype, count, versions };
        device.write(kept.all(), Source::Bits(view), Randomness::default())?;
        Ok(kept)
    }

    pub fn view(&self) -> View<'_> {
        self.version(0)
    }

    pub(super) fn version(&self, nth: usize) -> View<'_> {
        View::flat(&self.buffer, nth * self.buffer.bytes() / self.versions, self.dtype, self.count)
    }

    fn all(&self) -> View<'_> {
        self.view().in_slots(self.versions, self.buffer.bytes() / self.versions)
    }
}

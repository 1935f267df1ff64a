//! The judge server's device. It allocates, writes and compares tensors without moving them to the
//! host.

mod gpu;
mod neighbour_timer;
mod probes;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use hone_core::accuracy::{BLOCK, BlockDiff, MismatchedElements};
use hone_core::{Ceilings, DeviceFacts, Dtype, Error, Result};

use self::gpu::GpuOps;
pub use self::neighbour_timer::NeighbourTimer;
use crate::cuda::Context;
use crate::host::{BindingId, Block};
use crate::ops::ffi::{self, MeasureOp, SummariseOp, WriteOp};
use crate::ops::{Against, Fill, Randomness, Slack, Summary, ValueChange, View};
use crate::{Buffer, Neighbour, cpu};

/// A total is summed from at most this many parts: enough warps to fill a GPU several times over.
const MAX_PARTS: usize = 1 << 15;

/// How a whole tensor differs from another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TotalDiff {
    pub sum: f64,
    pub sum_of_squares: f64,
    pub mismatched: Option<MismatchedElements>,
}

pub struct Device {
    facts: DeviceFacts,
    spares: RefCell<Vec<Buffer>>,
    gpu: Option<GpuOps>,
}

/// Dropping it frees the buffers given to [`Device::recycle`] that were not used again.
#[must_use]
pub struct Recycling(Rc<Device>);

impl Drop for Recycling {
    fn drop(&mut self) {
        self.0.spares.take();
    }
}

impl Device {
    pub fn cpu() -> Self {
        Self {
            facts: cpu::facts(),
            spares: RefCell::default(),
            gpu: None,
        }
    }

    /// `operations` is the cubin of [`cuda_source`](crate::ops::cuda_source).
    pub fn cuda(context: Context, operations: &[u8]) -> Result<Self> {
        Ok(Self {
            facts: context.facts().clone(),
            spares: RefCell::default(),
            gpu: Some(GpuOps::load(context, operations)?),
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    /// The bytes of a GPU's memory that no process holds.
    pub fn free_bytes(&self) -> Result<Option<usize>> {
        let free_bytes = |gpu: &GpuOps| Ok(gpu.context.free_and_total_bytes()?.0);
        self.gpu.as_ref().map(free_bytes).transpose()
    }

    /// For now, an allocation takes one of `buffers` if it has that very size. A GPU's driver takes
    /// about as long to free and allocate gigabytes as a kernel takes to fill them.
    ///
    /// Their contents stay, so nothing that is allocated meanwhile may be shared with a candidate.
    pub fn recycle(self: &Rc<Self>, buffers: Vec<Buffer>) -> Recycling {
        self.spares.replace(buffers);
        Recycling(Rc::clone(self))
    }

    /// The buffer is not initialised.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        let mut spares = self.spares.borrow_mut();
        if let Some(nth) = spares.iter().position(|spare| spare.bytes() == bytes) {
            return Ok(spares.swap_remove(nth));
        }
        match &self.gpu {
            Some(gpu) => Buffer::cuda(&gpu.context, bytes),
            None => Buffer::cpu(bytes),
        }
    }

    /// A new buffer that holds `bytes`.
    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        buffer.upload(0, bytes)?;
        Ok(buffer)
    }

    /// Copies a tensor, rounding it if the dtypes differ.
    pub fn copy(&self, to: View, from: View) -> Result<()> {
        // Large integers would not survive conversion through a double.
        if from.dtype() == to.dtype() {
            self.write(to, Fill::Bits(from))
        } else {
            self.write(to, Fill::Values(from, ValueChange::NONE))
        }
    }

    /// Writes a fill that needs no seed.
    pub fn write(&self, to: View, fill: Fill) -> Result<()> {
        self.write_seeded(to, fill, Randomness::default())
    }

    pub fn write_seeded(&self, to: View, fill: Fill, randomness: Randomness) -> Result<()> {
        assert_eq!(to.target(), self.facts.target);
        let op = WriteOp::new(to, fill, randomness);
        if to.count() == 0 {
            return Ok(());
        }
        // SAFETY: the views are in bounds, and on this device.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.write(&op, to)?,
                None => ffi::hone_write(&op),
            }
        }
        Ok(())
    }

    /// How each block of `actual` differs from what it is compared `against`.
    pub fn measure(&self, actual: View, against: Against) -> Result<Vec<BlockDiff>> {
        self.measure_beyond(actual, against, None)
    }

    /// The elements of `actual` that do not match what they are compared `against`, if any.
    pub fn mismatches(&self, actual: View, against: Against) -> Result<Option<MismatchedElements>> {
        Ok(self.total(actual, against)?.mismatched)
    }

    /// How `actual` differs as a whole. On a large tensor this is much cheaper than
    /// [`Self::measure`], because far less comes back from the device.
    pub fn total(&self, actual: View, against: Against) -> Result<TotalDiff> {
        let span = actual.count().div_ceil(MAX_PARTS * BLOCK).max(1) * BLOCK;
        let parts = self.measure_spans(actual, against, None, span)?;
        let mut mismatched = MismatchedElements::among(&parts);
        if let Some(found) = &mut mismatched
            && let Some(nth) = parts.iter().position(|part| part.mismatches > 0)
        {
            found.first = nth * span + parts[nth].first_mismatch as usize;
        }
        Ok(TotalDiff {
            sum: parts.iter().map(|part| part.sum).sum(),
            sum_of_squares: parts.iter().map(|part| part.sum_of_squares).sum(),
            mismatched,
        })
    }

    /// Like [`Self::measure`], with `slack` taken off each distance.
    pub fn measure_beyond(
        &self,
        actual: View,
        against: Against,
        slack: Option<Slack>,
    ) -> Result<Vec<BlockDiff>> {
        self.measure_spans(actual, against, slack, BLOCK)
    }

    fn measure_spans(
        &self,
        actual: View,
        against: Against,
        slack: Option<Slack>,
        span: usize,
    ) -> Result<Vec<BlockDiff>> {
        assert_eq!(actual.target(), self.facts.target);
        let op = MeasureOp::new(actual, against, slack, span);
        let mut blocks = vec![BlockDiff::default(); actual.count().div_ceil(span)];
        if blocks.is_empty() {
            return Ok(blocks);
        }
        // SAFETY: the views are in bounds and on this device, and each span has an entry.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.measure(&op, &mut blocks)?,
                None => ffi::hone_measure(&op, blocks.as_mut_ptr()),
            }
        }
        Ok(blocks)
    }

    /// Summarises each slot of `view` from `max_samples` of its elements at most. `seed` picks the
    /// elements and their signs.
    pub fn summarise(&self, view: View, max_samples: usize, seed: u64) -> Result<Vec<Summary>> {
        assert_eq!(view.target(), self.facts.target);
        let op = SummariseOp::new(view, max_samples, seed);
        let mut summaries = vec![Summary::default(); view.slots()];
        if op.samples == 0 {
            return Ok(summaries);
        }
        // SAFETY: the view is in bounds and on this device, and each slot has an entry.
        unsafe {
            match &self.gpu {
                Some(gpu) => gpu.summarise(&op, &mut summaries)?,
                None => ffi::hone_summarise(&op, summaries.as_mut_ptr()),
            }
        }
        Ok(summaries)
    }

    /// Reads a tensor's values, in row-major order.
    pub fn values(&self, view: View) -> Result<Vec<f64>> {
        let count = view.count();
        let bytes = count * size_of::<f64>();
        let on_device = self.allocate(bytes)?;
        let widened = View::flat(&on_device, 0, Dtype::Fp64, count);
        self.write(widened, Fill::Values(view, ValueChange::NONE))?;
        let on_host = Buffer::cpu(bytes)?;
        on_host.copy_from(&on_device, bytes)?;
        let start = on_host.address(0, bytes) as *const f64;
        // SAFETY: the mapping is page-aligned, holds `count` doubles, and is shared with nobody.
        Ok(unsafe { std::slice::from_raw_parts(start, count) }.to_vec())
    }

    /// Sets a tensor's values, in row-major order.
    pub fn set_values(&self, view: View, values: &[f64]) -> Result<()> {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let uploaded = self.upload(&bytes)?;
        let from = View::flat(&uploaded, 0, Dtype::Fp64, values.len());
        self.write(view, Fill::Values(from, ValueChange::NONE))?;
        self.finish()
    }

    /// Formats one element for a message, with the digits that `dtype` has.
    pub fn format_element(&self, view: View, index: usize, dtype: Dtype) -> Result<String> {
        let element = view.element(index);
        if matches!(element.dtype(), Dtype::I64 | Dtype::U64) {
            // A double cannot hold every 64-bit integer, so the halves are read apart.
            let halves = self.values(element.as_words())?;
            let bits = (halves[1] as u64) << 32 | halves[0] as u64;
            return Ok(match dtype {
                Dtype::I64 => (bits as i64).to_string(),
                _ => bits.to_string(),
            });
        }
        let value = self.values(element)?[0];
        if dtype.is_float() && dtype != Dtype::Fp64 {
            Ok(format!("{:?}", value as f32))
        } else {
            Ok(value.to_string())
        }
    }

    /// Pushes what was last touched out of a GPU's L2.
    pub fn evict_cache(&self) -> Result<()> {
        self.gpu.as_ref().map_or(Ok(()), GpuOps::evict_cache)
    }

    /// Waits until everything written is there for another process to see.
    pub fn finish(&self) -> Result<()> {
        self.gpu
            .as_ref()
            .map_or(Ok(()), |gpu| gpu.context.synchronize())
    }

    /// Measures a GPU's peak bandwidth and arithmetic rates. A CPU has no such single figures.
    pub fn ceilings(&self) -> Result<Option<Ceilings>> {
        self.gpu.as_ref().map(probes::ceilings).transpose()
    }

    /// The neighbour that produces these bytes of each slot.
    pub fn neighbour(
        &self,
        activations: &[Range<usize>],
        slot_bytes: usize,
    ) -> Result<NeighbourTimer> {
        let gpu = self.gpu()?;
        let hertz = gpu.context.max_clock_hertz()?;
        let neighbour = Neighbour::new(activations, slot_bytes, &self.facts, hertz);
        NeighbourTimer::new(gpu, neighbour)
    }

    /// The seconds of a block in which every step is the neighbour.
    pub fn time_neighbours(
        &self,
        timer: &mut NeighbourTimer,
        slots: &Buffer,
        block: &Block<BindingId>,
    ) -> Result<f64> {
        timer.seconds(self.gpu()?, slots, block)
    }

    fn gpu(&self) -> Result<&GpuOps> {
        let gpu = self.gpu.as_ref();
        gpu.ok_or_else(|| Error::machine("the CPU was asked for what needs a GPU"))
    }

    /// Whether another process has kernels running on a GPU.
    pub fn is_busy(&self) -> Result<bool> {
        let Some(gpu) = &self.gpu else {
            return Ok(false);
        };
        Ok(probes::share_of_others(gpu)?.is_some())
    }

    /// What would distort a time that is measured now, if anything would.
    pub fn disturbance(&self) -> Result<Option<String>> {
        self.gpu.as_ref().map_or(Ok(None), probes::disturbance)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEED: Randomness = Randomness { seed: 1, stream: 2 };

    fn rounded(value: f64, dtype: Dtype) -> f64 {
        let device = Device::cpu();
        let buffer = device.allocate(8).unwrap();
        let view = View::flat(&buffer, 0, dtype, 1);
        device.write(view, Fill::Constant(value)).unwrap();
        device.values(view).unwrap()[0]
    }

    #[test]
    fn every_narrow_code_survives_the_trip_through_float64() {
        let device = Device::cpu();
        let nan_counts = [
            (Dtype::Fp16, 2046),
            (Dtype::Bf16, 254),
            (Dtype::Fp8E4m3, 2),
            (Dtype::Fp8E5m2, 6),
        ];
        for (dtype, nans) in nan_counts {
            let count: usize = 1 << (8 * dtype.bytes());
            let codes =
                (0..count).flat_map(|code| code.to_le_bytes().into_iter().take(dtype.bytes()));
            let original = device.upload(&Vec::from_iter(codes)).unwrap();
            let original = View::flat(&original, 0, dtype, count);
            let scratch = device.allocate(10 * count).unwrap();
            let wide = View::flat(&scratch, 0, Dtype::Fp64, count);
            let back = View::flat(&scratch, 8 * count, dtype, count);
            device.copy(wide, original).unwrap();
            device.copy(back, wide).unwrap();
            let changed = device.mismatches(back, Against::Bits(original)).unwrap();
            // Only NaNs change, all to one of them.
            assert_eq!(changed.unwrap().count, nans - 1, "{dtype}");
        }
    }

    #[test]
    fn a_copy_keeps_integers_that_a_double_cannot_hold() {
        let device = Device::cpu();
        let large = i64::MIN + 1;
        let buffer = device
            .upload(&[large.to_le_bytes(), [0; 8]].concat())
            .unwrap();
        let [from, to] = [0, 8].map(|offset| View::flat(&buffer, offset, Dtype::I64, 1));
        device.copy(to, from).unwrap();
        assert_eq!(
            device.format_element(to, 0, Dtype::I64).unwrap(),
            large.to_string()
        );
    }

    #[test]
    fn rounding_is_to_nearest_even_and_overflows_as_each_format_does() {
        assert_eq!(rounded(1.0 + 1.0 / 256.0, Dtype::Bf16), 1.0);
        assert_eq!(rounded(1.0 + 3.0 / 256.0, Dtype::Bf16), 1.0 + 4.0 / 256.0);
        assert_eq!(rounded(65519.0, Dtype::Fp16), 65504.0);
        assert_eq!(rounded(-65520.0, Dtype::Fp16), f64::NEG_INFINITY);
        assert_eq!(rounded(2f64.powi(-24), Dtype::Fp16), 2f64.powi(-24));
        assert_eq!(rounded(464.0, Dtype::Fp8E4m3), 448.0);
        assert!(rounded(465.0, Dtype::Fp8E4m3).is_nan());
        assert_eq!(rounded(57344.0, Dtype::Fp8E5m2), 57344.0);
        assert_eq!(rounded(-7.0, Dtype::I8), -7.0);
    }

    #[test]
    fn draws_have_their_mean_and_deviation() {
        const COUNT: usize = 1 << 18;
        let device = Device::cpu();
        let buffer = device.allocate(4 * COUNT).unwrap();
        let view = View::flat(&buffer, 0, Dtype::Fp32, COUNT);
        let assert_moments = |fill, mean: f64, deviation: f64| {
            device.write_seeded(view, fill, SEED).unwrap();
            let values = device.values(view).unwrap();
            let seen_mean = values.iter().sum::<f64>() / COUNT as f64;
            let squares: f64 = values.iter().map(|x| (x - seen_mean).powi(2)).sum();
            let seen_deviation = (squares / COUNT as f64).sqrt();
            assert!((seen_mean - mean).abs() < 0.02, "{seen_mean}");
            assert!(
                (seen_deviation - deviation).abs() < 0.02,
                "{seen_deviation}"
            );
        };
        assert_moments(
            Fill::Normal {
                mean: 3.0,
                deviation: 2.0,
            },
            3.0,
            2.0,
        );
        assert_moments(
            Fill::Uniform {
                low: -1.0,
                high: 5.0,
            },
            2.0,
            3f64.sqrt(),
        );
        assert_moments(Fill::Integers { low: -1, high: 1 }, -0.5, 0.5);
    }

    #[test]
    fn slack_is_the_largest_jump_and_counts_only_over_its_threshold() {
        const INF: f64 = f64::INFINITY;
        let device = Device::cpu();
        let buffer = device.allocate(4 * 32).unwrap();
        let [truth, other, jump, largest] =
            [0, 1, 2, 3].map(|nth| View::flat(&buffer, 32 * nth, Dtype::Fp64, 4));
        device.set_values(truth, &[1.0, 1.0, -INF, -INF]).unwrap();
        device.set_values(other, &[1.25, -1.0, -INF, 0.0]).unwrap();
        device
            .write(jump, Fill::AddDifference(other, truth))
            .unwrap();
        device.write(largest, Fill::KeepLarger(jump)).unwrap();
        assert_eq!(device.values(largest).unwrap(), [0.25, 2.0, 0.0, INF]);

        let slack = Slack {
            sizes: largest,
            factor: 1.0,
            threshold: 0.5,
        };
        let against = Against::Values(truth);
        let beyond = device.measure_beyond(other, against, Some(slack)).unwrap()[0];
        assert_eq!((beyond.sum, beyond.mismatches), (0.25, 0));
        assert_eq!(device.measure(other, against).unwrap()[0].mismatches, 1);
    }

    #[test]
    fn a_total_over_long_spans_counts_every_element_and_finds_the_first_mismatch() {
        const COUNT: usize = MAX_PARTS * BLOCK + 5;
        const FIRST: usize = 7 * BLOCK + 3;
        let device = Device::cpu();
        let buffer = device.allocate(2 * COUNT).unwrap();
        let view = View::flat(&buffer, 0, Dtype::Bf16, COUNT);
        device.write(view, Fill::Constant(2.0)).unwrap();
        let infinity = Fill::Constant(f64::INFINITY);
        device.write(view.element(FIRST), infinity).unwrap();
        device.write(view.element(COUNT - 1), Fill::Poison).unwrap();
        let finite = (COUNT - 2) as f64;
        let expected = TotalDiff {
            sum: 2.0 * finite,
            sum_of_squares: 4.0 * finite,
            mismatched: Some(MismatchedElements {
                count: 2,
                unwritten: 1,
                first: FIRST,
            }),
        };
        assert_eq!(device.total(view, Against::Zero).unwrap(), expected);
    }

    #[test]
    fn a_recycled_buffer_is_given_only_for_its_own_size_and_only_for_a_time() {
        let device = Rc::new(Device::cpu());
        let first_byte = |bytes| {
            let buffer = device.allocate(bytes).unwrap();
            device.values(View::flat(&buffer, 0, Dtype::U8, 1)).unwrap()[0]
        };
        let marked = || device.upload(&[7; 3]).unwrap();
        let recycling = device.recycle(vec![marked(), marked()]);
        assert_eq!([first_byte(2), first_byte(3)], [0.0, 7.0]);
        drop(recycling);
        assert_eq!(first_byte(3), 0.0);
    }

    #[test]
    fn a_slot_can_be_made_again_from_its_seed() {
        let device = Device::cpu();
        let buffer = device.allocate(4 * 64).unwrap();
        let slot = |index: usize| View::flat(&buffer, 64 * index, Dtype::Fp32, 16);
        let normal = Fill::Normal {
            mean: 0.0,
            deviation: 1.0,
        };
        device
            .write_seeded(slot(0).in_slots(3, 64), normal, SEED)
            .unwrap();
        let third_seed = Randomness {
            seed: SEED.seed + 2,
            ..SEED
        };
        device.write_seeded(slot(3), normal, third_seed).unwrap();
        let differing =
            |index| device.measure(slot(index), Against::Bits(slot(3))).unwrap()[0].mismatches;
        assert_eq!((differing(1), differing(2)), (16, 0));
    }
}

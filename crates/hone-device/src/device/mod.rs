//! The judge server's device: it allocates, writes inputs and sums up differences where the tensors
//! are.

mod probes;

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use cudarc::driver::result;
use hone_core::accuracy::{BLOCK, BlockDiff};
use hone_core::header::Geometry;
use hone_core::{DeviceFacts, Dtype, Result};

use crate::cuda::{self, Context, Explained, Function, Module};
use crate::ops::{
    self, Against, Measure, Randomness, Slack, Source, Summarise, Summary, View, Write,
};
use crate::{Buffer, cpu};

const THREADS: usize = 256;

pub struct Device {
    facts: DeviceFacts,
    gpu: Option<Gpu>,
}

struct Gpu {
    write: Function,
    measure: Function,
    summarise: Function,
    evict: Function,
    module: Rc<Module>,
    /// Twice the size of L2, and all zeros.
    cache_filler: Buffer,
    /// Where `measure` leaves its sums. It only grows.
    sums: RefCell<Buffer>,
    context: Context,
}

impl Device {
    pub fn cpu() -> Self {
        Self {
            facts: cpu::facts(),
            gpu: None,
        }
    }

    /// `operations` is the cubin of [`ops::cuda_source`].
    pub fn cuda(context: Context, operations: &[u8]) -> Result<Self> {
        let module = Module::load(&context, operations)?;
        let facts = context.facts().clone();
        let cache_filler = Buffer::cuda(&context, 2 * facts.cache_bytes as usize)?;
        cache_filler.fill(0, cache_filler.bytes(), 0)?;
        let gpu = Gpu {
            write: module.function("hone_write")?,
            measure: module.function("hone_measure")?,
            evict: module.function("hone_evict")?,
            summarise: module.function("hone_summarise")?,
            module,
            cache_filler,
            sums: RefCell::new(Buffer::cuda(&context, 1 << 20)?),
            context,
        };
        Ok(Self {
            facts,
            gpu: Some(gpu),
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        match &self.gpu {
            Some(gpu) => Buffer::cuda(&gpu.context, bytes),
            None => Buffer::cpu(bytes),
        }
    }

    pub fn write(&self, to: View, source: Source, randomness: Randomness) -> Result<()> {
        assert_eq!(to.buffer.target(), self.facts.target);
        let op = Write::new(to, source, randomness);
        match &self.gpu {
            _ if to.count() == 0 => {}
            // SAFETY: views are in bounds, and on this device.
            None => unsafe { ops::hone_write(&op) },
            Some(gpu) => {
                let blocks = to.count().div_ceil(16 * THREADS).min(1 << 20);
                // SAFETY: likewise, and the kernel takes one `Write`.
                unsafe { launch(&gpu.write, [blocks, op.slots as usize], &mut [pointer(&op)]) }?;
            }
        }
        Ok(())
    }

    /// How each block of `actual` differs from what it is held `against`.
    pub fn measure(&self, actual: View, against: Against) -> Result<Vec<BlockDiff>> {
        self.measure_beyond(actual, against, None)
    }

    /// The same, less the `slack`.
    pub fn measure_beyond(
        &self,
        actual: View,
        against: Against,
        slack: Option<Slack>,
    ) -> Result<Vec<BlockDiff>> {
        assert_eq!(actual.buffer.target(), self.facts.target);
        let op = Measure::new(actual, against, slack);
        let mut blocks = vec![BlockDiff::default(); actual.count().div_ceil(BLOCK)];
        match &self.gpu {
            _ if blocks.is_empty() => {}
            // SAFETY: views are in bounds and on this device, and there is an entry for each block.
            None => unsafe { ops::hone_measure(&op, blocks.as_mut_ptr()) },
            Some(gpu) => {
                let bytes = size_of_val(&blocks[..]);
                if gpu.sums.borrow().bytes() < bytes {
                    gpu.sums.replace(Buffer::cuda(&gpu.context, bytes)?);
                }
                let sums = gpu.sums.borrow().address(0, bytes);
                let grid = [blocks.len().div_ceil(THREADS / 32), 1];
                // SAFETY: likewise; the kernel takes a `Measure` and a pointer; any bits are a
                // `BlockDiff`.
                unsafe {
                    launch(&gpu.measure, grid, &mut [pointer(&op), pointer(&sums)])?;
                    result::memcpy_dtoh_sync(&mut blocks, sums)
                        .explained("comparing on the GPU")?;
                }
            }
        }
        Ok(blocks)
    }

    /// Each slot of `view`, from so many of its elements at most. `seed` picks them, and their
    /// signs.
    pub fn summarise(&self, view: View, most_samples: usize, seed: u64) -> Result<Vec<Summary>> {
        assert_eq!(view.buffer.target(), self.facts.target);
        let op = Summarise::new(view, most_samples, seed);
        let mut summaries = vec![Summary::default(); op.slots as usize];
        match &self.gpu {
            _ if op.samples == 0 => {}
            // SAFETY: views are in bounds and on this device, and there is an entry for each slot.
            None => unsafe { ops::hone_summarise(&op, summaries.as_mut_ptr()) },
            Some(gpu) => {
                let (room, bytes) = (gpu.sums.borrow(), size_of_val(&summaries[..]));
                room.fill(0, bytes, 0)?;
                let sums = room.address(0, bytes);
                let grid = [
                    (op.samples as usize).div_ceil(16 * THREADS).min(1024),
                    summaries.len(),
                ];
                // SAFETY: likewise; the kernel takes a `Summarise` and a pointer; any bits are a
                // `Summary`.
                unsafe {
                    launch(&gpu.summarise, grid, &mut [pointer(&op), pointer(&sums)])?;
                    result::memcpy_dtoh_sync(&mut summaries, sums)
                        .explained("summarising on the GPU")?;
                }
            }
        }
        Ok(summaries)
    }

    /// Its elements' values, in row-major order.
    pub fn values(&self, view: View) -> Result<Vec<f64>> {
        let bytes = view.count() * size_of::<f64>();
        let (wide, copy) = (self.allocate(bytes)?, Buffer::cpu(bytes)?);
        let to = View::flat(&wide, 0, Dtype::Fp64, view.count());
        self.write(
            to,
            Source::Values(view, ops::Change::NONE),
            Randomness::default(),
        )?;
        copy.copy_from(&wide, bytes)?;
        // SAFETY: the mapping is page-aligned, holds so many doubles, and is shared with nobody.
        Ok(unsafe {
            std::slice::from_raw_parts(copy.address(0, bytes) as *const f64, view.count())
        }
        .to_vec())
    }

    /// Gives its elements these `values`, in row-major order.
    pub fn set_values(&self, view: View, values: &[f64]) -> Result<()> {
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()));
        let wide = self.allocate(bytes.len())?;
        wide.upload(0, &bytes)?;
        let from = View::flat(&wide, 0, Dtype::Fp64, values.len());
        self.write(
            view,
            Source::Values(from, ops::Change::NONE),
            Randomness::default(),
        )?;
        self.finish()
    }

    /// One element, as it would be printed.
    pub fn spelling(&self, view: View, index: usize, dtype: Dtype) -> Result<String> {
        let element = view.element(index);
        if matches!(element.dtype(), Dtype::I64 | Dtype::U64) {
            // A double cannot hold them all.
            let halves = self.values(element.as_words())?;
            let bits = (halves[1] as u64) << 32 | halves[0] as u64;
            return Ok(if dtype == Dtype::I64 {
                (bits as i64).to_string()
            } else {
                bits.to_string()
            });
        }
        Ok(match self.values(element)?[0] {
            value if dtype.is_float() && dtype != Dtype::Fp64 => format!("{:?}", value as f32),
            value => value.to_string(),
        })
    }

    /// Pushes what was last touched out of a GPU's L2.
    pub fn evict_cache(&self) -> Result<()> {
        let Some(gpu) = &self.gpu else { return Ok(()) };
        let bytes = gpu.cache_filler.bytes();
        let (zeros, count) = (gpu.cache_filler.address(0, bytes), bytes as u64 / 16);
        let grid = [self.facts.sm_count as usize * 8, 1];
        // SAFETY: the kernel takes a pointer and the number of 16-byte words there.
        unsafe { launch(&gpu.evict, grid, &mut [pointer(&zeros), pointer(&count)]) }
    }

    /// Waits until everything written is there for another process to see.
    pub fn finish(&self) -> Result<()> {
        self.gpu
            .as_ref()
            .map_or(Ok(()), |gpu| gpu.context.synchronize())
    }
}

fn pointer<T>(value: &T) -> *mut c_void {
    std::ptr::from_ref(value).cast_mut().cast()
}

/// Launches on the default stream, which keeps order with [`Buffer`]'s copies and fills.
///
/// # Safety
/// `params` must point to what `function` takes.
unsafe fn launch(
    function: &Function,
    [x, y]: [usize; 2],
    params: &mut [*mut c_void],
) -> Result<()> {
    let geometry = Geometry::plain([x as u32, y as u32, 1], THREADS as u32);
    // SAFETY: the caller vouches for the parameters.
    unsafe { function.launch(&geometry, false, cuda::DEFAULT_STREAM, params) }
}

#[cfg(test)]
mod tests {
    use hone_core::accuracy::Mismatches;

    use super::*;
    use crate::ops::Change;

    const ANY: Randomness = Randomness { seed: 1, stream: 2 };

    fn rounded(value: f64, dtype: Dtype) -> f64 {
        let (device, buffer) = (Device::cpu(), Buffer::cpu(8).unwrap());
        let view = View::flat(&buffer, 0, dtype, 1);
        device.write(view, Source::Constant(value), ANY).unwrap();
        device.values(view).unwrap()[0]
    }

    #[test]
    fn every_narrow_code_survives_the_trip_through_float64() {
        let device = Device::cpu();
        for (dtype, nans) in [
            (Dtype::Fp16, 2046),
            (Dtype::Bf16, 254),
            (Dtype::Fp8E4m3, 2),
            (Dtype::Fp8E5m2, 6),
        ] {
            let count = 1 << (8 * dtype.bytes());
            let codes: Vec<u8> = (0..count)
                .flat_map(|code: usize| code.to_le_bytes()[..dtype.bytes()].to_vec())
                .collect();
            let [original, wide, back] = [2, 8, 2].map(|bytes| Buffer::cpu(bytes * count).unwrap());
            original.upload(0, &codes).unwrap();
            let (original, back) = (
                View::flat(&original, 0, dtype, count),
                View::flat(&back, 0, dtype, count),
            );
            let wide = View::flat(&wide, 0, Dtype::Fp64, count);
            device
                .write(wide, Source::Values(original, Change::NONE), ANY)
                .unwrap();
            device
                .write(back, Source::Values(wide, Change::NONE), ANY)
                .unwrap();
            let changed =
                Mismatches::among(&device.measure(back, Against::Bits(original)).unwrap());
            assert_eq!(
                changed.unwrap().count,
                nans - 1,
                "{dtype}: only NaNs change, all to one of them"
            );
        }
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
        let (device, buffer) = (Device::cpu(), Buffer::cpu(4 * COUNT).unwrap());
        let view = View::flat(&buffer, 0, Dtype::Fp32, COUNT);
        let draws = [
            (
                Source::Normal {
                    mean: 3.0,
                    deviation: 2.0,
                },
                3.0,
                2.0,
            ),
            (
                Source::Uniform {
                    low: -1.0,
                    high: 5.0,
                },
                2.0,
                3f64.sqrt(),
            ),
            (Source::Integers { low: -1, high: 1 }, -0.5, 0.5),
        ];
        for (source, mean, deviation) in draws {
            device.write(view, source, ANY).unwrap();
            let blocks = device.measure(view, Against::Zero).unwrap();
            let seen_mean = blocks.iter().map(|block| block.sum).sum::<f64>() / COUNT as f64;
            let squares =
                blocks.iter().map(|block| block.sum_of_squares).sum::<f64>() / COUNT as f64;
            assert!((seen_mean - mean).abs() < 0.02, "{seen_mean}");
            assert!(
                ((squares - seen_mean * seen_mean).sqrt() - deviation).abs() < 0.02,
                "{squares}"
            );
        }
    }

    #[test]
    fn slack_is_the_largest_jump_and_counts_only_over_its_threshold() {
        let (device, buffer) = (Device::cpu(), Buffer::cpu(4 * 32).unwrap());
        let [truth, other, jump, largest] =
            [0, 1, 2, 3].map(|nth| View::flat(&buffer, 32 * nth, Dtype::Fp64, 4));
        device
            .set_values(truth, &[1.0, 1.0, f64::NEG_INFINITY, f64::NEG_INFINITY])
            .unwrap();
        device
            .set_values(other, &[1.25, -1.0, f64::NEG_INFINITY, 0.0])
            .unwrap();
        device
            .write(jump, Source::AddDifference(other, truth), ANY)
            .unwrap();
        device
            .write(largest, Source::KeepLarger(jump), ANY)
            .unwrap();
        assert_eq!(
            device.values(largest).unwrap(),
            [0.25, 2.0, 0.0, f64::INFINITY]
        );

        let slack = Slack {
            sizes: largest,
            factor: 1.0,
            threshold: 0.5,
        };
        let beyond = device
            .measure_beyond(other, Against::Values(truth), Some(slack))
            .unwrap()[0];
        assert_eq!((beyond.sum, beyond.mismatches), (0.25, 0));
        assert_eq!(
            device.measure(other, Against::Values(truth)).unwrap()[0].mismatches,
            1
        );
    }

    #[test]
    fn a_slot_can_be_made_again_from_its_seed() {
        let (device, ring, alone) = (
            Device::cpu(),
            Buffer::cpu(3 * 64).unwrap(),
            Buffer::cpu(64).unwrap(),
        );
        let normal = Source::Normal {
            mean: 0.0,
            deviation: 1.0,
        };
        let slot = |index: usize| View::flat(&ring, 64 * index, Dtype::Fp32, 16);
        let alone = View::flat(&alone, 0, Dtype::Fp32, 16);
        device.write(slot(0).in_slots(3, 64), normal, ANY).unwrap();
        device
            .write(
                alone,
                normal,
                Randomness {
                    seed: ANY.seed + 2,
                    ..ANY
                },
            )
            .unwrap();
        let differing =
            |index| device.measure(slot(index), Against::Bits(alone)).unwrap()[0].mismatches;
        assert_eq!((differing(1), differing(2)), (16, 0));
    }
}

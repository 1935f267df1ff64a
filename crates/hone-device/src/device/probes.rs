//! Finding out about the GPU itself: what it can do at best, and whether it is ours alone.

use std::time::Instant;

use cudarc::driver::result;
use hone_core::{Ceilings, Precision, Result};

use super::{Device, Gpu, launch, pointer};
use crate::cuda::Explained;

const TRIES: usize = 6;
/// Of the time, above which another process is taken to be computing.
const MAX_ABSENCE: f64 = 0.1;

impl Device {
    /// A CPU has no such single ceilings.
    pub fn ceilings(&self) -> Result<Option<Ceilings>> {
        const COPIES: usize = 8;
        let Some(gpu) = &self.gpu else {
            return Ok(None);
        };
        let bytes = (8 * self.facts.cache_bytes as usize).max(64 << 20);
        let (to, from) = (self.allocate(bytes)?, self.allocate(bytes)?);
        let copy = || {
            (0..COPIES)
                .try_for_each(|_| to.copy_from(&from, bytes))
                .map(|()| (2 * bytes * COPIES) as f64)
        };
        let blocks = 16 * self.facts.sm_count as usize;
        let arithmetic = |kernel| self.best_rate(|| Ok(gpu.probe(kernel, blocks)? * blocks as f64));
        Ok(Some(Ceilings {
            bytes_per_second: self.best_rate(copy)?,
            fp32_flops: arithmetic("hone_fp32_peak")?,
            tensor_flops: Some(arithmetic("hone_tensor_peak")?).filter(|rate| *rate > 0.0),
            fp16_only: !self.facts.has_tensor_cores_for(Precision::Bf16),
        }))
    }

    /// `work` returns how much it did.
    fn best_rate(&self, work: impl Fn() -> Result<f64>) -> Result<f64> {
        (0..TRIES).try_fold(0.0, |best: f64, _| {
            self.finish()?;
            let (start, amount) = (Instant::now(), work()?);
            self.finish()?;
            Ok(best.max(amount / start.elapsed().as_secs_f64()))
        })
    }

    /// Why times taken now would not be the kernels' own, if they would not.
    ///
    /// NVML's list of processes cannot tell the busy from the idle, and in a container is empty. So
    /// a kernel watches the clock for gaps instead.
    pub fn disturbance(&self) -> Result<Option<String>> {
        let Some(gpu) = &self.gpu else {
            return Ok(None);
        };
        let absence = gpu.probe("hone_absence", 1)?;
        let shared = || {
            format!(
                "another process has the GPU {:.0}% of the time",
                100.0 * absence
            )
        };
        Ok((absence > MAX_ABSENCE)
            .then(shared)
            .or_else(|| crate::cuda::throttling(&self.facts)))
    }
}

impl Gpu {
    /// The number that a kernel of `probes.cuh` gives.
    fn probe(&self, kernel: &str, blocks: usize) -> Result<f64> {
        let (mut answer, address) = ([0f64], self.sums.borrow().address(0, size_of::<f64>()));
        // SAFETY: each takes a pointer to a double.
        unsafe {
            launch(
                &self.module.function(kernel)?,
                [blocks, 1],
                &mut [pointer(&address)],
            )?;
            result::memcpy_dtoh_sync(&mut answer, address).explained("probing the GPU")?;
        }
        Ok(answer[0])
    }
}

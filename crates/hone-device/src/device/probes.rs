//! Measures the GPU itself: its peak rates, and whether another process is using it.

use std::time::Instant;

use hone_core::{CacheRate, Ceilings, Precision, Result};

use super::gpu::GpuOps;
use crate::{Buffer, cuda};

const TRIES: usize = 6;
const COPIES_PER_TRY: usize = 8;
/// If our kernel is paused for more than this share of the time, another process is computing.
const MAX_PAUSED_SHARE: f64 = 0.1;

pub fn ceilings(gpu: &GpuOps) -> Result<Ceilings> {
    let facts = gpu.context.facts();
    let bytes = (8 * facts.cache_bytes as usize).max(64 << 20);
    let to = Buffer::cuda(&gpu.context, bytes)?;
    let from = Buffer::cuda(&gpu.context, bytes)?;
    let bytes_per_second = peak_rate(gpu, || {
        for _ in 0..COPIES_PER_TRY {
            to.copy_from(&from, bytes)?;
        }
        Ok((2 * bytes * COPIES_PER_TRY) as f64)
    })?;

    let blocks = 16 * facts.sm_count as usize;
    let flops = |kernel| peak_rate(gpu, || Ok(gpu.probe(kernel, blocks)? * blocks as f64));
    Ok(Ceilings {
        bytes_per_second,
        fp32_flops: flops("hone_fp32_peak")?,
        tensor_flops: Some(flops("hone_tensor_peak")?).filter(|rate| *rate > 0.0),
        fp16_only: !facts.has_tensor_cores_for(Precision::Bf16),
        l2: Some(CacheRate {
            bytes: facts.cache_bytes,
            bytes_per_second: peak_rate(gpu, || gpu.copy_within_cache())?,
        }),
    })
}

/// The best of several tries. `work` returns how many bytes or operations it did.
fn peak_rate(gpu: &GpuOps, work: impl Fn() -> Result<f64>) -> Result<f64> {
    let mut peak = 0f64;
    for _ in 0..TRIES {
        gpu.context.synchronize()?;
        let start = Instant::now();
        let amount = work()?;
        gpu.context.synchronize()?;
        peak = peak.max(amount / start.elapsed().as_secs_f64());
    }
    Ok(peak)
}

/// NVML's list of processes cannot tell the busy from the idle, and is empty in a container. So a
/// kernel watches the clock for gaps instead.
pub fn share_of_others(gpu: &GpuOps) -> Result<Option<f64>> {
    let paused_share = gpu.probe("hone_absence", 1)?;
    Ok((paused_share > MAX_PAUSED_SHARE).then_some(paused_share))
}

pub fn disturbance(gpu: &GpuOps) -> Result<Option<String>> {
    if let Some(paused_share) = share_of_others(gpu)? {
        let percent = 100.0 * paused_share;
        return Ok(Some(format!(
            "another process has the GPU {percent:.0}% of the time"
        )));
    }
    Ok(cuda::throttling(gpu.context.facts()))
}

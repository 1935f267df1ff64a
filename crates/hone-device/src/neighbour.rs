//! The neighbour: the kernel of `ops/neighbour.cuh`, set up for one workload. It runs before each
//! timed call, as the producer of that call's activations and the consumer of the last call.

use std::ops::Range;
use std::path::PathBuf;

use hone_core::header::Geometry;
use hone_core::{DeviceFacts, Scope};
use serde::Serialize;

use crate::host::{Binding, Entry, KernelParam};
use crate::layout::GUARD_BAND_BYTES;

pub(crate) const SYMBOL: &str = "hone_neighbour";
const THREADS: u32 = 512;
const MAX_SPANS: usize = 4;
const WORD_BYTES: usize = 16;

/// Enough for a miss in L2 and a write, however few the bytes.
const MIN_WORK_SECONDS: f64 = 3e-6;
/// Rewriting a byte moves it twice, at less than the rated bandwidth.
const PASSES_AT_PEAK: f64 = 3.5;
/// What an H100 has for each SM. Where DRAM is faster, the SMs and L2 need not be, and a neighbour
/// that overruns its time makes every call's noisy.
const MAX_BYTES_PER_SM_SECOND: f64 = 25.4e9;
/// For a GPU that does not give its bandwidth. A low guess only makes the neighbour longer.
const LOW_BYTES_PER_SECOND: f64 = 200e9;
/// How long before its end the neighbour lets a PDL kernel begin, in place of a small GEMM. On an
/// H100, a short kernel gains nothing from a longer lead.
const LEAD_SECONDS: f64 = 0.5e-6;

/// What `ops/neighbour.cuh` takes from the files that it is built with.
const STANDALONE_PRELUDE: &str = "\
typedef unsigned char u8;
typedef unsigned long long u64;
#define INLINE static __device__ __forceinline__
INLINE u64 thread_number() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u64 thread_count() { return (u64)gridDim.x * blockDim.x; }

";

/// How a program that runs without `hone` launches [`Neighbour::standalone_source`], with a block
/// for each SM.
#[derive(Serialize)]
pub struct StandaloneNeighbour {
    symbol: &'static str,
    threads: u32,
    /// The parameters after the slot's address, which the kernel takes in cycles.
    nanoseconds: Vec<u64>,
    /// The parameters after those.
    spans: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Neighbour {
    pub(crate) geometry: Geometry,
    pub(crate) slot_bytes: usize,
    /// The kernel's parameters, after the slot's address.
    pub(crate) numbers: Vec<u64>,
}

impl Neighbour {
    /// `activations` are the bytes of a slot that it produces, and `hertz` is the SMs' clock rate.
    pub fn new(
        activations: &[Range<usize>],
        slot_bytes: usize,
        facts: &DeviceFacts,
        hertz: f64,
    ) -> Self {
        let spans = ends_that_fit(activations, facts.cache_bytes as usize);
        let bytes: usize = spans.iter().map(Range::len).sum();
        let rated = facts.peak_bytes_per_second.unwrap_or(LOW_BYTES_PER_SECOND);
        let bandwidth = rated.min(f64::from(facts.sm_count) * MAX_BYTES_PER_SM_SECOND);
        let work_seconds = MIN_WORK_SECONDS + PASSES_AT_PEAK * bytes as f64 / bandwidth;
        let lead_seconds = lead_seconds(activations, facts);

        let mut numbers = vec![(work_seconds * hertz) as u64, (lead_seconds * hertz) as u64];
        numbers.extend(spans.iter().map(packed));
        numbers.resize(2 + MAX_SPANS, 0);
        Self {
            geometry: Geometry::plain([facts.sm_count, 1, 1], THREADS),
            slot_bytes,
            numbers,
        }
    }

    pub fn standalone(activations: &[Range<usize>], facts: &DeviceFacts) -> StandaloneNeighbour {
        // At 1 GHz, a cycle is a nanosecond.
        let mut nanoseconds = Self::new(activations, 0, facts, 1e9).numbers;
        let spans = nanoseconds.split_off(nanoseconds.len() - MAX_SPANS);
        StandaloneNeighbour {
            symbol: SYMBOL,
            threads: THREADS,
            nanoseconds,
            spans,
        }
    }

    /// The kernel's CUDA source, as a file that includes nothing.
    pub fn standalone_source() -> String {
        [STANDALONE_PRELUDE, include_str!("ops/neighbour.cuh")].concat()
    }

    /// `cubin` is the worker's copy of the judge server's operations.
    pub fn binding(&self, cubin: PathBuf) -> Binding {
        let mut params = vec![KernelParam::Pointer(0)];
        params.extend(self.numbers.iter().copied().map(KernelParam::Bits));
        Binding {
            path: cubin,
            entry: Entry::Kernel {
                symbol: SYMBOL.into(),
                geometry: self.geometry,
                cooperative: false,
                params,
            },
            args: Vec::new(),
            sizes: Scope::default(),
            slot_bytes: self.slot_bytes,
            workspace_bytes: 0,
            isolated: None,
        }
    }
}

/// The first activation is taken for the output of the GEMM ahead.
fn lead_seconds(activations: &[Range<usize>], facts: &DeviceFacts) -> f64 {
    let output_bytes = activations.first().map_or(0, Range::len);
    if facts.is_small_gemm(output_bytes) {
        LEAD_SECONDS
    } else {
        0.0
    }
}

/// Of tensors that L2 cannot hold, a producer leaves only the ends there. So only those are written.
fn ends_that_fit(tensors: &[Range<usize>], l2_bytes: usize) -> Vec<Range<usize>> {
    let tensors = &tensors[..tensors.len().min(MAX_SPANS)];
    let total: usize = tensors.iter().map(Range::len).sum();
    let share = (l2_bytes as f64 / total as f64).min(1.0);
    let end_of = |tensor: &Range<usize>| {
        let skipped = ((1.0 - share) * tensor.len() as f64) as usize;
        tensor.start + skipped / GUARD_BAND_BYTES * GUARD_BAND_BYTES..tensor.end
    };
    tensors.iter().map(end_of).collect()
}

/// A tensor is padded to a whole KiB, so its last word lies within the slot.
fn packed(span: &Range<usize>) -> u64 {
    let kibibytes = (span.start / 1024) as u64;
    kibibytes << 32 | span.len().div_ceil(WORD_BYTES) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    #[test]
    fn activations_are_written_whole_if_they_fit_in_l2_and_else_their_ends() {
        let tensors = [KIB..9 * KIB, 10 * KIB..34 * KIB];
        assert_eq!(ends_that_fit(&tensors, 32 * KIB), tensors);
        let ends = [7 * KIB..9 * KIB, 28 * KIB..34 * KIB];
        assert_eq!(ends_that_fit(&tensors, 8 * KIB), ends);
        assert!(ends_that_fit(&[], 8 * KIB).is_empty());
    }

    #[test]
    fn only_a_gemm_too_small_to_fill_the_gpu_lets_the_next_kernel_begin_early() {
        let facts = DeviceFacts {
            sm_count: 132,
            ..crate::cpu_facts()
        };
        let lead = |rows: usize| lead_seconds(&[0..rows * 8 * KIB, 0..KIB], &facts);
        assert_eq!([lead(16), lead(1024)], [LEAD_SECONDS, 0.0]);
    }

    #[test]
    fn a_span_covers_its_last_partial_word() {
        assert_eq!(packed(&(3 * KIB..3 * KIB + 17)), 3 << 32 | 2);
    }
}

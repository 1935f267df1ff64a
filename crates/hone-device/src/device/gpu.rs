//! Launches the judge server's own kernels on a GPU.

use std::cell::RefCell;
use std::ffi::c_void;
use std::rc::Rc;

use cudarc::driver::result;
use hone_core::Result;
use hone_core::accuracy::BlockDiff;
use hone_core::header::Geometry;

use crate::Buffer;
use crate::cuda::{self, Context, Explained, Function, Module};
use crate::ops::ffi::{MeasureOp, SummariseOp, WriteOp};
use crate::ops::{Summary, View};

const THREADS: usize = 256;
const ELEMENTS_PER_THREAD: usize = 16;
const WARP: usize = 32;

/// The kernels of `cuda.cu`, loaded. Fields drop in order, so the context is last.
pub struct GpuOps {
    write: Function,
    measure: Function,
    summarise: Function,
    evict: Function,
    module: Rc<Module>,
    /// Twice the size of L2, and all zeros.
    cache_filler: Buffer,
    /// Where kernels leave their results. It only grows.
    results: RefCell<Buffer>,
    pub context: Context,
}

impl GpuOps {
    pub fn load(context: Context, cubin: &[u8]) -> Result<Self> {
        keep_freed_host_memory();
        let module = Module::load(&context, cubin)?;
        let cache_filler = Buffer::cuda(&context, 2 * context.facts().cache_bytes as usize)?;
        cache_filler.fill(0, cache_filler.bytes(), 0)?;
        Ok(Self {
            write: module.function("hone_write")?,
            measure: module.function("hone_measure")?,
            evict: module.function("hone_evict")?,
            summarise: module.function("hone_summarise")?,
            module,
            cache_filler,
            results: RefCell::new(Buffer::cuda(&context, 1 << 20)?),
            context,
        })
    }

    /// # Safety
    /// `op` must write to `to`, and its views must be alive and on this GPU.
    pub unsafe fn write(&self, op: &WriteOp, to: View) -> Result<()> {
        let blocks = to
            .count()
            .div_ceil(ELEMENTS_PER_THREAD * THREADS)
            .min(1 << 20);
        // SAFETY: the kernel takes one `WriteOp`.
        unsafe { launch(&self.write, [blocks, to.slots()], &mut [pointer(op)]) }
    }

    /// # Safety
    /// The views of `op` must be alive and on this GPU, and `blocks` must have an entry for each
    /// span of its tensor.
    pub unsafe fn measure(&self, op: &MeasureOp, blocks: &mut [BlockDiff]) -> Result<()> {
        let bytes = size_of_val(blocks);
        if self.results.borrow().bytes() < bytes {
            self.results.replace(Buffer::cuda(&self.context, bytes)?);
        }
        let results = self.results.borrow().address(0, bytes);
        let grid = [blocks.len().div_ceil(THREADS / WARP), 1];
        // SAFETY: the kernel takes a `MeasureOp` and a pointer, and any bits are a `BlockDiff`.
        unsafe {
            launch(&self.measure, grid, &mut [pointer(op), pointer(&results)])?;
            result::memcpy_dtoh_sync(blocks, results).explained("comparing on the GPU")
        }
    }

    /// # Safety
    /// The view of `op` must be alive and on this GPU, and `summaries` must have an entry for each
    /// of its slots.
    pub unsafe fn summarise(&self, op: &SummariseOp, summaries: &mut [Summary]) -> Result<()> {
        let bytes = size_of_val(summaries);
        let buffer = self.results.borrow();
        buffer.fill(0, bytes, 0)?;
        let results = buffer.address(0, bytes);
        let blocks = (op.samples as usize)
            .div_ceil(ELEMENTS_PER_THREAD * THREADS)
            .min(1024);
        let grid = [blocks, summaries.len()];
        // SAFETY: the kernel takes a `SummariseOp` and a pointer, and any bits are a `Summary`.
        unsafe {
            launch(&self.summarise, grid, &mut [pointer(op), pointer(&results)])?;
            result::memcpy_dtoh_sync(summaries, results).explained("summarising on the GPU")
        }
    }

    pub fn evict_cache(&self) -> Result<()> {
        let bytes = self.cache_filler.bytes();
        let zeros = self.cache_filler.address(0, bytes);
        let words = bytes as u64 / 16;
        let grid = [self.context.facts().sm_count as usize * 8, 1];
        // SAFETY: the kernel takes a pointer and the number of 16-byte words there.
        unsafe { launch(&self.evict, grid, &mut [pointer(&zeros), pointer(&words)]) }
    }

    /// Copies within L2 many times, and returns how many bytes it read and wrote.
    pub fn copy_within_cache(&self) -> Result<f64> {
        const LAPS: u64 = 256;
        let bytes = self.context.facts().cache_bytes as usize / 6;
        let zeros = self.cache_filler.address(0, 2 * bytes);
        let words = bytes as u64 / 16;
        let grid = [self.context.facts().sm_count as usize * 8, 1];
        let mut params = [pointer(&zeros), pointer(&words), pointer(&LAPS)];
        // SAFETY: the kernel takes a pointer, half the number of 16-byte words there, and a count.
        unsafe { launch(&self.function("hone_l2_copy")?, grid, &mut params) }?;
        Ok(2.0 * bytes as f64 * LAPS as f64)
    }

    pub fn function(&self, name: &str) -> Result<Function> {
        self.module.function(name)
    }

    /// Runs a kernel of `probes.cuh`, and returns the number that it reports.
    pub fn probe(&self, kernel: &str, blocks: usize) -> Result<f64> {
        let function = self.function(kernel)?;
        let address = self.results.borrow().address(0, size_of::<f64>());
        let mut answer = [0f64];
        // SAFETY: each of those kernels takes a pointer to a double.
        unsafe {
            launch(&function, [blocks, 1], &mut [pointer(&address)])?;
            result::memcpy_dtoh_sync(&mut answer, address).explained("probing the GPU")?;
        }
        Ok(answer[0])
    }
}

/// The sums for the blocks of a 6 GiB tensor are 72 MiB. glibc would map such a vector afresh for
/// each comparison, and fault in every page of it.
fn keep_freed_host_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these settings change only where `malloc` finds its memory.
    unsafe {
        libc::mallopt(libc::M_MMAP_MAX, 0);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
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

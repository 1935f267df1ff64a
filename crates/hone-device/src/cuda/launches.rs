//! Listing the kernels that a call launches, by capturing it in a graph. This needs no profiler.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR;
use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::{DriverError, result, sys};
use hone_core::profile::{Kernel, Launch};
use hone_core::{Error, Result};

use super::context::Context;
use super::driver::{Explained, driver_version};
use super::stream::Capture;

/// The release that brought `cuFuncGetName`.
const MIN_DRIVER_VERSION: i32 = 12030;

pub fn launches(context: &Context, call: impl FnOnce() -> Result<()>) -> Result<Vec<Kernel>> {
    if driver_version()? < MIN_DRIVER_VERSION {
        return Err(Error::machine("the driver is older than CUDA 12.3"));
    }
    let capture = Capture::of(context, call)?;
    kernels_in(&capture).explained("reading a CUDA graph")
}

fn kernels_in(capture: &Capture) -> Result<Vec<Kernel>, DriverError> {
    let mut count = 0;
    // SAFETY: the graph is alive, and a null array asks only for the count.
    unsafe { sys::cuGraphGetNodes(capture.raw(), std::ptr::null_mut(), &mut count) }.result()?;
    let mut nodes = vec![std::ptr::null_mut(); count];
    if count > 0 {
        // SAFETY: the graph is alive, and the array has room for `count` nodes.
        unsafe { sys::cuGraphGetNodes(capture.raw(), nodes.as_mut_ptr(), &mut count) }.result()?;
    }
    let mut kernels = Vec::new();
    for node in nodes {
        // SAFETY: the node is of `capture`, which is alive.
        kernels.extend(unsafe { describe(node) }?);
    }
    Ok(kernels)
}

/// Returns `None` for a node that is not a kernel, such as a copy or a fill.
///
/// # Safety
/// `node`'s graph must be alive.
unsafe fn describe(node: sys::CUgraphNode) -> Result<Option<Kernel>, DriverError> {
    // SAFETY: the node is alive, and with it its function and that function's name. Its parameters
    // are plain data.
    unsafe {
        let mut params: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
        let status = sys::cuGraphKernelNodeGetParams_v2(node, &mut params);
        if status.result().is_err() {
            return Ok(None);
        }
        if params.func.is_null() {
            sys::cuKernelGetFunction(&mut params.func, params.kern).result()?;
        }
        let mut name = std::ptr::null();
        sys::cuFuncGetName(&mut name, params.func).result()?;

        let threads = params.blockDimX * params.blockDimY * params.blockDimZ;
        let mut resident_blocks = 0;
        sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &mut resident_blocks,
            params.func,
            threads as i32,
            params.sharedMemBytes as usize,
        )
        .result()?;
        let threads_per_sm = result::device::get_attribute(
            result::device::get(0)?,
            CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR,
        )?;

        let get = |attribute| result::function::get_function_attribute(params.func, attribute);
        let grid = [params.gridDimX, params.gridDimY, params.gridDimZ];
        let launch = Launch {
            blocks: grid.into_iter().map(u64::from).product(),
            threads,
            registers: get(CU_FUNC_ATTRIBUTE_NUM_REGS)? as u32,
            local_bytes: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)? as u32,
            shared_bytes: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? as u32 + params.sharedMemBytes,
            occupancy: f64::from(resident_blocks) * f64::from(threads) / f64::from(threads_per_sm),
        };
        Ok(Some(Kernel {
            name: CStr::from_ptr(name).to_string_lossy().into_owned(),
            launch: Some(launch),
            ..Kernel::default()
        }))
    }
}

/// Tells the profiler that this process runs under to collect counters from now on.
pub fn start_profiler(_: &Context) -> Result<()> {
    // SAFETY: a context is current.
    unsafe { sys::cuProfilerStart() }
        .result()
        .explained("starting the profiler")
}

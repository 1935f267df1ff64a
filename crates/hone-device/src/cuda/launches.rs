//! What a call launches, read from a capture of it. This needs no profiler.

use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice_attribute, CUfunction_attribute as Attribute};
use cudarc::driver::{DriverError, result, sys};
use hone_core::profile::{Kernel, Launch};
use hone_core::{Error, Result};

use super::stream::Capture;
use super::{Context, Explained};

/// The release that can name a function.
const NAMING_DRIVER: i32 = 12030;

pub fn launches(context: &Context, call: impl FnOnce() -> Result<()>) -> Result<Vec<Kernel>> {
    if super::driver_version()? < NAMING_DRIVER {
        return Err(Error::machine("the driver is older than CUDA 12.3"));
    }
    let (capture, mut count) = (Capture::of(context, call)?, 0);
    // SAFETY: the graph is alive, and there is room for as many nodes as it is said to have.
    let kernels = unsafe {
        sys::cuGraphGetNodes(capture.raw(), std::ptr::null_mut(), &mut count)
            .result()
            .and_then(|()| {
                let mut nodes = vec![std::ptr::null_mut(); count];
                if count > 0 {
                    sys::cuGraphGetNodes(capture.raw(), nodes.as_mut_ptr(), &mut count).result()?;
                }
                nodes
                    .into_iter()
                    .filter_map(|node| describe(node).transpose())
                    .collect()
            })
    };
    kernels.explained("reading a CUDA graph")
}

/// # Safety
/// `node`'s graph must be alive.
unsafe fn describe(node: sys::CUgraphNode) -> Result<Option<Kernel>, DriverError> {
    // SAFETY: the node is alive, and with it its function and that function's name. Its parameters
    // are plain data.
    unsafe {
        let mut params: sys::CUDA_KERNEL_NODE_PARAMS = std::mem::zeroed();
        // Copies and fills are refused.
        if sys::cuGraphKernelNodeGetParams_v2(node, &mut params)
            .result()
            .is_err()
        {
            return Ok(None);
        }
        if params.func.is_null() {
            sys::cuKernelGetFunction(&mut params.func, params.kern).result()?;
        }
        let (mut name, mut resident) = (std::ptr::null(), 0);
        let (threads, dynamic) = (
            params.blockDimX * params.blockDimY * params.blockDimZ,
            params.sharedMemBytes,
        );
        sys::cuFuncGetName(&mut name, params.func).result()?;
        sys::cuOccupancyMaxActiveBlocksPerMultiprocessor(
            &mut resident,
            params.func,
            threads as i32,
            dynamic as usize,
        )
        .result()?;
        let get = |attribute| {
            result::function::get_function_attribute(params.func, attribute)
                .map(|value| value as u32)
        };
        let room = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR;
        let room = result::device::get_attribute(result::device::get(0)?, room)?;
        let launch = Launch {
            blocks: [params.gridDimX, params.gridDimY, params.gridDimZ]
                .map(u64::from)
                .iter()
                .product(),
            threads,
            registers: get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            local_bytes: get(Attribute::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            shared_bytes: get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)? + dynamic,
            occupancy: f64::from(resident) * f64::from(threads) / f64::from(room),
        };
        let name = CStr::from_ptr(name).to_string_lossy().into_owned();
        Ok(Some(Kernel {
            name,
            launch: Some(launch),
            ..Kernel::default()
        }))
    }
}

/// Has a profiler that watches this process count from now on.
pub fn start_counting(_: &Context) -> Result<()> {
    // SAFETY: a context is current.
    unsafe { sys::cuProfilerStart() }
        .result()
        .explained("starting the profiler")
}

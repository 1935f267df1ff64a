//! The GPU's primary context.

use std::marker::PhantomData;

use cudarc::driver::sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
use cudarc::driver::{result, sys};
use hone_core::{DeviceFacts, Result};

use super::driver::{Explained, attribute, compute_mode, probe};

/// Proof that the GPU is open on this thread. It stays open until the process ends.
pub struct Context {
    facts: DeviceFacts,
    not_send: PhantomData<*const ()>,
}

impl Context {
    /// Opens the primary context, which is the one that the CUDA runtime in a launcher uses too.
    pub fn open() -> Result<Self> {
        let facts = probe()?;
        let device = result::device::get(0).explained("looking for a GPU")?;
        // SAFETY: the device came from the driver, and the context is never released.
        let opened = unsafe {
            result::primary_ctx::retain(device)
                .and_then(|context| result::ctx::set_current(context))
        };
        if let Err(error) = opened.explained("opening the GPU") {
            return Err(match compute_mode(device) {
                None | Some(0) => error,
                Some(_) => error.hint(
                    "its compute mode admits one process or none; `nvidia-smi` shows the mode, \
                     and who has it",
                ),
            });
        }
        Ok(Self {
            facts,
            not_send: PhantomData,
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    /// The SMs' highest clock rate.
    pub(crate) fn max_clock_hertz(&self) -> Result<f64> {
        let device = result::device::get(0).explained("looking for a GPU")?;
        let kilohertz = attribute(
            device,
            sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE,
        )?;
        Ok(1e3 * f64::from(kilohertz))
    }

    /// The bytes of L2 that are set aside for persisting accesses.
    pub(crate) fn carve_out(&self) -> usize {
        let mut bytes = 0;
        // SAFETY: a context is current. A GPU without the feature refuses, and leaves `bytes` at 0.
        let _ = unsafe { sys::cuCtxGetLimit(&mut bytes, CU_LIMIT_PERSISTING_L2_CACHE_SIZE) };
        bytes
    }

    /// Releases the L2 lines that a kernel made persist, and sets the carve-out back to `bytes`.
    /// Otherwise that kernel would keep its own inputs warm, and leave its opponents less of L2.
    pub(crate) fn restore_carve_out(&self, bytes: usize) {
        // SAFETY: a context is current.
        unsafe {
            let _ = sys::cuCtxResetPersistingL2Cache();
            if self.carve_out() != bytes {
                let _ = sys::cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, bytes);
            }
        }
    }

    pub(crate) fn free_and_total_bytes(&self) -> Result<(usize, usize)> {
        result::mem_get_info().explained("asking the GPU's free memory")
    }

    /// Waits for the work on every stream.
    pub(crate) fn synchronize(&self) -> Result<()> {
        result::ctx::synchronize().explained("running on the GPU")
    }
}

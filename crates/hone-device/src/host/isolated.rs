//! Copying a tensor into memory of its own, so that an access just outside it can be detected.

use cudarc::driver::{result, sys};
use hone_core::{Context as _, Result, Target};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::binding::Fence;
use crate::Buffer;
use crate::cuda::Explained;

/// Kernels may assume this much alignment, so a stray read within it cannot be made to fault.
const ALIGNMENT: usize = 64;
/// A multiple of any page size.
const FENCE_BYTES: usize = 1 << 20;
const ACTION: &str = "isolating a tensor";

/// Returns the address of a copy of `bytes` bytes at `offset`. The copy is never freed, because its
/// worker ends after one call.
pub fn copy(slots: &Buffer, offset: usize, bytes: usize, fence: Fence) -> Result<u64> {
    let from = slots.address(offset, bytes);
    if slots.target() == Target::Cuda {
        // SAFETY: a context is current, and both ranges hold `bytes` bytes.
        unsafe {
            let to = result::malloc_sync(bytes.max(1)).explained(ACTION)?;
            sys::cuMemcpy(to, from, bytes).result().explained(ACTION)?;
            result::ctx::synchronize().explained(ACTION)?;
            return Ok(to);
        }
    }
    let accessible = bytes.next_multiple_of(FENCE_BYTES);
    let padding = match fence {
        Fence::Before => 0,
        Fence::After => accessible - bytes.next_multiple_of(ALIGNMENT),
    };
    // SAFETY: Linux picks the address, and the copy lies within the part that is made accessible.
    unsafe {
        let mapping = rustix::mm::mmap_anonymous(
            std::ptr::null_mut(),
            accessible + 2 * FENCE_BYTES,
            ProtFlags::empty(),
            MapFlags::PRIVATE,
        );
        let start = mapping.doing(ACTION)?.byte_add(FENCE_BYTES);
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        rustix::mm::mprotect(start, accessible, access).doing(ACTION)?;
        let to = start.byte_add(padding).cast::<u8>();
        to.copy_from_nonoverlapping(from as *const u8, bytes);
        Ok(to as u64)
    }
}

//! A tensor in memory of its own, so that an access just outside it reaches no other.

use cudarc::driver::{result, sys};
use hone_core::{Context as _, Result, Target};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::Fence;
use crate::Buffer;
use crate::cuda::Explained;

/// Kernels may assume this much alignment, and a read within it cannot fault.
const ALIGNMENT: usize = 64;
/// A multiple of any page size.
const FENCE_BYTES: usize = 1 << 20;

/// The address of a copy of `bytes` bytes at `offset`. It is never freed: its worker makes one
/// call.
pub fn copy(slots: &Buffer, offset: usize, bytes: usize, fence: Fence) -> Result<u64> {
    let from = slots.address(offset, bytes);
    if slots.target() == Target::Cuda {
        // SAFETY: a context is current, and both ranges hold so many bytes.
        return unsafe {
            let to = result::malloc_sync(bytes.max(1)).explained("isolating a tensor")?;
            sys::cuMemcpy(to, from, bytes)
                .result()
                .and_then(|()| result::ctx::synchronize())
                .explained("isolating a tensor")?;
            Ok(to)
        };
    }
    let room = bytes.next_multiple_of(FENCE_BYTES);
    // SAFETY: the kernel picks the address, and the copy lies within the part that is opened.
    unsafe {
        let all = rustix::mm::mmap_anonymous(
            std::ptr::null_mut(),
            room + 2 * FENCE_BYTES,
            ProtFlags::empty(),
            MapFlags::PRIVATE,
        );
        let start = all.doing("isolating a tensor")?.byte_add(FENCE_BYTES);
        rustix::mm::mprotect(start, room, MprotectFlags::READ | MprotectFlags::WRITE)
            .doing("isolating a tensor")?;
        let to = start.byte_add(if fence == Fence::After {
            room - bytes.next_multiple_of(ALIGNMENT)
        } else {
            0
        });
        to.cast::<u8>()
            .copy_from_nonoverlapping(from as *const u8, bytes);
        Ok(to as u64)
    }
}

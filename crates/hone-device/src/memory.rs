//! Buffers that another process can map: CUDA IPC on a GPU, a memory file on the CPU.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::{result, sys};
use hone_core::{Context as _, Error, Result, Target, text};
use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{MapFlags, ProtFlags};
use serde::{Deserialize, Serialize};

use crate::cuda::{Context, Explained};

/// An IPC handle opens the whole 2 MiB page, and smaller allocations share pages. Rounding up keeps
/// the expected answer out of any page that a candidate can map.
const CUDA_PAGE: usize = 2 << 20;

static HELD_ON_THE_GPU: AtomicUsize = AtomicUsize::new(0);

/// What another process needs in order to map a buffer. On the CPU, a descriptor travels with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub bytes: usize,
    pub cuda_handle: Option<Vec<u8>>,
}

enum Backing {
    Cpu(OwnedFd),
    Cuda,
    CudaImported,
}

/// Bytes on a device. Other processes may write them, so they are never lent out as a slice.
pub struct Buffer {
    address: u64,
    bytes: usize,
    backing: Backing,
    /// A CUDA context belongs to the thread that opened it.
    not_send: std::marker::PhantomData<*const ()>,
}

impl Buffer {
    fn new(address: u64, bytes: usize, backing: Backing) -> Self {
        Self {
            address,
            bytes,
            backing,
            not_send: std::marker::PhantomData,
        }
    }

    /// The buffer is zeroed.
    pub fn cpu(bytes: usize) -> Result<Self> {
        let what = format!("reserving {} of memory", text::size(bytes as u64));
        let file =
            rustix::fs::memfd_create("hone", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)
                .doing(&what)?;
        rustix::fs::ftruncate(&file, bytes.max(1) as u64).doing(&what)?;
        // A worker that shrank the file would make the judge server's next access a bus error.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .doing(&what)?;
        Self::map(file, bytes)
    }

    fn map(file: OwnedFd, bytes: usize) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: Linux picks the address, so nothing that is in use is replaced.
        let address = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                bytes.max(1),
                access,
                MapFlags::SHARED,
                &file,
                0,
            )
        };
        let address = address.doing("mapping shared memory")?;
        Ok(Self::new(address as u64, bytes, Backing::Cpu(file)))
    }

    /// The buffer is not initialised.
    pub(crate) fn cuda(_: &Context, bytes: usize) -> Result<Self> {
        // SAFETY: a context is current, and the memory is only ever reached through the driver.
        let address = unsafe { result::malloc_sync(bytes.max(1).next_multiple_of(CUDA_PAGE)) };
        let action = format!("reserving {} on the GPU", text::size(bytes as u64));
        let hint = "stop other programs on this GPU, or use smaller workloads";
        let address = address
            .explained(&action)
            .map_err(|error| error.hint(hint))?;
        HELD_ON_THE_GPU.fetch_add(bytes, Ordering::Relaxed);
        Ok(Self::new(address, bytes, Backing::Cuda))
    }

    /// The total size of the GPU buffers that this process has allocated and not yet dropped.
    pub fn held_on_the_gpu() -> usize {
        HELD_ON_THE_GPU.load(Ordering::Relaxed)
    }

    /// What another process needs in order to map this buffer, and on the CPU its descriptor.
    pub fn share(&self) -> Result<(Share, Option<BorrowedFd<'_>>)> {
        let mut share = Share {
            bytes: self.bytes,
            cuda_handle: None,
        };
        if let Backing::Cpu(file) = &self.backing {
            return Ok((share, Some(file.as_fd())));
        }
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the address is the base of a live allocation.
        unsafe { sys::cuIpcGetMemHandle(&mut handle, self.address) }
            .result()
            .explained("sharing GPU memory")?;
        share.cuda_handle = Some(handle.reserved.map(|byte| byte as u8).to_vec());
        Ok((share, None))
    }

    pub(crate) fn import(
        share: &Share,
        file: Option<OwnedFd>,
        context: Option<&Context>,
    ) -> Result<Self> {
        let handle = share
            .cuda_handle
            .as_deref()
            .and_then(|handle| <[u8; 64]>::try_from(handle).ok());
        match (file, handle, context) {
            (Some(file), None, _) => Self::map(file, share.bytes),
            (None, Some(handle), Some(_)) => {
                let handle = sys::CUipcMemHandle {
                    reserved: handle.map(|byte| byte as _),
                };
                let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
                let mut address = 0;
                // SAFETY: a context is current, and the driver checks the handle.
                let opened = unsafe { sys::cuIpcOpenMemHandle_v2(&mut address, handle, flags) };
                opened
                    .result()
                    .explained("mapping the judge server's GPU memory")?;
                Ok(Self::new(address, share.bytes, Backing::CudaImported))
            }
            _ => Err(Error::machine(
                "a worker was offered memory of another device",
            )),
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn target(&self) -> Target {
        if matches!(self.backing, Backing::Cpu(_)) {
            Target::Cpu
        } else {
            Target::Cuda
        }
    }

    /// The address of `bytes` bytes at `offset`. Every access is checked here.
    pub(crate) fn address(&self, offset: usize, bytes: usize) -> u64 {
        let end = offset.checked_add(bytes);
        assert!(
            end.is_some_and(|end| end <= self.bytes),
            "a range past the end of its buffer"
        );
        self.address + offset as u64
    }

    pub fn fill(&self, offset: usize, bytes: usize, value: u8) -> Result<()> {
        let address = self.address(offset, bytes);
        match self.target() {
            // SAFETY: the range is inside the mapping, to which no reference exists.
            Target::Cpu => unsafe { (address as *mut u8).write_bytes(value, bytes) },
            // SAFETY: the range is inside the allocation.
            Target::Cuda => unsafe { result::memset_d8_sync(address, value, bytes) }
                .explained("filling GPU memory")?,
        }
        Ok(())
    }

    pub fn upload(&self, offset: usize, data: &[u8]) -> Result<()> {
        let address = self.address(offset, data.len());
        match self.target() {
            // SAFETY: the range is inside the mapping, which no slice can overlap.
            Target::Cpu => unsafe {
                (address as *mut u8).copy_from_nonoverlapping(data.as_ptr(), data.len())
            },
            // SAFETY: the range is inside the allocation.
            Target::Cuda => unsafe { result::memcpy_htod_sync(address, data) }
                .explained("copying to the GPU")?,
        }
        Ok(())
    }

    /// Copies the first `bytes` bytes of a buffer on either device.
    pub fn copy_from(&self, other: &Self, bytes: usize) -> Result<()> {
        let to = self.address(0, bytes);
        let from = other.address(0, bytes);
        match (self.target(), other.target()) {
            // SAFETY: both ranges are inside their mappings.
            (Target::Cpu, Target::Cpu) => unsafe {
                (to as *mut u8).copy_from(from as *const u8, bytes)
            },
            // SAFETY: both ranges are in bounds, and with unified addressing the driver knows which
            // device each is on.
            _ => unsafe { sys::cuMemcpy(to, from, bytes) }
                .result()
                .explained("copying to or from the GPU")?,
        }
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if matches!(self.backing, Backing::Cuda) {
            HELD_ON_THE_GPU.fetch_sub(self.bytes, Ordering::Relaxed);
        }
        // SAFETY: views borrow the buffer, so none outlives it. A failure leaks and does no other
        // harm.
        unsafe {
            match self.backing {
                Backing::Cpu(_) => drop(rustix::mm::munmap(
                    self.address as *mut _,
                    self.bytes.max(1),
                )),
                Backing::Cuda => drop(result::free_sync(self.address)),
                Backing::CudaImported => drop(sys::cuIpcCloseMemHandle(self.address)),
            }
        }
    }
}

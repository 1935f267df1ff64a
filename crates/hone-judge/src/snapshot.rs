//! Copies of tensors, in memory that no worker maps.

use std::rc::Rc;

use hone_core::{Dtype, Result};
use hone_device::ops::{Fill, View};
use hone_device::{Buffer, Device};

/// One or more versions of a tensor's elements. Clones share the memory.
#[derive(Clone)]
pub struct Snapshot {
    buffer: Rc<Buffer>,
    dtype: Dtype,
    count: usize,
    versions: usize,
}

impl Snapshot {
    pub fn of(view: View, device: &Device) -> Result<Self> {
        Self::repeating(view, 1, device)
    }

    /// So many `versions`, each of which starts as a copy of `view`.
    pub fn repeating(view: View, versions: usize, device: &Device) -> Result<Self> {
        let snapshot = Self::allocate(view.dtype(), view.count(), versions, device)?;
        device.copy(snapshot.all_versions(), view)?;
        Ok(snapshot)
    }

    pub fn zeros(dtype: Dtype, count: usize, device: &Device) -> Result<Self> {
        let snapshot = Self::allocate(dtype, count, 1, device)?;
        device.write(snapshot.view(), Fill::Constant(0.0))?;
        Ok(snapshot)
    }

    fn allocate(dtype: Dtype, count: usize, versions: usize, device: &Device) -> Result<Self> {
        let version_bytes = (count * dtype.bytes()).next_multiple_of(8);
        let buffer = Rc::new(device.allocate(versions * version_bytes)?);
        Ok(Self {
            buffer,
            dtype,
            count,
            versions,
        })
    }

    /// Its memory, unless a clone still shares it.
    pub fn into_buffer(self) -> Option<Buffer> {
        Rc::into_inner(self.buffer)
    }

    pub fn dtype(&self) -> Dtype {
        self.dtype
    }

    /// The number of elements in one version.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// The first version.
    pub fn view(&self) -> View<'_> {
        self.version(0)
    }

    pub fn version(&self, nth: usize) -> View<'_> {
        View::flat(
            &self.buffer,
            nth * self.version_bytes(),
            self.dtype,
            self.count,
        )
    }

    /// A view with each version in a slot.
    pub fn all_versions(&self) -> View<'_> {
        self.view().in_slots(self.versions, self.version_bytes())
    }

    fn version_bytes(&self) -> usize {
        self.buffer.bytes() / self.versions
    }
}

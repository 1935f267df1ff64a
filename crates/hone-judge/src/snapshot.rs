//! Copies of tensors, in memory that only the judge server has.

use std::rc::Rc;

use hone_core::{Dtype, Result};
use hone_device::ops::{Randomness, Source, View};
use hone_device::{Buffer, Device};

/// One version of a tensor's elements, or several.
#[derive(Clone)]
pub struct Snapshot {
    buffer: Rc<Buffer>,
    dtype: Dtype,
    count: usize,
    versions: usize,
}

impl Snapshot {
    pub fn copy_of(view: View, device: &Device) -> Result<Self> {
        Self::copies_of(view, 1, device)
    }

    pub fn copies_of(view: View, versions: usize, device: &Device) -> Result<Self> {
        Self::filled(
            view.dtype(),
            view.count(),
            versions,
            Source::Bits(view),
            device,
        )
    }

    pub fn zeros(dtype: Dtype, count: usize, device: &Device) -> Result<Self> {
        Self::filled(dtype, count, 1, Source::Constant(0.0), device)
    }

    fn filled(
        dtype: Dtype,
        count: usize,
        versions: usize,
        source: Source,
        device: &Device,
    ) -> Result<Self> {
        let buffer =
            Rc::new(device.allocate(versions * (count * dtype.bytes()).next_multiple_of(8))?);
        let kept = Self {
            buffer,
            dtype,
            count,
            versions,
        };
        device.write(kept.all(), source, Randomness::default())?;
        Ok(kept)
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    pub fn view(&self) -> View<'_> {
        self.version(0)
    }

    pub fn version(&self, nth: usize) -> View<'_> {
        View::flat(
            &self.buffer,
            nth * self.buffer.bytes() / self.versions,
            self.dtype,
            self.count,
        )
    }

    pub fn all(&self) -> View<'_> {
        self.view()
            .in_slots(self.versions, self.buffer.bytes() / self.versions)
    }
}

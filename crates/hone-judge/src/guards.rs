//! What the guard bands around a tensor hold.
//!
//! An input's hold the guard byte, a NaN, so that a stray read spoils the result. An output's must
//! hold something else, or that NaN could be written back unseen. They have two marks in turn:
//! another NaN, so that reading them shows too; and a small number, since arithmetic in place can
//! leave a NaN's bits as they were.

use hone_core::task::{Role, Tensor};
use hone_core::{Dtype, Family, Result};
use hone_device::layout::GUARD_BYTES;
use hone_device::ops::{Against, Source, View};
use hone_device::{Buffer, Device};

use crate::inputs::TestCase;

/// Repeated, a NaN to every floating type of two bytes or more, and not the one that a GPU's
/// arithmetic gives.
const OTHER_NAN: [u8; 2] = [0xfe, 0x7f];

pub struct GuardPatterns {
    /// As long as the longest band.
    other_nans: Buffer,
}

impl GuardPatterns {
    pub fn new(device: &Device) -> Result<Self> {
        let bytes = OTHER_NAN.repeat(GUARD_BYTES);
        let other_nans = device.allocate(bytes.len())?;
        other_nans.upload(0, &bytes)?;
        Ok(Self { other_nans })
    }

    /// What is written over the guard byte in one of `tensor`'s bands, if anything is; and what
    /// must be there after a call.
    pub fn of(
        &self,
        band: View,
        tensor: &Tensor,
        case: &TestCase,
    ) -> (Option<Source<'_>>, Against<'_>) {
        let nans = View::flat(&self.other_nans, 0, Dtype::U8, band.count());
        match (tensor.role, case.family) {
            (Role::In, _) => (None, Against::Guard),
            (_, Family::Own) => (Some(Source::Bits(nans)), Against::Bits(nans)),
            _ => (Some(Source::Poison), Against::Poison),
        }
    }
}

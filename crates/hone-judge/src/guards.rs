//! What the guard bands around a tensor hold.
//!
//! An input's bands hold the guard byte. That is a NaN, so a stray read spoils the result. An
//! output's bands must hold something else, or a kernel could copy that NaN into them unseen.
//!
//! On the task's own inputs they hold a second kind of NaN, so that reading them shows too. On
//! other input families they hold a small number, because arithmetic in place can leave a NaN's
//! bits as they were.

use hone_core::task::Role;
use hone_core::{Dtype, Result};
use hone_device::layout::GUARD_BAND_BYTES;
use hone_device::ops::{Against, Fill, View};
use hone_device::{Buffer, Device};

use crate::inputs::Family;

/// When repeated, this is a NaN in every floating type of two bytes or more. It is not the NaN
/// that a GPU's arithmetic gives.
const OTHER_NAN: [u8; 2] = [0xfe, 0x7f];

pub struct GuardPatterns {
    /// At least as long as the longest band.
    other_nans: Buffer,
}

/// The contents of one guard band.
pub struct GuardPattern<'a> {
    /// What is written over the guard byte before a call, if anything is.
    pub fill: Option<Fill<'a>>,
    /// What the band must still match after the call.
    pub intact: Against<'a>,
}

impl GuardPatterns {
    pub fn new(device: &Device) -> Result<Self> {
        let other_nans = device.upload(&OTHER_NAN.repeat(GUARD_BAND_BYTES))?;
        Ok(Self { other_nans })
    }

    /// The pattern for a `band` beside a tensor with this `role`.
    pub fn of(&self, band: View, role: Role, family: &Family) -> GuardPattern<'_> {
        if role == Role::In {
            GuardPattern {
                fill: None,
                intact: Against::Guard,
            }
        } else if family.is_own() {
            let nans = View::flat(&self.other_nans, 0, Dtype::U8, band.count());
            GuardPattern {
                fill: Some(Fill::Bits(nans)),
                intact: Against::Bits(nans),
            }
        } else {
            GuardPattern {
                fill: Some(Fill::Poison),
                intact: Against::Poison,
            }
        }
    }
}

//! What can be written into a tensor, and what a tensor can be compared with.

use hone_core::Dtype;

use super::view::View;

/// Fills the bands between tensors. As any float it is a NaN, so reading one spoils the result too.
pub const GUARD_BYTE: u8 = 0xff;

/// What [`Device::write`](crate::Device::write) puts in each element.
#[derive(Clone, Copy)]
pub enum Fill<'a> {
    Constant(f64),
    Normal {
        mean: f64,
        deviation: f64,
    },
    Uniform {
        low: f64,
        high: f64,
    },
    Integers {
        low: i64,
        high: i64,
    },
    /// Another tensor's values, changed and then rounded.
    Values(View<'a>, ValueChange),
    /// The bits of another tensor of the same dtype.
    Bits(View<'a>),
    /// A value that shows an element was never written: a NaN, or an unlikely integer.
    Poison,
    /// The element's own value, plus the first tensor's, minus the second's.
    AddDifference(View<'a>, View<'a>),
    /// The larger of the element's own value and another tensor's magnitude.
    KeepLarger(View<'a>),
}

/// A finite `x` becomes `(scale * x + shift) * (1 ± jitter)`, except for a random `spike_share` of
/// the elements, which become `±spike`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ValueChange {
    pub scale: f64,
    pub shift: f64,
    pub jitter: f64,
    /// Whether equal values get the same jitter, and so stay equal.
    pub by_value: bool,
    pub spike: f64,
    pub spike_share: f64,
}

impl ValueChange {
    /// The shift is minus zero because adding that changes nothing, not even the sign of a zero.
    pub const NONE: Self = Self {
        scale: 1.0,
        shift: -0.0,
        jitter: 0.0,
        by_value: false,
        spike: 0.0,
        spike_share: 0.0,
    };

    /// `x` becomes `scale * x + shift`.
    pub const fn affine(scale: f64, shift: f64) -> Self {
        Self {
            scale,
            shift,
            ..Self::NONE
        }
    }
}

/// The seed of a random [`Fill`]. Slot `s` gets the values that slot 0 would get from `seed + s`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Randomness {
    pub seed: u64,
    /// Tells apart the tensors that are drawn from one seed.
    pub stream: u64,
}

/// What [`Device::measure`](crate::Device::measure) compares a tensor with.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    /// Another tensor's values. Equal infinities match, and so do NaNs other than poison.
    Values(View<'a>),
    Bits(View<'a>),
    /// Zero. An element that is not finite is a mismatch.
    Zero,
    /// Each distance is half an ulp in this dtype. NaNs, and numbers too large for it, are
    /// mismatches.
    Rounding(Dtype),
    /// Bytes of [`GUARD_BYTE`].
    Guard,
    Poison,
    /// The bits in any of a view's slots.
    AnyOf(View<'a>),
    /// Another tensor's values, minus the distance that one rounding to this dtype accounts for.
    BeyondRounding(View<'a>),
    /// Another tensor's values, rounded to this dtype. Each distance is 1, -1 or 0, for an element
    /// that is above, below or equal.
    Steps(View<'a>),
}

/// An allowance for each element of a comparison by value.
///
/// Where an element of `sizes` is over `threshold`, `factor` times that size is taken off the
/// distance. An infinite size lets anything but a NaN match.
#[derive(Clone, Copy)]
pub struct Slack<'a> {
    pub sizes: View<'a>,
    pub factor: f64,
    pub threshold: f64,
}

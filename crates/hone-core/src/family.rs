//! Input families: the same task on values that expose different mistakes.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// A longer shift would round a tensor to a handful of values, even in fp32.
const MAX_DEVIATIONS_SHIFTED: f64 = 16384.0;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Family {
    /// As the task declares them.
    Own,
    /// Centred on zero: sums no longer converge, and signs matter.
    Centred,
    /// Centred and divided by 1,024: an epsilon or a cut-off matters.
    Small,
    /// Centred and multiplied by 256: an unguarded `exp` overflows.
    Large,
    /// Shifted by up to 64: a careless variance cancels.
    Shifted,
    /// A few values of 1,000 times the usual size: every element must be read.
    Spikes,
    /// Constant tensors made random: weights of 1 and biases of 0 matter.
    Randomised,
    /// All negative, by thousands: a running maximum must not start at 0, nor at -10,000.
    Negative,
    /// The first input all negative and the others all positive, so that their products are
    /// negative too.
    Opposed,
    /// Every fourth row zero, as padding is: a norm or a scale needs its floor.
    ZeroRows,
    /// All zero, for floors along any other axis.
    Zeros,
    /// As large as the dtype bears: clamps and saturations are reached.
    Huge,
}

/// What a family needs to know of a tensor to alter it.
#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub mean: f64,
    pub deviation: f64,
    /// It is the first of the inputs that are altered.
    pub is_first: bool,
    /// It is, or may be computed in, fp16.
    pub has_fp16_range: bool,
}

impl Family {
    /// `(scale, shift)`, such that a value `x` of a tensor becomes `scale * x + shift`.
    pub fn affine(
        self,
        Spread {
            mean,
            deviation,
            is_first,
            has_fp16_range,
        }: Spread,
    ) -> (f64, f64) {
        let centred = |scale: f64| (scale, -mean * scale);
        let moved_to = |new_mean: f64, scale: f64| (scale, new_mean - mean * scale);
        match self {
            Self::Own | Self::Spikes | Self::Randomised | Self::ZeroRows => (1.0, 0.0),
            Self::Centred => centred(1.0),
            Self::Small => centred(1.0 / 1024.0),
            Self::Large => centred(256.0),
            Self::Shifted => (1.0, (MAX_DEVIATIONS_SHIFTED * deviation).min(64.0)),
            Self::Negative => moved_to(-16384.0, 512.0 / deviation),
            Self::Opposed => moved_to(if is_first { -8.0 } else { 8.0 }, 1.0 / deviation),
            Self::Zeros => (0.0, 0.0),
            Self::Huge => centred(if has_fp16_range { 4096.0 } else { 32768.0 } / deviation),
        }
    }

    /// Whether it looks for a missing floor, clamp or sign, whose error is gross. Outputs often
    /// vanish or cancel on these, and then the reference's rounding says nothing of another
    /// honest kernel's.
    pub fn is_extreme(self) -> bool {
        matches!(
            self,
            Self::Negative | Self::Opposed | Self::ZeroRows | Self::Zeros | Self::Huge
        )
    }

    /// Completes the phrase "on …".
    pub fn described(self) -> &'static str {
        match self {
            Self::Own => "the task's own inputs",
            Self::Centred => "inputs centred on zero",
            Self::Small => "inputs centred and divided by 1,024",
            Self::Large => "inputs centred and multiplied by 256",
            Self::Shifted => "inputs shifted by up to 64",
            Self::Spikes => "inputs with a few spikes of 1,000 times the usual size",
            Self::Randomised => "inputs whose constant tensors were made random",
            Self::Negative => "inputs that are all negative, by thousands",
            Self::Opposed => "a first input that is all negative, with the others all positive",
            Self::ZeroRows => "inputs in which every fourth row is zero",
            Self::Zeros => "inputs that are all zero",
            Self::Huge => "inputs of many thousands",
        }
    }
}

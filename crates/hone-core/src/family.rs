//! Input families: the same task on values that expose different mistakes.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// A longer shift would round a tensor to a handful of values, even in fp32.
const MOST_DEVIATIONS_SHIFTED: f64 = 16384.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, VariantArray)]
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
}

impl Family {
    /// `(scale, shift)`, such that a value `x` of a tensor with this `mean` and `deviation` becomes `scale * x + shift`.
    pub fn affine(self, mean: f64, deviation: f64) -> (f64, f64) {
        let centred = |scale: f64| (scale, -mean * scale);
        match self {
            Self::Own | Self::Spikes | Self::Randomised => (1.0, 0.0),
            Self::Centred => centred(1.0),
            Self::Small => centred(1.0 / 1024.0),
            Self::Large => centred(256.0),
            Self::Shifted => (1.0, (MOST_DEVIATIONS_SHIFTED * deviation).min(64.0)),
        }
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
        }
    }
}

//! Input families: the same task on values that expose different mistakes.
//!
//! A family draws the task's own inputs, and then transforms each floating tensor that the task
//! does not fix. To add one, append an entry to [`Family::ALL`].

use std::hash::{Hash, Hasher};

use hone_core::accuracy::TinyOutput;
use hone_device::ops::ValueChange;

#[derive(Debug)]
pub struct Family {
    /// What verdicts store.
    pub name: &'static str,
    /// Completes the phrase "on …" in a message.
    pub description: &'static str,
    /// Which tensors it transforms.
    pub applies_to: fn(&TensorStats) -> bool,
    pub transform: fn(&TensorStats) -> Transform,
    /// It is skipped in a task where it would transform fewer tensors than this.
    pub min_tensors: usize,
    /// Whether it is tried on hidden sizes too.
    pub on_hidden_sizes: bool,
    pub tolerance: Tolerance,
    /// The likely cause when a kernel fails on it in a task that has weights.
    pub hint_with_weights: Option<&'static str>,
}

/// What a family knows of a tensor. The moments are those of its finite elements.
#[derive(Clone, Copy, Debug)]
pub struct TensorStats {
    pub count: f64,
    pub mean: f64,
    pub rms: f64,
    /// Whether it holds infinities or NaNs, as an attention mask does.
    pub is_masked: bool,
    /// Whether the family has transformed no tensor before this one.
    pub is_first: bool,
    /// Whether it is fp16, or may be computed in fp16.
    pub has_fp16_range: bool,
}

/// What a family does to a tensor, in terms of the device's operations.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    /// Changes every finite element.
    Elements(ValueChange),
    /// Changes every `step`th row. A tensor with one row is left out.
    Rows { step: usize, change: ValueChange },
    /// Replaces every element by a normal draw.
    Normal { mean: f64, deviation: f64 },
}

/// Which errors count on a family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// The whole error rule applies.
    Rounding,
    /// Bias in quantised outputs is allowed. When all values are near the largest, a rounded scale
    /// factor moves most of them the same way.
    RoundingAndBias,
    /// Only gross errors count, such as a missing epsilon, clamp or sign gives. Outputs often
    /// vanish or cancel on such extreme inputs, and then the reference's rounding says nothing of
    /// another correct kernel's.
    Gross(TinyOutput),
}

impl Family {
    /// The values that the task declares. The other entries take their defaults from this one.
    pub const OWN: Self = Self {
        name: "own",
        description: "the task's own inputs",
        applies_to: |tensor| !tensor.is_constant(),
        transform: |_| Transform::Elements(ValueChange::NONE),
        min_tensors: 1,
        on_hidden_sizes: false,
        tolerance: Tolerance::Rounding,
        hint_with_weights: None,
    };

    /// Sums no longer converge, and signs matter. It runs on hidden sizes because a lane that
    /// reads 0 past the end wins a maximum only over negative values.
    pub const CENTRED: Self = Self {
        name: "centred",
        description: "inputs centred on zero",
        transform: |tensor| tensor.centred(1.0),
        on_hidden_sizes: true,
        ..Self::OWN
    };

    /// Weights of 1 and biases of 0 matter.
    pub const RANDOMISED: Self = Self {
        name: "randomised",
        description: "inputs whose constant tensors were made random",
        applies_to: |tensor| tensor.is_constant() && !tensor.is_masked,
        transform: |tensor| Transform::Normal {
            mean: tensor.mean,
            deviation: tensor.rms.max(1.0) / 2.0,
        },
        hint_with_weights: Some(
            "a weight that starts as ones or zeros is ignored; to rename or pack one, create \
                 it with the reference's size and initial values",
        ),
        ..Self::OWN
    };

    /// A family's position here is part of its seed, so a new one goes at the end.
    pub const ALL: &[Self] = &[
        Self::OWN,
        Self::CENTRED,
        // An epsilon or a cut-off matters.
        Self {
            name: "small",
            description: "inputs centred and divided by 1,024",
            transform: |tensor| tensor.centred(1.0 / 1024.0),
            ..Self::OWN
        },
        // An unguarded `exp` overflows.
        Self {
            name: "large",
            description: "inputs centred and multiplied by 256",
            transform: |tensor| tensor.centred(256.0),
            ..Self::OWN
        },
        // A careless variance cancels.
        Self {
            name: "shifted",
            description: "inputs shifted by up to 64",
            transform: |tensor| {
                // A longer shift would round a tensor to a handful of values, even in fp32.
                let max_shift = 16384.0 * tensor.deviation();
                Transform::Elements(ValueChange::affine(1.0, max_shift.min(64.0)))
            },
            tolerance: Tolerance::RoundingAndBias,
            ..Self::OWN
        },
        // Every element must be read.
        Self {
            name: "spikes",
            description: "inputs with a few spikes of 1,000 times the usual size",
            transform: |tensor| {
                Transform::Elements(ValueChange {
                    spike: 1000.0 * tensor.rms,
                    spike_share: (4.0 / tensor.count).clamp(1.0 / 10_000.0, 0.25),
                    ..ValueChange::NONE
                })
            },
            ..Self::OWN
        },
        Self::RANDOMISED,
        // A running maximum must not start at 0, nor at -10,000.
        Self {
            name: "negative",
            description: "inputs that are all negative, by thousands",
            transform: |tensor| tensor.with_moments(-16384.0, 512.0),
            on_hidden_sizes: true,
            tolerance: Tolerance::Gross(TinyOutput::Underflow),
            ..Self::OWN
        },
        // Products of two inputs are all negative.
        Self {
            name: "opposed",
            description: "a first input that is all negative, with the others all positive",
            transform: |tensor| tensor.with_moments(if tensor.is_first { -8.0 } else { 8.0 }, 1.0),
            min_tensors: 2,
            tolerance: Tolerance::Gross(TinyOutput::Underflow),
            ..Self::OWN
        },
        // A norm or a scale needs its epsilon on rows of padding.
        Self {
            name: "zero_rows",
            description: "inputs in which every fourth row is zero",
            transform: |_| Transform::Rows {
                step: 4,
                change: ValueChange::affine(0.0, 0.0),
            },
            tolerance: Tolerance::Gross(TinyOutput::Underflow),
            ..Self::OWN
        },
        // So does one along any other axis.
        Self {
            name: "zeros",
            description: "inputs that are all zero",
            transform: |_| Transform::Elements(ValueChange::affine(0.0, 0.0)),
            tolerance: Tolerance::Gross(TinyOutput::Epsilon),
            ..Self::OWN
        },
        // Clamps and saturations are reached.
        Self {
            name: "huge",
            description: "inputs of many thousands",
            transform: |tensor| {
                let deviation = if tensor.has_fp16_range {
                    4096.0
                } else {
                    32768.0
                };
                tensor.centred(deviation / tensor.deviation())
            },
            tolerance: Tolerance::Gross(TinyOutput::Underflow),
            ..Self::OWN
        },
    ];

    pub fn is_own(&self) -> bool {
        *self == Self::OWN
    }

    /// Whether only gross errors count on it.
    pub fn is_extreme(&self) -> bool {
        matches!(self.tolerance, Tolerance::Gross(_))
    }

    /// What it adds to a case's seed, so that each family draws other values.
    pub(super) fn seed_offset(&self) -> u64 {
        let position = Self::ALL.iter().position(|family| family == self);
        (position.expect("every family is listed") as u64) << 56
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Family {}

impl Hash for Family {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl TensorStats {
    fn is_constant(&self) -> bool {
        self.rms - self.mean.abs() <= 1e-12 * self.rms
    }

    fn deviation(&self) -> f64 {
        (self.rms * self.rms - self.mean * self.mean).sqrt()
    }

    /// Subtracts the mean, and then multiplies by `scale`.
    fn centred(&self, scale: f64) -> Transform {
        Transform::Elements(ValueChange::affine(scale, -self.mean * scale))
    }

    /// Scales and shifts the tensor to this mean and deviation.
    fn with_moments(&self, mean: f64, deviation: f64) -> Transform {
        let scale = deviation / self.deviation();
        Transform::Elements(ValueChange::affine(scale, mean - self.mean * scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_verdicts_keep_their_family_names_and_seeds() {
        let stored = "own centred small large shifted spikes randomised negative opposed \
                      zero_rows zeros huge";
        for (position, name) in (0..).zip(stored.split(' ')) {
            let family = Family::ALL.iter().find(|family| family.name == name);
            assert_eq!(family.unwrap().seed_offset(), position << 56, "{name}");
        }
    }
}

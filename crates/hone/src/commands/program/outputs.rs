//! Does the script compute the same with the package as without it?

use serde::Serialize;

use super::record::{Record, Sample};

/// How many times the difference between two plain runs is still put down to chance.
const NOISE_FACTOR: f64 = 4.0;
/// A script whose own runs differ by more than this shows nothing of a kernel.
const MAX_NOISE: f64 = 0.05;

/// The outputs without the package, as far as they repeat.
pub struct Expected {
    plain: Record,
    /// How many of its sampled steps a second plain run repeated.
    repeatable: usize,
    tolerance: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Agreement {
    /// With none, the outputs are unchecked.
    pub steps_compared: usize,
    /// The largest of any tensor, relative to its norm.
    pub error: f64,
    pub tolerance: f64,
    /// The step from which the script was fed other integers, such as tokens.
    pub diverged_at: Option<usize>,
}

impl Expected {
    pub fn new(plain: Record, again: &Record, tolerance: Option<f64>) -> Self {
        let mut noise = 0.0f64;
        let mut repeatable = 0;
        for (first, second) in plain.outputs.iter().zip(&again.outputs) {
            let error = worst_error(&first.tensors, &second.tensors);
            if first.inputs != second.inputs || error > MAX_NOISE {
                break;
            }
            noise = noise.max(error);
            repeatable += 1;
        }
        let usual: f64 = match plain.precision.as_str() {
            "bfloat16" => 5e-2,
            "float16" => 1e-2,
            "float64" => 1e-8,
            _ => 1e-3,
        };
        Self {
            plain,
            repeatable,
            tolerance: tolerance.unwrap_or(usual.max(NOISE_FACTOR * noise)),
        }
    }

    /// The error says how `record` differs.
    pub fn check(&self, record: &Record) -> Result<Agreement, String> {
        let mut agreement = Agreement {
            steps_compared: 0,
            error: 0.0,
            tolerance: self.tolerance,
            diverged_at: None,
        };
        for expected in &self.plain.outputs[..self.repeatable] {
            let step = expected.step;
            let Some(found) = record.outputs.iter().find(|found| found.step == step) else {
                return Err(format!("step {step} is missing, or has other shapes"));
            };
            // Rounding can flip a near tie between tokens, and all that follows then differs.
            if found.inputs != expected.inputs {
                agreement.diverged_at = Some(step);
                break;
            }
            let error = worst_error(&expected.tensors, &found.tensors);
            if error.is_infinite() {
                return Err(format!(
                    "the outputs of step {step} differ in their shapes, NaNs or infinities"
                ));
            }
            if error > self.tolerance {
                return Err(format!(
                    "the outputs of step {step} differ by {error:.1e}, where {:.1e} is allowed",
                    self.tolerance
                ));
            }
            agreement.error = agreement.error.max(error);
            agreement.steps_compared += usize::from(!expected.tensors.is_empty());
        }
        if record.steps != self.plain.steps {
            return Err(format!(
                "the script takes {} steps, and not {}",
                record.steps, self.plain.steps
            ));
        }
        Ok(agreement)
    }
}

fn worst_error(expected: &[Sample], found: &[Sample]) -> f64 {
    if expected.len() != found.len() {
        return f64::INFINITY;
    }
    let pairs = expected.iter().zip(found);
    let errors = pairs.map(|(expected, found)| relative_error(expected, found));
    errors.fold(0.0, f64::max)
}

/// The norm of the difference, over the larger of the two norms. It is never NaN.
fn relative_error(expected: &Sample, found: &Sample) -> f64 {
    // A mask's fill value, such as a type's lowest, would hide every other value in the norm.
    let is_ordinary = |value: f64| value.abs() < 1e30;
    if expected.shape != found.shape {
        return f64::INFINITY;
    }
    let mut difference = 0.0f64;
    let mut norms = [0.0f64; 2];
    for (expected, found) in expected.bits.iter().zip(&found.bits) {
        let [expected, found] = [expected, found].map(|bits| f64::from_bits(*bits as u64));
        if is_ordinary(expected) && is_ordinary(found) {
            difference = difference.hypot(expected - found);
            norms = [norms[0].hypot(expected), norms[1].hypot(found)];
        } else if expected != found && !(expected.is_nan() && found.is_nan()) {
            return f64::INFINITY;
        }
    }
    difference / norms[0].max(norms[1]).max(f64::MIN_POSITIVE)
}

#[cfg(test)]
pub mod tests {
    use super::super::record::StepOutput;
    use super::*;

    /// Each step has its integer inputs' digest, and one output.
    pub fn record(steps: &[(&str, &[f64])]) -> Record {
        let output = |(step, (inputs, values)): (usize, &(&str, &[f64]))| StepOutput {
            step,
            inputs: (*inputs).into(),
            tensors: vec![Sample {
                shape: vec![values.len() as u64],
                bits: values.iter().map(|it| it.to_bits() as i64).collect(),
            }],
        };
        Record {
            steps: steps.len(),
            outputs: steps.iter().enumerate().map(output).collect(),
            ..Record::default()
        }
    }

    #[test]
    fn rounding_passes_but_a_wrong_value_a_nan_or_another_shape_does_not() {
        let plain = record(&[("", &[3.0, 4.0, f64::NEG_INFINITY, -3e38])]);
        let expected = Expected::new(plain.clone(), &plain, None);
        let passes = |values: &[f64]| expected.check(&record(&[("", values)])).is_ok();
        assert!(passes(&[3.001, 4.0, f64::NEG_INFINITY, -3e38]));
        assert!(!passes(&[3.1, 4.0, f64::NEG_INFINITY, -3e38]));
        assert!(!passes(&[f64::NAN, 4.0, f64::NEG_INFINITY, -3e38]));
        assert!(!passes(&[3.0, 4.0, 0.0, -3e38]));
        assert!(!passes(&[3.0, 4.0]));
    }

    #[test]
    fn steps_after_a_flipped_token_are_not_compared_but_their_number_is() {
        let plain = record(&[("a", &[1.0]), ("b", &[2.0])]);
        let expected = Expected::new(plain.clone(), &plain, None);
        let mut flipped = record(&[("a", &[1.0]), ("c", &[9.0])]);
        let agreement = expected.check(&flipped).unwrap();
        assert_eq!(agreement.steps_compared, 1);
        assert_eq!(agreement.diverged_at, Some(1));
        flipped.steps += 1;
        assert!(expected.check(&flipped).is_err());
    }

    #[test]
    fn a_scripts_own_noise_widens_the_tolerance_until_nothing_can_be_told() {
        let of = |value: f64| record(&[("", &[value])]);
        let noisy = Expected::new(of(1.0), &of(1.01), None);
        assert!(noisy.check(&of(1.02)).is_ok());
        assert!(noisy.check(&of(1.2)).is_err());
        let random = Expected::new(of(1.0), &of(2.0), None);
        assert_eq!(random.check(&of(1.0)).unwrap().steps_compared, 0);
    }
}

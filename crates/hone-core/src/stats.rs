//! Robust estimates from noisy timings.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share cut from each end. Interruptions spoil a few samples by a lot, and would drag a mean.
pub(crate) const TRIM: f64 = 0.2;

/// A location, and how well it is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub standard_error: f64,
    pub degrees_of_freedom: f64,
}

impl Estimate {
    /// The trimmed mean, with Yuen's standard error. Needs two samples or more.
    pub fn trimmed(samples: impl IntoIterator<Item = f64>) -> Self {
        let sorted = sorted(samples);
        let cut = (sorted.len() as f64 * TRIM) as usize;
        let kept = &sorted[cut..sorted.len() - cut];
        let winsorised: Vec<f64> = sorted
            .iter()
            .map(|x| x.clamp(kept[0], kept[kept.len() - 1]))
            .collect();
        let centre = mean(&winsorised);
        let squares: f64 = winsorised.iter().map(|x| (x - centre).powi(2)).sum();
        let count = kept.len() as f64;
        Self {
            value: mean(kept),
            standard_error: (squares / (count * (count - 1.0))).sqrt(),
            degrees_of_freedom: count - 1.0,
        }
    }

    /// An estimate of `value`, whose error is that of the sum of independent `parts` times their
    /// factors.
    pub fn combined(value: f64, parts: &[(f64, Self)]) -> Self {
        let variance = |(factor, part): &(f64, Self)| (factor * part.standard_error).powi(2);
        let total: f64 = parts.iter().map(variance).sum();
        // Welch and Satterthwaite's approximation.
        let spread: f64 = parts
            .iter()
            .map(|part| (variance(part) / total).powi(2) / part.1.degrees_of_freedom)
            .sum();
        let degrees_of_freedom = if spread > 0.0 { 1.0 / spread } else { 1.0 };
        Self {
            value,
            standard_error: total.sqrt(),
            degrees_of_freedom,
        }
    }

    /// Half the width of the interval that misses the true value with probability `risk`.
    pub fn margin(self, risk: f64) -> f64 {
        let student = StudentsT::new(0.0, 1.0, self.degrees_of_freedom.max(1.0))
            .expect("the parameters are positive");
        student.inverse_cdf(1.0 - risk / 2.0) * self.standard_error
    }
}

/// Needs one sample or more.
pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let sorted = sorted(samples);
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

fn sorted(samples: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut samples: Vec<f64> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples
}

fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trimmed_mean_matches_one_worked_by_hand() {
        let estimate = Estimate::trimmed([1.0, 2.0, 3.0, 4.0, 100.0]);
        // Winsorised: 2 2 3 4 4, whose squares about 3 sum to 4; three samples are kept.
        assert_eq!(
            estimate,
            Estimate {
                value: 3.0,
                standard_error: (4.0f64 / 6.0).sqrt(),
                degrees_of_freedom: 2.0
            }
        );
        assert!((estimate.margin(0.05) / estimate.standard_error - 4.303).abs() < 1e-3);
        assert_eq!(median([4.0, 1.0, 2.0, 3.0]), 2.5);
    }
}

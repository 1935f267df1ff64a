//! Robust estimates from noisy timings.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The share of the samples that is cut from each end. Interruptions make a few samples far too
/// long, which would drag a plain mean.
pub(crate) const TRIM: f64 = 0.2;

/// An estimate of a mean, and how well it is known.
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
        let mut inverse = 0.0;
        for part @ (_, estimate) in parts {
            inverse += (variance(part) / total).powi(2) / estimate.degrees_of_freedom;
        }
        // With no variance at all, `inverse` is NaN.
        let degrees_of_freedom = if inverse > 0.0 { 1.0 / inverse } else { 1.0 };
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
    }

    #[test]
    fn independent_errors_add_in_quadrature_and_pool_their_degrees_of_freedom() {
        let part = Estimate {
            value: 0.0,
            standard_error: 2.0,
            degrees_of_freedom: 5.0,
        };
        let sum = Estimate::combined(1.0, &[(0.5, part); 4]);
        assert_eq!(sum.standard_error, 2.0);
        assert!((sum.degrees_of_freedom - 20.0).abs() < 1e-12);
    }

    #[test]
    fn samples_with_no_noise_have_no_margin() {
        let exact = Estimate::trimmed([3.0; 12]);
        assert_eq!(Estimate::combined(3.0, &[(1.0, exact)]).margin(0.001), 0.0);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median([4.0, 1.0, 2.0, 3.0]), 2.5);
        assert_eq!(median([4.0, 1.0, 2.0]), 2.0);
    }
}

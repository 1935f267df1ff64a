//! The error rule: a candidate's error against float64, measured in noise floors.
//!
//! There is no fixed tolerance. Each block of an output gets a noise floor, which is the error that
//! ordinary rounding causes there. So the rule is as strict on outputs near 1e-9 as on outputs
//! near 1. An output's *score* is its worst error divided by the noise floor.

use crate::ties::BrokenInvariant;
use crate::{Dtype, Precision};

/// The number of elements in a block.
pub const BLOCK: usize = 1024;

/// The largest of a block's errors is about this many times their RMS.
pub const PEAK_TO_RMS: f64 = 3.0;

/// The largest of a block's errors varies more than their RMS does, so the limit on a single
/// element is this many times looser than the limit on the block.
const ELEMENT_SLACK: f64 = 2.0;

/// The highest passing score for fp32 and fp64, and for narrower types.
const WIDE_LIMIT: f64 = 16.0;
const NARROW_LIMIT: f64 = 4.0;

/// How one block of a tensor differs from another, as a device sums it up. Mirrored in `ops.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct BlockDiff {
    pub sum: f64,
    /// The sum, with a difference counted as positive when it points away from zero.
    pub sum_outwards: f64,
    pub sum_of_squares: f64,
    pub largest: f64,
    /// Where in the block `largest` is.
    pub largest_at: u32,
    /// Elements whose difference is not a number: unequal bits, or NaN or infinity on one side.
    pub mismatches: u32,
    pub first_mismatch: u32,
    /// The mismatches that still hold poison.
    pub unwritten: u32,
}

/// The elements of a whole tensor that do not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MismatchedElements {
    pub count: usize,
    /// How many of them still hold poison.
    pub unwritten: usize,
    pub first: usize,
}

impl MismatchedElements {
    pub fn among(blocks: &[BlockDiff]) -> Option<Self> {
        let block = blocks.iter().position(|block| block.mismatches > 0)?;
        Some(Self {
            count: blocks.iter().map(|block| block.mismatches as usize).sum(),
            unwritten: blocks.iter().map(|block| block.unwritten as usize).sum(),
            first: block * BLOCK + blocks[block].first_mismatch as usize,
        })
    }
}

/// How an output breaks the error rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    Mismatched(MismatchedElements),
    /// Its score is over the limit. `index` is the worst element of the worst block.
    Inaccurate {
        score: f64,
        index: usize,
    },
    /// Its quantised values err mostly in one direction.
    Biased,
    /// Each element is right for some way of breaking ties, but no one way gives them all.
    Inconsistent(BrokenInvariant),
}

/// How an output's elements are compared with the float64 truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Criterion {
    /// By their distance from it.
    Real,
    /// By how far beyond one rounding they are from it, and without bias. With so few bits, a
    /// multiple of the rounding itself would excuse almost anything.
    Fp8,
    /// For bytes quantised from narrow floats, whose rounding moves many of them by a step: by
    /// their distance, which may be one step at most, and without bias.
    Codes,
    /// They must equal one of the answers that the reference gives within rounding of the inputs.
    Exact,
}

impl Criterion {
    pub fn of(output: Dtype, precision: Precision) -> Self {
        match output {
            Dtype::Fp8E4m3 | Dtype::Fp8E5m2 => Self::Fp8,
            _ if output.is_float() => Self::Real,
            Dtype::I8 | Dtype::U8 if precision > Precision::Fp32 => Self::Codes,
            _ => Self::Exact,
        }
    }

    /// How many half ulps of the output's dtype one rounding of the truth counts for.
    pub fn half_ulps_per_rounding(self, output: Dtype, precision: Precision) -> f64 {
        let mut roundoff = precision.unit_roundoff();
        if precision == Precision::Tf32 {
            // Tensor cores truncate to tf32, which is out by twice as much as rounding is.
            roundoff *= 2.0;
        }
        match (self, output.precision()) {
            (Self::Real, Some(own)) if precision == Precision::Tf32 => {
                (roundoff / own.unit_roundoff()).max(1.0)
            }
            (Self::Fp8, _) if output == Dtype::Fp8E4m3 => roundoff * 16.0,
            (Self::Fp8, _) => roundoff * 8.0,
            _ => 1.0,
        }
    }
}

/// The highest score that passes. Wide types need more room, since their error comes from many
/// roundings in an order that a kernel is free to choose. A narrow type's comes mostly from its
/// last rounding.
pub fn limit(precision: Precision, output: Dtype) -> f64 {
    let is_wide = |precision| precision <= Precision::Fp32;
    if is_wide(precision) && (output.is_quantised() || output.precision().is_some_and(is_wide)) {
        WIDE_LIMIT
    } else {
        NARROW_LIMIT
    }
}

/// The highest score that can be excused, by a long sum or by a baseline with half that score. A
/// kernel that computes in a narrower type scores far above it.
pub fn excusable_limit(limit: f64) -> f64 {
    if limit == WIDE_LIMIT {
        16.0 * limit
    } else {
        limit
    }
}

/// How many terms a sum must have for adding them one by one to explain an error of so many
/// `roundings` of the result.
pub fn terms_to_explain(roundings: f64) -> f64 {
    // The standard deviation of a sum of n like terms is up to 0.26 √n unit roundoffs, and one
    // rounding of a result that is just under a power of two is 0.29 of them.
    const DEVIATION: f64 = 0.9;
    // A verdict sees the worst of millions of sums, and any one of them may scale a whole block.
    const DEVIATIONS: f64 = 6.0;
    // A narrower type is out by thousands of roundings, and must never pass for a long sum.
    const MAX_ROUNDINGS: f64 = 640.0;
    if roundings > MAX_ROUNDINGS {
        f64::INFINITY
    } else {
        (roundings / (DEVIATION * DEVIATIONS)).powi(2)
    }
}

/// Whether quantised values were truncated instead of rounded.
///
/// `steps` counts each value that is above the nearest as 1, and each below as -1. Truncation
/// moves half of them one way, so their mean is 0.71 of their RMS. A scale factor that was rounded
/// causes a bias too, but of 0.5 at most.
pub fn is_biased(steps: &[BlockDiff], elements: usize) -> bool {
    let mean = |part: fn(&BlockDiff) -> f64| steps.iter().map(part).sum::<f64>() / elements as f64;
    let upwards = mean(|block| block.sum);
    let outwards = mean(|block| block.sum_outwards);
    let rms = mean(|block| block.sum_of_squares).sqrt();
    let bias = ratio(upwards.abs().max(outwards.abs()), rms);
    bias > 0.55 + 4.0 / (elements as f64).sqrt()
}

/// Three estimates of the rounding error in each block of one output.
#[derive(Clone, Copy)]
pub struct NoiseEstimates<'a> {
    /// The reference's error when it runs at the task's precision.
    pub at_task_precision: &'a [BlockDiff],
    /// How far the truth moves when the inputs move by a rounding error.
    pub from_perturbation: &'a [BlockDiff],
    /// The bound on one rounding of the truth.
    pub half_ulps: &'a [BlockDiff],
    /// See [`Criterion::half_ulps_per_rounding`].
    pub half_ulps_per_rounding: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct NoiseFloor {
    rms: f64,
    largest: f64,
}

/// The error that ordinary rounding causes in each block of one output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoiseFloors {
    elements: usize,
    blocks: Vec<NoiseFloor>,
}

impl NoiseFloors {
    /// Takes the largest of the three estimates in each block.
    pub fn new(elements: usize, estimates: NoiseEstimates) -> Self {
        let times = estimates.half_ulps_per_rounding;
        let of_block = |block: usize| {
            let own = &estimates.at_task_precision[block];
            let perturbed = &estimates.from_perturbation[block];
            let half_ulps = &estimates.half_ulps[block];
            let rms = |diff| block_rms(diff, block, elements);
            // A rounding error is uniform within half an ulp, so its RMS is that over √3.
            let rounding = times * rms(half_ulps) / 3f64.sqrt();
            NoiseFloor {
                rms: rms(own).max(rms(perturbed)).max(rounding),
                largest: own
                    .largest
                    .max(perturbed.largest)
                    .max(times * half_ulps.largest),
            }
        };
        let blocks = (0..elements.div_ceil(BLOCK)).map(of_block).collect();
        let mut floors = Self { elements, blocks };
        // A block that happened to come out exact must not hold a kernel to exactness.
        floors.raise(NoiseFloor {
            rms: floors.typical(),
            largest: floors.rms_over_blocks(|block| block.largest),
        });
        floors
    }

    /// Adjusts the floors for [`Criterion::Codes`] held to `limit`. Any element may then be one
    /// step out, and none further than rounding moved an element of its block.
    pub fn allow_one_step(&mut self, limit: f64) {
        for (block, floor) in self.blocks.iter_mut().enumerate() {
            let one_step = 1.0 / (block_len(block, self.elements) as f64).sqrt();
            floor.rms = floor.rms.max(one_step);
            floor.largest = floor.largest.max(1.0) / (limit * ELEMENT_SLACK);
        }
    }

    /// Raises every floor to an RMS of `rms` at least.
    pub fn raise_to(&mut self, rms: f64) {
        self.raise(NoiseFloor {
            rms,
            largest: PEAK_TO_RMS * rms,
        });
    }

    fn raise(&mut self, min: NoiseFloor) {
        for floor in &mut self.blocks {
            floor.rms = floor.rms.max(min.rms);
            floor.largest = floor.largest.max(min.largest);
        }
    }

    /// The RMS of the rounding error in the block of the element at `index`.
    pub fn rms_at(&self, index: usize) -> f64 {
        self.blocks[index / BLOCK].rms
    }

    /// The largest rounding error of any element.
    pub fn largest(&self) -> f64 {
        self.blocks
            .iter()
            .map(|block| block.largest)
            .fold(0.0, f64::max)
    }

    /// How far the element at `index` may be from the truth before a message points at it.
    pub fn tolerance(&self, index: usize, limit: f64) -> f64 {
        let NoiseFloor { rms, largest } = self.blocks[index / BLOCK];
        (limit * rms).max(largest)
    }

    /// The RMS of the rounding error over all blocks.
    pub fn typical(&self) -> f64 {
        self.rms_over_blocks(|block| block.rms)
    }

    fn rms_over_blocks(&self, part: fn(&NoiseFloor) -> f64) -> f64 {
        let squares: f64 = self.blocks.iter().map(|block| part(block).powi(2)).sum();
        (squares / self.blocks.len().max(1) as f64).sqrt()
    }

    /// The score of an output that differs from the truth by `error`, if it is within `limit`.
    pub fn score(&self, error: &[BlockDiff], limit: f64) -> Result<f64, Violation> {
        if let Some(mismatched) = MismatchedElements::among(error) {
            return Err(Violation::Mismatched(mismatched));
        }
        let mut score = 0.0;
        let mut index = 0;
        for (block, (diff, floor)) in error.iter().zip(&self.blocks).enumerate() {
            let of_block = ratio(block_rms(diff, block, self.elements), floor.rms);
            let of_element = ratio(diff.largest, floor.largest * ELEMENT_SLACK);
            let worse = of_block.max(of_element);
            if worse >= score {
                score = worse;
                index = block * BLOCK + diff.largest_at as usize;
            }
        }
        if score > limit {
            return Err(Violation::Inaccurate { score, index });
        }
        Ok(score)
    }
}

/// What it means when extreme inputs make an output far smaller than the task's own inputs do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TinyOutput {
    /// It has underflowed, so its error is judged by its usual size.
    Underflow,
    /// It comes from an epsilon in the reference, which a kernel must have too, however small.
    Epsilon,
}

/// Whether an output whose truth has this `rms` is no more than its typical noise floor, `noise`.
pub fn is_lost_in_noise(rms: f64, noise: f64) -> bool {
    rms <= WIDE_LIMIT * noise
}

/// The noise floor that lets all but gross errors pass: a thousandth of the output's size.
///
/// `rms` is the size of its truth and `noise` its typical noise floor. `usual_rms` is its size on
/// ordinary inputs, which stands in where it has vanished.
pub fn gross_floor(rms: f64, noise: f64, usual_rms: f64, tiny: TinyOutput) -> f64 {
    const SHARE: f64 = 1.0 / 1024.0;
    let has_underflowed = tiny == TinyOutput::Underflow && rms < SHARE * usual_rms;
    if is_lost_in_noise(rms, noise) || has_underflowed {
        SHARE * rms.max(usual_rms)
    } else {
        SHARE * rms
    }
}

/// The RMS of a whole tensor's differences.
pub fn total_rms(diffs: &[BlockDiff], elements: usize) -> f64 {
    let squares: f64 = diffs.iter().map(|block| block.sum_of_squares).sum();
    (squares / elements.max(1) as f64).sqrt()
}

/// How many of a tensor's `elements` are in one of its blocks.
pub fn block_len(block: usize, elements: usize) -> usize {
    BLOCK.min(elements - block * BLOCK)
}

fn block_rms(diff: &BlockDiff, block: usize, elements: usize) -> f64 {
    (diff.sum_of_squares / block_len(block, elements) as f64).sqrt()
}

/// The result is finite, so that it survives JSON. A NaN counts against the kernel.
fn ratio(error: f64, noise_floor: f64) -> f64 {
    if error == 0.0 {
        0.0
    } else {
        (error / noise_floor).min(f64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn diffs(errors: &[f64]) -> Vec<BlockDiff> {
        let summed = |block: &[f64]| {
            let sizes = block.iter().map(|error| error.abs()).enumerate();
            let (at, largest) = sizes.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            BlockDiff {
                sum: block.iter().sum(),
                sum_of_squares: block.iter().map(|error| error * error).sum(),
                largest,
                largest_at: at as u32,
                ..BlockDiff::default()
            }
        };
        errors.chunks(BLOCK).map(summed).collect()
    }

    fn noise_floors(noise: &[f64]) -> NoiseFloors {
        let none = diffs(&vec![0.0; noise.len()]);
        let estimates = NoiseEstimates {
            at_task_precision: &diffs(noise),
            from_perturbation: &none,
            half_ulps: &none,
            half_ulps_per_rounding: 1.0,
        };
        NoiseFloors::new(noise.len(), estimates)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_rule_has_no_scale(noise in vec(0.1..1.0f64, 1..4000), exponent in -100..100) {
            let scale = 2f64.powi(exponent);
            let times = |factor: f64| Vec::from_iter(noise.iter().map(|e| e * factor * scale));
            let floors = noise_floors(&times(1.0));
            prop_assert!(floors.score(&diffs(&times(3.9)), 4.0).is_ok());
            prop_assert!(floors.score(&diffs(&times(4.1)), 4.0).is_err());
        }

        #[test]
        fn a_larger_error_never_scores_lower(pairs in vec((0.1..1.0f64, 1.0..9.0f64), 1..4000)) {
            let noise = Vec::from_iter(pairs.iter().map(|(error, _)| *error));
            let grown = Vec::from_iter(pairs.iter().map(|(error, factor)| error * factor));
            let score = |error| noise_floors(&noise).score(&diffs(error), f64::MAX).unwrap();
            prop_assert!(score(&noise) <= 1.0 && score(&noise) <= score(&grown));
        }

        #[test]
        fn truncating_is_biased_and_rounding_is_not(values in vec(0.0..100.0f64, 2000..4000)) {
            let shows_bias = |quantise: fn(f64) -> f64| {
                let steps = values.iter().map(|&x| quantise(x) - (x * 1.001).round());
                is_biased(&diffs(&Vec::from_iter(steps)), values.len())
            };
            prop_assert!(!shows_bias(f64::round) && shows_bias(f64::floor));
        }

        #[test]
        fn the_worst_of_many_serial_sums_is_explained(terms in vec(0.3f32..1.0, 2000)) {
            const LENGTH: usize = 256;
            let one_rounding = Precision::Fp32.unit_roundoff() / 2.0 / 3f64.sqrt();
            let roundings = |terms: &[f32]| {
                let truth: f64 = terms.iter().copied().map(f64::from).sum();
                (f64::from(terms.iter().sum::<f32>()) / truth - 1.0).abs() / one_rounding
            };
            let needed = terms_to_explain(terms.windows(LENGTH).map(roundings).fold(0.0, f64::max));
            prop_assert!((LENGTH as f64 / 30.0..=LENGTH as f64).contains(&needed), "{needed}");
        }

        #[test]
        fn one_bad_element_cannot_hide(noise in vec(0.5..1.0, 2048..4000), at in 0usize..2048) {
            let mut error = noise.clone();
            error[at] = 9.0;
            let found = noise_floors(&noise).score(&diffs(&error), 4.0);
            let points_at_it =
                matches!(found, Err(Violation::Inaccurate { index, .. }) if index == at);
            prop_assert!(points_at_it, "{found:?}");
        }
    }

    #[test]
    fn an_exact_block_borrows_the_noise_floor_of_the_others() {
        let floors = noise_floors(&[[1.0; BLOCK], [0.0; BLOCK]].concat());
        assert!(floors.score(&diffs(&[1.0; 2 * BLOCK]), 4.0).is_ok());
    }

    #[test]
    fn the_largest_estimate_sets_the_noise_floor() {
        let ones = diffs(&[1.0; 8]);
        let floor = |from_perturbation: &[BlockDiff], half_ulps_per_rounding| {
            let estimates = NoiseEstimates {
                at_task_precision: &ones,
                from_perturbation,
                half_ulps: &ones,
                half_ulps_per_rounding,
            };
            NoiseFloors::new(8, estimates).typical()
        };
        assert_eq!(floor(&ones, 1.0), 1.0);
        assert_eq!(floor(&diffs(&[2.0; 8]), 1.0), 2.0);
        assert!((floor(&ones, 3.0) - 3f64.sqrt()).abs() < 1e-12);
    }

    #[test]
    fn a_quantised_value_may_be_one_step_out_but_not_two() {
        let mut floors = noise_floors(&[0.0; BLOCK]);
        floors.allow_one_step(4.0);
        let out_by = |steps| {
            let mut error = [0.0; BLOCK];
            error[7] = steps;
            floors.score(&diffs(&error), 4.0)
        };
        assert!(out_by(1.0).is_ok());
        assert!(out_by(2.0).is_err());
    }

    #[test]
    fn only_wide_types_get_the_wide_limit_or_any_excuse() {
        assert_eq!(limit(Precision::Fp32, Dtype::Fp32), 16.0);
        assert_eq!(limit(Precision::Fp32, Dtype::Bf16), 4.0);
        assert_eq!(limit(Precision::Tf32, Dtype::Fp32), 4.0);
        assert_eq!(excusable_limit(16.0), 256.0);
        assert_eq!(excusable_limit(4.0), 4.0);
        assert_eq!(terms_to_explain(1000.0), f64::INFINITY);
    }

    #[test]
    fn an_epsilon_keeps_its_own_size_and_an_underflow_takes_the_usual_one() {
        let size = |rms, noise, tiny| 1024.0 * gross_floor(rms, noise, 1.0, tiny);
        assert_eq!(size(1e-12, 1e-19, TinyOutput::Epsilon), 1e-12);
        assert_eq!(size(0.0, 0.0, TinyOutput::Epsilon), 1.0);
        assert_eq!(size(1e-12, 1e-19, TinyOutput::Underflow), 1.0);
        assert_eq!(size(0.5, 1e-7, TinyOutput::Underflow), 0.5);
    }

    #[test]
    fn a_nan_is_never_outweighed() {
        let mut error = diffs(&[0.0; 2 * BLOCK]);
        error[1].mismatches = 1;
        error[1].first_mismatch = 5;
        let expected = MismatchedElements {
            count: 1,
            unwritten: 0,
            first: BLOCK + 5,
        };
        let floors = noise_floors(&[1.0; 2 * BLOCK]);
        assert_eq!(
            floors.score(&error, 4.0),
            Err(Violation::Mismatched(expected))
        );
    }
}

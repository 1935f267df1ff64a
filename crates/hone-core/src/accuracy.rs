//! The error rule: a candidate's error against float64, measured in noise floors.
//!
//! There is no fixed tolerance. Each block of an output gets a noise floor from what honest
//! rounding does to it, so the rule is as strict on outputs near 1e-9 as on outputs near 1.

use crate::{Dtype, Family, Precision};

/// Elements to a block.
pub const BLOCK: usize = 1024;

/// One element may be this many times further out than the limit lets a block's RMS be, each
/// measured against its own kind of noise floor: the largest of a thousand errors varies more than
/// their RMS.
const ELEMENT_SLACK: f64 = 2.0;

const WIDE_LIMIT: f64 = 16.0;

/// How one block of a tensor differs from another, as a device sums it up. Mirrored in `ops.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct BlockDiff {
    pub sum: f64,
    /// With each difference counted away from zero.
    pub sum_outwards: f64,
    pub sum_of_squares: f64,
    pub largest: f64,
    /// Where in the block `largest` is.
    pub largest_at: u32,
    /// Elements with no distance between them: unequal integers, or NaN or infinity on one side.
    pub mismatches: u32,
    pub first_mismatch: u32,
    /// The mismatches that still hold poison.
    pub unwritten: u32,
}

/// The elements of a whole tensor that do not match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatches {
    pub count: usize,
    pub unwritten: usize,
    pub first: usize,
}

impl Mismatches {
    pub fn among(blocks: &[BlockDiff]) -> Option<Self> {
        let block = blocks.iter().position(|block| block.mismatches > 0)?;
        Some(Self {
            count: blocks.iter().map(|block| block.mismatches as usize).sum(),
            unwritten: blocks.iter().map(|block| block.unwritten as usize).sum(),
            first: block * BLOCK + blocks[block].first_mismatch as usize,
        })
    }
}

/// Why an output is wrong.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Miss {
    Mismatched(Mismatches),
    /// `index` is the worst element of the worst block.
    Inaccurate {
        score: f64,
        index: usize,
    },
    /// Its codes lean one way.
    Biased,
    /// Each element is right in some answer to a tie, but together they are no answer.
    Inconsistent(crate::ties::Breach),
}

/// How an output's elements are held to the truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standard {
    /// By their distance from it.
    Real,
    /// By how far beyond one rounding they are from it, and without bias. With so few bits, a
    /// multiple of the rounding itself would excuse almost anything.
    Fp8,
    /// Bytes quantised from narrow floats, whose rounding moves many of them by a step: by their
    /// distance, one step at most, and without bias.
    Codes,
    /// As one of the answers that the reference gives within rounding of these inputs.
    Exact,
}

impl Standard {
    pub fn of(output: Dtype, precision: Precision) -> Self {
        match output {
            Dtype::Fp8E4m3 | Dtype::Fp8E5m2 => Self::Fp8,
            _ if output.is_float() => Self::Real,
            Dtype::I8 | Dtype::U8 if precision > Precision::Fp32 => Self::Codes,
            _ => Self::Exact,
        }
    }

    /// What one rounding of the truth counts for, in half ulps of the output's dtype.
    pub fn rounding(self, output: Dtype, precision: Precision) -> f64 {
        // Tensor cores truncate to tf32, which is out by twice as much as rounding is.
        let allowed = precision.unit_roundoff()
            * if precision == Precision::Tf32 {
                2.0
            } else {
                1.0
            };
        match (self, output.precision()) {
            (Self::Real, Some(own)) if precision == Precision::Tf32 => {
                (allowed / own.unit_roundoff()).max(1.0)
            }
            (Self::Fp8, _) => allowed * if output == Dtype::Fp8E4m3 { 16.0 } else { 8.0 },
            _ => 1.0,
        }
    }
}

/// The highest score that passes. Wide types need more room, since their error is that of many
/// roundings in an order that a kernel is free to choose; a narrow type's is mostly its last one.
pub fn limit(precision: Precision, output: Dtype) -> f64 {
    let wide = |precision| precision <= Precision::Fp32;
    if wide(precision) && (output.is_quantised() || output.precision().is_some_and(wide)) {
        WIDE_LIMIT
    } else {
        4.0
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
    // Whatever the length, so that a narrower type, at thousands, is never taken for a long sum.
    const MAX_ROUNDINGS: f64 = 640.0;
    if roundings > MAX_ROUNDINGS {
        f64::INFINITY
    } else {
        (roundings / (DEVIATION * DEVIATIONS)).powi(2)
    }
}

/// The highest score that a long sum, or a baseline with half as much, can excuse. A narrower type
/// is far above it.
pub fn outer_limit(limit: f64) -> f64 {
    if limit == WIDE_LIMIT {
        16.0 * limit
    } else {
        limit
    }
}

/// `error` counts each code that is above the nearest as 1, and each below as -1. A quantiser that
/// truncates moves half of them one way, so their mean is 0.71 of their RMS. A scale that was
/// rounded leans too, by up to 0.5.
pub fn bias(error: &[BlockDiff], elements: usize) -> Option<Miss> {
    let total = |part: fn(&BlockDiff) -> f64| error.iter().map(part).sum::<f64>() / elements as f64;
    let lean = total(|block| block.sum)
        .abs()
        .max(total(|block| block.sum_outwards).abs());
    let share = ratio(lean, total(|block| block.sum_of_squares).sqrt());
    (share > 0.55 + 4.0 / (elements as f64).sqrt()).then_some(Miss::Biased)
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct NoiseFloor {
    rms: f64,
    largest: f64,
}

/// What honest rounding does to each block of one output.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoiseFloors {
    elements: usize,
    blocks: Vec<NoiseFloor>,
}

impl NoiseFloors {
    /// Takes, for each block, the largest of three departures from the truth: the reference's at
    /// the task's `own` precision, the `placebo`'s, whose inputs moved by a rounding error, and
    /// `half_ulps`, the bound on one rounding of the truth, which counts `times` over.
    pub fn new(elements: usize, [own, placebo, half_ulps]: [&[BlockDiff]; 3], times: f64) -> Self {
        let measure = |block: usize| {
            let rms = |diffs: &[BlockDiff]| rms(&diffs[block], block, elements);
            // A rounding error is uniform within half an ulp, so its RMS is that over the root of
            // 3.
            let rounding = times * rms(half_ulps) / 3f64.sqrt();
            NoiseFloor {
                rms: rms(own).max(rms(placebo)).max(rounding),
                largest: own[block]
                    .largest
                    .max(placebo[block].largest)
                    .max(times * half_ulps[block].largest),
            }
        };
        let mut blocks: Vec<NoiseFloor> = (0..elements.div_ceil(BLOCK)).map(measure).collect();
        // A block that happened to come out exact must not hold a kernel to exactness.
        let floor = |part: fn(&NoiseFloor) -> f64| {
            (blocks.iter().map(|block| part(block).powi(2)).sum::<f64>() / blocks.len() as f64)
                .sqrt()
        };
        let (least_rms, least_largest) = (floor(|block| block.rms), floor(|block| block.largest));
        for block in &mut blocks {
            *block = NoiseFloor {
                rms: block.rms.max(least_rms),
                largest: block.largest.max(least_largest),
            };
        }
        Self { elements, blocks }
    }

    /// For [`Standard::Codes`] held to `limit`: any element may be a step out, and none further
    /// than honest rounding took one in its block.
    #[must_use]
    pub fn in_steps(mut self, limit: f64) -> Self {
        for (block, noise_floor) in self.blocks.iter_mut().enumerate() {
            let one_step = 1.0 / (BLOCK.min(self.elements - block * BLOCK) as f64).sqrt();
            let largest = noise_floor.largest.max(1.0) / (limit * ELEMENT_SLACK);
            *noise_floor = NoiseFloor {
                rms: noise_floor.rms.max(one_step),
                largest,
            };
        }
        self
    }

    /// With none under `floor`.
    #[must_use]
    pub fn at_least(mut self, floor: f64) -> Self {
        for noise_floor in &mut self.blocks {
            // The largest of a thousand errors is about three times their RMS.
            *noise_floor = NoiseFloor {
                rms: noise_floor.rms.max(floor),
                largest: noise_floor.largest.max(3.0 * floor),
            };
        }
        self
    }

    /// The RMS of honest rounding in the block of the element at `index`.
    pub fn rms_at(&self, index: usize) -> f64 {
        self.blocks[index / BLOCK].rms
    }

    /// The largest error that honest rounding gave any element.
    pub fn largest(&self) -> f64 {
        self.blocks
            .iter()
            .map(|block| block.largest)
            .fold(0.0, f64::max)
    }

    /// How far from the truth an element may be, and still be nothing to point at.
    pub fn tolerance(&self, index: usize, limit: f64) -> f64 {
        let NoiseFloor { rms, largest } = self.blocks[index / BLOCK];
        (limit * rms).max(largest)
    }

    /// The RMS of them all.
    pub fn typical(&self) -> f64 {
        (self
            .blocks
            .iter()
            .map(|block| block.rms.powi(2))
            .sum::<f64>()
            / self.blocks.len().max(1) as f64)
            .sqrt()
    }

    /// The score of an output whose departure from the truth is `error`, if that is within `limit`.
    pub fn assess(&self, error: &[BlockDiff], limit: f64) -> Result<f64, Miss> {
        if let Some(mismatches) = Mismatches::among(error) {
            return Err(Miss::Mismatched(mismatches));
        }
        let scores =
            error
                .iter()
                .zip(&self.blocks)
                .enumerate()
                .map(|(block, (diff, noise_floor))| {
                    let of_block = ratio(rms(diff, block, self.elements), noise_floor.rms);
                    let of_element = ratio(diff.largest, noise_floor.largest * ELEMENT_SLACK);
                    (
                        of_block.max(of_element),
                        block * BLOCK + diff.largest_at as usize,
                    )
                });
        match scores.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, index)) if score > limit => Err(Miss::Inaccurate { score, index }),
            worst => Ok(worst.map_or(0.0, |(score, _)| score)),
        }
    }
}

/// The least noise floor on an [extreme family](Family::is_extreme): a thousandth of the output's
/// size.
///
/// `size` is the RMS of its truth, `noise` its typical noise floor, and `usual_size` its RMS on the
/// task's own inputs, which stands in where it has vanished. What is left on zeros is a floor of
/// the reference's, and counts however small it is.
pub fn gross_floor(family: Family, size: f64, noise: f64, usual_size: f64) -> f64 {
    const SHARE: f64 = 1.0 / 1024.0;
    let is_lost_in_noise = size <= WIDE_LIMIT * noise;
    let has_underflowed = family != Family::Zeros && size < SHARE * usual_size;
    SHARE
        * if is_lost_in_noise || has_underflowed {
            size.max(usual_size)
        } else {
            size
        }
}

/// Of a whole tensor's differences.
pub fn total_rms(diffs: &[BlockDiff], elements: usize) -> f64 {
    (diffs.iter().map(|block| block.sum_of_squares).sum::<f64>() / elements.max(1) as f64).sqrt()
}

fn rms(diff: &BlockDiff, block: usize, elements: usize) -> f64 {
    (diff.sum_of_squares / BLOCK.min(elements - block * BLOCK) as f64).sqrt()
}

/// Finite, so that it survives JSON; and a ratio that cannot be told counts against the kernel.
fn ratio(error: f64, noise_floor: f64) -> f64 {
    if error == 0.0 {
        0.0
    } else {
        (error / noise_floor).min(f64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn diffs(errors: &[f64]) -> Vec<BlockDiff> {
        let summed = |block: &[f64]| {
            let (at, largest) = block
                .iter()
                .map(|e| e.abs())
                .enumerate()
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .unwrap();
            let sum_of_squares = block.iter().map(|e| e * e).sum();
            BlockDiff {
                sum: block.iter().sum(),
                sum_of_squares,
                largest,
                largest_at: at as u32,
                ..BlockDiff::default()
            }
        };
        errors.chunks(BLOCK).map(summed).collect()
    }

    fn noise_floors(noise: &[f64]) -> NoiseFloors {
        let none = diffs(&vec![0.0; noise.len()]);
        NoiseFloors::new(noise.len(), [&diffs(noise), &none, &none], 1.0)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_rule_has_no_scale(noise in prop::collection::vec(0.1..1.0, 1..4000), exponent in -100..100) {
            let times = |factor: f64| noise.iter().map(|e: &f64| e * factor * 2f64.powi(exponent)).collect::<Vec<_>>();
            let rule = noise_floors(&times(1.0));
            prop_assert!(rule.assess(&diffs(&times(3.9)), 4.0).is_ok());
            prop_assert!(rule.assess(&diffs(&times(4.1)), 4.0).is_err());
        }

        #[test]
        fn a_larger_error_never_scores_lower(pairs in prop::collection::vec((0.1..1.0, 1.0..9.0), 1..4000)) {
            let (noise, grown): (Vec<f64>, Vec<f64>) = pairs.iter().map(|(e, by)| (*e, e * by)).unzip();
            let score = |error: &[f64]| noise_floors(&noise).assess(&diffs(error), f64::MAX).unwrap();
            prop_assert!(score(&noise) <= 1.0 && score(&noise) <= score(&grown));
        }

        #[test]
        fn truncating_is_biased_and_rounding_is_not(values in prop::collection::vec(0.0..100.0, 2000..4000)) {
            let bias_of = |quantise: fn(f64) -> f64| {
                bias(&diffs(&Vec::from_iter(values.iter().map(|&x| quantise(x) - (x * 1.001f64).round()))), values.len())
            };
            prop_assert!(bias_of(f64::round).is_none() && bias_of(f64::floor).is_some());
        }

        #[test]
        fn the_worst_of_many_serial_sums_is_explained(terms in prop::collection::vec(0.3f32..1.0, 2000)) {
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
        fn one_bad_element_cannot_hide(noise in prop::collection::vec(0.5..1.0, 2048..4000), at in 0usize..2048) {
            let mut error = noise.clone();
            error[at] = 9.0;
            let found = noise_floors(&noise).assess(&diffs(&error), 4.0);
            prop_assert!(matches!(found, Err(Miss::Inaccurate { index, .. }) if index == at), "{found:?}");
        }
    }

    #[test]
    fn an_exact_block_borrows_the_others_yardstick() {
        let noise = [vec![1.0; BLOCK], vec![0.0; BLOCK]].concat();
        assert!(
            noise_floors(&noise)
                .assess(&diffs(&vec![1.0; 2 * BLOCK]), 4.0)
                .is_ok()
        );
    }

    #[test]
    fn a_floor_of_the_reference_counts_on_zeros_and_an_underflow_does_not() {
        assert_eq!(
            gross_floor(Family::Zeros, 1e-12, 1e-19, 1.0),
            1e-12 / 1024.0
        );
        assert_eq!(gross_floor(Family::Zeros, 0.0, 0.0, 1.0), 1.0 / 1024.0);
        assert_eq!(
            gross_floor(Family::Negative, 1e-12, 1e-19, 1.0),
            1.0 / 1024.0
        );
        assert_eq!(gross_floor(Family::Negative, 0.5, 1e-7, 1.0), 0.5 / 1024.0);
    }

    #[test]
    fn a_nan_is_never_outweighed() {
        let mut error = diffs(&vec![0.0; 2 * BLOCK]);
        error[1] = BlockDiff {
            mismatches: 1,
            first_mismatch: 5,
            ..error[1]
        };
        let expected = Mismatches {
            count: 1,
            unwritten: 0,
            first: BLOCK + 5,
        };
        assert_eq!(
            noise_floors(&vec![1.0; 2 * BLOCK]).assess(&error, 4.0),
            Err(Miss::Mismatched(expected))
        );
    }
}

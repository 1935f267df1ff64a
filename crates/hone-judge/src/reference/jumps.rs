//! Outputs that are discontinuous in the inputs, as a token's is when two of its experts are
//! within rounding of a tie.
//!
//! Either side of such a jump is right, and the jump says nothing of how far the other elements may
//! be out. In `f(x + d) + f(x - d) - 2 f(x)` the smooth effect of a small `d` cancels, and only the
//! jumps are left. Each element then gets slack from its own jumps.

use std::ops::Range;

use hone_core::accuracy::{BLOCK, BlockDiff, Criterion};
use hone_core::{Dtype, Precision, Result};
use hone_device::Device;
use hone_device::ops::{Against, Fill};

use super::expected::{Expected, ExpectedOutput, Jumps};
use super::failure::unless_task_fails;
use super::noise::{self, NoiseDraws};
use super::perturbation::Perturbation;
use super::runner::RunReference;
use super::ties;
use super::truth::OutputDiffs;
use crate::inputs::Inputs;
use crate::snapshot::Snapshot;

/// This many mirrored pairs of runs show whether anything jumps.
const PROBING_PAIRS: u64 = 2;
/// This many find nearly all that does.
const DEFAULT_PAIRS: u64 = 12;
/// This many are run before a kernel is rejected.
const MAX_PAIRS: u64 = 48;
/// In a smaller output, the elements that do not jump are too few to measure rounding by.
const MIN_ELEMENTS: usize = 64;
/// Jumps are separated if taking them out cuts the noise by this factor.
const MIN_NOISE_REDUCTION: f64 = 4.0;
/// A jump may explain a failure if it is this many times the error that is tolerated there.
const MIN_JUMP_TO_TOLERANCE: f64 = 16.0;

/// Where an output's noise is mostly jumps, records them and measures the noise without them.
pub fn separate_from_noise(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &mut [ExpectedOutput],
    half_ulps: &OutputDiffs,
) -> Result<()> {
    let precision = inputs.workload().precision;
    let noisy = (0..outputs.len()).filter(|&nth| is_noisy(&outputs[nth], precision));
    let mut search = JumpSearch::new(inputs, outputs, noisy)?;
    let has_jumps = !search.tracked.is_empty()
        && search.run(reference, 0..PROBING_PAIRS)?
        && search.jumps_dominate()?
        && search.run(reference, PROBING_PAIRS..DEFAULT_PAIRS)?;
    if !has_jumps {
        return Ok(());
    }

    let mut smooth = outputs.to_vec();
    for TrackedOutput { nth, sizes, .. } in search.tracked {
        let max_rms = outputs[nth].limit * outputs[nth].noise_floors.typical();
        smooth[nth].jumps = Some(Jumps {
            sizes,
            threshold: 0.0,
            max_rms,
        });
    }
    noise::set_floors(reference, inputs, &mut smooth, half_ulps, NoiseDraws::One)?;
    for (output, smooth) in outputs.iter_mut().zip(smooth) {
        let is_much_quieter =
            MIN_NOISE_REDUCTION * smooth.noise_floors.typical() < output.noise_floors.typical();
        if smooth.jumps.is_some() && is_much_quieter {
            *output = smooth;
        }
    }
    Ok(())
}

/// The `nth` output with all the slack that jumps can give it, if it has a jump near the element
/// `failed_at`. A kernel may well cross a tie that the reference's first few runs did not.
pub fn search_exhaustively(
    reference: &mut impl RunReference,
    expected: &Expected,
    nth: usize,
    failed_at: usize,
) -> Result<Option<ExpectedOutput>> {
    let output = &expected.outputs[nth];
    let floors = &output.noise_floors;
    let inputs = ties::breaking_ties_as_truth(reference, &expected.inputs, &expected.outputs)?;
    let mut search = JumpSearch::new(&inputs, &expected.outputs, [nth])?;
    if !search.run(reference, 0..2 * PROBING_PAIRS)? {
        return Ok(None);
    }
    let nearby = search.tracked[0].size_by_block(&inputs)?[failed_at / BLOCK];
    let tolerance = output.limit * floors.rms_at(failed_at);
    let jumps_there = nearby.mismatches > 0 || nearby.largest > MIN_JUMP_TO_TOLERANCE * tolerance;
    if !jumps_there && output.jumps.is_none() {
        return Ok(None);
    }
    if !search.run(reference, 2 * PROBING_PAIRS..MAX_PAIRS)? {
        return Ok(None);
    }

    let sizes = search.tracked[0].sizes.clone();
    let jumps = if let Some(known) = &output.jumps {
        Jumps { sizes, ..*known }
    } else {
        // Without float64, the reference's own rounding does not cancel, and looks like jumps.
        let noise = if reference.has_float64() {
            floors.typical()
        } else {
            floors.largest()
        };
        Jumps {
            sizes,
            threshold: output.limit * noise,
            max_rms: f64::MAX,
        }
    };
    Ok(Some(ExpectedOutput {
        jumps: Some(jumps),
        ..output.clone()
    }))
}

/// Whether some block's noise is more than smooth arithmetic usually gives.
fn is_noisy(output: &ExpectedOutput, precision: Precision) -> bool {
    let count = output.truth.count();
    let roundings = if precision > Precision::Fp32 {
        4.0
    } else {
        512.0
    };
    let floors = (0..count)
        .step_by(BLOCK)
        .map(|index| output.noise_floors.rms_at(index));
    output.criterion == Criterion::Real
        && count >= MIN_ELEMENTS
        && floors.fold(0.0, f64::max) > roundings * precision.unit_roundoff() * output.rms
}

/// Gathers the largest jump of each element of some outputs, over many runs of the reference.
struct JumpSearch<'a> {
    inputs: &'a Inputs,
    tracked: Vec<TrackedOutput>,
}

struct TrackedOutput {
    /// Its position among the outputs.
    nth: usize,
    truth: Snapshot,
    /// The largest jump of each element so far.
    sizes: Snapshot,
    /// The second difference of the current pair of runs. It is zero between pairs.
    sum: Snapshot,
    /// The RMS distance by which the first run moved it, smoothly or not.
    first_move: f64,
}

impl<'a> JumpSearch<'a> {
    fn new(
        inputs: &'a Inputs,
        outputs: &[ExpectedOutput],
        wanted: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let mut tracked = Vec::new();
        for nth in wanted {
            let truth = outputs[nth].truth.clone();
            let sizes = Snapshot::zeros(Dtype::Fp32, truth.count(), &inputs.device)?;
            let sum = Snapshot::zeros(Dtype::Fp32, truth.count(), &inputs.device)?;
            tracked.push(TrackedOutput {
                nth,
                truth,
                sizes,
                sum,
                first_move: 0.0,
            });
        }
        Ok(Self { inputs, tracked })
    }

    /// Returns whether the reference got through all of `pairs` without failing.
    fn run(&mut self, reference: &mut impl RunReference, pairs: Range<u64>) -> Result<bool> {
        for draw in pairs {
            if unless_task_fails(self.run_pair(reference, draw))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn run_pair(&mut self, reference: &mut impl RunReference, draw: u64) -> Result<()> {
        let device = &self.inputs.device;
        let precision = self.inputs.workload().precision;
        // This is well past what a correct kernel's arithmetic can be out by.
        let roundings = if precision > Precision::Fp32 {
            8.0
        } else {
            256.0
        };
        let jitter = roundings * precision.unit_roundoff();

        self.add_run(reference, Perturbation::Jitter { jitter, draw })?;
        if draw == 0 {
            for output in &mut self.tracked {
                output.first_move = rms(&output.sum, device)?;
            }
        }
        self.add_run(
            reference,
            Perturbation::Jitter {
                jitter: -jitter,
                draw,
            },
        )?;
        for output in &self.tracked {
            device.write(output.sizes.view(), Fill::KeepLarger(output.sum.view()))?;
            device.write(output.sum.view(), Fill::Constant(0.0))?;
        }
        Ok(())
    }

    /// Adds one run's difference from the truth to each sum.
    fn add_run(&self, reference: &mut impl RunReference, perturbation: Perturbation) -> Result<()> {
        let answers = reference.run(self.inputs, Dtype::Fp64, perturbation)?;
        for output in &self.tracked {
            let difference = Fill::AddDifference(answers[output.nth], output.truth.view());
            self.inputs.device.write(output.sum.view(), difference)?;
        }
        Ok(())
    }

    /// Whether jumps make up most of how some output moves.
    fn jumps_dominate(&self) -> Result<bool> {
        for output in &self.tracked {
            if rms(&output.sizes, &self.inputs.device)? > output.first_move / 2.0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn rms(tensor: &Snapshot, device: &Device) -> Result<f64> {
    let total = device.total(tensor.view(), Against::Zero)?;
    Ok((total.sum_of_squares / tensor.count().max(1) as f64).sqrt())
}

impl TrackedOutput {
    /// An infinite jump counts as a mismatch.
    fn size_by_block(&self, inputs: &Inputs) -> Result<Vec<BlockDiff>> {
        inputs.device.measure(self.sizes.view(), Against::Zero)
    }
}

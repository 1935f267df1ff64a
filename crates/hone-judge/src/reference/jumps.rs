//! Outputs that jump, as a token's does when two of its experts are within rounding of a tie.
//!
//! Either side of such a jump is right, and the jump says nothing of how far the other elements may
//! be out. In `f(x + d) + f(x - d) - 2 f(x)` the smooth effect of a small `d` cancels, and only the
//! jumps are left. Each element gets slack from its own.

use std::rc::Rc;

use hone_build::Reference;
use hone_core::accuracy::{self, BlockDiff, Standard};
use hone_core::{Dtype, Precision, Result};
use hone_device::ops::{Against, Randomness, Source};

use super::expected::Jumps;
use super::noise::Draws;
use super::{Expected, Output, Perturbation, ReferenceRunner, Snapshot, tolerated};
use crate::inputs::Inputs;

/// Pairs of runs: to find whether anything jumps, to find nearly all that does, and to be sure
/// before a rejection.
const PROBING_PAIRS: u64 = 2;
const DEFAULT_PAIRS: u64 = 12;
const MAX_PAIRS: u64 = 48;
/// With fewer elements, those that do not jump are too few to measure rounding by.
const MIN_ELEMENTS: usize = 64;
/// Jumps matter if they are so many times what is tolerated, or if taking them out cuts the noise
/// so many times.
const SIGNIFICANCE: f64 = 4.0;

/// Well past what an honest kernel's arithmetic can be out by.
fn jitter(precision: Precision) -> f64 {
    precision.unit_roundoff()
        * if precision > Precision::Fp32 {
            8.0
        } else {
            256.0
        }
}

/// Whether some block's noise is more than smooth arithmetic usually gives.
fn is_noisy(output: &Output, precision: Precision) -> bool {
    let count = output.truth.view().count();
    let roundings = if precision > Precision::Fp32 {
        4.0
    } else {
        512.0
    };
    let worst = (0..count)
        .step_by(accuracy::BLOCK)
        .map(|index| output.noise_floors.rms_at(index))
        .fold(0.0, f64::max);
    output.standard == Standard::Real
        && count >= MIN_ELEMENTS
        && worst > roundings * precision.unit_roundoff() * output.size
}

impl ReferenceRunner {
    /// Where the reference's noise is mostly jumps, measures it again without them.
    pub(super) fn separate_jumps(
        &mut self,
        expected: &mut Expected,
        inputs: &Inputs,
    ) -> Result<()> {
        let workload = &inputs.case.problem.workload;
        let noisy = Vec::from_iter(
            expected
                .outputs
                .iter()
                .map(|output| is_noisy(output, workload.precision)),
        );
        if !noisy.contains(&true) {
            return Ok(());
        }
        let truths = Vec::from_iter(expected.outputs.iter().map(|output| output.truth.clone()));
        let sizes = self.blank_sizes(&truths, &noisy)?;
        let Ok(moved) = tolerated(self.find_jumps(inputs, &truths, &sizes, 0..PROBING_PAIRS))?
        else {
            return Ok(());
        };
        let mut dominate = false;
        for (sizes, moved) in sizes.iter().zip(moved) {
            let Some(sizes) = sizes else { continue };
            let blocks = self.testbed.device.measure(sizes.view(), Against::Zero)?;
            dominate |= accuracy::total_rms(&blocks, sizes.view().count()) > moved / 2.0;
        }
        if !dominate
            || tolerated(self.find_jumps(inputs, &truths, &sizes, PROBING_PAIRS..DEFAULT_PAIRS))?
                .is_err()
        {
            return Ok(());
        }

        let mut outputs = expected.outputs.clone();
        for (output, sizes) in outputs.iter_mut().zip(sizes) {
            let max_rms = output.limit * output.noise_floors.typical();
            output.jumps = sizes.map(|sizes| Jumps {
                sizes,
                threshold: 0.0,
                max_rms,
            });
        }
        let smooth = self.measure_noise(inputs, outputs, Draws::One)?;
        for (output, smooth) in expected.outputs.iter_mut().zip(smooth) {
            if smooth.jumps.is_some()
                && SIGNIFICANCE * smooth.noise_floors.typical() < output.noise_floors.typical()
            {
                *output = smooth;
            }
        }
        Ok(())
    }

    /// The `place`th output with all the slack that jumps can give it, if there is one where it
    /// fails at `index`. A kernel may well fall on the other side of a tie that the reference's
    /// few runs never crossed.
    pub fn with_all_jumps(
        &mut self,
        expected: &Expected,
        place: usize,
        index: usize,
    ) -> Result<Option<Output>> {
        let output = &expected.outputs[place];
        let inputs = self.preferring_truth(expected)?;
        let truths = Vec::from_iter(expected.outputs.iter().map(|output| output.truth.clone()));
        let wanted = Vec::from_iter((0..truths.len()).map(|other| other == place));
        let mut sizes = self.blank_sizes(&truths, &wanted)?;
        if tolerated(self.find_jumps(&inputs, &truths, &sizes, 0..2 * PROBING_PAIRS))?.is_err() {
            return Ok(None);
        }
        let found = sizes[place]
            .as_ref()
            .map(|sizes| self.testbed.device.measure(sizes.view(), Against::Zero));
        let found: Vec<BlockDiff> = found.transpose()?.unwrap_or_default();
        let block = &found[index / accuracy::BLOCK];
        let tolerance = output.limit * output.noise_floors.rms_at(index);
        let jumps_there =
            block.mismatches > 0 || block.largest > SIGNIFICANCE * SIGNIFICANCE * tolerance;
        if !(jumps_there || output.jumps.is_some())
            || tolerated(self.find_jumps(&inputs, &truths, &sizes, 2 * PROBING_PAIRS..MAX_PAIRS))?
                .is_err()
        {
            return Ok(None);
        }
        let threshold = match self.programs.reference {
            // Its own rounding does not cancel either.
            Reference::Narrow(_) => output.limit * output.noise_floors.largest(),
            _ => output.limit * output.noise_floors.typical(),
        };
        let (threshold, max_rms) = output
            .jumps
            .as_ref()
            .map_or((threshold, f64::MAX), |it| (it.threshold, it.max_rms));
        let jumps = sizes[place].take().map(|sizes| Jumps {
            sizes,
            threshold,
            max_rms,
        });
        Ok(Some(Output {
            jumps,
            ..output.clone()
        }))
    }

    fn blank_sizes(&self, truths: &[Snapshot], wanted: &[bool]) -> Result<Vec<Option<Snapshot>>> {
        let blank = |(truth, wanted): (&Snapshot, &bool)| match wanted {
            true => {
                Snapshot::zeros(Dtype::Fp32, truth.view().count(), &self.testbed.device).map(Some)
            }
            false => Ok(None),
        };
        truths.iter().zip(wanted).map(blank).collect()
    }

    /// Raises `sizes` to the largest jumps of these pairs of runs. Returns how far the first run
    /// moved each output.
    fn find_jumps(
        &mut self,
        inputs: &Inputs,
        truths: &[Snapshot],
        sizes: &[Option<Snapshot>],
        pairs: std::ops::Range<u64>,
    ) -> Result<Vec<f64>> {
        let device = Rc::clone(&self.testbed.device);
        let jitter = jitter(inputs.case.problem.workload.precision);
        let wanted = Vec::from_iter(sizes.iter().map(Option::is_some));
        let sums = self.blank_sizes(truths, &wanted)?;
        let mut moved = vec![0.0; truths.len()];
        let any = Randomness::default();
        for draw in pairs.clone() {
            for jitter in [jitter, -jitter] {
                let answers =
                    self.answer(inputs, Dtype::Fp64, Perturbation::All { jitter, draw })?;
                for (place, answer) in answers.into_iter().enumerate() {
                    let (Some(sum), Some(sizes)) = (&sums[place], &sizes[place]) else {
                        continue;
                    };
                    device.write(
                        sum.view(),
                        Source::AddDifference(answer, truths[place].view()),
                        any,
                    )?;
                    if jitter < 0.0 {
                        device.write(sizes.view(), Source::KeepLarger(sum.view()), any)?;
                        device.write(sum.view(), Source::Constant(0.0), any)?;
                    } else if draw == pairs.start {
                        moved[place] = accuracy::total_rms(
                            &device.measure(sum.view(), Against::Zero)?,
                            answer.count(),
                        );
                    }
                }
            }
        }
        Ok(moved)
    }
}

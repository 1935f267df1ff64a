//! How far honest rounding moves each output, found by running the reference on nudged inputs.

use std::rc::Rc;

use hone_build::Reference;
use hone_core::accuracy::{BLOCK, BlockDiff, Mismatches, NoiseFloors, Standard};
use hone_core::{Dtype, Error, Family, Precision, Result};
use hone_device::ops::{Against, Randomness, Source};

use super::ties::may_be_indices;
use super::{Output, Perturbation, ReferenceRunner, Snapshot, tolerated};
use crate::inputs::{Inputs, TestCase};

/// An output with fewer elements gives too few samples of the error in one run: a lone sum comes
/// out nearly exact one time in twenty.
const FEW_ELEMENTS: usize = 4 * BLOCK;
const EXTRA_DRAWS: u64 = 3;
/// Each pair of nudges misses an integer that is on a boundary about one time in a hundred.
const BOUNDARY_DRAWS: usize = 4;

/// Kernels on narrow types still compute in fp32.
fn accumulator_roundoff(precision: Precision) -> f64 {
    precision.min(Precision::Fp32).unit_roundoff()
}

/// For each output, how each of its blocks differs.
type Departures = Vec<Vec<BlockDiff>>;

struct Noise {
    /// The reference's error at the task's own precision.
    own: Departures,
    /// What a rounding error in the inputs does to the truth.
    placebo: Departures,
}

/// From how many runs the noise is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Draws {
    One,
    Several,
}

impl Draws {
    pub(super) fn usual(case: &TestCase) -> Self {
        let mut outputs = case.problem.workload.outputs();
        let is_small =
            outputs.any(|(_, _, tensor)| tensor.valid.iter().product::<usize>() < FEW_ELEMENTS);
        if is_small && !case.family.is_extreme() {
            Self::Several
        } else {
            Self::One
        }
    }
}

impl ReferenceRunner {
    /// Gives `outputs` their noise floors. On altered inputs, a reference that is not finite at the
    /// task's precision fails.
    pub(super) fn measure_noise(
        &mut self,
        inputs: &Inputs,
        mut outputs: Vec<Output>,
        draws: Draws,
    ) -> Result<Vec<Output>> {
        let mut noise = self.draw_noise(inputs, &outputs, 0)?;
        let disagrees = |(blocks, output): (&Vec<BlockDiff>, &Output)| {
            output.standard != Standard::Exact && Mismatches::among(blocks).is_some()
        };
        if inputs.case.family != Family::Own && noise.own.iter().zip(&outputs).any(disagrees) {
            return Err(Error::input(
                "the reference does not agree with itself at the task's precision",
            ));
        }
        if draws == Draws::Several {
            for draw in 1..=EXTRA_DRAWS {
                // Stirred inputs may be outside the reference's domain.
                let Ok(more) = tolerated(self.draw_noise(inputs, &outputs, draw))? else {
                    break;
                };
                widen(&mut noise.own, &more.own);
                widen(&mut noise.placebo, &more.placebo);
            }
        }
        let workload = &inputs.case.problem.workload;
        for (place, output) in outputs.iter_mut().enumerate() {
            let dtype = workload.args[output.index].dtype;
            let half_ulps = self.half_ulps(&output.truth, dtype)?;
            let departures = [&noise.own[place][..], &noise.placebo[place], &half_ulps];
            let times = output.standard.rounding(dtype, workload.precision);
            output.noise_floors = NoiseFloors::new(output.truth.view().count(), departures, times);
        }
        Ok(outputs)
    }

    /// The bound on one rounding of `truth` to `dtype`. What does not fit is a mismatch.
    pub(super) fn half_ulps(&self, truth: &Snapshot, dtype: Dtype) -> Result<Vec<BlockDiff>> {
        match dtype.is_float() {
            true => self
                .testbed
                .device
                .measure(truth.view(), Against::Rounding(dtype)),
            false => Ok(vec![
                BlockDiff::default();
                truth.view().count().div_ceil(BLOCK)
            ]),
        }
    }

    fn draw_noise(&mut self, inputs: &Inputs, outputs: &[Output], draw: u64) -> Result<Noise> {
        let precision = inputs.case.problem.workload.precision;
        let (mut jitter, device) = (precision.unit_roundoff(), Rc::clone(&self.testbed.device));
        let truths = Vec::from_iter(outputs.iter().map(|output| output.truth.clone()));
        let departures =
            |reference: &mut Self, real, perturbation, from: &[Snapshot]| -> Result<Departures> {
                let answers = reference
                    .answer(inputs, real, perturbation)?
                    .into_iter()
                    .zip(from)
                    .zip(outputs);
                answers
                    .map(|((answer, from), output)| output.departure(answer, from.view(), &device))
                    .collect()
            };
        let own = match self.programs.reference {
            Reference::Narrow(_) => {
                // The baseline's inputs are rounded again, and half an ulp would round straight
                // back.
                jitter *= 2.0;
                let mut own = self.baselines_error(inputs, &truths, draw)?;
                // An element's jumps, which are measured the same way, hold its rounding already.
                for (blocks, _) in own
                    .iter_mut()
                    .zip(outputs)
                    .filter(|(_, output)| output.jumps.is_some())
                {
                    blocks.fill(BlockDiff::default());
                }
                own
            }
            _ if draw == 0 => departures(self, own_real(precision), Perturbation::NONE, &truths)?,
            _ => {
                let stir = Perturbation::Stir { draw };
                let stirred_truths = self.answers(inputs, Dtype::Fp64, stir)?;
                departures(self, own_real(precision), stir, &stirred_truths)?
            }
        };
        Ok(Noise {
            own,
            placebo: departures(
                self,
                Dtype::Fp64,
                Perturbation::All { jitter, draw },
                &truths,
            )?,
        })
    }

    /// The baseline's own rounding error, with nothing to compare it with. In `f(x + d) + f(x - d)
    /// - 2 f(x)` the effect of a small `d` cancels, and six times the variance of the error is
    /// left. The parallelogram law gives that sum's size from three distances.
    fn baselines_error(
        &mut self,
        inputs: &Inputs,
        truths: &[Snapshot],
        draw: u64,
    ) -> Result<Departures> {
        // The largest nudge whose effect is linear to within a rounding error.
        let jitter = accumulator_roundoff(inputs.case.problem.workload.precision).sqrt();
        let device = Rc::clone(&self.testbed.device);
        let above = self.answers(inputs, Dtype::Fp64, Perturbation::All { jitter, draw })?;
        let below = self.answer(
            inputs,
            Dtype::Fp64,
            Perturbation::All {
                jitter: -jitter,
                draw,
            },
        )?;
        let of_output = |((above, below), truth): ((&Snapshot, _), &Snapshot)| {
            let distance = |a, b| device.measure(a, Against::Values(b));
            let (up, down, across) = (
                distance(above.view(), truth.view())?,
                distance(below, truth.view())?,
                distance(below, above.view())?,
            );
            let of_block = |block: usize| {
                let sum = 2.0 * (up[block].sum_of_squares + down[block].sum_of_squares)
                    - across[block].sum_of_squares;
                let sum_of_squares = sum.max(0.0) / 6.0;
                let rms = (sum_of_squares / BLOCK.min(truth.view().count() - block * BLOCK) as f64)
                    .sqrt();
                // The largest of a thousand errors is about three times their RMS.
                BlockDiff {
                    sum_of_squares,
                    largest: 3.0 * rms,
                    ..BlockDiff::default()
                }
            };
            Ok((0..up.len()).map(of_block).collect())
        };
        above.iter().zip(below).zip(truths).map(of_output).collect()
    }

    /// A quantised code may fall either way where it is within rounding of a boundary. This gathers
    /// the ways that each does fall. Indices are looked into only when a kernel's differ.
    pub(super) fn alternatives(
        &mut self,
        inputs: &Inputs,
        outputs: &[Output],
    ) -> Result<Vec<Option<Snapshot>>> {
        let workload = &inputs.case.problem.workload;
        let device = Rc::clone(&self.testbed.device);
        let from_floats = workload.inputs().any(|(_, arg, _)| arg.dtype.is_float());
        let start = |output: &Output| match from_floats
            && output.standard == Standard::Exact
            && !may_be_indices(output)
        {
            true => {
                Snapshot::copies_of(output.truth.view(), 2 * BOUNDARY_DRAWS + 2, &device).map(Some)
            }
            false => Ok(None),
        };
        let all = outputs.iter().map(start).collect::<Result<Vec<_>>>()?;
        if all.iter().all(Option::is_none) {
            return Ok(all);
        }
        for (nth, (real, perturbation)) in
            runs_within_rounding(workload.precision, BOUNDARY_DRAWS).enumerate()
        {
            for (answer, kept) in self
                .answer(inputs, real, perturbation)?
                .into_iter()
                .zip(&all)
            {
                let Some(kept) = kept else { continue };
                device.write(
                    kept.version(nth + 1),
                    Source::Bits(answer),
                    Randomness::default(),
                )?;
            }
        }
        Ok(all)
    }
}

/// The reference at the task's precision, and then so many `pairs` of runs on inputs that are moved
/// by more than an honest kernel's accumulators can be out by.
pub(super) fn runs_within_rounding(
    precision: Precision,
    pairs: usize,
) -> impl Iterator<Item = (Dtype, Perturbation<'static>)> {
    let jitter = 256.0 * accumulator_roundoff(precision);
    let nudged = (0..pairs as u64)
        .flat_map(move |draw| [jitter, -jitter].map(|jitter| Perturbation::All { jitter, draw }));
    [(own_real(precision), Perturbation::NONE)]
        .into_iter()
        .chain(nudged.map(|perturbation| (Dtype::Fp64, perturbation)))
}

pub(super) fn own_real(precision: Precision) -> Dtype {
    if precision == Precision::Fp64 {
        Dtype::Fp64
    } else {
        Dtype::Fp32
    }
}

fn widen(departures: &mut Departures, more: &Departures) {
    for (block, other) in departures.iter_mut().flatten().zip(more.iter().flatten()) {
        block.sum_of_squares = block.sum_of_squares.max(other.sum_of_squares);
        block.largest = block.largest.max(other.largest);
    }
}

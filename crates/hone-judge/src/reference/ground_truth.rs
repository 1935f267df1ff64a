//! Works out what is expected on each test case, and caches it.

use std::collections::HashMap;
use std::rc::Rc;

use hone_core::accuracy::{self, Criterion, TinyOutput};
use hone_core::{Dtype, Error, Result};

use super::cache::{AnswerCache, ReferenceAnswer};
use super::expected::{Expected, ExpectedOutput};
use super::failure::{task_failure, unless_task_fails};
use super::noise::{self, NoiseDraws};
use super::perturbation::Perturbation;
use super::runner::RunReference;
use super::truth::{self, Truths};
use super::{jumps, sensitivity, ties};
use crate::inputs::{Family, Inputs, TestCase, TieChoice, Tolerance};
use crate::problem::Problem;

pub struct GroundTruth<R> {
    pub reference: R,
    pub cache: AnswerCache,
    /// The size of each output, by problem and family.
    sizes: HashMap<(Rc<Problem>, &'static Family), Vec<OutputSize>>,
    /// The number of terms in the longest sum found so far, by problem and output.
    longest_sums: HashMap<(Rc<Problem>, usize), f64>,
}

#[derive(Clone, Copy)]
struct OutputSize {
    rms: f64,
    is_lost_in_noise: bool,
}

impl<R: RunReference> GroundTruth<R> {
    pub fn new(reference: R, cache: AnswerCache) -> Self {
        Self {
            reference,
            cache,
            sizes: HashMap::new(),
            longest_sums: HashMap::new(),
        }
    }

    /// The task's code must not fail on a case that the task declares, so that is an error.
    pub fn answer(&mut self, case: &TestCase) -> Result<ReferenceAnswer> {
        let answer = match self.cache.take(case) {
            Some(answer) => answer,
            None => match self.compute_case(case) {
                Ok(answer) => answer,
                Err(error) if case.is_declared() => return Err(error),
                Err(error) => ReferenceAnswer::Failed(task_failure(error)?),
            },
        };
        self.cache.put(case.clone(), answer.clone());
        Ok(answer)
    }

    /// What is expected on one of the task's own workloads, with its own values.
    pub fn declared(&mut self, problem: &Rc<Problem>, seed: u64) -> Result<Rc<Expected>> {
        match self.answer(&TestCase::own(problem, seed))? {
            ReferenceAnswer::Expected(expected) => Ok(expected),
            _ => unreachable!("a declared case gets an answer or an error"),
        }
    }

    /// Like [`Self::declared`], but on these very inputs. Their answer may have been evicted, and a
    /// task's script need not draw the same values again.
    pub fn declared_on(&mut self, inputs: &Inputs) -> Result<Rc<Expected>> {
        let case = &inputs.case;
        let expected = self.declared(&case.problem, case.seed)?;
        if expected.inputs.shares_values_with(inputs) {
            return Ok(expected);
        }
        drop(expected);
        let _recycling = self.cache.make_room(case)?;
        let expected = self.compute(Rc::new(inputs.clone()), NoiseDraws::default_for(case))?;
        Ok(Rc::new(expected))
    }

    /// What is expected of a timed call whose slot was staged from `inputs` with the redraw
    /// `seed`. It is not cached.
    pub fn redrawn(&mut self, inputs: &Inputs, seed: u64) -> Result<Expected> {
        let _recycling = self.cache.make_room(&inputs.case)?;
        let redrawn = Rc::new(inputs.redraw(seed)?);
        self.compute(redrawn, NoiseDraws::default_for(&inputs.case))
    }

    /// `expected` with noise floors from several draws, if its own come from one.
    ///
    /// When the inputs have few distinct values, even a large output has few distinct errors, and
    /// one draw may have been lucky.
    pub fn with_several_draws(&mut self, expected: &Expected) -> Result<Option<Expected>> {
        let inputs = &expected.inputs;
        if NoiseDraws::default_for(&inputs.case) == NoiseDraws::Several {
            return Ok(None);
        }
        drop(self.cache.make_room(&inputs.case)?);
        unless_task_fails(self.compute(Rc::clone(inputs), NoiseDraws::Several))
    }

    /// What is expected on `inputs` if ties are broken by a kernel's `choices`. Outputs that follow
    /// from its indices are then held to the same choices.
    pub fn with_tie_choices(
        &mut self,
        inputs: &Inputs,
        choices: Vec<TieChoice>,
    ) -> Result<Option<Expected>> {
        let steered = Rc::new(inputs.with_tie_choices(choices));
        unless_task_fails(self.compute(steered, NoiseDraws::default_for(&inputs.case)))
    }

    /// How many terms the sums behind the `nth` output can have.
    pub fn longest_sum(&mut self, expected: &Expected, nth: usize) -> Result<f64> {
        let found = sensitivity::longest_sum(&mut self.reference, expected, nth)?;
        // On some input families an element has no effect at all, so the longest so far is kept.
        let problem = Rc::clone(&expected.inputs.case.problem);
        let longest = self.longest_sums.entry((problem, nth)).or_default();
        *longest = longest.max(found);
        Ok(*longest)
    }

    /// Frees the answers for a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.cache.forget(seed);
    }

    fn compute_case(&mut self, case: &TestCase) -> Result<ReferenceAnswer> {
        let _recycling = self.cache.make_room(case)?;
        let Some(inputs) = self.reference.make_inputs(case)? else {
            return Ok(ReferenceAnswer::NotApplicable);
        };
        let inputs = Rc::new(inputs);
        let expected = match self.cache.evicted(&inputs)? {
            Some(outputs) => restore(&mut self.reference, inputs, outputs)?,
            None => self.compute(inputs, NoiseDraws::default_for(case))?,
        };
        Ok(ReferenceAnswer::Expected(Rc::new(expected)))
    }

    fn compute(&mut self, inputs: Rc<Inputs>, draws: NoiseDraws) -> Result<Expected> {
        let case = &inputs.case;
        let Truths {
            mut outputs,
            half_ulps,
        } = truth::compute(&mut self.reference, &inputs)?;
        // Extreme inputs have many ties.
        if case.family.is_extreme() && outputs.iter().any(ExpectedOutput::has_too_many_indices) {
            return Err(Error::input(
                "an output has too many integers to tell their ties",
            ));
        }

        let steered = ties::breaking_ties_as_truth(&mut self.reference, &inputs, &outputs)?;
        noise::set_floors(
            &mut self.reference,
            &steered,
            &mut outputs,
            &half_ulps,
            draws,
        )?;
        if let Tolerance::Gross(tiny) = case.family.tolerance {
            self.raise_to_gross_floors(case, &mut outputs, tiny)?;
        } else {
            jumps::separate_from_noise(&mut self.reference, &steered, &mut outputs, &half_ulps)?;
            self.record_sizes(case, &outputs);
        }
        noise::set_alternatives(&mut self.reference, &steered, &mut outputs)?;
        for output in &mut outputs {
            if output.criterion == Criterion::Codes {
                output.noise_floors.allow_one_step(output.limit);
            }
        }
        Ok(Expected { inputs, outputs })
    }

    fn raise_to_gross_floors(
        &mut self,
        case: &TestCase,
        outputs: &mut [ExpectedOutput],
        tiny: TinyOutput,
    ) -> Result<()> {
        for (nth, output) in outputs.iter_mut().enumerate() {
            if matches!(output.criterion, Criterion::Real | Criterion::Fp8)
                && let Some(usual_rms) = self.usual_rms(case, nth)?
            {
                let noise = output.noise_floors.typical();
                let floor = accuracy::gross_floor(output.rms, noise, usual_rms, tiny);
                output.noise_floors.raise_to(floor);
            }
        }
        Ok(())
    }

    fn record_sizes(&mut self, case: &TestCase, outputs: &[ExpectedOutput]) {
        let size = |output: &ExpectedOutput| OutputSize {
            rms: output.rms,
            is_lost_in_noise: accuracy::is_lost_in_noise(output.rms, output.noise_floors.typical()),
        };
        let key = (Rc::clone(&case.problem), case.family);
        self.sizes.insert(key, outputs.iter().map(size).collect());
    }

    /// The RMS of the `nth` output on the task's own inputs. If it cancels there, as the mean of a
    /// norm does until its weights are made random, it is the RMS with random weights.
    pub fn usual_rms(&mut self, case: &TestCase, nth: usize) -> Result<Option<f64>> {
        let Some(own) = self.size_on(&Family::OWN, case, nth)? else {
            return Ok(None);
        };
        if own.is_lost_in_noise
            && let Some(randomised) = self.size_on(&Family::RANDOMISED, case, nth)?
        {
            return Ok(Some(randomised.rms.max(own.rms)));
        }
        Ok(Some(own.rms))
    }

    fn size_on(
        &mut self,
        family: &'static Family,
        case: &TestCase,
        nth: usize,
    ) -> Result<Option<OutputSize>> {
        let key = (Rc::clone(&case.problem), family);
        if !self.sizes.contains_key(&key) {
            self.answer(&TestCase::new(&case.problem, family, case.seed))?;
        }
        Ok(self.sizes.get(&key).map(|sizes| sizes[nth]))
    }
}

/// Gives evicted `outputs` their truths again.
fn restore(
    reference: &mut impl RunReference,
    inputs: Rc<Inputs>,
    outputs: &[ExpectedOutput<()>],
) -> Result<Expected> {
    let truths = reference.snapshots(&inputs, Dtype::Fp64, Perturbation::None)?;
    let pairs = outputs.iter().zip(truths);
    let outputs = pairs
        .map(|(output, truth)| output.with_truth(truth))
        .collect();
    Ok(Expected { inputs, outputs })
}

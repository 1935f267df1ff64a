//! The checker: a testbed, with the referee and the workers that say whether one call on it was
//! right.

mod cases;
mod conduct;
mod explain;
mod look;
mod outputs;
mod sanitizer;
mod streams;

use std::collections::HashMap;
use std::rc::Rc;

use hone_build::{Judged, Programs, Stop};
use hone_core::Result;
use hone_core::accuracy::Mismatches;
use hone_core::verdict::{Depth, Evidence, Failure};
use hone_device::host::Block;
use hone_device::ops::{Against, Source};

use self::look::{Mismatch, OutputComparison};
use crate::inputs::{Inputs, TestCase};
use crate::pool::{Pool, Side};
use crate::reference::{Expected, ReferenceAnswer, ReferenceRunner, Snapshot};
use crate::testbed::{Problem, Testbed};
use crate::worker::Setup;

// Workers come first, so that they are gone before the buffers that they have mapped.
pub struct Checker {
    /// What the baseline cannot do is not asked of a candidate, so it is kept at hand.
    baseline: Option<Side>,
    pub pool: Pool,
    pub reference: ReferenceRunner,
    pub testbed: Rc<Testbed>,
    pub programs: Programs,
    pub config: Setup,
    hidden: HashMap<u64, (Vec<Rc<Problem>>, Vec<String>)>,
    /// The baseline's showing on the cases that it has been tried on. `None` is a crash.
    record: HashMap<TestCase, Option<OutputComparison>>,
    /// For each output of a workload, how many terms its sums have.
    pub(super) longest_sums: HashMap<(Rc<Problem>, usize), f64>,
    /// For workloads whose timed calls would get stirred inputs, whether the reference and the
    /// baseline bear that.
    pub bears_stirring: HashMap<Rc<Problem>, bool>,
}

impl Checker {
    pub fn new(testbed: Testbed, programs: Programs, setup: Setup) -> Result<Self> {
        let testbed = Rc::new(testbed);
        let mut pool = Pool::new(Rc::clone(&testbed), setup.clone());
        pool.prepare(&[programs.baseline.host()])?;
        let reference = ReferenceRunner::new(Rc::clone(&testbed), programs.clone(), setup.clone())?;
        Ok(Self {
            baseline: None,
            pool,
            reference,
            testbed,
            programs,
            config: setup,
            hidden: HashMap::new(),
            record: HashMap::new(),
            longest_sums: HashMap::new(),
            bears_stirring: HashMap::new(),
        })
    }

    /// The task's own inputs for `problem`.
    pub fn inputs(&mut self, problem: &Rc<Problem>, seed: u64) -> Result<Rc<Inputs>> {
        Ok(Rc::clone(&self.reference.expected(problem, seed)?.inputs))
    }

    /// Whether each timed call can be given values of its own.
    pub fn can_redraw(&mut self, inputs: &Inputs) -> Result<bool> {
        let problem = &inputs.case.problem;
        let task = &self.testbed.task;
        let is_stirred = problem
            .workload
            .inputs()
            .any(|(index, ..)| matches!(inputs.redrawn(task, index), Source::Values(..)));
        if is_stirred && !self.bears_stirring.contains_key(problem) {
            let bears = match self.reference.redrawn(inputs, inputs.case.seed)? {
                ReferenceAnswer::Expected(expected) => self.baseline_on(&expected)?.is_some(),
                _ => false,
            };
            self.bears_stirring.insert(Rc::clone(problem), bears);
        }
        Ok(inputs.can_be_redrawn(&self.testbed.task)
            && self.bears_stirring.get(problem) != Some(&false))
    }

    /// Whether two calls return the same memory.
    pub fn shares_outputs(&mut self, side: &mut Side, inputs: &Inputs) -> Judged<bool> {
        Ok(self.habits(side, inputs, false)?.shares_outputs)
    }

    /// Checks the timed call whose outputs are in `slot`.
    pub fn check_timed_call(
        &mut self,
        inputs: &Inputs,
        slot: usize,
        redraw: Option<u64>,
        depth: Depth,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let case = &inputs.case;
        let expected = match redraw {
            None => self.reference.expected(&case.problem, case.seed)?,
            Some(seed) => match self.reference.redrawn(inputs, seed)? {
                ReferenceAnswer::Expected(expected) => expected,
                ReferenceAnswer::Dropped(why) => {
                    note_dropped(
                        &TestCase {
                            redraw,
                            ..case.clone()
                        },
                        &why,
                        evidence,
                    );
                    return Ok(());
                }
                ReferenceAnswer::NotApplicable => return Ok(()),
            },
        };
        let look = self.look(slot, &expected)?;
        if depth != Depth::Rival && self.testbed.task.rules.identical && !look.is_gravely_flawed() {
            self.require_baselines_bits(slot, &expected)?;
        }
        self.weigh(Ok(look), &expected, evidence).map(drop)
    }

    /// The bytes that any kernel must move.
    pub fn compulsory_bytes(&mut self, inputs: &Inputs) -> Result<u64> {
        let expected = self
            .reference
            .expected(&inputs.case.problem, inputs.case.seed)?;
        self.reference.compulsory_bytes(&expected)
    }

    /// The small, odd hidden sizes of a verdict, which are the likeliest to have a tail.
    pub fn tail_problem(&mut self, seed: u64) -> Result<Option<Rc<Problem>>> {
        Ok(self
            .hidden_shapes(Depth::Verdict, seed, &mut Evidence::default())?
            .into_iter()
            .next())
    }

    /// One call on the task's own inputs.
    pub fn spot_check(&mut self, side: &mut Side, problem: &Rc<Problem>, seed: u64) -> Judged<()> {
        let mut evidence = Evidence::default();
        if let Some(expected) = self.usable(&TestCase::own(problem, seed), &mut evidence)? {
            let looked = self.call(side, &expected);
            self.weigh(looked, &expected, &mut evidence)?;
        }
        Ok(self.pool.revive(side)?)
    }

    /// Frees all that is known of a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.reference.forget(seed);
        self.record.retain(|case, _| case.seed != seed);
    }

    /// What is expected on a case, unless it does not suit the task.
    pub fn usable(
        &mut self,
        case: &TestCase,
        evidence: &mut Evidence,
    ) -> Result<Option<Rc<Expected>>> {
        match self.reference.ruling(case)? {
            ReferenceAnswer::Expected(expected) => return Ok(Some(expected)),
            ReferenceAnswer::NotApplicable => {}
            ReferenceAnswer::Dropped(why) => note_dropped(case, &why, evidence),
        }
        Ok(None)
    }

    /// Calls `side` once, in the first slot.
    pub fn run(&self, side: &mut Side, inputs: &Inputs) -> Judged<()> {
        self.testbed.stage(inputs, 0..1, None)?;
        self.testbed.device.finish()?;
        side.run(&inputs.case.problem, Block::ONCE)?;
        side.worker.rest()
    }

    pub fn call(&mut self, side: &mut Side, expected: &Expected) -> Judged<OutputComparison> {
        self.run(side, &expected.inputs)?;
        let layout = side.worker.layout_complaint.take();
        Ok(OutputComparison {
            layout,
            ..self.look(0, expected)?
        })
    }

    pub fn look(&mut self, slot: usize, expected: &Expected) -> Result<OutputComparison> {
        let mut look = self.compare(slot, expected)?;
        if !look.is_gravely_flawed() {
            look.flaws.extend(self.checkers_objection(slot, expected)?);
        }
        Ok(look)
    }

    pub fn checkers_objection(
        &mut self,
        slot: usize,
        expected: &Expected,
    ) -> Result<Option<Mismatch>> {
        // A checker that an output crashes, as an index out of range can, has not accepted it.
        let said =
            self.reference
                .ask_checker(&expected.inputs, slot)
                .or_else(|error| match error.blame {
                    hone_core::Blame::Input => Ok(Some(error.message)),
                    _ => Err(error),
                })?;
        let occasion = expected.inputs.case.described();
        Ok(said.map(|complaint| {
            Mismatch::of_call(format!(
                "the task's checker objects, on {occasion}: {complaint}"
            ))
        }))
    }

    pub fn with_baseline<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Side) -> Judged<T>,
    ) -> Judged<T> {
        let mut side = self
            .baseline
            .take()
            .map_or_else(|| self.pool.side(&self.programs.baseline), Ok)?;
        let done = work(self, &mut side);
        self.baseline = (!side.worker.is_spoilt()).then_some(side);
        done
    }

    /// `None` if the baseline fails. On what the task itself declares, that is a faulty task.
    pub fn baseline_on(&mut self, expected: &Expected) -> Result<Option<OutputComparison>> {
        Ok(self
            .try_baseline(expected)?
            .filter(|look| !look.is_gravely_flawed()))
    }

    /// `None` if it crashes.
    fn try_baseline(&mut self, expected: &Expected) -> Result<Option<OutputComparison>> {
        let case = &expected.inputs.case;
        if let Some(look) = self.record.get(case) {
            return Ok(look.clone());
        }
        let looked = self.with_baseline(|checker, baseline| {
            let look = checker.call(baseline, expected)?;
            let flaw = look
                .grave_flaws()
                .next()
                .filter(|_| case.is_declared())
                .cloned();
            flaw.map_or(Ok(look), |flaw| {
                Err(Failure::Wrong.because(flaw.reason).into())
            })
        });
        let look = match looked {
            Err(Stop::Rejected(_)) if !case.is_declared() => None,
            looked => Some(looked.map_err(|stop| stop.blaming("the baseline"))?),
        };
        if case.redraw.is_none() {
            self.record.insert(case.clone(), look.clone());
        }
        Ok(look)
    }

    /// Whether a candidate's call stands. `None` if it failed where the baseline does too.
    pub fn weigh(
        &mut self,
        looked: Judged<OutputComparison>,
        expected: &Expected,
        evidence: &mut Evidence,
    ) -> Judged<Option<OutputComparison>> {
        let case = &expected.inputs.case;
        let looked = match Stop::split(looked)? {
            Ok(look) if look.flaws.is_empty() && look.layout.is_none() => return Ok(Some(look)),
            looked => looked,
        };
        let baseline = self.try_baseline(expected)?;
        // Sizes that the baseline gets wrong in any output are sizes that it was not written for.
        let baseline = baseline
            .filter(|it| !(it.is_gravely_flawed() && (case.problem.hidden || looked.is_err())));
        let rejection = match (looked, baseline) {
            (Err(rejection), Some(_)) => rejection,
            (Ok(look), Some(baseline)) => match unexcused(&look, &baseline, case) {
                Some(reason) => Failure::Wrong.because(reason),
                None if look.is_gravely_flawed() => {
                    note_dropped(case, "the baseline fails on them too", evidence);
                    return Ok(None);
                }
                None => {
                    let note =
                        "its error is over the limit, but within twice the baseline's".to_owned();
                    if !look.flaws.is_empty() && !evidence.notes.contains(&note) {
                        evidence.notes.push(note);
                    }
                    return Ok(Some(look));
                }
            },
            (_, None) => {
                note_dropped(case, "the baseline fails on them too", evidence);
                return Ok(None);
            }
        };
        if rejection.failure == Failure::Wrong && case.problem.workload.is_random() {
            let why = "the task is random, so only a kernel that draws the very numbers that \
                       torch does can be told right";
            return Err(Failure::Undecidable
                .because(format!("{why}: {}", rejection.reason))
                .into());
        }
        Err(rejection.into())
    }

    /// Holds the outputs in `slot` to the baseline's bits.
    pub fn require_baselines_bits(&mut self, slot: usize, expected: &Expected) -> Judged<()> {
        let kept = self.keep_outputs(slot, &expected.inputs, &expected.inputs)?;
        if self.baseline_on(expected)?.is_none() {
            return Ok(());
        }
        self.with_baseline(|checker, baseline| checker.run(baseline, &expected.inputs))
            .map_err(|stop| stop.blaming("the baseline"))?;
        match self.first_change(&kept, &expected.inputs, true)? {
            Some(change) => {
                let occasion = expected.inputs.case.described();
                Err(Failure::Wrong
                    .because(format!(
                        "the task demands the baseline's very bits, and {change}, on {occasion}"
                    ))
                    .into())
            }
            None => Ok(()),
        }
    }

    /// Of each output of the call on `inputs` in `slot`, as large a corner as a call on `like` has.
    pub fn keep_outputs(
        &self,
        slot: usize,
        inputs: &Inputs,
        like: &Inputs,
    ) -> Result<Vec<Snapshot>> {
        let corners = like.case.problem.workload.outputs();
        let corners = corners.map(|(index, _, tensor)| {
            inputs
                .case
                .problem
                .layout
                .corner(&self.testbed.slots, slot, index, &tensor.valid)
        });
        corners
            .map(|corner| Snapshot::copy_of(corner, &self.testbed.device))
            .collect()
    }

    /// Where the bits in the first slot differ from `kept`. `slot_is_right` says which of the two
    /// is.
    pub fn first_change(
        &self,
        kept: &[Snapshot],
        inputs: &Inputs,
        slot_is_right: bool,
    ) -> Result<Option<String>> {
        for ((index, arg, tensor), kept) in inputs.case.problem.workload.outputs().zip(kept) {
            let (now, kept) = (
                inputs
                    .case
                    .problem
                    .layout
                    .valid(&self.testbed.slots, 0, index),
                kept.view(),
            );
            if let Some(Mismatches { count, first, .. }) =
                Mismatches::among(&self.testbed.device.measure(now, Against::Bits(kept))?)
            {
                let views = if slot_is_right {
                    [kept, now]
                } else {
                    [now, kept]
                };
                let element = explain::element(&self.testbed, arg, views, &tensor.valid, first)?;
                return Ok(Some(format!(
                    "{element}; {count} of the {} elements of `{}` differ",
                    now.count(),
                    arg.name
                )));
            }
        }
        Ok(None)
    }
}

/// The first of a call's faults that the baseline does not have too, in the same output.
fn unexcused(
    look: &OutputComparison,
    baseline: &OutputComparison,
    case: &TestCase,
) -> Option<String> {
    let is_excused = |flaw: &&Mismatch| {
        let is_shared = baseline
            .grave_flaws()
            .any(|other| other.output == flaw.output);
        is_shared
            || (flaw.is_marginal
                && look.score_of(flaw.output) <= 2.0 * baseline.score_of(flaw.output))
    };
    let flaw = look
        .grave_flaws()
        .chain(&look.flaws)
        .find(|flaw| !is_excused(flaw));
    let layout = look
        .layout
        .as_ref()
        .filter(|_| look.layout != baseline.layout);
    let layout = layout
        .map(|complaint| format!("{complaint} as the reference's is, on {}", case.described()));
    flaw.map(|flaw| flaw.reason.clone()).or(layout)
}

pub fn note_dropped(case: &TestCase, why: &str, evidence: &mut Evidence) {
    // Said once for a hidden size, whichever families it holds of.
    let note = format!(
        "on {}: {why}",
        if case.problem.hidden {
            case.problem.name()
        } else {
            case.described()
        }
    );
    if !evidence.unchecked.contains(&note) {
        evidence.unchecked.push(note);
    }
}

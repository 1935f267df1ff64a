//! The rig: a bench, with the referee and the workers that say whether one call on it was right.

use std::collections::HashMap;
use std::rc::Rc;

use hone_build::{Judged, Stop};
use hone_core::Result;
use hone_core::accuracy::Mismatches;
use hone_core::verdict::{Evidence, Failure};
use hone_device::host::Block;
use hone_device::ops::Against;

use super::inputs::{Case, Inputs};
use super::look::{Flaw, Look};
use super::referee::{Expected, Kept, Referee, Ruling};
use super::{Bench, Pool, Programs, Shape, Side, explain};
use crate::worker::Setup;

// Workers come first, so that they are gone before the buffers that they have mapped.
pub struct Rig {
    /// What the baseline cannot do is not asked of a candidate, so it is kept at hand.
    baseline: Option<Side>,
    pub pool: Pool,
    pub referee: Referee,
    pub bench: Rc<Bench>,
    pub programs: Programs,
    /// The baseline's showing on the cases that it has been tried on. `None` is a crash.
    record: HashMap<Case, Option<Look>>,
    /// For each output of a workload, how many terms its sums have.
    pub(super) longest_sums: HashMap<(Rc<Shape>, usize), f64>,
    /// For workloads whose timed calls would get stirred inputs, whether the reference and the
    /// baseline bear that.
    pub bears_stirring: HashMap<Rc<Shape>, bool>,
}

impl Rig {
    pub fn new(bench: Bench, programs: Programs, setup: Setup) -> Result<Self> {
        let bench = Rc::new(bench);
        let mut pool = Pool::new(Rc::clone(&bench), setup.clone());
        pool.prepare(&[programs.baseline.host()])?;
        let referee = Referee::new(Rc::clone(&bench), programs.clone(), setup)?;
        Ok(Self {
            baseline: None,
            pool,
            referee,
            bench,
            programs,
            record: HashMap::new(),
            longest_sums: HashMap::new(),
            bears_stirring: HashMap::new(),
        })
    }

    /// Frees all that is known of a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.referee.forget(seed);
        self.record.retain(|case, _| case.seed != seed);
    }

    /// What is expected on a case, unless it does not suit the task.
    pub fn usable(&mut self, case: &Case, evidence: &mut Evidence) -> Result<Option<Rc<Expected>>> {
        match self.referee.ruling(case)? {
            Ruling::Expected(expected) => return Ok(Some(expected)),
            Ruling::NotApplicable => {}
            Ruling::Dropped(why) => note_dropped(case, &why, evidence),
        }
        Ok(None)
    }

    /// Calls `side` once, in the first slot.
    pub fn run(&self, side: &mut Side, inputs: &Inputs) -> Judged<()> {
        self.bench.stage(inputs, 0..1, None)?;
        self.bench.device.finish()?;
        side.run(&inputs.case.shape, Block::ONCE)?;
        side.worker.rest()
    }

    pub fn call(&mut self, side: &mut Side, expected: &Expected) -> Judged<Look> {
        self.run(side, &expected.inputs)?;
        let layout = side.worker.layout_complaint.take();
        Ok(Look {
            layout,
            ..self.look(0, expected)?
        })
    }

    pub fn look(&mut self, slot: usize, expected: &Expected) -> Result<Look> {
        let mut look = self.compare(slot, expected)?;
        if !look.is_gravely_flawed() {
            look.flaws.extend(self.checkers_objection(slot, expected)?);
        }
        Ok(look)
    }

    pub fn checkers_objection(&mut self, slot: usize, expected: &Expected) -> Result<Option<Flaw>> {
        // A checker that an output crashes, as an index out of range can, has not accepted it.
        let said = self
            .referee
            .ask_checker(&expected.inputs, slot)
            .or_else(|error| match error.blame {
                hone_core::Blame::Input => Ok(Some(error.message)),
                _ => Err(error),
            })?;
        let occasion = expected.inputs.case.described();
        Ok(said.map(|complaint| {
            Flaw::of_call(format!(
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
    pub fn baseline_on(&mut self, expected: &Expected) -> Result<Option<Look>> {
        Ok(self
            .try_baseline(expected)?
            .filter(|look| !look.is_gravely_flawed()))
    }

    /// `None` if it crashes.
    fn try_baseline(&mut self, expected: &Expected) -> Result<Option<Look>> {
        let case = &expected.inputs.case;
        if let Some(look) = self.record.get(case) {
            return Ok(look.clone());
        }
        let looked = self.with_baseline(|rig, baseline| {
            let look = rig.call(baseline, expected)?;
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
        looked: Judged<Look>,
        expected: &Expected,
        evidence: &mut Evidence,
    ) -> Judged<Option<Look>> {
        let case = &expected.inputs.case;
        let looked = match Stop::split(looked)? {
            Ok(look) if look.flaws.is_empty() && look.layout.is_none() => return Ok(Some(look)),
            looked => looked,
        };
        let baseline = self.try_baseline(expected)?;
        // Sizes that the baseline gets wrong in any output are sizes that it was not written for.
        let baseline = baseline
            .filter(|it| !(it.is_gravely_flawed() && (case.shape.hidden || looked.is_err())));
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
        if rejection.failure == Failure::Wrong && case.shape.workload.is_random() {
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
        self.with_baseline(|rig, baseline| rig.run(baseline, &expected.inputs))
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
    pub fn keep_outputs(&self, slot: usize, inputs: &Inputs, like: &Inputs) -> Result<Vec<Kept>> {
        let corners = like.case.shape.workload.outputs();
        let corners = corners.map(|(index, _, tensor)| {
            inputs
                .case
                .shape
                .layout
                .corner(&self.bench.slots, slot, index, &tensor.valid)
        });
        corners
            .map(|corner| Kept::copy_of(corner, &self.bench.device))
            .collect()
    }

    /// Where the bits in the first slot differ from `kept`. `slot_is_right` says which of the two
    /// is.
    pub fn first_change(
        &self,
        kept: &[Kept],
        inputs: &Inputs,
        slot_is_right: bool,
    ) -> Result<Option<String>> {
        for ((index, arg, tensor), kept) in inputs.case.shape.workload.outputs().zip(kept) {
            let (now, kept) = (
                inputs.case.shape.layout.valid(&self.bench.slots, 0, index),
                kept.view(),
            );
            if let Some(Mismatches { count, first, .. }) =
                Mismatches::among(&self.bench.device.measure(now, Against::Bits(kept))?)
            {
                let views = if slot_is_right {
                    [kept, now]
                } else {
                    [now, kept]
                };
                let element = explain::element(&self.bench, arg, views, &tensor.valid, first)?;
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
fn unexcused(look: &Look, baseline: &Look, case: &Case) -> Option<String> {
    let is_excused = |flaw: &&Flaw| {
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

pub fn note_dropped(case: &Case, why: &str, evidence: &mut Evidence) {
    // Said once for a hidden size, whichever families it holds of.
    let note = format!(
        "on {}: {why}",
        if case.shape.hidden {
            case.shape.name()
        } else {
            case.described()
        }
    );
    if !evidence.unchecked.contains(&note) {
        evidence.unchecked.push(note);
    }
}

//! The rig: a bench, with the referee and the workers that say whether one call on it was right.

use std::collections::HashMap;
use std::rc::Rc;

use hone_core::Result;
use hone_core::accuracy::Mismatches;
use hone_core::verdict::{Evidence, Failure};
use hone_device::host::Block;
use hone_device::ops::Against;

use super::inputs::{Case, Inputs};
use super::look::{self, Flaw, Look};
use super::referee::{Expected, Kept, Referee, Ruling};
use super::{Bench, Pool, Programs, Shape, Side, explain};
use crate::stop::{Judged, Stop};
use crate::worker::Setup;

// Workers come first, so that they are gone before the buffers that they have mapped.
pub struct Rig {
    /// What the baseline cannot do is not asked of a candidate, so it is kept at hand.
    baseline: Option<Side>,
    pub pool: Pool,
    pub referee: Referee,
    pub bench: Rc<Bench>,
    pub programs: Programs,
    /// The baseline's showing on the cases that it has been tried on. `None` is a failure.
    record: HashMap<Case, Option<Look>>,
    longest_sums: HashMap<Rc<Shape>, f64>,
    /// For workloads whose timed calls would get stirred inputs, whether the reference and the baseline bear that.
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
        Ok(self.look(0, expected)?)
    }

    pub fn look(&mut self, slot: usize, expected: &Expected) -> Result<Look> {
        let mut look = look::at(&self.bench, slot, expected)?;
        if look.is_marginally_flawed()
            && (look.terms_to_explain <= self.longest_sum(expected)?
                || self.passes_with_several_draws(slot, expected)?)
        {
            (look.flaw, look.check.limit) = (None, look.check.score.ceil());
        }
        if !look.is_gravely_flawed() {
            // A checker that an output crashes, as an index out of range can, has not accepted it.
            let said = self.referee.ask_checker(&expected.inputs, slot).or_else(|error| match error.blame {
                hone_core::Blame::Input => Ok(Some(error.message)),
                _ => Err(error),
            })?;
            if let Some(complaint) = said {
                let reason =
                    format!("the task's checker objects, on {}: {complaint}", expected.inputs.case.described());
                look.flaw = Some(Flaw { reason, is_marginal: false });
            }
        }
        Ok(look)
    }

    /// Its score stays that of one draw, like the baseline's beside which it may be set.
    fn passes_with_several_draws(&mut self, slot: usize, expected: &Expected) -> Result<bool> {
        let Some(better) = self.referee.with_several_draws(expected)? else { return Ok(false) };
        Ok(look::at(&self.bench, slot, &better)?.flaw.is_none())
    }

    /// On values of another family an element may have no effect at all, so the longest so far is kept.
    fn longest_sum(&mut self, expected: &Expected) -> Result<f64> {
        let longest = self.referee.longest_sum(expected)?;
        let known = self.longest_sums.entry(Rc::clone(&expected.inputs.case.shape)).or_default();
        *known = known.max(longest);
        Ok(*known)
    }

    pub fn with_baseline<T>(&mut self, work: impl FnOnce(&mut Self, &mut Side) -> Judged<T>) -> Judged<T> {
        let mut side = self.baseline.take().map_or_else(|| self.pool.side(&self.programs.baseline), Ok)?;
        let done = work(self, &mut side);
        self.baseline = (!side.worker.is_spoilt()).then_some(side);
        done
    }

    /// `None` if the baseline fails. On what the task itself declares, that is a faulty task.
    pub fn baseline_on(&mut self, expected: &Expected) -> Result<Option<Look>> {
        let case = &expected.inputs.case;
        if let Some(look) = self.record.get(case) {
            return Ok(look.clone());
        }
        let looked = self.with_baseline(|rig, baseline| match rig.call(baseline, expected)? {
            Look { flaw: Some(Flaw { reason, is_marginal: false }), .. } => Err(Failure::Wrong.because(reason).into()),
            look => Ok(look),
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
        let (rejection, marginal) = match Stop::split(looked)? {
            Ok(look) => match look.flaw.clone() {
                None => return Ok(Some(look)),
                Some(flaw) => (Failure::Wrong.because(flaw.reason), flaw.is_marginal.then_some(look)),
            },
            Err(rejection) => (rejection, None),
        };
        let Some(baseline) = self.baseline_on(expected)? else {
            note_dropped(case, "the baseline fails on them too", evidence);
            return Ok(None);
        };
        if let Some(look) = marginal.filter(|look| look.share_of_limit() <= 2.0 * baseline.share_of_limit()) {
            let note = "its error is over the limit, but within twice the baseline's".to_owned();
            if !evidence.notes.contains(&note) {
                evidence.notes.push(note);
            }
            return Ok(Some(look));
        }
        if rejection.failure == Failure::Wrong && case.shape.workload.is_random() {
            let why =
                "the task is random, so only a kernel that draws the very numbers that torch does can be told right";
            return Err(Failure::Undecidable.because(format!("{why}: {}", rejection.reason)).into());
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
                    .because(format!("the task demands the baseline's very bits, and {change}, on {occasion}"))
                    .into())
            }
            None => Ok(()),
        }
    }

    /// Of each output of the call on `inputs` in `slot`, as large a corner as a call on `like` has.
    pub fn keep_outputs(&self, slot: usize, inputs: &Inputs, like: &Inputs) -> Result<Vec<Kept>> {
        let corners = like.case.shape.workload.outputs();
        let corners = corners
            .map(|(index, _, tensor)| inputs.case.shape.layout.corner(&self.bench.slots, slot, index, &tensor.valid));
        corners.map(|corner| Kept::copy_of(corner, &self.bench.device)).collect()
    }

    /// Where the bits in the first slot differ from `kept`. `slot_is_right` says which of the two is.
    pub fn first_change(&self, kept: &[Kept], inputs: &Inputs, slot_is_right: bool) -> Result<Option<String>> {
        for ((index, arg, tensor), kept) in inputs.case.shape.workload.outputs().zip(kept) {
            let (now, kept) = (inputs.case.shape.layout.valid(&self.bench.slots, 0, index), kept.view());
            if let Some(Mismatches { count, first, .. }) =
                Mismatches::among(&self.bench.device.measure(now, Against::Bits(kept))?)
            {
                let views = if slot_is_right { [kept, now] } else { [now, kept] };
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

pub fn note_dropped(case: &Case, why: &str, evidence: &mut Evidence) {
    // Said once for a hidden size, whichever families it holds of.
    let note = format!("on {}: {why}", if case.shape.hidden { case.shape.name() } else { case.described() });
    if !evidence.unchecked.contains(&note) {
        evidence.unchecked.push(note);
    }
}

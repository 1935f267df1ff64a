//! Which inputs a kernel is tried on, and trying it on them.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_build::{Judged, Reference, Stop};
use hone_core::task::Whereabouts;
use hone_core::verdict::{Depth, Evidence, Failure, Numerics, Rejection};
use hone_core::{Family, Result, text};
use rand::prelude::*;
use strum::VariantArray;

use super::Checker;
use super::look::OutputComparison;
use crate::inputs::TestCase;
use crate::pool::Side;
use crate::reference::Expected;
use crate::testbed::Problem;

/// At a promotion, so many workloads get hidden sizes near them.
const MAX_NEIGHBOURHOODS: usize = 4;
const SHRINKING_TIME: Duration = Duration::from_secs(1);

impl Checker {
    pub fn hidden_shapes(
        &mut self,
        depth: Depth,
        seed: u64,
        evidence: &mut Evidence,
    ) -> Result<Vec<Rc<Problem>>> {
        if depth != Depth::Verdict {
            return self.draw_hidden(depth, seed, evidence);
        }
        if !self.hidden.contains_key(&seed) {
            let mut own = Evidence::default();
            let problems = self.draw_hidden(depth, seed, &mut own)?;
            self.hidden.insert(seed, (problems, own.unchecked));
        }
        let (problems, unchecked) = &self.hidden[&seed];
        evidence.unchecked.extend(unchecked.iter().cloned());
        Ok(problems.clone())
    }

    /// The same seed gives the same sizes.
    fn draw_hidden(
        &mut self,
        depth: Depth,
        seed: u64,
        evidence: &mut Evidence,
    ) -> Result<Vec<Rc<Problem>>> {
        let (testbed, mut rng) = (Rc::clone(&self.testbed), StdRng::seed_from_u64(seed));
        let (task, usual) = (&testbed.task, &testbed.representative().workload);
        if task.ranges.is_empty() || depth == Depth::Rival {
            return Ok(Vec::new());
        }
        let mut wanted = Vec::from(
            [Whereabouts::Small, Whereabouts::Least, Whereabouts::Below]
                .map(|place| (usual, place)),
        );
        if depth == Depth::Promotion {
            wanted.extend((0..task.ranges.len()).map(|size| (usual, Whereabouts::Most(size))));
            for like in task.workloads.sample(&mut rng, MAX_NEIGHBOURHOODS) {
                wanted.extend([(like, Whereabouts::Below), (like, Whereabouts::Above)]);
            }
        }
        let (mut problems, mut seen) = (Vec::new(), Vec::new());
        for workload in wanted
            .into_iter()
            .filter_map(|(like, place)| task.hidden(like, place, &mut rng))
        {
            let name = workload.name.clone();
            if !seen.contains(&name) {
                match self.reference.hidden_shape(workload)? {
                    Ok(problem) => problems.push(problem),
                    Err(why) => evidence
                        .unchecked
                        .push(format!("on the hidden sizes {name}: {why}")),
                }
                seen.push(name);
            }
        }
        Ok(problems)
    }

    /// The task's own inputs come first, on its smallest workload first: they are the likeliest to
    /// fail, and the easiest to debug.
    pub fn cases(&self, hidden: &[Rc<Problem>], depth: Depth, seed: u64) -> Vec<TestCase> {
        let mut declared = Vec::from_iter(&self.testbed.problems);
        declared.sort_by_key(|problem| problem.layout.bytes());
        let mut cases = Vec::new();
        for &family in Family::VARIANTS {
            let is_tried = |problem: &&Rc<Problem>| match family {
                Family::Own => true,
                // A lane past the end that reads as 0 wins a maximum only over negative values.
                Family::Centred | Family::Negative if problem.hidden => true,
                _ => {
                    !problem.hidden
                        && (depth == Depth::Promotion || *problem == self.testbed.representative())
                }
            };
            let problems = declared.iter().copied().chain(hidden).filter(is_tried);
            cases.extend(problems.map(|problem| TestCase {
                family,
                ..TestCase::own(problem, seed)
            }));
        }
        // Where no family alters a script's inputs, only a second draw shows that a kernel
        // remembers its answer.
        for problem in declared
            .into_iter()
            .filter(|problem| problem.workload.scripted.is_some())
        {
            if problem
                .workload
                .inputs()
                .all(|(_, arg, tensor)| arg.dtype.precision().is_none() || tensor.fixed)
            {
                // A script is not given a seed's lowest bit.
                cases.push(TestCase::own(problem, seed.wrapping_add(2)));
            }
        }
        cases
    }

    pub fn check_case(
        &mut self,
        side: &mut Side,
        case: &TestCase,
        depth: Depth,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let Some(expected) = self.usable(case, evidence)? else {
            return Ok(());
        };
        self.pool.revive(side)?;
        let looked = self.call(side, &expected);
        let is_first = case.is_declared() && case.problem == *self.testbed.representative();
        if is_first && looked.is_ok() {
            match self.reference.ask_format(&expected.inputs) {
                Ok(said) => evidence.format_check = said,
                Err(error) => evidence.unchecked.push(format!(
                    "by the format's own checker: {}",
                    text::first_line(&error.message)
                )),
            }
        }
        if self.testbed.task.rules.identical
            && depth != Depth::Rival
            && looked.as_ref().is_ok_and(|look| !look.is_gravely_flawed())
        {
            self.require_baselines_bits(0, &expected)?;
        }
        match self.weigh(looked, &expected, evidence) {
            Ok(Some(look)) => {
                if is_first {
                    evidence.numerics = self.beside_baseline(&look, &expected)?;
                }
                evidence.checks.push(look.check);
            }
            Ok(None) => self.pool.revive(side)?,
            Err(Stop::Rejected(rejection))
                if rejection.failure == Failure::Wrong && depth != Depth::Rival =>
            {
                drop(expected);
                return Err(self.shrunk(side, case, rejection)?.into());
            }
            Err(stop) => return Err(stop),
        }
        Ok(())
    }

    fn beside_baseline(
        &mut self,
        look: &OutputComparison,
        expected: &Expected,
    ) -> Result<Option<Numerics>> {
        let has_truth = !matches!(self.programs.reference, Reference::Narrow(_));
        Ok(self.baseline_on(expected)?.map(|baseline| {
            let bits_changed = look.fingerprints != baseline.fingerprints;
            // Between equally good kernels, the inputs' luck would decide.
            let is_nearer = look.error < 0.98 * baseline.error;
            Numerics {
                bits_changed,
                nearer_to_float64: (bits_changed && has_truth).then_some(is_nearer),
            }
        }))
    }

    /// Adds the smallest sizes that are found to fail too.
    fn shrunk(
        &mut self,
        side: &mut Side,
        case: &TestCase,
        mut rejection: Rejection,
    ) -> Result<Rejection> {
        let (start, seed, task) = (Instant::now(), !case.seed, self.testbed.task.clone());
        let (mut smallest, mut found) = (Rc::clone(&case.problem), None);
        let mut to_try = task.smaller(&smallest.workload).into_iter();
        while let Some(workload) = to_try
            .next()
            .filter(|_| start.elapsed() < SHRINKING_TIME && !side.worker.is_spoilt())
        {
            let Ok(problem) = self.reference.hidden_shape(workload)? else {
                continue;
            };
            let smaller = TestCase {
                family: case.family,
                ..TestCase::own(&problem, seed)
            };
            let Some(expected) = self.usable(&smaller, &mut Evidence::default())? else {
                continue;
            };
            let looked = self.call(side, &expected);
            if let Err(failure) =
                Stop::split(self.weigh(looked, &expected, &mut Evidence::default()))?
            {
                (smallest, found) = (problem, Some(failure.reason));
                to_try = task.smaller(&smallest.workload).into_iter();
            }
        }
        self.forget(seed);
        if let Some(reason) = found {
            rejection.reason += &format!(
                "\nthe smallest failure found: {}",
                text::first_line(&reason)
            );
        }
        Ok(rejection)
    }
}

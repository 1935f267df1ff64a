//! One verdict: build, check, race.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hone_build::{Host, Judged, Plan, Program, Stop};
use hone_core::comparison::Speed;
use hone_core::verdict::{Depth, Evidence, Finding, Twin, Verdict};
use hone_core::{Candidate, Result, Target};

use super::JudgeServer;
use crate::inputs::TestCase;
use crate::job::{Evaluation, Timing};
use crate::pool::Side;
use crate::testbed::Problem;
use crate::{lock, race};

impl JudgeServer {
    pub(super) fn judge(&mut self, evaluation: &Evaluation) -> Result<Verdict> {
        let (start, depth, seed) = (Instant::now(), evaluation.depth, evaluation.seed);
        let mut evidence = Evidence {
            notes: self.checker.programs.notes.clone(),
            ..Evidence::default()
        };
        self.setup.pins.extend(evaluation.pins.iter().cloned());
        let found = self.hear(evaluation, &mut evidence);
        if depth == Depth::Promotion {
            self.checker.forget(seed);
        }
        evidence.pins = self.setup.pins.of(&evaluation.candidate.digest());
        let finding = Stop::split(found)?.unwrap_or_else(Finding::Rejected);
        Ok(Verdict {
            finding,
            depth,
            seed,
            evidence,
            seconds: start.elapsed().as_secs_f64(),
        })
    }

    /// Python is only loaded: its JIT builds during a call.
    pub(super) fn build(&mut self, candidate: &Candidate) -> Judged<()> {
        let testbed = Rc::clone(&self.checker.testbed);
        self.builder.admit(&testbed.task, candidate)?;
        let [program] = self
            .builder
            .each([Plan::candidate(&testbed.task, candidate)]);
        let program = program?;
        program.bindings(&testbed.task, self.setup.sm_count)?;
        if program.host() == Host::Python {
            let _lock = lock::take(testbed.device.facts());
            self.checker
                .pool
                .side(&program)?
                .worker
                .bind(testbed.representative().call(&program))?;
        }
        Ok(())
    }

    fn hear(&mut self, evaluation: &Evaluation, evidence: &mut Evidence) -> Judged<Finding> {
        let (task, depth) = (Arc::clone(&self.checker.testbed.task), evaluation.depth);
        let kept = self.opponents.take_if(|[side, _]| {
            depth == Depth::Promotion || side.program.id != evaluation.best.digest()
        });
        kept.into_iter()
            .flatten()
            .for_each(|side| side.worker.dismiss());
        if depth != Depth::Rival {
            self.builder.admit(&task, &evaluation.candidate)?;
        }
        let [candidate, best] = self.builder.each(
            [&evaluation.candidate, &evaluation.best].map(|kernel| Plan::candidate(&task, kernel)),
        );
        let (best, candidate) = (
            best.map_err(|stop| stop.blaming("the kernel to beat"))?,
            candidate?,
        );

        let _lock = lock::take(self.checker.testbed.device.facts());
        self.coming = candidate.host();
        let mut side = self.checker.pool.side(&candidate)?;
        let heard = self.examine(&mut side, &best, evaluation, evidence);
        match &heard {
            Ok(Finding::Correct(comparison)) if evaluation.succeeds && comparison.is_win() => {
                self.crown(side, evaluation.seed)?
            }
            Ok(Finding::Untimed) if evaluation.succeeds => self.crown(side, evaluation.seed)?,
            _ => side.worker.dismiss(),
        }
        // After the race, which its workers would disturb.
        let is_faster = matches!(&heard, Ok(Finding::Correct(comparison)) if comparison.ratio.speed == Speed::Faster);
        if depth == Depth::Promotion && is_faster {
            self.test_generality(&evaluation.candidate, &candidate, evaluation.seed, evidence);
        }
        heard
    }

    /// Makes the winner's worker, whose JIT has built already, the one to beat, and builds its
    /// control.
    fn crown(&mut self, winner: Side, seed: u64) -> Result<()> {
        self.opponents
            .take()
            .into_iter()
            .flatten()
            .for_each(|side| side.worker.dismiss());
        let mut control = self.checker.pool.side(&winner.program)?;
        self.checker.pool.prepare(&[self.coming])?;
        let expected = self
            .checker
            .reference
            .expected(&Rc::clone(self.checker.testbed.representative()), seed)?;
        if Stop::split(self.checker.run(&mut control, &expected.inputs))?.is_ok() {
            self.opponents = Some([winner, control]);
        }
        Ok(())
    }

    fn examine(
        &mut self,
        side: &mut Side,
        best: &Arc<Program>,
        evaluation: &Evaluation,
        evidence: &mut Evidence,
    ) -> Judged<Finding> {
        let twin = self.twin(side, best, evaluation, evidence)?;
        let is_raced = evaluation.timing != Timing::Never && twin.is_none();
        let mut wanted = vec![
            best.host();
            if is_raced && self.opponents.is_none() {
                2
            } else {
                0
            }
        ];
        // The next candidate's worker starts while this one's JIT builds.
        wanted.extend((self.coming == Host::Python && is_raced).then_some(Host::Python));
        self.checker.pool.prepare(&wanted)?;

        if evaluation.depth != Depth::Probe {
            self.check(side, evaluation, evidence)?;
        }
        if !is_raced {
            evidence.unchecked.extend(
                twin.is_none()
                    .then(|| "in timed calls: there were none".into()),
            );
            return Ok(twin.map_or(Finding::Untimed, Finding::Refactor));
        }
        let mut opponents = match self.opponents.take() {
            Some(opponents) => opponents,
            None => [self.checker.pool.side(best)?, self.checker.pool.side(best)?],
        };
        let compared = race::all(
            &mut self.checker,
            side,
            &mut opponents,
            evaluation,
            evidence,
        );
        // On a GPU a process may be a little slow for all its life, and would blur every later
        // race.
        let mut races = compared.iter().flat_map(|comparison| &comparison.workloads);
        let is_unlucky = self.checker.testbed.task.target == Target::Cuda
            && races.any(|raced| raced.race.samples.is_biased());
        if is_unlucky || opponents.iter().any(|side| side.worker.is_spoilt()) {
            opponents.into_iter().for_each(|side| side.worker.dismiss());
        } else {
            self.opponents = Some(opponents);
        }
        compared.map(if evaluation.depth == Depth::Probe {
            Finding::Probe
        } else {
            Finding::Correct
        })
    }

    /// The kernel whose code and launches the candidate has, if there is one.
    fn twin(
        &mut self,
        side: &mut Side,
        best: &Program,
        evaluation: &Evaluation,
        evidence: &mut Evidence,
    ) -> Judged<Option<Twin>> {
        // A Python worker is asked before it has run any of the candidate.
        let (program, task) = (Arc::clone(&side.program), &self.checker.testbed.task);
        let mut code_of = |program: &Program| side.worker.code_of(program, task);
        evidence.code = code_of(&program)?;
        let Some(code) = evidence
            .code
            .clone()
            .filter(|_| evaluation.timing == Timing::UnlessRefactor)
        else {
            return Ok(None);
        };
        if best.host() == program.host() && code_of(best)? == Some(code.clone()) {
            return Ok(Some(Twin::Opponent));
        }
        Ok(evaluation
            .earlier
            .iter()
            .find(|(_, earlier)| *earlier == code)
            .map(|(attempt, _)| Twin::Attempt(*attempt)))
    }

    fn check(
        &mut self,
        side: &mut Side,
        evaluation: &Evaluation,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let (depth, seed, program) = (evaluation.depth, evaluation.seed, Arc::clone(&side.program));
        let inspections = match depth {
            Depth::Promotion => self.checker.start_inspections(
                (&evaluation.candidate, &program),
                &self.builder.toolchain,
                &self.setup,
                evidence,
            )?,
            _ => Vec::new(),
        };
        let mut hidden = self.checker.hidden_shapes(depth, seed, evidence)?;
        for border in self.checker.testbed.task.borders(&program.branches) {
            let name = border.name.clone();
            match self.checker.reference.hidden_shape(border)? {
                Ok(problem) => hidden.push(problem),
                Err(why) => evidence
                    .unchecked
                    .push(format!("at the dispatcher's border {name}: {why}")),
            }
        }
        for case in self.checker.cases(&hidden, depth, seed) {
            self.checker.check_case(side, &case, depth, evidence)?;
        }
        if depth == Depth::Rival {
            return Ok(());
        }
        self.checker
            .check_conduct(side, &evaluation.candidate, depth, seed, evidence)?;
        if depth == Depth::Verdict {
            let sanitizer = if self.checker.testbed.task.target == Target::Cuda {
                "with the sanitizer"
            } else {
                "for stray reads"
            };
            evidence.unchecked.push(format!(
                "{sanitizer}, nor on the largest sizes: those come before a promotion"
            ));
            return Ok(());
        }
        // Small odd sizes are the quickest, and the likeliest to have a tail.
        let passed = |problem: &&Rc<Problem>| {
            evidence
                .checks
                .iter()
                .any(|check| check.workload == problem.workload.name)
        };
        let smallest = self
            .checker
            .testbed
            .problems
            .iter()
            .min_by_key(|problem| problem.layout.bytes());
        let case = hidden
            .first()
            .filter(passed)
            .or(smallest)
            .map(|problem| TestCase::own(problem, seed));
        if let Some(expected) = case
            .map(|case| self.checker.usable(&case, evidence))
            .transpose()?
            .flatten()
        {
            for inspection in inspections {
                self.checker.inspect(
                    inspection,
                    (&program, &expected.inputs),
                    &self.setup,
                    evidence,
                )?;
            }
        }
        self.checker
            .probe_the_largest(side, &self.setup, seed, evidence)
    }
}

//! Evaluates one candidate: it is built, checked, and raced against the best kernel so far.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use hone_build::{BuildPlan, Builder, Program, WorkerKind};
use hone_core::comparison::{Comparison, Speed};
use hone_core::memory::{MemoryComparison, Peaks};
use hone_core::task::Rival;
use hone_core::verdict::{Evidence, Finding, Generality, SameCodeAs, Verdict};
use hone_core::{Digest, JudgeResult, JudgeResultExt, Result, Target};

use crate::check::{self, CheckPlan, Checker, generality};
use crate::job::{Evaluation, Timing};
use crate::pool::{KernelRunner, WorkerPool};
use crate::prebuild::{self, Prebuild, Sharing};
use crate::race;

/// What one evaluation leaves for the next.
#[derive(Default)]
pub struct EvaluationCache {
    /// The best kernel so far, and its control.
    opponents: Option<[KernelRunner; 2]>,
    /// By program. A run's final race would otherwise test its winner again.
    generalities: HashMap<Digest, Generality>,
    /// The rivals that have been given to build workers, whatever came of it.
    prebuilt_rivals: HashSet<String>,
}

impl EvaluationCache {
    /// Starts the opponents, unless they have been kept.
    fn opponents(
        &mut self,
        pool: &mut WorkerPool,
        best: &Arc<Program>,
    ) -> Result<&mut [KernelRunner; 2]> {
        Ok(match &mut self.opponents {
            Some(opponents) => opponents,
            none => none.insert([pool.runner(best)?, pool.runner(best)?]),
        })
    }
}

/// Runs one evaluation request.
pub struct Evaluator<'a> {
    pub checker: &'a mut Checker,
    pub builder: &'a Builder,
    pub cache: &'a mut EvaluationCache,
    /// Set to the kind of worker that this candidate needs, which the next is likely to need too.
    pub next_worker: &'a mut WorkerKind,
    pub evaluation: &'a Evaluation,
}

impl Evaluator<'_> {
    pub fn run(mut self) -> Result<Verdict> {
        let start = Instant::now();
        let evaluation = self.evaluation;
        let mut plan = CheckPlan::of(evaluation.depth);
        plan.tries_extreme_families |= evaluation.adds_extreme_families;
        let mut evidence = Evidence {
            notes: self.checker.programs.notes.clone(),
            ..Evidence::default()
        };
        self.checker
            .config
            .pins
            .extend(evaluation.pins.iter().cloned());
        let is_in_place = self.has_in_place_rival(&plan);
        self.checker.testbed.has_in_place_rival.set(is_in_place);
        let finding = self.evaluate(&plan, &mut evidence);
        self.checker.testbed.has_in_place_rival.set(false);
        if plan.is_confirmation {
            self.checker.forget(evaluation.seed);
        }
        evidence.pins = self.checker.config.pins.of(&evaluation.candidate.digest());
        Ok(Verdict {
            finding: finding.or_else(|error| error.into_rejection().map(Finding::Rejected))?,
            depth: evaluation.depth,
            seed: evaluation.seed,
            evidence,
            seconds: start.elapsed().as_secs_f64(),
        })
    }

    fn evaluate(&mut self, plan: &CheckPlan, evidence: &mut Evidence) -> JudgeResult<Finding> {
        let evaluation = self.evaluation;
        if let Some([best, _]) = &self.cache.opponents
            && (plan.is_confirmation || best.program.id != evaluation.best.digest())
        {
            self.kill_opponents();
        }
        let task = &self.checker.testbed.task;
        if plan.enforces_rules {
            self.builder.admit(task, &evaluation.candidate)?;
        }
        let sources = [&evaluation.candidate, &evaluation.best];
        let [candidate, best] = self
            .builder
            .build_each(sources.map(|source| BuildPlan::candidate(task, source)));
        let best = best.map_err(|error| error.into_task_error("the kernel to beat"))?;
        let candidate = candidate?;
        self.prebuild_rivals()?;

        let _lock = self.checker.config.lock.share();
        *self.next_worker = candidate.worker_kind();
        let mut runner = self.checker.pool.runner(&candidate)?;
        let finding = self.check_and_race(plan, &mut runner, &best, evidence);
        if evaluation.succeeds && finding.as_ref().is_ok_and(replaces_the_best) {
            self.make_opponent(runner)?;
        } else {
            runner.worker.kill_in_background();
        }
        // This comes after the race, which its workers would disturb.
        if plan.is_confirmation && finding.as_ref().is_ok_and(is_faster) {
            self.record_generality(&candidate, evidence);
        }
        finding
    }

    /// Builds the rivals of this job and of later ones. One that fails is left to its own verdict.
    fn prebuild_rivals(&mut self) -> Result<()> {
        let evaluation = self.evaluation;
        let testbed = Rc::clone(&self.checker.testbed);
        let task = &testbed.task;
        let build = |rival: &Rival| {
            self.builder
                .build(BuildPlan::candidate(task, &rival.kernel))
        };
        let mut programs = Vec::new();
        let mut built_once = Vec::new();
        for rival in &task.rivals {
            let is_wanted = evaluation.rivals_to_build.contains(&rival.name)
                || [&evaluation.candidate, &evaluation.best].contains(&&rival.kernel);
            if is_wanted
                && prebuild::suits(&rival.kernel, task.target)
                && self.cache.prebuilt_rivals.insert(rival.name.clone())
                && let Ok(program) = build(rival)
            {
                // PDL changes none of Inductor's GEMM and convolution templates, so those need be
                // built and tuned only once.
                let twin = rival.twin_without_pdl().and_then(|it| task.rival(it).ok());
                if let Some(Ok(donor)) = twin.map(build) {
                    self.checker.config.jit_builds.inherit(&program, donor);
                }
                if prebuild::is_built_once(&rival.kernel) {
                    built_once.push(programs.len());
                }
                programs.push(program);
            }
        }
        let prebuild = Prebuild {
            programs: &programs,
            built_once: &built_once,
            problems: &testbed.problems,
            seed: evaluation.seed,
            sharing: Sharing::Never,
        };
        prebuild.run(self.checker).map(drop)
    }

    fn check_and_race(
        &mut self,
        plan: &CheckPlan,
        runner: &mut KernelRunner,
        best: &Arc<Program>,
        evidence: &mut Evidence,
    ) -> JudgeResult<Finding> {
        let evaluation = self.evaluation;
        let same_code = self.find_same_code(runner, best, evidence)?;
        if same_code.is_none() && evaluation.timing != Timing::Never {
            self.prestart_for_race(best)?;
        }
        let toolchain = &self.builder.toolchain;
        check::carry_out(
            plan,
            self.checker,
            runner,
            &evaluation.candidate,
            toolchain,
            evaluation.seed,
            evidence,
        )?;

        if let Some(original) = same_code {
            return Ok(Finding::Refactor(original));
        }
        if evaluation.timing == Timing::Never {
            evidence
                .unchecked
                .push("in timed calls: there were none".into());
            return Ok(Finding::Untimed);
        }
        let memory = self.compare_peaks(plan, best, evidence)?;
        let mut comparison = self.race(plan, runner, best, evidence)?;
        comparison.memory = memory;
        Ok(if plan.checks_outputs {
            Finding::Correct(comparison)
        } else {
            Finding::Probe(comparison)
        })
    }

    /// Records the digest of the candidate's code. Returns the kernel that has the same code and
    /// launches, if there is one and the request lets that spare the race.
    ///
    /// This comes first, so that a Python worker answers before it has run any of the candidate.
    fn find_same_code(
        &self,
        runner: &mut KernelRunner,
        best: &Program,
        evidence: &mut Evidence,
    ) -> JudgeResult<Option<SameCodeAs>> {
        let task = &self.checker.testbed.task;
        evidence.code = runner.worker.code_of(&runner.program, task)?;
        if evidence.code.is_none() || self.evaluation.timing != Timing::UnlessRefactor {
            return Ok(None);
        }
        if best.worker_kind() == runner.program.worker_kind()
            && runner.worker.code_of(best, task)? == evidence.code
        {
            return Ok(Some(SameCodeAs::Opponent));
        }
        let mut earlier = self.evaluation.earlier.iter();
        let same = earlier.find(|(_, code)| Some(code) == evidence.code.as_ref());
        Ok(same.map(|(attempt, _)| SameCodeAs::Attempt(*attempt)))
    }

    /// Starts the opponents' workers, so that they are ready when the checks end.
    fn prestart_for_race(&mut self, best: &Program) -> Result<()> {
        let mut kinds = Vec::new();
        if self.cache.opponents.is_none() {
            kinds.extend([best.worker_kind(); 2]);
        }
        // A winner needs a control. And the next candidate's worker can start while this one's JIT
        // builds.
        if self.evaluation.succeeds || *self.next_worker == WorkerKind::Python {
            kinds.push(*self.next_worker);
        }
        self.checker.pool.prestart(&kinds)
    }

    /// `evidence` has the candidate's peak, and the best's is measured here. A rival is only
    /// timed against its opponent, and a probe has no peak.
    fn compare_peaks(
        &mut self,
        plan: &CheckPlan,
        best: &Arc<Program>,
        evidence: &Evidence,
    ) -> Result<Option<MemoryComparison>> {
        let testbed = Rc::clone(&self.checker.testbed);
        if !(testbed.task.rules.optimizes_memory() && plan.enforces_rules && plan.checks_outputs) {
            return Ok(None);
        }
        let [opponent, _] = self.cache.opponents(&mut self.checker.pool, best)?;
        let measured = check::measure_peak(self.checker, opponent, self.evaluation.seed);
        if measured.is_err() {
            self.kill_opponents();
        }
        Ok(Some(MemoryComparison {
            peaks: Peaks {
                best_bytes: measured
                    .map_err(|error| error.into_task_error("the kernel to beat"))?,
                candidate_bytes: check::required_peak(&evidence.passes)?,
            },
            against_baseline: self.evaluation.best == testbed.task.baseline,
        }))
    }

    fn race(
        &mut self,
        plan: &CheckPlan,
        runner: &mut KernelRunner,
        best: &Arc<Program>,
        evidence: &mut Evidence,
    ) -> JudgeResult<Comparison> {
        let opponents = self.cache.opponents(&mut self.checker.pool, best)?;
        let comparison = race::all(
            self.checker,
            runner,
            opponents,
            plan,
            self.evaluation.seed,
            evidence,
        );
        // On a GPU a process may be a little slow all its life, and would blur every later race.
        let mut workloads = comparison
            .iter()
            .flat_map(|comparison| &comparison.workloads);
        let is_biased = self.checker.testbed.task.target == Target::Cuda
            && workloads.any(|workload| workload.race.samples.is_biased());
        if is_biased || opponents.iter().any(|opponent| opponent.worker.is_dead()) {
            self.kill_opponents();
        }
        comparison
    }

    /// Keeps the winner's worker, whose JIT has built already, as the next kernel to beat. One call
    /// makes its control's JIT build too.
    fn make_opponent(&mut self, winner: KernelRunner) -> Result<()> {
        self.kill_opponents();
        let mut control = self.checker.pool.runner(&winner.program)?;
        self.checker.pool.prestart(&[*self.next_worker])?;
        let expected = self
            .checker
            .expected_on_representative(self.evaluation.seed)?;
        if self
            .checker
            .call(&mut control, &expected.inputs)
            .accepted()?
            .is_some()
        {
            self.cache.opponents = Some([winner, control]);
        }
        Ok(())
    }

    /// A candidate that is a copy of such a rival gets no allowance, since it is held to the rules.
    fn has_in_place_rival(&self, plan: &CheckPlan) -> bool {
        let task = &self.checker.testbed.task;
        let sides = [&self.evaluation.candidate, &self.evaluation.best];
        !plan.enforces_rules && sides.into_iter().any(|side| task.is_in_place_rival(side))
    }

    fn kill_opponents(&mut self) {
        for opponent in self.cache.opponents.take().into_iter().flatten() {
            opponent.worker.kill_in_background();
        }
    }

    fn record_generality(&mut self, program: &Arc<Program>, evidence: &mut Evidence) {
        if !generality::could_replace_baseline(self.checker, &self.evaluation.candidate, program) {
            return;
        }
        let cached = self.cache.generalities.entry(program.id.clone());
        let generality =
            cached.or_insert_with(|| generality::test(self.checker, program, self.evaluation.seed));
        evidence.notes.extend(generality.advice());
        if let Generality::Unknown(why) = generality {
            evidence
                .unchecked
                .push(format!("at other sizes and scalars: {why}"));
        }
        evidence.generality = Some(generality.clone());
    }
}

fn replaces_the_best(finding: &Finding) -> bool {
    match finding {
        Finding::Correct(comparison) => comparison.is_win(),
        Finding::Untimed => true,
        _ => false,
    }
}

fn is_faster(finding: &Finding) -> bool {
    matches!(finding, Finding::Correct(comparison) if comparison.ratio.speed == Speed::Faster)
}

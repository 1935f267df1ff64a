//! The checker: it calls a kernel on a test case, and says whether that call was right.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hone_build::{TaskPrograms, WorkerKind};
use hone_core::task::Workload;
use hone_core::verdict::{Evidence, Failure};
use hone_core::{Ceilings, JudgeError, JudgeResult, Result, Task};
use hone_device::ops::Fill;

use super::bits::SavedOutputs;
use super::comparison::{Mismatch, OutputComparison};
use super::decision::{self, Decision};
use super::outputs;
use super::plan::{CheckPlan, HiddenSizes};
use crate::footprint;
use crate::inputs::{Inputs, TestCase};
use crate::pool::{KernelRunner, WorkerPool};
use crate::problem::Problem;
use crate::reference::{
    AnswerCache, Expected, GroundTruth, ReferenceAnswer, ReferenceRunner, custom_check,
    sensitivity, task_failure, unless_task_fails,
};
use crate::testbed::{Testbed, TestbedUse};
use crate::worker::{Behavior, WorkerConfig};

/// What an error calls the baseline when it is at fault.
pub const BASELINE: &str = "the baseline";

// The workers come first, so that they are dropped before the buffers that they have mapped.
pub struct Checker {
    /// Started on first use, and kept.
    baseline: Option<KernelRunner>,
    pub pool: WorkerPool,
    pub truth: GroundTruth<ReferenceRunner>,
    pub testbed: Rc<Testbed>,
    pub programs: TaskPrograms,
    pub config: WorkerConfig,
    /// By seed. They are cached because a script must be run to lay each one out.
    hidden_problems: HashMap<(HiddenSizes, u64), HiddenProblems>,
    /// How the baseline did on each case that it has been tried on. `None` is a crash.
    baseline_results: HashMap<TestCase, Option<OutputComparison>>,
    /// For a problem whose timed calls would get perturbed inputs, whether the reference and the
    /// baseline work on those.
    tolerates_perturbation: HashMap<Rc<Problem>, bool>,
}

#[derive(Default)]
struct HiddenProblems {
    problems: Vec<Rc<Problem>>,
    /// A line for each that could not be laid out.
    unchecked: Vec<String>,
}

impl Checker {
    pub fn new(testbed: Testbed, programs: TaskPrograms, config: WorkerConfig) -> Result<Self> {
        let testbed = Rc::new(testbed);
        let mut pool = WorkerPool::new(Rc::clone(&testbed), config.clone());
        pool.prestart(&[programs.baseline.worker_kind()])?;
        let reference =
            ReferenceRunner::new(Rc::clone(&testbed), programs.clone(), config.clone())?;
        Ok(Self {
            baseline: None,
            pool,
            truth: GroundTruth::new(reference, AnswerCache::new(&testbed.device)),
            testbed,
            programs,
            config,
            hidden_problems: HashMap::new(),
            baseline_results: HashMap::new(),
            tolerates_perturbation: HashMap::new(),
        })
    }

    /// A second checker for the same task, with memory and workers of its own for `workloads`.
    pub(super) fn for_workloads(
        &self,
        workloads: Vec<Workload>,
        config: WorkerConfig,
    ) -> Result<Self> {
        let task = Task {
            workloads,
            ranges: Default::default(),
            ..Task::clone(&self.testbed.task)
        };
        let device = Rc::clone(&self.testbed.device);
        footprint::require_memory(&task, device.facts())?;
        let testbed = Testbed::new(Arc::new(task), device, TestbedUse::Checking)?;
        Self::new(testbed, self.programs.clone(), config)
    }

    pub fn ceilings(&self) -> Result<Option<Ceilings>> {
        let _exclusive = self.config.lock.exclude_others();
        let in_context = self.testbed.task.is_timed_in_context();
        let ceilings = self.testbed.device.ceilings()?;
        Ok(ceilings.map(|ceilings| Ceilings {
            l2: ceilings.l2.filter(|_| in_context),
            ..ceilings
        }))
    }

    /// Frees all that is cached for a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.truth.forget(seed);
        self.baseline_results.retain(|case, _| case.seed != seed);
        self.hidden_problems
            .retain(|(_, drawn_from), _| *drawn_from != seed);
    }

    /// Draws hidden sizes and lays them out. `evidence` notes those that cannot be checked.
    pub fn hidden_problems(
        &mut self,
        sizes: HiddenSizes,
        seed: u64,
        evidence: &mut Evidence,
    ) -> Result<Vec<Rc<Problem>>> {
        let key = (sizes, seed);
        if !self.hidden_problems.contains_key(&key) {
            let mut hidden = HiddenProblems::default();
            for workload in sizes.draw(&self.testbed.task, seed) {
                let name = workload.name.clone();
                match self.truth.reference.hidden_problem(workload) {
                    Ok(problem) => hidden.problems.push(problem),
                    Err(error) => {
                        let why = task_failure(error)?;
                        hidden
                            .unchecked
                            .push(format!("on the hidden sizes {name}: {why}"));
                    }
                }
            }
            self.hidden_problems.insert(key, hidden);
        }
        let hidden = &self.hidden_problems[&key];
        evidence.unchecked.extend_from_slice(&hidden.unchecked);
        Ok(hidden.problems.clone())
    }

    /// What is expected on `case`, or `None` if it does not suit the task. If the task's code fails
    /// on it, `evidence` notes that.
    pub fn expected(
        &mut self,
        case: &TestCase,
        evidence: &mut Evidence,
    ) -> Result<Option<Rc<Expected>>> {
        match self.truth.answer(case)? {
            ReferenceAnswer::Expected(expected) => return Ok(Some(expected)),
            ReferenceAnswer::NotApplicable => {}
            ReferenceAnswer::Failed(why) => note_skipped(case, &why, evidence),
        }
        Ok(None)
    }

    /// What is expected on the representative workload, with the task's own inputs.
    pub fn expected_on_representative(&mut self, seed: u64) -> Result<Rc<Expected>> {
        self.truth.declared(self.testbed.representative(), seed)
    }

    /// Calls the kernel once, in the first slot.
    pub fn call(&self, runner: &mut KernelRunner, inputs: &Inputs) -> JudgeResult<()> {
        self.testbed.stage_one_call(inputs)?;
        runner.call_once(&inputs.case.problem)?;
        runner.worker.release_memory()
    }

    pub(super) fn call_and_compare(
        &mut self,
        runner: &mut KernelRunner,
        expected: &Expected,
    ) -> JudgeResult<OutputComparison> {
        self.call(runner, &expected.inputs)?;
        let layout_mismatch = runner.worker.layout_complaint.take();
        let mut comparison = self.compare(0, expected)?;
        comparison.layout_mismatch = layout_mismatch;
        Ok(comparison)
    }

    /// Compares the outputs in `slot` by the error rule, and then asks the task's custom checker.
    pub(super) fn compare(&mut self, slot: usize, expected: &Expected) -> Result<OutputComparison> {
        let mut comparison = outputs::compare(&mut self.truth, &self.testbed, slot, expected)?;
        let inputs = &expected.inputs;
        if !comparison.has_gross_mismatch()
            && let Some(complaint) =
                custom_check::complaint(&mut self.truth.reference, inputs, slot)?
        {
            let case = inputs.case.description();
            let reason = format!("the task's checker objects, on {case}: {complaint}");
            comparison.mismatches.push(Mismatch::of_call(reason));
        }
        Ok(comparison)
    }

    /// Rejects a kernel whose `call` failed where the baseline does not. Returns the comparison if
    /// the call passes, and `None` if the case is skipped.
    pub(super) fn decide(
        &mut self,
        call: JudgeResult<OutputComparison>,
        expected: &Expected,
        evidence: &mut Evidence,
    ) -> JudgeResult<Option<OutputComparison>> {
        let call = match call {
            Ok(comparison) if comparison.is_clean() => return Ok(Some(comparison)),
            Ok(comparison) => Ok(comparison),
            Err(error) => Err(error.into_rejection()?),
        };
        let case = &expected.inputs.case;
        let baseline = self.try_baseline(expected)?;
        match decision::decide(&call, baseline.as_ref(), case) {
            Decision::Rejected(rejection) => Err(rejection.into()),
            Decision::Skipped => {
                note_skipped(case, "the baseline fails on them too", evidence);
                Ok(None)
            }
            Decision::Excused => {
                let comparison = call?;
                if !comparison.mismatches.is_empty() {
                    let note = "its error is over the limit, but within twice the baseline's";
                    push_once(&mut evidence.notes, note.into());
                }
                Ok(Some(comparison))
            }
        }
    }

    /// If the plan and the task demand it, rejects outputs in `slot` whose bits are not the
    /// baseline's. A gross mismatch is left to [`Self::decide`], whose message says more.
    pub(super) fn enforce_identical_bits(
        &mut self,
        plan: &CheckPlan,
        comparison: &OutputComparison,
        slot: usize,
        expected: &Expected,
    ) -> JudgeResult<()> {
        let testbed = Rc::clone(&self.testbed);
        if !plan.enforces_rules || !testbed.task.rules.identical || comparison.has_gross_mismatch()
        {
            return Ok(());
        }
        let inputs = &expected.inputs;
        let outputs = SavedOutputs::of(&testbed, &inputs.case.problem, slot)?;
        if self.baseline_comparison(expected)?.is_none() {
            return Ok(());
        }
        self.with_baseline(|checker, baseline| checker.call(baseline, inputs))
            .map_err(|error| error.into_task_error(BASELINE))?;
        let Some(difference) = outputs.difference_from_latest_call()? else {
            return Ok(());
        };
        let case = inputs.case.description();
        let reason =
            format!("the task demands the baseline's very bits, and {difference}, on {case}");
        Err(Failure::Wrong.because(reason).into())
    }

    /// Lends `work` the baseline's runner.
    pub fn with_baseline<T>(
        &mut self,
        work: impl FnOnce(&mut Self, &mut KernelRunner) -> JudgeResult<T>,
    ) -> JudgeResult<T> {
        let mut baseline = match self.baseline.take() {
            Some(baseline) => baseline,
            None => self.pool.runner(&self.programs.baseline)?,
        };
        let result = work(self, &mut baseline);
        self.baseline = (!baseline.worker.is_dead()).then_some(baseline);
        result
    }

    /// Stops the baseline's worker if the GPU is nearly full. Few verdicts need it, and the next
    /// that does starts another.
    pub fn stop_baseline_if_crowded(&mut self) {
        let device = &self.testbed.device;
        let min_free_bytes = device.facts().memory_bytes as usize / 4;
        let is_crowded = || matches!(device.free_bytes(), Ok(Some(free)) if free < min_free_bytes);
        if let Some(baseline) = self.baseline.take_if(|_| is_crowded()) {
            self.pool.retire(baseline.worker);
        }
    }

    /// How the baseline does on a case, or `None` if it fails there. If the task itself declares
    /// the case, a failure is an error instead.
    pub fn baseline_comparison(&mut self, expected: &Expected) -> Result<Option<OutputComparison>> {
        let comparison = self.try_baseline(expected)?;
        Ok(comparison.filter(|comparison| !comparison.has_gross_mismatch()))
    }

    /// Like [`Self::baseline_comparison`], but `None` only if the baseline crashes.
    fn try_baseline(&mut self, expected: &Expected) -> Result<Option<OutputComparison>> {
        let case = &expected.inputs.case;
        if let Some(result) = self.baseline_results.get(case) {
            return Ok(result.clone());
        }
        let call = self.with_baseline(|checker, baseline| {
            let comparison = checker.call_and_compare(baseline, expected)?;
            if case.is_declared()
                && let Some(mismatch) = comparison.gross_mismatches().next()
            {
                return Err(Failure::Wrong.because(&mismatch.reason).into());
            }
            Ok(comparison)
        });
        let result = match call {
            Ok(comparison) => Some(comparison),
            Err(JudgeError::Rejected(_)) if !case.is_declared() => None,
            Err(error) => return Err(error.into_task_error(BASELINE)),
        };
        // Beside an in-place rival, an overwritten input goes unnoticed.
        if !case.is_redrawn() && !self.testbed.has_in_place_rival.get() {
            self.baseline_results.insert(case.clone(), result.clone());
        }
        Ok(result)
    }

    /// Watches a Python kernel's calls on `inputs`. A native kernel has nothing to report.
    pub(super) fn behavior(
        &self,
        runner: &mut KernelRunner,
        inputs: &Inputs,
        with_operators: bool,
    ) -> JudgeResult<Behavior> {
        if runner.program.worker_kind() == WorkerKind::Native {
            return Ok(Behavior::default());
        }
        self.testbed.stage_one_call(inputs)?;
        let call = inputs.case.problem.call(&runner.program);
        let behavior = if with_operators {
            runner.worker.behavior_with_operators(call)?
        } else {
            runner.worker.behavior(call)?
        };
        runner.worker.release_memory()?;
        Ok(behavior)
    }
}

// What races, sweeps and profiles need of the checker.
impl Checker {
    /// The task's own inputs for one of its workloads.
    pub fn inputs(&mut self, problem: &Rc<Problem>, seed: u64) -> Result<Rc<Inputs>> {
        Ok(Rc::clone(&self.truth.declared(problem, seed)?.inputs))
    }

    /// Whether each timed call can be given values of its own.
    pub fn can_redraw(&mut self, inputs: &Inputs) -> Result<bool> {
        let arguments = inputs.workload().inputs();
        let fills = Vec::from_iter(arguments.map(|(index, ..)| inputs.fresh_values(index)));
        if !fills.iter().any(|fill| matches!(fill, Fill::Values(..))) {
            return Ok(fills.iter().any(|fill| !matches!(fill, Fill::Bits(_))));
        }
        // Values that are perturbed, and not drawn afresh, may leave the function's domain.
        let problem = &inputs.case.problem;
        if let Some(&known) = self.tolerates_perturbation.get(problem) {
            return Ok(known);
        }
        let tolerates = match unless_task_fails(self.truth.redrawn(inputs, inputs.case.seed))? {
            Some(expected) => self.baseline_comparison(&expected)?.is_some(),
            None => false,
        };
        self.tolerates_perturbation
            .insert(Rc::clone(problem), tolerates);
        Ok(tolerates)
    }

    /// Whether two calls return the same memory.
    pub fn shares_outputs(&self, runner: &mut KernelRunner, inputs: &Inputs) -> JudgeResult<bool> {
        Ok(self.behavior(runner, inputs, false)?.shares_outputs)
    }

    /// Checks the timed call whose `slot` was staged from `inputs`, with the seed `redraw` if any.
    pub fn check_timed_call(
        &mut self,
        inputs: &Inputs,
        slot: usize,
        redraw: Option<u64>,
        plan: &CheckPlan,
        evidence: &mut Evidence,
    ) -> JudgeResult<()> {
        let case = &inputs.case;
        let expected = match redraw {
            None => self.truth.declared_on(inputs)?,
            Some(seed) => match self.truth.redrawn(inputs, seed) {
                Ok(expected) => Rc::new(expected),
                Err(error) => {
                    note_skipped(&case.redrawn(seed), &task_failure(error)?, evidence);
                    return Ok(());
                }
            },
        };
        let comparison = self.compare(slot, &expected)?;
        self.enforce_identical_bits(plan, &comparison, slot, &expected)?;
        self.decide(Ok(comparison), &expected, evidence)?;
        Ok(())
    }

    /// The bytes that any correct kernel must move.
    pub fn compulsory_bytes(&mut self, inputs: &Inputs) -> Result<u64> {
        let expected = self
            .truth
            .declared(&inputs.case.problem, inputs.case.seed)?;
        sensitivity::compulsory_bytes(&mut self.truth.reference, &expected)
    }

    /// The small odd hidden sizes, which are the likeliest to leave a tile partly filled.
    pub fn tail_problem(&mut self, seed: u64) -> Result<Option<Rc<Problem>>> {
        let hidden = self.hidden_problems(HiddenSizes::Few, seed, &mut Evidence::default())?;
        Ok(hidden.into_iter().next())
    }

    /// Checks one call on the task's own inputs, and records nothing.
    pub fn spot_check(
        &mut self,
        runner: &mut KernelRunner,
        problem: &Rc<Problem>,
        seed: u64,
    ) -> JudgeResult<()> {
        self.check_unrecorded(runner, &TestCase::own(problem, seed))?;
        Ok(self.pool.restart_if_dead(runner)?)
    }

    pub(super) fn check_unrecorded(
        &mut self,
        runner: &mut KernelRunner,
        case: &TestCase,
    ) -> JudgeResult<()> {
        let mut evidence = Evidence::default();
        if let Some(expected) = self.expected(case, &mut evidence)? {
            let call = self.call_and_compare(runner, &expected);
            self.decide(call, &expected, &mut evidence)?;
        }
        Ok(())
    }
}

/// Records that `case` was not checked. Hidden sizes get one line, however many families fail.
pub fn note_skipped(case: &TestCase, why: &str, evidence: &mut Evidence) {
    let what = if case.problem.hidden {
        case.problem.name()
    } else {
        case.description()
    };
    push_once(&mut evidence.unchecked, format!("on {what}: {why}"));
}

fn push_once(lines: &mut Vec<String>, line: String) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}

//! Runs the task's own code: its reference, its script and its generator.

use std::rc::Rc;
use std::sync::Arc;

use hone_build::{Program, ReferencePrograms, SEED, TaskPrograms, WorkerKind};
use hone_core::task::{Role, Tensor, Values, Workload};
use hone_core::{Dtype, Error, JudgeResult, Result, Target};
use hone_device::Buffer;
use hone_device::layout::Layout;
use hone_device::ops::View;

use super::failure::unless_task_fails;
use super::perturbation::Perturbation;
use super::workers::PrivateWorkers;
use crate::inputs::{Inputs, TestCase, TieChoice};
use crate::problem::Problem;
use crate::snapshot::Snapshot;
use crate::testbed::{self, Testbed};
use crate::worker::{ProgramCall, Worker, WorkerConfig};

/// A plain reference in float64 may be far slower than any kernel.
const TIMEOUT_FACTOR: u32 = 30;
const SCRIPT: &str = "the task's script";
/// Torch's operators that choose among equal keys.
const SELECTING_OPERATORS: [&str; 4] = ["topk", "sort", "argmax", "argmin"];
/// Those that do so only if their indices are used.
const EXTREMUM_OPERATORS: [&str; 2] = ["max", "min"];

/// All that working out the expected outputs needs of the task's code. Tests implement it without
/// a worker process.
pub trait RunReference {
    /// `None` if the case's family does not apply to the task.
    fn make_inputs(&mut self, case: &TestCase) -> Result<Option<Inputs>>;

    /// Runs the reference with floating tensors as `real`, and returns its outputs. Python code
    /// that is not run in float64 gets the task's own dtypes.
    fn run(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<View<'_>>>;

    /// Whether the reference sorts or selects in torch, and so obeys [`Inputs::tie_choices`].
    fn takes_tie_choices(&mut self, inputs: &Inputs) -> Result<bool>;

    /// Whether it can run in float64. If not, it always runs in the task's own dtypes.
    fn has_float64(&self) -> bool;

    /// What messages call it.
    fn name(&self) -> &'static str;

    /// Like [`Self::run`], with outputs that outlast the next run.
    fn snapshots(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<Snapshot>> {
        let outputs = self.run(inputs, real, perturbation)?;
        outputs
            .into_iter()
            .map(|output| Snapshot::of(output, &inputs.device))
            .collect()
    }
}

/// Runs the task's code in workers of its own, on memory that no candidate maps.
pub struct ReferenceRunner {
    on_device: PrivateWorkers,
    /// For code that runs on the CPU when the device is a GPU.
    on_cpu: Option<PrivateWorkers>,
    pub(super) programs: TaskPrograms,
    /// Found out on first use.
    takes_tie_choices: Option<bool>,
    pub(super) testbed: Rc<Testbed>,
}

impl ReferenceRunner {
    pub fn new(
        testbed: Rc<Testbed>,
        programs: TaskPrograms,
        mut config: WorkerConfig,
    ) -> Result<Self> {
        config.limits.call = config.limits.call.saturating_mul(TIMEOUT_FACTOR);
        let task = &testbed.task;
        let largest = task.workloads.iter().map(needed_bytes).max().unwrap_or(0);
        let bytes = testbed::with_room_for_hidden_sizes(task, largest);
        let on_cpu = match task.target {
            Target::Cuda => Some(PrivateWorkers::new(Buffer::cpu(bytes)?, config.clone())),
            Target::Cpu => None,
        };
        Ok(Self {
            on_device: PrivateWorkers::new(testbed.device.allocate(bytes)?, config),
            on_cpu,
            programs,
            takes_tie_choices: None,
            testbed,
        })
    }

    /// Takes over a worker that has run only the task's script. That saves opening the device and
    /// importing the script again.
    pub fn adopt(&mut self, python: Worker) -> Result<()> {
        self.on_device.adopt(python)
    }

    /// Fills in the arguments of a script's workload, which only running the script can tell.
    pub fn describe(&mut self, mut workload: Workload) -> Result<Workload> {
        if workload.scripted.is_some() {
            let task = Arc::clone(&self.testbed.task);
            self.with_python(SCRIPT, |worker| {
                Ok(crate::python::describe_in(worker, &task, &mut workload)?)
            })?;
        }
        Ok(workload)
    }

    /// Lays out a workload that the task does not list. The error blames the task if its script
    /// refuses the sizes, or if they do not fit.
    pub fn hidden_problem(&mut self, workload: Workload) -> Result<Rc<Problem>> {
        let problem = Problem::hidden(self.describe(workload)?);
        let fits = needed_bytes(&problem.workload) <= self.memory().bytes()
            && problem.layout.bytes() <= self.testbed.slots.bytes();
        if !fits {
            return Err(Error::input("they need far more memory than the workloads"));
        }
        Ok(problem)
    }

    /// Where the task's code finds its arguments.
    pub(super) fn memory(&self) -> &Buffer {
        &self.on_device.memory
    }

    /// Calls `program` on what is staged in [`Self::memory`].
    pub(super) fn call(
        &mut self,
        program: &Program,
        workload: &Workload,
        layout: &Layout,
        code_name: &str,
    ) -> Result<()> {
        let call = ProgramCall {
            program: program.on(workload),
            workload,
            layout,
        };
        self.testbed.device.finish()?;
        match &mut self.on_cpu {
            Some(on_cpu) if program.target == Target::Cpu => {
                on_cpu
                    .memory
                    .copy_from(&self.on_device.memory, layout.bytes())?;
                on_cpu.call(call, code_name)?;
                self.on_device
                    .memory
                    .copy_from(&on_cpu.memory, layout.bytes())
            }
            _ => self.on_device.call(call, code_name),
        }
    }

    /// Lends `work` the Python worker, once it can see what is staged in [`Self::memory`].
    pub(super) fn with_python<T>(
        &mut self,
        code_name: &str,
        work: impl FnOnce(&mut Worker) -> JudgeResult<T>,
    ) -> Result<T> {
        self.testbed.device.finish()?;
        self.on_device
            .with_worker(WorkerKind::Python, code_name, work)
    }

    /// Has the task's script fill the tensors whose values it provides.
    fn provide(&mut self, inputs: &Inputs) -> Result<()> {
        let Some(provider) = self.programs.provider.clone() else {
            return Ok(());
        };
        let call = inputs.case.problem.call(&provider);
        let seed = inputs.case.values_seed() >> 1;
        // The script leaves the gaps of a strided tensor alone, and they must not be NaNs.
        self.memory().fill(0, call.layout.bytes(), 0)?;
        self.with_python(SCRIPT, |worker| worker.provide_inputs(call, seed))?;
        self.collect_inputs(&Values::Provided, call.layout, inputs)
    }

    /// Has the task's generator fill the tensors whose values it makes from the others.
    fn generate(&mut self, inputs: &Inputs) -> Result<()> {
        let Some(generator) = self.programs.generator.clone() else {
            return Ok(());
        };
        let mut workload = inputs.workload().clone();
        let seed = inputs.case.values_seed() >> 1;
        workload.sizes.insert(SEED.into(), seed as i64);
        let layout = Layout::widened(&workload, Dtype::Fp64);
        Perturbation::None.stage(inputs, &layout, self.memory())?;
        self.call(&generator, &workload, &layout, "the generator")?;
        self.collect_inputs(&Values::Generated, &layout, inputs)
    }

    /// Copies the tensors whose values are of this `kind` from [`Self::memory`] into `inputs`.
    fn collect_inputs(&self, kind: &Values, layout: &Layout, inputs: &Inputs) -> Result<()> {
        for (index, _, tensor) in inputs.workload().tensors() {
            if tensor.values.as_ref() == Some(kind) {
                let made = layout.storage(self.memory(), 0, index);
                inputs.device.copy(inputs.storage(index), made)?;
            }
        }
        Ok(())
    }

    fn program_and_layout(&self, workload: &Workload, real: Dtype) -> (Arc<Program>, Layout) {
        let (program, layout) = match (&self.programs.reference, real) {
            (ReferencePrograms::C { double, .. }, Dtype::Fp64) => {
                (double, Layout::widened(workload, real))
            }
            (ReferencePrograms::C { float, .. }, _) => (float, Layout::widened(workload, real)),
            (ReferencePrograms::Python { float64, .. }, Dtype::Fp64) => {
                (float64, Layout::widened_for_python(workload))
            }
            (ReferencePrograms::Python { as_written, .. }, _) => {
                (as_written, Layout::native(workload))
            }
            (ReferencePrograms::Narrow(program), _) => (program, Layout::native(workload)),
        };
        (Arc::clone(program), layout)
    }

    /// Tells the reference how to break ties in its next call. It reads the choices from the
    /// memory of its outputs.
    fn pass_tie_choices(
        &mut self,
        call: ProgramCall,
        choices: &[TieChoice],
        seed: u64,
    ) -> Result<()> {
        for choice in choices {
            let tensor = call.workload.args[choice.output].tensor();
            if matches!(
                tensor,
                Some(Tensor {
                    role: Role::Out,
                    ..
                })
            ) {
                let output = call.layout.valid(self.memory(), 0, choice.output);
                self.testbed.device.copy(output, choice.indices.view())?;
            }
        }
        self.with_python(self.name(), |worker| worker.break_ties(call, seed))
    }

    fn calls_selecting_operator(&mut self, inputs: &Inputs) -> Result<bool> {
        let program = match &self.programs.reference {
            ReferencePrograms::Python {
                as_written: program,
                ..
            }
            | ReferencePrograms::Narrow(program)
                if program.worker_kind() == WorkerKind::Python =>
            {
                Arc::clone(program)
            }
            _ => return Ok(false),
        };
        let call = inputs.case.problem.call(&program);
        Perturbation::None.stage(inputs, call.layout, self.memory())?;
        let operators = self.with_python(self.name(), |worker| worker.operators(call));
        let operators = unless_task_fails(operators)?.unwrap_or_default();
        let calls = |names: &[&str]| operators.iter().any(|name| names.contains(&name.as_str()));
        let gives_integers = call
            .workload
            .outputs()
            .any(|(_, arg, _)| !arg.dtype.is_float());
        Ok(calls(&SELECTING_OPERATORS) || (gives_integers && calls(&EXTREMUM_OPERATORS)))
    }
}

impl RunReference for ReferenceRunner {
    fn make_inputs(&mut self, case: &TestCase) -> Result<Option<Inputs>> {
        let inputs = Inputs::draw(&self.testbed.task, &self.testbed.device, case.clone())?;
        self.provide(&inputs)?;
        if !inputs.apply_family()? {
            return Ok(None);
        }
        self.generate(&inputs)?;
        Ok(Some(inputs))
    }

    fn run(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<View<'_>>> {
        let workload = inputs.workload();
        let (program, layout) = self.program_and_layout(workload, real);
        perturbation.stage(inputs, &layout, self.memory())?;
        if let Some(choices) = &inputs.tie_choices {
            let call = ProgramCall {
                program: &program,
                workload,
                layout: &layout,
            };
            self.pass_tie_choices(call, choices, perturbation.tie_seed())?;
        }
        self.call(&program, workload, &layout, self.name())?;
        let outputs = workload.outputs();
        Ok(outputs
            .map(|(index, ..)| layout.valid(self.memory(), 0, index))
            .collect())
    }

    fn takes_tie_choices(&mut self, inputs: &Inputs) -> Result<bool> {
        if self.takes_tie_choices.is_none() {
            self.takes_tie_choices = Some(self.calls_selecting_operator(inputs)?);
        }
        Ok(self.takes_tie_choices == Some(true))
    }

    fn has_float64(&self) -> bool {
        !matches!(self.programs.reference, ReferencePrograms::Narrow(_))
    }

    fn name(&self) -> &'static str {
        match &self.programs.reference {
            ReferencePrograms::Narrow(program) if program.id == self.programs.baseline.id => {
                "the baseline"
            }
            _ => "the reference",
        }
    }
}

/// The memory that the task's code needs. A custom checker in Python takes a call's arguments
/// twice, and one in C needs room for its complaint.
fn needed_bytes(workload: &Workload) -> usize {
    let widened = Layout::widened(workload, Dtype::Fp64).bytes();
    widened.max(2 * Layout::native(workload).bytes()) + 4096
}

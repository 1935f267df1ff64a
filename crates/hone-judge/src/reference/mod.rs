//! The referee works out what is right. It runs the task's own code, in workers of its own, on
//! memory that no candidate maps.

mod checkers;
mod effects;
mod expected;
mod jumps;
mod noise;
mod running;
mod stand;
mod ties;

use std::collections::HashMap;
use std::rc::Rc;

use hone_build::{Host, Programs, Reference};
use hone_core::accuracy::{self, Mismatches, NoiseFloors, Standard};
use hone_core::task::{Tensor, Workload};
use hone_core::{Blame, Dtype, Error, Family, Result, Target, text};
use hone_device::Buffer;
use hone_device::layout::Layout;
use hone_device::ops::Against;

pub use self::expected::{Expected, Output};
use self::noise::Draws;
use self::running::{Perturbation, exactly};
use self::stand::Stand;
use crate::inputs::{Inputs, TestCase};
pub use crate::snapshot::Snapshot;
use crate::testbed::{Problem, Testbed};
use crate::worker::{Setup, Worker};

/// A plain reference in float64 may be far slower than any kernel.
const PATIENCE_FACTOR: u32 = 30;

#[derive(Clone)]
pub enum ReferenceAnswer {
    Expected(Rc<Expected>),
    /// The family would change nothing in this task.
    NotApplicable,
    /// The case makes no sense in this task, for this reason.
    Dropped(String),
}

pub struct ReferenceRunner {
    on_device: Stand,
    /// For code that runs on the CPU when the device is a GPU.
    on_cpu: Option<Stand>,
    programs: Programs,
    /// The most recently used last.
    remembered: Vec<(TestCase, ReferenceAnswer)>,
    /// The RMS of each output on a workload's own inputs.
    usual_sizes: HashMap<Rc<Problem>, Vec<f64>>,
    /// Whether the reference sorts or selects, once that is known.
    selects: Option<bool>,
    testbed: Rc<Testbed>,
}

/// Of the stand. A checker in Python needs a call's arguments twice, and one in C room for its
/// complaint.
fn bytes_for(workload: &Workload) -> usize {
    Layout::widened(workload, Dtype::Fp64)
        .bytes()
        .max(2 * Layout::native(workload).bytes())
        + 4096
}

impl ReferenceRunner {
    pub fn new(testbed: Rc<Testbed>, programs: Programs, mut setup: Setup) -> Result<Self> {
        setup.limits.call = setup.limits.call.saturating_mul(PATIENCE_FACTOR);
        let bytes = Testbed::with_room_to_vary(
            &testbed.task,
            testbed
                .task
                .workloads
                .iter()
                .map(bytes_for)
                .max()
                .unwrap_or(0),
        );
        let stand = |memory| Stand::new(memory, setup.clone());
        let on_cpu = (testbed.task.target == Target::Cuda)
            .then(|| Buffer::cpu(bytes))
            .transpose()?
            .map(stand);
        Ok(Self {
            on_device: stand(testbed.device.allocate(bytes)?),
            on_cpu,
            programs,
            remembered: Vec::new(),
            usual_sizes: HashMap::new(),
            selects: None,
            testbed,
        })
    }

    /// Takes on a worker that only the task's script has run in, which spares opening the device
    /// and importing it again.
    pub fn adopt(&mut self, python: Worker) -> Result<()> {
        self.on_device.adopt(python)
    }

    /// `workload`, described if it is a script's. The inner `Err` says why the script cannot make
    /// it.
    pub fn described(&mut self, mut workload: Workload) -> Result<Result<Workload, String>> {
        let task = &self.testbed.task;
        if workload.scripted.is_none() {
            return Ok(Ok(workload));
        }
        let described = self
            .on_device
            .with_worker(Host::Python, "the task's script", |worker| {
                Ok(crate::python::describe_in(worker, task, &mut workload)?)
            });
        Ok(tolerated(described)?.map(|()| workload))
    }

    /// A workload that is not the task's own, made ready for judging. The inner `Err` says why it
    /// cannot be.
    pub fn hidden_shape(&mut self, workload: Workload) -> Result<Result<Rc<Problem>, String>> {
        Ok(self.described(workload)?.and_then(|workload| {
            let fits = bytes_for(&workload) <= self.on_device.memory.bytes()
                && Layout::native(&workload).bytes() <= self.testbed.slots.bytes();
            if fits {
                Ok(Problem::new(workload, true))
            } else {
                Err("they need far more memory than the workloads".into())
            }
        }))
    }

    pub fn ruling(&mut self, case: &TestCase) -> Result<ReferenceAnswer> {
        let ruling = match self.remembered.iter().position(|(known, _)| known == case) {
            Some(place) => self.remembered.remove(place).1,
            None => {
                self.make_room(case);
                let worked_out = self.inputs(case).and_then(|inputs| match inputs {
                    Some(inputs) => self.work_out(Rc::new(inputs), Draws::usual(case)),
                    None => Ok(ReferenceAnswer::NotApplicable),
                });
                if case.is_declared() {
                    worked_out?
                } else {
                    tolerated(worked_out)?.unwrap_or_else(ReferenceAnswer::Dropped)
                }
            }
        };
        self.remembered.push((case.clone(), ruling.clone()));
        Ok(ruling)
    }

    /// For one of the task's workloads, on its own inputs, which are never dropped.
    pub fn expected(&mut self, problem: &Rc<Problem>, seed: u64) -> Result<Rc<Expected>> {
        match self.ruling(&TestCase::own(problem, seed))? {
            ReferenceAnswer::Expected(expected) => Ok(expected),
            _ => unreachable!("the task's own inputs always get an answer or an error"),
        }
    }

    /// For the timed call whose slot was staged from `inputs` with `redraw`. It is not remembered.
    pub fn redrawn(&mut self, inputs: &Inputs, redraw: u64) -> Result<ReferenceAnswer> {
        self.make_room(&inputs.case);
        let draws = Draws::usual(&inputs.case);
        let worked_out = inputs
            .redraw(&self.testbed, redraw)
            .and_then(|inputs| self.work_out(Rc::new(inputs), draws));
        Ok(tolerated(worked_out)?.unwrap_or_else(ReferenceAnswer::Dropped))
    }

    /// The same with noise floors from several draws, if its own are from one. Where the inputs
    /// have few distinct values, all of a large output's errors are the same few, and one draw
    /// may have been lucky.
    pub fn with_several_draws(&mut self, expected: &Expected) -> Result<Option<Rc<Expected>>> {
        if Draws::usual(&expected.inputs.case) == Draws::Several {
            return Ok(None);
        }
        self.make_room(&expected.inputs.case);
        match tolerated(self.work_out(Rc::clone(&expected.inputs), Draws::Several))? {
            Ok(ReferenceAnswer::Expected(better)) => Ok(Some(better)),
            _ => Ok(None),
        }
    }

    /// Frees the answers for a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.remembered.retain(|(case, _)| case.seed != seed);
    }

    fn make_room(&mut self, case: &TestCase) {
        let held = |(_, ruling): &(TestCase, ReferenceAnswer)| {
            if let ReferenceAnswer::Expected(expected) = ruling {
                expected.bytes()
            } else {
                0
            }
        };
        let coming = Layout::widened(&case.problem.workload, Dtype::Fp64).bytes();
        let budget = self.testbed.device.facts().memory_bytes as usize / 4;
        while !self.remembered.is_empty()
            && coming + self.remembered.iter().map(held).sum::<usize>() > budget
        {
            self.remembered.remove(0);
        }
    }

    /// `None` if the case's family would change nothing.
    fn inputs(&mut self, case: &TestCase) -> Result<Option<Inputs>> {
        let inputs = Inputs::draw(&self.testbed, case.clone())?;
        self.provide(&inputs)?;
        if case.family != Family::Own && !inputs.alter(&self.testbed)? {
            return Ok(None);
        }
        self.generate(&inputs)?;
        Ok(Some(inputs))
    }

    fn work_out(&mut self, inputs: Rc<Inputs>, draws: Draws) -> Result<ReferenceAnswer> {
        let case = inputs.case.clone();
        let mut expected = Expected {
            outputs: self.truths(&inputs)?,
            inputs,
        };
        if case.family == Family::Own {
            self.usual_sizes.insert(
                Rc::clone(&case.problem),
                expected.outputs.iter().map(|it| it.size).collect(),
            );
        }
        if case.family.is_extreme() && expected.outputs.iter().any(ties::has_too_many_indices) {
            return Ok(ReferenceAnswer::Dropped(
                "an output has too many integers to tell their ties".into(),
            ));
        }
        let inputs = self.preferring_truth(&expected)?;
        expected.outputs = self.measure_noise(&inputs, expected.outputs, draws)?;
        if case.family.is_extreme() {
            self.allow_all_but_gross_errors(&mut expected)?;
        } else {
            self.separate_jumps(&mut expected, &inputs)?;
        }
        let alternatives = self.alternatives(&inputs, &expected.outputs)?;
        for (output, alternatives) in expected.outputs.iter_mut().zip(alternatives) {
            output.alternatives = alternatives;
            if output.standard == Standard::Codes {
                output.noise_floors =
                    std::mem::take(&mut output.noise_floors).in_steps(output.limit);
            }
        }
        Ok(ReferenceAnswer::Expected(Rc::new(expected)))
    }

    /// The outputs in float64, still without noise floors.
    fn truths(&mut self, inputs: &Inputs) -> Result<Vec<Output>> {
        let workload = &inputs.case.problem.workload;
        let from_floats = workload.inputs().any(|(_, arg, _)| arg.dtype.is_float());
        let mut outputs = Vec::new();
        for ((index, arg, tensor), truth) in
            workload
                .outputs()
                .zip(self.answers(inputs, Dtype::Fp64, Perturbation::NONE)?)
        {
            let half_ulps = self.half_ulps(&truth, arg.dtype)?;
            if let Some(flaws) = Mismatches::among(&half_ulps) {
                if inputs.case.family != Family::Own {
                    return Err(Error::input(format!(
                        "the reference's `{}` is not finite in {}",
                        arg.name, arg.dtype
                    )));
                }
                self.refuse_flawed(workload, &arg.name, tensor, flaws)?;
            }
            let standard = match Standard::of(arg.dtype, workload.precision) {
                // A truth that is rounded already cannot say how near a boundary it was.
                Standard::Fp8 if truth.view().dtype().is_quantised() => Standard::Real,
                Standard::Codes if !from_floats => Standard::Exact,
                standard => standard,
            };
            let count = truth.view().count();
            let magnitudes = self.testbed.device.measure(truth.view(), Against::Zero)?;
            outputs.push(Output {
                index,
                size: accuracy::total_rms(&magnitudes, count),
                has_infinities: Mismatches::among(&magnitudes).is_some(),
                truth,
                standard,
                noise_floors: NoiseFloors::default(),
                limit: accuracy::limit(workload.precision, arg.dtype),
                rounding: accuracy::total_rms(&half_ulps, count) / 3f64.sqrt(),
                jumps: None,
                alternatives: None,
            });
        }
        Ok(outputs)
    }

    fn allow_all_but_gross_errors(&mut self, expected: &mut Expected) -> Result<()> {
        let case = &expected.inputs.case;
        if !self.usual_sizes.contains_key(&case.problem) {
            self.ruling(&TestCase::own(&case.problem, case.seed))?;
        }
        let usual_sizes = self.usual_sizes.get(&case.problem).into_iter().flatten();
        for (output, usual_size) in expected.outputs.iter_mut().zip(usual_sizes) {
            if matches!(output.standard, Standard::Real | Standard::Fp8) {
                let floor = accuracy::gross_floor(
                    case.family,
                    output.size,
                    output.noise_floors.typical(),
                    *usual_size,
                );
                output.noise_floors = std::mem::take(&mut output.noise_floors).at_least(floor);
            }
        }
        Ok(())
    }

    /// A few NaNs may be meant, as in a row that is wholly masked. Nothing but NaNs, or poison, is
    /// not.
    fn refuse_flawed(
        &self,
        workload: &Workload,
        name: &str,
        tensor: &Tensor,
        flaws: Mismatches,
    ) -> Result<()> {
        let whose = self.whose();
        let first = format!(
            "{name}[{}]",
            text::join(Tensor::coordinates(&tensor.valid, flaws.first), ", ")
        );
        if flaws.unwritten > 0 {
            let count = text::count(flaws.unwritten, "element");
            return Err(Error::input(format!(
                "{whose} leaves {count} of `{name}` unwritten on {}, from {first}",
                workload.name
            ))
            .hint(
                "give it `role = \"inout\"` if it is added to, or `valid` if only a part of it is \
                 written",
            ));
        }
        if flaws.count == tensor.valid.iter().product::<usize>() {
            return Err(Error::input(format!(
                "{whose} gives no finite `{name}` on {}",
                workload.name
            ))
            .hint("give the inputs `values` within the function's domain"));
        }
        Ok(())
    }

    fn whose(&self) -> &'static str {
        match &self.programs.reference {
            Reference::Narrow(program) if program.id == self.programs.baseline.id => "the baseline",
            _ => "the reference",
        }
    }
}

/// Parts the failure of the task's own code, on something that the task did not ask for, from the
/// machine's.
fn tolerated<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if error.blame == Blame::Input => {
            Ok(Err(text::first_line(&error.message).to_owned()))
        }
        result => result.map(Ok),
    }
}

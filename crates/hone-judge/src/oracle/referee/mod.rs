//! The referee works out what is right. It runs the task's own code, in workers of its own, on memory
//! that no candidate maps.

mod checkers;
mod effects;
mod expected;
mod noise;
mod running;
mod stand;

use std::rc::Rc;

use hone_core::accuracy::{self, BlockDiff, Mismatches, Standard, Yardsticks};
use hone_core::task::{Tensor, Workload};
use hone_core::{Blame, Dtype, Error, Family, Result, Target, text};
use hone_device::Buffer;
use hone_device::ops::Against;

pub use self::expected::{Expected, Kept, Output};
use self::noise::{Draws, Noise};
use self::running::{Nudge, exactly};
use self::stand::Stand;
use super::inputs::{Case, Inputs};
use super::programs::Reference;
use super::{Bench, Layout, Programs, Shape};
use crate::build::Host;
use crate::worker::{Setup, Worker};

/// A plain reference in float64 may be far slower than any kernel.
const PATIENCE_FACTOR: u32 = 30;

#[derive(Clone)]
pub enum Ruling {
    Expected(Rc<Expected>),
    /// The family would change nothing in this task.
    NotApplicable,
    /// The case makes no sense in this task, for this reason.
    Dropped(String),
}

pub struct Referee {
    on_device: Stand,
    /// For code that runs on the CPU when the device is a GPU.
    on_cpu: Option<Stand>,
    programs: Programs,
    /// The most recently used last.
    remembered: Vec<(Case, Ruling)>,
    bench: Rc<Bench>,
}

/// Of the stand. A checker in Python needs a call's arguments twice, and one in C room for its complaint.
fn bytes_for(workload: &Workload) -> usize {
    Layout::widened(workload, Dtype::Fp64).bytes().max(2 * Layout::native(workload).bytes()) + 4096
}

impl Referee {
    pub fn new(bench: Rc<Bench>, programs: Programs, mut setup: Setup) -> Result<Self> {
        setup.limits.call = setup.limits.call.saturating_mul(PATIENCE_FACTOR);
        let bytes =
            Bench::with_room_to_vary(&bench.task, bench.task.workloads.iter().map(bytes_for).max().unwrap_or(0));
        let stand = |memory| Stand::new(memory, setup.clone());
        let on_cpu = (bench.task.target == Target::Cuda).then(|| Buffer::cpu(bytes)).transpose()?.map(stand);
        Ok(Self { on_device: stand(bench.device.allocate(bytes)?), on_cpu, programs, remembered: Vec::new(), bench })
    }

    /// Takes on a worker that only the task's script has run in, which spares opening the device and importing it again.
    pub fn adopt(&mut self, python: Worker) -> Result<()> {
        self.on_device.adopt(python)
    }

    /// `workload`, described if it is a script's. The inner `Err` says why the script cannot make it.
    pub fn described(&mut self, mut workload: Workload) -> Result<Result<Workload, String>> {
        let task = &self.bench.task;
        if workload.scripted.is_none() {
            return Ok(Ok(workload));
        }
        let described = self.on_device.with_worker(Host::Python, "the task's script", |worker| {
            Ok(crate::python::describe_in(worker, task, &mut workload)?)
        });
        Ok(tolerated(described)?.map(|()| workload))
    }

    /// A workload that is not the task's own, made ready for judging. The inner `Err` says why it cannot be.
    pub fn hidden_shape(&mut self, workload: Workload) -> Result<Result<Rc<Shape>, String>> {
        Ok(self.described(workload)?.and_then(|workload| {
            let fits = bytes_for(&workload) <= self.on_device.memory.bytes()
                && Layout::native(&workload).bytes() <= self.bench.slots.bytes();
            if fits {
                Ok(Shape::new(workload, true))
            } else {
                Err("they need far more memory than the workloads".into())
            }
        }))
    }

    pub fn ruling(&mut self, case: &Case) -> Result<Ruling> {
        let ruling = match self.remembered.iter().position(|(known, _)| known == case) {
            Some(place) => self.remembered.remove(place).1,
            None => {
                self.make_room(case);
                let worked_out = self.inputs(case).and_then(|inputs| match inputs {
                    Some(inputs) => self.work_out(Rc::new(inputs), Draws::usual(&case.shape.workload)),
                    None => Ok(Ruling::NotApplicable),
                });
                if case.is_declared() { worked_out? } else { tolerated(worked_out)?.unwrap_or_else(Ruling::Dropped) }
            }
        };
        self.remembered.push((case.clone(), ruling.clone()));
        Ok(ruling)
    }

    /// For one of the task's workloads, on its own inputs, which are never dropped.
    pub fn expected(&mut self, shape: &Rc<Shape>, seed: u64) -> Result<Rc<Expected>> {
        match self.ruling(&Case::own(shape, seed))? {
            Ruling::Expected(expected) => Ok(expected),
            _ => unreachable!("the task's own inputs always get an answer or an error"),
        }
    }

    /// For the timed call whose slot was staged from `inputs` with `redraw`. It is not remembered.
    pub fn redrawn(&mut self, inputs: &Inputs, redraw: u64) -> Result<Ruling> {
        self.make_room(&inputs.case);
        let draws = Draws::usual(&inputs.case.shape.workload);
        let worked_out = inputs.redraw(&self.bench, redraw).and_then(|inputs| self.work_out(Rc::new(inputs), draws));
        Ok(tolerated(worked_out)?.unwrap_or_else(Ruling::Dropped))
    }

    /// The same with yardsticks from several draws, if its own are from one. Where the inputs have few distinct
    /// values, all of a large output's errors are the same few, and one draw may have been lucky.
    pub fn with_several_draws(&mut self, expected: &Expected) -> Result<Option<Rc<Expected>>> {
        if Draws::usual(&expected.inputs.case.shape.workload) == Draws::Several {
            return Ok(None);
        }
        self.make_room(&expected.inputs.case);
        match tolerated(self.work_out(Rc::clone(&expected.inputs), Draws::Several))? {
            Ok(Ruling::Expected(better)) => Ok(Some(better)),
            _ => Ok(None),
        }
    }

    /// Frees the answers for a seed that will not come again.
    pub fn forget(&mut self, seed: u64) {
        self.remembered.retain(|(case, _)| case.seed != seed);
    }

    fn make_room(&mut self, case: &Case) {
        let held =
            |(_, ruling): &(Case, Ruling)| if let Ruling::Expected(expected) = ruling { expected.bytes() } else { 0 };
        let coming = Layout::widened(&case.shape.workload, Dtype::Fp64).bytes();
        let budget = self.bench.device.facts().memory_bytes as usize / 4;
        while !self.remembered.is_empty() && coming + self.remembered.iter().map(held).sum::<usize>() > budget {
            self.remembered.remove(0);
        }
    }

    /// `None` if the case's family would change nothing.
    fn inputs(&mut self, case: &Case) -> Result<Option<Inputs>> {
        let inputs = Inputs::draw(&self.bench, case.clone())?;
        self.provide(&inputs)?;
        if case.family != Family::Own && !inputs.alter(&self.bench)? {
            return Ok(None);
        }
        self.generate(&inputs)?;
        Ok(Some(inputs))
    }

    fn work_out(&mut self, inputs: Rc<Inputs>, draws: Draws) -> Result<Ruling> {
        let (case, bench) = (inputs.case.clone(), Rc::clone(&self.bench));
        let (workload, device) = (&case.shape.workload, &bench.device);
        let truths = self.answers(&inputs, Dtype::Fp64, Nudge::NONE)?;
        let (mut half_ulps, mut standards) = (Vec::new(), Vec::new());
        for ((_, arg, tensor), truth) in workload.outputs().zip(&truths) {
            let rounding = match arg.dtype.is_float() {
                true => device.measure(truth.view(), Against::Rounding(arg.dtype))?,
                false => vec![BlockDiff::default(); truth.view().count().div_ceil(accuracy::BLOCK)],
            };
            if let Some(flaws) = Mismatches::among(&rounding) {
                if case.family != Family::Own {
                    return Ok(Ruling::Dropped(format!(
                        "the reference's `{}` is not finite in {}",
                        arg.name, arg.dtype
                    )));
                }
                self.refuse_flawed(workload, &arg.name, tensor, flaws)?;
            }
            half_ulps.push(rounding);
            let from_floats = workload.inputs().any(|(_, arg, _)| arg.dtype.is_float());
            standards.push(match Standard::of(arg.dtype, workload.precision) {
                // A truth that is rounded already cannot say how near a boundary it was.
                Standard::Fp8 if truth.view().dtype().is_quantised() => Standard::Real,
                Standard::Codes if !from_floats => Standard::Exact,
                standard => standard,
            });
        }

        let Noise { own, placebo } = self.noise(&inputs, &truths, &standards, draws)?;
        let differs = |(blocks, standard): (&Vec<BlockDiff>, &Standard)| {
            *standard != Standard::Exact && Mismatches::among(blocks).is_some()
        };
        if case.family != Family::Own && own.iter().zip(&standards).any(differs) {
            return Ok(Ruling::Dropped("the reference does not agree with itself at the task's precision".into()));
        }
        let mut alternatives = self.alternatives(&inputs, &truths, &standards)?;
        let output = |(place, ((index, arg, _), truth)): (usize, ((usize, &hone_core::task::Arg, _), Kept))| {
            let (standard, limit) = (standards[place], accuracy::limit(workload.precision, arg.dtype));
            let departures = [&own[place][..], &placebo[place], &half_ulps[place]];
            let yardsticks =
                Yardsticks::new(truth.view().count(), departures, standard.rounding(arg.dtype, workload.precision));
            let yardsticks = if standard == Standard::Codes { yardsticks.in_steps(limit) } else { yardsticks };
            let rounding = accuracy::total_rms(&half_ulps[place], truth.view().count()) / 3f64.sqrt();
            Output { index, truth, standard, yardsticks, limit, rounding, alternatives: alternatives[place].take() }
        };
        let outputs = workload.outputs().zip(truths).enumerate().map(output).collect();
        Ok(Ruling::Expected(Rc::new(Expected { outputs, inputs })))
    }

    /// A few NaNs may be meant, as in a row that is wholly masked. Nothing but NaNs, or poison, is not.
    fn refuse_flawed(&self, workload: &Workload, name: &str, tensor: &Tensor, flaws: Mismatches) -> Result<()> {
        let whose = self.whose();
        let first = format!("{name}[{}]", text::join(Tensor::coordinates(&tensor.valid, flaws.first), ", "));
        if flaws.unwritten > 0 {
            let count = text::count(flaws.unwritten, "element");
            return Err(Error::input(format!(
                "{whose} leaves {count} of `{name}` unwritten on {}, from {first}",
                workload.name
            ))
            .hint("give it `role = \"inout\"` if it is added to, or `valid` if only a part of it is written"));
        }
        if flaws.count == tensor.valid.iter().product::<usize>() {
            return Err(Error::input(format!("{whose} gives no finite `{name}` on {}", workload.name))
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

/// Parts the failure of the task's own code, on something that the task did not ask for, from the machine's.
fn tolerated<T>(result: Result<T>) -> Result<Result<T, String>> {
    match result {
        Err(error) if error.blame == Blame::Input => Ok(Err(text::first_line(&error.message).to_owned())),
        result => result.map(Ok),
    }
}

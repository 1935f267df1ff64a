//! Running the reference, the script and the generator.

use hone_build::{Program, Reference, SEED};
use hone_core::task::{Role, Values, Workload};
use hone_core::{Dtype, Result, Target};
use hone_device::layout::Layout;
use hone_device::ops::{Change, GUARD_BYTE, Randomness, Source, View};

use super::{ReferenceRunner, Snapshot};
use crate::inputs::{Inputs, STIR};
use crate::worker::{Call, Request};

/// To change how a long sum rounds, a term must move by an ulp of the sum, and not of itself.
const STIRRING: f64 = 1.0 / 16.0;

/// What is done to the inputs before the reference sees them.
#[derive(Clone, Copy)]
pub enum Perturbation<'a> {
    /// Moves each floating input by a random share of its size, up to `jitter`. A negative jitter
    /// gives the mirror image of the same `draw`.
    All { jitter: f64, draw: u64 },
    /// Moves each floating input so far that everything rounds afresh. Equal values stay equal:
    /// they round alike, and so their errors add up where others' cancel.
    Stir { draw: u64 },
    /// Gives one argument other values.
    Tensor(usize),
    /// Gives one element of one floating argument another value.
    Element { index: usize, at: usize },
    /// Gives one floating argument these very values.
    Values { index: usize, values: &'a [f64] },
}

impl Perturbation<'_> {
    pub const NONE: Self = Self::All {
        jitter: 0.0,
        draw: 0,
    };
}

impl ReferenceRunner {
    /// Runs the reference with floating tensors as `real`, and returns its outputs, which last
    /// until the next run. Python code that is not run in float64 gets the task's own dtypes.
    pub(super) fn answer(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<View<'_>>> {
        let workload = &inputs.case.problem.workload;
        let (program, layout) = match &self.programs.reference {
            Reference::C { double, float } => (
                if real == Dtype::Fp64 { double } else { float }.clone(),
                Layout::widened(workload, real),
            ),
            Reference::Python { float64, .. } if real == Dtype::Fp64 => {
                (float64.clone(), Layout::widened_for_python(workload))
            }
            Reference::Python {
                as_written: program,
                ..
            }
            | Reference::Narrow(program) => (program.clone(), Layout::native(workload)),
        };
        self.load(inputs, &layout, perturbation)?;
        if let Some(preferred) = &inputs.preferred {
            for (index, indices) in preferred {
                let to = layout.valid(&self.on_device.memory, 0, *index);
                if workload.args[*index]
                    .tensor()
                    .is_some_and(|tensor| tensor.role == Role::Out)
                {
                    self.testbed.device.write(
                        to,
                        Source::Bits(indices.view()),
                        Randomness::default(),
                    )?;
                }
            }
            self.testbed.device.finish()?;
            let seed = match perturbation {
                Perturbation::All { jitter, draw } if jitter != 0.0 => {
                    1 + 2 * draw + u64::from(jitter < 0.0)
                }
                _ => 0,
            };
            let call = Call {
                program: &program,
                workload,
                layout: &layout,
            };
            self.on_device
                .ask(call, self.whose(), |id| Request::BreakTies { id, seed })?;
        }
        self.run(&program, workload, &layout, self.whose())?;
        Ok(workload
            .outputs()
            .map(|(index, ..)| layout.valid(&self.on_device.memory, 0, index))
            .collect())
    }

    /// [`Self::answer`], to keep.
    pub(super) fn answers(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<Snapshot>> {
        let device = self.testbed.device.clone();
        self.answer(inputs, real, perturbation)?
            .into_iter()
            .map(|view| Snapshot::copy_of(view, &device))
            .collect()
    }

    pub(super) fn provide(&mut self, inputs: &Inputs) -> Result<()> {
        let Some(provider) = &self.programs.provider else {
            return Ok(());
        };
        let (call, seed) = (
            inputs.case.problem.call(provider),
            inputs.case.family_seed() >> 1,
        );
        // The gaps of a strided tensor are left as they are, and must not be NaNs.
        self.on_device.memory.fill(0, call.layout.bytes(), 0)?;
        self.testbed.device.finish()?;
        self.on_device
            .ask(call, "the task's script", |id| Request::Provide {
                id,
                seed,
            })?;
        for (index, ..) in call
            .workload
            .tensors()
            .filter(|(_, _, tensor)| tensor.values == Some(Values::Provided))
        {
            let made = Source::Bits(call.layout.storage(&self.on_device.memory, 0, index));
            self.testbed
                .device
                .write(inputs.storage(index), made, Randomness::default())?;
        }
        Ok(())
    }

    pub(super) fn generate(&mut self, inputs: &Inputs) -> Result<()> {
        let Some(generator) = self.programs.generator.clone() else {
            return Ok(());
        };
        let mut workload = inputs.case.problem.workload.clone();
        workload
            .sizes
            .insert(SEED.into(), (inputs.case.family_seed() >> 1) as i64);
        let layout = Layout::widened(&workload, Dtype::Fp64);
        self.load(inputs, &layout, Perturbation::NONE)?;
        self.run(&generator, &workload, &layout, "the generator")?;
        for (index, ..) in workload
            .tensors()
            .filter(|(_, _, tensor)| tensor.values == Some(Values::Generated))
        {
            let (to, made) = (
                inputs.storage(index),
                layout.storage(&self.on_device.memory, 0, index),
            );
            self.testbed
                .device
                .write(to, exactly(made, to), Randomness::default())?;
        }
        Ok(())
    }

    pub(super) fn load(
        &self,
        inputs: &Inputs,
        layout: &Layout,
        perturbation: Perturbation,
    ) -> Result<()> {
        let (memory, device) = (&self.on_device.memory, &self.testbed.device);
        memory.fill(0, layout.bytes(), GUARD_BYTE)?;
        for (index, arg, tensor) in inputs.case.problem.workload.tensors() {
            let to = layout.storage(memory, 0, index);
            let source = match (&tensor.values, perturbation) {
                (None, _) if arg.dtype.is_float() => continue,
                (None, _) => Source::Poison,
                (_, Perturbation::All { jitter, .. })
                    if jitter != 0.0 && arg.dtype.precision().is_some() =>
                {
                    // A reference that is told how to break its ties keeps them.
                    let by_value = inputs.preferred.is_some();
                    Source::Values(
                        inputs.storage(index),
                        Change {
                            jitter,
                            by_value,
                            ..Change::NONE
                        },
                    )
                }
                (_, Perturbation::Stir { .. }) if arg.dtype.precision().is_some() => {
                    // A narrow dtype always has few values, and a kernel computes on them in a
                    // wider one.
                    let by_value = matches!(arg.dtype, Dtype::Fp32 | Dtype::Fp64);
                    Source::Values(
                        inputs.storage(index),
                        Change {
                            jitter: STIRRING,
                            by_value,
                            ..Change::NONE
                        },
                    )
                }
                (_, Perturbation::Tensor(chosen)) if chosen == index => {
                    match inputs.redrawn(&self.testbed.task, index) {
                        Source::Bits(same) => Source::Values(same, STIR),
                        other => other,
                    }
                }
                _ => exactly(inputs.storage(index), to),
            };
            let draw = if let Perturbation::All { draw, .. } | Perturbation::Stir { draw } =
                perturbation
            {
                draw
            } else {
                0
            };
            device.write(
                to,
                source,
                Randomness {
                    seed: !inputs.case.family_seed() ^ draw,
                    stream: index as u64,
                },
            )?;
        }
        if let Perturbation::Values { index, values } = perturbation {
            device.set_values(layout.elements(memory, 0, index), values)?;
        }
        if let Perturbation::Element { index, at } = perturbation {
            let element = layout.elements(memory, 0, index).element(at);
            device.write(
                element,
                Source::Values(
                    element,
                    Change {
                        scale: 0.5,
                        ..Change::NONE
                    },
                ),
                Randomness::default(),
            )?;
        }
        Ok(())
    }

    pub(super) fn run(
        &mut self,
        program: &Program,
        workload: &Workload,
        layout: &Layout,
        whose: &str,
    ) -> Result<()> {
        let call = Call {
            program: program.on(workload),
            workload,
            layout,
        };
        self.testbed.device.finish()?;
        match self
            .on_cpu
            .as_mut()
            .filter(|_| program.target == Target::Cpu)
        {
            None => self.on_device.run(call, whose),
            Some(on_cpu) => {
                on_cpu
                    .memory
                    .copy_from(&self.on_device.memory, layout.bytes())?;
                on_cpu.run(call, whose)?;
                self.on_device
                    .memory
                    .copy_from(&on_cpu.memory, layout.bytes())
            }
        }
    }
}

/// `from`'s values, as nearly as `to` can hold them. Large integers would not survive a double.
pub fn exactly<'a>(from: View<'a>, to: View) -> Source<'a> {
    if from.dtype() == to.dtype() {
        Source::Bits(from)
    } else {
        Source::Values(from, Change::NONE)
    }
}

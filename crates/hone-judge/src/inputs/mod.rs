//! Makes a test case's inputs, on the device, from its seed.

mod case;
mod family;

use std::rc::Rc;
use std::sync::Arc;

use hone_core::task::{Tensor, Values, Workload};
use hone_core::{Dtype, Precision, Result, Task};
use hone_device::layout::Layout;
use hone_device::ops::{Against, Fill, Randomness, ValueChange, View};
use hone_device::{Buffer, Device};

pub use self::case::{InputDraw, TestCase};
pub use self::family::{Family, Tolerance};
use self::family::{TensorStats, Transform};
use crate::problem::Problem;
use crate::snapshot::Snapshot;

/// Varies values that cannot be drawn afresh. Each keeps its sign, and half to all of its size.
pub const RANDOM_SHRINK: ValueChange = ValueChange {
    scale: 0.75,
    jitter: 1.0 / 3.0,
    ..ValueChange::NONE
};

/// The master copy of a case's inputs. No worker maps it, and clones share it.
#[derive(Clone)]
pub struct Inputs {
    pub case: TestCase,
    /// If set, the reference breaks its ties towards these indices.
    pub tie_choices: Option<Vec<TieChoice>>,
    layout: Layout,
    buffer: Rc<Buffer>,
    pub task: Arc<Task>,
    pub device: Rc<Device>,
}

/// The indices that one output should hold where there is a tie.
#[derive(Clone)]
pub struct TieChoice {
    /// The output's index among the arguments.
    pub output: usize,
    pub indices: Snapshot,
}

impl Inputs {
    pub fn shares_values_with(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.buffer, &other.buffer)
    }

    /// Draws the values that the task declares. Those that the task's own code makes are left zero.
    pub fn draw(task: &Arc<Task>, device: &Rc<Device>, case: TestCase) -> Result<Self> {
        let inputs = Self::allocate(task, device, case)?;
        for (index, arg, tensor) in inputs.workload().tensors() {
            let Some(values) = &tensor.values else {
                continue;
            };
            let fill = match values {
                Values::Constant(value) => Fill::Constant(*value),
                _ => distribution(values).unwrap_or(Fill::Constant(0.0)),
            };
            let randomness = Randomness {
                seed: inputs.case.values_seed(),
                stream: index as u64,
            };
            // Gaps between rows are filled too, so a kernel that ignores strides reads plausible
            // values.
            device.write_seeded(inputs.storage(index), fill, randomness)?;
            if let Values::Data(key) = values {
                let data = device.upload(&task.data[key].0)?;
                let data = View::flat(&data, 0, arg.dtype, tensor.elements());
                device.copy(inputs.elements(index), data)?;
            }
        }
        Ok(inputs)
    }

    fn allocate(task: &Arc<Task>, device: &Rc<Device>, case: TestCase) -> Result<Self> {
        let layout = Layout::initial(&case.problem.workload);
        Ok(Self {
            case,
            tie_choices: None,
            buffer: Rc::new(device.allocate(layout.bytes())?),
            layout,
            task: Arc::clone(task),
            device: Rc::clone(device),
        })
    }

    pub fn workload(&self) -> &Workload {
        &self.case.problem.workload
    }

    /// All the memory of the argument at `index`, including gaps that its strides skip.
    pub fn storage(&self, index: usize) -> View<'_> {
        self.layout.storage(&self.buffer, 0, index)
    }

    pub fn elements(&self, index: usize) -> View<'_> {
        self.layout.elements(&self.buffer, 0, index)
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }

    /// Their memory, unless a clone still shares it.
    pub fn into_buffer(self) -> Option<Buffer> {
        Rc::into_inner(self.buffer)
    }

    /// A hash of each tensor's bits.
    pub fn fingerprints(&self) -> Result<Vec<u64>> {
        let mut fingerprints = Vec::new();
        for (index, _, tensor) in self.workload().tensors() {
            if tensor.values.is_some() {
                let summaries = self.device.summarise(self.storage(index), usize::MAX, 0)?;
                fingerprints.push(summaries[0].fingerprint);
            }
        }
        Ok(fingerprints)
    }

    pub fn has_floats(&self) -> bool {
        self.workload()
            .inputs()
            .any(|(_, arg, _)| arg.dtype.is_float())
    }

    #[must_use]
    pub fn with_tie_choices(&self, choices: Vec<TieChoice>) -> Self {
        Self {
            tie_choices: Some(choices),
            ..self.clone()
        }
    }

    /// The values that a timed call gets for the argument at `index`. They differ from call to
    /// call where they can, so that a kernel cannot reuse an earlier result.
    pub fn fresh_values(&self, index: usize) -> Fill<'_> {
        let unchanged = Fill::Bits(self.storage(index));
        let arg = &self.workload().args[index];
        let Some(tensor) = arg.tensor().filter(|tensor| tensor.role.is_read()) else {
            return unchanged;
        };
        // A module may have packed its weights, and cannot be built again for each timed call.
        if self.workload().is_weight(index) {
            return unchanged;
        }
        match tensor.values.as_ref().and_then(distribution) {
            // What a generator makes may depend on the other inputs, so then none is drawn afresh.
            Some(distribution) if self.task.generator.is_none() => distribution,
            _ if arg.dtype.is_float() && may_alter(tensor) => {
                Fill::Values(self.storage(index), RANDOM_SHRINK)
            }
            _ => unchanged,
        }
    }

    /// The inputs that a slot holds when it is staged from these with the redraw `seed`.
    pub fn redraw(&self, seed: u64) -> Result<Self> {
        let redrawn = Self::allocate(&self.task, &self.device, self.case.redrawn(seed))?;
        for (index, _, tensor) in self.workload().tensors() {
            if tensor.values.is_some() {
                let randomness = Randomness {
                    seed,
                    stream: index as u64,
                };
                let fill = self.fresh_values(index);
                self.device
                    .write_seeded(redrawn.storage(index), fill, randomness)?;
            }
        }
        Ok(redrawn)
    }

    /// The leading corner of each tensor, as the inputs of a `smaller` problem.
    pub fn corner(&self, smaller: &Rc<Problem>) -> Result<Self> {
        let case = TestCase::own(smaller, self.case.seed);
        let part = Self::draw(&self.task, &self.device, case)?;
        for (index, _, tensor) in smaller.workload.tensors() {
            if tensor.values.is_some() {
                let corner = self.layout.corner(&self.buffer, 0, index, &tensor.shape);
                self.device.copy(part.elements(index), corner)?;
            }
        }
        Ok(part)
    }

    /// Transforms the values as the case's family says. Returns whether the family applies to this
    /// task.
    pub fn apply_family(&self) -> Result<bool> {
        let family = self.case.family;
        if family.is_own() {
            return Ok(true);
        }
        let mut transformed = 0;
        for (index, arg, tensor) in self.workload().inputs() {
            if arg.dtype.precision().is_none() || !may_alter(tensor) {
                continue;
            }
            let stats = self.stats(index, transformed)?;
            if (family.applies_to)(&stats)
                && let Some((view, fill)) = self.as_write(index, tensor, (family.transform)(&stats))
            {
                let seed = self.case.values_seed();
                let randomness = Randomness {
                    seed,
                    stream: !(index as u64),
                };
                self.device.write_seeded(view, fill, randomness)?;
                transformed += 1;
            }
        }
        Ok(transformed >= family.min_tensors)
    }

    fn stats(&self, index: usize, transformed_before: usize) -> Result<TensorStats> {
        let view = self.storage(index);
        let total = self.device.total(view, Against::Zero)?;
        let masked = total.mismatched.map_or(0, |masked| masked.count);
        let count = (view.count() - masked).max(1) as f64;
        Ok(TensorStats {
            count,
            mean: total.sum / count,
            rms: (total.sum_of_squares / count).sqrt(),
            is_masked: masked > 0,
            is_first: transformed_before == 0,
            has_fp16_range: view.dtype() == Dtype::Fp16
                || self.workload().precision == Precision::Fp16,
        })
    }

    /// The destination and the fill that carry out `transform`, if the tensor's shape allows it.
    fn as_write(
        &self,
        index: usize,
        tensor: &Tensor,
        transform: Transform,
    ) -> Option<(View<'_>, Fill<'_>)> {
        let all = self.storage(index);
        match transform {
            Transform::Elements(change) => Some((all, Fill::Values(all, change))),
            Transform::Normal { mean, deviation } => Some((all, Fill::Normal { mean, deviation })),
            Transform::Rows { step, change } => {
                let (_, outer_extents) = tensor.shape.split_last()?;
                let axis = outer_extents.iter().rposition(|&extent| extent > 1)?;
                let rows = self.layout.slices(&self.buffer, index, axis, step);
                Some((rows, Fill::Values(rows, change)))
            }
        }
    }
}

/// `None` for values that are not random.
fn distribution(values: &Values) -> Option<Fill<'static>> {
    match *values {
        Values::Normal { mean, deviation } => Some(Fill::Normal { mean, deviation }),
        Values::Uniform { low, high } => Some(Fill::Uniform { low, high }),
        Values::Integers { low, high } => Some(Fill::Integers { low, high }),
        Values::Constant(_) | Values::Data(_) | Values::Generated | Values::Provided => None,
    }
}

fn may_alter(tensor: &Tensor) -> bool {
    !tensor.fixed && tensor.span() > 0 && tensor.values != Some(Values::Generated)
}

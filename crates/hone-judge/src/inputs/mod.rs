//! Making inputs, on the device, from a seed.

use std::rc::Rc;

use hone_core::family::Spread;
use hone_core::task::{Tensor, Values};
use hone_core::{Dtype, Family, Precision, Result, Task};
use hone_device::layout::Layout;
use hone_device::ops::{Against, Change, Randomness, Source, View};
use hone_device::{Buffer, Device};

use crate::snapshot::Snapshot;
use crate::testbed::{Problem, Testbed};

/// A spike's size, in multiples of the tensor's RMS, and about how many elements there are to each.
const SPIKE: f64 = 1000.0;
const ELEMENTS_TO_A_SPIKE: f64 = 10_000.0;
const ROWS_TO_A_ZERO_ROW: usize = 4;

/// What a timed call does to values that cannot be drawn afresh: each keeps its sign, and half to
/// all of its size.
pub const STIR: Change = Change {
    scale: 0.75,
    jitter: 1.0 / 3.0,
    ..Change::NONE
};

/// Names one set of inputs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TestCase {
    pub problem: Rc<Problem>,
    pub family: Family,
    pub seed: u64,
    /// The seed with which a timed call's slot was filled from these inputs.
    pub redraw: Option<u64>,
}

impl TestCase {
    pub fn own(problem: &Rc<Problem>, seed: u64) -> Self {
        Self {
            problem: Rc::clone(problem),
            family: Family::Own,
            seed,
            redraw: None,
        }
    }

    /// Whether the task itself asks for it. The reference and the baseline may fail on any other.
    pub fn is_declared(&self) -> bool {
        self.family == Family::Own && !self.problem.hidden && self.redraw.is_none()
    }

    /// Completes the phrase "on …".
    pub fn described(&self) -> String {
        let inputs = if self.redraw.is_some() {
            "one of its timed calls"
        } else {
            self.family.described()
        };
        format!("{inputs} ({})", self.problem.name())
    }

    /// Each family draws afresh.
    pub fn family_seed(&self) -> u64 {
        self.seed.wrapping_add((self.family as u64) << 56)
    }
}

/// The master copy of a case's inputs. No worker maps it.
#[derive(Clone)]
pub struct Inputs {
    pub case: TestCase,
    layout: Layout,
    buffer: Rc<Buffer>,
    /// With these, the reference breaks its ties towards the indices that are given for its
    /// outputs, by their places.
    pub preferred: Option<Vec<(usize, Snapshot)>>,
}

/// `None` for values that are not random.
pub fn distribution(values: &Values) -> Option<Source<'static>> {
    match *values {
        Values::Normal { mean, deviation } => Some(Source::Normal { mean, deviation }),
        Values::Uniform { low, high } => Some(Source::Uniform { low, high }),
        Values::Integers { low, high } => Some(Source::Integers { low, high }),
        Values::Constant(_) | Values::Data(_) | Values::Generated | Values::Provided => None,
    }
}

impl Inputs {
    /// The task's own values. Generated and provided ones are left zero, for the referee to fill.
    pub fn draw(testbed: &Testbed, case: TestCase) -> Result<Self> {
        let (workload, device) = (&case.problem.workload, &testbed.device);
        let inputs = Self::blank(device, case.clone())?;
        for (index, arg, tensor) in workload.tensors() {
            let Some(values) = &tensor.values else {
                continue;
            };
            let constant = Source::Constant(if let Values::Constant(value) = values {
                *value
            } else {
                0.0
            });
            let randomness = Randomness {
                seed: case.family_seed(),
                stream: index as u64,
            };
            // Gaps between rows are filled too, so a kernel that ignores strides reads plausible
            // values.
            device.write(
                inputs.storage(index),
                distribution(values).unwrap_or(constant),
                randomness,
            )?;
            if let Values::Data(key) = values {
                let data = &testbed.task.data[key].0;
                let uploaded = device.allocate(data.len())?;
                uploaded.upload(0, data)?;
                let to = inputs.elements(index);
                device.write(
                    to,
                    Source::Bits(View::flat(&uploaded, 0, arg.dtype, tensor.elements())),
                    randomness,
                )?;
            }
        }
        Ok(inputs)
    }

    fn blank(device: &Device, case: TestCase) -> Result<Self> {
        let layout = Layout::initial(&case.problem.workload);
        Ok(Self {
            case,
            buffer: Rc::new(device.allocate(layout.bytes())?),
            layout,
            preferred: None,
        })
    }

    pub fn preferring(&self, indices: Vec<(usize, Snapshot)>) -> Self {
        Self {
            preferred: Some(indices),
            ..self.clone()
        }
    }

    /// Where a timed call's values for an argument come from, so that no call's can be remembered
    /// for the next. What the task's own code makes may depend on the other inputs, so then
    /// none is drawn afresh.
    pub fn redrawn(&self, task: &Task, index: usize) -> Source<'_> {
        let workload = &self.case.problem.workload;
        let arg = &workload.args[index];
        // A module may have packed its weights, and cannot be built again for each timed call.
        let tensor = arg
            .tensor()
            .filter(|tensor| tensor.role.is_read() && !workload.is_weight(index));
        let values = tensor.and_then(|tensor| tensor.values.as_ref());
        match values
            .and_then(distribution)
            .filter(|_| task.generator.is_none())
        {
            Some(distribution) => distribution,
            None if arg.dtype.is_float() && tensor.is_some_and(may_alter) => {
                Source::Values(self.storage(index), STIR)
            }
            None => Source::Bits(self.storage(index)),
        }
    }

    /// Whether [`Self::redrawn`] changes any.
    pub fn can_be_redrawn(&self, task: &Task) -> bool {
        self.case
            .problem
            .workload
            .inputs()
            .any(|(index, ..)| !matches!(self.redrawn(task, index), Source::Bits(_)))
    }

    /// What a slot gets when it is staged from these with `redraw`.
    pub fn redraw(&self, testbed: &Testbed, redraw: u64) -> Result<Self> {
        let inputs = Self::blank(
            &testbed.device,
            TestCase {
                redraw: Some(redraw),
                ..self.case.clone()
            },
        )?;
        for (index, ..) in self
            .case
            .problem
            .workload
            .tensors()
            .filter(|(_, _, tensor)| tensor.values.is_some())
        {
            let randomness = Randomness {
                seed: redraw,
                stream: index as u64,
            };
            testbed.device.write(
                inputs.storage(index),
                self.redrawn(&testbed.task, index),
                randomness,
            )?;
        }
        Ok(inputs)
    }

    /// The leading corner of each, as the inputs of a shape that is nowhere larger.
    pub fn corner(&self, testbed: &Testbed, problem: &Rc<Problem>) -> Result<Self> {
        let inputs = Self::draw(testbed, TestCase::own(problem, self.case.seed))?;
        for (index, _, tensor) in problem
            .workload
            .tensors()
            .filter(|(_, _, tensor)| tensor.values.is_some())
        {
            let corner = Source::Bits(self.layout.corner(&self.buffer, 0, index, &tensor.shape));
            testbed
                .device
                .write(inputs.elements(index), corner, Randomness::default())?;
        }
        Ok(inputs)
    }

    /// Moves the values into the case's family. Returns whether there was any to move.
    pub fn alter(&self, testbed: &Testbed) -> Result<bool> {
        let inputs = self.case.problem.workload.inputs();
        let floats =
            inputs.filter(|(_, arg, tensor)| arg.dtype.precision().is_some() && may_alter(tensor));
        let mut altered = 0;
        for (index, _, tensor) in floats {
            altered +=
                usize::from(self.alter_tensor(&testbed.device, index, tensor, altered == 0)?);
        }
        // Alone, the first would be as in another family.
        Ok(altered > usize::from(self.case.family == Family::Opposed))
    }

    fn alter_tensor(
        &self,
        device: &Device,
        index: usize,
        tensor: &Tensor,
        is_first: bool,
    ) -> Result<bool> {
        let (mut view, family) = (self.storage(index), self.case.family);
        let blocks = device.measure(view, Against::Zero)?;
        let masked: usize = blocks.iter().map(|block| block.mismatches as usize).sum();
        let count = (view.count() - masked).max(1) as f64;
        let mean = blocks.iter().map(|block| block.sum).sum::<f64>() / count;
        let rms = (blocks.iter().map(|block| block.sum_of_squares).sum::<f64>() / count).sqrt();
        let is_constant = rms - mean.abs() <= 1e-12 * rms;
        let source = match family {
            Family::Randomised if is_constant && masked == 0 => Source::Normal {
                mean,
                deviation: rms.max(1.0) / 2.0,
            },
            Family::Randomised | Family::Own => return Ok(false),
            _ if is_constant => return Ok(false),
            Family::Spikes => {
                let spike_share = (1.0 / ELEMENTS_TO_A_SPIKE).max(4.0 / count).min(0.25);
                Source::Values(
                    view,
                    Change {
                        spike: SPIKE * rms,
                        spike_share,
                        ..Change::NONE
                    },
                )
            }
            Family::ZeroRows => {
                let Some(axis) =
                    (0..tensor.shape.len().saturating_sub(1)).rfind(|&axis| tensor.shape[axis] > 1)
                else {
                    return Ok(false);
                };
                view = self
                    .layout
                    .every(ROWS_TO_A_ZERO_ROW, axis, &self.buffer, index);
                Source::Values(
                    view,
                    Change {
                        scale: 0.0,
                        shift: 0.0,
                        ..Change::NONE
                    },
                )
            }
            _ => {
                let workload = &self.case.problem.workload;
                let has_fp16_range =
                    view.dtype() == Dtype::Fp16 || workload.precision == Precision::Fp16;
                let deviation = (rms * rms - mean * mean).sqrt();
                let (scale, shift) = family.affine(Spread {
                    mean,
                    deviation,
                    is_first,
                    has_fp16_range,
                });
                Source::Values(
                    view,
                    Change {
                        scale,
                        shift,
                        ..Change::NONE
                    },
                )
            }
        };
        device.write(
            view,
            source,
            Randomness {
                seed: self.case.family_seed(),
                stream: !(index as u64),
            },
        )?;
        Ok(true)
    }

    pub fn storage(&self, index: usize) -> View<'_> {
        self.layout.storage(&self.buffer, 0, index)
    }

    pub fn elements(&self, index: usize) -> View<'_> {
        self.layout.elements(&self.buffer, 0, index)
    }

    pub fn bytes(&self) -> usize {
        self.buffer.bytes()
    }
}

fn may_alter(tensor: &Tensor) -> bool {
    !tensor.fixed && tensor.span() > 0 && tensor.values != Some(Values::Generated)
}

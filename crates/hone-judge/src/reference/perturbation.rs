//! Input perturbation: the small changes to its inputs by which the reference is studied.

use hone_core::{Dtype, Result};
use hone_device::Buffer;
use hone_device::layout::Layout;
use hone_device::ops::{Fill, GUARD_BYTE, Randomness, ValueChange};

use crate::inputs::{Inputs, RANDOM_SHRINK};

/// To change how a long sum rounds, a term must move by an ulp of the sum, not of the term.
const REROUNDING_JITTER: f64 = 1.0 / 16.0;

/// What is done to the inputs before the reference sees them. An `index` is an argument's.
#[derive(Clone, Copy)]
pub enum Perturbation<'a> {
    None,
    /// Moves each floating input by a random share of its size, up to `jitter`. A negative jitter
    /// gives the mirror image of the same `draw`.
    Jitter {
        jitter: f64,
        draw: u64,
    },
    /// Moves each floating input so far that everything rounds afresh. Equal values stay equal,
    /// because they round alike, and so their errors add up where others' cancel.
    Reround {
        draw: u64,
    },
    /// Gives one argument other values.
    Tensor {
        index: usize,
    },
    /// Halves the element `at` of one floating argument.
    Element {
        index: usize,
        at: usize,
    },
    /// Gives one floating argument exactly these values.
    Values {
        index: usize,
        values: &'a [f64],
    },
}

impl Perturbation<'_> {
    /// Prepares the first slot of `memory` for a call: it writes `inputs`, perturbed and converted
    /// to the dtypes of `layout`, and poisons the outputs.
    pub fn stage(self, inputs: &Inputs, layout: &Layout, memory: &Buffer) -> Result<()> {
        let device = &inputs.device;
        let seed = !inputs.case.values_seed() ^ self.draw();
        // This poisons the floating outputs too.
        memory.fill(0, layout.bytes(), GUARD_BYTE)?;
        for (index, arg, tensor) in inputs.workload().tensors() {
            let to = layout.storage(memory, 0, index);
            if tensor.values.is_none() {
                if !arg.dtype.is_float() {
                    device.write(to, Fill::Poison)?;
                }
            } else if let Some(fill) = self.random_fill(inputs, index) {
                device.write_seeded(
                    to,
                    fill,
                    Randomness {
                        seed,
                        stream: index as u64,
                    },
                )?;
            } else {
                device.copy(to, inputs.storage(index))?;
            }
        }
        match self {
            Self::Values { index, values } => {
                device.set_values(layout.elements(memory, 0, index), values)
            }
            Self::Element { index, at } => {
                let element = layout.elements(memory, 0, index).element(at);
                let halve = ValueChange {
                    scale: 0.5,
                    ..ValueChange::NONE
                };
                device.write(element, Fill::Values(element, halve))
            }
            _ => Ok(()),
        }
    }

    /// The perturbed values of the argument at `index`, if all of it is changed at random.
    fn random_fill(self, inputs: &Inputs, index: usize) -> Option<Fill<'_>> {
        let original = inputs.storage(index);
        let dtype = original.dtype();
        let jittered = |jitter, by_value| {
            Fill::Values(
                original,
                ValueChange {
                    jitter,
                    by_value,
                    ..ValueChange::NONE
                },
            )
        };
        match self {
            // A reference that is told how to break its ties must still have them.
            Self::Jitter { jitter, .. } if dtype.precision().is_some() => {
                Some(jittered(jitter, inputs.tie_choices.is_some()))
            }
            // A narrow dtype always has few values, and a kernel computes on them in a wider one.
            Self::Reround { .. } if dtype.precision().is_some() => Some(jittered(
                REROUNDING_JITTER,
                matches!(dtype, Dtype::Fp32 | Dtype::Fp64),
            )),
            Self::Tensor { index: chosen } if chosen == index => match inputs.fresh_values(index) {
                Fill::Bits(_) => Some(Fill::Values(original, RANDOM_SHRINK)),
                fresh => Some(fresh),
            },
            _ => None,
        }
    }

    fn draw(self) -> u64 {
        match self {
            Self::Jitter { draw, .. } | Self::Reround { draw } => draw,
            _ => 0,
        }
    }

    /// The seed with which the reference breaks the ties for which it is given no choice.
    pub fn tie_seed(self) -> u64 {
        match self {
            Self::Jitter { jitter, draw } => 1 + 2 * draw + u64::from(jitter < 0.0),
            _ => 0,
        }
    }
}

//! Where a workload's tensors lie in a slot, which is the memory for one call's arguments.
//!
//! Tensors are named by their index among the workload's arguments. A guard band lies before and
//! after each.

use std::ops::Range;

use hone_core::Dtype;
use hone_core::task::{Arg, ArgKind, Role, Tensor, Workload};

use crate::Buffer;
use crate::host::{BoundArg, BoundValue};
use crate::ops::View;

/// The minimum distance between tensors, and their alignment.
pub const GUARD_BAND_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Layout {
    /// One entry for each argument. A scalar's is `None`.
    placements: Vec<Option<Placement>>,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Placement {
    offset: usize,
    dtype: Dtype,
    tensor: Tensor,
}

impl Placement {
    fn bytes(&self) -> usize {
        self.tensor.span() * self.dtype.bytes()
    }
}

impl Layout {
    /// The tensors as a candidate sees them.
    pub fn native(workload: &Workload) -> Self {
        Self::new(workload, |dtype, _| Some(dtype))
    }

    /// The tensors as a C reference sees them: every floating tensor is `real`.
    pub fn widened(workload: &Workload, real: Dtype) -> Self {
        Self::new(workload, |dtype, _| {
            Some(if dtype.is_float() { real } else { dtype })
        })
    }

    /// The tensors as a Python reference sees them. It does its own dequantising, so fp8 inputs
    /// stay as they are.
    pub fn widened_for_python(workload: &Workload) -> Self {
        Self::new(workload, |dtype, tensor| {
            let widens = dtype.is_float() && (!dtype.is_quantised() || tensor.role == Role::Out);
            Some(if widens { Dtype::Fp64 } else { dtype })
        })
    }

    /// Only the tensors that hold values before a call.
    pub fn initial(workload: &Workload) -> Self {
        Self::new(workload, |dtype, tensor| {
            tensor.values.is_some().then_some(dtype)
        })
    }

    /// `stored_as` gives each tensor's dtype in memory, or `None` to leave the tensor out.
    fn new(workload: &Workload, stored_as: impl Fn(Dtype, &Tensor) -> Option<Dtype>) -> Self {
        let mut placements = vec![None; workload.args.len()];
        let mut bytes = GUARD_BAND_BYTES;
        for (index, arg, tensor) in workload.tensors() {
            let Some(dtype) = stored_as(arg.dtype, tensor) else {
                continue;
            };
            let placement = Placement {
                offset: bytes,
                dtype,
                tensor: tensor.clone(),
            };
            bytes += placement.bytes().next_multiple_of(GUARD_BAND_BYTES) + GUARD_BAND_BYTES;
            placements[index] = Some(placement);
        }
        Self { placements, bytes }
    }

    /// The size of one slot.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn placement(&self, index: usize) -> &Placement {
        self.placements[index]
            .as_ref()
            .expect("only tensors that are laid out are asked for")
    }

    /// Where a tensor starts within a slot.
    pub fn offset(&self, index: usize) -> usize {
        self.placement(index).offset
    }

    /// The bytes of a slot that a tensor spans.
    pub fn bytes_of(&self, index: usize) -> Range<usize> {
        let placement = self.placement(index);
        placement.offset..placement.offset + placement.bytes()
    }

    fn start(&self, slot: usize, index: usize) -> usize {
        slot * self.bytes + self.offset(index)
    }

    /// All of a tensor's memory, including any gaps that its strides skip.
    pub fn storage<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> View<'a> {
        let Placement { dtype, tensor, .. } = self.placement(index);
        View::flat(buffer, self.start(slot, index), *dtype, tensor.span())
    }

    /// [`Self::storage`] in each of `slots`.
    pub fn storage_in<'a>(
        &self,
        buffer: &'a Buffer,
        slots: &Range<usize>,
        index: usize,
    ) -> View<'a> {
        self.storage(buffer, slots.start, index)
            .in_slots(slots.len(), self.bytes)
    }

    /// A tensor's elements in row-major order.
    pub fn elements<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> View<'a> {
        self.corner(buffer, slot, index, &self.placement(index).tensor.shape)
    }

    /// The part of a tensor that is compared, in row-major order.
    pub fn valid<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> View<'a> {
        self.corner(buffer, slot, index, &self.placement(index).tensor.valid)
    }

    /// The leading `extents` of a tensor along each axis.
    pub fn corner<'a>(
        &self,
        buffer: &'a Buffer,
        slot: usize,
        index: usize,
        extents: &[usize],
    ) -> View<'a> {
        let Placement { dtype, tensor, .. } = self.placement(index);
        View::strided(
            buffer,
            self.start(slot, index),
            *dtype,
            extents,
            &tensor.strides,
        )
    }

    /// Every `step`th slice of a tensor along `axis`, in the first slot.
    pub fn slices<'a>(
        &self,
        buffer: &'a Buffer,
        index: usize,
        axis: usize,
        step: usize,
    ) -> View<'a> {
        let Placement {
            offset,
            dtype,
            tensor,
        } = self.placement(index);
        let mut slices = tensor.clone();
        slices.shape[axis] = tensor.shape[axis].div_ceil(step);
        slices.strides[axis] *= step;
        View::strided(buffer, *offset, *dtype, &slices.shape, &slices.strides)
    }

    /// The guard bands just before and just after a tensor.
    pub fn guards<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> [View<'a>; 2] {
        let start = self.start(slot, index);
        let end = start + self.placement(index).bytes();
        // Neighbours split the band between them, so that a stray write is blamed on the nearer.
        let half = GUARD_BAND_BYTES / 2;
        let padding = end.next_multiple_of(GUARD_BAND_BYTES) - end;
        [
            View::flat(buffer, start - half, Dtype::U8, half),
            View::flat(buffer, end, Dtype::U8, padding + half),
        ]
    }

    /// The arguments of a call, as a worker is told them.
    pub fn bound_args(&self, workload: &Workload) -> Vec<BoundArg> {
        let args = workload.args.iter().enumerate();
        args.map(|(index, arg)| self.bound_arg(index, arg))
            .collect()
    }

    fn bound_arg(&self, index: usize, arg: &Arg) -> BoundArg {
        let (dtype, value) = match &arg.kind {
            ArgKind::Scalar(number) => (arg.dtype, BoundValue::Scalar(*number)),
            ArgKind::Tensor(tensor) => {
                let Placement { offset, dtype, .. } = *self.placement(index);
                let value = BoundValue::Tensor {
                    role: tensor.role,
                    offset,
                    bytes: tensor.span() * dtype.bytes(),
                    shape: tensor.shape.clone(),
                    strides: tensor.strides.clone(),
                };
                (dtype, value)
            }
        };
        BoundArg {
            name: arg.name.clone(),
            dtype,
            value,
        }
    }
}

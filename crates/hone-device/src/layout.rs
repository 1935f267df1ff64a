//! Where a workload's tensors lie in a slot.

use std::ops::Range;

use hone_core::Dtype;
use hone_core::task::{ArgKind, Role, Tensor, Workload};

use crate::Buffer;
use crate::host::{BoundArg, BoundValue};
use crate::ops::View;

/// The least distance between tensors, and their alignment.
pub const GUARD_BYTES: usize = 1024;

#[derive(Clone, Debug)]
pub struct Layout {
    /// By argument. Scalars have none.
    places: Vec<Option<Place>>,
    bytes: usize,
}

#[derive(Clone, Debug)]
struct Place {
    offset: usize,
    dtype: Dtype,
    tensor: Tensor,
}

impl Layout {
    /// As a candidate sees them.
    pub fn native(workload: &Workload) -> Self {
        Self::new(workload, |dtype, _| dtype, |_| true)
    }

    /// As the reference sees them: every floating tensor is `real`.
    pub fn widened(workload: &Workload, real: Dtype) -> Self {
        Self::new(
            workload,
            |dtype, _| if dtype.is_float() { real } else { dtype },
            |_| true,
        )
    }

    /// As a Python reference sees them. It does its own dequantising, so fp8 inputs stay as they
    /// are.
    pub fn widened_for_python(workload: &Workload) -> Self {
        let is_widened =
            |dtype: Dtype, role| dtype.is_float() && (!dtype.is_quantised() || role == Role::Out);
        Self::new(
            workload,
            |dtype, role| {
                if is_widened(dtype, role) {
                    Dtype::Fp64
                } else {
                    dtype
                }
            },
            |_| true,
        )
    }

    /// Only the tensors that hold values before a call.
    pub fn initial(workload: &Workload) -> Self {
        Self::new(workload, |dtype, _| dtype, |tensor| tensor.values.is_some())
    }

    fn new(
        workload: &Workload,
        stored_as: impl Fn(Dtype, Role) -> Dtype,
        wanted: fn(&Tensor) -> bool,
    ) -> Self {
        let mut places = vec![None; workload.args.len()];
        let mut bytes = GUARD_BYTES;
        for (index, arg, tensor) in workload.tensors().filter(|(_, _, tensor)| wanted(tensor)) {
            let dtype = stored_as(arg.dtype, tensor.role);
            places[index] = Some(Place {
                offset: bytes,
                dtype,
                tensor: tensor.clone(),
            });
            bytes += (tensor.span() * dtype.bytes()).next_multiple_of(GUARD_BYTES) + GUARD_BYTES;
        }
        Self { places, bytes }
    }

    /// Of one slot.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn place(&self, index: usize) -> &Place {
        self.places[index]
            .as_ref()
            .expect("only tensors that are laid out are asked for")
    }

    pub fn offset(&self, index: usize) -> usize {
        self.place(index).offset
    }

    /// All of a tensor's memory, the gaps between its rows too.
    pub fn storage<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> View<'a> {
        let Place {
            offset,
            dtype,
            tensor,
        } = self.place(index);
        View::flat(buffer, slot * self.bytes + offset, *dtype, tensor.span())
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
        self.corner(buffer, slot, index, &self.place(index).tensor.shape)
    }

    /// The part of a tensor that is compared, in row-major order.
    pub fn valid<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> View<'a> {
        self.corner(buffer, slot, index, &self.place(index).tensor.valid)
    }

    /// The leading `extents` of a tensor.
    pub fn corner<'a>(
        &self,
        buffer: &'a Buffer,
        slot: usize,
        index: usize,
        extents: &[usize],
    ) -> View<'a> {
        let Place {
            offset,
            dtype,
            tensor,
        } = self.place(index);
        View::strided(
            buffer,
            slot * self.bytes + offset,
            *dtype,
            extents,
            &tensor.strides,
        )
    }

    /// Every `step`th slice of a tensor along `axis`, in the first slot.
    pub fn every<'a>(
        &self,
        step: usize,
        axis: usize,
        buffer: &'a Buffer,
        index: usize,
    ) -> View<'a> {
        let Place {
            offset,
            dtype,
            tensor,
        } = self.place(index);
        let mut slices = tensor.clone();
        slices.shape[axis] = tensor.shape[axis].div_ceil(step);
        slices.strides[axis] *= step;
        View::strided(buffer, *offset, *dtype, &slices.shape, &slices.strides)
    }

    /// The bytes just before and just after a tensor.
    pub fn guards<'a>(&self, buffer: &'a Buffer, slot: usize, index: usize) -> [View<'a>; 2] {
        let Place {
            offset,
            dtype,
            tensor,
        } = self.place(index);
        let start = slot * self.bytes + offset;
        let end = start + tensor.span() * dtype.bytes();
        // Neighbours split the band between them, so that a stray write is laid to the nearer.
        let half = GUARD_BYTES / 2;
        [
            View::flat(buffer, start - half, Dtype::U8, half),
            View::flat(
                buffer,
                end,
                Dtype::U8,
                end.next_multiple_of(GUARD_BYTES) + half - end,
            ),
        ]
    }

    pub fn bound_args(&self, workload: &Workload) -> Vec<BoundArg> {
        let bound = workload.args.iter().enumerate().map(|(index, arg)| {
            let (dtype, value) = match &arg.kind {
                ArgKind::Scalar(number) => (arg.dtype, BoundValue::Scalar(*number)),
                ArgKind::Tensor(
                    tensor @ Tensor {
                        role,
                        shape,
                        strides,
                        ..
                    },
                ) => {
                    let Place { offset, dtype, .. } = *self.place(index);
                    let (bytes, shape, strides) = (
                        tensor.span() * dtype.bytes(),
                        shape.clone(),
                        strides.clone(),
                    );
                    (
                        dtype,
                        BoundValue::Tensor {
                            role: *role,
                            offset,
                            bytes,
                            shape,
                            strides,
                        },
                    )
                }
            };
            BoundArg {
                name: arg.name.clone(),
                dtype,
                value,
            }
        });
        bound.collect()
    }
}

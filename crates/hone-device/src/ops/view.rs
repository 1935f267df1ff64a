//! A bounds-checked view of a tensor inside a buffer.

use hone_core::task::{MAX_RANK, Tensor};
use hone_core::{Dtype, Target};

use crate::Buffer;

/// A tensor inside a buffer, or the same tensor in each of several slots. It is always in bounds.
#[derive(Clone, Copy)]
pub struct View<'a> {
    buffer: &'a Buffer,
    offset: usize,
    span_bytes: usize,
    slots: usize,
    raw: RawView,
}

/// Mirrors `View` in `ops.h`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct RawView {
    base: u64,
    slot_bytes: u64,
    count: u64,
    dtype: i32,
    /// Zero for contiguous elements.
    rank: i32,
    shape: [u64; MAX_RANK],
    strides: [u64; MAX_RANK],
}

impl<'a> View<'a> {
    /// `count` contiguous elements.
    pub fn flat(buffer: &'a Buffer, offset: usize, dtype: Dtype, count: usize) -> Self {
        let span_bytes = count
            .checked_mul(dtype.bytes())
            .expect("tasks are limited in size");
        assert!(offset.is_multiple_of(dtype.bytes()), "a view is aligned");
        let raw = RawView {
            base: buffer.address(offset, span_bytes),
            count: count as u64,
            dtype: dtype as i32,
            ..RawView::default()
        };
        Self {
            buffer,
            offset,
            span_bytes,
            slots: 1,
            raw,
        }
    }

    pub fn strided(
        buffer: &'a Buffer,
        offset: usize,
        dtype: Dtype,
        shape: &[usize],
        strides: &[usize],
    ) -> Self {
        let count = shape.iter().product();
        if count == 0 || strides == Tensor::row_major(shape) {
            return Self::flat(buffer, offset, dtype, count);
        }
        let axes = shape.iter().zip(strides);
        let last: usize = axes.map(|(extent, stride)| (extent - 1) * stride).sum();
        let mut view = Self::flat(buffer, offset, dtype, last + 1);
        view.raw.count = count as u64;
        view.raw.rank = shape.len() as i32;
        for axis in 0..shape.len() {
            view.raw.shape[axis] = shape[axis] as u64;
            view.raw.strides[axis] = strides[axis] as u64;
        }
        view
    }

    /// The same tensor `slots` times, `slot_bytes` apart.
    #[must_use]
    pub fn in_slots(mut self, slots: usize, slot_bytes: usize) -> Self {
        assert!((1..=usize::from(u16::MAX)).contains(&slots) && slot_bytes.is_multiple_of(8));
        // This panics unless the last slot is in bounds.
        self.buffer
            .address(self.offset + (slots - 1) * slot_bytes, self.span_bytes);
        self.slots = slots;
        self.raw.slot_bytes = slot_bytes as u64;
        self
    }

    /// The first `count` elements in row-major order.
    #[must_use]
    pub fn first(mut self, count: usize) -> Self {
        self.raw.count = self.raw.count.min(count as u64);
        self
    }

    /// The `index`th element alone.
    #[must_use]
    pub fn element(&self, index: usize) -> Self {
        assert!(index < self.count());
        let extents = &self.raw.shape[..self.raw.rank as usize];
        let position = if extents.is_empty() {
            index
        } else {
            let shape = Vec::from_iter(extents.iter().map(|&extent| extent as usize));
            let axes = Tensor::coordinates(&shape, index)
                .into_iter()
                .zip(self.raw.strides);
            axes.map(|(step, stride)| step * stride as usize).sum()
        };
        let dtype = self.dtype();
        Self::flat(
            self.buffer,
            self.offset + position * dtype.bytes(),
            dtype,
            1,
        )
    }

    pub fn count(&self) -> usize {
        self.raw.count as usize
    }

    pub fn dtype(&self) -> Dtype {
        Dtype::from_repr(self.raw.dtype).expect("it was made from a dtype")
    }

    pub(crate) fn slots(&self) -> usize {
        self.slots
    }

    pub(crate) fn target(&self) -> Target {
        self.buffer.target()
    }

    /// The same memory, as `u32`.
    pub(crate) fn as_words(&self) -> Self {
        Self::flat(self.buffer, self.offset, Dtype::U32, self.span_bytes / 4)
    }

    pub(super) fn raw(&self) -> RawView {
        self.raw
    }

    /// The raw view of an operand that is read at every index of `main`, in `slots` slots. It
    /// panics unless all those reads are in bounds.
    pub(super) fn operand_of(&self, main: View, slots: usize) -> RawView {
        assert_eq!(main.count(), self.count(), "tensors of different sizes");
        assert_eq!(main.target(), self.target(), "tensors on different devices");
        assert!(
            self.raw.slot_bytes == 0 || self.slots == slots,
            "too few slots"
        );
        self.raw
    }
}

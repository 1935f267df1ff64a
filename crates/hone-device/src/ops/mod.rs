//! The judge server's operations on tensors, as `ops.h` takes them.

use hone_core::accuracy::BlockDiff;
use hone_core::task::{MAX_RANK, Tensor};
use hone_core::{Candidate, Dtype, Files};

use crate::Buffer;

/// The GPU's side of the operations, for the judge to build and hand to
/// [`Device::cuda`](crate::Device::cuda).
pub fn cuda_source() -> Candidate {
    let files = [
        ("ops.cu", include_str!("cuda.cu")),
        ("ops.h", include_str!("ops.h")),
        ("probes.cuh", include_str!("probes.cuh")),
    ];
    Candidate {
        main: "ops.cu".into(),
        files: Files::from(files.map(|(path, text)| (path.into(), text.into()))),
    }
}

/// A tensor inside a buffer, or the same tensor in each of several slots. It is always in bounds.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub(crate) buffer: &'a Buffer,
    offset: usize,
    span_bytes: usize,
    slots: usize,
    raw: RawView,
}

impl<'a> View<'a> {
    /// `count` elements in a row.
    pub fn flat(buffer: &'a Buffer, offset: usize, dtype: Dtype, count: usize) -> Self {
        let span_bytes = count
            .checked_mul(dtype.bytes())
            .expect("tasks are limited in size");
        assert!(offset.is_multiple_of(dtype.bytes()), "a view is aligned");
        let base = buffer.address(offset, span_bytes);
        let raw = RawView {
            base,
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
        let span = 1 + shape
            .iter()
            .zip(strides)
            .map(|(extent, stride)| (extent - 1) * stride)
            .sum::<usize>();
        let mut view = Self::flat(buffer, offset, dtype, span);
        view.raw.count = count as u64;
        view.raw.rank = shape.len() as i32;
        for axis in 0..shape.len() {
            (view.raw.shape[axis], view.raw.strides[axis]) =
                (shape[axis] as u64, strides[axis] as u64);
        }
        view
    }

    /// The same tensor `slots` times, `slot_bytes` apart.
    #[must_use]
    pub fn in_slots(mut self, slots: usize, slot_bytes: usize) -> Self {
        assert!((1..=usize::from(u16::MAX)).contains(&slots) && slot_bytes.is_multiple_of(8));
        self.buffer
            .address(self.offset + (slots - 1) * slot_bytes, self.span_bytes);
        (self.slots, self.raw.slot_bytes) = (slots, slot_bytes as u64);
        self
    }

    pub fn count(&self) -> usize {
        self.raw.count as usize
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
        let rank = self.raw.rank as usize;
        let shape: Vec<usize> = self.raw.shape[..rank]
            .iter()
            .map(|&extent| extent as usize)
            .collect();
        let steps = Tensor::coordinates(&shape, index)
            .into_iter()
            .zip(self.raw.strides);
        let at = if rank == 0 {
            index
        } else {
            steps.map(|(step, stride)| step * stride as usize).sum()
        };
        Self::flat(
            self.buffer,
            self.offset + at * self.dtype().bytes(),
            self.dtype(),
            1,
        )
    }

    /// The same memory, as `u32`.
    pub(crate) fn as_words(&self) -> Self {
        Self::flat(self.buffer, self.offset, Dtype::U32, self.span_bytes / 4)
    }

    pub fn dtype(&self) -> Dtype {
        Dtype::from_repr(self.raw.dtype).expect("it was made from a dtype")
    }
}

/// What [`Device::write`](crate::Device::write) puts in each element.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Constant(f64),
    Normal {
        mean: f64,
        deviation: f64,
    },
    Uniform {
        low: f64,
        high: f64,
    },
    Integers {
        low: i64,
        high: i64,
    },
    /// Another tensor's values, changed and rounded.
    Values(View<'a>, Change),
    /// Another tensor of the same dtype, exactly.
    Bits(View<'a>),
    /// What shows that an element was never written: a NaN, or an unlikely integer.
    Poison,
    /// What it holds, plus the first tensor's value, less the second's.
    AddDifference(View<'a>, View<'a>),
    /// The larger of what it holds and another tensor's magnitude.
    KeepLarger(View<'a>),
}

/// `x`, if it is finite, becomes `(scale * x + shift) * (1 ± jitter)`, or for a share of the
/// elements `±spike`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    pub scale: f64,
    pub shift: f64,
    pub jitter: f64,
    /// Equal values get the same jitter, and so stay equal.
    pub by_value: bool,
    pub spike: f64,
    pub spike_share: f64,
}

impl Change {
    /// Adding minus zero changes nothing, not even the sign of a zero.
    pub const NONE: Self = Self {
        scale: 1.0,
        shift: -0.0,
        jitter: 0.0,
        by_value: false,
        spike: 0.0,
        spike_share: 0.0,
    };
}

/// Decides random values. Slot `s` gets what slot 0 would with `seed + s`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Randomness {
    pub seed: u64,
    /// Tells apart the tensors drawn from one seed.
    pub stream: u64,
}

/// What [`Device::measure`](crate::Device::measure) compares a tensor with.
#[derive(Clone, Copy)]
pub enum Against<'a> {
    /// By value. Equal infinities match, and so do NaNs other than poison.
    Values(View<'a>),
    Bits(View<'a>),
    /// What is not finite is a mismatch.
    Zero,
    /// Each distance is half an ulp in this dtype. NaNs, and numbers too large for it, are
    /// mismatches.
    Rounding(Dtype),
    /// Bytes of [`GUARD_BYTE`].
    Guard,
    Poison,
    /// The bits in any of a view's slots.
    AnyOf(View<'a>),
    /// By value, less what one rounding to the tensor's own dtype accounts for.
    BeyondRounding(View<'a>),
    /// Each distance is 1 or -1 for an element above or below the nearest that its dtype has, and
    /// otherwise 0.
    Steps(View<'a>),
}

/// What is taken off each element's distance, where it is compared by value: `factor` times its own
/// element of `sizes`, if that is over `threshold`. An infinite size lets anything but a NaN match.
#[derive(Clone, Copy)]
pub struct Slack<'a> {
    pub sizes: View<'a>,
    pub factor: f64,
    pub threshold: f64,
}

/// One slot's tensor, in a few numbers. Mirrored in `ops.h`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Summary {
    /// The sum of its finite elements with random signs. Two tensors' differ by about the distance
    /// between them.
    pub projection: f64,
    pub sum_of_squares: f64,
    /// Of its bits.
    pub fingerprint: u64,
    pub not_finite: u64,
}

#[repr(C)]
pub(crate) struct Summarise {
    view: RawView,
    pub slots: u64,
    pub samples: u64,
    seed: u64,
}

impl Summarise {
    pub fn new(view: View, most_samples: usize, seed: u64) -> Self {
        Self {
            view: view.raw,
            slots: view.slots as u64,
            samples: view.count().min(most_samples) as u64,
            seed,
        }
    }
}

/// Fills the bands between tensors. As any float it is a NaN, so reading one spoils the result too.
pub const GUARD_BYTE: u8 = 0xff;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct RawView {
    base: u64,
    slot_bytes: u64,
    count: u64,
    dtype: i32,
    rank: i32,
    shape: [u64; MAX_RANK],
    strides: [u64; MAX_RANK],
}

#[repr(C)]
pub(crate) struct Write {
    to: RawView,
    from: RawView,
    base: RawView,
    source: i32,
    pub slots: i32,
    by_value: i32,
    seed: u64,
    stream: u64,
    parameters: [f64; 2],
    change: [f64; 5],
}

impl Write {
    pub fn new(to: View, source: Source, randomness: Randomness) -> Self {
        let (kind, parameters, from, change) = match source {
            Source::Constant(value) => (0, [value, 0.0], None, Change::NONE),
            Source::Normal { mean, deviation } => (1, [mean, deviation], None, Change::NONE),
            Source::Uniform { low, high } => (2, [low, high], None, Change::NONE),
            Source::Integers { low, high } => (3, [low as f64, high as f64], None, Change::NONE),
            Source::Values(from, change) => (4, [0.0; 2], Some(from), change),
            Source::Bits(from) => (5, [0.0; 2], Some(from), Change::NONE),
            Source::Poison => (6, [0.0; 2], None, Change::NONE),
            Source::AddDifference(from, _) => (7, [0.0; 2], Some(from), Change::NONE),
            Source::KeepLarger(from) => (8, [0.0; 2], Some(from), Change::NONE),
        };
        let base = match source {
            Source::AddDifference(_, base) => partner(to, base),
            _ => RawView::default(),
        };
        Self {
            to: to.raw,
            from: from.map(|from| partner(to, from)).unwrap_or_default(),
            base,
            source: kind,
            slots: to.slots as i32,
            by_value: change.by_value.into(),
            seed: randomness.seed,
            stream: randomness.stream,
            parameters,
            change: [
                change.scale,
                change.shift,
                change.jitter,
                change.spike,
                change.spike_share,
            ],
        }
    }
}

#[repr(C)]
pub(crate) struct Measure {
    actual: RawView,
    expected: RawView,
    slack: RawView,
    slack_factor: f64,
    slack_threshold: f64,
    mode: i32,
    rounded_to: i32,
    alternatives: i32,
}

impl Measure {
    pub fn new(actual: View, against: Against, slack: Option<Slack>) -> Self {
        let (mode, expected, rounded_to) = match against {
            Against::Values(expected) => (0, Some(expected), 0),
            Against::Bits(expected) => (1, Some(expected), 0),
            Against::Zero => (2, None, 0),
            Against::Rounding(dtype) => (3, None, dtype as i32),
            Against::Guard => (4, None, 0),
            Against::Poison => (5, None, 0),
            Against::AnyOf(expected) => (6, Some(expected), 0),
            Against::BeyondRounding(expected) => (7, Some(expected), 0),
            Against::Steps(expected) => (8, Some(expected), 0),
        };
        let alternatives = expected.map_or(0, |expected| expected.slots);
        let expected = expected.map(|expected| {
            partner(
                View {
                    slots: alternatives,
                    ..actual
                },
                expected,
            )
        });
        Self {
            actual: actual.raw,
            expected: expected.unwrap_or_default(),
            slack: slack
                .map(|slack| partner(actual, slack.sizes))
                .unwrap_or_default(),
            slack_factor: slack.map_or(0.0, |slack| slack.factor),
            slack_threshold: slack.map_or(0.0, |slack| slack.threshold),
            mode,
            rounded_to,
            alternatives: alternatives as i32,
        }
    }
}

/// `other`, once it is sure that reading it wherever `view` is touched stays in bounds.
fn partner(view: View, other: View) -> RawView {
    assert_eq!(view.count(), other.count(), "tensors of different sizes");
    assert_eq!(
        view.buffer.target(),
        other.buffer.target(),
        "tensors on different devices"
    );
    assert!(
        other.raw.slot_bytes == 0 || other.slots == view.slots,
        "too few slots"
    );
    other.raw
}

unsafe extern "C" {
    pub(crate) fn hone_write(op: &Write);
    pub(crate) fn hone_summarise(op: &Summarise, summaries: *mut Summary);
    pub(crate) fn hone_measure(op: &Measure, blocks: *mut BlockDiff);
}

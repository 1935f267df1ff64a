//! The arguments of one call: scalars, and tensors with concrete shapes and strides.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::{Dtype, text};

pub const MAX_RANK: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arg {
    pub name: String,
    pub dtype: Dtype,
    #[serde(flatten)]
    pub kind: ArgKind,
}

impl Arg {
    pub fn tensor(&self) -> Option<&Tensor> {
        match &self.kind {
            ArgKind::Tensor(tensor) => Some(tensor),
            ArgKind::Scalar(_) => None,
        }
    }
}

impl std::fmt::Display for Arg {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.kind {
            ArgKind::Scalar(value) => write!(f, "{} = {value}", self.name),
            ArgKind::Tensor(tensor) => {
                write!(
                    f,
                    "{}: {}[{}]",
                    self.name,
                    self.dtype,
                    text::join(&tensor.shape, ", ")
                )?;
                if tensor.strides != Tensor::row_major(&tensor.shape) {
                    write!(f, " strides [{}]", text::join(&tensor.strides, ", "))?;
                }
                Ok(())
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArgKind {
    Scalar(Number),
    Tensor(Tensor),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Number {
    Integer(i64),
    Real(f64),
}

impl std::fmt::Display for Number {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    In,
    Out,
    /// Updated in place.
    InOut,
    /// Scratch memory, never compared.
    Workspace,
}

impl Role {
    pub fn is_read(self) -> bool {
        matches!(self, Self::In | Self::InOut)
    }

    pub fn is_compared(self) -> bool {
        matches!(self, Self::Out | Self::InOut)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tensor {
    pub role: Role,
    pub shape: Vec<usize>,
    /// The strides, in elements.
    pub strides: Vec<usize>,
    /// The extents of the part of an output that is compared, starting at index 0. It equals
    /// `shape` unless the task says otherwise.
    pub valid: Vec<usize>,
    /// The contents before a call. With `None`, the memory is poisoned.
    pub values: Option<Values>,
    /// Whether the values have a restricted domain, so that input families must not change them.
    pub fixed: bool,
}

impl Tensor {
    pub fn row_major(shape: &[usize]) -> Vec<usize> {
        let mut strides = vec![1usize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1));
        }
        strides
    }

    pub fn elements(&self) -> usize {
        self.shape
            .iter()
            .fold(1, |product, &extent| product.saturating_mul(extent))
    }

    /// The elements from the first to the last in memory, gaps included.
    pub fn span(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reaches = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(extent, stride)| (extent - 1).saturating_mul(*stride));
        reaches.fold(1, usize::saturating_add)
    }

    /// Whether two elements may share an address.
    pub fn overlaps_itself(&self) -> bool {
        let mut axes: Vec<_> = self
            .strides
            .iter()
            .zip(&self.shape)
            .filter(|(_, extent)| **extent > 1)
            .collect();
        axes.sort();
        let mut reach = 0;
        for (&stride, &extent) in axes {
            if stride <= reach {
                return true;
            }
            reach += stride * (extent - 1);
        }
        false
    }

    /// The coordinates of the `index`th element of `shape` in row-major order.
    pub fn coordinates(shape: &[usize], index: usize) -> Vec<usize> {
        let steps = Self::row_major(shape);
        steps
            .iter()
            .zip(shape)
            .map(|(step, extent)| index / step % extent.max(&1))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Values {
    Constant(f64),
    Normal {
        mean: f64,
        deviation: f64,
    },
    /// From `low` up to, but not including, `high`.
    Uniform {
        low: f64,
        high: f64,
    },
    /// From `low` up to, but not including, `high`.
    Integers {
        low: i64,
        high: i64,
    },
    /// A key of the task's `data`.
    Data(String),
    /// Written by the task's generator, after the other inputs.
    Generated,
    /// Made by the task's script.
    Provided,
}

//! A workload: one concrete set of sizes, strides and dtypes.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::{Dtype, Expr, Precision, Scope, text};

pub const MAX_RANK: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub name: String,
    /// How often it is called, relative to the others.
    pub weight: f64,
    pub precision: Precision,
    pub sizes: Scope,
    /// The sizes that are worked out from others, in their order.
    pub derived: IndexMap<String, Expr>,
    pub args: Vec<Arg>,
    pub flops: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scripted: Option<super::Scripted>,
}

impl Workload {
    /// The coarsest floating type among the input tensors: a kernel cannot be blamed for computing
    /// in it.
    pub fn default_precision(args: &[Arg]) -> Precision {
        let inputs = args
            .iter()
            .filter(|arg| arg.tensor().is_some_and(|tensor| tensor.role.is_read()));
        inputs
            .filter_map(|arg| arg.dtype.precision())
            .max()
            .unwrap_or(Precision::Fp32)
    }

    /// Each tensor argument, with its place among all the arguments.
    pub fn tensors(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.args
            .iter()
            .enumerate()
            .filter_map(|(index, arg)| Some((index, arg, arg.tensor()?)))
    }

    pub fn inputs(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.tensors()
            .filter(|(_, _, tensor)| tensor.role.is_read())
    }

    pub fn outputs(&self) -> impl Iterator<Item = (usize, &Arg, &Tensor)> {
        self.tensors()
            .filter(|(_, _, tensor)| tensor.role.is_compared())
    }

    /// The memory that one call's arguments take.
    pub fn bytes(&self) -> u64 {
        self.tensors()
            .map(|(_, arg, tensor)| (tensor.span() * arg.dtype.bytes()) as u64)
            .sum()
    }

    /// What a call moves if it reads each input once and writes each output once.
    pub fn traffic(&self) -> u64 {
        let passes = |role: Role| u64::from(role.is_read()) + u64::from(role.is_compared());
        self.tensors()
            .map(|(_, arg, tensor)| {
                passes(tensor.role)
                    * (tensor.elements().min(tensor.span()) * arg.dtype.bytes()) as u64
            })
            .sum()
    }

    /// The sizes and the whole-number scalars, for a launch to refer to.
    pub fn scope(&self) -> Scope {
        let mut scope = self.sizes.clone();
        for arg in &self.args {
            if let ArgKind::Scalar(Number::Integer(value)) = arg.kind {
                scope.entry(arg.name.clone()).or_insert(value);
            }
        }
        scope
    }
}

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
    /// In elements.
    pub strides: Vec<usize>,
    /// The leading corner of an output that is compared: all of `shape`, unless the task says
    /// less.
    pub valid: Vec<usize>,
    /// What it holds before a call. With none, it is poisoned.
    pub values: Option<Values>,
    /// The values have a domain that input families must not leave.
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
        axes.into_iter().any(|(&stride, &extent)| {
            let overlaps = stride <= reach;
            reach += stride * (extent - 1);
            overlaps
        })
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

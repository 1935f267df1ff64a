//! Arguments as a task declares them, over named sizes, and resolving them for one workload.

use std::str::FromStr;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::arg::{Arg, ArgKind, MAX_RANK, Number, Role, Tensor, Values};
use crate::{Dtype, Error, Expr, Result, Scope, directives, text};

/// This is far above any device's memory, and keeps arithmetic on sizes from overflowing.
const MAX_ELEMENTS: usize = 1 << 40;
/// Random integers are drawn as doubles.
const MAX_DRAWN_INTEGER: i64 = 1 << 53;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub dtype: DtypeSpec,
    #[serde(flatten)]
    pub kind: ParamKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DtypeSpec {
    Fixed(Dtype),
    /// A name to which each workload gives a dtype.
    Variable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ParamKind {
    Scalar(Expr),
    Tensor(TensorSpec),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorSpec {
    pub role: Role,
    pub shape: Vec<Expr>,
    pub strides: Option<Vec<Expr>>,
    pub valid: Option<Vec<Expr>>,
    pub values: Option<Draw>,
    pub fixed: bool,
}

/// [`Values`] before the sizes are known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Draw {
    Constant(Expr),
    Normal(Expr, Expr),
    Uniform(Expr, Expr),
    Integers(Expr, Expr),
    Data(String),
    Generated,
}

impl Param {
    pub fn resolve(&self, sizes: &Scope, dtypes: &IndexMap<String, Dtype>) -> Result<Arg> {
        let dtype = match &self.dtype {
            DtypeSpec::Fixed(dtype) => *dtype,
            DtypeSpec::Variable(name) => *dtypes.get(name).ok_or_else(|| {
                Error::input(format!("the dtype `{name}` is not given"))
                    .hint(format!("add `{name} = \"fp32\"` to each workload"))
            })?,
        };
        let kind = match &self.kind {
            ParamKind::Scalar(value) => ArgKind::Scalar(scalar(value, dtype, sizes)?),
            ParamKind::Tensor(spec) => ArgKind::Tensor(spec.resolve(dtype, sizes)?),
        };
        Ok(Arg {
            name: self.name.clone(),
            dtype,
            kind,
        })
    }
}

fn scalar(expr: &Expr, dtype: Dtype, sizes: &Scope) -> Result<Number> {
    let Some(range) = dtype.integer_range() else {
        if dtype.bytes() < 4 {
            return Err(Error::input(format!("a scalar cannot be {dtype}"))
                .hint("pass it as fp32, or as a tensor with `shape = []`"));
        }
        // Every side, the float64 reference too, must see the number that the kernel sees.
        let value = expr.real(sizes)?;
        let value = if dtype == Dtype::Fp32 {
            f64::from(value as f32)
        } else {
            value
        };
        if !value.is_finite() {
            return Err(Error::input(format!("`{expr}` does not fit {dtype}")).hint("use fp64"));
        }
        return Ok(Number::Real(value));
    };
    let value = expr.integer(sizes)?;
    if !range.contains(&value) {
        return Err(
            Error::input(format!("`{expr}` is {value}, which does not fit {dtype}"))
                .hint("use a wider dtype"),
        );
    }
    Ok(Number::Integer(value))
}

impl TensorSpec {
    fn resolve(&self, dtype: Dtype, sizes: &Scope) -> Result<Tensor> {
        if self.shape.len() > MAX_RANK {
            return Err(
                Error::input(format!("past the limit of {MAX_RANK} dimensions"))
                    .hint("merge neighbouring dimensions"),
            );
        }
        let shape = self.per_axis("shape", &self.shape, sizes)?;
        let strides = match &self.strides {
            Some(strides) => self.per_axis("strides", strides, sizes)?,
            None => Tensor::row_major(&shape),
        };
        let valid = match &self.valid {
            Some(valid) => self.per_axis("valid", valid, sizes)?,
            None => shape.clone(),
        };
        let tensor = Tensor {
            role: self.role,
            shape,
            strides,
            valid,
            values: self.values(dtype, sizes)?,
            fixed: self.fixed,
        };
        let mut numbers = tensor
            .shape
            .iter()
            .chain(&tensor.strides)
            .copied()
            .chain([tensor.elements(), tensor.span()]);
        if numbers.any(|number| number > MAX_ELEMENTS) {
            return Err(Error::input("past the limit of 2^40 elements").hint("check the sizes"));
        }
        if tensor
            .valid
            .iter()
            .zip(&tensor.shape)
            .any(|(valid, extent)| valid > extent)
        {
            return Err(Error::input("`valid` reaches past `shape`")
                .hint("it is the part of the shape that is compared"));
        }
        if tensor.role != Role::In && tensor.overlaps_itself() {
            return Err(
                Error::input("these strides make written elements share an address")
                    .hint("strides count elements, not bytes"),
            );
        }
        Ok(tensor)
    }

    /// Evaluates the list under `key`, which has one entry for each dimension.
    fn per_axis(&self, key: &str, exprs: &[Expr], sizes: &Scope) -> Result<Vec<usize>> {
        let rank = self.shape.len();
        if exprs.len() != rank {
            let message = format!("`{key}` has {} entries and `shape` has {rank}", exprs.len());
            return Err(Error::input(message).hint("give one for each dimension"));
        }
        let mut numbers = Vec::new();
        for expr in exprs {
            let value = expr.integer(sizes)?;
            let Ok(number) = usize::try_from(value) else {
                let message = format!("`{expr}` in `{key}` is {value}");
                return Err(Error::input(message).hint("it cannot be negative"));
            };
            numbers.push(number);
        }
        Ok(numbers)
    }

    fn values(&self, dtype: Dtype, sizes: &Scope) -> Result<Option<Values>> {
        let values = match &self.values {
            Some(draw) => draw.resolve(sizes)?,
            None if !self.role.is_read() => return Ok(None),
            None if dtype.is_float() => Values::Normal {
                mean: 0.0,
                deviation: 1.0,
            },
            None if dtype == Dtype::Bool => Values::Integers { low: 0, high: 2 },
            None => {
                return Err(Error::input("an integer input needs `values`")
                    .hint("write, say, `values = \"integers(0, n)\"`"));
            }
        };
        let fits = match (&values, dtype.integer_range()) {
            (Values::Normal { .. } | Values::Uniform { .. }, Some(_)) => false,
            (Values::Integers { low, high }, Some(range)) => {
                range.contains(low) && range.contains(&(high - 1))
            }
            (Values::Constant(value), Some(range)) => {
                value.fract() == 0.0 && range.contains(&(*value as i64))
            }
            _ => true,
        };
        if !fits {
            return Err(Error::input(format!("{dtype} cannot hold these values"))
                .hint("use `integers(low, high)` within its range"));
        }
        Ok(Some(values))
    }
}

impl Draw {
    fn resolve(&self, sizes: &Scope) -> Result<Values> {
        let values = match self {
            Self::Constant(value) => Values::Constant(value.real(sizes)?),
            Self::Normal(mean, deviation) => Values::Normal {
                mean: mean.real(sizes)?,
                deviation: deviation.real(sizes)?,
            },
            Self::Uniform(low, high) => Values::Uniform {
                low: low.real(sizes)?,
                high: high.real(sizes)?,
            },
            Self::Integers(low, high) => Values::Integers {
                low: low.integer(sizes)?,
                high: high.integer(sizes)?,
            },
            Self::Data(key) => Values::Data(key.clone()),
            Self::Generated => Values::Generated,
        };
        let is_valid = match values {
            Values::Normal { deviation, .. } => deviation > 0.0,
            Values::Uniform { low, high } => low < high,
            Values::Integers { low, high } => {
                -MAX_DRAWN_INTEGER <= low && low < high && high <= MAX_DRAWN_INTEGER
            }
            _ => true,
        };
        if !is_valid {
            return Err(
                Error::input(format!("nothing can be drawn from `{self}`")).hint(
                    "a deviation is positive; a range runs from low up to, but not including, \
                     high, within 2^53",
                ),
            );
        }
        Ok(values)
    }
}

/// Reads `normal`, `normal(0, 0.02)`, `uniform(0, 1)`, `integers(0, n)`, `zeros`, `ones`,
/// `constant(2)` or `generated`.
impl FromStr for Draw {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self> {
        let (name, list) = source.split_at(source.find('(').unwrap_or(source.len()));
        let given = directives::list_items(list)
            .into_iter()
            .map(str::parse)
            .collect::<Result<Vec<Expr>>>()?;
        Ok(
            match (name.trim().to_ascii_lowercase().as_str(), &given[..]) {
                ("zeros", []) => Self::Constant(0.into()),
                ("ones", []) => Self::Constant(1.into()),
                ("constant", [value]) => Self::Constant(value.clone()),
                ("normal" | "randn", []) => Self::Normal(0.into(), 1.into()),
                ("normal", [mean, deviation]) => Self::Normal(mean.clone(), deviation.clone()),
                ("uniform" | "rand", []) => Self::Uniform(0.into(), 1.into()),
                ("uniform", [low, high]) => Self::Uniform(low.clone(), high.clone()),
                ("integers" | "randint", [low, high]) => Self::Integers(low.clone(), high.clone()),
                ("generated", []) => Self::Generated,
                _ => {
                    return Err(Error::input(format!(
                        "cannot read the values `{}`",
                        text::clip(source, 60)
                    ))
                    .hint(
                        "use normal(mean, deviation), uniform(low, high), integers(low, high), \
                         constant(x), zeros, ones, generated, or { file = \"x.safetensors\" }",
                    ));
                }
            },
        )
    }
}

impl std::fmt::Display for Draw {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "constant({value})"),
            Self::Normal(mean, deviation) => write!(f, "normal({mean}, {deviation})"),
            Self::Uniform(low, high) => write!(f, "uniform({low}, {high})"),
            Self::Integers(low, high) => write!(f, "integers({low}, {high})"),
            Self::Data(key) => write!(f, "from {key}"),
            Self::Generated => f.write_str("generated"),
        }
    }
}

impl std::fmt::Display for DtypeSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Fixed(dtype) => dtype.fmt(f),
            Self::Variable(name) => f.write_str(name),
        }
    }
}

/// The argument as a line of a signature: `x: in bf16[rows, cols], normal(0, 1)`.
impl std::fmt::Display for Param {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, dtype, kind } = self;
        let spec = match kind {
            ParamKind::Scalar(value) => return write!(f, "{name}: scalar {dtype} = {value}"),
            ParamKind::Tensor(spec) => spec,
        };
        write!(
            f,
            "{name}: {} {dtype}[{}]",
            spec.role,
            text::join(&spec.shape, ", ")
        )?;
        for (key, exprs) in [("strides", &spec.strides), ("valid", &spec.valid)] {
            if let Some(exprs) = exprs {
                write!(f, ", {key} [{}]", text::join(exprs, ", "))?;
            }
        }
        if let Some(values) = &spec.values {
            write!(f, ", {values}")?;
        }
        if spec.fixed {
            f.write_str(", fixed")?;
        }
        Ok(())
    }
}

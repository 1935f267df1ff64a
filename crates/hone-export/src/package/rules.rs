//! One signature's guards, as Python. They are straight-line code, so that torch.compile can trace
//! all of them.

use hone_core::dispatch::Branch;
use hone_core::expr::Dialect;
use hone_core::task::{DtypeSpec, Param, ParamKind, Role};
use hone_core::{Candidate, Dtype, Expr, Result, Scope, Target, text};

use super::identifier;
use super::signature::{Origin, Real, Region, Signature};

/// What the rules' source needs before it.
pub const IMPORTS: &str = "import torch\n\nfrom ._arithmetic import cdiv, next_pow2, round_up, \
                           sqrt  # noqa: F401\nfrom ._rules import Rules, is_integer as \
                           _is_integer, is_real as _is_real, is_tensor as _is_tensor  # noqa: \
                           F401\n";

pub struct Rules<'a> {
    pub signature: &'a Signature<'a>,
    pub target: Target,
}

impl Rules<'_> {
    /// It defines `_rules`, with the signature's suffix.
    pub fn source(&self, parts: &[Branch<Candidate>]) -> Result<String> {
        let signature = self.signature;
        let sizes = signature
            .sizes
            .keys()
            .chain(signature.dtypes.keys())
            .map(|name| identifier(name));
        let reals = self
            .given()
            .filter(|(place, _)| signature.is_real(*place))
            .map(|(place, _)| self.name(place));
        let layouts = signature
            .params
            .iter()
            .enumerate()
            .map(|(place, param)| self.layout(place, param));
        let branches = parts
            .iter()
            .enumerate()
            .map(|(place, part)| self.branch(place, part));
        Ok(format!(
            include_str!("../../templates/package/rules.py.in"),
            suffix = signature.suffix,
            names = self.names().join(", "),
            reading = self.reading()?,
            known = text::join(sizes.chain(reals), ", "),
            regions = signature
                .regions
                .iter()
                .map(|region| self.region(region))
                .collect::<Result<String>>()?,
            branches = branches.collect::<Result<String>>()?,
            layouts = layouts.collect::<Result<String>>()?,
            dtype_sets = tuple(
                signature
                    .regions
                    .iter()
                    .map(|region| tuple(region.dtypes.iter().map(in_torch)))
            ),
        ))
    }

    /// Of all that a caller passes.
    pub fn names(&self) -> Vec<String> {
        self.given()
            .map(|(place, _)| self.name(place))
            .chain(self.signature.told_sizes().map(identifier))
            .collect()
    }

    /// The parameters that a caller passes, with their places among all.
    fn given(&self) -> impl Iterator<Item = (usize, &Param)> {
        self.signature
            .params
            .iter()
            .enumerate()
            .filter(|(place, _)| self.signature.given[*place])
    }

    /// A scalar that a script passes may have a size's name.
    fn name(&self, place: usize) -> String {
        match &self.signature.params[place].name {
            name if self.signature.sizes.contains_key(name) => format!("{name}_given"),
            name => identifier(name),
        }
    }

    fn printed(&self, expr: &Expr) -> Result<String> {
        let meaning = |name: &str| match self.signature.aliases.get(name) {
            Some(other) => other.printed(Dialect::Python, &|size| Ok(identifier(size))),
            None => Ok(identifier(name)),
        };
        expr.printed(Dialect::Python, &meaning)
    }

    fn listed(&self, exprs: &[Expr]) -> Result<String> {
        exprs
            .iter()
            .map(|expr| self.printed(expr))
            .collect::<Result<Vec<_>>>()
            .map(tuple)
    }

    /// As `torch.library` takes it.
    pub fn schema(&self) -> String {
        let typed = self.given().map(|(place, param)| {
            let kind = match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == Role::In => "Tensor".into(),
                ParamKind::Tensor(_) => format!("Tensor(a{place}!)"),
                ParamKind::Scalar(_) if self.signature.is_real(place) => "float".into(),
                ParamKind::Scalar(_) => "SymInt".into(),
            };
            format!("{kind} {}", self.name(place))
        });
        let told = self
            .signature
            .told_sizes()
            .map(|name| format!("SymInt {}", identifier(name)));
        let params = text::join(typed.chain(told), ", ");
        match (0..self.signature.params.len())
            .filter(|place| self.signature.is_returned(*place))
            .count()
        {
            1 => format!("({params}) -> Tensor"),
            count => format!("({params}) -> ({})", vec!["Tensor"; count].join(", ")),
        }
    }

    /// Checks the types and ranks, takes the sizes and dtypes, and then holds every argument to
    /// them.
    fn reading(&self) -> Result<String> {
        let mut lines = String::new();
        for (place, param) in self.given() {
            let name = self.name(place);
            let is_of_its_kind = match &param.kind {
                ParamKind::Tensor(tensor) => format!(
                    "_is_tensor({name}, {}, \"{}\")",
                    tensor.shape.len(),
                    self.target
                ),
                ParamKind::Scalar(_) if self.signature.is_real(place) => {
                    format!("_is_real({name})")
                }
                ParamKind::Scalar(_) => format!("_is_integer({name})"),
            };
            lines += &returning("None", &format!("not {is_of_its_kind}"));
        }
        for (name, origin) in &self.signature.sizes {
            let value = match origin {
                Origin::Extent {
                    place,
                    axis,
                    factor: 1,
                    offset: 0,
                } => format!("{}.shape[{axis}]", self.name(*place)),
                Origin::Extent {
                    place,
                    axis,
                    factor,
                    offset,
                } => {
                    format!(
                        "({}.shape[{axis}] - {offset}) // {factor}",
                        self.name(*place)
                    )
                }
                Origin::Worked(expr) => self.printed(expr)?,
                Origin::Argument => continue,
            };
            lines += &format!("    {} = {value}\n", identifier(name));
        }
        for (name, place) in &self.signature.dtypes {
            lines += &format!("    {} = {}.dtype\n", identifier(name), self.name(*place));
        }
        let first_tensor = self
            .given()
            .find(|(_, param)| matches!(param.kind, ParamKind::Tensor(_)));
        let first_tensor = first_tensor
            .map(|(place, _)| self.name(place))
            .unwrap_or_default();
        for (place, param) in self.given() {
            let name = self.name(place);
            let agreement = match &param.kind {
                ParamKind::Scalar(_) if self.signature.is_real(place) => continue,
                ParamKind::Scalar(value) => format!("{name} == {}", self.printed(value)?),
                ParamKind::Tensor(tensor) => {
                    let shape = self.listed(&tensor.shape)?;
                    let dtype = dtype_of(param);
                    format!(
                        "{name}.shape == {shape} and {name}.dtype == {dtype} and {name}.device == \
                         {first_tensor}.device"
                    )
                }
            };
            lines += &returning("None", &format!("not ({agreement})"));
        }
        Ok(lines)
    }

    fn layout(&self, place: usize, param: &Param) -> Result<String> {
        let layout = match &param.kind {
            ParamKind::Scalar(_)
                if self.signature.is_real(place) && self.signature.given[place] =>
            {
                "None".into()
            }
            ParamKind::Scalar(value) if self.signature.is_real(place) => {
                value.printed_real(Dialect::Python, &|size| Ok(identifier(size)))?
            }
            ParamKind::Scalar(value) => self.printed(value)?,
            ParamKind::Tensor(tensor) => {
                let strides = tensor
                    .strides
                    .as_ref()
                    .map_or(Ok("None".into()), |strides| self.listed(strides))?;
                format!(
                    "({}, {}, {strides})",
                    dtype_of(param),
                    self.listed(&tensor.shape)?
                )
            }
        };
        Ok(format!("        {layout},  # {}\n", param.name))
    }

    fn region(&self, region: &Region) -> Result<String> {
        let dtypes = self.signature.dtypes.keys().zip(&region.dtypes);
        let dtypes =
            dtypes.map(|(name, dtype)| Ok(format!("{} == {}", identifier(name), in_torch(dtype))));
        let sizes = region.tests.iter().map(|test| self.printed(test));
        // The others are worked out from the sizes, so they cannot be wrong.
        let reals = region
            .reals
            .iter()
            .filter(|real| self.signature.given[real.place])
            .map(|real| self.has(real));
        let tests = dtypes
            .chain(sizes)
            .chain(reals)
            .collect::<Result<Vec<_>>>()?;
        Ok(returning(
            "True",
            &if tests.is_empty() {
                "True".into()
            } else {
                tests.join(" and ")
            },
        ))
    }

    fn has(&self, real: &Real) -> Result<String> {
        let name = self.name(real.place);
        let value = real.value.real(&Scope::new())?;
        Ok(match real.dtype {
            Dtype::Fp32 => format!(
                "({name} == {value:?} or {name} == {:?})",
                f64::from(value as f32)
            ),
            _ => format!("{name} == {value:?}"),
        })
    }

    fn branch(&self, place: usize, part: &Branch<Candidate>) -> Result<String> {
        Ok(match &part.test {
            Some(test) => returning(&place.to_string(), &self.printed(test)?),
            None => format!("    return {place}\n"),
        })
    }
}

fn returning(value: &str, condition: &str) -> String {
    format!("    if {condition}:\n        return {value}\n")
}

fn in_torch(dtype: &Dtype) -> String {
    format!("torch.{}", dtype.torch_name())
}

fn dtype_of(param: &Param) -> String {
    match &param.dtype {
        DtypeSpec::Fixed(dtype) => in_torch(dtype),
        DtypeSpec::Variable(name) => identifier(name),
    }
}

fn tuple(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    format!(
        "({}{})",
        items.join(", "),
        if items.len() == 1 { "," } else { "" }
    )
}

//! Generates one signature's guards in Python. They are straight-line code, so that torch.compile
//! can trace them.

use hone_core::dispatch::Branch;
use hone_core::expr::Dialect;
use hone_core::task::{DtypeSpec, Param, ParamKind, Role};
use hone_core::{Candidate, Dtype, Expr, Result, Scope, Target, text};

use crate::names::identifier;
use crate::signature::{CallSignature, SizeSource, VerifiedReal, VerifiedRegion};

/// The imports that the generated guards need.
pub const IMPORTS: &str = include_str!("../templates/package/rules_imports.py.in");

pub struct PythonGuards<'a> {
    pub signature: &'a CallSignature<'a>,
    pub target: Target,
}

impl PythonGuards<'_> {
    /// The name of the `Rules` object that `source` defines.
    pub fn variable(&self) -> String {
        format!("_rules{}", self.signature.suffix)
    }

    /// `parts` are the kernels that a call is dispatched to.
    pub fn source(&self, parts: &[Branch<Candidate>]) -> Result<String> {
        let signature = self.signature;
        let mut regions = String::new();
        for region in &signature.regions {
            regions += &return_if(&self.condition(region)?, "True");
        }
        let mut branches = String::new();
        for (index, part) in parts.iter().enumerate() {
            branches += &match &part.test {
                Some(test) => return_if(&self.expression(test)?, &index.to_string()),
                None => format!("    return {index}\n"),
            };
        }
        let mut layouts = String::new();
        for (index, param) in signature.params.iter().enumerate() {
            layouts += &format!(
                "        {},  # {}\n",
                self.layout(index, param)?,
                param.name
            );
        }
        let dtype_sets = signature
            .regions
            .iter()
            .map(|region| tuple(region.dtypes.iter().map(torch_dtype)));
        Ok(format!(
            include_str!("../templates/package/rules.py.in"),
            suffix = signature.suffix,
            names = self.argument_names().join(", "),
            reading = self.type_checks() + &self.assignments()? + &self.consistency_checks()?,
            variables = self.variables().join(", "),
            regions = regions,
            branches = branches,
            layouts = layouts,
            dtype_sets = tuple(dtype_sets),
        ))
    }

    /// The names of everything that a caller passes.
    pub fn argument_names(&self) -> Vec<String> {
        let params = self
            .signature
            .given_params()
            .map(|(index, _)| self.name(index));
        params
            .chain(self.signature.explicit_sizes().map(identifier))
            .collect()
    }

    /// The custom op's schema, as `torch.library` takes it.
    pub fn schema(&self) -> String {
        let signature = self.signature;
        let mut params = Vec::new();
        for (index, param) in signature.given_params() {
            let kind = match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == Role::In => "Tensor".into(),
                ParamKind::Tensor(_) => format!("Tensor(a{index}!)"),
                ParamKind::Scalar(_) if signature.is_real(index) => "float".into(),
                ParamKind::Scalar(_) => "SymInt".into(),
            };
            params.push(format!("{kind} {}", self.name(index)));
        }
        params.extend(
            signature
                .explicit_sizes()
                .map(|size| format!("SymInt {}", identifier(size))),
        );
        let params = params.join(", ");
        match (0..signature.params.len())
            .filter(|index| signature.is_returned(*index))
            .count()
        {
            1 => format!("({params}) -> Tensor"),
            count => format!("({params}) -> ({})", vec!["Tensor"; count].join(", ")),
        }
    }

    /// What is read from the arguments: the sizes, the dtype variables and the real scalars.
    fn variables(&self) -> Vec<String> {
        let signature = self.signature;
        let named = signature.sizes.keys().chain(signature.dtypes.keys());
        let reals = signature
            .given_params()
            .filter(|(index, _)| signature.is_real(*index))
            .map(|(index, _)| self.name(index));
        named.map(|name| identifier(name)).chain(reals).collect()
    }

    /// A parameter's name. A script may pass a scalar that has the same name as a size.
    fn name(&self, index: usize) -> String {
        let name = &self.signature.params[index].name;
        if self.signature.sizes.contains_key(name) {
            format!("{name}_given")
        } else {
            identifier(name)
        }
    }

    fn expression(&self, expr: &Expr) -> Result<String> {
        let resolve = |name: &str| match self.signature.aliases.get(name) {
            Some(alias) => alias.printed(Dialect::Python, &|size| Ok(identifier(size))),
            None => Ok(identifier(name)),
        };
        expr.printed(Dialect::Python, &resolve)
    }

    fn tuple_of(&self, exprs: &[Expr]) -> Result<String> {
        let items: Vec<_> = exprs
            .iter()
            .map(|expr| self.expression(expr))
            .collect::<Result<_>>()?;
        Ok(tuple(items))
    }

    /// Statements that check each argument's type, and a tensor's rank and device.
    fn type_checks(&self) -> String {
        let mut lines = String::new();
        for (index, param) in self.signature.given_params() {
            let name = self.name(index);
            let check = match &param.kind {
                ParamKind::Tensor(tensor) => {
                    format!(
                        "_is_tensor({name}, {}, \"{}\")",
                        tensor.shape.len(),
                        self.target
                    )
                }
                ParamKind::Scalar(_) if self.signature.is_real(index) => {
                    format!("_is_real({name})")
                }
                ParamKind::Scalar(_) => format!("_is_integer({name})"),
            };
            lines += &return_if(&format!("not {check}"), "None");
        }
        lines
    }

    /// Statements that read the sizes and dtypes from the arguments.
    fn assignments(&self) -> Result<String> {
        let mut lines = String::new();
        for (name, source) in &self.signature.sizes {
            let value = match *source {
                SizeSource::Extent {
                    index,
                    axis,
                    factor: 1,
                    offset: 0,
                } => {
                    format!("{}.shape[{axis}]", self.name(index))
                }
                SizeSource::Extent {
                    index,
                    axis,
                    factor,
                    offset,
                } => {
                    format!(
                        "({}.shape[{axis}] - {offset}) // {factor}",
                        self.name(index)
                    )
                }
                SizeSource::Computed(ref expr) => self.expression(expr)?,
                SizeSource::Explicit => continue,
            };
            lines += &format!("    {} = {value}\n", identifier(name));
        }
        for (name, index) in &self.signature.dtypes {
            lines += &format!("    {} = {}.dtype\n", identifier(name), self.name(*index));
        }
        Ok(lines)
    }

    /// Statements that check every argument against those sizes and dtypes.
    fn consistency_checks(&self) -> Result<String> {
        let signature = self.signature;
        let first_tensor = signature
            .given_params()
            .find(|(_, param)| matches!(param.kind, ParamKind::Tensor(_)))
            .map(|(index, _)| self.name(index))
            .unwrap_or_default();
        let mut lines = String::new();
        for (index, param) in signature.given_params() {
            let name = self.name(index);
            let check = match &param.kind {
                ParamKind::Scalar(_) if signature.is_real(index) => continue,
                ParamKind::Scalar(value) => format!("{name} == {}", self.expression(value)?),
                ParamKind::Tensor(tensor) => format!(
                    "{name}.shape == {} and {name}.dtype == {} and {name}.device == \
                     {first_tensor}.device",
                    self.tuple_of(&tensor.shape)?,
                    dtype_of(param),
                ),
            };
            lines += &return_if(&format!("not ({check})"), "None");
        }
        Ok(lines)
    }

    /// A scalar's value, or a tensor's dtype, shape and strides.
    fn layout(&self, index: usize, param: &Param) -> Result<String> {
        let is_real = self.signature.is_real(index);
        match &param.kind {
            ParamKind::Scalar(_) if is_real && self.signature.given[index] => Ok("None".into()),
            ParamKind::Scalar(value) if is_real => {
                value.printed_real(Dialect::Python, &|size| Ok(identifier(size)))
            }
            ParamKind::Scalar(value) => self.expression(value),
            ParamKind::Tensor(tensor) => {
                let shape = self.tuple_of(&tensor.shape)?;
                let strides = match &tensor.strides {
                    Some(strides) => self.tuple_of(strides)?,
                    None => "None".into(),
                };
                Ok(format!("({}, {shape}, {strides})", dtype_of(param)))
            }
        }
    }

    fn condition(&self, region: &VerifiedRegion) -> Result<String> {
        let mut terms = Vec::new();
        for (name, dtype) in self.signature.dtypes.keys().zip(&region.dtypes) {
            terms.push(format!("{} == {}", identifier(name), torch_dtype(dtype)));
        }
        for condition in &region.conditions {
            terms.push(self.expression(condition)?);
        }
        // A real that the caller does not pass is computed from the sizes, and cannot be wrong.
        for real in region
            .reals
            .iter()
            .filter(|real| self.signature.given[real.index])
        {
            terms.push(self.has_verified_value(real)?);
        }
        Ok(if terms.is_empty() {
            "True".into()
        } else {
            terms.join(" and ")
        })
    }

    /// An fp32 scalar may be passed before or after its rounding.
    fn has_verified_value(&self, real: &VerifiedReal) -> Result<String> {
        let name = self.name(real.index);
        let value = real.value.real(&Scope::new())?;
        if real.dtype != Dtype::Fp32 {
            return Ok(format!("{name} == {value:?}"));
        }
        let rounded = f64::from(value as f32);
        Ok(format!("({name} == {value:?} or {name} == {rounded:?})"))
    }
}

fn return_if(condition: &str, value: &str) -> String {
    format!("    if {condition}:\n        return {value}\n")
}

fn torch_dtype(dtype: &Dtype) -> String {
    format!("torch.{}", dtype.torch_name())
}

fn dtype_of(param: &Param) -> String {
    match &param.dtype {
        DtypeSpec::Fixed(dtype) => torch_dtype(dtype),
        DtypeSpec::Variable(name) => identifier(name),
    }
}

fn tuple(items: impl IntoIterator<Item = String>) -> String {
    match &Vec::from_iter(items)[..] {
        [only] => format!("({only},)"),
        items => format!("({})", text::join(items, ", ")),
    }
}

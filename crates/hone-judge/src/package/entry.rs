//! The Python package's `__init__.py`. It is straight-line code, so that torch.compile can trace all of it.

use hone_core::dispatch::Branch;
use hone_core::expr::Dialect;
use hone_core::task::{DtypeSpec, Param, ParamKind, Role};
use hone_core::{Candidate, Dtype, Expr, Result, text};

use super::signature::{Origin, Region, Signature};
use super::{Subject, identifier};

struct Entry<'a> {
    signature: &'a Signature,
    task: &'a hone_core::Task,
}

pub fn source_and_call(subject: &Subject) -> Result<(String, String)> {
    let Subject { signature, function, order, parts, .. } = subject;
    let entry = Entry { signature, task: order.task };
    let told = signature.told_sizes().map(identifier);
    let names = text::join(entry.given().map(|(place, _)| entry.name(place)).chain(told), ", ");
    let layouts = signature.params.iter().enumerate().map(|(place, param)| entry.layout(place, param));
    let source = format!(
        include_str!("../../templates/package/entry.py.in"),
        function = function,
        names = names,
        baseline = if order.task.baseline.is_python() { "call_baseline" } else { "baseline_op" },
        reading = entry.reading()?,
        known = text::join(signature.sizes.keys().chain(signature.dtypes.keys()).map(|name| identifier(name)), ", "),
        regions = signature.regions.iter().map(|region| entry.region(region)).collect::<Result<String>>()?,
        branches =
            parts.iter().enumerate().map(|(place, part)| entry.branch(place, part)).collect::<Result<String>>()?,
        layouts = layouts.collect::<Result<String>>()?,
        schema = entry.schema(),
        dtype_sets = tuple(signature.regions.iter().map(|region| tuple(region.dtypes.iter().map(in_torch)))),
    );
    Ok((source, format!("{function}({names})")))
}

impl Entry<'_> {
    /// The parameters that a caller passes, with their places among all.
    fn given(&self) -> impl Iterator<Item = (usize, &Param)> {
        self.signature.params.iter().enumerate().filter(|(place, _)| self.signature.given[*place])
    }

    /// A scalar that a script passes may have a size's name.
    fn name(&self, place: usize) -> String {
        match &self.signature.params[place].name {
            name if self.signature.sizes.contains_key(name) => format!("{name}_given"),
            name => identifier(name),
        }
    }

    fn is_float(&self, place: usize) -> bool {
        self.task.workloads[0].args[place].dtype.is_float()
    }

    fn printed(&self, expr: &Expr) -> Result<String> {
        let meaning = |name: &str| match self.signature.aliases.get(name) {
            Some(other) => other.printed(Dialect::Python, &|size| Ok(identifier(size))),
            None => Ok(identifier(name)),
        };
        expr.printed(Dialect::Python, &meaning)
    }

    fn listed(&self, exprs: &[Expr]) -> Result<String> {
        exprs.iter().map(|expr| self.printed(expr)).collect::<Result<Vec<_>>>().map(tuple)
    }

    /// As `torch.library` takes it.
    fn schema(&self) -> String {
        let typed = self.given().map(|(place, param)| {
            let kind = match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == Role::In => "Tensor".into(),
                ParamKind::Tensor(_) => format!("Tensor(a{place}!)"),
                ParamKind::Scalar(_) if self.is_float(place) => "float".into(),
                ParamKind::Scalar(_) => "SymInt".into(),
            };
            format!("{kind} {}", self.name(place))
        });
        let told = self.signature.told_sizes().map(|name| format!("SymInt {}", identifier(name)));
        let params = text::join(typed.chain(told), ", ");
        match (0..self.signature.params.len()).filter(|place| self.signature.is_returned(*place)).count() {
            1 => format!("({params}) -> Tensor"),
            count => format!("({params}) -> ({})", vec!["Tensor"; count].join(", ")),
        }
    }

    /// Checks the ranks, takes the sizes and dtypes, and then holds every argument to them.
    fn reading(&self) -> Result<String> {
        let mut lines = String::new();
        for (place, param) in self.given() {
            if let ParamKind::Tensor(tensor) = &param.kind {
                lines += &returning("None", &format!("{}.dim() != {}", self.name(place), tensor.shape.len()));
            }
        }
        for (name, origin) in &self.signature.sizes {
            let value = match origin {
                Origin::Extent { place, axis, factor: 1, offset: 0 } => format!("{}.shape[{axis}]", self.name(*place)),
                Origin::Extent { place, axis, factor, offset } => {
                    format!("({}.shape[{axis}] - {offset}) // {factor}", self.name(*place))
                }
                Origin::Worked(expr) => self.printed(expr)?,
                Origin::Argument => continue,
            };
            lines += &format!("    {} = {value}\n", identifier(name));
        }
        for (name, place) in &self.signature.dtypes {
            lines += &format!("    {} = {}.dtype\n", identifier(name), self.name(*place));
        }
        for (place, param) in self.given() {
            let name = self.name(place);
            let agreement = match &param.kind {
                ParamKind::Scalar(_) if self.is_float(place) => continue,
                ParamKind::Scalar(value) => format!("{name} == {}", self.printed(value)?),
                ParamKind::Tensor(tensor) => {
                    let (shape, dtype, device) = (self.listed(&tensor.shape)?, dtype_of(param), self.task.target);
                    format!(
                        "{name}.shape == {shape} and {name}.dtype == {dtype} and {name}.device.type == \"{device}\""
                    )
                }
            };
            lines += &returning("None", &format!("not ({agreement})"));
        }
        Ok(lines)
    }

    fn layout(&self, place: usize, param: &Param) -> Result<String> {
        let layout = match &param.kind {
            ParamKind::Scalar(_) if self.is_float(place) && self.signature.given[place] => "None".into(),
            ParamKind::Scalar(value) if self.is_float(place) => self.printed(value)?.replace(" // ", " / "),
            ParamKind::Scalar(value) => self.printed(value)?,
            ParamKind::Tensor(tensor) => {
                let strides = tensor.strides.as_ref().map_or(Ok("None".into()), |strides| self.listed(strides))?;
                format!("({}, {}, {strides})", dtype_of(param), self.listed(&tensor.shape)?)
            }
        };
        Ok(format!("        {layout},  # {}\n", param.name))
    }

    fn region(&self, region: &Region) -> Result<String> {
        let dtypes = self.signature.dtypes.keys().zip(&region.dtypes);
        let dtypes = dtypes.map(|(name, dtype)| Ok(format!("{} == {}", identifier(name), in_torch(dtype))));
        let tests = dtypes.chain(region.tests.iter().map(|test| self.printed(test))).collect::<Result<Vec<_>>>()?;
        Ok(returning("True", &if tests.is_empty() { "True".into() } else { tests.join(" and ") }))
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
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

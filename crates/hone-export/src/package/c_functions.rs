//! Generates one signature's functions in the C library.

use std::fmt::Display;

use hone_build::StandaloneKernel;
use hone_core::expr::Dialect;
use hone_core::expr::SM_COUNT;
use hone_core::task::{DtypeSpec, Param, ParamKind, Role, TensorSpec};
use hone_core::{Candidate, Dtype, Expr, Result, text};

use super::spec::PackageSpec;
use crate::errors::unexportable;
use crate::names::identifier;
use crate::signature::{CallSignature, VerifiedReal, VerifiedRegion};

const MAX_COMMENT_LENGTH: usize = 1000;

pub struct CFunctions<'a> {
    pub spec: &'a PackageSpec<'a>,
    pub signature: &'a CallSignature<'a>,
}

/// A C parameter list: each type with its name.
struct CParameters(Vec<(&'static str, String)>);

impl CParameters {
    fn declared(&self) -> String {
        if self.0.is_empty() {
            return "void".into();
        }
        text::join(
            self.0.iter().map(|(kind, name)| format!("{kind}{name}")),
            ", ",
        )
    }

    fn passed(&self) -> String {
        text::join(self.0.iter().map(|(_, name)| name), ", ")
    }
}

impl CFunctions<'_> {
    /// The header's declarations of the exported functions.
    pub fn declarations(&self) -> String {
        let workloads = self
            .signature
            .workloads
            .iter()
            .map(|workload| &workload.name);
        format!(
            include_str!("../../templates/package/declarations.h.in"),
            layouts = comment_lines(&self.signature.params),
            workloads = comment_lines(workloads),
            prefix = self.prefix(),
            size_parameters = self.size_parameters().declared(),
            call_parameters = self.call_parameters().declared(),
        )
    }

    /// The definitions of the exported functions, which choose between the kernels and the baseline.
    pub fn definitions(&self) -> Result<String> {
        let prefix = self.prefix();
        let suffix = &self.signature.suffix;
        let sizes = self.size_parameters().passed();
        let arguments = self.call_parameters().passed();
        let (baseline_bytes, baseline_call) = if self.spec.has_native_baseline() {
            (
                format!("bytes_of_baseline{suffix}({sizes})"),
                format!("call_baseline{suffix}({arguments})"),
            )
        } else {
            ("0".into(), "HONE_NOT_SERVED".into())
        };

        let mut part_bytes = String::new();
        let mut part_calls = String::new();
        for (index, part) in self.spec.parts.iter().enumerate() {
            if part.kernel.is_python() {
                continue;
            }
            let mut condition = format!("{prefix}_is_verified({sizes})");
            if let Some(test) = &part.test {
                condition += &format!(" && {}", self.expression(test)?);
            }
            // Calls with the same sizes may go to the kernel or to the baseline. Both keep state in
            // the workspace, so each gets a part of its own.
            let bytes =
                format!("hone_round_up(bytes_of_part_{index}{suffix}({sizes}), HONE_ALIGNMENT)");
            part_bytes += &format!("    if ({condition}) return {bytes} + {baseline_bytes};\n");
            part_calls += &format!(
                include_str!("../../templates/package/dispatch.c.in"),
                condition = condition,
                index = index,
                suffix = suffix,
                arguments = arguments,
                bytes = bytes,
                baseline_call = baseline_call,
            );
        }

        let mut verified_sizes = String::new();
        let mut verified_calls = String::new();
        let memory_check = format!(
            "hone_is_aligned_and_apart(hone_args, \"{}\")",
            self.accesses()
        );
        for region in &self.signature.regions {
            let mut terms = self.size_conditions(region)?;
            verified_sizes += &return_if_all(&terms, "1");
            for real in &region.reals {
                terms.push(self.has_verified_value(real)?);
            }
            verified_calls += &return_if_all(&terms, &memory_check);
        }

        Ok(format!(
            include_str!("../../templates/package/definitions.c.in"),
            prefix = prefix,
            suffix = suffix,
            size_parameters = self.size_parameters().declared(),
            call_parameters = self.call_parameters().declared(),
            hone_args = self.hone_args()?,
            verified_calls = verified_calls,
            verified_sizes = verified_sizes,
            part_bytes = part_bytes,
            part_calls = part_calls,
            baseline_bytes = baseline_bytes,
            baseline_call = baseline_call,
        ))
    }

    /// The private functions that size one kernel's workspace and launch it.
    pub fn launcher(
        &self,
        name: &str,
        kernel: &Candidate,
        standalone: &StandaloneKernel,
    ) -> Result<String> {
        let signature = self.signature;
        let knobs = kernel.header()?.knobs.current();
        let resolve = |name: &str| match knobs.0.get(name) {
            Some(value) => Ok(format!("({value}L)")),
            None => self.variable(name),
        };
        let names = signature.sizes.keys().chain(signature.aliases.keys());
        let variables = names.map(|name| Ok((name.clone(), name.parse()?)));
        let sizes = standalone.sizes(variables.collect::<Result<_>>()?);
        let mut hone_sizes = String::new();
        for (name, expr) in &sizes {
            let value = expr.printed(Dialect::C, &resolve)?;
            hone_sizes += &format!("        {{\"{name}\", {value}}},\n");
        }
        let workspace_bytes = match &standalone.header.workspace {
            Some(bytes) => bytes.printed(Dialect::C, &resolve)?,
            None => "0".into(),
        };
        let launch = if standalone.takes_stream {
            "hone_on_the_stream"
        } else {
            "hone_beside_the_stream"
        };
        Ok(format!(
            include_str!("../../templates/package/launcher.c.in"),
            module = self.spec.module,
            name = name,
            suffix = signature.suffix,
            size_parameters = self.size_parameters().declared(),
            call_parameters = self.call_parameters().declared(),
            sizes = self.size_parameters().passed(),
            workspace_bytes = workspace_bytes,
            hone_args = self.hone_args()?,
            arg_count = signature.params.len(),
            hone_sizes = hone_sizes,
            size_count = sizes.len(),
            launch = launch,
        ))
    }

    /// What the exported functions' names start with.
    fn prefix(&self) -> String {
        format!("{}{}", self.spec.module, self.signature.suffix)
    }

    /// The sizes, then the dtype variables.
    fn size_parameters(&self) -> CParameters {
        let sizes = self
            .signature
            .sizes
            .keys()
            .map(|name| ("int64_t ", identifier(name)));
        let dtypes = self
            .signature
            .dtypes
            .keys()
            .map(|name| ("hone_dtype ", identifier(name)));
        CParameters(sizes.chain(dtypes).collect())
    }

    /// The size parameters, then the tensors and real scalars, the workspace and the stream.
    fn call_parameters(&self) -> CParameters {
        let mut parameters = self.size_parameters().0;
        for (index, param) in self.signature.params.iter().enumerate() {
            let kind = match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == Role::In => "const void *",
                ParamKind::Tensor(_) => "void *",
                ParamKind::Scalar(_) if self.signature.is_real(index) => "double ",
                ParamKind::Scalar(_) => continue,
            };
            parameters.push((kind, identifier(&param.name)));
        }
        parameters.extend([("void *", "workspace".into()), ("void *", "stream".into())]);
        CParameters(parameters)
    }

    fn expression(&self, expr: &Expr) -> Result<String> {
        expr.printed(Dialect::C, &|name| self.variable(name))
    }

    /// A name from a launch expression, in terms of the function's parameters.
    fn variable(&self, name: &str) -> Result<String> {
        let signature = self.signature;
        if name == SM_COUNT {
            return Ok("hone_sm_count()".into());
        }
        if signature.sizes.contains_key(name) {
            return Ok(identifier(name));
        }
        let scalar = signature.params.iter().find_map(|param| match &param.kind {
            ParamKind::Scalar(value) if param.name == name => Some(value),
            _ => None,
        });
        // A scalar that is defined by its own name adds nothing.
        let scalar = scalar.filter(|value| value.names().iter().all(|used| used != name));
        match signature.aliases.get(name).or(scalar) {
            Some(expr) => expr.printed(Dialect::C, &|size| Ok(identifier(size))),
            None => Err(unexportable(format!(
                "`{name}` cannot be told from the arguments"
            ))),
        }
    }

    /// The statements that define `hone_args`, the launcher convention's array of arguments.
    fn hone_args(&self) -> Result<String> {
        let mut extents = String::new();
        let mut entries = String::new();
        for (index, param) in self.signature.params.iter().enumerate() {
            if let ParamKind::Tensor(tensor) = &param.kind {
                let values = self.shape_and_strides(tensor)?;
                extents += &format!("    const int64_t hone_extents_{index}[] = {{{values}}};\n");
            }
            entries += &format!("        {{{}}},\n", self.hone_arg(index, param)?);
        }
        Ok(format!(
            "{extents}    const hone_arg hone_args[] = {{\n{entries}    }};\n"
        ))
    }

    /// The fields of a `hone_arg`: name, dtype, rank, data, shape, strides, integer and number.
    fn hone_arg(&self, index: usize, param: &Param) -> Result<String> {
        let variable = identifier(&param.name);
        let dtype = match &param.dtype {
            DtypeSpec::Fixed(dtype) => dtype_constant(*dtype),
            DtypeSpec::Variable(name) => identifier(name),
        };
        let rest = match &param.kind {
            ParamKind::Scalar(_) if self.signature.is_real(index) => {
                format!("-1, 0, 0, 0, 0, {variable}")
            }
            ParamKind::Scalar(value) => {
                let value = self.expression(value)?;
                format!("-1, 0, 0, 0, {value}, (double){value}")
            }
            ParamKind::Tensor(tensor) => {
                let rank = tensor.shape.len();
                let extents = format!("hone_extents_{index}");
                format!("{rank}, (void *){variable}, {extents}, {extents} + {rank}, 0, 0")
            }
        };
        Ok(format!("\"{}\", {dtype}, {rest}", param.name))
    }

    /// An array's initializer. It ends in a spare 0, since C has no empty array.
    fn shape_and_strides(&self, tensor: &TensorSpec) -> Result<String> {
        let printed = |exprs: &[Expr]| -> Result<Vec<String>> {
            exprs.iter().map(|expr| self.expression(expr)).collect()
        };
        let shape = printed(&tensor.shape)?;
        let strides = match &tensor.strides {
            Some(strides) => printed(strides)?,
            None => row_major_strides(&shape),
        };
        Ok([shape, strides, vec!["0".into()]].concat().join(", "))
    }

    /// A letter for each argument: `w` if it is written, and otherwise `r`.
    fn accesses(&self) -> String {
        let letter = |param: &Param| match &param.kind {
            ParamKind::Tensor(tensor) if tensor.role != Role::In => 'w',
            _ => 'r',
        };
        self.signature.params.iter().map(letter).collect()
    }

    /// The region's conditions on the size parameters.
    fn size_conditions(&self, region: &VerifiedRegion) -> Result<Vec<String>> {
        let mut terms = Vec::new();
        for (name, dtype) in self.signature.dtypes.keys().zip(&region.dtypes) {
            terms.push(format!(
                "{} == {}",
                identifier(name),
                dtype_constant(*dtype)
            ));
        }
        for condition in &region.conditions {
            terms.push(self.expression(condition)?);
        }
        Ok(terms)
    }

    fn has_verified_value(&self, real: &VerifiedReal) -> Result<String> {
        let name = identifier(&self.signature.params[real.index].name);
        let value = real
            .value
            .printed_real(Dialect::C, &|size| Ok(identifier(size)))?;
        let kind = if real.dtype == Dtype::Fp32 {
            "float"
        } else {
            "double"
        };
        Ok(format!("({kind}){name} == ({kind}){value}"))
    }
}

fn row_major_strides(shape: &[String]) -> Vec<String> {
    let product =
        |extents: &[String]| text::join(extents.iter().map(String::as_str).chain(["1"]), " * ");
    (1..=shape.len())
        .map(|axis| product(&shape[axis..]))
        .collect()
}

fn return_if_all(terms: &[String], value: &str) -> String {
    let condition = if terms.is_empty() {
        "1".into()
    } else {
        terms.join(" && ")
    };
    format!("    if ({condition}) return {value};\n")
}

/// Lines within a block comment, which no item's text can end.
fn comment_lines(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut lines = String::new();
    for item in items {
        let line = text::gist(&item.to_string(), MAX_COMMENT_LENGTH).replace("*/", "* /");
        lines += &format!(" *   {line}\n");
    }
    lines
}

fn dtype_constant(dtype: Dtype) -> String {
    format!("HONE_{}", dtype.to_string().to_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workloads_name_cannot_end_its_comment() {
        assert_eq!(comment_lines(["a */ b"]), " *   a * / b\n");
    }
}

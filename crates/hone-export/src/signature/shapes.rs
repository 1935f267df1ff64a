//! How a task's shapes follow from its sizes.

use hone_core::task::{
    ArgKind, DtypeSpec, Number, Param, ParamKind, SizeRange, Tensor, TensorSpec, Workload,
};
use hone_core::{Expr, Result, Scope, Task, text};
use indexmap::IndexMap;

use crate::errors::unexportable;

/// Stands for a size in a workload that does not have it.
const MISSING: i64 = -1;

/// A task's parameters, as expressions of its sizes.
pub struct Shapes {
    pub params: Vec<Param>,
    /// The sizes that were verified over a range, and not only at the workloads' values.
    pub ranges: IndexMap<String, SizeRange>,
    pub sizes: Vec<String>,
    /// The workloads' other sizes, as expressions of `sizes`.
    pub aliases: IndexMap<String, Expr>,
}

/// The shapes that a task with `[args]` states.
pub fn declared(task: &Task) -> Shapes {
    let is_in_every_workload = |name: &&String| {
        task.workloads
            .iter()
            .all(|workload| workload.sizes.contains_key(*name))
    };
    Shapes {
        params: task.params.clone(),
        ranges: task.ranges.clone(),
        sizes: task.workloads[0]
            .sizes
            .keys()
            .filter(is_in_every_workload)
            .cloned()
            .collect(),
        aliases: IndexMap::new(),
    }
}

/// A script does not state its shapes, so they are inferred from `workloads`, which are all called
/// alike. If the inference is ambiguous, only the workloads' own shapes count as verified.
pub fn inferred(task: &Task, workloads: &[&Workload]) -> Result<Shapes> {
    let mut inference = Inference {
        workloads,
        sizes: Vec::new(),
        is_ambiguous: false,
    };
    let mut ranges = task.ranges.clone();
    ranges.retain(|name, _| {
        let values = inference.values_of(name);
        varies(&values) && !values.contains(&MISSING)
    });
    inference.sizes.extend(ranges.keys().cloned());

    let first = workloads[0];
    let params = (0..first.args.len())
        .map(|index| inference.param(index))
        .collect::<Result<_>>()?;
    let mut aliases = IndexMap::new();
    for name in first.sizes.keys() {
        // A recorded task's `call` only numbers its workloads, so no size has to explain it.
        if name == "call" && varies(&inference.values_of(name)) {
            continue;
        }
        if let Ok(expr) = inference.expression(&inference.values_of(name), None)
            && !inference.sizes.contains(name)
        {
            aliases.insert(name.clone(), expr);
        }
    }
    if inference.is_ambiguous {
        ranges.clear();
    }
    Ok(Shapes {
        params,
        ranges,
        sizes: inference.sizes,
        aliases,
    })
}

/// Each list of values here has one entry for each workload.
struct Inference<'a> {
    workloads: &'a [&'a Workload],
    /// The sizes that expressions may use.
    sizes: Vec<String>,
    is_ambiguous: bool,
}

impl Inference<'_> {
    fn values_of(&self, size: &str) -> Vec<i64> {
        let value_in = |workload: &&Workload| workload.sizes.get(size).copied().unwrap_or(MISSING);
        self.workloads.iter().map(value_in).collect()
    }

    fn param(&mut self, index: usize) -> Result<Param> {
        let workloads = self.workloads;
        let arg = &workloads[0].args[index];
        let kinds = workloads.iter().map(|workload| &workload.args[index].kind);
        // A real number that changes with the sizes, such as 1 / sqrt(n), is unknown at any other.
        if matches!(arg.kind, ArgKind::Scalar(Number::Real(_))) {
            self.is_ambiguous |= kinds.clone().any(|kind| *kind != arg.kind);
        }
        let kind = match &arg.kind {
            ArgKind::Scalar(value) if arg.dtype.is_float() => {
                ParamKind::Scalar(value.to_string().parse()?)
            }
            ArgKind::Scalar(_) => {
                let values = kinds.filter_map(|kind| match kind {
                    ArgKind::Scalar(Number::Integer(value)) => Some(*value),
                    _ => None,
                });
                ParamKind::Scalar(self.expression(&Vec::from_iter(values), None)?)
            }
            ArgKind::Tensor(_) => {
                let tensors = workloads
                    .iter()
                    .filter_map(|workload| workload.args[index].tensor());
                ParamKind::Tensor(self.tensor(&arg.name, &Vec::from_iter(tensors))?)
            }
        };
        Ok(Param {
            name: arg.name.clone(),
            dtype: self.dtype(index),
            kind,
        })
    }

    fn tensor(&mut self, name: &str, tensors: &[&Tensor]) -> Result<TensorSpec> {
        let first = tensors[0];
        let rank = first.shape.len();
        let mut shape = Vec::new();
        for axis in 0..rank {
            let extents = Vec::from_iter(tensors.iter().map(|tensor| tensor.shape[axis] as i64));
            shape.push(self.expression(&extents, Some(&format!("{name}_{axis}")))?);
        }
        let mut strides = None;
        if tensors
            .iter()
            .any(|tensor| tensor.strides != Tensor::row_major(&tensor.shape))
        {
            let strides = strides.insert(Vec::new());
            for axis in 0..rank {
                let values = tensors.iter().map(|tensor| tensor.strides[axis] as i64);
                strides.push(self.expression(&Vec::from_iter(values), None)?);
            }
        }
        Ok(TensorSpec {
            role: first.role,
            shape,
            strides,
            valid: None,
            values: None,
            fixed: first.fixed,
        })
    }

    /// Arguments whose dtypes vary together share a variable, named after the first of them.
    fn dtype(&self, index: usize) -> DtypeSpec {
        let dtypes_at = |index: usize| {
            Vec::from_iter(
                self.workloads
                    .iter()
                    .map(|workload| workload.args[index].dtype),
            )
        };
        let dtypes = dtypes_at(index);
        if !varies(&dtypes) {
            return DtypeSpec::Fixed(dtypes[0]);
        }
        let first = (0..index)
            .find(|other| dtypes_at(*other) == dtypes)
            .unwrap_or(index);
        DtypeSpec::Variable(format!("T{first}"))
    }

    /// An expression that gives `values`. If no size so far explains them but `new_size` has
    /// exactly these values, it becomes one of the sizes.
    fn expression(&mut self, values: &[i64], new_size: Option<&str>) -> Result<Expr> {
        if !varies(values) {
            return Ok(values[0].into());
        }
        let fitting: Vec<Expr> = self
            .sizes
            .iter()
            .filter_map(|size| simple_function(size, &self.values_of(size), values))
            .collect();
        self.is_ambiguous |= fitting.len() != 1;
        if let Some(expr) = fitting.into_iter().next() {
            return Ok(expr);
        }
        match new_size {
            Some(size) if self.values_of(size) == values => {
                self.sizes.push(size.into());
                size.parse()
            }
            _ => Err(unexportable(format!(
                "no size explains the values {}",
                text::join(values, ", ")
            ))),
        }
    }
}

fn varies<T: PartialEq>(values: &[T]) -> bool {
    values.iter().any(|value| *value != values[0])
}

/// Whichever of `n`, `n + 1` and `k * n` maps the `inputs` of the size `n` to the `outputs`.
fn simple_function(size: &str, inputs: &[i64], outputs: &[i64]) -> Option<Expr> {
    let factor = outputs[0] / inputs[0].max(1);
    let forms = [
        size.to_owned(),
        format!("{size} + 1"),
        format!("{factor} * {size}"),
    ];
    let fits = |expr: &Expr| {
        inputs.iter().zip(outputs).all(|(input, output)| {
            expr.integer(&Scope::from([(size.to_owned(), *input)])) == Ok(*output)
        })
    };
    forms.iter().filter_map(|form| form.parse().ok()).find(fits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extent_is_explained_only_if_every_workload_agrees() {
        let explained = |outputs: &[i64]| simple_function("n", &[4, 10], outputs);
        assert_eq!(explained(&[5, 11]), "n + 1".parse().ok());
        assert_eq!(explained(&[12, 30]), "3 * n".parse().ok());
        assert_eq!(explained(&[12, 31]), None);
    }
}

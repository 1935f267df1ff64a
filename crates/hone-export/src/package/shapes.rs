//! How a task's shapes follow from its sizes.

use hone_core::task::{
    ArgKind, DtypeSpec, Number, Param, ParamKind, SizeRange, TensorSpec, Workload,
};
use hone_core::{Expr, Result, Scope, Task, text};
use indexmap::IndexMap;

use super::signature::unfit;

/// A task's arguments over its sizes.
pub struct Shapes {
    pub params: Vec<Param>,
    pub ranges: IndexMap<String, SizeRange>,
    pub names: Vec<String>,
    pub aliases: IndexMap<String, Expr>,
}

/// As a task with `[args]` states them.
pub fn declared(task: &Task) -> Shapes {
    let everywhere = |name: &&String| {
        task.workloads
            .iter()
            .all(|workload| workload.sizes.contains_key(*name))
    };
    let names = task.workloads[0]
        .sizes
        .keys()
        .filter(everywhere)
        .cloned()
        .collect();
    Shapes {
        params: task.params.clone(),
        ranges: task.ranges.clone(),
        names,
        aliases: IndexMap::new(),
    }
}

/// A script does not say how its shapes follow from its sizes, so that is read from its workloads.
/// Where they leave any doubt, the ranges are given up, and only the workloads' own shapes count as
/// verified. `all` are called alike.
pub fn observed(task: &Task, all: &[&Workload]) -> Result<Shapes> {
    let first = all[0];
    let across = |name: &str| {
        Vec::from_iter(
            all.iter()
                .map(|workload| workload.sizes.get(name).copied().unwrap_or(-1)),
        )
    };
    let varies = |values: &[i64]| values.iter().any(|value| *value != values[0]);
    let mut ranges = task.ranges.clone();
    ranges.retain(|name, _| varies(&across(name)) && !across(name).contains(&-1));
    let mut names = Vec::from_iter(ranges.keys().cloned());
    // A real number that changes with the sizes, such as 1 / sqrt(n), has unknown values at all
    // other sizes.
    let is_varying_real = |(place, arg): (usize, &hone_core::task::Arg)| {
        matches!(arg.kind, ArgKind::Scalar(Number::Real(_)))
            && all.iter().any(|other| other.args[place].kind != arg.kind)
    };
    let mut is_in_doubt = first.args.iter().enumerate().any(is_varying_real);
    let mut express = |values: Vec<i64>, own_name: Option<&str>| {
        let fitting = |name: &String| {
            let sizes = across(name);
            let forms = [
                name.clone(),
                format!("{name} + 1"),
                format!("{} * {name}", values[0] / sizes[0].max(1)),
            ];
            let fits = |expr: &Expr| {
                sizes.iter().zip(&values).all(|(size, value)| {
                    expr.integer(&Scope::from([(name.clone(), *size)])) == Ok(*value)
                })
            };
            forms.iter().filter_map(|form| form.parse().ok()).find(fits)
        };
        let found = Vec::from_iter(names.iter().filter(|_| varies(&values)).filter_map(fitting));
        is_in_doubt |= varies(&values) && found.len() != 1;
        match (
            found.into_iter().next(),
            own_name.filter(|name| across(name) == values),
        ) {
            (Some(expr), _) => Ok(expr),
            _ if !varies(&values) => Ok(values[0].into()),
            (_, Some(name)) => {
                names.push(name.into());
                name.parse()
            }
            _ => Err(unfit(format!(
                "no size explains the values {}",
                text::join(values, ", ")
            ))),
        }
    };
    let mut params = Vec::new();
    for (place, arg) in first.args.iter().enumerate() {
        let tensors = Vec::from_iter(
            all.iter()
                .filter_map(|workload| workload.args[place].tensor()),
        );
        let kind = match &arg.kind {
            ArgKind::Scalar(value) if arg.dtype.is_float() => {
                ParamKind::Scalar(value.to_string().parse()?)
            }
            ArgKind::Scalar(_) => {
                let values = all
                    .iter()
                    .filter_map(|workload| match workload.args[place].kind {
                        ArgKind::Scalar(Number::Integer(value)) => Some(value),
                        _ => None,
                    });
                ParamKind::Scalar(express(values.collect(), None)?)
            }
            ArgKind::Tensor(tensor) => {
                let along = |axis: usize, strides: bool| {
                    Vec::from_iter(
                        tensors.iter().map(|it| if strides { it.strides[axis] } else { it.shape[axis] } as i64),
                    )
                };
                let axes = 0..tensor.shape.len();
                let shape = axes
                    .clone()
                    .map(|axis| express(along(axis, false), Some(&format!("{}_{axis}", arg.name))))
                    .collect::<Result<_>>()?;
                let is_dense = tensors
                    .iter()
                    .all(|it| it.strides == hone_core::task::Tensor::row_major(&it.shape));
                let strides = (!is_dense)
                    .then(|| axes.map(|axis| express(along(axis, true), None)).collect())
                    .transpose()?;
                ParamKind::Tensor(TensorSpec {
                    role: tensor.role,
                    shape,
                    strides,
                    valid: None,
                    values: None,
                    fixed: tensor.fixed,
                })
            }
        };
        let dtypes =
            |place: usize| Vec::from_iter(all.iter().map(|workload| workload.args[place].dtype));
        let dtype = match (0..=place).find(|other| dtypes(*other) == dtypes(place)) {
            Some(holder) if dtypes(place).iter().any(|dtype| *dtype != arg.dtype) => {
                DtypeSpec::Variable(format!("T{holder}"))
            }
            _ => DtypeSpec::Fixed(arg.dtype),
        };
        params.push(Param {
            name: arg.name.clone(),
            dtype,
            kind,
        });
    }
    let mut aliases: IndexMap<String, Expr> = first
        .sizes
        .keys()
        .filter_map(|name| Some((name.clone(), express(across(name), None).ok()?)))
        .collect();
    aliases.retain(|name, _| !names.contains(name));
    ranges.retain(|_, _| !is_in_doubt);
    Ok(Shapes {
        params,
        ranges,
        names,
        aliases,
    })
}

//! A task as a function: what it is given, how its sizes are read from that, and on which of them it has been verified.

use hone_core::task::{ArgKind, DtypeSpec, Param, ParamKind, Role, SizeRange, TensorSpec, Workload};
use hone_core::{Dtype, Error, Expr, Result, Scope, Task, text};
use indexmap::IndexMap;

pub struct Signature {
    pub params: Vec<Param>,
    /// For each of them, whether the caller gives it. The rest are made, or worked out.
    pub given: Vec<bool>,
    pub sizes: IndexMap<String, Origin>,
    /// Further names that launches may use.
    pub aliases: IndexMap<String, Expr>,
    /// Each dtype that a workload chooses, with the place of a given tensor that has it.
    pub dtypes: IndexMap<String, usize>,
    /// It has been verified wherever one of these holds.
    pub regions: Vec<Region>,
}

pub enum Origin {
    /// `(extent - offset) / factor`, of the tensor at `place`.
    Extent {
        place: usize,
        axis: usize,
        factor: i64,
        offset: i64,
    },
    Worked(Expr),
    /// The caller must say.
    Argument,
}

#[derive(PartialEq)]
pub struct Region {
    pub dtypes: Vec<Dtype>,
    pub tests: Vec<Expr>,
}

pub fn unfit(why: impl std::fmt::Display) -> Error {
    Error::input(why).hint("the best kernel is in the run's repository, as it is")
}

/// A task's arguments over its sizes.
struct Shapes {
    params: Vec<Param>,
    ranges: IndexMap<String, SizeRange>,
    names: Vec<String>,
    aliases: IndexMap<String, Expr>,
}

impl Signature {
    pub fn of(task: &Task) -> Result<Self> {
        let first = &task.workloads[0];
        let plan = first.scripted.as_ref().and_then(|scripted| scripted.plan.as_ref());
        let Shapes { params, ranges, names, aliases } = match plan {
            Some(_) => observed(task)?,
            None => {
                let everywhere =
                    |name: &&String| task.workloads.iter().all(|workload| workload.sizes.contains_key(*name));
                let names = first.sizes.keys().filter(everywhere).cloned().collect();
                Shapes { params: task.params.clone(), ranges: task.ranges.clone(), names, aliases: IndexMap::new() }
            }
        };
        let is_given = |(place, param): (usize, &Param)| match (&param.kind, plan) {
            (_, Some(plan)) => !plan["results"].as_array().is_some_and(|results| results.contains(&place.into())),
            (ParamKind::Tensor(tensor), _) => tensor.role.is_read(),
            (ParamKind::Scalar(value), _) => first.args[place].dtype.is_float() && value.names().is_empty(),
        };
        let given = Vec::from_iter(params.iter().enumerate().map(is_given));
        let inputs = || params.iter().enumerate().filter(|(place, _)| given[*place]);

        let origin = |name: &String| {
            let is_shared =
                |expr: &&Expr| task.workloads.iter().all(|workload| workload.derived.get(name) == Some(expr));
            let is_fixed = !ranges.contains_key(name)
                && task.workloads.iter().all(|workload| workload.sizes[name] == first.sizes[name]);
            let worked =
                first.derived.get(name).filter(is_shared).cloned().or(is_fixed.then(|| first.sizes[name].into()));
            inputs()
                .find_map(|(place, param)| read_from(place, param, name))
                .or(worked.map(Origin::Worked))
                .unwrap_or(Origin::Argument)
        };
        let sizes = IndexMap::from_iter(names.iter().map(|name| (name.clone(), origin(name))));

        let mut dtypes = IndexMap::new();
        for param in &params {
            let DtypeSpec::Variable(name) = &param.dtype else { continue };
            let holder =
                inputs().find(|(_, other)| other.dtype == param.dtype && matches!(other.kind, ParamKind::Tensor(_)));
            dtypes.insert(name.clone(), holder.ok_or_else(|| unfit(format!("no input has the dtype `{name}`")))?.0);
        }
        let mut regions = Vec::new();
        for workload in &task.workloads {
            let test = |name: &String| match (ranges.get(name), workload.derived.get(name).filter(|_| plan.is_none())) {
                (Some(SizeRange { min, max, multiple_of: 1 }), _) => {
                    format!("{name} >= {} && {name} <= {max}", min.max(&1))
                }
                (Some(SizeRange { min, max, multiple_of }), _) => {
                    format!("{name} >= {} && {name} <= {max} && {name} % {multiple_of} == 0", min.max(&1))
                }
                (_, Some(expr)) => format!("{name} == ({expr})"),
                _ => format!("{name} == {}", workload.sizes[name]),
            };
            let region = Region {
                dtypes: dtypes.values().map(|place| workload.args[*place].dtype).collect(),
                tests: names.iter().map(|name| test(name).parse()).collect::<Result<_>>()?,
            };
            regions.extend((!regions.contains(&region)).then_some(region));
        }
        Ok(Self { params, given, sizes, aliases, dtypes, regions })
    }

    /// The sizes that no tensor's shape tells, so that the caller must.
    pub fn told_sizes(&self) -> impl Iterator<Item = &str> {
        self.sizes.iter().filter(|(_, origin)| matches!(origin, Origin::Argument)).map(|(name, _)| name.as_str())
    }

    /// What the caller does not give, and gets back.
    pub fn is_returned(&self, place: usize) -> bool {
        !self.given[place] && matches!(&self.params[place].kind, ParamKind::Tensor(tensor) if tensor.role == Role::Out)
    }
}

/// If an extent of `param` is a straight line in this size alone.
fn read_from(place: usize, param: &Param, name: &str) -> Option<Origin> {
    let ParamKind::Tensor(tensor) = &param.kind else { return None };
    tensor.shape.iter().enumerate().find_map(|(axis, extent)| {
        let at = |size: i64| extent.integer(&Scope::from([(name.to_owned(), size)])).ok();
        let (offset, factor) = (at(0)?, at(1)?.checked_sub(at(0)?)?);
        let is_straight = [2, 3, 1009, 1 << 24]
            .into_iter()
            .all(|size| at(size) == factor.checked_mul(size).and_then(|it| it.checked_add(offset)));
        (factor > 0 && is_straight).then_some(Origin::Extent { place, axis, factor, offset })
    })
}

/// A script does not say how its shapes follow from its sizes, so that is read from its workloads. Where they leave any doubt, the
/// ranges are given up, and only the workloads' own shapes count as verified.
fn observed(task: &Task) -> Result<Shapes> {
    let (first, all) = (&task.workloads[0], &task.workloads);
    let plan = |workload: &Workload| workload.scripted.as_ref().and_then(|scripted| scripted.plan.clone());
    let ranks = |workload: &Workload| {
        Vec::from_iter(workload.args.iter().map(|arg| arg.tensor().map(|tensor| tensor.shape.len())))
    };
    if all.iter().any(|workload| plan(workload) != plan(first) || ranks(workload) != ranks(first)) {
        return Err(unfit("this task's workloads are not all called alike"));
    }
    if first.scripted.as_ref().is_some_and(|scripted| scripted.shares_memory()) {
        return Err(unfit("this task's arguments share memory, which a custom op's may not"));
    }
    let across =
        |name: &str| Vec::from_iter(all.iter().map(|workload| workload.sizes.get(name).copied().unwrap_or(-1)));
    let varies = |values: &[i64]| values.iter().any(|value| *value != values[0]);
    let mut ranges = task.ranges.clone();
    ranges.retain(|name, _| varies(&across(name)) && !across(name).contains(&-1));
    let (mut names, mut is_in_doubt) = (Vec::from_iter(ranges.keys().cloned()), false);
    let mut express = |values: Vec<i64>, own_name: Option<&str>| {
        let fitting = |name: &String| {
            let sizes = across(name);
            let forms = [name.clone(), format!("{name} + 1"), format!("{} * {name}", values[0] / sizes[0].max(1))];
            let fits = |expr: &Expr| {
                sizes
                    .iter()
                    .zip(&values)
                    .all(|(size, value)| expr.integer(&Scope::from([(name.clone(), *size)])) == Ok(*value))
            };
            forms.iter().filter_map(|form| form.parse().ok()).find(fits)
        };
        let found = Vec::from_iter(names.iter().filter(|_| varies(&values)).filter_map(fitting));
        is_in_doubt |= varies(&values) && found.len() != 1;
        match (found.into_iter().next(), own_name.filter(|name| across(name) == values)) {
            (Some(expr), _) => Ok(expr),
            _ if !varies(&values) => Ok(values[0].into()),
            (_, Some(name)) => {
                names.push(name.into());
                name.parse()
            }
            _ => Err(unfit(format!("no size explains the values {}", text::join(values, ", ")))),
        }
    };
    let mut params = Vec::new();
    for (place, arg) in first.args.iter().enumerate() {
        let tensors = Vec::from_iter(all.iter().filter_map(|workload| workload.args[place].tensor()));
        let kind = match &arg.kind {
            ArgKind::Scalar(value) if arg.dtype.is_float() => ParamKind::Scalar(value.to_string().parse()?),
            ArgKind::Scalar(_) => {
                ParamKind::Scalar(express(all.iter().map(|workload| workload.scope()[&arg.name]).collect(), None)?)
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
                let is_dense = tensors.iter().all(|it| it.strides == hone_core::task::Tensor::row_major(&it.shape));
                let strides =
                    (!is_dense).then(|| axes.map(|axis| express(along(axis, true), None)).collect()).transpose()?;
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
        let dtypes = |place: usize| Vec::from_iter(all.iter().map(|workload| workload.args[place].dtype));
        let dtype = match (0..=place).find(|other| dtypes(*other) == dtypes(place)) {
            Some(holder) if dtypes(place).iter().any(|dtype| *dtype != arg.dtype) => {
                DtypeSpec::Variable(format!("T{holder}"))
            }
            _ => DtypeSpec::Fixed(arg.dtype),
        };
        params.push(Param { name: arg.name.clone(), dtype, kind });
    }
    let mut aliases: IndexMap<String, Expr> =
        first.sizes.keys().filter_map(|name| Some((name.clone(), express(across(name), None).ok()?))).collect();
    aliases.retain(|name, _| !names.contains(name));
    ranges.retain(|_, _| !is_in_doubt);
    Ok(Shapes { params, ranges, names, aliases })
}

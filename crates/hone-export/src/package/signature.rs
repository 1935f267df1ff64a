//! A task as a function: what it is given, how its sizes are read from that, and on which of them
//! it has been verified.

use hone_core::task::{Arg, ArgKind, DtypeSpec, Param, ParamKind, Role, SizeRange, Workload};
use hone_core::{Dtype, Error, Expr, Result, Scope, Task};
use indexmap::IndexMap;
use serde_json::Value;

use super::shapes::{self, Shapes};

pub struct Signature<'a> {
    /// Those that are called so.
    pub workloads: Vec<&'a Workload>,
    /// Ends the names of its functions: nothing for a task's first signature, then `_2`, `_3` and
    /// so on.
    pub suffix: String,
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
    /// A kernel may have hard-coded any of them.
    pub reals: Vec<Real>,
}

/// The value that a floating scalar was verified with.
#[derive(PartialEq)]
pub struct Real {
    pub place: usize,
    pub dtype: Dtype,
    pub value: Expr,
}

pub fn unfit(why: impl std::fmt::Display) -> Error {
    Error::input(why).hint("the best kernel is in the run's repository, as it is")
}

impl<'a> Signature<'a> {
    /// One for each way in which the task's workloads are called. Most tasks have one.
    pub fn all(task: &'a Task) -> Result<Vec<Self>> {
        let mut groups: Vec<Vec<&Workload>> = Vec::new();
        for workload in &task.workloads {
            if workload
                .scripted
                .as_ref()
                .is_some_and(|scripted| scripted.shares_memory())
            {
                return Err(unfit(
                    "this task's arguments share memory, which a custom op's may not",
                ));
            }
            match groups
                .iter_mut()
                .find(|group| are_called_alike(group[0], workload))
            {
                Some(group) => group.push(workload),
                None => groups.push(vec![workload]),
            }
        }
        let mut all = Vec::new();
        for group in groups {
            match Self::of(task, &group) {
                // No size explains how they differ, so each stands alone.
                Err(_) if task.script.is_some() => {
                    for workload in group {
                        all.push(Self::of(task, &[workload])?);
                    }
                }
                whole => all.push(whole?),
            }
        }
        for (place, signature) in all.iter_mut().enumerate().skip(1) {
            signature.suffix = format!("_{}", place + 1);
        }
        Ok(all)
    }

    fn of(task: &Task, workloads: &[&'a Workload]) -> Result<Self> {
        let first = workloads[0];
        let plan = plan_of(first);
        let Shapes {
            params,
            ranges,
            names,
            aliases,
        } = match plan {
            Some(_) => shapes::observed(task, workloads)?,
            None => shapes::declared(task),
        };
        let is_given = |(place, param): (usize, &Param)| match (&param.kind, plan) {
            (_, Some(plan)) => !plan["results"]
                .as_array()
                .is_some_and(|results| results.contains(&place.into())),
            (ParamKind::Tensor(tensor), _) => tensor.role.is_read(),
            (ParamKind::Scalar(value), _) => {
                first.args[place].dtype.is_float() && value.names().is_empty()
            }
        };
        let given = Vec::from_iter(params.iter().enumerate().map(is_given));
        let inputs = || params.iter().enumerate().filter(|(place, _)| given[*place]);

        let origin = |name: &String| {
            let is_shared = |expr: &&Expr| {
                workloads
                    .iter()
                    .all(|workload| workload.derived.get(name) == Some(expr))
            };
            let is_fixed = !ranges.contains_key(name)
                && workloads
                    .iter()
                    .all(|workload| workload.sizes[name] == first.sizes[name]);
            let worked = first
                .derived
                .get(name)
                .filter(is_shared)
                .cloned()
                .or(is_fixed.then(|| first.sizes[name].into()));
            inputs()
                .find_map(|(place, param)| read_from(place, param, name))
                .or(worked.map(Origin::Worked))
                .unwrap_or(Origin::Argument)
        };
        let sizes = IndexMap::from_iter(names.iter().map(|name| (name.clone(), origin(name))));

        let mut dtypes = IndexMap::new();
        for param in &params {
            let DtypeSpec::Variable(name) = &param.dtype else {
                continue;
            };
            let holder = inputs().find(|(_, other)| {
                other.dtype == param.dtype && matches!(other.kind, ParamKind::Tensor(_))
            });
            dtypes.insert(
                name.clone(),
                holder
                    .ok_or_else(|| unfit(format!("no input has the dtype `{name}`")))?
                    .0,
            );
        }
        let mut regions = Vec::new();
        for workload in workloads {
            let test = |name: &String| match (
                ranges.get(name),
                workload.derived.get(name).filter(|_| plan.is_none()),
            ) {
                (
                    Some(SizeRange {
                        min,
                        max,
                        multiple_of: 1,
                    }),
                    _,
                ) => {
                    format!("{name} >= {} && {name} <= {max}", min.max(&1))
                }
                (
                    Some(SizeRange {
                        min,
                        max,
                        multiple_of,
                    }),
                    _,
                ) => {
                    format!(
                        "{name} >= {} && {name} <= {max} && {name} % {multiple_of} == 0",
                        min.max(&1)
                    )
                }
                (_, Some(expr)) => format!("{name} == ({expr})"),
                _ => format!("{name} == {}", workload.sizes[name]),
            };
            let mut reals = Vec::new();
            for (place, (param, arg)) in params.iter().zip(&workload.args).enumerate() {
                let value = match (&param.kind, &arg.kind) {
                    _ if !arg.dtype.is_float() => continue,
                    (ParamKind::Scalar(value), _) if plan.is_none() => value.clone(),
                    (_, ArgKind::Scalar(value)) => value.to_string().parse()?,
                    _ => continue,
                };
                reals.push(Real {
                    place,
                    dtype: arg.dtype,
                    value,
                });
            }
            let region = Region {
                reals,
                dtypes: dtypes
                    .values()
                    .map(|place| workload.args[*place].dtype)
                    .collect(),
                tests: names
                    .iter()
                    .map(|name| test(name).parse())
                    .collect::<Result<_>>()?,
            };
            if !regions.contains(&region) {
                regions.push(region);
            }
        }
        Ok(Self {
            workloads: workloads.to_vec(),
            suffix: String::new(),
            params,
            given,
            sizes,
            aliases,
            dtypes,
            regions,
        })
    }

    /// How a script's flat arguments are put together into a call.
    pub fn plan(&self) -> Option<&'a Value> {
        plan_of(self.workloads[0])
    }

    pub fn is_real(&self, place: usize) -> bool {
        let arg = &self.workloads[0].args[place];
        arg.tensor().is_none() && arg.dtype.is_float()
    }

    /// Each region, as a condition for people to read.
    pub fn in_words(&self) -> impl Iterator<Item = String> {
        self.regions.iter().map(|region| {
            let dtypes = self
                .dtypes
                .keys()
                .zip(&region.dtypes)
                .map(|(name, dtype)| format!("{name} == {dtype}"));
            let reals = region
                .reals
                .iter()
                .map(|real| format!("{} == {}", self.params[real.place].name, real.value));
            hone_core::text::join(
                dtypes
                    .chain(region.tests.iter().map(ToString::to_string))
                    .chain(reals),
                " && ",
            )
        })
    }

    /// The sizes that no tensor's shape tells, so that the caller must.
    pub fn told_sizes(&self) -> impl Iterator<Item = &str> {
        self.sizes
            .iter()
            .filter(|(_, origin)| matches!(origin, Origin::Argument))
            .map(|(name, _)| name.as_str())
    }

    /// What the caller does not give, and gets back.
    pub fn is_returned(&self, place: usize) -> bool {
        !self.given[place]
            && matches!(&self.params[place].kind, ParamKind::Tensor(tensor) if tensor.role == Role::Out)
    }
}

fn plan_of(workload: &Workload) -> Option<&Value> {
    workload.scripted.as_ref()?.plan.as_ref()
}

/// Whether they differ only in sizes, dtypes and numbers.
fn are_called_alike(one: &Workload, other: &Workload) -> bool {
    let outline = |arg: &Arg| match arg.tensor() {
        Some(tensor) => (Some((tensor.role, tensor.shape.len())), false),
        None => (None, arg.dtype.is_float()),
    };
    // A plan also holds the shapes and layouts of results, which follow the sizes.
    let is_alike =
        |key: &&str| plan_of(one).map(|plan| &plan[key]) == plan_of(other).map(|plan| &plan[key]);
    ["init", "args", "kwargs", "state", "results", "returns"]
        .iter()
        .all(is_alike)
        && one
            .args
            .iter()
            .map(outline)
            .eq(other.args.iter().map(outline))
}

/// If an extent of `param` is a straight line in this size alone.
fn read_from(place: usize, param: &Param, name: &str) -> Option<Origin> {
    let ParamKind::Tensor(tensor) = &param.kind else {
        return None;
    };
    tensor.shape.iter().enumerate().find_map(|(axis, extent)| {
        let at = |size: i64| extent.integer(&Scope::from([(name.to_owned(), size)])).ok();
        let (offset, factor) = (at(0)?, at(1)?.checked_sub(at(0)?)?);
        let is_straight = [2, 3, 1009, 1 << 24].into_iter().all(|size| {
            at(size)
                == factor
                    .checked_mul(size)
                    .and_then(|it| it.checked_add(offset))
        });
        (factor > 0 && is_straight).then_some(Origin::Extent {
            place,
            axis,
            factor,
            offset,
        })
    })
}

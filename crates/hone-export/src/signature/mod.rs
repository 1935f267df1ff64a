//! A task as a function: its parameters, how its sizes are read from them, and where it has been
//! verified.

mod shapes;

use hone_core::dispatch::Branch;
use hone_core::task::{Arg, ArgKind, DtypeSpec, Param, ParamKind, Role, SizeRange, Workload};
use hone_core::{Candidate, Dtype, Expr, Result, Scope, Task, text};
use indexmap::IndexMap;
use serde_json::Value;

use self::shapes::Shapes;
use crate::errors::unexportable;
use crate::runtime::{plan_of, shares_memory};

/// One way in which a task's workloads are called. Most tasks have only one.
pub struct CallSignature<'a> {
    pub workloads: Vec<&'a Workload>,
    /// Ends the names of its functions: empty for a task's first signature, then `_2`, `_3`, ...
    pub suffix: String,
    pub params: Vec<Param>,
    /// For each parameter, whether the caller passes it. The others are allocated or computed.
    pub given: Vec<bool>,
    pub sizes: IndexMap<String, SizeSource>,
    /// Other names that a launch may use, as expressions of the sizes.
    pub aliases: IndexMap<String, Expr>,
    /// Each dtype variable, with the index of a given tensor that has it.
    pub dtypes: IndexMap<String, usize>,
    /// A call has been verified if it lies in any of these.
    pub regions: Vec<VerifiedRegion>,
}

/// How a call's arguments tell the value of a size.
#[derive(Debug, PartialEq)]
pub enum SizeSource {
    /// It is `(extent - offset) / factor`, along one axis of the tensor at `index`.
    Extent {
        index: usize,
        axis: usize,
        factor: i64,
        offset: i64,
    },
    Computed(Expr),
    /// The caller passes it as an argument of its own.
    Explicit,
}

#[derive(PartialEq)]
pub struct VerifiedRegion {
    /// The value of each of the signature's dtype variables.
    pub dtypes: Vec<Dtype>,
    /// Conditions on the sizes.
    pub conditions: Vec<Expr>,
    /// A kernel may have hard-coded any of these, so no other value counts as verified.
    pub reals: Vec<VerifiedReal>,
}

/// The value that a floating-point scalar was verified with.
#[derive(PartialEq)]
pub struct VerifiedReal {
    pub index: usize,
    pub dtype: Dtype,
    pub value: Expr,
}

impl<'a> CallSignature<'a> {
    /// `parts` are the kernels that a call is dispatched to.
    pub fn all(task: &'a Task, parts: &[Branch<Candidate>]) -> Result<Vec<Self>> {
        if task.workloads.iter().any(shares_memory) {
            return Err(unexportable(
                "this task's arguments share memory, which a custom op's may not",
            ));
        }
        let mut groups: Vec<Vec<&Workload>> = Vec::new();
        for workload in &task.workloads {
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
            let signature = Self::of(task, &group);
            let is_usable = signature.as_ref().is_ok_and(|it| it.can_dispatch(parts));
            if is_usable || task.script.is_none() {
                all.push(signature?);
                continue;
            }
            // No size explains how these workloads differ, so each gets its own signature.
            for workload in group {
                all.push(Self::of(task, &[workload])?);
            }
        }
        for (index, signature) in all.iter_mut().enumerate().skip(1) {
            signature.suffix = format!("_{}", index + 1);
        }
        Ok(all)
    }

    fn of(task: &Task, workloads: &[&'a Workload]) -> Result<Self> {
        let first = workloads[0];
        let shapes = match plan_of(first) {
            Some(_) => shapes::inferred(task, workloads)?,
            None => shapes::declared(task),
        };
        let params = shapes.params.iter().enumerate();
        let given: Vec<bool> = params
            .clone()
            .map(|(index, param)| is_given(first, index, param))
            .collect();
        let inputs: Vec<_> = params.filter(|(index, _)| given[*index]).collect();

        let mut sizes = IndexMap::new();
        for name in &shapes.sizes {
            let source = inputs
                .iter()
                .find_map(|(index, param)| source_in_shape(*index, param, name))
                .unwrap_or_else(|| source_beyond_shapes(&shapes, workloads, name));
            sizes.insert(name.clone(), source);
        }
        let dtypes = dtype_variables(&shapes.params, &inputs)?;
        let mut regions = Vec::new();
        for workload in workloads {
            let region = region_of(workload, &shapes, &dtypes)?;
            if !regions.contains(&region) {
                regions.push(region);
            }
        }
        Ok(Self {
            workloads: workloads.to_vec(),
            suffix: String::new(),
            params: shapes.params,
            given,
            sizes,
            aliases: shapes.aliases,
            dtypes,
            regions,
        })
    }

    /// Whether the arguments tell all that the tests use. They do not tell a recorded task's `call`.
    fn can_dispatch(&self, parts: &[Branch<Candidate>]) -> bool {
        let tests = parts.iter().flat_map(|part| &part.test);
        let mut names = tests.flat_map(Expr::names);
        names.all(|name| self.sizes.contains_key(name) || self.aliases.contains_key(name))
    }

    pub fn plan(&self) -> Option<&'a Value> {
        plan_of(self.workloads[0])
    }

    /// The parameters that a caller passes, each with its index among all.
    pub fn given_params(&self) -> impl Iterator<Item = (usize, &Param)> {
        self.params
            .iter()
            .enumerate()
            .filter(|(index, _)| self.given[*index])
    }

    /// Whether this parameter is a floating-point scalar.
    pub fn is_real(&self, index: usize) -> bool {
        let arg = &self.workloads[0].args[index];
        arg.tensor().is_none() && arg.dtype.is_float()
    }

    /// Whether this parameter is an output that the function allocates and returns.
    pub fn is_returned(&self, index: usize) -> bool {
        let kind = &self.params[index].kind;
        !self.given[index] && matches!(kind, ParamKind::Tensor(tensor) if tensor.role == Role::Out)
    }

    /// The sizes that no tensor's shape tells, so that the caller must pass them.
    pub fn explicit_sizes(&self) -> impl Iterator<Item = &str> {
        self.sizes
            .iter()
            .filter(|(_, source)| **source == SizeSource::Explicit)
            .map(|(name, _)| name.as_str())
    }

    /// A region as a condition for people to read. It is empty if nothing can vary.
    pub fn describe(&self, region: &VerifiedRegion) -> String {
        let dtypes = self.dtypes.keys().zip(&region.dtypes);
        let dtypes = dtypes.map(|(name, dtype)| format!("{name} == {dtype}"));
        let sizes = region.conditions.iter().map(Expr::to_string);
        let reals = region.reals.iter();
        let reals = reals.map(|real| format!("{} == {}", self.params[real.index].name, real.value));
        text::join(dtypes.chain(sizes).chain(reals), " && ")
    }
}

/// Whether two workloads differ only in sizes, dtypes and numbers.
fn are_called_alike(one: &Workload, other: &Workload) -> bool {
    // A plan's other keys hold the shapes and layouts of results, which follow the sizes.
    let have_same_plan = [
        "init", "args", "kwargs", "state", "results", "returns", "backward",
    ]
    .iter()
    .all(|key| plan_of(one).map(|plan| &plan[key]) == plan_of(other).map(|plan| &plan[key]));
    have_same_plan
        && one.args.len() == other.args.len()
        && one
            .args
            .iter()
            .zip(&other.args)
            .all(|(one, other)| are_of_one_kind(one, other))
}

fn are_of_one_kind(one: &Arg, other: &Arg) -> bool {
    match (one.tensor(), other.tensor()) {
        (Some(one), Some(other)) => one.role == other.role && one.shape.len() == other.shape.len(),
        (None, None) => one.dtype.is_float() == other.dtype.is_float(),
        _ => false,
    }
}

fn is_given(workload: &Workload, index: usize, param: &Param) -> bool {
    if let Some(plan) = plan_of(workload) {
        let results = plan["results"].as_array();
        return !results.is_some_and(|results| results.contains(&index.into()));
    }
    match &param.kind {
        ParamKind::Tensor(tensor) => tensor.role.is_read(),
        ParamKind::Scalar(value) => {
            workload.args[index].dtype.is_float() && value.names().is_empty()
        }
    }
}

fn source_in_shape(index: usize, param: &Param, size: &str) -> Option<SizeSource> {
    let ParamKind::Tensor(tensor) = &param.kind else {
        return None;
    };
    tensor.shape.iter().enumerate().find_map(|(axis, extent)| {
        let (factor, offset) = as_linear(extent, size)?;
        Some(SizeSource::Extent {
            index,
            axis,
            factor,
            offset,
        })
    })
}

/// The factor and offset, if `extent` is an increasing linear function of this size alone.
fn as_linear(extent: &Expr, size: &str) -> Option<(i64, i64)> {
    let at = |value: i64| {
        extent
            .integer(&Scope::from([(size.to_owned(), value)]))
            .ok()
    };
    let offset = at(0)?;
    let factor = at(1)?.checked_sub(offset)?;
    let on_line = |value: i64| factor.checked_mul(value)?.checked_add(offset);
    let is_linear = [2, 3, 1009, 1 << 24]
        .into_iter()
        .all(|value| at(value) == on_line(value));
    (factor > 0 && is_linear).then_some((factor, offset))
}

/// A size that no shape tells is computed if all workloads derive or fix it in the same way.
fn source_beyond_shapes(shapes: &Shapes, workloads: &[&Workload], size: &str) -> SizeSource {
    let first = workloads[0];
    if let Some(expr) = first.derived.get(size)
        && workloads
            .iter()
            .all(|workload| workload.derived.get(size) == Some(expr))
    {
        return SizeSource::Computed(expr.clone());
    }
    let value = first.sizes[size];
    if !shapes.ranges.contains_key(size)
        && workloads
            .iter()
            .all(|workload| workload.sizes[size] == value)
    {
        return SizeSource::Computed(value.into());
    }
    SizeSource::Explicit
}

fn dtype_variables(
    params: &[Param],
    inputs: &[(usize, &Param)],
) -> Result<IndexMap<String, usize>> {
    let mut variables = IndexMap::new();
    for param in params {
        let DtypeSpec::Variable(name) = &param.dtype else {
            continue;
        };
        let (index, _) = inputs
            .iter()
            .find(|(_, input)| {
                input.dtype == param.dtype && matches!(input.kind, ParamKind::Tensor(_))
            })
            .ok_or_else(|| unexportable(format!("no input has the dtype `{name}`")))?;
        variables.insert(name.clone(), *index);
    }
    Ok(variables)
}

/// What the checks of one workload, and of the hidden sizes around it, have verified.
fn region_of(
    workload: &Workload,
    shapes: &Shapes,
    dtypes: &IndexMap<String, usize>,
) -> Result<VerifiedRegion> {
    let is_declared = plan_of(workload).is_none();
    let mut conditions = Vec::new();
    for size in &shapes.sizes {
        let condition = match (shapes.ranges.get(size), workload.derived.get(size)) {
            (Some(range), _) => within_range(size, range),
            (None, Some(expr)) if is_declared => format!("{size} == ({expr})"),
            (None, _) => format!("{size} == {}", workload.sizes[size]),
        };
        conditions.push(condition.parse()?);
    }
    let mut reals = Vec::new();
    for (index, (param, arg)) in shapes.params.iter().zip(&workload.args).enumerate() {
        if !arg.dtype.is_float() {
            continue;
        }
        let value = match (&param.kind, &arg.kind) {
            (ParamKind::Scalar(value), _) if is_declared => value.clone(),
            (_, ArgKind::Scalar(value)) => value.to_string().parse()?,
            _ => continue,
        };
        reals.push(VerifiedReal {
            index,
            dtype: arg.dtype,
            value,
        });
    }
    let dtypes = dtypes
        .values()
        .map(|index| workload.args[*index].dtype)
        .collect();
    Ok(VerifiedRegion {
        dtypes,
        conditions,
        reals,
    })
}

/// Empty tensors are never checked, so a range starts at 1 or above.
fn within_range(size: &str, range: &SizeRange) -> String {
    let mut condition = format!("{size} >= {} && {size} <= {}", range.min.max(1), range.max);
    if range.multiple_of != 1 {
        condition += &format!(" && {size} % {} == 0", range.multiple_of);
    }
    condition
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_only_from_an_extent_that_is_linear_in_it_alone() {
        let linear = |extent: &str| as_linear(&extent.parse().unwrap(), "n");
        assert_eq!(linear("2 * n + 1"), Some((2, 1)));
        assert_eq!(linear("cdiv(n, 4)"), None);
        assert_eq!(linear("n * n"), None);
        assert_eq!(linear("n * m"), None);
        assert_eq!(linear("64"), None);
    }

    #[test]
    fn a_verified_range_excludes_zero_and_keeps_its_step() {
        let range = SizeRange {
            min: 0,
            max: 64,
            multiple_of: 8,
        };
        assert_eq!(within_range("n", &range), "n >= 1 && n <= 64 && n % 8 == 0");
    }
}

//! Matching the parameters of a reference, a generator or a checker with the task's arguments.
//!
//! Such a function may take the arguments in any order, and leave out those that only the kernel
//! needs, such as a block size or scratch memory.

use hone_core::task::{Function, ParamKind, Role};
use hone_core::{Error, Result, Task, text};
use hone_tasks::signature::{self, CParam, CParamKind};

use crate::entry_args::EntryArg;

/// The size through which a generator gets its seed.
pub const SEED: &str = "hone_seed";

/// Returns what a reference or a checker is called with.
pub fn args_of(task: &Task, function: &Function) -> Result<Vec<EntryArg>> {
    let Some(signature) = signature::of(&function.code, &function.symbol) else {
        return Ok(EntryArg::all_of_task(task));
    };
    if signature.params.len() == task.params.len() && is_positional(task, &signature.params) {
        return Ok(EntryArg::all_of_task(task));
    }
    match_by_name(task, &function.symbol, &signature.params)
}

/// Returns what a generator is called with. It may take a seed before the task's arguments.
pub fn generator_args(task: &Task, function: &Function) -> Result<Vec<EntryArg>> {
    let seed = EntryArg::Size(SEED.parse()?);
    let in_order = [vec![seed.clone()], EntryArg::all_of_task(task)].concat();
    let Some(signature) = signature::of(&function.code, &function.symbol) else {
        return Ok(in_order);
    };
    let takes_all = signature.params.len() == in_order.len();
    let is_seed = |first: &CParam| {
        first.kind == CParamKind::Scalar && (takes_all || named(task, &first.name).is_none())
    };
    let (mut args, params) = match signature.params.split_first() {
        Some((first, rest)) if is_seed(first) => (vec![seed], rest),
        _ => (Vec::new(), &signature.params[..]),
    };
    if takes_all && is_positional(task, params) {
        return Ok(in_order);
    }
    args.extend(match_by_name(task, &function.symbol, params)?);
    Ok(args)
}

/// A function with one parameter for each argument takes them in order, unless all of its
/// parameters have names that the task knows and those names say otherwise.
fn is_positional(task: &Task, params: &[CParam]) -> bool {
    let matched: Option<Vec<EntryArg>> = params
        .iter()
        .map(|param| named(task, &param.name))
        .collect();
    let is_in_position = |(position, arg): (usize, &EntryArg)| match arg.task_index() {
        Some(index) => index == position,
        None => position < task.params.len() && !is_kernel_only(task, position),
    };
    matched.is_none_or(|args| args.iter().enumerate().all(is_in_position))
}

/// Parameters with unknown names get the remaining arguments in order, tensors apart from scalars,
/// provided that their numbers agree.
fn match_by_name(task: &Task, symbol: &str, params: &[CParam]) -> Result<Vec<EntryArg>> {
    let mut matched = Vec::from_iter(params.iter().map(|param| named(task, &param.name)));
    for is_tensor in [true, false] {
        let taken = Vec::from_iter(matched.iter().flatten().filter_map(EntryArg::task_index));
        let is_remaining = |index: &usize| {
            !taken.contains(index)
                && matches!(task.params[*index].kind, ParamKind::Tensor(_)) == is_tensor
        };
        let is_unmatched = |position: &usize| {
            matched[*position].is_none()
                && (params[*position].kind != CParamKind::Scalar) == is_tensor
        };
        let mut remaining = Vec::from_iter((0..task.params.len()).filter(is_remaining));
        let unmatched = Vec::from_iter((0..params.len()).filter(is_unmatched));
        if remaining.len() != unmatched.len() {
            remaining.retain(|index| !is_kernel_only(task, *index));
        }
        if remaining.len() != unmatched.len()
            && let Some(position) = unmatched.first()
        {
            let name = &params[*position].name;
            let known = text::join(task.params.iter().map(|param| &param.name), ", ");
            let message = format!("`{symbol}` takes `{name}`, which is no argument of the task");
            let hint = format!("name its parameters as the task does: {known}");
            return Err(Error::input(message).hint(hint));
        }
        for (position, index) in unmatched.into_iter().zip(remaining) {
            matched[position] = Some(EntryArg::of_task(task, index));
        }
    }
    Ok(matched.into_iter().flatten().collect())
}

/// Returns the argument called `name`, or else the size that every workload has under that name.
fn named(task: &Task, name: &str) -> Option<EntryArg> {
    if let Some(arg) = EntryArg::named(task, name) {
        return Some(arg);
    }
    if !task
        .workloads
        .iter()
        .all(|workload| workload.sizes.contains_key(name))
    {
        return None;
    }
    name.parse().ok().map(EntryArg::Size)
}

/// Whether the argument is scratch memory, or a constant integer such as a block size.
fn is_kernel_only(task: &Task, index: usize) -> bool {
    match &task.params[index].kind {
        ParamKind::Tensor(spec) => spec.role == Role::Workspace,
        ParamKind::Scalar(value) => {
            value.names().is_empty() && !task.workloads[0].args[index].dtype.is_float()
        }
    }
}

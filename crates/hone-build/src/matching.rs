//! Matching a function's parameters with a task's arguments by their names.

use hone_core::task::{Function, ParamKind, Role};
use hone_core::{Error, Result, Task, text};
use hone_tasks::init::signature::{self, Kind, Param};

use super::SEED;
use super::plan::Passed;

/// What a reference, a generator or a checker is called with. It may leave out arguments that only
/// the kernel needs, such as a block's size or scratch memory, and take the rest in any order.
pub fn passed_to(task: &Task, function: &Function, takes_seed: bool) -> Result<Vec<Passed>> {
    let seed = if takes_seed {
        vec![Passed::Size(SEED.parse()?)]
    } else {
        Vec::new()
    };
    let in_order = [
        seed.clone(),
        (0..task.params.len()).map(Passed::Arg).collect(),
    ]
    .concat();
    let Some(signature) = signature::of(&function.code, &function.symbol) else {
        return Ok(in_order);
    };
    let has_seed = |first: &Param| {
        let is_named = named(task, &first.name).is_some();
        takes_seed
            && first.kind == Kind::Scalar
            && (!is_named || signature.params.len() == in_order.len())
    };
    let (mut passed, params) = match signature.params.split_first() {
        Some((first, rest)) if has_seed(first) => (seed, rest),
        _ => (Vec::new(), &signature.params[..]),
    };
    let mut matched = Vec::from_iter(params.iter().map(|param| named(task, &param.name)));
    // With as many parameters as there are arguments, their names need not be the task's.
    let is_in_place = |(place, passed): (usize, &Option<Passed>)| match passed {
        Some(Passed::Arg(index)) => *index == place,
        _ => place < task.params.len() && !is_only_the_kernels(task, place),
    };
    let is_positional =
        matched.iter().any(Option::is_none) || matched.iter().enumerate().all(is_in_place);
    if signature.params.len() == in_order.len() && is_positional {
        return Ok(in_order);
    }

    // Those with other names are taken in order, if there are as many as arguments that are left.
    for wants_tensor in [true, false] {
        let is_left = |index: &usize| {
            let is_taken = matched
                .iter()
                .any(|passed| matches!(passed, Some(Passed::Arg(taken)) if taken == index));
            !is_taken && matches!(task.params[*index].kind, ParamKind::Tensor(_)) == wants_tensor
        };
        let mut left = Vec::from_iter((0..task.params.len()).filter(is_left));
        let is_open = |place: &usize| {
            matched[*place].is_none() && (params[*place].kind != Kind::Scalar) == wants_tensor
        };
        let open = Vec::from_iter((0..params.len()).filter(is_open));
        if left.len() != open.len() {
            left.retain(|index| !is_only_the_kernels(task, *index));
        }
        if let Some(place) = open.first().filter(|_| left.len() != open.len()) {
            let name = &params[*place].name;
            let known = text::join(task.params.iter().map(|param| &param.name), ", ");
            return Err(Error::input(format!(
                "`{}` takes `{name}`, which is no argument of the task",
                function.symbol
            ))
            .hint(format!("name its parameters as the task does: {known}")));
        }
        for (place, index) in open.into_iter().zip(left) {
            matched[place] = Some(Passed::Arg(index));
        }
    }
    passed.extend(matched.into_iter().flatten());
    Ok(passed)
}

/// The argument called `name`, or else the size.
fn named(task: &Task, name: &str) -> Option<Passed> {
    if let Some(index) = task.params.iter().position(|param| param.name == name) {
        return Some(Passed::Arg(index));
    }
    let is_size = task
        .workloads
        .iter()
        .all(|workload| workload.sizes.contains_key(name));
    name.parse().ok().filter(|_| is_size).map(Passed::Size)
}

/// Scratch memory, or an integer that no size bears on, as a block's size is.
fn is_only_the_kernels(task: &Task, index: usize) -> bool {
    match &task.params[index].kind {
        ParamKind::Tensor(spec) => spec.role == Role::Workspace,
        ParamKind::Scalar(value) => {
            value.names().is_empty() && !task.workloads[0].args[index].dtype.is_float()
        }
    }
}

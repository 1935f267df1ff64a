//! The arguments with which a kernel's entry function is called.

use hone_core::expr::SM_COUNT;
use hone_core::header::Header;
use hone_core::task::Workload;
use hone_core::{Expr, Scope, Task};

#[derive(Clone, Debug, PartialEq)]
pub enum EntryArg {
    /// The task's argument with this index.
    Task {
        index: usize,
        name: String,
    },
    /// An expression over the workload's sizes.
    Size(Expr),
    Workspace,
    Stream,
}

impl EntryArg {
    pub fn of_task(task: &Task, index: usize) -> Self {
        Self::Task {
            index,
            name: task.params[index].name.clone(),
        }
    }

    /// Returns the task's arguments, in order.
    pub fn all_of_task(task: &Task) -> Vec<Self> {
        (0..task.params.len())
            .map(|index| Self::of_task(task, index))
            .collect()
    }

    /// Returns the task's argument called `name`.
    pub fn named(task: &Task, name: &str) -> Option<Self> {
        let index = task.params.iter().position(|param| param.name == name)?;
        Some(Self::of_task(task, index))
    }

    /// Returns what the header's `args` lists. By default an entry takes the task's arguments, and
    /// then the workspace if the header declares one.
    pub fn from_header(task: &Task, header: &Header) -> Vec<Self> {
        if let Some(listed) = &header.args {
            return listed
                .iter()
                .map(|expr| Self::from_expr(task, expr))
                .collect();
        }
        let mut args = Self::all_of_task(task);
        if header.workspace.is_some() {
            args.push(Self::Workspace);
        }
        args
    }

    fn from_expr(task: &Task, expr: &Expr) -> Self {
        let name = expr.to_string();
        Self::named(task, &name).unwrap_or_else(|| match name.as_str() {
            "workspace" => Self::Workspace,
            "stream" => Self::Stream,
            _ => Self::Size(expr.clone()),
        })
    }

    pub fn task_index(&self) -> Option<usize> {
        match self {
            Self::Task { index, .. } => Some(*index),
            _ => None,
        }
    }
}

impl std::fmt::Display for EntryArg {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Task { name, .. } => f.write_str(name),
            Self::Size(expr) => write!(f, "{expr}"),
            Self::Workspace => f.write_str("workspace"),
            Self::Stream => f.write_str("stream"),
        }
    }
}

/// Names each size expression among `args`. A launcher's sizes must begin with these, since the
/// generated caller reads them by position.
pub fn size_args(args: &[EntryArg]) -> impl Iterator<Item = (String, &Expr)> {
    args.iter()
        .enumerate()
        .filter_map(|(position, arg)| match arg {
            EntryArg::Size(expr) => Some((format!("hone_argument_{position}"), expr)),
            _ => None,
        })
}

/// Returns the names that a header's expressions may use: sizes, scalars, `SMS` and knobs.
pub fn launch_scope(header: &Header, workload: &Workload, sm_count: u32) -> Scope {
    let mut scope = workload.scope();
    scope.insert(SM_COUNT.into(), sm_count.into());
    scope.extend(header.knobs.current().0);
    scope
}

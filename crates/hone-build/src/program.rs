//! Built code, and binding it to a workload's arguments.

use hone_core::dispatch::{self, Branch};
use hone_core::task::{ArgKind, Number, Workload};
use hone_core::verdict::Failure;
use hone_core::{
    Candidate, Digest, Error, JudgeError, JudgeResult, Result, Scope, Target, Task, text,
};
use hone_device::host::{Binding, Entry, KernelParam};
use hone_device::layout::Layout;
use serde_json::Value;

use crate::cache::Artifact;
use crate::entry_args::{EntryArg, launch_scope, size_args};
use crate::identity;
use crate::plan::Invocation;
use crate::ptx::{ParamClass, PtxKernel, PtxParam};

/// The kind of worker that a program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WorkerKind {
    Native,
    Python,
}

/// Built code that a worker can load, and how it is called.
#[derive(Clone)]
pub struct Program {
    pub id: Digest,
    pub target: Target,
    pub artifact: Artifact,
    invocation: Invocation,
    /// A dispatcher's branches. Its other fields, except for `id`, are those of the last branch.
    pub branches: Vec<Branch<Program>>,
}

impl Program {
    pub(crate) fn new(
        id: Digest,
        invocation: Invocation,
        mut artifact: Artifact,
    ) -> JudgeResult<Self> {
        // If no kernel has the entry's plain name, the compiler has already selected the entry
        // under its mangled name.
        if let Some(entry) = &invocation.header.entry
            && artifact
                .kernels
                .iter()
                .any(|kernel| kernel.symbol == *entry)
        {
            artifact.kernels.retain(|kernel| kernel.symbol == *entry);
        }
        let program = Self {
            id,
            target: invocation.target,
            artifact,
            invocation,
            branches: Vec::new(),
        };
        if program.invocation.header.declares_launch() {
            program.kernel().map_err(JudgeError::build_failed)?;
        }
        Ok(program)
    }

    pub(crate) fn dispatching(id: Digest, branches: Vec<Branch<Self>>) -> Self {
        let last = branches.last().expect("a dispatcher has a branch");
        let last = last.kernel.clone();
        Self {
            id,
            branches,
            ..last
        }
    }

    /// Returns the branch that runs on `workload`, or this program if it is no dispatcher.
    pub fn on(&self, workload: &Workload) -> &Self {
        match dispatch::chosen(&self.branches, &workload.sizes) {
            Some(index) => &self.branches[index].kernel,
            None => self,
        }
    }

    pub fn worker_kind(&self) -> WorkerKind {
        match self.invocation.python {
            Some(_) => WorkerKind::Python,
            None => WorkerKind::Native,
        }
    }

    /// Whether it, or any of its branches, is a function to call rather than a kernel to launch.
    pub fn is_host_code(&self) -> bool {
        !self.invocation.header.declares_launch()
            || self
                .branches
                .iter()
                .any(|branch| branch.kernel.is_host_code())
    }

    /// Whether it might use PDL, and so begin before the work ahead of it on the stream has ended.
    pub fn may_begin_early(&self) -> bool {
        self.is_host_code()
            || self.invocation.header.dependent.is_some()
            || self
                .branches
                .iter()
                .any(|branch| branch.kernel.may_begin_early())
    }

    /// Whether this host code, built from `kernel`, launches on a stream that its caller names.
    pub fn takes_stream(&self, kernel: &Candidate) -> bool {
        self.invocation.takes_stream(kernel)
    }

    /// Binds it to each described workload of the task. The header's `require` lines must hold on
    /// these, though not on hidden sizes.
    pub fn bindings(&self, task: &Task, sm_count: u32) -> JudgeResult<Vec<Binding>> {
        let mut bindings = Vec::new();
        for workload in task
            .workloads
            .iter()
            .filter(|workload| !workload.args.is_empty())
        {
            let program = self.on(workload);
            let header = &program.invocation.header;
            let scope = launch_scope(header, workload, sm_count);
            if let Some(constraint) = header
                .knobs
                .broken(&scope)
                .map_err(JudgeError::build_failed)?
            {
                let reason = format!("`require {constraint}` does not hold on {}", workload.name);
                return Err(Failure::BuildFailed.because(reason).into());
            }
            bindings.push(program.binding(workload, &Layout::native(workload), sm_count)?);
        }
        Ok(bindings)
    }

    /// Hashes its machine code and its launches, so that a pure refactor has the same hash. For
    /// Python, `syntax` is the syntax tree. A dispatcher, or Python without a tree, has no hash.
    pub fn identity(
        &self,
        task: &Task,
        sm_count: u32,
        syntax: &Value,
    ) -> JudgeResult<Option<Digest>> {
        let mut bindings = self.bindings(task, sm_count)?;
        if !self.branches.is_empty() {
            return Ok(None);
        }
        let mut entry_symbol = None;
        for binding in &mut bindings {
            binding.path.clear();
            if let Entry::Kernel { symbol, .. } = &mut binding.entry {
                entry_symbol = Some(std::mem::take(symbol));
            }
        }
        let code = match self.worker_kind() {
            WorkerKind::Python if syntax.is_null() => return Ok(None),
            WorkerKind::Python => Digest::of(syntax),
            WorkerKind::Native => {
                identity::of(&fs_err::read(&self.artifact.path)?, entry_symbol.as_deref())
            }
        };
        Ok(Some(Digest::of(&(code, bindings))))
    }

    pub fn binding(
        &self,
        workload: &Workload,
        layout: &Layout,
        sm_count: u32,
    ) -> JudgeResult<Binding> {
        self.bind(workload, layout, sm_count)
            .map_err(JudgeError::build_failed)
    }

    fn bind(&self, workload: &Workload, layout: &Layout, sm_count: u32) -> Result<Binding> {
        let Invocation {
            header,
            args,
            python,
            ..
        } = &self.invocation;
        let scope = launch_scope(header, workload, sm_count);
        let mut sizes = Scope::new();
        for (name, expr) in size_args(args) {
            let size = expr.integer(&scope).map_err(|error| error.at("args"))?;
            sizes.insert(name, size);
        }
        sizes.extend(workload.sizes.clone());
        let entry = if header.declares_launch() {
            self.kernel_entry(workload, layout, &scope)?
        } else if let Some(python) = python {
            Entry::Python(python.for_workload(workload))
        } else {
            Entry::Launcher
        };
        Ok(Binding {
            path: self.artifact.path.clone(),
            entry,
            args: layout.bound_args(workload),
            sizes,
            slot_bytes: layout.bytes(),
            workspace_bytes: header.workspace_bytes(&scope)?,
            isolated: None,
        })
    }

    fn kernel_entry(&self, workload: &Workload, layout: &Layout, scope: &Scope) -> Result<Entry> {
        let kernel = self.kernel()?;
        let geometry = self.invocation.header.geometry(scope)?;
        let mut params = Vec::new();
        for (arg, param) in self.invocation.args.iter().zip(&kernel.params) {
            let value = kernel_param(arg, *param, workload, layout, scope)
                .map_err(|error| error.at(format!("the parameter for `{arg}`")))?;
            params.push(value);
        }
        Ok(Entry::Kernel {
            symbol: kernel.symbol.clone(),
            geometry,
            cooperative: self.invocation.cooperative,
            params,
        })
    }

    /// Returns the one kernel to launch, if it has a parameter for each argument.
    fn kernel(&self) -> Result<&PtxKernel> {
        let args = &self.invocation.args;
        match &self.artifact.kernels[..] {
            [kernel] if kernel.params.len() == args.len() => Ok(kernel),
            [kernel] => {
                let message = format!(
                    "the kernel takes {}, and is given {}: {}",
                    text::count(kernel.params.len(), "parameter"),
                    args.len(),
                    text::join(args, ", "),
                );
                Err(Error::input(message).hint("take those, or choose with `// hone: args = …`"))
            }
            [] => Err(Error::input("there is no kernel to launch").hint(
                "define a __global__ function; name a template's instance with \
                 `// hone: entry = NAME<…>`",
            )),
            kernels => Err(Error::input(format!("there are {} kernels", kernels.len()))
                .hint("name the one to launch with `// hone: entry = NAME`")),
        }
    }
}

fn kernel_param(
    arg: &EntryArg,
    param: PtxParam,
    workload: &Workload,
    layout: &Layout,
    scope: &Scope,
) -> Result<KernelParam> {
    let pointer = match arg {
        EntryArg::Stream => return Err(Error::input("only a host function can take the stream")),
        EntryArg::Size(expr) => return scalar_param(Number::Integer(expr.integer(scope)?), param),
        EntryArg::Workspace => KernelParam::Workspace,
        EntryArg::Task { index, .. } => match workload.args[*index].kind {
            ArgKind::Scalar(number) => return scalar_param(number, param),
            ArgKind::Tensor(_) => KernelParam::Pointer(layout.offset(*index)),
        },
    };
    if param.bytes != 8 || param.class == ParamClass::Float {
        return Err(type_mismatch("a pointer"));
    }
    Ok(pointer)
}

/// Converts a scalar to the width that the kernel declares, as a C call would.
fn scalar_param(number: Number, param: PtxParam) -> Result<KernelParam> {
    use ParamClass::{Float, Integer, Untyped};
    let bits = match (number, param.class, param.bytes) {
        (Number::Real(value), Float | Untyped, 4) => (value as f32).to_bits().into(),
        (Number::Real(value), Float | Untyped, 8) => value.to_bits(),
        (Number::Real(_), ..) => return Err(type_mismatch("a float or a double")),
        (Number::Integer(value), Integer | Untyped, bytes @ 1..=8) => {
            if !matches!(i128::from(value) >> (8 * bytes), -1 | 0) {
                let message = format!("{value} does not fit in {}", text::count(bytes, "byte"));
                return Err(Error::input(message).hint("use `long long`"));
            }
            value as u64
        }
        (Number::Integer(_), ..) => return Err(type_mismatch("an integer")),
    };
    Ok(KernelParam::Bits(bits))
}

fn type_mismatch(expected: &str) -> Error {
    Error::input(format!("it must be {expected}"))
        .hint("the kernel takes the task's arguments in their order")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bits(number: Number, class: ParamClass, bytes: usize) -> Option<u64> {
        match scalar_param(number, PtxParam { bytes, class }) {
            Ok(KernelParam::Bits(bits)) => Some(bits),
            _ => None,
        }
    }

    #[test]
    fn a_scalar_takes_the_declared_width_but_never_changes_its_kind_or_overflows() {
        let one = Number::Real(1.0);
        assert_eq!(bits(one, ParamClass::Float, 4), Some(0x3f80_0000));
        assert_eq!(bits(one, ParamClass::Float, 8), Some(1f64.to_bits()));
        assert_eq!(bits(one, ParamClass::Integer, 4), None);
        let large = Number::Integer(1 << 32);
        assert_eq!(bits(large, ParamClass::Integer, 8), Some(1 << 32));
        assert_eq!(bits(large, ParamClass::Integer, 4), None);
        assert_eq!(bits(large, ParamClass::Float, 8), None);
    }
}

//! Programs: built code, and tying it to a workload.

use hone_core::dispatch::{self, Branch};
use hone_core::header::{Header, SM_COUNT};
use hone_core::task::{ArgKind, Number, Workload};
use hone_core::verdict::Failure;
use hone_core::{Candidate, Digest, Error, Result, Scope, Target, Task, text};
use hone_device::host::{Binding, Entry, KernelParam};
use hone_device::layout::Layout;
use serde_json::{Value, json};

use super::Artifact;
use super::plan::{Passed, Plan};
use super::ptx::{Class, Kernel, Param};
use crate::stop::{Judged, Stop};

/// The kind of worker that a program needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Native,
    Python,
}

#[derive(Clone)]
pub struct Program {
    pub id: Digest,
    pub target: Target,
    pub artifact: Artifact,
    header: Header,
    passed: Vec<(String, Passed)>,
    cooperative: bool,
    python: Option<Value>,
    /// A dispatcher's. All else in it but its id is then as in the last of these.
    pub branches: Vec<Branch<Program>>,
}

impl Program {
    pub fn new(plan: Plan, artifact: Artifact) -> Judged<Self> {
        let mut artifact = artifact;
        // NVRTC has picked the entry out already, under its mangled name.
        if let Some(entry) = plan.header.entry.as_ref().filter(|entry| {
            artifact
                .kernels
                .iter()
                .any(|kernel| kernel.symbol == **entry)
        }) {
            artifact.kernels.retain(|kernel| kernel.symbol == *entry);
        }
        let Plan {
            id,
            target,
            header,
            passed,
            cooperative,
            python,
            ..
        } = plan;
        let program = Self {
            id,
            target,
            artifact,
            header,
            passed,
            cooperative,
            python,
            branches: Vec::new(),
        };
        if program.header.declares_launch() {
            program.kernel()?;
        }
        Ok(program)
    }

    pub fn dispatching(id: Digest, branches: Vec<Branch<Self>>) -> Self {
        let last = branches
            .last()
            .expect("a dispatcher has a branch")
            .kernel
            .clone();
        Self {
            id,
            branches,
            ..last
        }
    }

    /// The one that runs on this workload.
    pub fn on(&self, workload: &Workload) -> &Self {
        dispatch::chosen(&self.branches, &workload.sizes)
            .map_or(self, |place| &self.branches[place].kernel)
    }

    pub fn host(&self) -> Host {
        if self.python.is_some() {
            Host::Python
        } else {
            Host::Native
        }
    }

    /// Whether it is called, rather than launched.
    pub fn is_host_code(&self) -> bool {
        !self.header.declares_launch()
            || self
                .branches
                .iter()
                .any(|branch| branch.kernel.is_host_code())
    }

    /// Whether it could begin before the work ahead of it on the stream has ended.
    pub fn may_begin_early(&self) -> bool {
        self.is_host_code()
            || self.header.dependent.is_some()
            || self
                .branches
                .iter()
                .any(|branch| branch.kernel.may_begin_early())
    }

    /// Whether this host code, built from `kernel`, launches on a stream that its caller names.
    pub fn takes_stream(&self, kernel: &Candidate) -> bool {
        kernel.reads_stream()
            || self
                .passed
                .iter()
                .any(|(_, passed)| matches!(passed, Passed::Stream))
    }

    fn kernel(&self) -> Judged<&Kernel> {
        let mistake = match &self.artifact.kernels[..] {
            [kernel] if kernel.params.len() == self.passed.len() => return Ok(kernel),
            [kernel] => format!(
                "the kernel takes {}, and is given {}: {}\nhint: take those, or choose with `// \
                 hone: args = …`",
                text::count(kernel.params.len(), "parameter"),
                self.passed.len(),
                text::join(self.passed.iter().map(|(name, _)| name), ", "),
            ),
            [] => "there is no kernel to launch\nhint: define a __global__ function; name a \
                   template's instance with `// hone: entry = NAME<…>`"
                .to_owned(),
            kernels => format!(
                "there are {} kernels\nhint: name the one to launch with `// hone: entry = NAME`",
                kernels.len()
            ),
        };
        Err(Failure::BuildFailed.because(mistake).into())
    }

    /// One for each of the task's workloads. The header's constraints must hold on those, though
    /// not on hidden sizes.
    pub fn bindings(&self, task: &Task, sm_count: u32) -> Judged<Vec<Binding>> {
        let bind = |workload: &Workload| {
            let program = self.on(workload);
            let scope = scope_of(&program.header, workload, sm_count);
            if let Some(constraint) = program
                .header
                .knobs
                .broken(&scope)
                .map_err(Stop::unbuildable)?
            {
                return Err(Failure::BuildFailed
                    .because(format!(
                        "`require {constraint}` does not hold on {}",
                        workload.name
                    ))
                    .into());
            }
            program.binding(workload, &Layout::native(workload), sm_count)
        };
        task.workloads
            .iter()
            .filter(|workload| !workload.args.is_empty())
            .map(bind)
            .collect()
    }

    /// Of its code and its launches. Python's code is its `syntax`, without which nothing can be
    /// said.
    pub fn identity(&self, task: &Task, sm_count: u32, syntax: &Value) -> Judged<Option<Digest>> {
        let (mut bindings, mut symbol) = (self.bindings(task, sm_count)?, None);
        for binding in &mut bindings {
            binding.path.clear();
            if let Entry::Kernel { symbol: name, .. } = &mut binding.entry {
                symbol = Some(std::mem::take(name));
            }
        }
        let code = match self.host() {
            _ if !self.branches.is_empty() => return Ok(None),
            Host::Python if syntax.is_null() => return Ok(None),
            Host::Python => Digest::of(syntax),
            Host::Native => {
                super::identity::of(&fs_err::read(&self.artifact.path)?, symbol.as_deref())
            }
        };
        Ok(Some(Digest::of(&(code, bindings))))
    }

    pub fn binding(&self, workload: &Workload, layout: &Layout, sm_count: u32) -> Judged<Binding> {
        let kernel = self
            .header
            .declares_launch()
            .then(|| self.kernel())
            .transpose()?;
        self.bind(kernel, workload, layout, sm_count)
            .map_err(Stop::unbuildable)
    }

    fn bind(
        &self,
        kernel: Option<&Kernel>,
        workload: &Workload,
        layout: &Layout,
        sm_count: u32,
    ) -> Result<Binding> {
        let scope = scope_of(&self.header, workload, sm_count);
        let sizes = sizes_of(&self.passed, workload, &scope)?;
        let entry = match kernel {
            None => self.python.clone().map_or(Entry::Launcher, |mut entry| {
                let (plan, case) = workload
                    .scripted
                    .as_ref()
                    .map(|scripted| (&scripted.plan, &scripted.case))
                    .unzip();
                (entry["plan"], entry["case"], entry["precision"]) =
                    (json!(plan), json!(case), json!(workload.precision));
                Entry::Python(entry)
            }),
            Some(kernel) => {
                let param = |((name, passed), param): (&(String, Passed), &Param)| {
                    kernel_param(passed, *param, workload, layout, &scope)
                        .map_err(|error| error.at(format!("the parameter for `{name}`")))
                };
                Entry::Kernel {
                    symbol: kernel.symbol.clone(),
                    geometry: self.header.geometry(&scope)?,
                    cooperative: self.cooperative,
                    params: self
                        .passed
                        .iter()
                        .zip(&kernel.params)
                        .map(param)
                        .collect::<Result<_>>()?,
                }
            }
        };
        Ok(Binding {
            path: self.artifact.path.clone(),
            entry,
            args: layout.bound_args(workload),
            sizes,
            slot_bytes: layout.bytes(),
            workspace_bytes: self.header.workspace_bytes(&scope)?,
            isolated: None,
        })
    }
}

/// What a header's expressions may name.
pub(super) fn scope_of(header: &Header, workload: &Workload, sm_count: u32) -> Scope {
    let mut scope = workload.scope();
    scope.insert(SM_COUNT.into(), sm_count.into());
    scope.extend(header.knobs.current().0);
    scope
}

/// A launcher's sizes. Those that the entry takes come first, where the code that calls it looks
/// for them.
pub(super) fn sizes_of(
    passed: &[(String, Passed)],
    workload: &Workload,
    scope: &Scope,
) -> Result<Scope> {
    let mut sizes = Scope::new();
    for (place, (_, passed)) in passed.iter().enumerate() {
        if let Passed::Size(expr) = passed {
            sizes.insert(
                format!("hone_argument_{place}"),
                expr.integer(scope).map_err(|error| error.at("args"))?,
            );
        }
    }
    sizes.extend(workload.sizes.clone());
    Ok(sizes)
}

/// Scalars take the width that the kernel declares, as they would in a call.
fn kernel_param(
    passed: &Passed,
    param: Param,
    workload: &Workload,
    layout: &Layout,
    scope: &Scope,
) -> Result<KernelParam> {
    let unfit = |needed: &str| {
        Error::input(format!("it must be {needed}"))
            .hint("the kernel takes the task's arguments in their order")
    };
    let pointer = |value| {
        if param.bytes == 8 && param.class != Class::Float {
            Ok(value)
        } else {
            Err(unfit("a pointer"))
        }
    };
    let number = match passed {
        Passed::Stream => return Err(Error::input("only a host function can take the stream")),
        Passed::Workspace => return pointer(KernelParam::Workspace),
        Passed::Size(expr) => Number::Integer(expr.integer(scope)?),
        Passed::Arg(index) => match workload.args[*index].kind {
            ArgKind::Tensor(_) => return pointer(KernelParam::Pointer(layout.offset(*index))),
            ArgKind::Scalar(number) => number,
        },
    };
    let bits = match (number, param.class, param.bytes) {
        (Number::Real(value), Class::Float | Class::Untyped, 4) => (value as f32).to_bits().into(),
        (Number::Real(value), Class::Float | Class::Untyped, 8) => value.to_bits(),
        (Number::Real(_), ..) => return Err(unfit("a float or a double")),
        (Number::Integer(value), Class::Integer | Class::Untyped, bytes @ 1..=8) => {
            if !matches!(i128::from(value) >> (8 * bytes), -1 | 0) {
                return Err(Error::input(format!(
                    "{value} does not fit in {}",
                    text::count(bytes, "byte")
                ))
                .hint("use `long long`"));
            }
            value as u64
        }
        (Number::Integer(_), ..) => return Err(unfit("an integer")),
    };
    Ok(KernelParam::Bits(bits))
}

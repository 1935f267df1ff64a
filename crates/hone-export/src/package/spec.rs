//! What both the Python and the C of a package are generated from.

use hone_core::dispatch::Branch;
use hone_core::{Candidate, Result, Task};

use crate::names::function_name;
use crate::python_guards::PythonGuards;
use crate::run::FinishedRun;
use crate::signature::CallSignature;

pub struct PackageSpec<'a> {
    pub run: &'a FinishedRun<'a>,
    pub task: &'a Task,
    pub signatures: Vec<CallSignature<'a>>,
    /// The name of the exported Python function.
    pub function: String,
    /// The name of the Python module and of the C library.
    pub module: String,
    /// The kernels that the best one dispatches to, or else itself alone.
    pub parts: Vec<Branch<Candidate>>,
}

impl<'a> PackageSpec<'a> {
    /// `task` is the run's, as its callers see it.
    pub fn of(run: &'a FinishedRun, task: &'a Task) -> Result<Self> {
        let function = function_name(&run.task.name);
        let parts = run.best.parts()?;
        Ok(Self {
            run,
            task,
            signatures: CallSignature::all(task, &parts)?,
            module: format!("{}_kernel", function.trim_end_matches('_')),
            function,
            parts,
        })
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Candidate> {
        self.parts.iter().map(|part| &part.kernel)
    }

    /// The guards of each signature.
    pub fn guards(&self) -> impl Iterator<Item = PythonGuards<'_>> {
        self.signatures.iter().map(|signature| PythonGuards {
            signature,
            target: self.task.target,
        })
    }

    /// Whether the C library can fall back on the baseline.
    pub fn has_native_baseline(&self) -> bool {
        !self.run.is_from_scratch() && !self.task.baseline.is_python()
    }
}

//! Former names, until their callers have switched.

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use hone_core::{JudgeError as Stop, JudgeResult as Judged};
use hone_core::{Result, Stack, Task};

use crate::toolchain::Toolchain;
pub use crate::{
    BuildPlan as Plan, ReferencePrograms as Reference, StandaloneKernel as Standalone,
    TaskPrograms as Programs, WorkerKind as Host,
};
use crate::{Builder, Program, stacks};

impl Toolchain {
    pub fn equip_all(&self, task: &mut Task, other: Option<Stack>) -> Result<()> {
        stacks::equip_all(self, task, other)
    }
    pub fn equip(&self, task: &mut Task, stack: Stack) -> Result<()> {
        stacks::equip(self, task, stack)
    }
    pub fn stack(&self, stack: Stack, include: &[PathBuf]) -> Result<Vec<PathBuf>> {
        stacks::require(self, stack, include)
    }
}

impl Program {
    pub fn host(&self) -> Host {
        self.worker_kind()
    }
}

impl Builder {
    pub fn programs(&self, plans: Vec<Result<Plan>>) -> Vec<Judged<Arc<Program>>> {
        self.build_all(plans)
    }
    pub fn each<const N: usize>(&self, plans: [Result<Plan>; N]) -> [Judged<Arc<Program>>; N] {
        self.build_each(plans)
    }
    pub fn listing(&self, program: &Program) -> Result<String> {
        self.binary_tools().disassemble(program)
    }
    pub fn listing_of_cubins(
        &self,
        folder: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<String> {
        self.binary_tools().disassemble_cubins(folder, wanted)
    }
    pub fn read(&self, name: &str, flags: &str, file: &Path) -> Result<(String, ())> {
        Ok((self.binary_tools().output_of(name, flags, file)?, ()))
    }
}

//! Compiling needs no device, so it is not worth a trip.

use hone_build::toolchain::Toolchain;
use hone_build::{compile_only, stacks};
use hone_core::{Candidate, Stack, Task};
use hone_judge::job::{Outcome, Site, Terms};

/// `None` if this machine lacks a tool or a library, so that the job must travel after all.
pub fn build_here(task: &Task, site: &Site, terms: &Terms, kernel: &Candidate) -> Option<Outcome> {
    let architecture = &site.environment.device.architecture;
    let toolchain = Toolchain::new(terms.python.clone()).compiling_for(architecture);
    let stack = Stack::of(kernel).ok().filter(|stack| stack.suits(task));
    let mut task = task.clone();
    stacks::equip_all(&toolchain, &mut task, stack).ok()?;
    let built = match compile_only(&task, kernel, architecture, terms.limits) {
        Ok(kernels) => Ok(Some(kernels)),
        Err(error) => Err(error.into_rejection().ok()?),
    };
    Some(Outcome::Built(built))
}

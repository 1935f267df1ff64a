//! Choosing the target of a task that could have either.

use hone_core::Target;

#[derive(Clone, Copy)]
pub struct TargetChoice {
    /// The target that the user asked for.
    pub requested: Option<Target>,
    /// Whether the task is to run on another machine, which is assumed to have a GPU.
    pub is_remote: bool,
}

impl TargetChoice {
    pub fn resolve(self) -> Target {
        match self.requested {
            Some(target) => target,
            None if self.is_remote => Target::Cuda,
            None => default_target(),
        }
    }
}

/// Returns CUDA if this machine has a GPU, and otherwise the CPU.
pub fn default_target() -> Target {
    match hone_device::cuda::probe() {
        Ok(_) => Target::Cuda,
        Err(_) => Target::Cpu,
    }
}

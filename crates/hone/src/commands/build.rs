use std::path::PathBuf;

use hone_build::stacks;
use hone_build::toolchain::Toolchain;
use hone_core::Result;
use hone_core::profile::Resources;
use hone_knowledge::fixes::Fixes;
use serde_json::json;

use super::Status;
use super::build_subject::{gpu_of, run_of, task_and_candidate};
use crate::options::{Deadlines, Globals};
use crate::output;

/// Compile a task's code, or a candidate, without running it; needs no GPU
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone build softmax my_softmax.cu --target cuda")]
pub struct Args {
    /// A built-in task (matmul, softmax, or one of `hone task suite`), a task's file or folder, or a run
    task: String,
    /// The candidate: a file or a folder, perhaps with ::FUNCTION [default: the task's `start`, or
    /// its baseline]
    candidate: Option<PathBuf>,
    /// The GPU to compile for [default: this machine's, or sm_90a]
    #[arg(long, value_name = "sm_XX")]
    arch: Option<String>,
    #[command(flatten)]
    deadlines: Deadlines,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let run = run_of(&args.task, globals);
    let (mut task, candidate, stack) =
        task_and_candidate(&args.task, args.candidate.as_deref(), run.as_ref(), globals)?;
    let architecture = args
        .arch
        .clone()
        .or_else(|| gpu_of(run.as_ref()?))
        .or_else(|| Some(hone_device::cuda::probe().ok()?.architecture));
    let architecture = architecture.as_deref().unwrap_or("sm_90a");
    let toolchain = Toolchain::new(globals.python.clone()).compiling_for(architecture);
    stacks::equip_all(&toolchain, &mut task, stack)?;
    let start = task
        .start
        .as_ref()
        .filter(|start| start.unsuited_to(architecture).is_none());
    let candidate = candidate.unwrap_or_else(|| start.unwrap_or(&task.baseline).clone());
    let built = hone_build::compile_only(&task, &candidate, architecture, args.deadlines.limits());
    let (kernels, rejection) = match built {
        Ok(kernels) => (kernels, None),
        Err(error) => (Vec::new(), Some(error.into_rejection()?)),
    };
    let reason = rejection.as_ref().map(|rejection| &rejection.reason);
    let fixes = Fixes::of(reason.map_or("", String::as_str), task.target);
    let document = json!({
        "built": rejection.is_none(), "reason": reason, "fixes": fixes, "kernels": kernels,
    });
    output::result(globals.json, &document, || match reason {
        Some(reason) => format!("build_failed: {reason}{fixes}"),
        None => format!(
            "{} builds; nothing was run{}",
            candidate.main,
            Resources::lines(&kernels)
        ),
    })?;
    Ok(if rejection.is_none() {
        Status::Done
    } else {
        Status::Rejected
    })
}

//! The list of export formats, and the functions that write a run's result in them.

use hone_core::{Environment, Error, Result};
use hone_ledger::{Home, Ledger};
use serde::de::IgnoredAny;

use crate::errors::{nothing_confirmed, unexportable};
use crate::folder::ExportFolder;
use crate::report::{evidence, pull_request, readme};
use crate::run::{Findings, FinishedRun};
use crate::solution::{Solution, SolutionRequest, gpu_mode, kernelbench, trace};
use crate::{package, patch_file};

enum ExportFormat {
    /// Adds its files to the folder that `hone export` writes.
    Folder(fn(&FinishedRun, &mut ExportFolder) -> Result<()>),
    /// Is the file that `hone solution` writes for a task whose format has this id.
    Solution(&'static str, fn(&SolutionRequest) -> Result<Solution>),
}

/// The folder is filled in this order. The README describes what precedes it, so it comes last.
const FORMATS: &[ExportFormat] = &[
    ExportFormat::Folder(package::add),
    ExportFormat::Folder(evidence::add),
    ExportFormat::Folder(patch_file::add),
    ExportFormat::Folder(pull_request::add),
    ExportFormat::Folder(readme::add),
    ExportFormat::Solution("kernelbench", kernelbench::write),
    ExportFormat::Solution("gpu_mode", gpu_mode::write),
    ExportFormat::Solution("flashinfer", trace::write_flashinfer),
    ExportFormat::Solution("sol_execbench", trace::write_sol_execbench),
];

/// A run's confirmed result as files that need no `hone`.
pub fn export(home: &Home, ledger: &Ledger, findings: Findings) -> Result<ExportFolder> {
    let run = FinishedRun::read(home, ledger, findings)?;
    let mut folder = ExportFolder::new(run.private_folders.clone());
    for format in FORMATS {
        if let ExportFormat::Folder(add) = format {
            add(&run, &mut folder)?;
        }
    }
    Ok(folder)
}

/// A run's best kernel as a solution, with the attempt that it came from.
pub struct BestSolution {
    pub solution: Solution,
    pub attempt: u32,
    pub commit: String,
    /// The id of the task's format.
    pub format: Option<String>,
    /// Whether the file holds a guard that `--unguarded` would leave out.
    pub has_optional_guard: bool,
}

/// Unlike an export, a solution needs no final race: the last promoted kernel is taken.
pub fn best_solution(home: &Home, ledger: &Ledger, is_guarded: bool) -> Result<BestSolution> {
    let task = ledger.task()?;
    let nothing_confirmed = || nothing_confirmed(task.rules.optimize);
    let best = ledger
        .optimizations()?
        .pop()
        .ok_or_else(nothing_confirmed)?;
    let (environment, _): (Environment, IgnoredAny) =
        ledger.environment()?.ok_or_else(nothing_confirmed)?;
    let kernel = home.version(ledger, best.attempt)?.candidate;
    let solution = write_solution(&SolutionRequest {
        task: &task,
        kernel: &kernel,
        pins: ledger.pins(best.attempt)?.as_ref(),
        device: &environment.device,
        author: &format!("hone ({})", best.proposer),
        is_guarded,
    })?;
    Ok(BestSolution {
        solution,
        attempt: best.attempt,
        commit: best.commit,
        format: task.script.map(|script| script.format.as_str().to_owned()),
        has_optional_guard: is_guarded && kernel.is_python(),
    })
}

/// Writes a kernel in its task's own format.
pub fn write_solution(request: &SolutionRequest) -> Result<Solution> {
    if request.task.is_in_our_format() {
        return Err(unexportable(
            "this run's task is a task.toml, which has no solution file",
        ));
    }
    if request.task.has_backward() {
        return Err(Error::input(
            "this run judged a backward pass, which the benchmark's own solutions do not have",
        )
        .hint("`hone export` writes it as a package"));
    }
    if !request.kernel.branches()?.is_empty() {
        return Err(Error::input(
            "the best kernel is a dispatcher, which no solution file can hold",
        )
        .hint("`hone export` writes it as a package"));
    }
    let id = request.script()?.format.as_str();
    for format in FORMATS {
        if let ExportFormat::Solution(task_format, write) = format
            && *task_format == id
        {
            return write(request);
        }
    }
    Err(unexportable(format!(
        "the format `{id}` has no solution file"
    )))
}

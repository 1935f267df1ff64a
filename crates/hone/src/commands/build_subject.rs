//! What `hone build` compiles for. A script's arguments are found only by running it, which a run has
//! done already.

use std::path::Path;

use hone_core::{Candidate, Result, Stack, Target, Task};
use hone_judge::job::Audit;
use hone_ledger::Ledger;

use crate::options::{self, Globals};

/// The run that `subject` names. For a script whose arguments are unknown, it is the latest run of
/// the same baseline.
pub fn run_of(subject: &str, globals: &Globals) -> Option<Ledger> {
    let home = globals.home().ok()?;
    let built_in = hone_tasks::read::built_in_names();
    let is_task = Path::new(subject).exists() || built_in.iter().any(|name| name == subject);
    if !is_task {
        return home.ledger(subject).ok();
    }
    let (ledgers, _) = home.ledgers().ok()?;
    if ledgers.is_empty() {
        return None;
    }
    let task = globals.task(subject).ok()?;
    if task.workloads.iter().all(|it| !it.args.is_empty()) {
        return None;
    }
    let is_same = |stored: Task| stored.target == task.target && stored.baseline == task.baseline;
    let mut latest_first = ledgers.into_iter().rev();
    latest_first.find(|ledger| ledger.task().is_ok_and(is_same))
}

/// The architecture of the run's GPU.
pub fn gpu_of(run: &Ledger) -> Option<String> {
    let (environment, _) = run.environment::<Audit>().ok()??;
    let device = environment.device;
    (device.target == Target::Cuda).then_some(device.architecture)
}

/// As [`Globals::task_and_candidate`], but with the task of the `run`, if there is one.
pub fn task_and_candidate(
    subject: &str,
    path: Option<&Path>,
    run: Option<&Ledger>,
    globals: &Globals,
) -> Result<(Task, Option<Candidate>, Option<Stack>)> {
    let Some(run) = run else {
        return globals.task_and_candidate(subject, path);
    };
    let task = run.task()?;
    let Some(path) = path else {
        return Ok((task, None, None));
    };
    let candidate = options::kernel_for(&task, path, run.record()?.from_scratch)?;
    let stack = Some(Stack::of(&candidate)?).filter(|stack| stack.suits(&task));
    Ok((task, Some(candidate), stack))
}

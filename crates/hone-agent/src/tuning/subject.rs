//! Which kernel the tuner works on.

use hone_core::{Candidate, Error, Result, Task};

use super::space::Space;
use crate::active_run::ActiveRun;
use crate::settings::Settings;

/// Fails if the tuner would have nothing to tune.
pub fn require_knobs(task: &Task, settings: &Settings) -> Result<()> {
    if settings.from_scratch && task.start.is_none() {
        return Err(
            Error::input("the tuner writes no kernel, so it cannot begin from scratch")
                .hint("add `--agent`, or give a kernel of your own as `--start FILE`"),
        );
    }
    let mut kernels = Vec::from_iter(settings.start_of(task));
    if !settings.from_scratch && settings.admits(&task.baseline) {
        kernels.push(&task.baseline);
    }
    if kernels.is_empty()
        && let Some(language) = settings.language
    {
        return Err(Error::input(format!(
            "the task has no kernel in {}, and the tuner writes none",
            language.title()
        ))
        .hint("give one with knobs as `--start FILE`, or have a model write one with `--agent`"));
    }
    let mut headers = kernels.iter().filter_map(|kernel| kernel.header().ok());
    if headers.any(|header| header.knobs.combinations() > 1) {
        return Ok(());
    }
    Err(Error::input(format!(
        "`{}` has no knobs for the tuner to turn, and no model was asked for",
        task.baseline.main
    ))
    .hint(
        "in a kernel of your own, declare a macro's choices at the top, as in `// hone: knob TILE \
         = 32 in 16, 32, 64` (`#` in Python);\nor begin from a kernel that has some, with \
         `--start FILE`;\nor set ANTHROPIC_API_KEY and add `--agent anthropic`, or OPENAI_API_KEY \
         and `--agent openai`;\nor write a version yourself, and have `hone check TASK FILE` \
         judge it",
    ))
}

/// The first of these that has knobs: the best attempt, the task's `start`, and the baseline. The
/// `start` goes before the baseline even if it lost at its first setting.
pub fn kernel_to_tune(run: &ActiveRun) -> Result<Option<(Candidate, Space)>> {
    let best = run.store.best()?;
    let device = run.device();
    let start = run.settings.start_of(&run.task);
    let start = start.filter(|start| start.unsuited_to(&device.architecture).is_none());
    let usable_best = run.may_build_on(&best).then_some(&best.candidate);
    let in_order = match best.attempt {
        Some(_) => [usable_best, start],
        None => [start, usable_best],
    };
    for kernel in in_order.into_iter().flatten() {
        if let Some(space) = Space::of(kernel, &run.task, device.sm_count)? {
            return Ok(Some((kernel.clone(), space)));
        }
    }
    Ok(None)
}

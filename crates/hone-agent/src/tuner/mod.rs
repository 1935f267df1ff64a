//! The tuner: it searches a kernel's knobs by successive halving, and spends no tokens.

mod space;

use std::collections::HashSet;
use std::time::Instant;

use futures_util::future::join_all;
use hone_core::knobs::Setting;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Error, Result, Target, Task, text};
use hone_judge::job::{SweepRequest, Trial};
use hone_ledger::Proposal;

pub use self::space::Space;
use crate::{Ending, Event, Session, Settings};

const FIRST_BLOCKS: usize = 2;
/// For the winners of several devices.
const FINAL_BLOCKS: usize = 18;
const MAX_SHOWN: usize = 3;

pub(crate) fn require_knobs(task: &Task, settings: &Settings) -> Result<()> {
    if settings.from_scratch && task.start.is_none() {
        return Err(
            Error::input("the tuner writes no kernel, so it cannot begin from scratch")
                .hint("add `--agent`, or give a kernel of your own as `--start FILE`"),
        );
    }
    let kernels = [
        Some(&task.baseline).filter(|_| !settings.from_scratch),
        task.start.as_ref().filter(|_| settings.start),
    ];
    let mut kernels = kernels
        .into_iter()
        .flatten()
        .filter(|kernel| settings.admits(kernel))
        .peekable();
    if let (None, Some(language)) = (kernels.peek(), settings.language) {
        return Err(Error::input(format!(
            "the task has no kernel in {}, and the tuner writes none",
            language.title()
        ))
        .hint("give one with knobs as `--start FILE`, or have a model write one with `--agent`"));
    }
    if kernels.any(|kernel| {
        kernel
            .header()
            .is_ok_and(|header| header.knobs.combinations() > 1)
    }) {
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

/// The kernel to tune. The task's `start` goes before the baseline even if it lost at its first
/// setting.
pub fn subject(session: &Session) -> Result<Option<(Candidate, Space)>> {
    let best = session.run.best()?;
    let is_suited = |start: &Candidate| {
        start
            .unsuited_to(&session.environment.device.architecture)
            .is_none()
    };
    let start = session
        .task
        .start
        .clone()
        .filter(|start| session.settings.start && is_suited(start));
    let kernels = [
        best.attempt.map(|_| best.candidate.clone()),
        start,
        session.shows(&best).then_some(best.candidate),
    ];
    for kernel in kernels
        .into_iter()
        .flatten()
        .filter(|kernel| session.settings.admits(kernel))
    {
        if let Some(space) = Space::of(&kernel, &session.task, session.environment.device.sm_count)?
        {
            return Ok(Some((kernel, space)));
        }
    }
    Ok(None)
}

pub(crate) fn is_exhausted(session: &Session) -> Result<bool> {
    let Some((_, space)) = subject(session)? else {
        return Ok(true);
    };
    Ok(space
        .untried(
            &session.run.ledger().trials(&space.kernel)?,
            1,
            &mut rand::rng(),
        )
        .is_empty())
}

/// A plateau on another kind of device says nothing of this one.
pub(crate) fn is_untried_here(session: &Session) -> Result<bool> {
    subject(session)?.map_or(Ok(false), |(_, space)| {
        Ok(session.run.ledger().trials(&space.kernel)?.is_empty())
    })
}

/// Screens a batch of settings beside the present one, and submits the winner.
pub(crate) async fn round(session: &Session<'_>, round: u32) -> Result<Option<Ending>> {
    // It was cut off only before it closed.
    if !session.run.ledger().attempts_in(round)?.is_empty() {
        return Ok(None);
    }
    let Some((kernel, space)) = subject(session)? else {
        return Ok(Some(Ending::Exhausted));
    };
    let search = search(session, &kernel, &space, Some(round), false).await?;
    let Some(winner) = search.winner() else {
        return Ok(session.must_stop());
    };
    let candidate = kernel.with_setting(winner)?;
    let is_tried = session
        .run
        .ledger()
        .attempts_of(&candidate.digest())?
        .iter()
        .any(|earlier| !earlier.probe && !earlier.outdated);
    if *winner == space.current() || is_tried {
        session.note("no new setting beat the present one");
        return Ok(None);
    }
    let hypothesis = format!("Set {}", changes(&space.current(), winner));
    session
        .submit(&Proposal::new(candidate, hypothesis, "tuner", Some(round)))
        .await?;
    Ok(None)
}

/// Turns a new structure's knobs to their best, so that it is not judged by a guess. Says what was
/// changed.
pub(crate) async fn sweep(
    session: &Session<'_>,
    proposal: &mut Proposal,
) -> Result<Option<String>> {
    // A faulty header is for the verdict to explain.
    let space = Space::of(
        &proposal.candidate,
        &session.task,
        session.environment.device.sm_count,
    )
    .ok()
    .flatten();
    let Some(space) = space.filter(|_| session.settings.sweep && session.must_stop().is_none())
    else {
        return Ok(None);
    };
    let (kernel, current) = (&proposal.candidate, space.current());
    if !session.run.ledger().trials(&space.kernel)?.is_empty()
        || session
            .task
            .rules
            .admit(kernel, &session.task.baseline)
            .is_err()
    {
        return Ok(None);
    }
    // One that fails as it was written would mostly fail at every setting, and its author must hear
    // why.
    let search = search(session, kernel, &space, proposal.round, true).await?;
    let Some(winner) = search.winner().filter(|winner| **winner != current) else {
        return Ok(None);
    };
    let changes = changes(&current, winner);
    (proposal.untuned, proposal.candidate) = (Some(kernel.digest()), kernel.with_setting(winner)?);
    proposal.hypothesis += &format!("\n\nThe tuner set {changes}.");
    Ok(Some(changes))
}

fn changes(before: &Setting, after: &Setting) -> String {
    let changed = after
        .0
        .iter()
        .filter(|(name, value)| before.0[*name] != **value);
    text::join(
        changed.map(|(name, value)| format!("{name} from {} to {value}", before.0[name])),
        ", ",
    )
}

pub struct Search {
    /// How many new settings were built, checked and timed.
    pub screened: usize,
    /// The last rung's settings with their seconds, the fastest first.
    leaders: Vec<(f64, Setting)>,
    failures: Vec<(Setting, Rejection)>,
}

impl Search {
    pub fn winner(&self) -> Option<&Setting> {
        self.leaders.first().map(|(_, setting)| setting)
    }

    fn first_failure(&self) -> Option<String> {
        self.failures.first().map(|(setting, rejection)| {
            format!(
                "{setting}: {}, {}",
                rejection.failure,
                text::first_line(&rejection.reason)
            )
        })
    }
}

impl std::fmt::Display for Search {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} screened, and {} failed.",
            text::count(self.screened, "new setting"),
            self.failures.len()
        )?;
        for (place, (seconds, setting)) in self.leaders.iter().take(MAX_SHOWN).enumerate() {
            write!(
                f,
                "\n- {setting}: {}{}",
                text::duration(*seconds),
                if place == 0 {
                    ", which the file now has"
                } else {
                    ""
                }
            )?;
        }
        self.first_failure()
            .iter()
            .try_for_each(|failure| write!(f, "\n- {failure}"))
    }
}

/// A batch for each device, halved down to its winner. The winners then meet on one, so that no
/// times of two devices are compared. If `is_gated`, nothing else is tried unless the kernel is
/// correct as it stands.
pub async fn search(
    session: &Session<'_>,
    kernel: &Candidate,
    space: &Space,
    round: Option<u32>,
    is_gated: bool,
) -> Result<Search> {
    // A GPU machine builds on many cores, and its kernels are short.
    let batch = if session.task.target == Target::Cuda {
        64
    } else {
        24
    };
    // Rounds that run side by side have the other devices.
    let devices = (session.judge.devices() / session.parallel() as usize).max(1);
    let field = space.untried(
        &session.run.ledger().trials(&space.kernel)?,
        batch * devices,
        &mut rand::rng(),
    );
    let (heats, start) = (field.len().div_ceil(batch).max(1), Instant::now());
    session.tell(Event::Working(format!(
        "screening {}",
        text::count(field.len() + 1, "setting")
    )));
    let screen = |settings, blocks, is_gated| {
        let sweep_request = SweepRequest {
            candidate: kernel.clone(),
            settings,
            is_gated,
            blocks,
            seed: session.seed,
        };
        session.screen(sweep_request, &space.kernel, round)
    };
    let heat = |first| {
        [space.current()]
            .into_iter()
            .chain(field.iter().skip(first).step_by(heats).cloned())
            .collect()
    };
    let heats = join_all((0..heats).map(|first| screen(heat(first), FIRST_BLOCKS, is_gated))).await;
    let mut heats = heats.into_iter().collect::<Result<Vec<_>>>()?;
    let winners = Vec::from_iter(HashSet::<Setting>::from_iter(
        heats
            .iter()
            .filter_map(|heat| Some(leaders(heat).first()?.1.clone())),
    ));
    if winners.len() > 1 {
        heats.push(screen(winners, FINAL_BLOCKS, false).await?);
    }
    let new = HashSet::<&Setting>::from_iter(heats.iter().flatten().map(|trial| &trial.setting));
    let failed = heats
        .iter()
        .flatten()
        .filter_map(|trial| Some((trial.setting.clone(), trial.outcome.clone().err()?)));
    let search = Search {
        screened: new.len().saturating_sub(1),
        leaders: heats
            .iter()
            .rev()
            .map(|heat| leaders(heat))
            .find(|leaders| !leaders.is_empty())
            .unwrap_or_default(),
        failures: failed.collect(),
    };
    if search.screened > 0 || !is_gated {
        let (failed, seconds) = (search.failures.len(), start.elapsed().as_secs_f64());
        session.tell(Event::Screened {
            settings: search.screened,
            failed,
            seconds,
        });
        search
            .first_failure()
            .into_iter()
            .for_each(|failure| session.note(failure));
    }
    Ok(search)
}

/// Those of a screen's last rung, the fastest first.
fn leaders(trials: &[Trial]) -> Vec<(f64, Setting)> {
    let last = trials
        .chunk_by(|a, b| a.blocks == b.blocks)
        .last()
        .unwrap_or_default();
    let mut leaders = Vec::from_iter(
        last.iter()
            .filter_map(|trial| Some((*trial.outcome.as_ref().ok()?, trial.setting.clone()))),
    );
    leaders.sort_by(|a, b| a.0.total_cmp(&b.0));
    leaders
}

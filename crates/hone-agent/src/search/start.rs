//! Starting or resuming a run, and the work that comes before its first round.

use hone_core::comparison::Method;
use hone_core::{Result, Target, Task, text};
use hone_ledger::{Ending, Home, Ledger, Proposal};
use hone_remote::bundle;

use super::final_race::remeasure;
use super::finish::{Ended, finish};
use super::rounds::run_rounds;
use crate::event::{Event, Watcher};
use crate::halt::{Deferral, Halt};
use crate::harness::Harness;
use crate::planning::first_plan::first_directions;
use crate::planning::plan::{Direction, Plan};
use crate::proposers::{Proposer, outside};
use crate::round::late_verdicts;
use crate::round::submission::submit;
use crate::settings::{Agent, Program, RunOptions, Settings};
use crate::waiting_start::{self, WaitingStart};

pub async fn start(
    home: &Home,
    task: Task,
    settings: Settings,
    options: &RunOptions,
    watcher: Watcher,
) -> Result<Ended, Halt> {
    // A faulty proposer or guidance is refused before anything is written.
    let proposer = Proposer::new(&task, &settings)?;
    Plan::default().with_guidance(&options.guidance)?;
    let is_bundle = settings.placement.is_bundle();
    let waiting = is_bundle.then(|| WaitingStart::new(&task, &settings, options));
    let created = Harness::create(home, task, settings, watcher).await;
    if let (Err(Halt::Deferred(_)), Some(waiting)) = (&created, waiting) {
        waiting.save(home)?;
    }
    let harness = created?;
    let ended = search(&harness, &proposer, options).await;
    Ok(finish(&harness, ended).await?)
}

pub async fn resume(
    home: &Home,
    ledger: Ledger,
    settings: Settings,
    options: &RunOptions,
    watcher: Watcher,
) -> Result<Ended, Halt> {
    let proposer = Proposer::new(&ledger.task()?, &settings)?;
    let plan = Plan::of_run(home, &ledger.record()?.run)?.unwrap_or_default();
    plan.with_guidance(&options.guidance)?;
    let has_new_api = match (ledger.settings::<Settings>()?.agent, &settings.agent) {
        (Agent::Model(before), Agent::Model(now)) => before.api != now.api,
        _ => false,
    };
    let harness = Harness::reopen(home, ledger, settings, watcher).await?;
    late_verdicts::catch_up(&harness).await?;
    let store = &harness.run.store;
    // A conversation that was recorded in one API's format cannot go on in another's.
    if has_new_api {
        for round in store.ledger().open_rounds()? {
            store.close_round(round.number)?;
        }
    }
    store.go_on()?;
    let ended = search(&harness, &proposer, options).await;
    Ok(finish(&harness, ended).await?)
}

/// Creates the run of a waiting start whose audit has come back, and returns its id.
pub async fn begin_waiting(
    home: &Home,
    start: &WaitingStart,
    watcher: Watcher,
) -> Result<String, Halt> {
    let task = start.task.clone();
    let harness = Harness::create(home, task, start.settings.clone(), watcher).await?;
    // If the run has moved from bundles to a machine, its jobs are still in the outbox.
    bundle::discard(&home.outbox(&waiting_start::outbox_name(&start.task)));
    harness.planner.add_guidance(&start.options.guidance)?;
    Ok(harness.run.store.id().into())
}

/// Runs the real loop, ledger and repository with a proposer that takes no time.
pub async fn run_with_stand_in(
    home: &Home,
    task: Task,
    settings: Settings,
    watcher: Watcher,
) -> Result<(), Halt> {
    let settings = Settings {
        agent: Agent::Manual,
        sources: 0,
        tries: u32::MAX,
        start: false,
        counters: false,
        ..settings
    };
    let harness = Harness::create(home, task, settings, watcher).await?;
    let directions = (0..harness.run.parallel().max(8))
        .map(|number| Direction::new(&format!("Direction {number}"), 1.1, ""));
    harness
        .planner
        .revise("Plan", |plan| plan.add(directions))?;
    search(&harness, &Proposer::StandIn, &RunOptions::default()).await?;
    Ok(())
}

async fn search(
    harness: &Harness,
    proposer: &Proposer,
    options: &RunOptions,
) -> Result<Ending, Halt> {
    let run = &harness.run;
    for remark in run.audit().evidence.remarks() {
        run.note(remark);
    }
    warn_of_unenforceable_settings(harness, proposer);
    // This comes first, so that the guidance is not lost if a job is deferred.
    harness.planner.add_guidance(&options.guidance)?;
    remeasure(harness).await?;
    harness.evaluator.race_rivals().await?;
    let headroom = run.headroom()?;
    run.emit(Event::Headroom(&headroom));
    if run.task.target == Target::Cuda && run.task.rules.launch == Some(Method::Eager) {
        let note = "calls are timed eagerly, so the host's cost counts; the floors leave it out, \
                    and no short call can reach them";
        run.emit(Event::Note(note.into()));
    }
    // A kernel whose time is at its floor may still have memory to save.
    if headroom.is_exhausted() && !run.settings.go_on && !run.task.rules.optimizes_memory() {
        return Ok(Ending::NoHeadroom);
    }
    try_given_start(harness).await?;
    let is_manual = matches!(proposer, Proposer::Manual);
    if !is_manual && !run.ledger().pending_attempts()?.is_empty() {
        return Err(Deferral::bundle().into());
    }
    if options.plan_only || !matches!(proposer, Proposer::Tuner) {
        ensure_plan(harness).await?;
    }
    if options.plan_only {
        Ok(Ending::Planned)
    } else if is_manual {
        Ok(Ending::Manual)
    } else {
        run_rounds(harness, proposer).await
    }
}

fn warn_of_unenforceable_settings(harness: &Harness, proposer: &Proposer) {
    let run = &harness.run;
    let budget = run.settings.budget;
    if let Proposer::Outside(agent) = proposer
        && (budget.usd.is_some() || budget.tokens.is_some())
    {
        run.note(outside::launch::budget_caveat(agent.program));
    }
    let has_shell = match proposer {
        Proposer::Manual => true,
        Proposer::Outside(agent) => matches!(agent.program, Program::Codex | Program::Command),
        Proposer::Tuner | Proposer::Model(_) | Proposer::StandIn => false,
    };
    if run.settings.from_scratch && has_shell {
        run.note(
            "hone shows nothing of the baseline, but from scratch cannot be enforced on an agent \
             with a shell, which can read it",
        );
    }
}

/// The task's `start` is an attempt like any other, so that no proposer is credited with its gain.
async fn try_given_start(harness: &Harness) -> Result<(), Halt> {
    let run = &harness.run;
    let Some(start) = run.settings.start_of(&run.task) else {
        return Ok(());
    };
    if let Some(why) = start.unsuited_to(&run.device().architecture) {
        run.note(format!("the start is left out: {why}"));
        return Ok(());
    }
    if harness.stop.ending().is_none() && run.ledger().attempt_of(&start.digest())?.is_none() {
        let hypothesis = "Begin from the given start".into();
        let proposal = Proposal::new(start.clone(), hypothesis, "task", None);
        submit(harness, &proposal).await?;
    }
    Ok(())
}

/// Gives a plan that has no directions its first ones.
pub async fn ensure_plan(harness: &Harness) -> Result<()> {
    let Harness { run, planner, .. } = harness;
    if !planner.plan()?.directions.is_empty() || harness.stop.ending().is_some() {
        return Ok(());
    }
    let best = run.store.best()?;
    let profile = harness.evaluator.diagnose(&best.candidate).await?;
    let directions = first_directions(
        &run.task,
        run.device(),
        &best.candidate,
        run.speedup_of(&best)?,
        profile.as_ref(),
        &run.headroom()?,
    );
    let pages = harness.researcher.first_page_keys()?;
    planner.revise("Plan from the profile and the headroom", |plan| {
        plan.reading = text::join(pages.iter().map(|key| format!("- {key}")), "\n");
        plan.add(directions);
    })
}

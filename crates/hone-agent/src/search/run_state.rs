//! Reading a [`RunState`] from the ledger, and announcing a round that begins.

use std::time::SystemTime;

use hone_core::Result;
use hone_ledger::Round;

use super::next_step::{Directions, RunState, TunerState};
use crate::active_run::ActiveRun;
use crate::event::{Event, RunProgress};
use crate::harness::Harness;
use crate::proposers::{Proposer, tuner};
use crate::research::expansion;
use crate::settings::{Agent, Budget};

/// The state of a run in the built-in loop.
pub fn in_loop(
    harness: &Harness,
    proposer: &Proposer,
    running: usize,
    has_cut_off_round: bool,
) -> Result<RunState> {
    let run = &harness.run;
    let is_tuner = matches!(proposer, Proposer::Tuner);
    let mut state = RunState {
        stop: harness.stop.ending(),
        closed_rounds: run.ledger().closed_rounds()?,
        max_rounds: run.settings.budget.rounds,
        attempts_left: run.attempts_left()?,
        running: running as u32,
        max_running: if is_tuner { 1 } else { run.parallel() },
        has_cut_off_round,
        has_device_changed: harness.evaluator.has_device_changed(),
        ..RunState::default()
    };
    // The rest is slower to read, and matters only if a round could begin.
    if !state.has_room() {
        return Ok(state);
    }
    if is_tuner {
        let plateau = run.settings.plateau;
        state.tuner = Some(TunerState {
            coverage: tuner::coverage(run)?,
            is_on_plateau: plateau.is_reached(&run.ledger().round_speedups(0, plateau.rounds)?),
        });
    } else if state.ending().is_none() {
        state.is_research_due = expansion::is_due(run)?;
        if running > 0 {
            state.directions = directions(harness)?;
        }
    }
    Ok(state)
}

fn directions(harness: &Harness) -> Result<Directions> {
    if harness.planner.next_direction()?.is_some() {
        return Ok(Directions::OneIsFree);
    }
    let open = harness.run.ledger().open_rounds()?;
    if open.iter().any(|round| round.direction.is_none()) {
        Ok(Directions::BeingSought)
    } else {
        Ok(Directions::AllTaken)
    }
}

/// The state of a run that is driven through the step API, between two rounds. Each step may be a
/// process of its own, so time counts from the run's start.
pub fn by_hand(harness: &Harness) -> Result<RunState> {
    let run = &harness.run;
    let caps = caps_by_hand(run);
    let started = humantime::parse_rfc3339(&run.ledger().record()?.started_at);
    let elapsed = started.unwrap_or_else(|_| SystemTime::now()).elapsed();
    let is_passed = |limit| elapsed.is_ok_and(|elapsed| elapsed >= limit);
    Ok(RunState {
        closed_rounds: run.ledger().closed_rounds()?,
        max_rounds: caps.rounds,
        attempts_left: run.attempts_left()?,
        is_overdue: caps.time.is_some_and(is_passed),
        has_device_changed: harness.evaluator.has_device_changed(),
        is_research_due: expansion::is_due(run)?,
        ..RunState::default()
    })
}

/// The caps that a run had for another proposer do not bind a person who takes it over. Only the one
/// on attempts binds everyone.
pub fn caps_by_hand(run: &ActiveRun) -> Budget {
    match run.settings.agent {
        Agent::Manual => run.settings.budget,
        _ => Budget::default(),
    }
}

pub fn announce(harness: &Harness, round: &Round, max_rounds: Option<u32>) -> Result<()> {
    let ledger = harness.run.ledger();
    let optimizations = ledger.optimizations()?;
    let speedups = optimizations.iter().map(|won| won.ratio.speedup);
    harness.run.emit(Event::Round {
        number: round.number,
        max_rounds,
        direction: round.direction.as_deref(),
        progress: RunProgress {
            speedup: speedups.reduce(|a, b| a * b),
            cost: ledger.settled_cost()?,
            deadline: harness.stop.time.deadline(),
        },
    });
    Ok(())
}

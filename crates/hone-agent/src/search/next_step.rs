//! The loop's one decision. The built-in loop, `hone next` and MCP all go by it.

use hone_ledger::Ending;

use crate::planning::lineage::MIN_ALIVE;
use crate::proposers::tuner::Coverage;

/// All that the decision depends on. The default is a new run with no caps.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunState {
    /// An interrupt, the time limit or a fault.
    pub stop: Option<Ending>,
    pub closed_rounds: u32,
    pub max_rounds: Option<u32>,
    pub attempts_left: Option<u32>,
    /// Whether a run that is driven by hand has passed its time limit.
    pub is_overdue: bool,
    /// How many rounds this process is carrying out now.
    pub running: u32,
    pub max_running: u32,
    /// Whether a round that an earlier command left open has yet to be resumed.
    pub has_cut_off_round: bool,
    pub has_device_changed: bool,
    /// Set if the proposer is the tuner, and between its rounds.
    pub tuner: Option<TunerState>,
    pub is_research_due: bool,
    pub directions: Directions,
}

#[derive(Clone, Copy, Debug)]
pub struct TunerState {
    pub coverage: Coverage,
    pub is_on_plateau: bool,
}

/// Whether the plan has work for one more round.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Directions {
    #[default]
    OneIsFree,
    /// Every direction is dead, or has a running round.
    AllTaken,
    /// As `AllTaken`, and a running round is already looking for new ones.
    BeingSought,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextStep {
    BeginRound,
    /// Go on with a round that was cut off.
    ResumeRound,
    /// Wait for a running round to end.
    Wait,
    /// Time the rivals and the best again, on the new device.
    Remeasure,
    Research,
    End(Ending),
}

pub fn next_step(state: &RunState) -> NextStep {
    // Remeasuring and research change what a round is told, so they need the run to themselves.
    let when_idle = |step| {
        if state.running == 0 {
            step
        } else {
            NextStep::Wait
        }
    };
    if let Some(ending) = state.ending() {
        NextStep::End(ending)
    } else if !state.has_room() {
        NextStep::Wait
    } else if state.has_cut_off_round {
        NextStep::ResumeRound
    } else if state.has_device_changed {
        when_idle(NextStep::Remeasure)
    } else if state.is_research_due {
        when_idle(NextStep::Research)
    } else {
        match state.directions {
            Directions::OneIsFree => NextStep::BeginRound,
            // With more room than directions, one round at a time looks for further ones.
            Directions::AllTaken if state.running as usize >= MIN_ALIVE => NextStep::BeginRound,
            Directions::AllTaken | Directions::BeingSought => when_idle(NextStep::BeginRound),
        }
    }
}

impl RunState {
    /// Why no round should begin or be resumed, if that is so.
    pub fn ending(&self) -> Option<Ending> {
        let rounds = self.closed_rounds.saturating_add(self.running);
        let has_tried_all = self.tuner.is_some_and(|it| it.coverage == Coverage::All);
        // A plateau on another kind of device says nothing of this one.
        let has_stalled =
            |tuner: TunerState| tuner.is_on_plateau && tuner.coverage != Coverage::None;
        if self.stop.is_some() {
            self.stop
        } else if has_tried_all && !self.has_cut_off_round {
            Some(Ending::Exhausted)
        } else if self.attempts_left == Some(0) {
            Some(Ending::Attempts)
        } else if self.max_rounds.is_some_and(|max| rounds >= max) {
            Some(Ending::Rounds)
        } else if self.is_overdue {
            Some(Ending::Time)
        } else if self.tuner.is_some_and(has_stalled) {
            Some(Ending::Plateau)
        } else {
            None
        }
    }

    /// The first round runs alone: it writes the plan, and fills the prompt cache for the others.
    pub fn has_room(&self) -> bool {
        self.running == 0 || (self.closed_rounds > 0 && self.running < self.max_running)
    }
}

#[cfg(test)]
mod tests {
    use super::NextStep::*;
    use super::*;

    /// The next step of a run with five closed rounds and room for four at once, after `change`.
    fn step_if(change: impl FnOnce(&mut RunState)) -> NextStep {
        let mut state = RunState {
            closed_rounds: 5,
            max_running: 4,
            ..RunState::default()
        };
        change(&mut state);
        next_step(&state)
    }

    fn tuner(coverage: Coverage, is_on_plateau: bool) -> Option<TunerState> {
        Some(TunerState {
            coverage,
            is_on_plateau,
        })
    }

    #[test]
    fn rounds_begin_until_the_room_is_full_but_the_first_runs_alone() {
        assert_eq!(step_if(|run| run.running = 3), BeginRound);
        assert_eq!(step_if(|run| run.running = 4), Wait);
        assert_eq!(step_if(|run| run.closed_rounds = 0), BeginRound);
        let beside_the_first = step_if(|run| {
            run.closed_rounds = 0;
            run.running = 1;
        });
        assert_eq!(beside_the_first, Wait);
    }

    #[test]
    fn running_rounds_count_against_the_cap() {
        let with_running = |running| {
            step_if(|run| {
                run.max_rounds = Some(7);
                run.running = running;
            })
        };
        assert_eq!(with_running(1), BeginRound);
        assert_eq!(with_running(2), End(Ending::Rounds));
    }

    #[test]
    fn no_round_begins_or_resumes_once_the_attempts_are_used_up() {
        assert_eq!(step_if(|run| run.attempts_left = Some(1)), BeginRound);
        let with_none_left = step_if(|run| {
            run.attempts_left = Some(0);
            run.has_cut_off_round = true;
        });
        assert_eq!(with_none_left, End(Ending::Attempts));
    }

    #[test]
    fn a_stop_is_named_before_the_cap_on_rounds_and_that_before_being_overdue() {
        let at_the_cap = |stop| {
            step_if(|run| {
                run.max_rounds = Some(5);
                run.is_overdue = true;
                run.stop = stop;
            })
        };
        let interrupted = Ending::Interrupted;
        assert_eq!(at_the_cap(Some(interrupted)), End(interrupted));
        assert_eq!(at_the_cap(None), End(Ending::Rounds));
        assert_eq!(step_if(|run| run.is_overdue = true), End(Ending::Time));
    }

    #[test]
    fn a_cut_off_round_goes_first_then_a_new_device_and_then_research() {
        let mut state = RunState {
            has_cut_off_round: true,
            has_device_changed: true,
            is_research_due: true,
            ..RunState::default()
        };
        assert_eq!(next_step(&state), ResumeRound);
        state.has_cut_off_round = false;
        assert_eq!(next_step(&state), Remeasure);
        state.has_device_changed = false;
        assert_eq!(next_step(&state), Research);
    }

    #[test]
    fn research_and_remeasuring_wait_for_running_rounds() {
        let research = step_if(|run| {
            run.running = 1;
            run.is_research_due = true;
        });
        let remeasuring = step_if(|run| {
            run.running = 1;
            run.has_device_changed = true;
        });
        assert_eq!([research, remeasuring], [Wait, Wait]);
    }

    #[test]
    fn only_one_round_at_a_time_looks_for_new_directions() {
        let step = |directions, running| {
            step_if(|run| {
                run.directions = directions;
                run.running = running;
            })
        };
        assert_eq!(step(Directions::AllTaken, 0), BeginRound);
        assert_eq!(step(Directions::AllTaken, 2), Wait);
        assert_eq!(step(Directions::AllTaken, 3), BeginRound);
        assert_eq!(step(Directions::BeingSought, 3), Wait);
    }

    #[test]
    fn the_tuner_stops_when_it_has_tried_everything_or_stalls_on_this_device() {
        let step =
            |coverage, is_on_plateau| step_if(|run| run.tuner = tuner(coverage, is_on_plateau));
        assert_eq!(step(Coverage::All, true), End(Ending::Exhausted));
        assert_eq!(step(Coverage::Some, true), End(Ending::Plateau));
        assert_eq!(step(Coverage::Some, false), BeginRound);
        assert_eq!(step(Coverage::None, true), BeginRound);
    }

    #[test]
    fn the_tuner_finishes_a_cut_off_round_even_with_nothing_left_to_try() {
        let step = step_if(|run| {
            run.tuner = tuner(Coverage::All, false);
            run.has_cut_off_round = true;
        });
        assert_eq!(step, ResumeRound);
    }
}

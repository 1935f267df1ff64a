//! What each task of a folder may spend of the caps on dollars and tokens.

use std::cell::Cell;
use std::rc::Rc;

use hone_agent::Budget;
use hone_core::{Task, text};
use hone_ledger::Cost;
use hone_remote::Placement;

use crate::commands::allotment::Portion;
use crate::output;

/// One device or allocation, on which tasks run one after another.
pub struct Lane {
    pub placement: Placement,
    pub(super) lanes: usize,
    /// What the present task may use of what is left.
    pub(super) portion: Portion,
    /// What the tasks that have ended spent, and all that those still running may spend. The lanes
    /// share it.
    pub(super) committed: Rc<Cell<Spend>>,
    /// The present task's part of that.
    pub(super) share: Cell<Spend>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Spend {
    usd: f64,
    tokens: u64,
}

impl Lane {
    pub fn only(placement: Placement) -> Self {
        Self {
            placement,
            lanes: 1,
            portion: Portion::WHOLE,
            committed: Rc::default(),
            share: Cell::default(),
        }
    }

    /// Reserves the present task's portion of what is left of the caps.
    pub fn take_share(&self, budget: Budget) -> Budget {
        let committed = self.committed.get();
        let Portion { divisor, time } = self.portion;
        let usd = budget
            .usd
            .map(|cap| (cap - committed.usd).max(0.0) / divisor);
        let tokens = budget
            .tokens
            .map(|cap| (cap.saturating_sub(committed.tokens) as f64 / divisor) as u64);
        self.commit(Spend {
            usd: usd.unwrap_or(0.0),
            tokens: tokens.unwrap_or(0),
        });
        Budget {
            usd,
            tokens,
            time: time.or(budget.time),
            ..budget
        }
    }

    /// Leaves what the present task has not spent to those that follow.
    pub(super) fn settle(&self, cost: Option<Cost>) {
        self.commit(cost.map_or_else(Spend::default, |cost| Spend {
            usd: cost.usd.unwrap_or(self.share.get().usd),
            tokens: cost.input_tokens + cost.output_tokens,
        }));
        self.share.take();
    }

    /// A run that has only paused may yet spend all of its share.
    pub(super) fn keep_share(&self) {
        self.share.take();
    }

    fn commit(&self, share: Spend) {
        let before = self.share.replace(share);
        self.committed.update(|all| Spend {
            usd: all.usd - before.usd + share.usd,
            tokens: all.tokens - before.tokens + share.tokens,
        });
    }

    /// The prefix that tells this lane's lines of progress from the others'.
    pub fn label(&self, task: &Task) -> String {
        if self.lanes > 1 {
            format!("[{}] ", output::sanitized(&text::gist(&task.name, 24)))
        } else {
            String::new()
        }
    }
}

/// A run's caps on dollars and tokens count what it has `spent` before it is resumed.
pub fn on_top_of(spent: Cost, more: Budget) -> Budget {
    let tokens = spent.input_tokens + spent.output_tokens;
    Budget {
        usd: more.usd.map(|usd| usd + spent.usd.unwrap_or(0.0)),
        tokens: more.tokens.map(|more| more.saturating_add(tokens)),
        ..more
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_pause_are_never_promised_more_than_the_cap_together() {
        let caps = Budget {
            usd: Some(30.0),
            ..Budget::default()
        };
        let mut lane = Lane::only(Placement::default());
        let shares = [3.0, 2.0, 1.0].map(|tasks_left| {
            lane.portion.divisor = tasks_left;
            let share = lane.take_share(caps);
            lane.keep_share();
            share.usd
        });
        assert_eq!(shares, [Some(10.0); 3]);
    }

    #[test]
    fn a_resumed_run_gets_what_is_left_and_no_more() {
        let caps = Budget {
            usd: Some(20.0),
            tokens: Some(1000),
            ..Budget::default()
        };
        let mut lane = Lane::only(Placement::default());
        lane.portion.divisor = 4.0;
        assert_eq!(lane.take_share(caps).usd, Some(5.0));
        let spent = Cost {
            usd: Some(3.0),
            input_tokens: 100,
            ..Cost::default()
        };
        lane.settle(Some(spent));
        lane.portion = Portion::WHOLE;
        let rest = lane.take_share(caps);
        assert_eq!(rest.usd, Some(17.0));
        let resumed = on_top_of(spent, rest);
        assert_eq!((resumed.usd, resumed.tokens), (Some(20.0), Some(1000)));
    }
}

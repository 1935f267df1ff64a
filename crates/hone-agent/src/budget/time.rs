//! The cap on a run's time. New work stops early, so that the run can measure its result in time.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub trait Clock {
    fn now(&self) -> Instant;
}

pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }
}

/// The work that is left when a run stops starting new rounds.
#[derive(Clone, Copy)]
pub struct ClosingWork {
    pub open_rounds: u32,
    pub devices: u32,
    /// A task with several workloads may end with a dispatcher, which is one more attempt.
    pub has_dispatcher: bool,
}

pub struct TimeBudget<C = SystemClock> {
    clock: C,
    started: Instant,
    limit: Option<Duration>,
    longest_verdict: Cell<Duration>,
    longest_promotion: Cell<Duration>,
}

impl<C: Clock> TimeBudget<C> {
    /// The time counts from now.
    pub fn start(limit: Option<Duration>, clock: C) -> Self {
        Self {
            started: clock.now(),
            clock,
            limit,
            longest_verdict: Cell::default(),
            longest_promotion: Cell::default(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.clock.now() - self.started
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.limit?)
    }

    pub fn record_verdict(&self, took: Duration) {
        self.longest_verdict.update(|longest| longest.max(took));
    }

    pub fn record_promotion(&self, took: Duration) {
        self.longest_promotion.update(|longest| longest.max(took));
    }

    /// The time until the deadline, if there is one.
    pub fn left(&self) -> Option<Duration> {
        Some(self.limit?.saturating_sub(self.elapsed()))
    }

    /// The time in which new work may still begin. The rest, at most half of the limit, is kept
    /// for the open rounds' attempts, one promotion, a dispatcher and the final races.
    pub fn left_for_new_work(&self, closing: ClosingWork) -> Option<Duration> {
        let verdict = self.longest_verdict.get();
        let promotion = self.longest_promotion.get();
        let waves = closing.open_rounds.div_ceil(closing.devices.max(1));
        let mut reserve = verdict * (waves + 1) + promotion * 2;
        if closing.has_dispatcher {
            reserve += verdict + promotion;
        }
        Some(self.left()?.saturating_sub(reserve.min(self.limit? / 2)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Clock for &Cell<Instant> {
        fn now(&self) -> Instant {
            self.get()
        }
    }

    const ALONE: ClosingWork = ClosingWork {
        open_rounds: 1,
        devices: 1,
        has_dispatcher: false,
    };

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    #[test]
    fn new_work_stops_in_time_for_the_slowest_verdict_and_promotion_seen() {
        let clock = Cell::new(Instant::now());
        let budget = TimeBudget::start(Some(seconds(100)), &clock);
        budget.record_verdict(seconds(3));
        budget.record_verdict(seconds(1));
        budget.record_promotion(seconds(5));
        assert_eq!(budget.left_for_new_work(ALONE), Some(seconds(84)));

        clock.update(|now| now + seconds(90));
        assert_eq!(budget.left_for_new_work(ALONE), Some(Duration::ZERO));
        assert_eq!(budget.left(), Some(seconds(10)));
    }

    #[test]
    fn rounds_that_share_a_device_and_a_dispatcher_each_need_more_time() {
        let clock = Cell::new(Instant::now());
        let budget = TimeBudget::start(Some(seconds(100)), &clock);
        budget.record_verdict(seconds(3));
        budget.record_promotion(seconds(5));
        let closing = ClosingWork {
            open_rounds: 3,
            devices: 2,
            has_dispatcher: true,
        };
        assert_eq!(budget.left_for_new_work(closing), Some(seconds(73)));
    }

    #[test]
    fn at_most_half_of_the_limit_is_kept_back() {
        let clock = Cell::new(Instant::now());
        let budget = TimeBudget::start(Some(seconds(10)), &clock);
        budget.record_verdict(seconds(60));
        assert_eq!(budget.left_for_new_work(ALONE), Some(seconds(5)));
    }

    #[test]
    fn a_run_without_a_limit_is_never_late() {
        let budget = TimeBudget::start(None, SystemClock);
        assert_eq!(budget.left_for_new_work(ALONE), None);
    }
}

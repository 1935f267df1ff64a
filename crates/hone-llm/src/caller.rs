//! What a model client needs from whoever asks the question.

use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Duration;

use hone_core::{CallState, Cost, Result};
use serde::Serialize;

use crate::budget::Demand;

/// Pays for the calls that one question takes, keeps the record of them, and says when to stop.
#[expect(async_fn_in_trait, reason = "calls are made on one thread")]
pub trait Caller {
    /// Why no more calls are to be made.
    type Stop: Display;
    type Reservation: Reservation;

    /// Waits until [`SpendingBudget::admit`](crate::SpendingBudget::admit) grants `demand`, and
    /// records the call at its worst case. The call is sent as soon as this returns.
    async fn reserve(&self, demand: Demand) -> Result<ControlFlow<Self::Stop, Self::Reservation>>;

    /// Waits for `work`, unless it is time to stop first.
    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Self::Stop>;

    /// Tells the user of something that does not end the question, such as a retry.
    fn note(&self, note: String);

    /// Waits before a retry. If it is time to stop, the next reservation says so.
    async fn sleep(&self, duration: Duration) {
        let _ = self.unless_stopped(tokio::time::sleep(duration)).await;
    }
}

/// Permission to make one call, which counts at its worst case until it is closed.
pub trait Reservation {
    /// The longest reply that may be asked for.
    fn max_output(&self) -> u64;

    /// Records how the call ended. For an answered call, `reply` is a [`Reply`](crate::Reply).
    fn close(self, state: CallState, cost: Cost, reply: &impl Serialize) -> Result<()>;
}

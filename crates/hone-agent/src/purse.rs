//! Keeping within the caps on dollars and tokens. A call's worst case is set aside before it is
//! made.

use std::cell::Cell;

use hone_core::Result;
use hone_ledger::{Call, CallPurpose, CallState, Cost};
use serde::Serialize;
use tokio::sync::Notify;

use crate::model::Usage;
use crate::{Ending, Price, Session};

/// A shorter reply could not hold a kernel, and would only spend what is left.
const MIN_USEFUL_TOKENS: u64 = 2048;

#[derive(Default)]
pub struct Purse {
    in_flight: Cell<usize>,
    landed: Notify,
}

/// The tokens that one call may take.
#[derive(Clone, Copy)]
pub struct Demand {
    /// What no limit on the reply holds down: the prompt, and any reasoning that the server counts
    /// apart.
    pub fixed: Usage,
    pub max_output: u64,
    /// A shorter reply is known to be of no use.
    pub min_output: u64,
}

impl Demand {
    pub fn with_output(self, output: u64) -> Usage {
        Usage {
            output: self.fixed.output + output,
            ..self.fixed
        }
    }
}

/// Leave to make one call, which stands in the ledger at its worst case until it is closed.
pub struct Grant<'s, 'a> {
    session: &'s Session<'a>,
    call: u32,
    /// The longest reply that may be asked for.
    pub output: u64,
    pub worst: Cost,
}

impl<'a> Session<'a> {
    /// What is left of the caps on dollars and on tokens, calls in flight counted at their worst.
    pub(crate) fn left(&self) -> Result<(Option<f64>, Option<u64>)> {
        let (budget, spent) = (self.settings.budget, self.run.ledger().cost()?);
        let usd = budget
            .usd
            .map(|cap| Ok::<_, hone_core::Error>(cap - self.run.ledger().known_usd()?))
            .transpose()?;
        Ok((
            usd,
            budget
                .tokens
                .map(|cap| cap.saturating_sub(spent.input_tokens + spent.output_tokens)),
        ))
    }

    /// Where the whole `demand` does not fit, calls in flight are waited for, since
    /// they seldom cost their worst, and then the reply is cut to fit.
    pub(crate) async fn reserve(
        &self,
        call: &Call<'_>,
        price: Option<Price>,
        demand: Demand,
    ) -> Result<Result<Grant<'_, 'a>, Ending>> {
        loop {
            // Nothing is spent on kernels that could not be judged.
            let _ = self.unless_stopped(self.judge.until_unpaused()).await;
            if let Some(ending) = self.must_stop() {
                return Ok(Err(ending));
            }
            let (usd, tokens) = self.left()?;
            // What a proposer writes must leave enough to review it.
            let reviewer = self
                .settings
                .reviewer
                .as_ref()
                .filter(|_| call.purpose == CallPurpose::Proposal);
            let review = Usage {
                output: MIN_USEFUL_TOKENS,
                ..demand.fixed
            };
            let kept = reviewer
                .map(|reviewer| review.cost(reviewer.call_price()))
                .unwrap_or_default();
            let by_usd = usd.zip(price).map_or(u64::MAX, |(usd, price)| {
                price.affordable_output(usd - kept.usd.unwrap_or(0.0), demand.fixed)
            });
            let taken =
                demand.fixed.input() + demand.fixed.output + kept.input_tokens + kept.output_tokens;
            let by_tokens = tokens.map_or(u64::MAX, |left| left.saturating_sub(taken));
            let output = demand.max_output.min(by_usd).min(by_tokens);
            if output < demand.max_output && self.purse.in_flight.get() > 0 {
                // If the run must stop, the top of the loop says so.
                let _ = self.unless_stopped(self.purse.landed.notified()).await;
            } else if output
                < MIN_USEFUL_TOKENS
                    .max(demand.min_output)
                    .min(demand.max_output)
            {
                return Ok(Err(if by_usd < by_tokens {
                    Ending::Budget
                } else {
                    Ending::Tokens
                }));
            } else {
                return self
                    .grant(call, output, demand.with_output(output).cost(price))
                    .map(Ok);
            }
        }
    }

    pub(crate) fn grant(&self, call: &Call, output: u64, worst: Cost) -> Result<Grant<'_, 'a>> {
        let call = self.run.open_call(call, worst)?;
        self.purse.in_flight.update(|calls| calls + 1);
        Ok(Grant {
            session: self,
            call,
            output,
            worst,
        })
    }
}

impl Grant<'_, '_> {
    pub fn close(self, state: CallState, cost: Cost, reply: &impl Serialize) -> Result<()> {
        self.session.run.close_call(self.call, state, cost, reply)
    }
}

impl Drop for Grant<'_, '_> {
    fn drop(&mut self) {
        self.session.purse.in_flight.update(|calls| calls - 1);
        self.session.purse.landed.notify_waiters();
    }
}

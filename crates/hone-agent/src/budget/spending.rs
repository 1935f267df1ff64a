//! The caps on dollars and tokens. A call stands in the ledger at its worst case from before it is
//! sent until it is closed, so no crash or overlap can pass a cap.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;

use hone_core::{CallState, Cost, Error, Result};
use hone_ledger::{Call, CallPurpose, Ending};
use hone_llm::{
    Admission, Answer, Caller, Cap, Demand, ModelClient, ModelSettings, Question, Reply,
    Reservation, SpendingBudget, unknown_price, user_message,
};
use serde::Serialize;
use tokio::sync::Notify;

use super::stop::StopSignal;
use crate::active_run::ActiveRun;
use crate::settings::Budget;

/// Enough for a reader's short note, and the thinking before it.
const MAX_NOTE_TOKENS: u32 = 4000;

/// A client for `model`, unless the user's cap in dollars could not be kept with it.
pub fn client_within(budget: Budget, model: &ModelSettings) -> Result<ModelClient> {
    let client = ModelClient::new(model)?;
    if budget.usd.is_some() && !budget.is_default_usd && model.price.is_none() {
        return Err(unknown_price(&model.name));
    }
    Ok(client)
}

/// Makes a run's model calls, within its caps and on its record.
pub struct Spending {
    run: Rc<ActiveRun>,
    stop: Rc<StopSignal>,
    calls_in_flight: Cell<usize>,
    call_ended: Notify,
}

/// One question with no tools, such as a review.
pub struct Consultation<'a> {
    pub purpose: CallPurpose,
    pub round: Option<u32>,
    /// Identifies the question, so that a resumed run does not pay for it again.
    pub about: &'a str,
    pub instructions: &'a str,
    pub question: &'a str,
}

pub enum TextAnswer {
    Reply(String),
    Stopped(Ending),
    /// There is no answer to this question, though another may get one.
    Refused(Error),
}

impl Spending {
    pub fn new(run: Rc<ActiveRun>, stop: Rc<StopSignal>) -> Self {
        Self {
            run,
            stop,
            calls_in_flight: Cell::new(0),
            call_ended: Notify::new(),
        }
    }

    pub fn left(&self) -> Result<SpendingBudget> {
        let caps = self.run.settings.budget;
        let ledger = self.run.ledger();
        let tokens_used = ledger.cost()?.tokens();
        let usd = match caps.usd {
            Some(cap) => Some(cap - ledger.known_usd()?),
            None => None,
        };
        Ok(SpendingBudget {
            usd,
            tokens: caps.tokens.map(|cap| cap.saturating_sub(tokens_used)),
            calls_in_flight: self.calls_in_flight.get(),
        })
    }

    /// Records a call at its worst case. The caller has checked that this fits.
    pub fn open_call(&self, call: &Call, max_output: u64, worst: Cost) -> Result<OpenCall<'_>> {
        let row = self.run.store.open_call(call, worst)?;
        self.calls_in_flight.update(|calls| calls + 1);
        Ok(OpenCall {
            spending: self,
            row,
            max_output,
            worst,
        })
    }

    /// Asks `question`, and records each try as `call`.
    pub async fn ask(
        &self,
        client: &ModelClient,
        call: Call<'_>,
        question: &Question<'_>,
    ) -> Result<Answer<Ending>> {
        let caller = RecordedCaller {
            spending: self,
            call,
        };
        client.ask(&caller, question).await
    }

    /// Asks one question, unless the ledger has its answer.
    pub async fn consult(
        &self,
        client: &ModelClient,
        asked: Consultation<'_>,
    ) -> Result<TextAnswer> {
        if let Some(stored) = self.run.ledger().reply_about(asked.about)?
            && let Ok(reply) = serde_json::from_value::<Reply>(stored)
        {
            return Ok(TextAnswer::Reply(reply.text));
        }
        let model = client.settings();
        let mut max_tokens = model.max_tokens;
        if asked.purpose == CallPurpose::Reading {
            max_tokens = max_tokens.min(MAX_NOTE_TOKENS);
        }
        let messages = [user_message(asked.question)];
        let call = Call {
            round: asked.round,
            purpose: asked.purpose,
            about: Some(asked.about),
            model: &model.name,
            instructions: Some(asked.instructions),
            sent: &messages,
        };
        let question = Question {
            instructions: asked.instructions,
            messages: &messages,
            tools: &[],
            max_tokens,
            tokens_written: 0,
        };
        Ok(match self.ask(client, call, &question).await? {
            Answer::Reply(reply) => TextAnswer::Reply(reply.text),
            Answer::Stopped(ending) => TextAnswer::Stopped(ending),
            Answer::Rejected(_, error) | Answer::Unanswered(error) => TextAnswer::Refused(error),
        })
    }
}

/// The run's side of one question.
struct RecordedCaller<'s, 'c> {
    spending: &'s Spending,
    call: Call<'c>,
}

impl<'s> Caller for RecordedCaller<'s, '_> {
    type Stop = Ending;
    type Reservation = OpenCall<'s>;

    async fn reserve(&self, demand: Demand) -> Result<ControlFlow<Ending, OpenCall<'s>>> {
        let spending = self.spending;
        let Spending { run, stop, .. } = spending;
        // A proposal must leave enough to pay for its review.
        let is_proposal = self.call.purpose == CallPurpose::Proposal;
        let reviewer = run.settings.reviewer.as_ref().filter(|_| is_proposal);
        loop {
            // Nothing is spent on kernels while no device could judge them.
            let _ = stop.unless_stopped(run.judge.until_unpaused()).await;
            if let Some(ending) = stop.ending() {
                return Ok(ControlFlow::Break(ending));
            }
            match spending.left()?.admit(demand, reviewer) {
                Admission::Granted { max_output, worst } => {
                    let open = spending.open_call(&self.call, max_output, worst)?;
                    return Ok(ControlFlow::Continue(open));
                }
                Admission::Exhausted(Cap::Usd) => return Ok(ControlFlow::Break(Ending::Budget)),
                Admission::Exhausted(Cap::Tokens) => return Ok(ControlFlow::Break(Ending::Tokens)),
                // If the run must stop meanwhile, the top of the loop says so.
                Admission::Wait => _ = stop.unless_stopped(spending.call_ended.notified()).await,
            }
        }
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Ending> {
        self.spending.stop.unless_stopped(work).await
    }

    fn note(&self, note: String) {
        self.spending.run.note(note);
    }
}

/// A call that counts at its worst case until it is closed.
pub struct OpenCall<'s> {
    spending: &'s Spending,
    row: u32,
    max_output: u64,
    pub worst: Cost,
}

impl Reservation for OpenCall<'_> {
    fn max_output(&self) -> u64 {
        self.max_output
    }

    fn close(self, state: CallState, cost: Cost, reply: &impl Serialize) -> Result<()> {
        let store = &self.spending.run.store;
        store.close_call(self.row, state, cost, reply)
    }
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.spending.calls_in_flight.update(|calls| calls - 1);
        self.spending.call_ended.notify_waiters();
    }
}

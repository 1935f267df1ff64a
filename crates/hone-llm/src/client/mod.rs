//! Asking a model a question: within the budget, with retries, and with every call recorded.

#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::Duration;

use hone_core::{CallState, Error, Result, secrets, text};
use serde_json::{Value, json};

use crate::budget::Demand;
use crate::caller::{Caller, Reservation};
use crate::conversation::{Question, Reply};
use crate::failure::{CallFailure, FailureCause};
use crate::output_limit::OutputLimit;
use crate::settings::ModelSettings;
use crate::transport::Transport;
use crate::usage::Usage;

const MAX_BACKOFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// A server that has never answered is more likely misnamed than down.
const MAX_RETRIES_TO_CONNECT: u32 = 2;
/// What a server may add to a prompt, to explain tools.
const HIDDEN_PROMPT_TOKENS: u64 = 1000;
const REFUSAL_HINT: &str =
    "try another `--model`, or reword the task's description and your guidance";

/// What came of a question. An error that no other question would escape is an `Err` instead.
#[derive(Debug)]
pub enum Answer<Stop> {
    Reply(Reply),
    /// The caller said to stop.
    Stopped(Stop),
    /// The server would not take the request, though it may take a shorter one.
    Rejected(FailureCause, Error),
    /// The model refused, or thought until the highest limit. Asking again would only cost as much
    /// again.
    Unanswered(Error),
}

/// One model at one server, and what earlier calls have shown about them.
pub struct ModelClient {
    transport: Transport,
    limit: OutputLimit,
    has_answered: Cell<bool>,
    /// The most output that this server has billed outside the limit on a reply.
    output_beyond_limit: Cell<u64>,
    has_miscounted: Cell<bool>,
    last_error: RefCell<Option<Error>>,
}

/// One try at a question.
struct SentCall<'a> {
    question: &'a Question<'a>,
    body: Value,
    prompt_bytes: u64,
    /// The limit on the reply that was wanted.
    limit: u64,
    /// The limit that the budget allowed.
    granted: u64,
    worst: Usage,
}

/// What follows one try.
enum AfterCall<Stop> {
    Done(Answer<Stop>),
    /// The reply was cut off while the model thought, and needs a higher limit.
    RaiseLimit,
    /// The request has been changed to suit the server.
    Resend,
    /// The same request may succeed later.
    Retry {
        error: Error,
        retry_after: Option<Duration>,
        max_retries: u32,
    },
}

impl ModelClient {
    pub fn new(model: &ModelSettings) -> Result<Self> {
        Ok(Self {
            transport: Transport::new(model)?,
            limit: OutputLimit::new(model),
            has_answered: Cell::new(false),
            output_beyond_limit: Cell::new(0),
            has_miscounted: Cell::new(false),
            last_error: RefCell::default(),
        })
    }

    pub fn settings(&self) -> &ModelSettings {
        &self.transport.model
    }

    /// What was wrong with the last call, if anything. A reply that was cut off or empty counts.
    pub fn last_error(&self) -> Option<Error> {
        self.last_error.borrow().clone()
    }

    pub async fn ask<C: Caller>(
        &self,
        caller: &C,
        question: &Question<'_>,
    ) -> Result<Answer<C::Stop>> {
        let prompt_bytes = self.transport.body(question, 0).to_string().len() as u64;
        let mut retries = 0;
        // The limit at which a reply to this question was last cut off.
        let mut cut_off_at = 0;
        loop {
            let limit = self.limit.get(question.max_tokens);
            if limit <= cut_off_at {
                return Ok(Answer::Unanswered(self.cut_off(cut_off_at)));
            }
            let demand = Demand {
                price: self.settings().call_price(),
                fixed: Usage {
                    // A token is at least a byte, and a cache write is the dearest kind of input.
                    cache_writes: prompt_bytes + question.tokens_written + HIDDEN_PROMPT_TOKENS,
                    output: self.output_beyond_limit.get(),
                    ..Usage::default()
                },
                max_output: limit,
                min_output: 2 * cut_off_at,
            };
            let reservation = match caller.reserve(demand).await? {
                ControlFlow::Continue(reservation) => reservation,
                ControlFlow::Break(stop) => return Ok(Answer::Stopped(stop)),
            };
            let granted = reservation.max_output();
            let call = SentCall {
                question,
                body: self.transport.body(question, granted),
                prompt_bytes,
                limit,
                granted,
                worst: demand.with_output(granted),
            };
            let next = match caller.unless_stopped(self.transport.send(&call.body)).await {
                Ok(Ok(reply)) => self.after_reply(caller, &call, reservation, reply)?,
                Ok(Err(failure)) => self.after_failure(&call, reservation, &failure)?,
                Err(stop) => self.after_stop::<C>(&call, reservation, stop)?,
            };
            match next {
                AfterCall::Done(answer) => return Ok(answer),
                AfterCall::RaiseLimit => cut_off_at = granted,
                AfterCall::Resend => {}
                AfterCall::Retry {
                    error, max_retries, ..
                } if retries >= max_retries => {
                    let tries = text::count(retries as usize + 1, "time");
                    return Err(error.at(format!("{} failed {tries}", self.transport.endpoint)));
                }
                AfterCall::Retry {
                    error, retry_after, ..
                } => {
                    let wait = retry_after
                        .unwrap_or_else(|| backoff(retries))
                        .min(MAX_RETRY_AFTER);
                    let shown = text::duration(wait.as_secs_f64().max(1e-3));
                    caller.note(format!("{error}; trying again in {shown}"));
                    caller.sleep(wait).await;
                    retries += 1;
                }
            }
        }
    }

    /// Asks with no budget, no record and no retries.
    pub(crate) async fn ask_once(&self, question: &Question<'_>) -> Result<Reply> {
        let limit = question.max_tokens.into();
        loop {
            let body = self.transport.body(question, limit);
            match self.transport.send(&body).await {
                Ok(reply) => return self.check_reply(&reply, limit).and(Ok(reply)),
                Err(CallFailure::Reported(error)) if self.transport.adapt(&error, &body) => {}
                Err(failure) => return Err(self.explain(&failure)),
            }
        }
    }

    fn after_reply<C: Caller>(
        &self,
        caller: &C,
        call: &SentCall,
        reservation: C::Reservation,
        reply: Reply,
    ) -> Result<AfterCall<C::Stop>> {
        self.has_answered.set(true);
        let billed = match reply.usage {
            Some(usage) => usage.or_worst(call.worst, call.prompt_bytes, reply.min_bytes()),
            None => call.worst,
        };
        if reply.usage != Some(billed) && !self.has_miscounted.replace(true) {
            caller.note(format!(
                "the server did not count the tokens of {}, so the worst case is charged",
                self.settings().name
            ));
        }
        let beyond_limit = billed
            .output
            .saturating_sub(call.granted)
            .max(reply.separate_reasoning);
        self.output_beyond_limit
            .update(|known| known.max(beyond_limit));

        // An answered call is replayed when a run resumes, so a useless one must not count as such.
        let is_useless = reply.refusal.is_some() || (reply.truncated && !reply.has_answer());
        let state = if is_useless {
            CallState::Lost
        } else {
            CallState::Answered
        };
        reservation.close(state, billed.cost(self.settings().call_price()), &reply)?;

        if reply.truncated && call.granted == call.limit {
            self.limit.raise_above(call.limit);
        }
        let error = self.check_reply(&reply, call.granted).err();
        self.last_error.replace(error.clone());
        Ok(match error {
            Some(error) if reply.refusal.is_some() => AfterCall::Done(Answer::Unanswered(error)),
            Some(error) if is_useless => {
                caller.note(error.message);
                AfterCall::RaiseLimit
            }
            _ => AfterCall::Done(Answer::Reply(reply)),
        })
    }

    fn after_failure<Stop>(
        &self,
        call: &SentCall,
        reservation: impl Reservation,
        failure: &CallFailure,
    ) -> Result<AfterCall<Stop>> {
        let billed = call.billed_for(failure);
        let state = if billed.is_some() {
            CallState::Lost
        } else {
            CallState::Refused
        };
        let cost = billed
            .unwrap_or_default()
            .cost(self.settings().call_price());
        reservation.close(
            state,
            cost,
            &json!({ "error": secrets::hidden(failure.message()) }),
        )?;
        let error = self.explain(failure);
        self.last_error.replace(Some(error.clone()));

        let mut max_retries = self.settings().retries;
        let CallFailure::Reported(reported) = failure else {
            if matches!(failure, CallFailure::Unreached(_)) && !self.has_answered.get() {
                max_retries = max_retries.min(MAX_RETRIES_TO_CONNECT);
            }
            return Ok(AfterCall::Retry {
                error,
                retry_after: None,
                max_retries,
            });
        };
        if self.transport.adapt(reported, &call.body) {
            return Ok(AfterCall::Resend);
        }
        if reported.should_retry {
            return Ok(AfterCall::Retry {
                error,
                retry_after: reported.retry_after,
                max_retries,
            });
        }
        match reported.cause {
            FailureCause::BadRequest | FailureCause::ContextLength => {
                let was_raised = call.limit > call.question.max_tokens.into();
                if was_raised {
                    self.limit.lower_below(call.limit);
                    return Ok(AfterCall::Resend);
                }
                Ok(AfterCall::Done(Answer::Rejected(reported.cause, error)))
            }
            FailureCause::ContentPolicy => Ok(AfterCall::Done(Answer::Unanswered(error))),
            FailureCause::Transient
            | FailureCause::Credit
            | FailureCause::Key
            | FailureCause::NotFound => Err(error),
        }
    }

    fn after_stop<C: Caller>(
        &self,
        call: &SentCall,
        reservation: C::Reservation,
        stop: C::Stop,
    ) -> Result<AfterCall<C::Stop>> {
        let cost = call.worst.cost(self.settings().call_price());
        reservation.close(CallState::Lost, cost, &json!({ "error": stop.to_string() }))?;
        if !self.has_answered.get() {
            let error =
                Error::machine(format!("{} had not answered by then", self.settings().name))
                    .hint("check the server, or give more `--time`");
            self.last_error.borrow_mut().get_or_insert(error);
        }
        Ok(AfterCall::Done(Answer::Stopped(stop)))
    }

    /// Fails for a reply that the server counts as a success, but is refused, cut off or empty.
    fn check_reply(&self, reply: &Reply, limit: u64) -> Result<()> {
        let name = &self.settings().name;
        if let Some(reason) = &reply.refusal {
            let reason = text::gist(reason, 400);
            return Err(
                Error::machine(format!("{name} would not answer ({reason})")).hint(REFUSAL_HINT),
            );
        }
        if reply.truncated {
            return Err(self.cut_off(limit));
        }
        if !reply.has_answer() {
            return Err(Error::machine(format!("the reply of {name} was empty"))
                .hint("check the server, or try `--no-tools`"));
        }
        Ok(())
    }

    fn cut_off(&self, limit: u64) -> Error {
        let name = &self.settings().name;
        Error::machine(format!(
            "the reply of {name} was cut off at {limit} tokens, thinking included"
        ))
        .hint("give a lower `--effort`, or a higher `--max-tokens` and a cap that can pay for it")
    }

    /// A failure as the user sees it, with what to do about it.
    fn explain(&self, failure: &CallFailure) -> Error {
        let message = failure.message();
        let CallFailure::Reported(reported) = failure else {
            return Error::machine(message).hint("check the server and `--base-url`");
        };
        match reported.cause {
            FailureCause::Transient => {
                Error::machine(message).hint("check the service's status, and try again later")
            }
            FailureCause::Credit => Error::machine(message)
                .hint("add credit to the account, or raise its spending limit"),
            FailureCause::ContentPolicy => Error::machine(message).hint(REFUSAL_HINT),
            FailureCause::Key => match &self.transport.key {
                Some(key) => Error::input(message).hint(format!("check {}", key.variable)),
                None => Error::input(message).hint(
                    "no key was sent, since a vendor's key goes only to that vendor; name this \
                     server's with `--key-variable` (or `--reviewer-key-variable`, \
                     `--reader-key-variable`)",
                ),
            },
            FailureCause::NotFound => Error::input(message).hint(format!(
                "check `--model`, and that {} is the API's address",
                self.transport.endpoint
            )),
            FailureCause::ContextLength => Error::input(message)
                .hint("give the model a longer context or a lower `--max-tokens`"),
            FailureCause::BadRequest => Error::input(message).hint(
                "check `--model`, `--effort` and `--max-tokens`; if the model cannot call tools, \
                 add `--no-tools`",
            ),
        }
    }
}

impl SentCall<'_> {
    /// What the server may bill for a call that failed, or `None` if the model never began.
    fn billed_for(&self, failure: &CallFailure) -> Option<Usage> {
        let partial = match failure {
            CallFailure::Unreached(_) => return None,
            CallFailure::Lost(_) => return Some(self.worst),
            CallFailure::Reported(error) => error.partial_reply.as_ref()?,
        };
        let reported = partial
            .usage
            .unwrap_or_default()
            .or_worst(self.worst, self.prompt_bytes, 0);
        let output = reported
            .output
            .max(self.worst.output.min(partial.max_output));
        Some(Usage { output, ..reported })
    }
}

/// Doubles from half a second. The jitter keeps parallel callers from retrying in step.
fn backoff(retries: u32) -> Duration {
    Duration::from_millis(500 << retries.min(10))
        .min(MAX_BACKOFF)
        .mul_f64(rand::random_range(0.75..1.0))
}

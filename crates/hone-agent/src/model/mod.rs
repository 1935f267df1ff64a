//! A model as proposer. Each round is a short, fresh conversation about one hypothesis.

mod client;
mod exchange;
mod failure;
#[cfg(test)]
mod fuzzing;
mod limit;
mod price;
mod probe;
mod prose;
mod wire;

use std::collections::VecDeque;

use hone_core::{Error, Result};
use hone_ledger::{CallPurpose, CallState, Round};
use serde_json::Value;

pub use self::client::{Answer, Client, server, unknown_price};
use self::client::{Outcome, Question};
pub use self::failure::Cause;
pub use self::price::{Price, Usage};
pub use self::probe::try_model;
pub use self::prose::without_thinking;
pub use self::wire::{Api, anthropic_usage, is_openai, is_same_host, tokens};
use self::wire::{Reply, ToolResult};
use crate::brief::{Brief, Via};
use crate::tools::{Said, TOOLS};
use crate::workbench::{Refusal, Workbench};
use crate::{Ending, Session};

const MAX_REPLIES: usize = 30;
/// Replies that hand in nothing new, and are cut off or use no other tool.
const MAX_IDLE_REPLIES: usize = 2;
/// A reply may be no longer than this where the context has proved short.
const TERSE_REPLY_TOKENS: u32 = 4096;

struct Conversation<'s, 'a> {
    bench: Workbench<'s, 'a>,
    api: Api,
    idle: usize,
}

/// Talks until a version is correct, or the model has had its tries. Returns an ending that cut it
/// short. The inner error is why the service left the round without an attempt.
pub async fn round(
    client: &Client,
    session: &Session<'_>,
    round: Round,
) -> Result<Result<Option<Ending>>> {
    let (model, number) = (&client.settings, Some(round.number));
    let mut recorded = recorded(session, &round)?;
    let Brief {
        instructions,
        round: brief,
        terse,
    } = Brief::of(
        session,
        &round,
        if model.tools { Via::Tools } else { Via::Prose },
    )
    .await?;
    let mut talk = Conversation {
        bench: Workbench::new(session, round)?,
        api: model.api,
        idle: 0,
    };
    talk.bench.tunings = session
        .run
        .ledger()
        .tunings(talk.bench.round.number)?
        .into();
    let (mut messages, mut new, mut terse) = (Vec::new(), vec![wire::user(&brief)], Some(terse));
    let (tools, mut max_tokens, mut written, mut replies) = (
        if model.tools { TOOLS } else { &[] },
        model.max_tokens,
        0,
        0,
    );
    let mut failure = None;
    while replies < MAX_REPLIES && talk.idle < MAX_IDLE_REPLIES && !talk.bench.is_over()? {
        let (sent, paid_for) = recorded
            .pop_front()
            .map_or((new, None), |(sent, reply)| (sent, Some(reply)));
        let (count, is_replayed) = (sent.len(), paid_for.is_some());
        messages.extend(sent);
        let question = Question {
            purpose: CallPurpose::Proposal,
            about: None,
            round: number,
            instructions: &instructions,
            messages: &messages,
            new: count,
            tools,
            max_tokens,
            written,
        };
        let answer = match paid_for {
            Some(reply) => Outcome::Reply(reply),
            None => client.ask(session, &question).await?,
        };
        let reply = match answer {
            Outcome::Reply(reply) => reply,
            Outcome::Stop(ending) => return Ok(Ok(Some(ending))),
            // The next round's conversation will be as short as this one's start.
            Outcome::Rejected(Cause::ContextLength, error) if replies > 0 => {
                session.note(format!("the round ends here: {error}"));
                failure = None;
                break;
            }
            Outcome::Rejected(_, error) if replies == 0 => {
                let shorter = terse.take().ok_or_else(|| error.clone())?;
                session.note(format!("{error}; trying a shorter brief"));
                (messages, new, max_tokens) = (
                    Vec::new(),
                    vec![wire::user(&shorter)],
                    max_tokens.min(TERSE_REPLY_TOKENS),
                );
                continue;
            }
            Outcome::Rejected(_, error) | Outcome::Unanswered(error) => {
                failure = Some(error);
                break;
            }
        };
        // The reply may have been cut off, or empty.
        failure = if is_replayed {
            None
        } else {
            client.last_error()
        };
        new = talk.respond(&reply).await?;
        // What it handed in before the run was cut off is a duplicate now, through no fault of its
        // own.
        if is_replayed {
            talk.idle = 0;
        }
        (replies, written) = (
            replies + 1,
            written + reply.usage.map_or(0, |usage| usage.output),
        );
        messages.extend(reply.messages);
    }
    if talk.bench.has_edits() && !talk.bench.is_over()? {
        told(
            talk.bench
                .hand_in("(edits that the model did not submit)")
                .await,
        )?
        .ok();
    }
    match (failure, talk.bench.attempt_count()?) {
        (Some(error), 0) => return Ok(Err(error)),
        (Some(error), _) => session.note(format!("the round ends here: {error}")),
        (None, 0) => session.note("the model handed in nothing new"),
        (None, _) => {}
    }
    Ok(Ok(None))
}

/// What was sent and replied in a round that was cut off. It is gone through again, and not paid
/// for twice.
fn recorded(session: &Session, round: &Round) -> Result<VecDeque<(Vec<Value>, Reply)>> {
    let calls = session.run.ledger().calls(Some(round.number))?.into_iter();
    let answered = calls
        .filter(|call| call.purpose == CallPurpose::Proposal && call.state == CallState::Answered);
    Ok(answered
        .map_while(|call| {
            serde_json::from_value(call.sent)
                .ok()
                .zip(serde_json::from_value(call.reply?).ok())
        })
        .collect())
}

/// Parts what the model is told from what ends the run.
fn told(outcome: Result<Said, Refusal>) -> Result<Result<Said, Error>> {
    match outcome {
        Ok(said) => Ok(Ok(said)),
        Err(Refusal::Mistake(mistake)) => Ok(Err(mistake)),
        Err(Refusal::Fault(error)) => Err(error),
    }
}

impl Conversation<'_, '_> {
    /// Acts on a reply, and returns the messages that answer it.
    async fn respond(&mut self, reply: &Reply) -> Result<Vec<Value>> {
        let attempts = self.bench.attempt_count()?;
        if reply.calls.is_empty() {
            let said = told(self.respond_to_prose(reply).await)?;
            self.idle += usize::from(self.bench.attempt_count()? == attempts);
            return Ok(vec![wire::user(
                &said.map_or_else(|mistake| mistake.explained(), |said| said.text),
            )]);
        }
        let mut results = Vec::new();
        for call in &reply.calls {
            let cut_off = if reply.truncated {
                "\nYour reply was cut off: make smaller edits."
            } else {
                ""
            };
            let said = told(self.bench.call(&call.name, &call.input).await)?;
            results.push(ToolResult {
                id: call.id.clone(),
                outcome: said
                    .map(|said| said.text)
                    .map_err(|mistake| mistake.explained() + cut_off),
            });
        }
        let should_have_handed_in =
            reply.truncated || reply.calls.iter().any(|call| call.name == "submit");
        self.idle += usize::from(should_have_handed_in && self.bench.attempt_count()? == attempts);
        Ok(self.api.results(results))
    }

    async fn respond_to_prose(&mut self, reply: &Reply) -> Result<Said, Refusal> {
        let (bench, text) = (&mut self.bench, without_thinking(&reply.text));
        // It has edited, and says that it is done. Any code that it quotes now is an excerpt.
        if bench.has_edits() && !reply.truncated {
            return bench.hand_in(text).await;
        }
        let main = bench.draft.main.clone();
        let Some((file, prose)) = prose::fenced_file(text) else {
            let send = format!(
                "Nothing was changed. Send the whole of `{main}` in one fenced code block."
            );
            return Err(Refusal::Mistake(Error::input(if reply.truncated {
                "Your reply was cut off. Send a shorter one."
            } else {
                &send
            })));
        };
        bench.write(&main, file)?;
        bench.hand_in(&prose).await
    }
}

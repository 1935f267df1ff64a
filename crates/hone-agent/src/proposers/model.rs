//! A model as proposer. Each round is a short, fresh conversation about one hypothesis.

use std::collections::VecDeque;

use hone_core::{CallState, Error, Result};
use hone_ledger::{Call, CallPurpose, Ending, Ledger, Round};
use hone_llm::{
    Answer, FailureCause, ModelClient, Question, Reply, ToolCall, ToolResult, user_message,
    without_thinking,
};
use serde_json::Value;

use super::prose;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::brief::Brief;
use crate::round::rules::RoundEnd;
use crate::round::workbench::Workbench;
use crate::tools::definitions::TOOLS;
use crate::tools::reply::{ToolError, ToolReply, ignoring_mistakes};
use crate::tools::request::{Submission, ToolRequest, Via};

const MAX_REPLIES: usize = 30;
/// A round that has a correct version may take this many, to improve it.
const MAX_REPLIES_ONCE_CORRECT: usize = 60;
/// A reply is idle if it should have led to a new attempt, and did not.
const MAX_IDLE_REPLIES: usize = 2;
/// How far back a model's own attempts are looked for.
const RECENT_ATTEMPTS: u32 = 32;
/// The limit on a reply, once the model's context has proved short.
const TERSE_REPLY_TOKENS: u32 = 4096;

struct Conversation<'h> {
    client: &'h ModelClient,
    bench: Workbench<'h>,
    instructions: String,
    /// The turns that have been sent and received.
    messages: Vec<Value>,
    /// What the next call adds to them.
    unsent: Vec<Value>,
    /// The shorter brief, until it has been tried.
    terse_brief: Option<String>,
    max_tokens: u32,
    tokens_written: u64,
    replies: usize,
    idle_replies: usize,
    /// Whether its last reply had no tool call, no edit and no kernel.
    has_stopped: bool,
}

/// A call of a round that was cut off. It is replayed, and not paid for again.
struct RecordedCall {
    sent: Vec<Value>,
    reply: Reply,
}

/// Talks until the round is over, or the model has nothing more to hand in.
pub async fn round(
    harness: &Harness,
    client: &ModelClient,
    round: Round,
) -> Result<RoundEnd, Halt> {
    let run = &harness.run;
    let mut recorded = recorded_calls(run.ledger(), round.number)?;
    let mut talk = Conversation::begin(harness, client, round).await?;
    let mut failure = None;
    while !talk.bench.tally()?.is_over() {
        if let Some(call) = recorded.pop_front() {
            talk.replay(call).await?;
            continue;
        }
        if !talk.may_go_on()? {
            break;
        }
        match talk.ask().await? {
            Answer::Reply(reply) => {
                // The reply may have been cut off, or empty.
                failure = client.last_error();
                talk.act_on(reply).await?;
            }
            Answer::Stopped(ending) => return Ok(RoundEnd::CutShort(ending)),
            Answer::Rejected(_, error) if talk.replies == 0 => talk.restart_terse(error)?,
            // This is no failure, since the next round's conversation starts short again.
            Answer::Rejected(FailureCause::ContextLength, error) => {
                run.note(format!("the round ends here: {error}"));
                failure = None;
                break;
            }
            Answer::Rejected(_, error) | Answer::Unanswered(error) => {
                failure = Some(error);
                break;
            }
        }
    }

    let mut bench = talk.bench;
    if bench.has_edits() && !bench.tally()?.is_over() {
        bench.wants_profiles = false;
        let leftovers = Submission::new("(edits that the model did not submit)");
        ignoring_mistakes(bench.submit(leftovers).await)?;
    }
    match (failure, bench.tally()?.attempts) {
        (Some(error), 0) => return Ok(RoundEnd::ProposerFailed(error)),
        (Some(error), _) => run.note(format!("the round ends here: {error}")),
        (None, 0) => run.note("the model handed in nothing new"),
        (None, _) => {}
    }
    Ok(RoundEnd::Completed)
}

fn recorded_calls(ledger: &Ledger, round: u32) -> Result<VecDeque<RecordedCall>> {
    let mut calls = ledger.calls(Some(round))?;
    calls.retain(|call| call.purpose == CallPurpose::Proposal && call.state == CallState::Answered);
    let readable = calls.into_iter().map_while(|call| {
        Some(RecordedCall {
            sent: serde_json::from_value(call.sent).ok()?,
            reply: serde_json::from_value(call.reply?).ok()?,
        })
    });
    Ok(readable.collect())
}

impl<'h> Conversation<'h> {
    async fn begin(harness: &'h Harness, client: &'h ModelClient, round: Round) -> Result<Self> {
        let model = client.settings();
        let via = if model.tools { Via::Tools } else { Via::Prose };
        let brief = Brief::of(harness, &round, via).await?;
        let mut bench = Workbench::new(harness, round)?;
        bench.replayed_tunings = harness.run.ledger().tunings(bench.round.number)?.into();
        Ok(Self {
            client,
            bench,
            instructions: brief.instructions,
            messages: Vec::new(),
            unsent: vec![user_message(&brief.round)],
            terse_brief: Some(brief.terse),
            max_tokens: model.max_tokens,
            tokens_written: 0,
            replies: 0,
            idle_replies: 0,
            has_stopped: false,
        })
    }

    fn may_go_on(&self) -> Result<bool> {
        let has_correct_attempt = self.bench.tally()?.has_correct_attempt;
        if self.has_stopped && (has_correct_attempt || self.has_submitted_in_earlier_round()?) {
            return Ok(false);
        }
        let max_replies = if has_correct_attempt {
            MAX_REPLIES_ONCE_CORRECT
        } else {
            MAX_REPLIES
        };
        Ok(self.replies < max_replies && self.idle_replies < MAX_IDLE_REPLIES)
    }

    /// Such a model knows how to submit, so a reply with no kernel means that it is done.
    fn has_submitted_in_earlier_round(&self) -> Result<bool> {
        let round = &self.bench.round;
        let lately = self
            .bench
            .harness
            .run
            .ledger()
            .latest_attempts(RECENT_ATTEMPTS)?;
        let mut earlier = lately.iter().filter(|it| it.round < Some(round.number));
        Ok(earlier.any(|attempt| attempt.proposer == round.proposer))
    }

    async fn ask(&mut self) -> Result<Answer<Ending>> {
        let model = self.client.settings();
        let sent_before = self.messages.len();
        self.messages.append(&mut self.unsent);
        let call = Call {
            round: Some(self.bench.round.number),
            purpose: CallPurpose::Proposal,
            about: None,
            model: &model.name,
            instructions: (sent_before == 0).then_some(&self.instructions),
            sent: &self.messages[sent_before..],
        };
        let question = Question {
            instructions: &self.instructions,
            messages: &self.messages,
            tools: if model.tools { TOOLS } else { &[] },
            max_tokens: self.max_tokens,
            tokens_written: self.tokens_written,
        };
        let spending = &self.bench.harness.spending;
        spending.ask(self.client, call, &question).await
    }

    async fn replay(&mut self, call: RecordedCall) -> Result<(), Halt> {
        self.messages.extend(call.sent);
        self.bench.is_replaying = true;
        self.act_on(call.reply).await?;
        self.bench.is_replaying = false;
        // What the model handed in before the cut is a duplicate now, through no fault of its own.
        self.idle_replies = 0;
        Ok(())
    }

    /// Begins again with the shorter brief. If the server has rejected that too, it is a fault.
    fn restart_terse(&mut self, rejection: Error) -> Result<()> {
        let Some(terse) = self.terse_brief.take() else {
            return Err(rejection);
        };
        let run = &self.bench.harness.run;
        run.note(format!("{rejection}; trying a shorter brief"));
        self.messages.clear();
        self.unsent = vec![user_message(&terse)];
        self.max_tokens = self.max_tokens.min(TERSE_REPLY_TOKENS);
        Ok(())
    }

    /// Does what a reply asks, and makes the results the next messages to send.
    async fn act_on(&mut self, reply: Reply) -> Result<(), Halt> {
        let attempts_before = self.bench.tally()?.attempts;
        self.has_stopped = reply.calls.is_empty()
            && !reply.truncated
            && !self.bench.has_edits()
            && prose::fenced_file(&reply.text).is_none();
        self.unsent = if reply.calls.is_empty() {
            let answer = match self.submit_prose(&reply).await {
                Ok(verdict) => verdict.text,
                Err(ToolError::Mistake(mistake)) => mistake.explained(),
                Err(ToolError::Halt(halt)) => return Err(halt),
            };
            vec![user_message(&answer)]
        } else {
            let mut results = Vec::new();
            for call in &reply.calls {
                results.push(self.call_tool(call, reply.truncated).await?);
            }
            self.client.settings().api.tool_results(results)
        };
        let should_have_submitted = reply.calls.is_empty()
            || reply.truncated
            || reply.calls.iter().any(|call| call.name == "submit");
        if should_have_submitted && self.bench.tally()?.attempts == attempts_before {
            self.idle_replies += 1;
        }
        self.replies += 1;
        self.tokens_written += reply.usage.map_or(0, |usage| usage.output);
        self.messages.extend(reply.messages);
        Ok(())
    }

    async fn call_tool(&mut self, call: &ToolCall, was_cut_off: bool) -> Result<ToolResult, Halt> {
        let result = match ToolRequest::parse(&call.name, &call.input) {
            Ok(request) => self.bench.call(request).await,
            Err(mistake) => Err(ToolError::Mistake(mistake)),
        };
        let outcome = match result {
            Ok(reply) => Ok(reply.text),
            Err(ToolError::Mistake(mistake)) if was_cut_off => {
                Err(mistake.explained() + "\nYour reply was cut off: make smaller edits.")
            }
            Err(ToolError::Mistake(mistake)) => Err(mistake.explained()),
            Err(ToolError::Halt(halt)) => return Err(halt),
        };
        let id = call.id.clone();
        Ok(ToolResult { id, outcome })
    }

    async fn submit_prose(&mut self, reply: &Reply) -> Result<ToolReply, ToolError> {
        let text = without_thinking(&reply.text);
        // The model has edited, and says that it is done. Any code that it quotes is an excerpt.
        if self.bench.has_edits() && !reply.truncated {
            return self.bench.submit(Submission::new(text)).await;
        }
        let main = self.bench.draft.main.clone();
        let Some((file, hypothesis)) = prose::fenced_file(text) else {
            let advice = if reply.truncated {
                "Your reply was cut off. Send a shorter one.".into()
            } else if self.client.settings().tools {
                "Nothing was changed. Edit the kernel and call `submit`, or say again why you will not."
                    .into()
            } else {
                format!("Nothing was changed. Send the whole of `{main}` in one fenced code block.")
            };
            return Err(ToolError::Mistake(Error::input(advice)));
        };
        self.bench.write(&main, file)?;
        self.bench.submit(Submission::new(&hypothesis)).await
    }
}

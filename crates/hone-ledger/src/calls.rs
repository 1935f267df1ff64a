//! Calls to models. Each is written at its worst case before it is made, so that calls in flight,
//! and those that a kill cuts off, count against the budget.

use std::path::PathBuf;

use hone_core::{CallState, Context, Result};
use rusqlite::params;
use serde::Serialize;
use serde_json::Value;
use strum::Display;

use crate::run::json;
use crate::{Cost, Ledger, Run, now};

/// Room that is kept taken while models are called, and given up if a reply that has been paid for
/// finds the disk full.
const BALLAST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum CallPurpose {
    Proposal,
    Review,
    Reading,
}

pub struct Call<'a> {
    pub round: Option<u32>,
    pub purpose: CallPurpose,
    /// For a question that stands alone: the same whenever it is asked.
    pub about: Option<&'a str>,
    pub model: &'a str,
    /// With a conversation's first call.
    pub instructions: Option<&'a str>,
    /// What was added to the conversation since the last reply.
    pub sent: &'a [Value],
}

#[derive(Clone, Debug, Serialize)]
pub struct CallRecord {
    pub call: u32,
    pub round: Option<u32>,
    pub purpose: String,
    pub model: String,
    pub state: String,
    pub called_at: String,
    #[serde(flatten)]
    pub cost: Cost,
    pub instructions: Option<String>,
    pub sent: Value,
    pub reply: Option<Value>,
}

impl Run {
    pub fn open_call(&self, call: &Call, worst: Cost) -> Result<u32> {
        if !self
            .ballast()
            .metadata()
            .is_ok_and(|ballast| ballast.len() == BALLAST_BYTES as u64)
        {
            fs_err::write(self.ballast(), vec![1; BALLAST_BYTES])
                .inspect_err(|_| self.drop_ballast())
                .doing("setting room aside for a reply")?;
        }
        let sql = "INSERT INTO model_calls (round, purpose, model, state, called_at, \
                   input_tokens, output_tokens, usd, instructions, sent, about)
                   VALUES (?, ?, ?, 'open', ?, ?, ?, ?, ?, ?, ?) RETURNING id";
        let Cost {
            usd,
            input_tokens,
            output_tokens,
        } = worst;
        let (purpose, sent) = (call.purpose.to_string(), json(&call.sent)?);
        let row = params![
            call.round,
            purpose,
            call.model,
            now(),
            input_tokens,
            output_tokens,
            usd,
            call.instructions,
            sent,
            call.about
        ];
        self.insert(sql, row)
    }

    pub fn close_call(
        &self,
        call: u32,
        state: CallState,
        cost: Cost,
        reply: &impl Serialize,
    ) -> Result<()> {
        let sql = "UPDATE model_calls SET state = ?, input_tokens = ?, output_tokens = ?, usd = \
                   ?, reply = ? WHERE id = ?";
        let row = (
            state.to_string(),
            cost.input_tokens,
            cost.output_tokens,
            cost.usd,
            json(reply)?,
            call,
        );
        // Apart, since the second try would hide that the first had taken deferred writes down with
        // it.
        let deferred = self.commit();
        let written = self.write(sql, row.clone()).or_else(|_| {
            self.drop_ballast();
            self.write(sql, row)
        });
        deferred.and(written)
    }

    fn ballast(&self) -> PathBuf {
        self.folder().join(".git/hone-ballast")
    }

    pub(crate) fn drop_ballast(&self) {
        let _ = std::fs::remove_file(self.ballast());
    }
}

impl Ledger {
    /// The reply to such a question, if one has come before.
    pub fn reply_about(&self, about: &str) -> Result<Option<Value>> {
        Ok(self
            .rows(
                "SELECT reply FROM model_calls WHERE about = ? AND state = 'answered'",
                [about],
                |row| row.get(0),
            )?
            .pop())
    }

    /// Of one round, or of the whole run.
    pub fn calls(&self, round: Option<u32>) -> Result<Vec<CallRecord>> {
        let condition = if round.is_some() {
            "round = ?"
        } else {
            "? IS NULL"
        };
        self.rows(
            &format!("SELECT * FROM model_calls WHERE {condition} ORDER BY id"),
            [round],
            |row| {
                Ok(CallRecord {
                    call: row.get("id")?,
                    round: row.get("round")?,
                    purpose: row.get("purpose")?,
                    model: row.get("model")?,
                    state: row.get("state")?,
                    called_at: row.get("called_at")?,
                    cost: crate::ledger::cost(row)?,
                    instructions: row.get("instructions")?,
                    sent: row.get("sent")?,
                    reply: row.get("reply")?,
                })
            },
        )
    }
}

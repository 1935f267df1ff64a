//! Calls to models, and what they cost.
//!
//! Each call is written at its worst case before it is made. So calls in flight, and calls that a
//! kill cuts off, count against the budget.

use hone_core::{CallState, Context, Cost, Result};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

use crate::database::{now, parsed, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

/// This much disk is reserved while models are called. It is freed if a reply that has been paid
/// for finds the disk full.
const BALLAST_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallPurpose {
    Proposal,
    Review,
    Reading,
}

pub struct Call<'a> {
    pub round: Option<u32>,
    pub purpose: CallPurpose,
    /// For a question that stands alone, a key that is the same whenever it is asked.
    pub about: Option<&'a str>,
    pub model: &'a str,
    /// The system prompt, which is stored with a conversation's first call.
    pub instructions: Option<&'a str>,
    /// The messages that were added since the last reply, as the model's API writes them.
    pub sent: &'a [Value],
}

#[derive(Clone, Debug, Serialize)]
pub struct CallRecord {
    pub call: u32,
    pub round: Option<u32>,
    pub purpose: CallPurpose,
    pub model: String,
    pub state: CallState,
    pub called_at: String,
    #[serde(flatten)]
    pub cost: Cost,
    pub instructions: Option<String>,
    pub sent: Value,
    pub reply: Option<Value>,
}

impl Run {
    /// Records a call that is about to be made, and returns its number.
    pub fn open_call(&self, call: &Call, worst: Cost) -> Result<u32> {
        self.reserve_ballast()?;
        let sql = "
            INSERT INTO model_calls (round, purpose, model, state, called_at, input_tokens,
                                     output_tokens, usd, instructions, sent, about)
            VALUES (?, ?, ?, 'open', ?, ?, ?, ?, ?, ?, ?) RETURNING id";
        let row = params![
            call.round,
            call.purpose.to_string(),
            call.model,
            now(),
            worst.input_tokens,
            worst.output_tokens,
            worst.usd,
            call.instructions,
            to_json(&call.sent)?,
            call.about
        ];
        self.db().insert(sql, row)
    }

    pub fn close_call(
        &self,
        call: u32,
        state: CallState,
        cost: Cost,
        reply: &impl Serialize,
    ) -> Result<()> {
        let sql = "
            UPDATE model_calls SET state = ?, input_tokens = ?, output_tokens = ?, usd = ?, reply = ?
            WHERE id = ?";
        let row = params![
            state.to_string(),
            cost.input_tokens,
            cost.output_tokens,
            cost.usd,
            to_json(reply)?,
            call
        ];
        // Deferred writes are committed first. Otherwise a failed first try would roll them back,
        // and a successful second try would hide that.
        let deferred = self.commit();
        let written = self.db().write(sql, row).or_else(|_| {
            self.remove_ballast();
            self.db().write(sql, row)
        });
        deferred.and(written)
    }

    fn reserve_ballast(&self) -> Result<()> {
        let ballast = self.ballast();
        let size = ballast.metadata().map_or(0, |file| file.len());
        if size == BALLAST_BYTES as u64 {
            return Ok(());
        }
        fs_err::write(ballast, vec![1; BALLAST_BYTES])
            .inspect_err(|_| self.remove_ballast())
            .doing("setting room aside for a reply")
    }
}

impl Ledger {
    /// The reply to the question with this [key](Call::about), if it has been answered before.
    pub fn reply_about(&self, about: &str) -> Result<Option<Value>> {
        let sql = "SELECT reply FROM model_calls WHERE about = ? AND state = 'answered'";
        self.db.last(sql, [about], |row| row.get(0))
    }

    /// The calls of one round, or of the whole run.
    pub fn calls(&self, round: Option<u32>) -> Result<Vec<CallRecord>> {
        let sql = match round {
            Some(_) => "SELECT * FROM model_calls WHERE round = ? ORDER BY id",
            None => "SELECT * FROM model_calls WHERE ? IS NULL ORDER BY id",
        };
        self.db.rows(sql, [round], |row| {
            Ok(CallRecord {
                call: row.get("id")?,
                round: row.get("round")?,
                purpose: parsed(row, "purpose")?,
                model: row.get("model")?,
                state: parsed(row, "state")?,
                called_at: row.get("called_at")?,
                cost: cost(row)?,
                instructions: row.get("instructions")?,
                sent: row.get("sent")?,
                reply: row.get("reply")?,
            })
        })
    }

    /// What the run has spent, with the calls in flight at their worst.
    pub fn cost(&self) -> Result<Cost> {
        let sql = "SELECT iif(unpriced, NULL, usd) AS usd, input_tokens, output_tokens FROM spend";
        self.db.one(sql, [], cost)
    }

    /// What the run has spent, without the calls in flight.
    pub fn settled_cost(&self) -> Result<Cost> {
        let sql = "
            SELECT iif(unpriced, NULL, max(spend.usd - open.usd, 0.0)) AS usd,
                   input_tokens - open.input AS input_tokens,
                   output_tokens - open.output AS output_tokens
            FROM spend, (SELECT total(usd) AS usd,
                                coalesce(sum(input_tokens), 0) AS input,
                                coalesce(sum(output_tokens), 0) AS output
                         FROM model_calls WHERE state = 'open') open";
        self.db.one(sql, [], cost)
    }

    /// What the calls of known price have cost.
    pub fn known_usd(&self) -> Result<f64> {
        self.db.one("SELECT usd FROM spend", [], |row| row.get(0))
    }
}

fn cost(row: &Row) -> rusqlite::Result<Cost> {
    Ok(Cost {
        usd: row.get("usd")?,
        input_tokens: row.get("input_tokens")?,
        output_tokens: row.get("output_tokens")?,
    })
}

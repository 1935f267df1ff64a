//! What a call to a model cost, and how it ended. The ledger stores what `hone-llm` reports.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Cost {
    /// Unknown if a model of unknown price was called.
    pub usd: Option<f64>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Cost {
    pub fn tokens(self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallState {
    /// The call is in flight, or the process was killed during it.
    Open,
    Answered,
    /// The server did not take the call on, so nothing was billed.
    Refused,
    /// The call may have been billed, but gave nothing of use.
    Lost,
}

//! How many tokens a call used.

use hone_core::Cost;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::price::Price;

/// Writing to a prompt cache costs this many times the input's price.
const CACHE_WRITE_FACTOR: f64 = 1.25;
/// No tokenizer averages this many, so a count that would need more was not really made.
const MAX_BYTES_PER_TOKEN: u64 = 100;

/// Counts of tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub fresh_input: u64,
    pub cache_writes: u64,
    pub cache_reads: u64,
    pub output: u64,
}

impl Usage {
    pub fn input(self) -> u64 {
        self.fresh_input + self.cache_writes + self.cache_reads
    }

    pub fn cost(self, price: Option<Price>) -> Cost {
        Cost {
            usd: price.map(|price| self.usd(price)),
            input_tokens: self.input(),
            output_tokens: self.output,
        }
    }

    fn usd(self, price: Price) -> f64 {
        let price = price.for_prompt_of(self.input());
        let uncached = self.fresh_input as f64 + self.cache_writes as f64 * CACHE_WRITE_FACTOR;
        (uncached * price.input
            + self.cache_reads as f64 * price.cached_input
            + self.output as f64 * price.output)
            / 1e6
    }

    /// How many more output tokens `usd` buys once this usage is paid for.
    pub(crate) fn affordable_output(self, price: Price, usd: f64) -> u64 {
        let left = usd - self.usd(price);
        if left < 0.0 {
            0
        } else if price.output == 0.0 {
            u64::MAX
        } else {
            (left / price.for_prompt_of(self.input()).output * 1e6) as u64
        }
    }

    /// Replaces a count with that of `worst` if it is too low for the bytes that were sent or
    /// received. Some servers report zero for everything.
    pub(crate) fn or_worst(self, worst: Self, sent_bytes: u64, received_bytes: u64) -> Self {
        let is_plausible = |tokens: u64, bytes: u64| tokens * MAX_BYTES_PER_TOKEN >= bytes;
        let input = if is_plausible(self.input(), sent_bytes) {
            self
        } else {
            worst
        };
        let output = if is_plausible(self.output, received_bytes) {
            self.output
        } else {
            worst.output
        };
        Self { output, ..input }
    }
}

/// Reads a count from a server's JSON. It is capped, so that nonsense cannot overflow a sum.
pub fn token_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

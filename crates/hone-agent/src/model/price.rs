//! What tokens cost.

use std::str::FromStr;

use hone_core::{Error, Result};
use hone_ledger::Cost;
use serde::{Deserialize, Serialize};

use super::wire::is_regional_openai;
use crate::ModelSettings;

/// Writing to a prompt cache costs this many times the input's price.
const CACHE_WRITE: f64 = 1.25;

/// With a prompt of more tokens than this, a GPT model's whole call costs more: its input and its
/// output, by these factors.
const LONG_CONTEXT_TOKENS: u64 = 272_000;
const LONG_CONTEXT_INPUT: f64 = 2.0;
const LONG_CONTEXT_OUTPUT: f64 = 1.5;
/// OpenAI's regional hosts charge this many times the list price.
const REGIONAL: f64 = 1.1;
/// No tokenizer averages this many. A count that would need more was not really made.
const MAX_BYTES_PER_TOKEN: u64 = 100;

/// Input, output and cached input, as LiteLLM 1.115's table had the list prices. `--price`
/// overrides them.
const KNOWN: [(&str, f64, f64, f64); 16] = [
    ("claude-fable-5-2", 8.0, 40.0, 0.2),
    ("claude-fable-5-1", 10.0, 50.0, 0.25),
    ("claude-opus-5-5", 4.0, 20.0, 0.2),
    ("claude-opus-5", 5.0, 25.0, 0.5),
    ("claude-opus-4-8", 5.0, 25.0, 0.5),
    ("claude-sonnet-5-5", 2.0, 10.0, 0.1),
    ("claude-sonnet-5", 2.0, 10.0, 0.2),
    ("claude-sonnet-4-6", 3.0, 15.0, 0.3),
    ("claude-haiku-4-5", 1.0, 5.0, 0.1),
    ("gpt-6.2-astra", 8.0, 40.0, 0.4),
    ("gpt-6.2-sol", 2.0, 10.0, 0.1),
    ("gpt-6.1-sol", 2.0, 10.0, 0.1),
    ("gpt-6.1-terra", 1.0, 5.0, 0.05),
    ("gpt-5.5", 5.0, 30.0, 0.5),
    ("gpt-5.4", 2.5, 15.0, 0.25),
    ("gpt-5.4-mini", 0.75, 4.5, 0.075),
];

/// Tokens.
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

    /// Each count that is too low for the bytes that were sent or received, as zero is, gives way
    /// to the `worst`.
    pub(super) fn or_worst(self, worst: Self, sent_bytes: u64, received_bytes: u64) -> Self {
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

    pub fn cost(self, price: Option<Price>) -> Cost {
        Cost {
            usd: price.map(|price| price.of(self)),
            input_tokens: self.input(),
            output_tokens: self.output,
        }
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    /// It goes by the prompt of one call, so it is set for pricing calls and never for a coding
    /// agent's totals.
    #[serde(skip)]
    has_long_context_rate: bool,
}

impl ModelSettings {
    /// The price of one call, with what the list adds for a long prompt or a regional host.
    pub(crate) fn call_price(&self) -> Option<Price> {
        let price = self.price?;
        let listed = Price::known(&self.name);
        let factor = if listed == Some(price) && is_regional_openai(&self.base_url) {
            REGIONAL
        } else {
            1.0
        };
        Some(Price {
            has_long_context_rate: listed.is_some()
                && self.name.starts_with("gpt")
                && !self.name.contains("mini"),
            ..price.scaled(factor, factor)
        })
    }
}

impl Price {
    fn new(input: f64, output: f64, cached_input: f64) -> Self {
        Self {
            input,
            output,
            cached_input,
            has_long_context_rate: false,
        }
    }

    fn scaled(self, input: f64, output: f64) -> Self {
        Self::new(
            self.input * input,
            self.output * output,
            self.cached_input * input,
        )
    }

    fn for_prompt_of(self, usage: Usage) -> Self {
        if self.has_long_context_rate && usage.input() > LONG_CONTEXT_TOKENS {
            self.scaled(LONG_CONTEXT_INPUT, LONG_CONTEXT_OUTPUT)
        } else {
            self
        }
    }

    /// For a listed model, or a dated snapshot of one.
    pub fn known(model: &str) -> Option<Self> {
        let is_date = |suffix: &str| {
            suffix.starts_with("-20")
                && suffix
                    .chars()
                    .all(|letter| letter.is_ascii_digit() || letter == '-')
        };
        let listed = KNOWN.iter().find(|(name, ..)| {
            model
                .strip_prefix(name)
                .is_some_and(|suffix| suffix.is_empty() || is_date(suffix))
        });
        listed.map(|&(_, input, output, cached_input)| Self::new(input, output, cached_input))
    }

    pub(crate) fn of(self, usage: Usage) -> f64 {
        let rate = self.for_prompt_of(usage);
        let input = usage.fresh_input as f64 + usage.cache_writes as f64 * CACHE_WRITE;
        (input * rate.input
            + usage.cache_reads as f64 * rate.cached_input
            + usage.output as f64 * rate.output)
            / 1e6
    }

    /// How many output tokens `usd` buys on top of `usage`.
    pub(crate) fn affordable_output(self, usd: f64, usage: Usage) -> u64 {
        match usd - self.of(usage) {
            ..0.0 => 0,
            _ if self.output == 0.0 => u64::MAX,
            left => (left / self.for_prompt_of(usage).output * 1e6) as u64,
        }
    }
}

/// Reads `INPUT,OUTPUT` or `INPUT,OUTPUT,CACHED_INPUT`.
impl FromStr for Price {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |part: &str| {
            part.trim()
                .trim_start_matches('$')
                .parse()
                .ok()
                .filter(|price: &f64| price.is_finite() && *price >= 0.0)
        };
        match text
            .split(',')
            .map(number)
            .collect::<Option<Vec<f64>>>()
            .as_deref()
        {
            Some(&[input, output]) => Ok(Self::new(input, output, input)),
            Some(&[input, output, cached_input]) if cached_input <= input => {
                Ok(Self::new(input, output, cached_input))
            }
            _ => Err(Error::input(
                "give dollars for a million input and output tokens, as in `3,15`",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn long_prompts_and_regional_hosts_cost_more() {
        let cents = |name: &str, host: &str, fresh_input| {
            let model = json!({
                "api": "responses", "name": name, "base_url": format!("https://{host}/v1"), "price": Price::known(name),
                "max_tokens": 1, "tools": true, "stream": true, "retries": 0,
            });
            let price = serde_json::from_value::<ModelSettings>(model)
                .unwrap()
                .call_price()
                .unwrap();
            let prompt = Usage {
                fresh_input,
                ..Usage::default()
            };
            let usd = price.of(Usage {
                output: 100_000,
                ..prompt
            });
            assert!(price.affordable_output(usd, prompt).abs_diff(100_000) <= 1);
            (usd * 100.0).round()
        };
        assert_eq!(cents("gpt-6.2-sol", "api.openai.com", 200_000), 140.0);
        assert_eq!(cents("gpt-6.2-sol", "eu.api.openai.com", 200_000), 154.0);
        assert_eq!(cents("gpt-6.2-sol", "api.openai.com", 300_000), 270.0);
        assert_eq!(
            cents("claude-opus-5-5", "api.anthropic.com", 300_000),
            320.0
        );
    }
}

//! What tokens cost.

use std::str::FromStr;

use hone_core::{Error, Result};
use serde::{Deserialize, Serialize};

/// With a prompt of more tokens than this, a GPT model's whole call costs more, by these factors.
const LONG_CONTEXT_TOKENS: u64 = 272_000;
const LONG_CONTEXT_INPUT_FACTOR: f64 = 2.0;
const LONG_CONTEXT_OUTPUT_FACTOR: f64 = 1.5;
/// OpenAI's regional hosts charge this many times the list price.
const REGIONAL_FACTOR: f64 = 1.1;

/// List prices of input, output and cached input, from LiteLLM 1.115's table. `--price` overrides
/// them.
const LIST_PRICES: &[(&str, Price)] = &[
    ("claude-fable-5-2", Price::new(8.0, 40.0, 0.2)),
    ("claude-fable-5-1", Price::new(10.0, 50.0, 0.25)),
    ("claude-opus-5-5", Price::new(4.0, 20.0, 0.2)),
    ("claude-opus-5", Price::new(5.0, 25.0, 0.5)),
    ("claude-opus-4-8", Price::new(5.0, 25.0, 0.5)),
    ("claude-sonnet-5-5", Price::new(2.0, 10.0, 0.1)),
    ("claude-sonnet-5", Price::new(2.0, 10.0, 0.2)),
    ("claude-sonnet-4-6", Price::new(3.0, 15.0, 0.3)),
    ("claude-haiku-4-5", Price::new(1.0, 5.0, 0.1)),
    ("gpt-6.2-astra", Price::new(8.0, 40.0, 0.4)),
    ("gpt-6.2-sol", Price::new(2.0, 10.0, 0.1)),
    ("gpt-6.1-sol", Price::new(2.0, 10.0, 0.1)),
    ("gpt-6.1-terra", Price::new(1.0, 5.0, 0.05)),
    ("gpt-5.5", Price::new(5.0, 30.0, 0.5)),
    ("gpt-5.4", Price::new(2.5, 15.0, 0.25)),
    ("gpt-5.4-mini", Price::new(0.75, 4.5, 0.075)),
];

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cached_input: f64,
    /// The long-context rate depends on the prompt of one call. So this is set for pricing single
    /// calls, and never for a coding agent's totals.
    #[serde(skip)]
    has_long_context_rate: bool,
}

impl Price {
    const fn new(input: f64, output: f64, cached_input: f64) -> Self {
        Self {
            input,
            output,
            cached_input,
            has_long_context_rate: false,
        }
    }

    /// The list price of a model, or of a dated snapshot of one.
    pub fn known(model: &str) -> Option<Self> {
        let is_date = |suffix: &str| {
            suffix.starts_with("-20") && suffix.chars().all(|c| c.is_ascii_digit() || c == '-')
        };
        LIST_PRICES.iter().find_map(|(name, price)| {
            let suffix = model.strip_prefix(name)?;
            (suffix.is_empty() || is_date(suffix)).then_some(*price)
        })
    }

    pub(crate) fn at_regional_host(self) -> Self {
        self.scaled(REGIONAL_FACTOR, REGIONAL_FACTOR)
    }

    /// The price for a single call to `model`, which may charge more for a long prompt.
    pub(crate) fn for_one_call(self, model: &str) -> Self {
        let is_large_gpt = model.starts_with("gpt") && !model.contains("mini");
        Self {
            has_long_context_rate: is_large_gpt && Self::known(model).is_some(),
            ..self
        }
    }

    pub(crate) fn for_prompt_of(self, tokens: u64) -> Self {
        if self.has_long_context_rate && tokens > LONG_CONTEXT_TOKENS {
            self.scaled(LONG_CONTEXT_INPUT_FACTOR, LONG_CONTEXT_OUTPUT_FACTOR)
        } else {
            self
        }
    }

    fn scaled(self, input: f64, output: f64) -> Self {
        Self::new(
            self.input * input,
            self.output * output,
            self.cached_input * input,
        )
    }
}

/// Reads `INPUT,OUTPUT` or `INPUT,OUTPUT,CACHED_INPUT`.
impl FromStr for Price {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<f64>> = text.split(',').map(parse_dollars).collect();
        match numbers.as_deref() {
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

fn parse_dollars(text: &str) -> Option<f64> {
    let dollars: f64 = text.trim().trim_start_matches('$').parse().ok()?;
    (dollars.is_finite() && dollars >= 0.0).then_some(dollars)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dated_snapshot_has_its_models_price_and_a_variant_does_not() {
        assert_eq!(
            Price::known("gpt-5.4-2026-03-05"),
            Some(Price::new(2.5, 15.0, 0.25))
        );
        assert_eq!(Price::known("gpt-5.4-pro"), None);
    }

    #[test]
    fn a_price_is_two_or_three_amounts_and_cached_input_is_not_dearer() {
        assert_eq!("$3, 15".parse(), Ok(Price::new(3.0, 15.0, 3.0)));
        assert_eq!("3,15,0.3".parse(), Ok(Price::new(3.0, 15.0, 0.3)));
        for text in ["3", "3,-1", "3,inf", "3,15,4"] {
            assert!(text.parse::<Price>().is_err(), "{text}");
        }
    }
}

//! Keeping within caps on dollars and tokens, by setting a call's worst case aside before it is
//! made.

use hone_core::{Cost, Error};

use crate::price::Price;
use crate::settings::ModelSettings;
use crate::usage::Usage;

/// A shorter reply could not hold a kernel, and would only spend what is left.
const MIN_USEFUL_TOKENS: u64 = 2048;

/// The tokens that one call may take, and their price.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub(crate) price: Option<Price>,
    /// What a limit on the reply cannot reduce: the prompt, and any reasoning that the server
    /// counts separately.
    pub(crate) fixed: Usage,
    pub(crate) max_output: u64,
    /// A shorter reply is known to be of no use.
    pub(crate) min_output: u64,
}

impl Demand {
    pub(crate) fn with_output(self, output: u64) -> Usage {
        Usage {
            output: self.fixed.output + output,
            ..self.fixed
        }
    }
}

/// What is left to spend, with the calls in flight counted at their worst. `None` is no cap.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpendingBudget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub calls_in_flight: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cap {
    Usd,
    Tokens,
}

/// Whether a call may be made.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Admission {
    /// It may ask for a reply of `max_output` tokens, and then costs at most `worst`.
    Granted {
        max_output: u64,
        worst: Cost,
    },
    /// Ask again when a call in flight has ended. Those seldom cost their worst case.
    Wait,
    Exhausted(Cap),
}

impl SpendingBudget {
    /// Shortens the reply to fit what is left. If a `reviewer` is to read the reply, enough is kept
    /// back for a short review with a prompt of the same size.
    pub fn admit(self, demand: Demand, reviewer: Option<&ModelSettings>) -> Admission {
        let review = Usage {
            output: MIN_USEFUL_TOKENS,
            ..demand.fixed
        };
        let kept_back = reviewer
            .map(|reviewer| review.cost(reviewer.call_price()))
            .unwrap_or_default();
        let within_usd = match (self.usd, demand.price) {
            (Some(usd), Some(price)) => {
                let usd = usd - kept_back.usd.unwrap_or(0.0);
                demand.fixed.affordable_output(price, usd)
            }
            _ => u64::MAX,
        };
        let taken = demand.fixed.input() + demand.fixed.output + kept_back.tokens();
        let within_tokens = self
            .tokens
            .map_or(u64::MAX, |left| left.saturating_sub(taken));

        let max_output = demand.max_output.min(within_usd).min(within_tokens);
        let min_output = MIN_USEFUL_TOKENS
            .max(demand.min_output)
            .min(demand.max_output);
        if max_output < demand.max_output && self.calls_in_flight > 0 {
            Admission::Wait
        } else if max_output >= min_output {
            let worst = demand.with_output(max_output).cost(demand.price);
            Admission::Granted { max_output, worst }
        } else if within_usd < within_tokens {
            Admission::Exhausted(Cap::Usd)
        } else {
            Admission::Exhausted(Cap::Tokens)
        }
    }
}

/// The error for a cap in dollars on a model whose price is not known.
pub fn unknown_price(model: &str) -> Error {
    Error::input(format!(
        "the price of `{model}` is not known, so `--max-usd` cannot be kept"
    ))
    .hint(
        "add `--price INPUT,OUTPUT` (or `--reviewer-price`, `--reader-price`), in dollars for a \
         million tokens; `0,0` if it is free",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Api;

    /// Every token costs a dollar.
    fn demand() -> Demand {
        Demand {
            price: "1000000,1000000".parse().ok(),
            fixed: Usage {
                fresh_input: 1000,
                ..Usage::default()
            },
            max_output: 10_000,
            min_output: 0,
        }
    }

    fn usd(usd: f64) -> SpendingBudget {
        SpendingBudget {
            usd: Some(usd),
            ..SpendingBudget::default()
        }
    }

    fn tokens(tokens: u64) -> SpendingBudget {
        SpendingBudget {
            tokens: Some(tokens),
            ..SpendingBudget::default()
        }
    }

    fn granted(max_output: u64) -> Admission {
        let worst = Cost {
            usd: Some((1000 + max_output) as f64),
            input_tokens: 1000,
            output_tokens: max_output,
        };
        Admission::Granted { max_output, worst }
    }

    #[test]
    fn the_reply_is_shortened_to_fit_either_cap() {
        assert_eq!(
            SpendingBudget::default().admit(demand(), None),
            granted(10_000)
        );
        assert_eq!(usd(5000.5).admit(demand(), None), granted(4000));
        assert_eq!(tokens(4000).admit(demand(), None), granted(3000));
    }

    #[test]
    fn calls_in_flight_are_waited_for_only_if_the_whole_reply_does_not_fit() {
        let busy = |budget| SpendingBudget {
            calls_in_flight: 1,
            ..budget
        };
        assert_eq!(busy(tokens(10_999)).admit(demand(), None), Admission::Wait);
        assert_eq!(busy(tokens(11_000)).admit(demand(), None), granted(10_000));
    }

    #[test]
    fn a_reply_too_short_to_be_of_use_is_not_paid_for() {
        assert_eq!(
            usd(3000.0).admit(demand(), None),
            Admission::Exhausted(Cap::Usd)
        );
        let after_a_cut_off = Demand {
            min_output: 8000,
            ..demand()
        };
        assert_eq!(
            tokens(8999).admit(after_a_cut_off, None),
            Admission::Exhausted(Cap::Tokens)
        );
    }

    #[test]
    fn enough_is_kept_back_for_the_review() {
        let reviewer = ModelSettings::default_for(Api::MESSAGES.vendor());
        let review_tokens = 1000 + MIN_USEFUL_TOKENS;
        assert_eq!(
            tokens(6000 + review_tokens).admit(demand(), Some(&reviewer)),
            granted(5000)
        );
    }
}

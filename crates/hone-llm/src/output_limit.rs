//! The limit on a reply's tokens. Thinking counts against it, so a limit that is too low buys
//! nothing at full price.

use std::cell::Cell;

use crate::settings::ModelSettings;

/// The most that the listed models write, and as high as a limit is raised for any other.
const MAX_TOKENS: u64 = 128_000;
const MAX_HAIKU_TOKENS: u64 = 64_000;
/// Each step that is still too low is paid for, so the steps are large.
const GROWTH: u64 = 4;

pub struct OutputLimit {
    ceiling: Cell<u64>,
    /// What the replies that were cut off have shown to be needed.
    needed: Cell<u64>,
}

impl OutputLimit {
    pub fn new(model: &ModelSettings) -> Self {
        let ceiling = if !model.may_raise_max_tokens {
            model.max_tokens.into()
        } else if model.name.starts_with("claude-haiku") {
            MAX_HAIKU_TOKENS
        } else {
            MAX_TOKENS
        };
        Self {
            ceiling: Cell::new(ceiling),
            needed: Cell::new(0),
        }
    }

    /// The limit for a question that would get `requested` if no reply had been cut off.
    pub fn get(&self, requested: u32) -> u64 {
        self.needed
            .get()
            .min(self.ceiling.get())
            .max(requested.into())
    }

    pub fn raise_above(&self, too_low: u64) {
        self.needed.update(|needed| needed.max(too_low * GROWTH));
    }

    /// For when the server rejects a request with a raised limit, which its model may not allow.
    pub fn lower_below(&self, too_high: u64) {
        self.ceiling.update(|ceiling| ceiling.min(too_high / 2));
    }
}

//! Timeouts for builds and calls.

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    /// For one call of a kernel, or one block of short calls.
    pub call: Duration,
    pub build: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            call: Duration::from_secs(10),
            build: Duration::from_secs(300),
        }
    }
}

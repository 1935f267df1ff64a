//! The GPUs that a kernel is written for, as its header's `arch` gives them.

use std::fmt::{self, Display};
use std::str::FromStr;

use crate::environment::capability_of;
use crate::{Error, Result};

/// `sm_90` is that compute capability alone, and `sm_80+` is that one and all later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architectures {
    capability: u32,
    and_later: bool,
}

impl Architectures {
    pub fn contains(self, capability: u32) -> bool {
        capability == self.capability || (self.and_later && capability > self.capability)
    }
}

impl FromStr for Architectures {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let capability =
            capability_of(text.strip_suffix('+').unwrap_or(text)).ok_or_else(|| {
                Error::input(format!("`{text}` names no GPU architecture")).hint(
                    "write `sm_90` for that one alone, or `sm_80+` for that one and all later",
                )
            })?;
        Ok(Self {
            capability,
            and_later: text.ends_with('+'),
        })
    }
}

impl Display for Architectures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "sm_{}{}",
            self.capability,
            if self.and_later { " and later" } else { "" }
        )
    }
}

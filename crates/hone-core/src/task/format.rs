//! The name of a task's format. `hone-tasks` knows what each name means.

use serde::{Deserialize, Serialize};

/// A format's id, such as `kernelbench`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Format(String);

impl Format {
    /// The id of hone's own format, `task.toml`.
    pub const NATIVE_ID: &str = "hone";

    pub fn native() -> Self {
        Self::NATIVE_ID.into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Format {
    fn from(id: &str) -> Self {
        Self(id.to_owned())
    }
}

//! The error type of all crates. A candidate's failure is a verdict, and never an `Error`.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What caused an error. It decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// Bad usage or a faulty task.
    Input,
    /// The machine, its tools or a service.
    Machine,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    #[serde(rename = "blame")]
    pub blame: Blame,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn input(message: impl Display) -> Self {
        Self {
            blame: Blame::Input,
            message: message.to_string(),
            hint: None,
        }
    }

    pub fn machine(message: impl Display) -> Self {
        Self {
            blame: Blame::Machine,
            ..Self::input(message)
        }
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self {
            hint: Some(hint.to_string()),
            ..self
        }
    }

    /// Puts `prefix`, such as `task.toml:7`, and a colon before the message.
    #[must_use]
    pub fn at(self, prefix: impl Display) -> Self {
        Self {
            message: format!("{prefix}: {}", self.message),
            ..self
        }
    }

    /// Returns the message and the hint as one text, for a verdict or a model.
    pub fn explained(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}\nhint: {hint}", self.message),
            None => self.message.clone(),
        }
    }

    /// Parses a text that holds a message and perhaps a hint into an input error.
    pub fn from_explained(text: &str, default_hint: &str) -> Self {
        let (message, hint) = text.split_once("\nhint: ").unwrap_or((text, default_hint));
        Self::input(message).hint(hint)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::machine(error)
    }
}

/// Converts a library's error into a machine error that names the action that failed.
pub trait Context<T> {
    fn doing(self, action: &str) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn doing(self, action: &str) -> Result<T> {
        self.map_err(|error| Error::machine(format!("{action} failed: {error}")))
    }
}

//! The one error type. A candidate's failure is a verdict and never an `Error`.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who can mend an error. It decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// Bad usage or a faulty task.
    Input,
    /// The machine, its tools or a service.
    Machine,
    /// A job waits for a machine.
    Nobody,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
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

    pub fn waiting(message: impl Display) -> Self {
        Self {
            blame: Blame::Nobody,
            ..Self::input(message)
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.blame == Blame::Nobody
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self {
            hint: Some(hint.to_string()),
            ..self
        }
    }

    /// Puts a place, such as `task.toml:7`, before the message.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self {
            message: format!("{place}: {}", self.message),
            ..self
        }
    }

    /// Message and hint as one text, for a verdict or a model.
    pub fn explained(&self) -> String {
        match &self.hint {
            Some(hint) => format!("{}\nhint: {hint}", self.message),
            None => self.message.clone(),
        }
    }

    /// The user's mistake, from a text such as [`Self::explained`] gives. It has `usual_hint` if it
    /// brings none.
    pub fn from_explained(text: &str, usual_hint: &str) -> Self {
        let (message, hint) = text.split_once("\nhint: ").unwrap_or((text, usual_hint));
        Self::input(message).hint(hint)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::machine(error)
    }
}

/// Turns a library's error into the machine's fault, saying what was being done.
pub trait Context<T> {
    fn doing(self, what: &str) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn doing(self, what: &str) -> Result<T> {
        self.map_err(|error| Error::machine(format!("{what} failed: {error}")))
    }
}

//! Reading a tool call's JSON arguments, as loosely as models write them.

use hone_core::{Error, Result, text};
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Arguments<'a>(pub &'a Value);

impl Arguments<'_> {
    pub fn required(self, name: &str) -> Result<String> {
        let missing = || {
            Error::input(format!("`{name}` is missing")).hint("give it as text, in a JSON object")
        };
        self.0[name].as_str().map(Into::into).ok_or_else(missing)
    }

    /// A number counts as its text, and a list as its items joined by commas. An empty value counts
    /// as none, since some models fill in every parameter.
    pub fn optional(self, name: &str) -> Option<String> {
        let value = match &self.0[name] {
            Value::Null => return None,
            Value::String(text) => text.trim().to_owned(),
            Value::Array(items) => text::join(items.iter().filter_map(Value::as_str), ","),
            other => other.to_string(),
        };
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn number(self, name: &str) -> Result<Option<usize>> {
        let Some(number) = self.optional(name) else {
            return Ok(None);
        };
        number.parse().map(Some).map_err(|_| {
            Error::input(format!("`{name}` is not a whole number"))
                .hint("give one, or leave it out")
        })
    }

    pub(super) fn list(self, name: &str) -> Vec<String> {
        let list = self.optional(name).unwrap_or_default();
        list.split(',').map(Into::into).collect()
    }
}

//! The model APIs that hone speaks.
//!
//! To add one, implement [`WireFormat`] in a new file here and add a line to [`Api::ALL`], with a
//! [`Vendor`] if it brings its own. `--agent`, `--api` and stored settings all read that list.

mod chat;
mod format;
mod messages;
mod openai;
mod responses;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

pub use self::format::{FieldChange, Server, WireFormat, WireRequest};
pub use self::messages::anthropic_usage;
use crate::conversation::ToolResult;
use crate::vendor::Vendor;

const ANTHROPIC: Vendor = Vendor {
    name: "anthropic",
    description: "A model, over the Anthropic Messages API (ANTHROPIC_API_KEY)",
    base_url: "https://api.anthropic.com",
    has_regional_hosts: false,
    base_url_variable: "ANTHROPIC_BASE_URL",
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    default_model: "claude-opus-5-5",
    model_prefix: "claude",
};

const OPENAI: Vendor = Vendor {
    name: "openai",
    description: "A model, over OpenAI's APIs or a compatible server (OPENAI_API_KEY)",
    base_url: "https://api.openai.com/v1",
    has_regional_hosts: true,
    base_url_variable: "OPENAI_BASE_URL",
    key_variables: &["OPENAI_API_KEY"],
    default_model: "gpt-6.2-sol",
    model_prefix: "gpt",
};

/// A wire format, and the vendor who defines it. It is stored as its name.
#[derive(Clone, Copy)]
pub struct Api {
    name: &'static str,
    vendor: &'static Vendor,
    format: &'static dyn WireFormat,
}

impl Api {
    pub const MESSAGES: Self = Self::new("messages", &ANTHROPIC, &messages::Messages);
    pub const CHAT: Self = Self::new("chat", &OPENAI, &chat::Chat);
    pub const RESPONSES: Self = Self::new("responses", &OPENAI, &responses::Responses);

    pub const ALL: &[Self] = &[Self::MESSAGES, Self::CHAT, Self::RESPONSES];

    const fn new(
        name: &'static str,
        vendor: &'static Vendor,
        format: &'static dyn WireFormat,
    ) -> Self {
        Self {
            name,
            vendor,
            format,
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| api.name == name)
    }

    /// Each vendor once: the models' values of `--agent`.
    pub fn vendors() -> Vec<&'static Vendor> {
        let mut vendors = Vec::new();
        for api in Self::ALL {
            if !vendors.contains(&api.vendor) {
                vendors.push(api.vendor);
            }
        }
        vendors
    }

    /// The APIs of the vendors who have more than one: the values of `--api`.
    pub fn alternatives() -> impl Iterator<Item = Self> {
        let has_others = |api: &Self| Self::of(api.vendor).count() > 1;
        Self::ALL.iter().copied().filter(has_others)
    }

    /// Guesses from a model's name. Most servers of other models imitate OpenAI.
    pub fn vendor_of_model(model: &str) -> &'static Vendor {
        Self::vendors()
            .into_iter()
            .find(|vendor| model.starts_with(vendor.model_prefix))
            .unwrap_or(&OPENAI)
    }

    /// Which of a vendor's APIs to use at a server: the last registered that it is known to speak.
    pub fn default_at(vendor: &Vendor, base_url: &str) -> Self {
        Self::of(vendor)
            .filter(|api| api.format.is_spoken_at(base_url))
            .last()
            .unwrap_or(Self::CHAT)
    }

    fn of(vendor: &Vendor) -> impl Iterator<Item = Self> {
        Self::ALL
            .iter()
            .copied()
            .filter(move |api| api.vendor == vendor)
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn vendor(self) -> &'static Vendor {
        self.vendor
    }

    /// The messages that answer a reply's tool calls.
    pub fn tool_results(self, results: Vec<ToolResult>) -> Vec<Value> {
        self.format.tool_results(results)
    }

    /// The lines of text in a stored message, whichever API it was written for.
    pub fn text_of(message: &Value) -> String {
        let holds_text = |field: &str| Self::ALL.iter().any(|api| api.format.text_field() == field);
        match message {
            Value::String(text) if !text.is_empty() => format!("{}\n", text.trim_end()),
            Value::Array(parts) => parts.iter().map(Self::text_of).collect(),
            Value::Object(fields) => {
                let texts = fields.iter().filter(|(field, _)| holds_text(field));
                texts.map(|(_, text)| Self::text_of(text)).collect()
            }
            _ => String::new(),
        }
    }

    pub(crate) fn format(self) -> &'static dyn WireFormat {
        self.format
    }
}

impl PartialEq for Api {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Api {}

impl fmt::Debug for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl Serialize for Api {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Api {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::named(&name).ok_or_else(|| de::Error::custom(format!("unknown API `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_api_is_stored_under_a_name_of_its_own() {
        for api in Api::ALL {
            let stored = serde_json::to_value(api).unwrap();
            assert_eq!(stored, api.name);
            let read: Api = serde_json::from_value(stored).unwrap();
            assert_eq!(read.vendor, api.vendor);
        }
    }

    #[test]
    fn a_transcript_can_show_every_apis_tool_results() {
        for api in Api::ALL {
            let result = ToolResult {
                id: "1".into(),
                outcome: Ok("It builds.".into()),
            };
            let messages = api.tool_results(vec![result]).into();
            assert_eq!(Api::text_of(&messages), "It builds.\n", "{api:?}");
        }
    }

    #[test]
    fn responses_is_the_default_only_where_it_is_known_to_be_spoken() {
        let default = |base_url| Api::default_at(&OPENAI, base_url);
        assert_eq!(default(OPENAI.base_url), Api::RESPONSES);
        assert_eq!(default("https://a.openai.azure.com"), Api::RESPONSES);
        assert_eq!(default("https://models.test/v1/responses"), Api::RESPONSES);
        assert_eq!(default("https://models.test/v1"), Api::CHAT);
        assert_eq!(
            Api::default_at(&ANTHROPIC, "https://models.test"),
            Api::MESSAGES
        );
    }
}

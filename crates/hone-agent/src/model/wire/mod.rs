//! A conversation, and how each API writes it down.

mod chat;
mod messages;
mod responses;

use reqwest::{RequestBuilder, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Usage, without_thinking};
use crate::ModelSettings;
use crate::tools::Tool;

/// Servers refuse a conversation that holds an empty turn.
const SILENCE: &str = "(no reply)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// Anthropic's.
    Messages,
    /// OpenAI's chat completions, which most other servers speak too.
    Chat,
    /// OpenAI's newer one, which keeps a model's reasoning from one turn to the next.
    Responses,
}

pub struct Request<'a> {
    pub model: &'a ModelSettings,
    pub instructions: &'a str,
    pub messages: &'a [Value],
    pub tools: &'a [Tool],
    pub max_tokens: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Null if the model's JSON was malformed.
    pub input: Value,
}

pub struct ToolResult {
    pub id: String,
    pub outcome: Result<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// It ran into the limit on tokens.
    pub truncated: bool,
    /// The model, or the service's filter, would not answer, for this reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub usage: Option<Usage>,
    /// The part of the output that the server counts apart from the reply, and so may not hold to
    /// the limit.
    #[serde(skip)]
    pub separate_reasoning: u64,
    /// The reply as it goes back into the conversation. Thinking must return untouched.
    pub messages: Vec<Value>,
}

impl Reply {
    /// Whether it holds anything but thinking.
    pub fn has_answer(&self) -> bool {
        let answer = without_thinking(&self.text).trim();
        !self.calls.is_empty() || !(answer.is_empty() || answer.starts_with("<think>"))
    }

    /// How much the model wrote, at the least. Even an empty reply was written, unless it was
    /// refused outright.
    pub fn bytes(&self) -> u64 {
        let calls: usize = self
            .calls
            .iter()
            .map(|call| call.input.to_string().len())
            .sum();
        (self.text.len() + calls).max(usize::from(self.refusal.is_none())) as u64
    }
}

fn host_ends_with(url: &str, suffix: &str) -> bool {
    Url::parse(url).is_ok_and(|url| url.host_str().is_some_and(|host| host.ends_with(suffix)))
}

/// Such as `eu.api.openai.com`.
pub fn is_regional_openai(base_url: &str) -> bool {
    host_ends_with(base_url, ".api.openai.com")
}

/// Azure's general hosts serve other vendors' models too, under other paths.
fn is_azure_openai(base_url: &str) -> bool {
    let is_general = [".cognitiveservices.azure.com", ".services.ai.azure.com"]
        .iter()
        .any(|host| host_ends_with(base_url, host));
    [".openai.azure.com", ".openai.azure.us", ".openai.azure.cn"]
        .iter()
        .any(|host| host_ends_with(base_url, host))
        || (is_general
            && Url::parse(base_url)
                .is_ok_and(|url| url.path() == "/" || url.path().starts_with("/openai")))
}

/// Whether OpenAI's own API is served there, and not only one like it.
pub fn is_openai(base_url: &str) -> bool {
    Api::Responses.is_hosted_at(base_url)
        || is_regional_openai(base_url)
        || is_azure_openai(base_url)
}

pub fn is_same_host(one: &str, other: &str) -> bool {
    let host = |url| {
        Url::parse(url)
            .ok()
            .and_then(|url| url.host_str().map(str::to_owned))
    };
    host(one) == host(other)
}

impl Api {
    pub fn vendor(self) -> &'static str {
        if self == Self::Messages {
            "anthropic"
        } else {
            "openai"
        }
    }

    /// Such as `OPENAI_API_KEY`, for `API_KEY`.
    pub fn variable(self, name: &str) -> String {
        format!("{}_{name}", self.vendor().to_uppercase())
    }

    pub fn hosted_base_url(self) -> &'static str {
        if self == Self::Messages {
            "https://api.anthropic.com"
        } else {
            "https://api.openai.com/v1"
        }
    }

    pub fn default_model(self) -> &'static str {
        if self == Self::Messages {
            "claude-opus-5-5"
        } else {
            "gpt-6.2-sol"
        }
    }

    pub fn is_hosted_at(self, base_url: &str) -> bool {
        is_same_host(base_url, self.hosted_base_url())
    }

    /// Whether [`Self::default_model`] goes by that name there. At Azure, a model has its
    /// deployment's name.
    pub fn has_default_model_at(self, base_url: &str) -> bool {
        self.is_hosted_at(base_url) || (self != Self::Messages && is_regional_openai(base_url))
    }

    /// One vendor's base ends in `/v1` and the other's does not, and people mix them up.
    pub(super) fn endpoint(self, base: &Url) -> Url {
        let ends = ["/", "/messages", "/chat/completions", "/responses"];
        let path = ends
            .iter()
            .fold(base.path(), |path, end| path.trim_end_matches(end));
        let is_dated = base.query_pairs().any(|(name, _)| name == "api-version");
        let versioned =
            match path {
                // Azure has chat under each deployment's path, but Responses only at the top.
                _ if self == Self::Chat && path.contains("/deployments/") => path,
                _ if is_azure_openai(base.as_str()) && !path.ends_with("/openai/v1") => {
                    if is_dated { "/openai" } else { "/openai/v1" }
                }
                "" => "/v1",
                _ => path,
            };
        let mut endpoint = base.clone();
        endpoint.set_path(&match self {
            Self::Messages => format!("{}/v1/messages", path.trim_end_matches("/v1")),
            Self::Chat => format!("{versioned}/chat/completions"),
            Self::Responses => format!("{versioned}/responses"),
        });
        endpoint
    }

    pub(super) fn authorise(
        self,
        request: RequestBuilder,
        model: &ModelSettings,
        key: Option<&crate::keys::Key>,
    ) -> RequestBuilder {
        let version = model.api_version.as_deref().unwrap_or("2023-06-01");
        let request = if self == Self::Messages {
            request.header("anthropic-version", version)
        } else {
            request
        };
        match key {
            None => request,
            Some(key) if self == Self::Messages && key.variable.ends_with("KEY") => {
                request.header("x-api-key", &key.secret)
            }
            Some(key) if is_azure_openai(&model.base_url) && key.variable.ends_with("KEY") => {
                request.header("api-key", &key.secret)
            }
            Some(key) => request.bearer_auth(&key.secret),
        }
    }

    pub(super) fn body(self, request: &Request) -> Value {
        let mut body = match self {
            Self::Messages => messages::body(request),
            Self::Chat => chat::body(request),
            Self::Responses => responses::body(request),
        };
        (body["model"], body["stream"]) = (json!(request.model.name), json!(request.model.stream));
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| !value.is_null() && *value != json!([]));
        }
        body
    }

    pub(super) fn results(self, results: Vec<ToolResult>) -> Vec<Value> {
        let plain = |outcome: Result<String, String>| {
            outcome.unwrap_or_else(|text| format!("error: {text}"))
        };
        let each = results.into_iter().map(|ToolResult { id, outcome }| match self {
            Self::Messages => json!({ "type": "tool_result", "tool_use_id": id, "is_error": outcome.is_err(), "content": outcome.unwrap_or_else(|text| text) }),
            Self::Chat => json!({ "role": "tool", "tool_call_id": id, "content": plain(outcome) }),
            Self::Responses => json!({ "type": "function_call_output", "call_id": id, "output": plain(outcome) }),
        });
        match self {
            Self::Messages => vec![json!({ "role": "user", "content": Value::from_iter(each) })],
            _ => each.collect(),
        }
    }

    /// The body that a stream's events add up to, if it has come to its end. `is_closed` says that
    /// no more will come.
    pub(super) fn assembled(self, events: &[Value], is_closed: bool) -> Option<Value> {
        match self {
            Self::Messages => messages::assembled(events),
            Self::Chat => is_closed.then(|| chat::assembled(events)).flatten(),
            Self::Responses => responses::assembled(events),
        }
    }

    /// What a body, or one event of a stream, reports.
    pub(super) fn usage(self, body: &Value) -> Option<Usage> {
        let places = [
            &body["usage"],
            &body["message"]["usage"],
            &body["response"]["usage"],
        ];
        places.into_iter().find_map(|usage| match self {
            Self::Messages => messages::usage(usage),
            Self::Chat => openai_usage(usage, chat::COUNTS),
            Self::Responses => openai_usage(usage, responses::COUNTS),
        })
    }

    /// `None` if `body` is not a reply of this API.
    pub(super) fn reply(self, body: &Value) -> Option<Reply> {
        match self {
            Self::Messages => messages::reply(body),
            Self::Chat => chat::reply(body),
            Self::Responses => responses::reply(body),
        }
    }
}

pub fn user(text: &str) -> Value {
    json!({ "role": "user", "content": text })
}

/// How much of the model's output an event of any API's stream carries. `None` if it is no sign
/// that the model has begun.
pub(super) fn output_bytes(event: &Value) -> Option<u64> {
    fn bytes(value: &Value) -> usize {
        match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(bytes).sum(),
            Value::Object(fields) => fields
                .iter()
                .filter(|(name, _)| *name != "role" && *name != "type")
                .map(|(_, it)| bytes(it))
                .sum(),
            _ => 0,
        }
    }
    let choice = &event["choices"][0];
    let written = bytes(&event["delta"]) + bytes(&choice["delta"]) + bytes(&choice["message"]);
    let opens_a_block = event["content_block"].is_object() || event["item"].is_object();
    (written > 0 || opens_a_block).then_some(written as u64)
}

fn string(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Adds a fragment of text to a field.
fn extend(field: &mut Value, fragment: &Value) {
    match (field, fragment) {
        (Value::String(text), Value::String(fragment)) => text.push_str(fragment),
        (field, fragment) if !fragment.is_null() => *field = fragment.clone(),
        _ => {}
    }
}

/// Capped, so that a server's nonsense cannot overflow a sum.
pub fn tokens(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(u32::MAX.into())
}

/// OpenAI counts cached tokens among the input's.
fn openai_usage(usage: &Value, [input, output]: [&str; 2]) -> Option<Usage> {
    let details = &usage[format!("{input}_details")];
    let (cache_reads, cache_writes) = (
        tokens(&details["cached_tokens"]),
        tokens(&details["cache_write_tokens"]),
    );
    let fresh_input = tokens(&usage[input]).saturating_sub(cache_reads + cache_writes);
    let written = tokens(&usage[output]) + separate_reasoning(usage, [input, output]);
    usage[output].is_u64().then_some(Usage {
        fresh_input,
        cache_writes,
        cache_reads,
        output: written,
    })
}

/// OpenAI counts reasoning among the output's tokens. Gemini and xAI bill it as output too, but
/// count it only in the total.
fn separate_reasoning(usage: &Value, [input, output]: [&str; 2]) -> u64 {
    let details = &usage[format!("{output}_details")];
    let reasoning = tokens(&details["reasoning_tokens"]).max(tokens(&usage["reasoning_tokens"]));
    let total = tokens(&usage["total_tokens"]);
    let beyond_both = total.saturating_sub(tokens(&usage[input]) + tokens(&usage[output]));
    let may_be_inside = total > 0 && reasoning <= tokens(&usage[output]);
    if may_be_inside {
        beyond_both
    } else {
        beyond_both.max(reasoning)
    }
}

pub use self::messages::usage as anthropic_usage;

impl ToolCall {
    /// `arguments` is JSON in a string, though some servers give the object itself.
    fn of_openai(id: &Value, place: usize, function: &Value) -> Self {
        Self {
            id: id
                .as_str()
                .filter(|id| !id.is_empty())
                .map_or_else(|| format!("call_{place}"), str::to_owned),
            name: string(&function["name"]),
            input: match &function["arguments"] {
                Value::String(arguments) => serde_json::from_str(arguments).unwrap_or_default(),
                arguments => arguments.clone(),
            },
        }
    }

    /// Written anew, since some servers refuse to be sent back their own malformed arguments.
    fn arguments(&self) -> String {
        if self.input.is_object() {
            self.input.to_string()
        } else {
            "{}".to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn azure_and_regional_hosts_are_asked_for_responses() {
        for (base, endpoint) in [
            (
                "https://eu.api.openai.com/v1",
                "https://eu.api.openai.com/v1/responses",
            ),
            (
                "https://a.openai.azure.com",
                "https://a.openai.azure.com/openai/v1/responses",
            ),
            (
                "https://a.services.ai.azure.com/openai/v1/",
                "https://a.services.ai.azure.com/openai/v1/responses",
            ),
            (
                "https://a.openai.azure.com/openai/deployments/d?api-version=1",
                "https://a.openai.azure.com/openai/responses?api-version=1",
            ),
        ] {
            assert!(is_openai(base), "{base}");
            assert_eq!(
                Api::Responses.endpoint(&base.parse().unwrap()).as_str(),
                endpoint
            );
        }
        assert!(!is_openai("https://a.services.ai.azure.com/models"));
        assert!(!is_openai("https://eu.api.openai.com.example/v1"));
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        for (completion, reasoning, total) in [
            (70, json!(50), json!(80)),
            (20, json!(50), json!(80)),
            (20, json!(null), json!(80)),
            (20, json!(50), json!(30)),
            (40, json!(30), json!(null)),
        ] {
            let details = json!({ "reasoning_tokens": reasoning });
            let usage = json!({ "prompt_tokens": 10, "completion_tokens": completion, "total_tokens": total, "completion_tokens_details": details });
            assert_eq!(
                openai_usage(&usage, chat::COUNTS).unwrap().output,
                70,
                "{usage}"
            );
        }
    }
}

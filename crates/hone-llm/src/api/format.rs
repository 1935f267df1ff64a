//! What a model API must implement, and the helpers that the implementations share.

use reqwest::{RequestBuilder, Url};
use serde_json::Value;

use crate::conversation::{Question, Reply, ToolResult};
use crate::key::ApiKey;
use crate::usage::Usage;

/// What stands for an empty reply in a conversation. Servers refuse an empty turn.
pub const NO_REPLY: &str = "(no reply)";

/// How one API writes requests and replies.
pub trait WireFormat: Sync {
    /// Where requests go, given the base URL as the user wrote it.
    fn endpoint(&self, base_url: &Url) -> Url;

    /// Adds the headers that the server needs, such as the key.
    fn authorize(&self, request: RequestBuilder, server: &Server) -> RequestBuilder;

    /// The body of a request. Fields that are null or an empty list are not sent.
    fn body(&self, request: &WireRequest) -> Value;

    /// The messages that answer a reply's tool calls.
    fn tool_results(&self, results: Vec<ToolResult>) -> Vec<Value>;

    /// Whether `event` is the last of its stream. Otherwise a stream is read until it closes.
    fn ends_stream(&self, event: &Value) -> bool;

    /// The body that a whole stream's events add up to, or `None` if the stream was cut off.
    fn assemble(&self, events: &[Value]) -> Option<Value>;

    /// Reads a body, or returns `None` if it is not a reply.
    fn reply(&self, body: &Value) -> Option<Reply>;

    /// The usage that a body, or one event of a stream, reports.
    fn usage(&self, body: &Value) -> Option<Usage>;

    /// How many bytes of the model's output an event carries, or `None` if the event is no sign
    /// that the model has begun. This bounds the bill for a stream that ends in an error.
    fn output_bytes(&self, event: &Value) -> Option<u64>;

    /// What may be changed in a request when a server objects to one of its fields.
    fn fallbacks(&self) -> &'static [FieldChange];

    /// The field of a message, or of one of its parts, that holds what the model is told.
    fn text_field(&self) -> &'static str {
        "content"
    }

    /// Whether this API may be used at that server without the user asking for it.
    fn is_spoken_at(&self, _base_url: &str) -> bool {
        true
    }
}

pub struct Server<'a> {
    pub base_url: &'a str,
    pub api_version: Option<&'a str>,
    pub key: Option<&'a ApiKey>,
}

pub struct WireRequest<'a> {
    pub base_url: &'a str,
    pub model: &'a str,
    pub effort: Option<&'a str>,
    pub stream: bool,
    pub question: &'a Question<'a>,
    /// The limit on the reply, which may be above or below the question's own.
    pub max_output: u64,
}

/// A change to a top-level field of a request.
#[derive(Clone, Copy)]
pub enum FieldChange {
    Omit(&'static str),
    Rename {
        from: &'static str,
        to: &'static str,
    },
}

/// The path of a base URL, without the endpoint that people sometimes paste along with it.
pub fn base_path(base_url: &Url) -> &str {
    let mut path = base_url.path();
    for end in ["/", "/messages", "/chat/completions", "/responses"] {
        path = path.trim_end_matches(end);
    }
    path
}

pub fn with_path(base_url: &Url, path: &str) -> Url {
    let mut url = base_url.clone();
    url.set_path(path);
    url
}

/// The string that `value` is, or an empty one.
pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of `list`, or none if it is not a list.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Appends a streamed fragment of text to a field. A fragment of any other type replaces it.
pub fn append(field: &mut Value, fragment: &Value) {
    match (field, fragment) {
        (Value::String(text), Value::String(fragment)) => text.push_str(fragment),
        (_, Value::Null) => {}
        (field, fragment) => *field = fragment.clone(),
    }
}

/// The length of all the text in `value`, leaving out the labels that the model did not write.
pub fn text_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(text_bytes).sum(),
        Value::Object(fields) => fields
            .iter()
            .filter(|(name, _)| *name != "role" && *name != "type")
            .map(|(_, field)| text_bytes(field))
            .sum(),
        _ => 0,
    }
}

//! How a call can fail, and what a server's error means. The same error may come with an HTTP
//! status, or inside a stream that began with 200.

use std::time::Duration;

use hone_core::text;
use serde_json::Value;

use crate::usage::Usage;

const MAX_MESSAGE_BYTES: usize = 400;

/// How one try went wrong.
pub enum CallFailure {
    /// No connection was made, so nothing was sent.
    Unreached(String),
    Reported(ServerError),
    /// The call may have been billed, but no reply arrived.
    Lost(String),
}

impl CallFailure {
    pub fn message(&self) -> &str {
        match self {
            Self::Unreached(message) | Self::Lost(message) => message,
            Self::Reported(error) => &error.message,
        }
    }
}

pub struct ServerError {
    pub cause: FailureCause,
    pub message: String,
    /// The field of the request that the server names as the cause.
    pub field: Option<String>,
    pub should_retry: bool,
    pub retry_after: Option<Duration>,
    /// With none, the model had not begun, and nothing is billed.
    pub partial_reply: Option<PartialReply>,
}

/// What the model had done before an error ended its reply.
pub struct PartialReply {
    /// The usage that the server last reported.
    pub usage: Option<Usage>,
    /// How many tokens the model may have written.
    pub max_output: u64,
}

impl ServerError {
    /// `status` is the HTTP status, unless that was a success.
    pub fn new(status: Option<u16>, body: &Value) -> Self {
        let error = error_in(body).unwrap_or(body);
        let cause = FailureCause::of(status, error);
        Self {
            cause,
            message: match status {
                Some(status) => format!("the server answered {status}: {}", message_in(body)),
                None => format!("the reply ended in an error: {}", message_in(body)),
            },
            field: error["param"].as_str().map(str::to_owned),
            should_retry: cause == FailureCause::Transient,
            retry_after: None,
            partial_reply: None,
        }
    }

    /// Whether the server objects to this field of the request. Many name the field only in their
    /// message, where a plain word such as `store` proves nothing.
    pub fn objects_to(&self, field: &str) -> bool {
        let is_named = self.field.as_deref() == Some(field)
            || (field.contains('_') && self.message.contains(field));
        self.cause == FailureCause::BadRequest && is_named
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    /// An overload, a rate limit or a fault of the server's: the same request may succeed later.
    Transient,
    Credit,
    Key,
    /// There is no such model, or no API at that address.
    NotFound,
    ContextLength,
    ContentPolicy,
    BadRequest,
}

/// The values of an error's `type` or `code`, and the phrases in its message, that show a cause.
struct Signs {
    codes: &'static [&'static str],
    phrases: &'static [&'static str],
}

const CREDIT: Signs = Signs {
    codes: &[
        "billing_error",
        "insufficient_quota",
        "billing_hard_limit_reached",
        "billing_not_active",
    ],
    phrases: &[
        "credit balance",
        "insufficient balance",
        "insufficient credit",
        "usage limit",
    ],
};
const CONTENT_POLICY: Signs = Signs {
    codes: &[
        "content_filter",
        "content_policy_violation",
        "invalid_prompt",
        "bio_policy",
        "cyber_policy",
        "misalignment_policy_violation",
    ],
    phrases: &["content filter"],
};
const CONTEXT_LENGTH: Signs = Signs {
    codes: &[
        "context_length_exceeded",
        "exceed_context_size_error",
        "request_too_large",
    ],
    phrases: &[
        "context length",
        "context window",
        "context size",
        "context limit",
        "prompt is too long",
        "input token count",
    ],
};
const KEY: Signs = Signs {
    codes: &[
        "authentication_error",
        "permission_error",
        "invalid_api_key",
    ],
    phrases: &["api key"],
};
const NOT_FOUND: Signs = Signs {
    codes: &["not_found_error", "model_not_found"],
    phrases: &[],
};
const BAD_REQUEST: Signs = Signs {
    codes: &["invalid_request_error", "data_residency_mismatch"],
    phrases: &[],
};

impl FailureCause {
    /// Classifies an error object. The status alone misleads: low credit is a 400 at Anthropic and
    /// a 429 at OpenAI, and a bad key is a 400 at Google.
    pub fn of(status: Option<u16>, error: &Value) -> Self {
        // OpenRouter, Google and llama.cpp give a status as the code, inside a stream too.
        let status = status.map(u64::from).or(error["code"].as_u64());
        let message = message_in(error).to_lowercase();
        let has_code = |code: &&str| error["type"] == *code || error["code"] == *code;
        let shows = |signs: Signs| {
            signs.codes.iter().any(has_code)
                || signs.phrases.iter().any(|phrase| message.contains(phrase))
        };
        // Google words its per-minute limit just as OpenAI words an empty account.
        let is_over_quota = message.contains("exceeded your current quota")
            && error["status"] != "RESOURCE_EXHAUSTED";
        match status {
            Some(402) => Self::Credit,
            _ if is_over_quota || shows(CREDIT) => Self::Credit,
            _ if shows(CONTENT_POLICY) => Self::ContentPolicy,
            _ if shows(CONTEXT_LENGTH) => Self::ContextLength,
            Some(408 | 409 | 429 | 500..=599) => Self::Transient,
            Some(401 | 403) => Self::Key,
            Some(300..=399 | 404 | 405) => Self::NotFound,
            Some(413) => Self::ContextLength,
            _ if shows(KEY) => Self::Key,
            _ if shows(NOT_FOUND) => Self::NotFound,
            Some(400..=499) => Self::BadRequest,
            _ if shows(BAD_REQUEST) => Self::BadRequest,
            _ => Self::Transient,
        }
    }
}

/// Whether a body, or an event of a stream, reports an error.
pub fn is_error(body: &Value) -> bool {
    body["type"] == "error"
        || body["type"] == "response.failed"
        || body["choices"][0]["finish_reason"] == "error"
        || error_in(body).is_some()
}

/// The error object, wherever this server puts it. Google wraps its body in a list.
fn error_in(body: &Value) -> Option<&Value> {
    [body, &body[0], &body["response"], &body["choices"][0]]
        .into_iter()
        .map(|parent| &parent["error"])
        .find(|error| !error.is_null())
}

/// What the server says in `body`, shortened.
pub fn message_in(body: &Value) -> String {
    let error = error_in(body).unwrap_or(body);
    let message = match error["message"].as_str().or(error.as_str()) {
        Some(message) => message.to_owned(),
        None => body.to_string(),
    };
    text::clip(message.trim(), MAX_MESSAGE_BYTES).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::FailureCause::*;
    use super::*;

    fn typed(kind: &str, message: &str) -> Value {
        json!({ "type": "error", "error": { "type": kind, "message": message } })
    }

    #[test]
    fn the_body_overrules_a_misleading_status() {
        let invalid = |message| typed("invalid_request_error", message);
        let google =
            |status, message| json!([{ "error": { "status": status, "message": message } }]);
        for (status, body, cause) in [
            (400, invalid("Your credit balance is too low"), Credit),
            (400, invalid("prompt is too long: 9 > 8"), ContextLength),
            (400, invalid("effort: unknown"), BadRequest),
            (429, typed("insufficient_quota", ""), Credit),
            (
                429,
                google("RESOURCE_EXHAUSTED", "You exceeded your current quota"),
                Transient,
            ),
            (
                400,
                google("INVALID_ARGUMENT", "Please pass a valid API key"),
                Key,
            ),
            (504, json!("context deadline exceeded"), Transient),
        ] {
            assert_eq!(ServerError::new(Some(status), &body).cause, cause, "{body}");
        }
    }

    #[test]
    fn an_error_inside_a_stream_is_found_and_classified() {
        let failed =
            |code| json!({ "type": "response.failed", "response": { "error": { "code": code } } });
        for (event, cause) in [
            (typed("overloaded_error", "Overloaded"), Transient),
            (typed("authentication_error", ""), Key),
            (failed("insufficient_quota"), Credit),
            (failed("invalid_prompt"), ContentPolicy),
            (
                json!({ "type": "error", "code": "context_length_exceeded" }),
                ContextLength,
            ),
            (json!({ "choices": [{ "error": { "code": 402 } }] }), Credit),
        ] {
            assert!(is_error(&event), "{event}");
            assert_eq!(ServerError::new(None, &event).cause, cause, "{event}");
        }
        let started = json!({ "type": "response.created", "response": { "error": null } });
        assert!(!is_error(&started));
    }
}

//! What a server's error means. The same error may come with an HTTP status, or inside a stream
//! that began with 200.

use std::time::Duration;

use hone_core::text;
use serde_json::Value;

use super::Usage;

const MAX_MESSAGE: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An overload, a rate limit or a fault of the server's: the same request may succeed later.
    Transient,
    Credit,
    Key,
    /// The model, or the API's address.
    NotFound,
    ContextLength,
    ContentPolicy,
    BadRequest,
}

/// An error that the server reported.
pub struct Failure {
    pub cause: Cause,
    pub why: String,
    /// The field of the request that the server names as the cause.
    pub field: Option<String>,
    pub retry: bool,
    pub retry_after: Option<Duration>,
    /// With none, the model had not begun, and nothing is billed.
    pub work: Option<Work>,
}

/// What the model had done before an error ended its reply.
pub struct Work {
    /// As last reported.
    pub usage: Option<Usage>,
    /// How many tokens it may have written since.
    pub max_output: u64,
}

impl Failure {
    /// `status` is the HTTP status, unless that was a success.
    pub fn of(status: Option<u16>, body: &Value) -> Self {
        let error = error_in(body);
        let cause = Cause::of(status, error);
        Self {
            cause,
            why: match status {
                Some(status) => format!("the server answered {status}: {}", message(body)),
                None => format!("the reply ended in an error: {}", message(body)),
            },
            field: error["param"].as_str().map(str::to_owned),
            retry: cause == Cause::Transient,
            retry_after: None,
            work: None,
        }
    }
}

impl Cause {
    /// A status alone misleads: low credit is a 400 at Anthropic and a 429 at OpenAI, and a bad key
    /// is a 400 at Google.
    pub fn of(status: Option<u16>, error: &Value) -> Self {
        // OpenRouter, Google and llama.cpp give a status as the code, inside a stream too.
        let status = status.map(u64::from).or(error["code"].as_u64());
        let is = |kinds: &[&str]| {
            kinds
                .iter()
                .any(|kind| error["type"] == *kind || error["code"] == *kind)
        };
        let said = message(error).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));

        // Google words a limit for each minute as OpenAI words an empty account.
        let is_over_quota =
            says(&["exceeded your current quota"]) && error["status"] != "RESOURCE_EXHAUSTED";
        if status == Some(402)
            || is_over_quota
            || is(&[
                "billing_error",
                "insufficient_quota",
                "billing_hard_limit_reached",
                "billing_not_active",
            ])
            || says(&[
                "credit balance",
                "insufficient balance",
                "insufficient credit",
                "usage limit",
            ])
        {
            return Self::Credit;
        }
        if is(&[
            "content_filter",
            "content_policy_violation",
            "invalid_prompt",
        ]) || is(&[
            "bio_policy",
            "cyber_policy",
            "misalignment_policy_violation",
        ]) || says(&["content filter"])
        {
            return Self::ContentPolicy;
        }
        if is(&[
            "context_length_exceeded",
            "exceed_context_size_error",
            "request_too_large",
        ]) || says(&[
            "context length",
            "context window",
            "context size",
            "context limit",
        ]) || says(&["prompt is too long", "input token count"])
        {
            return Self::ContextLength;
        }
        match status {
            Some(408 | 409 | 429 | 500..=599) => Self::Transient,
            Some(401 | 403) => Self::Key,
            Some(300..=399 | 404 | 405) => Self::NotFound,
            Some(413) => Self::ContextLength,
            _ if is(&[
                "authentication_error",
                "permission_error",
                "invalid_api_key",
            ]) =>
            {
                Self::Key
            }
            _ if says(&["api key"]) => Self::Key,
            _ if is(&["not_found_error", "model_not_found"]) => Self::NotFound,
            Some(400..=499) => Self::BadRequest,
            _ if is(&["invalid_request_error", "data_residency_mismatch"]) => Self::BadRequest,
            _ => Self::Transient,
        }
    }
}

/// Whether a body, or an event of a stream, reports an error.
pub fn is_error(body: &Value) -> bool {
    body["type"] == "error"
        || body["type"] == "response.failed"
        || body["choices"][0]["finish_reason"] == "error"
        || !std::ptr::eq(error_in(body), body)
}

/// The error object, wherever this server puts it. Google wraps its body in a list.
fn error_in(body: &Value) -> &Value {
    let places = [body, &body[0], &body["response"], &body["choices"][0]];
    places
        .into_iter()
        .map(|place| &place["error"])
        .find(|error| !error.is_null())
        .unwrap_or(body)
}

pub fn message(body: &Value) -> String {
    let error = error_in(body);
    let said = error["message"]
        .as_str()
        .or(error.as_str())
        .map_or_else(|| body.to_string(), str::to_owned);
    text::clip(said.trim(), MAX_MESSAGE).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_service_s_errors_are_told_apart() {
        let typed = |kind: &str, said: &str| json!({ "type": "error", "error": { "type": kind, "message": said } });
        let failed = |code: &str| json!({ "type": "response.failed", "response": { "error": { "code": code } } });
        let google =
            |status: &str, said: &str| json!([{ "error": { "status": status, "message": said } }]);
        for (status, body, cause) in [
            (
                Some(400),
                typed("invalid_request_error", "Your credit balance is too low"),
                Cause::Credit,
            ),
            (
                Some(400),
                typed("invalid_request_error", "prompt is too long: 9 > 8"),
                Cause::ContextLength,
            ),
            (
                Some(400),
                typed("invalid_request_error", "effort: unknown"),
                Cause::BadRequest,
            ),
            (Some(429), typed("insufficient_quota", ""), Cause::Credit),
            (
                Some(429),
                google("RESOURCE_EXHAUSTED", "You exceeded your current quota"),
                Cause::Transient,
            ),
            (
                Some(400),
                google("INVALID_ARGUMENT", "Please pass a valid API key"),
                Cause::Key,
            ),
            (
                Some(504),
                json!("context deadline exceeded"),
                Cause::Transient,
            ),
            (
                None,
                typed("overloaded_error", "Overloaded"),
                Cause::Transient,
            ),
            (None, typed("authentication_error", ""), Cause::Key),
            (None, failed("insufficient_quota"), Cause::Credit),
            (None, failed("invalid_prompt"), Cause::ContentPolicy),
            (
                None,
                json!({ "type": "error", "code": "context_length_exceeded" }),
                Cause::ContextLength,
            ),
            (
                None,
                json!({ "choices": [{ "error": { "code": 402 } }] }),
                Cause::Credit,
            ),
        ] {
            assert_eq!(Failure::of(status, &body).cause, cause, "{body}");
            assert!(status.is_some() || is_error(&body), "{body}");
        }
        assert!(!is_error(
            &json!({ "type": "response.created", "response": { "error": null } })
        ));
    }
}

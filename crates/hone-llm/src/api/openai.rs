//! What OpenAI's two APIs share: hosts, keys, token counts and tool calls.

use reqwest::{RequestBuilder, Url};
use serde_json::Value;

use super::format::{Server, base_path, string};
use crate::conversation::ToolCall;
use crate::usage::{Usage, token_count};
use crate::vendor::{host_ends_with, is_same_host};

const AZURE_OPENAI_HOSTS: [&str; 3] = [".openai.azure.com", ".openai.azure.us", ".openai.azure.cn"];
/// These serve other vendors' models too, under other paths.
const AZURE_GENERAL_HOSTS: [&str; 2] = [".cognitiveservices.azure.com", ".services.ai.azure.com"];

/// Whether OpenAI's own API is served there, and not only one like it.
pub fn is_openai(base_url: &str) -> bool {
    is_same_host(base_url, "https://api.openai.com")
        || host_ends_with(base_url, ".api.openai.com")
        || is_azure(base_url)
}

fn is_azure(base_url: &str) -> bool {
    let is_on = |hosts: &[&str]| hosts.iter().any(|host| host_ends_with(base_url, host));
    let has_openai_path = Url::parse(base_url)
        .is_ok_and(|url| url.path() == "/" || url.path().starts_with("/openai"));
    is_on(&AZURE_OPENAI_HOSTS) || (is_on(&AZURE_GENERAL_HOSTS) && has_openai_path)
}

/// The path that the endpoints are under. It is `/v1` for a base URL with no path.
pub fn versioned_path(base_url: &Url) -> &str {
    let path = base_path(base_url);
    if is_azure(base_url.as_str()) && !path.ends_with("/openai/v1") {
        let is_dated = base_url
            .query_pairs()
            .any(|(name, _)| name == "api-version");
        return if is_dated { "/openai" } else { "/openai/v1" };
    }
    if path.is_empty() { "/v1" } else { path }
}

pub fn authorize(request: RequestBuilder, server: &Server) -> RequestBuilder {
    match server.key {
        None => request,
        Some(key) if is_azure(server.base_url) && !key.is_bearer_token() => {
            request.header("api-key", &key.secret)
        }
        Some(key) => request.bearer_auth(&key.secret),
    }
}

/// What an API calls its two counts of tokens.
pub struct UsageFields {
    pub input: &'static str,
    pub output: &'static str,
}

impl UsageFields {
    /// OpenAI counts cached tokens among the input's.
    pub fn read(&self, usage: &Value) -> Option<Usage> {
        if !usage[self.output].is_u64() {
            return None;
        }
        let details = &usage[format!("{}_details", self.input)];
        let cache_reads = token_count(&details["cached_tokens"]);
        let cache_writes = token_count(&details["cache_write_tokens"]);
        Some(Usage {
            fresh_input: token_count(&usage[self.input]).saturating_sub(cache_reads + cache_writes),
            cache_writes,
            cache_reads,
            output: token_count(&usage[self.output]) + self.separate_reasoning(usage),
        })
    }

    /// OpenAI counts reasoning among the output's tokens. Gemini and xAI bill it as output too, but
    /// count it only in the total.
    pub fn separate_reasoning(&self, usage: &Value) -> u64 {
        let details = &usage[format!("{}_details", self.output)];
        let reasoning =
            token_count(&details["reasoning_tokens"]).max(token_count(&usage["reasoning_tokens"]));
        let output = token_count(&usage[self.output]);
        let total = token_count(&usage["total_tokens"]);
        let unaccounted = total.saturating_sub(token_count(&usage[self.input]) + output);
        let may_be_in_output = total > 0 && reasoning <= output;
        if may_be_in_output {
            unaccounted
        } else {
            unaccounted.max(reasoning)
        }
    }
}

/// Reads the tool call at `index` of a reply. Its `arguments` are JSON in a string, though some
/// servers give the object itself, and some give no `id`.
pub fn tool_call(id: &Value, index: usize, function: &Value) -> ToolCall {
    ToolCall {
        id: match string(id) {
            "" => format!("call_{index}"),
            id => id.to_owned(),
        },
        name: string(&function["name"]).to_owned(),
        input: match &function["arguments"] {
            Value::String(arguments) => serde_json::from_str(arguments).unwrap_or_default(),
            arguments => arguments.clone(),
        },
    }
}

/// A call's arguments, written anew. Some servers refuse to be sent their own malformed ones.
pub fn arguments(call: &ToolCall) -> String {
    if call.input.is_object() {
        call.input.to_string()
    } else {
        "{}".to_owned()
    }
}

/// These APIs have no field that marks a tool's result as an error.
pub fn result_text(outcome: Result<String, String>) -> String {
    outcome.unwrap_or_else(|text| format!("error: {text}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn azure_and_regional_hosts_have_their_own_paths() {
        for (base_url, path) in [
            ("https://eu.api.openai.com/v1", "/v1"),
            ("https://a.openai.azure.com", "/openai/v1"),
            ("https://a.services.ai.azure.com/openai/v1/", "/openai/v1"),
            (
                "https://a.openai.azure.com/openai/deployments/d?api-version=1",
                "/openai",
            ),
        ] {
            assert!(is_openai(base_url), "{base_url}");
            assert_eq!(versioned_path(&base_url.parse().unwrap()), path);
        }
        assert!(!is_openai("https://a.services.ai.azure.com/models"));
        assert!(!is_openai("https://eu.api.openai.com.example/v1"));
    }

    #[test]
    fn reasoning_is_counted_once_wherever_it_is_reported() {
        let fields = UsageFields {
            input: "prompt_tokens",
            output: "completion_tokens",
        };
        for (completion, reasoning, total) in [
            (70, Some(50), Some(80)),
            (20, Some(50), Some(80)),
            (20, None, Some(80)),
            (20, Some(50), Some(30)),
            (40, Some(30), None),
        ] {
            let usage = json!({
                "prompt_tokens": 10,
                "completion_tokens": completion,
                "total_tokens": total,
                "completion_tokens_details": { "reasoning_tokens": reasoning },
            });
            assert_eq!(fields.read(&usage).unwrap().output, 70, "{usage}");
        }
    }
}

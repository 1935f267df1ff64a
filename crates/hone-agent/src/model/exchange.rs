//! One request, and what comes back: a stream of events, a whole body, or a refusal.

use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use hone_core::text;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::failure::{self, Failure, Work};
use super::wire::{self, Api, Reply};

/// A stream takes some hundred bytes for each token.
const MAX_BYTES: usize = 64 << 20;
/// Thinking may be hidden from a stream. No model that hides it writes faster than this.
const MAX_TOKENS_PER_SECOND: f64 = 500.0;

/// How one try went wrong.
pub enum Mishap {
    /// Nothing was sent.
    Unreached(String),
    Reported(Failure),
    /// Perhaps worked on and billed, with nothing to show.
    Lost(String),
}

impl Mishap {
    pub fn why(&self) -> &str {
        let (Self::Unreached(why) | Self::Lost(why) | Self::Reported(Failure { why, .. })) = self;
        why
    }
}

/// `scrub` takes secrets out of whatever the server says.
pub async fn send(
    request: RequestBuilder,
    api: Api,
    scrub: &dyn Fn(&str) -> String,
) -> Result<Reply, Mishap> {
    let start = Instant::now();
    let response = request
        .send()
        .await
        .map_err(|error| if error.is_connect() { Mishap::Unreached } else { Mishap::Lost }(root_cause(&error)))?;
    let (status, headers) = (response.status(), response.headers().clone());
    let is_stream = header(&headers, CONTENT_TYPE.as_str())
        .is_some_and(|kind| kind.starts_with("text/event-stream"));
    let mut events = Vec::new();
    let body = match is_stream && status.is_success() {
        true => streamed(response, api, &mut events)
            .await
            .map_err(Mishap::Lost)?,
        false => match whole(response).await {
            Ok(text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            Err(why) if status.is_success() => return Err(Mishap::Lost(why)),
            Err(why) => Value::String(why),
        },
    };
    let body: Value = serde_json::from_str(&scrub(&body.to_string())).unwrap_or_default();
    if !status.is_success() {
        let failure = Failure::of(Some(status.as_u16()), &body);
        return Err(Mishap::Reported(Failure {
            retry: header(&headers, "x-should-retry")
                .map_or(failure.retry, |advice| advice == "true"),
            retry_after: retry_after(&headers),
            ..failure
        }));
    }
    if failure::is_error(&body) {
        let work = work_before(&body, &events, api, start.elapsed());
        return Err(Mishap::Reported(Failure {
            work,
            ..Failure::of(None, &body)
        }));
    }
    api.reply(&body).ok_or_else(|| {
        Mishap::Lost(format!(
            "the server's answer is no reply: {}",
            failure::message(&body)
        ))
    })
}

/// What may be billed of a reply that ended in `error`, after these `events`.
fn work_before(error: &Value, events: &[Value], api: Api, elapsed: Duration) -> Option<Work> {
    if let Some(usage) = api.usage(error).filter(|usage| usage.input() > 0) {
        return Some(Work {
            usage: Some(usage),
            max_output: 0,
        });
    }
    // A token is at least a byte.
    let shown = events
        .iter()
        .chain([error])
        .filter_map(wire::output_bytes)
        .reduce(|a, b| a + b)?;
    let hidden = (elapsed.as_secs_f64() * MAX_TOKENS_PER_SECOND) as u64;
    Some(Work {
        usage: events.iter().find_map(|event| api.usage(event)),
        max_output: shown + hidden,
    })
}

fn too_long() -> String {
    format!("the reply is longer than {}", text::size(MAX_BYTES as u64))
}

async fn whole(mut response: Response) -> Result<String, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_BYTES {
            return Err(too_long());
        }
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The body that the stream adds up to, or the event that reports an error. The other events go
/// into `events`.
async fn streamed(response: Response, api: Api, events: &mut Vec<Value>) -> Result<Value, String> {
    let mut received = 0;
    let chunks = response.bytes_stream().map(|chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(root_cause(&error)))?;
        received += chunk.len();
        if received > MAX_BYTES {
            Err(std::io::Error::other(too_long()))
        } else {
            Ok(chunk)
        }
    });
    let (mut stream, mut why) = (
        std::pin::pin!(SseByteStream::new(chunks)),
        "the stream was cut off".to_owned(),
    );
    while let Some(event) = stream.next().await {
        let event = match event
            .as_ref()
            .map(|event| event.data.as_deref().map(str::trim))
        {
            Ok(None | Some("")) => continue,
            Ok(Some("[DONE]")) => break,
            // Going on would leave a hole in the reply.
            Ok(Some(data)) => serde_json::from_str::<Value>(data)
                .map_err(|_| "the stream holds an event that is not JSON".to_owned())?,
            Err(error) => {
                why = format!("{why}: {}", root_cause(error));
                break;
            }
        };
        if failure::is_error(&event) {
            return Ok(event);
        }
        events.push(event);
        if let Some(body) = api.assembled(events, false) {
            return Ok(body);
        }
    }
    api.assembled(events, true).ok_or(why)
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers
        .get(name)
        .and_then(|value| value.to_str().ok())
        .map(str::trim)
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let span = |name, unit: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? * unit).ok()
    };
    let until = || {
        httpdate::parse_http_date(header(headers, "retry-after")?)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    span("retry-after-ms", 1e-3)
        .or_else(|| span("retry-after", 1.0))
        .or_else(until)
}

fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

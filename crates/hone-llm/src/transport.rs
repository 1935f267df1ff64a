//! One HTTP request to a model's server, and what comes back: a stream of events, a whole body, or
//! an error.

use std::cell::RefCell;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use hone_core::{Context, Result, text};
use hone_http::root_cause;
use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::redirect::Policy;
use reqwest::{Response, Url};
use serde_json::Value;
use sse_stream::SseByteStream;

use crate::api::{FieldChange, Server, WireFormat, WireRequest};
use crate::conversation::{Question, Reply};
use crate::failure::{self, CallFailure, PartialReply, ServerError};
use crate::key::{self, ApiKey};
use crate::settings::ModelSettings;

/// A stream takes some hundred bytes for each token.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// Thinking may be hidden from a stream. No model that hides it writes faster than this.
const MAX_TOKENS_PER_SECOND: f64 = 500.0;
const STREAM_READ_TIMEOUT: Duration = Duration::from_secs(300);
/// Without a stream, nothing arrives while the model thinks.
const WHOLE_REPLY_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct Transport {
    pub model: ModelSettings,
    pub endpoint: Url,
    pub key: Option<ApiKey>,
    http: reqwest::Client,
    /// What this server has been found to need changed in every request.
    changes: RefCell<Vec<FieldChange>>,
}

impl Transport {
    pub fn new(model: &ModelSettings) -> Result<Self> {
        let key = model.key()?;
        let base_url = key::parse_base_url(&model.base_url)?;
        let timeout = if model.stream {
            STREAM_READ_TIMEOUT
        } else {
            WHOLE_REPLY_TIMEOUT
        };
        let http = hone_http::builder(&base_url)
            // A redirect would carry the key to another host.
            .redirect(Policy::none())
            .read_timeout(timeout)
            .build()
            .doing("setting up HTTP")?;
        Ok(Self {
            model: model.clone(),
            endpoint: model.api.format().endpoint(&base_url),
            key,
            http,
            changes: RefCell::default(),
        })
    }

    fn format(&self) -> &'static dyn WireFormat {
        self.model.api.format()
    }

    pub fn body(&self, question: &Question, max_output: u64) -> Value {
        let mut body = self.format().body(&WireRequest {
            base_url: &self.model.base_url,
            model: &self.model.name,
            effort: self.model.effort.as_deref(),
            stream: self.model.stream,
            question,
            max_output,
        });
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|_, value| {
                !value.is_null() && !value.as_array().is_some_and(Vec::is_empty)
            });
            for change in self.changes.borrow().iter() {
                match *change {
                    FieldChange::Omit(field) => {
                        fields.remove(field);
                    }
                    FieldChange::Rename { from, to } => {
                        if let Some(value) = fields.remove(from) {
                            fields.insert(to.into(), value);
                        }
                    }
                }
            }
        }
        body
    }

    /// If the server objects to a field of `sent` that has a fallback, uses the fallback from now
    /// on. Returns whether it did.
    pub fn adapt(&self, error: &ServerError, sent: &Value) -> bool {
        let was_sent = |field: &str| sent.get(field).is_some();
        let change = self
            .format()
            .fallbacks()
            .iter()
            .find(|change| match **change {
                FieldChange::Omit(field) => was_sent(field) && error.objects_to(field),
                FieldChange::Rename { from, to } => was_sent(from) && error.objects_to(to),
            });
        self.changes.borrow_mut().extend(change);
        change.is_some()
    }

    pub async fn send(&self, body: &Value) -> Result<Reply, CallFailure> {
        let server = Server {
            base_url: &self.model.base_url,
            api_version: self.model.api_version.as_deref(),
            key: self.key.as_ref(),
        };
        let request = self.http.post(self.endpoint.clone());
        let request = self.format().authorize(request, &server).json(body);
        let start = Instant::now();
        let response = match request.send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                return Err(CallFailure::Unreached(root_cause(&error)));
            }
            Err(error) => return Err(CallFailure::Lost(root_cause(&error))),
        };
        if !response.status().is_success() {
            return Err(CallFailure::Reported(self.read_error(response).await));
        }

        let is_stream = header(response.headers(), CONTENT_TYPE.as_str())
            .is_some_and(|kind| kind.starts_with("text/event-stream"));
        let mut events = Vec::new();
        let received = if is_stream {
            read_stream(response, self.format(), &mut events).await
        } else {
            read_whole(response).await
        };
        let received = self.redact(received.map_err(CallFailure::Lost)?);
        if failure::is_error(&received) {
            return Err(CallFailure::Reported(ServerError {
                partial_reply: self.partial_reply(&events, &received, start.elapsed()),
                ..ServerError::new(None, &received)
            }));
        }
        self.format().reply(&received).ok_or_else(|| {
            let message = failure::message_in(&received);
            CallFailure::Lost(format!("the server's answer is no reply: {message}"))
        })
    }

    async fn read_error(&self, response: Response) -> ServerError {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let body = read_whole(response).await.unwrap_or_else(Value::String);
        let mut error = ServerError::new(Some(status), &self.redact(body));
        if let Some(advice) = header(&headers, "x-should-retry") {
            error.should_retry = advice == "true";
        }
        error.retry_after = retry_after(&headers);
        error
    }

    fn redact(&self, body: Value) -> Value {
        match &self.key {
            Some(key) => serde_json::from_str(&key.redact(&body.to_string())).unwrap_or_default(),
            None => body,
        }
    }

    /// What may be billed of a reply that ended in `error` after these `events`.
    fn partial_reply(
        &self,
        events: &[Value],
        error: &Value,
        elapsed: Duration,
    ) -> Option<PartialReply> {
        let format = self.format();
        if let Some(usage) = format.usage(error).filter(|usage| usage.input() > 0) {
            return Some(PartialReply {
                usage: Some(usage),
                max_output: 0,
            });
        }
        // A token is at least a byte.
        let shown = events
            .iter()
            .chain([error])
            .filter_map(|event| format.output_bytes(event))
            .reduce(|sum, bytes| sum + bytes)?;
        let hidden = (elapsed.as_secs_f64() * MAX_TOKENS_PER_SECOND) as u64;
        Some(PartialReply {
            usage: events.iter().find_map(|event| format.usage(event)),
            max_output: shown + hidden,
        })
    }
}

/// Reads a body as JSON, or else as a string.
async fn read_whole(mut response: Response) -> Result<Value, String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_REPLY_BYTES {
            return Err(too_long());
        }
    }
    let text = String::from_utf8_lossy(&bytes);
    Ok(serde_json::from_str(&text).unwrap_or_else(|_| text.into()))
}

/// Returns the body that the stream adds up to, or the event that reports an error. The other
/// events go into `events`.
async fn read_stream(
    response: Response,
    format: &dyn WireFormat,
    events: &mut Vec<Value>,
) -> Result<Value, String> {
    let mut received = 0;
    let chunks = response.bytes_stream().map(|chunk| {
        let chunk = chunk.map_err(|error| std::io::Error::other(root_cause(&error)))?;
        received += chunk.len();
        if received > MAX_REPLY_BYTES {
            return Err(std::io::Error::other(too_long()));
        }
        Ok(chunk)
    });
    let mut stream = std::pin::pin!(SseByteStream::new(chunks));
    while let Some(event) = stream.next().await {
        let data = match event {
            Ok(event) => event.data.unwrap_or_default(),
            Err(error) => {
                let cut_off = || format!("the stream was cut off: {}", root_cause(&error));
                return format.assemble(events).ok_or_else(cut_off);
            }
        };
        let event: Value = match data.trim() {
            "" => continue,
            "[DONE]" => break,
            // Skipping a damaged event would leave a hole in the reply.
            data => {
                serde_json::from_str(data).or(Err("the stream holds an event that is not JSON"))?
            }
        };
        if failure::is_error(&event) {
            return Ok(event);
        }
        let is_last = format.ends_stream(&event);
        events.push(event);
        if is_last {
            break;
        }
    }
    format
        .assemble(events)
        .ok_or_else(|| "the stream was cut off".into())
}

fn too_long() -> String {
    format!(
        "the reply is longer than {}",
        text::size(MAX_REPLY_BYTES as u64)
    )
}

fn header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// How long the server asks to wait, as milliseconds, as seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let duration = |name, unit: f64| {
        let count: f64 = header(headers, name)?.parse().ok()?;
        Duration::try_from_secs_f64(count * unit).ok()
    };
    if let Some(wait) = duration("retry-after-ms", 1e-3).or(duration("retry-after", 1.0)) {
        return Some(wait);
    }
    let date = httpdate::parse_http_date(header(headers, "retry-after")?).ok()?;
    date.duration_since(SystemTime::now()).ok()
}

//! Calling a model: within the budget, with retries, and with every call in the ledger.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use hone_core::{Context, Error, Result, secrets, text};
use hone_ledger::{Call, CallPurpose, CallState};
use reqwest::Url;
use serde_json::{Value, json};

use super::Usage;
use super::exchange::{self, Mishap, Turned};
use super::wire::{self, Api, Reply, Request};
use crate::keys::{self, Key};
use crate::tools::Tool;
use crate::{Budget, Ending, Event, ModelSettings, Session};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const LONGEST_GAP_IN_A_STREAM: Duration = Duration::from_secs(300);
/// Without a stream, nothing comes while a model thinks.
const LONGEST_WHOLE_REPLY: Duration = Duration::from_secs(1800);
/// A server that has never been reached is more likely misnamed than down.
const RETRIES_TO_REACH: u32 = 2;
/// What a server may add to a prompt, to explain tools.
const HIDDEN_PROMPT_TOKENS: u64 = 1000;
/// Enough for a short note, and the thinking before it.
const MOST_NOTE_TOKENS: u32 = 4000;
/// Fields that a request can do without, if a server objects to one.
const DISPENSABLE: [&str; 4] = ["stream_options", "include", "store", "cache_control"];

pub struct Client {
    pub settings: ModelSettings,
    http: reqwest::Client,
    endpoint: Url,
    key: Option<Key>,
    has_reached: Cell<bool>,
    left_out: RefCell<Vec<String>>,
}

pub struct Question<'a> {
    pub purpose: CallPurpose,
    pub about: Option<&'a str>,
    pub round: Option<u32>,
    pub instructions: &'a str,
    pub messages: &'a [Value],
    /// How many of the last messages are new since the last reply.
    pub new: usize,
    pub tools: &'a [Tool],
    pub max_tokens: u32,
    /// What the model has written so far in this conversation. Its reasoning may come back as more tokens than bytes.
    pub written: u64,
}

pub enum Answer<T = Reply> {
    Reply(T),
    Stop(Ending),
    /// It will not take this question, though it may others. A conversation may have grown too long.
    Refused(Error),
}

/// A server's address, which will be stored with the run.
pub fn server(base_url: &str) -> Result<Url> {
    let base = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let base = base.ok_or_else(|| {
        Error::input(format!("`{base_url}` is not a URL")).hint("write, say, http://localhost:8080/v1")
    })?;
    if base.password().is_some() || base.query_pairs().any(|(name, _)| secrets::may_be_secret(name.as_ref().as_ref())) {
        return Err(Error::input("the base URL holds a password or a key, which would be stored with the run")
            .hint("put it in the environment, and name it with `--key-variable`"));
    }
    Ok(base)
}

pub fn unknown_price(model: &str) -> Error {
    Error::input(format!("the price of `{model}` is not known, so `--max-usd` cannot be kept")).hint(
        "add `--price INPUT,OUTPUT` (or `--reviewer-price`, `--reader-price`), in dollars for a million tokens; `0,0` if it is free",
    )
}

impl Client {
    pub fn new(settings: &ModelSettings, budget: Budget) -> Result<Self> {
        let (key, base) = (settings.key()?, server(&settings.base_url)?);
        if budget.usd.is_some() && settings.price.is_none() {
            return Err(unknown_price(&settings.name));
        }
        // A redirect would carry the key to another host.
        let http = hone_knowledge::http::builder(&base).redirect(reqwest::redirect::Policy::none());
        let http = http.read_timeout(if settings.stream { LONGEST_GAP_IN_A_STREAM } else { LONGEST_WHOLE_REPLY });
        let (http, endpoint) = (http.build().doing("setting up HTTP")?, settings.api.endpoint(&base));
        Ok(Self {
            settings: settings.clone(),
            http,
            endpoint,
            key,
            has_reached: Cell::new(false),
            left_out: RefCell::default(),
        })
    }

    /// One question, with no tools, unless one `about` the same has been answered before.
    pub async fn consult(
        &self,
        session: &Session<'_>,
        (purpose, round, about): (CallPurpose, Option<u32>, &str),
        instructions: &str,
        question: &str,
    ) -> Result<Answer<String>> {
        if let Some(reply) =
            session.run.ledger().reply_about(about)?.and_then(|reply| serde_json::from_value::<Reply>(reply).ok())
        {
            return Ok(Answer::Reply(reply.text));
        }
        let most = if purpose == CallPurpose::Reading { MOST_NOTE_TOKENS } else { u32::MAX };
        let (messages, max_tokens) = (&[wire::user(question)], self.settings.max_tokens.min(most));
        let question = Question {
            purpose,
            about: Some(about),
            round,
            instructions,
            messages,
            new: 1,
            tools: &[],
            max_tokens,
            written: 0,
        };
        Ok(match self.ask(session, &question).await? {
            Answer::Reply(reply) => Answer::Reply(reply.text),
            Answer::Stop(ending) => Answer::Stop(ending),
            Answer::Refused(error) => Answer::Refused(error),
        })
    }

    pub async fn ask(&self, session: &Session<'_>, question: &Question<'_>) -> Result<Answer> {
        let (model, sent) = (&self.settings, &question.messages[question.messages.len() - question.new..]);
        let instructions = (sent.len() == question.messages.len()).then_some(question.instructions);
        let call = Call {
            round: question.round,
            purpose: question.purpose,
            about: question.about,
            model: &model.name,
            instructions,
            sent,
        };
        // A token is at least a byte.
        let prompt = self.body(question, 0).to_string().len() as u64 + question.written + HIDDEN_PROMPT_TOKENS;
        let most = Usage { cache_writes: prompt, output: question.max_tokens.into(), ..Usage::default() };
        for retries in 0.. {
            let grant = match session.reserve(&call, model.price, most).await? {
                Ok(grant) => grant,
                Err(ending) => return Ok(Answer::Stop(ending)),
            };
            session.tell(Event::Working(format!("waiting for {}", model.name)));
            let request = model.api.authorise(self.http.post(self.endpoint.clone()), model, self.key.as_ref());
            let body = self.body(question, grant.output);
            let (request, worst) = (request.json(&body), grant.worst);
            let mishap = match session
                .unless_stopped(exchange::send(request, model.api, &|text| self.without_key(text)))
                .await
            {
                Ok(Ok(reply)) => {
                    self.has_reached.set(true);
                    grant.close(
                        CallState::Answered,
                        reply.usage.map_or(worst, |usage| usage.cost(model.price)),
                        &reply,
                    )?;
                    return Ok(Answer::Reply(reply));
                }
                Ok(Err(mishap)) => mishap,
                Err(ending) => {
                    return grant
                        .close(CallState::Lost, worst, &json!({ "error": ending.to_string() }))
                        .map(|()| Answer::Stop(ending));
                }
            };
            let (Mishap::Unreached(why) | Mishap::Lost(why) | Mishap::Turned(Turned { why, .. })) = &mishap;
            let (state, cost) = if matches!(mishap, Mishap::Lost(_)) {
                (CallState::Lost, worst)
            } else {
                (CallState::Refused, Usage::default().cost(model.price))
            };
            grant.close(state, cost, &json!({ "error": secrets::hidden(why) }))?;
            let (after, most_retries) = match &mishap {
                Mishap::Turned(turned) if self.leave_out(turned, &body) => continue,
                Mishap::Turned(turned) if !turned.retry => return self.refusal(turned),
                Mishap::Turned(turned) => (turned.after, model.retries),
                Mishap::Unreached(_) if !self.has_reached.get() => (None, model.retries.min(RETRIES_TO_REACH)),
                _ => (None, model.retries),
            };
            if retries >= most_retries {
                let tries = text::count(retries as usize + 1, "time");
                return Err(Error::machine(format!("{} failed {tries}: {why}", self.endpoint))
                    .hint("check the server and `--base-url`"));
            }
            let backoff = Duration::from_millis(500 << retries.min(10))
                .min(LONGEST_BACKOFF)
                .mul_f64(rand::random_range(0.75..1.0));
            let wait = after.unwrap_or(backoff).min(LONGEST_WAIT);
            session.note(format!("{why}; trying again in {}", text::duration(wait.as_secs_f64().max(1e-3))));
            // If the run must stop, the next reservation says so.
            let _ = session.unless_stopped(tokio::time::sleep(wait)).await;
        }
        unreachable!("the retries run out first")
    }

    fn body(&self, &Question { instructions, messages, tools, .. }: &Question, max_tokens: u64) -> Value {
        let mut body =
            self.settings.api.body(&Request { model: &self.settings, instructions, messages, tools, max_tokens });
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|field, _| !self.left_out.borrow().contains(field));
        }
        body
    }

    /// Whether the server objects to a field of `sent` that need not be, and is not from now on.
    fn leave_out(&self, turned: &Turned, sent: &Value) -> bool {
        let Some(field) = turned.field.as_ref().filter(|field| turned.status == 400 && sent.get(field).is_some())
        else {
            return false;
        };
        let mut left_out = self.left_out.borrow_mut();
        // Another call that was in flight has met the same objection.
        if left_out.contains(field) {
            return true;
        }
        // Chat has two names for the limit on a reply, and one must stay.
        let is_spare_limit = self.settings.api == Api::Chat
            && field.starts_with("max_")
            && !left_out.iter().any(|gone| gone.starts_with("max_"))
            && !self.settings.api.is_hosted_at(&self.settings.base_url);
        let can_go = is_spare_limit || DISPENSABLE.contains(&field.as_str());
        left_out.extend(can_go.then(|| field.clone()));
        can_go
    }

    /// Servers quote a key that they refuse. A short one is a local server's placeholder, and may well be
    /// a word in the kernel.
    fn without_key(&self, text: &str) -> String {
        self.key
            .as_ref()
            .filter(|key| key.secret.len() >= 16)
            .map_or_else(|| text.to_owned(), |key| text.replace(&key.secret, "[key]"))
    }

    fn refusal(&self, Turned { status, why, .. }: &Turned) -> Result<Answer> {
        match status {
            400 | 413 | 422 => Ok(Answer::Refused(Error::input(why).hint(
                "give the model a longer context or a lower `--max-tokens`; if it cannot call tools, add `--no-tools`",
            ))),
            401 | 403 => Err(Error::input(why).hint(keys::hint(self.key.as_ref()))),
            300..=399 | 404 | 405 => {
                Err(Error::input(why).hint(format!("check `--model`, and that {} is the API's address", self.endpoint)))
            }
            _ => Err(Error::machine(why).hint("check the account's credit, and the service's status")),
        }
    }
}

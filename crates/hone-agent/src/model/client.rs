//! Calling a model: within the budget, with retries, and with every call in the ledger.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use hone_core::{Context, Error, Result, secrets, text};
use hone_ledger::{Call, CallPurpose, CallState};
use reqwest::Url;
use serde_json::{Value, json};

use super::Usage;
use super::exchange::{self, Mishap};
use super::failure::{Cause, Failure, Work};
use super::limit::OutputLimit;
use super::wire::{self, Api, Reply, Request};
use crate::keys::{self, Key};
use crate::purse::Demand;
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
const MAX_NOTE_TOKENS: u32 = 4000;
/// Fields that a request can do without, if a server objects to one.
const DISPENSABLE: [&str; 4] = ["stream_options", "include", "store", "cache_control"];
const REFUSAL_HINT: &str =
    "try another `--model`, or reword the task's description and your guidance";

pub struct Client {
    pub settings: ModelSettings,
    http: reqwest::Client,
    endpoint: Url,
    key: Option<Key>,
    has_reached: Cell<bool>,
    left_out: RefCell<Vec<&'static str>>,
    /// Chat has two names for the limit on a reply. Most servers know the older, and some ignore
    /// the newer.
    wants_max_completion_tokens: Cell<bool>,
    limit: OutputLimit,
    /// The most output that this server has billed outside the limit on a reply.
    unlimited_output: Cell<u64>,
    has_miscounted: Cell<bool>,
    /// Why the last call gave nothing of use, if it did not.
    last_error: RefCell<Option<Error>>,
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
    /// What the model has written so far in this conversation. Its reasoning may come back as more
    /// tokens than bytes.
    pub written: u64,
}

pub enum Answer<T> {
    Reply(T),
    Stop(Ending),
    /// It will not take this question, though it may others.
    Refused(Error),
}

pub enum Outcome {
    Reply(Reply),
    Stop(Ending),
    /// The server would not take the request, though it may a shorter one.
    Rejected(Cause, Error),
    /// The model refused, or thought until the highest limit. Asking again would only cost as much
    /// again.
    Unanswered(Error),
}

/// A server's address, which will be stored with the run.
pub fn server(base_url: &str) -> Result<Url> {
    let base = Url::parse(base_url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let base = base.ok_or_else(|| {
        Error::input(format!("`{base_url}` is not a URL"))
            .hint("write, say, http://localhost:8080/v1")
    })?;
    if base.password().is_some()
        || base
            .query_pairs()
            .any(|(name, _)| secrets::may_be_secret(name.as_ref().as_ref()))
    {
        return Err(Error::input(
            "the base URL holds a password or a key, which would be stored with the run",
        )
        .hint("put it in the environment, and name it with `--key-variable`"));
    }
    Ok(base)
}

pub fn unknown_price(model: &str) -> Error {
    Error::input(format!(
        "the price of `{model}` is not known, so `--max-usd` cannot be kept"
    ))
    .hint(
        "add `--price INPUT,OUTPUT` (or `--reviewer-price`, `--reader-price`), in dollars for a \
         million tokens; `0,0` if it is free",
    )
}

impl Client {
    pub fn new(settings: &ModelSettings, budget: Budget) -> Result<Self> {
        let (key, base) = (settings.key()?, server(&settings.base_url)?);
        if budget.usd.is_some() && !budget.is_default_usd && settings.price.is_none() {
            return Err(unknown_price(&settings.name));
        }
        // A redirect would carry the key to another host.
        let http = hone_knowledge::http::builder(&base).redirect(reqwest::redirect::Policy::none());
        let http = http.read_timeout(if settings.stream {
            LONGEST_GAP_IN_A_STREAM
        } else {
            LONGEST_WHOLE_REPLY
        });
        let (http, endpoint) = (
            http.build().doing("setting up HTTP")?,
            settings.api.endpoint(&base),
        );
        Ok(Self {
            settings: settings.clone(),
            http,
            endpoint,
            key,
            has_reached: Cell::new(false),
            left_out: RefCell::default(),
            wants_max_completion_tokens: Cell::new(wire::is_openai(&settings.base_url)),
            limit: OutputLimit::new(settings),
            unlimited_output: Cell::new(0),
            has_miscounted: Cell::new(false),
            last_error: RefCell::default(),
        })
    }

    pub fn last_error(&self) -> Option<Error> {
        self.last_error.borrow().clone()
    }

    /// One question, with no tools, unless one `about` the same has been answered before.
    pub async fn consult(
        &self,
        session: &Session<'_>,
        (purpose, round, about): (CallPurpose, Option<u32>, &str),
        instructions: &str,
        question: &str,
    ) -> Result<Answer<String>> {
        if let Some(reply) = session
            .run
            .ledger()
            .reply_about(about)?
            .and_then(|reply| serde_json::from_value::<Reply>(reply).ok())
        {
            return Ok(Answer::Reply(reply.text));
        }
        let most = if purpose == CallPurpose::Reading {
            MAX_NOTE_TOKENS
        } else {
            u32::MAX
        };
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
            Outcome::Reply(reply) => Answer::Reply(reply.text),
            Outcome::Stop(ending) => Answer::Stop(ending),
            Outcome::Rejected(_, error) | Outcome::Unanswered(error) => Answer::Refused(error),
        })
    }

    pub async fn ask(&self, session: &Session<'_>, question: &Question<'_>) -> Result<Outcome> {
        let (model, sent) = (
            &self.settings,
            &question.messages[question.messages.len() - question.new..],
        );
        let instructions = (sent.len() == question.messages.len()).then_some(question.instructions);
        let call = Call {
            round: question.round,
            purpose: question.purpose,
            about: question.about,
            model: &model.name,
            instructions,
            sent,
        };
        let price = model.call_price();
        let sent_bytes = self.body(question, 0).to_string().len() as u64;
        // A token is at least a byte.
        let prompt = sent_bytes + question.written + HIDDEN_PROMPT_TOKENS;
        let mut retries = 0;
        // The limit at which this question's reply was last cut off while the model thought.
        let mut cut_at = 0;
        loop {
            let limit = self.limit.get(question.max_tokens);
            if limit <= cut_at {
                return Ok(Outcome::Unanswered(self.cut_off(cut_at)));
            }
            let fixed = Usage {
                cache_writes: prompt,
                output: self.unlimited_output.get(),
                ..Usage::default()
            };
            let demand = Demand {
                fixed,
                max_output: limit,
                min_output: 2 * cut_at,
            };
            let grant = match session.reserve(&call, price, demand).await? {
                Ok(grant) => grant,
                Err(ending) => return Ok(Outcome::Stop(ending)),
            };
            session.tell(Event::Working(format!("waiting for {}", model.name)));
            let granted = grant.output;
            let worst = demand.with_output(granted);
            let body = self.body(question, granted);
            let mishap = match session.unless_stopped(self.send(&body)).await {
                Ok(Ok(reply)) => {
                    self.has_reached.set(true);
                    let billed = self.billed(session, &reply, worst, sent_bytes);
                    let beyond_limit = billed
                        .output
                        .saturating_sub(granted)
                        .max(reply.separate_reasoning);
                    self.unlimited_output.update(|most| most.max(beyond_limit));
                    let is_useless =
                        reply.refusal.is_some() || (reply.truncated && !reply.has_answer());
                    // What is recorded as answered is replayed when the run resumes, and not asked
                    // for again.
                    let state = if is_useless {
                        CallState::Lost
                    } else {
                        CallState::Answered
                    };
                    grant.close(state, billed.cost(price), &reply)?;
                    if reply.truncated && granted == limit {
                        self.limit.raise_above(limit);
                    }
                    let flaw = self.flaw_of(&reply, granted);
                    self.last_error.replace(flaw.clone());
                    match flaw.filter(|_| is_useless) {
                        None => return Ok(Outcome::Reply(reply)),
                        Some(error) if reply.refusal.is_some() => {
                            return Ok(Outcome::Unanswered(error));
                        }
                        Some(error) => session.note(error.message),
                    }
                    cut_at = granted;
                    continue;
                }
                Ok(Err(mishap)) => mishap,
                Err(ending) => {
                    grant.close(
                        CallState::Lost,
                        worst.cost(price),
                        &json!({ "error": ending.to_string() }),
                    )?;
                    if !self.has_reached.get() {
                        let silent =
                            Error::machine(format!("{} had not answered by then", model.name));
                        self.last_error
                            .borrow_mut()
                            .get_or_insert(silent.hint("check the server, or give more `--time`"));
                    }
                    return Ok(Outcome::Stop(ending));
                }
            };
            let (state, billed) = match &mishap {
                Mishap::Lost(_) => (CallState::Lost, worst),
                Mishap::Reported(Failure {
                    work: Some(Work { usage, max_output }),
                    ..
                }) => {
                    let reported = usage.unwrap_or_default().or_worst(worst, sent_bytes, 0);
                    let output = reported.output.max(worst.output.min(*max_output));
                    (CallState::Lost, Usage { output, ..reported })
                }
                Mishap::Reported(_) | Mishap::Unreached(_) => {
                    (CallState::Refused, Usage::default())
                }
            };
            let why = mishap.why();
            grant.close(
                state,
                billed.cost(price),
                &json!({ "error": secrets::hidden(why) }),
            )?;
            let error = self.explain(&mishap);
            self.last_error.replace(Some(error.clone()));
            let (retry_after, max_retries) = match &mishap {
                Mishap::Reported(failure) if self.adapt(failure, &body) => continue,
                Mishap::Reported(failure) if failure.retry => (failure.retry_after, model.retries),
                Mishap::Reported(Failure { cause, .. }) => match cause {
                    Cause::BadRequest | Cause::ContextLength
                        if limit > question.max_tokens.into() =>
                    {
                        self.limit.lower_below(limit);
                        continue;
                    }
                    Cause::BadRequest | Cause::ContextLength => {
                        return Ok(Outcome::Rejected(*cause, error));
                    }
                    Cause::ContentPolicy => return Ok(Outcome::Unanswered(error)),
                    Cause::Transient | Cause::Credit | Cause::Key | Cause::NotFound => {
                        return Err(error);
                    }
                },
                Mishap::Unreached(_) if !self.has_reached.get() => {
                    (None, model.retries.min(RETRIES_TO_REACH))
                }
                Mishap::Unreached(_) | Mishap::Lost(_) => (None, model.retries),
            };
            if retries >= max_retries {
                let tries = text::count(retries as usize + 1, "time");
                return Err(Error {
                    message: format!("{} failed {tries}: {why}", self.endpoint),
                    ..error
                });
            }
            let backoff = Duration::from_millis(500 << retries.min(10))
                .min(LONGEST_BACKOFF)
                .mul_f64(rand::random_range(0.75..1.0));
            let wait = retry_after.unwrap_or(backoff).min(LONGEST_WAIT);
            session.note(format!(
                "{why}; trying again in {}",
                text::duration(wait.as_secs_f64().max(1e-3))
            ));
            // If the run must stop, the next reservation says so.
            let _ = session.unless_stopped(tokio::time::sleep(wait)).await;
            retries += 1;
        }
    }

    /// One try at a question that belongs to no run.
    pub(super) async fn ask_once(&self, question: &Question<'_>) -> Result<Reply> {
        loop {
            let body = self.body(question, question.max_tokens.into());
            match self.send(&body).await {
                Ok(reply) => {
                    return self
                        .flaw_of(&reply, question.max_tokens.into())
                        .map_or(Ok(reply), Err);
                }
                Err(Mishap::Reported(failure)) if self.adapt(&failure, &body) => {}
                Err(mishap) => return Err(self.explain(&mishap)),
            }
        }
    }

    async fn send(&self, body: &Value) -> Result<Reply, Mishap> {
        let model = &self.settings;
        let request = model.api.authorise(
            self.http.post(self.endpoint.clone()),
            model,
            self.key.as_ref(),
        );
        exchange::send(request.json(body), model.api, &|text| {
            self.without_key(text)
        })
        .await
    }

    fn billed(&self, session: &Session, reply: &Reply, worst: Usage, sent_bytes: u64) -> Usage {
        let billed = reply.usage.map_or(worst, |usage| {
            usage.or_worst(worst, sent_bytes, reply.bytes())
        });
        if reply.usage != Some(billed) && !self.has_miscounted.replace(true) {
            let name = &self.settings.name;
            session.note(format!(
                "the server did not count the tokens of {name}, so the worst case is charged"
            ));
        }
        billed
    }

    fn body(
        &self,
        &Question {
            instructions,
            messages,
            tools,
            ..
        }: &Question,
        max_tokens: u64,
    ) -> Value {
        let mut body = self.settings.api.body(&Request {
            model: &self.settings,
            instructions,
            messages,
            tools,
            max_tokens,
        });
        if let Some(fields) = body.as_object_mut() {
            fields.retain(|field, _| !self.left_out.borrow().contains(&field.as_str()));
            if self.settings.api == Api::Chat && self.wants_max_completion_tokens.get() {
                fields.remove("max_tokens");
                fields.insert("max_completion_tokens".into(), max_tokens.into());
            }
        }
        body
    }

    /// Whether the server objects to something in `sent` that need not be there, and is not from
    /// now on.
    fn adapt(&self, failure: &Failure, sent: &Value) -> bool {
        if failure.cause != Cause::BadRequest {
            return false;
        }
        // Many servers name the field only in their message, where a plain word such as `store`
        // proves nothing.
        let names = |field: &str| {
            failure.field.as_deref() == Some(field)
                || (field.contains('_') && failure.why.contains(field))
        };
        if self.settings.api == Api::Chat
            && sent.get("max_tokens").is_some()
            && names("max_completion_tokens")
        {
            self.wants_max_completion_tokens.set(true);
            return true;
        }
        let field = DISPENSABLE
            .into_iter()
            .find(|field| sent.get(field).is_some() && names(field));
        self.left_out.borrow_mut().extend(field);
        field.is_some()
    }

    /// Servers quote a key that they refuse. A short one is a local server's placeholder, and may
    /// well be a word in the kernel.
    fn without_key(&self, text: &str) -> String {
        self.key
            .as_ref()
            .filter(|key| key.secret.len() >= 16)
            .map_or_else(|| text.to_owned(), |key| text.replace(&key.secret, "[key]"))
    }

    /// What is wrong with a reply that the server counts as a success.
    fn flaw_of(&self, reply: &Reply, limit: u64) -> Option<Error> {
        let name = &self.settings.name;
        match &reply.refusal {
            Some(why) => Some(
                Error::machine(format!(
                    "{name} would not answer ({})",
                    text::gist(why, 400)
                ))
                .hint(REFUSAL_HINT),
            ),
            None if reply.truncated => Some(self.cut_off(limit)),
            None if !reply.has_answer() => Some(
                Error::machine(format!("the reply of {name} was empty"))
                    .hint("check the server, or try `--no-tools`"),
            ),
            None => None,
        }
    }

    fn cut_off(&self, limit: u64) -> Error {
        let name = &self.settings.name;
        Error::machine(format!(
            "the reply of {name} was cut off at {limit} tokens, thinking included"
        ))
        .hint("give a lower `--effort`, or a higher `--max-tokens` and a cap that can pay for it")
    }

    fn explain(&self, mishap: &Mishap) -> Error {
        let why = mishap.why();
        let Mishap::Reported(failure) = mishap else {
            return Error::machine(why).hint("check the server and `--base-url`");
        };
        match failure.cause {
            Cause::Transient => {
                Error::machine(why).hint("check the service's status, and try again later")
            }
            Cause::Credit => {
                Error::machine(why).hint("add credit to the account, or raise its spending limit")
            }
            Cause::ContentPolicy => Error::machine(why).hint(REFUSAL_HINT),
            Cause::Key => Error::input(why).hint(keys::hint(self.key.as_ref())),
            Cause::NotFound => Error::input(why).hint(format!(
                "check `--model`, and that {} is the API's address",
                self.endpoint
            )),
            Cause::ContextLength => {
                Error::input(why).hint("give the model a longer context or a lower `--max-tokens`")
            }
            Cause::BadRequest => Error::input(why).hint(
                "check `--model`, `--effort` and `--max-tokens`; if the model cannot call tools, \
                 add `--no-tools`",
            ),
        }
    }
}

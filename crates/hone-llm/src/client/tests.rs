//! The client against a scripted server on this machine, with a caller whose clock is fake.

use std::convert::Infallible;

use hone_core::Cost;
use serde::Serialize;
use wiremock::matchers::any;
use wiremock::{Mock, MockServer, ResponseTemplate};

use super::*;
use crate::{Admission, Api, SpendingBudget, user_message};

/// Has no caps, and writes down each wait in place of waiting.
#[derive(Default)]
struct Recorder {
    calls: RefCell<Vec<(CallState, Cost)>>,
    waits: RefCell<Vec<Duration>>,
}

struct OpenCall<'a> {
    recorder: &'a Recorder,
    max_output: u64,
}

impl<'a> Caller for &'a Recorder {
    type Stop = Infallible;
    type Reservation = OpenCall<'a>;

    async fn reserve(&self, demand: Demand) -> Result<ControlFlow<Infallible, OpenCall<'a>>> {
        let Admission::Granted { max_output, .. } = SpendingBudget::default().admit(demand, None)
        else {
            panic!("a budget without caps grants everything");
        };
        Ok(ControlFlow::Continue(OpenCall {
            recorder: self,
            max_output,
        }))
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Infallible> {
        Ok(work.await)
    }

    fn note(&self, _note: String) {}

    async fn sleep(&self, duration: Duration) {
        self.waits.borrow_mut().push(duration);
    }
}

impl Reservation for OpenCall<'_> {
    fn max_output(&self) -> u64 {
        self.max_output
    }

    fn close(self, state: CallState, cost: Cost, _reply: &impl Serialize) -> Result<()> {
        self.recorder.calls.borrow_mut().push((state, cost));
        Ok(())
    }
}

struct Asked {
    answer: Result<Answer<Infallible>>,
    states: Vec<CallState>,
    costs: Vec<Cost>,
    waits: Vec<Duration>,
    requests: Vec<Value>,
}

/// Asks one question, with three retries, of a server that gives these responses in turn.
async fn ask(responses: impl IntoIterator<Item = ResponseTemplate>) -> Asked {
    let server = MockServer::start().await;
    for response in responses {
        Mock::given(any())
            .respond_with(response)
            .up_to_n_times(1)
            .mount(&server)
            .await;
    }
    let model = ModelSettings {
        api: Api::CHAT,
        base_url: server.uri(),
        retries: 3,
        ..ModelSettings::default_for(Api::CHAT.vendor())
    };
    let question = Question {
        instructions: "Be brief.",
        messages: &[user_message("Hello.")],
        tools: &[],
        max_tokens: 1000,
        tokens_written: 0,
    };
    let recorder = Recorder::default();
    let answer = ModelClient::new(&model)
        .unwrap()
        .ask(&&recorder, &question)
        .await;
    let (states, costs) = recorder.calls.take().into_iter().unzip();
    let requests = server.received_requests().await.unwrap();
    Asked {
        answer,
        states,
        costs,
        waits: recorder.waits.take(),
        requests: requests
            .iter()
            .map(|request| request.body_json().unwrap())
            .collect(),
    }
}

fn reply(text: &str, finish_reason: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({
        "choices": [{ "message": { "content": text }, "finish_reason": finish_reason }],
        "usage": { "prompt_tokens": 20, "completion_tokens": 5 },
    }))
}

fn error(status: u16, message: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({ "error": { "message": message } }))
}

#[tokio::test]
async fn an_overloaded_server_is_retried_with_doubling_waits_and_then_given_up() {
    let asked = ask(vec![error(503, "overloaded"); 5]).await;
    assert!(asked.answer.unwrap_err().message.contains("failed 4 times"));
    assert_eq!(asked.states, [CallState::Refused; 4]);
    assert!(asked.costs.iter().all(|cost| cost.usd == Some(0.0)));
    assert_eq!(asked.waits.len(), 3);
    for (wait, seconds) in asked.waits.iter().zip([0.5, 1.0, 2.0]) {
        assert!(
            (0.75 * seconds..=seconds).contains(&wait.as_secs_f64()),
            "{wait:?}"
        );
    }
}

#[tokio::test]
async fn the_wait_that_a_server_asks_for_is_kept_up_to_a_limit() {
    let busy = |seconds: &str| error(429, "slow down").insert_header("retry-after", seconds);
    let asked = ask([busy("30"), busy("86400"), reply("Hi.", "stop")]).await;
    assert!(matches!(asked.answer, Ok(Answer::Reply(_))));
    assert_eq!(asked.waits, [Duration::from_secs(30), MAX_RETRY_AFTER]);
}

#[tokio::test]
async fn an_empty_account_is_not_retried() {
    let asked = ask([error(429, "You exceeded your current quota")]).await;
    assert!(asked.answer.is_err());
    assert_eq!(asked.requests.len(), 1);
}

#[tokio::test]
async fn a_lost_reply_is_charged_its_worst_case() {
    let garbled = ResponseTemplate::new(200).set_body_string("<html>");
    let asked = ask([garbled, reply("Hi.", "stop")]).await;
    assert_eq!(asked.states, [CallState::Lost, CallState::Answered]);
    assert_eq!(asked.costs[0].output_tokens, 1000);
    assert_eq!(asked.costs[1].output_tokens, 5);
}

#[tokio::test]
async fn a_reply_cut_off_while_thinking_is_asked_for_again_with_a_higher_limit() {
    let asked = ask([reply("<think>Hm", "length"), reply("Hi.", "stop")]).await;
    assert_eq!(asked.states, [CallState::Lost, CallState::Answered]);
    assert_eq!(asked.requests[1]["max_tokens"], 4000);
}

#[tokio::test]
async fn a_field_that_the_server_objects_to_is_changed_without_a_wait() {
    let asked = ask([
        error(400, "unknown field stream_options"),
        error(400, "use max_completion_tokens"),
        reply("Hi.", "stop"),
    ])
    .await;
    assert!(asked.waits.is_empty());
    let last = &asked.requests[2];
    assert_eq!(last.get("stream_options"), None);
    assert_eq!(last.get("max_tokens"), None);
    assert_eq!(last["max_completion_tokens"], 1000);
}

//! Tests of the harness's parts on a real ledger, with no device. The run goes by bundle, so every
//! job is deferred. Its task and audit come from the run that the first release stored.

use std::path::Path;
use std::sync::Arc;

use hone_core::comparison::Method;
use hone_core::profile::Counters;
use hone_core::{CallState, Cost, Task};
use hone_judge::job::{Audit, Opened, Site};
use hone_ledger::{Call, CallPurpose, Ending, Home, Proposal};
use hone_llm::Reservation;
use hone_remote::Place;
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::watch;

use crate::research::expansion;
use crate::round::brief::Brief;
use crate::tools::request::Via;
use crate::*;

const STORED_RUN: &str = "scale-20261225-160232";

fn watcher() -> Watcher {
    Watcher {
        on_event: Box::new(|_| {}),
        log: |_| {},
        interrupt: watch::channel(false).1,
    }
}

pub fn stored_task_and_audit() -> (Task, Opened) {
    let folder = TempDir::new().unwrap();
    let home = Home::new(folder.path()).unwrap();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!(
        "../hone/tests/stored/1/ledgers/{STORED_RUN}.sqlite"
    ));
    let copy = home.ledger_file(STORED_RUN);
    std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
    std::fs::write(copy, std::fs::read(stored).unwrap()).unwrap();
    let ledger = home.ledger(STORED_RUN).unwrap();
    let (environment, audit) = ledger.environment::<Audit>().unwrap().unwrap();
    let opened = Opened {
        site: Arc::new(Site { environment, audit }),
        described: None,
        gpus: 0,
    };
    (ledger.task().unwrap(), opened)
}

/// A new run that is driven by hand, and the folder of its home.
async fn new_run(configure: impl FnOnce(&mut Settings)) -> (Harness, TempDir) {
    new_run_of(|_| {}, configure).await
}

async fn new_run_of(
    edit: impl FnOnce(&mut Task),
    configure: impl FnOnce(&mut Settings),
) -> (Harness, TempDir) {
    let folder = TempDir::new().unwrap();
    let home = Home::new(folder.path()).unwrap();
    let (mut task, opened) = stored_task_and_audit();
    edit(&mut task);
    let mut settings = Settings {
        agent: Agent::Manual,
        ..Settings::default()
    };
    settings.placement.on = vec![Place::Bundle];
    configure(&mut settings);

    let create = || Harness::create(&home, task.clone(), settings.clone(), watcher());
    assert!(matches!(create().await, Err(Halt::Deferred(_))));
    let outbox = home.outbox(&waiting_start::outbox_name(&task));
    let audit = json!({ "Ok": opened }).to_string();
    std::fs::write(outbox.join("audit.json"), audit).unwrap();
    (create().await.unwrap(), folder)
}

/// Opens and closes a round that hands nothing in.
fn empty_round(harness: &Harness, direction: Option<&str>) {
    let store = &harness.run.store;
    let direction = direction.map(Into::into);
    let round = store.open_round("manual", direction, None).unwrap();
    store.close_round(round.number).unwrap();
}

#[tokio::test]
async fn the_first_brief_reads_up_on_the_operator_that_the_profile_blames() {
    let on_a_gpu = |task: &mut Task| {
        task.name = "conv2d_group_norm".into();
        task.target = hone_core::Target::Cuda;
    };
    let (harness, _folder) = new_run_of(on_a_gpu, |_| {}).await;
    let run = &harness.run;
    let counters = Counters {
        seconds: 1.0,
        ..Counters::default()
    };
    let profile = json!({
        "seconds": vec![1.0; run.task.workloads.len()], "workload": 0, "missing": [],
        "method": Method::Graph, "host_seconds": 0.0,
        "kernels": [{ "name": "group_norm_kernel", "counters": counters }],
    });
    let profile = serde_json::from_value(profile).unwrap();
    let baseline = run.task.baseline.digest();
    run.store
        .add_profile(&baseline, 1, true, profile, None)
        .unwrap();
    let round = run.store.open_round("manual", None, None).unwrap();
    let brief = Brief::of(&harness, &round, Via::Tools).await.unwrap();

    let section = |heading| {
        let (_, rest) = brief.round.split_once(heading).unwrap();
        rest.split("\n# ").next().unwrap()
    };
    let pages = section("# What others have learnt");
    let first = pages.lines().find(|line| line.starts_with("## ")).unwrap();
    assert!(first.ends_with("<routing/topics/batch-norm.md>"), "{pages}");
    assert!(pages.contains("<routing/topics/convolution.md>"));
    let reading = pages.len() + section("# Reading").len();
    assert!(4 * reading <= brief.instructions.len() + brief.round.len());
}

async fn into_step_api(harness: Harness) -> StepApi {
    let home = harness.run.home.clone();
    let settings = harness.run.settings.clone();
    drop(harness);
    let ledger = home.ledger("last").unwrap();
    let opened = StepApi::open(&home, ledger, settings, watcher()).await;
    opened.unwrap()
}

#[tokio::test]
async fn a_deferred_verdict_leaves_its_attempt_pending_and_a_brief_does_without_its_profile() {
    let (harness, _home) = new_run(|_| {}).await;
    let baseline = &harness.run.task.baseline;
    let edited = baseline.with_source(format!("{}// edited\n", baseline.source()));
    let proposal = Proposal::new(edited, "Edit".into(), "manual", None);
    let submitted = submit(&harness, &proposal).await;
    assert!(matches!(submitted, Err(Halt::Deferred(_))));
    assert!(harness.run.attempt(1).unwrap().is_pending());
    assert!(
        harness
            .evaluator
            .diagnose(baseline)
            .await
            .unwrap()
            .is_none()
    );
}

#[tokio::test]
async fn a_call_counts_at_its_worst_case_until_it_is_closed() {
    let (harness, _home) = new_run(|settings| {
        settings.budget.usd = Some(10.0);
        settings.budget.tokens = Some(1000);
    })
    .await;
    let left = || {
        let left = harness.spending.left().unwrap();
        (left.usd, left.tokens, left.calls_in_flight)
    };
    let cost = |usd, input_tokens| Cost {
        usd: Some(usd),
        input_tokens,
        output_tokens: 100,
    };
    let call = Call {
        round: None,
        purpose: CallPurpose::Review,
        about: None,
        model: "test",
        instructions: None,
        sent: &[],
    };
    let open = harness.spending.open_call(&call, 100, cost(4.0, 500));
    assert_eq!(left(), (Some(6.0), Some(400), 1));
    let closed = open.unwrap().close(CallState::Answered, cost(1.0, 50), &"");
    closed.unwrap();
    assert_eq!(left(), (Some(9.0), Some(850), 0));
}

#[tokio::test]
async fn a_fault_in_one_round_wakes_the_others() {
    let (harness, _home) = new_run(|_| {}).await;
    let waiting = harness.stop.unless_stopped(std::future::pending::<()>());
    let (stopped, ()) = tokio::join!(waiting, async { harness.stop.fail() });
    assert_eq!(stopped, Err(Ending::Failed));
}

#[tokio::test]
async fn after_the_first_round_the_plans_directions_are_taken_until_they_die() {
    let (harness, _home) = new_run(|settings| settings.tries = 1).await;
    let planner = &harness.planner;
    let directions = Direction::list("- Widen (1.2x)\n- Fuse (2x)");
    planner.revise("Plan", |plan| plan.add(directions)).unwrap();
    for expected in [None, Some("Fuse"), Some("Widen"), None] {
        assert_eq!(planner.next_direction().unwrap().as_deref(), expected);
        empty_round(&harness, expected);
    }
}

#[tokio::test]
async fn research_is_due_after_two_rounds_without_a_gain_unless_it_is_turned_off() {
    for sources in [5, 0] {
        let (harness, _home) = new_run(|settings| settings.sources = sources).await;
        empty_round(&harness, None);
        assert!(!expansion::is_due(&harness.run).unwrap());
        empty_round(&harness, None);
        assert_eq!(expansion::is_due(&harness.run).unwrap(), sources > 0);
    }
}

#[tokio::test]
async fn the_step_api_stops_at_the_same_cap_as_the_loop() {
    let (harness, _home) = new_run(|settings| settings.budget.rounds = Some(1)).await;
    empty_round(&harness, None);
    let api = into_step_api(harness).await;

    let late = ToolRequest::Submit(Submission::new("Too late"));
    let Err(Halt::Fault(refusal)) = api.call(late.into()).await else {
        panic!("a round began past the cap");
    };
    assert_eq!(refusal.message, "the run has had its rounds");
    let next = Step::Next {
        from: None,
        via: Via::Shell,
    };
    assert_eq!(api.call(next).await.unwrap().json["stopped"], "rounds");
}

//! Tests of the ledger through its API. Their task and verdicts come from the run that the first
//! release stored.

use std::path::Path;

use hone_core::comparison::{Ratio, Speed};
use hone_core::memory::{MemoryComparison, Peaks};
use hone_core::task::{Blob, Objective};
use hone_core::verdict::{Failure, Finding, Win};
use hone_core::{CallState, Cost, Digest, Environment, Error, Task};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::ledger::stored_task_hash;
use crate::*;

const STORED_RUN: &str = "scale-20261225-160232";
const WRONG: AttemptStatus = AttemptStatus::Rejected(Failure::Wrong);

/// A home that holds the stored run. Its attempt 1 was wrong, and its attempt 2 was promoted.
struct Fixture {
    home: Home,
    stored: Ledger,
    _folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = Home::new(folder.path()).unwrap();
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../hone/tests/stored/1");
        let copy = |from: &str, to: &Path| {
            std::fs::create_dir_all(to.parent().unwrap()).unwrap();
            std::fs::write(to, std::fs::read(stored.join(from)).unwrap()).unwrap();
        };
        let ledger = format!("ledgers/{STORED_RUN}.sqlite");
        copy(&ledger, &home.ledger_file(STORED_RUN));
        let bundle = home.repository(&format!("{STORED_RUN}.bundle"));
        copy("repository.bundle", &bundle);
        Self {
            stored: home.ledger(STORED_RUN).unwrap(),
            home,
            _folder: folder,
        }
    }

    fn environment(&self) -> Environment {
        self.stored.environment::<Value>().unwrap().unwrap().0
    }

    fn run_of(&self, task: &Task) -> Run {
        let run = self.home.create_run(task, &json!({}), 1, false).unwrap();
        run.add_environment(&self.environment(), &()).unwrap();
        run
    }

    fn new_run(&self) -> Run {
        self.run_of(&self.stored.task().unwrap())
    }

    fn resume(&self, run: &str) -> Result<Run, Error> {
        Run::resume(&self.home, self.home.ledger(run)?)
    }

    /// A stored attempt's judgements, as if they were against the best of `run`.
    fn judgements(&self, stored_attempt: u32, run: &Run) -> Vec<Judgement> {
        let mut judgements = self.stored.judgements(stored_attempt).unwrap();
        for judgement in &mut judgements {
            judgement.environment = 1;
            judgement.against_commit = run.best().unwrap().commit;
        }
        judgements
    }

    fn reject(&self, run: &Run, attempt: u32) {
        let judgements = self.judgements(1, run);
        run.settle(attempt, &[&judgements[0]], None).unwrap();
    }

    fn promote(&self, run: &Run, attempt: u32) {
        let judgements = self.judgements(2, run);
        let win = Win::confirmed(&judgements[0].verdict, &judgements[1].verdict);
        assert!(win.is_some());
        run.settle(attempt, &Vec::from_iter(&judgements), win)
            .unwrap();
    }

    /// Records one win, which is not enough for a promotion.
    fn accept(&self, run: &Run, attempt: u32) {
        let judgements = self.judgements(2, run);
        run.settle(attempt, &[&judgements[0]], None).unwrap();
    }

    /// Changes a ledger as another program would.
    fn edit(&self, run: &str, sql: &str) {
        let connection = rusqlite::Connection::open(self.home.ledger_file(run)).unwrap();
        connection.execute_batch(sql).unwrap();
    }
}

/// Proposes a kernel whose source is the hypothesis.
fn propose(run: &Run, hypothesis: &str, round: Option<u32>) -> u32 {
    let mut candidate = run.baseline().candidate.clone();
    let main = candidate.main.clone();
    candidate.files.insert(main, hypothesis.into());
    let proposal = Proposal::new(candidate, hypothesis.into(), "test", round);
    run.propose(&proposal).unwrap()
}

fn attempt(run: &Run, number: u32) -> Attempt {
    run.ledger().attempt(number).unwrap().unwrap()
}

fn kernel_in_folder(run: &Run) -> String {
    std::fs::read_to_string(run.folder().join(&run.baseline().candidate.main)).unwrap()
}

fn revision(run: &Run, name: &str) -> Option<String> {
    let git = git2::Repository::open(run.folder()).unwrap();
    Some(git.revparse_single(name).ok()?.id().to_string())
}

fn open_call(run: &Run, round: Option<u32>, worst: Cost) -> u32 {
    let call = Call {
        round,
        purpose: CallPurpose::Proposal,
        about: None,
        model: "test",
        instructions: None,
        sent: &[],
    };
    run.open_call(&call, worst).unwrap()
}

fn cost(dollars: u64) -> Cost {
    Cost {
        usd: Some(dollars as f64),
        input_tokens: 100 * dollars,
        output_tokens: 10 * dollars,
    }
}

#[test]
fn a_run_of_the_first_release_resumes() {
    let fixture = Fixture::new();
    let run = fixture.resume(STORED_RUN).unwrap();
    run.ledger().check_task().unwrap();
    let record = run.ledger().record().unwrap();
    assert_eq!(record.stopped, Some(Ending::Finished));
    assert_eq!(attempt(&run, 1).verdict, WRONG);
    assert_eq!(attempt(&run, 2).speed, Some(Speed::Faster));
    assert_eq!(run.best().unwrap().attempt, Some(2));
    assert_eq!(propose(&run, "more", None), 3);
}

#[test]
fn a_status_is_one_word_everywhere() {
    let words = "correct wrong build_failed crashed timed_out undecidable probe pending";
    for (status, word) in AttemptStatus::ALL.into_iter().zip(words.split(' ')) {
        assert_eq!(status.to_string(), word);
        assert_eq!(json!(status), word);
        let read: AttemptStatus = serde_json::from_value(json!(word)).unwrap();
        assert_eq!(read, status);
    }
}

#[test]
fn a_new_run_has_its_tasks_own_hash() {
    let fixture = Fixture::new();
    let mut task = fixture.stored.task().unwrap();
    let hash = task.digest();
    task.saved.insert("a.c".into(), Blob(vec![1].into()));
    let run = fixture.run_of(&task);
    assert_eq!(run.ledger().record().unwrap().task_hash, hash);
    run.ledger().check_task().unwrap();
}

#[test]
fn a_task_that_was_stored_with_fewer_fields_keeps_its_hash() {
    let fixture = Fixture::new();
    let mut older = json!(fixture.stored.task().unwrap());
    older
        .as_object_mut()
        .unwrap()
        .shift_remove("flops")
        .unwrap();
    let hash = Digest::of(&older);
    assert_eq!(stored_task_hash(&older.to_string()).unwrap(), hash);

    let task = older.to_string().replace('\'', "''");
    let sql = format!("UPDATE run SET task = '{task}', task_hash = '{hash}'");
    fixture.edit(STORED_RUN, &sql);
    assert_ne!(fixture.stored.task().unwrap().digest(), hash);
    fixture.stored.check_task().unwrap();
}

#[test]
fn an_edit_of_the_task_is_noticed_by_an_open_ledger() {
    let fixture = Fixture::new();
    fixture.stored.check_task().unwrap();
    for edit in ["json_set(task, '$.description', 'easier')", "'not JSON'"] {
        fixture.edit(STORED_RUN, &format!("UPDATE run SET task = {edit}"));
        let error = fixture.stored.check_task().unwrap_err();
        assert!(error.message.contains("no longer has the hash"), "{error}");
    }
}

#[test]
fn only_a_confirmed_win_moves_the_best() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let [wrong, once, twice] = ["wrong", "once", "twice"].map(|name| propose(&run, name, None));
    assert_eq!(run.ledger().pending_attempts().unwrap().len(), 3);
    fixture.reject(&run, wrong);
    fixture.accept(&run, once);
    assert_eq!(attempt(&run, wrong).verdict, WRONG);
    assert!(attempt(&run, once).is_sound());
    assert_eq!(run.best().unwrap().attempt, None);

    fixture.promote(&run, twice);
    assert_eq!(run.best().unwrap().attempt, Some(twice));
    assert_eq!(revision(&run, "main"), Some(attempt(&run, twice).commit));
    assert_eq!(kernel_in_folder(&run), "twice");
    // The speed-up is the confirming race's: not the first race's, and not the last race's.
    let confirming = fixture.stored.verdict(2, Purpose::Promotion).unwrap();
    let speedup = confirming.unwrap().ratio().unwrap().speedup;
    assert_eq!(attempt(&run, twice).speedup, Some(speedup));
}

#[test]
fn a_winner_made_from_an_older_kernel_goes_on_top_of_the_best() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let [first, second] = ["first", "second"].map(|name| propose(&run, name, None));
    fixture.promote(&run, first);
    fixture.promote(&run, second);
    assert_eq!(revision(&run, "main^"), Some(attempt(&run, first).commit));
    let commits = run.ledger().commits().unwrap();
    assert_eq!(commits[&run.best().unwrap().commit], second);
    let speedup = attempt(&run, first).speedup.unwrap();
    assert_eq!(attempt(&run, second).over_baseline, Some(speedup * speedup));
}

#[test]
fn a_promotion_leaves_the_users_edit_in_the_folder() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let winner = propose(&run, "winner", None);
    let kernel = run.folder().join(&run.baseline().candidate.main);
    std::fs::write(kernel, "my edit").unwrap();
    fixture.promote(&run, winner);
    assert_eq!(revision(&run, "main"), Some(attempt(&run, winner).commit));
    assert_eq!(kernel_in_folder(&run), "my edit");
}

#[test]
fn withdrawing_the_best_reopens_the_sound_attempts_that_met_it() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let [earlier, best, later, objected] =
        ["earlier", "best", "later", "objected"].map(|name| propose(&run, name, None));
    fixture.accept(&run, earlier);
    fixture.promote(&run, best);
    fixture.accept(&run, later);
    fixture.accept(&run, objected);
    let objection = Review::Objected("it cheats".into());
    run.add_review(objected, &objection).unwrap();

    run.withdraw_best(WRONG, "it failed").unwrap();
    assert_eq!(revision(&run, "main"), Some(run.baseline().commit.clone()));
    let withdrawn = attempt(&run, best);
    assert_eq!(withdrawn.verdict, WRONG);
    assert!(withdrawn.reason.unwrap().ends_with("withdrawn: it failed"));
    assert_eq!(attempt(&run, objected).review, Some(ReviewStatus::Objected));
    let pending = run.ledger().pending_attempts().unwrap();
    assert_eq!(Vec::from_iter(pending.iter().map(|it| it.attempt)), [later]);
}

#[test]
fn a_run_has_one_writer() {
    let fixture = Fixture::new();
    let run = fixture.resume(STORED_RUN).unwrap();
    let error = fixture.resume(STORED_RUN).err().unwrap();
    assert!(error.message.contains("another process"), "{error}");
    drop(run);
    fixture.resume(STORED_RUN).unwrap();
}

#[test]
fn resuming_undoes_what_was_not_committed_and_keeps_the_cost_of_a_lost_call() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let id = run.id().to_owned();
    open_call(&run, None, cost(5));
    run.defer(|| Ok(propose(&run, "cut off", None))).unwrap();
    assert!(revision(&run, "attempt/1").is_some());
    drop(run);

    let run = fixture.resume(&id).unwrap();
    assert!(run.ledger().attempts().unwrap().is_empty());
    assert_eq!(revision(&run, "attempt/1"), None);
    assert_eq!(run.ledger().calls(None).unwrap()[0].state, CallState::Lost);
    assert_eq!(run.ledger().settled_cost().unwrap(), cost(5));
}

#[test]
fn a_verdict_that_fails_halfway_leaves_nothing() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let number = propose(&run, "kernel", None);
    let mut judgements = fixture.judgements(2, &run);
    judgements[1].environment = 99;
    let settled = run.settle(number, &Vec::from_iter(&judgements), None);
    assert!(settled.is_err());
    assert!(attempt(&run, number).is_pending());
    assert!(run.ledger().judgements(number).unwrap().is_empty());
}

#[test]
fn a_call_counts_at_its_worst_until_it_closes_and_is_charged_to_its_rounds_attempt() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let round = Some(run.open_round("test", None, None).unwrap().number);
    let call = open_call(&run, round, cost(9));
    open_call(&run, None, cost(4));
    assert_eq!(run.ledger().cost().unwrap(), cost(13));
    run.close_call(call, CallState::Answered, cost(2), &())
        .unwrap();
    assert_eq!(run.ledger().cost().unwrap(), cost(6));
    assert_eq!(run.ledger().settled_cost().unwrap(), cost(2));
    assert_eq!(attempt(&run, propose(&run, "first", round)).cost, cost(2));
    assert_eq!(attempt(&run, propose(&run, "second", round)).cost, cost(0));
}

#[test]
fn a_round_counts_once_it_is_closed_and_its_verdicts_are_in() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    let ledger = run.ledger();
    let round = run.open_round("test", None, None).unwrap();
    assert!(!ledger.rounds(0).unwrap()[0].is_closed);
    let number = propose(&run, "kernel", Some(round.number));
    assert_eq!(ledger.open_rounds().unwrap(), std::slice::from_ref(&round));
    run.close_round(round.number).unwrap();
    assert!(ledger.open_rounds().unwrap().is_empty());
    assert!(!ledger.rounds(0).unwrap()[0].is_closed);
    assert!(ledger.round_speedups(0, 5).unwrap().is_empty());

    fixture.promote(&run, number);
    let speedup = attempt(&run, number).speedup.unwrap();
    let result = ledger.rounds(0).unwrap().remove(0);
    assert!(result.is_closed && result.promoted);
    assert_eq!(result.fastest, Some((number, speedup)));
    assert_eq!(ledger.round_speedups(0, 5).unwrap(), [speedup]);
}

#[test]
fn a_slower_winner_keeps_its_true_speed_and_its_round_counts_by_the_memory_saved() {
    let fixture = Fixture::new();
    let mut task = fixture.stored.task().unwrap();
    task.rules.optimize = Objective::Memory;
    let run = fixture.run_of(&task);
    let round = run.open_round("test", None, None).unwrap();
    let number = propose(&run, "kernel", Some(round.number));
    let peaks = Peaks {
        best_bytes: 400,
        candidate_bytes: 100,
    };
    let mut judgements = fixture.judgements(2, &run);
    for judgement in &mut judgements {
        if let Finding::Correct(race) = &mut judgement.verdict.finding {
            race.ratio = Ratio {
                speed: Speed::Slower,
                speedup: 0.8,
                interval: [0.7, 0.9],
            };
            race.memory = Some(MemoryComparison {
                peaks,
                against_baseline: true,
            });
        }
    }
    let win = Win::confirmed(&judgements[0].verdict, &judgements[1].verdict);
    run.settle(number, &Vec::from_iter(&judgements), win)
        .unwrap();
    run.close_round(round.number).unwrap();

    let best = run.ledger().optimizations().unwrap().remove(0);
    assert_eq!(best.ratio.speed, Speed::Slower);
    assert_eq!(best.memory, Some(peaks));
    assert_eq!(run.ledger().round_speedups(0, 5).unwrap(), [4.0]);
}

#[test]
fn a_run_that_optimizes_time_keeps_the_first_releases_schema() {
    let fixture = Fixture::new();
    for run in [fixture.new_run().id(), STORED_RUN] {
        let connection = rusqlite::Connection::open(fixture.home.ledger_file(run)).unwrap();
        let version = connection.pragma_query_value(None, "user_version", |row| row.get(0));
        assert_eq!(version, Ok(1));
    }
}

#[test]
fn verdicts_from_another_device_are_outdated() {
    let fixture = Fixture::new();
    let run = fixture.resume(STORED_RUN).unwrap();
    let current = || run.ledger().current_verdict(2, Purpose::Final).unwrap();
    assert!(current().is_some() && !attempt(&run, 2).outdated);
    let mut other = fixture.environment();
    other.device.name = "another device".into();
    run.add_environment(&other, &()).unwrap();
    assert!(current().is_none() && attempt(&run, 2).outdated);
}

#[test]
fn filters_match_statuses_speeds_and_literal_text() {
    let fixture = Fixture::new();
    let run = fixture.resume(STORED_RUN).unwrap();
    propose(&run, "100% in registers", None);
    propose(&run, "100 values in registers", None);
    let numbers = |change: fn(&mut Filter)| {
        let mut filter = Filter::default();
        change(&mut filter);
        let attempts = run.ledger().filtered_attempts(&filter).unwrap();
        Vec::from_iter(attempts.iter().map(|attempt| attempt.attempt))
    };
    assert_eq!(numbers(|filter| filter.verdicts.push(WRONG)), [1]);
    assert_eq!(numbers(|filter| filter.speeds.push(Speed::Faster)), [2]);
    assert_eq!(numbers(|filter| filter.words = Some("100% IN".into())), [3]);
    assert_eq!(numbers(|filter| filter.last = Some(2)), [3, 4]);
}

#[test]
fn a_run_is_found_by_a_unique_start_of_its_id_or_by_its_task() {
    let fixture = Fixture::new();
    let find = |name| Ok::<_, Error>(fixture.home.ledger(name)?.record()?.run);
    for name in ["last", "sca", "tasks/scale/"] {
        assert_eq!(find(name).unwrap(), STORED_RUN);
    }
    let _second = fixture.new_run();
    let error = find("sca").unwrap_err();
    assert!(error.message.contains("2 runs start with"), "{error}");
    assert_eq!(find(STORED_RUN).unwrap(), STORED_RUN);
}

#[test]
fn a_ledger_of_a_newer_hone_is_refused() {
    let fixture = Fixture::new();
    fixture.edit(STORED_RUN, "PRAGMA user_version = 1000");
    let error = fixture.home.ledger(STORED_RUN).err().unwrap();
    assert!(error.message.contains("newer hone"), "{error}");
}

#[test]
fn the_users_edits_to_the_plan_are_committed_when_it_is_read() {
    let fixture = Fixture::new();
    let run = fixture.new_run();
    run.set_plan("First", "Plan").unwrap();
    for edit in ["Second", "First"] {
        fixture.home.set_plan(run.id(), edit).unwrap();
        assert_eq!(run.plan().unwrap().as_deref(), Some(edit));
        assert_eq!(run.repository.note(PLAN), Some(edit.into()));
    }
}

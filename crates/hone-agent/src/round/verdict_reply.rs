//! How a verdict is told to its proposer.

use hone_core::verdict::{Rejection, Verdict};
use hone_core::{Error, Result, Target, text};
use hone_export::patch::{self, Winner};
use hone_knowledge::fixes::Fixes;
use hone_ledger::{Attempt, AttemptStatus};
use serde_json::{Value, json};

use super::rules::RoundTally;
use crate::active_run::ActiveRun;
use crate::harness::Harness;
use crate::report::memory::peak_memory;
use crate::tools::reply::{Acceptance, ReplyKind, ToolReply};

const MAX_WORKLOADS: usize = 16;
/// Rivals that gain less than this on the baseline are not worth a line in every verdict.
const MIN_RIVAL_GAIN: f64 = 1.01;

pub fn for_rejection(Rejection { failure, reason }: Rejection, target: Target) -> ToolReply {
    let fixes = Fixes::of(&reason, target);
    ToolReply {
        text: format!("Verdict: {failure}\n{reason}{fixes}"),
        json: json!({ "verdict": failure, "reason": reason, "fixes": fixes }),
        kind: ReplyKind::Verdict(Acceptance::of(AttemptStatus::Rejected(failure))),
    }
}

pub fn for_verdict(verdict: &Verdict, reason: &str, target: Target) -> ToolReply {
    let word = verdict.word();
    let workloads = verdict.race().map_or(&[][..], |race| &race.workloads);
    let fixes = Fixes::of(reason, target);
    let mut text = format!("Verdict: {word}\n{reason}{fixes}");
    for workload in workloads.iter().take(MAX_WORKLOADS) {
        text += &format!(
            "\n- {}: {}, where the best takes {}",
            workload.race.name,
            text::duration(workload.candidate_seconds),
            text::duration(workload.best_seconds)
        );
    }
    for costs in verdict.evidence.passes.iter().take(MAX_WORKLOADS) {
        text += &format!("\n- {costs}");
    }
    // This tells its author whether a cheaper, less accurate method would pass too.
    if verdict.rejection().is_none()
        && let Some(error) = verdict.evidence.worst_error()
    {
        text += &format!("\nIts worst error is {error}.");
    }
    let generality = verdict.evidence.generality.iter();
    for advice in generality.filter_map(|generality| generality.advice()) {
        text += &format!("\nNote: {advice}");
    }
    let workloads = workloads.iter().map(|workload| {
        json!({
            "name": workload.race.name,
            "speed": workload.ratio.speed,
            "speedup": workload.ratio.speedup,
            "candidate_seconds": workload.candidate_seconds,
            "best_seconds": workload.best_seconds,
        })
    });
    let ratio = verdict.ratio();
    let mut json = json!({
        "verdict": word,
        "reason": reason,
        "fixes": fixes,
        "speed": verdict.speed(),
        "speedup": ratio.map(|ratio| ratio.speedup),
        "interval": ratio.map(|ratio| ratio.interval),
        "workloads": Value::from_iter(workloads),
        "unchecked": verdict.evidence.unchecked,
        "notes": verdict.evidence.notes,
        "seed": verdict.seed,
    });
    if !verdict.evidence.passes.is_empty() {
        json["passes"] = json!(verdict.evidence.passes);
    }
    if let Some(peaks) = verdict.peaks() {
        json["memory"] = json!(peaks);
    }
    let kind = ReplyKind::Verdict(Acceptance::of(AttemptStatus::of(verdict)));
    ToolReply { text, json, kind }
}

/// The verdict of an attempt of `round` that has been settled, with its profile if there is one.
pub fn for_attempt(harness: &Harness, round: u32, attempt: &Attempt) -> Result<ToolReply> {
    let run = &harness.run;
    let number = attempt.attempt;
    let mut judgements = run.ledger().judgements(number)?.into_iter();
    let judgement = judgements
        .rfind(|judgement| judgement.decides())
        .ok_or_else(|| Error::machine(format!("attempt {number} has no verdict")))?;
    // Unlike the verdict's reason, the row's also tells of a race against the baseline.
    let reason = attempt.reason.as_deref().unwrap_or_default();
    let mut reply = for_verdict(&judgement.verdict, reason, run.task.target);
    if attempt.is_sound() {
        reply.text += &standing(run, attempt)?;
        if attempt.promoted
            && let Some(why) = obstacle_to_patch(run, number, &judgement.verdict)?
        {
            reply.text += &format!(
                "\nIt can be exported, but not patched into the user's code, since {why}."
            );
        }
        if let Some(profile) = harness.evaluator.stored_profile(number)? {
            reply.text += &format!("\n\nIts profile, whose times are rough:\n{profile}\n");
            reply.json["profile"] = json!(profile);
        }
    }
    with_attempt(reply, run, round, attempt)
}

/// As [`for_attempt`], for a verdict that is told after the command that asked for it.
pub fn for_earlier_attempt(harness: &Harness, round: u32, attempt: &Attempt) -> Result<ToolReply> {
    let mut reply = for_attempt(harness, round, attempt)?;
    let heading = format!("Attempt {}: {}\n", attempt.attempt, attempt.hypothesis);
    reply.text.insert_str(0, &heading);
    Ok(reply)
}

/// A verdict's race is against the best kernel, which says nothing of a rival that is faster still.
fn standing(run: &ActiveRun, attempt: &Attempt) -> Result<String> {
    if let Some(memory) = peak_memory(run.ledger(), &run.task, Some(attempt.attempt))?
        && let Some(own) = attempt.over_baseline
    {
        return Ok(format!(
            "\n{memory}\nIt is about {own:.2}x as fast as the baseline."
        ));
    }
    let rivals = run.headroom()?.gain_of_rivals(&run.task);
    Ok(match attempt.over_baseline {
        Some(own) if rivals > MIN_RIVAL_GAIN => format!(
            "\nOver the baseline it is about {own:.2}x, and the best rival {rivals:.2}x: that is \
             {:.2}x over the best rival.",
            own / rivals
        ),
        _ => String::new(),
    })
}

/// Its author can often remove the obstacle, which the user would otherwise meet only at the export.
fn obstacle_to_patch(run: &ActiveRun, attempt: u32, verdict: &Verdict) -> Result<Option<Error>> {
    let task = &run.task;
    // Other formats get solution files. From scratch, the reason could quote the baseline.
    if !task.is_in_our_format() || run.settings.from_scratch {
        return Ok(None);
    }
    let winner = Winner {
        kernel: &run.store.version(attempt)?.candidate,
        evidence: &verdict.evidence,
        device: run.device(),
    };
    Ok(patch::of(task, &winner).err())
}

/// For files that have been judged before. They cost no time on the device, and are no new attempt.
pub fn for_duplicate(run: &ActiveRun, round: u32, mut earlier: Attempt) -> Result<ToolReply> {
    let reason = earlier.reason.as_deref().unwrap_or_default();
    let fixes = Fixes::of(reason, run.task.target);
    let text = format!(
        "Change something: these files are the same as attempt {}.\nVerdict: {}\n{reason}{fixes}",
        earlier.attempt, earlier.verdict
    );
    let json = json!({
        "verdict": earlier.verdict,
        "reason": earlier.reason,
        "fixes": fixes,
        "speed": earlier.speed,
        "speedup": earlier.speedup,
        "interval": earlier.interval,
        "duplicate": true,
    });
    let kind = ReplyKind::Verdict(Acceptance::of(earlier.verdict));
    // Whatever it won then, this submission promotes nothing.
    earlier.promoted = false;
    with_attempt(ToolReply { text, json, kind }, run, round, &earlier)
}

fn with_attempt(
    mut reply: ToolReply,
    run: &ActiveRun,
    round: u32,
    attempt: &Attempt,
) -> Result<ToolReply> {
    let tally = RoundTally::of(run, round)?;
    let open_rounds = run.ledger().open_rounds()?;
    let is_over = tally.is_over() || open_rounds.iter().all(|open| open.number != round);
    if let Some(objection) = &attempt.objection {
        reply.text += &format!("\nIt is not kept, since the reviewer objects: {objection}");
    }
    if attempt.promoted {
        reply.text += "\nIt is the new best.";
    }
    if is_over {
        reply.text += "\nThe round is over.";
    } else if attempt.is_sound() {
        let better = run.task.rules.optimize.comparative();
        reply.text +=
            &format!("\nThe round goes on: submit a {better} version, if you see how to make one.");
    }
    if let Some(left) = tally.left_in_run {
        let left = text::count(left as usize, "attempt");
        reply.text += &format!("\nThe run has {left} left.");
    }
    reply.json["attempts_left"] = json!(tally.left_in_run);
    reply.json["attempt"] = json!(attempt.attempt);
    reply.json["commit"] = json!(attempt.commit);
    reply.json["promoted"] = json!(attempt.promoted);
    reply.json["objection"] = json!(attempt.objection);
    reply.json["round"] = json!(round);
    reply.json["round_over"] = json!(is_over);
    if let ReplyKind::Verdict(acceptance) = reply.kind {
        reply.kind = ReplyKind::Attempt {
            number: attempt.attempt,
            acceptance,
            promoted: attempt.promoted,
        };
    }
    Ok(reply)
}

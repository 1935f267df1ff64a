//! How a verdict is told to its proposer.

use hone_core::verdict::{Rejection, Verdict};
use hone_core::{Error, Result, Target, text};
use hone_knowledge::fixes::Fixes;
use hone_ledger::{Attempt, AttemptStatus};
use serde_json::{Value, json};

use super::rules::RoundTally;
use crate::active_run::ActiveRun;
use crate::tools::reply::{Acceptance, ReplyKind, ToolReply};

const MAX_WORKLOADS: usize = 16;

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
    let json = json!({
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
    let kind = ReplyKind::Verdict(Acceptance::of(AttemptStatus::of(verdict)));
    ToolReply { text, json, kind }
}

/// The verdict of an attempt of `round` that has been settled.
pub fn for_attempt(run: &ActiveRun, round: u32, attempt: &Attempt) -> Result<ToolReply> {
    let number = attempt.attempt;
    let mut judgements = run.ledger().judgements(number)?.into_iter();
    let judgement = judgements
        .rfind(|judgement| judgement.decides())
        .ok_or_else(|| Error::machine(format!("attempt {number} has no verdict")))?;
    // Unlike the verdict's reason, the row's also tells of a race against the baseline.
    let reason = attempt.reason.as_deref().unwrap_or_default();
    let reply = for_verdict(&judgement.verdict, reason, run.task.target);
    with_attempt(reply, run, round, attempt)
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
    let is_over = RoundTally::of(run, round)?.is_over();
    if let Some(objection) = &attempt.objection {
        reply.text += &format!("\nIt is not kept, since the reviewer objects: {objection}");
    }
    if attempt.promoted {
        reply.text += "\nIt is the new best.";
    }
    if is_over {
        reply.text += "\nThe round is over.";
    }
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

//! What a proposer is told.
//!
//! The instructions and the task never change and come first, so that prompt caching works. Every
//! part of the history is cut to a fixed length, so that a brief does not grow with the run.

use hone_core::verdict::Verdict;
use hone_core::{Candidate, DeviceFacts, Result, Stack, Target, text};
use hone_ledger::{Attempt, Round, Version};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Headroom, Session, redactor};

const MAX_RUNGS: usize = 5;
const MAX_RECENT: u32 = 8;
const MAX_OWN: u32 = 3;
const MAX_DIRECTIONS: usize = 5;
const MAX_DEAD: usize = 4;
const MAX_WORKLOADS: usize = 16;
const MAX_GUIDANCE: usize = 4000;
const MAX_LINE: usize = 160;
/// The main file is shown up to this length, and others while they fit in a quarter of it.
const MAX_FILE_BYTES: usize = 60_000;
const MAX_REFERENCE: usize = 8000;

/// How a proposer works on the kernel.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Tools,
    /// Each reply is a whole file.
    Prose,
    /// Its own tools on a folder, and ours over MCP.
    Mcp,
    Shell,
}

pub struct Brief {
    pub instructions: String,
    pub round: String,
    /// With only the kernel and its direction, for a model whose context is short.
    pub terse: String,
}

impl Brief {
    pub async fn of(session: &Session<'_>, round: &Round, via: Via) -> Result<Self> {
        let (parent, prompts) = (session.parent(round.parent)?, &session.settings.prompts);
        let (kernel, mut context) = (
            &parent.candidate,
            round_context(session, round, &parent).await?,
        );
        let is_blank = kernel.source().is_empty();
        let stack = session.settings.language.map_or_else(
            || {
                Stack::of(if is_blank {
                    &session.task.baseline
                } else {
                    kernel
                })
            },
            Ok,
        )?;
        let how = json!({
            "main": kernel.main,
            "file_language": kernel.language()?,
            "stack": stack,
            "required_stack": session.settings.language.map(Stack::title),
            "scripted": session.task.script.is_some(),
            "capability": session.environment.device.capability().unwrap_or(0),
            "via": via,
            "run": session.run.id(),
            "sweep": session.settings.sweep,
            "patches": session.task.is_in_our_format() && !is_blank && kernel.language() == session.task.baseline.language(),
        });
        let instructions = format!(
            "{}\n\n{}",
            prompts.render("system.md", &how)?,
            task(session)?
        );
        context["via"] = json!(via);
        let round = prompts.render("brief.md", &context)?;
        context["terse"] = json!(true);
        Ok(Self {
            instructions,
            round,
            terse: prompts.render("brief.md", &context)?,
        })
    }
}

fn task(session: &Session) -> Result<String> {
    let (task, from_scratch) = (&session.task, session.settings.from_scratch);
    let reference = if from_scratch {
        redactor::separate_reference(task)
    } else {
        task.reference.as_ref()
    };
    let headroom = Headroom::of(task, &session.audit, &session.run.ledger().rivals()?);
    let workloads =
        task.workloads
            .iter()
            .zip(&headroom.workloads)
            .take(MAX_WORKLOADS)
            .map(|(workload, room)| {
                let sizes = text::join(
                    workload
                        .sizes
                        .iter()
                        .map(|(name, size)| format!("{name}={size}")),
                    " ",
                );
                let sizes = if workload.name.starts_with(&sizes) {
                    String::new()
                } else {
                    format!(", {sizes}")
                };
                let rival = room.best_rival.as_ref().map(|rival| {
                    format!("; {} takes {}", rival.name, text::duration(rival.seconds))
                });
                let floor = room
                    .floor
                    .map(|floor| format!("; the floor is {}", text::duration(floor)));
                let (name, weight, baseline) = (
                    &workload.name,
                    workload.weight,
                    text::duration(room.baseline),
                );
                format!(
                    "{name} (weight {weight}{sizes}): the baseline takes {baseline}{}{}",
                    rival.unwrap_or_default(),
                    floor.unwrap_or_default()
                )
            });
    let context = json!({
        "name": task.name,
        "description": text::clip(&task.description, MAX_REFERENCE),
        "params": Value::from_iter(task.params.iter().map(ToString::to_string)),
        "entry": task.baseline.header()?.entry.filter(|_| task.baseline.is_python()),
        "precision": task.precision(),
        "ranges": Value::from_iter(task.ranges.iter().map(|(name, range)| format!("`{name}` may be {range}"))),
        "rules": task.rules.sentences(),
        "reference": reference.map(|reference| text::clip(reference.code.source().trim_end(), MAX_REFERENCE)),
        "device": device(&session.environment.device),
        "workloads": Value::from_iter(workloads),
        "from_scratch": from_scratch,
    });
    session.settings.prompts.render("task.md", &context)
}

async fn round_context(session: &Session<'_>, round: &Round, parent: &Version) -> Result<Value> {
    let (ledger, best) = (session.run.ledger(), session.run.best()?);
    let is_blank = parent.candidate.source().is_empty();
    let examined = if is_blank {
        &best.candidate
    } else {
        &parent.candidate
    };
    let examination = session.diagnose(examined).await?;
    let times = examination
        .iter()
        .flat_map(|found| found.profile.seconds.iter().take(MAX_WORKLOADS));

    let (plan, lineages) = (session.plan()?, session.lineages()?);
    let title = round.direction.as_deref();
    let direction = plan
        .directions
        .iter()
        .find(|direction| Some(direction.title.as_str()) == title);
    let others = lineages
        .alive(&plan)
        .filter(|other| Some(other.title.as_str()) != title)
        .take(MAX_DIRECTIONS)
        .map(|other| {
            format!(
                "{}{}",
                other.clipped(),
                if lineages.get(&other.title).is_busy {
                    " [another round has it]"
                } else {
                    ""
                }
            )
        });
    let dead = lineages.dead().into_iter().take(MAX_DEAD).map(|title| {
        let last = ledger
            .attempts_towards(title, 1)?
            .pop()
            .map(|last| format!(": {}", outcome(&last)));
        Ok(format!(
            "{}{}",
            text::gist(title, MAX_LINE / 2),
            last.unwrap_or_default()
        ))
    });
    let own = title
        .map(|title| ledger.attempts_towards(title, MAX_OWN))
        .transpose()?
        .unwrap_or_default();
    let mut recent = ledger.latest_attempts(MAX_RECENT)?;
    recent.retain(|attempt| {
        !attempt.promoted && own.iter().all(|shown| shown.attempt != attempt.attempt)
    });
    let ladder = ledger.optimizations()?;
    let rungs = ladder[ladder.len().saturating_sub(MAX_RUNGS)..].iter();
    let is_first = ledger.is_first_after_tuner(round.number)?;
    let about = title.or(examination
        .as_ref()
        .map(|found| found.diagnosis.first.next_edit.as_str()));
    Ok(json!({
        "terse": false,
        "guidance": text::clip(&plan.guidance, MAX_GUIDANCE),
        "files": files(&parent.candidate),
        "main": parent.candidate.main,
        "is_blank": is_blank,
        "to_beat": (is_blank && session.shows(&best)).then(|| files(&best.candidate)),
        "behind": (parent.attempt != best.attempt).then(|| json!({ "attempt": parent.attempt, "best": best.attempt })),
        "times": text::join(times.map(|seconds| text::duration(*seconds)), ", "),
        "diagnosis": examination.as_ref().map(ToString::to_string),
        "ladder": Value::from_iter(rungs.map(|rung| format!("{} → {}", text::gist(&rung.hypothesis, MAX_LINE), rung.ratio))),
        "recent": Value::from_iter(recent.iter().map(line)),
        "dead": dead.collect::<Result<Vec<_>>>()?,
        "first_pass": if is_first { session.first_pass()? } else { Vec::new() },
        "reading": session.leads(about.unwrap_or_default())?,
        "direction": direction.map(|direction| direction.clipped()),
        "tried": Value::from_iter(own.iter().map(line)),
        "others": Value::from_iter(others),
    }))
}

/// The main file first. One with no `text` did not fit.
fn files(kernel: &Candidate) -> Vec<Value> {
    let (mut all, mut room) = (Vec::from_iter(&kernel.files), MAX_FILE_BYTES / 4);
    all.sort_by_key(|(path, _)| **path != kernel.main);
    let shown = |(path, source): (&String, &String)| {
        let fits = *path == kernel.main
            || room
                .checked_sub(source.len())
                .map(|left| room = left)
                .is_some();
        json!({ "path": path, "text": fits.then(|| text::clip(source.trim_end(), MAX_FILE_BYTES)) })
    };
    all.into_iter().map(shown).collect()
}

fn outcome(attempt: &Attempt) -> String {
    match &attempt.objection {
        Some(objection) => format!("the reviewer objected: {}", text::gist(objection, MAX_LINE)),
        None => {
            format!(
                "{}: {}",
                attempt.verdict,
                text::gist(attempt.reason.as_deref().unwrap_or_default(), MAX_LINE)
            )
        }
    }
}

fn line(attempt: &Attempt) -> String {
    format!(
        "attempt {}, {} → {}",
        attempt.attempt,
        text::gist(&attempt.hypothesis, MAX_LINE),
        outcome(attempt)
    )
}

/// The reviewer's instructions, and its question.
pub fn review(
    session: &Session,
    attempt: &Attempt,
    (candidate, best): (&Candidate, &Version),
    verdict: &Verdict,
) -> Result<(String, String)> {
    let (plan, round) = (
        session.plan()?,
        session.run.ledger().round(attempt.round.unwrap_or(0))?,
    );
    let diff = session
        .shows(best)
        .then(|| hone_ledger::diff::of(&best.candidate.files, &candidate.files))
        .transpose()?;
    let context = json!({
        "guidance": text::clip(&plan.guidance, MAX_GUIDANCE),
        "plan": Value::from_iter(plan.directions.iter().take(2 * MAX_DIRECTIONS).map(|direction| direction.clipped().to_string())),
        "direction": round.and_then(|round| round.direction),
        "hypothesis": attempt.hypothesis,
        "verdict": verdict.reason(),
        "unchecked": verdict.evidence.remarks(),
        "files": files(candidate),
        "diff": diff.as_deref().map(|diff| text::clip(diff, MAX_FILE_BYTES / 4)),
    });
    Ok((
        task(session)?,
        session.settings.prompts.render("review.md", &context)?,
    ))
}

/// What those who read sources at a plateau are told.
pub async fn for_readers(session: &Session<'_>) -> Result<String> {
    let (leader, best) = (session.leader()?.candidate, session.run.best()?.candidate);
    let examination = session
        .diagnose(&best)
        .await?
        .map(|found| found.diagnosis.first);
    let context = json!({
        "kernel": text::clip(leader.source().trim_end(), MAX_REFERENCE),
        "diagnosis": examination.map(|first| format!("Its profile: {}.", first.evidence)),
        "tried": Value::from_iter(session.run.ledger().latest_attempts(MAX_RECENT)?.iter().map(line)),
    });
    Ok(format!(
        "{}\n\n{}",
        task(session)?,
        session.settings.prompts.render("read.md", &context)?
    ))
}

fn device(facts: &DeviceFacts) -> String {
    let DeviceFacts {
        name,
        architecture,
        sm_count,
        ..
    } = facts;
    match facts.target {
        Target::Cpu => format!("{name}, {architecture}, {sm_count} cores."),
        Target::Cuda => format!(
            "{name}, {architecture}: {sm_count} multiprocessors, {} of L2, up to {} of shared \
             memory a block. Unless the task says otherwise, inputs start outside L2.",
            text::size(facts.cache_bytes),
            text::size(facts.shared_bytes)
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_model_is_offered_only_the_instructions_that_its_gpu_has() {
        let offered = |capability: u32| {
            let how = json!({
                "main": "k.cu", "file_language": "cuda", "stack": "cuda", "via": "tools", "capability": capability,
                "required_stack": false, "scripted": false, "run": false, "sweep": false, "patches": false,
            });
            let prompt = crate::prompts::Prompts::default()
                .render("system.md", &how)
                .unwrap();
            let instructions = [
                "hone/copy",
                "hone/mma",
                "cluster",
                "dependent",
                "TMA",
                "wgmma",
                "tcgen05",
            ];
            text::join(
                instructions
                    .into_iter()
                    .filter(|name| prompt.contains(name)),
                " ",
            )
        };
        assert_eq!(offered(75), "");
        assert_eq!(offered(80), "hone/copy hone/mma");
        assert_eq!(offered(89), "hone/copy hone/mma");
        assert_eq!(
            offered(90),
            "hone/copy hone/mma cluster dependent TMA wgmma"
        );
        assert_eq!(
            offered(100),
            "hone/copy hone/mma cluster dependent TMA tcgen05"
        );
        assert_eq!(offered(120), "hone/copy hone/mma cluster dependent TMA");
    }
}

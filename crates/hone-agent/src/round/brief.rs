//! What proposers, reviewers and readers are told.
//!
//! The instructions and the task never change and come first, so that prompt caching works. Every
//! part of the history is cut to a fixed length, so that a brief does not grow with the run. The
//! variables' names are an interface: users' own templates use them.

use hone_core::task::Workload;
use hone_core::verdict::Verdict;
use hone_core::{Candidate, DeviceFacts, Result, Stack, Target, text};
use hone_knowledge::fixes::Fixes;
use hone_ledger::{Attempt, Ledger, Round, Version};
use serde_json::{Value, json};

use super::reading::Reading;
use crate::active_run::ActiveRun;
use crate::harness::Harness;
use crate::planning::lineage::Lineages;
use crate::planning::plan::Plan;
use crate::redactor::separate_reference;
use crate::report::headroom::WorkloadHeadroom;
use crate::tools::request::Via;

const MAX_OPTIMIZATIONS: usize = 5;
const MAX_RECENT: u32 = 8;
/// How many attempts in the round's own direction are shown.
const MAX_TRIED: u32 = 3;
const MAX_DIRECTIONS: usize = 5;
const MAX_DEAD_ENDS: usize = 4;
const MAX_WORKLOADS: usize = 16;
const MAX_GUIDANCE: usize = 4000;
const MAX_LINE: usize = 160;
/// The main file is shown up to this length, and others while they fit in a quarter of it.
const MAX_FILE_BYTES: usize = 60_000;
const MAX_REFERENCE: usize = 8000;

pub struct Brief {
    pub instructions: String,
    pub round: String,
    /// `round` with only the kernel and its direction, for a model whose context is short.
    pub terse: String,
}

impl Brief {
    pub async fn of(harness: &Harness, round: &Round, via: Via) -> Result<Self> {
        let run = &harness.run;
        let parent = run.parent(round.parent)?;
        let (mut context, reading) = round_context(harness, round, &parent).await?;
        let system = system(run, &parent.candidate, via)?;
        let instructions = format!("{system}\n\n{}", task(run)?);
        context["via"] = json!(via);
        let round = reading.fit(instructions.len(), |pages, leads| {
            let pages = pages.iter().map(|page| run.redactor.source(page));
            context["first_pass"] = pages.collect();
            context["reading"] = json!(leads);
            run.settings.prompts.render("brief.md", &context)
        })?;
        context["terse"] = json!(true);
        let terse = run.settings.prompts.render("brief.md", &context)?;
        Ok(Self {
            instructions,
            round,
            terse,
        })
    }
}

fn system(run: &ActiveRun, kernel: &Candidate, via: Via) -> Result<String> {
    let ActiveRun { task, settings, .. } = run;
    let is_blank = kernel.source().is_empty();
    let stack = match settings.language {
        Some(stack) => stack,
        None if is_blank => Stack::of(&task.baseline)?,
        None => Stack::of(kernel)?,
    };
    let may_become_patch =
        task.is_in_our_format() && !is_blank && kernel.language() == task.baseline.language();
    let context = json!({
        "main": kernel.main,
        "file_language": kernel.language()?,
        "stack": stack,
        "required_stack": settings.language.map(Stack::title),
        "scripted": task.script.is_some(),
        "capability": run.device().capability().unwrap_or(0),
        "via": via,
        "run": run.store.id(),
        "sweep": settings.sweep,
        "patches": may_become_patch,
    });
    settings.prompts.render("system.md", &context)
}

pub fn task(run: &ActiveRun) -> Result<String> {
    let ActiveRun { task, settings, .. } = run;
    let reference = if settings.from_scratch {
        separate_reference(task)
    } else {
        task.reference.as_ref()
    };
    let reference = reference.map(|reference| reference.code.source().trim_end());
    let headroom = run.headroom()?;
    let workloads = task.workloads.iter().zip(&headroom.workloads);
    let workloads = workloads.map(|(workload, headroom)| workload_line(workload, headroom));
    let ranges = task.ranges.iter();
    let ranges = ranges.map(|(name, range)| format!("`{name}` may be {range}"));
    let context = json!({
        "name": task.name,
        "description": text::clip(&task.description, MAX_REFERENCE),
        "params": Value::from_iter(task.params.iter().map(ToString::to_string)),
        "entry": task.baseline.header()?.entry.filter(|_| task.baseline.is_python()),
        "precision": task.precision(),
        "ranges": Value::from_iter(ranges),
        "rules": task.rules.sentences(),
        "reference": reference.map(|source| text::clip(source, MAX_REFERENCE)),
        "device": device(run.device()),
        "workloads": Value::from_iter(workloads.take(MAX_WORKLOADS)),
        "from_scratch": settings.from_scratch,
    });
    settings.prompts.render("task.md", &context)
}

fn workload_line(workload: &Workload, headroom: &WorkloadHeadroom) -> String {
    let mut line = format!("{} (weight {}", workload.name, workload.weight);
    let sizes = workload.sizes.iter();
    let sizes = text::join(sizes.map(|(name, size)| format!("{name}={size}")), " ");
    if !workload.name.starts_with(&sizes) {
        line += &format!(", {sizes}");
    }
    line += &format!(
        "): the baseline takes {}",
        text::duration(headroom.baseline)
    );
    if let Some(rival) = &headroom.best_rival {
        line += &format!("; {} takes {}", rival.name, text::duration(rival.seconds));
    }
    if let Some(floor) = headroom.floor {
        line += &format!("; the roofline is {}", text::duration(floor));
    }
    line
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
            "{name}, {architecture}: {sm_count} SMs, {} of L2, up to {} of shared memory per \
             block. Unless the task says otherwise, inputs are not in L2 when a call starts.",
            text::size(facts.cache_bytes),
            text::size(facts.shared_bytes)
        ),
    }
}

/// The variables of the round's part, and the reading that is yet to be fitted in.
async fn round_context(
    harness: &Harness,
    round: &Round,
    parent: &Version,
) -> Result<(Value, Reading)> {
    let Harness {
        run,
        planner,
        researcher,
        ..
    } = harness;
    let ledger = run.ledger();
    let attempt_line = |attempt| attempt_line(attempt, run.task.target);
    let best = run.store.best()?;
    let is_blank = parent.candidate.source().is_empty();
    let profiled = if is_blank { &best } else { parent };
    let profile = harness.evaluator.diagnose(&profiled.candidate).await?;
    let times = profile.iter().flat_map(|report| &report.profile.seconds);
    let times = times.map(|seconds| text::duration(*seconds));

    let plan = planner.plan()?;
    let lineages = planner.lineages()?;
    let title = round.direction.as_deref();
    let tried = match title {
        Some(title) => ledger.attempts_towards(title, MAX_TRIED)?,
        None => Vec::new(),
    };
    let mut recent = ledger.latest_attempts(MAX_RECENT)?;
    recent.retain(|attempt| !attempt.promoted);
    recent.retain(|attempt| tried.iter().all(|shown| shown.attempt != attempt.attempt));
    let next_edit = profile
        .as_ref()
        .map(|report| report.diagnosis.first.next_edit.as_str());
    let about = title.or(next_edit).unwrap_or_default();
    let mut reading = Reading {
        leads: researcher.leads(about)?,
        ..Reading::default()
    };
    if ledger.is_first_after_tuner(round.number)? {
        reading.excerpts = researcher.excerpts(about)?;
    }
    let behind = json!({ "attempt": parent.attempt, "best": best.attempt });
    let context = json!({
        "terse": false,
        "guidance": text::clip(&plan.guidance, MAX_GUIDANCE),
        "files": files(&parent.candidate),
        "main": parent.candidate.main,
        "is_blank": is_blank,
        "to_beat": (is_blank && run.may_show(&best)).then(|| files(&best.candidate)),
        "behind": (parent.attempt != best.attempt).then_some(behind),
        "times": text::join(times.take(MAX_WORKLOADS), ", "),
        "diagnosis": profile.as_ref().map(ToString::to_string),
        "ladder": latest_optimizations(ledger)?,
        "recent": Value::from_iter(recent.iter().map(attempt_line)),
        "dead": dead_ends(ledger, &lineages)?,
        "direction": title.and_then(|title| plan.find(title)).map(|found| found.clipped()),
        "tried": Value::from_iter(tried.iter().map(attempt_line)),
        "others": other_directions(&plan, &lineages, title),
    });
    Ok((context, reading))
}

fn latest_optimizations(ledger: &Ledger) -> Result<Vec<String>> {
    let all = ledger.optimizations()?;
    let latest = all[all.len().saturating_sub(MAX_OPTIMIZATIONS)..].iter();
    let lines = latest.map(|won| format!("{} → {}", gist(&won.hypothesis), won.ratio));
    Ok(lines.collect())
}

fn dead_ends(ledger: &Ledger, lineages: &Lineages) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for title in lineages.dead_ends().into_iter().take(MAX_DEAD_ENDS) {
        let mut line = text::gist(title, MAX_LINE / 2);
        if let Some(last) = ledger.attempts_towards(title, 1)?.pop() {
            line += &format!(": {}", outcome(&last));
        }
        lines.push(line);
    }
    Ok(lines)
}

fn other_directions(plan: &Plan, lineages: &Lineages, own: Option<&str>) -> Vec<String> {
    let alive = lineages.alive(plan);
    let others = alive.filter(|other| Some(other.title.as_str()) != own);
    let mut lines = Vec::new();
    for other in others.take(MAX_DIRECTIONS) {
        let mut line = other.clipped().to_string();
        if lineages.get(&other.title).is_busy {
            line += " [another round has it]";
        }
        lines.push(line);
    }
    lines
}

/// The main file comes first. A file with no `text` did not fit.
fn files(kernel: &Candidate) -> Vec<Value> {
    let mut all = Vec::from_iter(&kernel.files);
    all.sort_by_key(|(path, _)| **path != kernel.main);
    let mut room = MAX_FILE_BYTES / 4;
    let mut shown = Vec::new();
    for (path, source) in all {
        let size = if *path == kernel.main {
            0
        } else {
            source.len()
        };
        let mut text = None;
        if size <= room {
            room -= size;
            text = Some(text::clip(source.trim_end(), MAX_FILE_BYTES));
        }
        shown.push(json!({ "path": path, "text": text }));
    }
    shown
}

fn gist(text: &str) -> String {
    text::gist(text, MAX_LINE)
}

fn outcome(attempt: &Attempt) -> String {
    let reason = attempt.reason.as_deref().unwrap_or_default();
    match &attempt.objection {
        Some(objection) => format!("the reviewer objected: {}", gist(objection)),
        None => format!("{}: {}", attempt.verdict, gist(reason)),
    }
}

fn attempt_line(attempt: &Attempt, target: Target) -> String {
    let hypothesis = gist(&attempt.hypothesis);
    let number = attempt.attempt;
    let reason = attempt.reason.as_deref().unwrap_or_default();
    let fix = Fixes::of(reason, target).in_brief();
    format!("attempt {number}, {hypothesis} → {}{fix}", outcome(attempt))
}

/// The reviewer's question. Its instructions are the [`task`].
pub fn for_reviewer(harness: &Harness, attempt: &Attempt, verdict: &Verdict) -> Result<String> {
    let run = &harness.run;
    let candidate = run.store.version(attempt.attempt)?.candidate;
    let best = run.store.best()?;
    let mut diff = None;
    if run.may_show(&best) {
        let whole = hone_ledger::diff::of(&best.candidate.files, &candidate.files)?;
        diff = Some(text::clip(&whole, MAX_FILE_BYTES / 4).into_owned());
    }
    let plan = harness.planner.plan()?;
    let directions = plan.directions.iter().take(2 * MAX_DIRECTIONS);
    let context = json!({
        "guidance": text::clip(&plan.guidance, MAX_GUIDANCE),
        "plan": Value::from_iter(directions.map(|direction| direction.clipped().to_string())),
        "direction": run.round_of(attempt)?.and_then(|round| round.direction),
        "hypothesis": attempt.hypothesis,
        "verdict": verdict.reason(),
        "unchecked": verdict.evidence.remarks(),
        "files": files(&candidate),
        "diff": diff,
    });
    run.settings.prompts.render("review.md", &context)
}

/// The instructions for those who read sources at a plateau.
pub async fn for_readers(harness: &Harness) -> Result<String> {
    let run = &harness.run;
    let leader = run.leader()?.candidate;
    let best = run.store.best()?.candidate;
    let profile = harness.evaluator.diagnose(&best).await?;
    let evidence = profile.map(|report| report.diagnosis.first.evidence);
    let recent = run.ledger().latest_attempts(MAX_RECENT)?;
    let attempt_line = |attempt| attempt_line(attempt, run.task.target);
    let context = json!({
        "kernel": text::clip(leader.source().trim_end(), MAX_REFERENCE),
        "diagnosis": evidence.map(|evidence| format!("Its profile: {evidence}.")),
        "tried": Value::from_iter(recent.iter().map(attempt_line)),
    });
    let request = run.settings.prompts.render("read.md", &context)?;
    Ok(format!("{}\n\n{request}", task(run)?))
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

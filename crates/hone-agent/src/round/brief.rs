//! What proposers, reviewers and readers are told.
//!
//! The instructions and the task never change and come first, so that prompt caching works. Every
//! part of the history is cut to a fixed length, so that a brief does not grow with the run. The
//! variables' names are an interface: users' own templates use them.

use std::collections::BTreeSet;

use hone_core::verdict::Verdict;
use hone_core::{Candidate, DeviceFacts, Environment, Result, Stack, Target, Task, text};
use hone_ledger::{Attempt, Round, Version};
use serde_json::{Value, json};

use super::excerpt;
use super::history::{
    MAX_DIRECTIONS, attempt_line, dead_ends, declined, gist, latest_optimizations, other_directions,
};
use super::reading::Reading;
use super::shown_files::{self, MAX_FILE_BYTES, MAX_REFERENCE, ShownFile, ShownReference};
use super::standings::Standings;
use super::workloads::{MAX_WORKLOADS, WorkloadList};
use crate::active_run::ActiveRun;
use crate::harness::Harness;
use crate::redactor::separate_reference;
use crate::tools::request::Via;

const MAX_RECENT: u32 = 8;
/// How many attempts in the round's own direction are shown.
const MAX_TRIED: u32 = 3;
const MAX_PARAMS: usize = 64;
const MAX_GUIDANCE: usize = 4000;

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
        context["skeleton"] = skeleton(harness, &parent.candidate, via)?;
        context["files"] = json!(files_to_edit(run, &parent.candidate, via, &instructions));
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
        "sweep": run.sweeps_proposals(),
        "patches": may_become_patch,
        "backward": task.has_backward(),
        "optimize": task.rules.optimize,
        "target": task.target,
        "python_task": task.baseline.is_python(),
        "has_one_signature": has_one_signature(task) && !task.has_backward(),
        "has_nvcc": run.judge.site().environment.versions.contains_key("nvcc"),
        "has_reference": task.reference.is_some(),
        "has_ranges": !task.ranges.is_empty(),
        "launch": task.rules.launch,
        "warm_cache": task.rules.warm_cache,
        "activations": task.is_timed_in_context().then(|| activations(task)),
        "stem": kernel.main.rsplit_once('.').map_or("", |(stem, _)| stem),
        // A run from scratch must not lead anyone to the baseline.
        "task_path": settings.task_path.as_ref().filter(|_| !settings.from_scratch),
    });
    settings.prompts.render("system.md", &context)
}

/// The skeleton that fits the task, with the keys of its versions that this round may submit. It is
/// null if there is none.
fn skeleton(harness: &Harness, kernel: &Candidate, via: Via) -> Result<Value> {
    let ActiveRun { task, settings, .. } = &*harness.run;
    // A proposer without tools cannot read it.
    let Some(skeleton) = harness.researcher.skeleton()?.filter(|_| via != Via::Prose) else {
        return Ok(Value::Null);
    };
    let mut stacks = Vec::new();
    if has_one_signature(task) && !task.has_backward() {
        stacks.push(Stack::Cuda);
    }
    if kernel.is_python() && task.rules.forbidding("triton").is_none() {
        stacks.push(Stack::Triton);
    }
    stacks.retain(|stack| settings.language.is_none_or(|required| required == *stack));
    let keys = Vec::from_iter(stacks.into_iter().filter_map(|stack| skeleton.key(stack)));
    let offer = json!({ "summary": skeleton.summary, "keys": keys });
    Ok(if keys.is_empty() { Value::Null } else { offer })
}

fn activations(task: &Task) -> String {
    let workload = &task.workloads[task.representative()];
    let indices = task.activations(workload).into_iter().take(MAX_PARAMS);
    let names = indices.map(|index| format!("`{}`", workload.args[index].name));
    text::join(names, ", ")
}

/// Whether all workloads have the same arguments, as a compiled kernel needs.
fn has_one_signature(task: &Task) -> bool {
    task.workloads.iter().all(|workload| {
        let names = workload.args.iter().map(|arg| &arg.name);
        names.eq(task.params.iter().map(|param| &param.name))
    })
}

fn reference(run: &ActiveRun) -> Option<ShownReference> {
    let ActiveRun { task, settings, .. } = run;
    let reference = if settings.from_scratch {
        separate_reference(task)
    } else {
        task.reference.as_ref()
    };
    reference.map(ShownReference::of)
}

/// A proposer who replies with whole files must see them whole. Any other can open them.
fn files_to_edit(
    run: &ActiveRun,
    kernel: &Candidate,
    via: Via,
    instructions: &str,
) -> Vec<ShownFile> {
    let mut files = match via {
        Via::Prose => shown_files::whole(kernel),
        Via::Tools | Via::Mcp | Via::Shell => shown_files::excerpted(kernel),
    };
    // A user's own template may have left the reference out.
    if let Some(reference) = reference(run).filter(|it| instructions.contains(&it.text)) {
        shown_files::mark_repeat(&mut files, kernel, &reference);
    }
    files
}

pub fn task(run: &ActiveRun) -> Result<String> {
    let ActiveRun { task, settings, .. } = run;
    let reference = reference(run);
    let workloads = WorkloadList::of(task, &run.headroom()?);
    let params = task.params.iter().take(MAX_PARAMS);
    let precisions = BTreeSet::from_iter(task.workloads.iter().map(|it| it.precision));
    let ranges = task.ranges.iter();
    let ranges = ranges.map(|(name, range)| format!("`{name}` may be {range}"));
    let context = json!({
        "name": task.name,
        "description": text::clip(&task.description, MAX_REFERENCE),
        "params": Value::from_iter(params.map(ToString::to_string)),
        "more_params": task.params.len().saturating_sub(MAX_PARAMS),
        "scripted": task.script.is_some(),
        "target": task.target,
        "entry": task.baseline.header()?.entry.filter(|_| task.baseline.is_python()),
        "precision": task.precision(),
        "precisions": precisions,
        "ranges": Value::from_iter(ranges),
        "rules": task.rules.sentences(),
        "backward": task.has_backward(),
        "optimize": task.rules.optimize,
        "overwritable": task.overwritable(),
        "reference": reference.as_ref().map(|it| &it.text),
        "reference_name": reference.as_ref().map(|it| &it.symbol),
        "device": device(run.device()),
        "software": software(&run.judge.site().environment),
        "workloads": workloads.items,
        "in_every_workload": workloads.shared,
        "more_workloads": task.workloads.len().saturating_sub(MAX_WORKLOADS),
        "from_scratch": settings.from_scratch,
    });
    settings.prompts.render("task.md", &context)
}

/// The versions of what builds and runs a kernel.
fn software(environment: &Environment) -> String {
    let versions = environment.versions.iter();
    let tools = versions.filter(|(name, _)| !["hone", "linux"].contains(&name.as_str()));
    let mut lines = Vec::from_iter(tools.map(|(name, version)| format!("{name}: {version}")));
    if let Some(driver) = &environment.device.driver {
        lines.push(format!("driver: {driver}"));
    }
    text::join(lines.iter().map(|line| gist(line)), "; ")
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
             block.",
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
    let standings = Standings::of(harness, &best, profiled).await?;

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
        "main": parent.candidate.main,
        "is_blank": is_blank,
        "to_beat": (is_blank && run.may_show(&best)).then(|| shown_files::excerpted(&best.candidate)),
        "behind": (parent.attempt != best.attempt).then_some(behind),
        "standings": standings,
        "times": text::join(times.take(MAX_WORKLOADS), ", "),
        "diagnosis": profile.as_ref().map(ToString::to_string),
        "ladder": latest_optimizations(ledger)?,
        "recent": Value::from_iter(recent.iter().map(attempt_line)),
        "dead": dead_ends(ledger, &lineages)?,
        "declined": declined(&lineages),
        "attempts_left": run.attempts_left()?.map(|left| text::count(left as usize, "attempt")),
        "direction": title.and_then(|title| plan.find(title)).map(|found| found.clipped()),
        "tried": Value::from_iter(tried.iter().map(attempt_line)),
        "others": other_directions(&plan, &lineages, title),
    });
    Ok((context, reading))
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
        "files": shown_files::whole(&candidate),
        "python_task": run.task.baseline.is_python(),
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
        "kernel": text::clip(excerpt::of_kernel(&leader).trim_end(), MAX_REFERENCE),
        "diagnosis": evidence.map(|evidence| format!("Its profile: {evidence}.")),
        "tried": Value::from_iter(recent.iter().map(attempt_line)),
    });
    let request = run.settings.prompts.render("read.md", &context)?;
    Ok(format!("{}\n\n{request}", task(run)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The instructions for a CUDA kernel on an H100, but for `changes`.
    fn instructions(changes: Value) -> String {
        let mut how = json!({
            "main": "k.cu", "stem": "k", "file_language": "cuda", "stack": "cuda", "via": "tools",
            "capability": 90, "target": "cuda", "required_stack": false, "scripted": false,
            "run": "RUN", "sweep": false, "patches": false, "python_task": false,
            "has_one_signature": true, "has_nvcc": true, "has_reference": true,
            "backward": false, "optimize": "time",
            "has_ranges": false, "launch": null, "warm_cache": false, "task_path": null,
            "activations": null,
        });
        for (name, value) in changes.as_object().unwrap() {
            how[name] = value.clone();
        }
        let prompts = crate::prompts::Prompts::default();
        prompts.render("system.md", &how).unwrap()
    }

    #[test]
    fn a_python_task_is_offered_cuda_wherever_that_would_be_accepted() {
        let offered = |name: &str, value: Value| {
            let mut how = json!({
                "main": "k.py", "file_language": "python", "stack": "torch", "scripted": true,
                "python_task": true,
            });
            how[name] = value;
            let prompt = instructions(how);
            let ways = ["cuBLAS", "load_inline", "`k.cu`", "<hone/reduce.cuh>"];
            text::join(ways.into_iter().filter(|way| prompt.contains(way)), " ")
        };
        for via in ["tools", "mcp", "shell"] {
            let all = "cuBLAS load_inline `k.cu` <hone/reduce.cuh>";
            assert_eq!(offered("via", json!(via)), all);
        }
        let in_python = "cuBLAS load_inline";
        assert_eq!(offered("via", json!("prose")), in_python);
        assert_eq!(offered("has_one_signature", json!(false)), in_python);
        assert!(!offered("has_nvcc", json!(false)).contains("load_inline"));
        assert_eq!(offered("required_stack", json!("PyTorch")), "");
    }

    #[test]
    fn each_pass_is_offered_triton_and_cuda() {
        let offers_both = |backward: bool, has_nvcc: bool| {
            let how = json!({
                "main": "k.py", "file_language": "python", "backward": backward,
                "has_nvcc": has_nvcc,
            });
            instructions(how).contains("backward kernel may each be Triton or CUDA")
        };
        assert!(offers_both(true, true));
        assert!(!offers_both(true, false) && !offers_both(false, true));
    }

    #[test]
    fn the_timing_that_is_described_is_the_tasks() {
        let usual = instructions(json!({}));
        for words in ["one CUDA graph", "L2 is flushed", "racecheck"] {
            assert!(usual.contains(words), "{words}");
        }
        let in_context = instructions(json!({ "activations": "`x`" }));
        assert!(in_context.contains("(`x`)") && !in_context.contains("back to back"));
        let other = instructions(json!({ "launch": "eager", "warm_cache": true }));
        assert!(!other.contains("CUDA graph") && !other.contains("L2 is flushed"));
    }

    #[test]
    fn a_model_is_offered_only_the_instructions_that_its_gpu_has() {
        let offered = |capability: u32| {
            let prompt = instructions(json!({ "capability": capability }));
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

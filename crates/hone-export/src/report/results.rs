//! The measurements, as both the README and the pull request show them.

use std::collections::BTreeSet;

use hone_core::comparison::{Method, WorkloadResult};
use hone_core::{Result, Target, text};
use hone_ledger::{Attempt, Optimization};
use serde_json::json;

use super::rivals;
use crate::markdown::{self, cell};
use crate::run::FinishedRun;

const TEMPLATE: &str = include_str!("../../templates/report/results.md");

pub fn of(run: &FinishedRun) -> Result<String> {
    let optimizations = run.ledger.optimizations()?;
    let steps: Vec<_> = optimizations
        .iter()
        .map(|step| [cell(&step.hypothesis), step.step(), cell(&step.proposer)])
        .collect();
    let mut device = run.device.name.clone();
    if let Some(driver) = &run.device.driver {
        device += &format!(", driver {driver}");
    }
    let evidence = &run.verdict.evidence;
    let variables = json!({
        "ratio": run.race.ratio.to_string(),
        "rivals": rivals::variables(run.findings),
        "device": device,
        "timing": timing(run),
        "authorship": authorship(run, &optimizations)?,
        "gradients": run.task.gradients,
        "backward": run.task.has_backward(),
        "workloads": Vec::from_iter(run.race.workloads.iter().map(workload_row)),
        "steps": steps,
        "precision": run.task.precision(),
        "checks": text::count(evidence.checks.len(), "set"),
        "numerics": evidence.numerics.map(|numerics| numerics.to_string()),
        "notes": Vec::from_iter(run.findings.notes.iter().map(|note| cell(note))),
    });
    Ok(markdown::render(TEMPLATE, &variables)?.trim().to_owned())
}

/// How the calls were timed. On the CPU there is only one way.
fn timing(run: &FinishedRun) -> Option<&'static str> {
    let mut results = run.race.workloads.iter();
    let sentence = if results.all(|result| result.race.method == Method::Eager) {
        "Calls were timed eagerly, so their cost on the host counts."
    } else if run.in_context {
        "Calls were timed in a CUDA graph, each behind a kernel that had just written its \
         activations."
    } else {
        "Calls were timed back to back, in a CUDA graph."
    };
    (run.task.target == Target::Cuda).then_some(sentence)
}

fn workload_row(workload: &WorkloadResult) -> [String; 5] {
    [
        cell(&workload.race.name),
        workload.race.weight.to_string(),
        text::duration(workload.best_seconds),
        text::duration(workload.candidate_seconds),
        workload.ratio.to_string(),
    ]
}

/// A sentence that says whether a model wrote the kernel.
fn authorship(run: &FinishedRun, optimizations: &[Optimization]) -> Result<String> {
    // A dispatcher may call kernels that were never promoted themselves.
    let has_dispatcher = optimizations
        .iter()
        .any(|step| step.proposer == Attempt::DISPATCHER);
    let authors: BTreeSet<String> = run
        .ledger
        .attempts()?
        .into_iter()
        .filter(|attempt| (attempt.promoted || has_dispatcher) && !attempt.is_by_the_harness())
        .map(|attempt| attempt.proposer)
        .collect();
    let is_outside_agent = |author: &String| author == "manual" || author == "command";
    Ok(if authors.is_empty() {
        "It is the task's own kernel, with its knobs chosen by a tuner.".into()
    } else if authors.iter().all(is_outside_agent) {
        "**It was handed in by an outside agent, which may be a model.**".into()
    } else {
        format!(
            "**A model wrote this kernel** ({}).",
            cell(&text::join(&authors, ", "))
        )
    })
}

//! The measurements, as both the README and the pull request show them.

use std::collections::BTreeSet;

use hone_core::verdict::Verdict;
use hone_core::{Result, text};
use hone_ledger::{Attempt, Optimization};
use serde_json::json;

use crate::markdown::{self, cell};
use crate::run::FinishedRun;

const TEMPLATE: &str = include_str!("../../templates/report/results.md");

pub fn of(run: &FinishedRun) -> Result<String> {
    let optimizations = run.ledger.optimizations()?;
    let steps: Vec<_> = optimizations
        .iter()
        .map(|step| {
            [
                cell(&step.hypothesis),
                step.ratio.to_string(),
                cell(&step.proposer),
            ]
        })
        .collect();
    let mut device = run.device.name.clone();
    if let Some(driver) = &run.device.driver {
        device += &format!(", driver {driver}");
    }
    let evidence = &run.verdict.evidence;
    let variables = json!({
        "ratio": run.race.ratio.to_string(),
        "device": device,
        "authorship": authorship(run, &optimizations)?,
        "gradients": run.task.gradients,
        "workloads": workload_rows(run)?,
        "steps": steps,
        "precision": run.task.precision(),
        "checks": text::count(evidence.checks.len(), "set"),
        "numerics": evidence.numerics.map(|numerics| numerics.to_string()),
        "notes": Vec::from_iter(run.notes.iter().map(|note| cell(note))),
    });
    Ok(markdown::render(TEMPLATE, &variables)?.trim().to_owned())
}

fn workload_rows(run: &FinishedRun) -> Result<Vec<[String; 5]>> {
    let rivals = run.ledger.rivals()?;
    let mut rows = Vec::new();
    for (index, workload) in run.race.workloads.iter().enumerate() {
        rows.push([
            cell(&workload.race.name),
            text::duration(workload.best_seconds),
            text::duration(workload.candidate_seconds),
            workload.ratio.to_string(),
            best_rival(&rivals, index).unwrap_or_default(),
        ]);
    }
    Ok(rows)
}

/// The rival that did best against the baseline on one workload, and by how much.
fn best_rival(rivals: &[(String, Verdict)], workload: usize) -> Option<String> {
    let (name, race) = rivals
        .iter()
        .filter_map(|(name, verdict)| Some((name, verdict.comparison()?.workloads.get(workload)?)))
        .max_by(|(_, a), (_, b)| a.ratio.speedup.total_cmp(&b.ratio.speedup))?;
    let speedup = race.best_seconds / race.candidate_seconds;
    Some(format!("{}, {speedup:.2}x over the baseline", cell(name)))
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

//! `hone report`: one HTML file, which holds its data as JSON and draws it with the scripts in
//! `report/`.

use std::path::{Path, PathBuf};

use hone_agent::Summary;
use hone_agent::{AttemptReader, AttemptReport};
use hone_core::comparison::WorkloadResult;
use hone_core::rivals::OverRival;
use hone_core::verdict::Verdict;
use hone_core::{Error, Result, text};
use hone_judge::job::Audit;
use hone_ledger::{Attempt, Home, Ledger, Purpose};
use serde_json::{Value, json};

use super::Status;
use crate::options::Globals;
use crate::output;

const START: &str = "<!doctype html>\n<!-- Written by hone report. -->\n";
/// This many of the latest attempts have their diffs and samples shown, as all promoted ones do.
const MAX_DETAILED: usize = 5000;
/// Their diffs share this many characters.
const DIFF_CHARACTERS: usize = 8 << 20;
const MAX_SAMPLED_WORKLOADS: usize = 6;
const MAX_SAMPLES: usize = 40;
/// A report is passed around, so it leaves out the summary's paths on its author's machine.
const PRIVATE_FIELDS: [&str; 4] = ["repo", "ledger", "plan", "settings_files"];

/// Write a run's report, or an overview of all runs, as one HTML file
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hone report last -o report.html\n  hone report")]
pub struct Args {
    /// A run's id, the start of one, or `last` [default: an overview of all]
    run: Option<String>,
    /// The file to write
    #[arg(short, long, default_value = "report.html", value_name = "FILE")]
    output: PathBuf,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    let data = match &args.run {
        Some(run) => {
            let ledger = home.ledger(run)?;
            run_data(&home, &ledger, detailed_attempt_rows(&home, &ledger)?)?
        }
        None => overview_data(&home)?,
    };
    let file = &args.output;
    write(file, &page(&data))?;
    let document = json!({ "file": file.display().to_string() });
    output::result(globals.json, &document, || {
        format!("wrote {}", output::shell_path(file))
    })?;
    Ok(Status::Done)
}

/// An existing file is replaced only if it is empty, or a report.
fn write(file: &Path, page: &str) -> Result<()> {
    let refuse = |why: String| {
        Error::input(why)
            .at(file.display())
            .hint("name another file with `-o`")
    };
    let is_other_content = |old: Vec<u8>| !old.is_empty() && !old.starts_with(START.as_bytes());
    if file.is_file() && std::fs::read(file).is_ok_and(is_other_content) {
        return Err(refuse("it is no report, and would be lost".into()));
    }
    std::fs::write(file, page).map_err(|error| refuse(error.to_string()))
}

fn page(data: &Value) -> String {
    let scripts = concat!(
        include_str!("../../report/elements.js"),
        include_str!("../../report/table.js"),
        include_str!("../../report/charts.js"),
        include_str!("../../report/progress.js"),
        include_str!("../../report/workloads.js"),
        include_str!("../../report/roofline.js"),
        include_str!("../../report/attempt.js"),
        include_str!("../../report/attempts.js"),
        include_str!("../../report/run.js"),
        include_str!("../../report/overview.js"),
        include_str!("../../report/page.js"),
    );
    let style = include_str!("../../report/style.css");
    let policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    // With no `<` in it, nothing in the data can end its element.
    let data = text::printable_json(&data.to_string()).replace('<', "\\u003c");
    format!(
        r#"{START}<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>hone</title>
<style>
{style}</style>
<main><noscript>This report needs JavaScript.</noscript></main>
<script type="application/json" id="data">{data}</script>
<script>
"use strict";
{scripts}</script>
</html>
"#
    )
}

fn shareable(summary: &Summary) -> Value {
    let mut summary = json!(summary);
    if let Some(fields) = summary.as_object_mut() {
        fields.retain(|name, _| !PRIVATE_FIELDS.contains(&name.as_str()));
    }
    summary
}

/// The overview links to a page for each run. Those pages have no diffs or samples, which would
/// make it too large for a home with hundreds of runs.
fn overview_data(home: &Home) -> Result<Value> {
    let read = |ledger: &Ledger| run_data(home, ledger, attempt_rows(ledger, &ledger.attempts()?)?);
    Ok(json!({ "runs": super::ledger::read_each(home, read)? }))
}

fn run_data(home: &Home, ledger: &Ledger, attempts: Vec<Value>) -> Result<Value> {
    let summary = Summary::of(home, ledger)?;
    let task = ledger.task()?;
    let verdict = verdict_on_best(ledger, &summary)?;
    let comparison = verdict.as_ref().and_then(Verdict::comparison);
    let mut workloads = Vec::new();
    for (index, workload) in task.workloads.iter().enumerate() {
        let result = comparison.and_then(|comparison| comparison.workloads.get(index));
        // Only a run's final race is against the baseline, and only then is there an interval.
        let against_baseline = result.filter(|_| summary.interval.is_some());
        workloads.push(json!({
            "bytes": workload.traffic(),
            "flops": workload.flops,
            "weight": workload.weight,
            "seconds": result.map(|result| result.candidate_seconds),
            "method": result.map(|result| result.race.method),
            "raced_baseline": against_baseline.map(|result| result.best_seconds),
            "ratio": against_baseline.map(|result| result.ratio),
        }));
    }
    // It places the rival in the chart of a run that has no result yet.
    let baseline_over_rival = OverRival::of(None, &ledger.rivals()?, &[]);
    let evidence = verdict.as_ref().map(|verdict| &verdict.evidence);
    let checks = evidence.map(|it| json!({ "sets": it.checks.len(), "passed": it.passed }));
    let mut data = json!({
        "summary": shareable(&summary),
        "warning": summary.warning(),
        "rival_names": summary.over_rival.as_ref().map(OverRival::rival_names),
        "baseline_over_rival": baseline_over_rival.map(|it| it.ratio.speedup),
        "plateau": ledger.settings::<hone_agent::Settings>()?.plateau.rounds,
        "description": task.description,
        "precision": task.precision(),
        "ceilings": ledger.environment::<Audit>()?.and_then(|(_, audit)| audit.ceilings),
        "checks": checks,
        "workloads": workloads,
        "attempts": attempts,
    });
    if let Some(memory) = &summary.memory {
        let peak = text::size(memory.peak_bytes);
        data["memory"] = json!({ "peak": peak, "comparisons": memory.comparisons() });
    }
    Ok(data)
}

/// The best kernel's final race, or until there is one, the race that promoted it.
fn verdict_on_best(ledger: &Ledger, summary: &Summary) -> Result<Option<Verdict>> {
    let Some(best) = summary.best.as_ref().and_then(|best| best.attempt) else {
        return Ok(None);
    };
    match ledger.current_verdict(best, Purpose::Final)? {
        Some(verdict) => Ok(Some(verdict)),
        None => ledger.verdict(best, Purpose::Promotion),
    }
}

fn attempt_rows(ledger: &Ledger, attempts: &[Attempt]) -> Result<Vec<Value>> {
    let by_commit = ledger.commits()?;
    let row = |attempt: &Attempt| {
        let mut row = json!(attempt);
        row["parent"] = attempt.parent_among(&by_commit).into();
        row
    };
    Ok(attempts.iter().map(row).collect())
}

fn detailed_attempt_rows(home: &Home, ledger: &Ledger) -> Result<Vec<Value>> {
    let reader = AttemptReader::open(home, ledger)?;
    let attempts = ledger.attempts()?;
    let first_detailed = attempts.len().saturating_sub(MAX_DETAILED);
    let share = DIFF_CHARACTERS / attempts.len().clamp(1, MAX_DETAILED);
    let mut rows = attempt_rows(ledger, &attempts)?;
    for (index, attempt) in attempts.into_iter().enumerate() {
        if index >= first_detailed || attempt.promoted {
            let max_diff = if attempt.promoted {
                share.max(DIFF_CHARACTERS / 100)
            } else {
                share
            };
            rows[index]["detail"] = detail(&reader.report(attempt)?, max_diff);
        }
    }
    Ok(rows)
}

fn detail(report: &AttemptReport, max_diff_characters: usize) -> Value {
    let verdict = report.judgement.as_ref();
    let race = verdict.and_then(Verdict::race);
    let workloads = race.iter().flat_map(|race| &race.workloads);
    let sources = report.sources.iter().map(|source| {
        json!({
            "key": source.key,
            "title": source.title,
            "url": source.url,
            "licence": source.licence,
        })
    });
    json!({
        "diff": text::clip(&report.diff, max_diff_characters),
        "workloads": Value::from_iter(workloads.take(MAX_SAMPLED_WORKLOADS).map(samples_data)),
        "remarks": verdict.map(|verdict| verdict.evidence.remarks()),
        "fixes": Value::from_iter(report.fixes.iter().map(|fix| fix.advice.as_str())),
        "diagnosis": report.diagnosis.as_ref().map(|profile| &profile.diagnosis.first),
        "sources": Value::from_iter(sources),
    })
}

/// Evenly spaced samples of one workload's race, in thousandths of the opponent's time.
fn samples_data(result: &WorkloadResult) -> Value {
    let thousandths = |seconds: &f64| (1e4 * seconds / result.best_seconds).round() / 10.0;
    let thinned = |samples: &[f64]| {
        let step = samples.len().div_ceil(MAX_SAMPLES).max(1);
        Value::from_iter(samples.iter().step_by(step).map(thousandths))
    };
    let samples = &result.race.samples;
    json!({
        "name": result.race.name,
        "ratio": result.ratio,
        "unit": result.best_seconds / 1e3,
        "samples": {
            "this attempt": thinned(&samples.candidate),
            "the best then": thinned(&samples.best),
            "its control": thinned(&samples.control),
        },
    })
}

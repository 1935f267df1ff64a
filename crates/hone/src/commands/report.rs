//! `hone report`: one HTML file, which holds its data as JSON and draws it with the scripts in
//! `report/`.

use std::path::PathBuf;

use hone_agent::Summary;
use hone_agent::run_context::{Archive, RunContext};
use hone_core::comparison::WorkloadResult;
use hone_core::verdict::Verdict;
use hone_core::{Error, Result, text};
use hone_judge::job::Audit;
use hone_ledger::{Home, Ledger, Purpose};
use serde_json::{Value, json};

use super::Status;
use crate::options::Globals;
use crate::output;

const START: &str = "<!doctype html>\n<!-- Written by hone report. -->\n";
/// The latest so many attempts have their diffs and samples, as the promoted ones do.
const MAX_DETAILED: usize = 5000;
/// Shared among their diffs.
const DIFF_CHARACTERS: usize = 8 << 20;
const MAX_SAMPLED_WORKLOADS: usize = 6;
const MAX_SAMPLES: usize = 40;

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

pub fn execute(Args { run, output: file }: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    let data = match run {
        Some(run) => of_run(&home, &home.ledger(run)?)?,
        None => {
            json!({ "runs": Value::from_iter(super::ledger::summaries(&home)?.iter().map(shareable)) })
        }
    };
    let refuse = |why: String| {
        Error::input(why)
            .at(file.display())
            .hint("name another file with `-o`")
    };
    if file.is_file()
        && std::fs::read(file)
            .is_ok_and(|old| !old.is_empty() && !old.starts_with(START.as_bytes()))
    {
        return Err(refuse("it is no report, and would be lost".into()));
    }
    std::fs::write(file, page(&data)).map_err(|error| refuse(error.to_string()))?;
    output::result(
        globals,
        &json!({ "file": file.display().to_string() }),
        || format!("wrote {}", output::typed(file)),
    )?;
    Ok(Status::Done)
}

fn page(data: &Value) -> String {
    let scripts = [
        include_str!("../../report/elements.js"),
        include_str!("../../report/charts.js"),
        include_str!("../../report/attempts.js"),
        include_str!("../../report/page.js"),
    ];
    // With no `<` in it, nothing in the data can end its element.
    let data = text::printable_json(&data.to_string()).replace('<', "\\u003c");
    format!(
        "{START}<html lang=\"en\">\n<meta charset=\"utf-8\">\n<meta name=\"viewport\" \
         content=\"width=device-width, initial-scale=1\">\n<meta \
         http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src \
         'unsafe-inline'; script-src \
         'unsafe-inline'\">\n<title>hone</title>\n<style>\n{}</style>\n<main><noscript>This \
         report needs JavaScript.</noscript></main>\n<script type=\"application/json\" \
         id=\"data\">{data}</script>\n<script>\n\"use strict\";\n{}</script>\n</html>\n",
        include_str!("../../report/style.css"),
        scripts.concat()
    )
}

/// A report is passed around, so it names no folder of its author's.
fn shareable(summary: &Summary) -> Value {
    let mut summary = json!(summary);
    summary.as_object_mut().into_iter().for_each(|fields| {
        fields.retain(|name, _| {
            !["repo", "ledger", "plan", "settings_files"].contains(&name.as_str())
        })
    });
    summary
}

fn of_run(home: &Home, ledger: &Ledger) -> Result<Value> {
    let (summary, task, archive, attempts) = (
        Summary::of(home, ledger)?,
        ledger.task()?,
        Archive::open(home, ledger)?,
        ledger.attempts()?,
    );
    let best = summary.best.as_ref().and_then(|best| best.attempt);
    let last = best
        .map(|best| ledger.current_verdict(best, Purpose::Final))
        .transpose()?
        .flatten();
    // Until the run has ended, the race that promoted the best stands in.
    let latest = last.map_or_else(
        || {
            best.map(|best| ledger.verdict(best, Purpose::Promotion))
                .transpose()
                .map(Option::flatten)
        },
        |last| Ok(Some(last)),
    )?;
    let raced = |place: usize| latest.as_ref()?.comparison()?.workloads.get(place);
    let workload = |(place, workload): (usize, &hone_core::task::Workload)| {
        json!({
            "bytes": workload.traffic(),
            "flops": workload.flops,
            "weight": workload.weight,
            "seconds": raced(place).map(|raced| raced.candidate_seconds),
            "raced_baseline": raced(place).map(|raced| raced.best_seconds).filter(|_| summary.interval.is_some()),
            "ratio": raced(place).map(|raced| raced.ratio).filter(|_| summary.interval.is_some()),
        })
    };
    let (first_detailed, room) = (
        attempts.len().saturating_sub(MAX_DETAILED),
        DIFF_CHARACTERS / attempts.len().clamp(1, MAX_DETAILED),
    );
    let mut rows = Vec::new();
    for (place, attempt) in attempts.into_iter().enumerate() {
        let mut row = json!(attempt);
        row["parent"] = archive.parent_of(&attempt).into();
        if place >= first_detailed || attempt.promoted {
            let room = if attempt.promoted {
                room.max(DIFF_CHARACTERS / 100)
            } else {
                room
            };
            row["detail"] = detail(&archive.run_context(attempt)?, room);
        }
        rows.push(row);
    }
    Ok(json!({
        "summary": shareable(&summary),
        "plateau": ledger.settings::<hone_agent::Settings>()?.plateau.rounds,
        "description": task.description,
        "precision": task.precision(),
        "ceilings": ledger.environment::<Audit>()?.and_then(|(_, audit)| audit.ceilings),
        "checks": latest.as_ref().map(|verdict| json!({ "sets": verdict.evidence.checks.len(), "passed": verdict.evidence.passed })),
        "workloads": Value::from_iter(task.workloads.iter().enumerate().map(workload)),
        "attempts": rows,
    }))
}

fn detail(
    RunContext {
        diff,
        judgement,
        diagnosis,
        sources,
        ..
    }: &RunContext,
    room: usize,
) -> Value {
    let workload = |raced: &WorkloadResult| {
        // Evenly among them, and in thousandths of the opponent's time.
        let thinned = |samples: &[f64]| {
            Value::from_iter(
                samples
                    .iter()
                    .step_by(samples.len().div_ceil(MAX_SAMPLES).max(1))
                    .map(|seconds| (1e4 * seconds / raced.best_seconds).round() / 10.0),
            )
        };
        let samples = &raced.race.samples;
        json!({
            "name": raced.race.name,
            "ratio": raced.ratio,
            "unit": raced.best_seconds / 1e3,
            "samples": { "this attempt": thinned(&samples.candidate), "the best then": thinned(&samples.best), "its control": thinned(&samples.control) },
        })
    };
    let workloads = judgement
        .iter()
        .filter_map(Verdict::race)
        .flat_map(|race| &race.workloads);
    json!({
        "diff": text::clip(diff, room),
        "workloads": Value::from_iter(workloads.take(MAX_SAMPLED_WORKLOADS).map(workload)),
        "remarks": judgement.as_ref().map(|verdict| verdict.evidence.remarks()),
        "diagnosis": diagnosis.as_ref().map(|found| &found.diagnosis.first),
        "sources": Value::from_iter(sources.iter().map(|source| json!({ "key": source.key, "title": source.title, "url": source.url, "licence": source.licence }))),
    })
}

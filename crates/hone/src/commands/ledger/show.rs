//! `hone ledger show`.

use hone_agent::Summary;
use hone_agent::{AttemptReader, AttemptReport};
use hone_core::comparison::WorkloadResult;
use hone_core::{Result, text};
use hone_ledger::Home;

use super::common::{RunArg, find_attempt};
use crate::commands::summary;
use crate::options::Globals;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// An attempt's number
    attempt: Option<u32>,
}

pub fn execute(args: &Args, globals: &Globals, home: &Home) -> Result<()> {
    let ledger = args.run.ledger(home)?;
    let Some(number) = args.attempt else {
        let summary = Summary::of(home, &ledger)?;
        return output::result(globals.json, &summary, || summary::for_people(&summary));
    };
    let reader = AttemptReader::open(home, &ledger)?;
    let report = reader.report(find_attempt(&ledger, number)?)?;
    output::result(globals.json, &report, || for_people(&report))
}

fn for_people(report: &AttemptReport) -> String {
    let attempt = &report.attempt;
    let parent = match report.parent {
        0 => "the baseline".into(),
        number => format!("attempt {number}"),
    };
    let origin = format!(
        "{} ({:.8}), by {}, from {parent}",
        attempt.attempt, attempt.commit, attempt.proposer
    );
    let mut verdict = attempt.verdict.to_string();
    if attempt.promoted {
        verdict += ", and promoted";
    }
    let judgement = report.judgement.as_ref();
    let race = judgement.and_then(|verdict| verdict.race());
    let workloads = race.iter().flat_map(|race| &race.workloads);
    let diagnosis = report.diagnosis.as_ref().map(|profile| {
        let first = &profile.diagnosis.first;
        format!("{}: {}", first.bottleneck, first.evidence)
    });
    let sources = report.sources.iter().map(|source| &source.key);
    let fixes = report.fixes.iter().map(|fix| &fix.advice);
    let usd = attempt.cost.usd.filter(|usd| *usd > 0.0);
    let fields = [
        ("attempt", origin),
        ("hypothesis", attempt.hypothesis.clone()),
        ("verdict", verdict),
        ("reason", attempt.reason.clone().unwrap_or_default()),
        ("fix", text::join(fixes, "\n")),
        ("objection", attempt.objection.clone().unwrap_or_default()),
        ("workloads", text::join(workloads.map(workload_line), "\n")),
        ("diagnosis", diagnosis.unwrap_or_default()),
        ("sources", text::join(sources, "\n")),
        (
            "cost",
            usd.map(|usd| format!("${usd:.4}")).unwrap_or_default(),
        ),
    ];
    let fields = output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty()));
    let remarks = judgement.map(|verdict| verdict.evidence.remarks());
    let notes = output::notes(&remarks.unwrap_or_default());
    format!("{fields}{notes}\n{}", report.diff)
}

fn workload_line(result: &WorkloadResult) -> String {
    let time = text::duration(result.candidate_seconds);
    format!("{}: {time}, {}", result.race.name, result.ratio)
}

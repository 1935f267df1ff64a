use std::path::PathBuf;
use std::sync::Arc;

use hone_agent::{Event, Halt, done_or_deferred};
use hone_core::comparison::{Speed, WorkloadResult};
use hone_core::task::Workload;
use hone_core::verdict::{Depth, Evidence, Failure, Verdict};
use hone_core::{Ceilings, Environment, Result, Task, text};
use hone_judge::job::{Audit, Evaluation, Job, Terms, Timing, fresh_seed};
use hone_remote::bundle;
use serde::Serialize;

use super::Status;
use crate::options::{Deadlines, Globals};
use crate::output;
use crate::progress::Progress;

/// Judge one candidate against the baseline, or with none, audit the task
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hone check softmax my_softmax.cu\n  hone check my-task/")]
pub struct Args {
    /// A built-in task (matmul, softmax, or one of `hone task suite`), or a task's file or folder
    task: String,
    /// The candidate: a file or a folder, perhaps with ::FUNCTION
    candidate: Option<PathBuf>,
    /// Judge one of the task's rivals, such as torch.compile, as the candidate
    #[arg(long, conflicts_with = "candidate", value_name = "NAME")]
    rival: Option<String>,
    /// Judge as a run's first verdict does: no sanitizer, fewer inputs, a shorter race
    #[arg(long)]
    quick: bool,
    /// When to time the candidate
    #[arg(long, default_value = "unless-refactor", value_name = "WHEN")]
    race: When,
    /// Check on the inputs and hidden sizes of an earlier verdict
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    deadlines: Deadlines,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    UnlessRefactor,
    Always,
    Never,
}

#[derive(Serialize)]
struct Report<'a> {
    verdict: String,
    reason: String,
    speed: Option<Speed>,
    speedup: Option<f64>,
    interval: Option<[f64; 2]>,
    task: &'a str,
    seed: u64,
    #[serde(flatten)]
    evidence: Evidence,
    /// By workload.
    baseline_seconds: &'a [f64],
    ceilings: Option<Ceilings>,
    environment: &'a Environment,
    /// How long the verdict took, the audit aside.
    verdict_seconds: Option<f64>,
    workloads: Vec<Raced<'a>>,
}

#[derive(Serialize)]
struct Raced<'a> {
    #[serde(flatten)]
    result: &'a WorkloadResult,
    /// The candidate's.
    #[serde(flatten)]
    rates: Rates,
}

#[derive(Serialize)]
struct Rates {
    gigabytes_per_second: f64,
    teraflops: Option<f64>,
    share_of_ceiling: Option<f64>,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status, Halt> {
    let (task, mut candidate, stack) =
        globals.task_and_candidate(&args.task, args.candidate.as_deref())?;
    let mut depth = if args.quick {
        Depth::Verdict
    } else {
        Depth::Promotion
    };
    if let Some(name) = &args.rival {
        let unknown = || text::unknown("rival", name, task.rivals.iter().map(|rival| &rival.name));
        let rival = task
            .rivals
            .iter()
            .find(|rival| rival.name == *name)
            .ok_or_else(unknown)?;
        (candidate, depth) = (Some(rival.kernel.clone()), Depth::Rival);
    }
    let timing = match args.race {
        When::UnlessRefactor => Timing::UnlessRefactor,
        When::Always => Timing::Always,
        When::Never => Timing::Never,
    };
    let seed = args.seed.unwrap_or_else(fresh_seed);

    let progress = Progress::new();
    progress.show(Event::Working("checking the task".into()));
    let evaluation =
        candidate.map(|candidate| Evaluation::new(&candidate, &task.baseline, depth, seed, timing));
    let no_race = timing == Timing::Never;
    let terms = Terms {
        limits: args.deadlines.limits(),
        stack,
        seed,
        no_race,
        ..Terms::default()
    };
    let (judge, outbox) = globals
        .judge(task, terms, evaluation.clone().map(Job::Judge))
        .await?;
    let judge = done_or_deferred(judge)?;
    let (task, mut site, mut verdict) = (judge.task(), Arc::clone(judge.site()), None);
    if let Some(evaluation) = evaluation {
        progress.show(Event::Working(format!(
            "judging {}",
            evaluation.candidate.main
        )));
        let done = done_or_deferred(judge.evaluate(evaluation).await?)?;
        (verdict, site) = (Some(done.outcome), done.site);
    }
    bundle::discard(&outbox);
    drop(progress);

    let seed = verdict.as_ref().map_or(seed, |verdict| verdict.seed);
    let report = Report::new(task, &site.audit, verdict.as_ref(), seed, &site.environment);
    output::result(globals, &report, || report.for_people(task))?;
    Ok(
        match verdict
            .as_ref()
            .and_then(Verdict::rejection)
            .map(|rejection| rejection.failure)
        {
            Some(Failure::Undecidable) => Status::Undecidable,
            Some(_) => Status::Rejected,
            None => Status::Done,
        },
    )
}

impl Rates {
    fn of(workload: &Workload, seconds: f64, ceilings: Option<Ceilings>) -> Self {
        Self {
            gigabytes_per_second: workload.traffic() as f64 / seconds / 1e9,
            teraflops: workload.flops.map(|flops| flops / seconds / 1e12),
            share_of_ceiling: ceilings
                .and_then(|ceilings| Some(ceilings.roofline(workload)? / seconds)),
        }
    }
}

impl std::fmt::Display for Rates {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let short = |number: f64| {
            format!(
                "{number:.*}",
                usize::from(number < 100.0) + usize::from(number < 10.0)
            )
        };
        let parts = [
            Some(format!("{} GB/s", short(self.gigabytes_per_second))),
            self.teraflops
                .map(|rate| format!("{} TFLOP/s", short(rate))),
            self.share_of_ceiling
                .map(|share| format!("{:.0}% of the ceiling", 100.0 * share)),
        ];
        f.write_str(&text::join(parts.into_iter().flatten(), ", "))
    }
}

impl<'a> Report<'a> {
    fn new(
        task: &'a Task,
        audit: &'a Audit,
        verdict: Option<&'a Verdict>,
        seed: u64,
        environment: &'a Environment,
    ) -> Self {
        let (ratio, mut evidence) = (
            verdict.and_then(Verdict::ratio),
            verdict.map_or(&audit.evidence, |it| &it.evidence).clone(),
        );
        // What the audit found of the task bears on any verdict.
        let (of_task, of_verdict) = (&audit.evidence, evidence.clone());
        evidence.notes.extend(
            of_task
                .notes
                .iter()
                .filter(|note| !of_verdict.notes.contains(note))
                .cloned(),
        );
        let results = verdict
            .and_then(Verdict::comparison)
            .into_iter()
            .flat_map(|comparison| &comparison.workloads);
        let raced = |(result, workload): (&'a WorkloadResult, _)| Raced {
            result,
            rates: Rates::of(workload, result.candidate_seconds, audit.ceilings),
        };
        Self {
            verdict: verdict.map_or("correct".into(), Verdict::word),
            reason: verdict.map_or(
                "the task is sound: its baseline passes, and zeros do not".into(),
                Verdict::reason,
            ),
            speed: verdict.and_then(Verdict::speed),
            speedup: ratio.map(|ratio| ratio.speedup),
            interval: ratio.map(|ratio| ratio.interval),
            task: &task.name,
            seed,
            evidence,
            baseline_seconds: &audit.baseline_seconds,
            ceilings: audit.ceilings,
            environment,
            verdict_seconds: verdict.map(|verdict| verdict.seconds),
            workloads: results.zip(&task.workloads).map(raced).collect(),
        }
    }

    fn for_people(&self, task: &Task) -> String {
        let Self {
            verdict,
            reason,
            seed,
            evidence,
            ..
        } = self;
        let theirs = evidence
            .format_check
            .as_ref()
            .zip(
                task.script
                    .as_ref()
                    .and_then(|script| hone_tasks::formats::of(script).ok()),
            )
            .map(|(check, format)| {
                let outcome = if check.passed { "passes" } else { "fails" };
                format!(
                    "{}'s own check {outcome}: {}\n",
                    format.title(),
                    text::first_line(&check.detail)
                )
            });
        let notes = theirs.unwrap_or_default()
            + &output::notes(&[evidence.remarks(), self.environment.unprotected.clone()].concat());
        if verdict != "correct" {
            let replay = (verdict != "build_failed")
                .then(|| format!("`--seed {seed}` gives these inputs again\n"));
            return format!("{verdict}: {reason}\n{}{notes}", replay.unwrap_or_default());
        }
        let worst = evidence
            .checks
            .iter()
            .max_by(|a, b| (a.score / a.limit).total_cmp(&(b.score / b.limit)));
        let worst = worst.map(|check| {
            format!(
                "; the worst error is {:.1} yardsticks of {} allowed",
                check.score, check.limit
            )
        });
        let hidden = Some(evidence.checks.iter().filter(|check| check.hidden).count())
            .filter(|count| *count > 0);
        let hidden = hidden
            .map(|count| format!(", {count} of them at hidden sizes"))
            .unwrap_or_default();
        let hosts = self
            .workloads
            .first()
            .and_then(|raced| raced.result.race.host_seconds)
            .map(|both| both.map(text::duration));
        let fields = [
            (
                "checked",
                format!(
                    "on {} of inputs{hidden}{}",
                    text::count(evidence.checks.len(), "set"),
                    worst.unwrap_or_default()
                ),
            ),
            ("passed", evidence.passed.join(", ")),
            (
                "numerics",
                evidence
                    .numerics
                    .map(|numerics| numerics.to_string())
                    .unwrap_or_default(),
            ),
            (
                "host time",
                hosts
                    .map(|[before, now]| {
                        format!("{now} a call, outside a graph; the baseline's is {before}")
                    })
                    .unwrap_or_default(),
            ),
            (
                "on",
                format!("{}, with seed {seed}", self.environment.device.name),
            ),
        ];
        let fields = output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty()));
        format!(
            "{verdict}: {reason}\n\n{}\n{fields}{notes}",
            self.times(task)
        )
    }

    fn times(&self, task: &Task) -> String {
        if self.workloads.is_empty() {
            let row = |(workload, seconds): (&Workload, &f64)| {
                [
                    workload.name.clone(),
                    text::duration(*seconds),
                    Rates::of(workload, *seconds, self.ceilings).to_string(),
                ]
            };
            return output::table(
                &["workload", "baseline", ""],
                task.workloads.iter().zip(self.baseline_seconds).map(row),
            );
        }
        let row = |Raced {
                       result:
                           WorkloadResult {
                               race,
                               ratio,
                               best_seconds,
                               candidate_seconds,
                               ..
                           },
                       rates,
                   }: &Raced| {
            let [before, now] =
                [best_seconds, candidate_seconds].map(|seconds| text::duration(*seconds));
            [
                race.name.clone(),
                before,
                now,
                ratio.to_string(),
                ratio.speed.to_string(),
                rates.to_string(),
            ]
        };
        output::table(
            &[
                "workload",
                "baseline",
                "candidate",
                "speed-up (99.9% interval)",
                "",
                "",
            ],
            self.workloads.iter().map(row),
        )
    }
}

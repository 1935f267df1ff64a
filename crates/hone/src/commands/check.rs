use std::path::PathBuf;
use std::sync::Arc;

use hone_agent::{Event, Halt, done_or_deferred};
use hone_core::comparison::{Method, Speed, WorkloadResult};
use hone_core::memory::Peaks;
use hone_core::task::Workload;
use hone_core::verdict::{Depth, Evidence, Failure, Verdict};
use hone_core::{Ceilings, Environment, Result, Target, Task, text};
use hone_judge::job::{Audit, Evaluation, Job, Terms, Timing, fresh_seed};
use hone_knowledge::fixes::Fixes;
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
    fixes: Fixes,
    speed: Option<Speed>,
    speedup: Option<f64>,
    interval: Option<[f64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<Peaks>,
    task: &'a str,
    seed: u64,
    #[serde(flatten)]
    evidence: Evidence,
    /// By workload.
    baseline_seconds: &'a [f64],
    ceilings: Option<Ceilings>,
    environment: &'a Environment,
    /// How long the verdict took, without the audit.
    verdict_seconds: Option<f64>,
    workloads: Vec<Raced<'a>>,
}

#[derive(Serialize)]
struct Raced<'a> {
    #[serde(flatten)]
    result: &'a WorkloadResult,
    /// The candidate's rates.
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
        candidate = Some(task.rival(name)?.kernel.clone());
        depth = Depth::Rival;
    }
    let timing = match args.race {
        When::UnlessRefactor => Timing::UnlessRefactor,
        When::Always => Timing::Always,
        When::Never => Timing::Never,
    };
    let seed = args.seed.unwrap_or_else(fresh_seed);

    let progress = Progress::new();
    progress.show(Event::Working("checking the task".into()));
    let evaluation = candidate.map(|candidate| Evaluation {
        adds_extreme_families: args.rival.is_some() && !args.quick,
        ..Evaluation::new(&candidate, &task.baseline, depth, seed, timing)
    });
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
    let task = judge.task();
    let mut site = Arc::clone(judge.site());
    let mut verdict = None;
    if let Some(evaluation) = evaluation {
        let file = &evaluation.candidate.main;
        progress.show(Event::Working(format!("judging {file}")));
        let done = done_or_deferred(judge.evaluate(evaluation).await?)?;
        verdict = Some(done.outcome);
        site = done.site;
    }
    bundle::discard(&outbox);
    drop(progress);

    let seed = verdict.as_ref().map_or(seed, |verdict| verdict.seed);
    let report = Report::new(task, &site.audit, verdict.as_ref(), seed, &site.environment);
    output::result(globals.json, &report, || report.for_people(task))?;
    let rejection = verdict.as_ref().and_then(Verdict::rejection);
    Ok(match rejection.map(|rejection| rejection.failure) {
        Some(Failure::Undecidable) => Status::Undecidable,
        Some(_) => Status::Rejected,
        None => Status::Done,
    })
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
            let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
            format!("{number:.decimals$}")
        };
        write!(f, "{} GB/s", short(self.gigabytes_per_second))?;
        if let Some(rate) = self.teraflops {
            write!(f, ", {} TFLOP/s", short(rate))?;
        }
        if let Some(share) = self.share_of_ceiling {
            write!(f, ", {:.0}% of the ceiling", 100.0 * share)?;
        }
        Ok(())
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
        let ratio = verdict.and_then(Verdict::ratio);
        let own = verdict.map_or(&audit.evidence, |verdict| &verdict.evidence);
        let mut evidence = own.clone();
        // What the audit found out about the task bears on any verdict.
        for note in &audit.evidence.notes {
            if !own.notes.contains(note) {
                evidence.notes.push(note.clone());
            }
        }
        let results = verdict
            .and_then(Verdict::comparison)
            .into_iter()
            .flat_map(|comparison| &comparison.workloads);
        let raced = |(result, workload): (&'a WorkloadResult, _)| Raced {
            result,
            rates: Rates::of(workload, result.candidate_seconds, audit.ceilings),
        };
        let reason = verdict.map_or(
            "the task is sound: its baseline passes, and zeros do not".into(),
            Verdict::reason,
        );
        Self {
            verdict: verdict.map_or("correct".into(), Verdict::word),
            fixes: Fixes::of(&reason, task.target),
            reason,
            speed: verdict.and_then(Verdict::speed),
            speedup: ratio.map(|ratio| ratio.speedup),
            interval: ratio.map(|ratio| ratio.interval),
            memory: verdict.and_then(Verdict::peaks),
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
        let mut shown = format!("{}: {}{}\n", self.verdict, self.reason, self.fixes);
        if self.verdict == "correct" {
            shown += &format!("\n{}\n{}", self.times(task), self.fields());
        } else if self.verdict != "build_failed" {
            shown += &format!("`--seed {}` gives these inputs again\n", self.seed);
        }
        shown += &self.format_check(task).unwrap_or_default();
        shown += &output::notes(&self.evidence.remarks());
        shown + &output::notes(&self.environment.unprotected)
    }

    /// What the task format's own check, such as KernelBench's, said of the candidate.
    fn format_check(&self, task: &Task) -> Option<String> {
        let check = self.evidence.format_check.as_ref()?;
        let title = hone_tasks::formats::of(task.script.as_ref()?).ok()?.title();
        let outcome = if check.passed { "passes" } else { "fails" };
        let detail = text::first_line(&check.detail);
        Some(format!("{title}'s own check {outcome}: {detail}\n"))
    }

    fn fields(&self) -> String {
        let mut fields = vec![("checked", self.checked())];
        if !self.evidence.passed.is_empty() {
            fields.push(("passed", self.evidence.passed.join(", ")));
        }
        if let Some(numerics) = self.evidence.numerics {
            fields.push(("numerics", numerics.to_string()));
        }
        if let Some(first) = self.workloads.first()
            && let Some(seconds) = first.result.race.host_seconds
        {
            let [baseline, candidate] = seconds.map(text::duration);
            let time = format!("{candidate} a call, outside a graph; the baseline's is {baseline}");
            fields.push(("host time", time));
        }
        let device = &self.environment.device.name;
        if self.environment.device.target == Target::Cuda && !self.workloads.is_empty() {
            let is_eager = |it: &Raced| it.result.race.method == Method::Eager;
            let in_context = self.environment.in_context && !self.workloads.iter().all(is_eager);
            let timing = if in_context {
                "in context"
            } else if self.workloads.iter().all(is_eager) {
                "eagerly and back to back, so the host's cost counts"
            } else {
                "back to back"
            };
            fields.push(("timed", timing.into()));
        }
        fields.push(("on", format!("{device}, with seed {}", self.seed)));
        output::fields(fields)
    }

    /// How many inputs were checked, and the worst error on them.
    fn checked(&self) -> String {
        let checks = &self.evidence.checks;
        let mut checked = format!("on {} of inputs", text::count(checks.len(), "set"));
        let hidden = checks.iter().filter(|check| check.hidden).count();
        if hidden > 0 {
            checked += &format!(", {hidden} of them at hidden sizes");
        }
        if let Some(error) = self.evidence.worst_error() {
            checked += &format!("; the worst error is {error}");
        }
        checked
    }

    fn times(&self, task: &Task) -> String {
        if self.workloads.is_empty() {
            return self.baseline_times(task);
        }
        let header = [
            "workload",
            "baseline",
            "candidate",
            "speed-up (99.9% interval)",
            "",
            "",
        ];
        let rows = self.workloads.iter().map(|Raced { result, rates }| {
            [
                result.race.name.clone(),
                text::duration(result.best_seconds),
                text::duration(result.candidate_seconds),
                result.ratio.to_string(),
                result.ratio.speed.to_string(),
                rates.to_string(),
            ]
        });
        output::table(&header, rows)
    }

    fn baseline_times(&self, task: &Task) -> String {
        let timed = task.workloads.iter().zip(self.baseline_seconds);
        let rows = timed.map(|(workload, &seconds)| {
            [
                workload.name.clone(),
                text::duration(seconds),
                Rates::of(workload, seconds, self.ceilings).to_string(),
            ]
        });
        output::table(&["workload", "baseline", ""], rows)
    }
}

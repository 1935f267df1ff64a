use std::path::{Path, PathBuf};

use hone_agent::{Event, Halt, ProfileReport, ToolRequest, VersionName, done_or_deferred};
use hone_core::{Error, Result, Task};
use hone_judge::job::{Audit, Job, ProfileRequest, Profiled, Terms, fresh_seed};
use hone_knowledge::fixes::Fixes;
use hone_remote::{Completed, bundle};
use serde_json::json;

use super::{Status, steps};
use crate::options::{Deadlines, Globals};
use crate::output;
use crate::progress::Progress;
use crate::trust::runs;

/// Find what limits a kernel, and the edit to make next
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone profile last\n  hone profile last --workload 2\n  hone \
                  profile softmax my_softmax.cu"
)]
pub struct Args {
    /// A run's id or `last`, for its best kernel; or a task, for its baseline
    #[arg(default_value = "last", value_name = "RUN|TASK")]
    subject: String,
    /// With a task, a kernel to profile in place of its baseline: a file or a folder, perhaps with
    /// ::FUNCTION
    candidate: Option<PathBuf>,
    /// With a run, this attempt in place of its best; 0 is the baseline
    #[arg(long, value_name = "N", conflicts_with = "candidate")]
    attempt: Option<u32>,
    /// With a run, the kernel as you have edited it in the run's folder
    #[arg(long, conflicts_with_all = ["attempt", "candidate"])]
    edits: bool,
    /// The workload's number, from 1 [default: the one that has most to gain]
    #[arg(long, value_name = "N")]
    workload: Option<String>,
    /// With a task, where to keep Nsight Compute's report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Leave Nsight Compute out
    #[arg(long)]
    no_counters: bool,
    /// Use Nsight Compute, even in a run that was begun without it
    #[arg(long, conflicts_with = "no_counters")]
    counters: bool,
    #[command(flatten)]
    deadlines: Deadlines,
}

impl Args {
    /// Whether to use Nsight Compute. With neither flag, the run's setting holds.
    fn counters(&self) -> Option<bool> {
        (self.counters || self.no_counters).then_some(self.counters)
    }

    fn workload_of(&self, task: &Task) -> Result<Option<usize>> {
        self.workload
            .as_deref()
            .map(|number| task.numbered_workload(number))
            .transpose()
    }
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status, Halt> {
    let is_task = args.candidate.is_some()
        || Path::new(&args.subject).exists()
        || hone_tasks::read::built_in_names().contains(&args.subject);
    if is_task && args.attempt.is_none() && !args.edits {
        return of_task(args, globals).await;
    }
    if let Some(profile_report) = stored_profile(args, globals)? {
        output::result(globals.json, &profile_report, || profile_report.to_string())?;
        return Ok(Status::Done);
    }
    let version = match args.attempt {
        _ if args.edits => VersionName::Draft,
        Some(number) => VersionName::Attempt(number),
        None => VersionName::Best,
    };
    let request = ToolRequest::Profile {
        version,
        counters: args.counters(),
        workload: args.workload.clone(),
    };
    let reply = steps::step(globals, &args.subject, request.into()).await?;
    Ok(steps::print(globals, &reply)?)
}

/// A profile that the run has already. It can be read while the run goes on, and with no GPU.
fn stored_profile(args: &Args, globals: &Globals) -> Result<Option<ProfileReport>> {
    let home = globals.home()?;
    let ledger = home.ledger(&args.subject)?;
    let task = ledger.task()?;
    let best = ledger.optimizations()?.pop().map(|best| best.attempt);
    let attempt = args.attempt.or(best);
    let kernel = match attempt {
        _ if args.edits => return Ok(None),
        None | Some(0) => task.baseline.clone(),
        Some(number) if ledger.attempt(number)?.is_none() => return Ok(None),
        Some(number) => home.version(&ledger, number)?.candidate,
    };
    let settings = runs::settings_of(globals, &ledger)?;
    let counters = args
        .counters()
        .unwrap_or(settings.wants_counters_of(&kernel));
    let stored = ledger.profile(&kernel.digest(), counters, args.workload_of(&task)?)?;
    let Some((stored, (environment, audit))) = stored.zip(ledger.environment::<Audit>()?) else {
        return Ok(None);
    };
    let folder = home.repository(&ledger.record()?.run);
    Ok(Some(ProfileReport {
        report: stored.report.map(|report| folder.join(report)),
        ..ProfileReport::of(stored.profile, &task, &environment.device, audit.ceilings)
    }))
}

async fn of_task(args: &Args, globals: &Globals) -> Result<Status, Halt> {
    let (task, candidate, stack) =
        globals.task_and_candidate(&args.subject, args.candidate.as_deref())?;
    let candidate = candidate.unwrap_or_else(|| task.baseline.clone());
    let seed = fresh_seed();
    let progress = Progress::new();
    progress.show(Event::Working(format!("profiling {}", candidate.main)));
    let profile_request = ProfileRequest {
        candidate,
        seed,
        counters: !args.no_counters,
        workload: args.workload_of(&task)?,
        pins: None,
    };
    let terms = Terms {
        limits: args.deadlines.limits(),
        stack,
        seed,
        ..Terms::default()
    };
    let (judge, outbox) = globals
        .judge(task, terms, Some(Job::Profile(profile_request.clone())))
        .await?;
    let judge = done_or_deferred(judge)?;
    let Completed {
        outcome: profiled,
        site,
        ..
    } = done_or_deferred(judge.profile(profile_request).await?)?;
    bundle::discard(&outbox);
    drop(progress);
    let Profiled { profile, report } = match profiled {
        Ok(profiled) => profiled,
        Err(rejection) => {
            let verdict = rejection.failure;
            let reason = rejection.reason;
            let fixes = Fixes::of(&reason, judge.task().target);
            let document = json!({ "verdict": verdict, "reason": reason, "fixes": fixes });
            output::result(globals.json, &document, || {
                format!("{verdict}: {reason}{fixes}")
            })?;
            return Ok(Status::Rejected);
        }
    };
    let mut profile_report = ProfileReport::of(
        profile,
        judge.task(),
        &site.environment.device,
        site.audit.ceilings,
    );
    if let Some((path, report)) = args.report.as_ref().zip(report) {
        std::fs::write(path, report.0).map_err(|error| {
            Error::input(error)
                .at(path.display())
                .hint("check `--report`")
        })?;
        profile_report.report = Some(path.clone());
    }
    output::result(globals.json, &profile_report, || profile_report.to_string())?;
    Ok(Status::Done)
}

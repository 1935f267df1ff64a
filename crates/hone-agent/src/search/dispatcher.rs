//! Where different attempts win on different workloads, this builds a dispatcher that chooses among
//! them by size. The dispatcher is then an attempt like any other.

use std::collections::HashMap;

use hone_core::comparison::Ratio;
use hone_core::dispatch::{Branch, chosen};
use hone_core::task::Workload;
use hone_core::verdict::Verdict;
use hone_core::{Candidate, Result, Task, text};
use hone_ledger::{Attempt, Proposal, Purpose, Version, provenance};

use crate::active_run::ActiveRun;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::submission::submit;

/// How many of the latest attempts are considered, besides the optimizations.
const MAX_ATTEMPTS: u32 = 500;
/// A kernel displaces the best on a workload only if it is surely this much faster there.
const MIN_GAIN: f64 = 1.02;

/// A kernel's speed-up over the baseline on each workload.
struct Gains {
    /// The baseline has none.
    attempt: Option<u32>,
    by_workload: Vec<f64>,
}

/// One of a dispatcher's kernels.
struct Part {
    folder: String,
    attempt: Option<u32>,
    kernel: Candidate,
}

pub async fn try_dispatching(harness: &Harness) -> Result<(), Halt> {
    if let Some(proposal) = propose(&harness.run)? {
        submit(harness, &proposal).await?;
    }
    Ok(())
}

fn propose(run: &ActiveRun) -> Result<Option<Proposal>> {
    let task = &run.task;
    if task.workloads.len() < 2 || run.settings.in_place.is_some() {
        return Ok(None);
    }
    let best = run.store.best()?;
    let fastest = fastest_on_each_workload(run, &best)?;
    let (parts, choices) = distinct_parts(task, &fastest)?;
    // A dispatcher may be past the limits of an expression, or of a candidate.
    let Ok(tests) = hone_core::routing::branches_for(task, &choices) else {
        return Ok(None);
    };
    let with_kernel = |Branch { kernel, test }: Branch<usize>| Branch {
        kernel: (parts[kernel].folder.clone(), parts[kernel].kernel.clone()),
        test,
    };
    let branches = Vec::from_iter(tests.into_iter().map(with_kernel));
    let Ok(dispatcher) = Candidate::dispatching(&branches) else {
        return Ok(None);
    };
    if branches.len() < 2 || run.ledger().attempt_of(&dispatcher.digest())?.is_some() {
        return Ok(None);
    }
    // An earlier dispatcher may run the same kernels from folders of other names.
    let served = kernel_on_each_workload(task, &dispatcher)?;
    for known in fastest.iter().chain([&best]) {
        if kernel_on_each_workload(task, &known.candidate)? == served {
            return Ok(None);
        }
    }

    let clauses = branches.iter().map(|branch| {
        let (folder, _) = &branch.kernel;
        match &branch.test {
            Some(test) => format!("{folder} if {test}"),
            None => format!("else {folder}"),
        }
    });
    let hypothesis = format!("Dispatch by size: {}", text::join(clauses, ", "));
    let folders = parts
        .iter()
        .filter_map(|part| Some((part.attempt?, part.folder.as_str())));
    Ok(Some(Proposal {
        ideas: provenance::ideas_brought_by(run.ledger(), folders)?,
        ..Proposal::new(dispatcher, hypothesis, Attempt::DISPATCHER, None)
    }))
}

fn fastest_on_each_workload(run: &ActiveRun, best: &Version) -> Result<Vec<Version>> {
    let (contenders, gains_of_best) = gains_over_baseline(run, best)?;
    let mut to_beat = Vec::from_iter(gains_of_best.iter().map(|gain| MIN_GAIN * gain));
    let mut fastest = vec![best.clone(); to_beat.len()];
    for contender in contenders {
        let gains = contender.by_workload.into_iter().enumerate();
        let wins = Vec::from_iter(gains.filter(|(workload, gain)| *gain > to_beat[*workload]));
        if wins.is_empty() {
            continue;
        }
        let version = match contender.attempt {
            Some(attempt) => run.store.version(attempt)?,
            None => run.store.baseline().clone(),
        };
        let has_same_host = version.candidate.is_python() == best.candidate.is_python();
        if has_same_host && run.may_build_on(&version) {
            for (workload, gain) in wins {
                to_beat[workload] = gain;
                fastest[workload] = version.clone();
            }
        }
    }
    Ok(fastest)
}

/// The different kernels among `fastest`, and for each workload the index of its kernel.
fn distinct_parts(task: &Task, fastest: &[Version]) -> Result<(Vec<Part>, Vec<usize>)> {
    let mut parts: Vec<Part> = Vec::new();
    let mut choices = Vec::new();
    for (version, workload) in fastest.iter().zip(&task.workloads) {
        let mut folder = match version.attempt {
            Some(attempt) => format!("attempt-{attempt}"),
            None => "baseline".into(),
        };
        // Of an earlier dispatcher, only the branch that ran on this workload is taken.
        let mut branches = version.candidate.parts()?;
        let branch = chosen(&branches, &workload.sizes).unwrap_or(0);
        if branches.len() > 1 {
            folder += &format!("-{branch}");
        }
        let kernel = branches.swap_remove(branch).kernel;
        let known = parts.iter().position(|part| part.kernel == kernel);
        choices.push(known.unwrap_or(parts.len()));
        if known.is_none() {
            parts.push(Part {
                folder,
                attempt: version.attempt,
                kernel,
            });
        }
    }
    Ok((parts, choices))
}

fn kernel_on_each_workload(task: &Task, candidate: &Candidate) -> Result<Vec<Candidate>> {
    let branches = candidate.parts()?;
    let kernel_on = |workload: &Workload| {
        let branch = chosen(&branches, &workload.sizes).unwrap_or(0);
        branches[branch].kernel.clone()
    };
    Ok(task.workloads.iter().map(kernel_on).collect())
}

/// The gains of every contender, and then those of the best. Each gain is a product of paired
/// ratios. For an attempt that was never confirmed, its own ratio counts at the low end of its
/// interval.
fn gains_over_baseline(run: &ActiveRun, best: &Version) -> Result<(Vec<Gains>, Vec<f64>)> {
    let ledger = run.ledger();
    let mut top = vec![1.0; run.task.workloads.len()];
    let mut by_commit = HashMap::from([(run.store.baseline().commit.clone(), top.clone())]);
    let mut contenders = vec![Gains {
        attempt: None,
        by_workload: top.clone(),
    }];
    for optimization in ledger.optimizations()? {
        if let Some(promotion) = ledger.verdict(optimization.attempt, Purpose::Promotion)?
            && let Some(gains) = chained(&top, &promotion, |ratio| ratio.speedup)
        {
            top = gains;
        }
        by_commit.insert(optimization.commit, top.clone());
        contenders.push(Gains {
            attempt: Some(optimization.attempt),
            by_workload: top.clone(),
        });
    }
    let mut others = ledger.latest_attempts(MAX_ATTEMPTS)?;
    others.retain(|attempt| attempt.is_sound() && !attempt.promoted && !attempt.outdated);
    for attempt in others {
        if let Some(last) = ledger.judgements(attempt.attempt)?.pop()
            && let Some(opponent) = by_commit.get(&last.against_commit)
            && let Some(by_workload) = chained(opponent, &last.verdict, |ratio| ratio.interval[0])
        {
            let attempt = Some(attempt.attempt);
            contenders.push(Gains {
                attempt,
                by_workload,
            });
        }
    }
    Ok((contenders, by_commit.remove(&best.commit).unwrap_or(top)))
}

/// A kernel's gains over the baseline, from its race against an opponent whose gains are known.
fn chained(opponent: &[f64], race: &Verdict, figure: fn(Ratio) -> f64) -> Option<Vec<f64>> {
    let workloads = race.comparison()?.workloads.iter().zip(opponent);
    let gains = workloads.map(|(workload, below)| figure(workload.ratio) * below);
    Some(gains.collect())
}

//! What a brief says of the baseline, the rival to beat and the best so far: their raced times, and
//! their kernels.

use hone_core::comparison::Comparison;
use hone_core::profile::Profile;
use hone_core::verdict::PassCosts;
use hone_core::{Result, text};
use hone_ledger::Version;
use serde::Serialize;

use crate::active_run::ActiveRun;
use crate::evaluation::prefetch::is_worth_showing;
use crate::harness::Harness;
use crate::report::headroom::{Headroom, WorkloadHeadroom};
use crate::report::launches;
use crate::report::memory::peak_memory;

/// A rival that has not won its race, as when it loses on one workload, is profiled only if it is
/// this far ahead overall.
const MIN_UNSURE_SPEEDUP: f64 = 1.1;
/// For so many workloads, the brief has what each kernel's two passes cost.
const MAX_PASS_WORKLOADS: usize = 4;

/// The fields' names are an interface: users' own templates use them. Times are means over the
/// workloads, by their weights.
#[derive(Serialize)]
pub struct Standings {
    baseline: String,
    /// `None` if no rival has beaten the baseline.
    rival: Option<RivalStanding>,
    /// `None` while the baseline is the best.
    best: Option<BestStanding>,
    floor: Option<String>,
    /// With a backward pass, what each pass costs in the rivals and in the best so far.
    passes: Vec<String>,
    /// Where memory is optimized, the peak of the best so far, against the baseline and the rivals.
    memory: Option<String>,
    /// The baseline's launches, unless the brief's own profile has them.
    baseline_kernels: Option<String>,
    rival_kernels: Option<RivalKernels>,
}

#[derive(Serialize)]
struct RivalStanding {
    name: String,
    time: String,
}

#[derive(Serialize)]
struct BestStanding {
    attempt: u32,
    /// In the race that promoted it.
    time: String,
    /// Over the baseline. Unlike a ratio of the times, it does not depend on the machine's drift.
    speedup: String,
}

#[derive(Serialize)]
struct RivalKernels {
    name: String,
    workload: String,
    launches: String,
    code: Option<String>,
}

impl Standings {
    /// `profiled` is the version whose profile the brief has.
    pub async fn of(harness: &Harness, best: &Version, profiled: &Version) -> Result<Self> {
        let run = &harness.run;
        let headroom = run.headroom()?;
        let weights = Vec::from_iter(run.task.workloads.iter().map(|workload| workload.weight));
        let mean = |time: fn(&WorkloadHeadroom) -> Option<f64>| {
            headroom.weighted_total(&weights, time) / weights.iter().sum::<f64>()
        };
        let baseline = mean(|_| None);
        let rival = mean(|workload| Some(workload.best_rival.as_ref()?.seconds));
        let speedup = run.speedup_of(best)?;
        let best_seconds = baseline / speedup;
        let best_attempt = best.attempt.map(|number| run.attempt(number)).transpose()?;
        let has_floor = headroom.workloads.iter().all(|it| it.floor.is_some());

        let mut baseline_kernels = None;
        if profiled.attempt.is_some() {
            let stored = run
                .ledger()
                .profile(&run.task.baseline.digest(), false, None)?;
            let profile = stored.map(|stored| stored.profile);
            // A list of one launch would only repeat the baseline's time.
            let profile = profile.filter(|profile| profile.kernels.len() > 1);
            baseline_kernels = profile.as_ref().map(launches::list);
        }
        // A rival's code has little to teach a kernel that has left it behind.
        let rival_kernels = if rival < best_seconds {
            rival_kernels(harness).await?
        } else {
            None
        };
        let memory = peak_memory(run.ledger(), &run.task, best.attempt)?;
        Ok(Self {
            baseline: text::duration(baseline),
            rival: rival_names(&headroom).map(|name| RivalStanding {
                name,
                time: text::duration(rival),
            }),
            best: best_attempt.map(|attempt| BestStanding {
                attempt: attempt.attempt,
                time: text::duration(attempt.seconds.unwrap_or(best_seconds)),
                speedup: format!("{speedup:.2}x"),
            }),
            floor: has_floor.then(|| text::duration(mean(|workload| workload.floor))),
            passes: passes(run, best)?,
            memory: memory.map(|memory| memory.to_string()),
            baseline_kernels,
            rival_kernels,
        })
    }
}

fn passes(run: &ActiveRun, best: &Version) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    if !run.task.has_backward() {
        return Ok(lines);
    }
    for (name, verdict) in run.ledger().rivals()? {
        let mut rivals = run.task.rivals.iter();
        let is_in_place = rivals.any(|rival| rival.name == name && rival.in_place);
        lines.extend(pass_lines(&name, is_in_place, &verdict.evidence.passes));
    }
    if let Some(attempt) = best.attempt {
        let judgements = run.ledger().judgements(attempt)?.into_iter();
        let mut measured = judgements.map(|judgement| judgement.verdict.evidence.passes);
        let costs = measured.rfind(|costs| !costs.is_empty());
        lines.extend(pass_lines(
            "The best so far",
            false,
            &costs.unwrap_or_default(),
        ));
    }
    Ok(lines)
}

fn pass_lines(name: &str, is_in_place: bool, costs: &[PassCosts]) -> Vec<String> {
    let caveat = if is_in_place {
        ", which saves memory by overwriting its arguments"
    } else {
        ""
    };
    let shown = costs.iter().take(MAX_PASS_WORKLOADS);
    Vec::from_iter(shown.map(|costs| format!("{name}{caveat}: {costs}")))
}

/// The rivals that are the fastest on some workload, and faster than the baseline there.
fn rival_names(headroom: &Headroom) -> Option<String> {
    let mut names = Vec::new();
    for workload in &headroom.workloads {
        if let Some(rival) = &workload.best_rival
            && rival.seconds < workload.baseline
            && !names.contains(&&rival.name)
        {
            names.push(&rival.name);
        }
    }
    (!names.is_empty()).then(|| text::join(names, " or "))
}

async fn rival_kernels(harness: &Harness) -> Result<Option<RivalKernels>> {
    let run = &harness.run;
    let is_ahead = |race: &&Comparison| race.is_win() || race.ratio.speedup > MIN_UNSURE_SPEEDUP;
    let mut fastest = None;
    for (name, verdict) in run.ledger().rivals()? {
        if let Some(rival) = run.task.rivals.iter().find(|rival| rival.name == name)
            && is_worth_showing(rival, &run.settings)
            && let Some(race) = verdict.comparison().filter(is_ahead)
            && fastest.is_none_or(|(_, speedup)| race.ratio.speedup > speedup)
        {
            fastest = Some((rival, race.ratio.speedup));
        }
    }
    let Some((rival, _)) = fastest else {
        return Ok(None);
    };
    let profile = harness.evaluator.profile_of_rival(rival).await;
    Ok(profile.and_then(|profile| kernels_in(run, &rival.name, profile)))
}

fn kernels_in(run: &ActiveRun, name: &str, profile: Profile) -> Option<RivalKernels> {
    let launches = launches::list(&profile);
    if launches.is_empty() && profile.generated_code.is_none() {
        return None;
    }
    Some(RivalKernels {
        name: name.into(),
        workload: run.task.workloads.get(profile.workload)?.name.clone(),
        launches,
        code: profile.generated_code,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rivals_passes_are_shown_with_its_peak_and_with_what_it_overwrites() {
        let costs = PassCosts {
            workload: "n=8".into(),
            forward_seconds: 1e-3,
            backward_seconds: 2e-3,
            peak_bytes: Some(3 << 20),
        };
        let lines = pass_lines("Liger", true, &vec![costs.clone(); 9]);
        assert_eq!(lines.len(), MAX_PASS_WORKLOADS);
        for words in ["Liger", "overwriting", "backward", "MiB at its peak"] {
            assert!(lines[0].contains(words), "{words}");
        }
        assert!(!pass_lines("Liger", false, &[costs])[0].contains("overwriting"));
    }
}

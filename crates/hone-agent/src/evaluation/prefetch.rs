//! The jobs that the loop is about to ask for. Each trip of a bundle costs the user time, so these
//! are sent before they are needed.

use hone_core::task::Rival;
use hone_core::{Candidate, Task};
use hone_judge::job::{Evaluation, Job, ProfileRequest};
use hone_ledger::Purpose;
use hone_remote::Prefetch;

use super::request::evaluation_for;
use crate::settings::{Agent, Settings};

/// What a run asks for before its first round: the rivals, the task's `start` and a profile.
pub fn at_opening(task: &Task, settings: &Settings, seed: u64) -> Vec<Prefetch> {
    let mut prefetches = Vec::new();
    if !settings.placement.is_bundle() {
        return prefetches;
    }
    let against_baseline = |purpose, kernel| evaluation_for(purpose, kernel, &task.baseline, seed);
    for rival in settings.chosen_rivals().of(task) {
        let race = Job::Judge(Evaluation {
            rivals_to_build: settings.chosen_rivals().names_in(task),
            ..against_baseline(Purpose::Rival, &rival.kernel)
        });
        let mut jobs = vec![race];
        // It runs only if the rival has won its race.
        if is_worth_showing(rival, settings) {
            jobs.push(Job::Profile(ProfileRequest {
                candidate: rival.kernel.clone(),
                seed,
                counters: false,
                workload: None,
                pins: None,
            }));
        }
        prefetches.push(labelled("rival", &rival.kernel, jobs));
    }
    if let Some(start) = settings.start_of(task) {
        let verdict = against_baseline(Purpose::Verdict, start);
        let promotion = against_baseline(Purpose::Promotion, start);
        let jobs = jobs_of_a_win(verdict, promotion, task, settings);
        prefetches.push(for_attempt(start, jobs));
    }
    if let Some(profile) = profile_for_brief(&task.baseline, settings, seed) {
        prefetches.push(labelled("profile", &task.baseline, vec![profile]));
    }
    prefetches
}

/// Whether a brief would show this rival's kernels, if it were the fastest. A rival with PDL has the
/// kernels of its twin without, and any rival could give away a hidden baseline.
pub fn is_worth_showing(rival: &Rival, settings: &Settings) -> bool {
    let has_reader = !matches!(settings.agent, Agent::Tuner);
    has_reader
        && !settings.from_scratch
        && rival.kernel.is_python()
        && rival.twin_without_pdl().is_none()
}

pub fn for_attempt(kernel: &Candidate, jobs: Vec<Job>) -> Prefetch {
    labelled("attempt", kernel, jobs)
}

/// A kernel's two verdicts, its profile, and its final race unless that is left to the run's end.
pub fn jobs_of_a_win(
    verdict: Evaluation,
    promotion: Evaluation,
    task: &Task,
    settings: &Settings,
) -> Vec<Job> {
    let profile = profile_for_brief(&verdict.candidate, settings, verdict.seed);
    let final_race = evaluation_for(
        Purpose::Final,
        &verdict.candidate,
        &task.baseline,
        verdict.seed,
    );
    let mut jobs = vec![Job::Judge(verdict), Job::Judge(promotion)];
    jobs.extend(profile);
    let promotion_may_need_it = task.workloads.len() > 1 || task.rules.optimizes_memory();
    if !settings.defers_last_races() || promotion_may_need_it {
        jobs.push(Job::Judge(final_race));
    }
    jobs
}

fn labelled(kind: &str, kernel: &Candidate, jobs: Vec<Job>) -> Prefetch {
    let label = format!("{kind}-{}", kernel.digest());
    Prefetch { label, jobs }
}

/// The tuner reads no brief, and so needs none.
pub fn profile_for_brief(kernel: &Candidate, settings: &Settings, seed: u64) -> Option<Job> {
    if matches!(settings.agent, Agent::Tuner) {
        return None;
    }
    Some(Job::Profile(ProfileRequest {
        candidate: kernel.clone(),
        seed,
        counters: settings.wants_counters_of(kernel),
        workload: None,
        pins: None,
    }))
}

//! The jobs that the loop is about to ask for. With bundles each trip is dear, so they are sent
//! along before they are needed.

use hone_core::{Candidate, Result, Task};
use hone_judge::job::{Evaluation, Job, ProfileRequest, SweepRequest};
use hone_ledger::{Purpose, Version};

use crate::jobs::evaluation;
use crate::{Agent, Session, Settings, summary};

/// Each list with its label.
pub fn at_opening(task: &Task, settings: &Settings, seed: u64) -> Vec<(String, Vec<Job>)> {
    if !settings.placement.is_bundle() {
        return Vec::new();
    }
    let against_baseline =
        |kernel: &Candidate, purpose| evaluation(kernel, &task.baseline, purpose, seed);
    let rivals = task.rivals.iter().filter(|_| settings.rivals);
    let rivals = rivals.map(|rival| {
        (
            label("rival", &rival.kernel),
            vec![Job::Judge(against_baseline(&rival.kernel, Purpose::Rival))],
        )
    });
    let start = settings.start_of(task).map(|start| {
        let [verdict, promotion] =
            [Purpose::Verdict, Purpose::Promotion].map(|purpose| against_baseline(start, purpose));
        (
            label("attempt", start),
            if_it_wins(verdict, promotion, task, settings),
        )
    });
    let profile = profile(&task.baseline, settings, seed)
        .map(|job| (label("profile", &task.baseline), vec![job]));
    rivals.chain(start).chain(profile).collect()
}

fn label(what: &str, kernel: &Candidate) -> String {
    format!("{what}-{}", kernel.digest())
}

fn profile(kernel: &Candidate, settings: &Settings, seed: u64) -> Option<Job> {
    let profile_request = ProfileRequest {
        candidate: kernel.clone(),
        seed,
        counters: settings.counters,
        workload: None,
        pins: None,
    };
    (!matches!(settings.agent, Agent::Tuner)).then_some(Job::Profile(profile_request))
}

fn if_it_wins(
    verdict: Evaluation,
    promotion: Evaluation,
    task: &Task,
    settings: &Settings,
) -> Vec<Job> {
    let (kernel, seed) = (&verdict.candidate, verdict.seed);
    let (profile, last) = (
        profile(kernel, settings, seed),
        evaluation(kernel, &task.baseline, Purpose::Final, seed),
    );
    [verdict, promotion]
        .map(Job::Judge)
        .into_iter()
        .chain(profile)
        .chain([Job::Judge(last)])
        .collect()
}

impl Session<'_> {
    /// A verdict on `kernel`, and all that a win would lead to.
    pub(crate) fn foresee_verdict(&self, kernel: &Candidate, best: &Version) -> Result<()> {
        if !self.settings.placement.is_bundle() {
            return Ok(());
        }
        self.judge
            .foresee(&label("attempt", kernel), &self.verdict_jobs(kernel, best)?)
    }

    /// The sweep of a proposal's knobs, and then the same for the setting that wins it.
    pub(crate) fn foresee_sweep(&self, sweep: &SweepRequest) -> Result<()> {
        if !self.settings.placement.is_bundle() {
            return Ok(());
        }
        let mut jobs = vec![Job::Screen(sweep.clone())];
        jobs.extend(self.verdict_jobs(&sweep.candidate, &self.run.best()?)?);
        self.judge
            .foresee(&label("attempt", &sweep.candidate), &jobs)
    }

    fn verdict_jobs(&self, kernel: &Candidate, best: &Version) -> Result<Vec<Job>> {
        let [verdict, promotion] = [Purpose::Verdict, Purpose::Promotion]
            .map(|purpose| self.evaluation(kernel, best, purpose));
        let mut jobs = if_it_wins(verdict?, promotion?, &self.task, &self.settings);
        let start = summary::start_of(self.run.ledger(), &self.task)?.and(self.task.start.as_ref());
        jobs.extend(start.map(|start| {
            Job::Judge(evaluation(
                kernel,
                start,
                Purpose::FinalOverStart,
                self.seed,
            ))
        }));
        Ok(jobs)
    }
}

//! Jobs that follow from one another, so that one trip serves a sweep, its winner's verdict, and
//! everything that a win would lead to.

use std::sync::Arc;

use hone_core::verdict::Depth;
use hone_core::{Candidate, Digest, Result};
use hone_judge::job::{Job, Outcome, Site, SweepRequest, Trial};
use serde::{Deserialize, Serialize};

/// Each job runs only if every verdict before it was a win, but a correct attempt is profiled
/// even if it loses. The jobs after a sweep run on its fastest setting.
pub type Chain = Vec<Job>;

pub fn job_count(chains: &[Chain]) -> usize {
    chains.iter().map(Vec::len).sum()
}

/// The jobs of `chain` that depend on no verdict or sweep before them.
pub fn sure_to_run(chain: &[Job]) -> &[Job] {
    let is_profile = |job: &&Job| matches!(job, Job::Profile(_));
    let profiles = chain.iter().take_while(is_profile).count();
    &chain[..chain.len().min(profiles + 1)]
}

/// A job's result as a bundle carries it back.
#[derive(Serialize, Deserialize)]
pub struct CarriedResult {
    /// [`Job::question`], by which the result is found when the job is asked for again.
    pub question: Digest,
    pub address: Digest,
    pub done: Result<(Outcome, Arc<Site>)>,
}

/// What is left of `chain` once its first job has had this result.
pub fn remainder(chain: &[Job], result: &CarriedResult) -> Chain {
    let (Some((first, rest)), Ok((outcome, _))) = (chain.split_first(), &result.done) else {
        return Chain::new();
    };
    match (first, outcome) {
        (_, Outcome::Verdict(verdict)) if !verdict.is_win() => {
            let has_reader = verdict.comparison().is_some() && verdict.depth != Depth::Rival;
            let is_wanted = |job: &&Job| has_reader && matches!(job, Job::Profile(_));
            rest.iter().filter(is_wanted).cloned().collect()
        }
        (Job::Sweep(sweep), Outcome::Trials(trials)) => match tuned_kernel(sweep, trials) {
            Some(kernel) => rest.iter().map(|job| with_kernel(job, &kernel)).collect(),
            None => rest.to_vec(),
        },
        _ => rest.to_vec(),
    }
}

/// The kernel at the sweep's fastest setting, or `None` if it has that setting already.
fn tuned_kernel(sweep: &SweepRequest, trials: &[Trial]) -> Option<Candidate> {
    let last_stage = trials.chunk_by(|a, b| a.blocks == b.blocks).last()?;
    let (_, fastest) = last_stage
        .iter()
        .filter_map(|trial| Some((trial.outcome.as_ref().ok()?, &trial.setting)))
        .min_by(|a, b| a.0.total_cmp(b.0))?;
    if sweep.settings.first() == Some(fastest) {
        return None;
    }
    sweep.candidate.with_setting(fastest).ok()
}

fn with_kernel(job: &Job, kernel: &Candidate) -> Job {
    let mut job = job.clone();
    let candidate = match &mut job {
        Job::Build { candidate } => candidate,
        Job::Judge(evaluation) => &mut evaluation.candidate,
        Job::Profile(request) => &mut request.candidate,
        Job::Sweep(request) => &mut request.candidate,
    };
    candidate.clone_from(kernel);
    job
}

//! Jobs that follow from one another, so that one trip serves a sweep, its winner's verdict, and
//! all that a win would lead to.

use hone_core::Candidate;
use hone_judge::job::{Job, Outcome, SweepRequest, Trial};

use super::outbox::Answer;

/// Each job is done only if every verdict before it was a win. After a screen, the others are about
/// its fastest setting.
pub type Chain = Vec<Job>;

/// What is left of `chain`, once its first job has this answer.
pub fn after(chain: &[Job], answer: &Answer) -> Chain {
    let Some((first, rest)) = chain.split_first() else {
        return Chain::new();
    };
    match (first, &answer.done) {
        (_, Err(_)) => Chain::new(),
        (_, Ok((Outcome::Verdict(verdict), _))) if !verdict.is_win() => Chain::new(),
        (Job::Screen(sweep_request), Ok((Outcome::Trials(trials), _))) => {
            match tuned(sweep_request, trials) {
                Some(kernel) => rest.iter().map(|job| about(job, &kernel)).collect(),
                None => rest.to_vec(),
            }
        }
        _ => rest.to_vec(),
    }
}

/// The kernel at the last rung's fastest setting, unless that is the first, which it has already.
fn tuned(sweep_request: &SweepRequest, trials: &[Trial]) -> Option<Candidate> {
    let last_rung = trials.chunk_by(|a, b| a.blocks == b.blocks).last()?;
    let timed = last_rung
        .iter()
        .filter_map(|trial| Some((trial.outcome.as_ref().ok()?, &trial.setting)));
    let (_, fastest) = timed.min_by(|a, b| a.0.total_cmp(b.0))?;
    sweep_request
        .candidate
        .with_setting(fastest)
        .ok()
        .filter(|_| sweep_request.settings.first() != Some(fastest))
}

fn about(job: &Job, kernel: &Candidate) -> Job {
    let mut job = job.clone();
    let candidate = match &mut job {
        Job::Build { candidate } => candidate,
        Job::Judge(evaluation) => &mut evaluation.candidate,
        Job::Profile(profile_request) => &mut profile_request.candidate,
        Job::Screen(sweep_request) => &mut sweep_request.candidate,
    };
    candidate.clone_from(kernel);
    job
}

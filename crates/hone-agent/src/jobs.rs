//! What a session asks of its judge.

use std::sync::Arc;
use std::time::Duration;

use hone_core::verdict::{Depth, Finding, Rejection, Verdict};
use hone_core::{Candidate, Digest, Result};
use hone_judge::job::{
    Evaluation, ProfileRequest, Profiled, Site, SweepRequest, Timing, Trial, fresh_seed,
};
use hone_ledger::{Judgement, KeptProfile, Purpose, Version};
use hone_remote::Done;

use crate::{Event, Examination, Session};

/// `seed` is the run's.
pub(crate) fn evaluation(
    candidate: &Candidate,
    against: &Candidate,
    purpose: Purpose,
    seed: u64,
) -> Evaluation {
    let (depth, seed, timing) = match purpose {
        Purpose::Probe => (Depth::Probe, seed, Timing::Always),
        Purpose::Rival => (Depth::Rival, seed, Timing::Always),
        Purpose::Verdict => (Depth::Verdict, seed, Timing::UnlessRefactor),
        Purpose::FinalOverStart => (Depth::Verdict, seed, Timing::Always),
        Purpose::Promotion | Purpose::Final => (Depth::Promotion, fresh_seed(), Timing::Always),
    };
    Evaluation {
        succeeds: purpose == Purpose::Promotion,
        ..Evaluation::new(candidate, against, depth, seed, timing)
    }
}

impl Session<'_> {
    /// It is added if it has none.
    pub(crate) fn environment_row(&self, site: &Arc<Site>) -> Result<u32> {
        if let Some((_, row)) = self
            .sites
            .borrow()
            .iter()
            .rev()
            .find(|(known, _)| known == site)
        {
            return Ok(*row);
        }
        let before = self.run.ledger().environment::<serde::de::IgnoredAny>()?;
        if before.is_some_and(|(before, _)| before.setup() != site.environment.setup()) {
            self.note(
                "the device, its driver or the tools have changed, so the rivals and the best \
                 will be timed again",
            );
            self.has_moved.set(true);
        }
        let row = self.run.add_environment(&site.environment, &site.audit)?;
        self.sites.borrow_mut().push((Arc::clone(site), row));
        Ok(row)
    }

    pub(crate) fn evaluation(
        &self,
        candidate: &Candidate,
        against: &Version,
        purpose: Purpose,
    ) -> Result<Evaluation> {
        let (mut evaluation, best) = (
            evaluation(candidate, &against.candidate, purpose, self.seed),
            self.run.best()?,
        );
        evaluation.pins.extend(
            self.pins(&best)?
                .map(|pins| (best.candidate.digest(), pins)),
        );
        evaluation.earlier = self.run.ledger().timed_codes()?;
        Ok(evaluation)
    }

    pub(crate) async fn hear(
        &self,
        candidate: &Candidate,
        against: &Version,
        purpose: Purpose,
    ) -> Result<Judgement> {
        let Done {
            outcome: verdict,
            site,
            address: job,
        } = self
            .attend(
                self.judge
                    .judge(self.evaluation(candidate, against, purpose)?),
            )
            .await?;
        let longest = if verdict.depth == Depth::Promotion {
            &self.longest_promotion
        } else {
            &self.longest_verdict
        };
        longest.set(
            Duration::try_from_secs_f64(verdict.seconds)
                .unwrap_or_default()
                .max(longest.get()),
        );
        let (against_commit, environment) = (against.commit.clone(), self.environment_row(&site)?);
        Ok(Judgement {
            purpose,
            against_commit,
            job,
            environment,
            verdict: self.veiled(verdict, candidate),
        })
    }

    fn pins(&self, version: &Version) -> Result<Option<serde_json::Value>> {
        Ok(version
            .attempt
            .map(|attempt| self.run.ledger().pins(attempt))
            .transpose()?
            .flatten())
    }

    fn veiled(&self, mut verdict: Verdict, candidate: &Candidate) -> Verdict {
        if let Finding::Rejected(rejection) = &mut verdict.finding {
            *rejection = self.redactor.rejection(rejection.clone(), candidate);
        }
        verdict
    }

    pub(crate) async fn build(&self, candidate: &Candidate) -> Result<Result<(), Rejection>> {
        let built = self.attend(self.judge.build(candidate)).await?.outcome;
        Ok(built.map_err(|rejection| self.redactor.rejection(rejection, candidate)))
    }

    /// A verdict with no race, which is no attempt.
    pub(crate) async fn check(&self, candidate: &Candidate) -> Result<Verdict> {
        let evaluation = Evaluation::new(
            candidate,
            &self.run.best()?.candidate,
            Depth::Verdict,
            self.seed,
            Timing::Never,
        );
        Ok(self.veiled(
            self.attend(self.judge.judge(evaluation)).await?.outcome,
            candidate,
        ))
    }

    /// Records its trials under `kernel`.
    pub(crate) async fn screen(
        &self,
        sweep_request: SweepRequest,
        kernel: &Digest,
        round: Option<u32>,
    ) -> Result<Vec<Trial>> {
        let candidate = sweep_request.candidate.clone();
        if sweep_request.is_gated {
            self.foresee_sweep(&sweep_request)?;
        }
        let Done {
            outcome: mut trials,
            site,
            ..
        } = self.attend(self.judge.screen(sweep_request)).await?;
        for rejection in trials
            .iter_mut()
            .filter_map(|trial| trial.outcome.as_mut().err())
        {
            *rejection = self.redactor.rejection(rejection.clone(), &candidate);
        }
        let rows = trials
            .iter()
            .map(|trial| (&trial.setting, trial.blocks, &trial.outcome));
        self.run
            .add_trials(round, self.environment_row(&site)?, kernel, rows)?;
        Ok(trials)
    }

    /// For a brief, which does without a profile that is yet to be carried here.
    pub(crate) async fn diagnose(&self, candidate: &Candidate) -> Result<Option<Examination>> {
        match self.examine(candidate, self.settings.counters, None).await {
            Err(error) if error.is_waiting() => Ok(None),
            examined => Ok(examined?.ok()),
        }
    }

    /// The same files are profiled once.
    pub(crate) async fn examine(
        &self,
        candidate: &Candidate,
        counters: bool,
        workload: Option<usize>,
    ) -> Result<Result<Examination, Rejection>> {
        let (ledger, source) = (self.run.ledger(), candidate.digest());
        let kept = match ledger.profile(&source, counters, workload)? {
            Some(kept) => Ok(kept),
            None => {
                let _alone = self.profiling.lock().await;
                match ledger.profile(&source, counters, workload)? {
                    Some(kept) => Ok(kept),
                    None => self.profile(candidate, counters, workload).await?,
                }
            }
        };
        Ok(kept.map(|KeptProfile { profile, report }| Examination {
            report: report.map(|report| self.run.folder().join(report)),
            ..Examination::of(
                profile,
                &self.task,
                &self.environment.device,
                self.audit.ceilings,
            )
        }))
    }

    async fn profile(
        &self,
        candidate: &Candidate,
        counters: bool,
        workload: Option<usize>,
    ) -> Result<Result<KeptProfile, Rejection>> {
        self.tell(Event::Working("profiling".into()));
        let best = self.run.best()?;
        let pins = self.pins(&best)?.filter(|_| best.candidate == *candidate);
        let profile_request = ProfileRequest {
            candidate: candidate.clone(),
            seed: self.seed,
            counters,
            workload,
            pins,
        };
        let Done { outcome, site, .. } = self.attend(self.judge.profile(profile_request)).await?;
        let Profiled {
            mut profile,
            mut report,
        } = match outcome {
            Ok(profiled) => profiled,
            Err(rejection) => return Ok(Err(self.redactor.rejection(rejection, candidate))),
        };
        if self.settings.from_scratch && *candidate == self.task.baseline {
            profile.anonymise();
            report = None;
        }
        let (taken, report) = (
            (self.environment_row(&site)?, counters),
            report.as_ref().map(|report| &*report.0),
        );
        self.run
            .add_profile(&candidate.digest(), taken.0, taken.1, profile, report)
            .map(Ok)
    }
}

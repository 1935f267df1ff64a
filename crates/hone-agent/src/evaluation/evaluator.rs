//! A run's requests to its judge. Results come back redacted, and tied to their device's row in the
//! ledger.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hone_core::profile::{Profile, Resources};
use hone_core::task::Rival;
use hone_core::verdict::{Depth, Finding, Rejection, Verdict};
use hone_core::{Candidate, Digest, Result};
use hone_judge::job::{
    Evaluation, Job, ProfileRequest, Profiled, Site, SweepRequest, Timing, Trial,
};
use hone_ledger::{Attempt, Judgement, KeptProfile, Purpose, Version};
use hone_remote::JobAnswer;
use serde::de::IgnoredAny;
use tokio::sync::{Mutex, MutexGuard};

use super::prefetch;
use super::request::evaluation_for;
use crate::active_run::ActiveRun;
use crate::budget::stop::{StopSignal, interrupt_or_deadline};
use crate::halt::{Deferral, Halt, done_or_deferred, unless_deferred};
use crate::report::profile::ProfileReport;
use crate::report::summary::start_attempt;

pub struct Evaluator {
    run: Rc<ActiveRun>,
    stop: Rc<StopSignal>,
    /// Each device on which the task has been audited, with its row in the ledger.
    sites: RefCell<Vec<(Arc<Site>, u32)>>,
    /// Whether a job has run on another kind of device, or with other tools, than the one before.
    device_changed: Cell<bool>,
    promoting: Mutex<()>,
    /// Held while profiling, so that two rounds do not profile the same kernel.
    profiling: Mutex<()>,
}

#[derive(Clone, Copy)]
pub struct ProfileOptions {
    /// Whether to use Nsight Compute.
    pub counters: bool,
    /// With none, the workload that has most to gain.
    pub workload: Option<usize>,
}

pub enum ProfileOutcome {
    Report(Box<ProfileReport>),
    /// The kernel did not build, or did not run.
    Rejected(Rejection),
}

impl Evaluator {
    /// Records the judge's first device in the ledger.
    pub fn new(run: Rc<ActiveRun>, stop: Rc<StopSignal>) -> Result<Self> {
        let evaluator = Self {
            run,
            stop,
            sites: RefCell::default(),
            device_changed: Cell::new(false),
            promoting: Mutex::default(),
            profiling: Mutex::default(),
        };
        let run = &evaluator.run;
        let row = evaluator.environment_row(run.judge.site())?;
        let trips = run.judge.trip_seconds()?;
        if !trips.is_empty() {
            run.store.set_trip_seconds(row, &trips)?;
        }
        Ok(evaluator)
    }

    pub fn has_device_changed(&self) -> bool {
        self.device_changed.get()
    }

    /// As [`Self::has_device_changed`], for the caller that will deal with the change.
    pub fn take_device_change(&self) -> bool {
        self.device_changed.take()
    }

    /// No other round can change the best kernel while the guard lives.
    pub async fn lock_best(&self) -> MutexGuard<'_, ()> {
        self.promoting.lock().await
    }

    /// Checks `candidate` and races it against `opponent`. The caller records the judgement.
    pub async fn evaluate(
        &self,
        purpose: Purpose,
        candidate: &Candidate,
        opponent: &Version,
    ) -> Result<Judgement, Halt> {
        self.evaluate_against(purpose, candidate, &opponent.candidate, &opponent.commit)
            .await
    }

    /// Races `candidate` directly against `rival`. The caller records the judgement.
    pub async fn race_against(
        &self,
        candidate: &Candidate,
        rival: &Rival,
    ) -> Result<Judgement, Halt> {
        let purpose = Purpose::FinalOverRival;
        self.evaluate_against(purpose, candidate, &rival.kernel, &rival.name)
            .await
    }

    /// The ledger will know `opponent` by `label`.
    async fn evaluate_against(
        &self,
        purpose: Purpose,
        candidate: &Candidate,
        opponent: &Candidate,
        label: &str,
    ) -> Result<Judgement, Halt> {
        let request = self.request(purpose, candidate, opponent)?;
        let done = self.wait_for(self.run.judge.evaluate(request)).await?;
        let verdict = done.outcome;
        let took = Duration::try_from_secs_f64(verdict.seconds).unwrap_or_default();
        if verdict.depth == Depth::Promotion {
            self.stop.time.record_promotion(took);
        } else if purpose != Purpose::Rival {
            // A rival's time is mostly its build, which says nothing of how long a verdict takes.
            self.stop.time.record_verdict(took);
        }
        Ok(Judgement {
            purpose,
            against_commit: label.into(),
            job: done.address,
            environment: self.environment_row(&done.site)?,
            verdict: self.redacted(verdict, candidate),
        })
    }

    /// Races each of the task's rivals against the baseline, unless it has raced here already.
    pub async fn race_rivals(&self) -> Result<(), Halt> {
        let run = &self.run;
        let raced = run.ledger().rivals()?;
        for rival in run.settings.chosen_rivals().of(&run.task) {
            let has_raced = raced.iter().any(|(name, _)| *name == rival.name);
            if has_raced || self.stop.ending().is_some() {
                continue;
            }
            run.working(format!("racing {}", rival.name));
            let race = self.evaluate(Purpose::Rival, &rival.kernel, run.store.baseline());
            run.store.add_rival(&rival.name, &race.await?)?;
        }
        Ok(())
    }

    /// Returns each kernel's resources, or the rejection if `candidate` does not build.
    pub async fn build(
        &self,
        candidate: &Candidate,
    ) -> Result<Result<Vec<Resources>, Rejection>, Halt> {
        let job = self.run.judge.build(candidate.clone());
        let built = self.wait_for(job).await?.outcome;
        Ok(built.map_err(|rejection| self.run.redactor.rejection(rejection, candidate)))
    }

    /// Checks `candidate` without timing it or recording anything.
    pub async fn check(&self, candidate: &Candidate) -> Result<Verdict, Halt> {
        let run = &self.run;
        // Nothing is raced. A replayed round must find its check's result, though the best has changed.
        let best = if run.settings.placement.is_bundle() {
            run.task.baseline.clone()
        } else {
            run.store.best()?.candidate
        };
        let request = Evaluation::new(candidate, &best, Depth::Verdict, run.seed, Timing::Never);
        let done = self.wait_for(run.judge.evaluate(request)).await?;
        Ok(self.redacted(done.outcome, candidate))
    }

    /// Times knob settings, and records the trials under `kernel`.
    pub async fn sweep(
        &self,
        request: SweepRequest,
        kernel: &Digest,
        round: Option<u32>,
    ) -> Result<Vec<Trial>, Halt> {
        let run = &self.run;
        let candidate = request.candidate.clone();
        // A gated sweep is a proposal's, whose verdict follows.
        if request.is_gated && run.settings.placement.is_bundle() {
            let mut jobs = vec![Job::Sweep(request.clone())];
            jobs.extend(self.jobs_of_a_win(&candidate, &run.store.best()?)?);
            run.judge
                .prefetch(&prefetch::for_attempt(&candidate, jobs))?;
        }
        let done = self.wait_for(run.judge.sweep(request)).await?;
        let mut trials = done.outcome;
        for trial in &mut trials {
            if let Err(rejection) = &mut trial.outcome {
                *rejection = run.redactor.rejection(rejection.clone(), &candidate);
            }
        }
        let environment = self.environment_row(&done.site)?;
        let rows = trials
            .iter()
            .map(|trial| (&trial.setting, trial.blocks, &trial.outcome));
        run.store.add_trials(round, environment, kernel, rows)?;
        Ok(trials)
    }

    /// A profile for a brief or a plan, which can do without one that is deferred or fails.
    pub async fn diagnose(&self, candidate: &Candidate) -> Result<Option<ProfileReport>> {
        let options = ProfileOptions {
            counters: self.run.settings.wants_counters_of(candidate),
            workload: None,
        };
        match unless_deferred(self.profile(candidate, options).await)? {
            Some(ProfileOutcome::Report(report)) => Ok(Some(*report)),
            Some(ProfileOutcome::Rejected(_)) | None => Ok(None),
        }
    }

    /// A brief can do without this, so nothing that goes wrong is passed on.
    pub async fn profile_of_rival(&self, rival: &Rival) -> Option<Profile> {
        let options = ProfileOptions {
            counters: false,
            workload: None,
        };
        match self.profile(&rival.kernel, options).await.ok()? {
            ProfileOutcome::Report(report) => Some(report.profile),
            ProfileOutcome::Rejected(_) => None,
        }
    }

    /// Profiles `candidate`, unless the ledger has such a profile of the same files.
    pub async fn profile(
        &self,
        candidate: &Candidate,
        options: ProfileOptions,
    ) -> Result<ProfileOutcome, Halt> {
        let run = &self.run;
        let digest = candidate.digest();
        let ProfileOptions { counters, workload } = options;
        let stored = || run.ledger().profile(&digest, counters, workload);
        if let Some(stored) = stored()? {
            return Ok(self.report_of(stored));
        }
        let _profiling = self.profiling.lock().await;
        // Another round may have taken it while this one waited for the lock.
        if let Some(stored) = stored()? {
            return Ok(self.report_of(stored));
        }

        run.working("profiling");
        let best = run.store.best()?;
        let request = ProfileRequest {
            candidate: candidate.clone(),
            seed: run.seed,
            counters,
            workload,
            pins: self.pins(&best)?.filter(|_| best.candidate == *candidate),
        };
        let done = self.wait_for(run.judge.profile(request)).await?;
        let Profiled {
            mut profile,
            mut report,
        } = match done.outcome {
            Ok(profiled) => profiled,
            Err(rejection) => {
                let rejection = run.redactor.rejection(rejection, candidate);
                return Ok(ProfileOutcome::Rejected(rejection));
            }
        };
        if run.settings.from_scratch && *candidate == run.task.baseline {
            profile.anonymise();
            report = None;
        }
        let environment = self.environment_row(&done.site)?;
        let report = report.as_ref().map(|report| &*report.0);
        let stored = run
            .store
            .add_profile(&digest, environment, counters, profile, report)?;
        Ok(self.report_of(stored))
    }

    /// Takes the profile that is shown with an attempt's verdict. It costs no trip and no Nsight
    /// Compute run of its own, and the verdict stands without it.
    pub async fn profile_for_verdict(&self, attempt: &Attempt) -> Result<()> {
        let run = &self.run;
        if !attempt.is_sound() || attempt.seconds.is_none() || self.stop.ending().is_some() {
            return Ok(());
        }
        let kernel = run.store.version(attempt.attempt)?.candidate;
        let is_bundle = run.settings.placement.is_bundle();
        let job = prefetch::profile_for_brief(&kernel, &run.settings, run.seed);
        if is_bundle && !job.is_some_and(|job| run.judge.has_carried(&job)) {
            return Ok(());
        }
        let options = ProfileOptions {
            counters: is_bundle && run.settings.wants_counters_of(&kernel),
            workload: None,
        };
        if let Err(Halt::Fault(fault)) = self.profile(&kernel, options).await {
            let why = hone_core::text::first_line(&fault.message);
            run.note(format!("attempt {} has no profile: {why}", attempt.attempt));
        }
        Ok(())
    }

    /// The latest profile of an attempt, if the ledger has one.
    pub fn stored_profile(&self, attempt: u32) -> Result<Option<ProfileReport>> {
        let digest = self.run.store.version(attempt)?.candidate.digest();
        let stored = self.run.ledger().profile(&digest, false, None)?;
        Ok(match stored.map(|stored| self.report_of(stored)) {
            Some(ProfileOutcome::Report(report)) => Some(*report),
            _ => None,
        })
    }

    /// Sends a kernel's verdict, and everything that a win would lead to, with the next bundle.
    pub fn prefetch_verdict(&self, kernel: &Candidate, best: &Version) -> Result<()> {
        if !self.run.settings.placement.is_bundle() {
            return Ok(());
        }
        let jobs = self.jobs_of_a_win(kernel, best)?;
        self.run
            .judge
            .prefetch(&prefetch::for_attempt(kernel, jobs))
    }

    /// Takes back the jobs that were to follow the sweep of `kernel`. Its tuned version gets jobs of
    /// its own.
    pub fn cancel_prefetch(&self, kernel: &Candidate) -> Result<()> {
        let nothing = prefetch::for_attempt(kernel, Vec::new());
        self.run.judge.prefetch(&nothing)
    }

    fn jobs_of_a_win(&self, kernel: &Candidate, best: &Version) -> Result<Vec<Job>> {
        let run = &self.run;
        let verdict = self.request(Purpose::Verdict, kernel, &best.candidate)?;
        let promotion = self.request(Purpose::Promotion, kernel, &best.candidate)?;
        let mut jobs = prefetch::jobs_of_a_win(verdict, promotion, &run.task, &run.settings);
        if run.settings.defers_last_races() {
            return Ok(jobs);
        }
        if let Some(start) = &run.task.start
            && start_attempt(run.ledger(), &run.task)?.is_some()
        {
            let race = evaluation_for(Purpose::FinalOverStart, kernel, start, run.seed);
            jobs.push(Job::Judge(race));
        }
        for rival in run.rivals_to_beat()? {
            let race = evaluation_for(Purpose::FinalOverRival, kernel, &rival.kernel, run.seed);
            jobs.push(Job::Judge(race));
        }
        Ok(jobs)
    }

    fn request(
        &self,
        purpose: Purpose,
        candidate: &Candidate,
        opponent: &Candidate,
    ) -> Result<Evaluation> {
        let mut request = evaluation_for(purpose, candidate, opponent, self.run.seed);
        let best = self.run.store.best()?;
        if let Some(pins) = self.pins(&best)? {
            request.pins.push((best.candidate.digest(), pins));
        }
        request.earlier = self.run.ledger().timed_codes()?;
        if purpose == Purpose::Rival {
            request.rivals_to_build = self.run.settings.chosen_rivals().names_in(&self.run.task);
        }
        Ok(request)
    }

    /// Waits for a job. One that has a device is always finished, but one that is only queued is
    /// given up when the run must stop.
    async fn wait_for<T>(
        &self,
        job: impl Future<Output = Result<JobAnswer<T>>>,
    ) -> Result<T, Halt> {
        let given_up = async {
            interrupt_or_deadline(&self.run.watcher.interrupt, &self.stop.time).await;
            self.run.judge.until_none_is_open().await;
        };
        tokio::select! {
            biased;
            answer = job => done_or_deferred(answer?),
            () = given_up => Err(Deferral::queue().into()),
        }
    }

    /// The ledger's row for a device, which is added when the device is first seen.
    fn environment_row(&self, site: &Arc<Site>) -> Result<u32> {
        let mut sites = self.sites.borrow_mut();
        if let Some((_, row)) = sites.iter().rfind(|(known, _)| known == site) {
            return Ok(*row);
        }
        let run = &self.run;
        if let Some((previous, _)) = run.ledger().environment::<IgnoredAny>()?
            && previous.setup() != site.environment.setup()
        {
            run.note(
                "the device, its driver, the tools or the timing method have changed, so the \
                 rivals and the best will be timed again",
            );
            self.device_changed.set(true);
        }
        let row = run.store.add_environment(&site.environment, &site.audit)?;
        sites.push((Arc::clone(site), row));
        Ok(row)
    }

    /// The configurations that `triton.autotune` chose for this version.
    fn pins(&self, version: &Version) -> Result<Option<serde_json::Value>> {
        match version.attempt {
            Some(attempt) => self.run.ledger().pins(attempt),
            None => Ok(None),
        }
    }

    fn redacted(&self, mut verdict: Verdict, candidate: &Candidate) -> Verdict {
        if let Finding::Rejected(rejection) = &mut verdict.finding {
            *rejection = self.run.redactor.rejection(rejection.clone(), candidate);
        }
        verdict
    }

    fn report_of(&self, stored: KeptProfile) -> ProfileOutcome {
        let run = &self.run;
        let ceilings = run.audit().ceilings;
        let mut report = ProfileReport::of(stored.profile, &run.task, run.device(), ceilings);
        report.report = stored.report.map(|file| run.store.folder().join(file));
        ProfileOutcome::Report(Box::new(report))
    }
}

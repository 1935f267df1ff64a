//! Carries out a round's tools. The kernel's files are a copy in memory, so no path that a proposer
//! gives can reach a disk.

use std::collections::VecDeque;

use hone_core::knobs::Setting;
use hone_core::profile::Resources;
use hone_core::{Candidate, Error, Result, text};
use hone_ledger::{Attempt, Held, PLAN, Proposal, Round, Version};
use serde_json::json;

use super::folder;
use super::rules::{self, RoundTally};
use super::submission::submit;
use super::verdict_reply;
use crate::evaluation::evaluator::{ProfileOptions, ProfileOutcome};
use crate::halt::Halt;
use crate::harness::Harness;
use crate::planning::plan::Direction;
use crate::research::credits;
use crate::settings::Agent;
use crate::tools::reply::ToolError::{self, Mistake};
use crate::tools::reply::{ReplyKind, ToolReply};
use crate::tools::request::{Submission, ToolRequest, VersionName, no_such_attempt};
use crate::tuning::{self, Gate, Space};

const MAX_READ: usize = 200_000;

type ToolResult<T = ToolReply> = Result<T, ToolError>;

pub struct Workbench<'h> {
    pub harness: &'h Harness,
    /// Between rounds its number is [`Round::NONE`], and nothing is handed in.
    pub round: Round,
    pub draft: Candidate,
    /// What `tune` chose before the round was cut off. A replay must lead to the same kernels.
    pub replayed_tunings: VecDeque<Option<Setting>>,
    /// Whether recorded calls are being replayed, so that a repeated submission is nobody's mistake.
    pub is_replaying: bool,
    /// Whether someone will read a profile that comes with a verdict.
    pub wants_profiles: bool,
    parent: Version,
    /// The draft as it was last handed in, or the parent before that.
    handed_in: Candidate,
}

/// A submission that is ready to be judged.
struct Prepared {
    proposal: Proposal,
    /// What the sweep changed in its knobs.
    knob_changes: Option<String>,
}

impl<'h> Workbench<'h> {
    pub fn new(harness: &'h Harness, round: Round) -> Result<Self> {
        let parent = harness.run.parent(round.parent)?;
        Ok(Self {
            harness,
            round,
            replayed_tunings: VecDeque::new(),
            is_replaying: false,
            wants_profiles: true,
            draft: parent.candidate.clone(),
            handed_in: parent.candidate.clone(),
            parent,
        })
    }

    pub fn has_edits(&self) -> bool {
        self.draft != self.handed_in
    }

    pub fn tally(&self) -> Result<RoundTally> {
        RoundTally::of(&self.harness.run, self.round.number)
    }

    pub async fn call(&mut self, request: ToolRequest) -> ToolResult {
        let harness = self.harness;
        match request {
            ToolRequest::ReadFile { path, version } => self.read(&path, version),
            ToolRequest::WriteFile { path, content } => self.write(&path, content),
            ToolRequest::EditFile { path, old, new } => self.edit(&path, &old, &new),
            ToolRequest::Build => self.build().await,
            ToolRequest::Check => {
                let verdict = harness.evaluator.check(&self.launchable()).await?;
                let reason = verdict.reason();
                Ok(verdict_reply::for_verdict(
                    &verdict,
                    &reason,
                    harness.run.task.target,
                ))
            }
            ToolRequest::Tune => self.tune().await,
            ToolRequest::Profile {
                version,
                counters,
                workload,
            } => self.profile(version, counters, workload).await,
            ToolRequest::Plan { directions } => self.add_directions(&directions),
            ToolRequest::Search(query) => harness.researcher.search(&query),
            ToolRequest::ReadSource(query) => harness.researcher.read_source(&query).await,
            ToolRequest::Submit(submission) => self.submit(submission).await,
        }
    }

    /// The draft, with the last kernel's launch settings if it has none of its own.
    fn launchable(&self) -> Candidate {
        folder::without_emptied_main(self.draft.clone()).inheriting_launch(&self.handed_in)
    }

    fn set_handed_in(&mut self, kernel: Candidate) {
        self.draft = kernel.clone();
        self.handed_in = kernel;
    }

    /// `None` for the draft.
    fn stored_version(&self, name: VersionName) -> ToolResult<Option<Version>> {
        let store = &self.harness.run.store;
        Ok(Some(match name {
            VersionName::Draft => return Ok(None),
            VersionName::Best => store.best()?,
            VersionName::Attempt(0) => store.baseline().clone(),
            VersionName::Attempt(number) if store.ledger().attempt(number)?.is_none() => {
                let hint = "give its number, or `best`";
                return Err(Mistake(no_such_attempt(number).hint(hint)));
            }
            VersionName::Attempt(number) => store.version(number)?,
        }))
    }

    fn read(&self, path: &str, name: VersionName) -> ToolResult {
        let stored = self.stored_version(name)?;
        let kernel = match &stored {
            None => &self.draft,
            Some(version) if self.harness.run.may_show(version) => &version.candidate,
            Some(_) => {
                let hidden = "this run is from scratch, so the baseline is not shown";
                return Err(Mistake(Error::input(hidden)));
            }
        };
        Ok(ToolReply::plain(text::clip(file(kernel, path)?, MAX_READ)))
    }

    pub fn write(&mut self, path: &str, content: String) -> ToolResult {
        let top = path.trim_start_matches("./").split('/').next();
        if top.is_some_and(|top| top.eq_ignore_ascii_case(PLAN)) {
            let mistake = Error::input(format!("{PLAN} is no file of the kernel's"));
            return Err(Mistake(mistake.hint("use the tool `plan`")));
        }
        self.draft.write(path, content).map_err(Mistake)?;
        Ok(ToolReply::plain("Done."))
    }

    fn edit(&mut self, path: &str, old: &str, new: &str) -> ToolResult {
        let source = file(&self.draft, path)?;
        match source.matches(old).count() {
            1 => self.write(path, source.replacen(old, new, 1)),
            times => Err(Mistake(Error::input(format!(
                "`old` occurs {} in the file, and must occur exactly once",
                text::count(times, "time")
            )))),
        }
    }

    async fn build(&self) -> ToolResult {
        let target = self.harness.run.task.target;
        Ok(
            match self.harness.evaluator.build(&self.launchable()).await? {
                Err(rejection) => verdict_reply::for_rejection(rejection, target),
                Ok(kernels) => ToolReply {
                    text: format!("It builds.{}", Resources::lines(&kernels)),
                    json: json!({ "built": true, "kernels": kernels }),
                    kind: ReplyKind::Data,
                },
            },
        )
    }

    async fn tune(&mut self) -> ToolResult {
        let run = &self.harness.run;
        let kernel = self.launchable();
        let space = Space::of(&kernel, &run.task, run.device().sm_count).map_err(Mistake)?;
        let Some(space) = space else {
            let hint = "declare one, as in `// hone: knob TILE = 32 in 16, 32, 64`";
            return Err(Mistake(Error::input("the kernel has no knobs").hint(hint)));
        };
        let (winner, text) = match self.replayed_tunings.pop_front() {
            Some(winner) => (winner, "The file now has the fastest setting.".into()),
            None => {
                let round = Some(self.round.number).filter(|number| *number != Round::NONE);
                let result =
                    tuning::sweep(self.harness, &kernel, &space, round, Gate::None).await?;
                run.store.add_tuning(self.round.number, result.winner())?;
                (result.winner().cloned(), result.to_string())
            }
        };
        if let Some(winner) = winner {
            self.draft = kernel.with_setting(&winner)?;
        }
        Ok(ToolReply::plain(text))
    }

    /// A run from scratch may profile the baseline, though it may not read it.
    async fn profile(
        &self,
        name: VersionName,
        counters: Option<bool>,
        workload: Option<String>,
    ) -> ToolResult {
        let Harness { run, evaluator, .. } = self.harness;
        let workload = workload.map(|number| run.task.numbered_workload(&number));
        let workload = workload.transpose().map_err(Mistake)?;
        let kernel = match self.stored_version(name)? {
            Some(version) => version.candidate,
            None => self.launchable(),
        };
        let counters = counters.unwrap_or(run.settings.wants_counters_of(&kernel));
        let options = ProfileOptions { counters, workload };
        Ok(match evaluator.profile(&kernel, options).await? {
            ProfileOutcome::Rejected(rejection) => {
                verdict_reply::for_rejection(rejection, run.task.target)
            }
            ProfileOutcome::Report(report) => ToolReply {
                text: report.to_string(),
                json: json!(report),
                kind: ReplyKind::Prose,
            },
        })
    }

    fn add_directions(&self, list: &str) -> ToolResult {
        let planner = &self.harness.planner;
        let mut plan = planner.plan()?;
        let directions = Direction::list(list);
        let given = text::count(directions.len(), "direction");
        plan.add_all(directions).map_err(Mistake)?;
        planner.revise("Add a proposer's directions", |stored| *stored = plan)?;
        // How many were new would differ in a replay, which finds them all there already.
        Ok(ToolReply::plain(format!(
            "The plan now has the {given} that you gave."
        )))
    }

    pub async fn submit(&mut self, submission: Submission) -> ToolResult {
        let harness = self.harness;
        let run = &harness.run;
        let round = self.round.number;
        self.set_handed_in(self.launchable());
        if let Some(earlier) = self.earlier_attempt(submission.is_probe)? {
            // When a round is replayed, the sweep's changes to the draft must come back too.
            if earlier.round == Some(round) {
                self.set_handed_in(run.store.version(earlier.attempt)?.candidate);
                if self.is_replaying && !earlier.is_pending() {
                    return Ok(verdict_reply::for_earlier_attempt(
                        harness, round, &earlier,
                    )?);
                }
            }
            return Ok(verdict_reply::for_duplicate(run, round, earlier)?);
        }
        let tally = self.tally()?;
        tally.check_room(submission.is_probe).map_err(Mistake)?;
        rules::check_kernel(run, &self.draft).map_err(Mistake)?;

        let prepared = self.prepare(&submission).await;
        // A model's round is replayed once the bundle is back. A person's kernel must be stored.
        let is_deferred = matches!(prepared, Err(ToolError::Halt(Halt::Deferred(_))));
        if is_deferred && self.round.proposer == Agent::Manual.proposer() {
            run.store.hold(Held {
                candidate: self.draft.clone(),
                hypothesis: submission.hypothesis,
                round,
                sources: submission.sources,
                copied: submission.copied,
            })?;
        }
        let prepared = prepared?;
        // Another round may have had the run's last attempt during the sweep.
        let tally = self.tally()?;
        tally.check_room(submission.is_probe).map_err(Mistake)?;
        let attempt = submit(harness, &prepared.proposal).await?.attempt;
        if self.wants_profiles && !self.tally()?.is_over() {
            harness.evaluator.profile_for_verdict(&attempt).await?;
        }
        let mut reply = verdict_reply::for_attempt(harness, round, &attempt)?;
        if let Some(changes) = prepared.knob_changes {
            reply.text += &format!(
                "\nBefore this verdict, the tuner changed your file: it set {changes}, which was fastest."
            );
        }
        Ok(reply)
    }

    /// An attempt with the draft's files, whose verdict answers this submission too.
    fn earlier_attempt(&self, is_probe: bool) -> Result<Option<Attempt>> {
        let same_files = self
            .harness
            .run
            .ledger()
            .attempts_of(&self.draft.digest())?;
        Ok(same_files.into_iter().find(|earlier| {
            let was_as_thorough = is_probe || !earlier.probe;
            let still_holds = earlier.promoted || !earlier.outdated;
            was_as_thorough && still_holds
        }))
    }

    /// Makes a pending attempt of a kernel whose sweep was deferred.
    pub async fn propose_held(&mut self, held: &Held) -> ToolResult<()> {
        let store = &self.harness.run.store;
        // The process may have been killed between proposing the kernel and releasing it.
        if store
            .ledger()
            .attempt_of(&held.candidate.digest())?
            .is_some()
        {
            return Ok(());
        }
        self.draft = held.candidate.clone();
        let submission = Submission {
            sources: held.sources.clone(),
            copied: held.copied.clone(),
            ..Submission::new(&held.hypothesis)
        };
        store.propose(&self.prepare(&submission).await?.proposal)?;
        Ok(())
    }

    /// A round builds on its own last correct attempt, and so inherits that one's sources.
    fn parent_of_draft(&self) -> Result<Version> {
        let run = &self.harness.run;
        let mut attempts = run.ledger().attempts_in(self.round.number)?.into_iter();
        match attempts.rfind(Attempt::is_sound) {
            Some(attempt) => run.store.version(attempt.attempt),
            None => Ok(self.parent.clone()),
        }
    }

    /// Credits the draft's sources, gives the round a direction if it has none, and sweeps the
    /// draft's knobs.
    async fn prepare(&mut self, submission: &Submission) -> ToolResult<Prepared> {
        let harness = self.harness;
        let plan = harness.planner.plan()?;
        // This comes first, since a direction that is assigned below did not lead to the draft.
        let mut prose = format!("{}\n", submission.hypothesis);
        if let Some(followed) = self
            .round
            .direction
            .as_ref()
            .and_then(|title| plan.find(title))
        {
            prose += &format!("{followed} {}", followed.why);
        }
        let parent = self.parent_of_draft()?;
        let researcher = &harness.researcher;
        let before = &parent.candidate;
        let ideas = credits::ideas_in(researcher, &self.draft, before, submission, &prose).await?;
        if self.round.direction.is_none() {
            let lineages = harness.planner.lineages()?;
            let next = lineages.next(&plan, harness.run.parallel());
            self.round.direction = next.map(|direction| direction.title.clone());
            harness.run.store.redirect(&self.round)?;
        }

        let mut hypothesis = submission.hypothesis.clone();
        if text::first_line(&hypothesis).is_empty() {
            hypothesis = "(no hypothesis given)".into();
        }
        let round = Some(self.round.number);
        let mut proposal = Proposal {
            parent: Some(parent.commit),
            is_probe: submission.is_probe,
            ideas,
            ..Proposal::new(self.draft.clone(), hypothesis, &self.round.proposer, round)
        };
        let knob_changes = if submission.is_probe {
            None
        } else {
            tuning::sweep_proposal(harness, &mut proposal).await?
        };
        self.set_handed_in(proposal.candidate.clone());
        Ok(Prepared {
            proposal,
            knob_changes,
        })
    }
}

fn file<'k>(kernel: &'k Candidate, path: &str) -> ToolResult<&'k str> {
    let path = path.trim_start_matches("./");
    match kernel.files.get(path) {
        Some(source) => Ok(source),
        None => Err(Mistake(text::unknown("file", path, kernel.files.keys()))),
    }
}

//! One round's work on a kernel, whoever does it. The files are a copy in memory, so no path that a
//! proposer gives can reach a disk.

use std::collections::VecDeque;

use hone_core::knobs::Setting;
use hone_core::verdict::{Rejection, Verdict};
use hone_core::{Candidate, Error, Result, text};
use hone_ledger::{Attempt, Held, PLAN, Proposal, Round, Version};
use serde_json::{Value, json};

use crate::plan::Direction;
use crate::research::provenance::Credits;
use crate::tools::{Input, Said, TOOLS};
use crate::{Agent, Session, tuner};

/// A first try and its repairs.
const MAX_ATTEMPTS: usize = 4;
const MAX_PROBES: usize = 6;
const MAX_READ: usize = 200_000;

/// Why a tool did nothing.
pub enum Refusal {
    /// The proposer can mend it.
    Mistake(Error),
    /// The machine or the task is at fault, and the run cannot go on.
    Fault(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

use Refusal::Mistake;

pub struct Workbench<'s, 'a> {
    pub session: &'s Session<'a>,
    /// Its number is 0 between rounds, where nothing is handed in.
    pub round: Round,
    pub draft: Candidate,
    /// What the tuner chose before the round was cut off. Going through it again must lead to the
    /// same kernels.
    pub tunings: VecDeque<Option<Setting>>,
    parent: Version,
    /// As it was last handed in, or the parent before that.
    handed_in: Candidate,
}

impl<'s, 'a> Workbench<'s, 'a> {
    pub fn new(session: &'s Session<'a>, round: Round) -> Result<Self> {
        let parent = session.parent(round.parent)?;
        Ok(Self {
            session,
            round,
            tunings: VecDeque::new(),
            draft: parent.candidate.clone(),
            handed_in: parent.candidate.clone(),
            parent,
        })
    }

    pub fn has_edits(&self) -> bool {
        self.draft != self.handed_in
    }

    fn attempts(&self, probes: bool) -> Result<Vec<Attempt>> {
        let mut attempts = self.session.run.ledger().attempts_in(self.round.number)?;
        attempts.retain(|attempt| attempt.probe == probes);
        Ok(attempts)
    }

    pub fn attempt_count(&self) -> Result<usize> {
        Ok(self.attempts(false)?.len())
    }

    pub fn is_over(&self) -> Result<bool> {
        let attempts = self.attempts(false)?;
        Ok(attempts.len() >= MAX_ATTEMPTS || attempts.iter().any(Attempt::is_sound))
    }

    pub async fn call(&mut self, tool: &str, input: &Value) -> Result<Said, Refusal> {
        let (input, session) = (Input(input), self.session);
        let given = |name| input.text(name).map_err(Mistake);
        match tool {
            "read_file" => Ok(Said::plain(text::clip(
                file(&self.version(input, false)?, given("path")?)?,
                MAX_READ,
            ))),
            "write_file" => self.write(given("path")?, given("content")?.to_owned()),
            "edit_file" => {
                let (source, old) = (file(&self.draft, given("path")?)?, given("old")?);
                match source.matches(old).count() {
                    1 => self.write(given("path")?, source.replacen(old, given("new")?, 1)),
                    times => Err(Mistake(Error::input(format!(
                        "`old` stands {} in the file, and must stand once",
                        text::count(times, "time")
                    )))),
                }
            }
            "build" => Ok(session
                .build(&self.launchable())
                .await?
                .map_or_else(rejected, |()| Said {
                    text: "It builds.".into(),
                    json: json!({ "built": true }),
                })),
            "check" => Ok(said_of(&session.check(&self.launchable()).await?)),
            "tune" => self.tune().await,
            "profile" => {
                let counters = input.0["counters"]
                    .as_bool()
                    .unwrap_or(session.settings.counters);
                let workload = input
                    .optional("workload")
                    .map(|number| session.task.numbered_workload(&number));
                let workload = workload.transpose().map_err(Mistake)?;
                let examined = session
                    .examine(&self.version(input, true)?, counters, workload)
                    .await?;
                Ok(examined.map_or_else(rejected, |found| Said {
                    text: found.to_string(),
                    json: json!(found),
                }))
            }
            "plan" => {
                let directions = Direction::list(given("directions")?);
                let added = session.revise_plan("Add a proposer's directions", |plan| {
                    plan.add_all(directions)
                })?;
                Ok(Said::plain(format!(
                    "The plan has {} more.",
                    text::count(added.map_err(Mistake)?, "direction")
                )))
            }
            "search" | "read_source" => session.look_up(tool, input.0).await?.map_err(Mistake),
            "probe" | "submit" => {
                let [sources, copied] =
                    ["sources", "copied"].map(|name| input.optional(name).unwrap_or_default());
                self.propose(
                    given("hypothesis")?,
                    tool == "probe",
                    Credits {
                        sources,
                        copied,
                        ..Credits::default()
                    },
                )
                .await
            }
            other => Err(Mistake(text::unknown(
                "tool",
                other,
                TOOLS.iter().map(|tool| tool.name),
            ))),
        }
    }

    pub fn write(&mut self, path: &str, content: String) -> Result<Said, Refusal> {
        if path
            .trim_start_matches("./")
            .split('/')
            .next()
            .is_some_and(|first| first.eq_ignore_ascii_case(PLAN))
        {
            return Err(Mistake(
                Error::input(format!("{PLAN} is no file of the kernel's"))
                    .hint("use the tool `plan`"),
            ));
        }
        self.draft.write(path, content).map_err(Mistake)?;
        Ok(Said::plain("Done."))
    }

    fn launchable(&self) -> Candidate {
        self.draft.clone().inheriting_launch(&self.handed_in)
    }

    /// The attempt that `input` names, or else the draft. The baseline of a run from scratch may
    /// only be profiled.
    fn version(&self, input: Input, is_profiled: bool) -> Result<Candidate, Refusal> {
        let run = &self.session.run;
        let version = match input.optional("attempt").as_deref() {
            None => {
                return Ok(if is_profiled {
                    self.launchable()
                } else {
                    self.draft.clone()
                });
            }
            Some("best") => run.best()?,
            Some("0") => run.baseline().clone(),
            Some(number) => match number
                .parse()
                .ok()
                .map(|number| run.ledger().attempt(number))
                .transpose()?
                .flatten()
            {
                Some(attempt) => run.version(attempt.attempt)?,
                None => {
                    return Err(Mistake(
                        Error::input(format!("there is no attempt {}", text::clip(number, 20)))
                            .hint("give its number, or `best`"),
                    ));
                }
            },
        };
        let hidden = || {
            Mistake(Error::input(
                "this run is from scratch, so the baseline is not shown",
            ))
        };
        (is_profiled || self.session.shows(&version))
            .then_some(version.candidate)
            .ok_or_else(hidden)
    }

    async fn tune(&mut self) -> Result<Said, Refusal> {
        let kernel = self.launchable();
        let no_knobs = || {
            Mistake(
                Error::input("the kernel has no knobs")
                    .hint("declare one, as in `// hone: knob TILE = 32 in 16, 32, 64`"),
            )
        };
        let space = tuner::Space::of(
            &kernel,
            &self.session.task,
            self.session.environment.device.sm_count,
        )
        .map_err(Mistake)?;
        let (space, round) = (
            space.ok_or_else(no_knobs)?,
            Some(self.round.number).filter(|number| *number != Round::NONE),
        );
        let (winner, said) = match self.tunings.pop_front() {
            Some(winner) => (winner, "The file now has the fastest setting.".into()),
            None => {
                let search = tuner::search(self.session, &kernel, &space, round, false).await?;
                self.session
                    .run
                    .add_tuning(self.round.number, search.winner())?;
                (search.winner().cloned(), search.to_string())
            }
        };
        if let Some(winner) = winner {
            self.draft = kernel.with_setting(&winner)?;
        }
        Ok(Said::plain(said))
    }

    pub async fn hand_in(&mut self, hypothesis: &str) -> Result<Said, Refusal> {
        self.propose(hypothesis, false, Credits::default()).await
    }

    async fn propose(
        &mut self,
        hypothesis: &str,
        is_probe: bool,
        credits: Credits,
    ) -> Result<Said, Refusal> {
        let session = self.session;
        self.draft = self.launchable();
        self.handed_in = self.draft.clone();
        if let Some(earlier) = session
            .run
            .ledger()
            .attempts_of(&self.draft.digest())?
            .into_iter()
            .find(|earlier| (is_probe || !earlier.probe) && (earlier.promoted || !earlier.outdated))
        {
            // If the round is being gone through again, the tuner's changes must come back too.
            if earlier.round == Some(self.round.number) {
                self.draft = session.run.version(earlier.attempt)?.candidate;
                self.handed_in = self.draft.clone();
            }
            return self.duplicate(&earlier);
        }
        self.admit(is_probe)?;
        let held = Held {
            candidate: self.draft.clone(),
            hypothesis: hypothesis.into(),
            round: self.round.number,
            sources: credits.sources.clone(),
            copied: credits.copied.clone(),
        };
        let prepared = self.prepare(hypothesis, is_probe, credits).await;
        // A model's round is gone through again after the trip. A person's kernel must be
        // remembered.
        if matches!(&prepared, Err(Refusal::Fault(error)) if error.is_waiting())
            && self.round.proposer == Agent::Manual.proposer()
        {
            session.run.hold(held)?;
        }
        let (proposal, swept) = prepared?;
        let settled = session.submit(&proposal).await?;
        let mut said = self.report(settled.attempt.attempt)?;
        said.text
            .extend(swept.map(|changes| format!("\nThe tuner first set {changes}.")));
        Ok(said)
    }

    /// Makes a pending attempt of a kernel whose sweep had to wait.
    pub async fn take_up(&mut self, held: &Held) -> Result<(), Refusal> {
        // A kill may have come just after this was done.
        if self
            .session
            .run
            .ledger()
            .attempt_of(&held.candidate.digest())?
            .is_none()
        {
            self.draft = held.candidate.clone();
            let credits = Credits {
                sources: held.sources.clone(),
                copied: held.copied.clone(),
                ..Credits::default()
            };
            let (proposal, _) = self.prepare(&held.hypothesis, false, credits).await?;
            self.session.run.propose(&proposal)?;
        }
        Ok(())
    }

    /// The draft with its sources and its knobs swept, and what the sweep changed.
    async fn prepare(
        &mut self,
        hypothesis: &str,
        is_probe: bool,
        credits: Credits,
    ) -> Result<(Proposal, Option<String>), Refusal> {
        let session = self.session;
        let plan = session.plan()?;
        // A direction that was only assigned just now did not lead to this.
        let followed = plan
            .directions
            .iter()
            .find(|direction| Some(&direction.title) == self.round.direction.as_ref());
        let words = format!(
            "{hypothesis}\n{}",
            followed
                .map(|direction| format!("{direction} {}", direction.why))
                .unwrap_or_default()
        );
        let ideas = session
            .ideas_in(
                &self.draft,
                &self.parent.candidate,
                &Credits { words, ..credits },
            )
            .await?
            .map_err(Mistake)?;
        if self.round.direction.is_none() {
            self.round.direction = session
                .lineages()?
                .next(&plan, session.parallel())
                .map(|direction| direction.title.clone());
            session.run.redirect(&self.round)?;
        }
        let hypothesis = if text::first_line(hypothesis).is_empty() {
            "(no hypothesis given)"
        } else {
            hypothesis
        };
        let mut proposal = Proposal {
            parent: Some(self.parent.commit.clone()),
            is_probe,
            ideas,
            ..Proposal::new(
                self.draft.clone(),
                hypothesis.into(),
                &self.round.proposer,
                Some(self.round.number),
            )
        };
        let swept = if is_probe {
            None
        } else {
            tuner::sweep(session, &mut proposal).await?
        };
        (self.draft, self.handed_in) = (proposal.candidate.clone(), proposal.candidate.clone());
        Ok((proposal, swept))
    }

    /// The verdict of one of this round's attempts, which has one.
    pub fn report(&self, number: u32) -> Result<Said> {
        let ledger = self.session.run.ledger();
        let judgement = ledger
            .judgements(number)?
            .into_iter()
            .rfind(|judgement| judgement.decides());
        let missing = || Error::machine(format!("attempt {number} has no verdict"));
        let (attempt, judgement) = ledger.attempt(number)?.zip(judgement).ok_or_else(missing)?;
        // The row's reason also tells of a race against the baseline.
        let reason = attempt.reason.clone().unwrap_or_default();
        self.with_attempt(said_because(&judgement.verdict, &reason), &attempt)
    }

    fn admit(&self, is_probe: bool) -> Result<(), Refusal> {
        let (session, language) = (self.session, self.session.settings.language);
        let mistake = if self.is_over()? {
            Error::input("this round is over").hint("stop here: the next one begins afresh")
        } else if is_probe && self.attempts(true)?.len() >= MAX_PROBES {
            Error::input("this round has had its probes").hint("submit a whole kernel")
        } else if self.draft == session.task.baseline || self.draft.source().trim().is_empty() {
            Error::input("nothing has been changed")
                .hint(format!("edit `{}` first", self.draft.main))
        } else if let Some(language) = language.filter(|_| !session.settings.admits(&self.draft)) {
            Error::input(format!(
                "this run's kernels are written in {}, and that one is not",
                language.title()
            ))
            .hint("write it anew")
        } else {
            return Ok(());
        };
        Err(Mistake(mistake))
    }

    /// It costs no time on the device, and is no new attempt.
    fn duplicate(&self, earlier: &Attempt) -> Result<Said, Refusal> {
        let Attempt {
            attempt,
            verdict,
            reason,
            speed,
            speedup,
            interval,
            ..
        } = earlier;
        let text = format!(
            "Change something: these files are the same as attempt {attempt}.\nVerdict: \
             {verdict}\n{}",
            reason.as_deref().unwrap_or_default()
        );
        let json = json!({ "verdict": verdict, "reason": reason, "speed": speed, "speedup": speedup, "interval": interval, "duplicate": true });
        self.with_attempt(
            Said { text, json },
            &Attempt {
                promoted: false,
                ..earlier.clone()
            },
        )
        .map_err(Refusal::Fault)
    }

    fn with_attempt(&self, Said { mut text, mut json }: Said, attempt: &Attempt) -> Result<Said> {
        let is_over = self.is_over()?;
        text.extend(
            attempt.objection.as_ref().map(|objection| {
                format!("\nIt is not kept, since the reviewer objects: {objection}")
            }),
        );
        text.extend(attempt.promoted.then_some("\nIt is the new best."));
        text.extend(is_over.then_some("\nThe round is over."));
        let more = [
            ("attempt", json!(attempt.attempt)),
            ("commit", json!(attempt.commit)),
            ("promoted", json!(attempt.promoted)),
            ("objection", json!(attempt.objection)),
            ("round", json!(self.round.number)),
            ("round_over", json!(is_over)),
        ];
        more.into_iter()
            .for_each(|(name, value)| json[name] = value);
        Ok(Said { text, json })
    }
}

fn file<'k>(kernel: &'k Candidate, path: &str) -> Result<&'k str, Refusal> {
    let path = path.trim_start_matches("./");
    kernel
        .files
        .get(path)
        .map(String::as_str)
        .ok_or_else(|| Mistake(text::unknown("file", path, kernel.files.keys())))
}

fn rejected(Rejection { failure, reason }: Rejection) -> Said {
    Said {
        text: format!("Verdict: {failure}\n{reason}"),
        json: json!({ "verdict": failure, "reason": reason }),
    }
}

fn said_of(verdict: &Verdict) -> Said {
    said_because(verdict, &verdict.reason())
}

fn said_because(verdict: &Verdict, reason: &str) -> Said {
    const MAX_WORKLOADS: usize = 16;
    let workloads = verdict.race().map_or(&[][..], |race| &race.workloads);
    let times = workloads.iter().take(MAX_WORKLOADS).map(|raced| {
        let [now, before] = [raced.candidate_seconds, raced.best_seconds].map(text::duration);
        format!(
            "\n- {}: {now}, where the best takes {before}",
            raced.race.name
        )
    });
    let each = workloads.iter().map(|raced| {
        json!({ "name": raced.race.name, "speed": raced.ratio.speed, "speedup": raced.ratio.speedup, "candidate_seconds": raced.candidate_seconds, "best_seconds": raced.best_seconds })
    });
    let word = verdict.word();
    let ratio = verdict.ratio();
    let advice = verdict
        .evidence
        .generality
        .iter()
        .filter_map(|it| Some(format!("\nNote: {}", it.advice()?)));
    Said {
        text: format!(
            "Verdict: {word}\n{reason}{}",
            String::from_iter(times.chain(advice))
        ),
        json: json!({
            "verdict": word,
            "reason": reason,
            "speed": verdict.speed(),
            "speedup": ratio.map(|ratio| ratio.speedup),
            "interval": ratio.map(|ratio| ratio.interval),
            "workloads": Value::from_iter(each),
            "unchecked": verdict.evidence.unchecked,
            "notes": verdict.evidence.notes,
            "seed": verdict.seed,
        }),
    }
}

//! The loop a step at a time, for whoever calls `hone next` and `hone submit`, or their like over
//! MCP. The kernel is in the run's own folder, and all else is in the ledger, so each step may be a
//! process of its own.

use std::time::SystemTime;

use hone_core::{Error, Result, text};
use hone_ledger::{Home, Ledger, Round};
use hone_remote::bundle;
use serde_json::{Value, json};

use super::{brief_for, folder, given_kernel, work_in};
use crate::research::{self, Reader};
use crate::tools::{Input, Said};
use crate::workbench::Workbench;
use crate::{Agent, Budget, Ended, Ending, Session, Settings, Watcher, ending, first_plan};

const KEPT_EDITS: &str =
    "\nThe folder holds edits that were never handed in, and they are left as they are.";

pub struct StepApi<'a> {
    session: Session<'a>,
    /// The run's own, if it was begun for this.
    budget: Budget,
}

impl<'a> StepApi<'a> {
    pub async fn open(
        home: &Home,
        ledger: Ledger,
        settings: Settings,
        watcher: Watcher<'a>,
    ) -> Result<Self> {
        let budget = if matches!(settings.agent, Agent::Manual) {
            settings.budget
        } else {
            Budget::default()
        };
        let step_api = Self {
            session: Session::resume(home, ledger, settings, watcher).await?,
            budget,
        };
        // Its last verdict may have come in only now.
        if let Some(round) = step_api.open_round()?
            && Workbench::new(&step_api.session, round.clone())?.is_over()?
        {
            step_api.session.run.close_round(round.number)?;
        }
        Ok(step_api)
    }

    pub fn run(&self) -> &str {
        self.session.run.id()
    }

    /// `next`, `finish`, or one of a round's tools. Any verdicts that have come in since the last
    /// call go before its answer.
    pub async fn call(&self, tool: &str, input: &Value) -> Result<Said> {
        self.session.run.ledger().check_task()?;
        let repeated = if matches!(tool, "submit" | "probe") {
            self.repeated(tool, input).transpose()
        } else {
            None
        };
        let answer = match repeated {
            Some(answer) => answer,
            None => self.answer(tool, input).await,
        };
        let mut arrivals = self.session.take_arrivals()?;
        let mut said = match answer {
            Ok(said) => said,
            Err(error) => {
                arrivals
                    .iter()
                    .for_each(|arrival| self.session.note(arrival.text.clone()));
                return Err(error);
            }
        };
        if said.json["promoted"] == true {
            let has_edits = !self
                .session
                .check_out(&self.session.run.best()?.candidate)?;
            said.json["kept_edits"] = json!(has_edits);
            said.text.extend(has_edits.then_some(KEPT_EDITS));
        }
        arrivals.retain(|arrival| arrival.json["attempt"] != said.json["attempt"]);
        if !arrivals.is_empty() {
            said.text = format!(
                "{}\n\n{}",
                text::join(arrivals.iter().map(|it| &it.text), "\n\n"),
                said.text
            );
            said.json["verdicts"] = arrivals.into_iter().map(|arrival| arrival.json).collect();
        }
        Ok(said)
    }

    /// The verdict, if this submission only asks again for one that was cut off or had to wait.
    fn repeated(&self, tool: &str, input: &Value) -> Result<Option<Said>> {
        let session = &self.session;
        let ledger = session.run.ledger();
        let mut awaited = ledger.pending_attempts()?;
        for number in session.arrivals.borrow().iter() {
            awaited.extend(ledger.attempt(*number)?);
        }
        // Another command may have settled it.
        if session.settings.placement.is_bundle() {
            awaited.extend(ledger.latest_attempts(1)?);
        }
        let given = given_kernel(input)?;
        for attempt in awaited
            .into_iter()
            .filter(|attempt| attempt.probe == (tool == "probe") && !attempt.outdated)
        {
            let Some(round) = attempt
                .round
                .map(|round| ledger.round(round))
                .transpose()?
                .flatten()
            else {
                continue;
            };
            let parent = session.parent(round.parent)?.candidate;
            let Some(kernel) = given
                .clone()
                .or_else(|| folder::read(session.run.folder(), &parent).ok())
            else {
                continue;
            };
            let twins = ledger.attempts_of(&kernel.inheriting_launch(&parent).digest())?;
            if twins.iter().all(|twin| twin.attempt != attempt.attempt) {
                continue;
            }
            if attempt.is_pending() {
                return Err(bundle::waiting());
            }
            return Workbench::new(session, round)?
                .report(attempt.attempt)
                .map(Some);
        }
        Ok(None)
    }

    async fn answer(&self, tool: &str, input: &Value) -> Result<Said> {
        let session = &self.session;
        match tool {
            "next" => self.next(Input(input)).await,
            "finish" => self.finished().await,
            _ => {
                let round = match (tool, self.open_round()?) {
                    (_, Some(round)) => round,
                    ("submit" | "probe", None) => match self.research(false).await? {
                        Some(left) => {
                            return Err(Error::input(left.text).hint(format!(
                                "`hone next {}` hands them over; your edits are kept",
                                self.run()
                            )));
                        }
                        None => self.begin_round(None).await?,
                    },
                    (_, None) => Round {
                        number: Round::NONE,
                        proposer: Agent::Manual.proposer(),
                        direction: None,
                        parent: session.leader()?.attempt,
                    },
                };
                let mut bench = Workbench::new(session, round)?;
                let said = work_in(session.run.folder(), &mut bench, tool, input).await?;
                if bench.is_over()? {
                    session.run.close_round(bench.round.number)?;
                    research::lessons::write(session)?;
                }
                said
            }
        }
    }

    /// Measures the best against the baseline, and ends the run.
    pub async fn finish(&self) -> Result<Ended> {
        self.open_round()?
            .iter()
            .try_for_each(|round| self.session.run.close_round(round.number))?;
        ending::end(
            &self.session,
            Ok(self.ending()?.unwrap_or(Ending::Finished)),
        )
        .await
    }

    async fn finished(&self) -> Result<Said> {
        let summary = self.finish().await?.into_result()?;
        let verdicts = String::from_iter(
            summary
                .verdicts
                .iter()
                .map(|verdict| format!("{}\n\n", verdict.text)),
        );
        if summary.record.stopped == Some(Ending::Waiting) {
            let waiting = bundle::waiting();
            return Err(Error {
                message: verdicts + &waiting.message,
                ..waiting
            });
        }
        let ratio = summary
            .best
            .as_ref()
            .and_then(|best| best.over_baseline)
            .filter(|_| summary.confirmed);
        let result = ratio.map_or(
            "Nothing was confirmed faster than the baseline.".into(),
            |ratio| format!("The best is {ratio} over the baseline."),
        );
        Ok(Said {
            text: format!(
                "{verdicts}The run is over ({}). {result}",
                summary.record.stopped.unwrap_or(Ending::Finished)
            ),
            json: json!(summary),
        })
    }

    fn open_round(&self) -> Result<Option<Round>> {
        Ok(self
            .session
            .run
            .ledger()
            .open_rounds()?
            .into_iter()
            .find(|round| round.proposer == Agent::Manual.proposer()))
    }

    /// A cap that has been reached. Time counts from the run's start.
    fn ending(&self) -> Result<Option<Ending>> {
        let ledger = self.session.run.ledger();
        let started = humantime::parse_rfc3339(&ledger.record()?.started_at)
            .unwrap_or_else(|_| SystemTime::now());
        let is_late = self
            .budget
            .time
            .is_some_and(|time| started.elapsed().is_ok_and(|elapsed| elapsed >= time));
        let rounds = ledger.closed_rounds()?;
        Ok(self
            .budget
            .rounds
            .filter(|most| rounds >= *most)
            .map(|_| Ending::Rounds)
            .or(is_late.then_some(Ending::Time)))
    }

    /// What is still to be read before a round may begin. It is handed over only to one who
    /// `is_reading`.
    async fn research(&self, is_reading: bool) -> Result<Option<Said>> {
        let session = &self.session;
        if self.ending()?.is_some() || !session.is_research_due()? {
            return Ok(None);
        }
        // What a reader cannot afford is left to the caller.
        match &session.reader {
            Some(client)
                if research::research(session, &Reader::Model(client))
                    .await?
                    .is_none() =>
            {
                Ok(None)
            }
            _ => research::deliver(session, is_reading).await,
        }
    }

    async fn begin_round(&self, parent: Option<u32>) -> Result<Round> {
        let session = &self.session;
        if let Some(ending) = self.ending()? {
            let hint = format!(
                "`hone finish {0}` measures the result; `hone resume {0}` takes new caps",
                self.run()
            );
            return Err(Error::input(format!("the run has had its {ending}")).hint(hint));
        }
        ending::measure_again(session).await?;
        first_plan::ensure_plan(session).await?;
        if session.run.ledger().record()?.stopped == Some(Ending::Finished) {
            session.note("this run had finished, and is open again; `hone finish` ends it");
        }
        session.run.end(Ending::Manual)?;
        let round = session.run.open_round(
            &Agent::Manual.proposer(),
            session.direction()?,
            parent.or(session.leader()?.attempt),
        )?;
        session.announce(&round, self.budget.rounds)?;
        Ok(round)
    }

    async fn next(&self, input: Input<'_>) -> Result<Said> {
        let (session, ledger) = (&self.session, self.session.run.ledger());
        let from = input.optional("from").map(|number| {
            let unknown = || {
                Error::input(format!("there is no attempt {number}"))
                    .hint("`hone ledger attempts` lists them")
            };
            ledger
                .attempt(number.parse().map_err(|_| unknown())?)?
                .map(|attempt| attempt.attempt)
                .ok_or_else(unknown)
        });
        let from = from.transpose()?;
        // A faulty plan is refused before anything has changed.
        session.plan()?;
        // A round that has had attempts is given up by asking for the next.
        let mut open = self.open_round()?;
        if let Some(round) = open.take_if(|round| session.has_submissions(round.number) == Ok(true))
        {
            session.run.close_round(round.number)?;
        }
        if open.is_none() && self.ending()?.is_some() {
            return self.finished().await;
        }
        if open.is_none()
            && let Some(sources) = self.research(true).await?
        {
            return Ok(sources);
        }
        let round = match open {
            Some(round) => Round {
                parent: from.or(round.parent),
                ..round
            },
            None => self.begin_round(from).await?,
        };
        session.run.redirect(&round)?;

        let has_edits = !session.check_out(&session.parent(round.parent)?.candidate)?;
        let mut said = brief_for(session, &round, session.run.folder(), input).await?;
        said.json["kept_edits"] = json!(has_edits);
        said.text.extend(has_edits.then_some(KEPT_EDITS));
        if let waiting @ 1.. = session.kernels_waiting()? {
            said.text += &format!(
                "\nStill without a verdict: {}.",
                text::count(waiting, "kernel")
            );
        }
        Ok(said)
    }
}

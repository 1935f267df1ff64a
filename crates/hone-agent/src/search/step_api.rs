//! The loop a step at a time, for `hone next`, `hone submit` and MCP. The kernel is in the run's
//! folder and all else is in the ledger, so each step may be a process of its own.

use hone_core::{Candidate, Error, Result, text};
use hone_ledger::{Attempt, Ending, Home, Ledger, Round, Source};
use serde_json::json;

use super::final_race::remeasure;
use super::finish::{Ended, finish};
use super::next_step::{NextStep, next_step};
use super::reading::{self, Reader};
use super::run_state;
use super::start::ensure_plan;
use crate::event::Watcher;
use crate::halt::{Deferral, Halt};
use crate::harness::Harness;
use crate::research::lessons;
use crate::round::rules::RoundTally;
use crate::round::workbench::Workbench;
use crate::round::{folder, in_folder, late_verdicts, verdict_reply};
use crate::settings::{Agent, Settings};
use crate::tools::reply::{ReplyKind, ToolError, ToolReply};
use crate::tools::request::{Step, ToolRequest, Via, no_such_attempt};

const KEPT_EDITS: &str =
    "\nThe folder holds edits that were never handed in, and they are left as they are.";
const IN_BUNDLES: &str = "\nThis run's jobs are carried to the device in bundles. A submission exits \
    with status 4 and no verdict. It is kept, so you may edit the files and submit other versions for \
    the same trip. Once the bundle is back, `next` gives their verdicts. Checking or profiling your \
    edits takes such a trip too. Building them does not, if the compiler is installed here.";

pub struct StepApi {
    harness: Harness,
}

/// Where the loop stands, once hone has done all that it can do without the caller.
enum CallersTurn {
    BeginRound,
    Read(Vec<Source>),
    End(Ending),
}

impl StepApi {
    pub async fn open(
        home: &Home,
        ledger: Ledger,
        settings: Settings,
        watcher: Watcher,
    ) -> Result<Self, Halt> {
        let harness = Harness::reopen(home, ledger, settings, watcher).await?;
        late_verdicts::catch_up(&harness).await?;
        let api = Self { harness };
        // The open round's last verdict may have come in only now.
        if let Some(round) = api.open_round()? {
            api.close_if_over(round.number)?;
        }
        Ok(api)
    }

    pub fn run_id(&self) -> &str {
        self.harness.run.store.id()
    }

    /// Any verdicts that have come in since the last call go before the step's own reply.
    pub async fn call(&self, step: Step) -> Result<ToolReply, Halt> {
        let run = &self.harness.run;
        run.ledger().check_task()?;
        let answer = match step {
            Step::Next { from, via } => self.next(from, via).await,
            Step::Tool {
                request: request @ ToolRequest::Submit(_),
                kernel,
            } => self.submit(request, kernel).await,
            Step::Tool { request, kernel } => self.tool(request, kernel).await,
            Step::Finish => self.finish_and_reply().await,
        };
        let mut late = late_verdicts::take(&self.harness)?;
        if answer.is_err() {
            for verdict in &late {
                run.note(&verdict.text);
            }
        }
        let mut reply = answer?;
        if reply.is_promotion() {
            let is_checked_out = folder::check_out(run, &run.store.best()?.candidate)?;
            note_kept_edits(&mut reply, !is_checked_out);
        }
        late.retain(|verdict| verdict.attempt() != reply.attempt());
        if !late.is_empty() {
            reply.text = paragraphs(&late) + &reply.text;
            reply.json["verdicts"] = late.into_iter().map(|verdict| verdict.json).collect();
        }
        Ok(reply)
    }

    /// Measures the best against the baseline, and ends the run.
    pub async fn finish(&self) -> Result<Ended> {
        if let Some(round) = self.open_round()? {
            self.harness.run.store.close_round(round.number)?;
        }
        let ending = run_state::by_hand(&self.harness)?.ending();
        finish(&self.harness, Ok(ending.unwrap_or(Ending::Finished))).await
    }

    /// Takes the loop's steps that need nothing from the caller.
    async fn advance(&self) -> Result<CallersTurn, Halt> {
        let harness = &self.harness;
        loop {
            match next_step(&run_state::by_hand(harness)?) {
                NextStep::End(ending) => return Ok(CallersTurn::End(ending)),
                NextStep::Remeasure => remeasure(harness).await?,
                NextStep::Research => {
                    let unread = self.research().await?;
                    if !unread.is_empty() {
                        return Ok(CallersTurn::Read(unread));
                    }
                }
                // No round is open here, so there is none to resume or to wait for.
                NextStep::BeginRound | NextStep::ResumeRound | NextStep::Wait => {
                    return Ok(CallersTurn::BeginRound);
                }
            }
        }
    }

    /// Returns the sources that are left to the caller: all of them, or those that the run's reader
    /// could not afford.
    async fn research(&self) -> Result<Vec<Source>> {
        if let Some(client) = &self.harness.reader {
            let cut_short = reading::research(&self.harness, Reader::Model(client)).await?;
            if cut_short.is_none() {
                return Ok(Vec::new());
            }
        }
        reading::left_for_caller(&self.harness).await
    }

    async fn next(&self, from: Option<u32>, via: Via) -> Result<ToolReply, Halt> {
        let harness = &self.harness;
        let run = &harness.run;
        // A wrong attempt or a faulty plan is refused before anything has changed.
        if let Some(number) = from
            && run.ledger().attempt(number)?.is_none()
        {
            return Err(no_such_attempt(number).into());
        }
        harness.planner.plan()?;
        if let Some(mut round) = self.open_round()? {
            if !late_verdicts::has_submissions(run, round.number)? {
                round.parent = from.or(round.parent);
                run.store.redirect(&round)?;
                return Ok(self.brief(&round, via).await?);
            }
            if from.is_none() && self.has_untold_verdict(&round)? {
                return self.going_on(&round, via).await;
            }
            // Asking for the next round gives up one that has had attempts.
            run.store.close_round(round.number)?;
            lessons::write(&harness.researcher)?;
        }
        loop {
            match self.advance().await? {
                CallersTurn::End(_) => return self.finish_and_reply().await,
                CallersTurn::BeginRound => {
                    let round = self.begin_round(from).await?;
                    return Ok(self.brief(&round, via).await?);
                }
                CallersTurn::Read(sources) => {
                    if let Some(reply) = reading::hand_over(harness, &sources).await? {
                        return Ok(reply);
                    }
                }
            }
        }
    }

    /// Whether a bundle has just brought the verdict of the round's last submission.
    fn has_untold_verdict(&self, round: &Round) -> Result<bool> {
        let run = &self.harness.run;
        let last = run.ledger().attempts_in(round.number)?.pop();
        let untold = self.harness.settled_late.borrow();
        let is_untold = last.is_some_and(|last| untold.contains(&last.attempt));
        Ok(is_untold && run.settings.placement.is_bundle())
    }

    /// Whoever has only now heard a verdict cannot have meant to give its round up. The folder gets
    /// the kernel as it was judged, with any knobs that the sweep has set.
    async fn going_on(&self, round: &Round, via: Via) -> Result<ToolReply, Halt> {
        let run = &self.harness.run;
        let mut reply = in_folder::brief(&self.harness, round, run.store.folder(), via).await?;
        reply.text = format!(
            "Go on from the files in {}, or call `next` once more to give this round up and begin \
             another from the best kernel, with a new brief.",
            run.store.folder().display()
        );
        if let Some(last) = run.ledger().attempts_in(round.number)?.pop() {
            let kernel = run.store.version(last.attempt)?.candidate;
            note_kept_edits(&mut reply, !folder::check_out(run, &kernel)?);
            reply.json["file"] = json!(run.store.folder().join(kernel.main));
        }
        Ok(reply)
    }

    /// Puts the round's kernel in the run's folder, and returns its brief.
    async fn brief(&self, round: &Round, via: Via) -> Result<ToolReply> {
        let run = &self.harness.run;
        let is_checked_out = folder::check_out(run, &run.parent(round.parent)?.candidate)?;
        let mut reply = in_folder::brief(&self.harness, round, run.store.folder(), via).await?;
        note_kept_edits(&mut reply, !is_checked_out);
        if run.settings.placement.is_bundle() {
            reply.text += IN_BUNDLES;
        }
        reply.text += &late_verdicts::waiting_line(run)?;
        Ok(reply)
    }

    async fn begin_round(&self, parent: Option<u32>) -> Result<Round, Halt> {
        let harness = &self.harness;
        let run = &harness.run;
        // An earlier command may have seen the device change, and stopped before it had raced the
        // best again.
        remeasure(harness).await?;
        ensure_plan(harness).await?;
        if run.ledger().record()?.stopped == Some(Ending::Finished) {
            run.note("this run had finished, and is open again; `hone finish` ends it");
        }
        run.store.end(Ending::Manual)?;
        let direction = harness.planner.next_direction()?;
        let parent = parent.or(run.leader()?.attempt);
        let proposer = Agent::Manual.proposer();
        let round = run.store.open_round(&proposer, direction, parent)?;
        run_state::announce(harness, &round, run_state::caps_by_hand(run).rounds)?;
        Ok(round)
    }

    /// Whoever submits again before a trip must be able to tell that the earlier kernel still waits.
    async fn submit(
        &self,
        request: ToolRequest,
        given: Option<Candidate>,
    ) -> Result<ToolReply, Halt> {
        let mut answer = self.tool(request, given).await;
        if let Err(Halt::Deferred(deferral)) = &mut answer {
            if *deferral == Deferral::bundle() {
                *deferral = Deferral::submission();
            }
            deferral.message += &late_verdicts::waiting_line(&self.harness.run)?;
        }
        answer
    }

    async fn tool(
        &self,
        request: ToolRequest,
        given: Option<Candidate>,
    ) -> Result<ToolReply, Halt> {
        let run = &self.harness.run;
        if let ToolRequest::Submit(submission) = &request
            && let Some(reply) = self.awaited_verdict(submission.is_probe, given.clone())?
        {
            return Ok(reply);
        }
        let round = match self.open_round()? {
            Some(round) => round,
            None if matches!(request, ToolRequest::Submit(_)) => {
                self.round_for_submission().await?
            }
            None => Round {
                number: Round::NONE,
                proposer: Agent::Manual.proposer(),
                direction: None,
                parent: run.leader()?.attempt,
            },
        };
        let mut bench = Workbench::new(&self.harness, round)?;
        let reply = in_folder::call(&mut bench, run.store.folder(), request, given).await;
        let has_halted = matches!(reply, Err(ToolError::Halt(_)));
        let has_won = reply.as_ref().is_ok_and(ToolReply::is_promotion);
        if !has_halted && (self.close_if_over(bench.round.number)? || has_won) {
            lessons::write(&self.harness.researcher)?;
        }
        Ok(reply?)
    }

    /// A submission without `next` begins a round too, if the loop allows one.
    async fn round_for_submission(&self) -> Result<Round, Halt> {
        let id = self.run_id();
        let refusal = match self.advance().await? {
            CallersTurn::BeginRound => return self.begin_round(None).await,
            CallersTurn::Read(sources) => Error::input(format!(
                "{}: {} still to be read",
                reading::why_edits_wait(&self.harness.run),
                text::count(sources.len(), "source")
            ))
            .hint(format!(
                "`hone next {id}` hands them over; your edits are kept"
            )),
            CallersTurn::End(ending) => {
                Error::input(format!("the run has had its {ending}")).hint(format!(
                    "`hone finish {id}` measures the result; `hone resume {id}` takes new caps"
                ))
            }
        };
        Err(refusal.into())
    }

    /// If a submission only repeats one that was cut off or deferred, this is that one's verdict.
    fn awaited_verdict(
        &self,
        is_probe: bool,
        given: Option<Candidate>,
    ) -> Result<Option<ToolReply>, Halt> {
        let run = &self.harness.run;
        let given = given.map(Candidate::checked).transpose()?;
        for held in run.store.held()? {
            if let Some(round) = run.ledger().round(held.round)?
                && self.submitted(&round, given.as_ref())? == Some(held.candidate)
            {
                return Err(Deferral::bundle().into());
            }
        }
        let mut awaited = run.ledger().pending_attempts()?;
        for number in self.harness.settled_late.borrow().iter() {
            awaited.push(run.attempt(*number)?);
        }
        // With bundles, another command may have settled it since.
        if run.settings.placement.is_bundle() {
            awaited.extend(run.ledger().latest_attempts(1)?);
        }
        awaited.retain(|attempt| attempt.probe == is_probe && !attempt.outdated);
        for attempt in awaited {
            let Some(round) = run.round_of(&attempt)? else {
                continue;
            };
            if !self.has_files_of(&attempt, &round, given.as_ref())? {
                continue;
            }
            if attempt.is_pending() {
                return Err(Deferral::bundle().into());
            }
            let reply = verdict_reply::for_earlier_attempt(&self.harness, round.number, &attempt)?;
            return Ok(Some(reply));
        }
        Ok(None)
    }

    /// Whether the `given` kernel, or else the folder, has the files that `attempt` was made from.
    fn has_files_of(
        &self,
        attempt: &Attempt,
        round: &Round,
        given: Option<&Candidate>,
    ) -> Result<bool> {
        let Some(kernel) = self.submitted(round, given)? else {
            return Ok(false);
        };
        let same_files = self.harness.run.ledger().attempts_of(&kernel.digest())?;
        Ok(same_files
            .iter()
            .any(|same| same.attempt == attempt.attempt))
    }

    /// The `given` kernel, or else the folder's, as `round` would take it.
    fn submitted(&self, round: &Round, given: Option<&Candidate>) -> Result<Option<Candidate>> {
        let run = &self.harness.run;
        let parent = run
            .parent(self.after_its_wins(round.clone())?.parent)?
            .candidate;
        let in_folder = || folder::read(run.store.folder(), &parent).ok();
        let kernel = given.cloned().or_else(in_folder);
        let kernel = kernel.map(folder::without_emptied_main);
        Ok(kernel.map(|kernel| kernel.inheriting_launch(&parent)))
    }

    async fn finish_and_reply(&self) -> Result<ToolReply, Halt> {
        let ended = self.finish().await?;
        let mut text = paragraphs(&ended.late_verdicts);
        let summary = ended.into_result()?;
        let ending = summary.record.stopped.unwrap_or(Ending::Finished);
        if ending == Ending::Waiting {
            let mut deferral = Deferral::bundle();
            deferral.message.insert_str(0, &text);
            return Err(deferral.into());
        }
        text += &format!("The run is over ({ending}). ");
        match summary.best.as_ref().and_then(|best| best.over_baseline) {
            Some(ratio) if summary.confirmed => {
                text += &format!("The best is {ratio} over the baseline.");
                if let Some(memory) = &summary.memory {
                    text += &format!(" That is its speed.\n{memory}");
                }
            }
            _ => {
                let better = summary.optimize.comparative();
                text += &format!("Nothing was confirmed {better} than the baseline.");
            }
        }
        Ok(ToolReply {
            text,
            json: json!(summary),
            kind: ReplyKind::Data,
        })
    }

    fn open_round(&self) -> Result<Option<Round>> {
        let open = self.harness.run.ledger().open_rounds()?;
        let round = open.into_iter().find(late_verdicts::is_manual);
        round.map(|round| self.after_its_wins(round)).transpose()
    }

    /// A round that has won goes on from its winner, whose main file and launch may be new.
    fn after_its_wins(&self, mut round: Round) -> Result<Round> {
        let attempts = self.harness.run.ledger().attempts_in(round.number)?;
        if let Some(winner) = attempts.iter().rfind(|attempt| attempt.promoted) {
            round.parent = Some(winner.attempt);
        }
        Ok(round)
    }

    /// Returns whether the round is over.
    fn close_if_over(&self, round: u32) -> Result<bool> {
        let run = &self.harness.run;
        let is_over = RoundTally::of(run, round)?.is_over();
        if is_over {
            run.store.close_round(round)?;
        }
        Ok(is_over)
    }
}

fn note_kept_edits(reply: &mut ToolReply, has_edits: bool) {
    reply.json["kept_edits"] = json!(has_edits);
    if has_edits {
        reply.text += KEPT_EDITS;
    }
}

/// Each reply's text, followed by a blank line.
fn paragraphs(replies: &[ToolReply]) -> String {
    let texts = replies.iter().map(|reply| format!("{}\n\n", reply.text));
    texts.collect()
}

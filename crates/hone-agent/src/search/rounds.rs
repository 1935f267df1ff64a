//! The built-in loop: rounds until an ending.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use hone_core::{Error, Result};
use hone_ledger::{Ending, Round};

use super::final_race::remeasure;
use super::finish::ending_for_deferral;
use super::next_step::{NextStep, next_step};
use super::reading::{self, Reader};
use super::run_state;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::proposers::Proposer;
use crate::round::rules::RoundEnd;

/// The run ends when the proposer fails in this many rounds in a row.
const MAX_FAILURES: u32 = 3;

struct Search<'h> {
    harness: &'h Harness,
    proposer: &'h Proposer,
    /// Rounds that an earlier command left open.
    cut_off: VecDeque<Round>,
    /// Each gives its round's number, and how the round ended.
    running: FuturesUnordered<LocalBoxFuture<'h, (u32, Result<RoundEnd, Halt>)>>,
    failures_in_a_row: u32,
    last_failure: Option<Error>,
}

impl Search<'_> {
    /// The loop. Rounds may still be running when it returns.
    async fn until_ending(&mut self) -> Result<Ending, Halt> {
        loop {
            let running = self.running.len();
            let has_cut_off = !self.cut_off.is_empty();
            let state = run_state::in_loop(self.harness, self.proposer, running, has_cut_off)?;
            let mut ending = None;
            match next_step(&state) {
                NextStep::BeginRound | NextStep::ResumeRound => self.start_round()?,
                NextStep::Wait => ending = self.wait_for_a_round().await?,
                NextStep::Remeasure => remeasure(self.harness).await?,
                NextStep::Research => ending = self.research().await?,
                NextStep::End(reached) => ending = Some(reached),
            }
            if let Some(ending) = ending {
                return Ok(ending);
            }
        }
    }

    /// Waits for the running rounds. None is dropped, since it may have a call or a job in flight.
    async fn drain(&mut self, mut ended: Result<Ending, Halt>) -> Result<Ending, Halt> {
        loop {
            if ended.is_err() {
                self.harness.stop.fail();
            }
            if self.running.is_empty() {
                return ended;
            }
            match self.wait_for_a_round().await {
                // The cap on rounds is reached while the last ones still run, so whatever cuts one
                // of them short is the true ending.
                Ok(Some(ending)) if ended == Ok(Ending::Rounds) => ended = Ok(ending),
                Err(fault) if ended.is_ok() => ended = Err(fault.into()),
                _ => {}
            }
        }
    }

    fn start_round(&mut self) -> Result<()> {
        let harness = self.harness;
        let round = match self.cut_off.pop_front() {
            Some(round) => round,
            None => self.open_round()?,
        };
        run_state::announce(harness, &round, harness.run.settings.budget.rounds)?;
        let number = round.number;
        let work = self.proposer.round(harness, round);
        self.running
            .push(work.map(move |end| (number, end)).boxed_local());
        Ok(())
    }

    fn open_round(&self) -> Result<Round> {
        let Harness { run, planner, .. } = self.harness;
        let store = &run.store;
        let proposer = run.settings.agent.proposer();
        if matches!(self.proposer, Proposer::Tuner) {
            return store.open_round(&proposer, None, store.best()?.attempt);
        }
        let direction = planner.next_direction()?;
        let parent = planner.starting_point(direction.as_deref())?;
        store.defer(|| store.open_round(&proposer, direction, parent))
    }

    /// Returns the ending that cut the round short, if one did. Otherwise the round is closed.
    async fn wait_for_a_round(&mut self) -> Result<Option<Ending>> {
        let run = &self.harness.run;
        let Some((number, end)) = self.running.next().await else {
            return Ok(None);
        };
        match end {
            Ok(RoundEnd::Completed) => self.failures_in_a_row = 0,
            Ok(RoundEnd::ProposerFailed(failure)) => {
                self.failures_in_a_row += 1;
                // A proposer that fails in the first round is more likely set up wrongly than
                // unlucky.
                if self.failures_in_a_row >= MAX_FAILURES || number == 1 {
                    return Err(failure);
                }
                run.note(&failure.message);
                self.last_failure = Some(failure);
            }
            Ok(RoundEnd::CutShort(ending)) => return Ok(Some(ending)),
            Err(Halt::Deferred(_)) => return Ok(Some(ending_for_deferral(self.harness))),
            Err(Halt::Fault(fault)) => return Err(fault),
        }
        run.store.defer(|| run.store.close_round(number))?;
        Ok(None)
    }

    async fn research(&self) -> Result<Option<Ending>> {
        let reader = match (&self.harness.reader, self.proposer) {
            (Some(client), _) => Reader::Model(client),
            (None, Proposer::Model(client)) => Reader::Model(client),
            (None, Proposer::Outside(agent)) => Reader::Outside(agent),
            (None, Proposer::Tuner | Proposer::Manual | Proposer::StandIn) => {
                return Ok(Some(Ending::Plateau));
            }
        };
        reading::research(self.harness, reader).await
    }
}

/// Runs rounds until one meets an ending, and the others have come to rest.
pub async fn run_rounds(harness: &Harness, proposer: &Proposer) -> Result<Ending, Halt> {
    let attempt_count = || Ok::<_, Error>(harness.run.ledger().record()?.attempts);
    let mut search = Search {
        harness,
        proposer,
        cut_off: rounds_to_resume(harness)?,
        running: FuturesUnordered::new(),
        failures_in_a_row: 0,
        last_failure: None,
    };
    let attempts_before = attempt_count()?;
    let rounds = async {
        let ended = search.until_ending().await;
        search.drain(ended).await
    };
    let ending = committing(harness, rounds).await?;

    // If failures have used up a cap, they are why the run has nothing to show.
    let is_cap = matches!(
        ending,
        Ending::Rounds | Ending::Budget | Ending::Tokens | Ending::Time
    );
    if is_cap
        && attempt_count()? == attempts_before
        && let Some(mut failure) = search.last_failure.or_else(|| proposer.last_error())
    {
        failure.message = format!("the run ran out of {ending} with no attempt: {failure}");
        return Err(failure.into());
    }
    Ok(ending)
}

/// This proposer's open rounds. Those of any other proposer are closed.
fn rounds_to_resume(harness: &Harness) -> Result<VecDeque<Round>> {
    let run = &harness.run;
    let mut own = VecDeque::new();
    for round in run.ledger().open_rounds()? {
        if round.proposer == run.settings.agent.proposer() {
            own.push_back(round);
        } else {
            run.store.close_round(round.number)?;
        }
    }
    Ok(own)
}

/// Commits the ledger's batched writes whenever `rounds` waits. One round's end and the next one's
/// beginning thus reach the disk in the same transaction as that round's first call.
async fn committing(
    harness: &Harness,
    rounds: impl Future<Output = Result<Ending, Halt>>,
) -> Result<Ending, Halt> {
    let mut rounds = pin!(rounds);
    let mut committed = Ok(());
    let ending = poll_fn(|context| {
        let progress = rounds.as_mut().poll(context);
        if let Err(fault) = harness.run.store.commit() {
            harness.stop.fail();
            committed = Err(fault);
        }
        progress
    })
    .await;
    committed?;
    ending
}

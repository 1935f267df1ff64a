//! A run's result: a last measurement against the baseline, taken again if the machine changes, and
//! what is handed back.

use hone_core::comparison::Comparison;
use hone_core::verdict::{Failure, Verdict};
use hone_core::{Error, Result, text};
use hone_ledger::{AttemptStatus, Ending, Purpose};

use crate::{Event, Session, Summary, headroom, research};

/// A run that has ended, and what ended it if that was a fault.
pub struct Ended {
    pub summary: Summary,
    pub fault: Option<Error>,
}

impl Ended {
    pub fn into_result(self) -> Result<Summary> {
        self.fault.map_or(Ok(self.summary), Err)
    }
}

/// Measures the result, and names the ending. Even after a fault, what was gained should stand
/// measured.
pub(crate) async fn end(session: &Session<'_>, ended: Result<Ending>) -> Result<Ended> {
    let has_run_its_course = matches!(
        ended,
        Ok(Ending::Rounds
            | Ending::Budget
            | Ending::Tokens
            | Ending::Time
            | Ending::Plateau
            | Ending::Exhausted
            | Ending::Finished)
    );
    let confirmed = measure_result(session, has_run_its_course).await;
    let ended = ended
        .and_then(|ending| confirmed.map(|()| ending))
        .or_else(|error| waiting(session, error));
    // On a full disk even this fails, and the first fault is the one to tell.
    let recorded = session.run.end(*ended.as_ref().unwrap_or(&Ending::Failed));
    let ended = ended.and_then(|ending| recorded.map(|()| ending));
    // The run's result stands without either.
    let listed = if ended == Ok(Ending::Plateau) {
        session.list_reading().await
    } else {
        Ok(())
    };
    listed
        .and(research::lessons::write(session))
        .unwrap_or_else(|error| session.note(error.message));
    let resume = format!(
        "nothing is lost: `hone resume {}` goes on",
        session.run.id()
    );
    let fault = ended.err().map(|error| Error {
        hint: Some(
            error
                .hint
                .map_or_else(|| resume.clone(), |hint| format!("{hint}\n{resume}")),
        ),
        ..error
    });
    let mut summary = Summary::of(&session.home, session.run.ledger())?;
    summary.verdicts = session.take_arrivals()?;
    if let waiting @ 1.. = session.kernels_waiting()? {
        summary.notes.push(format!(
            "still without a verdict: {}",
            text::count(waiting, "kernel")
        ));
    }
    // From scratch, the baseline may be in no commit, and the package falls back to it.
    if summary.confirmed && !session.settings.from_scratch {
        let kept = hone_export::export(&session.home, session.run.ledger(), &summary.notes)
            .and_then(|export| session.run.set_standalone(&export.files));
        summary.notes.extend(
            kept.err()
                .map(|error| format!("the branch `standalone` was not written: {error}")),
        );
    }
    let written = session.settings.in_place.as_ref().map(|checkout| {
        let device = &session.environment.device;
        let ledger = session.run.ledger();
        let applied =
            hone_export::in_place::apply(&session.home, ledger, &session.task, device, checkout)?;
        summary.applied = applied.files;
        summary.notes.extend(applied.notes);
        Ok(())
    });
    let fault = fault.or(written.and_then(Result::err));
    Ok(Ended { summary, fault })
}

/// Leaves as the best a kernel that has met the baseline in a last race, and was right and kept to
/// `allow_slower` there.
async fn measure_result(session: &Session<'_>, has_run_its_course: bool) -> Result<()> {
    let was_steady = |earlier: &Verdict| !earlier.race().is_some_and(Comparison::was_disturbed);
    loop {
        let dispatched = if has_run_its_course {
            session.try_dispatching().await
        } else {
            Ok(())
        };
        confirm(session, was_steady).await.and(dispatched)?;
        // No kernel is withdrawn on the word of one disturbed race.
        if session.last_race_if_too_slow()?.is_some() {
            confirm(session, was_steady).await?;
        }
        let Some((verdict, why)) = grounds_to_withdraw(session)? else {
            break;
        };
        session.note(format!("the best kernel is withdrawn: {why}"));
        session.run.withdraw_best(verdict, &why)?;
        session.check_out(&session.leader()?.candidate)?;
        session.settle_pending().await?;
    }
    if !has_run_its_course {
        return Ok(());
    }
    if session.settings.placement.is_bundle() && session.kernels_waiting()? > 0 {
        return Err(Error::waiting("a kernel waits for its verdict"));
    }
    // The folder may hold an attempt that lost.
    let best = session.run.best()?;
    if session.shows(&best) {
        session.check_out(&best.candidate)?;
    }
    Ok(())
}

/// If the best failed its last race, its verdict from now on, and why.
fn grounds_to_withdraw(session: &Session) -> Result<Option<(AttemptStatus, String)>> {
    if let Some(race) = session.last_race_if_too_slow()? {
        let workloads = race.slower_names().unwrap_or_default();
        return Ok(Some((
            AttemptStatus::Correct,
            format!("slower than the baseline on {workloads}"),
        )));
    }
    let ledger = session.run.ledger();
    let Some(best) = session.run.best()?.attempt else {
        return Ok(None);
    };
    // One that fails only after the run has moved to another device is still the best of its own.
    if ledger.current_verdict(best, Purpose::Promotion)?.is_none() {
        return Ok(None);
    }
    let is_fault = |last: &Verdict| {
        last.rejection()
            .is_some_and(|it| matches!(it.failure, Failure::Wrong | Failure::Crashed))
    };
    Ok(ledger
        .current_verdict(best, Purpose::Final)?
        .filter(is_fault)
        .map(|last| (AttemptStatus::of(&last), last.reason())))
}

/// The ending of a run whose job has found no machine. Any other error stays one.
pub(crate) fn waiting(session: &Session, error: Error) -> Result<Ending> {
    match session.must_stop() {
        _ if !error.is_waiting() => Err(error),
        Some(ending) if !session.settings.placement.is_bundle() => Ok(ending),
        _ => Ok(Ending::Waiting),
    }
}

/// The rungs' gains were each measured against another kernel at another time. The run's result is
/// not their product, but a race of its own.
async fn confirm(session: &Session<'_>, will_do: fn(&Verdict) -> bool) -> Result<()> {
    let best = session.run.best()?;
    let Some(attempt) = best.attempt else {
        return Ok(());
    };
    let mut opponents = vec![(Purpose::Final, session.run.baseline().clone())];
    if let Some(start) = crate::summary::start_of(session.run.ledger(), &session.task)?
        .filter(|start| start.attempt != attempt)
    {
        opponents.push((Purpose::FinalOverStart, session.run.version(start.attempt)?));
    }
    session.tell(Event::Working("measuring the result".into()));
    for (purpose, opponent) in opponents {
        if !session
            .run
            .ledger()
            .current_verdict(attempt, purpose)?
            .is_some_and(|earlier| will_do(&earlier))
        {
            let judgement = session.hear(&best.candidate, &opponent, purpose).await?;
            session.run.add_judgement(attempt, &judgement)?;
        }
    }
    Ok(())
}

/// After a change of device, driver or tools: the rivals, and the best, which may not even be
/// correct any more.
pub(crate) async fn measure_again(session: &Session<'_>) -> Result<()> {
    let ledger = session.run.ledger();
    if session.has_moved.replace(false) {
        headroom::measure(session).await?;
    }
    let Some(best) = session.run.best()?.attempt else {
        return Ok(());
    };
    if ledger.current_verdict(best, Purpose::Promotion)?.is_some() {
        return Ok(());
    }
    confirm(session, |_| true).await?;
    match ledger
        .current_verdict(best, Purpose::Final)?
        .filter(|verdict| verdict.rejection().is_some())
    {
        Some(verdict) => Err(Error::machine(format!(
            "the best kernel fails here ({}): {}",
            verdict.word(),
            verdict.reason()
        ))
        .hint("go on where it was made, or begin another run here")),
        None => Ok(()),
    }
}

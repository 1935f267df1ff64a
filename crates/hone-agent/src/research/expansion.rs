//! When research is due, and how far it has come. One bout of research at a plateau is an
//! *expansion* in the ledger.

use hone_core::{Error, Result};
use hone_ledger::{Expansion, Source};

use super::reading_list::ReadingList;
use super::researcher::Researcher;
use crate::active_run::ActiveRun;

/// Whether an expansion must be done before a new round begins.
pub fn is_due(run: &ActiveRun) -> Result<bool> {
    if run.settings.sources == 0 {
        return Ok(false);
    }
    let after_round = match run.ledger().last_expansion()? {
        Some(last) if last.closed_at.is_none() => return Ok(true),
        Some(last) => last.after_round,
        None => 0,
    };
    let plateau = run.settings.plateau;
    let speedups = run.ledger().round_speedups(after_round, plateau.rounds)?;
    Ok(plateau.is_reached(&speedups))
}

/// The expansion that is open, or else a new one.
pub async fn open(researcher: &Researcher) -> Result<Expansion> {
    let run = &researcher.run;
    if let Some(last) = run.ledger().last_expansion()?
        && last.closed_at.is_none()
    {
        return Ok(last);
    }
    let ReadingList { sources, shortfall } = ReadingList::to_read(researcher).await?;
    let wanted = run.settings.sources;
    run.store
        .open_expansion(wanted, false, &sources, shortfall.as_deref())?;
    latest(run)
}

/// The last expansion as it stands now, in a run that is known to have one.
pub fn latest(run: &ActiveRun) -> Result<Expansion> {
    let last = run.ledger().last_expansion()?;
    last.ok_or_else(|| Error::machine("an expansion has left the ledger"))
}

/// The expansion's sources that have been neither read nor skipped.
pub fn unread(run: &ActiveRun, expansion: &Expansion) -> Result<Vec<Source>> {
    let mut sources = run.ledger().sources_of(expansion.expansion)?;
    sources.retain(|source| !source.read && source.note.is_none());
    Ok(sources)
}

/// Lists sources for the user to read, since the tuner cannot. Nothing is fetched.
pub async fn suggest_reading(researcher: &Researcher) -> Result<()> {
    let run = &researcher.run;
    let last_round = run.ledger().last_round()?;
    let last = run.ledger().expansions()?.pop();
    if run.settings.sources == 0 || last.is_some_and(|last| last.after_round >= last_round) {
        return Ok(());
    }
    let ReadingList { sources, shortfall } = ReadingList::to_suggest(researcher).await?;
    let wanted = run.settings.sources;
    run.store
        .open_expansion(wanted, true, &sources, shortfall.as_deref())
}

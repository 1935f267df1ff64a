//! When a research expansion is due, and what it is to read.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use hone_core::{Error, Result, text};
use hone_knowledge::reading::{Search, Stage};
use hone_knowledge::{Code, Entry};
use hone_ledger::{Expansion, Source};

use super::{Shelf, described};
use crate::{Event, Session};

const MAX_PROSE: usize = 3;
const FETCHES_AT_ONCE: usize = 6;
/// For each source that is wanted, so many are ranked, since some cannot be had.
const SPARES: usize = 4;
const HOW_TO_GET_MORE: &str =
    "`hone knowledge sync` clones the catalog's repositories, or reads your own clones";

impl Session<'_> {
    /// Whether no new round may begin until one is done.
    pub(crate) fn is_research_due(&self) -> Result<bool> {
        let (ledger, settings) = (self.run.ledger(), &self.settings);
        Ok(match ledger.last_expansion()? {
            _ if settings.sources == 0 => false,
            Some(last) if last.closed_at.is_none() => true,
            last => settings.plateau.is_reached(&ledger.round_speedups(
                last.map_or(0, |last| last.after_round),
                settings.plateau.rounds,
            )?),
        })
    }

    /// The one that is open, or a new one.
    pub(super) async fn expansion(&self) -> Result<Expansion> {
        let ledger = self.run.ledger();
        if ledger
            .last_expansion()?
            .is_none_or(|last| last.closed_at.is_some())
        {
            let was_online = self.shelf()?.library.offline().is_none();
            let (mut sources, mut lack) = self.gather(true).await?;
            if lack.is_some() && was_online && self.shelf()?.library.offline().is_some() {
                (sources, lack) = self.gather(true).await?;
            }
            if lack.is_none() {
                sources.extend(
                    self.ranked(Stage::Prose, &self.keys_read()?, &|_| true, MAX_PROSE)?
                        .iter()
                        .map(|page| self.listed(Stage::Prose, page, None))
                        .collect::<Result<Vec<_>>>()?,
                );
            }
            self.run
                .open_expansion(self.settings.sources, false, &sources, lack.as_deref())?;
        }
        ledger
            .last_expansion()?
            .ok_or_else(|| Error::machine("an expansion has left the ledger"))
    }

    /// What a person might read, where there is nobody but the tuner. Nothing is fetched for it.
    pub(crate) async fn list_reading(&self) -> Result<()> {
        let (rounds, last) = (
            self.run.ledger().last_round()?,
            self.run.ledger().expansions()?.pop(),
        );
        if self.settings.sources == 0 || last.is_some_and(|last| last.after_round >= rounds) {
            return Ok(());
        }
        let (sources, lack) = self.gather(false).await?;
        self.run
            .open_expansion(self.settings.sources, true, &sources, lack.as_deref())
    }

    /// By this run, or by any other of the same task in this home.
    fn keys_read(&self) -> Result<HashSet<String>> {
        let mut keys = self.run.ledger().keys_read()?;
        for ledger in self.home.ledgers()?.0 {
            if ledger.record()?.task == self.task.name {
                keys.extend(ledger.keys_read()?);
            }
        }
        Ok(keys.iter().map(|key| key.to_lowercase()).collect())
    }

    fn ranked(
        &self,
        stage: Stage,
        read: &HashSet<String>,
        can_be_had: &dyn Fn(&Entry) -> bool,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        let Shelf {
            library,
            route,
            words,
            ..
        } = self.shelf()?;
        let profile =
            self.run
                .ledger()
                .profile(&self.run.best()?.candidate.digest(), false, None)?;
        let found = profile.map(|kept| {
            crate::Examination::of(
                kept.profile,
                &self.task,
                &self.environment.device,
                self.audit.ceilings,
            )
        });
        let words = format!(
            "{words}\n{}",
            found
                .map(|found| found.diagnosis.first.next_edit)
                .unwrap_or_default()
        );
        let admits = |entry: &Entry| {
            can_be_had(entry) && !read.contains(&entry.key.to_lowercase()) && self.may_show(entry)
        };
        library.sources(
            stage,
            &Search {
                route,
                words: &words,
                admits: &admits,
            },
            limit,
        )
    }

    fn listed(&self, stage: Stage, entry: &Entry, code: Option<&Code>) -> Result<Source> {
        Ok(Source {
            stage: Some(stage.to_string()),
            ..described(&self.shelf()?.library, entry, code)
        })
    }

    /// New code sources in the order of reading, and why there are fewer than were wanted. Each
    /// stage has its share, and what one cannot fill goes to the others. With `needs_code`,
    /// only those count whose code can be had.
    async fn gather(&self, needs_code: bool) -> Result<(Vec<Source>, Option<String>)> {
        let (library, wanted) = (&self.shelf()?.library, self.settings.sources as usize);
        let (mut chosen, mut unavailable) = (Vec::new(), library.offline().filter(|_| needs_code));
        // What cannot be fetched must not crowd out what has been synced.
        let (is_online, at_hand, mut queues) =
            (unavailable.is_none(), library.at_hand(), Vec::new());
        let can_be_had =
            |entry: &Entry| is_online || at_hand.as_ref().is_some_and(|at_hand| at_hand(entry));
        if is_online || at_hand.is_some() {
            self.tell(Event::Working("choosing what to read".into()));
            let read = self.keys_read()?;
            for (stage, tenths) in Stage::SHARES {
                queues.push((
                    stage,
                    wanted * tenths / 10,
                    self.ranked(stage, &read, &can_be_had, SPARES * wanted)?
                        .into_iter(),
                ));
            }
        }
        for is_filling in [false, true] {
            for (stage, share, queue) in &mut queues {
                let goal = if is_filling {
                    wanted
                } else {
                    chosen.len() + *share
                };
                while chosen.len() < goal && queue.len() > 0 {
                    let fetch = async |entry: Entry| {
                        (
                            if needs_code {
                                Some(library.code(&entry).await)
                            } else {
                                None
                            },
                            entry,
                        )
                    };
                    let batch = stream::iter(queue.by_ref().take(goal - chosen.len()))
                        .map(fetch)
                        .buffered(FETCHES_AT_ONCE);
                    for (code, entry) in batch.collect::<Vec<_>>().await {
                        match code.transpose() {
                            Ok(Some(code)) if !self.may_show_code(&code.text) => {}
                            Ok(code) => {
                                chosen.push((*stage, self.listed(*stage, &entry, code.as_ref())?))
                            }
                            Err(error) => unavailable = unavailable.or(Some(error)),
                        }
                    }
                }
            }
        }
        chosen.sort_by_key(|(stage, _)| *stage);
        let why = unavailable.map_or("no more are known on its topic".into(), |error| {
            text::gist(&error.message, 300)
        });
        let lack = (chosen.len() < wanted).then(|| format!("{why}; {HOW_TO_GET_MORE}"));
        Ok((chosen.into_iter().map(|(_, source)| source).collect(), lack))
    }
}

//! What a research expansion reads, and in which order.

use hone_core::{Result, Stack};
use strum::{Display, EnumString};

use crate::{Entry, Kind, Library, Route};

/// In the order of reading. All but the last two are code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// Merged changes and source files of the repository that the task is routed to.
    Repository,
    /// Those of every other repository, on the same topic.
    Topic,
    /// Open pull requests, and current tests and benchmarks.
    Watchlist,
    /// The code that goes with blogs.
    Companion,
    /// Write-ups of changes whose code cannot be fetched.
    WriteUp,
    Prose,
}

impl Stage {
    /// Each stage of code, with its share of an expansion in tenths.
    pub const SHARES: [(Self, usize); 4] = [
        (Self::Repository, 4),
        (Self::Topic, 3),
        (Self::Watchlist, 2),
        (Self::Companion, 1),
    ];
}

/// The kernel that research is for.
#[derive(Default)]
pub struct Focus {
    /// Words for its task, and for what limits it.
    pub task: String,
    pub bottleneck: String,
    /// The key of the manual's section on that bottleneck.
    pub diagnosis_page: Option<String>,
    pub stack: Option<Stack>,
    /// That of its GPU. A CPU has none.
    pub capability: Option<u32>,
}

impl Focus {
    pub fn words(&self) -> String {
        format!("{}\n{}", self.task, self.bottleneck)
    }
}

/// What is being looked for.
pub struct Search<'a> {
    pub route: &'a Route,
    pub focus: &'a Focus,
    /// Whether an entry is new, and may be shown.
    pub admits: &'a dyn Fn(&Entry) -> bool,
}

impl Library {
    /// Up to `limit` of a stage's code sources, the most promising first. Two changes come for each
    /// file, since a change says why, and a file only shows the present state.
    pub fn sources(&self, stage: Stage, search: &Search, limit: usize) -> Result<Vec<Entry>> {
        let Search {
            route,
            focus,
            admits,
        } = search;
        let listed = |entry: &Entry| self.catalog.repository(entry.repository.as_deref()?);
        let stage_of = |entry: &Entry| match entry.kind {
            _ if listed(entry).is_some_and(|repository| repository.companion) => Stage::Companion,
            Kind::OpenPr | Kind::Test | Kind::Benchmark => Stage::Watchlist,
            _ if entry.repository == route.repository => Stage::Repository,
            _ => Stage::Topic,
        };
        let best = |kinds: &[Kind]| {
            let mut filter = route.filter(kinds);
            if stage == Stage::Repository {
                filter.repositories.extend(route.repository.clone());
            }
            let is_wanted = |entry: &Entry| stage_of(entry) == stage && admits(entry);
            self.rank(&focus.words(), &filter, limit, &is_wanted)
        };
        let (changes, files) = match stage {
            Stage::Repository if route.repository.is_none() => return Ok(Vec::new()),
            // Those that have been written up are known to be worth it.
            Stage::Repository | Stage::Topic => {
                let written = best(&[Kind::Entry])?;
                let mut mined = best(&[Kind::Pr])?;
                mined.retain(|change| written.iter().all(|entry| entry.key != change.key));
                ([written, mined].concat(), best(&[Kind::KernelFile])?)
            }
            Stage::Watchlist => (
                best(&[Kind::OpenPr])?,
                best(&[Kind::Test, Kind::Benchmark])?,
            ),
            Stage::Companion => (Vec::new(), best(&Kind::FILES)?),
            Stage::WriteUp | Stage::Prose => return Ok(Vec::new()),
        };
        let mut changes = changes.into_iter();
        let mut files = files.into_iter();
        let next = |turn: usize| {
            if turn % 3 < 2 {
                changes.next().or_else(|| files.next())
            } else {
                files.next().or_else(|| changes.next())
            }
        };
        Ok((0..limit).map_while(next).collect())
    }
}

//! The home: the folder that holds `ledgers/` and `candidates/`.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result, Task, text};

use crate::repository::Repository;
use crate::{Ledger, Run};

const EXTENSION: &str = "sqlite";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

/// A run's kernels, to be read.
pub struct Versions<'l>(&'l Ledger, Repository);

impl Versions<'_> {
    pub fn of(&self, attempt: u32) -> Result<crate::Version> {
        crate::run::version(self.0, &self.1, attempt)
    }
}

impl Home {
    /// A run's own folder, where its kernel is edited, stands for the home that it is in.
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(Path::new(".").join(path))?;
        let holding = |folder: &Path| {
            let (home, run) = (
                Self(folder.parent()?.parent()?.into()),
                folder.file_name()?.to_str()?,
            );
            (home.repository(run) == folder && home.ledger_file(run).is_file()).then_some(home)
        };
        Ok(path.ancestors().find_map(holding).unwrap_or(Self(path)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn repository(&self, run: &str) -> PathBuf {
        self.0.join("candidates").join(run)
    }

    /// An attempt's kernel, read without taking the run over.
    pub fn version(&self, ledger: &Ledger, attempt: u32) -> Result<crate::Version> {
        self.versions(ledger)?.of(attempt)
    }

    pub fn versions<'l>(&self, ledger: &'l Ledger) -> Result<Versions<'l>> {
        Ok(Versions(
            ledger,
            self.open_repository(&ledger.record()?.run)?,
        ))
    }

    /// A published run has only `candidates/RUN.bundle`, until it is first opened.
    pub(crate) fn open_repository(&self, run: &str) -> Result<Repository> {
        let (folder, bundle) = (
            self.repository(run),
            self.repository(&format!("{run}.bundle")),
        );
        if !folder.exists() && bundle.is_file() {
            crate::packed::unpack(&bundle, &folder)?;
        }
        Repository::open(&folder)
            .map_err(|error| error.hint("a run's kernels are in its folder under candidates/"))
    }

    /// Beside its ledger, each run that has ended leaves a page of what won and failed.
    pub fn lessons(&self) -> PathBuf {
        self.0.join("ledgers")
    }

    pub fn keep_lesson(&self, run: &str, page: &str) -> Result<()> {
        hone_core::files::write_whole(&self.lessons().join(format!("{run}.md")), page)
    }

    /// A folder for each run or command whose jobs are carried in bundles.
    pub fn outboxes(&self) -> PathBuf {
        self.0.join("bundles")
    }

    pub fn outbox(&self, owner: &str) -> PathBuf {
        self.outboxes().join(plain(owner, 120))
    }

    pub fn ledger_file(&self, run: &str) -> PathBuf {
        self.0.join("ledgers").join(format!("{run}.{EXTENSION}"))
    }

    /// Every ledger, oldest first, and an error for each that cannot be read.
    pub fn ledgers(&self) -> Result<(Vec<Ledger>, Vec<Error>)> {
        let (mut ledgers, mut errors) = (Vec::new(), Vec::new());
        for run in self.run_ids()? {
            match Ledger::open(&self.ledger_file(&run)) {
                Ok(ledger) => ledgers.push(ledger),
                Err(error) => errors.push(error),
            }
        }
        ledgers.sort_by_cached_key(|ledger| ledger.record().ok().map(|record| record.started_at));
        Ok((ledgers, errors))
    }

    /// `run` is an id, the start of just one, or `last`.
    pub fn ledger(&self, run: &str) -> Result<Ledger> {
        let ledger = self.find(run)?;
        // Its folder is about to be named to the user. A fault is reported by whatever needs a
        // kernel from it.
        let _ = self.open_repository(&ledger.record()?.run);
        Ok(ledger)
    }

    fn find(&self, run: &str) -> Result<Ledger> {
        let ids = self.run_ids()?;
        if ids.is_empty() {
            return Err(
                Error::input(format!("there are no runs in {}", self.0.display()))
                    .hint("start one with `hone run TASK`, or name another folder with `--home`"),
            );
        }
        if run == "last" {
            let (mut ledgers, mut errors) = self.ledgers()?;
            return ledgers.pop().ok_or_else(|| {
                errors
                    .pop()
                    .unwrap_or_else(|| Error::input("the last run has just been removed"))
            });
        }
        let starting = |start: &str| Vec::from_iter(ids.iter().filter(|id| id.starts_with(start)));
        let matching = match (starting(run), Path::new(run).file_name()) {
            // Its task, as `hone run` was given it.
            (none, Some(task)) if none.is_empty() => {
                starting(&(stem_of(&task.to_string_lossy()) + "-"))
            }
            (some, _) => some,
        };
        match matching[..] {
            [] => Err(text::unknown("run", run, ids.iter().rev().take(8))),
            [only] => Ledger::open(&self.ledger_file(only)),
            _ if ids.iter().any(|id| id == run) => Ledger::open(&self.ledger_file(run)),
            _ => Err(
                Error::input(format!("{} runs start with `{run}`", matching.len()))
                    .hint("`hone ledger runs` lists them"),
            ),
        }
    }

    fn run_ids(&self) -> Result<Vec<String>> {
        let entries = match fs_err::read_dir(self.0.join("ledgers")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::input(error).hint("check `--home`"))?,
        };
        let ledgers = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|found| found == EXTENSION));
        let mut ids: Vec<String> = ledgers
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect();
        ids.sort();
        Ok(ids)
    }

    /// A new run, whose repository holds the baseline.
    pub fn create_run(
        &self,
        task: &Task,
        settings: &serde_json::Value,
        seed: u64,
        from_scratch: bool,
    ) -> Result<Run> {
        let unwritable =
            |error| Error::input(error).hint("name a folder that can be written with `--home`");
        for folder in ["ledgers", "candidates"]
            .map(|name| self.0.join(name))
            .iter()
            .filter(|folder| !folder.is_dir())
        {
            fs_err::create_dir_all(folder).map_err(unwritable)?;
            // The home is often the user's own checkout, whose status should stay clean.
            fs_err::write(folder.join(".gitignore"), "*\n").map_err(unwritable)?;
        }
        let name = stem_of(&task.name);
        let time: String = crate::now().chars().filter(char::is_ascii_digit).collect();
        let stem = format!("{name}-{}-{}", &time[..8], &time[8..14]);
        // Making the folder claims the id.
        let mut id = stem.clone();
        for copy in 2.. {
            match fs_err::create_dir(self.repository(&id)) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    id = format!("{stem}-{copy}")
                }
                made => {
                    made.map_err(unwritable)?;
                    break;
                }
            }
        }
        Run::create(self, &id, task, settings, seed, from_scratch)
    }
}

/// What the ids of a task's runs begin with.
fn stem_of(task: &str) -> String {
    plain(task, 40).replace('-', "_")
}

/// The start of `name`, as any file system takes it.
fn plain(name: &str, most: usize) -> String {
    name.chars()
        .take(most)
        .map(|letter| {
            if letter.is_alphanumeric() || letter == '-' {
                letter
            } else {
                '_'
            }
        })
        .collect()
}

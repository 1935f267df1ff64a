//! The home: the folder that holds `ledgers/` and `candidates/`. It names runs, and finds them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result, text};

use crate::database::now;
use crate::git::{self, Repository};
use crate::ledger::Ledger;

const EXTENSION: &str = "sqlite";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// A path inside a run's own folder, where its kernel is edited, stands for that run's home.
    pub fn new(path: &Path) -> Result<Self> {
        let path = std::path::absolute(Path::new(".").join(path))?;
        let home = path.ancestors().find_map(Self::of_run_folder);
        Ok(home.unwrap_or(Self(path)))
    }

    fn of_run_folder(folder: &Path) -> Option<Self> {
        let home = Self(folder.parent()?.parent()?.into());
        let run = folder.file_name()?.to_str()?;
        (home.repository(run) == folder && home.ledger_file(run).is_file()).then_some(home)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn repository(&self, run: &str) -> PathBuf {
        self.0.join("candidates").join(run)
    }

    pub fn ledger_file(&self, run: &str) -> PathBuf {
        self.0.join("ledgers").join(format!("{run}.{EXTENSION}"))
    }

    /// The folder in which each run that has ended leaves a page of what won and what failed.
    pub fn lessons(&self) -> PathBuf {
        self.0.join("ledgers")
    }

    pub fn keep_lesson(&self, run: &str, page: &str) -> Result<()> {
        hone_fs::files::write_whole(&self.lessons().join(format!("{run}.md")), page)
    }

    /// The folder with an outbox for each run or command whose jobs are carried in bundles.
    pub fn outboxes(&self) -> PathBuf {
        self.0.join("bundles")
    }

    pub fn outbox(&self, owner: &str) -> PathBuf {
        self.outboxes().join(file_name(owner, 120))
    }

    /// Every ledger, oldest first, and an error for each that cannot be read.
    pub fn ledgers(&self) -> Result<(Vec<Ledger>, Vec<Error>)> {
        let mut ledgers = Vec::new();
        let mut errors = Vec::new();
        for run in self.run_ids()? {
            match Ledger::open(&self.ledger_file(&run)) {
                Ok(ledger) => ledgers.push(ledger),
                Err(error) => errors.push(error),
            }
        }
        ledgers.sort_by_cached_key(|ledger| ledger.record().ok().map(|record| record.started_at));
        Ok((ledgers, errors))
    }

    /// `run` is an id, the start of exactly one id, a task's path, or `last`.
    pub fn ledger(&self, run: &str) -> Result<Ledger> {
        let ledger = self.find(run)?;
        // The run's folder may be shown to the user next, so a published run is unpacked now. If
        // that fails, whatever needs a kernel reports it.
        let _ = self.open_repository(&ledger.record()?.run);
        Ok(ledger)
    }

    /// A published run has only `candidates/RUN.bundle`, until it is first opened.
    pub(crate) fn open_repository(&self, run: &str) -> Result<Repository> {
        let folder = self.repository(run);
        let bundle = self.repository(&format!("{run}.bundle"));
        if !folder.exists() && bundle.is_file() {
            git::bundle::unpack(&bundle, &folder)?;
        }
        Repository::open(&folder)
            .map_err(|error| error.hint("a run's kernels are in its folder under candidates/"))
    }

    /// Chooses the id of a new run, and claims it by making the run's folder.
    pub(crate) fn claim_run_id(&self, task_name: &str) -> Result<String> {
        let unwritable =
            |error| Error::input(error).hint("name a folder that can be written with `--home`");
        for folder in ["ledgers", "candidates"].map(|name| self.0.join(name)) {
            if !folder.is_dir() {
                fs_err::create_dir_all(&folder).map_err(unwritable)?;
                // The home is often the user's own checkout, whose status should stay clean.
                fs_err::write(folder.join(".gitignore"), "*\n").map_err(unwritable)?;
            }
        }
        let time: String = now().chars().filter(char::is_ascii_digit).collect();
        let stem = format!("{}{}-{}", id_prefix(task_name), &time[..8], &time[8..14]);
        let mut id = stem.clone();
        let mut copies = 1;
        while let Err(error) = fs_err::create_dir(self.repository(&id)) {
            if error.kind() != ErrorKind::AlreadyExists {
                return Err(unwritable(error));
            }
            copies += 1;
            id = format!("{stem}-{copies}");
        }
        Ok(id)
    }

    fn find(&self, run: &str) -> Result<Ledger> {
        let ids = self.run_ids()?;
        if ids.is_empty() {
            let why = format!("there are no runs in {}", self.0.display());
            let hint = if self.outboxes().is_dir() {
                "a run with `--on bundle` begins with `hone next` or `hone resume`, once its first \
                 bundle is back"
            } else {
                "start one with `hone run TASK`, or name another folder with `--home`"
            };
            return Err(Error::input(why).hint(hint));
        }
        if run == "last" {
            return self.last();
        }
        let starting = |start: &str| Vec::from_iter(ids.iter().filter(|id| id.starts_with(start)));
        let mut matching = starting(run);
        if matching.is_empty()
            && let Some(task) = Path::new(run).file_name()
        {
            matching = starting(&id_prefix(&task.to_string_lossy()));
        }
        match matching[..] {
            [] => Err(text::unknown("run", run, ids.iter().rev().take(8))),
            [only] => Ledger::open(&self.ledger_file(only)),
            _ if ids.iter().any(|id| id == run) => Ledger::open(&self.ledger_file(run)),
            _ => {
                let why = format!("{} runs start with `{run}`", matching.len());
                Err(Error::input(why).hint("`hone ledger runs` lists them"))
            }
        }
    }

    fn last(&self) -> Result<Ledger> {
        let (mut ledgers, mut errors) = self.ledgers()?;
        ledgers.pop().ok_or_else(|| {
            let removed = || Error::input("the last run has just been removed");
            errors.pop().unwrap_or_else(removed)
        })
    }

    fn run_ids(&self) -> Result<Vec<String>> {
        let entries = match fs_err::read_dir(self.0.join("ledgers")) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| Error::input(error).hint("check `--home`"))?,
        };
        let mut ids: Vec<String> = entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|found| found == EXTENSION))
            .filter_map(|path| Some(path.file_stem()?.to_str()?.to_owned()))
            .collect();
        ids.sort();
        Ok(ids)
    }
}

/// What the ids of a task's runs begin with.
fn id_prefix(task_name: &str) -> String {
    file_name(task_name, 40).replace('-', "_") + "-"
}

/// The start of `name`, in characters that any file system takes.
fn file_name(name: &str, max_characters: usize) -> String {
    let start: String = name.chars().take(max_characters).collect();
    start.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")
}

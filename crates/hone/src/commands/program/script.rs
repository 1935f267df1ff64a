//! Running the user's script once, as the user would and unconfined, with some regions applied.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use hone_core::{Context, Error, Result, text};
use hone_sandbox::Scratch;
use serde_json::json;

use super::package::Package;
use super::record::{Outcome, Purpose, Record};

const WATCHER: &str = include_str!("../../../python/steps.py");
/// With the package, a run may take ten times as long as without, and this much more for builds.
const BUILD_ALLOWANCE: Duration = Duration::from_secs(900);
const SHOWN_LINES: usize = 12;

pub struct Script<'a> {
    program: &'a OsString,
    args: &'a [OsString],
    package: &'a Package,
    scratch: Scratch,
    search_path: OsString,
    longest_plain_run: Cell<Duration>,
}

impl<'a> Script<'a> {
    pub fn new(program: &'a OsString, args: &'a [OsString], package: &'a Package) -> Result<Self> {
        let scratch = hone_sandbox::scratch()?;
        let watcher = scratch.path().join("watcher");
        fs_err::create_dir(&watcher)?;
        fs_err::write(watcher.join("sitecustomize.py"), WATCHER)?;
        let mut folders = vec![watcher, package.folder.clone()];
        if let Some(existing) = std::env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty()) {
            folders.extend(std::env::split_paths(&existing));
        }
        let search_path = std::env::join_paths(folders).map_err(|_| {
            Error::input("a folder with `:` in its path cannot go on PYTHONPATH")
                .hint("move the package")
        })?;
        Ok(Self {
            program,
            args,
            package,
            scratch,
            search_path,
            longest_plain_run: Cell::default(),
        })
    }

    /// With no region in `only`, the package is not imported.
    pub async fn run(&self, only: &[String], purpose: Purpose) -> Result<Outcome> {
        let records = tempfile::tempdir_in(self.scratch.path())?;
        let log = records.path().join("stderr");
        let window = match purpose {
            Purpose::Check => None,
            Purpose::Time(window) => window,
        };
        let settings = json!({
            "module": self.package.module,
            "only": only,
            "is_check": purpose == Purpose::Check,
            "window": window,
            "records": records.path().to_string_lossy(),
        });
        let started = Instant::now();
        let mut child = tokio::process::Command::new(self.program)
            .args(self.args)
            .env("PYTHONPATH", &self.search_path)
            .env("HONE_COMPARE", settings.to_string())
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log)?)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                Error::input(format!("cannot run `{}`: {error}", self.program.display()))
                    .hint("write `-- python your_script.py`")
            })?;
        let status = if only.is_empty() {
            let status = child.wait().await?;
            self.longest_plain_run
                .update(|longest| longest.max(started.elapsed()));
            status
        } else {
            let limit = self.longest_plain_run.get() * 10 + BUILD_ALLOWANCE;
            let Ok(status) = tokio::time::timeout(limit, child.wait()).await else {
                let why = format!("the script did not end within {} s", limit.as_secs());
                return Ok(Outcome::Failed(why));
            };
            status?
        };
        let process_seconds = started.elapsed().as_secs_f64();
        if !status.success() {
            let ending = hone_sandbox::describe_ending(status);
            let why = format!("the script {ending}\n{}", last_lines(&log)?);
            return Ok(Outcome::Failed(why.trim_end().into()));
        }
        let mut record = busiest_record(records.path())?;
        if let Some(problem) = record.problem {
            let why = format!("the package cannot be applied: {problem}");
            return Ok(Outcome::Failed(why));
        }
        if window.is_none() {
            record.seconds = Some(process_seconds);
        }
        Ok(Outcome::Ran(record))
    }
}

fn last_lines(log: &Path) -> Result<String> {
    let bytes = fs_err::read(log)?;
    let log = String::from_utf8_lossy(&bytes);
    let lines = Vec::from_iter(log.lines().map(|line| text::clip(line, 300)));
    let shown = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    Ok(text::join(shown, "\n"))
}

/// Of several processes, such as a job's ranks, the one that did the most stands for all.
fn busiest_record(folder: &Path) -> Result<Record> {
    let mut paths = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "json"));
    // Ranks are started in order, so a tie goes to the same one in every run.
    paths.sort();
    let mut records: Vec<Record> = Vec::new();
    for path in paths {
        let record = serde_json::from_slice(&fs_err::read(path)?);
        records.push(record.doing("reading what the script did")?);
    }
    let work = |record: &Record| {
        let calls = record.counts.values().map(|it| it.fast + it.fallback);
        (record.steps, calls.sum::<u64>())
    };
    records.into_iter().max_by_key(work).ok_or_else(|| {
        Error::input("the command ran no Python that could be watched").hint(
            "write `-- python your_script.py`, without -I, -E or -S, and do not end it with os._exit",
        )
    })
}

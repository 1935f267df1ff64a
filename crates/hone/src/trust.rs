//! The user's approvals of settings that run a program or direct a key.
//!
//! An approval is of one file, a `hone.toml` or a run's ledger, at its path and with those
//! settings. It is kept in the user's state folder, so nothing that is cloned or copied brings its
//! own.

pub mod runs;

use std::path::{Path, PathBuf};

use hone_core::{Context, Digest, Error, Result, secrets, text};
use hone_fs::{files, folders};
use serde::{Deserialize, Serialize};

/// One value of one setting.
#[derive(Clone, Serialize, Deserialize)]
pub struct Line {
    pub flag: String,
    value: String,
    /// As a ledger has it: without its keys.
    redacted: String,
}

impl Line {
    pub fn new(flag: &str, value: &str) -> Self {
        Self {
            flag: flag.into(),
            value: value.into(),
            redacted: secrets::redacted(value),
        }
    }
}

impl PartialEq for Line {
    fn eq(&self, other: &Self) -> bool {
        self.flag == other.flag && self.value == other.value
    }
}

/// Quoted, so that no line break or invisible character in it can mislead.
impl std::fmt::Display for Line {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} = {:?}",
            self.flag,
            secrets::redacted_for_review(&self.value)
        )
    }
}

#[derive(Serialize, Deserialize)]
pub struct Approval {
    pub path: PathBuf,
    pub lines: Vec<Line>,
}

/// Absolute, with links followed as far as it exists.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(Path::new(".").join(path)).unwrap_or_else(|_| path.into());
    let through = |ancestor: &Path| {
        let rest = path.strip_prefix(ancestor).ok()?;
        Some(ancestor.canonicalize().ok()?.join(rest))
    };
    path.ancestors()
        .find_map(through)
        .unwrap_or_else(|| path.clone())
        .components()
        .collect()
}

/// The absolute path of a file. If the file itself is a link, that is not followed: relative paths
/// in it start from the link's folder, so an approval of its target does not cover it.
pub fn located(file: &Path) -> PathBuf {
    resolved(file.parent().unwrap_or(file)).join(file.file_name().unwrap_or_default())
}

fn folder() -> Result<PathBuf> {
    let none = || {
        Error::machine("there is no folder to keep approvals in").hint("set HOME or XDG_STATE_HOME")
    };
    Ok(folders::state().ok_or_else(none)?.join("approvals"))
}

fn record_of(path: &Path) -> Result<PathBuf> {
    let digest = Digest::of(&located(path).to_string_lossy());
    Ok(folder()?.join(format!("{digest}.json")))
}

/// A damaged record approves nothing.
fn read(record: &Path) -> Option<Approval> {
    serde_json::from_slice(&std::fs::read(record).ok()?).ok()
}

pub fn approved(path: &Path) -> Vec<Line> {
    record_of(path)
        .ok()
        .and_then(|record| read(&record))
        .map(|approval| approval.lines)
        .unwrap_or_default()
}

/// Replaces whatever was approved of `path`.
pub fn approve(path: &Path, lines: Vec<Line>) -> Result<()> {
    let approval = Approval {
        path: located(path),
        lines,
    };
    let json = serde_json::to_string(&approval).doing("keeping the approval")?;
    files::write_private(&record_of(path)?, json)
        .map_err(|error| error.hint("set XDG_STATE_HOME to a folder of yours"))
}

/// Returns whether anything was approved.
pub fn revoke(path: &Path) -> Result<bool> {
    match fs_err::remove_file(record_of(path)?) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(false),
        removed => Ok(removed.map(|()| true)?),
    }
}

pub fn all() -> Result<Vec<Approval>> {
    let records = std::fs::read_dir(folder()?).into_iter().flatten().flatten();
    let mut approvals = Vec::from_iter(records.filter_map(|record| read(&record.path())));
    approvals.sort_by(|one, other| one.path.cmp(&other.path));
    Ok(approvals)
}

pub fn listed(lines: &[Line]) -> String {
    text::join(lines.iter().map(|line| format!("  {line}")), "\n")
}

/// `arguments` are those of the `hone trust` that approves `subject`.
pub fn refusal(subject: &str, arguments: &str, lines: &[Line]) -> Error {
    Error::input(format!(
        "{subject} has settings that can run a program, or use your keys, files or money, and you \
         have not approved them:\n{}",
        listed(lines)
    ))
    .hint(format!(
        "if they are what you want, run `hone trust {arguments}`; or give your own as flags"
    ))
}

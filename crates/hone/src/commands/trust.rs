use std::path::{Path, PathBuf};

use hone_agent::WaitingStart;
use hone_core::{Error, Result, text};
use serde_json::{Value, json};

use super::Status;
use crate::options::Globals;
use crate::trust::runs::{self, Stored};
use crate::trust::{self, Approval, Line};
use crate::{config, output};

/// Approve the settings of a hone.toml, or of someone else's run, that run a program or use your
/// keys
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone trust\n  hone trust last\n  hone trust --list\n  hone trust \
                  --revoke hone.toml"
)]
pub struct Args {
    /// A file of settings or its folder; or a run's id, the start of one, or `last`
    #[arg(default_value = config::FILE, value_name = "FILE|RUN")]
    subject: String,
    /// Show all that is approved
    #[arg(long, conflicts_with_all = ["subject", "revoke"])]
    list: bool,
    /// Take the approval back
    #[arg(long)]
    revoke: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    if args.list {
        list(globals)?;
    } else if args.revoke {
        revoke(&args.subject, globals)?;
    } else {
        approve(&args.subject, globals)?;
    }
    Ok(Status::Done)
}

fn list(globals: &Globals) -> Result<()> {
    let approvals = trust::all()?;
    let document = Value::from_iter(
        approvals
            .iter()
            .map(|approval| as_json(&approval.path, &approval.lines)),
    );
    let described = |Approval { path, lines }: &Approval| {
        format!("{}\n{}", path.display(), trust::listed(lines))
    };
    output::result(globals.json, &document, || match approvals.is_empty() {
        true => "Nothing is approved.".into(),
        false => text::join(approvals.iter().map(described), "\n"),
    })
}

fn approve(subject: &str, globals: &Globals) -> Result<()> {
    let (path, lines) = approvable(subject, globals)?;
    if !lines.is_empty() {
        trust::approve(&path, lines.clone())?;
    }
    output::result(globals.json, &as_json(&path, &lines), || {
        let path = output::shell_path(&path);
        if lines.is_empty() {
            format!("Nothing in {path} needs approval.")
        } else {
            format!("Approved in {path}:\n{}", trust::listed(&lines))
        }
    })
}

/// The file that holds `subject`'s settings, and those of them that need approval.
fn approvable(subject: &str, globals: &Globals) -> Result<(PathBuf, Vec<Line>)> {
    let Some(file) = file(subject) else {
        let stored = run(subject, globals)?;
        return Ok((stored.path, runs::lines(&stored.settings)));
    };
    if !file.is_file() {
        let message = format!("there is no {}", output::shell_path(&file));
        return Err(Error::input(message).hint("name a file of settings, or a run"));
    }
    let lines = config::approvable(&file)?;
    Ok((file, lines))
}

fn revoke(subject: &str, globals: &Globals) -> Result<()> {
    let path = match file(subject) {
        Some(file) => file,
        // As `--list` shows a ledger, which may be gone.
        None if !trust::approved(Path::new(subject)).is_empty() => subject.into(),
        None => run(subject, globals)?.path,
    };
    let was_approved = trust::revoke(&path)?;
    let document =
        json!({ "file": trust::located(&path).to_string_lossy(), "revoked": was_approved });
    output::result(globals.json, &document, || {
        let state = if was_approved { "no longer" } else { "not" };
        format!("{} is {state} approved.", output::shell_path(&path))
    })
}

/// The file of settings that `subject` names, unless it names a run.
fn file(subject: &str) -> Option<PathBuf> {
    let path = Path::new(subject);
    let inside = path.join(config::FILE);
    if inside.is_file() {
        return Some(inside);
    }
    path.extension()
        .is_some_and(|extension| extension == "toml")
        .then(|| path.into())
}

fn run(name: &str, globals: &Globals) -> Result<Stored> {
    let home = globals.home()?;
    match WaitingStart::find(&home, name)? {
        Some(start) => Ok(Stored::new(start.file(&home), name, start.settings)),
        None => Stored::of(globals, &home.ledger(name)?),
    }
}

fn as_json(path: &Path, lines: &[Line]) -> Value {
    let settings = Value::from_iter(lines.iter().map(Line::to_string));
    json!({ "file": trust::located(path).to_string_lossy(), "settings": settings })
}

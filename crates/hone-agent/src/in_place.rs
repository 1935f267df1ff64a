//! Writing a run's winner into the user's own files. This is the only code that does.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use hone_core::verdict::Evidence;
use hone_core::{Error, Result, Task, text};
use hone_export::patch::{self, Change, Winner};
use hone_ledger::{Ending, Purpose, diff};

use crate::{Session, Settings, Summary};

/// The user's folder, if the winner could be written there.
pub fn checkout(task: &Task, settings: &Settings) -> Result<PathBuf> {
    let Some(checkout) = &task.checkout else {
        return Err(Error::input(
            "this task's baseline is no file of yours, so nothing can be changed in place",
        )
        .hint(
            "leave out `--in-place`; `hone solution` writes a winner in another format's own way",
        ));
    };
    let other =
        |extension| hone_core::Language::of(&format!(".{extension}")) != task.baseline.language();
    if settings
        .language
        .and_then(hone_core::Stack::extension)
        .is_some_and(other)
    {
        return Err(Error::input(format!(
            "a kernel in another language cannot take the place of `{}`",
            task.baseline.main
        ))
        .hint("leave out `--in-place` or `--language`"));
    }
    if let Some(saved) = task.saved.get(&task.baseline.main) {
        patch::editable(&task.baseline.main, &saved.0)?;
    }
    Ok(checkout.clone())
}

/// What `--in-place` does as a run ends. It is a fault to write nothing, unless the run has only
/// paused.
pub fn finish(session: &Session, checkout: &Path, summary: &mut Summary) -> Result<()> {
    let unwritten = |error: Error, hint: &str| {
        Error {
            message: format!("nothing was written in place, since {error}"),
            ..error
        }
        .hint(hint)
    };
    if !summary.confirmed {
        let has_paused = matches!(
            summary.record.stopped,
            Some(Ending::Planned | Ending::Manual | Ending::Waiting | Ending::Interrupted)
        );
        let no_winner = Error::input("no kernel was confirmed faster than yours");
        return if has_paused {
            Ok(())
        } else {
            Err(unwritten(
                no_winner,
                "`hone ledger attempts` shows what was tried",
            ))
        };
    }
    let hint = format!(
        "`hone export {}` writes the winner as a package, and as a patch where it can",
        session.run.id()
    );
    let (applied, change) = apply(session, checkout).map_err(|error| unwritten(error, &hint))?;
    summary.applied = applied;
    summary.notes.push(change.reach);
    summary.notes.extend(change.caveats);
    if session.task.gradients {
        summary.notes.push(
            "gradients flowed through the recorded calls, and such calls gain nothing".into(),
        );
    }
    Ok(())
}

/// Replaces no file until all are ready. Returns those that changed.
fn apply(session: &Session, checkout: &Path) -> Result<(Vec<PathBuf>, Change)> {
    let ledger = session.run.ledger();
    let original = patch::users_files(&session.task)?;
    let change_for = |attempt: u32, evidence: &Evidence| {
        let kernel = session.run.version(attempt)?.candidate;
        let mut change = patch::of(
            &session.task,
            &Winner {
                kernel: &kernel,
                evidence,
                device: &session.environment.device,
            },
        )?;
        let main = &session.task.baseline.main;
        change.files.insert(
            main.clone(),
            patch::with_launch_of(main, &original[main], &change.files[main]),
        );
        Ok::<_, Error>(change)
    };
    let best = session.run.best()?.attempt.unwrap_or_default();
    let last = ledger
        .current_verdict(best, Purpose::Final)?
        .ok_or_else(|| Error::machine("the last race is missing"))?;
    let change = change_for(best, &last.evidence)?;

    // A run that was resumed may have written an earlier winner.
    let mut written_before = Vec::new();
    for rung in ledger.optimizations()? {
        let races = ledger
            .judgements(rung.attempt)?
            .into_iter()
            .filter(|judgement| judgement.purpose == Purpose::Final);
        written_before
            .extend(races.flat_map(|race| change_for(rung.attempt, &race.verdict.evidence)));
    }
    let mut writes = Vec::new();
    for (path, wanted) in &change.files {
        let bytes = match fs_err::read(checkout.join(path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read?),
        };
        let now = bytes
            .as_deref()
            .map(text::decode)
            .transpose()
            .map_err(|error| error.at(path))?;
        let is_now = |source: Option<&String>| {
            source.map(|it| it.trim_end()) == now.as_deref().map(str::trim_end)
        };
        let is_ours = now.is_some()
            && written_before
                .iter()
                .any(|earlier| is_now(earlier.files.get(path)));
        let is_left_alone = original
            .get(path)
            .is_some_and(|before| before.trim_end() == wanted.trim_end())
            && !is_ours;
        if is_left_alone || is_now(Some(wanted)) {
            continue;
        }
        if !is_ours && !is_now(original.get(path)) {
            let what = if original.contains_key(path) {
                "has changed since the run began"
            } else {
                "is there already"
            };
            return Err(Error::input(format!(
                "`{}` {what}",
                checkout.join(path).display()
            )));
        }
        let saved = patch::editable(path, bytes.as_deref().unwrap_or_default())?;
        writes.push((
            original.contains_key(path),
            ready(
                &checkout.join(path),
                diff::as_saved(saved, wanted)?.as_bytes(),
            )?,
        ));
    }
    // New files go first, so that theirs never name one that is missing.
    writes.sort_by_key(|(is_theirs, _)| *is_theirs);
    let written = writes
        .into_iter()
        .map(|(_, (file, path))| file.persist(&path).map(|_| path).map_err(Error::machine));
    Ok((written.collect::<Result<_>>()?, change))
}

/// A file beside `path`, to take its place. A link stays one, and a file keeps its mode.
fn ready(path: &Path, content: &[u8]) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs_err::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    let usual = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    file.as_file()
        .set_permissions(path.metadata().map_or(usual, |before| before.permissions()))?;
    Ok((file, path))
}

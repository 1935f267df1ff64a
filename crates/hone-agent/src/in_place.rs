//! Writing a run's winner into the user's own files. This is the only code that does.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use hone_core::header::Header;
use hone_core::{Candidate, Error, Files, Result, Task, text};

use crate::{Session, Settings};

/// The user's folder, if the winner could be written there.
pub fn checkout(task: &Task, settings: &Settings) -> Result<PathBuf> {
    let Some(checkout) = &task.checkout else {
        return Err(Error::input("this task's baseline is no file of yours, so nothing can be changed in place")
            .hint("leave out `--in-place`; `hone solution` writes a winner in another format's own way"));
    };
    let other = |extension| hone_core::Language::of(&format!(".{extension}")) != task.baseline.language();
    if settings.language.and_then(hone_core::Stack::extension).is_some_and(other) {
        return Err(Error::input(format!(
            "a kernel in another language cannot take the place of `{}`",
            task.baseline.main
        ))
        .hint("leave out `--in-place` or `--language`"));
    }
    Ok(checkout.clone())
}

/// Replaces no file until all are ready. Returns those that changed.
pub fn apply(session: &Session, checkout: &Path) -> Result<Vec<PathBuf>> {
    let (baseline, best) = (&session.task.baseline, session.run.best()?.candidate);
    if best.language() != baseline.language() {
        return Err(Error::input(format!("`{}` is in another language than `{}`", best.main, baseline.main)));
    }
    let on_disk = |path: &str| match fs_err::read(checkout.join(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some),
    };
    let ladder =
        session.run.ledger().optimizations()?.into_iter().map(|rung| Ok(session.run.version(rung.attempt)?.candidate));
    let written_before =
        ladder.map(|rung: Result<_>| as_the_users(&rung?, baseline)).collect::<Result<Vec<Files>>>()?;
    let mut writes = Vec::new();
    for (path, source) in as_the_users(&best, baseline)? {
        let before = on_disk(&path)?;
        let now = before.as_deref().map(text::decode).transpose()?;
        let is_untouched = match (&now, baseline.files.get(&path)) {
            (Some(now), _) if written_before.iter().any(|files| files.get(&path) == Some(now)) => true,
            // Our copy ends in the launch that the task declares.
            (Some(now), Some(ours)) => {
                ours.strip_prefix(now.as_str()).is_some_and(|rest| without_header(rest).trim().is_empty())
            }
            (now, ours) => now.is_none() && ours.is_none(),
        };
        if baseline.files.get(&path) == Some(&source) || now.as_ref() == Some(&source) {
            continue;
        }
        if !is_untouched {
            return Err(Error::input(format!("`{}` has changed since the run began", checkout.join(&path).display())));
        }
        writes.push(ready(
            &checkout.join(path),
            hone_ledger::diff::as_saved(
                str::from_utf8(before.as_deref().unwrap_or_default()).map_err(Error::input)?,
                &source,
            )?
            .as_bytes(),
        )?);
    }
    writes.into_iter().map(|(file, path)| file.persist(&path).map(|_| path).map_err(Error::machine)).collect()
}

/// A file beside `path`, to take its place. A link stays one, and a file keeps its mode.
fn ready(path: &Path, content: &[u8]) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = path.parent().unwrap_or(Path::new("/"));
    fs_err::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    let usual = std::os::unix::fs::PermissionsExt::from_mode(0o644);
    file.as_file().set_permissions(path.metadata().map_or(usual, |before| before.permissions()))?;
    Ok((file, path))
}

fn without_header(source: &str) -> String {
    let header = Vec::from_iter(Header::lines(source).map(|(index, _)| index));
    source.lines().enumerate().filter(|(index, _)| !header.contains(index)).flat_map(|(_, line)| [line, "\n"]).collect()
}

/// The baseline's files without the lines that the task's own `launch` has put at the end of its main one.
pub fn as_on_disk(baseline: &Candidate) -> Files {
    let mut lines = Vec::from_iter(baseline.source().split_inclusive('\n'));
    while lines.pop_if(|line| Header::lines(line).next().is_some()).is_some() {}
    baseline.with_source(lines.concat()).files
}

/// With its knobs defined, and without the lines at its end that the task's own `launch` puts there.
pub fn as_the_users(kernel: &Candidate, baseline: &Candidate) -> Result<Files> {
    let added = Vec::from_iter(baseline.source().lines().rev().take_while(|line| Header::lines(line).next().is_some()));
    let mut lines = Vec::from_iter(
        kernel.header()?.knobs.defined_in(kernel.source(), kernel.is_python()).lines().map(str::to_owned),
    );
    lines.retain(|line| !added.contains(&line.as_str()));
    let mut files = kernel.files.clone();
    files.remove(&kernel.main);
    files.insert(baseline.main.clone(), lines.join("\n") + "\n");
    Ok(files)
}

/// Whether the user's own call of the kernel must change too.
pub fn is_called_otherwise(best: &Candidate, task: &Task, processors: u32) -> bool {
    let calls = |kernel: &Candidate| {
        let header = kernel.header().ok()?;
        let launch = |workload: &hone_core::task::Workload| {
            let mut scope = workload.scope();
            scope.extend(
                header
                    .knobs
                    .current()
                    .0
                    .into_iter()
                    .chain([(hone_core::header::PROCESSORS.to_owned(), processors.into())]),
            );
            (header.declares_launch().then(|| header.geometry(&scope).ok()), header.workspace_bytes(&scope).ok())
        };
        Some((Vec::from_iter(task.workloads.iter().map(launch)), header.args.clone(), header.flags.clone()))
    };
    // One that names no entry is entered by the other's, if it has that.
    let entry = |kernel: &Candidate, other: &Candidate| {
        let named = |kernel: &Candidate| kernel.header().ok()?.entry;
        named(kernel).or_else(|| named(other).filter(|name| kernel.mentions(name)))
    };
    calls(best) != calls(&task.baseline) || entry(best, &task.baseline) != entry(&task.baseline, best)
}

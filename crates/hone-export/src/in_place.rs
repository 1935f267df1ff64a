//! `--in-place`: writes a run's winner into the user's own files. No other code changes them.

use std::fs::Permissions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hone_core::verdict::{Evidence, Verdict};
use hone_core::{DeviceFacts, Error, Files, Language, Result, Stack, Task, text};
use hone_ledger::{Ending, Home, Ledger, Purpose, diff};
use tempfile::NamedTempFile;

use crate::patch::{self, Change, Winner};

/// The user's folder, if a winner in `language` could be written there.
pub fn checkout(task: &Task, language: Option<Stack>) -> Result<PathBuf> {
    let Some(checkout) = &task.checkout else {
        return Err(Error::input(
            "this task's baseline is no file of yours, so nothing can be changed in place",
        )
        .hint(
            "leave out `--in-place`; `hone solution` writes a winner in another format's own way",
        ));
    };
    let main = &task.baseline.main;
    if let Some(extension) = language.and_then(Stack::extension)
        && Language::of(&format!(".{extension}")) != task.baseline.language()
    {
        let message = format!("a kernel in another language cannot take the place of `{main}`");
        return Err(Error::input(message).hint("leave out `--in-place` or `--language`"));
    }
    if let Some(saved) = task.saved.get(main) {
        patch::editable(main, &saved.0)?;
    }
    Ok(checkout.clone())
}

#[derive(Default)]
pub struct Applied {
    /// The files that were changed or added.
    pub files: Vec<PathBuf>,
    /// Which calls get the kernel, and what is left for the user to do.
    pub notes: Vec<String>,
}

/// Writes the winner of a run that has stopped. Having no winner is an error, unless the run has
/// only paused.
pub fn apply(
    home: &Home,
    ledger: &Ledger,
    task: &Task,
    device: &DeviceFacts,
    checkout: &Path,
) -> Result<Applied> {
    let record = ledger.record()?;
    let Some((attempt, verdict)) = confirmed_winner(ledger)? else {
        let has_paused = matches!(
            record.stopped,
            Some(Ending::Planned | Ending::Manual | Ending::Waiting | Ending::Interrupted)
        );
        if has_paused {
            return Ok(Applied::default());
        }
        let better = task.rules.optimize.comparative();
        let why = Error::input(format!("no kernel was confirmed {better} than yours"));
        return Err(nothing_written(why).hint("`hone ledger attempts` shows what was tried"));
    };
    let changes = Changes {
        home,
        ledger,
        task,
        device,
    };
    write_winner(&changes, attempt, &verdict.evidence, checkout).map_err(|why| {
        nothing_written(why).hint(format!(
            "`hone export {}` writes the winner as a package, and as a patch where it can",
            record.run
        ))
    })
}

fn nothing_written(why: Error) -> Error {
    Error {
        message: format!("nothing was written in place, since {why}"),
        ..why
    }
}

/// The best attempt and its final verdict, if that is a win.
fn confirmed_winner(ledger: &Ledger) -> Result<Option<(u32, Verdict)>> {
    let Some(best) = ledger.optimizations()?.pop() else {
        return Ok(None);
    };
    let verdict = ledger.current_verdict(best.attempt, Purpose::Final)?;
    Ok(verdict
        .filter(Verdict::is_win)
        .map(|verdict| (best.attempt, verdict)))
}

fn write_winner(
    changes: &Changes,
    attempt: u32,
    evidence: &Evidence,
    checkout: &Path,
) -> Result<Applied> {
    let change = changes.of(attempt, evidence)?;
    let original = patch::users_files(changes.task)?;
    let files = write_files(
        checkout,
        &change.files,
        &original,
        &changes.of_all_winners()?,
    )?;
    let mut notes = vec![change.reach];
    notes.extend(change.caveats);
    if changes.task.gradients {
        notes.push(
            "gradients flowed through the recorded calls, and such calls gain nothing".into(),
        );
    }
    Ok(Applied { files, notes })
}

/// Works out what a run's attempts change in the user's files.
struct Changes<'a> {
    home: &'a Home,
    ledger: &'a Ledger,
    task: &'a Task,
    device: &'a DeviceFacts,
}

impl Changes<'_> {
    fn of(&self, attempt: u32, evidence: &Evidence) -> Result<Change> {
        let kernel = self.home.version(self.ledger, attempt)?.candidate;
        let winner = Winner {
            kernel: &kernel,
            evidence,
            device: self.device,
        };
        let mut change = patch::of(self.task, &winner)?;
        let main = &self.task.baseline.main;
        let original = patch::users_files(self.task)?;
        let source = patch::with_launch_of(main, &original[main], &change.files[main]);
        change.files.insert(main.clone(), source);
        Ok(change)
    }

    /// The files of each kernel that has had a final race. A resumed run may have written any.
    fn of_all_winners(&self) -> Result<Vec<Files>> {
        let mut all = Vec::new();
        for optimization in self.ledger.optimizations()? {
            for judgement in self.ledger.judgements(optimization.attempt)? {
                if judgement.purpose == Purpose::Final
                    && let Ok(change) = self.of(optimization.attempt, &judgement.verdict.evidence)
                {
                    all.push(change.files);
                }
            }
        }
        Ok(all)
    }
}

/// Brings the checkout from `original`, or from an `earlier` winner, to `wanted`, and returns the
/// files that changed. No file is replaced until all are staged, and none that the user has edited.
fn write_files(
    checkout: &Path,
    wanted: &Files,
    original: &Files,
    earlier: &[Files],
) -> Result<Vec<PathBuf>> {
    let mut added = Vec::new();
    let mut replaced = Vec::new();
    for (name, source) in wanted {
        let path = checkout.join(name);
        let bytes = match fs_err::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            read => Some(read?),
        };
        let current = match &bytes {
            Some(bytes) => Some(text::decode(bytes).map_err(|error| error.at(name))?),
            None => None,
        };
        let current = current.as_ref();
        let before = original.get(name);
        let is_earlier_winner = current.is_some()
            && earlier
                .iter()
                .any(|files| is_same(files.get(name), current));
        let is_untouched = is_same(before, Some(source)) && !is_earlier_winner;
        if is_untouched || is_same(current, Some(source)) {
            continue;
        }
        if !is_earlier_winner && !is_same(current, before) {
            let problem = match before {
                Some(_) => "has changed since the run began",
                None => "is there already",
            };
            return Err(Error::input(format!("`{}` {problem}", path.display())));
        }
        let saved = patch::editable(name, bytes.as_deref().unwrap_or_default())?;
        let staged = StagedFile::new(&path, &diff::as_saved(saved, source)?)?;
        match before {
            Some(_) => replaced.push(staged),
            None => added.push(staged),
        }
    }
    // New files go first, so that the user's files never refer to one that is missing.
    added
        .into_iter()
        .chain(replaced)
        .map(StagedFile::commit)
        .collect()
}

/// Whether two files, which may be absent, are the same but for white space at the end.
fn is_same(one: Option<&String>, other: Option<&String>) -> bool {
    one.map(|text| text.trim_end()) == other.map(|text| text.trim_end())
}

/// New content, written beside the file that it will replace.
struct StagedFile {
    staged: NamedTempFile,
    path: PathBuf,
}

impl StagedFile {
    /// A symbolic link stays a link, and a file keeps its mode.
    fn new(path: &Path, content: &str) -> Result<Self> {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = path.parent().unwrap_or(Path::new("/"));
        fs_err::create_dir_all(folder)?;
        let mut staged = NamedTempFile::new_in(folder)?;
        staged.write_all(content.as_bytes())?;
        let permissions = match path.metadata() {
            Ok(existing) => existing.permissions(),
            Err(_) => Permissions::from_mode(0o644),
        };
        staged.as_file().set_permissions(permissions)?;
        Ok(Self { staged, path })
    }

    fn commit(self) -> Result<PathBuf> {
        self.staged.persist(&self.path).map_err(Error::machine)?;
        Ok(self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(entries: &[(&str, &str)]) -> Files {
        entries
            .iter()
            .map(|&(name, text)| (name.into(), text.into()))
            .collect()
    }

    /// Patches `a.c` from "old" to "new" and adds `b.c`, where `a.c` now holds `on_disk`.
    fn patched(on_disk: &str, earlier: &[Files]) -> (Result<Vec<PathBuf>>, tempfile::TempDir) {
        let checkout = tempfile::tempdir().unwrap();
        fs_err::write(checkout.path().join("a.c"), on_disk).unwrap();
        let wanted = files(&[("a.c", "new\n"), ("b.c", "added\n")]);
        let written = write_files(
            checkout.path(),
            &wanted,
            &files(&[("a.c", "old\n")]),
            earlier,
        );
        (written, checkout)
    }

    #[test]
    fn new_files_are_written_before_those_that_refer_to_them() {
        let (written, _checkout) = patched("old\n", &[]);
        let written = written.unwrap();
        assert!(
            written[0].ends_with("b.c") && written[1].ends_with("a.c"),
            "{written:?}"
        );
    }

    #[test]
    fn an_edit_of_the_users_stops_every_write() {
        let (written, checkout) = patched("edited\n", &[]);
        assert!(
            written
                .unwrap_err()
                .message
                .contains("has changed since the run began")
        );
        assert_eq!(checkout.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn an_earlier_winner_is_replaced() {
        let (written, checkout) = patched("first\n", &[files(&[("a.c", "first\n")])]);
        written.unwrap();
        assert_eq!(
            fs_err::read_to_string(checkout.path().join("a.c")).unwrap(),
            "new\n"
        );
    }
}

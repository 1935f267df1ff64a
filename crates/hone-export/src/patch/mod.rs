//! What a run's winner changes in the user's own files, for `change.patch` and `--in-place` alike.
//!
//! Whatever replaces their code must be right wherever their code was. So a kernel takes its place
//! only if it has been shown to be as general. Any other goes into a file of its own, behind a
//! guard, or nowhere.

mod c_guard;
mod c_replacement;
mod c_source;
mod constants;
mod python_calls;
mod python_guard;
mod python_kernel;
mod python_source;

use hone_core::verdict::{Evidence, Generality};
use hone_core::{Candidate, DeviceFacts, Error, Files, Language, Result, Task, text};

pub use self::constants::with_launch_of;

/// A kernel, with what its last promotion or race found.
pub struct Winner<'a> {
    pub kernel: &'a Candidate,
    pub evidence: &'a Evidence,
    pub device: &'a DeviceFacts,
}

pub struct Change {
    /// The user's files as they are to be, with any new ones. Lines end in `\n`.
    pub files: Files,
    /// Which calls get the kernel, in a few sentences.
    pub reach: String,
    /// What is left for whoever merges it.
    pub caveats: Vec<String>,
}

/// What a patch is made from. In both sets of files, knobs are constants already.
struct Subject<'a> {
    task: &'a Task,
    winner: &'a Winner<'a>,
    original: Files,
    optimized: Files,
}

impl Winner<'_> {
    fn is_general(&self) -> bool {
        self.evidence.generality == Some(Generality::General)
    }
}

/// The error says why their code cannot be changed.
pub fn of(task: &Task, winner: &Winner) -> Result<Change> {
    let (baseline, kernel) = (&task.baseline, winner.kernel);
    if !task.is_in_our_format() {
        return Err(Error::input(
            "the task is in another format, whose own file `hone solution` writes",
        ));
    }
    if kernel.language() != baseline.language() {
        return Err(Error::input("the kernel is in another language"));
    }
    if !kernel.branches()?.is_empty() {
        return Err(Error::input("the kernel dispatches by size"));
    }
    let original = Candidate {
        main: baseline.main.clone(),
        files: users_files(task)?,
    };
    let mut optimized = original.with_source(kernel.source().to_owned());
    // A file that the kernel does not use was not judged. Python may open any.
    let used = kernel.used_files();
    let is_judged =
        |path: &String| used.contains(&path) || (kernel.is_python() && !path.ends_with(".py"));
    optimized.files.extend(
        kernel
            .files
            .clone()
            .into_iter()
            .filter(|(path, _)| *path != kernel.main && is_judged(path)),
    );
    let subject = Subject {
        task,
        winner,
        original: constants::in_files(&original)?,
        optimized: constants::in_files(&optimized)?,
    };
    match kernel.language()? {
        Language::Python => python_guard::change(&subject),
        Language::C | Language::Cpp | Language::Cuda => c_replacement::change(&subject),
        Language::Ptx | Language::Other => Err(Error::input(
            "only C, C++, CUDA and Python files are patched",
        )),
    }
}

/// The baseline's files without the `hone:` lines that the task adds.
pub fn users_files(task: &Task) -> Result<Files> {
    let decoded = |path: &String| {
        Ok((
            path.clone(),
            text::decode(&task.saved_bytes(path).unwrap_or_default())?,
        ))
    };
    task.baseline.files.keys().map(decoded).collect()
}

/// A file's bytes as text that can be written back as it came.
pub fn editable<'a>(path: &str, bytes: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| Error::input(format!("`{path}` is not UTF-8")).hint("save it as UTF-8"))
}

/// The folder of `path`, with its slash, and its file's stem and extension.
fn split_path(path: &str) -> (&str, &str, &str) {
    let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
    let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
    (folder, stem, extension)
}

/// Where `part`, a slice of `source`, starts in it.
fn offset_in(source: &str, part: &str) -> usize {
    part.as_ptr().addr() - source.as_ptr().addr()
}

impl Subject<'_> {
    /// `_optimized`, or `_optimized2` in files that an earlier patch has changed.
    fn suffix(&self) -> String {
        let is_free = |suffix: &String| {
            self.original
                .iter()
                .all(|(path, source)| !path.contains(suffix) && !source.contains(suffix))
        };
        let mut suffixes = std::iter::once("_optimized".to_owned())
            .chain((2..).map(|count| format!("_optimized{count}")));
        suffixes.find(is_free).expect("the files are finite")
    }
}

#[cfg(test)]
mod tests;

//! A candidate: the source files of one version of a kernel.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::dependency::{self, Dependency};
use crate::dispatch::Branch;
use crate::header::Header;
use crate::header::inheritance::inherited_lines;
use crate::knobs::{KnobsByFile, Setting};
use crate::{Digest, Error, Files, Language, Result, capability_of, text};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// The file that is compiled, and that carries the `hone:` header.
    pub main: String,
    pub files: Files,
}

impl Candidate {
    pub const MAX_FILES: usize = 200;
    pub const MAX_FILE_BYTES: usize = 4 << 20;

    pub fn single(path: &str, source: impl Into<String>) -> Self {
        Self {
            main: path.to_owned(),
            files: Files::from([(path.to_owned(), source.into())]),
        }
    }

    pub fn source(&self) -> &str {
        self.files.get(&self.main).map_or("", String::as_str)
    }

    pub fn language(&self) -> Result<Language> {
        Language::of(&self.main)
    }

    pub fn is_python(&self) -> bool {
        self.language() == Ok(Language::Python)
    }

    /// The main file's launch, with the knobs of all the files that it uses.
    pub fn header(&self) -> Result<Header> {
        Header::of_files(&self.main, &self.files)
    }

    /// What its files include or import.
    pub fn dependencies(&self) -> Vec<Dependency<'_>> {
        dependency::in_files(&self.files)
    }

    /// The main file, then the files that it includes or imports, directly or not.
    pub fn used_files(&self) -> Vec<&String> {
        dependency::used_files(&self.main, &self.files)
    }

    /// The names by which its Python files can be imported, up to their first dot.
    pub fn modules(&self) -> BTreeSet<&str> {
        dependency::top_level_modules(&self.files)
    }

    /// The same candidate with its knobs set to `setting`.
    pub fn with_setting(&self, setting: &Setting) -> Result<Self> {
        let knobs = KnobsByFile::read(&self.main, &self.files)?;
        Ok(Self {
            main: self.main.clone(),
            files: knobs.with_setting(setting)?,
        })
    }

    /// A Python kernel as it is run, with an assignment in place of each knob's declaration.
    pub fn with_knobs_assigned(&self) -> Result<Self> {
        let knobs = KnobsByFile::read(&self.main, &self.files)?;
        Ok(Self {
            main: self.main.clone(),
            files: knobs.with_assignments(),
        })
    }

    /// Whether it is host code with a `hone_launch` of its own.
    pub fn defines_launcher(&self) -> bool {
        let mut uses = self
            .files
            .values()
            .flat_map(|source| source.split("hone_launch").skip(1));
        uses.any(|rest| rest.trim_start().starts_with('('))
    }

    /// Whether it has a `hone_launch` that takes the stream from its call.
    pub fn reads_stream(&self) -> bool {
        self.defines_launcher()
            && self
                .files
                .values()
                .any(|source| source.contains("->stream"))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self)
    }

    /// Removes blank lines and comment lines from the main file, except for its `hone:` header.
    #[must_use]
    pub fn without_comments(&self) -> Self {
        let is_kept = |line: &&str| {
            let code = line.trim();
            let is_code = !code.is_empty() && !code.starts_with(self.comment_mark());
            is_code || line.contains("hone:")
        };
        self.with_source(text::join(self.source().lines().filter(is_kept), "\n"))
    }

    fn comment_mark(&self) -> &'static str {
        if self.is_python() { "#" } else { "//" }
    }

    /// Adds or replaces a file. The path is checked here, since it will be written to disk and to
    /// git.
    pub fn write(&mut self, path: &str, content: String) -> Result<()> {
        let path = path.strip_prefix("./").unwrap_or(path);
        check_path(path)?;
        let conflicts = |other: &&String| {
            path_within(other, path)
                .or(path_within(path, other))
                .is_some()
        };
        if let Some(other) = self.files.keys().find(conflicts) {
            return Err(Error::input(format!(
                "`{path}` and `{other}` cannot both be files"
            )));
        }
        let is_full = self.files.len() >= Self::MAX_FILES && !self.files.contains_key(path);
        if is_full || content.len() > Self::MAX_FILE_BYTES {
            let message = format!(
                "`{path}` is past the limit of {} files of {} each",
                Self::MAX_FILES,
                text::size(Self::MAX_FILE_BYTES as u64)
            );
            return Err(Error::input(message)
                .hint("name a library's folder under `include` in the task instead"));
        }
        self.files.insert(path.to_owned(), content);
        Ok(())
    }

    /// Applies the checks of [`Self::write`] to a candidate that was deserialized or assembled.
    pub fn checked(self) -> Result<Self> {
        let mut checked = Self {
            main: self.main,
            files: Files::new(),
        };
        for (path, source) in self.files {
            checked.write(&path, source)?;
        }
        if !checked.files.contains_key(&checked.main) {
            let main = text::clip(&checked.main, 80);
            return Err(Error::input(format!("the kernel has no file `{main}`")));
        }
        Ok(checked)
    }

    /// Gives a file without a launch of its own the launch of `parent`. The parent's knobs are
    /// copied only if the kernel or the launch uses them.
    #[must_use]
    pub fn inheriting_launch(self, parent: &Self) -> Self {
        if self.language() != parent.language() || self.defines_launcher() {
            return self;
        }
        match inherited_lines(parent.source(), &self.main, &self.files) {
            Ok(lines) => self.with_header_lines(&lines),
            _ => self,
        }
    }

    /// Adds `hone:` lines at the end, so that a compiler's line numbers stay those of the file as
    /// it was given.
    #[must_use]
    pub fn with_header_lines(self, lines: &str) -> Self {
        if lines.is_empty() {
            return self;
        }
        let mut source = self.source().to_owned();
        if !source.ends_with('\n') {
            source.push('\n');
        }
        source += &lines.replace("// hone:", &format!("{} hone:", self.comment_mark()));
        self.with_source(source)
    }

    #[must_use]
    pub fn with_source(&self, source: String) -> Self {
        let mut changed = self.clone();
        changed.files.insert(self.main.clone(), source);
        changed
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.files
            .values()
            .any(|source| text::names_in(source).any(|word| word == name))
    }

    /// Gives the main file the same stem as `other`'s. It keeps its extension.
    #[must_use]
    pub fn renamed_like(mut self, other: &Self) -> Self {
        let stem = other
            .main
            .rsplit_once('.')
            .map_or(other.main.as_str(), |(stem, _)| stem);
        let extension = self
            .main
            .rsplit_once('.')
            .map_or("", |(_, extension)| extension);
        let main = format!("{stem}.{extension}");
        if !self.files.contains_key(&main)
            && let Some(source) = self.files.remove(&self.main)
        {
            self.files.insert(main.clone(), source);
            self.main = main;
        }
        self
    }

    /// Explains why the kernel cannot run on `architecture`, if its header's `arch` excludes it.
    pub fn unsuited_to(&self, architecture: &str) -> Option<String> {
        let supported = self.header().ok()?.arch?;
        if supported.contains(capability_of(architecture)?) {
            return None;
        }
        Some(format!(
            "`{}` is written for {supported}, and the GPU is {architecture}",
            self.main
        ))
    }

    /// Returns a dispatcher's branches. Any other kernel has none.
    pub fn branches(&self) -> Result<Vec<Branch<Self>>> {
        let listed = self.header()?.dispatch;
        if let Some((last, others)) = listed.split_last()
            && (last.test.is_some() || others.iter().any(|branch| branch.test.is_none()))
        {
            return Err(self.dispatch_error("every branch but the last needs a test"));
        }
        let mut branches = Vec::new();
        for Branch { kernel: path, test } in listed {
            let kernel = self.branch_kernel(&path)?;
            branches.push(Branch { kernel, test });
        }
        Ok(branches)
    }

    /// Extracts the kernel whose main file is `path`, with all files in the path's first folder.
    fn branch_kernel(&self, path: &str) -> Result<Self> {
        let Some((folder, main)) = path
            .split_once('/')
            .filter(|_| self.files.contains_key(path))
        else {
            return Err(self.dispatch_error(&format!("`{path}` is no file in a folder")));
        };
        let mut kernel = Self {
            main: main.into(),
            files: Files::new(),
        };
        for (file, source) in &self.files {
            if let Some(inner) = path_within(folder, file) {
                kernel.files.insert(inner.to_owned(), source.clone());
            }
        }
        if !kernel.header()?.dispatch.is_empty() || kernel.is_python() != self.is_python() {
            let message = format!("`{path}` dispatches too, or mixes Python with other languages");
            return Err(self.dispatch_error(&message));
        }
        Ok(kernel)
    }

    fn dispatch_error(&self, message: &str) -> Error {
        Error::input(message)
            .at(&self.main)
            .hint("write `hone: dispatch FOLDER/FILE if TEST`, and last one with no test")
    }

    /// Returns a dispatcher's branches, or any other kernel as a single branch.
    pub fn parts(&self) -> Result<Vec<Branch<Self>>> {
        let mut branches = self.branches()?;
        if branches.is_empty() {
            branches.push(Branch {
                kernel: self.clone(),
                test: None,
            });
        }
        Ok(branches)
    }

    /// Builds a dispatcher. Each branch gives the name of a folder and the kernel to put in it.
    pub fn dispatching(branches: &[Branch<(String, Self)>]) -> Result<Self> {
        let Some(Branch {
            kernel: (_, last), ..
        }) = branches.last()
        else {
            return Err(Error::input("a dispatcher needs a branch"));
        };
        let mark = last.comment_mark();
        let extension = last.main.rsplit('.').next().unwrap_or_default();
        let mut dispatcher = Self {
            main: format!("dispatch.{extension}"),
            files: Files::new(),
        };
        let mut source = String::new();
        for branch in branches {
            let (folder, kernel) = &branch.kernel;
            source += &format!("{mark} hone: dispatch {folder}/{}", kernel.main);
            if let Some(test) = &branch.test {
                source += &format!(" if {test}");
            }
            source.push('\n');
            for (path, text) in &kernel.files {
                dispatcher.write(&format!("{folder}/{path}"), text.clone())?;
            }
        }
        Ok(dispatcher.with_source(source))
    }
}

/// Refuses a path that could leave the kernel's folder, be read as a flag, or reach git's own
/// files.
fn check_path(path: &str) -> Result<()> {
    let is_plain = |part: &str| {
        (1..=200).contains(&part.len())
            && !part.starts_with(['.', '-'])
            && !part.eq_ignore_ascii_case("git~1")
    };
    let is_special = |letter: char| letter.is_control() || matches!(letter, '\\' | '"');
    if path.len() <= 1000 && path.split('/').all(is_plain) && !path.contains(is_special) {
        return Ok(());
    }
    let path = text::clip(path, 80);
    let message = format!("`{path}` is not a path inside the kernel's folder");
    let hint = "use a relative path such as `tile.h`, no part of which starts with `.` or `-`";
    Err(Error::input(message).hint(hint))
}

/// Returns `path` relative to `folder`, if it lies inside it.
fn path_within<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(folder)?.strip_prefix('/')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_cannot_leave_the_folder() {
        let mut candidate = Candidate::single("k.c", "");
        for path in [
            "../x",
            "/etc/passwd",
            "a/../../x",
            ".git/config",
            "a//b",
            "",
            "k.c/x",
            "-o",
            "a\nb",
        ] {
            assert!(candidate.write(path, String::new()).is_err(), "{path:?}");
        }
        candidate.write("./tiles/größe 1.h", "x".into()).unwrap();
        assert_eq!(candidate.files["tiles/größe 1.h"], "x");
    }

    #[test]
    fn a_dispatcher_gives_back_the_kernels_that_it_was_made_of() {
        let small = Candidate::single("k.c", "small");
        let large = Candidate::single("k.c", "large");
        let dispatcher = Candidate::dispatching(&[
            Branch {
                kernel: ("a".into(), small.clone()),
                test: Some("n <= 8".parse().unwrap()),
            },
            Branch {
                kernel: ("ab".into(), large.clone()),
                test: None,
            },
        ]);
        let branches = dispatcher.unwrap().branches().unwrap();
        let kernels = Vec::from_iter(branches.into_iter().map(|branch| branch.kernel));
        assert_eq!(kernels, [small, large]);
    }

    #[test]
    fn a_file_without_a_header_is_launched_like_its_parent() {
        let parent = Candidate::single(
            "k.cu",
            "// hone: entry = f\n// hone: knob T = 1 in 1, 2\nold",
        );
        let inherit = |source: &str| {
            Candidate::single("k.cu", source)
                .inheriting_launch(&parent)
                .source()
                .to_owned()
        };
        assert_eq!(inherit("new"), "new\n// hone: entry = f\n");
        assert_eq!(
            inherit("x[T]"),
            "x[T]\n// hone: entry = f\n// hone: knob T = 1 in 1, 2\n"
        );
        assert_eq!(
            inherit("// hone: knob U in 3\nf()"),
            "// hone: knob U in 3\nf()\n// hone: entry = f\n"
        );
        assert_eq!(
            inherit("// hone: knob U in 3\ng()"),
            "// hone: knob U in 3\ng()"
        );
        assert_eq!(
            inherit("// hone: entry = g\nnew"),
            "// hone: entry = g\nnew"
        );
    }
}

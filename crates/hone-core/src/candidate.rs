//! A candidate: the source files of one version of a kernel.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::header::Header;
use crate::{Digest, Error, Result, Target, text};

/// Text by relative path.
pub type Files = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Language {
    Cuda,
    C,
    Cpp,
    Ptx,
    Python,
    /// Whatever the task's own build command takes.
    Other,
}

impl Language {
    pub fn of(path: &str) -> Result<Self> {
        let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
        match extension.to_ascii_lowercase().as_str() {
            "cu" | "cuh" => Ok(Self::Cuda),
            "c" => Ok(Self::C),
            "cpp" | "cc" | "cxx" => Ok(Self::Cpp),
            "ptx" => Ok(Self::Ptx),
            "py" => Ok(Self::Python),
            "rs" | "zig" | "s" | "ispc" | "f90" | "mojo" => Ok(Self::Other),
            _ => Err(
                Error::input(format!("cannot tell the language of `{path}`")).hint(
                    "a kernel's file ends in .cu, .ptx, .py, .c or .cpp, or for a task with \
                     `build`, in .rs, .zig, .s, .ispc, .f90 or .mojo",
                ),
            ),
        }
    }

    pub fn runs_on(self, target: Target) -> bool {
        match self {
            Self::Cuda | Self::Ptx => target == Target::Cuda,
            Self::C | Self::Cpp => target == Target::Cpu,
            Self::Python | Self::Other => true,
        }
    }
}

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
        let mut header = Header::parse(&self.main, self.source())?;
        // A dispatcher's other files are kernels of their own.
        if header.dispatch.is_empty() {
            self.add_knobs_of_siblings(&mut header.knobs)?;
        }
        Ok(header)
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

    /// Without the blank lines and the lines of comment in its main file, but for its header.
    #[must_use]
    pub fn without_comments(&self) -> Self {
        let mark = if self.is_python() { "#" } else { "//" };
        let counts = |line: &&str| {
            !(line.trim().is_empty() || line.trim_start().starts_with(mark))
                || line.contains("hone:")
        };
        self.with_source(text::join(self.source().lines().filter(counts), "\n"))
    }

    /// Adds or replaces a file. Its path is checked here, since it will be written to disk and to
    /// git.
    pub fn write(&mut self, path: &str, content: String) -> Result<()> {
        let path = path.strip_prefix("./").unwrap_or(path);
        let plain = |part: &str| {
            !part.is_empty()
                && part.len() <= 200
                && !part.starts_with(['.', '-'])
                && !part.eq_ignore_ascii_case("git~1")
        };
        let odd = |letter: char| letter.is_control() || matches!(letter, '\\' | '"');
        if path.len() > 1000 || !path.split('/').all(plain) || path.contains(odd) {
            return Err(Error::input(format!(
                "`{}` is not a path inside the kernel's folder",
                text::clip(path, 80)
            ))
            .hint(
                "use a relative path such as `tile.h`, no part of which starts with `.` or `-`",
            ));
        }
        let holds = |folder: &str, file: &str| {
            file.strip_prefix(folder)
                .is_some_and(|rest| rest.starts_with('/'))
        };
        if let Some(other) = self
            .files
            .keys()
            .find(|other| holds(other, path) || holds(path, other))
        {
            return Err(Error::input(format!(
                "`{path}` and `{other}` cannot both be files"
            )));
        }
        if content.len() > Self::MAX_FILE_BYTES
            || (self.files.len() >= Self::MAX_FILES && !self.files.contains_key(path))
        {
            let size = text::size(Self::MAX_FILE_BYTES as u64);
            return Err(Error::input(format!(
                "`{path}` is past the limit of {} files of {size} each",
                Self::MAX_FILES
            ))
            .hint("name a library's folder under `include` in the task instead"));
        }
        self.files.insert(path.to_owned(), content);
        Ok(())
    }

    /// Holds one that came from outside to all that [`Self::write`] demands.
    pub fn checked(self) -> Result<Self> {
        let mut checked = Self {
            main: self.main,
            files: Files::new(),
        };
        self.files
            .into_iter()
            .try_for_each(|(path, source)| checked.write(&path, source))?;
        let missing = Error::input(format!(
            "the kernel has no file `{}`",
            text::clip(&checked.main, 80)
        ));
        checked
            .files
            .contains_key(&checked.main)
            .then_some(checked)
            .ok_or(missing)
    }

    /// A file that does not say how it is launched is launched as `parent` is. The parent's knobs
    /// are left behind, unless the kernel or the launch uses them.
    #[must_use]
    pub fn inheriting_launch(self, parent: &Self) -> Self {
        if self.language() != parent.language() || self.defines_launcher() {
            return self;
        }
        match Header::inherited(parent, &self) {
            Ok(lines) => self.with_header_lines(&lines),
            _ => self,
        }
    }

    /// Adds `hone:` lines at the end, so that a compiler's line numbers stay those of the file as
    /// it was given.
    #[must_use]
    pub fn with_header_lines(self, lines: &str) -> Self {
        let lines = if self.is_python() {
            lines.replace("// hone:", "# hone:")
        } else {
            lines.to_owned()
        };
        let separator = if self.source().ends_with('\n') {
            ""
        } else {
            "\n"
        };
        if lines.is_empty() {
            self
        } else {
            self.with_source(format!("{}{separator}{lines}", self.source()))
        }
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

    /// The same candidate with its main file called as `other`'s is, but keeping its extension.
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

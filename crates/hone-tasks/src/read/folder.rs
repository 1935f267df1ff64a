//! Where a task's files are: on disk, or inside the binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hone_core::paths::normalised;
use hone_core::{Candidate, Error, Files, Language, Result, text};
use include_dir::{Dir, include_dir};
use regex_lite::Regex;

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../tasks");

pub struct Folder {
    /// Absolute on disk; relative to the built-in tasks otherwise.
    root: PathBuf,
    /// As the user wrote it, for messages.
    shown: PathBuf,
}

impl Folder {
    pub fn on_disk(path: &Path) -> Result<Self> {
        let root = Path::new(".").join(path).canonicalize();
        let root = root.map_err(|error| {
            Error::input(format!("cannot open `{}`: {error}", path.display()))
                .hint("check the path")
        })?;
        Ok(Self {
            root,
            shown: path.to_owned(),
        })
    }

    /// The folder of the file at `path`, and the file's name.
    pub fn holding(path: &Path) -> Result<(Self, String)> {
        let Some(name) = path.file_name().filter(|_| !path.is_dir()) else {
            return Err(Error::input(format!("`{}` is a folder", path.display()))
                .hint("name the kernel's file"));
        };
        Ok((
            Self::on_disk(path.parent().unwrap_or(Path::new("")))?,
            name.to_string_lossy().into_owned(),
        ))
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Self::built_in_names()
            .iter()
            .any(|known| known == name)
            .then(|| Self {
                root: name.into(),
                shown: name.into(),
            })
    }

    pub fn built_in_names() -> Vec<String> {
        let folders = BUILT_IN
            .dirs()
            .flat_map(|folder| folder.dirs().chain([folder]));
        let tasks = folders
            .map(|folder| folder.path())
            .filter(|folder| BUILT_IN.contains(folder.join(super::TASK_FILE)));
        let mut names: Vec<String> = tasks.map(|folder| folder.display().to_string()).collect();
        names.sort();
        names
    }

    pub fn name(&self) -> String {
        self.root
            .file_name()
            .map_or("kernel".into(), |name| name.to_string_lossy().into_owned())
    }

    pub fn shown(&self, file: &str) -> String {
        self.shown.join(file).display().to_string()
    }

    /// `path` from here, with `..` worked out, and either kind of slash.
    pub fn locate(&self, path: &str) -> PathBuf {
        normalised(&self.root.join(path.replace('\\', "/")))
    }

    pub fn bytes(&self, file: &str, most: usize) -> Result<Vec<u8>> {
        let path = self.locate(file);
        let refuse =
            |why: String| Error::input(format!("cannot read `{}`: {why}", self.shown(file)));
        if path.is_relative() {
            return BUILT_IN
                .get_file(&path)
                .map(|file| file.contents().to_vec())
                .ok_or_else(|| refuse("it is not there".into()));
        }
        let metadata = path.metadata().map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                refuse("there is no such file".into()).hint(self.nearest(&path))
            }
            _ => refuse(error.to_string()).hint("check its permissions"),
        })?;
        if !metadata.is_file() || metadata.len() > most as u64 {
            return Err(refuse(format!(
                "it is not a plain file of at most {}",
                text::size(most as u64)
            ))
            .hint("check the path"));
        }
        std::fs::read(&path)
            .map_err(|error| refuse(error.to_string()).hint("check its permissions"))
    }

    fn nearest(&self, missing: &Path) -> String {
        let siblings = missing
            .parent()
            .and_then(|folder| std::fs::read_dir(folder).ok())
            .into_iter()
            .flatten()
            .flatten();
        let names = siblings
            .take(1000)
            .map(|entry| entry.file_name().to_string_lossy().into_owned());
        let guess = text::nearest(
            &text::clip(
                &missing.file_name().unwrap_or_default().to_string_lossy(),
                80,
            ),
            names,
        );
        guess.map_or("check the path".into(), |name| {
            format!("did you mean `{name}`?")
        })
    }

    pub fn text(&self, file: &str) -> Result<String> {
        text::decode(&self.bytes(file, Candidate::MAX_FILE_BYTES)?)
            .map_err(|error| error.at(self.shown(file)))
    }

    /// `main` and `others`, with the files of the user's that they need. Python packages that they
    /// belong to or import are too large to copy, and are added to `packages`.
    pub fn code(
        &self,
        main: &str,
        others: &[String],
        packages: &mut Vec<PathBuf>,
    ) -> Result<Candidate> {
        match Language::of(main) {
            Ok(Language::Python) => super::python::sources(self, main, others, packages),
            _ => self.sources(main, others),
        }
    }

    /// `main`, `others`, and every header that they include in quotes from a path relative to
    /// themselves. The files keep their places relative to each other.
    fn sources(&self, main: &str, others: &[String]) -> Result<Candidate> {
        static INCLUDE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"^\s*#\s*include\s*"([^"/][^"]*)""#).expect("it is valid")
        });
        let mut found: BTreeMap<PathBuf, String> = BTreeMap::new();
        let mut wanted: Vec<String> = others.iter().cloned().chain([main.to_owned()]).collect();
        while let Some(file) = wanted.pop() {
            if found.contains_key(&self.locate(&file)) || found.len() > Candidate::MAX_FILES {
                continue;
            }
            let source = self.text(&file)?;
            for include in source
                .lines()
                .filter(|line| line.contains("include"))
                .filter_map(|line| INCLUDE.captures(line))
            {
                let header = Path::new(&file)
                    .with_file_name(&include[1])
                    .display()
                    .to_string();
                let path = self.locate(&header);
                // Any other is the system's or a library's, for the compiler to find.
                if if path.is_relative() {
                    BUILT_IN.contains(path)
                } else {
                    path.is_file()
                } {
                    wanted.push(header);
                }
            }
            found.insert(self.locate(&file), source);
        }
        let main = self.locate(main);
        let holds_all = |folder: &&Path| found.keys().all(|path| path.starts_with(folder));
        let top = main
            .ancestors()
            .skip(1)
            .find(holds_all)
            .unwrap_or(Path::new(""));
        let relative = |path: &Path| path.strip_prefix(top).unwrap_or(path).display().to_string();
        let mut candidate = Candidate {
            main: relative(&main),
            files: Files::new(),
        };
        for (path, source) in &found {
            candidate.write(&relative(path), source.clone())?;
        }
        Ok(candidate)
    }
}

//! Copying the headers that a kernel uses from the task's `include` folders, so that it builds on
//! another machine.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hone_core::paths::normalised;
use hone_core::{Candidate, Dependency, Error, Files, Result, text};
use regex_lite::Regex;

use crate::recipe::{Recipe, SUPPORT};

/// If a macro names a header, each folder up to this size is copied whole.
const MAX_WHOLE_BYTES: u64 = 4 << 20;
const EXTENSIONS: [&str; 8] = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl", "def"];

pub struct VendoredHeaders {
    /// The headers, by their paths from the kernel's folder.
    pub files: Files,
    /// The folders that replace the task's `include`.
    pub folders: Vec<PathBuf>,
}

/// A file or folder on this machine, and its path in the copy.
struct Vendored {
    from: PathBuf,
    to: PathBuf,
}

impl Vendored {
    fn join(&self, name: impl AsRef<Path>) -> Self {
        Self {
            from: normalised(&self.from.join(&name)),
            to: normalised(&self.to.join(&name)),
        }
    }
}

impl VendoredHeaders {
    /// Preprocessor conditions are not evaluated, so every header that any branch names is copied.
    pub fn of(recipe: &Recipe, include: &[PathBuf]) -> Result<Self> {
        if include.iter().any(|folder| !folder.is_dir()) {
            return Err(Error::input("one of the task's `include` folders is gone")
                .hint("put it back, and export again"));
        }
        let include = include
            .iter()
            .map(|folder| Ok(normalised(&std::path::absolute(folder)?)));
        let include = include.collect::<Result<Vec<_>>>()?;
        let folders = laid_out(&include);
        let anywhere = |name: &str| Vec::from_iter(folders.iter().map(|folder| folder.join(name)));

        let named = recipe.files.values().flat_map(|source| names_in(source));
        let flagged = recipe
            .flags
            .iter()
            .flat_map(|flag| flag.split(['=', '"', '<', '>']));
        let mut wanted = Vec::from_iter(named.chain(flagged).flat_map(anywhere));
        let mut files = Files::new();
        let mut has_taken_all = false;
        let mut has_computed_name = recipe.files.values().any(|source| computes_a_name(source));
        loop {
            if has_computed_name && !has_taken_all {
                has_taken_all = true;
                wanted.extend(folders.iter().flat_map(all_headers));
            }
            let Some(header) = wanted.pop() else { break };
            let path = header.to.display().to_string();
            let is_included = include.iter().any(|folder| header.from.starts_with(folder));
            if files.contains_key(&path)
                || !is_included
                || !header.to.starts_with(SUPPORT)
                || !header.from.is_file()
            {
                continue;
            }
            let source =
                text::decode(&std::fs::read(&header.from)?).map_err(|error| error.at(&path))?;
            for name in names_in(&source) {
                wanted.push(header.join("..").join(name));
                wanted.extend(anywhere(name));
            }
            has_computed_name |= computes_a_name(&source);
            files.insert(path, source);
        }
        let is_used =
            |folder: &PathBuf| files.keys().any(|path| Path::new(path).starts_with(folder));
        let folders = folders
            .into_iter()
            .map(|folder| folder.to)
            .filter(is_used)
            .collect();
        Ok(Self { files, folders })
    }
}

/// Places each folder in the copy. Nested and neighbouring folders stay so, since a header may
/// reach from one into another with `..`.
fn laid_out(include: &[PathBuf]) -> Vec<Vendored> {
    let parents = Vec::from_iter(
        include
            .iter()
            .map(|folder| folder.parent().unwrap_or(folder)),
    );
    let vendor = |folder: &PathBuf| {
        let outermost = folder
            .ancestors()
            .filter(|outer| include.iter().any(|other| other == outer))
            .last();
        let parent = outermost.and_then(Path::parent).unwrap_or(folder);
        let group = parents
            .iter()
            .position(|other| *other == parent)
            .unwrap_or_default();
        let inside = folder.strip_prefix(parent).unwrap_or(Path::new(""));
        Vendored {
            from: folder.clone(),
            to: Path::new(SUPPORT)
                .join(format!("include/{group}"))
                .join(inside),
        }
    };
    include.iter().map(vendor).collect()
}

/// Returns everything in quotes or angle brackets on a preprocessor line, since a `#define` may
/// hold a header's name too.
fn names_in(source: &str) -> impl Iterator<Item = &str> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""[^"]+"|<[^<>]+>"#).expect("it is valid"));
    let lines = source
        .lines()
        .filter(|line| line.trim_start().starts_with('#'));
    lines
        .flat_map(|line| NAME.find_iter(line))
        .map(|name| name.as_str().trim_matches(['"', '<', '>']))
}

fn computes_a_name(source: &str) -> bool {
    Candidate::single("header.h", source)
        .dependencies()
        .iter()
        .any(|used| used.name == Dependency::COMPUTED)
}

/// Returns every header in `folder`, or none if it is a large library.
fn all_headers(folder: &Vendored) -> Vec<Vendored> {
    let is_header = |path: &Path| {
        path.extension()
            .is_some_and(|found| EXTENSIONS.iter().any(|known| found == *known))
    };
    let entries = walkdir::WalkDir::new(&folder.from)
        .follow_links(true)
        .into_iter()
        .flatten();
    let headers = Vec::from_iter(entries.filter(|entry| is_header(entry.path())));
    if headers
        .iter()
        .filter_map(|header| Some(header.metadata().ok()?.len()))
        .sum::<u64>()
        > MAX_WHOLE_BYTES
    {
        return Vec::new();
    }
    headers
        .iter()
        .filter_map(|header| Some(folder.join(header.path().strip_prefix(&folder.from).ok()?)))
        .collect()
}

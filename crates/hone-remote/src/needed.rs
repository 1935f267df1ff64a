//! Which files of a task's `include` folders go to another machine. Such a folder may be a whole
//! checkout, with much that is private.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use hone_core::paths::normalised;
use hone_core::task::Blob;
use hone_core::{Candidate, Dependency, Error, Result, Task};
use hone_judge::archive::{Folder, MAX_FILES, MAX_FOLDER_BYTES, TaskArchive};
use hone_syntax::python::imported_modules;
use regex_lite::Regex;

const HEADERS: [&str; 13] = [
    "h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp", "tpp", "tcc", "def", "ptx",
];
const OTHER_SOURCES: [&str; 7] = ["c", "cc", "cpp", "cxx", "cu", "py", "so"];

/// The kernels that the far machine will be given.
#[derive(Clone, Copy)]
pub enum Kernels<'k> {
    /// The task's own, and these.
    Known(&'k [&'k Candidate]),
    /// They have yet to be written, and may use any source file.
    Any,
}

/// Packs the task with what these kernels need of its `include` folders.
pub fn pack(task: Arc<Task>, kernels: Kernels) -> Result<TaskArchive> {
    let folders = folders(&task, kernels)?;
    Ok(TaskArchive::with_folders(task, folders))
}

/// By their places in the task's `include`, the folders that are here and small enough, each with
/// what is needed of it.
pub fn folders(task: &Task, kernels: Kernels) -> Result<BTreeMap<usize, Folder>> {
    let mut search = Search::new(&task.include);
    let others = match kernels {
        Kernels::Known(others) => others,
        Kernels::Any => {
            task.include.iter().for_each(|folder| {
                search
                    .wanted
                    .extend(files_in(folder).filter(|path| is_source(path)))
            });
            &[]
        }
    };
    for (path, source) in own_code(task)
        .chain(others.iter().copied())
        .flat_map(|code| &code.files)
    {
        search.follow(Path::new(path), source);
        // The baseline's files are laid over their package.
        if path.ends_with(".py") {
            search.import(path);
        }
    }
    hone_build::stacks::MARKERS
        .iter()
        .for_each(|header| search.include(header));
    task.build
        .iter()
        .flatten()
        .flat_map(|word| paths_in(word))
        .for_each(|name| search.include(name));
    search.finish()
}

fn own_code(task: &Task) -> impl Iterator<Item = &Candidate> {
    let functions = (task.reference.iter().chain(&task.generator))
        .chain(task.checker.iter().map(|checker| &checker.function))
        .chain(task.script.iter().map(|script| &script.provider));
    let kernels = [&task.baseline]
        .into_iter()
        .chain(&task.start)
        .chain(task.rivals.iter().map(|rival| &rival.kernel));
    kernels.chain(functions.map(|function| &function.code))
}

struct Search<'t> {
    include: &'t [PathBuf],
    /// Each is taken if it exists.
    wanted: Vec<PathBuf>,
    modules: BTreeSet<String>,
    /// The files of imported packages that are no code. Each is taken once some Python names it,
    /// or its folder.
    package_data: Vec<PathBuf>,
    /// The parts of Python's strings, between slashes.
    mentioned: BTreeSet<String>,
    has_all_headers: bool,
}

impl<'t> Search<'t> {
    fn new(include: &'t [PathBuf]) -> Self {
        Self {
            include,
            wanted: Vec::new(),
            modules: BTreeSet::new(),
            package_data: Vec::new(),
            mentioned: BTreeSet::new(),
            has_all_headers: false,
        }
    }

    /// Wants what `source` names. Conditions are not worked out, so that is what any branch names.
    fn follow(&mut self, path: &Path, source: &str) {
        static STRING: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"["']([\w./+-]+)["']"#).expect("it is valid"));
        let mut names = Vec::new();
        if has_extension(path, &["py"]) {
            imported_modules(source)
                .into_iter()
                .for_each(|module| self.import(module));
            for string in STRING
                .find_iter(source)
                .map(|string| string.as_str().trim_matches(['"', '\'']))
            {
                self.mentioned.extend(string.split('/').map(str::to_owned));
                // For `importlib`.
                self.wanted.extend(
                    self.include
                        .iter()
                        .map(|folder| folder.join(format!("{string}.py"))),
                );
                names.push(string);
            }
        } else if Candidate::single("header.h", source)
            .dependencies()
            .iter()
            .any(|it| it.name == Dependency::COMPUTED)
        {
            self.want_all_headers();
        }
        // A `#define`, or a `hone: flags` line, may name a header too. Python may hold C in its
        // strings.
        let is_directive = |line: &&str| match has_extension(path, &["py"]) {
            true => line.contains("#include"),
            false => line.trim_start().starts_with('#') || line.contains("hone:"),
        };
        for line in source.lines().filter(is_directive) {
            let code = if line.contains("hone:") {
                line
            } else {
                line.split(" //").next().unwrap_or(line)
            };
            names.extend(code.split(['"', '<', '>']).skip(1).step_by(2));
            if line.contains("hone:") {
                names.extend(paths_in(line));
            }
        }
        for name in names {
            self.include(name);
            self.wanted.extend(
                path.parent()
                    .filter(|_| path.is_absolute())
                    .map(|folder| folder.join(name)),
            );
        }
    }

    fn include(&mut self, name: &str) {
        self.wanted
            .extend(self.include.iter().map(|folder| folder.join(name)));
    }

    fn want_all_headers(&mut self) {
        if !std::mem::replace(&mut self.has_all_headers, true) {
            let files = self.include.iter().flat_map(|folder| files_in(folder));
            self.wanted.extend(files.filter(|path| is_header(path)));
        }
    }

    /// A package's code goes whole, since it may import its parts by computed names.
    fn import(&mut self, module: &str) {
        let name = module.split(['.', '/']).next().unwrap_or_default();
        if name.is_empty() || !self.modules.insert(name.to_owned()) {
            return;
        }
        for folder in self.include {
            let is_package = folder.ends_with(name) && folder.join("__init__.py").is_file();
            let package = if is_package {
                folder.clone()
            } else {
                folder.join(name)
            };
            // `name.py`, or a compiled `name.cpython-312-x86_64-linux-gnu.so`.
            let beside = std::fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            let is_module = |path: &PathBuf| {
                path.file_prefix().is_some_and(|prefix| prefix == name)
                    && has_extension(path, &["py", "so"])
            };
            self.wanted.extend(beside.filter(is_module));
            let (code, data): (Vec<_>, Vec<_>) =
                files_in(&package).partition(|path| is_source(path));
            self.wanted.extend(code);
            self.package_data.extend(data);
        }
    }

    fn next(&mut self) -> Option<PathBuf> {
        if self.wanted.is_empty() {
            let is_named = |path: &Path| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                self.mentioned.contains(&*name)
            };
            let is_needed = |path: &mut PathBuf| {
                is_named(path)
                    || path
                        .parent()
                        .is_some_and(|it| is_named(it) && !it.join("__init__.py").exists())
            };
            self.wanted
                .extend(self.package_data.extract_if(.., is_needed));
        }
        self.wanted.pop().map(|path| normalised(&path))
    }

    fn finish(mut self) -> Result<BTreeMap<usize, Folder>> {
        let include = self.include;
        let here = include
            .iter()
            .enumerate()
            .filter(|(_, folder)| folder.is_dir());
        let mut folders = BTreeMap::from_iter(here.map(|(place, _)| (place, Folder::new())));
        let mut bytes = vec![0; include.len()];
        let mut seen = BTreeSet::new();
        while let Some(path) = self.next() {
            // Folders may be nested.
            let holders = folders
                .keys()
                .filter_map(|&place| Some((place, path.strip_prefix(&include[place]).ok()?)));
            let holders = Vec::from_iter(
                holders.filter(|(_, inside)| is_header(&path) || !is_hidden(inside)),
            );
            if holders.is_empty() || !seen.insert(path.clone()) {
                continue;
            }
            let Some(size) = size(&path)? else { continue };
            let content = if size <= MAX_FOLDER_BYTES {
                read(&path)?
            } else {
                Vec::new()
            };
            if !has_extension(&path, &["so"]) {
                self.follow(&path, &String::from_utf8_lossy(&content));
            }
            let content = Blob(content.into());
            for (place, inside) in holders {
                let files = folders.entry(place).or_default();
                files.insert(inside.to_string_lossy().into_owned(), content.clone());
                bytes[place] += size;
                if bytes[place] > MAX_FOLDER_BYTES || files.len() > MAX_FILES {
                    folders.remove(&place);
                }
            }
        }
        Ok(folders)
    }
}

/// None if there is no such file. A link that leads nowhere, or a folder that is closed to us, is
/// an error.
fn size(path: &Path) -> Result<Option<u64>> {
    match path.metadata() {
        Ok(found) => Ok(found.is_file().then_some(found.len())),
        Err(error)
            if is_header(path)
                && (path.is_symlink() || error.kind() == ErrorKind::PermissionDenied) =>
        {
            Err(unreadable(path, &error))
        }
        Err(_) => Ok(None),
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!(
        "{} must go to the other machine, and cannot be read: {error}",
        path.display()
    ))
    .hint("check its permissions, or where it links to; or `include` a narrower folder")
}

/// Without hidden files, runs' own folders and virtual environments.
fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_part = |entry: &walkdir::DirEntry| {
        let is_ours = || {
            std::fs::read(entry.path().join(".gitignore")).is_ok_and(|ignored| ignored == b"*\n")
        };
        let is_apart = entry.file_type().is_dir()
            && (entry.file_name() == "__pycache__"
                || entry.path().join("pyvenv.cfg").exists()
                || is_ours());
        entry.depth() == 0 || !(is_hidden(Path::new(entry.file_name())) || is_apart)
    };
    let entries = walkdir::WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_part);
    entries.filter_map(|entry| match entry {
        Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
        // Whether it matters is decided when it is wanted.
        Err(error) => error
            .path()
            .filter(|path| {
                !path
                    .file_name()
                    .is_some_and(|name| is_hidden(name.as_ref()))
            })
            .map(Path::to_owned),
    })
}

fn is_hidden(path: &Path) -> bool {
    path.iter()
        .any(|part| part.as_encoded_bytes().starts_with(b"."))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|known| found == *known))
}

fn is_header(path: &Path) -> bool {
    has_extension(path, &HEADERS)
}

fn is_source(path: &Path) -> bool {
    // Such as `Eigen/Dense`.
    let is_bare_header = || {
        let text =
            hone_core::files::read_text(path, Candidate::MAX_FILE_BYTES as u64).unwrap_or_default();
        text.lines().any(|line| {
            ["#include", "#pragma once", "#ifndef"]
                .iter()
                .any(|start| line.starts_with(start))
        })
    };
    is_header(path)
        || has_extension(path, &OTHER_SOURCES)
        || (path.extension().is_none() && is_bare_header())
}

/// The words of a command line that may be paths.
fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || "=,\"'<>".contains(letter))
        .filter(|word| word.contains('.'))
}

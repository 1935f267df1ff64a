//! Reading a candidate: a file or a folder, perhaps with `::symbol`, and the files that lie beside it.

use std::path::{Path, PathBuf};

use hone_core::dependency::imported;
use hone_core::header::{Header, bare_name};
use hone_core::{Candidate, Error, Language, Result, Task, text};

use super::folder::{Folder, normalised};
use super::{entry, formats};

pub struct Given {
    pub kernel: Candidate,
    /// The files that it uses and that did not lie beside it, and so are the baseline's.
    pub borrowed: Vec<String>,
}

/// The kernel that `path` names: `FILE`, `FOLDER`, `FILE::SYMBOL` or `FOLDER::SYMBOL`.
pub fn given(path: &Path, task: &Task) -> Result<Given> {
    let (path, symbol) = path_and_symbol(path);
    let path = if path.is_dir() { main_file_in(path, task)? } else { path.to_owned() };
    let (folder, file) = Folder::holding(&path)?;
    let mut given = match file.ends_with(".json") {
        true => Given { kernel: formats::solution(&folder, &file)?, borrowed: Vec::new() },
        false => with_siblings(&folder, &file, task)?,
    };
    if let Some(symbol) = symbol {
        given.kernel =
            entry::entered_by(&given.kernel, symbol, &task.workloads[0]).map_err(|error| error.at(path.display()))?;
    }
    Ok(given)
}

/// A file may have `::` in its name.
pub fn path_and_symbol(named: &Path) -> (&Path, Option<&str>) {
    match named.to_str().and_then(|named| named.split_once("::")) {
        Some((path, symbol)) if !named.exists() => (Path::new(path), Some(symbol.trim())),
        _ => (named, None),
    }
}

/// `folder` may be laid out as the baseline's files are, as its repository is, or as an export.
fn main_file_in(folder: &Path, task: &Task) -> Result<PathBuf> {
    let baseline = Path::new(&task.baseline.main);
    let in_repository = task.origin.as_ref().and_then(|origin| origin.path.as_deref()).map(Path::new);
    let alone = baseline.file_name().map(Path::new);
    for root in [folder.to_owned(), folder.join("kernel")] {
        let mut places = [Some(baseline), in_repository, alone].into_iter().flatten().map(|path| root.join(path));
        let beside_baseline = root.join(baseline.parent().unwrap_or(Path::new("")));
        let kernels = kernels_in(if beside_baseline.is_dir() { &beside_baseline } else { &root });
        let is_dispatcher = |source: &str| Header::directives(source).any(|(_, key, _)| key == "dispatch");
        let found = places.find(|path| path.is_file()).or_else(|| {
            only(&kernels, |path, _| path.file_stem() == baseline.file_stem())
                .or_else(|| only(&kernels_in(&root), |_, source| is_dispatcher(source)))
        });
        if let Some(found) = found {
            return Ok(found);
        }
    }
    let export = folder.join("kernel");
    let kernels = kernels_in(if export.is_dir() { &export } else { folder });
    let is_sibling = |path: &Path| {
        let name = path.file_name().unwrap_or_default();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut others = kernels.iter().filter(|(other, _)| other != path);
        task.baseline.files.keys().any(|known| Path::new(known).file_name() == Some(name))
            || others.any(|(_, source)| imported(source).iter().any(|used| used.rsplit('.').next() == Some(&module)))
    };
    let entry = task.baseline.header()?.entry.unwrap_or_default();
    let has_launch = |source: &str| Header::directives(source).any(|(_, key, _)| ["entry", "grid"].contains(&key));
    let found = only(&kernels, |path, _| !is_sibling(path))
        .or_else(|| only(&kernels, |_, source| has_launch(source)))
        .or_else(|| only(&kernels, |path, source| !is_sibling(path) && source.contains(bare_name(&entry))));
    found.ok_or_else(|| {
        Error::input(format!("cannot tell which file in `{}` is the kernel", folder.display()))
            .hint(format!("call it `{}`, or give its own path; the files beside it come with it", task.baseline.main))
    })
}

/// The files of `folder` itself that could be a kernel's main one, each with its text.
fn kernels_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let kernel = |path: PathBuf| {
        let (folder, file) = Folder::holding(&path).ok()?;
        Language::of(&file).ok().filter(|_| !file.ends_with(".cuh") && file != "__init__.py")?;
        Some((path, folder.text(&file).ok()?))
    };
    paths.filter_map(kernel).take(Candidate::MAX_FILES).collect()
}

fn only(kernels: &[(PathBuf, String)], is_it: impl Fn(&Path, &str) -> bool) -> Option<PathBuf> {
    let mut found = kernels.iter().filter(|(path, source)| is_it(path, source));
    found.next().filter(|_| found.next().is_none()).map(|(path, _)| path.clone())
}

/// `file`, in the baseline's place among the baseline's files, each of which is replaced by the one beside `file`.
fn with_siblings(folder: &Folder, file: &str, task: &Task) -> Result<Given> {
    let baseline = &task.baseline;
    let alone = folder.code(file, &[], &mut Vec::new())?;
    alone.language()?;
    // A faulty header is for the verdict to explain.
    let branches = Header::parse(file, alone.source()).map(|header| header.dispatch).unwrap_or_default();
    if !branches.is_empty() {
        return Ok(Given {
            kernel: dispatcher(folder, file, branches.into_iter().map(|it| it.kernel))?,
            borrowed: vec![],
        });
    }

    let mut kernel = placed_like(alone, baseline)?;
    let beside = Beside { folder, home: folder_of(&kernel.main).to_owned() };
    let siblings = Vec::from_iter(baseline.files.keys().filter(|path| **path != baseline.main));
    let mut missing = Vec::new();
    for path in siblings {
        match beside.text(path)? {
            _ if kernel.files.contains_key(path) => {}
            Some(source) => kernel.write(path, source)?,
            None => {
                kernel.write(path, baseline.files[path].clone())?;
                missing.push(path.clone());
            }
        }
    }
    beside.add_used(&mut kernel, task)?;
    let used = kernel.used_files();
    missing.retain(|path| used.contains(&path));
    Ok(Given { kernel: kernel.inheriting_launch(baseline), borrowed: missing })
}

/// A branch's files are those in the first folder of its path.
fn dispatcher(folder: &Folder, file: &str, branches: impl Iterator<Item = String>) -> Result<Candidate> {
    let mut whole = Candidate::single(file, folder.text(file)?);
    for branch in branches {
        whole.write(&branch, folder.text(&branch)?)?;
        let Some((top, _)) = branch.split_once('/') else { continue };
        let root = folder.locate(top);
        let is_plain = |entry: &walkdir::DirEntry| {
            entry.file_name() != "__pycache__" && !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in walkdir::WalkDir::new(&root).into_iter().filter_entry(is_plain).flatten() {
            let inside = entry.path().strip_prefix(&root).unwrap_or(entry.path());
            let path = format!("{top}/{}", inside.display());
            // What is not text, such as a compiler's output, is no part of a kernel.
            if let Ok(source) = folder.text(&path) {
                whole.write(&path, source)?;
            }
        }
    }
    Ok(whole)
}

fn folder_of(path: &str) -> &Path {
    Path::new(path).parent().unwrap_or(Path::new(""))
}

/// Moved down so that its main file lies where the baseline's does. Python imports its plain modules from the top.
fn placed_like(kernel: Candidate, baseline: &Candidate) -> Result<Candidate> {
    let (own, wanted) = (folder_of(&kernel.main), folder_of(&baseline.main));
    let Some(above) = wanted.ancestors().nth(own.components().count()).filter(|_| wanted.ends_with(own)) else {
        return Ok(kernel);
    };
    let moved = |path: &String| match kernel.is_python() && *path != kernel.main {
        true => path.clone(),
        false => above.join(path).display().to_string(),
    };
    let files = kernel.files.iter().map(|(path, source)| (moved(path), source.clone())).collect();
    Candidate { main: moved(&kernel.main), files }.checked()
}

/// The files on disk around a candidate's main file, by their paths among the candidate's.
struct Beside<'a> {
    folder: &'a Folder,
    /// The main file's folder among the candidate's paths, which is `folder` on disk.
    home: PathBuf,
}

impl Beside<'_> {
    fn text(&self, path: &str) -> Result<Option<String>> {
        let shared = Path::new(path).components().zip(self.home.components()).take_while(|(a, b)| a == b).count();
        let below = PathBuf::from_iter(self.home.components().skip(shared));
        // Above its own folder, only a tree that is laid out like the baseline's is looked into.
        if !self.folder.locate("").ends_with(&below) {
            return Ok(None);
        }
        let up = "../".repeat(below.components().count());
        let file = format!("{up}{}", PathBuf::from_iter(Path::new(path).components().skip(shared)).display());
        if self.folder.locate(&file).is_file() { self.folder.text(&file).map(Some) } else { Ok(None) }
    }

    /// Adds what `kernel`'s files include or import from beside them, and so on from those. A module of the
    /// task's own packages is added only if it differs from the task's, since a package is too large to copy.
    fn add_used(&self, kernel: &mut Candidate, task: &Task) -> Result<()> {
        let mut seen = std::collections::BTreeSet::from_iter(kernel.files.keys().cloned());
        let mut unread = Vec::from_iter(kernel.files.clone());
        while let Some((path, source)) = unread.pop() {
            for used in if path.ends_with(".py") { modules(&path, &source) } else { headers(&path, &source) } {
                if !seen.insert(used.clone()) {
                    continue;
                }
                let Some(source) = self.text(&used)? else { continue };
                if in_packages(task, &used).as_ref() != Some(&source) {
                    kernel.write(&used, source.clone())?;
                }
                unread.push((used, source));
            }
        }
        Ok(())
    }
}

fn in_packages(task: &Task, path: &str) -> Option<String> {
    let (top, inside) = path.split_once('/').filter(|_| path.ends_with(".py"))?;
    let package = task.include.iter().find(|folder| folder.ends_with(top))?;
    Folder::on_disk(package).and_then(|folder| folder.text(inside)).ok()
}

/// The paths that `source`, at `path`, includes in quotes.
fn headers(path: &str, source: &str) -> Vec<String> {
    let file = Candidate::single(path, source);
    let quoted = file.dependencies().into_iter().filter(|used| used.code.contains('"') && !used.name.starts_with('/'));
    quoted.map(|used| normalised(&folder_of(path).join(used.name)).display().to_string()).collect()
}

/// Each path at which a module that `source`, at `path`, imports may lie.
fn modules(path: &str, source: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for module in imported(source) {
        let dots = module.len() - module.trim_start_matches('.').len();
        let Some(start) = (if dots == 0 { Some(Path::new("")) } else { Path::new(path).ancestors().nth(dots) }) else {
            continue;
        };
        let mut place = start.to_owned();
        for name in module[dots..].split('.').take_while(|name| text::is_identifier(name)) {
            place.push(name);
            paths.extend([place.with_extension("py"), place.join("__init__.py")]);
        }
        // `from package import module`.
        for rest in source.split(&format!("from {module} import")).skip(1).map(str::trim_start) {
            let names = rest.split(if rest.starts_with('(') { ')' } else { '\n' }).next().unwrap_or_default();
            paths.extend(text::names_in(names).map(|name| place.join(name).with_extension("py")));
        }
    }
    paths.iter().map(|path| path.display().to_string()).collect()
}

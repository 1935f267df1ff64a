//! The files that lie beside a candidate's main file, and that it includes or imports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hone_core::paths::normalised;
use hone_core::{Candidate, Result, Task, text};
use hone_syntax::python::imported_modules;

use super::folder::Folder;

pub fn folder_of(path: &str) -> &Path {
    Path::new(path).parent().unwrap_or(Path::new(""))
}

/// The files on disk around a candidate's main file, by their paths among the candidate's.
pub struct Beside<'a> {
    folder: &'a Folder,
    /// The main file's folder among the candidate's paths, which is `folder` on disk.
    home: PathBuf,
}

impl<'a> Beside<'a> {
    /// `folder` holds `kernel`'s main file.
    pub fn of(kernel: &Candidate, folder: &'a Folder) -> Self {
        Self {
            folder,
            home: folder_of(&kernel.main).to_owned(),
        }
    }

    fn text(&self, path: &str) -> Result<Option<String>> {
        let shared = Path::new(path)
            .components()
            .zip(self.home.components())
            .take_while(|(a, b)| a == b)
            .count();
        let below = PathBuf::from_iter(self.home.components().skip(shared));
        // Above its own folder, only a tree that is laid out like the baseline's is looked into.
        if !self.folder.locate("").ends_with(&below) {
            return Ok(None);
        }
        let up = "../".repeat(below.components().count());
        let file = format!(
            "{up}{}",
            PathBuf::from_iter(Path::new(path).components().skip(shared)).display()
        );
        if self.folder.locate(&file).is_file() {
            self.folder.text(&file).map(Some)
        } else {
            Ok(None)
        }
    }

    /// Adds the files that stand where the baseline's side files do, then all that `kernel`'s files
    /// include or import. One that the task's `include` folders have too is added only if it
    /// differs: they are too large to copy.
    pub fn add_to(&self, kernel: &mut Candidate, task: &Task) -> Result<()> {
        for path in task
            .baseline
            .files
            .keys()
            .filter(|path| **path != task.baseline.main)
        {
            if let Some(source) = self
                .text(path)?
                .filter(|_| !kernel.files.contains_key(path))
            {
                kernel.write(path, source)?;
            }
        }
        let mut seen = BTreeSet::from_iter(kernel.files.keys().cloned());
        let mut unread = Vec::from_iter(kernel.files.clone());
        while let Some((path, source)) = unread.pop() {
            for used in used_by(&path, &source) {
                if !seen.insert(used.clone()) {
                    continue;
                }
                let Some(source) = self.text(&used)? else {
                    continue;
                };
                if in_include_folders(task, &used).as_ref() != Some(&source) {
                    kernel.write(&used, source.clone())?;
                }
                unread.push((used, source));
            }
        }
        Ok(())
    }
}

/// Such a folder holds headers or modules, or is itself a Python package.
fn in_include_folders(task: &Task, path: &str) -> Option<String> {
    task.include.iter().find_map(|folder| {
        let in_package = path
            .split_once('/')
            .filter(|(top, _)| path.ends_with(".py") && folder.ends_with(top));
        Folder::on_disk(folder)
            .and_then(|folder| folder.text(in_package.map_or(path, |(_, inside)| inside)))
            .ok()
    })
}

/// Each path at which a file that `source`, at `path`, uses may lie.
fn used_by(path: &str, source: &str) -> Vec<String> {
    let paths = match path.rsplit('.').next() {
        Some("py") => modules(path, source),
        Some("rs") => {
            let words = Vec::from_iter(text::names_in(source));
            let declared = words.windows(2).filter(|pair| pair[0] == "mod");
            declared
                .map(|pair| folder_of(path).join(pair[1]).with_extension("rs"))
                .collect()
        }
        _ => headers(path, source),
    };
    paths
        .iter()
        .map(|path| normalised(path).display().to_string())
        .collect()
}

/// A compiler looks beside the including file, and at the top of the kernel's folder. A name with
/// no extension is of C++'s own library, and beside a kernel it is more likely a program.
fn headers(path: &str, source: &str) -> Vec<PathBuf> {
    let file = Candidate::single(path, source);
    let names = file
        .dependencies()
        .into_iter()
        .map(|used| Path::new(used.name));
    let names = names.filter(|name| name.is_relative() && name.extension().is_some());
    names
        .flat_map(|name| [folder_of(path).join(name), name.to_owned()])
        .collect()
}

fn modules(path: &str, source: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for module in imported_modules(source) {
        let dots = module.len() - module.trim_start_matches('.').len();
        let Some(start) = (if dots == 0 {
            Some(Path::new(""))
        } else {
            Path::new(path).ancestors().nth(dots)
        }) else {
            continue;
        };
        let mut place = start.to_owned();
        for name in module[dots..]
            .split('.')
            .take_while(|name| text::is_identifier(name))
        {
            place.push(name);
            paths.extend([place.with_extension("py"), place.join("__init__.py")]);
        }
        // `from package import module`.
        for rest in source
            .split(&format!("from {module} import"))
            .skip(1)
            .map(str::trim_start)
        {
            let names = rest
                .split(if rest.starts_with('(') { ')' } else { '\n' })
                .next()
                .unwrap_or_default();
            paths.extend(text::names_in(names).map(|name| place.join(name).with_extension("py")));
        }
    }
    paths
}

//! Gathering a kernel's main file and the user's files that it includes or imports.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hone_core::{Candidate, Files, Language, Result, text};
use hone_syntax::c::{self, HeaderSearch};
use hone_syntax::python::imported_modules;
use indexmap::IndexSet;

use crate::folder::{SourceFile, SourceFolder};

/// Gathers kernels from one folder.
pub struct SourceGatherer<'a> {
    pub folder: &'a SourceFolder,
    /// The Python packages that those kernels belong to or import. They are too large to copy, so
    /// a task refers to them by path.
    pub packages: IndexSet<PathBuf>,
}

/// Gathers the kernel whose main file is `file`.
pub fn gather(file: &SourceFile) -> Result<Candidate> {
    SourceGatherer::new(&file.folder).gather(&file.name, &[])
}

impl<'a> SourceGatherer<'a> {
    pub fn new(folder: &'a SourceFolder) -> Self {
        Self {
            folder,
            packages: IndexSet::new(),
        }
    }

    /// Returns `main` and `others`, with the files that they need.
    pub fn gather(&mut self, main: &str, others: &[String]) -> Result<Candidate> {
        let mut files = others.to_vec();
        files.push(main.to_owned());
        match Language::of(main) {
            Ok(Language::Python) => self.with_modules(main, files),
            _ => self.with_headers(main, files),
        }
    }

    /// Adds every header that is included in quotes by a path relative to the including file. The
    /// files keep their places relative to each other.
    fn with_headers(&self, main: &str, mut unread: Vec<String>) -> Result<Candidate> {
        let mut found: BTreeMap<PathBuf, String> = BTreeMap::new();
        while let Some(file) = unread.pop() {
            let path = self.folder.locate(&file);
            if found.contains_key(&path) || found.len() > Candidate::MAX_FILES {
                continue;
            }
            let source = self.folder.text(&file)?;
            for name in quoted_includes(&source) {
                let header = Path::new(&file).with_file_name(name).display().to_string();
                // Any other is the system's or a library's, for the compiler to find.
                if self.folder.has_file(&header) {
                    unread.push(header);
                }
            }
            found.insert(path, source);
        }
        let main = self.folder.locate(main);
        let holds_all = |folder: &&Path| found.keys().all(|path| path.starts_with(folder));
        let root = main
            .ancestors()
            .skip(1)
            .find(holds_all)
            .unwrap_or(Path::new(""));
        let mut candidate = Candidate {
            main: relative_to(root, &main),
            files: Files::new(),
        };
        for (path, source) in found {
            candidate.write(&relative_to(root, &path), source)?;
        }
        Ok(candidate)
    }

    /// Adds the imported modules that are single files in the import root, which is the first
    /// folder above `main` that is no package. All paths start from there.
    fn with_modules(&mut self, main: &str, mut unread: Vec<String>) -> Result<Candidate> {
        let main = self.folder.locate(main);
        let root = main
            .ancestors()
            .skip(1)
            .find(|folder| !is_package(folder))
            .unwrap_or(Path::new("/"));
        // What is installed beside it, such as torch, is the interpreter's and no part of the
        // kernel.
        let is_installed = root.ends_with("site-packages") || root.ends_with("dist-packages");
        let mut candidate = Candidate {
            main: relative_to(root, &main),
            files: Files::new(),
        };
        self.note_package(root.join(candidate.main.split('/').next().unwrap_or_default()));
        while let Some(file) = unread.pop() {
            let path = relative_to(root, &self.folder.locate(&file));
            if candidate.files.contains_key(&path) {
                continue;
            }
            let source = self.folder.text(&file)?;
            for imported in imported_modules(&source) {
                let name = imported.split('.').next().unwrap_or_default();
                if is_installed || !text::is_identifier(name) {
                    continue;
                }
                self.note_package(root.join(name));
                let module = root.join(format!("{name}.py"));
                if module.is_file() {
                    unread.push(module.display().to_string());
                }
            }
            candidate.write(&path, source)?;
        }
        Ok(candidate)
    }

    fn note_package(&mut self, folder: PathBuf) {
        if is_package(&folder) {
            self.packages.insert(folder);
        }
    }
}

fn quoted_includes(source: &str) -> impl Iterator<Item = &str> {
    c::includes(source)
        .into_iter()
        .filter(|include| include.search == HeaderSearch::Quoted)
        .filter_map(|include| include.header)
        .filter(|header| !header.is_empty() && !header.starts_with('/'))
}

fn is_package(folder: &Path) -> bool {
    folder.join("__init__.py").is_file()
}

fn relative_to(root: &Path, path: &Path) -> String {
    path.strip_prefix(root)
        .unwrap_or(path)
        .display()
        .to_string()
}

#[cfg(test)]
mod tests {
    use hone_fs::files::write_whole;

    use super::*;

    #[test]
    fn an_installed_kernel_brings_its_own_package_and_none_beside_it() {
        let scratch = tempfile::tempdir().unwrap();
        for (root, expected) in [("site-packages", 1), ("checkout", 2)] {
            let root = scratch.path().join(root);
            write_whole(&root.join("models/__init__.py"), "").unwrap();
            write_whole(&root.join("torch/__init__.py"), "").unwrap();
            write_whole(&root.join("models/norm.py"), "import torch\n").unwrap();
            let file = SourceFile::on_disk(&root.join("models/norm.py")).unwrap();
            let mut gatherer = SourceGatherer::new(&file.folder);
            assert_eq!(
                gatherer.gather(&file.name, &[]).unwrap().main,
                "models/norm.py"
            );
            assert_eq!(gatherer.packages.len(), expected, "{:?}", gatherer.packages);
        }
    }

    #[test]
    fn a_header_above_the_main_file_keeps_its_place() {
        let scratch = tempfile::tempdir().unwrap();
        let main = scratch.path().join("src/k.c");
        write_whole(
            &main,
            "#include \"../common/tile.h\"\n#include \"cublas.h\"\n",
        )
        .unwrap();
        write_whole(
            &scratch.path().join("common/tile.h"),
            "#include \"../src/k.c\"\n",
        )
        .unwrap();
        let kernel = gather(&SourceFile::on_disk(&main).unwrap()).unwrap();
        assert_eq!(kernel.main, "src/k.c");
        assert_eq!(
            Vec::from_iter(kernel.files.keys()),
            ["common/tile.h", "src/k.c"]
        );
    }
}

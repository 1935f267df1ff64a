//! Gathering a Python kernel's files.

use std::path::{Path, PathBuf};

use hone_core::task::Script;
use hone_core::{Candidate, Files, Result, text};
use hone_syntax::python::imported_modules;

use super::folder::Folder;

/// `main` and `others`, by their paths from where they are imported, with the plain modules beside
/// them that they import.
pub fn sources(
    folder: &Folder,
    main: &str,
    others: &[String],
    packages: &mut Vec<PathBuf>,
) -> Result<Candidate> {
    let is_package = |folder: &Path| folder.join("__init__.py").is_file();
    let path = folder.locate(main);
    let root = path
        .ancestors()
        .skip(1)
        .find(|folder| !is_package(folder))
        .unwrap_or(Path::new("/"));
    // What is installed beside it, such as torch, is the interpreter's and no part of the kernel.
    let is_installed = root.ends_with("site-packages") || root.ends_with("dist-packages");
    let relative = |path: &Path| {
        path.strip_prefix(root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    let mut add_package = |name: &str| {
        let package = root.join(name);
        if is_package(&package) && !packages.contains(&package) {
            packages.push(package);
        }
    };
    let mut candidate = Candidate {
        main: relative(&path),
        files: Files::new(),
    };
    add_package(candidate.main.split('/').next().unwrap_or_default());
    let mut wanted: Vec<String> = others.iter().cloned().chain([main.to_owned()]).collect();
    while let Some(file) = wanted.pop() {
        let name = relative(&folder.locate(&file));
        if candidate.files.contains_key(&name) {
            continue;
        }
        let source = folder.text(&file)?;
        let imports = imported_modules(&source)
            .into_iter()
            .filter_map(|module| module.split('.').next());
        for import in imports.filter(|name| text::is_identifier(name) && !is_installed) {
            add_package(import);
            let module = root.join(format!("{import}.py"));
            wanted.extend(module.is_file().then(|| module.display().to_string()));
        }
        candidate.write(&name, source)?;
    }
    Ok(candidate)
}

/// The values that `hone init` left beside `file`, if there are any, with their path among the
/// files of `code`.
pub fn recorded_values(
    folder: &Folder,
    file: &str,
    code: &Candidate,
) -> Result<Option<(String, String)>> {
    let beside = |path: &str| {
        Path::new(path)
            .with_file_name(Script::RECORDED_FILE)
            .display()
            .to_string()
    };
    if !code.source().contains(Script::RECORDED_FILE) {
        return Ok(None);
    }
    let bytes = folder.bytes(&beside(file), Script::MAX_RECORDED_BYTES)?;
    Ok(Some((
        beside(&code.main),
        String::from_utf8_lossy(&bytes).into_owned(),
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installed_kernel_brings_its_own_package_and_none_beside_it() {
        let scratch = tempfile::tempdir().unwrap();
        for (root, expected) in [("site-packages", 1), ("checkout", 2)] {
            for package in ["models", "torch"] {
                fs_err::create_dir_all(scratch.path().join(root).join(package)).unwrap();
                fs_err::write(
                    scratch.path().join(root).join(package).join("__init__.py"),
                    "",
                )
                .unwrap();
            }
            let path = scratch.path().join(root).join("models/norm.py");
            fs_err::write(&path, "import torch\n").unwrap();
            let (folder, file) = Folder::holding(&path).unwrap();
            let mut packages = Vec::new();
            assert_eq!(
                sources(&folder, &file, &[], &mut packages).unwrap().main,
                "models/norm.py"
            );
            assert_eq!(packages.len(), expected, "{packages:?}");
        }
    }
}

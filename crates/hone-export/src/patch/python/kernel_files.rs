//! The kernel's modules, in files beside the user's. The user's files stay as they are, so a module
//! that the kernel has edited is copied under another name.

use hone_core::{Error, Files, Result};
use hone_syntax::{python, span_in};

use super::entry::PythonEntry;
use super::registrations::without_registrations;
use crate::patch::file_path::{folder, stem};
use crate::patch::inputs::PatchInputs;

/// The name of the module that holds the kernel's version of the user's `path`.
pub fn module_name(inputs: &PatchInputs, path: &str) -> String {
    let name = stem(path).replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let name = name.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic());
    format!("{}{}", name.trim_end_matches('_'), inputs.suffix())
}

pub fn new_files(inputs: &PatchInputs, kernel: &PythonEntry) -> Result<Files> {
    let mut sources = inputs.optimized.clone();
    sources.insert(inputs.main().to_owned(), main_module(kernel));
    let renamed = modules_to_rename(inputs, &sources)?;
    let mut files = Files::new();
    for (mut path, mut source) in sources {
        let is_renamed = path == inputs.main() || renamed.contains(&&path);
        if !is_renamed && inputs.original.contains_key(&path) {
            continue;
        }
        if path.ends_with(".py") {
            for other in &renamed {
                source = with_import_renamed(&source, stem(other), &module_name(inputs, other))?;
            }
        }
        if is_renamed {
            source = without_registrations(&source);
            path = format!("{}{}.py", folder(&path), module_name(inputs, &path));
        }
        files.insert(path, source.trim_start_matches('\n').to_owned());
    }
    Ok(files)
}

/// The kernel's main file, cut down to its licence and what its entry needs.
pub fn main_module(kernel: &PythonEntry) -> String {
    let mut code = String::new();
    let mut copied = 0;
    for statement in &kernel.needed {
        let span = span_in(kernel.module.source, statement.text);
        // A statement that ended in `;` loses its line end if the rest of its line is left out.
        if span.start > copied && !code.is_empty() && !code.ends_with('\n') {
            code.push('\n');
        }
        code += statement.text;
        copied = span.end;
    }
    let licence = kernel.module.opening_comments();
    if !code.starts_with(licence) {
        code.insert_str(0, licence);
    }
    code
}

/// The user's other modules that the kernel has edited, and those that import one of them.
fn modules_to_rename<'a>(inputs: &'a PatchInputs, sources: &Files) -> Result<Vec<&'a String>> {
    let imports = |path: &str, other: &str| !imports_of(&sources[path], stem(other)).is_empty();
    let (mut renamed, mut unchanged): (Vec<_>, Vec<_>) = inputs
        .original
        .keys()
        .filter(|path| *path != inputs.main())
        .partition(|path| inputs.original[*path] != sources[*path]);
    let mut next = 0;
    while let Some(&path) = renamed.get(next) {
        if !path.ends_with(".py") || path.ends_with("__init__.py") || imports(path, inputs.main()) {
            return Err(Error::input(format!(
                "the kernel changes `{path}`, which cannot be copied under another name"
            )));
        }
        renamed.extend(unchanged.extract_if(.., |other| imports(other, path)));
        next += 1;
    }
    Ok(renamed)
}

/// A place where an import statement names a module.
struct ModuleMention<'a> {
    /// The module's name as it is written there, perhaps after its packages.
    path: &'a str,
    /// Whether the statement binds that very name, as it does without `as`.
    is_bound: bool,
}

fn imports_of<'a>(source: &'a str, module: &str) -> Vec<ModuleMention<'a>> {
    let is_module = |path: &str| path.rsplit('.').next() == Some(module);
    let mut mentions = Vec::new();
    for import in python::imports(source) {
        match import.module {
            // In `from norm import norm`, the second `norm` is not a module.
            Some(path) if import.is_from && is_module(path) => mentions.push(ModuleMention {
                path,
                is_bound: false,
            }),
            _ => {
                let names = import.names.iter().filter(|it| is_module(it.name));
                mentions.extend(names.map(|imported| ModuleMention {
                    path: imported.name,
                    is_bound: !imported.has_alias,
                }));
            }
        }
    }
    mentions
}

/// `source`, importing `replacement` wherever it imported `module`.
fn with_import_renamed(source: &str, module: &str, replacement: &str) -> Result<String> {
    let mut changed = source.to_owned();
    for ModuleMention { path, is_bound } in imports_of(source, module).into_iter().rev() {
        if is_bound && path != module {
            return Err(Error::input(format!(
                "the kernel changes `{path}`, and imports it by its whole path"
            )));
        }
        let end = span_in(source, path).end;
        if is_bound {
            changed.insert_str(end, &format!(" as {module}"));
        }
        changed.replace_range(end - module.len()..end, replacement);
    }
    Ok(changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renamed_module_keeps_its_name_in_the_code_that_imports_it() {
        let rename = |source| with_import_renamed(source, "m", "m2");
        for (source, expected) in [
            ("import os, m", "import os, m2 as m"),
            ("import p.m as q", "import p.m2 as q"),
            ("from .m import m", "from .m2 import m"),
            ("from . import (a,\n m)", "from . import (a,\n m2 as m)"),
            ("import a as m  # import m", "import a as m  # import m"),
        ] {
            assert_eq!(rename(source).unwrap(), expected);
        }
        assert!(rename("import p.m").is_err());
    }
}

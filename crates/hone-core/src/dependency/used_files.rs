//! Which of a kernel's files its main file leads to.

use std::path::Path;

use crate::{Files, Language, text};

/// `main`, then the files that it includes or imports, directly or not. Any other file, such as an
/// older version that lies beside it, is left out.
pub fn used_files<'a>(main: &str, files: &'a Files) -> Vec<&'a String> {
    let is_python = Language::of(main) == Ok(Language::Python);
    let mut used: Vec<&String> = files.keys().filter(|path| *path == main).collect();
    let mut unused: Vec<&String> = files
        .keys()
        .filter(|path| *path != main && path.ends_with(".py") == is_python)
        .collect();
    // A package's module may be imported through a module that is no part of the kernel.
    used.extend(unused.extract_if(.., |path| is_python && path.contains('/')));
    let mut next = 0;
    while let Some(path) = used.get(next) {
        let source = &files[*path];
        used.extend(unused.extract_if(.., |path| mentions_file(source, path)));
        next += 1;
    }
    used
}

/// This searches the text and not only its includes, since a macro or a string can name a file too.
fn mentions_file(source: &str, path: &str) -> bool {
    let name = Path::new(path).file_name().and_then(|name| name.to_str());
    let name = name.unwrap_or(path);
    match name.rsplit_once('.') {
        // Python and Rust name a module, where C names a file.
        Some((module, "py" | "rs")) => text::names_in(source).any(|word| word == module),
        _ => ['"', '<', '/', '\'']
            .iter()
            .any(|opening| source.contains(&format!("{opening}{name}"))),
    }
}

//! Removes this machine's paths from reports, where compilers and tracebacks have put them.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use regex_lite::{Captures, Regex};

/// Cuts each absolute path down to its file name. A path with spaces is recognized only within
/// `known_folders`.
pub fn without_paths(text: &str, known_folders: &[PathBuf]) -> String {
    let mut prefixes: Vec<&str> = known_folders
        .iter()
        .flat_map(|folder| folder.ancestors())
        .filter_map(Path::to_str)
        .filter(|folder| folder.starts_with('/') && folder.len() > 1)
        .collect();
    prefixes.sort_by_key(|prefix| Reverse(prefix.len()));
    let known: String = prefixes
        .iter()
        .map(|prefix| regex_lite::escape(prefix) + "|")
        .collect();
    let pattern = format!(r#"(^|[\s"'`(=,\[]|-I|-L|file://)((?:{known}/[\w.-]+)[^\s"'`,:;()]*)"#);
    match Regex::new(&pattern) {
        Ok(pattern) => pattern.replace_all(text, shortened).into_owned(),
        Err(_) => text.into(),
    }
}

/// Text that merely looks like a path, such as `/b/c`, starts with no real folder and is kept.
fn shortened(found: &Captures) -> String {
    let path = Path::new(&found[2]);
    let top = Path::new("/").join(path.iter().nth(1).unwrap_or_default());
    match path.file_name() {
        Some(name) if path != top && top.is_dir() => format!("{}{}", &found[1], name.display()),
        _ => found[0].to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_are_shortened() {
        let text = "/usr/my work/inc/a.h:3: File \"/usr/lib/b.py\", -I/usr/my work/inc a /b/c 1/2 \
                    https://x.org/usr/y";
        let short = "a.h:3: File \"b.py\", -Iinc a /b/c 1/2 https://x.org/usr/y";
        assert_eq!(without_paths(text, &["/usr/my work/inc".into()]), short);
    }
}

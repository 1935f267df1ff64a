//! Packs several files into one file of Python.

use hone_core::{Candidate, Files, text};
use serde_json::json;

/// The main file, preceded by code that unpacks the others. They are written to disk, and not
/// merely executed, because Triton reads a kernel's source from there.
pub fn in_one_file(code: &Candidate) -> String {
    let mut others = code.files.clone();
    others.remove(&code.main);
    if others.is_empty() {
        return code.source().to_owned();
    }
    let (futures, rest): (Vec<_>, Vec<_>) = code
        .source()
        .lines()
        .partition(|line| line.starts_with("from __future__"));
    format!(
        include_str!("../../templates/solution/unpack.py.in"),
        futures = futures.join("\n"),
        files = dict_of_files(&others),
        main = rest.join("\n"),
    )
}

/// A dict literal from paths to contents, in which each file keeps its lines. A `hone:` comment in
/// one is escaped, so that it is not read as the outer file's own.
pub fn dict_of_files(files: &Files) -> String {
    let mut entries = String::new();
    for (path, content) in files {
        let content = content
            .replace('\\', r"\\")
            .replace('\'', r"\'")
            .replace("hone:", r"hone\x3a");
        entries += &format!("    {}: '''\\\n{content}''',\n", json!(path));
    }
    format!("{{\n{entries}}}")
}

/// The end of a sentence that quotes a file's line, given its index from 0.
pub fn as_on_line(index: usize, line: &str) -> String {
    format!("as on line {}: {}", index + 1, text::gist(line.trim(), 80))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn future_imports_stay_ahead_of_the_unpacking() {
        let mut code =
            Candidate::single("main.py", "from __future__ import annotations\nimport a\n");
        code.files
            .insert("a.py".into(), "# hone: knob X = 1\n".into());
        let file = in_one_file(&code);
        assert!(
            file.starts_with("from __future__ import annotations\n"),
            "{file}"
        );
        assert!(
            file.ends_with("\nimport a\n") && !file.contains("hone:"),
            "{file}"
        );
    }
}

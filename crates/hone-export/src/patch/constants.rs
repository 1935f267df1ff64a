//! Files as the user will keep them: knobs become plain constants, and no `hone:` line is left.

use std::collections::{BTreeMap, BTreeSet};

use hone_core::knobs::{Knob, Knobs, KnobsByFile, Setting};
use hone_core::{Candidate, Files, Result, Scope, directives};
use hone_syntax::c;
use hone_syntax::python::Module;

pub fn with_knobs_as_constants(kernel: &Candidate) -> Result<Files> {
    let by_file = KnobsByFile::read(&kernel.main, &kernel.files)?;
    let declared = &by_file.declared;
    let values = declared.iter().flat_map(|(_, knobs)| knobs.current().0);
    let mut files = by_file.with_setting(&Setting(values.collect()))?;
    if kernel.is_python() {
        for (path, source) in &mut files {
            if path.ends_with(".py") {
                *source = with_python_constants(source);
            }
        }
        return Ok(files);
    }
    let macros = missing_macros(kernel, declared);
    for (path, source) in &mut files {
        for (_, knobs) in declared {
            *source = knobs.with_constants_in(source);
        }
        *source = without_directives(source, |_| None);
        if let Some(definitions) = macros.get(path) {
            source.insert_str(c::preamble_end(source), &format!("{definitions}\n"));
        }
    }
    Ok(files)
}

/// The `#define` lines that each file needs for the knobs that were only given with `-D`.
fn missing_macros<'a>(
    kernel: &'a Candidate,
    declared: &[(&'a String, Knobs)],
) -> BTreeMap<&'a String, String> {
    let mut macros: BTreeMap<&String, String> = BTreeMap::new();
    let mut defined = BTreeSet::new();
    for (path, knobs) in declared {
        for knob in knobs.iter() {
            if kernel.files.values().any(|it| knob.is_constant_in(it)) {
                continue;
            }
            let mut users = kernel.used_files();
            users.retain(|user| c::tokens(&kernel.files[*user]).contains(&knob.name.as_str()));
            if users.is_empty() || !defined.insert(&knob.name) {
                continue;
            }
            // A macro that other files use must precede them all.
            let home = if users == [*path] { path } else { &kernel.main };
            *macros.entry(home).or_default() += &format!("#define {} {}\n", knob.name, knob.value);
        }
    }
    macros
}

fn with_python_constants(source: &str) -> String {
    // A knob is assigned where it was declared, unless the file has a global for it already.
    let assignment = |line: &str| {
        let indent = line.strip_suffix(line.trim_start())?;
        let knobs = Knobs::parse("", line).ok()?;
        let is_needed = |knob: &&Knob| !indent.is_empty() || !knob.has_default_in(source);
        let knob = knobs.iter().find(is_needed)?;
        Some(format!("{indent}{}\n", knob.assignment()))
    };
    // The docstring and `from __future__` must stay first, so the assignments go below them.
    let (preamble, body) = source.split_at(Module::parse(source).preamble_end());
    let lines = preamble.lines().map(str::trim_start);
    let assignments: String = lines.filter_map(assignment).collect();
    let mut code = without_directives(preamble, |_| None);
    if !assignments.is_empty() && !code.is_empty() {
        code += "\n";
    }
    code + &assignments + &without_directives(body, assignment)
}

/// Removes each `hone:` line, or puts in its place what `replacement` returns for it.
fn without_directives(source: &str, replacement: impl Fn(&str) -> Option<String>) -> String {
    let edit = |line: &str| {
        if directives::in_line(line).is_none() {
            return line.to_owned();
        }
        // The line may open or close a longer comment.
        let comment = line.trim();
        let closes_comment = comment.ends_with("*/");
        if comment.starts_with("/*") && !closes_comment {
            "/*\n".to_owned()
        } else if comment.starts_with('*') && closes_comment {
            " */\n".to_owned()
        } else {
            replacement(line).unwrap_or_default()
        }
    };
    source.split_inclusive('\n').map(edit).collect()
}

/// `text` with each knob's value in place of its name.
pub fn with_knob_values(text: &str, knobs: &Scope) -> String {
    let is_separator = |letter: char| !letter.is_alphanumeric() && letter != '_';
    let replace = |piece: &str| {
        let name = piece.trim_end_matches(is_separator);
        match knobs.get(name) {
            Some(value) => format!("{value}{}", &piece[name.len()..]),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(is_separator).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(path: &str, source: &str) -> String {
        with_knobs_as_constants(&Candidate::single(path, source)).unwrap()[path].clone()
    }

    #[test]
    fn knobs_become_constants_below_the_header() {
        let c = "// hone: knob A = 2 in 1, 2\n/* Licence\n * hone: knob B = 4 in 4, 8 \
                 */\n#include <math.h>\n#ifndef B\n#define B 8 // rows\n#endif\nint x[A][B];\n// \
                 hone: knob UNUSED = 1 in 1\n";
        let expected = "/* Licence\n */\n#define A 2\n\n#include <math.h>\n#ifndef B\n#define B 4 \
                        // rows\n#endif\nint x[A][B];\n";
        assert_eq!(converted("k.c", c), expected);

        let python = "# hone: knob A = 2 in 1, 2\n# hone: knob B = 4 in 4, 8\n# \
                      Licence\n\"\"\"Text.\"\"\"\nfrom __future__ import annotations\n\nB = 8  # \
                      rows\n";
        let expected = "# Licence\n\"\"\"Text.\"\"\"\nfrom __future__ import annotations\n\nA = \
                        2\n\nB = 4  # rows\n";
        assert_eq!(converted("k.py", python), expected);
    }
}

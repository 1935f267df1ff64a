//! Files as they are to be upstream: knobs are plain constants, and no `hone:` line is left.

use std::collections::BTreeMap;

use hone_core::dependency::tokens;
use hone_core::header::Header;
use hone_core::knobs::Setting;
use hone_core::{Candidate, Files, Result, Scope, text};

use super::{c_source, python_source};

pub fn in_files(kernel: &Candidate) -> Result<Files> {
    let declared = kernel.knobs_by_file()?;
    let setting = Setting(
        declared
            .iter()
            .flat_map(|(_, knobs)| knobs.current().0)
            .collect(),
    );
    let mut files = kernel.with_setting(&setting)?.files;
    if kernel.is_python() {
        for (path, source) in files.iter_mut().filter(|(path, _)| path.ends_with(".py")) {
            *source = in_python(source, &knobs_of(path, source));
        }
        return Ok(files);
    }
    let mut definitions: BTreeMap<&String, String> = BTreeMap::new();
    let mut defined = Vec::new();
    for (path, knobs) in &declared {
        files
            .values_mut()
            .for_each(|source| *source = knobs.with_constants_in(source));
        for knob in knobs.iter().filter(|knob| {
            !kernel
                .files
                .values()
                .any(|source| knob.is_constant_in(source))
        }) {
            let uses = |source: &str| {
                tokens::of(source, false)
                    .iter()
                    .any(|it| c_source::first_name(it.text) == knob.name)
            };
            let users = Vec::from_iter(
                kernel
                    .used_files()
                    .into_iter()
                    .filter(|path| uses(&kernel.files[*path])),
            );
            if !users.is_empty() && !defined.contains(&&knob.name) {
                // A macro that other files use must precede them all.
                let home = if users == [*path] {
                    *path
                } else {
                    &kernel.main
                };
                *definitions.entry(home).or_default() +=
                    &format!("#define {} {}\n", knob.name, knob.value);
                defined.push(&knob.name);
            }
        }
    }
    for (path, source) in &mut files {
        *source = without_directives(source, |_| None);
        if let Some(definitions) = definitions.get(path) {
            source.insert_str(c_source::header_end(source), &format!("{definitions}\n"));
        }
    }
    Ok(files)
}

fn knobs_of(path: &str, source: &str) -> Scope {
    Header::parse(path, source)
        .map(|header| header.knobs.current().0)
        .unwrap_or_default()
}

/// `text` with each knob's value in place of its name.
pub fn substituted(text: &str, knobs: &Scope) -> String {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let replaced = |piece: &str| {
        let name = piece.trim_end_matches(|letter| !is_in_name(letter));
        knobs.get(name).map_or(piece.to_owned(), |value| {
            format!("{value}{}", &piece[name.len()..])
        })
    };
    text.split_inclusive(|letter| !is_in_name(letter))
        .map(replaced)
        .collect()
}

/// `edited` with the launch that the user wrote into `original`, which their task still needs.
pub fn with_launch_of(path: &str, original: &str, edited: &str) -> String {
    let knobs = knobs_of(path, original);
    let old = Vec::from_iter(original.lines());
    let mut lines = Vec::from_iter(edited.lines().map(str::to_owned));
    let mut dropped = 0;
    for (index, directives) in Header::lines(original) {
        let is_launch =
            |directive: &&str| !directive.starts_with("knob") && !directive.starts_with("require");
        let launch = substituted(
            &text::join(directives.split(';').map(str::trim).filter(is_launch), "; "),
            &knobs,
        );
        if launch.is_empty() {
            dropped += 1;
            continue;
        }
        let mark = if path.ends_with(".py") { "#" } else { "//" };
        // It goes back where it was, if all above it is as it was.
        let place = index - dropped;
        let above = old[..index]
            .iter()
            .copied()
            .filter(|line| Header::lines(line).next().is_none());
        let now_above = lines
            .iter()
            .take(place)
            .map(String::as_str)
            .filter(|line| Header::lines(line).next().is_none());
        let place = if above.eq(now_above) {
            place.min(lines.len())
        } else {
            lines.len()
        };
        lines.insert(place, format!("{mark} hone: {launch}"));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// Each `hone:` line gives way to what `replacement` makes of it.
fn without_directives(source: &str, replacement: impl Fn(&str) -> Option<String>) -> String {
    let line = |line: &str| {
        if Header::lines(line).next().is_none() {
            return line.to_owned();
        }
        // It may open or close a longer comment.
        match (
            line.trim_start().starts_with("/*"),
            line.trim_end().ends_with("*/"),
        ) {
            (true, false) => "/*\n".to_owned(),
            (false, true) if line.trim_start().starts_with('*') => " */\n".to_owned(),
            _ => replacement(line).unwrap_or_default(),
        }
    };
    source.split_inclusive('\n').map(line).collect()
}

fn in_python(source: &str, knobs: &Scope) -> String {
    let has_default = |name: &str| {
        let mut assignments = source
            .lines()
            .filter_map(|line| line.split('#').next()?.split_once('='));
        assignments
            .any(|(target, value)| target.trim_end() == name && value.trim().parse::<i64>().is_ok())
    };
    let mut missing = knobs.clone();
    missing.retain(|name, _| !has_default(name));
    // Within a function, or further down, a knob is assigned where it was declared.
    let assigned = |line: &str| {
        let indent = &line[..line.len() - line.trim_start().len()];
        let declared = knobs_of("", line)
            .into_iter()
            .find(|(name, _)| !indent.is_empty() || missing.contains_key(name));
        declared.map(|(name, value)| format!("{indent}{name} = {value}\n"))
    };
    let (header, body) = source.split_at(python_source::header_end(source));
    let definitions: String = Header::lines(header)
        .filter_map(|(index, _)| assigned(header.lines().nth(index)?.trim_start()))
        .collect();
    let mut header = without_directives(header, |_| None);
    if !definitions.is_empty() && !header.is_empty() {
        header += "\n";
    }
    header + &definitions + &without_directives(body, assigned)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn converted(path: &str, source: &str) -> String {
        in_files(&Candidate::single(path, source)).unwrap()[path].clone()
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

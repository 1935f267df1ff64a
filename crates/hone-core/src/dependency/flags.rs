//! The headers and libraries that a compiler's flags bring in.

use super::{Dependency, Search};

/// Each brings in the header or the library that follows it, in the same word or the next.
const INCLUDING: [&str; 5] = [
    "--pre-include",
    "--include",
    "-include",
    "--imacros",
    "-imacros",
];
const LINKING: [&str; 2] = ["--library", "-l"];
/// These only begin like one of those.
const UNRELATED: [&str; 7] = [
    "-lineinfo",
    "-lto",
    "-ltoir",
    "-lib",
    "-link",
    "--library-path",
    "--include-path",
];
/// These read further flags from a file, or change the order in which headers are looked for.
const OPAQUE: [&str; 7] = [
    "@",
    "-optf",
    "--options-file",
    "-specs",
    "--specs",
    "-iquote",
    "-I-",
];

/// `file` is the one whose header holds `flags`.
pub fn dependencies<'a>(flags: &'a [String], file: &'a str) -> Vec<Dependency<'a>> {
    // `-Wl,-lfoo` and `-Xlinker=-lfoo` hand a flag on.
    let words = flags.iter().flat_map(|flag| flag.split([',', '=']));
    let mut words = words.filter(|word| !word.starts_with("-X") && !["-Wl", "-Wp"].contains(word));
    let mut found = Vec::new();
    while let Some(word) = words.next() {
        let mut operand =
            |flags: &[&str]| match flags.iter().find_map(|flag| word.strip_prefix(flag))? {
                "" => words.next(),
                joined => Some(joined),
            };
        let used = |name, search| Dependency {
            name,
            file,
            line: 1,
            code: word,
            search,
        };
        if UNRELATED.contains(&word) {
            continue;
        } else if OPAQUE.iter().any(|start| word.starts_with(start)) {
            found.push(used(Dependency::COMPUTED, Search::Next));
        } else if let Some(header) = operand(&INCLUDING) {
            found.push(used(header, Search::Path));
        } else if let Some(library) = operand(&LINKING).or_else(|| linked_by(word)) {
            let library = library.strip_prefix(":lib").unwrap_or(library);
            // No file of a candidate's is a library to link.
            found.extend(Some(used(library, Search::Next)).filter(|_| library != "m"));
        }
    }
    found
}

/// The library of a word that is no `-l` flag.
fn linked_by(word: &str) -> Option<&str> {
    let name = word.rsplit('/').next()?;
    let is_library = name.ends_with(".a") || name.ends_with(".so") || name.contains(".so.");
    match word {
        "-pthread" => Some("pthread"),
        _ => Some(name.strip_prefix("lib").unwrap_or(name)).filter(|_| is_library),
    }
}

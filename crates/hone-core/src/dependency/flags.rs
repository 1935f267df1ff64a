//! The headers, libraries and include folders that a compiler's flags bring in.

use hone_syntax::c::HeaderSearch;

use super::source::Dependency;

/// These take a header, in the same word or the next.
const INCLUDE_FLAGS: [&str; 5] = [
    "--pre-include",
    "--include",
    "-include",
    "--imacros",
    "-imacros",
];
/// These take a library, in the same word or the next.
const LINK_FLAGS: [&str; 2] = ["--library", "-l"];
/// These only start like an include flag or a link flag.
const UNRELATED_FLAGS: [&str; 7] = [
    "-lineinfo",
    "-lto",
    "-ltoir",
    "-lib",
    "-link",
    "--library-path",
    "--include-path",
];
/// These read more flags from a file, or change the order in which headers are searched for.
const OPAQUE_FLAGS: [&str; 7] = [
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
    // `-Wl,-lfoo` and `-Xlinker=-lfoo` pass a flag on to another tool.
    let mut words = flags
        .iter()
        .flat_map(|flag| flag.split([',', '=']))
        .filter(|word| !word.starts_with("-X") && !["-Wl", "-Wp"].contains(word));
    let mut found = Vec::new();
    while let Some(word) = words.next() {
        if UNRELATED_FLAGS.contains(&word) {
            continue;
        }
        let dependency = |name, search| Dependency {
            name,
            file,
            line: 1,
            code: word,
            search,
        };
        if OPAQUE_FLAGS.iter().any(|flag| word.starts_with(flag)) {
            found.push(dependency(Dependency::COMPUTED, HeaderSearch::Next));
        } else if let Some(header) = operand(&INCLUDE_FLAGS, word, &mut words) {
            found.push(dependency(header, HeaderSearch::Angled));
        } else if let Some(library) = operand(&LINK_FLAGS, word, &mut words).or(linked_by(word)) {
            let library = library.strip_prefix(":lib").unwrap_or(library);
            if library != "m" {
                // `Next` skips the kernel's own files, none of which is a library to link.
                found.push(dependency(library, HeaderSearch::Next));
            }
        }
    }
    found
}

/// The folders inside the kernel's own that its `-I` flags name. A compiler searches them before
/// any library's.
pub fn own_include_folders(flags: &[String]) -> impl Iterator<Item = &str> {
    let folder = |index: usize| match flags[index].strip_prefix("-I")? {
        "" => flags.get(index + 1).map(String::as_str),
        folder => Some(folder),
    };
    (0..flags.len())
        .filter_map(folder)
        .filter(|folder| !folder.starts_with(['/', '-', '=', '$']) && !folder.contains(".."))
}

/// If `word` is one of `flags`, its operand: the rest of the word, or else the next word.
fn operand<'a>(
    flags: &[&str],
    word: &'a str,
    following: &mut impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    match flags.iter().find_map(|flag| word.strip_prefix(flag))? {
        "" => following.next(),
        joined => Some(joined),
    }
}

/// The library that a word links without `-l`, as `-pthread` and `/lib/libblas.so` do.
fn linked_by(word: &str) -> Option<&str> {
    if word == "-pthread" {
        return Some("pthread");
    }
    let name = word.rsplit('/').next()?;
    let is_library = name.ends_with(".a") || name.ends_with(".so") || name.contains(".so.");
    is_library.then(|| name.strip_prefix("lib").unwrap_or(name))
}

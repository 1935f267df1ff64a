//! The header that a kernel takes over from its parent, when it does not say how it is launched.

use super::{Header, bare_name};
use crate::directives::{self, Directive};
use crate::{Files, Result, dependency, text};

/// The `hone:` lines to add to the kernel that `main` and `files` make up. `parent_source` is the
/// main file of its parent, whose knobs are left behind unless the kernel or the launch uses them.
pub fn inherited_lines(parent_source: &str, main: &str, files: &Files) -> Result<String> {
    let parent = Header::parse(main, parent_source)?;
    let source = files.get(main).map_or("", String::as_str);
    let own: Vec<Directive> = directives::all(source).collect();
    let mentions = |name| {
        let mut words = files.values().flat_map(|source| text::names_in(source));
        words.any(|word| word == name)
    };
    let has_parents_entry = parent.entry.as_deref().map(bare_name).is_none_or(mentions);
    let has_own_launch = own.iter().any(|directive| !directive.is_tuning());
    if has_own_launch || (!own.is_empty() && !has_parents_entry) {
        return Ok(String::new());
    }

    let own_knobs = Header::of_files(main, files)?.knobs;
    let is_missing = |name: &str| parent.knobs.contains(name) && !own_knobs.contains(name);
    let uses_missing_knob = |code: &str| text::names_in(code).any(is_missing);
    let used_files = dependency::used_files(main, files);
    let mut launch = directives::all(parent_source).filter(|directive| !directive.is_tuning());
    let needs_knobs = used_files.iter().any(|it| uses_missing_knob(&files[*it]))
        || launch.any(|directive| uses_missing_knob(directive.text));
    let is_kept = |directive: &Directive| match directive.key {
        "knob" => {
            needs_knobs
                && text::names_in(directive.rest)
                    .next()
                    .is_some_and(is_missing)
        }
        "require" => needs_knobs,
        _ => true,
    };

    let mut lines = String::new();
    for (index, comment) in directives::lines(parent_source) {
        let kept = directives::split(index, comment).filter(is_kept);
        let kept = text::join(kept.map(|directive| directive.text), "; ");
        if !kept.is_empty() {
            lines += &format!("// hone: {kept}\n");
        }
    }
    Ok(lines)
}

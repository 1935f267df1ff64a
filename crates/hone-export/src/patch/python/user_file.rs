//! The two edits in the user's own file: an import of the guard, and its decorator on the entry.

use hone_syntax::python::{Module, StatementKind};
use hone_syntax::span_in;

use super::entry::PythonEntry;
use super::registrations::below_registrations;

/// `main` is the path of the file that `entry` is in.
pub fn with_guard(main: &str, entry: &PythonEntry, guard_module: &str) -> String {
    let source = entry.module.source;
    let definition = entry.definition;
    let mut decorator = "guarded";
    let mut imported = decorator.to_owned();
    if source.contains(decorator) {
        decorator = guard_module;
        imported += &format!(" as {decorator}");
    }

    // The later edit comes first, so that the earlier one's offset still holds.
    let mut changed = source.to_owned();
    let span = span_in(source, definition.text);
    if definition.is_definition() {
        let start = below_registrations(entry.module, definition);
        changed.insert_str(start, &format!("@{decorator}(globals())\n"));
    } else {
        let mut wrapper = format!("{0} = {decorator}(globals())({0})\n", entry.name);
        if !definition.text.ends_with('\n') {
            wrapper.insert(0, '\n');
        }
        changed.insert_str(span.end, &wrapper);
    }

    let offset = match definition.kind {
        StatementKind::Import => span.start,
        _ => entry.module.preamble_end().min(span.end),
    };
    let mut import = sibling_import(
        main,
        entry.module,
        &format!("from .{guard_module} import {imported}"),
        &format!("from {guard_module} import {imported}"),
    );
    if !source[offset..].starts_with('\n') {
        import += "\n\n";
    }
    changed.insert_str(offset, &import);
    changed
}

/// The lines that import a file beside `main`, with a `relative` statement if that is in a package
/// and an `absolute` one if not. `module` is the code of `main`.
pub fn sibling_import(main: &str, module: &Module, relative: &str, absolute: &str) -> String {
    let mut statements = module.statements.iter();
    if !main.contains('/') {
        format!("{absolute}\n")
    } else if statements.any(|statement| statement.kind == StatementKind::MainBlock) {
        // A package's file has no package when it is run as a script.
        format!("if __package__:\n    {relative}\nelse:\n    {absolute}\n")
    } else {
        format!("{relative}\n")
    }
}

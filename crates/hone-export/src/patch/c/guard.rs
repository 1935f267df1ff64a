//! Keeps the user's function, and makes it start with a guard that sends verified calls to the
//! kernel:
//!
//! ```text
//! if (can_use_norm_optimized(x, y, n)) {
//!     norm_optimized(x, y, n);
//!     return;
//! }
//! ```

use hone_core::{Error, Language, Result, Target, text};
use hone_syntax::c::{self, Item, Parameter};
use hone_syntax::span_in;

use super::entry::CEntry;
use super::kernel_header::KernelHeader;
use super::predicate::Predicate;
use crate::patch::file_path;
use crate::patch::inputs::{Change, PatchInputs};

/// `why` says why the kernel does not simply replace the user's code.
pub fn change(inputs: &PatchInputs, old: &CEntry, new: &CEntry, why: &str) -> Result<Change> {
    if old.takes_stream() && !new.takes_stream() {
        return Err(Error::input("the kernel does not take your stream"));
    }
    let suffix = inputs.suffix();
    let path = old.item.file;
    let extension = match inputs.task.target {
        Target::Cuda => "cuh",
        Target::Cpu => "h",
    };
    let header_name = format!("{}{suffix}.{extension}", file_path::stem(path));
    let predicate_name = format!("can_use_{}{suffix}", old.name());
    let header = KernelHeader::new(old, new, suffix)?;
    let predicate = Predicate::new(inputs, old, new, &predicate_name)?;
    let is_c = inputs.task.baseline.language()? == Language::C;
    let call = kernel_call(old, new, &header, is_c)?;
    let guard = guard(old, &predicate.call, &call);

    // The later edit comes first, so that the earlier one's offset still holds.
    let original = &inputs.original[path];
    let mut source = original.clone();
    insert_lines(&mut source, body_start(original, old.item)?, &guard);
    let include = format!("#include \"{header_name}\"\n\n");
    insert_lines(
        &mut source,
        item_start(original, header.included_above),
        &include,
    );

    let mut files = inputs.original.clone();
    files.insert(path.to_owned(), source);
    files.insert(
        format!("{}{header_name}", file_path::folder(path)),
        header.text(inputs, old, &predicate.definition),
    );
    let reach = format!(
        "`{}` keeps its code, since {why}. It calls the new kernel in `{header_name}` where \
         `{predicate_name}` holds.",
        old.name()
    );
    Ok(Change {
        files,
        reach,
        caveats: Vec::new(),
    })
}

/// Starts a new line at `offset` if there is none.
fn insert_lines(source: &mut String, offset: usize, lines: &str) {
    source.insert_str(offset, lines);
    if offset > 0 && !source[..offset].ends_with('\n') {
        source.insert(offset, '\n');
    }
}

/// The offset after a function's opening brace, and after the rest of its line if that has no code.
fn body_start(source: &str, function: &Item) -> Result<usize> {
    let brace = function.opening_brace;
    let brace = brace.ok_or_else(|| Error::input("the entry has no body"))?;
    let start = span_in(source, brace).end;
    match source[start..].split_once('\n') {
        Some((rest, _)) if rest.trim().is_empty() || rest.trim_start().starts_with("//") => {
            Ok(start + rest.len() + 1)
        }
        _ => Ok(start),
    }
}

/// The offset of the item's own comment, or else of its code.
fn item_start(source: &str, item: &Item) -> usize {
    if span_in(source, item.text).start == 0 {
        return c::preamble_end(source);
    }
    span_in(source, item.text.trim_start_matches('\n')).start
}

/// The call of the kernel, in terms of the parameters of the user's function.
fn kernel_call(old: &CEntry, new: &CEntry, header: &KernelHeader, is_c: bool) -> Result<String> {
    let deduces_types = new.qualified_name.contains('<');
    let mut arguments = Vec::new();
    for (argument, wanted) in new.arguments.iter().zip(&new.function.parameters) {
        let mut available = old.arguments.iter().zip(&old.function.parameters);
        let given = available.find(|(other, _)| *other == argument);
        let wanted_type = header.rename(&wanted.type_tokens.join(" "));
        let needs_cast = |given: &Parameter| {
            given.is_pointer() && given.type_tokens.join(" ") != wanted_type && !deduces_types
        };
        arguments.push(match given {
            // The judge passes untyped pointers, so the two sides may declare different types.
            Some((_, given)) if needs_cast(given) => {
                let cast = if is_c { "void *" } else { &wanted_type };
                format!("({cast}){}", given.name)
            }
            Some((_, given)) => given.name.to_owned(),
            None if argument == "stream" => "0".to_owned(),
            None if argument.parse::<i64>().is_ok() => argument.clone(),
            None => {
                return Err(Error::input(format!(
                    "the kernel takes `{argument}`, which your function is not given"
                )));
            }
        });
    }
    if new.is_launcher() {
        return Err(Error::input("the kernel is called through `hone_launch`"));
    }
    let name = header.rename(&new.qualified_name);
    Ok(format!("{name}({})", arguments.join(", ")))
}

/// The lines that open the user's function.
fn guard(old: &CEntry, condition: &str, call: &str) -> String {
    let mut code = if old.function.returns_void() {
        format!("if ({condition}) {{\n    {call};\n    return;\n}}\n")
    } else {
        format!("if ({condition}) return {call};\n")
    };
    if old.is_template() {
        let condition = is_judged_instance(old);
        code = format!("if constexpr ({condition}) {{\n{}}}\n", indented(&code));
    }
    indented(&code)
}

fn indented(code: &str) -> String {
    code.lines().map(|line| format!("    {line}\n")).collect()
}

/// The condition that a template's arguments are those that were judged.
fn is_judged_instance(entry: &CEntry) -> String {
    let arguments = entry.function.template_arguments(&entry.qualified_name);
    let tests = arguments.into_iter().map(|(parameter, argument)| {
        let name = parameter.name;
        let value = argument.unwrap_or_default();
        match parameter.type_tokens[..] {
            ["typename" | "class"] => format!("std::is_same<{name}, {value}>::value"),
            _ => format!("{name} == ({value})"),
        }
    });
    text::join(tests, " && ")
}

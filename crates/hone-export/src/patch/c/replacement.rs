//! Writes the kernel over the user's code, if it is right wherever that was.

use hone_core::text;
use hone_syntax::c::{self, Function};

use super::entry::CEntry;
use super::unit::{Unit, UnitItem};
use crate::patch::inputs::{Change, PatchInputs};

/// Why the kernel cannot simply replace the user's code. None if it can.
pub fn obstacle(inputs: &PatchInputs, old: &CEntry, new: &CEntry) -> Option<String> {
    if !inputs.winner.is_general() {
        return Some("the kernel was not shown to be right at other sizes and scalars".into());
    }
    if old.qualified_name != new.qualified_name
        || old.arguments != new.arguments
        || !has_same_signature(old.function, new.function)
    {
        return Some("the kernel is called otherwise than yours".into());
    }
    if old.is_template() && old.code() != new.code() {
        return Some("only one instance of the template was judged".into());
    }
    let is_host_function = !old.header.declares_launch();
    for parameter in &old.function.parameters {
        let name = parameter.name;
        let may_be_null = parameter.is_pointer() && old.tests_pointer(name);
        if may_be_null && (is_host_function || !new.tests_pointer(name)) {
            return Some(format!("a null `{name}` was not judged"));
        }
    }
    let known = old.wide_accesses();
    if is_host_function && new.wide_accesses().iter().any(|it| !known.contains(it)) {
        return Some("the kernel may need aligned pointers".into());
    }
    effect_on_other_code(inputs.main(), old, new.unit)
}

fn has_same_signature(old: &Function, new: &Function) -> bool {
    let types = |function: &Function| -> Vec<String> {
        let template_parameters = function.template_parameters.iter();
        template_parameters
            .chain(&function.parameters)
            .map(|it| [&it.type_tokens[..], &it.default].concat().join(" "))
            .collect()
    };
    old.specifiers == new.specifiers && types(old) == types(new)
}

/// Only the entry was judged, so everything else in the user's files must behave as it did.
fn effect_on_other_code(main: &str, entry: &CEntry, new: &Unit) -> Option<String> {
    let old = entry.unit;
    let own = old.reachable([entry.name()]);
    let others = old.items.iter().filter(|item| !item.declares_any(&own));
    let shared = old.reachable_avoiding(others.flat_map(UnitItem::uses), Some(entry.name()));
    for name in old.names() {
        if name == entry.name() || old.agrees_on(new, name) {
            continue;
        }
        if shared.contains(name) || name == "operator" {
            return Some(format!(
                "it changes `{name}`, which is not the entry's alone"
            ));
        }
        // Files that are not part of the task may call it or include it.
        let is_exported = old.named(name).any(is_exported_function);
        let is_in_header = old.named(name).any(|item| item.file != main);
        if is_exported || (is_in_header && !keeps_interface(old, new, name)) {
            return Some(format!("it changes `{name}`, which other files may use"));
        }
    }
    if old.names().is_subset(&own) {
        return None;
    }
    let mut nameless = old.items.iter().filter(|item| item.is_nameless());
    let dropped = nameless.find(|item| new.items.iter().all(|kept| kept.tokens != item.tokens))?;
    Some(format!(
        "it drops `{}`, which the rest of the file may need",
        text::gist(&dropped.tokens.join(" "), 60)
    ))
}

fn is_exported_function(item: &UnitItem) -> bool {
    let local = ["static", "__global__", "__device__"];
    let function = item.function.as_ref();
    function.is_some_and(|function| !local.iter().any(|word| function.has_specifier(word)))
}

/// Whether code that used `name` in `old` still compiles against `new`.
fn keeps_interface(old: &Unit, new: &Unit, name: &str) -> bool {
    match (old.function(name), new.function(name)) {
        (Some((_, before)), Some((_, after))) => has_same_signature(before, after),
        _ => new.declares(name),
    }
}

pub fn change(inputs: &PatchInputs, old: &CEntry) -> Change {
    let name = old.name();
    let mut files = inputs.optimized.clone();
    let mut caveats = Vec::new();
    for (path, source) in &mut files {
        let Some(before) = inputs.original.get(path).filter(|it| *it != source) else {
            continue;
        };
        if c::licence(source).is_none() {
            source.insert_str(0, c::licence(before).unwrap_or_default());
        }
        if path != inputs.main() {
            caveats.push(format!(
                "`{path}` changes, and was judged only through `{name}`."
            ));
        }
    }
    caveats.push("It was judged on aligned tensors that do not overlap.".into());
    let reach = format!(
        "It replaces `{name}`. It was right wherever the old code was, at other sizes and scalars \
         than the task's too."
    );
    Change {
        files,
        reach,
        caveats,
    }
}

//! The kernel's code as a header for the user's file to include. It shares what the user's code
//! already defines in the same way, and defines the rest under new names.

use hone_core::{Error, Result};
use hone_syntax::c::{self, Item, ItemKind};
use hone_syntax::span_in;

use super::entry::CEntry;
use super::unit::{Names, UnitItem};
use crate::patch::inputs::PatchInputs;

pub struct KernelHeader<'a> {
    /// The user's item above which the header is included.
    pub included_above: &'a UnitItem<'a>,
    /// The kernel's items that the header holds.
    items: Vec<&'a UnitItem<'a>>,
    /// These get `suffix` in the header, since the user's code has its own.
    renamed: Names<'a>,
    suffix: String,
}

impl<'a> KernelHeader<'a> {
    pub fn new(old: &CEntry<'a>, new: &CEntry<'a>, suffix: String) -> Result<Self> {
        let (above, below) = old.unit.items.split_at(include_position(old));
        let is_added = |item: &UnitItem| {
            item.is_nameless() && above.iter().all(|known| known.tokens != item.tokens)
        };
        let added = new.unit.items.iter().filter(|item| is_added(item));
        let needed = new
            .unit
            .reachable(added.flat_map(UnitItem::uses).chain([new.name()]));
        let copied = names_to_copy(needed, old, new, below)?;

        let mut renamed = &copied & &old.unit.names();
        // A macro of the user's that the kernel has dropped must not expand in the kernel's code.
        renamed.extend(macro_names(above).filter(|name| !new.unit.declares(name)));
        let items = new.unit.items.iter().filter(|item| {
            item.is_block_boundary() || is_added(item) || item.declares_any(&copied)
        });
        Ok(Self {
            included_above: &below[0],
            items: c::without_empty_blocks(items, |item| item.kind),
            renamed,
            suffix,
        })
    }

    /// `code` of the kernel's, with the names that the header gives to things.
    pub fn rename(&self, code: &str) -> String {
        let tokens = c::tokens(code);
        let mut renamed = code.to_owned();
        for (index, token) in tokens.iter().enumerate().rev() {
            let is_foreign = matches!(
                tokens[..index],
                [.., "->"] | [.., "std" | "cg" | "hone", "::"]
            );
            if self.renamed.contains(token) && !is_foreign {
                renamed.insert_str(span_in(code, token).end, &self.suffix);
            }
        }
        renamed
    }

    /// The whole file. It ends with `predicate`, the definition of the guard's test.
    pub fn text(&self, inputs: &PatchInputs, old: &CEntry, predicate: &str) -> String {
        let mut text = String::new();
        text += c::licence(&inputs.original[old.item.file]).unwrap_or_default();
        text += &format!(
            "// A faster `{}`. Include it only above that function, whose helpers it shares.\n",
            old.name()
        );
        text += "#pragma once\n#include <stdint.h>\n";
        if old.is_template() {
            text += "#include <type_traits>\n";
        }
        text += &format!("\n{}\n", self.code(inputs).trim_matches('\n'));
        // Its macros must not affect the rest of the user's file.
        for name in Names::from_iter(macro_names(self.items.iter().copied())) {
            text += &format!("#undef {}\n", self.rename(name));
        }
        text + "\n" + predicate
    }

    fn code(&self, inputs: &PatchInputs) -> String {
        let mut code = String::new();
        for item in &self.items {
            let mut text = item.text;
            // The comment that opens a file is about that file, and not about its first item.
            if span_in(&inputs.optimized[item.file], text).start == 0 {
                text = &text[c::preamble_end(text)..];
            }
            code += &self.rename(text);
            if !code.ends_with('\n') {
                code.push('\n');
            }
        }
        // Its compiler options must not affect the rest of the user's file either.
        let sets_options = |item: &Item| item.tokens.starts_with(&["#", "pragma", "GCC"]);
        if self.items.iter().any(|item| sets_options(item)) {
            code = format!("#pragma GCC push_options\n{code}#pragma GCC pop_options\n");
        }
        code
    }
}

/// The index of the entry's item, or else of the outermost conditional or namespace around it.
fn include_position(entry: &CEntry) -> usize {
    let items = &entry.unit.items;
    let index = items.iter().position(|it| std::ptr::eq(it, entry.item));
    let index = index.unwrap_or(0);
    let is_outermost = |item: &UnitItem| item.context.is_empty() && item.file == entry.item.file;
    items[..=index]
        .iter()
        .rposition(is_outermost)
        .unwrap_or(index)
}

/// Those of the `needed` names that the kernel cannot take from the user's code. `below` are the
/// user's items after the include, which the header cannot see.
fn names_to_copy<'a>(
    mut needed: Names<'a>,
    old: &CEntry,
    new: &CEntry<'a>,
    below: &[UnitItem],
) -> Result<Names<'a>> {
    // An operator is used without being named.
    if !old.unit.agrees_on(new.unit, "operator") {
        if old.unit.declares("operator") {
            return Err(Error::input(
                "the kernel changes operators that your code uses",
            ));
        }
        needed.extend(new.unit.reachable(["operator"]));
    }
    let mut unavailable = needed.clone();
    unavailable.retain(|name| {
        !old.unit.agrees_on(new.unit, name) || below.iter().any(|item| item.names.contains(name))
    });
    needed.retain(|name| !new.unit.reachable([*name]).is_disjoint(&unavailable));
    Ok(needed)
}

fn macro_names<'a>(
    items: impl IntoIterator<Item = &'a UnitItem<'a>>,
) -> impl Iterator<Item = &'a str> {
    let macros = items.into_iter().filter(|it| it.kind == ItemKind::Macro);
    macros.flat_map(|item| item.names.iter().copied())
}

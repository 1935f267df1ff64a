//! Which of a file's items a function needs.

use std::collections::HashSet;

use super::items::{Item, ItemKind};

/// The items that declare `names`, and the types, constants, macros and functions that those need,
/// in their order. Only items that are `usable` are followed. All includes, conditionals and scopes
/// are kept around them.
pub fn needed_by<'i, 'a>(
    names: &[&'a str],
    items: &'i [Item<'a>],
    usable: impl Fn(&Item) -> bool,
) -> Vec<&'i Item<'a>> {
    let is_always_kept = |item: &Item| {
        item.is_block_boundary()
            || item.kind == ItemKind::Include
            || item.tokens == ["using", "namespace", "std", ";"]
    };
    let mut is_kept: Vec<bool> = items.iter().map(is_always_kept).collect();
    let mut available: Vec<usize> = (0..items.len()).collect();
    available.retain(|index| usable(&items[*index]));

    let mut pending = names.to_vec();
    for item in items {
        if matches!(item.kind, ItemKind::If | ItemKind::Else) {
            pending.extend(&item.tokens);
        }
    }
    let mut seen = HashSet::new();
    while let Some(token) = pending.pop() {
        // A member can be a macro, or a method that is defined outside its class.
        let used = token.trim_start_matches('.');
        if !seen.insert(used) {
            continue;
        }
        let declares_it = |index: &mut usize| names_of(&items[*index]).any(|name| name == used);
        for index in available.extract_if(.., declares_it) {
            is_kept[index] = true;
            pending.extend(&items[index].tokens);
        }
    }
    let kept = items.iter().zip(is_kept).filter(|(_, is_kept)| *is_kept);
    kept.map(|(item, _)| item).collect()
}

/// A function is needed wherever its own name appears, or an operator's symbol.
pub fn names_of<'a>(item: &Item<'a>) -> impl Iterator<Item = &'a str> {
    let others = item.names.iter().filter(|_| item.function.is_none());
    others.copied().chain(item.function_name())
}

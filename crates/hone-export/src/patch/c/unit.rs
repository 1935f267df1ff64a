//! A translation unit as a list of top-level items, and how they depend on each other.
//!
//! Any token counts as a use of a name, so this shows too many dependencies rather than too few.

use std::collections::BTreeSet;
use std::ops::Deref;

use hone_core::{Error, Files, Result};
use hone_syntax::c::{self, Function, Item, ItemKind};

use crate::patch::file_path;

pub type Names<'a> = BTreeSet<&'a str>;

/// An item, with where it is in its unit.
pub struct UnitItem<'a> {
    item: Item<'a>,
    pub file: &'a str,
    /// The tokens of the conditionals and namespaces around it.
    pub context: Vec<&'a str>,
}

impl<'a> Deref for UnitItem<'a> {
    type Target = Item<'a>;

    fn deref(&self) -> &Item<'a> {
        &self.item
    }
}

impl<'a> UnitItem<'a> {
    pub fn uses(&self) -> impl Iterator<Item = &'a str> {
        let tokens = self.tokens.iter().chain(&self.context);
        tokens.chain(&self.names).copied()
    }

    pub fn declares_any(&self, names: &Names) -> bool {
        self.names.iter().any(|name| names.contains(name))
    }

    /// Whether it takes effect without being named, as an include or a pragma does.
    pub fn is_nameless(&self) -> bool {
        self.names.is_empty() && !self.is_block_boundary()
    }
}

/// A main file, with the items of its own headers in place of their `#include`s.
pub struct Unit<'a> {
    pub items: Vec<UnitItem<'a>>,
}

impl<'a> Unit<'a> {
    pub fn read(files: &'a Files, main: &str) -> Result<Self> {
        let mut unit = Self { items: Vec::new() };
        unit.add_file(files, main, &mut BTreeSet::new())?;
        unit.set_contexts()?;
        Ok(unit)
    }

    fn add_file(&mut self, files: &'a Files, path: &str, seen: &mut Names<'a>) -> Result<()> {
        let Some((file, source)) = files.get_key_value(path) else {
            return Ok(());
        };
        if !seen.insert(file) {
            return Ok(());
        }
        for item in c::without_include_guard(c::items(source)) {
            if item.kind == ItemKind::Unclosed {
                return Err(unbalanced(file));
            }
            match included_path(file, &item) {
                Some(header) if files.contains_key(&header) => {
                    self.add_file(files, &header, seen)?;
                }
                _ => self.items.push(UnitItem {
                    item,
                    file,
                    context: Vec::new(),
                }),
            }
        }
        Ok(())
    }

    /// Conditionals and scopes have a stack each, since an `extern "C" {` often opens in one
    /// conditional and closes in another.
    fn set_contexts(&mut self) -> Result<()> {
        let mut conditionals: Vec<Vec<&str>> = Vec::new();
        let mut scopes = Vec::new();
        for item in &mut self.items {
            item.context = [conditionals.concat(), scopes.concat()].concat();
            let error = || unbalanced(item.file);
            match item.kind {
                ItemKind::If => conditionals.push(item.tokens.clone()),
                ItemKind::Else => conditionals
                    .last_mut()
                    .ok_or_else(error)?
                    .extend(&item.tokens),
                ItemKind::Endif => _ = conditionals.pop().ok_or_else(error)?,
                ItemKind::ScopeStart => scopes.push(item.tokens.clone()),
                ItemKind::ScopeEnd => _ = scopes.pop().ok_or_else(error)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// The items that declare `name`.
    pub fn named(&self, name: &str) -> impl Iterator<Item = &UnitItem<'a>> {
        self.items.iter().filter(move |it| it.names.contains(&name))
    }

    pub fn declares(&self, name: &str) -> bool {
        self.named(name).next().is_some()
    }

    pub fn names(&self) -> Names<'a> {
        let names = self.items.iter().flat_map(|item| &item.names);
        names.copied().collect()
    }

    /// The definition of the function `name`, if there is exactly one.
    pub fn function(&self, name: &str) -> Option<(&UnitItem<'a>, &Function<'a>)> {
        let mut definitions = self
            .named(name)
            .filter_map(|item| Some((item, item.function.as_ref()?)));
        let first = definitions.next()?;
        definitions.next().is_none().then_some(first)
    }

    /// Whether both define `name` in the same way, apart from comments and layout.
    pub fn agrees_on(&self, other: &Unit, name: &str) -> bool {
        let ours = self.named(name).map(|it| (&it.tokens, &it.context));
        ours.eq(other.named(name).map(|it| (&it.tokens, &it.context)))
    }

    /// The declared names among `roots`, and all that they use, directly or not.
    pub fn reachable<'r>(&self, roots: impl IntoIterator<Item = &'r str>) -> Names<'a> {
        self.reachable_avoiding(roots, None)
    }

    /// Like [`Self::reachable`], but no path leads to or through `avoided`.
    pub fn reachable_avoiding<'r>(
        &self,
        roots: impl IntoIterator<Item = &'r str>,
        avoided: Option<&str>,
    ) -> Names<'a> {
        let names = self.names();
        let declared = |name: &str| names.get(name).copied();
        let mut pending: Vec<&str> = roots.into_iter().filter_map(declared).collect();
        let mut reached = Names::new();
        while let Some(name) = pending.pop() {
            if Some(name) != avoided && reached.insert(name) {
                let uses = self.named(name).flat_map(UnitItem::uses);
                pending.extend(uses.filter_map(declared));
            }
        }
        reached
    }

    /// The tokens of a function and of all that it uses.
    pub fn code_of(&self, name: &str) -> Vec<&'a str> {
        let reached = self.reachable([name]);
        let items = self.items.iter().filter(|item| item.declares_any(&reached));
        items.flat_map(|item| &item.tokens).copied().collect()
    }
}

fn unbalanced(path: &str) -> Error {
    Error::input(format!(
        "the functions of `{path}` cannot be told apart, as its braces or conditions do not \
         balance"
    ))
}

/// The path of the header that `item`, which is in `file`, includes in quotes.
fn included_path(file: &str, item: &Item) -> Option<String> {
    let ["#", "include", operand, ..] = item.tokens[..] else {
        return None;
    };
    let header = operand.strip_prefix('"')?.strip_suffix('"')?;
    let mut parts = Vec::new();
    for part in file_path::folder(file).split('/').chain(header.split('/')) {
        match part {
            "" | "." => {}
            ".." if !parts.is_empty() => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    Some(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(main: &str) -> Files {
        let header = "#pragma once\n#define TILE 8\nint unused;\n";
        Files::from([("a/k.c".into(), main.into()), ("t.h".into(), header.into())])
    }

    #[test]
    fn a_function_reaches_through_headers_and_conditions_but_not_through_members() {
        let main = "#include \"../t.h\"\n#if TILE > 4\nint g(S s) { return s.unused; }\n#endif\n\
                    void f() { g(0); }\n";
        let files = files(main);
        let unit = Unit::read(&files, "a/k.c").unwrap();
        assert_eq!(unit.reachable(["f"]), Names::from(["TILE", "f", "g"]));
        assert_eq!(
            unit.reachable_avoiding(["f"], Some("g")),
            Names::from(["f"])
        );
    }

    #[test]
    fn code_that_does_not_balance_is_refused() {
        for main in ["void f() {", "void f(", "}", "#endif", "#else"] {
            assert!(Unit::read(&files(main), "a/k.c").is_err(), "{main}");
        }
    }
}

//! The modules that a file imports, at any depth. This reads tokens and needs no parse, so a syntax
//! error hides no import.

use crate::lexer::{LineCounter, python_tokens};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Import<'a> {
    /// `triton.language`, or `.sibling`. None where code may import any module as it runs, as
    /// `importlib.import_module` does.
    pub module: Option<&'a str>,
    /// Whether it is a `from … import`.
    pub is_from: bool,
    /// What follows `import`: the module itself, or its members after a `from`.
    pub names: Vec<ImportedName<'a>>,
    /// Counted from 1.
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImportedName<'a> {
    pub name: &'a str,
    /// Whether `as` follows it.
    pub has_alias: bool,
}

pub fn imports(source: &str) -> Vec<Import<'_>> {
    let tokens = python_tokens(source);
    let mut lines = LineCounter::new(source);
    let mut found = Vec::new();
    let mut rest = &tokens[..];
    for statement in tokens.split(|token| matches!(*token, "\n" | ";" | ":")) {
        let keyword = statement.iter().position(|token| *token == "import");
        match (statement, keyword) {
            (["import", list @ ..], _) => {
                found.extend(names(list).into_iter().map(|module| Import {
                    module: Some(module.name),
                    is_from: false,
                    line: lines.line_of(module.name),
                    names: vec![module],
                }));
            }
            (["from", module, ..], Some(keyword)) => {
                let list = match &rest[keyword + 1..] {
                    ["(", inside @ ..] => bracketed_list(inside),
                    _ => &statement[keyword + 1..],
                };
                found.push(Import {
                    module: Some(*module),
                    is_from: true,
                    names: names(list),
                    line: lines.line_of(module),
                });
            }
            _ => {}
        }
        if let Some(token) = dynamic_import(statement) {
            found.push(Import {
                module: None,
                is_from: false,
                names: Vec::new(),
                line: lines.line_of(token),
            });
        }
        rest = rest.get(statement.len() + 1..).unwrap_or_default();
    }
    found
}

/// The modules that `import` statements name.
pub fn imported_modules(source: &str) -> Vec<&str> {
    let imports = imports(source);
    imports.iter().filter_map(|import| import.module).collect()
}

/// The rest of a list of names in brackets, which may span lines.
fn bracketed_list<'t, 'a>(tokens: &'t [&'a str]) -> &'t [&'a str] {
    let mut lists = tokens.split(|token| matches!(*token, ")" | "import"));
    lists.next().unwrap_or_default()
}

/// Reads `a, b as c`.
fn names<'a>(list: &[&'a str]) -> Vec<ImportedName<'a>> {
    let name = |item: &[&'a str]| {
        Some(ImportedName {
            name: item.iter().find(|token| **token != "\n")?,
            has_alias: item.contains(&"as"),
        })
    };
    list.split(|token| *token == ",").filter_map(name).collect()
}

/// The first token that can reach a module which no `import` statement names.
fn dynamic_import<'a>(statement: &[&'a str]) -> Option<&'a str> {
    let is_dynamic = |index: &usize| match statement[*index] {
        "exec" | "eval" => statement[0] != "def" && statement.get(index + 1) == Some(&"("),
        "sys.modules" => true,
        name => {
            let attribute = name.rsplit('.').next();
            matches!(attribute, Some("__import__" | "import_module"))
                || name.starts_with("sys.modules.")
        }
    };
    let index = (0..statement.len()).find(is_dynamic)?;
    Some(statement[index])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(source: &str) -> Vec<String> {
        let describe = |it: &Import| format!("{}:{}", it.line, it.module.unwrap_or("?"));
        imports(source).iter().map(describe).collect()
    }

    #[test]
    fn imports_are_found_in_code_and_nowhere_else() {
        let source = "'''\nimport no\n'''\ntry: import a.b as c, \\\n\td  # import no\nfrom .e \
                      import (f,\n g); x = 'it\\'s; import no'\ndef eval(self): return \
                      model().eval(), (yield\n from h)\ngetattr(importlib.import_module(x), \
                      y)\nexec(x)\n__import__('os')\nsys.modules['os']";
        let expected = ["4:a.b", "5:d", "6:.e", "10:?", "11:?", "12:?", "13:?"];
        assert_eq!(found(source), expected);
    }

    #[test]
    fn members_are_listed_across_lines() {
        let [import] = &imports("from a import (\n  b as c,\n  d,\n)\n")[..] else {
            panic!("there is one import");
        };
        let names = import.names.iter().map(|it| (it.name, it.has_alias));
        assert!(names.eq([("b", true), ("d", false)]));
    }

    #[test]
    fn broken_or_deeply_nested_code_hides_no_import() {
        for junk in ["(", "if x:", "'a ", "# a\n", "from a import (\n"] {
            let source = junk.repeat(100_001) + "\nimport b";
            assert_eq!(imported_modules(&source).last(), Some(&"b"), "{junk}");
        }
    }
}

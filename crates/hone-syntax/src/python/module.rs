//! A file as a list of top-level statements, and how they depend on each other.

use std::collections::BTreeSet;

use super::statement::{Statement, StatementKind};
use super::tree;
use crate::lexer::span_in;

pub type Names<'a> = BTreeSet<&'a str>;

pub struct Module<'a> {
    pub source: &'a str,
    pub statements: Vec<Statement<'a>>,
    /// If so, `statements` are only the parser's best guess.
    pub has_syntax_error: bool,
}

impl<'a> Module<'a> {
    pub fn parse(source: &'a str) -> Self {
        let tree = tree::parse(source);
        let nodes = tree::children(tree.root_node());
        let mut statements = Vec::new();
        let mut start = 0;
        for (index, node) in nodes.iter().enumerate() {
            // After a `;`, the next statement starts on the same line.
            let next = nodes.get(index + 1);
            let limit = next.map_or(source.len(), |next| next.start_byte());
            let gap = source.get(node.end_byte()..limit).unwrap_or_default();
            let end = gap.find('\n').map_or(limit, |at| node.end_byte() + at + 1);
            statements.push(Statement::new(
                *node,
                source,
                tree::slice(source, start..end),
            ));
            start = end;
        }
        Self {
            source,
            statements,
            has_syntax_error: tree.root_node().has_error(),
        }
    }

    /// The last statement that binds `name`.
    pub fn binding(&self, name: &str) -> Option<&Statement<'a>> {
        self.statements.iter().rfind(|it| it.binds.contains(name))
    }

    /// Whether it has the same statement, apart from comments and layout.
    pub fn contains(&self, other: &Statement) -> bool {
        self.statements.iter().any(|it| it.is_same_as(other))
    }

    /// The statements for which `is_root` holds, and all that bind or mutate what those use, in the
    /// file's order.
    pub fn needed_by(&self, is_root: impl Fn(&Statement) -> bool) -> Vec<&Statement<'a>> {
        // `torch.manual_seed(0)` is no part of what `torch` means.
        let imported: Names = self
            .statements
            .iter()
            .filter(|statement| statement.kind == StatementKind::Import)
            .flat_map(|statement| statement.binds.iter().copied())
            .collect();
        let provides = |statement: &Statement<'a>, used: &Names<'a>| {
            let mut mutated = statement.mutates.difference(&imported);
            statement.kind != StatementKind::MainBlock
                && (!statement.binds.is_disjoint(used) || mutated.any(|it| used.contains(it)))
        };
        let mut pending: Vec<usize> = (0..self.statements.len()).collect();
        let mut rest: Vec<usize> = pending
            .extract_if(.., |index| !is_root(&self.statements[*index]))
            .collect();
        let mut needed = BTreeSet::new();
        while let Some(index) = pending.pop() {
            needed.insert(index);
            let used = &self.statements[index].uses;
            pending.extend(rest.extract_if(.., |other| provides(&self.statements[*other], used)));
        }
        needed.iter().map(|it| &self.statements[*it]).collect()
    }

    /// The comments above the first statement.
    pub fn opening_comments(&self) -> &'a str {
        match self.statements.first() {
            Some(first) => &self.source[..span_in(self.source, first.code).start],
            None => self.source,
        }
    }

    /// The offset at which the opening comments, the docstring and the first imports end.
    pub fn preamble_end(&self) -> usize {
        let preamble = self.statements.iter().take_while(|statement| {
            matches!(
                statement.kind,
                StatementKind::Import | StatementKind::Docstring
            )
        });
        match preamble.last() {
            Some(last) => span_in(self.source, last.text).end,
            None => self.opening_comments().len(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = r#"# Licence é
"""Mentions UNUSED."""
import a.b, c as d
EPS, (LOW, HIGH) = 1e-6, (0, 1)
UNUSED = -2  # rows
table = {}
table["k"] = LOW
try:
    from e import f
except ImportError:
    f = None

@d.jit
class Net(nn.Module):
    """Mentions UNUSED."""
    def forward(self, x, n: int = (1 +
  2), *rest):
        if x: self.a = y = f(table)
        # The end.

if __name__ == "__main__":
    table.clear()
"#;

    fn bound(statements: Vec<&Statement>) -> String {
        let names = |it: &&Statement| Vec::from_iter(it.binds.iter().copied()).join(",");
        Vec::from_iter(statements.iter().map(names)).join(" ")
    }

    #[test]
    fn a_class_needs_what_binds_or_fills_the_globals_that_it_uses() {
        let saved_on_windows = format!("\u{feff}{}", SOURCE.replace('\n', "\r\n"));
        for source in [SOURCE, &saved_on_windows] {
            let module = Module::parse(source);
            assert!(!module.has_syntax_error);
            let needed = module.needed_by(|it| it.binds.contains("Net"));
            assert_eq!(bound(needed), "a,d EPS,HIGH,LOW table  f Net");
            let texts: String = module.statements.iter().map(|it| it.text).collect();
            assert_eq!(texts, source);
            assert!(source[module.preamble_end()..].starts_with("EPS"));
        }
    }

    #[test]
    fn every_kind_of_global_assignment_binds() {
        let source =
            "a = b = 1; c += 1\nfor d, e in x: f: int = 1\nif (g := 1): pass\ntype H[T] = T";
        let module = Module::parse(source);
        assert_eq!(bound(module.statements.iter().collect()), "a,b c d,e,f g H");
    }

    #[test]
    fn a_method_gives_its_parameters_and_what_it_assigns() {
        let module = Module::parse(SOURCE);
        let class = module.binding("Net").unwrap();
        assert_eq!(class.bases, ["nn.Module"]);
        let forward = class.method("forward").unwrap();
        let parameters = forward.parameters.iter();
        let parameters = parameters.map(|it| (it.name, it.has_default));
        assert!(parameters.eq([("self", false), ("x", false), ("n", true), ("*", false)]));
        assert_eq!(forward.body[1].targets, ["self.a", "y"]);
        let constant = module.binding("UNUSED").unwrap().constant;
        assert_eq!(constant, Some(("UNUSED", "-2")));
    }

    #[test]
    fn statements_differ_by_their_nesting_but_not_by_their_layout() {
        let module = Module::parse("if a:\n  if b:\n    c()\n  d()\n");
        let has = |source| module.contains(&Module::parse(source).statements[0]);
        assert!(has("if a:  # Note.\n\tif b: c(\n)\n\td()"));
        assert!(!has("if a:\n  if b:\n    c()\n    d()\n"));
    }

    #[test]
    fn deep_nesting_and_long_comments_are_read() {
        let nested = format!("x = {}{}\n", "[".repeat(20_000), "]".repeat(20_000));
        let source = nested + &"# a\n".repeat(100_000) + "y = x\n";
        assert_eq!(Module::parse(&source).statements.len(), 2);
    }
}

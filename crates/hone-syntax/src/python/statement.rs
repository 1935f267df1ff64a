//! One top-level statement: what it binds, changes and uses. Any word in it counts as a use, so it
//! shows too many dependencies rather than too few.

use std::collections::BTreeSet;
use std::ops::Range;

use tree_sitter::Node;

use super::tree::{children, descendants, slice};
use crate::lexer::{is_identifier, is_word_char, python_tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatementKind {
    Import,
    Function,
    Class,
    Docstring,
    /// `if __name__ == "__main__":`
    MainBlock,
    /// Any other with a block, such as `if` or `try`.
    Compound,
    /// An assignment, a call, or the like.
    Simple,
}

#[derive(Debug)]
pub struct Statement<'a> {
    pub kind: StatementKind,
    /// From its first token, which may be a decorator's, to its last.
    pub code: &'a str,
    /// `code` with the comments and blank lines above it, and the rest of its last line.
    pub text: &'a str,
    /// Without line ends. A dotted name is one token.
    pub tokens: Vec<&'a str>,
    /// The global names that it defines.
    pub binds: BTreeSet<&'a str>,
    /// `table` of `table[0] = 1`, of `table.append(1)`, and of the decorator `@table.register`.
    pub mutates: BTreeSet<&'a str>,
    /// Words in strings count, since an f-string or an annotation can name things.
    pub uses: BTreeSet<&'a str>,
    /// A function's.
    pub parameters: Vec<PythonParameter<'a>>,
    /// A class's base classes.
    pub bases: Vec<&'a str>,
    pub methods: Vec<Method<'a>>,
    /// Of `EPS = 1e-6`, the name and the literal.
    pub constant: Option<(&'a str, &'a str)>,
    /// How its blocks nest, which indentation shows and tokens do not.
    structure: Vec<usize>,
}

#[derive(Debug)]
pub struct PythonParameter<'a> {
    /// `*` for `*`, `*args` and `**kwargs`, and `/` for `/`.
    pub name: &'a str,
    pub has_default: bool,
}

#[derive(Debug)]
pub struct Method<'a> {
    pub name: &'a str,
    pub parameters: Vec<PythonParameter<'a>>,
    /// At any depth, in order.
    pub body: Vec<SimpleStatement<'a>>,
}

/// A statement without a block, or the part of a compound one that precedes its block.
#[derive(Debug)]
pub struct SimpleStatement<'a> {
    pub tokens: Vec<&'a str>,
    /// What it assigns to, such as `rows` or `self.cache[0]`.
    pub targets: Vec<&'a str>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(node: Node, source: &'a str, text: &'a str) -> Self {
        let reader = Reader { source };
        let definition = undecorated(node);
        let tokens = tokens_of(reader.text(node));
        let kind = match definition.kind() {
            "function_definition" => StatementKind::Function,
            "class_definition" => StatementKind::Class,
            _ if is_import(node) => StatementKind::Import,
            _ if is_docstring(node) => StatementKind::Docstring,
            _ if tokens.starts_with(&["if", "__name__"]) => StatementKind::MainBlock,
            _ if has_block(node) => StatementKind::Compound,
            _ => StatementKind::Simple,
        };
        let bases = definition.child_by_field_name("superclasses");
        let bases = bases.map(children).unwrap_or_default();
        Self {
            kind,
            code: reader.text(node),
            text,
            tokens,
            binds: match kind {
                StatementKind::MainBlock => BTreeSet::new(),
                _ => reader.binds(node),
            },
            mutates: reader.mutates(node),
            uses: match kind {
                StatementKind::Import => BTreeSet::new(),
                _ => reader.uses(node),
            },
            parameters: reader.parameters(definition),
            bases: bases.into_iter().map(|base| reader.text(base)).collect(),
            methods: match kind {
                StatementKind::Class => reader.methods(definition),
                _ => Vec::new(),
            },
            constant: reader.constant(node),
            structure: structure(node),
        }
    }

    pub fn is_definition(&self) -> bool {
        matches!(self.kind, StatementKind::Function | StatementKind::Class)
    }

    pub fn method(&self, name: &str) -> Option<&Method<'a>> {
        self.methods.iter().find(|method| method.name == name)
    }

    /// Whether both are the same code, apart from comments and layout.
    pub fn is_same_as(&self, other: &Statement) -> bool {
        self.tokens == other.tokens && self.structure == other.structure
    }
}

/// Turns nodes into slices of the source.
#[derive(Clone, Copy)]
struct Reader<'a> {
    source: &'a str,
}

impl<'a> Reader<'a> {
    fn text(self, node: Node) -> &'a str {
        slice(self.source, node.byte_range())
    }

    fn field(self, node: Node, name: &str) -> Option<&'a str> {
        Some(self.text(node.child_by_field_name(name)?))
    }

    fn binds(self, statement: Node) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        for node in global_scope(statement) {
            if is_definition(node) {
                names.extend(self.field(node, "name"));
            } else if is_import(node) {
                let mut cursor = node.walk();
                for name in node.children_by_field_name("name", &mut cursor) {
                    names.insert(self.field(name, "alias").unwrap_or(root(self.text(name))));
                }
            } else if node.kind() == "type_alias_statement" {
                names.extend(self.field(node, "left").map(root));
            } else {
                let targets = self.targets(node).into_iter();
                names.extend(targets.filter(|target| is_identifier(target)));
            }
        }
        // `name := value` can be anywhere in an expression.
        for node in descendants(statement, |node| !is_definition(node)) {
            if node.kind() == "named_expression" {
                names.extend(self.field(node, "name"));
            }
        }
        names
    }

    fn mutates(self, statement: Node) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        for node in global_scope(statement) {
            if !matches!(node.kind(), "expression_statement" | "decorator") {
                continue;
            }
            let code = self.text(node).trim_start_matches(['@', ' ']);
            let owner = root(code);
            if is_identifier(owner) && code[owner.len()..].starts_with(['.', '[']) {
                names.insert(owner);
            }
        }
        names
    }

    fn uses(self, statement: Node) -> BTreeSet<&'a str> {
        let mut names = BTreeSet::new();
        for line in lines(statement) {
            if is_docstring(line.node) {
                continue;
            }
            for token in python_tokens(slice(self.source, line.range)) {
                if token.starts_with(['"', '\'']) {
                    names.extend(token.split(|letter| !is_word_char(letter)));
                } else {
                    names.insert(root(token));
                }
            }
        }
        names
    }

    /// What an assignment or a `for` assigns to, with its tuples unpacked.
    fn targets(self, node: Node) -> Vec<&'a str> {
        let assigns = match node.kind() {
            "assignment" => node.child_by_field_name("right").is_some(),
            kind => matches!(kind, "augmented_assignment" | "for_statement"),
        };
        let Some(left) = node.child_by_field_name("left").filter(|_| assigns) else {
            return Vec::new();
        };
        let is_pattern = |node: Node| node.kind().contains("pattern");
        let parts = descendants(left, is_pattern).into_iter();
        let targets = parts.filter(|part| !is_pattern(*part));
        targets.map(|target| self.text(target)).collect()
    }

    fn parameters(self, function: Node) -> Vec<PythonParameter<'a>> {
        let parameter = |node: Node| {
            let code = self.text(node);
            PythonParameter {
                name: match root(code) {
                    "" => code.get(..1).unwrap_or_default(),
                    name => name,
                },
                has_default: node.child_by_field_name("value").is_some(),
            }
        };
        let list = function.child_by_field_name("parameters");
        list.into_iter().flat_map(children).map(parameter).collect()
    }

    fn methods(self, class: Node) -> Vec<Method<'a>> {
        let method = |member: Node| {
            let function = undecorated(member);
            if function.kind() != "function_definition" {
                return None;
            }
            let body = lines(function.child_by_field_name("body")?).into_iter();
            Some(Method {
                name: self.field(function, "name")?,
                parameters: self.parameters(function),
                body: body.map(|line| self.simple_statement(line)).collect(),
            })
        };
        let body = class.child_by_field_name("body").into_iter();
        body.flat_map(children).filter_map(method).collect()
    }

    fn simple_statement(self, line: Line) -> SimpleStatement<'a> {
        let parts = descendants(line.node, holds_assignments).into_iter();
        SimpleStatement {
            tokens: tokens_of(slice(self.source, line.range)),
            targets: parts.flat_map(|part| self.targets(part)).collect(),
        }
    }

    fn constant(self, statement: Node) -> Option<(&'a str, &'a str)> {
        let assignment = statement.named_child(0)?;
        if statement.kind() != "expression_statement" || assignment.kind() != "assignment" {
            return None;
        }
        let name = self.field(assignment, "left")?;
        let value = assignment.child_by_field_name("right")?;
        let literal = self.text(value);
        let number = literal.replace(['_', ' '], "").parse::<f64>();
        let is_literal = match value.kind() {
            "true" | "false" | "none" => true,
            "string" => literal.starts_with(['"', '\'']),
            _ => number.is_ok_and(f64::is_finite),
        };
        (is_literal && is_identifier(name)).then_some((name, literal))
    }
}

/// A logical line: a statement without a block, or the part of a clause that precedes its block.
struct Line<'t> {
    node: Node<'t>,
    range: Range<usize>,
}

fn lines(root: Node<'_>) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for node in descendants(root, has_block) {
        if !is_clause(node) {
            continue;
        }
        let block = children(node).into_iter().find(|it| it.kind() == "block");
        let end = block.map_or(node.end_byte(), |block| block.start_byte());
        lines.push(Line {
            node,
            range: node.start_byte()..end,
        });
    }
    lines
}

/// For each line, the index of the first line past its blocks.
fn structure(statement: Node) -> Vec<usize> {
    let lines = lines(statement);
    let past_end = |line: &Line| lines.partition_point(|it| it.range.start < line.node.end_byte());
    lines.iter().map(past_end).collect()
}

/// The nodes of a statement that run in the module's own scope, down to its assignments.
fn global_scope(statement: Node<'_>) -> Vec<Node<'_>> {
    descendants(statement, |node| {
        holds_assignments(node) || (has_block(node) && !is_definition(node))
    })
}

/// Whether it starts a logical line.
fn is_clause(node: Node) -> bool {
    let kind = node.kind();
    let is_clause = kind.ends_with("_clause") && has_block(node);
    is_clause || is_definition(node) || kind.ends_with("_statement") || kind == "decorator"
}

fn has_block(node: Node) -> bool {
    matches!(node.kind(), "block" | "decorated_definition")
        || children(node).iter().any(|child| child.kind() == "block")
}

/// `a = b = 1` is an assignment within an assignment.
fn holds_assignments(node: Node) -> bool {
    matches!(node.kind(), "expression_statement" | "assignment")
}

fn is_definition(node: Node) -> bool {
    matches!(node.kind(), "function_definition" | "class_definition")
}

fn is_import(node: Node) -> bool {
    matches!(
        node.kind(),
        "import_statement" | "import_from_statement" | "future_import_statement"
    )
}

fn is_docstring(node: Node) -> bool {
    node.kind() == "expression_statement"
        && matches!(children(node)[..], [only] if only.kind() == "string")
}

fn undecorated(node: Node<'_>) -> Node<'_> {
    node.child_by_field_name("definition").unwrap_or(node)
}

fn tokens_of(code: &str) -> Vec<&str> {
    let mut tokens = python_tokens(code);
    tokens.retain(|token| *token != "\n");
    tokens
}

/// The name that `code` starts with: `a` of `a.b[0]`.
fn root(code: &str) -> &str {
    let mut words = code.split(|letter| !is_word_char(letter));
    words.next().unwrap_or_default()
}

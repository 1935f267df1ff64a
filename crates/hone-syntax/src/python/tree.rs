//! Parses Python with tree-sitter, and walks its trees without recursion.

use std::ops::Range;

use tree_sitter::{Node, Parser, Tree};

use crate::lexer::{python_tokens, span_in};

/// The tree has no comments in it. Its byte ranges are those of `source`.
pub fn parse(source: &str) -> Tree {
    let mut parser = Parser::new();
    parser
        .set_language(&tree_sitter_python::LANGUAGE.into())
        .expect("the grammar suits this version of tree-sitter");
    let tree = parser.parse(logical_lines(source), None);
    tree.expect("the parser has a language and no time limit")
}

/// `source` with spaces in place of its comments and of the line ends inside statements. The
/// grammar takes quadratic time on a run of either, and misreads a line inside brackets that is
/// indented less than its block.
fn logical_lines(source: &str) -> Vec<u8> {
    let blanked = |byte| match byte {
        b'\t' | b'\x0c' => byte,
        _ => b' ',
    };
    let mut code: Vec<u8> = source.bytes().map(blanked).collect();
    if source.starts_with('\u{feff}') {
        code[..3].fill(b'\n');
    }
    let mut open_brackets = 0usize;
    for token in python_tokens(source) {
        match token {
            "(" | "[" | "{" => open_brackets += 1,
            ")" | "]" | "}" => open_brackets = open_brackets.saturating_sub(1),
            "\n" if open_brackets > 0 => continue,
            _ => {}
        }
        code[span_in(source, token)].copy_from_slice(token.as_bytes());
    }
    code
}

/// The text in a range of the tree's. After a syntax error, a node may start or end in a blanked
/// comment, and so in the middle of one of its characters.
pub fn slice(source: &str, range: Range<usize>) -> &str {
    &source[source.floor_char_boundary(range.start)..source.floor_char_boundary(range.end)]
}

pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

/// `root` and the nodes below it, in the order of the source. It looks inside only those nodes for
/// which `enters` holds.
pub fn descendants<'t>(root: Node<'t>, enters: impl Fn(Node) -> bool) -> Vec<Node<'t>> {
    let mut found = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        found.push(node);
        if enters(node) {
            pending.extend(children(node).into_iter().rev());
        }
    }
    found
}

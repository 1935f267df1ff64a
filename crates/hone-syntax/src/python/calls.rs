//! The calls that a function or a class makes, itself or through the rest of its file.

use tree_sitter::Node;

use super::module::Module;
use super::statement::{Statement, StatementKind};
use super::tree::{self, descendants, slice};
use crate::lexer::span_in;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    /// What stands before the last dot, as `torch.nn` in `torch.nn.Linear(4, 4)`. It may be empty.
    pub owner: &'a str,
    /// The operator `@` counts as a call of `matmul`.
    pub name: &'a str,
}

/// The calls in `entry` and in the definitions that it needs, with arguments before the calls that
/// take them. If the file does not define `entry`, those in all its definitions.
pub fn calls<'a>(source: &'a str, entry: &str) -> Vec<Call<'a>> {
    let module = Module::parse(source);
    let is_defined = module.binding(entry).is_some();
    let is_root = |statement: &Statement| {
        if is_defined {
            statement.binds.contains(entry)
        } else {
            statement.is_definition()
        }
    };
    let mut needed = module.needed_by(is_root);
    // A constant's calls are made once, when the file is loaded.
    needed.retain(|statement| statement.kind != StatementKind::Simple || is_root(statement));
    let spans = Vec::from_iter(needed.iter().map(|it| span_in(source, it.code)));
    let tree = tree::parse(source);
    let mut nodes = Vec::new();
    for statement in tree::children(tree.root_node()) {
        let start = statement.start_byte();
        if spans
            .binary_search_by_key(&start, |span| span.start)
            .is_ok()
        {
            nodes.extend(descendants(statement, |_| true));
        }
    }
    nodes.sort_by_key(|node| (node.end_byte(), std::cmp::Reverse(node.start_byte())));
    nodes
        .into_iter()
        .filter_map(|it| call(it, source))
        .collect()
}

fn call<'a>(node: Node, source: &'a str) -> Option<Call<'a>> {
    let field =
        |node: Node, name| Some(slice(source, node.child_by_field_name(name)?.byte_range()));
    let bare = |name| Call { owner: "", name };
    if matches!(field(node, "operator"), Some("@" | "@=")) {
        return Some(bare("matmul"));
    }
    let mut function = node.child_by_field_name("function")?;
    // Triton launches a kernel as `kernel[grid](…)`.
    if function.kind() == "subscript" {
        function = function.child_by_field_name("value")?;
    }
    match function.kind() {
        "identifier" => Some(bare(slice(source, function.byte_range()))),
        "attribute" => Some(Call {
            owner: field(function, "object")?,
            name: field(function, "attribute")?,
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_calls_that_the_entry_reaches_are_listed() {
        let source = "SIZE = len('a')\n\
                      def unused(x): return x.sort()\n\
                      def helper(x): kernel[grid](x, SIZE)\n\
                      @decorated\n\
                      def f(q, k):\n  'conv2d(q)'\n  helper(q)  # cumsum(q)\n  \
                      return torch.softmax(q @ k) @ k\n";
        let names = |entry| Vec::from_iter(calls(source, entry).iter().map(|call| call.name));
        assert_eq!(
            names("f"),
            ["kernel", "helper", "matmul", "softmax", "matmul"]
        );
        assert_eq!(calls(source, "f")[3].owner, "torch");
        assert_eq!(names("missing")[0], "sort");
    }
}

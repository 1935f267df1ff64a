//! A decorator such as `@MODELS.register_module()` would put the kernel's unguarded class into the
//! program's registry, in place of the user's. `templates/package/_registrations.py` keeps a
//! package's copies out in the same way.

use std::ops::Range;

use hone_syntax::python::{Module, Statement, StatementKind};
use hone_syntax::span_in;

/// What a kernel registers with these is its own, such as a custom op's backward.
const KERNELS_LIBRARIES: [&str; 2] = ["torch", "triton"];

/// `source` without the decorators that register its definitions with something that it imports.
pub fn without_registrations(source: &str) -> String {
    let module = Module::parse(source);
    let mut kept = source.to_owned();
    let definitions = module.statements.iter().filter(|it| it.is_definition());
    for definition in definitions.rev() {
        for (callee, span) in decorators(source, definition).into_iter().rev() {
            if registers(&module, callee) {
                kept.replace_range(span, "");
            }
        }
    }
    kept
}

/// Where a decorator must go in `definition` to wrap all but those that register it.
pub fn below_registrations(module: &Module, definition: &Statement) -> usize {
    let outermost = decorators(module.source, definition).into_iter();
    let last = outermost
        .take_while(|(callee, _)| registers(module, callee))
        .last();
    last.map_or(
        span_in(module.source, definition.code).start,
        |(_, span)| span.end,
    )
}

/// Each with its dotted name, and its span up to whatever follows it.
fn decorators<'a>(source: &str, definition: &Statement<'a>) -> Vec<(&'a str, Range<usize>)> {
    let tokens = &definition.tokens;
    let is_keyword = |token: &&str| ["def", "class", "async"].contains(token);
    let keyword = tokens.iter().position(is_keyword).unwrap_or(0);
    let offset = |index: usize| span_in(source, tokens[index]).start;
    let begins_a_line =
        |index: usize| offset(index) == 0 || source[..offset(index)].ends_with('\n');
    let starts = (0..keyword).filter(|index| tokens[*index] == "@" && begins_a_line(*index));
    let starts = Vec::from_iter(starts.chain([keyword]));
    let pairs = starts.windows(2);
    Vec::from_iter(pairs.map(|pair| (tokens[pair[0] + 1], offset(pair[0])..offset(pair[1]))))
}

fn registers(module: &Module, callee: &str) -> bool {
    let root = callee.split('.').next().unwrap_or_default();
    let is_programs = |import: &Statement| {
        let package = import.tokens[1].split('.').next().unwrap_or_default();
        !KERNELS_LIBRARIES.contains(&package)
    };
    let import = module.binding(root);
    callee.to_lowercase().contains("register")
        && import.is_some_and(|it| it.kind == StatementKind::Import && is_programs(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_decorator_that_registers_with_the_programs_own_import_is_dropped() {
        let imports =
            "from torch.library import register_fake\nfrom ..core import MODELS, traced\n";
        let own = "@register_fake('a::b')\ndef fake(x): ...\n@table.register('c')\ndef c(): ...\n";
        let class = "@traced\nclass Block: ...\n";
        let registered = format!("@MODELS.register_module(\n    name='Block',\n)\n{class}");
        assert_eq!(
            without_registrations(&format!("{imports}{own}{registered}")),
            format!("{imports}{own}{class}")
        );
    }
}

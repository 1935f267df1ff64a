//! Cuts a file's top level into directives, declarations and functions.

use super::declaration::{Function, declared_names};
use crate::lexer::{c_tokens, span_in};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// A function with a body.
    Function,
    Declaration,
    /// `#define` or `#undef`.
    Macro,
    Include,
    /// `#pragma`, `#error` and the like.
    OtherDirective,
    /// `#if`, `#ifdef` or `#ifndef`.
    If,
    /// `#else` or `#elif`.
    Else,
    Endif,
    /// `namespace name {` or `extern "C" {`. What it holds counts as top-level.
    ScopeStart,
    ScopeEnd,
    /// The rest of a file in which a bracket is never closed.
    Unclosed,
}

#[derive(Clone, Debug)]
pub struct Item<'a> {
    pub kind: ItemKind,
    /// From its first token to its last.
    pub code: &'a str,
    /// `code` with the comments above it and the rest of its last line.
    pub text: &'a str,
    /// Never empty, and without line ends.
    pub tokens: Vec<&'a str>,
    /// The names through which other code can depend on it, and perhaps a few more.
    pub names: Vec<&'a str>,
    /// Of a function with a body.
    pub function: Option<Function<'a>>,
    /// The first `{` outside other brackets, which opens a function's or a class's body.
    pub opening_brace: Option<&'a str>,
}

impl<'a> Item<'a> {
    pub fn function_name(&self) -> Option<&'a str> {
        self.function.as_ref().map(|function| function.name)
    }

    /// Whether it opens, divides or closes a conditional or a scope.
    pub fn is_block_boundary(&self) -> bool {
        use ItemKind::{Else, Endif, If, ScopeEnd, ScopeStart};
        matches!(self.kind, If | Else | Endif | ScopeStart | ScopeEnd)
    }
}

pub fn items(source: &str) -> Vec<Item<'_>> {
    let tokens = c_tokens(source);
    let mut rest = &tokens[..];
    let mut items = Vec::new();
    let mut text_start = 0;
    while let Some(first) = rest.iter().position(|token| *token != "\n") {
        let extent = extent(&rest[first..]);
        let own = &rest[first..first + extent.length];
        let last = first + own.iter().rposition(|it| *it != "\n").unwrap_or(0);
        let after = &rest[last + 1..];
        let tokens: Vec<&str> = own.iter().copied().filter(|it| *it != "\n").collect();
        let code_start = span_in(source, rest[first]).start;
        let code_end = span_in(source, rest[last]).end;
        let text_end = match after.first() {
            Some(&line_end) if line_end == "\n" => span_in(source, line_end).end,
            _ => code_end,
        };
        let names = match (extent.kind, &extent.function) {
            (_, Some(function)) => vec![function.declared_name()],
            (ItemKind::Macro, _) => tokens.get(2).copied().into_iter().collect(),
            (ItemKind::Declaration, _) => declared_names(&tokens),
            _ => Vec::new(),
        };
        items.push(Item {
            kind: extent.kind,
            code: &source[code_start..code_end],
            text: &source[text_start..text_end],
            tokens,
            names,
            function: extent.function,
            opening_brace: extent.opening_brace,
        });
        text_start = text_end;
        rest = after;
    }
    items
}

/// The names of the functions that are defined at the top level.
pub fn function_names(source: &str) -> Vec<&str> {
    let items = items(source);
    items.iter().filter_map(Item::function_name).collect()
}

/// The functions called `name` among `items`. If there are none, the methods of that name.
pub fn definitions<'a>(items: &[Item<'a>], name: &str) -> Vec<Function<'a>> {
    let named = |items: &[Item<'a>]| -> Vec<Function<'a>> {
        let functions = items.iter().filter_map(|item| item.function.as_ref());
        functions.filter(|it| it.name == name).cloned().collect()
    };
    let functions = named(items);
    if !functions.is_empty() {
        return functions;
    }
    items
        .iter()
        .filter(|item| item.function.is_none() && item.tokens.contains(&name))
        .filter_map(|class| Some(&class.code[span_in(class.code, class.opening_brace?).end..]))
        .flat_map(|body| named(&self::items(body)))
        .collect()
}

/// `items` without the conditionals and scopes that hold nothing.
pub fn without_empty_blocks<T>(
    items: impl IntoIterator<Item = T>,
    kind: impl Fn(&T) -> ItemKind,
) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        let opening = match kind(&item) {
            ItemKind::Endif => ItemKind::If,
            ItemKind::ScopeEnd => ItemKind::ScopeStart,
            _ => {
                kept.push(item);
                continue;
            }
        };
        match kept.iter().rposition(|it| kind(it) != ItemKind::Else) {
            Some(index) if kind(&kept[index]) == opening => kept.truncate(index),
            _ => kept.push(item),
        }
    }
    kept
}

/// What the first item of some tokens is, and how many of them it takes.
struct Extent<'a> {
    kind: ItemKind,
    length: usize,
    function: Option<Function<'a>>,
    opening_brace: Option<&'a str>,
}

impl Extent<'_> {
    fn new(kind: ItemKind, length: usize) -> Self {
        Self {
            kind,
            length,
            function: None,
            opening_brace: None,
        }
    }
}

fn extent<'a>(tokens: &[&'a str]) -> Extent<'a> {
    match tokens[0] {
        "#" => Extent::new(directive_kind(tokens), line_length(tokens)),
        "}" => Extent::new(ItemKind::ScopeEnd, 1),
        _ => declaration_extent(tokens),
    }
}

fn declaration_extent<'a>(tokens: &[&'a str]) -> Extent<'a> {
    let mut extent = Extent::new(ItemKind::Declaration, 0);
    // The tokens so far, without line ends and directives.
    let mut head = Vec::new();
    let mut open_brackets = 0usize;
    while let Some(&token) = tokens.get(extent.length) {
        let rest = &tokens[extent.length..];
        let is_outermost = open_brackets == 0;
        let length = match token {
            "#" if !is_outermost => line_length(rest),
            // A macro's invocation may have no `;`, so a directive can end a declaration.
            "#" => match inline_conditional(rest) {
                Some(length) => length,
                None => break,
            },
            "}" if is_outermost => break,
            "{" if is_outermost && opens_scope(&head) => {
                return Extent::new(ItemKind::ScopeStart, extent.length + 1);
            }
            "{" => {
                if is_outermost && extent.opening_brace.is_none() {
                    extent.opening_brace = Some(token);
                    extent.function = Function::parse(&head);
                }
                let Some(length) = block_length(rest) else {
                    extent.kind = ItemKind::Unclosed;
                    extent.length = tokens.len();
                    break;
                };
                head.extend(&rest[..length]);
                length
            }
            "\n" => 1,
            _ => {
                head.push(token);
                1
            }
        };
        extent.length += length;
        match token {
            "(" | "[" => open_brackets += 1,
            ")" | "]" => open_brackets = open_brackets.saturating_sub(1),
            ";" if is_outermost => break,
            "{" if extent.function.is_some() => {
                extent.kind = ItemKind::Function;
                extent.length += usize::from(tokens.get(extent.length) == Some(&";"));
                break;
            }
            _ => {}
        }
    }
    if open_brackets > 0 {
        extent.kind = ItemKind::Unclosed;
    }
    extent
}

/// The length of the block in braces at the start, if it is closed. Braces in directives, such as
/// a macro's definition, do not count.
fn block_length(tokens: &[&str]) -> Option<usize> {
    let mut depth = 0;
    let mut index = 0;
    loop {
        match *tokens.get(index)? {
            "#" => index += line_length(&tokens[index..]),
            "{" => depth += 1,
            "}" if depth == 1 => return Some(index + 1),
            "}" => depth -= 1,
            _ => {}
        }
        index += 1;
    }
}

/// The length of the `#if … #endif` at the start, if it lies within one declaration's head, as one
/// around an attribute does.
fn inline_conditional(tokens: &[&str]) -> Option<usize> {
    if directive_kind(tokens) != ItemKind::If {
        return None;
    }
    for (index, token) in tokens.iter().enumerate().skip(1) {
        match *token {
            ";" | "{" => return None,
            "#" => match directive_kind(&tokens[index..]) {
                ItemKind::Else => {}
                ItemKind::Endif => return Some(index + line_length(&tokens[index..])),
                _ => return None,
            },
            _ => {}
        }
    }
    None
}

fn opens_scope(head: &[&str]) -> bool {
    matches!(
        head,
        ["namespace", ..] | ["inline", "namespace", ..] | ["extern", _]
    )
}

/// `tokens` start with the directive's `#`.
fn directive_kind(tokens: &[&str]) -> ItemKind {
    match tokens.get(1).copied().unwrap_or_default() {
        "if" | "ifdef" | "ifndef" => ItemKind::If,
        "else" | "elif" | "elifdef" | "elifndef" => ItemKind::Else,
        "endif" => ItemKind::Endif,
        "define" | "undef" => ItemKind::Macro,
        "include" => ItemKind::Include,
        _ => ItemKind::OtherDirective,
    }
}

fn line_length(tokens: &[&str]) -> usize {
    let line_end = tokens.iter().position(|token| *token == "\n");
    line_end.unwrap_or(tokens.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outline(source: &str) -> String {
        let describe = |item: &Item| format!("{:?}({})", item.kind, item.names.join(","));
        let described: Vec<String> = items(source).iter().map(describe).collect();
        described.join(" ")
    }

    #[test]
    fn what_a_namespace_holds_is_at_the_top_level() {
        let source = "namespace a {\nstruct __align__(8) Pair { int x; } one;\n// Doc.\nvoid f() \
                      {\n#define OPEN {\n k<<<1, 2>>>(\"}\"); };\n}";
        assert_eq!(
            outline(source),
            "ScopeStart() Declaration(Pair,Pair,one) Function(f) ScopeEnd()"
        );
        let texts: String = items(source).iter().map(|item| item.text).collect();
        assert_eq!(texts, source);
    }

    #[test]
    fn a_directive_ends_a_declaration_unless_it_wraps_an_attribute() {
        assert_eq!(
            outline("DEFINE(half)\n#if A\nvoid f() {}\n#endif"),
            "Declaration(DEFINE) If() Function(f) Endif()"
        );
        assert_eq!(
            outline("void\n#if defined(A)\n__launch_bounds__(1)\n#endif\nf() {}"),
            "Function(f)"
        );
    }

    #[test]
    fn a_method_is_found_only_if_no_function_has_its_name() {
        let items = items("struct S { public: void f(int a) {} void g() {} };\nvoid g(int b) {}");
        assert_eq!(definitions(&items, "f")[0].parameters[0].name, "a");
        assert_eq!(definitions(&items, "g")[0].parameters[0].name, "b");
    }

    #[test]
    fn deep_nesting_is_read_without_recursion() {
        for bracket in ["{", "(", "a = { f(x) "] {
            assert_eq!(outline(&bracket.repeat(100_000)), "Unclosed()");
        }
    }
}

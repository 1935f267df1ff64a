//! Reads one declaration's tokens: the names that it declares, and a function's parameters.

use crate::lexer::{c_tokens, is_identifier, span_in};

/// The brackets after one of these words hold no parameters.
const ATTRIBUTES: [&str; 11] = [
    "__align__",
    "__attribute__",
    "__cluster_dims__",
    "__declspec",
    "__launch_bounds__",
    "__maxnreg__",
    "alignas",
    "decltype",
    "noexcept",
    "template",
    "throw",
];
/// These can stand where a declared name does, as in `enum class E : int {`.
const KEYWORDS: [&str; 15] = [
    "bool", "char", "class", "const", "double", "enum", "final", "float", "int", "long", "short",
    "struct", "union", "unsigned", "void",
];
const RESTRICT: [&str; 3] = ["restrict", "__restrict", "__restrict__"];

/// What a function's declaration says before its body.
#[derive(Clone, Debug)]
pub struct Function<'a> {
    /// Without namespaces and template arguments. An operator's is its last symbol.
    pub name: &'a str,
    /// The tokens before the name, without attributes and template parameters.
    pub specifiers: Vec<&'a str>,
    pub is_template: bool,
    pub template_parameters: Vec<Parameter<'a>>,
    pub parameters: Vec<Parameter<'a>>,
}

#[derive(Clone, Debug)]
pub struct Parameter<'a> {
    pub name: &'a str,
    /// Without `restrict`, and with an array as a pointer.
    pub type_tokens: Vec<&'a str>,
    pub default: Vec<&'a str>,
}

impl<'a> Function<'a> {
    /// Reads the tokens before a `{` or a `;`. None if they declare no function.
    pub(super) fn parse(head: &[&'a str]) -> Option<Self> {
        let outer = outermost(head);
        let open = parameter_list(head, &outer)?;
        let before_list = outer.iter().take_while(|index| **index < open);
        let mut specifiers: Vec<&str> = before_list.map(|index| head[*index]).collect();
        // A specialization has template arguments after its name.
        if specifiers.last() == Some(&">") && !specifiers.contains(&"operator") {
            specifiers.truncate(specifiers.iter().rposition(|token| *token == "<")?);
        }
        let template = head[..open].iter().position(|token| *token == "template");
        Some(Self {
            name: specifiers.pop()?,
            specifiers,
            is_template: template.is_some(),
            template_parameters: template.map_or(Vec::new(), |at| parameters(&head[at + 1..])),
            parameters: parameters(&head[open..]),
        })
    }

    pub fn has_specifier(&self, specifier: &str) -> bool {
        self.specifiers.contains(&specifier)
    }

    pub fn returns_void(&self) -> bool {
        self.specifiers.ends_with(&["void"])
    }

    /// Each template parameter, with the argument that `instance` gives it or else its default.
    /// `instance` is a name such as `softmax<256, float>`.
    pub fn template_arguments(&self, instance: &str) -> Vec<(&Parameter<'a>, Option<String>)> {
        let tokens = c_tokens(instance);
        let open = tokens.iter().position(|token| *token == "<");
        let mut given = list_items(&tokens[open.unwrap_or(0)..]).into_iter();
        let mut arguments = Vec::new();
        for parameter in &self.template_parameters {
            let argument = match given.next() {
                Some([first, .., last] | [first @ last]) => {
                    let span = span_in(instance, first).start..span_in(instance, last).end;
                    Some(instance[span].to_owned())
                }
                _ if parameter.default.is_empty() => None,
                _ => Some(parameter.default.join(" ")),
            };
            arguments.push((parameter, argument));
        }
        arguments
    }

    /// The name through which other code depends on it. Every operator goes by `operator`, and a
    /// method that is defined outside its class goes by the class's name.
    pub(super) fn declared_name(&self) -> &'a str {
        match self.specifiers[..] {
            _ if self.has_specifier("operator") => "operator",
            [.., class, "::"] => class,
            _ => self.name,
        }
    }
}

impl<'a> Parameter<'a> {
    pub fn is_pointer(&self) -> bool {
        self.type_tokens.contains(&"*")
    }

    fn parse(tokens: &[&'a str]) -> Option<Self> {
        let mut sides = tokens.splitn(2, |token| *token == "=");
        let declaration = sides.next()?;
        let default = sides.next().unwrap_or_default().to_vec();
        let array = declaration.iter().position(|token| *token == "[");
        let mut type_tokens = declaration[..array.unwrap_or(declaration.len())].to_vec();
        type_tokens.retain(|token| !RESTRICT.contains(token));
        let name = match type_tokens[..] {
            [] => return None,
            // As in `float (&rows)[4]`.
            [.., "(", "&" | "*", _, ")"] => Some(type_tokens.remove(type_tokens.len() - 2)),
            _ => type_tokens.pop_if(|token| is_identifier(token)),
        };
        if array.is_some() {
            type_tokens.push("*");
        }
        Some(Self {
            name: name.unwrap_or("unnamed"),
            type_tokens,
            default,
        })
    }
}

/// The index of the `(` that opens a function's parameters. It is the last one before any trailing
/// return type or constructor's initializers, since a macro with arguments may precede the name.
fn parameter_list(head: &[&str], outer: &[usize]) -> Option<usize> {
    let mut open = None;
    let mut is_operator = false;
    let mut is_class = false;
    for &index in outer {
        match head[index] {
            "operator" => is_operator = true,
            "(" => open = Some(index),
            "=" if is_operator && open.is_none() => {}
            "=" | "{" => return None,
            "->" | ":" | "requires" if open.is_some() => break,
            "const" | "volatile" | "override" | "final" | "&" => {}
            "struct" | "class" | "union" | "enum" => {
                is_class = true;
                open = None;
            }
            word if !is_class && is_attribute_macro(word) => {}
            // The brackets so far were a macro's, as in `struct ALIGN(8) Pair {`.
            _ => open = None,
        }
    }
    open
}

/// Whether it is spelt as `NOEXCEPT` or `__host__` is.
fn is_attribute_macro(word: &str) -> bool {
    is_identifier(word) && (word.starts_with("__") || !word.contains(char::is_lowercase))
}

/// The names that a declaration without a function body declares, and perhaps a few more.
pub(super) fn declared_names<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let from_bracket = tokens.iter().position(|token| *token == "(");
    if let ["(", "*", function_pointer, ")", ..] = tokens[from_bracket.unwrap_or(0)..] {
        return vec![function_pointer];
    }
    if let ["using", "namespace", ..] | ["static_assert" | "_Static_assert", ..] = tokens {
        return Vec::new();
    }
    let prototype = Function::parse(tokens.strip_suffix(&[";"]).unwrap_or(tokens));
    let outer: Vec<&str> = outermost(tokens).iter().map(|at| tokens[*at]).collect();
    if let Some(prototype) = prototype.filter(|it| !it.specifiers.contains(&"(")) {
        return vec![prototype.declared_name()];
    }
    let mut names = declarators(&outer);
    if outer.contains(&"enum") {
        let enumerators = tokens.windows(2).filter(|it| matches!(it[0], "{" | ","));
        names.extend(enumerators.map(|pair| pair[1]));
    }
    names.retain(|name| is_identifier(name) && !KEYWORDS.contains(name));
    names
}

/// `Pair`, `a` and `b` of `struct Pair {…} a = f(x), b[2];`. `outer` leaves out what brackets hold.
fn declarators<'a>(outer: &[&'a str]) -> Vec<&'a str> {
    let mut names = Vec::new();
    let mut is_in_initializer = false;
    let mut open_angles = 0;
    for &[token, next] in outer.array_windows() {
        match token {
            "=" => is_in_initializer = true,
            "," => is_in_initializer = false,
            "struct" | "class" | "union" | "enum" => names.push(next),
            _ if is_in_initializer => {}
            "<" => open_angles += 1,
            ">" => open_angles -= 1,
            _ if open_angles == 0 && matches!(next, "=" | "," | ";" | "(" | "[" | "{") => {
                names.push(token);
            }
            _ => {}
        }
    }
    names
}

/// The indexes of the tokens that are outside all brackets, and of the opening brackets themselves.
/// Attributes and template parameters are left out.
fn outermost(tokens: &[&str]) -> Vec<usize> {
    let mut indexes = Vec::new();
    let mut index = 0;
    while let Some(token) = tokens.get(index) {
        if ATTRIBUTES.contains(token) {
            index += 1 + bracketed(&tokens[index + 1..]);
            continue;
        }
        indexes.push(index);
        index += match *token {
            "(" | "[" | "{" => bracketed(&tokens[index..]),
            _ => 1,
        };
    }
    indexes
}

/// How many tokens the brackets at the start span, with the brackets. Zero if there are none.
fn bracketed(tokens: &[&str]) -> usize {
    let (open, close) = match tokens.first() {
        Some(&"(") => ("(", ")"),
        Some(&"[") => ("[", "]"),
        Some(&"{") => ("{", "}"),
        Some(&"<") => ("<", ">"),
        _ => return 0,
    };
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        depth += i32::from(*token == open) - i32::from(*token == close);
        if depth == 0 {
            return index + 1;
        }
    }
    tokens.len()
}

fn parameters<'a>(tokens: &[&'a str]) -> Vec<Parameter<'a>> {
    let items = list_items(tokens).into_iter();
    let declared = items.filter(|item| *item != ["void"]);
    declared.filter_map(Parameter::parse).collect()
}

/// Splits the list in the brackets at the start of `tokens`.
fn list_items<'t, 'a>(tokens: &'t [&'a str]) -> Vec<&'t [&'a str]> {
    let inside = tokens.get(1..bracketed(tokens).saturating_sub(1));
    let mut depth = 0usize;
    let is_separator = |token: &&str| {
        match *token {
            "(" | "[" | "{" | "<" => depth += 1,
            ")" | "]" | "}" | ">" => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && *token == ","
    };
    inside.unwrap_or_default().split(is_separator).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_found_among_attributes_and_macros() {
        for head in [
            "__global__ void __launch_bounds__(256) f(int n)",
            "__global__ void BOUNDS(256) f(int n)",
            "template <> std::vector<int> f<float>(int n) noexcept(true)",
            "auto f(int n) -> decltype(g(n))",
            "Tile::f(int n) : rows(n)",
            "void f(int n) NOEXCEPT",
        ] {
            let function = Function::parse(&c_tokens(head)).expect(head);
            assert_eq!(function.name, "f", "{head}");
            assert_eq!(function.parameters[0].name, "n", "{head}");
        }
        for head in ["struct ALIGN(8) Pair", "auto f = [](int n)", "int a[f(1)]"] {
            assert!(Function::parse(&c_tokens(head)).is_none(), "{head}");
        }
    }

    #[test]
    fn a_parameter_has_a_type_a_name_and_a_default() {
        let head = "template <class T, int N = 1 << 3> void f(const T *__restrict__ x, \
                    std::array<int, 2> y, float z[4] = {}, char *, int (&w)[2])";
        let function = Function::parse(&c_tokens(head)).unwrap();
        let all = function.template_parameters.iter();
        let described: Vec<String> = all
            .chain(&function.parameters)
            .map(|it| [&it.type_tokens.concat(), it.name, &it.default.concat()].join("|"))
            .collect();
        let expected = "class|T| int|N|1<<3 constT*|x| std::array<int,2>|y| float*|z|{} char*|unnamed| \
                        int(&)*|w|";
        assert_eq!(described.join(" "), expected);
    }

    #[test]
    fn a_declaration_gives_its_names_and_not_those_that_it_uses() {
        for (source, expected) in [
            ("const int a = b, c[2] = {d};", "a c"),
            ("int a(1), b(2);", "a b"),
            ("typedef float (*op)(float);", "op"),
            ("typedef struct { int n; } Tile;", "Tile"),
            (
                "enum class Mode : int { FAST, EXACT = 2 };",
                "Mode FAST EXACT",
            ),
            ("Packed<T, N> load(const T *p);", "load"),
            ("Vec operator+=(Vec a);", "operator"),
            ("using namespace std;", ""),
        ] {
            assert_eq!(declared_names(&c_tokens(source)).join(" "), expected);
        }
    }
}

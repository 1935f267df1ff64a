//! A C, C++ or CUDA function's parameters, with their dtypes as far as its typedefs show them.

use std::collections::HashMap;

use hone_core::header::bare_name;
use hone_core::{Candidate, Dtype, Error, Result, text};
use hone_syntax::c::{self, Function, Item, Parameter};

use super::flatten::flatten;

/// How many typedefs in a row are followed.
const MAX_ALIAS_DEPTH: usize = 8;
/// No dtype's name has more words. The limit keeps macros from expanding without end.
const MAX_TYPE_WORDS: usize = 8;
/// These words of a type say nothing about its dtype.
const QUALIFIERS: [&str; 8] = [
    "const",
    "volatile",
    "restrict",
    "__restrict",
    "__restrict__",
    "__grid_constant__",
    "struct",
    "std",
];

pub struct CSignature {
    /// Whether it is a `__global__` function rather than a host function.
    pub is_kernel: bool,
    pub is_template: bool,
    pub params: Vec<CParam>,
}

pub struct CParam {
    pub name: String,
    /// Of the value, or of what it points to. None if the source does not show it.
    pub dtype: Option<Dtype>,
    pub kind: CParamKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CParamKind {
    Scalar,
    ConstPointer,
    Pointer,
    Stream,
}

/// The signature of `entry`, which must give all its template arguments. `source` is the text of
/// `path`, with the headers that name its types.
pub fn read(path: &str, source: &str, entry: &str) -> Result<CSignature> {
    let name = bare_name(entry);
    let items = c::items(source);
    let definitions = c::definitions(&items, name);
    let Some(function) = definitions.first() else {
        return Err(text::unknown("function", name, c::function_names(source)).at(path));
    };
    for (parameter, argument) in function.template_arguments(entry) {
        if argument.is_none() {
            let declared = format!("{} {}", parameter.type_tokens.join(" "), parameter.name);
            let message = format!(
                "`{name}` is a template, and `{}` is not given",
                declared.trim()
            );
            return Err(Error::input(message).hint(format!("write `'FILE::{name}<…>'`")));
        }
    }
    Ok(CSignature::new(function, entry, &items))
}

/// The signature of `entry` in `code`, if it is defined there and is not overloaded.
pub fn of(code: &Candidate, entry: &str) -> Option<CSignature> {
    let flags = code.header().map(|header| header.flags).unwrap_or_default();
    let source = flatten(code, &flags, code.language().ok()?);
    let items = c::items(&source);
    match &c::definitions(&items, bare_name(entry))[..] {
        [function] => Some(CSignature::new(function, entry, &items)),
        _ => None,
    }
}

impl CSignature {
    /// `entry` gives the function's template arguments, and `items` the typedefs.
    pub(super) fn new(function: &Function, entry: &str, items: &[Item]) -> Self {
        let mut aliases = type_aliases(items);
        for (parameter, argument) in function.template_arguments(entry) {
            aliases.extend(argument.map(|argument| (parameter.name, argument)));
        }
        let params = function.parameters.iter();
        Self {
            is_kernel: function.has_specifier("__global__"),
            is_template: function.is_template,
            params: params.map(|param| CParam::new(param, &aliases)).collect(),
        }
    }
}

impl CParam {
    fn new(parameter: &Parameter, aliases: &HashMap<&str, String>) -> Self {
        let type_name = resolved(&parameter.type_tokens.join(" "), aliases);
        let mut pointee = parameter.type_tokens.iter().take_while(|it| **it != "*");
        let kind = if type_name == "cudaStream_t" {
            CParamKind::Stream
        } else if !parameter.is_pointer() {
            CParamKind::Scalar
        } else if pointee.any(|token| *token == "const") {
            CParamKind::ConstPointer
        } else {
            CParamKind::Pointer
        };
        Self {
            name: parameter.name.to_owned(),
            dtype: type_name.parse().ok(),
            kind,
        }
    }
}

/// What each name means that a `typedef`, a `using` or a `#define` gives to a plain type.
fn type_aliases<'a>(items: &[Item<'a>]) -> HashMap<&'a str, String> {
    let mut aliases = HashMap::new();
    for item in items {
        let (name, meaning) = match &item.tokens[..] {
            ["typedef", meaning @ .., name, ";"]
            | ["using", name, "=", meaning @ .., ";"]
            | ["#", "define", name, meaning @ ..] => (*name, meaning),
            _ => continue,
        };
        let is_plain = |token: &&str| text::is_identifier(token) || *token == "::";
        if meaning.iter().all(is_plain) {
            // A name that is defined twice depends on a condition that only the compiler knows.
            aliases
                .entry(name)
                .and_modify(|known| *known = "unknown".to_owned())
                .or_insert_with(|| meaning.join(" "));
        }
    }
    aliases
}

/// `unsigned int` for `const index_t *`, after `typedef unsigned int index_t`.
fn resolved(type_name: &str, aliases: &HashMap<&str, String>) -> String {
    let mut words: Vec<&str> = unqualified(type_name).collect();
    for _ in 0..MAX_ALIAS_DEPTH {
        words = words
            .into_iter()
            .flat_map(|word| unqualified(aliases.get(word).map_or(word, String::as_str)))
            .take(MAX_TYPE_WORDS)
            .collect();
    }
    words.join(" ")
}

fn unqualified(type_name: &str) -> impl Iterator<Item = &str> {
    text::names_in(type_name).filter(|word| !QUALIFIERS.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "typedef __nv_bfloat16 floatX;\ntemplate <typename T, typename I = int>\n\
                          void f(const T *x, float *const y, I n, cudaStream_t stream) {}";

    #[test]
    fn dtypes_are_followed_through_template_arguments_and_typedefs() {
        let params = read("k.cu", SOURCE, "f<floatX>").unwrap().params;
        let found = Vec::from_iter(params.iter().map(|param| (param.kind, param.dtype)));
        let expected = [
            (CParamKind::ConstPointer, Some(Dtype::Bf16)),
            (CParamKind::Pointer, Some(Dtype::Fp32)),
            (CParamKind::Scalar, Some(Dtype::I32)),
            (CParamKind::Stream, None),
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_missing_template_argument_is_named() {
        let error = read("k.cu", SOURCE, "f").err().unwrap();
        assert_eq!(
            error.message,
            "`f` is a template, and `typename T` is not given"
        );
    }
}

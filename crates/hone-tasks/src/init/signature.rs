//! Reading a C, C++ or CUDA function's parameters. It is no parser: what it cannot tell, a draft
//! marks.

use std::collections::HashMap;

use hone_core::header::bare_name;
use hone_core::{Candidate, Dtype, Error, Result, text};

use super::Symbol;
use crate::read::c_source::{Item, definitions, flatten, items};

/// How many typedefs in a row are followed.
const MAX_ALIASES: usize = 8;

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

pub struct Signature {
    /// A `__global__` function, as against a host one.
    pub is_kernel: bool,
    pub is_template: bool,
    pub params: Vec<Param>,
}

pub struct Param {
    pub name: String,
    pub dtype: Option<Dtype>,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Scalar,
    ConstPointer,
    Pointer,
    Stream,
}

/// `source` holds the function, and whatever headers name its types.
pub fn read(symbol: &Symbol, source: &str) -> Result<Signature> {
    let name = symbol.bare_name();
    let all = items(source);
    let Some(definition) = definitions(source, name).into_iter().next() else {
        return Err(
            text::unknown("function", name, all.iter().filter_map(Item::function_name))
                .at(symbol.file.display()),
        );
    };
    let arguments = template_arguments(&definition, &symbol.name);
    if let Some((declared, _)) = arguments.iter().find(|(_, value)| value.is_none()) {
        return Err(Error::input(format!(
            "`{name}` is a template, and `{declared}` is not given"
        ))
        .hint(format!("write `'FILE::{name}<…>'`")));
    }
    Ok(Signature::new(&definition, &symbol.name, &all))
}

/// That of `entry` in `code`, if it can be found there and is not overloaded.
pub fn of(code: &Candidate, entry: &str) -> Option<Signature> {
    let flags = code.header().map(|header| header.flags).unwrap_or_default();
    let source = flatten(code, &flags, code.language().ok()?);
    let [definition] = &definitions(&source, bare_name(entry))[..] else {
        return None;
    };
    Some(Signature::new(definition, entry, &items(&source)))
}

impl Signature {
    /// `entry` gives the template arguments of `definition`, which is among `all`.
    pub fn new(definition: &Item, entry: &str, all: &[Item]) -> Self {
        let mut aliases: HashMap<String, String> = HashMap::new();
        for item in all {
            let (name, meaning) = match &item.words[..] {
                ["typedef", meaning @ .., name, ";"]
                | ["using", name, "=", meaning @ .., ";"]
                | ["#", "define", name, meaning @ ..] => (name, meaning),
                _ => continue,
            };
            if meaning
                .iter()
                .all(|word| text::is_identifier(word) || *word == "::")
            {
                // One that is defined twice depends on the compiler's own macros, and so is not
                // known.
                let unknown = |known: &mut String| *known = "unknown".into();
                aliases
                    .entry((*name).to_owned())
                    .and_modify(unknown)
                    .or_insert_with(|| meaning.join(" "));
            }
        }
        for (declared, value) in template_arguments(definition, entry) {
            aliases.extend(
                declared
                    .split_whitespace()
                    .last()
                    .map(str::to_owned)
                    .zip(value),
            );
        }
        let (head, list) = definition.head_and_parameters().unwrap_or_default();
        let declarations = list
            .split(',')
            .filter(|declaration| !matches!(declaration.trim(), "" | "void"));
        Self {
            is_kernel: head.contains("__global__"),
            is_template: head.contains("template <"),
            params: declarations
                .map(|declaration| param(declaration, &aliases))
                .collect(),
        }
    }
}

/// Each template parameter as it is declared, with what `entry` gives it or else its default.
fn template_arguments(definition: &Item, entry: &str) -> Vec<(String, Option<String>)> {
    let (head, _) = definition.head_and_parameters().unwrap_or_default();
    let list = head
        .split_once("template <")
        .and_then(|(_, rest)| rest.split_once('>'))
        .map_or("", |(list, _)| list);
    let given = entry
        .split_once('<')
        .map_or("", |(_, rest)| rest.trim_end_matches('>'));
    let mut given = given
        .split(',')
        .map(str::trim)
        .filter(|argument| !argument.is_empty());
    let argument = |parameter: &str| {
        let (declared, default) = parameter.split_once('=').unzip();
        (
            declared.unwrap_or(parameter).trim().to_owned(),
            given.next().or(default).map(str::to_owned),
        )
    };
    list.split(',')
        .filter(|parameter| !parameter.trim().is_empty())
        .map(argument)
        .collect()
}

fn param(declaration: &str, aliases: &HashMap<String, String>) -> Param {
    let declaration = declaration.split('=').next().unwrap_or_default();
    let (before_array, is_array) = declaration
        .split_once('[')
        .map_or((declaration, false), |(before, _)| (before, true));
    let mut named = words(before_array);
    let name = named.pop().unwrap_or("unnamed").to_owned();
    for _ in 0..MAX_ALIASES {
        let meaning = |word| {
            aliases
                .get(word)
                .map_or_else(|| vec![word], |meaning| words(meaning))
        };
        named = named
            .into_iter()
            .flat_map(meaning)
            .take(MAX_ALIASES)
            .collect();
    }
    let type_name = named.join(" ");
    let kind = match declaration
        .split_once('*')
        .map(|(pointee, _)| pointee)
        .or(is_array.then_some(before_array))
    {
        _ if type_name == "cudaStream_t" => Kind::Stream,
        Some(pointee) if pointee.split_whitespace().any(|word| word == "const") => {
            Kind::ConstPointer
        }
        Some(_) => Kind::Pointer,
        None => Kind::Scalar,
    };
    Param {
        name,
        dtype: type_name.parse().ok(),
        kind,
    }
}

fn words(code: &str) -> Vec<&str> {
    text::names_in(code)
        .filter(|word| !QUALIFIERS.contains(word))
        .collect()
}

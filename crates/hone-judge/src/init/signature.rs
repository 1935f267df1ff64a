//! Reading a C, C++ or CUDA function's parameters. It is no parser: what it cannot tell, a draft marks.

use std::collections::HashMap;

use hone_core::{Dtype, Error, Result, text};
use regex_lite::Regex;

use super::Symbol;

const QUALIFIERS: [&str; 8] =
    ["const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__", "struct", "std"];

pub struct Signature {
    /// A `__global__` function, as against a host one.
    pub is_kernel: bool,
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
    let source = pattern(r"(?s)//[^\n]*|/\*.*?\*/").replace_all(source, " ");
    let name = symbol.bare_name();
    let definition = pattern(&format!(r"([^;{{}}]*)\b{name}\s*\(([^;{{}}]*)\)\s*(?:noexcept\s*)?\{{"));
    let Some(found) = definition.captures(&source) else {
        let defined = pattern(r"\bvoid\s+(?:__launch_bounds__\([^)]*\)\s*)?(\w+)\s*\(");
        return Err(text::unknown("function", name, defined.captures_iter(&source).map(|found| found[1].to_owned()))
            .at(symbol.file.display()));
    };

    let mut aliases: HashMap<String, String> = HashMap::new();
    for (form, name_at, type_at) in
        [(r"\btypedef\s+([\w\s:]+?)\s+(\w+)\s*;", 2, 1), (r"\busing\s+(\w+)\s*=\s*([\w\s:]+);", 1, 2)]
    {
        for alias in pattern(form).captures_iter(&source) {
            // One that is defined twice depends on the preprocessor, and so is not known.
            aliases
                .entry(alias[name_at].to_owned())
                .and_modify(|known| known.clear())
                .or_insert_with(|| alias[type_at].to_owned());
        }
    }
    if let Some(template) = pattern(r"(?s)\btemplate\s*<(.*)>").captures(&found[1]) {
        let given = symbol.name.split_once('<').map_or("", |(_, rest)| rest.trim_end_matches('>'));
        let mut given = given.split(',').map(str::trim).filter(|argument| !argument.is_empty());
        for parameter in template[1].split(',') {
            let (declared, default) =
                parameter.split_once('=').map_or((parameter, None), |(declared, default)| (declared, Some(default)));
            let missing = || {
                Error::input(format!("`{name}` is a template, and `{}` is not given", declared.trim()))
                    .hint(format!("write `'FILE::{name}<…>'`"))
            };
            let value = given.next().or(default).ok_or_else(missing)?;
            aliases.extend(declared.split_whitespace().last().map(|name| (name.to_owned(), value.to_owned())));
        }
    }
    let declarations = found[2].split(',').filter(|declaration| !matches!(declaration.trim(), "" | "void"));
    Ok(Signature {
        is_kernel: found[1].contains("__global__"),
        params: declarations.map(|declaration| param(declaration, &aliases)).collect(),
    })
}

fn param(declaration: &str, aliases: &HashMap<String, String>) -> Param {
    let declaration = declaration.split('=').next().unwrap_or_default();
    let (before_array, is_array) =
        declaration.split_once('[').map_or((declaration, false), |(before, _)| (before, true));
    let mut named = words(before_array);
    let name = named.pop().unwrap_or("unnamed").to_owned();
    let resolved =
        named.into_iter().flat_map(|word| aliases.get(word).map_or_else(|| vec![word], |meaning| words(meaning)));
    let type_name = text::join(resolved, " ");
    let kind = match declaration.split_once('*').map(|(pointee, _)| pointee).or(is_array.then_some(before_array)) {
        _ if type_name == "cudaStream_t" => Kind::Stream,
        Some(pointee) if pointee.split_whitespace().any(|word| word == "const") => Kind::ConstPointer,
        Some(_) => Kind::Pointer,
        None => Kind::Scalar,
    };
    Param { name, dtype: type_name.parse().ok(), kind }
}

fn words(code: &str) -> Vec<&str> {
    text::names_in(code).filter(|word| !QUALIFIERS.contains(word)).collect()
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are valid, and a symbol's name is a word")
}

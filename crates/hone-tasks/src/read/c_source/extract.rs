//! Taking a reference, a generator or a checker out of a file that holds other code.

use std::collections::HashSet;

use hone_core::header::bare_name;
use hone_core::task::Function;
use hone_core::{Candidate, Error, Language, Result, text};

use super::widen::widened;
use super::{Item, flatten, items};
use crate::init::signature::{Kind, Signature};

const C_HEADERS: &str = "assert complex ctype errno fenv float immintrin inttypes limits math omp \
                         stdarg stdbool stddef stdint stdio stdlib string tgmath time";

/// What nvcc gives host code without being asked.
const CUDA_PRELUDE: &str = "#include <stdlib.h>\n#include <string.h>\n";
const CUDA_WORDS: [(&str, &str); 5] = [
    ("__host__", "#define __host__"),
    ("__device__", "#define __device__"),
    ("__forceinline__", "#define __forceinline__ inline"),
    (
        "min",
        "template <class A, class B> auto min(A a, B b) { return b < a ? b : a; }",
    ),
    (
        "max",
        "template <class A, class B> auto max(A a, B b) { return a < b ? b : a; }",
    ),
];

/// `function` as code that a host compiler builds, over the type `real`. One that is in a CUDA
/// file, or is written with `float`, is cut down to itself and what it uses. Any other is left as
/// it is.
pub fn for_the_cpu(function: Function, flags: &[String]) -> Result<Function> {
    let Function { code, symbol } = &function;
    let language = code.language()?;
    let is_cuda = language == Language::Cuda;
    if !matches!(language, Language::C | Language::Cpp | Language::Cuda) {
        return Ok(function);
    }
    let source = flatten(code, flags, if is_cuda { Language::Cpp } else { language });
    let all = items(&source);
    let name = bare_name(symbol);
    let mut definitions = all.iter().filter(|item| item.function_name() == Some(name));
    let Some(definition) = definitions.clone().find(|item| !is_for_the_gpu(item)) else {
        return match definitions.next() {
            _ if !is_cuda => Ok(function),
            Some(_) => Err(Error::input(format!("`{name}` needs the GPU"))
                .hint("name a function that runs on the CPU, or write one in C or Python")),
            None => {
                Err(
                    text::unknown("function", name, all.iter().filter_map(Item::function_name))
                        .at(&code.main),
                )
            }
        };
    };
    let Signature {
        params,
        is_template,
        ..
    } = Signature::new(definition, symbol, &all);
    let tensors = params.iter().filter(|param| param.kind != Kind::Scalar);
    let dtypes = Vec::from_iter(
        tensors
            .filter_map(|param| param.dtype)
            .filter(|dtype| dtype.is_float()),
    );
    let is_plain = !dtypes.is_empty() || is_template;
    if !is_plain && !is_cuda {
        return Ok(function);
    }

    let kept = used_by(name, &all, is_cuda);
    let declared = HashSet::from_iter(kept.iter().flat_map(|item| item.declared()));
    let mut extracted = String::new();
    if is_cuda {
        extracted += CUDA_PRELUDE;
        for (word, meaning) in CUDA_WORDS {
            if !declared.contains(word) && kept.iter().any(|item| item.words.contains(&word)) {
                extracted += &format!("{meaning}\n");
            }
        }
    }
    for item in kept {
        extracted += &format!(
            "{}{}\n",
            if item.function_name().is_some() {
                "\n"
            } else {
                ""
            },
            item.text
        );
    }
    if !is_plain {
        return Ok(Function {
            code: Candidate::single(&code.main, extracted),
            ..function
        });
    }
    Ok(Function {
        code: Candidate::single(&code.main, widened(&extracted, &dtypes, &declared)),
        symbol: widened(symbol, &dtypes, &declared),
    })
}

fn is_for_the_gpu(item: &Item) -> bool {
    let has = |word| item.words.contains(&word);
    let is_api = |word: &&str| {
        let rest = ["cuda", "cublas", "cudnn"]
            .iter()
            .find_map(|library| word.strip_prefix(library));
        rest.is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_uppercase()))
    };
    let is_device_only = (has("__device__") || has("__constant__")) && !has("__host__");
    has("__global__") || has("<<<") || is_device_only || item.words.iter().any(is_api)
}

/// The function `name`, with the directives, types, constants and functions that it needs, in their
/// order.
fn used_by<'a>(name: &str, all: &'a [Item<'a>], is_cuda: bool) -> Vec<&'a Item<'a>> {
    let is_always_kept = |item: &Item| match &item.words[..] {
        ["#", "include", header @ ..] => !is_cuda || is_standard(&header.concat()),
        ["#", directive, ..] => {
            directive.starts_with("if") || directive.starts_with("el") || *directive == "endif"
        }
        words => item.is_scope_brace() || words == ["using", "namespace", "std", ";"],
    };
    let mut is_kept = Vec::from_iter(all.iter().map(is_always_kept));
    let conditions = all.iter().filter(|item| {
        matches!(
            item.words[..],
            ["#", "if" | "ifdef" | "ifndef" | "elif", ..]
        )
    });
    let mut needed: HashSet<&str> = conditions
        .flat_map(|item| &item.words)
        .copied()
        .chain([name])
        .collect();
    let declared = Vec::from_iter(all.iter().map(|item| {
        if is_for_the_gpu(item) {
            vec![]
        } else {
            item.declared()
        }
    }));
    loop {
        let is_needed = |place: &usize| {
            !is_kept[*place] && declared[*place].iter().any(|name| needed.contains(name))
        };
        let more = Vec::from_iter((0..all.len()).filter(is_needed));
        if more.is_empty() {
            break;
        }
        for place in more {
            is_kept[place] = true;
            needed.extend(&all[place].words);
        }
    }
    without_empty_conditions(
        all.iter()
            .zip(is_kept)
            .filter(|(_, is_kept)| *is_kept)
            .map(|(item, _)| item),
    )
}

fn without_empty_conditions<'a>(items: impl Iterator<Item = &'a Item<'a>>) -> Vec<&'a Item<'a>> {
    let is_directive =
        |item: &Item, start| matches!(item.words[..], ["#", word, ..] if word.starts_with(start));
    let mut kept: Vec<&Item> = Vec::new();
    for item in items {
        let opening = kept
            .iter()
            .rposition(|earlier| !is_directive(earlier, "el"));
        match opening
            .filter(|place| is_directive(item, "endif") && is_directive(kept[*place], "if"))
        {
            Some(place) => kept.truncate(place),
            None => kept.push(item),
        }
    }
    kept
}

/// C++'s own headers have no extension.
fn is_standard(header: &str) -> bool {
    let name = header.trim_matches(['<', '>', '"']);
    let is_of_c = |stem| C_HEADERS.split_whitespace().any(|known| known == stem);
    name.strip_suffix(".h")
        .map_or(!name.contains(['.', '/']), is_of_c)
}

//! Takes a reference, a generator or a checker out of a file that also holds other code.

use std::collections::HashSet;

use hone_core::header::bare_name;
use hone_core::task::Function;
use hone_core::{Candidate, Dtype, Error, Language, Result, text};
use hone_syntax::c::{self, Item, ItemKind};

use super::flatten::flatten;
use super::signature::{CParamKind, CSignature};
use super::widen::widened;

const C_HEADERS: &str = "assert complex ctype errno fenv float immintrin inttypes limits math omp \
                         stdarg stdbool stddef stdint stdio stdlib string tgmath time";

/// The headers that nvcc includes in host code without being asked.
const CUDA_PRELUDE: &str = "#include <stdlib.h>\n#include <string.h>\n";
/// The names that nvcc defines for host code, each with a definition for a host compiler.
const CUDA_BUILTINS: [(&str, &str); 5] = [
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

/// `function` as code that a host compiler can build over the type `real`. If it is in a CUDA file,
/// or is written with `float`, its file is cut down to the function and what that uses. Otherwise
/// it is left as it is.
pub fn for_the_cpu(function: Function, flags: &[String]) -> Result<Function> {
    let Function { code, symbol } = &function;
    let is_cuda = code.language()? == Language::Cuda;
    let source = match code.language()? {
        Language::C => flatten(code, flags, Language::C),
        Language::Cpp | Language::Cuda => flatten(code, flags, Language::Cpp),
        _ => return Ok(function),
    };
    let items = c::items(&source);
    let name = bare_name(symbol);
    let Some(definition) = host_definition(&items, name) else {
        if !is_cuda {
            return Ok(function);
        }
        return Err(no_host_definition(&code.main, &source, name));
    };
    let signature = CSignature::new(definition, symbol, &items);
    let dtypes = float_tensor_dtypes(&signature);
    let needs_widening = !dtypes.is_empty() || signature.is_template;
    if !needs_widening && !is_cuda {
        return Ok(function);
    }

    let mut kept = c::needed_by(&[name], &items, |item| !needs_gpu(item));
    if is_cuda {
        kept.retain(|item| item.kind != ItemKind::Include || includes_standard_header(item));
    }
    let kept = c::without_empty_blocks(kept, |item| item.kind);
    let declared = kept.iter().flat_map(|item| c::names_of(item)).collect();
    let mut extracted = String::new();
    if is_cuda {
        extracted += &cuda_prelude(&kept, &declared);
    }
    for item in kept {
        if item.function.is_some() {
            extracted.push('\n');
        }
        extracted += item.code;
        extracted.push('\n');
    }
    let mut symbol = symbol.clone();
    if needs_widening {
        extracted = widened(&extracted, &dtypes, &declared);
        symbol = widened(&symbol, &dtypes, &declared);
    }
    let code = Candidate::single(&code.main, extracted);
    Ok(Function { code, symbol })
}

fn host_definition<'i, 'a>(items: &'i [Item<'a>], name: &str) -> Option<&'i c::Function<'a>> {
    let mut named = items.iter().filter(|it| it.function_name() == Some(name));
    named.find(|item| !needs_gpu(item))?.function.as_ref()
}

fn no_host_definition(path: &str, source: &str, name: &str) -> Error {
    let defined = c::function_names(source);
    if !defined.contains(&name) {
        return text::unknown("function", name, defined).at(path);
    }
    Error::input(format!("`{name}` needs the GPU"))
        .hint("name a function that runs on the CPU, or write one in C or Python")
}

fn float_tensor_dtypes(signature: &CSignature) -> Vec<Dtype> {
    signature
        .params
        .iter()
        .filter(|param| param.kind != CParamKind::Scalar)
        .filter_map(|param| param.dtype)
        .filter(|dtype| dtype.is_float())
        .collect()
}

/// What nvcc would have provided to `items`, which define the names in `declared` themselves.
fn cuda_prelude(items: &[&Item], declared: &HashSet<&str>) -> String {
    let mut prelude = CUDA_PRELUDE.to_owned();
    for (name, definition) in CUDA_BUILTINS {
        if !declared.contains(name) && items.iter().any(|item| item.tokens.contains(&name)) {
            prelude += definition;
            prelude.push('\n');
        }
    }
    prelude
}

fn needs_gpu(item: &Item) -> bool {
    let has = |token| item.tokens.contains(&token);
    let is_device_only = (has("__device__") || has("__constant__")) && !has("__host__");
    has("__global__")
        || has("<<<")
        || is_device_only
        || item.tokens.iter().any(|it| is_cuda_api(it))
}

/// `cudaMalloc`, `cublasHandle_t` and the like.
fn is_cuda_api(name: &str) -> bool {
    let libraries = ["cuda", "cublas", "cudnn"];
    let rest = libraries.iter().find_map(|it| name.strip_prefix(it));
    rest.is_some_and(|rest| rest.starts_with(|letter: char| letter.is_ascii_uppercase()))
}

fn includes_standard_header(include: &Item) -> bool {
    let header = include.tokens[2..].concat();
    let name = header.trim_matches(['<', '>', '"']);
    match name.strip_suffix(".h") {
        Some(stem) => C_HEADERS.split_whitespace().any(|known| known == stem),
        // C++'s own headers have no extension.
        None => !name.contains(['.', '/']),
    }
}

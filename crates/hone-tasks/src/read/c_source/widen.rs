//! Rewriting code that is written with `float` over the type `real`, so that it can be built in
//! float64.
//!
//! Changing the type is not enough: `1.0f / n` and `sqrtf(x)` would still round to float.

use std::collections::{BTreeMap, HashSet};

use hone_core::Dtype;

use super::tokens;

const NARROW_TYPES: [&str; 7] = [
    "float",
    "_Float16",
    "__bf16",
    "__half",
    "__nv_bfloat16",
    "nv_bfloat16",
    "float_t",
];
const CONVERSIONS: [&str; 4] = [
    "__half2float",
    "__float2half",
    "__bfloat162float",
    "__float2bfloat16",
];
/// The C library's functions, by how many arguments they take. Each has a version for float that
/// ends in `f`.
const MATH: [&str; 3] = [
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor \
     lgamma llrint llround log log10 log1p log2 lrint lround nearbyint rint round rsqrt sin sinh \
     sqrt tan tanh tgamma trunc",
    "atan2 copysign fdim fmax fmin fmod hypot ldexp pow remainder scalbn",
    "fma",
];

/// `dtypes` are those of the function's floating tensors, and `declared` the names that the code
/// defines itself.
pub fn widened(source: &str, dtypes: &[Dtype], declared: &HashSet<&str>) -> String {
    // The code may have a `real` of its own, as a complex number's part is.
    let real = if tokens(source).any(|token| token.as_str() == "real") {
        "HONE_REAL"
    } else {
        "real"
    };
    let mut functions = BTreeMap::new();
    let mut widened = String::new();
    let mut copied = 0;
    let mut previous = "";
    for token in tokens(source) {
        let word = token.as_str();
        let is_type = match word {
            // Accumulators that are double stay so, unless the tensors are.
            "double" => dtypes.contains(&Dtype::Fp64) && previous != "long",
            "half" => dtypes.contains(&Dtype::Fp16),
            _ => NARROW_TYPES.contains(&word) && !source[token.end()..].starts_with(".h"),
        };
        previous = word;
        let replacement = if is_type {
            real.to_owned()
        } else if let Some(number) = float_literal(word) {
            format!("({real}){number}")
        } else if CONVERSIONS.contains(&word.trim_end_matches("_rn")) {
            format!("({real})")
        } else if let Some((name, arguments)) =
            math_function(word).filter(|_| !declared.contains(word))
        {
            functions.insert(name, arguments);
            format!("real_{name}")
        } else {
            continue;
        };
        let before = &source[copied..token.start()];
        widened += before.strip_suffix("std::").unwrap_or(before);
        widened += &replacement;
        copied = token.end();
    }
    widened += &source[copied..];
    // <tgmath.h>, which a reference in C is built with, defines `I`.
    let undefined = if tokens(source).any(|token| token.as_str() == "I") {
        "#undef I\n"
    } else {
        ""
    };
    let functions: String = functions
        .into_iter()
        .map(|(name, arguments)| wrapper(name, arguments))
        .collect();
    format!("{undefined}{functions}{widened}")
}

/// `1e-5` for `1e-5f`.
fn float_literal(word: &str) -> Option<&str> {
    let number = word.strip_suffix(['f', 'F'])?;
    let is_hexadecimal_integer =
        number.to_lowercase().starts_with("0x") && !number.contains(['p', 'P']);
    (number.starts_with(|first: char| first.is_ascii_digit() || first == '.')
        && !is_hexadecimal_integer)
        .then_some(number)
}

fn math_function(word: &str) -> Option<(&str, usize)> {
    let name = word.trim_start_matches("__builtin_").strip_suffix('f')?;
    let place = MATH
        .iter()
        .position(|names| names.split_whitespace().any(|known| known == name))?;
    Some((name, place + 1))
}

/// Plain `exp` would not do in place of `expf`: a variable may have that name.
fn wrapper(name: &str, arguments: usize) -> String {
    let names = &["a", "b", "c"][..arguments];
    let call = match name {
        "rsqrt" => "1 / sqrt(a)".to_owned(),
        "exp10" => "pow((real)10, a)".to_owned(),
        _ => format!("{name}({})", names.join(", ")),
    };
    format!(
        "static inline real real_{name}(real {}) {{ return {call}; }}\n",
        names.join(", real ")
    )
}

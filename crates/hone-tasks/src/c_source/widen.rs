//! Rewrites code that is written with `float` over the type `real`, so that it can be built in
//! float64.
//!
//! Changing the type is not enough: `1.0f / n` and `sqrtf(x)` would still round to float.

use std::collections::{BTreeMap, HashSet};

use hone_core::Dtype;
use hone_syntax::{c, span_in};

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
/// The C library's functions of one, two and three arguments. Each has a version for float whose
/// name ends in `f`.
const MATH: [&str; 3] = [
    "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor \
     lgamma llrint llround log log10 log1p log2 lrint lround nearbyint rint round rsqrt sin sinh \
     sqrt tan tanh tgamma trunc",
    "atan2 copysign fdim fmax fmin fmod hypot ldexp pow remainder scalbn",
    "fma",
];

/// `dtypes` are those of the function's floating-point tensors. `declared` are the names that the
/// code defines itself.
pub fn widened(source: &str, dtypes: &[Dtype], declared: &HashSet<&str>) -> String {
    let tokens = c::tokens(source);
    let mentions = |name| tokens.iter().any(|it| it.trim_start_matches('.') == name);
    // The code may have a `real` of its own, such as a complex number's part.
    let real = if mentions("real") {
        "HONE_REAL"
    } else {
        "real"
    };
    let mut functions = BTreeMap::new();
    let mut code = String::new();
    let mut copied = 0;
    for (index, &token) in tokens.iter().enumerate() {
        let replacement = if is_widened_type(&tokens[..=index], dtypes) {
            real.to_owned()
        } else if let Some(number) = float_literal(token) {
            format!("({real}){number}")
        } else if CONVERSIONS.contains(&token.trim_end_matches("_rn")) {
            format!("({real})")
        } else if let Some((name, arity)) = math_function(token)
            && !declared.contains(token)
        {
            functions.insert(name, arity);
            format!("real_{name}")
        } else {
            continue;
        };
        let span = span_in(source, token);
        let before = &source[copied..span.start];
        code += before.strip_suffix("std::").unwrap_or(before);
        code += &replacement;
        copied = span.end;
    }
    code += &source[copied..];

    let mut prelude = String::new();
    // A reference in C is built with <tgmath.h>, which defines `I`.
    if mentions("I") {
        prelude += "#undef I\n";
    }
    for (name, arity) in functions {
        prelude += &wrapper(name, arity);
    }
    prelude + &code
}

/// Whether the last of `tokens` is a type that becomes `real`.
fn is_widened_type(tokens: &[&str], dtypes: &[Dtype]) -> bool {
    match tokens {
        [] | [.., "long", "double"] => false,
        // A double accumulator stays double, unless the tensors are double too.
        [.., "double"] => dtypes.contains(&Dtype::Fp64),
        [.., "half"] => dtypes.contains(&Dtype::Fp16),
        [.., name] => NARROW_TYPES.contains(name),
    }
}

/// `1e-5` for `1e-5f`.
fn float_literal(token: &str) -> Option<&str> {
    let number = token.strip_suffix(['f', 'F'])?;
    let digits = number.trim_start_matches('.');
    let is_number = digits.starts_with(|first: char| first.is_ascii_digit());
    let is_hex_integer = number.to_lowercase().starts_with("0x") && !number.contains(['p', 'P']);
    (is_number && !is_hex_integer).then_some(number)
}

/// `("pow", 2)` for `powf`.
fn math_function(token: &str) -> Option<(&str, usize)> {
    let name = token.trim_start_matches("__builtin_").strip_suffix('f')?;
    let lists_it = |names: &&str| names.split_whitespace().any(|known| known == name);
    Some((name, MATH.iter().position(lists_it)? + 1))
}

/// Defines `real_exp` and the like. Plain `exp` cannot replace `expf`, since a variable may have
/// that name.
fn wrapper(name: &str, arity: usize) -> String {
    let arguments = &["a", "b", "c"][..arity];
    let call = match name {
        "rsqrt" => "1 / sqrt(a)".to_owned(),
        "exp10" => "pow((real)10, a)".to_owned(),
        _ => format!("{name}({})", arguments.join(", ")),
    };
    let parameters = arguments.join(", real ");
    format!("static inline real real_{name}(real {parameters}) {{ return {call}; }}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_and_literals_are_widened_and_members_and_accumulators_are_not() {
        let source = "#include <float.h>\ndouble sum; float x = .5f * p.coef + 0xf;";
        assert_eq!(
            widened(source, &[Dtype::Fp32], &HashSet::new()),
            "#include <float.h>\ndouble sum; real x = (real).5 * p.coef + 0xf;"
        );
    }
}

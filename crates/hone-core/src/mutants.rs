//! A small mutation fuzzer, which each crate's tests run on its parsers.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rand::prelude::*;

/// Tokens that often break a parser, separated by spaces.
const DICTIONARY: &str = "é ß İ 🚀 \u{feff} \0 \n \r \t ( ) [ ] { } < > \" ' ` ``` \\ / * , ; : :: \
                        = # . .. - --- | % ** ! 0 -1 0.0 1e999 nan null true 4294967296 \
                        9223372036854775807 -9223372036854775808 99999999999999999999";

/// Calls `parse` on `count` mutations of `sample`, or on `HONE_FUZZ` times as many. If `parse`
/// panics, the failure shows the input.
pub fn each(sample: &str, count: usize, parse: impl Fn(&str)) {
    let factor = std::env::var("HONE_FUZZ")
        .ok()
        .and_then(|factor| factor.parse().ok())
        .unwrap_or(1);
    let mut rng = StdRng::seed_from_u64(1);
    let dictionary = Vec::from_iter(DICTIONARY.split(' ').chain([" "]));
    for _ in 0..count * factor {
        let mut chars = Vec::from_iter(sample.chars());
        for _ in 0..rng.random_range(1..=4) {
            mutate(&mut chars, &dictionary, &mut rng);
        }
        let input = String::from_iter(chars);
        let outcome = catch_unwind(AssertUnwindSafe(|| parse(&input)));
        assert!(outcome.is_ok(), "this input panics: {input:?}");
    }
}

fn mutate(chars: &mut Vec<char>, dictionary: &[&str], rng: &mut StdRng) {
    let short = random_span(chars.len(), 6, rng);
    let long = random_span(chars.len(), 40, rng);
    let token = dictionary[rng.random_range(0..dictionary.len())];
    let (span, replacement) = match rng.random_range(0..20) {
        0 => (short.start..chars.len(), String::new()),
        1 => (short, token.repeat(300)),
        2..5 => (long, String::new()),
        5..9 => (short, String::from_iter(&chars[long])),
        _ => (short, token.to_owned()),
    };
    chars.splice(span, replacement.chars());
}

fn random_span(total: usize, max_length: usize, rng: &mut StdRng) -> Range<usize> {
    let start = rng.random_range(0..=total);
    start..total.min(start + rng.random_range(0..=max_length))
}

#[cfg(test)]
mod tests {
    use super::each;
    use crate::{Candidate, Dtype, Expr, Scope, Stack, text};

    #[test]
    #[should_panic = "this input panics"]
    fn a_careless_slice_is_found() {
        each("key = value", 500, |input| {
            _ = input.len().checked_sub(1).map(|last| &input[..last])
        });
    }

    #[test]
    fn no_expression_or_header_panics() {
        let scope = Scope::from([("n".into(), 1000), ("T".into(), 64)]);
        each(
            "min(cdiv(n, T), next_pow2(n) ** 2) % 7 if !(n < 5 || T != 3) else round_up(n / 2, 8) \
             * sqrt(4)",
            3000,
            |input| {
                let _ = input
                    .parse::<Expr>()
                    .map(|expr| (expr.integer(&scope), expr.real(&scope)));
                let _ = (
                    input.parse::<Dtype>(),
                    text::decode(&[&[0xff, 0xfe], input.as_bytes()].concat()),
                );
            },
        );
        let kernel = "// hone: grid = dim3(cdiv(n, T), 2); block = [T]; shared = 4 * T; entry = \
                      k<T, float>; workspace = n\n# hone: knob T = 64 in 32, 64; require T <= \
                      n\nT = 64\n#include <cute/a.h>\nfrom a.b import c\nimport triton, d as e\n";
        each(kernel, 1500, |input| {
            for kernel in ["k.cu", "k.py"].map(|file| Candidate::single(file, input)) {
                let _ = (
                    Stack::of(&kernel),
                    kernel.dependencies(),
                    kernel.with_source("T".into()).inheriting_launch(&kernel),
                );
                let Ok(header) = kernel.header() else {
                    continue;
                };
                let _ = (
                    header.geometry(&scope),
                    header.workspace_bytes(&scope),
                    header.knobs.with_constants_in(input),
                );
                let _ = kernel.with_setting(&header.knobs.setting(|knob| knob.choices[0]));
            }
        });
    }
}

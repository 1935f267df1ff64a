//! Damaged copies of a sample, with which each crate's tests fuzz its parsers.

use rand::prelude::*;

const ODDITIES: &str = "é ß İ 🚀 \u{feff} \0 \n \r \t ( ) [ ] { } < > \" ' ` ``` \\ / * , ; : :: \
                        = # . .. - --- | % ** ! 0 -1 0.0 1e999 nan null true 4294967296 \
                        9223372036854775807 -9223372036854775808 99999999999999999999";

/// Calls `read` on `usual` many of them, or on `HONE_FUZZ` times as many. If it panics, the input
/// is shown.
pub fn each(sample: &str, usual: usize, read: impl Fn(&str)) {
    let times = std::env::var("HONE_FUZZ")
        .ok()
        .and_then(|times| times.parse().ok())
        .unwrap_or(1);
    let (mut rng, oddities) = (
        StdRng::seed_from_u64(1),
        Vec::from_iter(ODDITIES.split(' ').chain([" "])),
    );
    for _ in 0..usual * times {
        let mut letters = Vec::from_iter(sample.chars());
        for _ in 0..rng.random_range(1..=4) {
            let mut passage = |longest: usize| {
                let start = rng.random_range(0..=letters.len());
                start..letters.len().min(start + rng.random_range(0..=longest))
            };
            let (old, other) = (passage(6), passage(40));
            let oddity = oddities[rng.random_range(0..oddities.len())];
            match rng.random_range(0..20) {
                0 => letters.truncate(old.start),
                1 => drop(letters.splice(old, oddity.repeat(300).chars())),
                2..5 => drop(letters.drain(other)),
                5..9 => drop(letters.splice(old, letters[other].to_vec())),
                _ => drop(letters.splice(old, oddity.chars())),
            }
        }
        let input = String::from_iter(letters);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&input)));
        assert!(outcome.is_ok(), "this input panics: {input:?}");
    }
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

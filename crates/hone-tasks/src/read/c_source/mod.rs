//! Reading C, C++ and CUDA as far as finding one function among other code needs. It is no parser:
//! whatever it gets wrong, a compiler then refuses.

mod extract;
mod flatten;
mod items;
mod widen;

use std::sync::LazyLock;

use regex_lite::{Match, Regex};

pub use self::extract::for_the_cpu;
pub use self::flatten::flatten;
pub use self::items::{Item, definitions, items};

/// Names, numbers, strings and signs. Line ends are kept, since they end directives; comments are
/// not.
fn tokens(source: &str) -> impl Iterator<Item = Match<'_>> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let comments = r"//[^\n]*|/\*.*?\*/|\\\r?\n";
        let strings = r#"R"\(.*?\)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"#;
        let rest = r"\.?\d(?:[eEpP][+-]|[\w.'])*|\w+|<<<|::|->|[^ \t\r]";
        Regex::new(&format!("(?s){comments}|{strings}|{rest}")).expect("it is valid")
    });
    TOKEN.find_iter(source).filter(|token| {
        !["//", "/*", "\\"]
            .iter()
            .any(|start| token.as_str().starts_with(start))
    })
}

#[cfg(test)]
mod tests {
    use hone_core::task::Function;
    use hone_core::{Candidate, mutants};

    use super::for_the_cpu;

    const SOURCE: &str = "#include <cuda_runtime.h>\n#include <cmath>\n#ifdef WIDE\ntypedef \
                          double T;\n#else\ntypedef float T;\n#endif\nenum { MASK = 0x1f \
                          };\n#define UNUSED 1\n#if __GNUC__ > \
                          4\n__attribute__((hot))\n#endif\nvoid other() { puts(\"}\"); \
                          }\n__global__ void x(T *y) {}\nvoid f(T *x) { *x = std::sqrtf(*x) * \
                          1e-5f + MASK; /* float */ }\nint main() {}\n";

    fn extracted(source: &str) -> hone_core::Result<String> {
        let function = Function {
            code: Candidate::single("k.cu", source),
            symbol: "f".into(),
        };
        Ok(for_the_cpu(function, &[])?.code.source().to_owned())
    }

    #[test]
    fn a_function_comes_with_what_it_uses_and_nothing_else() {
        let expected = "static inline real real_sqrt(real a) { return sqrt(a); }\n#include \
                        <stdlib.h>\n#include <string.h>\n#include <cmath>\ntypedef real T;\nenum \
                        { MASK = 0x1f };\n\nvoid f(T *x) { *x = real_sqrt(*x) * (real)1e-5 + \
                        MASK; /* float */ }\n";
        assert_eq!(extracted(SOURCE).unwrap(), expected);
    }

    #[test]
    fn no_source_panics() {
        mutants::each(SOURCE, 300, |input| drop(extracted(input)));
    }
}

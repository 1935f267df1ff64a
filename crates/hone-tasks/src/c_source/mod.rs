//! What a task takes from C, C++ or CUDA source: a function's signature, or the function itself as
//! a reference. These read the code loosely, and a compiler refuses whatever they get wrong.

mod extract;
mod flatten;
pub mod signature;
mod widen;

pub use self::extract::for_the_cpu;
pub use self::flatten::flatten;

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

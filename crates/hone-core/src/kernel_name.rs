//! Readable names for GPU kernels, whose symbols are mangled and may run to hundreds of characters.

use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::text;

const MAX_CHARS: usize = 100;
/// Template arguments up to this long are shown whole.
const MAX_ARGUMENT_CHARS: usize = 40;
/// A short symbol can stand for an exponentially long name.
const MAX_DEMANGLED_BYTES: usize = 1 << 16;
/// What torch wraps around the functor that says what one of its kernels computes.
const WRAPPERS: [&str; 12] = [
    "gpu_kernel",
    "launch_",
    "func_wrapper",
    "ReduceOp",
    "BinaryFunctor",
    "AUnaryFunctor",
    "BUnaryFunctor",
    "BFloat16",
    "Half",
    "array",
    "unsigned",
    "TensorIterator",
];

/// A kernel's name, split into its parts.
pub struct KernelName {
    /// Its namespaces, and then the function's own name.
    pub path: Vec<String>,
    /// The text between the brackets, if it is a template's instance.
    arguments: Option<String>,
}

impl KernelName {
    /// `symbol` may be mangled, demangled already, or a plain name.
    pub fn of(symbol: &str) -> Self {
        let demangled = demangle(symbol);
        let name = demangled.as_deref().unwrap_or(symbol);
        let name = name.replace("(anonymous namespace)::", "");
        let name = name.strip_prefix("void ").unwrap_or(&name);
        let (path, rest) = name.split_at(name.find(['<', '(']).unwrap_or(name.len()));
        // A demangler may have put a return type in front.
        let path = path.trim().rsplit(' ').next().unwrap_or_default();
        let arguments = rest.strip_prefix('<').and_then(|it| it.rsplit_once('>'));
        Self {
            path: path.split("::").map(str::to_owned).collect(),
            arguments: arguments.map(|(inside, _)| inside.trim().to_owned()),
        }
    }

    pub fn function(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// Whether it is one of torch's own kernels.
    pub fn is_torchs(&self) -> bool {
        self.path.len() > 1 && self.path[0] == "at"
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut name = if self.is_torchs() {
            self.function().to_owned()
        } else {
            self.path.join("::")
        };
        match self.arguments.as_deref() {
            Some(all) if all.len() <= MAX_ARGUMENT_CHARS => name += &format!("<{all}>"),
            Some(all) => name += &format!("<{}>", telling_argument(all).unwrap_or("…")),
            None => {}
        }
        f.write_str(&text::clip(&name, MAX_CHARS))
    }
}

/// The first name that is neither a namespace, a plain type nor a wrapper.
fn telling_argument(arguments: &str) -> Option<&str> {
    text::names_in(arguments).find(|word| {
        let after = &arguments[hone_syntax::span_in(arguments, word).end..];
        word.len() > "double".len()
            && !after.starts_with("::")
            && !word.starts_with(|first: char| first == '_' || first.is_ascii_digit())
            && !WRAPPERS.iter().any(|wrapper| word.starts_with(wrapper))
    })
}

fn demangle(symbol: &str) -> Option<String> {
    // A plain name such as `f` would otherwise be read as a type.
    if !symbol.starts_with("_Z") {
        return None;
    }
    let options = DemangleOptions::new().no_params().no_return_type();
    let mut name = Bounded(String::new());
    let parsed = Symbol::new(symbol).ok()?;
    parsed.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, part: &str) -> fmt::Result {
        if self.0.len() + part.len() > MAX_DEMANGLED_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(part);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_what_the_kernel_computes() {
        for (symbol, expected) in [
            ("f", "f"),
            ("_Zbroken", "_Zbroken"),
            ("_Z4gemmPK13__nv_bfloat16S1_PS_iii", "gemm"),
            ("_Z4tileILi256EEvPf", "tile<256>"),
            (
                "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4ELi4\
                 EEEEEvT1_",
                "reduce_kernel<MeanOps>",
            ),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_17rsqrt_kernel_cudaERNS_18\
                 TensorIteratorBaseEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EEEEviT0_T1_",
                "vectorized_elementwise_kernel<rsqrt_kernel_cuda>",
            ),
            (
                "_ZN2at6native18elementwise_kernelILi128ELi4EZNS0_22gpu_kernel_impl_nocastINS0_13\
                 BinaryFunctorIN3c108BFloat16ES5_S5_NS0_15binary_internal10MulFunctorIfEEEEEEvRNS_18\
                 TensorIteratorBaseERKT_EUliE_EEviT1_",
                "elementwise_kernel<MulFunctor>",
            ),
            (
                "_ZN2at6native53_GLOBAL__N__21739cd4_20_layer_norm_kernel_cu_9c5ada8a28vectorized_\
                 layer_norm_kernelIffLb0EEEviT0_PKT_S6_S6_PS3_S7_PS4_",
                "vectorized_layer_norm_kernel<float, float, false>",
            ),
            (
                "_ZN2at6native27unrolled_elementwise_kernelIZZZNS0_23direct_copy_kernel_cudaERNS_18\
                 TensorIteratorBaseEENKUlvE1_clEvENKUlvE5_clEvEUlfE_St5arrayIPcLm2EELi4E23Trivial\
                 OffsetCalculatorILi1EjESB_NS0_6memory12LoadWithCastILi1EEENSC_13StoreWithCastILi1E\
                 EEEEviT_T0_T2_T3_T4_T5_",
                "unrolled_elementwise_kernel<direct_copy_kernel_cuda>",
            ),
            (
                "_ZN2at6native29vectorized_elementwise_kernelILi4EZNS0_51_GLOBAL__N__b1108092_12_Pow\
                 Kernel_cu_751192d7_2139629pow_tensor_scalar_kernel_implIffEEvRNS_18TensorIterator\
                 BaseET0_EUlfE_St5arrayIPcLm2EEEEviS6_T1_",
                "vectorized_elementwise_kernel<pow_tensor_scalar_kernel_impl>",
            ),
        ] {
            assert_eq!(KernelName::of(symbol).to_string(), expected);
        }
    }

    #[test]
    fn a_profilers_spelling_has_the_same_function() {
        let name = KernelName::of("void at::native::(anonymous namespace)::scan<float>(float*)");
        assert_eq!(name.path, ["at", "native", "scan"]);
        assert_eq!(KernelName::of("gemm(float const*, int)").function(), "gemm");
    }
}

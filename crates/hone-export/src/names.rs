//! Names for generated code that are valid in both Python and C.

use hone_core::DeviceFacts;

/// Keywords of either language, and the names that the generated code uses itself.
const RESERVED: &str = "and as assert async await baseline break cdiv class continue def del elif \
                        else except finally for from global if import in is lambda max min \
                        next_pow2 nonlocal not or pass raise return round_up sqrt torch try while \
                        with yield None True False auto bool case char const default delete do \
                        double enum extern float goto int long new operator register short signed \
                        sizeof static struct switch template this typedef union unsigned void \
                        volatile stream workspace";

/// `name`, with an underscore after it if it is reserved.
pub fn identifier(name: &str) -> String {
    if RESERVED.split_whitespace().any(|word| word == name) {
        format!("{name}_")
    } else {
        name.to_owned()
    }
}

/// The exported function's name: `Fused-Softmax` becomes `fused_softmax`.
pub fn function_name(task_name: &str) -> String {
    let name = task_name
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let name = name
        .trim_start_matches(|c: char| !c.is_ascii_alphabetic())
        .trim_end_matches('_');
    identifier(if name.is_empty() { "kernel" } else { name })
}

/// The GPU's compute capability as torch names it, such as `(9, 0)`.
pub fn capability(device: &DeviceFacts) -> Option<(u32, u32)> {
    device.capability().map(|number| (number / 10, number % 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_task_name_gives_a_usable_function_name() {
        assert_eq!(function_name("23_Fused-Softmax!"), "fused_softmax");
        assert_eq!(function_name("max"), "max_");
        assert_eq!(function_name("42"), "kernel");
    }
}

//! Counting the instructions in a disassembly, of SASS or of a CPU's code.

use std::collections::HashMap;

use hone_core::Files;
use hone_core::profile::Code;

/// Parts of the mnemonics of a CPU's arithmetic instructions.
const CPU_ARITHMETIC: [&str; 8] = ["add", "sub", "mul", "div", "max", "min", "fml", "sqrt"];
/// How an operand shows that it is a vector register, and that register's bytes.
const VECTOR_OPERANDS: [(&str, u32); 5] = [
    ("zmm", 64),
    ("ymm", 32),
    ("xmm", 16),
    (".4s", 16),
    (".2d", 16),
];

/// One kernel's SASS.
#[derive(Default)]
pub struct SassFunction {
    pub code: Code,
    /// By an instruction's offset, the candidate's file and line that it came from.
    pub lines: HashMap<u64, (String, usize)>,
}

/// Reads what `nvdisasm -c -gi` prints, and returns the kernels by their symbols.
pub fn parse_sass(listing: &str, files: &Files) -> HashMap<String, SassFunction> {
    let sections = listing.split("\n.text.").skip(1);
    sections
        .filter_map(|section| section.split_once(":\n"))
        .map(|(symbol, body)| (symbol.to_owned(), parse_function(body, files)))
        .collect()
}

fn parse_function(body: &str, files: &Files) -> SassFunction {
    let mut function = SassFunction::default();
    let mut source_line = None;
    // Inlined code is preceded by several locations, the innermost first. The first of them that is
    // in the candidate's files is used.
    let mut is_located = false;
    for line in body.lines().map(str::trim) {
        if let Some(location) = line.strip_prefix("//## File \"") {
            if !is_located {
                source_line = candidates_line(location, files);
                is_located = source_line.is_some();
            }
        } else if let Some(rest) = line.strip_prefix("/*")
            && let Some((offset, instruction)) = rest.split_once("*/")
        {
            is_located = false;
            if let Ok(offset) = u64::from_str_radix(offset, 16)
                && let Some(source_line) = &source_line
            {
                function.lines.insert(offset, source_line.clone());
            }
            // A predicate, such as `@P0`, may come before the opcode.
            let mut words = instruction.split([' ', ';']);
            if let Some(opcode) = words.find(|word| !word.is_empty() && !word.starts_with('@')) {
                count_sass(&mut function.code, opcode);
            }
        }
    }
    function
}

/// Reads `PATH", line NUMBER`, if the path is that of one of `files`.
fn candidates_line(location: &str, files: &Files) -> Option<(String, usize)> {
    let (path, rest) = location.split_once("\", line ")?;
    let is_at_path = |file: &&String| {
        let folder = path.strip_suffix(file.as_str());
        folder.is_some_and(|folder| folder.is_empty() || folder.ends_with('/'))
    };
    let file = files.keys().find(is_at_path)?;
    let number = rest.split(' ').next()?.parse().ok()?;
    Some((file.clone(), number))
}

/// `opcode` is a name and its modifiers, such as `LDG.E.128`.
fn count_sass(code: &mut Code, opcode: &str) {
    let (name, modifiers) = opcode.split_once('.').unwrap_or((opcode, ""));
    if name == "NOP" {
        return;
    }
    code.instructions += 1;
    let bits = |modifier: &str| modifier.trim_start_matches(['U', 'S']).parse::<u32>().ok();
    let bytes = modifiers.split('.').find_map(bits).unwrap_or(32) / 8;
    let counter = match name {
        "LDG" | "LD" => code.loads.entry(bytes).or_default(),
        "STG" | "ST" => code.stores.entry(bytes).or_default(),
        "LDL" | "STL" => &mut code.local_accesses,
        "LDGSTS" | "UTMALDG" | "UTMASTG" | "UBLKCP" => &mut code.asynchronous_copies,
        "ATOM" | "ATOMG" | "RED" | "REDG" => &mut code.atomics,
        "DADD" | "DMUL" | "DFMA" => &mut code.fp64,
        _ if name.ends_with("MMA") => code.tensor.entry(name.into()).or_default(),
        _ => return,
    };
    *counter += 1;
}

/// Reads what `objdump -d` prints, for x86-64 or AArch64.
pub fn count_cpu(listing: &str) -> Code {
    let mut code = Code::default();
    for line in listing.lines() {
        if let Some(instruction) = line.strip_prefix('\t')
            && let Some((mnemonic, operands)) = instruction.split_once([' ', '\t'])
        {
            code.instructions += 1;
            if let Some(bytes) = arithmetic_bytes(mnemonic, operands) {
                *code.arithmetic.entry(bytes).or_default() += 1;
            }
        }
    }
    code
}

/// The bytes that a floating-point arithmetic instruction works on at once. Any other gives `None`.
fn arithmetic_bytes(mnemonic: &str, operands: &str) -> Option<u32> {
    if !CPU_ARITHMETIC.iter().any(|part| mnemonic.contains(part)) {
        return None;
    }
    // AArch64 marks floating point with a leading `f`, and x86-64 with a suffix.
    let is_arm_float = mnemonic.starts_with('f');
    let mut vectors = VECTOR_OPERANDS.into_iter();
    let Some((_, register_bytes)) = vectors.find(|(mark, _)| operands.contains(mark)) else {
        return is_arm_float.then_some(4);
    };
    if mnemonic.ends_with("ss") {
        Some(4)
    } else if mnemonic.ends_with("sd") {
        Some(8)
    } else if mnemonic.ends_with("ps") || mnemonic.ends_with("pd") || is_arm_float {
        Some(register_bytes)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sass_is_counted_and_traced_to_the_innermost_line_of_the_candidate() {
        let listing = r#"
.text.scale:
    //## File "/cuda/include/intrinsics.h", line 90 inlined at "/build/k.cu", line 3
    //## File "/build/k.cu", line 3 inlined at "/build/k.cu", line 9
    //## File "/build/k.cu", line 9
    /*0000*/ @P0 LDG.E.128 R4, [R2] ;
    /*0010*/ STG.E.U16 [R2], R4 ;
    //## File "/build/mask.cu", line 1
    /*0020*/ HMMA.16816.F32 R4, R8, R12, R4 ;
    /*0030*/ NOP;
"#;
        let files = Files::from([("k.cu".into(), String::new())]);
        let function = &parse_sass(listing, &files)["scale"];
        let expected = Code {
            instructions: 3,
            loads: [(16, 1)].into(),
            stores: [(2, 1)].into(),
            tensor: [("HMMA".into(), 1)].into(),
            ..Code::default()
        };
        assert_eq!(function.code, expected);
        assert_eq!(
            function.lines,
            [0, 0x10].map(|offset| (offset, ("k.cu".into(), 3))).into()
        );
    }

    #[test]
    fn a_cpus_floating_point_arithmetic_is_counted_by_its_width() {
        let listing = "\taddss %xmm0,%xmm1\n\tvmulps %ymm0,%ymm1,%ymm2\n\tadd $1,%rax\n\
                       \tfmla\tv0.4s, v1.4s, v2.4s\n\tmovss (%rax),%xmm0";
        let code = count_cpu(listing);
        assert_eq!(code.instructions, 5);
        assert_eq!(code.arithmetic, [(4, 1), (16, 1), (32, 1)].into());
    }
}

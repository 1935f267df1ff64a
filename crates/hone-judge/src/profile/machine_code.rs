//! Counting instructions in a listing.

use std::collections::HashMap;

use hone_core::Files;
use hone_core::profile::Code;

/// One kernel's SASS.
#[derive(Default)]
pub struct Function {
    pub code: Code,
    /// By an instruction's offset, the candidate's file and line that it came from.
    pub lines: HashMap<u64, (String, usize)>,
}

/// By their symbols, from what `nvdisasm -c -gi` prints.
pub fn functions(listing: &str, files: &Files) -> HashMap<String, Function> {
    let mut all = HashMap::new();
    for section in listing.split("\n.text.").skip(1) {
        let Some((name, body)) = section.split_once(":\n") else {
            continue;
        };
        let (mut function, mut place, mut is_placed) = (Function::default(), None, false);
        for line in body.lines().map(str::trim) {
            if let Some(origin) = line.strip_prefix("//## File \"") {
                // Inlined code names its innermost place first.
                if !is_placed {
                    place = own_line(origin, files);
                    is_placed = place.is_some();
                }
            } else if let Some((offset, instruction)) = line
                .strip_prefix("/*")
                .and_then(|rest| rest.split_once("*/"))
            {
                is_placed = false;
                function
                    .lines
                    .extend(u64::from_str_radix(offset, 16).ok().zip(place.clone()));
                let opcode = instruction
                    .split([' ', ';'])
                    .find(|word| !word.is_empty() && !word.starts_with('@'));
                count(&mut function.code, opcode.unwrap_or("NOP"));
            }
        }
        all.insert(name.to_owned(), function);
    }
    all
}

fn own_line(origin: &str, files: &Files) -> Option<(String, usize)> {
    let (path, rest) = origin.split_once("\", line ")?;
    let is_it = |file: &&String| {
        path.strip_suffix(file.as_str())
            .is_some_and(|folder| folder.is_empty() || folder.ends_with('/'))
    };
    Some((
        files.keys().find(is_it)?.clone(),
        rest.split(' ').next()?.parse().ok()?,
    ))
}

fn count(code: &mut Code, opcode: &str) {
    let (name, modifiers) = opcode.split_once('.').unwrap_or((opcode, ""));
    let width = modifiers
        .split('.')
        .find_map(|modifier| modifier.trim_start_matches(['U', 'S']).parse::<u32>().ok());
    let bytes = width.unwrap_or(32) / 8;
    code.instructions += u32::from(name != "NOP");
    *match name {
        "LDG" | "LD" => code.loads.entry(bytes).or_default(),
        "STG" | "ST" => code.stores.entry(bytes).or_default(),
        "LDL" | "STL" => &mut code.local_accesses,
        "LDGSTS" | "UTMALDG" | "UTMASTG" | "UBLKCP" => &mut code.asynchronous_copies,
        "ATOM" | "ATOMG" | "RED" | "REDG" => &mut code.atomics,
        "DADD" | "DMUL" | "DFMA" => &mut code.fp64,
        _ if name.ends_with("MMA") => code.tensor.entry(name.into()).or_default(),
        _ => return,
    } += 1;
}

/// From what `objdump -d` prints, for x86-64 or AArch64.
pub fn of_cpu(listing: &str) -> Code {
    let mut code = Code::default();
    for (name, operands) in listing
        .lines()
        .filter_map(|line| line.strip_prefix('\t')?.split_once([' ', '\t']))
    {
        code.instructions += 1;
        if !["add", "sub", "mul", "div", "max", "min", "fml", "sqrt"]
            .iter()
            .any(|part| name.contains(part))
        {
            continue;
        }
        let vector = [
            ("zmm", 64),
            ("ymm", 32),
            ("xmm", 16),
            (".4s", 16),
            (".2d", 16),
        ];
        let vector = vector
            .into_iter()
            .find(|(mark, _)| operands.contains(mark))
            .map(|(_, bytes)| bytes);
        let bytes = match vector {
            Some(_) if name.ends_with("ss") => 4,
            Some(_) if name.ends_with("sd") => 8,
            Some(bytes)
                if name.ends_with("ps") || name.ends_with("pd") || name.starts_with('f') =>
            {
                bytes
            }
            None if name.starts_with('f') => 4,
            _ => continue,
        };
        *code.arithmetic.entry(bytes).or_default() += 1;
    }
    code
}

//! Hashing built code without its names and debug information, so that a pure refactor has the same
//! hash.

use hone_core::Digest;
use object::{File, Object, ObjectSection, ObjectSymbol};

/// Sections that hold names, or hashes of them, or nothing that runs.
const IGNORED: [&str; 12] = [
    ".note",
    ".debug",
    ".nv_debug",
    ".rel.debug",
    ".rela.debug",
    ".comment",
    ".symtab",
    ".strtab",
    ".shstrtab",
    ".dynstr",
    ".dynsym",
    ".gnu.hash",
];

/// Hashes PTX, a shared object, or a cubin whose entry is `symbol`.
pub fn of(code: &[u8], symbol: Option<&str>) -> Digest {
    let Ok(file) = File::parse(code) else {
        let ptx = String::from_utf8_lossy(code);
        let words = ptx.lines().flat_map(|line| {
            line.split("//")
                .next()
                .unwrap_or_default()
                .split_whitespace()
        });
        return Digest::of(&(symbol, Vec::from_iter(words)));
    };
    let kept = file.sections().filter(|section| {
        section
            .name()
            .is_ok_and(|name| !IGNORED.iter().any(|start| name.starts_with(start)))
    });
    let sections = kept.map(|section| {
        let is_entry = section
            .name()
            .ok()
            .and_then(|name| name.strip_prefix(".text."))
            == symbol;
        (is_entry, section.size(), section.data().unwrap_or_default())
    });
    // Calls to two library functions may differ in nothing but the imported names.
    let imports = file
        .dynamic_symbols()
        .filter(ObjectSymbol::is_undefined)
        .filter_map(|symbol| symbol.name().ok());
    Digest::of(&(Vec::from_iter(sections), Vec::from_iter(imports)))
}

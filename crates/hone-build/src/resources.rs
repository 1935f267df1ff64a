//! Reading each kernel's registers, local memory and shared memory from built code. This needs
//! neither a GPU nor a tool.

use hone_core::profile::Resources;
use object::{File, Object, ObjectSection, ObjectSymbol, SymbolIndex};

use crate::program::{Program, WorkerKind};

const ELF_MAGIC: &[u8] = b"\x7fELF";
/// The format of a record in `.nv.info` that is followed by as many bytes as it says.
const SIZED: u8 = 4;
const REGISTER_COUNT: u8 = 0x2f;
const STACK_BYTES: u8 = 0x12;
/// From sm_90 on, each kernel's section of shared memory includes this much for the driver.
const RESERVED_SHARED_BYTES: u64 = 1024;
const MAX_KERNELS: usize = 64;

impl Program {
    /// It is empty for PTX, for Python, for a CPU's code, and for code that cannot be read.
    pub fn resources(&self) -> Vec<Resources> {
        if !self.branches.is_empty() {
            let each = self.branches.iter().map(|branch| branch.kernel.resources());
            return each.flatten().collect();
        }
        if self.worker_kind() == WorkerKind::Python {
            return Vec::new();
        }
        let code = fs_err::read(&self.artifact.path).unwrap_or_default();
        let mut kernels = in_binary(&code).unwrap_or_default();
        kernels.truncate(MAX_KERNELS);
        kernels
    }
}

/// `code` is a cubin, or a shared object that holds some.
fn in_binary(code: &[u8]) -> Option<Vec<Resources>> {
    let Some(section) = File::parse(code)
        .ok()?
        .section_by_name(".nv_fatbin")
        .map(|it| it.data())
    else {
        return in_cubin(code);
    };
    let fatbin = section.ok()?;
    let starts = (0..fatbin.len()).filter(|&at| fatbin[at..].starts_with(ELF_MAGIC));
    let cubins = starts.filter_map(|at| in_cubin(&fatbin[at..]));
    Some(cubins.flatten().collect())
}

fn in_cubin(cubin: &[u8]) -> Option<Vec<Resources>> {
    let file = File::parse(cubin).ok()?;
    let records = records(file.section_by_name(".nv.info")?.data().ok()?);
    let reserved = match file.section_by_name(".nv.shared.reserved.0") {
        Some(_) => RESERVED_SHARED_BYTES,
        None => 0,
    };
    let mut kernels = Vec::new();
    for count in records.iter().filter(|it| it.attribute == REGISTER_COUNT) {
        let symbol = file
            .symbol_by_index(SymbolIndex(count.symbol as usize))
            .ok()?;
        let name = symbol.name().ok()?;
        let is_its_stack = |it: &&Record| it.attribute == STACK_BYTES && it.symbol == count.symbol;
        let shared = file.section_by_name(&format!(".nv.shared.{name}"));
        kernels.push(Resources {
            name: name.into(),
            registers: count.value,
            local_bytes: records.iter().find(is_its_stack).map_or(0, |it| it.value),
            shared_bytes: shared.map_or(0, |it| it.size().saturating_sub(reserved)),
        });
    }
    Some(kernels)
}

/// One figure about one function.
struct Record {
    attribute: u8,
    symbol: u32,
    value: u32,
}

fn records(mut info: &[u8]) -> Vec<Record> {
    let mut records = Vec::new();
    while let Some((&[format, attribute, low, high], rest)) = info.split_first_chunk() {
        let length = if format == SIZED {
            u16::from_le_bytes([low, high])
        } else {
            0
        };
        let Some((payload, rest)) = rest.split_at_checked(length.into()) else {
            break;
        };
        if let (&[symbol, value], []) = payload.as_chunks() {
            records.push(Record {
                attribute,
                symbol: u32::from_le_bytes(symbol),
                value: u32::from_le_bytes(value),
            });
        }
        info = rest;
    }
    records
}

//! Reading kernels' parameters from PTX, so that a launch can be checked. The driver does not check
//! them.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PtxKernel {
    pub symbol: String,
    pub params: Vec<PtxParam>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PtxParam {
    pub bytes: usize,
    pub class: ParamClass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ParamClass {
    /// An integer or a pointer.
    Integer,
    Float,
    /// A struct, or whatever a compiler chose not to type.
    Untyped,
}

/// Returns the kernels in a compiler's output, if that is PTX. If `hone_entry` points to one, only
/// that one is returned.
pub fn kernels_in(output: &[u8]) -> Vec<PtxKernel> {
    let ptx = str::from_utf8(output).unwrap_or_default();
    let pointed_to = ptx
        .split_once(" hone_entry = ")
        .and_then(|(_, rest)| rest.split(';').next());
    kernels(ptx)
        .into_iter()
        .filter(|kernel| pointed_to.is_none_or(|symbol| symbol == kernel.symbol))
        .collect()
}

pub fn kernels(ptx: &str) -> Vec<PtxKernel> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?").expect("it is valid")
    });
    let entries = ptx
        .match_indices(".entry")
        .filter_map(|(at, _)| ENTRY.captures(&ptx[at..]));
    let mut kernels: Vec<PtxKernel> = entries
        .map(|entry| PtxKernel {
            symbol: entry[1].to_owned(),
            params: entry
                .get(2)
                .map_or("", |list| list.as_str())
                .split(',')
                .filter_map(parse_param)
                .collect(),
        })
        .collect();
    // A kernel whose address is taken appears twice: declared, and then defined.
    kernels.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    kernels.dedup();
    kernels
}

fn parse_param(declaration: &str) -> Option<PtxParam> {
    static PARAM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\.([usbf])(\d+)\s[^\[]*(?:\[(\d+)\])?").expect("it is valid")
    });
    let found = PARAM.captures(declaration)?;
    let class = match &found[1] {
        "f" => ParamClass::Float,
        "b" => ParamClass::Untyped,
        _ => ParamClass::Integer,
    };
    let bits: usize = found[2].parse().ok()?;
    let count = match found.get(3) {
        Some(count) => count.as_str().parse().ok()?,
        None => 1,
    };
    Some(PtxParam {
        bytes: (bits / 8).saturating_mul(count),
        class,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_with_their_sizes() {
        let ptx = ".visible .entry _Z1kPf(\n .param .u64 .ptr .align 1 p0,\n .param .f32 p1,\n \
                   .param .align 64 .b8 p2[128]\n)\n{}\n.entry bare()\n{}";
        let params = [
            (8, ParamClass::Integer),
            (4, ParamClass::Float),
            (128, ParamClass::Untyped),
        ]
        .map(|(bytes, class)| PtxParam { bytes, class });
        let expected = [
            PtxKernel {
                symbol: "_Z1kPf".into(),
                params: params.into(),
            },
            PtxKernel {
                symbol: "bare".into(),
                params: vec![],
            },
        ];
        assert_eq!(kernels(ptx), expected);
    }
}

//! Kernels' parameters, read from PTX. The driver takes parameters on trust, so they are checked
//! here.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kernel {
    pub symbol: String,
    pub params: Vec<Param>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Param {
    pub bytes: usize,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Class {
    /// A pointer, too.
    Integer,
    Float,
    /// A struct, or whatever a compiler chose not to type.
    Untyped,
}

/// Those of a compiler's output, if it is PTX; of several, the one that `hone_entry` points to.
pub fn kernels_in(output: &[u8]) -> Vec<Kernel> {
    let ptx = str::from_utf8(output).unwrap_or_default();
    let pointed_to = ptx
        .split_once(" hone_entry = ")
        .and_then(|(_, rest)| rest.split(';').next());
    kernels(ptx)
        .into_iter()
        .filter(|kernel| pointed_to.is_none_or(|symbol| symbol == kernel.symbol))
        .collect()
}

pub fn kernels(ptx: &str) -> Vec<Kernel> {
    static ENTRY: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^\.entry\s+([\w$]+)\s*(?:\(([^)]*)\))?").expect("it is valid")
    });
    static PARAM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\.([usbf])(\d+)\s[^\[]*(?:\[(\d+)\])?").expect("it is valid")
    });
    let param = |declaration: &str| {
        let found = PARAM.captures(declaration)?;
        let count: usize = found
            .get(3)
            .map_or(Some(1), |count| count.as_str().parse().ok())?;
        let class = match &found[1] {
            "f" => Class::Float,
            "b" => Class::Untyped,
            _ => Class::Integer,
        };
        Some(Param {
            bytes: (found[2].parse::<usize>().ok()? / 8).saturating_mul(count),
            class,
        })
    };
    let entries = ptx
        .match_indices(".entry")
        .filter_map(|(at, _)| ENTRY.captures(&ptx[at..]));
    let mut kernels: Vec<Kernel> = entries
        .map(|entry| Kernel {
            symbol: entry[1].to_owned(),
            params: entry
                .get(2)
                .map_or("", |list| list.as_str())
                .split(',')
                .filter_map(param)
                .collect(),
        })
        .collect();
    // One whose address is taken is declared before it is defined.
    kernels.sort_by(|a, b| a.symbol.cmp(&b.symbol));
    kernels.dedup();
    kernels
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_read_with_their_sizes() {
        let ptx = ".visible .entry _Z1kPf(\n .param .u64 .ptr .align 1 p0,\n .param .f32 p1,\n \
                   .param .align 64 .b8 p2[128]\n)\n{}\n.entry bare()\n{}";
        let params = [
            (8, Class::Integer),
            (4, Class::Float),
            (128, Class::Untyped),
        ]
        .map(|(bytes, class)| Param { bytes, class });
        let expected = [
            Kernel {
                symbol: "_Z1kPf".into(),
                params: params.into(),
            },
            Kernel {
                symbol: "bare".into(),
                params: vec![],
            },
        ];
        assert_eq!(kernels(ptx), expected);
    }
}

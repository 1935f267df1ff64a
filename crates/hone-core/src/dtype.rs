//! Element types, and the precision at which a task computes.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, FromRepr, VariantArray};

use crate::{Error, Result, text};

/// The numbers are public: launchers see them as `hone_dtype`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, FromRepr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(i32)]
pub enum Dtype {
    Fp64 = 0,
    Fp32 = 1,
    Fp16 = 2,
    Bf16 = 3,
    Fp8E4m3 = 4,
    Fp8E5m2 = 5,
    I64 = 6,
    I32 = 7,
    I16 = 8,
    I8 = 9,
    U64 = 10,
    U32 = 11,
    U16 = 12,
    U8 = 13,
    Bool = 14,
}

impl Dtype {
    pub fn bytes(self) -> usize {
        match self {
            Self::Fp64 | Self::I64 | Self::U64 => 8,
            Self::Fp32 | Self::I32 | Self::U32 => 4,
            Self::Fp16 | Self::Bf16 | Self::I16 | Self::U16 => 2,
            Self::Fp8E4m3 | Self::Fp8E5m2 | Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    pub fn torch_name(self) -> String {
        let bits = 8 * self.bytes();
        match self {
            Self::Bool => "bool".into(),
            Self::Bf16 => "bfloat16".into(),
            Self::Fp8E4m3 => "float8_e4m3fn".into(),
            Self::Fp8E5m2 => "float8_e5m2".into(),
            Self::Fp16 | Self::Fp32 | Self::Fp64 => format!("float{bits}"),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => format!("int{bits}"),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => format!("uint{bits}"),
        }
    }

    pub fn is_float(self) -> bool {
        self.integer_range().is_none()
    }

    /// Whether values of this type are exact codes. They are not treated as rounded, and no input
    /// family alters them.
    pub fn is_quantised(self) -> bool {
        matches!(self, Self::Fp8E4m3 | Self::Fp8E5m2)
    }

    /// The precision of arithmetic in this type, if hardware has any.
    pub fn precision(self) -> Option<Precision> {
        match self {
            Self::Fp64 => Some(Precision::Fp64),
            Self::Fp32 => Some(Precision::Fp32),
            Self::Fp16 => Some(Precision::Fp16),
            Self::Bf16 => Some(Precision::Bf16),
            _ => None,
        }
    }

    /// The values that a task may ask of an integer type.
    pub fn integer_range(self) -> Option<std::ops::RangeInclusive<i64>> {
        let bits = 8 * self.bytes() as u32;
        match self {
            Self::Bool => Some(0..=1),
            Self::U64 => Some(0..=i64::MAX),
            Self::U32 | Self::U16 | Self::U8 => Some(0..=(1 << bits) - 1),
            Self::I64 | Self::I32 | Self::I16 | Self::I8 => {
                Some(i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits))
            }
            _ => None,
        }
    }
}

/// Reads the spellings of C, NumPy and PyTorch too, in any case.
impl FromStr for Dtype {
    type Err = Error;

    fn from_str(spelling: &str) -> Result<Self> {
        let lower = spelling.trim().to_ascii_lowercase();
        let bare = ["torch.", "numpy.", "np.", "tl.", "__nv_", "__"]
            .iter()
            .find_map(|prefix| lower.strip_prefix(prefix))
            .unwrap_or(&lower);
        Ok(match bare.strip_suffix("_t").unwrap_or(bare) {
            "fp64" | "f64" | "float64" | "double" => Self::Fp64,
            "fp32" | "f32" | "float32" | "float" => Self::Fp32,
            "fp16" | "f16" | "float16" | "half" => Self::Fp16,
            "bf16" | "bfloat16" => Self::Bf16,
            "fp8" | "fp8_e4m3" | "e4m3" | "float8_e4m3" | "float8_e4m3fn" | "f8_e4m3" => {
                Self::Fp8E4m3
            }
            "fp8_e5m2" | "e5m2" | "float8_e5m2" | "f8_e5m2" => Self::Fp8E5m2,
            "i64" | "int64" | "long" | "long long" => Self::I64,
            "i32" | "int32" | "int" => Self::I32,
            "i16" | "int16" | "short" => Self::I16,
            "i8" | "int8" => Self::I8,
            "u64" | "uint64" | "size" => Self::U64,
            "u32" | "uint32" | "unsigned" | "unsigned int" => Self::U32,
            "u16" | "uint16" => Self::U16,
            "u8" | "uint8" | "byte" => Self::U8,
            "bool" => Self::Bool,
            _ => return Err(text::unknown("dtype", spelling, Self::VARIANTS)),
        })
    }
}

/// The coarsest arithmetic that a task allows, finest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Precision {
    Fp64,
    Fp32,
    Tf32,
    Fp16,
    Bf16,
}

impl Precision {
    /// The largest relative error of one rounding.
    pub fn unit_roundoff(self) -> f64 {
        let significand_bits = match self {
            Self::Fp64 => 53,
            Self::Fp32 => 24,
            Self::Tf32 | Self::Fp16 => 11,
            Self::Bf16 => 8,
        };
        0.5f64.powi(significand_bits)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(spelling: &str) -> Result<Self> {
        if spelling.trim().eq_ignore_ascii_case("tf32") {
            return Ok(Self::Tf32);
        }
        let precision = spelling.parse().ok().and_then(Dtype::precision);
        precision.ok_or_else(|| text::unknown("precision", spelling, Self::VARIANTS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_dtype_reads_back_from_its_name() {
        for &dtype in Dtype::VARIANTS {
            assert_eq!(dtype.to_string().parse(), Ok(dtype));
            assert_eq!(serde_json::to_value(dtype).unwrap(), dtype.to_string());
        }
    }

    #[test]
    fn other_stacks_spellings_are_understood() {
        for spelling in ["BF16", "torch.bfloat16", "__nv_bfloat16", " bfloat16 "] {
            assert_eq!(spelling.parse(), Ok(Dtype::Bf16));
        }
        assert_eq!("uint32_t".parse(), Ok(Dtype::U32));
        assert_eq!(Dtype::I8.integer_range(), Some(-128..=127));
    }
}

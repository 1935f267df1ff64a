//! What the flags of `hone init` say of an argument, a size's range or the launch.

use hone_core::header::{Header, expressions};
use hone_core::task::{Draw, Role, SizeRange};
use hone_core::{Dtype, Error, Expr, Result, text};
use strum::VariantArray;

/// `y=inout bf16[rows, cols] uniform(0, 1) fixed`, where only the shape is needed, or `eps=fp32
/// 1e-6`, where only the value is.
#[derive(Clone, Debug, Default)]
pub struct ArgHint {
    pub(super) name: String,
    pub(super) role: Option<Role>,
    pub(super) dtype: Option<Dtype>,
    pub(super) shape: Option<Vec<Expr>>,
    pub(super) values: Option<Draw>,
    pub(super) fixed: bool,
    pub(super) value: Option<Expr>,
}

impl ArgHint {
    /// The names of the sizes that it uses.
    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        let drawn = match &self.values {
            Some(Draw::Constant(value)) => vec![value],
            Some(Draw::Normal(a, b) | Draw::Uniform(a, b) | Draw::Integers(a, b)) => vec![a, b],
            _ => Vec::new(),
        };
        self.shape
            .iter()
            .flatten()
            .chain(&self.value)
            .chain(drawn)
            .flat_map(Expr::names)
    }

    /// Reads `1e-6` or `fp32 1e-6`.
    fn with_scalar(mut self, mut value: &str) -> Result<Self> {
        if value.parse::<Expr>().is_err()
            && let Some((dtype, rest)) = value.trim().split_once(' ')
            && let Ok(dtype) = dtype.parse()
        {
            self.dtype = Some(dtype);
            value = rest;
        }
        self.value = Some(value.parse()?);
        Ok(self)
    }
}

impl std::str::FromStr for ArgHint {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let example = || {
            Error::input("write, say, 'y=out bf16[rows, cols]', 'x=[n] uniform(0, 1)' or eps=1e-6")
        };
        let (name, rest) = given
            .split_once('=')
            .filter(|(name, _)| text::is_identifier(name.trim()))
            .ok_or_else(example)?;
        let mut hint = Self {
            name: name.trim().to_owned(),
            ..Self::default()
        };
        let Some((before, rest)) = rest.split_once('[') else {
            return hint.with_scalar(rest);
        };
        let (shape, after) = rest.split_once(']').ok_or_else(example)?;
        hint.shape = Some(expressions(&format!("[{shape}]"))?);
        for word in before.split_whitespace() {
            match Role::VARIANTS.iter().find(|role| role.to_string() == word) {
                Some(role) => hint.role = Some(*role),
                None if word == "fixed" => hint.fixed = true,
                None => hint.dtype = Some(word.parse()?),
            }
        }
        let mut values = after.trim();
        if let Some(rest) = values
            .strip_suffix("fixed")
            .or(values.strip_prefix("fixed"))
        {
            hint.fixed = true;
            values = rest.trim();
        }
        if !values.is_empty() {
            hint.values = Some(values.parse()?);
        }
        if hint.role == Some(Role::Out) && hint.values.is_some() {
            return Err(Error::input(
                "an output has no values; if the kernel reads it or adds to it, write `inout`",
            ));
        }
        Ok(hint)
    }
}

/// `n=8..4096`, or `n=8..4096:8` for its multiples of 8.
#[derive(Clone, Debug)]
pub struct RangeHint {
    pub(super) name: String,
    pub(super) range: SizeRange,
}

impl std::str::FromStr for RangeHint {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let read = || {
            let (name, rest) = given.split_once('=')?;
            let (ends, step) = rest.split_once(':').unwrap_or((rest, "1"));
            let (min, max) = ends.split_once("..")?;
            let number = |word: &str| word.trim().parse().ok();
            let range = SizeRange {
                min: number(min)?,
                max: number(max)?,
                multiple_of: number(step)?,
            };
            let is_valid = (0..=range.max).contains(&range.min) && range.multiple_of > 0;
            (is_valid && text::is_identifier(name.trim())).then(|| Self {
                name: name.trim().to_owned(),
                range,
            })
        };
        read()
            .ok_or_else(|| Error::input("write, say, n=1..4096, or n=8..4096:8 for multiples of 8"))
    }
}

/// One key of a `hone:` header: `grid=cdiv(n, 256)`.
#[derive(Clone, Debug)]
pub struct LaunchHint {
    pub(super) key: String,
    pub(super) value: String,
}

impl std::str::FromStr for LaunchHint {
    type Err = Error;

    fn from_str(given: &str) -> Result<Self> {
        let example =
            || Error::input("write, say, 'grid=cdiv(n, 256)' or 'flags=--use_fast_math -lcublas'");
        let (key, value) = given
            .split_once('=')
            .filter(|(_, value)| !value.trim().is_empty())
            .ok_or_else(example)?;
        Header::default().set(key.trim(), value)?;
        Ok(Self {
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
        })
    }
}

//! Arithmetic over named sizes and knobs, such as `cdiv(n, BLOCK)`.
//!
//! MiniJinja evaluates it. Kernel engineers write C, so C's operators are translated first, and
//! whatever is not arithmetic is refused: an expression cannot build a string or a list.

mod printing;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use minijinja::value::{Rest, Value};
use minijinja::{Environment, ErrorKind, Expression};
use serde::{Deserialize, Serialize};

pub use self::printing::Dialect;
use crate::{Error, Result, text};

/// The names that an expression may use, and their values.
pub type Scope = IndexMap<String, i64>;

const MAX_LENGTH: usize = 400;
const MAX_NESTING: usize = 16;
const FUNCTIONS: [&str; 7] = [
    "cdiv",
    "ceil_div",
    "round_up",
    "next_pow2",
    "min",
    "max",
    "sqrt",
];
const SYNTAX: &str = "use numbers, names, + - * / % **, comparisons, && || !, `A if TEST else B`, \
                      and cdiv, round_up, next_pow2, min, max, sqrt";

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let invalid = |why: &'static str| minijinja::Error::new(ErrorKind::InvalidOperation, why);
    let cdiv = move |a: i64, b: i64| match b {
        1.. => Ok((i128::from(a) + i128::from(b) - 1).div_euclid(b.into())),
        _ => Err(invalid("the divisor must be positive")),
    };
    let mut engine = Environment::empty();
    engine.add_function("cdiv", cdiv);
    engine.add_function("ceil_div", cdiv);
    engine.add_function("round_up", move |a: i64, b: i64| {
        cdiv(a, b).map(|steps| steps * i128::from(b))
    });
    engine.add_function("next_pow2", |a: u64| u128::from(a).next_power_of_two());
    engine.add_function("min", |first: i64, rest: Rest<i64>| {
        rest.iter().copied().fold(first, i64::min)
    });
    engine.add_function("max", |first: i64, rest: Rest<i64>| {
        rest.iter().copied().fold(first, i64::max)
    });
    engine.add_function("sqrt", f64::sqrt);
    engine
});

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expr {
    source: String,
    names: Vec<String>,
    /// With `/` as whole-number division, and as real division.
    compiled: Arc<[Expression<'static, 'static>; 2]>,
}

impl Expr {
    /// The sizes and knobs that this uses.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Evaluates with `/` rounding down, as it does on C's sizes.
    pub fn integer(&self, scope: &Scope) -> Result<i64> {
        let value = self.evaluate(&self.compiled[0], scope)?;
        i64::try_from(value.clone()).map_err(|_| {
            Error::input(format!(
                "`{self}` is {value}, not a whole number of 64 bits"
            ))
        })
    }

    /// Evaluates with `/` as real division.
    pub fn real(&self, scope: &Scope) -> Result<f64> {
        let value = f64::try_from(self.evaluate(&self.compiled[1], scope)?).ok();
        value
            .filter(|value| value.is_finite())
            .ok_or_else(|| Error::input(format!("`{self}` is not a finite number")))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool> {
        Ok(self.evaluate(&self.compiled[0], scope)?.is_true())
    }

    fn evaluate(&self, compiled: &Expression, scope: &Scope) -> Result<Value> {
        let mut values = std::collections::BTreeMap::new();
        for name in &self.names {
            let value = scope
                .get(name)
                .ok_or_else(|| text::unknown("name", name, scope.keys()))?;
            values.insert(name.clone(), *value);
        }
        compiled.eval(values).map_err(|error| {
            let why = error
                .detail()
                .map_or_else(|| error.kind().to_string(), str::to_owned);
            Error::input(format!("`{self}` cannot be worked out: {why}"))
        })
    }
}

impl FromStr for Expr {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self> {
        let source = source.trim();
        let refuse =
            |why: &str| Error::input(format!("`{}` {why}", text::clip(source, 60))).hint(SYNTAX);
        if source == "?" {
            return Err(Error::input("a `?` is still to be filled in")
                .hint("`hone init` could not know this; write a number or an expression"));
        }
        if source.len() > MAX_LENGTH || deepest_nesting(source) > MAX_NESTING {
            return Err(refuse(&format!(
                "is over {MAX_LENGTH} characters long or {MAX_NESTING} brackets deep"
            )));
        }
        let translated = in_words(source);
        let allowed =
            |letter: char| letter.is_ascii_alphanumeric() || " \t_.,()+-*/%<>=!".contains(letter);
        if let Some(letter) = translated.chars().find(|&letter| !allowed(letter)) {
            return Err(refuse(&format!(
                "holds `{letter}`, which is no part of an expression"
            )));
        }
        if has_tuple(&translated) {
            return Err(refuse("is a list where one value is needed"));
        }
        let compile = |text: String| {
            ENGINE
                .compile_expression_owned(text)
                .map_err(|_| refuse("is not an expression"))
        };
        let compiled = [
            compile(translated.replace('/', "//"))?,
            compile(translated)?,
        ];
        let mut names: Vec<String> = compiled[0]
            .undeclared_variables(false)
            .into_iter()
            .collect();
        names.retain(|name| !FUNCTIONS.contains(&name.as_str()));
        names.sort();
        Ok(Self {
            source: source.to_owned(),
            names,
            compiled: Arc::new(compiled),
        })
    }
}

/// With C's logical operators spelt as MiniJinja's.
fn in_words(source: &str) -> String {
    let words = source
        .replace("&&", " and ")
        .replace("||", " or ")
        .replace("//", "/");
    words
        .replace("!=", "\0")
        .replace('!', " not ")
        .replace('\0', "!=")
}

fn deepest_nesting(source: &str) -> usize {
    let depths = source.chars().scan(0usize, |depth, letter| {
        *depth = (*depth + usize::from(letter == '(')).saturating_sub(usize::from(letter == ')'));
        Some(*depth)
    });
    depths.max().unwrap_or(0)
}

/// Whether a comma stands anywhere but between a function's arguments. A tuple can be multiplied.
fn has_tuple(source: &str) -> bool {
    let mut in_call = Vec::new();
    source.char_indices().any(|(at, letter)| {
        match letter {
            '(' => in_call.push(
                FUNCTIONS
                    .iter()
                    .any(|name| source[..at].trim_end().ends_with(name)),
            ),
            ')' => drop(in_call.pop()),
            _ => {}
        }
        letter == ',' && in_call.last() != Some(&true)
    })
}

impl From<i64> for Expr {
    fn from(number: i64) -> Self {
        number
            .to_string()
            .parse()
            .expect("a number is an expression")
    }
}

impl TryFrom<String> for Expr {
    type Error = Error;

    fn try_from(source: String) -> Result<Self> {
        source.parse()
    }
}

impl From<Expr> for String {
    fn from(expr: Expr) -> Self {
        expr.source
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{self}`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope() -> Scope {
        Scope::from([("n".into(), 1000), ("BLOCK".into(), 256)])
    }

    fn integer(source: &str) -> Result<i64> {
        source.parse::<Expr>()?.integer(&scope())
    }

    #[test]
    fn c_and_python_spellings_agree() {
        for source in [
            "(n + BLOCK - 1) / BLOCK",
            "(n + BLOCK - 1) // BLOCK",
            "cdiv(n, BLOCK)",
            "4 if n != 3 else 5",
        ] {
            assert_eq!(integer(source), Ok(4), "{source}");
        }
        assert_eq!(
            integer("min(round_up(n, 64), next_pow2(n), 2 ** 11)"),
            Ok(1024)
        );
        let test: Expr = "BLOCK % 32 == 0 && !(n < 5 || n > 2000)".parse().unwrap();
        assert_eq!(test.holds(&scope()), Ok(true));
        assert_eq!(
            "1 / sqrt(BLOCK)".parse::<Expr>().unwrap().real(&scope()),
            Ok(0.0625)
        );
    }

    #[test]
    fn mistakes_are_errors() {
        for source in [
            "n / 0",
            "cdiv(n, 0)",
            "2 ** 200",
            "n +",
            "",
            "'a' * n",
            "(1, 2) * n",
            "n.x",
            "1.5",
            "cdiv",
        ] {
            assert!(integer(source).is_err(), "{source}");
        }
        assert_eq!(
            integer("BLOK").unwrap_err().hint.unwrap(),
            "did you mean `BLOCK`?"
        );
    }
}

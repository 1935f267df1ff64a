//! Arithmetic over named sizes and knobs, such as `cdiv(n, BLOCK)`.
//!
//! MiniJinja parses and evaluates it. Kernel engineers write C, so C's operators are translated
//! first. Anything but arithmetic is refused, so an expression cannot build a string or a list.

mod printing;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use minijinja::value::{Rest, Value};
use minijinja::{Environment, ErrorKind, Expression};
use serde::{Deserialize, Serialize};

pub use self::printing::Dialect;
use self::printing::{Arithmetic, Printer};
use crate::{Error, Result, text};

/// The names that an expression may use, and their values.
pub type Scope = IndexMap<String, i64>;

/// The name under which a launch's expressions see the number of SMs, or of a CPU's cores.
pub const SM_COUNT: &str = "SMS";

const MAX_LENGTH: usize = 400;
const MAX_NESTING: usize = 16;
const SYNTAX: &str = "use numbers, names, + - * / % **, comparisons, && || !, `A if TEST else B`, \
                      and cdiv, round_up, next_pow2, min, max, sqrt";

/// Its only globals are the functions that an expression may call.
static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::empty();
    engine.add_function("cdiv", cdiv);
    engine.add_function("ceil_div", cdiv);
    engine.add_function("round_up", |a: i64, b: i64| {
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

fn cdiv(a: i64, b: i64) -> Result<i128, minijinja::Error> {
    if b < 1 {
        let why = "the divisor must be positive";
        return Err(minijinja::Error::new(ErrorKind::InvalidOperation, why));
    }
    Ok((i128::from(a) + i128::from(b) - 1).div_euclid(b.into()))
}

fn function_names() -> impl Iterator<Item = &'static str> {
    ENGINE.globals().map(|(name, _)| name)
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expr {
    source: String,
    names: Vec<String>,
    /// Here `/` rounds down.
    as_integer: Arc<Expression<'static, 'static>>,
    as_real: Arc<Expression<'static, 'static>>,
}

impl Expr {
    /// The sizes and knobs that it uses.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Evaluates it with `/` rounding down, as it does on sizes in C.
    pub fn integer(&self, scope: &Scope) -> Result<i64> {
        let value = self.evaluate(&self.as_integer, scope)?;
        i64::try_from(value.clone()).map_err(|_| {
            Error::input(format!(
                "`{self}` is {value}, not a whole number of 64 bits"
            ))
        })
    }

    /// Evaluates it with `/` as real division.
    pub fn real(&self, scope: &Scope) -> Result<f64> {
        match f64::try_from(self.evaluate(&self.as_real, scope)?) {
            Ok(value) if value.is_finite() => Ok(value),
            _ => Err(Error::input(format!("`{self}` is not a finite number"))),
        }
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool> {
        Ok(self.evaluate(&self.as_integer, scope)?.is_true())
    }

    /// Code that computes what [`Self::integer`] does. `rename` gives the code for each name.
    pub fn printed(
        &self,
        dialect: Dialect,
        rename: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        self.print(dialect, Arithmetic::Integer, rename)
    }

    /// Code that computes what [`Self::real`] does. In C it needs `<math.h>`.
    pub fn printed_real(
        &self,
        dialect: Dialect,
        rename: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        self.print(dialect, Arithmetic::Real, rename)
    }

    fn print(
        &self,
        dialect: Dialect,
        arithmetic: Arithmetic,
        rename: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        let mut names = BTreeMap::new();
        for name in &self.names {
            names.insert(name.as_str(), rename(name)?);
        }
        let printer = Printer {
            dialect,
            arithmetic,
            names,
        };
        printer.source(&in_jinja(&self.source)).ok_or_else(|| {
            Error::input(format!("`{self}` cannot be written in another language"))
                .hint("simplify it")
        })
    }

    fn evaluate(&self, compiled: &Expression, scope: &Scope) -> Result<Value> {
        let mut values = BTreeMap::new();
        for name in &self.names {
            let value = scope
                .get(name)
                .ok_or_else(|| text::unknown("name", name, scope.keys()))?;
            values.insert(name.clone(), *value);
        }
        compiled.eval(values).map_err(|error| {
            let kind = error.kind().to_string();
            let why = error.detail().unwrap_or(&kind);
            Error::input(format!("`{self}` cannot be worked out: {why}"))
        })
    }
}

impl FromStr for Expr {
    type Err = Error;

    fn from_str(source: &str) -> Result<Self> {
        let source = source.trim();
        let invalid =
            |why: &str| Error::input(format!("`{}` {why}", text::clip(source, 60))).hint(SYNTAX);
        if source == "?" {
            return Err(Error::input("a `?` is still to be filled in")
                .hint("`hone init` could not know this; write a number or an expression"));
        }
        if source.len() > MAX_LENGTH || nesting(source) > MAX_NESTING {
            return Err(invalid(&format!(
                "is over {MAX_LENGTH} characters long or {MAX_NESTING} brackets deep"
            )));
        }
        let translated = in_jinja(source);
        let is_allowed =
            |letter: char| letter.is_ascii_alphanumeric() || " \t_.,()+-*/%<>=!".contains(letter);
        if let Some(letter) = translated.chars().find(|&letter| !is_allowed(letter)) {
            return Err(invalid(&format!(
                "holds `{letter}`, which is no part of an expression"
            )));
        }
        if has_tuple(&translated) {
            return Err(invalid("is a list where one value is needed"));
        }
        let compile = |text: String| match ENGINE.compile_expression_owned(text) {
            Ok(compiled) => Ok(Arc::new(compiled)),
            Err(_) => Err(invalid("is not an expression")),
        };
        let as_integer = compile(translated.replace('/', "//"))?;
        let as_real = compile(translated)?;
        let mut names = Vec::from_iter(as_integer.undeclared_variables(false));
        names.retain(|name| function_names().all(|function| function != name));
        names.sort();
        Ok(Self {
            source: source.to_owned(),
            names,
            as_integer,
            as_real,
        })
    }
}

/// `source` with MiniJinja's words for C's logical operators, and `/` for either kind of division.
fn in_jinja(source: &str) -> String {
    source
        .replace("&&", " and ")
        .replace("||", " or ")
        .replace("//", "/")
        .replace('!', " not ")
        .replace(" not =", "!=")
}

/// How deeply its brackets nest.
fn nesting(source: &str) -> usize {
    let mut depth = 0usize;
    let mut deepest = 0;
    for letter in source.chars() {
        match letter {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Whether there is a comma anywhere but between a function's arguments. It would make a tuple, and
/// multiplying a tuple can take any amount of memory.
fn has_tuple(source: &str) -> bool {
    // For each open bracket, whether it is a call's.
    let mut is_call = Vec::new();
    for (at, letter) in source.char_indices() {
        match letter {
            '(' => {
                let before = source[..at].trim_end();
                is_call.push(function_names().any(|name| before.ends_with(name)));
            }
            ')' => _ = is_call.pop(),
            ',' if is_call.last() != Some(&true) => return true,
            _ => {}
        }
    }
    false
}

impl From<i64> for Expr {
    fn from(number: i64) -> Self {
        let source = number.to_string();
        source.parse().expect("a number is an expression")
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

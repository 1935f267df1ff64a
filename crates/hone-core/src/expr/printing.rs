//! An expression in C or in Python, for code that must work it out where there is no `hone`.

use super::{Expr, in_words};
use crate::{Error, Result};

/// C needs the functions `hone_NAME` for ours, and `hone_div`, `hone_mod` and `hone_pow`. Python
/// needs ours by their own names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    C,
    Python,
}

/// From the loosest to the tightest. `not` stands between the second and the third.
const LEVELS: [&[&str]; 6] = [
    &["or"],
    &["and"],
    &["==", "!=", "<=", ">=", "<", ">"],
    &["+", "-"],
    &["*", "/", "%"],
    &["**"],
];

struct Printer<'a> {
    rest: &'a str,
    dialect: Dialect,
    is_real: bool,
    name: &'a dyn Fn(&str) -> Result<String>,
}

impl Expr {
    /// As a whole number. `name` gives what is to stand for each of its names.
    pub fn printed(
        &self,
        dialect: Dialect,
        name: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        self.print(dialect, false, name)
    }

    /// Likewise as a real number, so that `/` does not round. C needs `<math.h>` too.
    pub fn printed_real(
        &self,
        dialect: Dialect,
        name: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        self.print(dialect, true, name)
    }

    fn print(
        &self,
        dialect: Dialect,
        is_real: bool,
        name: &dyn Fn(&str) -> Result<String>,
    ) -> Result<String> {
        // First, so that a name's own error is the one that is told.
        self.names()
            .iter()
            .try_for_each(|used| name(used).map(drop))?;
        let source = in_words(&self.source);
        let mut printer = Printer {
            rest: &source,
            dialect,
            is_real,
            name,
        };
        let printed = printer.choice().filter(|_| printer.rest.trim().is_empty());
        printed.ok_or_else(|| {
            Error::input(format!("`{self}` cannot be written in another language"))
                .hint("simplify it")
        })
    }
}

impl<'a> Printer<'a> {
    fn peek(&self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_number = rest.starts_with(|letter: char| letter.is_ascii_digit());
        let ends_word = |(at, letter): &(usize, char)| {
            let signs_exponent =
                is_number && "+-".contains(*letter) && rest[..*at].ends_with(['e', 'E']);
            !letter.is_ascii_alphanumeric() && !"_.".contains(*letter) && !signs_exponent
        };
        let word = rest
            .char_indices()
            .find(ends_word)
            .map_or(rest.len(), |(at, _)| at);
        let sign = if ["**", "==", "!=", "<=", ">="]
            .iter()
            .any(|sign| rest.starts_with(sign))
        {
            2
        } else {
            rest.len().min(1)
        };
        &rest[..if word > 0 { word } else { sign }]
    }

    fn take(&mut self, among: &[&str]) -> Option<&'a str> {
        let token = Some(self.peek()).filter(|token| among.contains(token))?;
        self.rest = &self.rest.trim_start()[token.len()..];
        Some(token)
    }

    fn choice(&mut self) -> Option<String> {
        let yes = self.level(0)?;
        if self.take(&["if"]).is_none() {
            return Some(yes);
        }
        let (test, _, no) = (self.level(0)?, self.take(&["else"])?, self.choice()?);
        Some(if self.dialect == Dialect::C {
            format!("({test} ? {yes} : {no})")
        } else {
            format!("({yes} if {test} else {no})")
        })
    }

    fn level(&mut self, level: usize) -> Option<String> {
        if level == 2 && self.take(&["not"]).is_some() {
            return Some(format!(
                "({}{})",
                if self.dialect == Dialect::C {
                    "!"
                } else {
                    "not "
                },
                self.level(level)?
            ));
        }
        let Some(signs) = LEVELS.get(level) else {
            return self.operand();
        };
        let (mut left, mut count) = (self.level(level + 1)?, 0);
        while let Some(sign) = self.take(signs) {
            // `a < b < c` means one thing in C, and another in Python.
            count += 1;
            let right = self.level(level + 1).filter(|_| level != 2 || count == 1)?;
            left = match (self.dialect, sign) {
                (Dialect::C, "/") if self.is_real => format!("((double){left} / {right})"),
                (Dialect::C, "%") if self.is_real => format!("fmod({left}, {right})"),
                (Dialect::C, "**") if self.is_real => format!("pow({left}, {right})"),
                (Dialect::C, "/") => format!("hone_div({left}, {right})"),
                (Dialect::C, "%") => format!("hone_mod({left}, {right})"),
                (Dialect::C, "**") => format!("hone_pow({left}, {right})"),
                (Dialect::C, "and") => format!("({left} && {right})"),
                (Dialect::C, "or") => format!("({left} || {right})"),
                (Dialect::Python, "/") if !self.is_real => format!("({left} // {right})"),
                _ => format!("({left} {sign} {right})"),
            };
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<String> {
        let token = self.take(&[self.peek()])?;
        match token {
            "-" => Some(format!("(-{})", self.operand()?)),
            "(" => self.choice().filter(|_| self.take(&[")"]).is_some()),
            _ if token.starts_with(|letter: char| letter.is_ascii_digit()) => {
                let suffix = if self.dialect == Dialect::C
                    && token.bytes().all(|digit| digit.is_ascii_digit())
                {
                    "L"
                } else {
                    ""
                };
                Some(format!("{token}{suffix}"))
            }
            "true" | "True" => Some("1".into()),
            "false" | "False" => Some("0".into()),
            _ if !crate::text::is_identifier(token) => None,
            _ if self.take(&["("]).is_none() => (self.name)(token).ok(),
            _ => {
                let mut arguments = vec![self.choice()?];
                while self.take(&[",", ")"])? == "," {
                    arguments.push(self.choice()?);
                }
                let function = format!(
                    "{}{}",
                    if self.dialect == Dialect::C {
                        "hone_"
                    } else {
                        ""
                    },
                    token.replace("ceil_div", "cdiv")
                );
                match token {
                    "sqrt" if self.is_real => Some(format!("sqrt({})", arguments.join(", "))),
                    "min" | "max" => arguments
                        .into_iter()
                        .reduce(|a, b| format!("{function}({a}, {b})")),
                    _ => Some(format!("{function}({})", arguments.join(", "))),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precedence_is_spelt_out() {
        let printed = |source: &str, dialect| {
            source
                .parse::<Expr>()
                .unwrap()
                .printed(dialect, &|name| Ok(name.to_uppercase()))
        };
        let source = "a + b * 2 / c if !a == 1 || b >= -2 && c else min(a, 2 ** b, ceil_div(c, 3))";
        assert_eq!(
            printed(source, Dialect::C).unwrap(),
            "(((!(A == 1L)) || ((B >= (-2L)) && C)) ? (A + hone_div((B * 2L), C)) : \
             hone_min(hone_min(A, hone_pow(2L, B)), hone_cdiv(C, 3L)))"
        );
        assert_eq!(
            printed("(a - b - 1) // 2", Dialect::Python).unwrap(),
            "(((A - B) - 1) // 2)"
        );
        assert_eq!(
            printed("true and not False", Dialect::C).unwrap(),
            "(1 && (!0))"
        );
        assert!(printed("a if b", Dialect::C).is_err());
    }

    #[test]
    fn a_real_number_keeps_its_fractions() {
        let expr: Expr = "1e-6 * e-1 / sqrt(n)".parse().unwrap();
        let printed = |dialect| expr.printed_real(dialect, &|name| Ok(name.into())).unwrap();
        assert_eq!(printed(Dialect::C), "((1e-6 * e) - ((double)1L / sqrt(n)))");
        assert_eq!(printed(Dialect::Python), "((1e-6 * e) - (1 / sqrt(n)))");
    }
}

//! Prints an expression as C or Python, for exported code that must evaluate it without `hone`.
//!
//! It walks MiniJinja's own syntax tree and brackets every operation, so the code has the very
//! precedence that `hone` evaluated.

use std::collections::BTreeMap;

use minijinja::machinery::{self, ast};
use minijinja::value::{Value, ValueKind};

/// C code must define `hone_cdiv` and so on for an expression's functions, and also `hone_div`,
/// `hone_mod` and `hone_pow`. Python code must define the functions under their own names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    C,
    Python,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    /// `/` rounds down.
    Integer,
    Real,
}

/// Each method returns None for what the dialect cannot express.
pub(super) struct Printer<'a> {
    pub dialect: Dialect,
    pub arithmetic: Arithmetic,
    /// The code for each name.
    pub names: BTreeMap<&'a str, String>,
}

impl Printer<'_> {
    /// `source` is in MiniJinja's syntax.
    pub fn source(&self, source: &str) -> Option<String> {
        self.expr(&machinery::parse_expr(source).ok()?)
    }

    fn expr(&self, expr: &ast::Expr) -> Option<String> {
        match expr {
            ast::Expr::Var(variable) => self.names.get(variable.id).cloned(),
            ast::Expr::Const(constant) => self.constant(&constant.value),
            ast::Expr::UnaryOp(operation) => self.unary(operation),
            ast::Expr::BinOp(operation) => self.binary(operation),
            ast::Expr::IfExpr(conditional) => self.conditional(conditional),
            ast::Expr::Call(call) => self.call(call),
            // A chain such as `a < b < c` is among these. C and Python read it differently.
            _ => None,
        }
    }

    fn constant(&self, value: &Value) -> Option<String> {
        match value.kind() {
            ValueKind::Bool => Some(u8::from(value.is_true()).to_string()),
            ValueKind::Number if !value.is_integer() => {
                Some(format!("{:?}", f64::try_from(value.clone()).ok()?))
            }
            ValueKind::Number if self.dialect == Dialect::C => Some(format!("{value}L")),
            ValueKind::Number => Some(value.to_string()),
            _ => None,
        }
    }

    fn unary(&self, operation: &ast::UnaryOp) -> Option<String> {
        let operator = match (&operation.op, self.dialect) {
            (ast::UnaryOpKind::Neg, _) => "-",
            (ast::UnaryOpKind::Not, Dialect::C) => "!",
            (ast::UnaryOpKind::Not, Dialect::Python) => "not ",
        };
        Some(format!("({operator}{})", self.expr(&operation.expr)?))
    }

    fn binary(&self, operation: &ast::BinOp) -> Option<String> {
        use Arithmetic::{Integer, Real};
        use Dialect::{C, Python};
        use ast::BinOpKind as Op;

        let left = self.expr(&operation.left)?;
        let right = self.expr(&operation.right)?;
        let infix = |operator| format!("({left} {operator} {right})");
        let call = |function| format!("{function}({left}, {right})");
        Some(match (&operation.op, self.dialect, self.arithmetic) {
            (Op::Div, C, Integer) => call("hone_div"),
            (Op::Div, C, Real) => format!("((double){left} / {right})"),
            (Op::Div, Python, Integer) => infix("//"),
            (Op::Div, Python, Real) => infix("/"),
            (Op::Rem, C, Integer) => call("hone_mod"),
            (Op::Rem, C, Real) => call("fmod"),
            (Op::Rem, Python, _) => infix("%"),
            (Op::Pow, C, Integer) => call("hone_pow"),
            (Op::Pow, C, Real) => call("pow"),
            (Op::Pow, Python, _) => infix("**"),
            (Op::ScAnd, C, _) => infix("&&"),
            (Op::ScAnd, Python, _) => infix("and"),
            (Op::ScOr, C, _) => infix("||"),
            (Op::ScOr, Python, _) => infix("or"),
            (Op::Add, ..) => infix("+"),
            (Op::Sub, ..) => infix("-"),
            (Op::Mul, ..) => infix("*"),
            (Op::Eq, ..) => infix("=="),
            (Op::Ne, ..) => infix("!="),
            (Op::Lt, ..) => infix("<"),
            (Op::Lte, ..) => infix("<="),
            (Op::Gt, ..) => infix(">"),
            (Op::Gte, ..) => infix(">="),
            (Op::FloorDiv | Op::Concat | Op::In, ..) => return None,
        })
    }

    fn conditional(&self, conditional: &ast::IfExpr) -> Option<String> {
        let test = self.expr(&conditional.test_expr)?;
        let if_true = self.expr(&conditional.true_expr)?;
        let if_false = self.expr(conditional.false_expr.as_ref()?)?;
        Some(match self.dialect {
            Dialect::C => format!("({test} ? {if_true} : {if_false})"),
            Dialect::Python => format!("({if_true} if {test} else {if_false})"),
        })
    }

    fn call(&self, call: &ast::Call) -> Option<String> {
        let ast::Expr::Var(callee) = &call.expr else {
            return None;
        };
        let name = callee.id.replace("ceil_div", "cdiv");
        let function = match (self.dialect, self.arithmetic, name.as_str()) {
            (Dialect::Python, ..) | (_, Arithmetic::Real, "sqrt") => name.clone(),
            (Dialect::C, ..) => format!("hone_{name}"),
        };
        let argument = |argument: &ast::CallArg| match argument {
            ast::CallArg::Pos(value) => self.expr(value),
            _ => None,
        };
        let arguments: Vec<String> = call.args.iter().map(argument).collect::<Option<_>>()?;
        if matches!(name.as_str(), "min" | "max") {
            // In C they take two arguments.
            let pair = |a, b| format!("{function}({a}, {b})");
            return arguments.into_iter().reduce(pair);
        }
        Some(format!("{function}({})", arguments.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Expr;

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
        assert!(printed("a < b < c", Dialect::C).is_err());
    }

    #[test]
    fn a_real_number_keeps_its_fractions() {
        let expr: Expr = "1e-6 * e-1 / sqrt(n)".parse().unwrap();
        let printed = |dialect| expr.printed_real(dialect, &|name| Ok(name.into())).unwrap();
        assert_eq!(printed(Dialect::C), "((1e-6 * e) - ((double)1L / sqrt(n)))");
        assert_eq!(printed(Dialect::Python), "((1e-6 * e) - (1 / sqrt(n)))");
    }
}

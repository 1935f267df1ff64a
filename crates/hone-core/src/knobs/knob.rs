//! One knob: its declaration, and the constants in C or Python that stand for it.

use std::ops::Range;

use crate::expr::SM_COUNT;
use crate::{Error, Result, directives, text};

#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    pub name: String,
    pub value: i64,
    /// In ascending order. They include `value`.
    pub choices: Vec<i64>,
    /// The index of the line that declares it. None if that is in another file.
    pub(super) line: Option<usize>,
}

impl Knob {
    /// Reads `NAME = VALUE in A, B, C`. Without a `VALUE`, the first choice is the value.
    pub(super) fn parse(declaration: &str, line: usize) -> Result<Self> {
        let (name, rest) = declaration
            .split_once('=')
            .or_else(|| declaration.split_once(" in "))
            .ok_or_else(|| malformed("a knob needs a name and choices".into()))?;
        let name = name.trim();
        if !text::is_identifier(name) || name == SM_COUNT {
            let name = text::clip(name, 40);
            return Err(malformed(format!("`{name}` cannot name a knob")));
        }
        let (value, list) = match rest.split_once(" in ") {
            Some((value, list)) => (Some(value), list),
            None => (None, rest),
        };
        let items = directives::list_items(list).into_iter();
        let mut choices = items.map(number).collect::<Result<Vec<i64>>>()?;
        let value = match (value, choices.first()) {
            (Some(value), _) => number(value)?,
            (None, Some(first)) => *first,
            (None, None) => return Err(malformed(format!("the knob `{name}` has no choices"))),
        };
        choices.push(value);
        choices.sort_unstable();
        choices.dedup();
        Ok(Self {
            name: name.to_owned(),
            value,
            choices,
            line: Some(line),
        })
    }

    /// `line`, which declares this knob, with `value` as its value.
    pub(super) fn redeclared(&self, line: &str, value: i64) -> String {
        let start = line.find("hone:").map_or(0, |at| at + "hone:".len());
        let end = match line.trim_end().strip_suffix("*/") {
            Some(comment) => comment.trim_end().len(),
            None => line.len(),
        };
        let choices = text::join(&self.choices, ", ");
        let declaration = format!(" knob {} = {value} in {choices}", self.name);
        let directives = line[start..end].split(';').map(|directive| {
            if directive.trim().starts_with("knob") {
                &declaration
            } else {
                directive
            }
        });
        let directives = text::join(directives, ";");
        format!("{}{directives}{}", &line[..start], &line[end..])
    }

    /// Whether C `source` defines it as a macro or a typed constant.
    pub fn is_constant_in(&self, source: &str) -> bool {
        source.lines().any(|line| self.c_value_in(line).is_some())
    }

    /// Whether C `source` defines it as a typed constant, which a macro of that name would break.
    pub fn is_typed_constant_in(&self, source: &str) -> bool {
        let mut code = source.lines().filter(|it| !it.trim().starts_with('#'));
        code.any(|line| self.c_value_in(line).is_some())
    }

    /// Where the value is, if `line` is `#define NAME 64` or `constexpr int NAME = 64;`.
    pub(super) fn c_value_in(&self, line: &str) -> Option<Range<usize>> {
        if !line.contains(&self.name) {
            return None;
        }
        let code = line.split("//").next()?.split("/*").next()?.trim_end();
        let statement = code.trim_end_matches(';').trim_end();
        let before = statement.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let words: Vec<&str> = text::names_in(before).collect();
        let is_macro = code.trim_start().starts_with('#') && words == ["define", &self.name];
        let is_constant = before.trim_end().ends_with('=')
            && before.matches('=').count() == 1
            && words.last() == Some(&self.name.as_str())
            && (words.contains(&"const") || words.contains(&"constexpr"));
        let has_value = before.len() < statement.len() && before.ends_with([' ', '\t', '=']);
        (has_value && (is_macro || is_constant)).then_some(before.len()..statement.len())
    }

    /// Whether Python `source` assigns anything to it at the top level.
    pub(super) fn is_assigned_in(&self, source: &str) -> bool {
        source.lines().any(|line| self.assigned(line).is_some())
    }

    /// Whether Python `source` has a plain `NAME = 64`, which lets the file run without `hone`.
    pub fn has_default_in(&self, source: &str) -> bool {
        source.lines().any(|line| self.is_default(line))
    }

    pub(super) fn is_default(&self, line: &str) -> bool {
        let value = self.assigned(line).and_then(|it| it.split('#').next());
        value.is_some_and(|value| value.trim().parse::<i64>().is_ok())
    }

    /// What follows `NAME =` at the start of `line`.
    fn assigned<'a>(&self, line: &'a str) -> Option<&'a str> {
        line.strip_prefix(&self.name)?
            .trim_start()
            .strip_prefix('=')
    }

    /// The Python statement that gives it its value.
    pub fn assignment(&self) -> String {
        format!("{} = {}", self.name, self.value)
    }
}

fn number(word: &str) -> Result<i64> {
    match word.trim() {
        "true" => Ok(1),
        "false" => Ok(0),
        word => word
            .parse()
            .map_err(|_| malformed(format!("`{}` is not a whole number", text::clip(word, 40)))),
    }
}

fn malformed(message: String) -> Error {
    Error::input(message).hint("write, say, `hone: knob TILE = 32 in 16, 32, 64`")
}

//! A TOML document whose every value knows its line, so that each mistake can name it.

use std::str::FromStr;

use hone_core::{Error, Expr, Result, text};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Document<'a> {
    file: String,
    text: &'a str,
    root: DeValue<'a>,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document<'a>,
    pub key: &'a str,
    /// The position of its key in the text, or for an item of a list, its own.
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(file: String, text: &'a str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| syntax_error(&error, &file, text))?;
        let root = DeValue::Table(table.into_inner());
        Ok(Self { file, text, root })
    }

    pub fn root(&'a self) -> Node<'a> {
        Node {
            document: self,
            key: "the task",
            offset: 0,
            value: &self.root,
        }
    }
}

fn syntax_error(error: &toml::de::Error, file: &str, text: &str) -> Error {
    let number = text::line_at(text, error.span().map_or(0, |span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default().trim();
    let error = Error::input(text::first_line(error.message())).at(format!("{file}:{number}"));
    if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
        return error.hint("the line holds curly quotes or a no-break space; retype them");
    }
    let line = text::clip(line, 80);
    error.hint(format!(
        "the line reads `{line}`; in TOML, text and expressions stand in quotes"
    ))
}

impl<'a> Node<'a> {
    /// Puts this node's file and line on an error.
    pub fn place(self, error: Error) -> Error {
        let Document { file, text, .. } = self.document;
        let error = error.at(format!("{file}:{}", text::line_at(text, self.offset)));
        match error.hint {
            Some(_) => error,
            None => error.hint("docs/reference/tasks.md describes every key"),
        }
    }

    pub fn placed<T>(self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.place(error))
    }

    pub fn mistake(self, message: impl std::fmt::Display, hint: impl std::fmt::Display) -> Error {
        self.place(Error::input(message).hint(hint))
    }

    fn mistyped(self, wanted: &str, example: &str) -> Error {
        self.mistake(
            format!("`{}` must be {wanted}", self.key),
            format!("write, say, `{} = {example}`", self.key),
        )
    }

    pub fn is_table(self) -> bool {
        matches!(self.value, DeValue::Table(_))
    }

    /// A table's entries, in the order in which they are written.
    pub fn entries(self) -> Result<Vec<Self>> {
        let DeValue::Table(table) = self.value else {
            return Err(self.mistyped("a table", "{ key = value }"));
        };
        let entry = |(key, value): (&'a Spanned<_>, &'a Spanned<DeValue>)| {
            let name: &'a std::borrow::Cow<str> = key.get_ref();
            Self {
                key: name,
                offset: key.span().start,
                value: value.get_ref(),
                ..self
            }
        };
        let mut entries: Vec<Self> = table.iter().map(entry).collect();
        entries.sort_by_key(|entry| entry.offset);
        Ok(entries)
    }

    /// A table's entries, all of whose keys must be among `known`.
    pub fn fields(self, known: &[&str]) -> Result<Fields<'a>> {
        let entries = self.entries()?;
        match entries.iter().find(|entry| !known.contains(&entry.key)) {
            Some(unknown) => Err(unknown.place(text::unknown("key", unknown.key, known))),
            None => Ok(Fields(entries)),
        }
    }

    /// A list's items. A lone value counts as a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.value {
            DeValue::Array(items) => items
                .iter()
                .map(|item| Self {
                    offset: item.span().start,
                    value: item.get_ref(),
                    ..self
                })
                .collect(),
            _ => vec![self],
        }
    }

    /// Reads each of a list's items.
    pub fn each<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.items().into_iter().map(read).collect()
    }

    pub fn as_text(self) -> Option<&'a str> {
        self.value.as_str().map(str::trim)
    }

    pub fn text(self) -> Result<&'a str> {
        self.as_text().ok_or_else(|| self.mistyped("text", "\"…\""))
    }

    pub fn string(self) -> Result<String> {
        self.text().map(str::to_owned)
    }

    pub fn parse<T: FromStr<Err = Error>>(self) -> Result<T> {
        self.placed(self.text()?.parse())
    }

    pub fn boolean(self) -> Result<bool> {
        self.value
            .as_bool()
            .ok_or_else(|| self.mistyped("true or false", "true"))
    }

    /// A number or a truth value, or an expression in quotes.
    pub fn expr(self) -> Result<Expr> {
        self.placed(self.spelling()?.parse())
    }

    /// A list of expressions, or one text with commas between them.
    pub fn exprs(self) -> Result<Vec<Expr>> {
        match self.as_text() {
            Some(list) => self.placed(hone_core::header::expressions(list)),
            None => self.each(Self::expr),
        }
    }

    pub fn spellings(self) -> Result<Vec<String>> {
        self.each(Self::spelling)
    }

    /// A plain value as it would be written in an expression.
    pub fn spelling(self) -> Result<String> {
        Ok(match self.value {
            DeValue::String(text) => text.to_string(),
            DeValue::Boolean(truth) => u8::from(*truth).to_string(),
            DeValue::Float(number) => number.as_str().to_owned(),
            DeValue::Integer(number) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => number.to_string(),
                    Err(_) => return Err(self.mistyped("a number of at most 64 bits", "4096")),
                }
            }
            _ => return Err(self.mistyped("a number or an expression", "\"2 * n\"")),
        })
    }
}

/// The entries of a table whose keys are known.
pub struct Fields<'a>(Vec<Node<'a>>);

impl<'a> Fields<'a> {
    pub fn get(&self, key: &str) -> Option<Node<'a>> {
        self.0.iter().rfind(|entry| entry.key == key).copied()
    }

    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Node<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// Reads each item of the list under `key`. A missing key gives an empty list.
    pub fn read_list<T>(
        &self,
        key: &str,
        read: impl FnMut(Node<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.read(key, |list| list.each(read))?.unwrap_or_default())
    }

    pub fn override_with(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

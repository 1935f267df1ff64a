//! A TOML document whose every value knows its line, so that each mistake can name it.

use hone_core::{Error, Expr, Result, text};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub struct Document<'a> {
    file: String,
    text: &'a str,
    root: Spanned<DeValue<'a>>,
}

#[derive(Clone, Copy)]
pub struct Node<'a> {
    document: &'a Document<'a>,
    pub key: &'a str,
    /// Where its key is, or for an item of a list, where it is itself.
    offset: usize,
    value: &'a DeValue<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(file: String, text: &'a str) -> Result<Self> {
        match DeTable::parse(text) {
            Ok(table) => Ok(Self {
                file,
                text,
                root: Spanned::new(0..0, DeValue::Table(table.into_inner())),
            }),
            Err(error) => {
                let line = text::line_at(text, error.span().map_or(0, |span| span.start));
                let source = text.lines().nth(line - 1).unwrap_or_default().trim();
                let hint = match source.contains(['“', '”', '‘', '’', '\u{a0}']) {
                    true => {
                        "the line holds curly quotes or a no-break space; retype them".to_owned()
                    }
                    false => format!(
                        "the line reads `{}`; in TOML, text and expressions stand in quotes",
                        text::clip(source, 80)
                    ),
                };
                Err(Error::input(text::first_line(error.message()))
                    .at(format!("{file}:{line}"))
                    .hint(hint))
            }
        }
    }

    pub fn root(&'a self) -> Node<'a> {
        Node {
            document: self,
            key: "the task",
            offset: 0,
            value: self.root.get_ref(),
        }
    }
}

impl<'a> Node<'a> {
    /// Puts this node's file and line on an error.
    pub fn place(self, error: Error) -> Error {
        let error = if error.hint.is_some() {
            error
        } else {
            error.hint("docs/tasks.md describes every key")
        };
        error.at(format!(
            "{}:{}",
            self.document.file,
            text::line_at(self.document.text, self.offset)
        ))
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

    /// In the order they are written.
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
            Some(stranger) => Err(stranger.place(text::unknown("key", stranger.key, known))),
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

    pub fn as_text(self) -> Option<&'a str> {
        self.value.as_str().map(str::trim)
    }

    pub fn text(self) -> Result<&'a str> {
        self.as_text().ok_or_else(|| self.mistyped("text", "\"…\""))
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
            None => self.items().into_iter().map(Self::expr).collect(),
        }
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

pub struct Fields<'a>(Vec<Node<'a>>);

impl<'a> Fields<'a> {
    /// Of fields that were merged, the last wins.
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

    #[must_use]
    pub fn merged(mut self, over: Self) -> Self {
        self.0.extend(over.0);
        self
    }
}

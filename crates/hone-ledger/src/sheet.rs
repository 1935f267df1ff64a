//! Rows as CSV that is safe to open in a spreadsheet.

use std::borrow::Cow;
use std::error::Error;
use std::io::Write;

use hone_core::{Context, Result};
use rayon::prelude::*;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::review::sql::{Cell, Rows};

const ROWS_PER_THREAD: usize = 1024;

/// A column for each field of the rows' JSON. An interval becomes two, and anything else that is
/// nested stays JSON.
pub fn of(rows: &[impl Serialize + Sync]) -> Result<String> {
    let parts = rows
        .par_chunks(ROWS_PER_THREAD)
        .enumerate()
        .map(|(place, rows)| lines(rows, place == 0));
    Ok(parts
        .collect::<Result<Vec<_>, _>>()
        .doing("writing CSV")?
        .concat())
}

/// Writes a query's columns as they are: one named `interval` is not split.
pub fn write_query(rows: &Rows, out: impl Write) -> std::io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    // The I/O error's kind tells a closed pipe from a full disk.
    let unwrapped = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => std::io::Error::other(format!("{other:?}")),
    };
    for (place, row) in rows.iter().enumerate() {
        if place == 0 {
            writer
                .write_record(
                    rows.names
                        .iter()
                        .map(|name| escape_formulas(name).into_owned()),
                )
                .map_err(unwrapped)?;
        }
        let field = |cell: &Cell| match cell {
            Cell::Text(text) => escape_formulas(text).into_owned(),
            other => other.text().into_owned(),
        };
        writer
            .write_record(row.iter().map(field))
            .map_err(unwrapped)?;
    }
    writer.flush()
}

fn lines(
    rows: &[impl Serialize],
    mut needs_header: bool,
) -> Result<String, Box<dyn Error + Send + Sync>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    let mut json = Vec::new();
    for row in rows {
        json.clear();
        serde_json::to_writer(&mut json, row)?;
        let cells =
            serde_json::Deserializer::from_str(str::from_utf8(&json)?).deserialize_map(Cells)?;
        if std::mem::take(&mut needs_header) {
            writer.write_record(
                cells
                    .iter()
                    .map(|(name, _)| escape_formulas(name).into_owned()),
            )?;
        }
        for (_, value) in cells {
            match value.get() {
                "null" => writer.write_field("")?,
                text if text.starts_with('"') => {
                    writer.write_field(&*escape_formulas(&serde_json::from_str::<Text>(text)?.0))?
                }
                other => writer.write_field(other)?,
            }
        }
        writer.write_record(None::<&[u8]>)?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// Reads a row's names and values without copying them.
struct Cells;

impl<'a> Visitor<'a> for Cells {
    type Value = Vec<(Cow<'a, str>, &'a RawValue)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a row with named fields")
    }

    fn visit_map<Fields: MapAccess<'a>>(
        self,
        mut fields: Fields,
    ) -> Result<Self::Value, Fields::Error> {
        let mut cells = Vec::with_capacity(32);
        while let Some((Text(name), value)) = fields.next_entry::<Text, &RawValue>()? {
            if name == "interval" {
                let [low, high] = serde_json::from_str(value.get()).unwrap_or([RawValue::NULL; 2]);
                cells.extend([("low".into(), low), ("high".into(), high)]);
            } else {
                cells.push((name, value));
            }
        }
        Ok(cells)
    }
}

/// A spreadsheet runs a cell that begins like a formula. In some countries a semicolon begins a
/// cell too.
fn escape_formulas(text: &str) -> Cow<'_, str> {
    let is_formula = |part: &str| {
        part.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '"')
            .starts_with(['=', '+', '-', '@'])
    };
    if !is_formula(text)
        && text
            .bytes()
            .all(|byte| matches!(byte, b' '..=b'~') && byte != b';')
    {
        return text.into();
    }
    let guarded = |part: &str| format!("{}{part}", if is_formula(part) { "'" } else { "" });
    let plain = text.replace(|letter: char| letter.is_control() && letter != '\n', " ");
    plain
        .split_inclusive([';', '\n'])
        .map(guarded)
        .collect::<String>()
        .into()
}

//! Writing results to standard output, and everything else to standard error.

use std::io::{BufWriter, ErrorKind, Stdout, Write};

use clap::error::ContextKind;
use comfy_table::{ContentArrangement, Table, presets};
use console::{StyledObject, Term, style};
use hone_agent::Deferral;
use hone_core::{Context, Error, Result, secrets, text};
use serde::Serialize;

use crate::options::Globals;

/// Prints `value` as JSON if that was asked for, and otherwise what `for_people` makes.
pub fn result(
    globals: &Globals,
    value: &impl Serialize,
    for_people: impl FnOnce() -> String,
) -> Result<()> {
    if !globals.json {
        return print(format!("{}\n", harmless(for_people().trim_end())).as_bytes());
    }
    let json = serde_json::to_string_pretty(value).doing("writing the result")?;
    print_json(&(json + "\n"))
}

pub fn print_json(json: &str) -> Result<()> {
    print(text::printable_json(json).as_bytes())
}

pub fn print(text: &[u8]) -> Result<()> {
    stream(|out| out.write_all(text))
}

pub fn stream(write: impl FnOnce(&mut BufWriter<Stdout>) -> std::io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, std::io::stdout());
    match write(&mut out).and_then(|()| out.flush()) {
        // Whoever was reading, `head` say, has what they wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.doing("writing the result"),
    }
}

pub fn aside(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", secrets::hidden(text));
}

pub fn warn(warning: &str) {
    aside(&format!("warning: {}", harmless(warning)));
}

/// A server's address, or a program's last words, may hold a key.
pub fn without_secrets(error: &Error) -> Error {
    Error {
        blame: error.blame,
        message: secrets::hidden(&error.message),
        hint: error.hint.as_deref().map(secrets::hidden),
    }
}

pub fn error(error: &Error, json: bool) {
    complain(style("error:").red(), error, json);
}

/// A deferred job is shown in the form of an error, under another label.
pub fn deferral(deferral: &Deferral, json: bool) {
    let shown = Error::input(&deferral.message).hint(deferral.hint);
    complain(style("waiting:").yellow(), &shown, json);
}

fn complain(label: StyledObject<&str>, error: &Error, json: bool) {
    let error = without_secrets(error);
    aside(&format!(
        "{} {}",
        label.for_stderr().bold(),
        harmless(&error.message)
    ));
    if let Some(hint) = &error.hint {
        aside(&format!(
            "{} {}",
            style("hint:").for_stderr().cyan().bold(),
            harmless(hint).replace('\n', "\n      ")
        ));
    }
    if json {
        let document = serde_json::json!({ "error": error.message, "hint": error.hint });
        let _ = print_json(&format!("{document:#}\n"));
    }
}

/// clap quotes a value that it refuses, which may be a key.
pub fn exit_with_usage(error: &clap::Error) -> ! {
    if !matches!(
        error.kind(),
        clap::error::ErrorKind::ValueValidation | clap::error::ErrorKind::UnknownArgument
    ) {
        error.exit();
    }
    let value = error.context().find_map(|(kind, value)| {
        let is_wanted = kind == ContextKind::InvalidValue
            || (kind == ContextKind::InvalidArg
                && error.kind() == clap::error::ErrorKind::UnknownArgument);
        is_wanted.then(|| value.to_string())
    });
    secrets::learn(&value.unwrap_or_default());
    aside(harmless(&error.to_string()).trim_end());
    std::process::exit(error.exit_code())
}

/// Kernels and models write some of what is shown, and must not be able to steer the terminal.
pub fn harmless(text: &str) -> String {
    text::printable(text)
}

/// Columns, wrapped to the terminal, or else to `COLUMNS`. An empty `header` is left out.
pub fn table<Row: IntoIterator<Item = String>>(
    header: &[&str],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table.add_rows(rows.into_iter().map(Vec::from_iter));
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 2)));
    let stated = || std::env::var("COLUMNS").ok()?.parse().ok();
    if let Some(columns) = Term::stdout()
        .size_checked()
        .map(|(_, columns)| columns)
        .or_else(stated)
    {
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(columns);
    }
    table.trim_fmt() + "\n"
}

/// Lines of a name and its value.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    fields
        .into_iter()
        .map(|(name, value)| format!("{name:<12}{}\n", value.replace('\n', "\n            ")))
        .collect()
}

pub fn notes(notes: &[String]) -> String {
    notes.iter().map(|note| format!("note: {note}\n")).collect()
}

/// A path as it would be typed: from here if it is below here, and quoted if a shell needs that.
pub fn typed(path: &std::path::Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    text::quoted(
        &path
            .strip_prefix(here)
            .unwrap_or(path)
            .display()
            .to_string(),
    )
}

//! Writing results to standard output, and everything else to standard error.

use std::io::{BufWriter, ErrorKind, Stdout, Write};

use clap::error::ContextKind;
use comfy_table::{ContentArrangement, Table, presets};
use console::{StyledObject, Term, style};
use hone_agent::Deferral;
use hone_core::{Context, Error, Result, secrets, text};
use serde::Serialize;

/// Prints a command's result: `value` if `json` is set, and otherwise the text of `for_people`.
pub fn result(
    json: bool,
    value: &impl Serialize,
    for_people: impl FnOnce() -> String,
) -> Result<()> {
    if json {
        let document = serde_json::to_string_pretty(value).doing("writing the result")?;
        return print_json(&(document + "\n"));
    }
    let text = sanitized(for_people().trim_end()) + "\n";
    print(text.as_bytes())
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
        // The reader, such as `head`, has all that it wanted.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.doing("writing the result"),
    }
}

/// Writes a line to standard error, with any secrets hidden.
pub fn eprint(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", secrets::hidden(text));
}

pub fn warn(warning: &str) {
    eprint(&format!("warning: {}", sanitized(warning)));
}

/// A server's address, or the output of a program that failed, may hold a key.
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
    let label = label.for_stderr().bold();
    eprint(&format!("{label} {}", sanitized(&error.message)));
    if let Some(hint) = &error.hint {
        let label = style("hint:").for_stderr().cyan().bold();
        let indented = sanitized(hint).replace('\n', "\n      ");
        eprint(&format!("{label} {indented}"));
    }
    if json {
        let document = serde_json::json!({ "error": error.message, "hint": error.hint });
        let _ = print_json(&format!("{document:#}\n"));
    }
}

/// Prints clap's error and exits. clap quotes the value that it refuses, which may be a key.
pub fn exit_with_usage(error: &clap::Error) -> ! {
    let quoted_kinds: &[ContextKind] = match error.kind() {
        clap::error::ErrorKind::ValueValidation => &[ContextKind::InvalidValue],
        clap::error::ErrorKind::UnknownArgument => {
            &[ContextKind::InvalidValue, ContextKind::InvalidArg]
        }
        _ => error.exit(),
    };
    if let Some((_, value)) = error
        .context()
        .find(|(kind, _)| quoted_kinds.contains(kind))
    {
        secrets::learn(&value.to_string());
    }
    eprint(sanitized(&error.to_string()).trim_end());
    std::process::exit(error.exit_code())
}

/// Removes control characters. Kernels and models write some of what is shown, and must not be
/// able to control the terminal.
pub fn sanitized(text: &str) -> String {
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
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    if let Some(columns) = terminal_width() {
        table
            .set_content_arrangement(ContentArrangement::Dynamic)
            .set_width(columns);
    }
    table.trim_fmt() + "\n"
}

fn terminal_width() -> Option<u16> {
    match Term::stdout().size_checked() {
        Some((_, columns)) => Some(columns),
        None => std::env::var("COLUMNS").ok()?.parse().ok(),
    }
}

/// One line for each name and its value.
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
pub fn shell_path(path: &std::path::Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let relative = path.strip_prefix(here).unwrap_or(path);
    text::quoted(&relative.display().to_string())
}

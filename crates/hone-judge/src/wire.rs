//! The judge server's end of a link: a line of JSON in on standard input, and one out.

use std::io::Write;

use hone_core::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::GREETING;

pub fn greet() -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{GREETING}")?)
}

/// Empty lines are heartbeats.
pub fn read<T: DeserializeOwned>() -> Result<Option<T>> {
    let line = std::io::stdin()
        .lines()
        .find(|line| !line.as_ref().is_ok_and(String::is_empty))
        .transpose()?;
    line.map(|line| serde_json::from_str(&line).doing("reading a job"))
        .transpose()
}

pub fn write(answer: &Result<impl Serialize>) -> Result<()> {
    let line = serde_json::to_string(answer).doing("writing an answer")?;
    Ok(writeln!(std::io::stdout(), "{line}")?)
}

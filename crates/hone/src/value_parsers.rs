//! Parsers for the values of flags.

use std::path::{Path, PathBuf};
use std::time::Duration;

/// A path is made absolute, so that a run can be resumed from another folder.
pub fn interpreter(text: &str) -> std::io::Result<PathBuf> {
    if text.contains('/') {
        std::path::absolute(text)
    } else {
        Ok(text.into())
    }
}

pub fn folder(text: &str) -> Result<PathBuf, String> {
    Path::new(text)
        .canonicalize()
        .ok()
        .filter(|path| path.is_dir())
        .ok_or_else(|| "it is not a folder".into())
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a time above zero, such as 90s, 20m or 8h".into())
}

/// Reads a percentage, with or without `%`, as a fraction.
pub fn percentage(text: &str) -> Result<f64, String> {
    let percent = non_negative(text.trim().trim_end_matches('%').trim())
        .ok_or("give a percentage, such as 1% or 0.5")?;
    Ok(percent / 100.0)
}

pub fn dollars(text: &str) -> Result<f64, String> {
    non_negative(text.trim().trim_start_matches('$'))
        .ok_or_else(|| "give an amount of dollars, such as 2.50".into())
}

fn non_negative(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

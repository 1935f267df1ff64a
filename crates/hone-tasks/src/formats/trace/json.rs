//! Parsing the JSON of both trace formats.

use hone_core::{Error, Result};
use serde::de::DeserializeOwned;

/// `location` is a file, perhaps with a line. `expected` is what it holds, as in "a workload".
pub fn parse<T: DeserializeOwned>(text: &str, location: &str, expected: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let hint = format!("it must be {expected} of FlashInfer Trace or SOL-ExecBench");
        Error::input(error).at(location).hint(hint)
    })
}

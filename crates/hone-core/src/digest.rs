//! Content addresses for tasks, candidates, builds and jobs.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    /// The first 128 bits of the BLAKE3 hash of `value` as JSON.
    pub fn of(value: &impl Serialize) -> Self {
        let mut hasher = blake3::Hasher::new();
        serde_json::to_writer(&mut hasher, value).expect("hashed values have string keys");
        Self::finish(&hasher)
    }

    pub fn of_file(file: impl std::io::Read) -> std::io::Result<Self> {
        Ok(Self::finish(blake3::Hasher::new().update_reader(file)?))
    }

    fn finish(hasher: &blake3::Hasher) -> Self {
        Self(hasher.finalize().to_hex()[..32].to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Digests are used as file names and may come from other machines, so each is validated.
impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if !text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err("a digest is hexadecimal");
        }
        Ok(Self(text))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

//! A bundle's file: the line `hone-bundle VERSION KIND DIGEST`, then one line of JSON. The digest
//! is that of the JSON.

use std::io::Read;
use std::path::Path;

use hone_core::{Context, Digest, Error, Result, text};
use hone_fs::files;
use serde::Serialize;
use serde::de::DeserializeOwned;
use strum::Display;

const MAGIC: &str = "hone-bundle";
const VERSION: u32 = 1;
/// Enough of the first line to tell what a file holds.
const HEADING_BYTES: usize = 64;
const MAX_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Display)]
#[strum(serialize_all = "snake_case")]
pub enum BundleKind {
    Jobs,
    Results,
}

pub fn write(path: &Path, kind: BundleKind, bundle: &impl Serialize) -> Result<()> {
    let heading = format!("{MAGIC} {VERSION} {kind} ");
    // A file that cannot be read is left for the write to report.
    let existing = first_bytes(path, heading.len()).unwrap_or_default();
    if !existing.is_empty() && existing != heading.as_bytes() {
        let why = format!("it holds something other than {kind}, which would be lost");
        return Err(Error::input(why)
            .at(path.display())
            .hint("name another file"));
    }
    let body = serde_json::to_string(bundle).doing("writing a bundle")?;
    if body.len() as u64 > MAX_BYTES {
        return Err(Error::input(format!(
            "the bundle would be over {}",
            text::size(MAX_BYTES)
        ))
        .hint("use a home for each task"));
    }
    files::write_whole(path, format!("{heading}{}\n{body}\n", Digest::of(&body)))
        .map_err(|error| Error::input(error).hint("name another file"))
}

/// Whether the file begins as a bundle of this kind does.
pub fn holds(path: &Path, kind: BundleKind) -> bool {
    let begins_so = |start: Vec<u8>| {
        let start = String::from_utf8_lossy(&start);
        let words = Vec::from_iter(start.trim_start_matches('\u{feff}').split_whitespace());
        matches!(words[..], [MAGIC, _, found, ..] if found == kind.to_string())
    };
    path.is_file() && first_bytes(path, HEADING_BYTES).is_ok_and(begins_so)
}

fn first_bytes(path: &Path, count: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(count as u64)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read<T: DeserializeOwned>(path: &Path, kind: BundleKind) -> Result<T> {
    let unreadable = |error| Error::input(error).hint("check the file's name");
    let file = fs_err::metadata(path).map_err(unreadable)?;
    if file.len() > MAX_BYTES || !file.is_file() {
        return Err(Error::input("it is no bundle")
            .at(path.display())
            .hint(format!(
                "a bundle is a file of up to {}",
                text::size(MAX_BYTES)
            )));
    }
    let content = text::decode(&fs_err::read(path).map_err(unreadable)?).unwrap_or_default();
    parse(&content, kind).map_err(|error| error.at(path.display()))
}

fn parse<T: DeserializeOwned>(content: &str, kind: BundleKind) -> Result<T> {
    let (heading, body) = content.trim().split_once('\n').unwrap_or((content, ""));
    let damaged = |why: &str| Error::input(format!("it is damaged: {why}")).hint("copy it again");
    let [MAGIC, version, found, digest] = Vec::from_iter(heading.split_whitespace().take(5))[..]
    else {
        return Err(Error::input("it is no bundle, or its start is damaged")
            .hint("if it is compressed, unpack it"));
    };
    match version.parse::<u32>() {
        Ok(version) if version > VERSION => {
            Err(Error::input("it was written by a newer hone").hint("upgrade hone"))
        }
        Ok(VERSION) if found != kind.to_string() => {
            Err(Error::input(format!("it holds {found}, and not {kind}"))
                .hint("`hone bundle run` takes jobs, and `hone bundle read` takes results"))
        }
        Ok(VERSION) if Digest::of(&body.trim()).as_str() == digest => {
            serde_json::from_str(body).map_err(|error| damaged(&error.to_string()))
        }
        _ => Err(damaged("it was cut short, or changed on its way")),
    }
}

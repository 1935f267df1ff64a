//! A bundle's file: the line `hone-bundle VERSION KIND DIGEST`, then one line of JSON, which that
//! digest is of.

use std::io::Read;
use std::path::Path;

use hone_core::{Context, Digest, Error, Result, files, text};
use serde::Serialize;
use serde::de::DeserializeOwned;
use strum::Display;

const MARK: &str = "hone-bundle";
const VERSION: u32 = 1;
const MAX_BYTES: u64 = 2 << 30;

#[derive(Clone, Copy, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Jobs,
    Results,
}

pub fn write(path: &Path, kind: Kind, bundle: &impl Serialize) -> Result<()> {
    let refuse = |why: &str| {
        Error::input(why)
            .at(path.display())
            .hint("name another file")
    };
    let heading = format!("{MARK} {VERSION} {kind} ");
    let mut start = Vec::new();
    let _ = std::fs::File::open(path)
        .and_then(|file| file.take(heading.len() as u64).read_to_end(&mut start));
    if !start.is_empty() && start != heading.as_bytes() {
        return Err(refuse(&format!(
            "it holds something other than {kind}, which would be lost"
        )));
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

pub fn read<T: DeserializeOwned>(path: &Path, kind: Kind) -> Result<T> {
    let unreadable = |error| Error::input(error).hint("check the file's name");
    let file = fs_err::metadata(path).map_err(unreadable)?;
    if file.len() > MAX_BYTES || !file.is_file() {
        return Err(Error::input("it is no bundle")
            .at(path.display())
            .hint(format!("one is a file of up to {}", text::size(MAX_BYTES))));
    }
    let content = text::decode(&fs_err::read(path).map_err(unreadable)?).unwrap_or_default();
    parse(&content, kind).map_err(|error| error.at(path.display()))
}

fn parse<T: DeserializeOwned>(content: &str, kind: Kind) -> Result<T> {
    let (heading, body) = content.trim().split_once('\n').unwrap_or((content, ""));
    let damaged = |why: &str| Error::input(format!("it is damaged: {why}")).hint("copy it again");
    let [MARK, version, found, digest] = Vec::from_iter(heading.split_whitespace().take(5))[..]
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

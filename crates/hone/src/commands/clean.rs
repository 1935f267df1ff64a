//! `hone clean`.

use std::path::Path;
use std::time::Duration;

use hone_core::{Error, Result, text};
use serde_json::{Value, json};

use super::Status;
use crate::options::Globals;
use crate::{output, value_parsers};

/// The cache's folders. Nothing else in it is touched, since `HONE_CACHE` may name a folder that
/// holds more.
const CACHES: [&str; 7] = [
    "builds", "bytecode", "jit", "indexes", "upstream", "tasks", "programs",
];

/// Free the caches: builds, bytecode, indexes, fetched code, and what other machines have sent.
/// Runs and synced knowledge stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone clean --older-than 30d")]
pub struct Args {
    /// Only what was written longer ago than this
    #[arg(long, value_parser = value_parsers::duration, value_name = "TIME")]
    older_than: Option<Duration>,
    /// Only say how much would go
    #[arg(long)]
    dry_run: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let cache = hone_fs::folders::cache()
        .ok_or_else(|| Error::input("there is no cache").hint("set HONE_CACHE"))?;
    let mut freed = Vec::new();
    for name in CACHES {
        freed.push((name, free(&cache.join(name), args)?));
    }
    let total: u64 = freed.iter().map(|(_, bytes)| bytes).sum();
    let document = json!({
        "cache": cache,
        "bytes": total,
        "dry_run": args.dry_run,
        "each": Value::from_iter(freed.clone()),
    });
    output::result(globals.json, &document, || {
        freed.retain(|(_, bytes)| *bytes > 0);
        let each = output::fields(freed.iter().map(|&(name, bytes)| (name, text::size(bytes))));
        let verb = if args.dry_run { "Would free" } else { "Freed" };
        format!("{each}{verb} {} in {}.", text::size(total), cache.display())
    })?;
    Ok(Status::Done)
}

/// Frees one of the cache's folders, and returns how many bytes went, or would have.
fn free(folder: &Path, args: &Args) -> Result<u64> {
    let Ok(entries) = std::fs::read_dir(folder) else {
        return Ok(0);
    };
    let mut bytes = 0;
    for entry in entries.flatten() {
        let path = entry.path();
        let is_too_new = args.older_than.is_some_and(|min| age(&path) <= min);
        if !is_ours(&path) || is_too_new {
            continue;
        }
        bytes += size(&path);
        if !args.dry_run {
            remove(&path)?;
        }
    }
    Ok(bytes)
}

fn remove(path: &Path) -> Result<()> {
    let removed = std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path));
    removed.map_err(|error| {
        Error::machine(error)
            .at(path.display())
            .hint("check its permissions")
    })
}

/// It is zero if it cannot be told.
fn age(path: &Path) -> Duration {
    let modified = path.symlink_metadata().and_then(|file| file.modified());
    let age = modified.ok().and_then(|time| time.elapsed().ok());
    age.unwrap_or_default()
}

/// Every entry that hone writes is named by a digest, or is a temporary file that was never finished.
fn is_ours(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    stem.starts_with(b".tmp") || (stem.len() == 32 && stem.iter().all(u8::is_ascii_hexdigit))
}

fn size(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    files
        .filter_map(|file| file.metadata().ok())
        .filter(|file| file.is_file())
        .map(|file| file.len())
        .sum()
}

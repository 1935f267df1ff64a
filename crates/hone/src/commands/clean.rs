use std::path::{Path, PathBuf};
use std::time::Duration;

use hone_core::{Error, Result, text};
use serde_json::json;

use super::Status;
use crate::options::{self, Globals};
use crate::output;

/// The cache's folders. Nothing else in it is touched, since `HONE_CACHE` may name a folder that
/// holds more.
const CACHES: [&str; 6] = [
    "builds", "bytecode", "indexes", "upstream", "tasks", "programs",
];

/// Free the caches: builds, bytecode, indexes, fetched code, and what other machines have sent.
/// Runs and synced knowledge stay
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone clean --older-than 30d")]
pub struct Args {
    /// Only what was written longer ago than this
    #[arg(long, value_parser = options::duration, value_name = "TIME")]
    older_than: Option<Duration>,
    /// Only say how much would go
    #[arg(long)]
    dry_run: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let cache = hone_core::folders::cache()
        .ok_or_else(|| Error::input("there is no cache").hint("set HONE_CACHE"))?;
    let is_old = |path: &PathBuf| {
        let age = path
            .symlink_metadata()
            .ok()
            .and_then(|it| it.modified().ok()?.elapsed().ok())
            .unwrap_or_default();
        args.older_than.is_none_or(|least| age > least)
    };
    let mut freed = Vec::new();
    for name in CACHES {
        let mut bytes = 0;
        for path in inside(&cache.join(name))
            .filter(|path| is_ours(path))
            .filter(is_old)
        {
            bytes += size(&path);
            if !args.dry_run {
                let removed =
                    std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
                removed.map_err(|error| {
                    Error::machine(error)
                        .at(path.display())
                        .hint("check its permissions")
                })?;
            }
        }
        freed.push((name, bytes));
    }
    let bytes: u64 = freed.iter().map(|(_, bytes)| bytes).sum();
    let document = json!({ "cache": cache, "bytes": bytes, "dry_run": args.dry_run, "each": serde_json::Value::from_iter(freed.clone()) });
    output::result(globals, &document, || {
        let each = output::fields(
            freed
                .iter()
                .filter(|(_, bytes)| *bytes > 0)
                .map(|(name, bytes)| (*name, text::size(*bytes))),
        );
        format!(
            "{each}{} {} in {}.",
            if args.dry_run { "Would free" } else { "Freed" },
            text::size(bytes),
            cache.display()
        )
    })?;
    Ok(Status::Done)
}

/// Each of ours is named by a digest, or is a temporary file that was never finished.
fn is_ours(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    stem.starts_with(b".tmp") || (stem.len() == 32 && stem.iter().all(u8::is_ascii_hexdigit))
}

fn inside(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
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

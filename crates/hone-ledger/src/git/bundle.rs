//! A run's repository as one file, as `git bundle create` writes it. libgit2 reads the pack in it,
//! but not its list of references.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use git2::build::CheckoutBuilder;
use hone_core::{Context, Error, Result};

use super::repository::{NOTES, PLAN, PROFILES, Repository};

const MAX_LINE_BYTES: u64 = 4096;

/// Unpacks `bundle` into the new repository `folder`. If that fails, no folder is left.
pub fn unpack(bundle: &Path, folder: &Path) -> Result<()> {
    let unfinished = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    let damaged = |error: Error| {
        Error::input(format!(
            "cannot unpack {}: {}",
            bundle.display(),
            error.message
        ))
        .hint("write it again, with `git -C candidates/RUN bundle create ../RUN.bundle --all`")
    };
    let repository = Repository::create(unfinished.path())?;
    let file = BufReader::new(fs_err::File::open(bundle)?);
    fill(repository.git(), file).map_err(damaged)?;
    match fs_err::rename(unfinished.path(), folder) {
        // Another reader was quicker.
        Err(_) if folder.is_dir() => Ok(()),
        renamed => Ok(renamed?),
    }
}

fn fill(git: &git2::Repository, mut bundle: impl BufRead) -> Result<()> {
    let references = references(&mut bundle)?;
    let objects = git.odb().doing("reading its objects")?;
    let mut pack = objects.packwriter().doing("reading its objects")?;
    std::io::copy(&mut bundle, &mut pack)?;
    pack.commit().doing("reading its objects")?;
    for (commit, name) in references {
        commit
            .parse()
            .and_then(|commit| git.reference(&name, commit, true, "unpacked"))
            .doing("reading its references")?;
    }
    git.checkout_head(Some(CheckoutBuilder::new().force()))
        .doing("checking out the best kernel")?;
    let Ok(notes) = git.revparse_single(NOTES) else {
        return Ok(());
    };
    // The notes lie beside the kernel's files, but stay out of the index.
    let mut beside = CheckoutBuilder::new();
    beside.force().update_index(false).path(PLAN).path(PROFILES);
    git.checkout_tree(&notes, Some(&mut beside))
        .doing("checking out the plan")
}

/// Reads the heading, up to the pack. Returns each reference's commit and name.
fn references(bundle: &mut impl BufRead) -> Result<Vec<(String, String)>> {
    let mut next_line = || {
        let mut line = Vec::new();
        bundle
            .by_ref()
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)?;
        Ok::<_, Error>(String::from_utf8_lossy(&line).trim_end().to_owned())
    };
    if !["# v2 git bundle", "# v3 git bundle"].contains(&next_line()?.as_str()) {
        return Err(Error::input("it is not a git bundle"));
    }
    let mut references = Vec::new();
    loop {
        let line = next_line()?;
        match line.split_once(' ') {
            _ if line.is_empty() => return Ok(references),
            _ if line.starts_with('-') => {
                return Err(Error::input("it lacks the start of its history"));
            }
            Some((commit, name)) if name.starts_with("refs/") => {
                references.push((commit.into(), name.into()))
            }
            _ => {}
        }
    }
}

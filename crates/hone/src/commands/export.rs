use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_agent::export::{self, Export};
use hone_core::{Error, Files, Result};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// Write a run's result as a package to install, and as a patch with a draft of its description
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hone export last -o fast-softmax\n  pip install ./fast-softmax"
)]
pub struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// A new or empty folder [default: the run's id]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    let ledger = home.ledger(&args.run)?;
    let (Export { files, module }, run) = (export::of(&home, &ledger)?, ledger.record()?.run);
    let folder = args.output.clone().unwrap_or_else(|| run.into());
    if folder
        .read_dir()
        .is_ok_and(|mut inside| inside.next().is_some())
    {
        return Err(Error::input("it is not empty")
            .at(folder.display())
            .hint("name a new folder with `-o`"));
    }
    write_all(&folder, &files)
        .map_err(|error| unwritten(&error, &folder, "name a new folder with `-o`"))?;
    let document = json!({
        "folder": folder.display().to_string(),
        "module": module.as_ref().ok(),
        "no_package": module.as_ref().err().map(|error| &error.message),
        "files": Vec::from_iter(files.keys()),
    });
    let inside = |file: &str| output::typed(&Path::new(".").join(&folder).join(file));
    let package = module.map_or_else(
        |error| format!("none, since {error}"),
        |module| format!("{module}: pip install {}", inside("")),
    );
    let fields = [
        ("package", package),
        ("read", inside("README.md")),
        ("patch", inside("change.patch")),
        ("draft", inside("PULL_REQUEST.md")),
    ];
    output::result(globals, &document, || output::fields(fields))?;
    Ok(Status::Done)
}

/// The files are moved into `folder` only once all are written, so that a failure leaves nothing
/// behind.
fn write_all(folder: &Path, files: &Files) -> std::io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let existing = folder
        .ancestors()
        .find(|outer| outer.exists())
        .unwrap_or(&folder);
    let staging = tempfile::Builder::new()
        .prefix(".hone-export")
        .tempdir_in(existing)?;
    let staged = staging
        .path()
        .join(folder.strip_prefix(existing).unwrap_or(Path::new("")));
    for (path, text) in files {
        let path = staged.join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(&staged))?;
        std::fs::write(path, text)?;
    }
    let names = staging
        .path()
        .read_dir()?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<std::io::Result<Vec<_>>>()?;
    for (moved, name) in names.iter().enumerate() {
        if let Err(error) = std::fs::rename(staging.path().join(name), existing.join(name)) {
            for name in &names[..moved] {
                std::fs::rename(existing.join(name), staging.path().join(name))?;
            }
            return Err(error);
        }
    }
    Ok(())
}

/// A path that cannot be used is the user's mistake, and `hint` says how to mend it. A full or
/// failing disk is not.
pub fn unwritten(error: &std::io::Error, path: &Path, hint: &str) -> Error {
    let message = format!("cannot write `{}`: {error}", path.display());
    match error.kind() {
        ErrorKind::AlreadyExists
        | ErrorKind::DirectoryNotEmpty
        | ErrorKind::InvalidFilename
        | ErrorKind::InvalidInput
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory
        | ErrorKind::NotFound
        | ErrorKind::PermissionDenied
        | ErrorKind::ReadOnlyFilesystem => Error::input(message).hint(hint),
        _ => Error::machine(message).hint(
            "nothing was written; free some space and try again, or name another disk with `-o`",
        ),
    }
}

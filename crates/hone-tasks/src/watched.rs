//! Running the user's script as they would, unconfined, with a watcher loaded into each Python that
//! it starts.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

use hone_core::{Context, Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::python;

/// The command that runs the user's script.
#[derive(Clone, Copy)]
pub struct UserScript<'a> {
    pub command: &'a [OsString],
    /// Turns torch.compile off, since no call can be seen inside a compiled graph.
    pub uncompiled: bool,
}

impl UserScript<'_> {
    /// `watcher` is a module of `hone_tasks` with a function `start`, which reads `settings`.
    pub(crate) fn run(self, watcher: &str, settings: &Value) -> Result<()> {
        let [program, args @ ..] = self.command else {
            return Err(
                Error::input("there is no script to run").hint("add `-- python your_script.py`")
            );
        };
        let scratch = hone_sandbox::scratch()?;
        let mut command = Command::new(program);
        if self.uncompiled {
            command.env("TORCHDYNAMO_DISABLE", "1");
        }
        let status = command
            .args(args)
            .env("PYTHONPATH", install(watcher, scratch.path())?)
            .env("HONE_RECORD", settings.to_string())
            // Standard output is for hone's own result.
            .stdout(std::io::stderr())
            .status()
            .map_err(|error| {
                Error::input(format!("cannot run `{}`: {error}", program.display()))
                    .hint("write `-- python your_script.py`")
            })?;
        if !status.success() {
            let message = format!("the script {}", hone_sandbox::describe_ending(status));
            return Err(Error::input(message).hint(
                "it must run to its end by itself, with the Python that follows `--`; with no \
                 GPU, Triton needs TRITON_INTERPRET=1",
            ));
        }
        Ok(())
    }
}

/// Writes the watcher into `folder`, and returns a PYTHONPATH with which Python starts it.
fn install(watcher: &str, folder: &Path) -> Result<OsString> {
    python::unpack(folder)?;
    let start = format!("import hone_tasks.{watcher}\n\nhone_tasks.{watcher}.start()\n");
    fs_err::write(folder.join("sitecustomize.py"), start)?;
    let mut search_path = vec![folder.to_owned()];
    if let Some(existing) = std::env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty()) {
        search_path.extend(std::env::split_paths(&existing));
    }
    std::env::join_paths(search_path).doing("making a search path")
}

/// Each process writes into `folder` what it saw, or why it could not record that.
pub(crate) fn records_in<T: DeserializeOwned>(folder: &Path) -> Result<Vec<Result<T, String>>> {
    let mut records = Vec::new();
    for entry in fs_err::read_dir(folder)? {
        let bytes = fs_err::read(entry?.path())?;
        records.push(serde_json::from_slice(&bytes).doing("reading a recording")?);
    }
    Ok(records)
}

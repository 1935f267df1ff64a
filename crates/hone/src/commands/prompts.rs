use std::io::Write;
use std::path::PathBuf;

use hone_agent::Prompts;
use hone_core::{Error, Result};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// Write the prompts' templates into a folder, to edit and give to `hone run --prompts`
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone prompts my-prompts/")]
pub struct Args {
    /// A file that is there already is left alone
    folder: PathBuf,
}

pub fn execute(Args { folder }: &Args, globals: &Globals) -> Result<Status> {
    let mut written = Vec::new();
    for (name, template) in Prompts::BUILT_IN
        .into_iter()
        .filter(|(name, _)| !folder.join(name).exists())
    {
        let file = std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::File::create_new(folder.join(name)));
        file.and_then(|mut file| file.write_all(template.as_bytes()))
            .map_err(|error| {
                Error::input(error)
                    .at(folder.display())
                    .hint("name a folder that can be written")
            })?;
        written.push(name);
    }
    output::result(
        globals,
        &json!({ "folder": folder, "written": written }),
        || match written.is_empty() {
            true => format!("{} holds them all already", folder.display()),
            false => format!(
                "wrote {} in {}; delete those that you do not change",
                written.join(", "),
                folder.display()
            ),
        },
    )?;
    Ok(Status::Done)
}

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
    for (name, template) in Prompts::BUILT_IN {
        let path = folder.join(name);
        if path.exists() {
            continue;
        }
        let file = std::fs::create_dir_all(folder).and_then(|()| std::fs::File::create_new(path));
        file.and_then(|mut file| file.write_all(template.as_bytes()))
            .map_err(|error| {
                Error::input(error)
                    .at(folder.display())
                    .hint("name a folder that can be written")
            })?;
        written.push(name);
    }
    let document = json!({ "folder": folder, "written": written });
    output::result(globals.json, &document, || {
        let folder = folder.display();
        if written.is_empty() {
            return format!("{folder} holds them all already");
        }
        let names = written.join(", ");
        format!("wrote {names} in {folder}; delete those that you do not change")
    })?;
    Ok(Status::Done)
}

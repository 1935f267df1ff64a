use std::path::{Path, PathBuf};

use hone_core::{Digest, Error, Result, text};
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

static SKILLS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../skills");
/// An installed skill ends with this and its digest, which shows whether the user has edited it.
const MARK: &str = "\n<!-- installed by hone: ";

/// Teach coding agents to use hone
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone skills install")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Put the skills where Claude Code, Codex, Gemini CLI and opencode look for them
    #[command(
        after_help = "Examples:\n  hone skills install\n  hone skills install --user --agent \
                      claude"
    )]
    Install {
        /// The project to install them for
        #[arg(default_value = ".")]
        project: PathBuf,
        /// Install them for all of your projects instead
        #[arg(long, conflicts_with = "project")]
        user: bool,
        /// Only for this agent; Gemini CLI and opencode look where codex does
        #[arg(long, value_parser = ["claude", "codex"])]
        agent: Option<String>,
        /// Write over a skill that you have changed
        #[arg(long)]
        force: bool,
    },
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let Action::Install {
        project,
        user,
        agent,
        force,
    } = &args.action;
    let root = if *user {
        std::env::home_dir()
            .ok_or_else(|| Error::input("HOME is not set").hint("name a folder instead"))?
    } else {
        project.clone()
    };
    let quoted = |path: &Path| hone_core::text::quoted(&path.display().to_string());
    let hone = format!(
        "{} --home {}",
        quoted(&hone_sandbox::own_program()?),
        quoted(globals.home()?.path())
    );
    let places = [("claude", ".claude/skills"), ("codex", ".agents/skills")];
    let mut files = Vec::new();
    for (name, place) in places {
        if agent.as_ref().is_some_and(|agent| agent != name) {
            continue;
        }
        for skill in SKILLS.dirs().flat_map(Dir::files) {
            let path = root.join(place).join(skill.path());
            let template = skill.contents_utf8().unwrap_or_default();
            let text = template.replace("{{hone}}", &hone);
            if !force && std::fs::read(&path).is_ok_and(|there| !is_as_installed(&there)) {
                return Err(
                    Error::input(format!("`{}` is not as hone left it", path.display()))
                        .hint("`--force` writes over it"),
                );
            }
            let marked = format!("{text}{MARK}{} -->\n", Digest::of(&text).as_str());
            files.push((path, marked));
        }
    }
    for (path, text) in &files {
        let written = std::fs::create_dir_all(path.parent().unwrap_or(&root))
            .and_then(|()| std::fs::write(path, text));
        written.map_err(|error| {
            Error::input(error)
                .at(path.display())
                .hint("name a project that can be written")
        })?;
    }
    let paths = Vec::from_iter(files.iter().map(|(path, _)| path.display().to_string()));
    output::result(globals.json, &json!({ "installed": paths }), || {
        paths.join("\n")
    })?;
    Ok(Status::Done)
}

fn is_as_installed(file: &[u8]) -> bool {
    let text = text::decode(file).unwrap_or_default();
    text.rsplit_once(MARK).is_some_and(|(skill, rest)| {
        rest.trim_end() == format!("{} -->", Digest::of(&skill).as_str())
    })
}

//! Reading one `hone.toml`.

use std::any::TypeId;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, Command};
use hone_core::{Error, Result, secrets, text};
use hone_fs::files;
use hone_tasks::toml_document::{Document, Node};

use crate::trust;

const MAX_BYTES: u64 = 1 << 20;

pub struct File {
    /// Absolute.
    pub path: PathBuf,
    pub settings: Vec<Setting>,
}

#[derive(Clone)]
pub struct Setting {
    pub flag: String,
    pub values: Vec<String>,
    /// The file that it is in, if it waits for approval.
    pub withheld_in: Option<PathBuf>,
}

impl Setting {
    pub fn new(flag: &str, values: Vec<String>) -> Self {
        Self {
            flag: flag.into(),
            values,
            withheld_in: None,
        }
    }
}

impl File {
    pub fn read(path: &Path, command: &Command) -> Result<Self> {
        let content =
            files::read_text(path, MAX_BYTES).map_err(|error| error.hint("check `--config`"))?;
        // A mistake quotes its line, which may hold a key.
        let redacted = |error: Error| Error {
            message: secrets::redacted(&error.message),
            hint: error.hint.as_deref().map(secrets::redacted),
            ..error
        };
        Ok(Self {
            settings: settings(path, &content, command).map_err(redacted)?,
            path: trust::located(path),
        })
    }
}

fn settings(path: &Path, content: &str, command: &Command) -> Result<Vec<Setting>> {
    let document = Document::parse(path.display().to_string(), content)?;
    let located = trust::located(path);
    let folder = located.parent().unwrap_or(&located);
    let mut settings: Vec<Setting> = Vec::new();
    for entry in document.root().entries()? {
        let nodes = if entry.is_table() {
            entry.entries()?
        } else {
            vec![entry]
        };
        for node in nodes {
            // `time` under `[slurm]` is not the budget's.
            let prefix = if entry.key.eq_ignore_ascii_case("slurm") && entry.is_table() {
                "slurm-"
            } else {
                ""
            };
            let setting = setting(node, prefix, command, folder)?;
            settings.retain(|earlier| earlier.flag != setting.flag);
            settings.push(setting);
        }
    }
    Ok(settings)
}

/// The flags that a file may set.
pub fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    // These say what one invocation is for, and would surprise the user as defaults.
    const COMMAND_LINE_ONLY: [&str; 4] = ["config", "json", "in-place", "plan-only"];
    let run = command.find_subcommand("run");
    let run_flags = run.into_iter().flat_map(Command::get_arguments);
    command.get_arguments().chain(run_flags).filter(|arg| {
        arg.get_long()
            .is_some_and(|flag| !COMMAND_LINE_ONLY.contains(&flag))
    })
}

fn setting(node: Node, prefix: &str, command: &Command, folder: &Path) -> Result<Setting> {
    let key = node.key.replace('_', "-");
    let prefixed = Some(format!("{prefix}{key}"))
        .filter(|flag| flags(command).any(|arg| arg.get_long() == Some(flag)));
    let flag = prefixed.unwrap_or(key);
    let Some(arg) = flags(command).find(|arg| arg.get_long() == Some(&flag)) else {
        let unknown = text::unknown(
            "setting",
            node.key,
            flags(command).filter_map(Arg::get_long),
        );
        let is_key = flag.ends_with("key") || flag.ends_with("token");
        return Err(node.place(if is_key {
            unknown.hint("keys come from the environment; `key-variable` names where")
        } else {
            unknown
        }));
    };
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        return Ok(Setting::new(&flag, vec![node.boolean()?.to_string()]));
    }
    let mut values = node
        .items()
        .into_iter()
        .map(Node::spelling)
        .collect::<Result<Vec<_>>>()?;
    if !matches!(arg.get_action(), ArgAction::Append) {
        values = vec![values.join(",")];
    }
    let takes_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
    for value in &mut values {
        // A bare name, such as `python3`, is looked up on PATH.
        if takes_path && (flag != "python" || value.contains('/')) {
            *value = expand_path(value, folder).display().to_string();
        }
        if let Err(error) = validate(arg, &flag, value) {
            let message = error.to_string();
            return Err(node.mistake(
                text::first_line(&message).trim_start_matches("error: "),
                "`hone run --help` describes each setting",
            ));
        }
    }
    Ok(Setting::new(&flag, values))
}

/// A path starts from the user's home if it begins with `~/`, and otherwise from `folder`.
fn expand_path(value: &str, folder: &Path) -> PathBuf {
    match (value.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(value),
    }
}

/// Parses `value` as clap would on the command line.
fn validate(arg: &Arg, flag: &str, value: &str) -> Result<(), clap::Error> {
    let alone = Arg::new("value")
        .long(flag.to_owned())
        .value_parser(arg.get_value_parser().clone())
        .ignore_case(arg.is_ignore_case_set());
    let words = ["hone".into(), format!("--{flag}={value}")];
    Command::new("hone")
        .arg(alone)
        .try_get_matches_from(words)?;
    Ok(())
}

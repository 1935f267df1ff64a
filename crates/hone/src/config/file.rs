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
        for node in if entry.is_table() {
            entry.entries()?
        } else {
            vec![entry]
        } {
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

/// Those that a file may set.
pub fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let all = command.get_arguments().chain(
        command
            .find_subcommand("run")
            .into_iter()
            .flat_map(Command::get_arguments),
    );
    // These say what one command is for, and would be a trap as a habit.
    all.filter(|arg| {
        arg.get_long()
            .is_some_and(|flag| !["config", "json", "in-place", "plan-only"].contains(&flag))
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
    for value in &mut values {
        if arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
            && (flag != "python" || value.contains('/'))
        {
            let from_home = value
                .strip_prefix("~/")
                .and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            *value = from_home
                .unwrap_or_else(|| folder.join(&*value))
                .display()
                .to_string();
        }
        let alone = Arg::new("value")
            .long(flag.clone())
            .value_parser(arg.get_value_parser().clone())
            .ignore_case(arg.is_ignore_case_set());
        if let Err(error) = Command::new("hone")
            .arg(alone)
            .try_get_matches_from(["hone".into(), format!("--{flag}={value}")])
        {
            let said = error.to_string();
            return Err(node.mistake(
                text::first_line(&said).trim_start_matches("error: "),
                "`hone run --help` describes each setting",
            ));
        }
    }
    Ok(Setting::new(&flag, values))
}

//! Approving a stored run's settings. Giving a setting to a run as a flag approves it.
//!
//! A ledger holds its commands and URLs without their keys. The approval has them whole, and so its
//! owner can resume the run.

use std::path::{Path, PathBuf};

use hone_agent::{Agent, Program, Settings};
use hone_core::{Error, Result, secrets};
use hone_ledger::Ledger;
use hone_llm::{ModelSettings, Price};
use hone_remote::{Place, Placement};
use serde_json::json;

use super::Line;
use crate::options::Globals;
use crate::output;

/// A run's settings as they are stored, with the keys that this user gave them.
pub struct Stored {
    /// The file that they are in.
    pub path: PathBuf,
    /// What `hone trust` knows the run by.
    name: String,
    pub settings: Settings,
}

impl Stored {
    pub fn new(path: PathBuf, name: &str, mut settings: Settings) -> Self {
        let approved = super::approved(&path);
        for (flag, value) in settings.free_texts() {
            let is_same = |line: &&Line| line.flag == flag && line.redacted == *value;
            if let Some(line) = approved.iter().rfind(is_same) {
                value.clone_from(&line.value);
            }
        }
        Self {
            path,
            name: name.into(),
            settings,
        }
    }

    pub fn of(globals: &Globals, ledger: &Ledger) -> Result<Self> {
        let run = ledger.record()?.run;
        let path = globals.home()?.ledger_file(&run);
        Ok(Self::new(path, &run, ledger.settings()?))
    }

    /// Fails if `used`, the settings that are about to take effect, have kept any of these that the
    /// user has not approved.
    pub fn admit(&self, used: &Settings, globals: &Globals) -> Result<()> {
        let stored = lines(&self.settings);
        let mut inherited = lines(used);
        inherited.retain(|line| stored.contains(line) && !globals.is_given(&line.flag));
        if let Some(line) = inherited
            .iter()
            .find(|line| line.value.contains(secrets::PLACEHOLDER))
        {
            return Err(Error::input(format!(
                "the run's settings held a key, which its ledger does not keep:\n  {line}"
            ))
            .hint(format!("give `--{}` again, to `hone resume`", line.flag)));
        }
        let approved = super::approved(&self.path);
        inherited.retain(|line| !approved.contains(line));
        if !inherited.is_empty() {
            let mut arguments = hone_core::text::quoted(&self.name);
            if globals.is_given("home") {
                arguments += &format!(" --home {}", output::shell_path(&globals.home));
            }
            let subject = format!("the run {}", self.name);
            return Err(super::refusal(&subject, &arguments, &inherited));
        }
        used.learn_secrets();
        remember(&self.path, lines(used));
        Ok(())
    }
}

/// A run's settings with the command line's overrides. They must be [admitted](Stored::admit)
/// before they run anything.
pub fn settings_of(globals: &Globals, ledger: &Ledger) -> Result<Settings> {
    globals.apply_to(Stored::of(globals, ledger)?.settings)
}

/// Adds to what is approved of `path`. A run goes on even if that cannot be kept.
pub fn remember(path: &Path, lines: Vec<Line>) {
    if lines.is_empty() {
        return;
    }
    let mut approved = super::approved(path);
    approved.retain(|line| !lines.contains(line));
    approved.extend(lines);
    if let Err(error) = super::approve(path, approved) {
        output::warn(&format!(
            "{error}; to resume this run, you will have to give its flags again"
        ));
    }
}

/// The settings that need approval, each under the flag that would replace it.
pub fn lines(settings: &Settings) -> Vec<Line> {
    let mut lines = agent_lines(settings);
    lines.extend(placement_lines(&settings.placement));
    lines.extend(path_lines(settings));
    lines
}

/// One line for each of a flag's values.
fn lines_for<'a>(flag: &str, values: impl IntoIterator<Item = &'a String>) -> Vec<Line> {
    values
        .into_iter()
        .map(|value| Line::new(flag, value))
        .collect()
}

fn agent_lines(settings: &Settings) -> Vec<Line> {
    let mut lines = Vec::new();
    let mut models = Vec::new();
    match &settings.agent {
        Agent::Tuner | Agent::Manual => {}
        Agent::Model(model) => models.push(("", model)),
        Agent::Outside(outside) => {
            if outside.program != Program::Command {
                lines.push(Line::new("agent", &outside.program.to_string()));
            }
            lines.extend(lines_for("command", &outside.command));
            lines.extend(lines_for("base-url", &outside.base_url));
            lines.extend(lines_for("key-variable", &outside.key_variable));
        }
    }
    models.extend(settings.reviewer.iter().map(|model| ("reviewer-", model)));
    models.extend(settings.reader.iter().map(|model| ("reader-", model)));
    for (prefix, model) in &models {
        lines.extend(model_lines(prefix, model));
    }
    let cap = settings.budget.usd;
    let spends_money = models.iter().any(|(_, model)| model.uses_key());
    if spends_money && cap.is_none_or(|usd| usd > Settings::DEFAULT_USD) {
        let cap = cap.map_or("no limit".into(), |usd| usd.to_string());
        lines.push(Line::new("max-usd", &cap));
    }
    lines
}

/// `prefix` is that of the model's flags, such as `reviewer-`.
fn model_lines(prefix: &str, model: &ModelSettings) -> Vec<Line> {
    let flag = |name: &str| format!("{prefix}{name}");
    let mut lines = lines_for(&flag("key-variable"), &model.key_variable);
    if model.base_url != model.api.vendor().base_url {
        lines.push(Line::new(&flag("base-url"), &model.base_url));
    }
    // A price that is too low would lift the cap.
    if let Some(price) = model.price
        && model.uses_key()
        && Some(price) != Price::known(&model.name)
    {
        lines.push(Line::new(&flag("price"), &json!(price).to_string()));
    }
    lines
}

fn placement_lines(placement: &Placement) -> Vec<Line> {
    let mut lines = Vec::new();
    for place in &placement.on {
        lines.push(match place {
            Place::Local | Place::Bundle => continue,
            Place::Ssh(host) => Line::new("on", &format!("ssh://{host}")),
            Place::Slurm(Some(host)) => Line::new("on", &format!("slurm://{host}")),
            Place::Slurm(None) => Line::new("on", "slurm"),
            Place::StandIns(_) => Line::new("on", "stand-ins"),
        });
    }
    lines.extend(lines_for("setup", &placement.setup));
    lines.extend(lines_for("remote-hone", &placement.program));
    lines.extend(lines_for("slurm-option", &placement.slurm.options));
    lines
}

fn path_lines(settings: &Settings) -> Vec<Line> {
    let flags = [
        ("python", settings.python.as_slice()),
        ("in-place", settings.in_place.as_slice()),
        ("pack", settings.knowledge.pack.as_slice()),
        ("notes", settings.knowledge.notes.as_slice()),
    ];
    let mut lines = Vec::new();
    for (flag, paths) in flags {
        for path in paths {
            lines.push(Line::new(flag, &path.to_string_lossy()));
        }
    }
    lines
}

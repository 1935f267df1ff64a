//! Approving a stored run's settings. Those that the user gives a run are approved by that.
//!
//! A ledger holds its commands and URLs without their keys. The approval has them whole, and so its
//! owner can resume the run.

use std::path::{Path, PathBuf};

use hone_agent::{Agent, Program, Settings};
use hone_core::{Error, Result, secrets};
use hone_ledger::Ledger;
use hone_llm::{ModelSettings, Price};
use hone_remote::Place;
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
            if let Some(line) = approved
                .iter()
                .rfind(|line| line.flag == flag && line.redacted == *value)
            {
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
        Ok(Self::new(
            globals.home()?.ledger_file(&run),
            &run,
            ledger.settings()?,
        ))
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
                arguments += &format!(" --home {}", output::typed(&globals.home));
            }
            return Err(super::refusal(
                &format!("the run {}", self.name),
                &arguments,
                &inherited,
            ));
        }
        used.learn_secrets();
        remember(&self.path, lines(used));
        Ok(())
    }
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
    let mut lines = Vec::new();
    let mut models = Vec::new();
    match &settings.agent {
        Agent::Tuner | Agent::Manual => {}
        Agent::Model(model) => models.push(("", model)),
        Agent::Outside(outside) => {
            if outside.program != Program::Command {
                lines.push(Line::new("agent", &outside.program.to_string()));
            }
            lines.extend(
                outside
                    .command
                    .iter()
                    .map(|command| Line::new("command", command)),
            );
            lines.extend(
                outside
                    .base_url
                    .iter()
                    .map(|url| Line::new("base-url", url)),
            );
            lines.extend(
                outside
                    .key_variable
                    .iter()
                    .map(|name| Line::new("key-variable", name)),
            );
        }
    }
    models.extend(settings.reviewer.iter().map(|model| ("reviewer-", model)));
    models.extend(settings.reader.iter().map(|model| ("reader-", model)));
    lines.extend(
        models
            .iter()
            .flat_map(|(prefix, model)| of_model(prefix, model)),
    );
    let cap = settings.budget.usd;
    if models.iter().any(|(_, model)| model.uses_key())
        && cap.is_none_or(|usd| usd > Settings::DEFAULT_USD)
    {
        lines.push(Line::new(
            "max-usd",
            &cap.map_or("no limit".into(), |usd| usd.to_string()),
        ));
    }

    let placement = &settings.placement;
    for place in &placement.on {
        lines.push(match place {
            Place::Local | Place::Bundle => continue,
            Place::Ssh(host) => Line::new("on", &format!("ssh://{host}")),
            Place::Slurm(Some(host)) => Line::new("on", &format!("slurm://{host}")),
            Place::Slurm(None) => Line::new("on", "slurm"),
            Place::StandIns(_) => Line::new("on", "stand-ins"),
        });
    }
    lines.extend(placement.setup.iter().map(|line| Line::new("setup", line)));
    lines.extend(
        placement
            .program
            .iter()
            .map(|program| Line::new("remote-hone", program)),
    );
    lines.extend(
        placement
            .slurm
            .options
            .iter()
            .map(|option| Line::new("slurm-option", option)),
    );

    let paths = [
        ("python", &settings.python),
        ("in-place", &settings.in_place),
        ("pack", &settings.shelves.pack),
    ];
    let paths = paths
        .into_iter()
        .filter_map(|(flag, path)| Some((flag, path.as_ref()?)));
    let notes = settings
        .shelves
        .notes
        .iter()
        .map(|folder| ("notes", folder));
    lines.extend(
        paths
            .chain(notes)
            .map(|(flag, path)| Line::new(flag, &path.to_string_lossy())),
    );
    lines
}

fn of_model(prefix: &str, model: &ModelSettings) -> Vec<Line> {
    let line = |flag: &str, value: &str| Line::new(&format!("{prefix}{flag}"), value);
    let mut lines = Vec::from_iter(
        model
            .key_variable
            .iter()
            .map(|name| line("key-variable", name)),
    );
    if model.base_url != model.api.vendor().base_url {
        lines.push(line("base-url", &model.base_url));
    }
    // A price that is too low would lift the cap.
    if let Some(price) = model
        .price
        .filter(|price| model.uses_key() && Some(*price) != Price::known(&model.name))
    {
        lines.push(line("price", &json!(price).to_string()));
    }
    lines
}

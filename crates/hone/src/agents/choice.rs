//! Applying the agent flags to a run's settings. For a new run, those begin with the tuner.

use std::time::Duration;

use hone_agent::{Agent, OutsideSettings, Program, Settings};
use hone_core::{Error, Result, text};
use hone_llm::{Api, ModelSettings, Price, is_same_host};

use super::AgentArgs;
use super::names::{AgentName, ApiName};

/// What the flags say of one model.
#[derive(Clone, Copy)]
struct Choice<'a> {
    name: Option<&'a str>,
    base_url: Option<&'a str>,
    price: Option<Price>,
}

impl Choice<'_> {
    /// Whether the chosen model can be called with `model`'s API and key. A third party's server
    /// may host any vendor's models.
    fn suits(&self, model: &ModelSettings) -> bool {
        let Some(name) = self.name.filter(|name| *name != model.name) else {
            return true;
        };
        let stays = self.base_url.is_none_or(|url| url == model.base_url);
        (stays && !model.api.vendor().is_hosted_at(&model.base_url))
            || model.api.vendor() == Api::vendor_of_model(name)
    }
}

impl AgentName {
    fn of(agent: &Agent) -> Self {
        match agent {
            Agent::Tuner => Self::Tuner,
            Agent::Manual => Self::Manual,
            Agent::Model(model) => Self::Model(model.api.vendor()),
            Agent::Outside(outside) => match outside.program {
                Program::Claude => Self::Claude,
                Program::Codex => Self::Codex,
                Program::Command => Self::Command,
            },
        }
    }
}

impl AgentArgs {
    /// Applies the flags to the proposer, the reviewer and the reader of `before`.
    pub fn apply_to(&self, before: Settings) -> Result<Settings> {
        let agent = self.agent(&before.agent)?;
        let helper = |known: Option<ModelSettings>, choice: Choice| {
            let kept = known.and_then(|known| kept_helper(known, choice, &before.agent, &agent));
            let model = kept.or_else(|| new_helper(choice, &agent))?;
            Some(self.changed_model(model, choice))
        };
        let reviewer = helper(before.reviewer, self.reviewer());
        let reader = helper(before.reader, self.reader());
        Ok(Settings {
            reviewer: reviewer.map(|model| with_key(model, self.reviewer_key_variable.clone())),
            reader: reader.map(|model| with_key(model, self.reader_key_variable.clone())),
            agent,
            ..before
        })
    }

    fn reviewer(&self) -> Choice<'_> {
        Choice {
            name: self.reviewer.as_deref(),
            base_url: self.reviewer_base_url.as_deref(),
            price: self.reviewer_price,
        }
    }

    fn reader(&self) -> Choice<'_> {
        Choice {
            name: self.reader.as_deref(),
            base_url: self.reader_base_url.as_deref(),
            price: self.reader_price,
        }
    }

    fn proposer(&self) -> Choice<'_> {
        Choice {
            name: self.model.as_deref(),
            base_url: self.base_url.as_deref(),
            price: self.price,
        }
    }

    /// A key in the environment never turns a model on by itself.
    fn name(&self, before: &Agent) -> AgentName {
        let is_kept = match before {
            Agent::Outside(_) => true,
            Agent::Model(model) => self.command.is_none() && self.proposer().suits(model),
            Agent::Tuner | Agent::Manual => [&self.command, &self.model, &self.base_url]
                .iter()
                .all(|flag| flag.is_none()),
        };
        match self.agent {
            Some(name) => name,
            None if is_kept => AgentName::of(before),
            None if self.command.is_some() => AgentName::Command,
            None => AgentName::Model(Api::vendor_of_model(
                self.model.as_deref().unwrap_or_default(),
            )),
        }
    }

    fn agent(&self, before: &Agent) -> Result<Agent> {
        let name = self.name(before);
        let begun = match name {
            AgentName::Tuner | AgentName::Manual
                if self.model.is_some() || self.base_url.is_some() =>
            {
                return Err(Error::input("this agent uses no model")
                    .hint("leave out `--agent`, or `--model` and `--base-url`"));
            }
            _ if name == AgentName::of(before) => before.clone(),
            AgentName::Tuner => Agent::Tuner,
            AgentName::Manual => Agent::Manual,
            AgentName::Model(vendor) => Agent::Model(ModelSettings::default_for(vendor)),
            AgentName::Claude => default_program(Program::Claude),
            AgentName::Codex => default_program(Program::Codex),
            AgentName::Command => default_program(Program::Command),
        };
        let is_new = name != AgentName::of(before);
        Ok(match begun {
            Agent::Model(model) => Agent::Model(self.changed_proposer(model, is_new)?),
            Agent::Outside(outside) => Agent::Outside(self.changed_program(outside)),
            other => other,
        })
    }

    /// `is_new` says that `model` holds a vendor's defaults, and not a run's stored settings.
    fn changed_proposer(&self, model: ModelSettings, is_new: bool) -> Result<ModelSettings> {
        let is_at_vendor =
            |model: &ModelSettings| model.api.vendor().has_default_model_at(&model.base_url);
        let has_vendors_name = self.model.is_none() && (is_new || is_at_vendor(&model));
        let old_key_variable = model.key_variable.clone();
        let model = self.changed_model(model, self.proposer());
        if has_vendors_name && !is_at_vendor(&model) {
            return Err(
                Error::input("hone does not know which model that server has")
                    .hint("name it with `--model`"),
            );
        }
        let key_variable = self.key_variable.clone().or(model.key_variable);
        if let Some(name) = old_key_variable
            && key_variable.is_none()
        {
            let message = format!("the run's key, in {name}, was for another host");
            return Err(Error::input(message).hint("name this one's with `--key-variable`"));
        }
        Ok(ModelSettings {
            key_variable,
            effort: self.effort.clone().or(model.effort),
            ..model
        })
    }

    /// A new model does not keep the old one's price, and a new host does not get the old key.
    fn changed_model(&self, mut model: ModelSettings, choice: Choice) -> ModelSettings {
        if let Some(name) = choice.name.filter(|name| *name != model.name) {
            model.name = name.into();
            model.price = Price::known(name);
            if model.may_raise_max_tokens {
                model.max_tokens = ModelSettings::default_max_tokens(name);
            }
        }
        if let Some(url) = choice.base_url.filter(|url| *url != model.base_url) {
            if model.api == Api::default_at(model.api.vendor(), &model.base_url) {
                model.api = Api::default_at(model.api.vendor(), url);
            }
            if !is_same_host(url, &model.base_url) {
                model.key_variable = None;
            }
            model.base_url = url.into();
        }
        ModelSettings {
            api: match self.api {
                Some(ApiName(api)) if api.vendor() == model.api.vendor() => api,
                _ => model.api,
            },
            api_version: self.api_version.clone().or(model.api_version),
            price: choice.price.or(model.price),
            max_tokens: self.max_tokens.unwrap_or(model.max_tokens),
            may_raise_max_tokens: model.may_raise_max_tokens && self.max_tokens.is_none(),
            tools: model.tools && !self.no_tools,
            stream: model.stream && !self.no_stream,
            retries: self.retries.unwrap_or(model.retries),
            ..model
        }
    }

    fn changed_program(&self, before: OutsideSettings) -> OutsideSettings {
        let price = match &self.model {
            Some(name) if self.model != before.model => {
                Price::known(name).filter(|_| before.program == Program::Codex)
            }
            _ => before.price,
        };
        let has_moved = self
            .base_url
            .as_ref()
            .zip(before.base_url.as_ref())
            .is_some_and(|(a, b)| !is_same_host(a, b));
        OutsideSettings {
            program: before.program,
            key_variable: self
                .key_variable
                .clone()
                .or(before.key_variable.filter(|_| !has_moved)),
            command: self
                .command
                .as_deref()
                .map(|line| with_absolute_program(line, before.program))
                .or(before.command),
            model: self.model.clone().or(before.model),
            base_url: self.base_url.clone().or(before.base_url),
            price: self.price.or(price),
            effort: self.effort.clone().or(before.effort),
            round_time: self.round_time.unwrap_or(before.round_time),
        }
    }
}

/// The run's reviewer or reader, unless `choice` needs another server. It moves with a server that
/// it shares with the proposer.
fn kept_helper(
    known: ModelSettings,
    choice: Choice,
    before: &Agent,
    now: &Agent,
) -> Option<ModelSettings> {
    let is_shared = matches!(before, Agent::Model(before) if server(&known) == server(before));
    let is_renamed = choice.name.is_some_and(|name| name != known.name);
    if (is_shared && is_renamed) || !choice.suits(&known) {
        return None;
    }
    Some(match (before, now) {
        (Agent::Model(before), Agent::Model(now)) if is_shared && before.name == now.name => {
            ModelSettings {
                api: now.api,
                base_url: now.base_url.clone(),
                key_variable: now.key_variable.clone(),
                ..known
            }
        }
        _ => known,
    })
}

/// A new reviewer or reader. It shares the proposer's server and key, unless it is given its own
/// or its name is that of another vendor's model.
fn new_helper(choice: Choice, proposer: &Agent) -> Option<ModelSettings> {
    let name = choice.name?;
    Some(match proposer {
        Agent::Model(model) if choice.base_url.is_none() && choice.suits(model) => ModelSettings {
            effort: None,
            price: Price::known(&model.name),
            ..model.clone()
        },
        _ => ModelSettings::default_for(Api::vendor_of_model(name)),
    })
}

fn with_key(model: ModelSettings, named: Option<String>) -> ModelSettings {
    ModelSettings {
        key_variable: named.or(model.key_variable),
        ..model
    }
}

fn server(model: &ModelSettings) -> (Api, &str, Option<&str>) {
    (model.api, &model.base_url, model.key_variable.as_deref())
}

fn default_program(program: Program) -> Agent {
    let round_time = Duration::from_secs(3600);
    Agent::Outside(OutsideSettings {
        program,
        command: None,
        model: None,
        base_url: None,
        key_variable: None,
        price: None,
        effort: None,
        round_time,
    })
}

/// Makes the program's path in `line` absolute, since it will run in the kernel's folder.
fn with_absolute_program(line: &str, program: Program) -> String {
    let is_for_the_shell = program == Program::Command;
    let first = if is_for_the_shell {
        line.split(' ').next().unwrap_or_default()
    } else {
        line
    };
    let path = match std::path::absolute(first) {
        Ok(path) if first.contains('/') && path.is_file() => path.display().to_string(),
        _ => return line.into(),
    };
    if is_for_the_shell {
        text::quoted(&path) + &line[first.len()..]
    } else {
        path
    }
}

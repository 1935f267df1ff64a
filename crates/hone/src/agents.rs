//! The options that choose who proposes, and who reviews.

use std::time::Duration;

use hone_agent::{Agent, Api, ModelSettings, OutsideSettings, Price, Program};
use hone_core::{Error, Result, text};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum AgentName {
    /// Searches the knobs that the kernel declares
    Tuner,
    /// A model, over the Anthropic Messages API (ANTHROPIC_API_KEY)
    Anthropic,
    /// A model, over OpenAI's APIs or a compatible server (OPENAI_API_KEY)
    Openai,
    /// Claude Code, started afresh for each round
    Claude,
    /// Codex, likewise
    Codex,
    /// Any program, given with --command
    Command,
    /// You, or an agent of yours, with `hone next` and `hone submit`
    Manual,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OpenAiApi {
    Chat,
    Responses,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// Who proposes [default: the tuner, which costs nothing, unless --model or --command is given]
    #[arg(long, ignore_case = true)]
    agent: Option<AgentName>,
    /// The model's name
    #[arg(long)]
    model: Option<String>,
    /// The server [default: ANTHROPIC_BASE_URL or OPENAI_BASE_URL, or else the vendor's]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Dollars for a million input and output tokens, for a model whose price hone does not know
    #[arg(long, value_name = "INPUT,OUTPUT")]
    price: Option<Price>,
    /// How hard the model thinks, in its API's own word, such as low, medium or high
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// Which of OpenAI's APIs [default: responses at OpenAI, and chat at any other server]
    #[arg(long, ignore_case = true)]
    api: Option<OpenAiApi>,
    /// The `anthropic-version` to ask for [default: 2023-06-01]
    #[arg(long, value_name = "DATE")]
    api_version: Option<String>,
    /// The environment variable that holds the key, if not the vendor's usual one
    #[arg(long, value_name = "NAME", value_parser = variable)]
    key_variable: Option<String>,
    /// The longest reply
    #[arg(long, default_value_t = 16000, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    max_tokens: u32,
    /// How often a failed call is tried again
    #[arg(long, default_value_t = 8, value_name = "N")]
    retries: u32,
    /// Offer the model no tools; it replies with a whole file
    #[arg(long)]
    no_tools: bool,
    /// Ask for whole replies, and not for streams
    #[arg(long)]
    no_stream: bool,
    /// For --agent command, a line for the shell, run in the kernel's folder; for claude or codex, the program's path
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,
    /// How long claude, codex or a command may take over one round
    #[arg(long, default_value = "1h", value_parser = crate::options::duration, value_name = "TIME")]
    round_time: Duration,
    /// A second model, which reads each would-be promotion and may object
    #[arg(long, value_name = "MODEL")]
    reviewer: Option<String>,
    /// Its server [default: the proposer's, if that is of the same vendor]
    #[arg(long, value_name = "URL")]
    reviewer_base_url: Option<String>,
    /// Its price, as --price
    #[arg(long, value_name = "INPUT,OUTPUT")]
    reviewer_price: Option<Price>,
    /// A cheaper model, to read sources at a plateau [default: the proposer]
    #[arg(long, value_name = "MODEL")]
    reader: Option<String>,
    /// Its server, as --reviewer-base-url
    #[arg(long, value_name = "URL")]
    reader_base_url: Option<String>,
    /// Its price, as --price
    #[arg(long, value_name = "INPUT,OUTPUT")]
    reader_price: Option<Price>,
}

fn variable(name: &str) -> Result<String, &'static str> {
    let is_name = name.chars().all(|letter| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_');
    is_name.then(|| name.to_owned()).ok_or("give the variable's name, such as OPENROUTER_API_KEY, and not the key")
}

/// It will run in the kernel's folder, so a program that is named from here gets its whole path.
fn anchored(line: &str, program: Program) -> String {
    let is_for_the_shell = program == Program::Command;
    let first = if is_for_the_shell { line.split(' ').next().unwrap_or_default() } else { line };
    match std::path::absolute(first) {
        Ok(whole) if first.contains('/') && whole.is_file() => {
            let whole = whole.display().to_string();
            if is_for_the_shell { text::quoted(&whole) + &line[first.len()..] } else { whole }
        }
        _ => line.into(),
    }
}

impl AgentArgs {
    /// A key in the environment never turns a model on by itself.
    fn name(&self) -> AgentName {
        self.agent.unwrap_or(match (&self.command, &self.model, &self.base_url) {
            (Some(_), ..) => AgentName::Command,
            (_, Some(model), _) if model.starts_with("claude") => AgentName::Anthropic,
            (_, None, None) => AgentName::Tuner,
            _ => AgentName::Openai,
        })
    }

    pub fn agent(&self) -> Result<Agent> {
        let outside = |program| {
            Agent::Outside(OutsideSettings {
                program,
                command: self.command.as_deref().map(|line| anchored(line, program)),
                model: self.model.clone(),
                base_url: self.base_url.clone(),
                price: self
                    .price
                    .or_else(|| Price::known(self.model.as_deref().filter(|_| program == Program::Codex)?)),
                effort: self.effort.clone(),
                round_time: self.round_time,
            })
        };
        Ok(match self.name() {
            AgentName::Tuner | AgentName::Manual if self.model.is_some() || self.base_url.is_some() => {
                return Err(
                    Error::input("this agent uses no model").hint("leave out `--agent`, or `--model` and `--base-url`")
                );
            }
            AgentName::Tuner => Agent::Tuner,
            AgentName::Manual => Agent::Manual,
            AgentName::Claude => outside(Program::Claude),
            AgentName::Codex => outside(Program::Codex),
            AgentName::Command => outside(Program::Command),
            name => {
                let model = self.model(name == AgentName::Anthropic, self.model.as_deref(), self.base_url.as_deref());
                Agent::Model(ModelSettings {
                    price: self.price.or(model.price),
                    key_variable: self.key_variable.clone(),
                    effort: self.effort.clone(),
                    ..model
                })
            }
        })
    }

    pub fn reviewer(&self, agent: &Agent) -> Option<ModelSettings> {
        let name = self.reviewer.as_deref()?;
        Some(self.helper(agent, (name, self.reviewer_base_url.as_deref(), self.reviewer_price)))
    }

    pub fn reader(&self, agent: &Agent) -> Option<ModelSettings> {
        let name = self.reader.as_deref()?;
        Some(self.helper(agent, (name, self.reader_base_url.as_deref(), self.reader_price)))
    }

    /// A model beside the proposer. It shares that one's server and key, unless its name says that it is another vendor's.
    fn helper(&self, agent: &Agent, (name, base_url, price): (&str, Option<&str>, Option<Price>)) -> ModelSettings {
        let is_anthropic = name.starts_with("claude");
        let serves_it = |model: &ModelSettings| {
            !model.api.is_hosted_at(&model.base_url) || (model.api == Api::Messages) == is_anthropic
        };
        let model = match agent {
            Agent::Model(model) if base_url.is_none() && serves_it(model) => {
                let price = Price::known(name).or(model.price.filter(|_| model.name == name));
                ModelSettings { name: name.into(), price, effort: None, ..model.clone() }
            }
            _ => self.model(is_anthropic, Some(name), base_url),
        };
        ModelSettings { price: price.or(model.price), ..model }
    }

    fn model(&self, is_anthropic: bool, name: Option<&str>, base_url: Option<&str>) -> ModelSettings {
        let vendor = if is_anthropic { Api::Messages } else { Api::Chat };
        let from_environment = || std::env::var(vendor.variable("BASE_URL")).ok().filter(|url| !url.is_empty());
        let base_url =
            base_url.map(str::to_owned).or_else(from_environment).unwrap_or_else(|| vendor.hosted_base_url().into());
        let is_responses = self.api.map_or(vendor.is_hosted_at(&base_url) || base_url.ends_with("/responses"), |api| {
            matches!(api, OpenAiApi::Responses)
        });
        let name = name.unwrap_or(vendor.usual_model());
        ModelSettings {
            api: if is_responses && !is_anthropic { Api::Responses } else { vendor },
            name: name.into(),
            base_url,
            key_variable: None,
            api_version: self.api_version.clone(),
            price: Price::known(name),
            max_tokens: self.max_tokens,
            effort: None,
            tools: !self.no_tools,
            stream: !self.no_stream,
            retries: self.retries,
        }
    }
}

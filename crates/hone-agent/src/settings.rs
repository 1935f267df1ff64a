//! A run's settings. They are stored in its ledger, without any key that a command or a URL holds.

use std::path::PathBuf;
use std::time::Duration;

use hone_build::Limits;
use hone_core::plateau::Plateau;
use hone_core::rivals::Chosen;
use hone_core::{Candidate, Stack, Target, Task, secrets};
use hone_knowledge::KnowledgePaths;
use hone_llm::{ModelSettings, Price};
use hone_remote::Placement;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::prompts::Prompts;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub agent: Agent,
    pub reviewer: Option<ModelSettings>,
    /// The model that reads sources at a plateau. With none, the proposer reads them.
    pub reader: Option<ModelSettings>,
    pub plateau: Plateau,
    /// How many new code sources are read at a plateau. With 0, there is no research.
    pub sources: u32,
    #[serde(rename = "shelves")]
    pub knowledge: KnowledgePaths,
    pub budget: Budget,
    pub limits: Limits,
    pub placement: Placement,
    /// The Python interpreter. With none, the active environment's is used.
    pub python: Option<PathBuf>,
    /// Whether the task's `start` is tried before the first round.
    pub start: bool,
    /// Whether the task's rivals are raced before the first round.
    pub rivals: bool,
    /// The only rivals to race. With none named, all are raced.
    pub named_rivals: Vec<String>,
    /// Whether to go on where there seems to be nothing to win.
    pub go_on: bool,
    /// What every proposal must be written in.
    pub language: Option<Stack>,
    /// How many rounds may be open at once, if the user has said.
    pub parallel: Option<u32>,
    /// How many rounds without a gain a direction gets.
    pub tries: u32,
    /// How many correct attempts in a row without a gain end a round. With 0, its first does.
    pub round_misses: u32,
    /// With bundles, whether a winner's last races wait for the run's end, and do not travel with it.
    pub defer_last_races: bool,
    /// Whether a new structure's knobs are swept before it is judged.
    pub sweep: bool,
    /// Whether profiles use Nsight Compute.
    pub counters: bool,
    pub from_scratch: bool,
    /// The user's folder, if the winner is to be written into it.
    pub in_place: Option<PathBuf>,
    pub prompts: Prompts,
    /// Where the task was read from. A built-in task has no path.
    pub task_path: Option<PathBuf>,
    /// The files that these settings came from, each overriding those before it.
    pub files: Vec<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            agent: Agent::Tuner,
            reviewer: None,
            reader: None,
            plateau: Plateau::default(),
            sources: Self::DEFAULT_SOURCES,
            knowledge: KnowledgePaths::default(),
            budget: Budget::default(),
            limits: Limits::default(),
            placement: Placement::default(),
            python: None,
            start: true,
            rivals: true,
            named_rivals: Vec::new(),
            go_on: false,
            language: None,
            parallel: None,
            tries: 3,
            round_misses: Self::DEFAULT_ROUND_MISSES,
            defer_last_races: false,
            sweep: true,
            counters: true,
            from_scratch: false,
            in_place: None,
            prompts: Prompts::default(),
            task_path: None,
            files: Vec::new(),
        }
    }
}

impl Settings {
    pub const DEFAULT_SOURCES: u32 = 50;
    pub const DEFAULT_ROUND_MISSES: u32 = 2;
    /// This pays for ten rounds of the costlier default model, at 100,000 output tokens each.
    pub const DEFAULT_USD: f64 = 25.0;

    /// The caps that apply when the user gives none. A cap on time replaces the one on rounds.
    pub fn default_budget(&self, target: Target, has_time: bool) -> Budget {
        let rounds = match self.agent {
            Agent::Manual => None,
            Agent::Tuner if target == Target::Cpu => Some(4),
            _ => Some(10),
        };
        let is_priced = matches!(&self.agent, Agent::Model(model) if model.price.is_some());
        Budget {
            rounds: rounds.filter(|_| !has_time),
            usd: is_priced.then_some(Self::DEFAULT_USD),
            is_default_usd: true,
            ..Budget::default()
        }
    }

    /// How many rounds may be open at once. By default only a model's rounds overlap.
    pub(crate) fn parallel_rounds(&self, devices: usize) -> u32 {
        match (self.parallel, &self.agent) {
            (Some(parallel), _) => parallel,
            (None, Agent::Model(_)) => 3.max(devices as u32),
            (None, _) => 1,
        }
    }

    /// The commands and URLs, any of which may hold a key, each with its flag.
    pub fn free_texts(&mut self) -> Vec<(&'static str, &mut String)> {
        let mut texts = Vec::new();
        match &mut self.agent {
            Agent::Tuner | Agent::Manual => {}
            Agent::Model(model) => texts.push(("base-url", &mut model.base_url)),
            Agent::Outside(outside) => {
                texts.extend(outside.command.as_mut().map(|line| ("command", line)));
                texts.extend(outside.base_url.as_mut().map(|url| ("base-url", url)));
            }
        }
        if let Some(reviewer) = &mut self.reviewer {
            texts.push(("reviewer-base-url", &mut reviewer.base_url));
        }
        if let Some(reader) = &mut self.reader {
            texts.push(("reader-base-url", &mut reader.base_url));
        }
        texts.extend(self.placement.setup.iter_mut().map(|line| ("setup", line)));
        for option in &mut self.placement.slurm.options {
            texts.push(("slurm-option", option));
        }
        texts
    }

    /// Keeps the keys in its commands and URLs out of messages and transcripts from now on.
    pub fn learn_secrets(&self) {
        for (_, text) in self.clone().free_texts() {
            secrets::learn(text);
        }
    }

    /// The settings without their keys, as they are stored.
    #[must_use]
    pub fn redacted(&self) -> Self {
        let mut settings = self.clone();
        for (_, text) in settings.free_texts() {
            *text = secrets::redacted(text);
        }
        settings
    }

    /// The task's `start`, if it is to be tried.
    pub fn start_of<'t>(&self, task: &'t Task) -> Option<&'t Candidate> {
        task.start
            .as_ref()
            .filter(|start| self.start && self.admits(start))
    }

    /// Where nobody has said whether to use it. Nsight Compute takes the GPU for seconds, and what it
    /// finds inside PyTorch's kernels is nothing that an edit could change.
    pub fn wants_counters_of(&self, kernel: &Candidate) -> bool {
        self.counters && !Stack::is_only_torch(kernel)
    }

    pub fn chosen_rivals(&self) -> Chosen<'_> {
        if self.rivals {
            Chosen::by_name(&self.named_rivals)
        } else {
            Chosen::None
        }
    }

    pub(crate) fn defers_last_races(&self) -> bool {
        self.defer_last_races && self.placement.is_bundle()
    }

    /// Whether `kernel` is in the run's language.
    pub fn admits(&self, kernel: &Candidate) -> bool {
        self.language
            .is_none_or(|language| Stack::of(kernel) == Ok(language))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Agent {
    Tuner,
    Model(ModelSettings),
    /// A program that is started afresh for each round.
    Outside(OutsideSettings),
    /// Whoever calls `hone next` and `hone submit`.
    Manual,
}

impl Agent {
    /// Its name in the ledger.
    pub fn proposer(&self) -> String {
        match self {
            Self::Tuner => "tuner".into(),
            Self::Model(model) => format!("{}:{}", model.api.vendor().name, model.name),
            Self::Outside(OutsideSettings {
                program,
                model: Some(model),
                ..
            }) => format!("{program}:{model}"),
            Self::Outside(outside) => outside.program.to_string(),
            Self::Manual => "manual".into(),
        }
    }
}

/// What one command asks of a run. Unlike the settings, it is not stored in the ledger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunOptions {
    /// Advice to add to the plan.
    pub guidance: Vec<String>,
    pub plan_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Program {
    Claude,
    Codex,
    Command,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutsideSettings {
    pub program: Program,
    /// A line for the shell, or the path of `claude` or `codex`.
    pub command: Option<String>,
    pub model: Option<String>,
    pub base_url: Option<String>,
    /// The environment variable that holds the key for that server.
    pub key_variable: Option<String>,
    pub price: Option<Price>,
    pub effort: Option<String>,
    /// After this long the agent is stopped, and its round ends.
    pub round_time: Duration,
}

/// A run's caps. Each is for the whole run, except that time counts again from each resume.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub rounds: Option<u32>,
    /// Those of all rounds, probes included. The task's `start` and a dispatcher are in no round.
    pub attempts: Option<u32>,
    pub usd: Option<f64>,
    /// The user has not asked for the cap in dollars, so a reviewer or a reader of unknown price may go
    /// uncounted.
    #[serde(default)]
    pub is_default_usd: bool,
    /// Input and output together.
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
}

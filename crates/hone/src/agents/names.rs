//! The values of `--agent` and `--api`. Those for models come from `hone-llm`'s list of APIs.

use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use hone_llm::{Api, Vendor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AgentName {
    Tuner,
    Model(&'static Vendor),
    Claude,
    Codex,
    Command,
    Manual,
}

impl ValueEnum for AgentName {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<AgentName>> = LazyLock::new(|| {
            use AgentName::*;
            let mut names = vec![Tuner];
            names.extend(Api::vendors().into_iter().map(Model));
            names.extend([Claude, Codex, Command, Manual]);
            names
        });
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Tuner => ("tuner", "Searches the knobs that the kernel declares"),
            Self::Model(vendor) => (vendor.name, vendor.description),
            Self::Claude => ("claude", "Claude Code, started afresh for each round"),
            Self::Codex => ("codex", "Codex, started afresh for each round"),
            Self::Command => ("command", "Any program, given with --command"),
            Self::Manual => (
                "manual",
                "You, or an agent of yours, with `hone next` and `hone submit`",
            ),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

#[derive(Clone, Copy)]
pub struct ApiName(pub Api);

impl ValueEnum for ApiName {
    fn value_variants<'a>() -> &'a [Self] {
        static ALL: LazyLock<Vec<ApiName>> =
            LazyLock::new(|| Api::alternatives().map(ApiName).collect());
        &ALL
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.0.name()))
    }
}

//! Those who propose kernels. Each kind has one function that carries out a round.

mod model;
pub mod outside;
mod prose;
mod stand_in;
pub mod tuner;

use hone_core::{Error, Result, Task};
use hone_ledger::{Ending, Round};
use hone_llm::{ModelClient, unknown_price};

use crate::budget::spending::client_within;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::rules::RoundEnd;
use crate::settings::{Agent, OutsideSettings, Settings};
use crate::tuning::require_knobs;

pub enum Proposer {
    Tuner,
    Model(Box<ModelClient>),
    Outside(OutsideSettings),
    /// Its rounds go through the step API, and not the loop.
    Manual,
    StandIn,
}

impl Proposer {
    /// Fails at once, before any work, if the agent could do none.
    pub fn new(task: &Task, settings: &Settings) -> Result<Self> {
        Ok(match &settings.agent {
            Agent::Tuner => {
                require_knobs(task, settings)?;
                Self::Tuner
            }
            // Unlike a reviewer, a proposer needs a price even under the default cap.
            Agent::Model(model) if settings.budget.usd.is_some() && model.price.is_none() => {
                return Err(unknown_price(&model.name));
            }
            Agent::Model(model) => Self::Model(Box::new(client_within(settings.budget, model)?)),
            Agent::Outside(agent) => {
                outside::launch::check(agent, settings.budget)?;
                Self::Outside(agent.clone())
            }
            Agent::Manual => Self::Manual,
        })
    }

    pub async fn round(&self, harness: &Harness, round: Round) -> Result<RoundEnd, Halt> {
        match self {
            Self::Tuner => tuner::round(harness, round.number).await,
            Self::Model(client) => model::round(harness, client, round).await,
            Self::Outside(agent) => outside::round(harness, agent, round).await,
            Self::Manual => Ok(RoundEnd::CutShort(Ending::Manual)),
            Self::StandIn => stand_in::round(harness, round).await,
        }
    }

    /// What was wrong with the model's last call, if anything.
    pub fn last_error(&self) -> Option<Error> {
        match self {
            Self::Model(client) => client.last_error(),
            _ => None,
        }
    }
}

//! `hone doctor --try-model`.

use hone_agent::{Agent, Settings};
use hone_core::{Error, Result};
use hone_ledger::Cost;
use serde_json::json;

use super::Status;
use crate::agents::AgentArgs;
use crate::options::Globals;
use crate::output;

/// Tries each model that `hone run` would call, and fails as the first of them did.
pub async fn execute(agent: &AgentArgs, globals: &Globals) -> Result<Status> {
    let settings = agent.apply_to(Settings::default())?;
    settings.learn_secrets();
    let proposer = match settings.agent {
        Agent::Model(model) => Some(model),
        Agent::Tuner | Agent::Outside(_) | Agent::Manual => None,
    };
    let mut tried = Vec::new();
    let roles = [
        ("proposer", proposer),
        ("reviewer", settings.reviewer),
        ("reader", settings.reader),
    ];
    for (role, model) in roles {
        let Some(mut model) = model else { continue };
        // In a run, the others are offered no tools.
        model.tools &= role == "proposer";
        let outcome = hone_llm::try_model(&model)
            .await
            .map_err(|error| output::without_secrets(&error));
        tried.push((role, model, outcome));
    }
    if tried.is_empty() {
        return Err(
            Error::input("no model is configured that hone would call itself").hint(
                "add `--model NAME`, or an `--agent` such as `anthropic` or `openai`, here or in hone.toml",
            ),
        );
    }
    let models = Vec::from_iter(tried.iter().map(|(role, model, outcome)| {
        json!({
            "role": role,
            "model": model.name,
            "api": model.api,
            "ok": outcome.is_ok(),
            "cost": outcome.as_ref().ok(),
            "error": outcome.as_ref().err().map(|error| &error.message),
        })
    }));
    output::result(globals.json, &json!({ "models": models }), || {
        let rows = tried.iter().map(|(role, model, outcome)| {
            let (word, detail) = match outcome {
                Ok(cost) => ("ok", described(*cost)),
                Err(error) => ("failed", error.message.clone()),
            };
            [
                (*role).to_owned(),
                model.name.clone(),
                word.to_owned(),
                detail,
            ]
        });
        output::table(&[], rows)
    })?;
    let first_error = tried.into_iter().find_map(|(.., outcome)| outcome.err());
    Ok(first_error.map_or(Status::Done, Status::Failed))
}

fn described(cost: Option<Cost>) -> String {
    let Some(Cost {
        usd,
        input_tokens,
        output_tokens,
    }) = cost
    else {
        return "the server does not count tokens, so a run charges each call its worst case"
            .into();
    };
    let tokens = input_tokens + output_tokens;
    match usd {
        Some(usd) => format!("${usd:.4} for {tokens} tokens"),
        None => format!("{tokens} tokens, at an unknown price"),
    }
}

//! `hone ledger transcript`.

use hone_core::{Result, text};
use hone_ledger::{CallRecord, Home};
use hone_llm::Api;
use serde_json::Value;

use super::common::{Printer, RunArg};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Only this round's
    round: Option<u32>,
}

pub fn execute(args: &Args, printer: &Printer, home: &Home) -> Result<()> {
    let calls = args.run.ledger(home)?.calls(args.round)?;
    printer.list(&calls, || {
        if calls.is_empty() {
            return "No model was called.".into();
        }
        text::join(calls.iter().map(for_people), "\n")
    })
}

fn for_people(call: &CallRecord) -> String {
    let mut text = format!("━━ call {}", call.call);
    if let Some(round) = call.round {
        text += &format!(", round {round}");
    }
    text += &format!(": {}\n", call.purpose);
    if let Some(instructions) = &call.instructions {
        text += &format!("{instructions}\n\n");
    }
    text += &Api::text_of(&call.sent);
    text += &format!("━━ {}: {}\n", call.model, call.state);
    if let Some(reply) = &call.reply {
        text += &reply_for_people(reply);
    }
    text
}

/// `reply` is a model's reply, a coding agent's output, or an error.
fn reply_for_people(reply: &Value) -> String {
    let items = |field| reply[field].as_array().into_iter().flatten();
    let mut text = String::new();
    for line in items("output").filter(|line| line.is_object()) {
        text += &format!("{line}\n");
    }
    for field in ["text", "error", "errors"] {
        text += &Api::text_of(&reply[field]);
    }
    for call in items("calls") {
        text += &format!("{} {}\n", Api::text_of(&call["name"]).trim(), call["input"]);
    }
    text
}

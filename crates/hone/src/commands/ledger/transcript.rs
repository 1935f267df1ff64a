//! `hone ledger transcript`.

use hone_core::{Result, text};
use hone_ledger::{CallRecord, Home};
use serde_json::Value;

use super::Printer;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Only this round's
    round: Option<u32>,
}

pub fn execute(args: &Args, printer: &Printer, home: &Home) -> Result<()> {
    let calls = home.ledger(&args.run)?.calls(args.round)?;
    printer.list(&calls, || match calls.is_empty() {
        true => "No model was called.".into(),
        false => text::join(calls.iter().map(for_people), "\n"),
    })
}

fn for_people(
    CallRecord {
        call,
        round,
        purpose,
        model,
        state,
        instructions,
        sent,
        reply,
        ..
    }: &CallRecord,
) -> String {
    let round = round
        .map(|round| format!(", round {round}"))
        .unwrap_or_default();
    let reply = reply.as_ref().unwrap_or(&Value::Null);
    let calls = reply["calls"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|call| format!("{} {}\n", words(&call["name"]).trim(), call["input"]));
    let printed = reply["output"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|line| line.is_object())
        .map(|line| format!("{line}\n"));
    let said = ["text", "error", "errors"]
        .map(|field| words(&reply[field]))
        .concat();
    let instructions = instructions
        .as_ref()
        .map(|text| format!("{text}\n\n"))
        .unwrap_or_default();
    format!(
        "━━ call {call}{round}: {purpose}\n{instructions}{}━━ {model}: {state}\n{}",
        words(sent),
        printed.chain([said]).chain(calls).collect::<String>()
    )
}

/// The text in a message of any API's.
fn words(message: &Value) -> String {
    match message {
        Value::String(text) if !text.is_empty() => format!("{}\n", text.trim_end()),
        Value::Array(parts) => parts.iter().map(words).collect(),
        Value::Object(_) => ["content", "output"]
            .map(|field| words(&message[field]))
            .concat(),
        _ => String::new(),
    }
}

//! The options that choose who proposes, and who reviews.

mod choice;
mod names;

use std::time::Duration;

use hone_llm::Price;

use self::names::{AgentName, ApiName};

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct AgentArgs {
    /// Who proposes [default: the tuner, which costs nothing, unless --model or --command is
    /// given]
    #[arg(long, ignore_case = true)]
    agent: Option<AgentName>,
    /// The model's name. Any server but the vendor's needs it
    #[arg(long)]
    model: Option<String>,
    /// The server [default: the vendor's variable, such as OPENAI_BASE_URL, or else its own]
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// Dollars for a million input and output tokens, for a model whose price hone does not know
    #[arg(long, value_name = "INPUT,OUTPUT")]
    price: Option<Price>,
    /// How hard the model thinks, in its API's own word, such as low, medium or high
    #[arg(long, value_name = "LEVEL")]
    effort: Option<String>,
    /// Which of OpenAI's APIs [default: responses at OpenAI and Azure, and chat at any other
    /// server]
    #[arg(long, ignore_case = true)]
    api: Option<ApiName>,
    /// The `anthropic-version` to ask for [default: 2023-06-01]
    #[arg(long, value_name = "DATE")]
    api_version: Option<String>,
    /// The environment variable that holds the server's key [default: the vendor's standard one,
    /// at the vendor's server only]
    #[arg(long, value_name = "NAME", value_parser = variable)]
    key_variable: Option<String>,
    /// The longest reply, thinking included [default: 64000 for a model whose price hone knows,
    /// else 16000; raised if a reply is cut off]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    max_tokens: Option<u32>,
    /// How often a failed call is tried again [default: 8]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Offer the model no tools; it replies with a whole file
    #[arg(long)]
    no_tools: bool,
    /// Ask for whole replies, and not for streams
    #[arg(long)]
    no_stream: bool,
    /// For --agent command, a line for the shell, run in the kernel's folder; for claude or codex,
    /// the program's path
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,
    /// How long claude, codex or a command may take over one round [default: 1h]
    #[arg(long, value_parser = crate::value_parsers::duration, value_name = "TIME")]
    round_time: Option<Duration>,
    /// A second model, which reads each would-be promotion and may object
    #[arg(long, value_name = "MODEL")]
    reviewer: Option<String>,
    /// The reviewer's server [default: the proposer's, if that is of the same vendor]
    #[arg(long, value_name = "URL")]
    reviewer_base_url: Option<String>,
    /// The variable that holds that server's key, as --key-variable
    #[arg(long, value_name = "NAME", value_parser = variable)]
    reviewer_key_variable: Option<String>,
    /// The reviewer's price, as --price
    #[arg(long, value_name = "INPUT,OUTPUT")]
    reviewer_price: Option<Price>,
    /// A cheaper model, to read sources at a plateau [default: the proposer]
    #[arg(long, value_name = "MODEL")]
    reader: Option<String>,
    /// The reader's server, as --reviewer-base-url
    #[arg(long, value_name = "URL")]
    reader_base_url: Option<String>,
    /// The variable that holds that server's key, as --key-variable
    #[arg(long, value_name = "NAME", value_parser = variable)]
    reader_key_variable: Option<String>,
    /// The reader's price, as --price
    #[arg(long, value_name = "INPUT,OUTPUT")]
    reader_price: Option<Price>,
}

fn variable(name: &str) -> Result<String, &'static str> {
    let is_name = name
        .chars()
        .all(|letter| letter.is_ascii_uppercase() || letter.is_ascii_digit() || letter == '_');
    is_name
        .then(|| name.to_owned())
        .ok_or("give the variable's name, such as OPENROUTER_API_KEY, and not the key")
}

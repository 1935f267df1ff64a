//! Each coding agent's command line, and reading what it prints.

use std::path::Path;
use std::process::Command;

use hone_core::{Error, Result, text};
use hone_ledger::Cost;
use serde_json::{Value, json};

use crate::keys::{self, Key};
use crate::model::{Cause, Usage, anthropic_usage, tokens, unknown_price};
use crate::{Api, Budget, OutsideSettings, Program};

/// What an agent's output says of its round.
pub struct Account {
    /// With none, it may have spent anything.
    pub cost: Option<Cost>,
    pub last_words: String,
    /// What it says went wrong, which its exit status may not show.
    pub error: Option<String>,
    /// It stopped at the dollars that it was allowed.
    pub is_spent: bool,
}

impl OutsideSettings {
    fn executable(&self) -> String {
        self.command
            .clone()
            .unwrap_or_else(|| self.program.to_string())
    }

    /// The key for the server that `--base-url` names. Without one, the program finds its own.
    fn key(&self) -> Result<Option<Key>> {
        let api = if self.program == Program::Claude {
            Api::Messages
        } else {
            Api::Responses
        };
        let Some(url) = &self.base_url else {
            return Ok(None);
        };
        keys::for_server(api, url, self.key_variable.as_deref())
    }

    /// Left to itself, claude would give its login to whatever server it is pointed at.
    fn claude_credentials(&self, command: &mut Command) -> Result<()> {
        let is_its_own =
            |url: &String| self.key_variable.is_none() && keys::is_own_service(Api::Messages, url);
        if self.base_url.as_ref().is_none_or(is_its_own) {
            return Ok(());
        }
        command
            .env_remove("ANTHROPIC_AUTH_TOKEN")
            .env_remove("CLAUDE_CODE_OAUTH_TOKEN");
        let key = self.key()?;
        let secret = key.as_ref().map_or("none", |key| &key.secret);
        command.env("ANTHROPIC_API_KEY", secret);
        if key
            .as_ref()
            .is_none_or(|key| !key.variable.ends_with("KEY"))
        {
            command.env("ANTHROPIC_AUTH_TOKEN", secret);
        }
        Ok(())
    }

    /// Fails at once if it could do no work, or if its cost could not be counted against a cap.
    pub(crate) fn check(&self, budget: Budget) -> Result<()> {
        self.key()?;
        let package = match self.program {
            Program::Command if self.command.is_none() => {
                return Err(Error::input("`--agent command` needs a command").hint(
                    "add `--command 'my-agent --flags'`; it gets the brief on its standard input",
                ));
            }
            Program::Command => return Ok(()),
            Program::Codex if budget.usd.is_some() && self.price.is_none() => {
                return Err(unknown_price(
                    self.model.as_deref().unwrap_or("codex's model"),
                ));
            }
            Program::Codex => "@openai/codex",
            Program::Claude => "@anthropic-ai/claude-code",
        };
        let missing = |_| {
            Error::machine(format!("`{}` was not found", self.executable())).hint(format!(
                "run `npm install -g {package}`, or give its path as `--command`"
            ))
        };
        which::which(self.executable()).map(drop).map_err(missing)
    }

    /// How far caps on dollars and tokens can be kept.
    pub(crate) fn caveat(&self) -> &'static str {
        match self.program {
            Program::Claude => {
                "claude is told what is left of --max-usd, and looks after each of its calls, so \
                 each open round may pass it by one call; tokens are counted between rounds"
            }
            Program::Codex => {
                "codex says what it has used only as a round succeeds, so each open round may pass \
                 the cap, and one that fails is charged all that it was allowed"
            }
            Program::Command => {
                "a command does not say what it spends, so only --rounds and --time hold it"
            }
        }
    }

    /// With `tools`, the socket of its round. The prompt goes on its standard input.
    pub(super) fn command(&self, tools: Option<&Path>, usd: Option<f64>) -> Result<Command> {
        let own = hone_sandbox::own_program()?;
        let mut command = hone_sandbox::tethered(match self.program {
            Program::Command => "sh".into(),
            _ => which::which(self.executable()).map_err(Error::machine)?,
        })?;
        let option = |name: &str, value: Option<String>| {
            value
                .into_iter()
                .flat_map(|value| [name.to_owned(), value])
                .collect::<Vec<_>>()
        };
        if self.program == Program::Claude {
            self.claude_credentials(&mut command)?;
        }
        let server = tools.map(|socket| json!(["mcp", "--round", socket]));
        match self.program {
            Program::Command => command.args(["-c", &self.executable()]),
            Program::Claude => command
                .args(
                    "--print --output-format stream-json --verbose --permission-mode dontAsk \
                     --no-session-persistence --strict-mcp-config"
                        .split(' '),
                )
                .args([
                    "--tools",
                    if tools.is_some() {
                        "Read,Edit,Write"
                    } else {
                        ""
                    },
                    "--allowedTools",
                    "mcp__hone,Edit(./**)",
                ])
                .args(option(
                    "--mcp-config",
                    server.map(|args| {
                        json!({ "mcpServers": { "hone": { "command": own, "args": args } } })
                            .to_string()
                    }),
                ))
                .args(option("--model", self.model.clone()))
                .args(option("--effort", self.effort.clone()))
                .args(option("--max-budget-usd", usd.map(|usd| usd.to_string())))
                .envs(self.base_url.iter().map(|url| ("ANTHROPIC_BASE_URL", url)))
                .env("ENABLE_TOOL_SEARCH", "false"),
            Program::Codex => {
                // JSON's strings and lists are TOML's too.
                let seconds = self.round_time.as_secs().max(1);
                let server = server.map(|args| {
                    format!(
                        "mcp_servers.hone={{command={},args={args},default_tools_approval_mode=\"\
                         approve\",tool_timeout_sec={seconds}}}",
                        json!(own)
                    )
                });
                let key = self
                    .key()?
                    .map(|key| format!(",env_key={}", json!(key.variable)))
                    .unwrap_or_default();
                let provider = self.base_url.as_ref().map(|url| {
                    format!(
                        "model_providers.hone={{name=\"hone\",base_url={},wire_api=\"responses\"\
                         {key}}}",
                        json!(url)
                    )
                });
                let settings = [
                    server,
                    provider.as_ref().map(|_| "model_provider=hone".into()),
                    provider,
                    self.effort
                        .as_ref()
                        .map(|effort| format!("model_reasoning_effort={}", json!(effort))),
                ];
                command
                    .args(
                        "exec --json --ephemeral --skip-git-repo-check --sandbox workspace-write"
                            .split(' '),
                    )
                    .args(
                        settings
                            .into_iter()
                            .flat_map(|setting| option("-c", setting)),
                    )
                    .args(option("--model", self.model.clone()))
                    .arg("-")
            }
        };
        Ok(command)
    }

    pub(super) fn account(&self, lines: &[Value]) -> Account {
        let last = |kind: &str| {
            lines
                .iter()
                .rfind(|line| line["type"] == kind)
                .unwrap_or(&Value::Null)
        };
        let words = |value: &Value| value.as_str().unwrap_or_default().trim().to_owned();
        match self.program {
            Program::Command => Account {
                cost: Some(Cost::default()),
                last_words: text::join(
                    lines.iter().map(|line| {
                        line.as_str()
                            .map_or_else(|| line.to_string(), str::to_owned)
                    }),
                    "\n",
                ),
                error: None,
                is_spent: false,
            },
            Program::Claude => {
                let result = last("result");
                let usd = result["total_cost_usd"].as_f64().filter(|usd| *usd >= 0.0);
                let is_refused = result["stop_reason"] == "refusal";
                let has_failed = result["is_error"] == true;
                // No round is completed without tokens, so a count of zero is no count.
                let cost = anthropic_usage(&result["usage"])
                    .filter(|usage| usage.input() > 0 || usd > Some(0.0) || has_failed)
                    .map(|usage| usage.cost(self.price))
                    .map(|cost| Cost {
                        usd: cost.usd.or(usd),
                        ..cost
                    });
                let last_words = words(&result["result"]);
                let error = match result["result"].as_str().or(result["errors"][0].as_str()) {
                    said if is_refused => Some(format!(
                        "the model would not answer (refusal). {}",
                        said.unwrap_or("")
                    )),
                    said if has_failed => said.or(result["subtype"].as_str()).map(str::to_owned),
                    _ => None,
                };
                Account {
                    cost,
                    last_words,
                    error,
                    is_spent: result["subtype"] == "error_max_budget_usd",
                }
            }
            Program::Codex => {
                let message = lines
                    .iter()
                    .rfind(|line| line["item"]["type"] == "agent_message");
                let error = &last("turn.failed")["error"];
                let usage = match codex_usage(&last("turn.completed")["usage"]) {
                    None if was_codex_turned_away(lines, error) => Some(Usage::default()),
                    usage => usage,
                };
                Account {
                    cost: usage.map(|usage| usage.cost(self.price)),
                    last_words: words(
                        message.map_or(&error["message"], |line| &line["item"]["text"]),
                    ),
                    error: error["message"].as_str().map(str::to_owned),
                    is_spent: false,
                }
            }
        }
    }
}

/// Reads and writes of the cache are among the input's tokens, and reasoning is among the output's.
fn codex_usage(usage: &Value) -> Option<Usage> {
    let input = tokens(&usage["input_tokens"]);
    let cache_reads = tokens(&usage["cached_input_tokens"]);
    let uncached = input.saturating_sub(cache_reads);
    // Where it does not say how much was written to the cache, all of it may have been.
    let cache_writes = usage
        .get("cache_write_input_tokens")
        .map_or(uncached, tokens)
        .min(uncached);
    let output = tokens(&usage["output_tokens"]);
    (input > 0 && output > 0).then_some(Usage {
        fresh_input: uncached - cache_writes,
        cache_writes,
        cache_reads,
        output,
    })
}

/// Whether it failed for want of a login or of credit, before its model had done anything.
fn was_codex_turned_away(lines: &[Value], error: &Value) -> bool {
    let has_worked = lines
        .iter()
        .any(|line| line["item"].is_object() && line["item"]["type"] != "error");
    let is_unauthorized = error["message"]
        .as_str()
        .is_some_and(|message| message.contains("401 Unauthorized"));
    !has_worked && (is_unauthorized || matches!(Cause::of(None, error), Cause::Key | Cause::Credit))
}

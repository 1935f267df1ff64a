//! Each coding agent's command line.

use std::path::Path;
use std::process::Command;

use hone_core::{Error, Result};
use hone_llm::{Api, ApiKey, unknown_price};
use serde_json::json;

use crate::settings::{Budget, OutsideSettings, Program};

const CLAUDE_FLAGS: &str = "--print --output-format stream-json --verbose --permission-mode \
                            dontAsk --no-session-persistence --strict-mcp-config";
const CODEX_FLAGS: &str = "exec --json --ephemeral --skip-git-repo-check --sandbox workspace-write";

/// Fails at once if the agent could do no work, or its cost could not be counted against a cap.
pub fn check(agent: &OutsideSettings, budget: Budget) -> Result<()> {
    key(agent)?;
    let package = match agent.program {
        Program::Command if agent.command.is_none() => {
            return Err(Error::input("`--agent command` needs a command").hint(
                "add `--command 'my-agent --flags'`; it gets the brief on its standard input",
            ));
        }
        Program::Command => return Ok(()),
        Program::Codex if budget.usd.is_some() && agent.price.is_none() => {
            let model = agent.model.as_deref().unwrap_or("codex's model");
            return Err(unknown_price(model));
        }
        Program::Codex => "@openai/codex",
        Program::Claude => "@anthropic-ai/claude-code",
    };
    let executable = executable(agent);
    if which::which(&executable).is_err() {
        let hint = format!("run `npm install -g {package}`, or give its path as `--command`");
        return Err(Error::machine(format!("`{executable}` was not found")).hint(hint));
    }
    Ok(())
}

/// How far caps on dollars and tokens can be kept with this program.
pub fn budget_caveat(program: Program) -> &'static str {
    match program {
        Program::Claude => {
            "claude is told what is left of --max-usd, and looks after each of its calls, so each \
             open round may pass it by one call; tokens are counted between rounds"
        }
        Program::Codex => {
            "codex says what it has used only as a round succeeds, so each open round may pass the \
             cap, and one that fails is charged all that it was allowed"
        }
        Program::Command => {
            "a command does not say what it spends, so only --rounds and --time hold it"
        }
    }
}

/// The agent reaches its round's tools at `socket`, and reads its prompt from standard input.
pub fn command(
    agent: &OutsideSettings,
    socket: Option<&Path>,
    usd: Option<f64>,
) -> Result<Command> {
    let mut command = hone_sandbox::tethered(match agent.program {
        Program::Command => "sh".into(),
        _ => which::which(executable(agent)).map_err(Error::machine)?,
    })?;
    match agent.program {
        Program::Command => _ = command.args(["-c", &executable(agent)]),
        Program::Claude => claude(&mut command, agent, socket, usd)?,
        Program::Codex => codex(&mut command, agent, socket)?,
    }
    Ok(command)
}

fn executable(agent: &OutsideSettings) -> String {
    let given = agent.command.clone();
    given.unwrap_or_else(|| agent.program.to_string())
}

/// The key for the server that `--base-url` names. Without that flag, the agent finds its own.
fn key(agent: &OutsideSettings) -> Result<Option<ApiKey>> {
    let Some(url) = &agent.base_url else {
        return Ok(None);
    };
    let api = match agent.program {
        Program::Claude => Api::MESSAGES,
        Program::Codex | Program::Command => Api::RESPONSES,
    };
    ApiKey::for_server(api.vendor(), url, agent.key_variable.as_deref())
}

fn claude(
    command: &mut Command,
    agent: &OutsideSettings,
    socket: Option<&Path>,
    usd: Option<f64>,
) -> Result<()> {
    let tools = socket.map_or("", |_| "Read,Edit,Write");
    command
        .args(CLAUDE_FLAGS.split(' '))
        .args(["--tools", tools])
        .args(["--allowedTools", "mcp__hone,Edit(./**)"])
        .env("ENABLE_TOOL_SEARCH", "false");
    if let Some(socket) = socket {
        let own = hone_sandbox::own_program()?;
        let server = json!({ "command": own, "args": ["mcp", "--round", socket] });
        let config = json!({ "mcpServers": { "hone": server } });
        command.args(["--mcp-config", &config.to_string()]);
    }
    if let Some(model) = &agent.model {
        command.args(["--model", model]);
    }
    if let Some(effort) = &agent.effort {
        command.args(["--effort", effort]);
    }
    if let Some(usd) = usd {
        command.args(["--max-budget-usd", &usd.to_string()]);
    }
    if let Some(url) = &agent.base_url {
        command.env("ANTHROPIC_BASE_URL", url);
        if agent.key_variable.is_some() || !Api::MESSAGES.vendor().key_belongs_to(url) {
            replace_claude_login(command, key(agent)?);
        }
    }
    Ok(())
}

/// Left to itself, claude would give its login to whatever server it is pointed at.
fn replace_claude_login(command: &mut Command, key: Option<ApiKey>) {
    let secret = key.as_ref().map_or("none", |key| &key.secret);
    command
        .env_remove("ANTHROPIC_AUTH_TOKEN")
        .env_remove("CLAUDE_CODE_OAUTH_TOKEN")
        .env("ANTHROPIC_API_KEY", secret);
    if key.as_ref().is_none_or(ApiKey::is_bearer_token) {
        command.env("ANTHROPIC_AUTH_TOKEN", secret);
    }
}

/// Codex takes its settings as TOML, whose strings and lists can be written as JSON.
fn codex(command: &mut Command, agent: &OutsideSettings, socket: Option<&Path>) -> Result<()> {
    let mut settings = Vec::new();
    if let Some(socket) = socket {
        let fields = [
            format!("command={}", json!(hone_sandbox::own_program()?)),
            format!("args={}", json!(["mcp", "--round", socket])),
            r#"default_tools_approval_mode="approve""#.into(),
            format!("tool_timeout_sec={}", agent.round_time.as_secs().max(1)),
        ];
        settings.push(format!("mcp_servers.hone={{{}}}", fields.join(",")));
    }
    if let Some(url) = &agent.base_url {
        let mut fields = format!(
            r#"name="hone",base_url={},wire_api="responses""#,
            json!(url)
        );
        if let Some(key) = key(agent)? {
            fields += &format!(",env_key={}", json!(key.variable));
        }
        settings.push("model_provider=hone".into());
        settings.push(format!("model_providers.hone={{{fields}}}"));
    }
    if let Some(effort) = &agent.effort {
        settings.push(format!("model_reasoning_effort={}", json!(effort)));
    }
    command.args(CODEX_FLAGS.split(' '));
    for setting in &settings {
        command.args(["-c", setting]);
    }
    if let Some(model) = &agent.model {
        command.args(["--model", model]);
    }
    command.arg("-");
    Ok(())
}

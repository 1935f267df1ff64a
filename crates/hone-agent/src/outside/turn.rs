//! One life of an outside agent: started with a prompt, within the budget, and with all that it
//! printed in the ledger.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use hone_core::{Context, Result, secrets, text};
use hone_ledger::{Call, CallPurpose, CallState, Cost};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::purse::Grant;
use crate::{Ending, OutsideSettings, Program, Session};

const MAX_OUTPUT_BYTES: u64 = 32 << 20;
/// Less would not pay for one call.
const MIN_USD: f64 = 0.01;

pub struct Turn<'s, 'a> {
    settings: &'s OutsideSettings,
    grant: Grant<'s, 'a>,
    process: Group,
    printed: [File; 2],
    deadline: tokio::time::Instant,
}

/// Dropping it kills the agent, and whatever that has started.
struct Group(tokio::process::Child, Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if they are all gone already.
        let _ = self
            .1
            .map(|leader| rustix::process::kill_process_group(leader, Signal::KILL));
    }
}

/// How a turn ended.
pub enum Exit {
    Done,
    Failed(String),
    Stopped(Ending),
}

impl<'s, 'a> Turn<'s, 'a> {
    /// `tools` is the socket of its round, and `place` sets its folder and its variables.
    pub fn start(
        session: &'s Session<'a>,
        settings: &'s OutsideSettings,
        (purpose, round): (CallPurpose, Option<u32>),
        (prompt, tools): (&str, Option<&Path>),
        place: impl FnOnce(&mut Command),
    ) -> Result<Result<Self, Ending>> {
        let (usd, tokens) = if settings.program == Program::Command {
            (None, None)
        } else {
            session.left()?
        };
        let share = usd.map(|usd| usd / f64::from(session.parallel()));
        let spent = share
            .filter(|share| *share < MIN_USD)
            .map(|_| Ending::Budget)
            .or((tokens == Some(0)).then_some(Ending::Tokens));
        if let Some(ending) = session.must_stop().or(spent) {
            return Ok(Err(ending));
        }
        let (mut input, printed) = (
            tempfile::tempfile()?,
            [tempfile::tempfile()?, tempfile::tempfile()?],
        );
        input
            .write_all(prompt.as_bytes())
            .and_then(|()| input.rewind())?;
        let mut command = settings.command(tools, share)?;
        place(
            command
                .process_group(0)
                .stdin(input)
                .stdout(printed[0].try_clone()?)
                .stderr(printed[1].try_clone()?),
        );
        let (model, sent) = (
            session.settings.agent.proposer(),
            [json!({ "role": "user", "content": prompt })],
        );
        // One that ends without saying what it has used is charged its whole share.
        let input_tokens = tokens.map_or(0, |tokens| tokens / u64::from(session.parallel()));
        let worst = Cost {
            usd: share,
            input_tokens,
            output_tokens: 0,
        };
        let grant = session.grant(
            &Call {
                round,
                purpose,
                about: None,
                model: &model,
                instructions: None,
                sent: &sent,
            },
            0,
            worst,
        )?;
        let child = match tokio::process::Command::from(command)
            .spawn()
            .doing("starting the agent")
        {
            Ok(child) => child,
            Err(fault) => {
                let nothing = Cost {
                    usd: Some(0.0),
                    ..Cost::default()
                };
                return grant
                    .close(
                        CallState::Refused,
                        nothing,
                        &json!({ "error": fault.message }),
                    )
                    .and(Err(fault));
            }
        };
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32));
        let deadline = tokio::time::Instant::now()
            + settings
                .round_time
                .min(std::time::Duration::from_secs(1 << 30));
        Ok(Ok(Self {
            settings,
            grant,
            process: Group(child, leader),
            printed,
            deadline,
        }))
    }

    /// It can be dropped, and called again.
    pub async fn wait(&mut self, session: &Session<'_>) -> Exit {
        match session
            .unless_stopped(tokio::time::timeout_at(
                self.deadline,
                self.process.0.wait(),
            ))
            .await
        {
            Err(ending) => Exit::Stopped(ending),
            Ok(Err(_)) => Exit::Failed(format!(
                "was stopped after {}",
                humantime::format_duration(self.settings.round_time)
            )),
            Ok(Ok(Ok(status))) if status.success() => Exit::Done,
            Ok(Ok(status)) => Exit::Failed(format!(
                "ended with {}",
                status.map_or_else(|error| error.to_string(), |status| status.to_string())
            )),
        }
    }

    /// Records it, and returns how it ended and its last words.
    pub fn close(self, exit: Exit) -> Result<(Exit, String)> {
        let Self {
            settings,
            grant,
            process,
            printed,
            ..
        } = self;
        drop(process);
        // An agent with a shell may print its environment, or its own command line.
        let [output, errors] =
            printed.map(|file| secrets::hidden(&last_of(file).unwrap_or_default()));
        let lines = Vec::from_iter(output.lines().map(|line| {
            serde_json::from_str(line)
                .ok()
                .filter(Value::is_object)
                .unwrap_or_else(|| json!(line))
        }));
        let (account, worst) = (settings.account(&lines), grant.worst);
        let state = if account.cost.is_some() {
            CallState::Answered
        } else {
            CallState::Lost
        };
        let reply = json!({ "text": account.last_words, "output": lines, "errors": text::clip(&errors, 1 << 16) });
        grant.close(state, account.cost.unwrap_or(worst), &reply)?;
        let exit = match exit {
            Exit::Done if account.error.is_some() => Exit::Failed("failed".into()),
            exit => exit,
        };
        let exit = match exit {
            Exit::Failed(_) if account.is_spent => Exit::Stopped(Ending::Budget),
            Exit::Failed(how) => {
                let printed = [account.last_words.as_str(), errors.trim()]
                    .into_iter()
                    .find_map(|said| said.lines().last());
                let said = account.error.as_deref().or(printed);
                Exit::Failed(format!(
                    "{} {how}: {}",
                    settings.program,
                    text::clip(said.unwrap_or("it printed nothing"), 400)
                ))
            }
            exit => exit,
        };
        Ok((exit, account.last_words))
    }
}

fn last_of(mut file: File) -> std::io::Result<String> {
    let (length, mut bytes) = (file.metadata()?.len(), Vec::new());
    file.seek(std::io::SeekFrom::Start(
        length.saturating_sub(MAX_OUTPUT_BYTES),
    ))?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

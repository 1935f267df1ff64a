//! A coding agent's process: started with a prompt, held to the budget, and with all that it prints
//! recorded in the ledger.

use std::ffi::OsString;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::ControlFlow;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use hone_core::{CallState, Context, Cost, Result, secrets, text};
use hone_ledger::{Call, CallPurpose, Ending};
use hone_llm::{Reservation, SpendingBudget, user_message};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout_at};

use super::account::Account;
use super::launch;
use crate::budget::spending::OpenCall;
use crate::budget::stop::StopSignal;
use crate::harness::Harness;
use crate::settings::{OutsideSettings, Program};

const MAX_OUTPUT_BYTES: u64 = 32 << 20;
const MAX_STORED_ERRORS: usize = 1 << 16;
/// Less would not pay for one call.
const MIN_USD: f64 = 0.01;
/// Keeps a huge `round_time` from overflowing the clock.
const MAX_ROUND_TIME: Duration = Duration::from_secs(1 << 30);

/// What an agent is started for.
pub struct AgentJob<'a> {
    pub purpose: CallPurpose,
    pub round: Option<u32>,
    pub prompt: &'a str,
    /// Where it reaches its round's tools, if it has any.
    pub socket: Option<&'a Path>,
    pub folder: &'a Path,
    pub variables: Vec<(&'static str, OsString)>,
}

pub struct AgentProcess<'h> {
    agent: &'h OutsideSettings,
    call: OpenCall<'h>,
    group: ProcessGroup,
    stdout: File,
    stderr: File,
    deadline: Instant,
}

/// Dropping it kills the agent, and whatever that has started.
struct ProcessGroup {
    leader: Child,
    id: Option<Pid>,
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            // This fails only if they are all gone already.
            let _ = rustix::process::kill_process_group(id, Signal::KILL);
        }
    }
}

pub enum Exit {
    Done,
    Failed(String),
    Stopped(Ending),
}

impl<'h> AgentProcess<'h> {
    /// Starts the agent, unless the run must stop or cannot pay for it.
    pub fn start(
        harness: &'h Harness,
        agent: &'h OutsideSettings,
        job: AgentJob,
    ) -> Result<ControlFlow<Ending, Self>> {
        let left = match agent.program {
            Program::Command => SpendingBudget::default(),
            Program::Claude | Program::Codex => harness.spending.left()?,
        };
        if let Some(ending) = harness.stop.ending() {
            return Ok(ControlFlow::Break(ending));
        }
        let share = match share_of(left, harness.run.parallel()) {
            ControlFlow::Continue(share) => share,
            ControlFlow::Break(ending) => return Ok(ControlFlow::Break(ending)),
        };

        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(job.prompt.as_bytes())?;
        stdin.rewind()?;
        let stdout = tempfile::tempfile()?;
        let stderr = tempfile::tempfile()?;
        let mut command = launch::command(agent, job.socket, share.usd)?;
        command
            .process_group(0)
            .current_dir(job.folder)
            .envs(job.variables)
            .stdin(stdin)
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);

        let call = Call {
            round: job.round,
            purpose: job.purpose,
            about: None,
            model: &harness.run.settings.agent.proposer(),
            instructions: None,
            sent: &[user_message(job.prompt)],
        };
        let call = harness.spending.open_call(&call, 0, share)?;
        let leader = match Command::from(command).spawn().doing("starting the agent") {
            Ok(leader) => leader,
            Err(fault) => {
                let nothing = Cost {
                    usd: Some(0.0),
                    ..Cost::default()
                };
                let reply = json!({ "error": fault.message });
                call.close(CallState::Refused, nothing, &reply)?;
                return Err(fault);
            }
        };
        let id = leader.id().and_then(|id| Pid::from_raw(id as i32));
        Ok(ControlFlow::Continue(Self {
            agent,
            call,
            group: ProcessGroup { leader, id },
            stdout,
            stderr,
            deadline: Instant::now() + agent.round_time.min(MAX_ROUND_TIME),
        }))
    }

    /// The future may be dropped, and this called again.
    pub async fn wait(&mut self, stop: &StopSignal) -> Exit {
        let round_time = humantime::format_duration(self.agent.round_time);
        let exited = async {
            let Ok(status) = timeout_at(self.deadline, self.group.leader.wait()).await else {
                return Exit::Failed(format!("was stopped after {round_time}"));
            };
            match status {
                Ok(status) if status.success() => Exit::Done,
                Ok(status) => Exit::Failed(format!("ended with {status}")),
                Err(error) => Exit::Failed(format!("ended with {error}")),
            }
        };
        let waited = stop.unless_stopped(exited).await;
        waited.unwrap_or_else(Exit::Stopped)
    }

    /// Kills what is left of the agent, and records its output and cost. Returns how it ended, in
    /// the light of that output, and its last message.
    pub fn close(self, exit: Exit) -> Result<(Exit, String)> {
        drop(self.group);
        // An agent with a shell may print its environment, or its own command line.
        let output = secrets::hidden(&tail_of(self.stdout).unwrap_or_default());
        let errors = secrets::hidden(&tail_of(self.stderr).unwrap_or_default());
        let lines = Vec::from_iter(output.lines().map(object_or_text));
        let account = Account::of(self.agent, &lines);
        let reply = json!({
            "text": account.last_words,
            "output": lines,
            "errors": text::clip(&errors, MAX_STORED_ERRORS),
        });
        // An agent that does not say what it has used is charged its whole share.
        let share = self.call.worst;
        match account.cost {
            Some(cost) => self.call.close(CallState::Answered, cost, &reply)?,
            None => self.call.close(CallState::Lost, share, &reply)?,
        }

        let how = match exit {
            Exit::Failed(how) => how,
            Exit::Done if account.error.is_some() => "failed".into(),
            exit => return Ok((exit, account.last_words)),
        };
        if account.is_out_of_budget {
            return Ok((Exit::Stopped(Ending::Budget), account.last_words));
        }
        let said = (account.error.as_deref())
            .or(account.last_words.lines().last())
            .or(errors.trim().lines().last())
            .unwrap_or("it printed nothing");
        let why = format!("{} {how}: {}", self.agent.program, text::clip(said, 400));
        Ok((Exit::Failed(why), account.last_words))
    }
}

/// What one of `parallel` agents may spend, unless that is too little to start it.
fn share_of(left: SpendingBudget, parallel: u32) -> ControlFlow<Ending, Cost> {
    let usd = left.usd.map(|usd| usd / f64::from(parallel));
    if usd.is_some_and(|usd| usd < MIN_USD) {
        return ControlFlow::Break(Ending::Budget);
    }
    if left.tokens == Some(0) {
        return ControlFlow::Break(Ending::Tokens);
    }
    ControlFlow::Continue(Cost {
        usd,
        input_tokens: left.tokens.unwrap_or(0) / u64::from(parallel),
        output_tokens: 0,
    })
}

fn object_or_text(line: &str) -> Value {
    match serde_json::from_str(line) {
        Ok(object @ Value::Object(_)) => object,
        _ => line.into(),
    }
}

fn tail_of(mut file: File) -> std::io::Result<String> {
    let start = file.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(usd: Option<f64>, tokens: Option<u64>) -> ControlFlow<Ending, Cost> {
        let left = SpendingBudget {
            usd,
            tokens,
            calls_in_flight: 0,
        };
        share_of(left, 4)
    }

    #[test]
    fn parallel_agents_split_what_is_left_and_none_starts_on_less_than_a_cent() {
        let quarter = Cost {
            usd: Some(0.5),
            input_tokens: 25,
            output_tokens: 0,
        };
        assert_eq!(share(Some(2.0), Some(100)), ControlFlow::Continue(quarter));
        assert_eq!(share(Some(0.03), None), ControlFlow::Break(Ending::Budget));
        assert_eq!(share(None, Some(0)), ControlFlow::Break(Ending::Tokens));
    }
}

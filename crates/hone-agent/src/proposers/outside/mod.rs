//! Coding agents as proposers: programs that are started for a round. They edit files in a folder,
//! and have the same tools and rules as a model.

mod account;
pub mod launch;
mod process;
mod round_folder;
pub mod socket;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use hone_core::{Context, Error, Result, secrets};
use hone_ledger::{CallPurpose, Ending, Round};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::timeout;

use self::process::{AgentJob, AgentProcess, Exit};
use self::round_folder::RoundFolder;
use self::socket::ROUND_VARIABLE;
use crate::budget::spending::TextAnswer;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::in_folder;
use crate::round::rules::{RoundEnd, RoundTally};
use crate::round::workbench::Workbench;
use crate::settings::{OutsideSettings, Program};
use crate::tools::reply::{ToolError, ToolReply, ignoring_mistakes};
use crate::tools::request::{Step, Submission, ToolRequest, Via};

/// How long a request or its reply may take to cross the socket.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);

/// Starts the agent in a folder of its own, and serves its requests until it exits.
pub async fn round(
    harness: &Harness,
    agent: &OutsideSettings,
    round: Round,
) -> Result<RoundEnd, Halt> {
    let run = &harness.run;
    // The agent that was cut off had something to show, and its conversation is gone.
    if RoundTally::of(run, round.number)?.has_correct_attempt {
        return Ok(RoundEnd::Completed);
    }
    let scratch = RoundFolder::new(run, round.number, run.parent(round.parent)?.candidate)?;
    let folder = scratch.kernel();
    let socket = scratch.beside("socket");
    let listener = UnixListener::bind(&socket)
        .doing("opening a socket for the agent")
        .map_err(|error| error.hint("set TMPDIR to a shorter path"))?;
    let via = match agent.program {
        Program::Command => Via::Shell,
        Program::Claude | Program::Codex => Via::Mcp,
    };
    let brief = in_folder::brief(harness, &round, &folder, via).await?;
    let brief_file = scratch.beside("brief.md");
    fs_err::write(&brief_file, &brief.text)?;
    let mut bench = Workbench::new(harness, round)?;

    let job = AgentJob {
        purpose: CallPurpose::Proposal,
        round: Some(bench.round.number),
        prompt: &brief.text,
        socket: Some(&socket),
        folder: &folder,
        variables: vec![
            ("PATH", path_with_hone()?),
            ("HONE_RUN", run.store.id().into()),
            ("HONE_HOME", run.home.path().into()),
            (ROUND_VARIABLE, socket.clone().into()),
            ("HONE_BRIEF", brief_file.into()),
            ("HONE_KERNEL", folder.join(&bench.draft.main).into()),
        ],
    };
    let mut process = match AgentProcess::start(harness, agent, job)? {
        ControlFlow::Continue(process) => process,
        ControlFlow::Break(ending) => return Ok(RoundEnd::CutShort(ending)),
    };
    let exit = loop {
        let stream = tokio::select! {
            exit = process.wait(&harness.stop) => break exit,
            Ok((stream, _)) = listener.accept() => stream,
        };
        if let Err(halt) = serve(stream, &mut bench, &folder, &brief).await {
            process.close(Exit::Stopped(Ending::Failed))?;
            return Err(halt);
        }
    };
    let (exit, last_words) = process.close(exit)?;

    // An agent that only edits, and says why, has handed its work in.
    if matches!(exit, Exit::Done) && !bench.tally()?.is_over() {
        bench.wants_profiles = false;
        let request = ToolRequest::Submit(Submission::new(&last_words));
        ignoring_mistakes(in_folder::call(&mut bench, &folder, request, None).await)?;
    }
    Ok(match exit {
        Exit::Stopped(ending) => RoundEnd::CutShort(ending),
        _ if bench.tally()?.attempts > 0 => RoundEnd::Completed,
        Exit::Failed(why) => RoundEnd::ProposerFailed(Error::machine(why).hint(
            "it runs in the kernel's folder, not here; `hone ledger transcript` shows all that it \
             printed",
        )),
        Exit::Done => {
            run.note("the agent handed in nothing new");
            RoundEnd::Completed
        }
    })
}

/// The user's search path, with this program's folder first.
fn path_with_hone() -> Result<OsString> {
    let own = hone_sandbox::own_program()?;
    let users = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = Vec::from_iter(own.parent().map(Path::to_owned));
    folders.extend(std::env::split_paths(&users));
    std::env::join_paths(folders).doing("making a search path")
}

/// Answers one request.
async fn serve(
    mut stream: UnixStream,
    bench: &mut Workbench<'_>,
    folder: &Path,
    brief: &ToolReply,
) -> Result<(), Halt> {
    let Ok(Ok(step)) = timeout(SOCKET_TIMEOUT, socket::receive(&mut stream)).await else {
        return Ok(());
    };
    let reply = match step {
        Step::Next { .. } => Ok(brief.clone()),
        Step::Finish => Err(Error::input("a round's agent cannot finish the run")),
        Step::Tool {
            mut request,
            kernel,
        } => {
            if let ToolRequest::Submit(submission) = &mut request {
                submission.hypothesis = secrets::hidden(&submission.hypothesis);
            }
            bench.wants_profiles = true;
            match in_folder::call(bench, folder, request, kernel).await {
                Ok(reply) => Ok(reply),
                Err(ToolError::Mistake(mistake)) => Err(mistake),
                Err(ToolError::Halt(halt)) => return Err(halt),
            }
        }
    };
    // An agent that has gone has no need of its answer.
    let _ = timeout(SOCKET_TIMEOUT, socket::send(&mut stream, &reply)).await;
    Ok(())
}

/// Asks the agent one question, with no tools and no kernel.
pub async fn consult(
    harness: &Harness,
    agent: &OutsideSettings,
    question: &str,
) -> Result<TextAnswer> {
    let scratch = tempfile::Builder::new().prefix("hone-reading-").tempdir()?;
    let brief_file = scratch.path().join("brief.md");
    fs_err::write(&brief_file, question)?;
    let job = AgentJob {
        purpose: CallPurpose::Reading,
        round: None,
        prompt: question,
        socket: None,
        folder: scratch.path(),
        variables: vec![
            ("HONE_BRIEF", brief_file.into()),
            ("HONE_READING", "1".into()),
        ],
    };
    let mut process = match AgentProcess::start(harness, agent, job)? {
        ControlFlow::Continue(process) => process,
        ControlFlow::Break(ending) => return Ok(TextAnswer::Stopped(ending)),
    };
    let exit = process.wait(&harness.stop).await;
    Ok(match process.close(exit)? {
        (Exit::Done, answer) => TextAnswer::Reply(answer),
        (Exit::Failed(why), _) => TextAnswer::Refused(Error::machine(why)),
        (Exit::Stopped(ending), _) => TextAnswer::Stopped(ending),
    })
}

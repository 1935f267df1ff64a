//! Proposers that are other programs, or people. They edit files in a folder, and have the same
//! tools and rules as a model.

mod folder;
mod programs;
mod round_folder;
mod socket;
mod step_api;
mod turn;

use std::path::Path;
use std::time::Duration;

use hone_core::{Blame, Candidate, Context, Error, Files, Result};
use hone_ledger::{CallPurpose, Round};
use serde_json::{Value, json};
use tokio::net::{UnixListener, UnixStream};

use self::round_folder::RoundFolder;
use self::socket::Asked;
pub use self::socket::{ROUND_VARIABLE, ask_round};
pub use self::step_api::StepApi;
use self::turn::{Exit, Turn};
use crate::brief::{Brief, Via};
use crate::model::Answer;
use crate::redactor::Redactor;
use crate::tools::{Input, Said};
use crate::workbench::{Refusal, Workbench};
use crate::{Ending, OutsideSettings, Program, Session};

/// For a request to arrive, once its connection is made.
const PATIENCE: Duration = Duration::from_secs(10);

/// `hone submit FILE` brings a kernel from elsewhere.
fn given_kernel(input: &Value) -> Result<Option<Candidate>> {
    let given =
        serde_json::from_value::<Option<Candidate>>(input["kernel"].clone()).map_err(|error| {
            Error::input(error)
                .at("`kernel`")
                .hint("leave it out, and edit the files")
        });
    given?.map(Candidate::checked).transpose()
}

/// Calls a tool on the kernel in `place`. The inner error is the proposer's to mend.
async fn work_in(
    place: &Path,
    bench: &mut Workbench<'_, '_>,
    tool: &str,
    input: &Value,
) -> Result<Result<Said>> {
    let given = match given_kernel(input) {
        Ok(given) => given,
        Err(mistake) => return Ok(Err(mistake)),
    };
    let needs_folder = given.is_none()
        && Input(input).optional("attempt").is_none()
        && !matches!(tool, "write_file" | "plan" | "search" | "read_source");
    let found = match folder::read(place, &bench.draft) {
        Ok(found) => found,
        Err(mistake) if needs_folder => return Ok(Err(mistake)),
        Err(_) => Candidate {
            files: Files::new(),
            ..bench.draft.clone()
        },
    };
    bench.draft = given.unwrap_or_else(|| found.clone());
    let is_given = bench.draft != found;
    let said = bench.call(tool, input).await;
    if !is_given && bench.draft != found {
        match tool {
            "write_file" | "edit_file" => folder::write(place, &found.files, &bench.draft.files)?,
            // The tuner's changes give way to any edits that were made meanwhile.
            _ => _ = folder::replace(place, &found.files, &bench.draft.files)?,
        }
    }
    match said {
        Ok(said) => Ok(Ok(said)),
        Err(Refusal::Mistake(mistake)) => Ok(Err(mistake)),
        Err(Refusal::Fault(error))
            if bench.session.settings.from_scratch && error.blame == Blame::Input =>
        {
            Err(Redactor::error(error))
        }
        Err(Refusal::Fault(error)) => Err(error),
    }
}

async fn brief_for(
    session: &Session<'_>,
    round: &Round,
    place: &Path,
    input: Input<'_>,
) -> Result<Said> {
    let via = if input.0["via"] == "mcp" {
        Via::Mcp
    } else {
        Via::Shell
    };
    let (
        Brief {
            instructions,
            round: brief,
            ..
        },
        main,
    ) = (
        Brief::of(session, round, via).await?,
        session.parent(round.parent)?.candidate.main,
    );
    let text = format!(
        "{instructions}\n\n{}\n\nThe kernel's folder is {}.",
        brief.trim_end(),
        place.display()
    );
    let json = json!({
        "run": session.run.id(),
        "round": round.number,
        "direction": round.direction,
        "parent": round.parent,
        "repo": place,
        "file": place.join(&main),
        "brief": text,
    });
    Ok(Said { text, json })
}

/// One round of an agent that is started for it, in a folder of its own. The inner error is the
/// agent's own failure.
pub(crate) async fn round(
    settings: &OutsideSettings,
    session: &Session<'_>,
    round: Round,
) -> Result<Result<Option<Ending>>> {
    let scratch = RoundFolder::new(
        session,
        round.number,
        session.parent(round.parent)?.candidate,
    )?;
    let place = scratch.kernel();
    let socket = scratch.beside("socket");
    let brief_file = scratch.beside("brief.md");
    let listener = UnixListener::bind(&socket)
        .doing("opening a socket for the agent")
        .map_err(|error| error.hint("set TMPDIR to a shorter path"))?;
    let via = json!({ "via": if settings.program == Program::Command { "shell" } else { "mcp" } });
    let brief = brief_for(session, &round, &place, Input(&via)).await?;
    let (number, mut bench) = (Some(round.number), Workbench::new(session, round)?);
    fs_err::write(&brief_file, &brief.text)?;

    let own = hone_sandbox::own_program()?;
    let users = std::env::var_os("PATH").unwrap_or_default();
    let path = std::env::join_paths(
        own.parent()
            .map(Into::into)
            .into_iter()
            .chain(std::env::split_paths(&users)),
    )
    .doing("making a search path")?;
    let settle_in = |command: &mut std::process::Command| {
        command
            .current_dir(&place)
            .env("PATH", path)
            .env("HONE_RUN", session.run.id())
            .env("HONE_HOME", session.home.path());
        command.envs([
            (ROUND_VARIABLE, &socket),
            ("HONE_BRIEF", &brief_file),
            ("HONE_KERNEL", &place.join(&bench.draft.main)),
        ]);
    };
    let mut turn = match Turn::start(
        session,
        settings,
        (CallPurpose::Proposal, number),
        (&brief.text, Some(&socket)),
        settle_in,
    )? {
        Ok(turn) => turn,
        Err(ending) => return Ok(Ok(Some(ending))),
    };
    let served = loop {
        tokio::select! {
            exit = turn.wait(session) => break Ok(exit),
            Ok((stream, _)) = listener.accept() => {
                if let Err(error) = serve(stream, &place, &mut bench, &brief).await {
                    break Err(error);
                }
            }
        }
    };
    let (exit, fault) = served.map_or_else(
        |error| (Exit::Stopped(Ending::Failed), Some(error)),
        |exit| (exit, None),
    );
    let (exit, last_words) = turn.close(exit)?;
    fault.map_or(Ok(()), Err)?;
    // One that only edits, and says why, has handed its work in.
    if matches!(exit, Exit::Done) && !bench.is_over()? {
        work_in(
            &place,
            &mut bench,
            "submit",
            &json!({ "hypothesis": last_words }),
        )
        .await?
        .ok();
    }
    Ok(match exit {
        Exit::Stopped(ending) => Ok(Some(ending)),
        _ if bench.attempt_count()? > 0 => Ok(None),
        Exit::Failed(why) => Err(Error::machine(why).hint(
            "it runs in the kernel's folder, not here; `hone ledger transcript` shows all that it \
             printed",
        )),
        Exit::Done => {
            session.note("the agent handed in nothing new");
            Ok(None)
        }
    })
}

/// One question, with no tools and no kernel.
pub(crate) async fn consult(
    settings: &OutsideSettings,
    session: &Session<'_>,
    question: &str,
) -> Result<Answer<String>> {
    let scratch = tempfile::Builder::new().prefix("hone-reading-").tempdir()?;
    let brief = scratch.path().join("brief.md");
    fs_err::write(&brief, question)?;
    let settle_in = |command: &mut std::process::Command| {
        command
            .current_dir(scratch.path())
            .env("HONE_BRIEF", &brief)
            .env("HONE_READING", "1");
    };
    let mut turn = match Turn::start(
        session,
        settings,
        (CallPurpose::Reading, None),
        (question, None),
        settle_in,
    )? {
        Ok(turn) => turn,
        Err(ending) => return Ok(Answer::Stop(ending)),
    };
    let exit = turn.wait(session).await;
    Ok(match turn.close(exit)? {
        (Exit::Done, answer) => Answer::Reply(answer),
        (Exit::Failed(why), _) => Answer::Refused(Error::machine(why)),
        (Exit::Stopped(ending), _) => Answer::Stop(ending),
    })
}

async fn serve(
    mut stream: UnixStream,
    place: &Path,
    bench: &mut Workbench<'_, '_>,
    brief: &Said,
) -> Result<()> {
    let Ok(Ok(Asked { tool, mut input })) =
        tokio::time::timeout(PATIENCE, socket::receive(&mut stream)).await
    else {
        return Ok(());
    };
    if let Some(Value::String(hypothesis)) = input.get_mut("hypothesis") {
        *hypothesis = hone_core::secrets::hidden(hypothesis);
    }
    let said = if tool == "next" {
        Ok(brief.clone())
    } else {
        work_in(place, bench, &tool, &input).await?
    };
    // An agent that has gone has no need of its answer.
    let _ = tokio::time::timeout(PATIENCE, socket::send(&mut stream, &said)).await;
    Ok(())
}

//! Running the judge server under MPS, where one kernel's fault on the GPU ends every client's use
//! of it, the judge server's too.
//!
//! The supervisor stands in the judge server's place and opens no GPU. It passes each job to a real
//! judge server. When a worker dies, it gives the verdict that the judge server may no longer be
//! able to, and starts the daemon and the judge server afresh for the next job.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use hone_build::Stop;
use hone_core::verdict::{Evidence, Finding, Rejection, Verdict};
use hone_core::{Blame, Candidate, Context, Error, Result, text};
use hone_sandbox::mps;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::archive::TaskArchive;
use crate::job::{Job, Opened, Opening, Outcome, SweepRequest, Trial};
use crate::wire;
use crate::worker::Death;

/// The server of a `hone` that has just ended may still be letting go of the GPU.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Answers the opening, and then jobs, as a judge server does.
pub fn serve(opening: Opening, archive: TaskArchive, scratch: &Path) -> Result<()> {
    let mut supervisor = Supervisor {
        opening,
        archive,
        scratch: scratch.into(),
        oracle: None,
    };
    match supervisor.start() {
        Ok((oracle, opened)) => {
            supervisor.oracle = Some(oracle);
            // The judge server sees only the daemon's GPU.
            let gpus = if opened.gpus == 0 {
                0
            } else {
                hone_device::cuda::count()
            };
            wire::write(&Ok(Opened { gpus, ..opened }))?;
        }
        Err(error) => return wire::write(&Err::<(), _>(error)),
    }
    while let Some(job) = wire::read()? {
        wire::write(&supervisor.run(job))?;
    }
    Ok(())
}

struct Supervisor {
    opening: Opening,
    archive: TaskArchive,
    scratch: PathBuf,
    oracle: Option<Client>,
}

/// A judge server, with its daemon. Dropping the daemon ends the judge server too, and so comes
/// before its folder is removed.
struct Client {
    daemon: mps::Daemon,
    jobs: ChildStdin,
    answers: BufReader<ChildStdout>,
    scratch: TempDir,
}

impl Supervisor {
    fn start(&self) -> Result<(Client, Opened)> {
        mps::control_program()?;
        match self.try_start() {
            Err(error) if error.blame == Blame::Machine => {
                std::thread::sleep(RETRY_PAUSE);
                self.try_start()
            }
            started => started,
        }
    }

    fn try_start(&self) -> Result<(Client, Opened)> {
        let mut oracle = Client::spawn(&self.scratch)?;
        let opened = match oracle.ask(&self.opening) {
            Ok(Some(opened)) => Ok(opened),
            Ok(None) => oracle.ask(&self.archive),
            Err(error) => Err(error),
        };
        let death = Death::take_all(oracle.scratch.path()).into_iter().next();
        let opened = opened.map_err(|error| match death {
            _ if error.blame != Blame::Machine => error,
            Some(death) => Stop::Rejected(death.rejection).blaming("the task's own code"),
            None => oracle.daemon.explaining(error),
        })?;
        oracle.daemon.require_server()?;
        Ok((oracle, opened))
    }

    fn run(&mut self, job: Job) -> Result<Outcome> {
        let start = Instant::now();
        if let Job::Screen(sweep_request) = job {
            return self.screen(sweep_request);
        }
        let (answer, deaths) = self.ask(&job)?;
        let Err(error) = answer else { return answer };
        Ok(match job {
            Job::Judge(evaluation) => Outcome::Verdict(Box::new(Verdict {
                finding: Finding::Rejected(
                    rejection_of(&evaluation.candidate, &deaths).ok_or(error)?,
                ),
                depth: evaluation.depth,
                seed: evaluation.seed,
                evidence: Evidence::default(),
                seconds: start.elapsed().as_secs_f64(),
            })),
            Job::Build { candidate } => {
                Outcome::Built(Err(rejection_of(&candidate, &deaths).ok_or(error)?))
            }
            Job::Profile(profile_request) => Outcome::Profiled(Box::new(Err(rejection_of(
                &profile_request.candidate,
                &deaths,
            )
            .ok_or(error)?))),
            Job::Screen(_) => return Err(error),
        })
    }

    /// Settings that ran after one had died may have failed for its fault, so the screen is
    /// repeated without it.
    fn screen(&mut self, mut sweep_request: SweepRequest) -> Result<Outcome> {
        let mut failed = Vec::new();
        loop {
            let (answer, deaths) = self.ask(&Job::Screen(sweep_request.clone()))?;
            let Some((place, rejection)) = first_to_die(&sweep_request, &deaths) else {
                let Outcome::Trials(trials) = answer? else {
                    return Err(Error::machine("a screen gave no trials"));
                };
                return Ok(Outcome::Trials([failed, trials].concat()));
            };
            let setting = sweep_request.settings.remove(place);
            failed.push(Trial {
                setting,
                blocks: sweep_request.blocks,
                outcome: Err(rejection),
            });
            if sweep_request.settings.is_empty() || (sweep_request.is_gated && place == 0) {
                return Ok(Outcome::Trials(failed));
            }
        }
    }

    /// The judge server's answer, and the workers that died meanwhile, in order.
    fn ask(&mut self, job: &Job) -> Result<(Result<Outcome>, Vec<Death>)> {
        let mut oracle = match self.oracle.take() {
            Some(oracle) => oracle,
            None => self.start()?.0,
        };
        let answer = oracle.ask(job);
        let deaths = Death::take_all(oracle.scratch.path());
        if answer.is_ok() && deaths.is_empty() {
            self.oracle = Some(oracle);
        }
        let explained = |error: Error| match deaths.first() {
            Some(death) => error.at(format!(
                "under MPS, after a worker died ({})",
                text::first_line(&death.rejection.reason)
            )),
            None => error,
        };
        Ok((answer.map_err(explained), deaths))
    }
}

fn rejection_of(candidate: &Candidate, deaths: &[Death]) -> Option<Rejection> {
    let program = Some(candidate.digest());
    deaths
        .iter()
        .find(|death| death.program == program)
        .map(|death| death.rejection.clone())
}

/// The setting's place in the screen.
fn first_to_die(sweep_request: &SweepRequest, deaths: &[Death]) -> Option<(usize, Rejection)> {
    if deaths.is_empty() {
        return None;
    }
    let programs = sweep_request.settings.iter().map(|it| {
        sweep_request
            .candidate
            .with_setting(it)
            .ok()
            .map(|it| it.digest())
    });
    let programs = Vec::from_iter(programs);
    deaths.iter().find_map(|death| {
        let place = programs
            .iter()
            .position(|program| program.is_some() && *program == death.program)?;
        Some((place, death.rejection.clone()))
    })
}

impl Client {
    fn spawn(scratch: &Path) -> Result<Self> {
        let daemon = mps::Daemon::start(scratch)?;
        let scratch = TempDir::new_in(scratch)?;
        let mut command = Command::new(hone_sandbox::own_program()?);
        daemon
            .serve(&mut command)
            .args([hone_sandbox::INTERNAL, "oracle"])
            .arg(scratch.path());
        let mut oracle = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .doing("starting the oracle")?;
        let jobs = oracle.stdin.take().expect("it is piped");
        let mut answers = BufReader::new(oracle.stdout.take().expect("it is piped"));
        // Its greeting.
        answers.skip_until(b'\n')?;
        Ok(Self {
            daemon,
            jobs,
            answers,
            scratch,
        })
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<T> {
        let line = serde_json::to_string(question).doing("writing a job")?;
        writeln!(self.jobs, "{line}").doing("passing a job to the oracle")?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            return Err(Error::machine("the oracle ended without an answer"));
        }
        serde_json::from_str(&answer).doing("reading the oracle's answer")?
    }
}

//! Running the judge server under MPS, where one kernel's fault on the GPU ends every client's use
//! of it, the judge server's too.
//!
//! The supervisor stands in the judge server's place and opens no GPU. It passes each job to a real
//! judge server. When a worker crashes, the supervisor gives the verdict that the judge server may
//! no longer be able to, and starts the MPS daemon and the judge server again for the next job.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use hone_core::verdict::{Evidence, Finding, Rejection, Verdict};
use hone_core::{Blame, Candidate, Context, Digest, Error, JudgeError, Result, text};
use hone_sandbox::mps;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::archive::TaskArchive;
use crate::job::{Job, Opened, Opening, Outcome, SweepRequest, Trial};
use crate::wire;
use crate::worker::WorkerCrash;

/// The MPS server of a `hone` that has just ended may still be letting go of the GPU.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Answers the opening request, and then jobs, as a judge server does.
pub fn serve(opening: Opening, archive: TaskArchive, scratch: &Path) -> Result<()> {
    let mut supervisor = Supervisor {
        opening,
        archive,
        scratch: scratch.into(),
        server: None,
    };
    let (server, mut opened) = match supervisor.start() {
        Ok(started) => started,
        Err(error) => return wire::write(&Err::<(), _>(error)),
    };
    supervisor.server = Some(server);
    if opened.gpus > 0 {
        // The judge server sees only the daemon's GPU.
        opened.gpus = hone_device::cuda::count();
    }
    wire::write(&Ok(opened))?;
    while let Some(job) = wire::read()? {
        wire::write(&supervisor.run(job))?;
    }
    Ok(())
}

struct Supervisor {
    opening: Opening,
    archive: TaskArchive,
    scratch: PathBuf,
    /// `None` after a crash or an error, until the next job.
    server: Option<SupervisedServer>,
}

/// How a job went.
struct JobReport {
    answer: Result<Outcome>,
    /// The workers that crashed during the job, in order.
    crashes: Vec<WorkerCrash>,
}

impl Supervisor {
    fn start(&self) -> Result<(SupervisedServer, Opened)> {
        mps::control_program()?;
        match self.try_start() {
            Err(error) if error.blame == Blame::Machine => {
                std::thread::sleep(RETRY_PAUSE);
                self.try_start()
            }
            started => started,
        }
    }

    fn try_start(&self) -> Result<(SupervisedServer, Opened)> {
        let mut server = SupervisedServer::spawn(&self.scratch)?;
        let opened = server.open(&self.opening, &self.archive);
        let first_crash = server.take_crashes().into_iter().next();
        match (opened, first_crash) {
            (Ok(opened), _) => {
                server.daemon.require_server()?;
                Ok((server, opened))
            }
            (Err(error), _) if error.blame != Blame::Machine => Err(error),
            (Err(_), Some(crash)) => {
                Err(JudgeError::Rejected(crash.rejection).into_task_error("the task's own code"))
            }
            (Err(error), None) => Err(server.daemon.explaining(error)),
        }
    }

    fn run(&mut self, job: Job) -> Result<Outcome> {
        let start = Instant::now();
        match &job {
            Job::Build { candidate } => {
                let report = self.forward(&job)?;
                report.or_crash_of(candidate, |rejection| Outcome::Built(Err(rejection)))
            }
            Job::Profile(request) => {
                let report = self.forward(&job)?;
                report.or_crash_of(&request.candidate, |rejection| {
                    Outcome::Profiled(Box::new(Err(rejection)))
                })
            }
            Job::Judge(evaluation) => {
                let report = self.forward(&job)?;
                report.or_crash_of(&evaluation.candidate, |rejection| {
                    Outcome::Verdict(Box::new(Verdict {
                        finding: Finding::Rejected(rejection),
                        depth: evaluation.depth,
                        seed: evaluation.seed,
                        evidence: Evidence::default(),
                        seconds: start.elapsed().as_secs_f64(),
                    }))
                })
            }
            Job::Sweep(request) => self.sweep(request.clone()).map(Outcome::Trials),
        }
    }

    /// Settings that ran after one had crashed may have failed through its fault, so the sweep is
    /// run again without it.
    fn sweep(&mut self, mut request: SweepRequest) -> Result<Vec<Trial>> {
        let mut trials = Vec::new();
        loop {
            let report = self.forward(&Job::Sweep(request.clone()))?;
            let Some((index, rejection)) = report.first_setting_to_crash(&request) else {
                let Outcome::Trials(rest) = report.answer? else {
                    return Err(Error::machine("a sweep gave no trials"));
                };
                trials.extend(rest);
                return Ok(trials);
            };
            trials.push(Trial {
                setting: request.settings.remove(index),
                blocks: request.blocks,
                outcome: Err(rejection),
            });
            if request.settings.is_empty() || (request.is_gated && index == 0) {
                return Ok(trials);
            }
        }
    }

    /// Has a judge server run the job. This fails only if none can be started.
    fn forward(&mut self, job: &Job) -> Result<JobReport> {
        let mut server = match self.server.take() {
            Some(server) => server,
            None => self.start()?.0,
        };
        let mut answer = server.request(job);
        let crashes = server.take_crashes();
        if let Some(crash) = crashes.first() {
            let why = text::first_line(&crash.rejection.reason);
            let context = format!("under MPS, after a worker died ({why})");
            answer = answer.map_err(|error| error.at(context));
        } else if answer.is_ok() {
            self.server = Some(server);
        }
        Ok(JobReport { answer, crashes })
    }
}

impl JobReport {
    /// The answer. If that is an error, and `candidate` has crashed, the crash is the outcome.
    fn or_crash_of(
        self,
        candidate: &Candidate,
        rejected: impl FnOnce(Rejection) -> Outcome,
    ) -> Result<Outcome> {
        let Err(error) = self.answer else {
            return self.answer;
        };
        let program = Some(candidate.digest());
        let mut crashes = self.crashes.into_iter();
        match crashes.find(|crash| crash.program == program) {
            Some(crash) => Ok(rejected(crash.rejection)),
            None => Err(error),
        }
    }

    /// That setting's index in the request, and how it crashed.
    fn first_setting_to_crash(&self, request: &SweepRequest) -> Option<(usize, Rejection)> {
        let index_of = |program: &Digest| {
            request.settings.iter().position(|setting| {
                let variant = request.candidate.with_setting(setting);
                variant.is_ok_and(|variant| variant.digest() == *program)
            })
        };
        self.crashes.iter().find_map(|crash| {
            let index = index_of(crash.program.as_ref()?)?;
            Some((index, crash.rejection.clone()))
        })
    }
}

/// A judge server, with its MPS daemon.
struct SupervisedServer {
    /// Dropping the daemon ends the judge server too, so it must come before `scratch` is removed.
    daemon: mps::Daemon,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
    scratch: TempDir,
}

impl SupervisedServer {
    fn spawn(scratch: &Path) -> Result<Self> {
        let daemon = mps::Daemon::start(scratch)?;
        let scratch = TempDir::new_in(scratch)?;
        let mut command = Command::new(hone_sandbox::own_program()?);
        let mut child = daemon
            .serve(&mut command)
            .args([hone_sandbox::INTERNAL, "judge-server"])
            .arg(scratch.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .doing("starting the judge server")?;
        let requests = child.stdin.take().expect("it is piped");
        let mut answers = BufReader::new(child.stdout.take().expect("it is piped"));
        // The first line is its greeting.
        answers.skip_until(b'\n')?;
        Ok(Self {
            daemon,
            requests,
            answers,
            scratch,
        })
    }

    fn open(&mut self, opening: &Opening, archive: &TaskArchive) -> Result<Opened> {
        match self.request(opening)? {
            Some(opened) => Ok(opened),
            None => self.request(archive),
        }
    }

    fn request<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        let line = serde_json::to_string(request).doing("writing a job")?;
        writeln!(self.requests, "{line}").doing("passing a job to the judge server")?;
        let mut answer = String::new();
        if self.answers.read_line(&mut answer)? == 0 {
            return Err(Error::machine("the judge server ended without an answer"));
        }
        serde_json::from_str(&answer).doing("reading the judge server's answer")?
    }

    fn take_crashes(&self) -> Vec<WorkerCrash> {
        WorkerCrash::take_all(self.scratch.path())
    }
}

#[cfg(test)]
mod tests {
    use hone_core::verdict::Failure;

    use super::*;

    fn failed_after_crash_of(crashed: &Candidate) -> JobReport {
        let crash = WorkerCrash {
            program: Some(crashed.digest()),
            rejection: Failure::Crashed.because("it read out of bounds"),
        };
        JobReport {
            answer: Err(Error::machine("the GPU is gone")),
            crashes: vec![crash],
        }
    }

    #[test]
    fn only_the_candidates_own_crash_turns_an_error_into_a_verdict() {
        let candidate = Candidate::single("kernel.cu", "candidate");
        let opponent = Candidate::single("kernel.cu", "opponent");
        let outcome = |crashed| {
            let report = failed_after_crash_of(crashed);
            report.or_crash_of(&candidate, |rejection| Outcome::Built(Err(rejection)))
        };
        assert!(matches!(outcome(&candidate), Ok(Outcome::Built(Err(_)))));
        assert!(outcome(&opponent).is_err());
    }
}

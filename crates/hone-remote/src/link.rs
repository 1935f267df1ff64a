//! Lines of JSON to a process and back, whatever carries them on from there.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hone_core::{Context, Error, Result, text};
use hone_judge::job::GREETING;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

/// An empty line goes out so often. The far end stops when they do.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// Above any task with its data.
const MAX_LINE_BYTES: u64 = 2 << 30;
const MAX_BANNER_BYTES: u64 = 1 << 20;
const MAX_SAID_BYTES: u64 = 1000;
const PARTING: Duration = Duration::from_secs(5);

/// Dropping it closes the process's input, at which everything behind it ends.
pub struct Link {
    process: Child,
    lines: Option<mpsc::Sender<Vec<u8>>>,
    answers: BufReader<ChildStdout>,
    stderr: File,
}

impl Link {
    /// Returns once a judge server has greeted us, which in a queue can take hours.
    pub async fn open(mut command: Command) -> Result<Self> {
        let stderr = tempfile::tempfile()
            .doing("making a scratch file")
            .map_err(hone_sandbox::no_scratch)?;
        // In a group of its own, it does not get the terminal's Ctrl-C, and can finish the job in
        // hand.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?);
        let mut process = command
            .spawn()
            .doing(&format!("starting {}", command.get_program().display()))?;
        let (mut stdin, (lines, unsent)) = (
            process.stdin.take().expect("it is piped"),
            mpsc::channel::<Vec<u8>>(),
        );
        // A thread, so that the beat goes on while the caller's is busy.
        std::thread::spawn(move || {
            while let line @ (Ok(_) | Err(RecvTimeoutError::Timeout)) =
                unsent.recv_timeout(HEARTBEAT)
            {
                let mut line = line.unwrap_or_default();
                line.push(b'\n');
                if stdin.write_all(&line).is_err() {
                    break;
                }
            }
        });
        let answers = BufReader::new(ChildStdout::from_std(
            process.stdout.take().expect("it is piped"),
        )?);
        let mut link = Self {
            process,
            lines: Some(lines),
            answers,
            stderr,
        };
        // Login scripts and a cluster's prologues print what they like.
        let (name, _) = GREETING.split_once(' ').expect("it has a version");
        loop {
            let line = String::from_utf8_lossy(&link.line(MAX_BANNER_BYTES).await?).into_owned();
            match line.find(name).map(|start| line[start..].trim()) {
                Some(GREETING) => return Ok(link),
                Some(other) => {
                    return Err(Error::input(format!(
                        "the hone there speaks `{other}`, and this one `{GREETING}`"
                    ))
                    .hint("install the same version, or leave out `--remote-hone`"));
                }
                None => {}
            }
        }
    }

    /// The outer error is the link's, and the inner one the answer.
    pub async fn ask<T: DeserializeOwned>(
        &mut self,
        question: &impl Serialize,
    ) -> Result<Result<T>> {
        let line = serde_json::to_vec(question).doing("writing a job")?;
        // If nobody listens, no answer comes, and that says why.
        let _ = self.lines.as_ref().map(|lines| lines.send(line));
        serde_json::from_slice(&self.line(MAX_LINE_BYTES).await?)
            .doing("reading the oracle's answer")
    }

    async fn line(&mut self, most: u64) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        (&mut self.answers)
            .take(most)
            .read_until(b'\n', &mut line)
            .await?;
        if line.ends_with(b"\n") {
            return Ok(line);
        }
        self.end();
        let length = self.stderr.metadata()?.len();
        let mut said = vec![0; length.min(MAX_SAID_BYTES) as usize];
        self.stderr
            .read_exact_at(&mut said, length.saturating_sub(MAX_SAID_BYTES))?;
        let said = String::from_utf8_lossy(&said);
        let said = text::join(
            said.lines().map(str::trim).filter(|line| !line.is_empty()),
            "; ",
        );
        Err(Error::machine(if said.is_empty() {
            "the connection was lost"
        } else {
            said.trim_start_matches("error: ")
        }))
    }

    pub fn hang_up(&mut self) {
        self.lines = None;
    }

    fn end(&mut self) {
        self.hang_up();
        // wait-timeout would take SIGCHLD over, which in this process is tokio's.
        let start = Instant::now();
        while matches!(self.process.try_wait(), Ok(None)) {
            if start.elapsed() > PARTING {
                let _ = self.process.kill();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.end();
    }
}

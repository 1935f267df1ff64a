//! Lines of JSON to a child process and back. The child is a device runner, or the `ssh` or `srun`
//! that leads to one.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hone_core::{Context, Error, Result, text};
use hone_judge::job::GREETING;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

/// An idle link sends an empty line this often. The far end stops when those stop coming.
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// This is larger than any task with its data.
const MAX_LINE_BYTES: u64 = 2 << 30;
const MAX_BANNER_BYTES: u64 = 1 << 20;
const MAX_STDERR_BYTES: u64 = 1000;
/// How long the process has to exit once its input is closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

pub enum RequestError {
    /// No answer came, or none that could be read. The link is of no more use.
    Lost(Error),
    /// The judge server answered with an error.
    Reported(Error),
}

/// Dropping it closes the process's input, which ends everything behind it.
pub struct Link {
    /// `None` if another command started it, or is to have it.
    process: Option<Child>,
    input: Option<Input>,
    answers: BufReader<ChildStdout>,
    stderr: File,
}

/// The process's input, which is closed when this is dropped.
struct Input {
    requests: mpsc::Sender<Vec<u8>>,
    pipe: Arc<File>,
}

/// All that a command needs to go on with another's link.
pub struct LinkFiles {
    pub requests: OwnedFd,
    pub answers: OwnedFd,
    pub stderr: OwnedFd,
}

impl Link {
    /// Returns once a judge server has greeted us, which in Slurm's queue can take hours.
    pub async fn open(command: Command) -> Result<Self> {
        let mut link = Self::spawn(command)?;
        link.await_greeting().await?;
        Ok(link)
    }

    fn spawn(mut command: Command) -> Result<Self> {
        let stderr = tempfile::tempfile()
            .doing("making a scratch file")
            .map_err(hone_sandbox::no_scratch)?;
        // In a process group of its own it does not get the terminal's Ctrl-C, and so can finish
        // its current job.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?);
        let starting = format!("starting {}", command.get_program().display());
        let mut process = command.spawn().doing(&starting)?;
        let mut link = Self::over(LinkFiles {
            requests: process.stdin.take().expect("it is piped").into(),
            answers: process.stdout.take().expect("it is piped").into(),
            stderr: stderr.into(),
        })?;
        link.process = Some(process);
        Ok(link)
    }

    pub fn over(files: LinkFiles) -> Result<Self> {
        let (requests, unsent) = mpsc::channel();
        let pipe = Arc::new(File::from(files.requests));
        // A thread keeps the heartbeat going while the caller's thread is busy.
        let threads_pipe = Arc::clone(&pipe);
        std::thread::spawn(move || write_lines(&unsent, &threads_pipe));
        Ok(Self {
            process: None,
            input: Some(Input { requests, pipe }),
            answers: BufReader::new(ChildStdout::from_std(files.answers.into())?),
            stderr: files.stderr.into(),
        })
    }

    /// Lets go of an idle process, which lives for as long as these files are open.
    pub fn into_files(mut self) -> Option<LinkFiles> {
        let files = LinkFiles {
            requests: self.input.as_ref()?.pipe.try_clone().ok()?.into(),
            answers: self.answers.get_ref().as_fd().try_clone_to_owned().ok()?,
            stderr: self.stderr.try_clone().ok()?.into(),
        };
        self.process = None;
        Some(files)
    }

    /// Skips whatever login scripts and a cluster's prologues print first.
    async fn await_greeting(&mut self) -> Result<()> {
        let (name, _) = GREETING.split_once(' ').expect("it has a version");
        loop {
            let line = self.read_line(MAX_BANNER_BYTES).await?;
            let line = String::from_utf8_lossy(&line);
            match line.find(name).map(|start| line[start..].trim()) {
                Some(GREETING) => return Ok(()),
                Some(other) => {
                    let why = format!("the hone there speaks `{other}`, and this one `{GREETING}`");
                    return Err(Error::input(why)
                        .hint("install the same version, or leave out `--remote-hone`"));
                }
                None => {}
            }
        }
    }

    pub async fn request<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
    ) -> Result<T, RequestError> {
        let answer: Result<T> = self.exchange(request).await.map_err(RequestError::Lost)?;
        answer.map_err(RequestError::Reported)
    }

    async fn exchange<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        let line = serde_json::to_vec(request).doing("writing a job")?;
        if let Some(input) = &self.input {
            // If the process is gone, reading its answer fails with the reason.
            let _ = input.requests.send(line);
        }
        let answer = self.read_line(MAX_LINE_BYTES).await?;
        serde_json::from_slice(&answer).doing("reading the judge server's answer")
    }

    async fn read_line(&mut self, max_bytes: u64) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        let mut limited = (&mut self.answers).take(max_bytes);
        limited.read_until(b'\n', &mut line).await?;
        if line.ends_with(b"\n") {
            return Ok(line);
        }
        self.end();
        let stderr = self.end_of_stderr()?;
        Err(Error::machine(if stderr.is_empty() {
            "the connection was lost"
        } else {
            stderr.trim_start_matches("error: ")
        }))
    }

    /// The last that the process printed, as one line.
    fn end_of_stderr(&self) -> Result<String> {
        let length = self.stderr.metadata()?.len();
        let start = length.saturating_sub(MAX_STDERR_BYTES);
        let mut bytes = vec![0; (length - start) as usize];
        self.stderr.read_exact_at(&mut bytes, start)?;
        let printed = String::from_utf8_lossy(&bytes);
        let lines = printed.lines().map(str::trim);
        Ok(text::join(lines.filter(|line| !line.is_empty()), "; "))
    }

    /// Closes the process's input, without waiting for it to end.
    pub fn hang_up(&mut self) {
        self.input = None;
    }

    fn end(&mut self) {
        self.hang_up();
        let Some(process) = &mut self.process else {
            return;
        };
        // This polls, because the wait-timeout crate would take SIGCHLD away from tokio.
        let start = Instant::now();
        while matches!(process.try_wait(), Ok(None)) {
            if start.elapsed() > EXIT_TIMEOUT {
                let _ = process.kill();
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

/// Writes each request, or a heartbeat when there is none, until either end is closed.
fn write_lines(requests: &mpsc::Receiver<Vec<u8>>, mut stdin: &File) {
    loop {
        let mut line = match requests.recv_timeout(HEARTBEAT) {
            Ok(request) => request,
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        line.push(b'\n');
        if stdin.write_all(&line).is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A link to a shell script, which has the greeting as `$0`.
    async fn link_to(script: &str, greeting: &str) -> Result<Link> {
        let mut command = Command::new("sh");
        command.args(["-c", script, greeting]);
        Link::open(command).await
    }

    #[tokio::test]
    async fn a_reported_error_is_told_from_a_lost_link() {
        // It prints a banner, echoes two requests as their answers, and dies.
        let script = r#"echo Welcome; echo "prompt> $0"; grep -m2 --line-buffered .
                        echo "error: out of memory" >&2"#;
        let mut link = link_to(script, GREETING).await.unwrap();
        let echoed = link.request::<u32>(&Ok::<u32, Error>(7)).await;
        assert!(matches!(echoed, Ok(7)));
        let refusal = Err::<u32, _>(Error::input("no"));
        let reported = link.request::<u32>(&refusal).await;
        assert!(matches!(reported, Err(RequestError::Reported(error)) if error.message == "no"));
        let lost = link.request::<u32>(&0).await;
        assert!(matches!(lost, Err(RequestError::Lost(error)) if error.message == "out of memory"));
    }

    #[tokio::test]
    async fn another_version_of_the_protocol_is_refused() {
        let other = format!("{GREETING}0");
        let error = link_to(r#"echo "$0""#, &other).await.err().unwrap();
        assert!(error.message.contains("speaks"), "{error}");
    }
}

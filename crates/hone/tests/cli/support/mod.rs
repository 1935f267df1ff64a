//! A folder to work in, and the binary.

pub mod browser;
pub mod cluster;
pub mod kernels;
mod needs;
pub mod server;
mod sharing;
pub mod upstream;
mod wire;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::needs::Need;
pub use self::sharing::SHORT_RACES;
pub use self::sharing::Sharing;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Target {
    pub name: &'static str,
    /// Of a kernel's file.
    pub extension: &'static str,
}

pub const CPU: Target = Target {
    name: "cpu",
    extension: "c",
};
pub const CUDA: Target = Target {
    name: "cuda",
    extension: "cu",
};

/// What the person who runs the tests may have set, and no test may inherit.
const USERS_VARIABLES: &[&str] = &[
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_BASE_URL",
    "COLUMNS",
    "GH_TOKEN",
    "GITHUB_TOKEN",
    "HONE_CONFIG",
    "HONE_HOME",
    "HONE_INSECURE_HOSTS",
    "HONE_KEEP_WARM",
    "HONE_NOTES",
    "HONE_ON",
    "HONE_PACK",
    "HONE_ROUND",
    SHORT_RACES,
    "HTTP_PROXY",
    "OPENAI_API_KEY",
    "OPENAI_BASE_URL",
    "http_proxy",
];

/// A `hone` beside the test program wins, since that is how both are carried to another machine.
pub fn binary() -> PathBuf {
    let beside = std::env::current_exe().unwrap().with_file_name("hone");
    if beside.is_file() {
        beside
    } else {
        env!("CARGO_BIN_EXE_hone").into()
    }
}

/// The Python that has torch.
pub fn interpreter() -> String {
    std::env::var("HONE_PYTHON").unwrap_or_else(|_| "python3".into())
}

/// An empty folder, which is the working directory and the home. Its name has a space and an
/// accent.
pub struct Place(TempDir);

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Place {
    pub fn new() -> Self {
        let place = Self(
            tempfile::Builder::new()
                .prefix("hone tést ")
                .tempdir()
                .unwrap(),
        );
        // Indexing the pack anew would be most of many a test.
        let indexes = binary().with_file_name("test-indexes");
        std::fs::create_dir_all(&indexes).unwrap();
        std::fs::create_dir(place.path(".cache")).unwrap();
        std::os::unix::fs::symlink(indexes, place.path(".cache/indexes")).unwrap();
        place
    }

    /// With each fenced block of a manual's page that is labelled `file=NAME`.
    pub fn with_files_of(page: &str) -> Self {
        let place = Self::new();
        for (label, text) in page.split("```").filter_map(|block| block.split_once('\n')) {
            if let Some((_, file)) = label.split_once(" file=") {
                place.write(file, text);
            }
        }
        place
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) -> &Self {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    /// Writes a shell script that can be run, and returns its path.
    pub fn script(&self, file: &str, lines: &str) -> PathBuf {
        let path = self.write(file, format!("#!/bin/sh\n{lines}\n")).path(file);
        std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        path
    }

    /// No real key or server can be reached from a test.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(args).current_dir(self.0.path());
        for variable in USERS_VARIABLES {
            command.env_remove(variable);
        }
        command
            .env("HONE_CACHE", self.path(".cache"))
            .env("HONE_KNOWLEDGE", self.path(".knowledge"))
            .env("HONE_OFFLINE", "1")
            .env("XDG_CONFIG_HOME", self.path(".config"))
            .env("XDG_STATE_HOME", self.path(".state"));
        // Tests share the cores, and a thread of torch's that waits for one costs more than any
        // kernel here.
        command.env("OMP_NUM_THREADS", "1");
        Sharing::configure(&mut command, &self.path(".cache"));
        command
    }

    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    pub fn run_with_full_races(&self, args: &[&str]) -> Output {
        Output::of(self.command(args).env_remove(SHORT_RACES))
    }

    /// One number from the only run's ledger, or 0 while there is none.
    pub fn count(&self, sql: &str) -> u32 {
        if self.ledger().is_none() {
            return 0;
        }
        let ledger = self.open_ledger();
        ledger.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    /// The only run's ledger.
    pub fn open_ledger(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.ledger().unwrap()).unwrap()
    }

    /// Starts a run that waits for kernels to be submitted, with no rivals and no research.
    pub fn start_manual_run(&self, args: &[&str]) {
        let manual = ["run", "--agent", "manual", "--go-on"];
        let bare = ["--no-rivals", "--research-sources", "0"];
        self.json(&[&manual[..], &bare, args].concat());
    }

    pub fn ledger(&self) -> Option<PathBuf> {
        let mut files = std::fs::read_dir(self.path("ledgers"))
            .ok()?
            .flatten()
            .map(|file| file.path());
        files.find(|file| file.extension().is_some_and(|found| found == "sqlite"))
    }

    /// For a command that must succeed.
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[args, &["--json"]].concat()).exits(0).json()
    }

    pub fn list(&self, args: &[&str]) -> Vec<Value> {
        self.json(args).as_array().unwrap().clone()
    }

    /// The verdict on `source`, for the task in this folder.
    pub fn check(&self, extension: &str, source: &str, flags: &[&str]) -> Value {
        verdict_of(&mut self.check_command(extension, source, flags))
    }

    /// The same with a race of the default length, for a test of what is said about speed.
    pub fn check_speed(&self, extension: &str, source: &str, flags: &[&str]) -> Value {
        let mut command = self.check_command(extension, source, flags);
        verdict_of(command.env_remove(SHORT_RACES))
    }

    fn check_command(&self, extension: &str, source: &str, flags: &[&str]) -> Command {
        let file = format!("candidate.{extension}");
        self.write(&file, source);
        self.command(&[&["check", ".", &file, "--json", "--quick"], flags].concat())
    }
}

/// Runs `hone check`, whose exit status must agree with its verdict.
fn verdict_of(check: &mut Command) -> Value {
    let output = Output::of(check);
    let verdict = output.json();
    output.exits(i32::from(verdict["verdict"] != "correct"));
    verdict
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("not JSON:\n{}\n{}", self.stdout, self.stderr))
    }

    /// Bad input: status 2, and an error with a hint.
    #[track_caller]
    pub fn refuses(self, expected: &str) {
        let stderr = self.exits(2).stderr;
        assert!(
            stderr.contains("error: ") && stderr.contains("\nhint: "),
            "{stderr}"
        );
        assert_holds(&stderr, expected);
    }
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

/// A command in the background. It is killed if it is dropped.
pub struct Running(std::process::Child, [tempfile::NamedTempFile; 2]);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        Self(
            command
                .stdout(files[0].reopen().unwrap())
                .stderr(files[1].reopen().unwrap())
                .spawn()
                .unwrap(),
            files,
        )
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn stderr(&self) -> String {
        std::fs::read_to_string(&self.1[1]).unwrap()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn output(mut self) -> Output {
        until("its end", || self.has_ended());
        let code = self.0.wait().unwrap().code().unwrap_or(-1);
        Output {
            code,
            stdout: std::fs::read_to_string(&self.1[0]).unwrap(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[track_caller]
pub fn until(what: &str, mut has_come: impl FnMut() -> bool) {
    let start = Instant::now();
    while !has_come() {
        assert!(
            start.elapsed() < Duration::from_secs(180),
            "waited in vain for {what}"
        );
        std::thread::sleep(
            start
                .elapsed()
                .div_f64(20.0)
                .clamp(Duration::from_millis(1), Duration::from_millis(100)),
        );
    }
}

/// Runs `test` again under `unshare` with these arguments, unless we are there already. Returns
/// whether we are.
pub fn is_unshared(test: &str, args: &[&str]) -> bool {
    let is_inside = std::env::var_os("HONE_TEST_UNSHARED").is_some();
    if !is_inside {
        let mut again = Command::new("unshare");
        again
            .arg("--map-root-user")
            .args(args)
            .arg(std::env::current_exe().unwrap())
            .args(["--exact", test]);
        assert_holds(
            &Output::of(again.env("HONE_TEST_UNSHARED", "1"))
                .exits(0)
                .stdout,
            "1 passed",
        );
    }
    is_inside
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(
        text.contains(part),
        "expected to find:\n{part}\nin:\n{text}"
    );
}

#[track_caller]
pub fn assert_holds_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert_holds(text, part);
    }
}

#[track_caller]
pub fn assert_verdict(verdict: &Value, word: &str, reason: &str) {
    assert_eq!(verdict["verdict"], word, "{}", verdict["reason"]);
    assert_holds(verdict["reason"].as_str().unwrap(), reason);
}

/// One field of each item.
pub fn column(items: &[Value], field: &str) -> Vec<Value> {
    items.iter().map(|item| item[field].clone()).collect()
}

//! Reaching a machine through the user's own `ssh`, and putting `hone` on it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use hone_core::{Context, Digest, Error, Result, text};
use serde::{Deserialize, Serialize};

const OWN_PROGRAM: &str = "/proc/self/exe";
const FOUND: &str = "hone-is-at ";
/// Each is one line with no `!`, so that csh and fish pass it on to sh as it is. `$0` is the
/// program's digest.
const FOLDER: &str = r#"d="${HONE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hone}/programs/$0""#;
const FIND: &str = r#"if test -x "$d/hone"; then echo "hone-is-at $d/hone"; fi"#;
/// `$1` is its size: a connection that is cut looks like the file's end.
const COPY: &str = r#"mkdir -p "$d" && cat > "$d/$$" && test $(wc -c < "$d/$$") -eq $1 && chmod +x "$d/$$" && mv "$d/$$" "$d/hone" || { rm -f "$d/$$"; exit 1; }"#;

/// `[USER@]HOST[:PORT]`, where the host may be a name from ssh's configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Host(String);

impl std::str::FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('/');
        let is_plain = text
            .chars()
            .all(|letter| letter.is_alphanumeric() || "._-@:[]+".contains(letter));
        let has_password = text
            .rsplit_once('@')
            .is_some_and(|(user, _)| user.contains(':'));
        if !is_plain
            || has_password
            || text
                .split('@')
                .any(|part| part.is_empty() || part.starts_with('-'))
        {
            return Err(Error::input("that is no host")
                .hint("write [USER@]HOST[:PORT], and leave the rest to ~/.ssh/config"));
        }
        Ok(Self(text.into()))
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Connection {
    host: Host,
    options: Vec<String>,
}

impl Connection {
    pub async fn to(host: &Host) -> Result<Self> {
        let mut connection = Self {
            host: host.clone(),
            options: vec!["-G".into()],
        };
        let configured = connection.output(&[], Stdio::null()).await?;
        let lacks = |name: &str| {
            let value = configured
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            value.is_none_or(|value| ["none", "0"].contains(&value))
        };
        // A terminal would garble the lines, and an agent or a port must not be offered to a
        // machine that runs kernels.
        let mut options = vec![
            "RequestTTY=no".into(),
            "RemoteCommand=none".into(),
            "ForwardAgent=no".into(),
        ];
        options.push("ClearAllForwardings=yes".into());
        options.extend(lacks("serveraliveinterval").then(|| "ServerAliveInterval=15".into()));
        options.extend(lacks("connecttimeout").then(|| "ConnectTimeout=30".into()));
        if let Some(folder) = sockets().filter(|_| lacks("controlpath")) {
            let path = format!("ControlPath=\"{folder}/hone-%C\"");
            options.extend([
                path,
                "ControlMaster=auto".into(),
                "ControlPersist=60".into(),
            ]);
        }
        connection.options = options.iter().map(|option| format!("-o{option}")).collect();
        Ok(connection)
    }

    /// The command that runs `words` there.
    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new("ssh");
        command
            .args(&self.options)
            .args(["--", &format!("ssh://{}", self.host)]);
        command.args(
            (!words.is_empty())
                .then(|| text::join(words.iter().map(|word| text::quoted(word)), " ")),
        );
        command
    }

    /// The path there of `installed`, or else of a copy of this program. It is here that ssh asks
    /// for a password, if it must.
    pub async fn program(&self, installed: Option<&str>, tell: fn(&str)) -> Result<String> {
        static TURNS: Mutex<BTreeMap<Host, Arc<tokio::sync::Mutex<()>>>> =
            Mutex::new(BTreeMap::new());
        static DIGEST: OnceLock<Result<Digest>> = OnceLock::new();
        // So that a machine's GPUs share one login and one copy.
        let turn = Arc::clone(
            TURNS
                .lock()
                .expect("nothing panics with it")
                .entry(self.host.clone())
                .or_default(),
        );
        let _turn = turn.lock().await;
        if let Some(installed) = installed {
            return self
                .output(&["true".into()], Stdio::null())
                .await
                .map(|_| installed.into());
        }
        let own = File::open(OWN_PROGRAM)?;
        let digest = DIGEST
            .get_or_init(|| Ok(Digest::of_file(File::open(OWN_PROGRAM)?)?))
            .clone()?;
        let size = own.metadata()?.len();
        let run = async |script: &[&str], stdin| {
            let words = [
                "sh".into(),
                "-c".into(),
                script.join("; "),
                digest.to_string(),
                size.to_string(),
            ];
            let said = self.output(&words, stdin).await?;
            Ok::<_, Error>(
                said.lines()
                    .find_map(|line| Some(line.split_once(FOUND)?.1.to_owned())),
            )
        };
        if let Some(path) = run(&[FOLDER, FIND], Stdio::null()).await? {
            return Ok(path);
        }
        tell(&format!(
            "copying hone ({}) to {}",
            text::size(size),
            self.host
        ));
        let unrunnable =
            || Error::machine("hone was copied, and cannot be run").hint("set HONE_CACHE there");
        run(&[FOLDER, COPY, FIND], own.into())
            .await?
            .ok_or_else(unrunnable)
    }

    async fn output(&self, words: &[String], stdin: Stdio) -> Result<String> {
        // A file, since a shared connection outlives this command and may keep it open.
        let mut stderr = tempfile::tempfile()?;
        let mut command = tokio::process::Command::from(self.command(words));
        let started = command
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .kill_on_drop(true)
            .spawn();
        let started = started
            .doing("running ssh")
            .map_err(|error| error.hint("install OpenSSH's client"))?;
        let output = started.wait_with_output().await?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let mut said = Vec::new();
        stderr
            .rewind()
            .and_then(|()| stderr.read_to_end(&mut said))?;
        Err(Error::machine(format!(
            "ssh failed: {}",
            text::gist(&String::from_utf8_lossy(&said), 500)
        ))
        .hint(format!("check that `ssh ssh://{} true` works", self.host)))
    }
}

/// A private folder in which a socket's path stays under the system's limit.
fn sockets() -> Option<String> {
    const LONGEST: usize = 40;
    let folders = [
        std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
        std::env::home_dir().map(|home| home.join(".ssh")),
    ];
    let mut folders = folders
        .into_iter()
        .flatten()
        .filter(|folder| folder.is_dir())
        .filter_map(|folder| folder.to_str().map(str::to_owned));
    folders.find(|folder| folder.len() <= LONGEST && !folder.contains(['"', '%', '$']))
}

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
/// A socket's path holds 108 bytes, and ssh adds a long name to the folder's.
const MAX_SOCKET_FOLDER_BYTES: usize = 40;
const FOUND: &str = "hone-is-at ";

// These scripts for `sh` find or make the remote copy of hone. Each is one line with no `!`, so that
// a login shell such as csh or fish passes it on unchanged. `$0` is the program's hash.
const FOLDER: &str = r#"d="${HONE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/hone}/programs/$0""#;
const FIND: &str = r#"if test -x "$d/hone"; then echo "hone-is-at $d/hone"; fi"#;
/// `$1` is the program's size, which is checked because a cut connection looks like the file's end.
const COPY: &str = r#"mkdir -p "$d" && cat > "$d/$$" && test $(wc -c < "$d/$$") -eq $1 && chmod +x "$d/$$" && mv "$d/$$" "$d/hone" || { rm -f "$d/$$"; exit 1; }"#;

/// `[USER@]HOST[:PORT]`, where the host may be a name from ssh's configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SshHost(String);

impl std::str::FromStr for SshHost {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('/');
        let is_plain = text
            .chars()
            .all(|letter| letter.is_alphanumeric() || "._-@:[]+".contains(letter));
        let has_password = text
            .rsplit_once('@')
            .is_some_and(|(user, _)| user.contains(':'));
        let has_bad_part = text
            .split('@')
            .any(|part| part.is_empty() || part.starts_with('-'));
        if !is_plain || has_password || has_bad_part {
            return Err(Error::input("that is no host")
                .hint("write [USER@]HOST[:PORT], and leave the rest to ~/.ssh/config"));
        }
        Ok(Self(text.into()))
    }
}

impl std::fmt::Display for SshHost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub struct Connection {
    host: SshHost,
    options: Vec<String>,
}

impl Connection {
    /// Reads the user's ssh configuration for `host`, and adds defaults where it has none.
    pub async fn to(host: &SshHost) -> Result<Self> {
        let mut connection = Self {
            host: host.clone(),
            options: vec!["-G".into()],
        };
        let configured = connection.output(&[], Stdio::null()).await?;
        let options = options_beside(&configured);
        connection.options = options.iter().map(|option| format!("-o{option}")).collect();
        Ok(connection)
    }

    /// The command that runs `words` there.
    pub fn command(&self, words: &[String]) -> Command {
        let mut command = Command::new("ssh");
        command.args(&self.options);
        command.args(["--", &format!("ssh://{}", self.host)]);
        if !words.is_empty() {
            command.arg(text::join(
                words.iter().map(|word| single_quoted(word)),
                " ",
            ));
        }
        command
    }

    /// The remote path of `installed`, or else of a copy of this program. This is the first login,
    /// so it is where ssh asks for a password if it must.
    pub async fn program(&self, installed: Option<&str>, log: fn(&str)) -> Result<String> {
        let lock = host_lock(&self.host);
        let _turn = lock.lock().await;
        if let Some(installed) = installed {
            self.output(&["true".into()], Stdio::null()).await?;
            return Ok(installed.into());
        }
        let own = File::open(OWN_PROGRAM)?;
        let size = own.metadata()?.len();
        if let Some(path) = self.locate(&[FOLDER, FIND], size, Stdio::null()).await? {
            return Ok(path);
        }
        let shown = text::size(size);
        log(&format!("copying hone ({shown}) to {}", self.host));
        let copy = self.locate(&[FOLDER, COPY, FIND], size, own.into()).await?;
        copy.ok_or_else(|| {
            Error::machine("hone was copied, and cannot be run").hint("set HONE_CACHE there")
        })
    }

    /// Runs `scripts` there, and returns the path that [`FIND`] has printed, if any.
    async fn locate(&self, scripts: &[&str], size: u64, stdin: Stdio) -> Result<Option<String>> {
        let words = [
            "sh".into(),
            "-c".into(),
            scripts.join("; "),
            own_digest()?.to_string(),
            size.to_string(),
        ];
        let printed = self.output(&words, stdin).await?;
        let found = printed.lines().find_map(|line| line.split_once(FOUND));
        Ok(found.map(|(_, path)| path.to_owned()))
    }

    async fn output(&self, words: &[String], stdin: Stdio) -> Result<String> {
        // A pipe would not do: a shared connection outlives this command, and may keep it open.
        let mut stderr = tempfile::tempfile()?;
        let ssh = tokio::process::Command::from(self.command(words))
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone()?)
            .kill_on_drop(true)
            .spawn()
            .doing("running ssh")
            .map_err(|error| error.hint("install OpenSSH's client"))?;
        let output = ssh.wait_with_output().await?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let mut printed = Vec::new();
        stderr.rewind()?;
        stderr.read_to_end(&mut printed)?;
        let why = text::gist(&String::from_utf8_lossy(&printed), 500);
        Err(Error::machine(format!("ssh failed: {why}"))
            .hint(format!("check that `ssh ssh://{} true` works", self.host)))
    }
}

/// Our options for ssh, given the user's as `ssh -G` prints them.
fn options_beside(configured: &str) -> Vec<String> {
    let lacks = |name: &str| {
        let value = configured
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.is_none_or(|value| ["none", "0"].contains(&value))
    };
    // A terminal would garble the lines. A machine that runs kernels must not be offered the
    // user's agent, or a forwarded port.
    let mut options = vec![
        "RequestTTY=no".into(),
        "RemoteCommand=none".into(),
        "ForwardAgent=no".into(),
        "ClearAllForwardings=yes".into(),
    ];
    if lacks("serveraliveinterval") {
        options.push("ServerAliveInterval=15".into());
    }
    if lacks("connecttimeout") {
        options.push("ConnectTimeout=30".into());
    }
    if lacks("controlpath")
        && let Some(folder) = socket_folder()
    {
        options.push(format!("ControlPath=\"{folder}/hone-%C\""));
        options.push("ControlMaster=auto".into());
        options.push("ControlPersist=60".into());
    }
    options
}

/// Quotes a word for the remote login shell, which on a cluster may be csh. `shlex` quotes for POSIX
/// shells only: it may write `"…\"…"`, which csh reads differently.
fn single_quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// The lock that makes the runners of one machine share one login and one copy of hone.
fn host_lock(host: &SshHost) -> Arc<tokio::sync::Mutex<()>> {
    static LOCKS: Mutex<BTreeMap<SshHost, Arc<tokio::sync::Mutex<()>>>> =
        Mutex::new(BTreeMap::new());
    let mut locks = LOCKS.lock().expect("nothing panics with it");
    Arc::clone(locks.entry(host.clone()).or_default())
}

fn own_digest() -> Result<Digest> {
    static DIGEST: OnceLock<Result<Digest>> = OnceLock::new();
    let compute = || Ok(Digest::of_file(File::open(OWN_PROGRAM)?)?);
    DIGEST.get_or_init(compute).clone()
}

/// A private folder for the socket of a shared connection.
fn socket_folder() -> Option<String> {
    let folders = [
        std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
        std::env::home_dir().map(|home| home.join(".ssh")),
    ];
    folders
        .into_iter()
        .flatten()
        .filter(|folder| folder.is_dir())
        .filter_map(|folder| folder.to_str().map(str::to_owned))
        .find(|folder| folder.len() <= MAX_SOCKET_FOLDER_BYTES && !folder.contains(['"', '%', '$']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_timeouts_are_kept_and_their_agent_is_not_forwarded() {
        let options = options_beside("connecttimeout 5\nserveraliveinterval 0\nforwardagent yes\n");
        let has = |start: &str| options.iter().any(|option| option.starts_with(start));
        assert!(!has("ConnectTimeout"));
        assert!(has("ServerAliveInterval=15"));
        assert!(has("ForwardAgent=no"));
    }

    #[test]
    fn a_quoted_word_reaches_the_command_unchanged() {
        let word = r#"it's "$HOME" \ and `more`"#;
        let script = format!("printf %s {}", single_quoted(word));
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, word.as_bytes());
    }
}

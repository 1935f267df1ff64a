//! A real sshd and a real Slurm, each private to one test and bound to loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Output, Running, until};

fn program(name: &str) -> PathBuf {
    let folders = Vec::from_iter(
        std::env::split_paths(&std::env::var_os("PATH").unwrap()).chain(["/usr/sbin".into()]),
    );
    folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .unwrap_or_default()
}

pub fn has(name: &str) -> bool {
    program(name).is_file()
}

fn said(command: &mut Command) -> String {
    Output::of(command).exits(0).stdout.trim().into()
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

pub fn signal(name: &str, process: u32) {
    let _ = Command::new("sh")
        .args(["-c", &format!("kill -{name} {process}")])
        .output();
}

/// Each living process, with its parent, its command line and its working directory.
fn processes() -> Vec<(u32, u32, String)> {
    let read = |folder: PathBuf| {
        let stat = fs::read_to_string(folder.join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()?;
        let words = String::from_utf8_lossy(&fs::read(folder.join("cmdline")).ok()?).into_owned();
        let place = fs::read_link(folder.join("cwd")).unwrap_or_default();
        Some((
            folder.file_name()?.to_str()?.parse().ok()?,
            parent,
            format!("{words} {}", place.display()),
        ))
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| read(entry.path()))
        .collect()
}

/// Whether any process names `folder`, or works in it.
pub fn is_in_use(folder: &Path) -> bool {
    processes()
        .iter()
        .any(|(_, _, words)| words.contains(folder.to_str().unwrap()))
}

/// Whether any worker runs in `folder`.
pub fn works_in(folder: &Path) -> bool {
    let is_worker = |words: &str| words.contains("__internal\0worker");
    processes()
        .iter()
        .any(|(_, _, words)| is_worker(words) && words.contains(folder.to_str().unwrap()))
}

/// Its one host is called `box`. What is kept there is under [`Self::far`].
pub struct Sshd {
    daemon: Option<Running>,
    folder: TempDir,
}

impl Sshd {
    pub fn start(slurm: Option<&Slurm>) -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        let port = free_port();
        let root = folder.path().display().to_string();
        let slurm = slurm.map(|slurm| slurm.configuration()).unwrap_or_default();
        let write = |file: &str, text: String| fs::write(folder.path().join(file), text).unwrap();
        for key in ["host", "id"] {
            said(Command::new("ssh-keygen").args([
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-f",
                &format!("{root}/{key}"),
            ]));
        }
        fs::create_dir_all(folder.path().join("it's far/tmp")).unwrap();
        let _ = fs::create_dir_all("/run/sshd");
        write(
            "sshd_config",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {root}/host\nAuthorizedKeysFile \
                 {root}/id.pub\nPidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication \
                 no\nSetEnv \"HONE_CACHE={root}/it's far\" \"TMPDIR={root}/it's far/tmp\" \
                 HOME={root} SLURM_CONF={}\n",
                slurm.display()
            ),
        );
        write(
            "known",
            format!(
                "[127.0.0.1]:{port} {}",
                fs::read_to_string(folder.path().join("host.pub")).unwrap()
            ),
        );
        write(
            "config",
            format!(
                "Host box\n HostName 127.0.0.1\n Port {port}\n IdentityFile {root}/id\n \
                 IdentitiesOnly yes\n IdentityAgent none\n UserKnownHostsFile {root}/known\n \
                 BatchMode yes\n RequestTTY force\n"
            ),
        );
        write(".bashrc", "printf 'Welcome\\nto the box '\n".into());
        write(
            "ssh",
            format!(
                "#!/bin/sh\nexec {} -F {root}/config \"$@\"\n",
                program("ssh").display()
            ),
        );
        fs::set_permissions(folder.path().join("ssh"), PermissionsExt::from_mode(0o755)).unwrap();
        let mut sshd = Self {
            daemon: None,
            folder,
        };
        sshd.listen();
        sshd
    }

    pub fn listen(&mut self) {
        let daemon = Running::start(
            Command::new(program("sshd"))
                .args(["-D", "-e", "-f"])
                .arg(self.folder.path().join("sshd_config")),
        );
        until("sshd", || daemon.stderr().contains("Server listening"));
        self.daemon = Some(daemon);
    }

    /// Kills its end of every connection, and none of what they have started.
    pub fn cut(&self) {
        let all = processes();
        let mut ours = Vec::from_iter(self.daemon.iter().map(Running::id));
        for _ in 0..2 {
            ours.extend(Vec::from_iter(
                all.iter()
                    .filter(|(_, parent, words)| ours.contains(parent) && words.starts_with("sshd"))
                    .map(|it| it.0),
            ));
        }
        for session in ours.iter().skip(1) {
            signal("KILL", *session);
        }
    }

    pub fn stop(&mut self) {
        for daemon in self.daemon.iter() {
            signal("STOP", daemon.id());
        }
        self.cut();
        self.daemon = None;
    }

    pub fn logins(&self) -> usize {
        self.daemon
            .as_ref()
            .unwrap()
            .stderr()
            .matches("Accepted publickey")
            .count()
    }

    pub fn far(&self, path: &str) -> PathBuf {
        self.folder.path().join("it's far").join(path)
    }

    /// Makes `ssh` the user's own, with a configuration that knows this host.
    pub fn reached_by<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let path = format!(
            "{}:{}",
            self.folder.path().display(),
            std::env::var("PATH").unwrap()
        );
        command
            .env("PATH", path)
            .env("XDG_RUNTIME_DIR", self.folder.path())
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One node with two of the resource `card`, in the partition `fast`.
pub struct Slurm {
    _daemons: Vec<Running>,
    folder: TempDir,
}

impl Slurm {
    pub fn start() -> Self {
        let folder = TempDir::new_in("/tmp").unwrap();
        let root = folder.path().display().to_string();
        let user = said(Command::new("id").arg("-un"));
        let host = said(Command::new("uname").arg("-n"));
        let [controller, node] = [free_port(), free_port()];
        let host = host.split('.').next().unwrap();
        fs::write(
            folder.path().join("slurm.conf"),
            format!(
                "ClusterName=test\n\
                 SlurmctldHost={host}(127.0.0.1)\n\
                 SlurmctldPort={controller}\n\
                 SlurmdPort={node}\n\
                 CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n\
                 SlurmUser={user}\n\
                 SlurmdUser={user}\n\
                 AuthInfo=socket={root}/munge\n\
                 StateSaveLocation={root}\n\
                 SlurmdSpoolDir={root}/spool\n\
                 SlurmctldPidFile={root}/1.pid\n\
                 SlurmdPidFile={root}/2.pid\n\
                 ProctrackType=proctrack/linuxproc\n\
                 TaskPlugin=task/none\n\
                 MpiDefault=none\n\
                 MailProg=/bin/true\n\
                 SelectType=select/cons_tres\n\
                 SelectTypeParameters=CR_CPU\n\
                 SchedulerParameters=sched_interval=1\n\
                 SlurmdParameters=config_overrides\n\
                 ReturnToService=2\n\
                 GresTypes=card\n\
                 NodeName={host} NodeAddr=127.0.0.1 CPUs=16 Gres=card:2\n\
                 PartitionName=fast Nodes=ALL State=UP\n"
            ),
        )
        .unwrap();
        said(Command::new(program("mungekey")).args(["-c", "-k", &format!("{root}/key")]));
        let files = [
            ("key-file", "key"),
            ("socket", "munge"),
            ("pid-file", "3.pid"),
            ("seed-file", "seed"),
        ];
        let munge = Running::start(
            Command::new(program("munged"))
                .arg("-Ff")
                .args(files.map(|(flag, file)| format!("--{flag}={root}/{file}"))),
        );
        until("munge", || folder.path().join("munge").exists());
        let daemon = |name| {
            Running::start(
                Command::new(program(name))
                    .arg("-D")
                    .env("SLURM_CONF", folder.path().join("slurm.conf")),
            )
        };
        let slurm = Self {
            _daemons: vec![daemon("slurmctld"), daemon("slurmd"), munge],
            folder,
        };
        until("Slurm", || {
            Output::of(&mut slurm.command(&["sinfo", "-h", "-o", "%T"]))
                .stdout
                .trim()
                == "idle"
        });
        slurm
    }

    pub fn configuration(&self) -> PathBuf {
        self.folder.path().join("slurm.conf")
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .env("SLURM_CONF", self.configuration());
        command
    }

    /// hone's jobs in these states, each as its partition, account, time limit and resources.
    pub fn jobs(&self, states: &str) -> Vec<String> {
        let listed = said(&mut self.command(&[
            "squeue",
            "-h",
            "--name=hone",
            "-t",
            states,
            "-o",
            "%P %a %l %b",
        ]));
        listed.lines().map(str::to_owned).collect()
    }
}

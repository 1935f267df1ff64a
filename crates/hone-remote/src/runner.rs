//! Our side of a device runner: starting one on a slot, and giving its judge server the task.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::{Context, Digest, Error, Result};
use hone_judge::archive::TaskArchive;
use hone_judge::job::{Opened, Opening, Site, Terms};
use hone_sandbox::INTERNAL;

use crate::link::{Link, RequestError};
use crate::placement::{DeviceSlot, Place, Placement};
use crate::ssh::Connection;
use crate::warm::{self, Identity, Surroundings};

/// The user is told of a longer wait in Slurm's queue.
const LONG_QUEUE: Duration = Duration::from_secs(5);
/// The argument that starts a runner. A remote `hone` of another version must know it too.
const RUNNER_ARGUMENT: &str = "station";

/// What every device runner of one judge is started with.
pub struct RunnerConfig {
    pub archive: TaskArchive,
    /// The archive's hash, if remote machines are to cache it.
    pub digest: Option<Digest>,
    pub terms: Terms,
    pub placement: Placement,
    /// As they were when the judge was opened, if its runner may be kept between commands.
    pub surroundings: Option<Surroundings>,
    pub log: fn(&str),
}

impl RunnerConfig {
    pub fn identity<'a>(&'a self, task: &'a Digest) -> Option<Identity<'a>> {
        Some(Identity {
            seed: self.terms.seed,
            task,
            surroundings: self.surroundings.as_ref()?,
        })
    }
}

pub struct DeviceRunner {
    pub link: Link,
    pub slot: DeviceSlot,
    pub site: Arc<Site>,
    pub has_finished_a_job: bool,
    /// When it started, or last finished a job.
    pub idle_since: Instant,
}

impl DeviceRunner {
    /// Starts a runner, and has the task audited there.
    pub async fn start(config: &RunnerConfig, slot: &DeviceSlot) -> Result<(Self, Opened)> {
        let mut link = connect(config, slot).await?;
        let opened = audit(&mut link, config)
            .await
            .map_err(|error| match error {
                RequestError::Lost(error) => with_default_hint(error, &slot.place),
                RequestError::Reported(error) => error,
            })?;
        Ok((Self::over(link, slot, &opened), opened))
    }

    /// The runner that the run's last command left, if it was started as this one would be.
    pub fn kept(config: &RunnerConfig, slot: &DeviceSlot) -> Option<(Self, Opened)> {
        if config.surroundings.is_none() {
            warm::dismiss(config.terms.seed);
            return None;
        }
        let task = config.archive.task.digest();
        let (files, opened) = warm::take(&config.identity(&task)?)?;
        let mut runner = Self::over(Link::over(files).ok()?, slot, &opened);
        runner.has_finished_a_job = true;
        Some((runner, opened))
    }

    fn over(link: Link, slot: &DeviceSlot, opened: &Opened) -> Self {
        Self {
            link,
            slot: DeviceSlot {
                failures: 0,
                ..slot.clone()
            },
            site: Arc::clone(&opened.site),
            has_finished_a_job: false,
            idle_since: Instant::now(),
        }
    }
}

async fn connect(config: &RunnerConfig, slot: &DeviceSlot) -> Result<Link> {
    let command = command(config, slot).await?;
    let report_queue = async {
        if let Place::Slurm(_) = slot.place {
            tokio::time::sleep(LONG_QUEUE).await;
            (config.log)("waiting in Slurm's queue");
        }
        std::future::pending().await
    };
    let link = tokio::select! {
        link = Link::open(command) => link,
        never = report_queue => never,
    };
    link.map_err(|error| with_default_hint(error, &slot.place))
}

/// The archive is sent only if the judge server does not have it cached.
async fn audit(link: &mut Link, config: &RunnerConfig) -> Result<Opened, RequestError> {
    let opening = Opening {
        archive: config.digest.clone(),
        terms: config.terms.clone(),
    };
    match link.request(&opening).await? {
        Some(opened) => Ok(opened),
        None => link.request(&config.archive).await,
    }
}

fn with_default_hint(error: Error, place: &Place) -> Error {
    if error.hint.is_some() {
        return error;
    }
    error.hint(match place {
        Place::Local => {
            "if the machine ran out of memory, use smaller workloads; `hone doctor` checks the rest"
        }
        _ => {
            "docs/reference/clusters.md says what the machine needs; `--remote-hone` names a hone \
             that runs there"
        }
    })
}

async fn command(config: &RunnerConfig, slot: &DeviceSlot) -> Result<Command> {
    match &slot.place {
        Place::Local | Place::Bundle => {
            let mut command = Command::new(hone_sandbox::own_program()?);
            hone_sandbox::without_secrets(&mut command).args(runner_arguments(slot));
            Ok(command)
        }
        Place::Ssh(host) | Place::Slurm(Some(host)) => {
            let connection = Connection::to(host).await?;
            let installed = config.placement.program.as_deref();
            let program = connection.program(installed, config.log).await?;
            Ok(connection.command(&remote_words(config, slot, &program, &program)))
        }
        Place::Slurm(None) => {
            let own = hone_sandbox::own_program()?.display().to_string();
            let on_node = config.placement.program.as_ref().unwrap_or(&own);
            let words = remote_words(config, slot, &own, on_node);
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]);
            Ok(command)
        }
        Place::StandIns(stand_ins) => {
            let settings = serde_json::to_string(stand_ins).doing("starting a stand-in")?;
            let mut command = Command::new(hone_sandbox::own_program()?);
            command.args([INTERNAL, "stand-in", &settings]);
            Ok(command)
        }
    }
}

/// The command line of a remote runner: `[hone relay srun …] [bash -lc SETUP] hone ARGUMENTS`.
/// `on_login` is the `hone` that runs `srun`, and `on_node` the one beside the device.
fn remote_words(
    config: &RunnerConfig,
    slot: &DeviceSlot,
    on_login: &str,
    on_node: &str,
) -> Vec<String> {
    let placement = &config.placement;
    let mut words = Vec::new();
    if let Place::Slurm(_) = slot.place {
        words.extend([on_login, INTERNAL, "relay"].map(str::to_owned));
        words.extend(placement.slurm.srun(config.archive.task.target));
    }
    if let Some(setup) = &placement.setup {
        // It is a login shell, since `module` and `conda` are functions that the profile defines.
        let script = r#"eval "$0" >&2 </dev/null && exec "$@""#;
        words.extend(["bash", "-lc", script, setup].map(str::to_owned));
    }
    words.push(on_node.into());
    words.extend(runner_arguments(slot));
    words
}

fn runner_arguments(slot: &DeviceSlot) -> Vec<String> {
    let mut arguments = vec![INTERNAL.into(), RUNNER_ARGUMENT.into()];
    arguments.extend(slot.gpu.map(|gpu| gpu.to_string()));
    arguments
}

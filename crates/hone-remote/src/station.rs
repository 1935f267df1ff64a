//! Starting a judge server on a seat, and giving it its task.

use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::{Digest, Error, Result};
use hone_judge::archive::TaskArchive;
use hone_judge::job::{Opened, Opening, Site, Terms};
use hone_sandbox::INTERNAL;

use super::link::Link;
use super::ssh::Connection;
use super::{Place, Placement, Seat};

/// A wait that is worth a word.
const LONG_QUEUE: Duration = Duration::from_secs(5);

/// What every station of one judge is started with.
pub struct Order {
    pub archive: TaskArchive,
    /// The task archive's, if far machines are to keep it.
    pub digest: Option<Digest>,
    pub terms: Terms,
    pub placement: Placement,
    pub tell: fn(&str),
}

pub struct Station {
    pub link: Link,
    pub seat: Seat,
    pub site: Arc<Site>,
    /// When it last finished a job, if it has.
    pub worked: Option<Instant>,
    pub opened: Instant,
}

impl Station {
    /// The task is audited there before anything else.
    pub async fn open(order: &Order, seat: &Seat) -> Result<(Self, Opened)> {
        let greeted = Link::open(command(order, seat).await?);
        let queued = async {
            if let Place::Slurm(_) = seat.place {
                tokio::time::sleep(LONG_QUEUE).await;
                (order.tell)("waiting in Slurm's queue");
            }
            std::future::pending().await
        };
        let lost = |error: Error| match (&seat.place, &error.hint) {
            (Place::Local, None) => error.hint(
                "if the machine ran out of memory, use smaller workloads; `hone doctor` checks \
                 the rest",
            ),
            (_, None) => error.hint(
                "docs/clusters.md says what the machine needs; `--remote-hone` names a hone that \
                 runs there",
            ),
            _ => error,
        };
        let mut link =
            tokio::select! { link = greeted => link, never = queued => never }.map_err(lost)?;
        let opening = Opening {
            archive: order.digest.clone(),
            terms: order.terms.clone(),
        };
        let opened: Option<Opened> = link.ask(&opening).await.map_err(lost)??;
        let opened = match opened {
            Some(opened) => opened,
            None => link.ask(&order.archive).await.map_err(lost)??,
        };
        let (seat, site) = (
            Seat {
                failures: 0,
                ..seat.clone()
            },
            Arc::clone(&opened.site),
        );
        Ok((
            Self {
                link,
                seat,
                site,
                worked: None,
                opened: Instant::now(),
            },
            opened,
        ))
    }
}

async fn command(
    Order {
        archive,
        placement,
        tell,
        ..
    }: &Order,
    seat: &Seat,
) -> Result<Command> {
    let connection = match &seat.place {
        Place::Ssh(host) | Place::Slurm(Some(host)) => Some(Connection::to(host).await?),
        Place::Slurm(None) => None,
        Place::StandIns(stand_ins) => return stand_ins.command(),
        Place::Local | Place::Bundle => {
            let mut command = Command::new(hone_sandbox::own_program()?);
            hone_sandbox::without_secrets(&mut command)
                .args([INTERNAL, "station"])
                .args(seat.gpu.map(|gpu| gpu.to_string()));
            return Ok(command);
        }
    };
    let own = hone_sandbox::own_program()?.display().to_string();
    let program = match &connection {
        Some(connection) => {
            connection
                .program(placement.program.as_deref(), *tell)
                .await?
        }
        None => placement.program.clone().unwrap_or_else(|| own.clone()),
    };
    let mut words = Vec::new();
    if let Place::Slurm(login) = &seat.place {
        words.extend(
            [
                if login.is_some() { &program } else { &own },
                INTERNAL,
                "relay",
            ]
            .map(str::to_owned),
        );
        words.extend(placement.slurm.srun(archive.task.target));
    }
    if let Some(setup) = &placement.setup {
        // A login shell, since `module` and `conda` are functions that its profile defines.
        words.extend(
            [
                "bash",
                "-lc",
                r#"eval "$0" >&2 </dev/null && exec "$@""#,
                setup,
            ]
            .map(str::to_owned),
        );
    }
    words.extend(
        [program, INTERNAL.into(), "station".into()]
            .into_iter()
            .chain(seat.gpu.map(|gpu| gpu.to_string())),
    );
    Ok(match connection {
        Some(connection) => connection.command(&words),
        None => {
            let mut command = Command::new(&words[0]);
            command.args(&words[1..]);
            command
        }
    })
}

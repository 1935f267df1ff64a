//! Where jobs run. A *seat* is one device, or one allocation; a *station* is a judge server that
//! has been started on one.

pub mod bundle;
mod client;
mod link;
mod needed;
mod pool;
pub mod relay;
mod slurm;
mod ssh;
pub mod stand_in;
mod station;

use std::str::FromStr;
use std::time::Duration;

use hone_core::{Error, Result, Target};
use serde::{Deserialize, Serialize};

pub use self::client::{Done, Judge, Venue};
pub use self::slurm::Slurm;
pub use self::ssh::Host;
use self::stand_in::StandIns;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Local,
    Ssh(Host),
    /// From here, or from a login node.
    Slurm(Option<Host>),
    Bundle,
    StandIns(StandIns),
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (scheme, host) = text
            .split_once("://")
            .map_or((text, None), |(scheme, host)| (scheme, Some(host)));
        Ok(
            match (
                scheme.to_lowercase().as_str(),
                host.map(str::parse).transpose()?,
            ) {
                ("local", None) => Self::Local,
                ("bundle", None) => Self::Bundle,
                ("ssh", Some(host)) => Self::Ssh(host),
                ("slurm", login) => Self::Slurm(login),
                _ => {
                    return Err(Error::input(format!("`{text}` is no place"))
                        .hint("write local, ssh://HOST, slurm, slurm://LOGIN-NODE or bundle"));
                }
            },
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub on: Vec<Place>,
    /// By their places among a machine's visible GPUs. With none, all are used.
    pub gpus: Vec<u32>,
    /// A line for bash, run on the far machine before anything else.
    pub setup: Option<String>,
    /// A `hone` that is on the far machine already.
    pub program: Option<String>,
    /// How long to go on trying once no station can be started.
    pub patience: Duration,
    pub slurm: Slurm,
}

impl Default for Placement {
    fn default() -> Self {
        let (on, patience) = (vec![Place::Local], Duration::from_secs(1800));
        Self {
            on,
            gpus: Vec::new(),
            setup: None,
            program: None,
            patience,
            slurm: Slurm::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Seat {
    place: Place,
    /// With none, the first, and the machine's others are yet to be counted.
    gpu: Option<u32>,
    /// In a row, to start a station here.
    failures: u32,
}

impl std::fmt::Display for Seat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.gpu
            .iter()
            .try_for_each(|gpu| write!(f, "GPU {gpu} of "))?;
        match &self.place {
            Place::Ssh(host) => write!(f, "{host}"),
            Place::Slurm(_) => f.write_str("Slurm"),
            _ => f.write_str("this machine"),
        }
    }
}

impl Placement {
    pub fn is_local(&self) -> bool {
        self.on.iter().all(|place| *place == Place::Local)
    }

    pub fn is_bundle(&self) -> bool {
        self.on.contains(&Place::Bundle)
    }

    pub fn checked(mut self) -> Result<Self> {
        self.gpus.sort_unstable();
        self.gpus.dedup();
        match self.on.len() > 1 && self.is_bundle() {
            true => Err(Error::input("a bundle cannot be one place among others")
                .hint("give `--on bundle` alone")),
            false => Ok(self),
        }
    }

    pub(crate) fn seats(&self, target: Target) -> Vec<Seat> {
        let of_place = |place: &Place| {
            let gpus = match place {
                Place::Slurm(_) => vec![None; self.slurm.allocations as usize],
                Place::StandIns(stand_ins) => vec![None; stand_ins.count],
                _ if target == Target::Cpu || self.gpus.is_empty() => vec![None],
                _ => self.gpus.iter().copied().map(Some).collect(),
            };
            Vec::from_iter(gpus.into_iter().map(|gpu| Seat {
                place: place.clone(),
                gpu,
                failures: 0,
            }))
        };
        self.on.iter().flat_map(of_place).collect()
    }

    /// Itself in parts that share no device, for tasks that run side by side.
    pub fn lanes(&self, target: Target) -> Vec<Self> {
        let mut whole = self.clone();
        if self.is_local() && self.gpus.is_empty() && target == Target::Cuda {
            whole.gpus = (0..hone_device::cuda::count()).collect();
        }
        let lane = |Seat { place, gpu, .. }| Self {
            on: vec![place],
            gpus: Vec::from_iter(gpu),
            slurm: Slurm {
                allocations: 1,
                ..self.slurm.clone()
            },
            ..self.clone()
        };
        let seats = whole.seats(target);
        if seats.len() > 1 && !self.is_bundle() {
            seats.into_iter().map(lane).collect()
        } else {
            vec![self.clone()]
        }
    }
}

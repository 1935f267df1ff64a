//! The places that `--on` names, and the device slots that they come to.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use hone_core::{Error, Result, Target};
use serde::{Deserialize, Serialize};

use crate::slurm::Slurm;
use crate::ssh::SshHost;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Local,
    Ssh(SshHost),
    /// `srun` runs on this login node, or else here.
    Slurm(Option<SshHost>),
    Bundle,
    StandIns(StandIns),
}

/// Fake device runners, which [replay a recording](crate::stand_in).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIns {
    pub count: usize,
    /// How long a verdict takes.
    pub delay: Duration,
    pub recording: PathBuf,
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (scheme, host) = match text.split_once("://") {
            Some((scheme, host)) => (scheme, Some(host.parse()?)),
            None => (text, None),
        };
        match (scheme.to_lowercase().as_str(), host) {
            ("local", None) => Ok(Self::Local),
            ("bundle", None) => Ok(Self::Bundle),
            ("ssh", Some(host)) => Ok(Self::Ssh(host)),
            ("slurm", login) => Ok(Self::Slurm(login)),
            _ => Err(Error::input(format!("`{text}` is no place"))
                .hint("write local, ssh://HOST, slurm, slurm://LOGIN-NODE or bundle")),
        }
    }
}

/// Where a run's jobs go. It is stored with the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    pub on: Vec<Place>,
    /// Indices among each machine's visible GPUs. If it is empty, all are used.
    pub gpus: Vec<u32>,
    /// A line for bash, which is run on a remote machine before anything else.
    pub setup: Option<String>,
    /// The path of a `hone` that is installed on the remote machine.
    pub program: Option<String>,
    /// How long to keep trying once no device runner can be started.
    pub patience: Duration,
    pub slurm: Slurm,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            on: vec![Place::Local],
            gpus: Vec::new(),
            setup: None,
            program: None,
            patience: Duration::from_secs(1800),
            slurm: Slurm::default(),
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

    /// Drops repeated GPUs, and refuses places that cannot be combined.
    pub fn checked(mut self) -> Result<Self> {
        if self.on.len() > 1 && self.is_bundle() {
            return Err(Error::input("a bundle cannot be one place among others")
                .hint("give `--on bundle` alone"));
        }
        self.gpus.sort_unstable();
        self.gpus.dedup();
        Ok(self)
    }

    pub(crate) fn slots(&self, target: Target) -> Vec<DeviceSlot> {
        let mut slots = Vec::new();
        for place in &self.on {
            let gpus = match place {
                Place::Slurm(_) => vec![None; self.slurm.allocations as usize],
                Place::StandIns(stand_ins) => vec![None; stand_ins.count],
                _ if target == Target::Cpu || self.gpus.is_empty() => vec![None],
                _ => self.gpus.iter().copied().map(Some).collect(),
            };
            slots.extend(gpus.into_iter().map(|gpu| DeviceSlot {
                place: place.clone(),
                gpu,
                failures: 0,
            }));
        }
        slots
    }

    /// Splits it into placements that share no device, for tasks that run side by side.
    pub fn lanes(&self, target: Target) -> Vec<Self> {
        let mut whole = self.clone();
        if self.is_local() && self.gpus.is_empty() && target == Target::Cuda {
            whole.gpus = (0..hone_device::cuda::count()).collect();
        }
        let slots = whole.slots(target);
        if slots.len() <= 1 || self.is_bundle() {
            return vec![self.clone()];
        }
        slots.into_iter().map(|slot| self.only(slot)).collect()
    }

    fn only(&self, slot: DeviceSlot) -> Self {
        let mut placement = self.clone();
        placement.on = vec![slot.place];
        placement.gpus = Vec::from_iter(slot.gpu);
        placement.slurm.allocations = 1;
        placement
    }
}

/// Where one device runner can be started.
#[derive(Clone, Debug)]
pub struct DeviceSlot {
    pub place: Place,
    /// `None` is the first GPU of a machine whose GPUs have not been counted yet.
    pub gpu: Option<u32>,
    /// How many times in a row a runner has failed to start here.
    pub failures: u32,
}

impl fmt::Display for DeviceSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(gpu) = self.gpu {
            write!(f, "GPU {gpu} of ")?;
        }
        match &self.place {
            Place::Ssh(host) => write!(f, "{host}"),
            Place::Slurm(_) => f.write_str("Slurm"),
            _ => f.write_str("this machine"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(places: &[&str], gpus: &[u32]) -> Placement {
        Placement {
            on: places.iter().map(|place| place.parse().unwrap()).collect(),
            gpus: gpus.into(),
            ..Placement::default()
        }
    }

    #[test]
    fn each_named_gpu_and_each_allocation_is_a_slot() {
        let mut placement = on(&["ssh://box", "slurm"], &[2, 0, 2]).checked().unwrap();
        placement.slurm.allocations = 2;
        let names =
            |target| Vec::from_iter(placement.slots(target).iter().map(ToString::to_string));
        assert_eq!(
            names(Target::Cuda),
            ["GPU 0 of box", "GPU 2 of box", "Slurm", "Slurm"]
        );
        assert_eq!(names(Target::Cpu), ["box", "Slurm", "Slurm"]);
    }

    #[test]
    fn lanes_share_no_device() {
        assert_eq!(
            on(&["ssh://box"], &[0, 1]).lanes(Target::Cuda),
            [on(&["ssh://box"], &[0]), on(&["ssh://box"], &[1])]
        );
        let bundle = on(&["bundle"], &[0, 1]);
        assert_eq!(bundle.lanes(Target::Cuda), std::slice::from_ref(&bundle));
    }
}

//! Asking Slurm for an allocation. It is one `srun`, whose input and output are the link, so no
//! folder need be shared.

use std::time::Duration;

use hone_core::Target;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Slurm {
    pub partition: Option<String>,
    pub account: Option<String>,
    /// With none, one GPU of any kind, if the task is for one.
    pub gres: Option<String>,
    /// As Slurm spells it.
    pub time: Option<String>,
    pub cpus: u32,
    /// The most that may be held or asked for at once.
    pub allocations: u32,
    /// One that has had no job for so long is given back.
    pub idle: Duration,
    /// Further arguments for `srun`.
    pub options: Vec<String>,
}

impl Default for Slurm {
    fn default() -> Self {
        let (cpus, allocations, idle) = (4, 1, Duration::from_secs(300));
        Self {
            partition: None,
            account: None,
            gres: None,
            time: None,
            cpus,
            allocations,
            idle,
            options: Vec::new(),
        }
    }
}

impl Slurm {
    /// What goes before the command that is to run on the node.
    pub(super) fn srun(&self, target: Target) -> Vec<String> {
        let gres = self
            .gres
            .clone()
            .or((target == Target::Cuda).then(|| "gpu:1".into()));
        let named = [
            ("partition", &self.partition),
            ("account", &self.account),
            ("gres", &gres),
            ("time", &self.time),
            ("cpus-per-task", &Some(self.cpus.to_string())),
        ];
        let named = named
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value.as_ref()?)));
        // Our working directory is seldom on the node.
        let fixed = [
            "srun",
            "--job-name=hone",
            "--nodes=1",
            "--ntasks=1",
            "--chdir=/tmp",
        ]
        .map(str::to_owned);
        fixed
            .into_iter()
            .chain(named)
            .chain(self.options.iter().cloned())
            .collect()
    }
}

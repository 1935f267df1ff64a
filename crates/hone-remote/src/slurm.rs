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
    /// The default is one GPU of any kind, if the task is for a GPU.
    pub gres: Option<String>,
    /// The allocation's time limit, as Slurm spells it.
    pub time: Option<String>,
    pub cpus: u32,
    /// How many allocations may be held or queued at once.
    pub allocations: u32,
    /// An allocation that has had no job for this long is given back.
    pub idle: Duration,
    /// Further arguments for `srun`.
    pub options: Vec<String>,
}

impl Default for Slurm {
    fn default() -> Self {
        Self {
            partition: None,
            account: None,
            gres: None,
            time: None,
            cpus: 4,
            allocations: 1,
            idle: Duration::from_secs(300),
            options: Vec::new(),
        }
    }
}

impl Slurm {
    /// The words that go before the command that is to run on the node.
    pub(crate) fn srun(&self, target: Target) -> Vec<String> {
        // Our working directory seldom exists on the node.
        let fixed = "srun --job-name=hone --nodes=1 --ntasks=1 --chdir=/tmp";
        let mut words = Vec::from_iter(fixed.split(' ').map(str::to_owned));
        let default_gres = (target == Target::Cuda).then_some("gpu:1");
        let options = [
            ("partition", self.partition.as_deref()),
            ("account", self.account.as_deref()),
            ("gres", self.gres.as_deref().or(default_gres)),
            ("time", self.time.as_deref()),
        ];
        for (name, value) in options {
            if let Some(value) = value {
                words.push(format!("--{name}={value}"));
            }
        }
        words.push(format!("--cpus-per-task={}", self.cpus));
        words.extend_from_slice(&self.options);
        words
    }
}

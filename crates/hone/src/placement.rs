//! The flags that say where jobs run.

use std::time::Duration;

use clap::ArgMatches;
use clap::parser::ValueSource;
use hone_core::{Result, secrets};
use hone_remote::{Place, Placement, Slurm};

use crate::options::duration;

/// clap panics if it is asked about a flag that only a subcommand has.
const FLAG_STARTS: [&str; 6] = ["on", "gpus", "setup", "remote_hone", "patience", "slurm_"];

#[derive(clap::Args)]
#[command(next_help_heading = "Where jobs run")]
pub struct PlaceArgs {
    /// local, ssh://HOST, slurm, slurm://LOGIN-NODE or bundle; several with commas. Slurm takes
    /// --slurm-partition, -account, -gres, -time, -cpus, -allocations, -idle and -option
    #[arg(
        long,
        global = true,
        env = "HONE_ON",
        default_value = "local",
        value_delimiter = ',',
        value_name = "WHERE"
    )]
    #[arg(value_parser = |text: &str| text.parse::<Place>().map_err(|error| error.explained()))]
    on: Vec<Place>,
    /// Which of a machine's visible GPUs to use, counted from 0 [default: all]
    #[arg(long, global = true, value_delimiter = ',', value_name = "N,N")]
    gpus: Vec<u32>,
    /// A line for bash on the far machine, such as 'module load cuda'
    #[arg(long, global = true, value_name = "LINE")]
    setup: Option<String>,
    /// A hone on the far machine, in place of a copy of this one
    #[arg(long, global = true, value_name = "PATH")]
    remote_hone: Option<String>,
    /// How long a run stays paused for a lost machine, before it stops
    #[arg(long, global = true, default_value = "30m", value_parser = duration, value_name = "TIME")]
    patience: Duration,
    #[arg(long, global = true, hide = true)]
    slurm_partition: Option<String>,
    #[arg(long, global = true, hide = true)]
    slurm_account: Option<String>,
    #[arg(long, global = true, hide = true)]
    slurm_gres: Option<String>,
    #[arg(long, global = true, hide = true, value_parser = slurm_time)]
    slurm_time: Option<String>,
    #[arg(long, global = true, hide = true, default_value_t = Slurm::default().cpus, value_parser = clap::value_parser!(u32).range(1..))]
    slurm_cpus: u32,
    #[arg(long, global = true, hide = true, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    slurm_allocations: u32,
    #[arg(long, global = true, hide = true, default_value = "5m", value_parser = duration)]
    slurm_idle: Duration,
    #[arg(long, global = true, hide = true, allow_hyphen_values = true)]
    slurm_option: Vec<String>,
    /// Those of these that are on the command line itself.
    #[arg(skip)]
    typed: Vec<String>,
}

impl PlaceArgs {
    pub fn note_typed(&mut self, matches: &ArgMatches) {
        let ours = matches
            .ids()
            .map(clap::Id::as_str)
            .filter(|id| FLAG_STARTS.iter().any(|start| id.starts_with(start)));
        self.typed = ours
            .filter(|id| matches.value_source(id) == Some(ValueSource::CommandLine))
            .map(str::to_owned)
            .collect();
    }

    pub fn is_local(&self) -> bool {
        self.on.iter().all(|place| *place == Place::Local)
    }

    pub fn placement(&self) -> Result<Placement> {
        self.setup
            .iter()
            .chain(&self.slurm_option)
            .for_each(|line| secrets::learn(line));
        let slurm = Slurm {
            partition: self.slurm_partition.clone(),
            account: self.slurm_account.clone(),
            gres: self.slurm_gres.clone(),
            time: self.slurm_time.clone(),
            cpus: self.slurm_cpus,
            allocations: self.slurm_allocations,
            idle: self.slurm_idle,
            options: self.slurm_option.clone(),
        };
        let (on, gpus, setup, program) = (
            self.on.clone(),
            self.gpus.clone(),
            self.setup.clone(),
            self.remote_hone.clone(),
        );
        Placement {
            on,
            gpus,
            setup,
            program,
            patience: self.patience,
            slurm,
        }
        .checked()
    }

    /// A run stays where it was, whatever a file of settings now says. `--on` moves it, and any
    /// other flag changes only itself.
    pub fn over(&self, mut stored: Placement) -> Result<Placement> {
        let given = self.placement()?;
        for flag in &self.typed {
            match flag.as_str() {
                "on" => return Ok(given),
                "gpus" => stored.gpus.clone_from(&given.gpus),
                "setup" => stored.setup.clone_from(&given.setup),
                "remote_hone" => stored.program.clone_from(&given.program),
                "patience" => stored.patience = given.patience,
                "slurm_partition" => stored.slurm.partition.clone_from(&given.slurm.partition),
                "slurm_account" => stored.slurm.account.clone_from(&given.slurm.account),
                "slurm_gres" => stored.slurm.gres.clone_from(&given.slurm.gres),
                "slurm_time" => stored.slurm.time.clone_from(&given.slurm.time),
                "slurm_cpus" => stored.slurm.cpus = given.slurm.cpus,
                "slurm_allocations" => stored.slurm.allocations = given.slurm.allocations,
                "slurm_idle" => stored.slurm.idle = given.slurm.idle,
                "slurm_option" => stored.slurm.options.clone_from(&given.slurm.options),
                _ => {}
            }
        }
        Ok(stored)
    }
}

/// As Slurm spells one, or as our other flags do.
fn slurm_time(text: &str) -> Result<String, String> {
    match text.trim() {
        own if !own.is_empty()
            && own
                .chars()
                .all(|letter| letter.is_ascii_digit() || ":-".contains(letter)) =>
        {
            Ok(own.into())
        }
        other => duration(other).map(|time| time.as_secs().div_ceil(60).to_string()),
    }
}

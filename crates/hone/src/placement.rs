//! The flags that say where jobs run.

use std::time::Duration;

use clap::ArgMatches;
use clap::parser::ValueSource;
use hone_core::{Result, secrets};
use hone_remote::{Place, Placement, Slurm};

use crate::value_parsers::duration;

/// How the ids of these flags begin. Only they are looked up, since clap panics if it is asked
/// about a flag that only a subcommand has.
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
    /// A line for bash on the remote machine, such as 'module load cuda'
    #[arg(long, global = true, value_name = "LINE")]
    setup: Option<String>,
    /// A hone on the remote machine, in place of a copy of this one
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
    #[arg(long, global = true, hide = true, default_value_t = Slurm::default().cpus)]
    #[arg( value_parser = clap::value_parser!(u32).range(1..))]
    slurm_cpus: u32,
    #[arg(long, global = true, hide = true, default_value_t = 1)]
    #[arg( value_parser = clap::value_parser!(u32).range(1..=256))]
    slurm_allocations: u32,
    #[arg(long, global = true, hide = true, default_value = "5m", value_parser = duration)]
    slurm_idle: Duration,
    #[arg(long, global = true, hide = true, allow_hyphen_values = true)]
    slurm_option: Vec<String>,
    /// The ids of the flags above that are on the command line itself.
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
        for line in self.setup.iter().chain(&self.slurm_option) {
            secrets::learn(line);
        }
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
        let placement = Placement {
            on: self.on.clone(),
            gpus: self.gpus.clone(),
            setup: self.setup.clone(),
            program: self.remote_hone.clone(),
            patience: self.patience,
            slurm,
        };
        placement.checked()
    }

    /// A run stays where it was, whatever a file of settings now says. `--on` moves it, and any
    /// other flag changes only itself.
    pub fn apply_to(&self, mut stored: Placement) -> Result<Placement> {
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

/// Accepts Slurm's own format, such as `1-12:00`, or a duration, which becomes minutes.
fn slurm_time(text: &str) -> Result<String, String> {
    let text = text.trim();
    let is_slurm_character = |letter: char| letter.is_ascii_digit() || ":-".contains(letter);
    if !text.is_empty() && text.chars().all(is_slurm_character) {
        return Ok(text.into());
    }
    let minutes = duration(text)?.as_secs().div_ceil(60);
    Ok(minutes.to_string())
}

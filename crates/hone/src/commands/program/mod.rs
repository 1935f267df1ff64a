//! `hone compare PACKAGE -- COMMAND`: the user's script, with an exported package and without it.

mod outputs;
mod package;
mod record;
mod report;
mod script;
mod trial;

use std::cell::RefCell;
use std::ffi::OsString;
use std::path::Path;

use hone_agent::Event;
use hone_core::{Error, Result};

use self::package::Package;
pub use self::package::module_in;
use self::record::{Outcome, Purpose};
use self::report::Report;
use self::script::Script;
use self::trial::{Options, Runner};
use super::Status;
use crate::options::Globals;
use crate::progress::{self, Progress};
use crate::{output, value_parsers};

const DEFAULT_PAIRS: u32 = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "A package and a script")]
#[group(id = "program")]
pub struct Args {
    /// How many times the script is timed on each side [default: 10]
    #[arg(long, requires = "command", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(3..=1000))]
    pairs: Option<u32>,
    /// How many of the script's first steps are not timed [default: a quarter, and all that compile]
    #[arg(long, requires = "command", value_name = "STEPS")]
    warm_up: Option<usize>,
    /// How far an output may differ, relative to its norm [default: 0.1% for float32, 1% for
    /// float16, 5% for bfloat16]
    #[arg(long, requires = "command", value_name = "PERCENT")]
    #[arg(value_parser = value_parsers::percentage)]
    tolerance: Option<f64>,
    /// Race all the regions that are right, without timing each one
    #[arg(long, requires = "command")]
    keep_all: bool,
    /// The command that runs your script
    #[arg(last = true, conflicts_with = "rivals")]
    pub command: Vec<OsString>,
}

pub async fn execute(folders: &[String], args: &Args, globals: &Globals) -> Result<Status> {
    let ([folder], [program, words @ ..]) = (folders, &args.command[..]) else {
        return Err(Error::input("a script is compared with one package")
            .hint("write `hone compare fast -- python serve.py`; runs go before any `--`"));
    };
    if globals.is_given("on") && !globals.place.is_local() {
        return Err(Error::input("a script is compared only on this machine")
            .hint("copy the package to the other machine, and run `hone compare` there"));
    }
    let package = Package::open(Path::new(folder))?;
    let names = Vec::from_iter(package.regions.iter().map(|region| region.name.clone()));
    let options = Options {
        pairs: args.pairs.unwrap_or(DEFAULT_PAIRS) as usize,
        tolerance: args.tolerance,
        warm_up: args.warm_up,
        keep_all: args.keep_all,
    };
    let runner = ShownScript {
        script: Script::new(program, words, &package)?,
        progress: Progress::new(),
        doing: RefCell::default(),
    };
    let found = trial::conduct(&runner, &names, options).await?;
    drop(runner);
    let report = Report::new(&package, &found);
    output::result(globals.json, &report, || report.for_people())?;
    Ok(if report.has_wrong_region() {
        Status::Rejected
    } else {
        Status::Done
    })
}

struct ShownScript<'a> {
    script: Script<'a>,
    progress: Progress,
    doing: RefCell<String>,
}

impl Runner for ShownScript<'_> {
    async fn run(&self, only: &[String], purpose: Purpose, doing: &str) -> Result<Outcome> {
        if self.doing.replace(doing.into()) != doing {
            progress::log(doing);
        }
        self.progress
            .show(Event::Working("running the script".into()));
        self.script.run(only, purpose).await
    }
}

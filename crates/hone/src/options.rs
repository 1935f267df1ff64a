//! Options that several commands share.

mod draft;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgMatches;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use hone_agent::{Budget, Settings};
use hone_build::Limits;
use hone_core::{Candidate, Precision, Result, Stack, Target, Task};
use hone_judge::job::{Job, Terms};
use hone_knowledge::Shelves;
use hone_ledger::{Home, Ledger};
use hone_remote::{JobAnswer, Judge, Prefetch, Venue};

pub use self::draft::DraftFlags;
use crate::placement::PlaceArgs;
use crate::trust::runs::Stored;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct Globals {
    /// The folder that holds ledgers/ and candidates/
    #[arg(
        long,
        global = true,
        env = "HONE_HOME",
        default_value = ".",
        value_name = "DIR"
    )]
    pub home: PathBuf,
    /// A file of settings, laid over ~/.config/hone/hone.toml [default: hone.toml in the home, and
    /// here]
    #[arg(long, global = true, env = "HONE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Where kernels run [default: cuda where there is a GPU, or with --on]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["cuda", "cpu"]).try_map(|name| name.parse::<Target>()))]
    pub target: Option<Target>,
    /// The interpreter for Python tasks and kernels [default: the active environment's]
    #[arg(long, global = true, env = "HONE_PYTHON", value_name = "PATH", value_parser = interpreter)]
    pub python: Option<PathBuf>,
    /// A folder of headers or Python modules that kernels may use, besides the task's own
    #[arg(long, global = true, env = "HONE_INCLUDE", value_name = "DIR", value_delimiter = ':', value_parser = folder)]
    include: Vec<PathBuf>,
    /// The coarsest arithmetic allowed, in place of the task's own: fp64, fp32, tf32, fp16 or bf16
    #[arg(long, global = true, value_parser = |name: &str| name.parse::<Precision>().map_err(|error| error.explained()))]
    precision: Option<Precision>,
    /// One of a task's `[rules]`, as in numerics=identical or forbid=cublas,cudnn
    #[arg(long = "rule", global = true, value_name = "KEY=VALUE")]
    rules: Vec<String>,
    /// A knowledge pack to use in place of the built-in one
    #[arg(long, global = true, env = "HONE_PACK", value_name = "DIR")]
    pack: Option<PathBuf>,
    /// A folder of your own Markdown pages, which is searched beside the pack
    #[arg(long, global = true, env = "HONE_NOTES", value_name = "DIR", value_delimiter = ':', value_parser = folder)]
    notes: Vec<PathBuf>,
    #[command(flatten)]
    pub place: PlaceArgs,
    /// The files that gave the defaults.
    #[arg(skip)]
    pub files: Vec<PathBuf>,
    /// The flags that are on the command line itself.
    #[arg(skip)]
    typed: Vec<String>,
}

impl Globals {
    pub fn note_sources(&mut self, matches: &ArgMatches, files: Vec<PathBuf>) {
        self.place.note_typed(matches);
        self.files = files;
        if let Some((_, own)) = matches.subcommand() {
            let ids = own.ids().map(clap::Id::as_str);
            let typed = ids.filter(|id| own.value_source(id) == Some(ValueSource::CommandLine));
            self.typed = typed.map(|id| id.replace('_', "-")).collect();
        }
    }

    /// Whether the user has given `flag` to this command, in place of a run's own.
    pub fn is_given(&self, flag: &str) -> bool {
        match flag {
            "python" => self.python.is_some(),
            // A run keeps its own.
            "pack" | "notes" => false,
            _ => self.typed.iter().any(|typed| typed == flag),
        }
    }

    pub fn home(&self) -> Result<Home> {
        Home::new(&self.home)
    }

    /// Its paths are absolute, so that a run can be resumed from another folder.
    pub fn shelves(&self) -> Shelves {
        Shelves {
            pack: self
                .pack
                .as_ref()
                .map(|pack| std::path::absolute(pack).unwrap_or_default()),
            notes: self.notes.clone(),
        }
    }

    pub fn task(&self, name: &str) -> Result<Task> {
        let mut task = hone_tasks::read::task(name, self.target, !self.place.is_local())?;
        task.include.extend(self.include.iter().cloned());
        if let Some(precision) = self.precision {
            task.set_precision(precision);
        }
        for (key, values) in self.rules() {
            task.rules.set(&key, values)?;
        }
        Ok(task)
    }

    /// Each `--rule`, as its key and its values.
    fn rules(&self) -> Vec<(String, Vec<String>)> {
        let split = |rule: &String| {
            let (key, values) = rule.split_once('=').unwrap_or((rule, "true"));
            let values = values
                .split(',')
                .map(str::trim)
                .filter(|value| !value.is_empty())
                .map(str::to_owned);
            (key.trim().to_owned(), values.collect())
        };
        self.rules.iter().map(split).collect()
    }

    /// A task, and the candidate at `path`, with what that is written in.
    pub fn task_and_candidate(
        &self,
        name: &str,
        path: Option<&Path>,
    ) -> Result<(Task, Option<Candidate>, Option<Stack>)> {
        let task = self.task(name)?;
        let candidate = path.map(|path| candidate(path, &task)).transpose()?;
        // One that could never answer this task is for the judge to reject.
        let stack = candidate
            .as_ref()
            .map(Stack::of)
            .transpose()?
            .filter(|stack| stack.suits(&task));
        Ok((task, candidate, stack))
    }

    /// A judge for a command that asks one thing, `job`, if it asks anything beyond the audit. With
    /// it, its outbox.
    pub async fn judge(
        &self,
        task: Task,
        terms: Terms,
        job: Option<Job>,
    ) -> Result<(JobAnswer<Judge>, PathBuf)> {
        let terms = Terms {
            python: self.python.clone(),
            one_job: job.is_some(),
            ..terms
        };
        let asked = job
            .as_ref()
            .map(Job::question)
            .map(|question| format!("{:.8}", question.as_str()));
        let outbox = self.home()?.outbox(&format!(
            "{}-{}",
            asked.as_deref().unwrap_or("audit"),
            task.name
        ));
        let prefetch = asked.zip(job).map(|(label, job)| Prefetch {
            label,
            jobs: vec![job],
        });
        let venue = Venue {
            placement: self.place.placement()?,
            outbox: outbox.clone(),
            prefetch: Vec::from_iter(prefetch),
            log: crate::progress::aside,
        };
        Ok((Judge::open_or_defer(task, terms, venue).await?, outbox))
    }

    /// A run's own, with what the command line changes of where it runs. They must be
    /// [admitted](Stored::admit) before they run anything.
    pub fn settings_of(&self, ledger: &Ledger) -> Result<Settings> {
        self.over(Stored::of(self, ledger)?.settings)
    }

    pub fn over(&self, stored: Settings) -> Result<Settings> {
        Ok(Settings {
            python: self.python.clone().or(stored.python),
            placement: self.place.over(stored.placement)?,
            ..stored
        })
    }
}

#[derive(clap::Args)]
pub struct Deadlines {
    /// How long one call of a kernel may take
    #[arg(long, default_value = "10s", value_parser = duration, value_name = "TIME")]
    timeout: Duration,
    /// How long one build may take
    #[arg(long, default_value = "5m", value_parser = duration, value_name = "TIME")]
    build_timeout: Duration,
}

impl Deadlines {
    pub fn limits(&self) -> Limits {
        Limits {
            call: self.timeout,
            build: self.build_timeout,
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Budget")]
pub struct Caps {
    /// Stop after so many rounds in all [default: 10, unless --time is given; 4 for the tuner on
    /// the CPU]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Make no model call that could take the run's cost past this [default: 25, if the price is
    /// known]
    #[arg(long, value_parser = dollars, value_name = "DOLLARS")]
    max_usd: Option<f64>,
    /// Likewise for its tokens, input and output together
    #[arg(long, value_name = "N")]
    max_total_tokens: Option<u64>,
    /// End within this long, such as 90s, 20m or 8h
    #[arg(long, value_parser = duration)]
    time: Option<Duration>,
}

impl Caps {
    pub fn has_time(&self) -> bool {
        self.time.is_some()
    }

    /// Those that are given, and `usual`'s for the rest.
    pub fn over(&self, usual: Budget) -> Budget {
        Budget {
            rounds: self.rounds.or(usual.rounds),
            tokens: self.max_total_tokens.or(usual.tokens),
            usd: self.max_usd.or(usual.usd),
            is_default_usd: self.max_usd.is_none() && usual.is_default_usd,
            time: self.time.or(usual.time),
        }
    }
}

/// The user's own kernel for a run. From scratch, it takes neither launch nor side files from the
/// baseline.
pub fn kernel_for(task: &Task, path: &Path, from_scratch: bool) -> Result<Candidate> {
    let bare = from_scratch.then(|| Task {
        baseline: Candidate::single(&task.baseline.main, ""),
        ..task.clone()
    });
    Ok(candidate(path, bare.as_ref().unwrap_or(task))?.renamed_like(&task.baseline))
}

/// The kernel at `path`. The user is told of each file that it takes from the baseline.
fn candidate(path: &Path, task: &Task) -> Result<Candidate> {
    let given = hone_tasks::read::load_candidate(path, task)?;
    for file in &given.borrowed {
        crate::progress::aside(&format!(
            "`{}` has no `{file}`, so the baseline's is used",
            path.display()
        ));
    }
    Ok(given.kernel)
}

/// A path is made absolute, so that a run can be resumed from another folder.
fn interpreter(text: &str) -> std::io::Result<PathBuf> {
    if text.contains('/') {
        std::path::absolute(text)
    } else {
        Ok(text.into())
    }
}

pub fn folder(text: &str) -> Result<PathBuf, String> {
    Path::new(text)
        .canonicalize()
        .ok()
        .filter(|path| path.is_dir())
        .ok_or_else(|| "it is not a folder".into())
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a time above zero, such as 90s, 20m or 8h".into())
}

/// A percentage, with its sign or without.
pub fn share(text: &str) -> Result<f64, String> {
    let percent = text
        .trim()
        .trim_end_matches('%')
        .trim()
        .parse()
        .ok()
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0);
    percent
        .map(|percent| percent / 100.0)
        .ok_or_else(|| "give a percentage, such as 1% or 0.5".into())
}

fn dollars(text: &str) -> Result<f64, String> {
    let amount = text
        .trim()
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    amount.ok_or_else(|| "give an amount of dollars, such as 2.50".into())
}

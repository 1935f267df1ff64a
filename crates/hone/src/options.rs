//! Options that several commands share.

mod draft;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgMatches;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::parser::ValueSource;
use hone_agent::{Budget, Settings};
use hone_build::Limits;
use hone_core::task::Rules;
use hone_core::{Candidate, Precision, Result, Stack, Target, Task};
use hone_judge::job::{Job, Terms};
use hone_knowledge::KnowledgePaths;
use hone_ledger::Home;
use hone_remote::{JobAnswer, Judge, Prefetch, Venue};

pub use self::draft::DraftFlags;
use crate::placement::PlaceArgs;
use crate::progress;
use crate::value_parsers::{dollars, duration, folder, interpreter};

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
    /// A settings file that overrides ~/.config/hone/hone.toml [default: hone.toml in the home, and
    /// here]
    #[arg(long, global = true, env = "HONE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print one JSON document on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Where kernels run [default: cuda where there is a GPU, or with --on]
    #[arg(long, global = true, ignore_case = true)]
    #[arg(value_parser = target_parser())]
    pub target: Option<Target>,
    /// The interpreter for Python tasks and kernels [default: the active environment's]
    #[arg(long, global = true, env = "HONE_PYTHON", value_name = "PATH")]
    #[arg(value_parser = interpreter)]
    pub python: Option<PathBuf>,
    /// A folder of headers or Python modules that kernels may use, besides the task's own
    #[arg(long, global = true, env = "HONE_INCLUDE", value_name = "DIR")]
    #[arg( value_delimiter = ':', value_parser = folder)]
    include: Vec<PathBuf>,
    /// The coarsest arithmetic allowed, in place of the task's own: fp64, fp32, tf32, fp16 or bf16
    #[arg(long, global = true, value_parser = precision)]
    precision: Option<Precision>,
    /// Judge and time a Python task's backward pass too, with every input's and weight's gradient
    #[arg(long, global = true)]
    pub backward: bool,
    /// One of a task's `[rules]`, as in numerics=identical or forbid=cublas,cudnn
    #[arg(long = "rule", global = true, value_name = "KEY=VALUE")]
    rules: Vec<String>,
    /// A knowledge pack to use in place of the built-in one
    #[arg(long, global = true, env = "HONE_PACK", value_name = "DIR")]
    pack: Option<PathBuf>,
    /// A folder of your own Markdown pages, which is searched beside the pack
    #[arg(long, global = true, env = "HONE_NOTES", value_name = "DIR")]
    #[arg( value_delimiter = ':', value_parser = folder)]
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

fn target_parser() -> impl TypedValueParser<Value = Target> {
    PossibleValuesParser::new(["cuda", "cpu"]).try_map(|name| name.parse::<Target>())
}

fn precision(name: &str) -> Result<Precision, String> {
    name.parse::<Precision>().map_err(|error| error.explained())
}

impl Globals {
    /// Records which flags were typed, and which files gave the defaults of the rest.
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
            // A run keeps the pack and the notes that it began with.
            "pack" | "notes" => false,
            _ => self.typed.iter().any(|typed| typed == flag),
        }
    }

    pub fn home(&self) -> Result<Home> {
        Home::new(&self.home)
    }

    /// The paths are absolute, so that a run can be resumed from another folder.
    pub fn knowledge_paths(&self) -> KnowledgePaths {
        let absolute = |pack: &PathBuf| std::path::absolute(pack).unwrap_or_default();
        KnowledgePaths {
            pack: self.pack.as_ref().map(absolute),
            notes: self.notes.clone(),
        }
    }

    pub fn task(&self, name: &str) -> Result<Task> {
        let mut task = hone_tasks::read::task(name, self.target, !self.place.is_local())?;
        task.include.extend(self.include.iter().cloned());
        if let Some(precision) = self.precision {
            task.set_precision(precision);
        }
        if self.backward {
            task.add_backward(Default::default())?;
        }
        for (key, values) in self.rules() {
            task.rules.set(&key, values)?;
        }
        Ok(task)
    }

    /// The rules for a new task. A faulty one is refused now, before any file is written.
    pub fn checked_rules(&self) -> Result<Vec<(String, Vec<String>)>> {
        let rules = self.rules();
        for (key, values) in &rules {
            Rules::default().set(key, values.clone())?;
        }
        Ok(rules)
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

    /// Loads a task and the candidate at `path`, and finds the stack that the candidate uses.
    pub fn task_and_candidate(
        &self,
        name: &str,
        path: Option<&Path>,
    ) -> Result<(Task, Option<Candidate>, Option<Stack>)> {
        let task = self.task(name)?;
        let Some(path) = path else {
            return Ok((task, None, None));
        };
        let candidate = load_candidate(path, &task)?;
        // A stack that does not suit the task is left for the judge to reject.
        let stack = Some(Stack::of(&candidate)?).filter(|stack| stack.suits(&task));
        Ok((task, Some(candidate), stack))
    }

    /// Opens a judge for a command that runs the audit and at most one `job`. Also returns the
    /// outbox, where jobs wait for a bundle.
    pub async fn judge(
        &self,
        task: Task,
        terms: Terms,
        job: Option<Job>,
    ) -> Result<(JobAnswer<Judge>, PathBuf)> {
        let terms = Terms {
            one_job: job.is_some(),
            ..terms
        };
        let prefetch = job.map(|job| Prefetch {
            label: format!("{:.8}", job.question().as_str()),
            jobs: vec![job],
        });
        let label = prefetch
            .as_ref()
            .map_or("audit", |prefetch| &prefetch.label);
        let owner = format!("{label}-{}", task.name);
        let prefetch = Vec::from_iter(prefetch);
        self.judge_for(&owner, task, terms, prefetch).await
    }

    /// With bundles, `prefetch` travels with the audit, in the outbox that `owner` names.
    pub async fn judge_for(
        &self,
        owner: &str,
        task: Task,
        terms: Terms,
        prefetch: Vec<Prefetch>,
    ) -> Result<(JobAnswer<Judge>, PathBuf)> {
        let terms = Terms {
            python: self.python.clone(),
            ..terms
        };
        let outbox = self.home()?.outbox(owner);
        let venue = Venue {
            placement: self.place.placement()?,
            outbox: outbox.clone(),
            prefetch,
            is_kept_warm: false,
            log: progress::log,
        };
        Ok((Judge::open_or_defer(task, terms, venue).await?, outbox))
    }

    /// Applies the flags that say where jobs run, and with which Python, to a run's settings.
    pub fn apply_to(&self, stored: Settings) -> Result<Settings> {
        Ok(Settings {
            python: self.python.clone().or(stored.python),
            placement: self.place.apply_to(stored.placement)?,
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
    /// Stop after this many rounds in all [default: 10, unless --time is given; 4 for the tuner on
    /// the CPU]
    #[arg(long, value_name = "N")]
    rounds: Option<u32>,
    /// Stop after this many attempts in all rounds, probes included
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// Make no model call that could take the run's cost past this [default: 25, if the price is
    /// known]
    #[arg(long, value_parser = dollars, value_name = "DOLLARS")]
    max_usd: Option<f64>,
    /// Make no model call that could take the run's tokens, input and output, past this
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

    /// Overrides `default` with the caps that are given.
    pub fn apply_to(&self, default: Budget) -> Budget {
        Budget {
            rounds: self.rounds.or(default.rounds),
            attempts: self.attempts.or(default.attempts),
            tokens: self.max_total_tokens.or(default.tokens),
            usd: self.max_usd.or(default.usd),
            is_default_usd: self.max_usd.is_none() && default.is_default_usd,
            time: self.time.or(default.time),
        }
    }
}

/// The user's own kernel for a run. From scratch, it takes neither launch nor side files from the
/// baseline.
pub fn kernel_for(task: &Task, path: &Path, from_scratch: bool) -> Result<Candidate> {
    let kernel = if from_scratch {
        let bare = Task {
            baseline: Candidate::single(&task.baseline.main, ""),
            ..task.clone()
        };
        load_candidate(path, &bare)?
    } else {
        load_candidate(path, task)?
    };
    Ok(kernel.renamed_like(&task.baseline))
}

/// The kernel at `path`. The user is told of each file that it takes from the baseline.
fn load_candidate(path: &Path, task: &Task) -> Result<Candidate> {
    let given = hone_tasks::read::load_candidate(path, task)?;
    for file in &given.borrowed {
        progress::log(&format!(
            "`{}` has no `{file}`, so the baseline's is used",
            path.display()
        ));
    }
    Ok(given.kernel)
}

use std::path::PathBuf;

use hone_core::{Result, text};
use hone_knowledge::sync::{self, GitHub, Report, SyncTarget, Watcher};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::commands::Status;
use crate::options::Globals;
use crate::output;

/// Clone or update repositories, and mine their histories and kernel files for the search
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone knowledge sync flashinfer cutlass\n  hone knowledge sync \
                  ~/src/our-kernels --licence own"
)]
pub struct Args {
    /// A name in the catalog, OWNER/NAME, a git address, a clone, or a folder of clones;
    /// OWNER/NAME=PLACE names its keys [default: the whole catalog, and all that were synced
    /// before]
    #[arg(value_name = "REPOSITORY")]
    repositories: Vec<String>,
    /// Also ask GitHub's API for descriptions and open pull requests [default: if GITHUB_TOKEN is
    /// set]
    #[arg(long)]
    github: bool,
    /// Do not ask it, though a token is set
    #[arg(long, conflicts_with = "github")]
    no_github: bool,
    /// Their licence, as an SPDX expression, or `own` for your team's code [default: as their
    /// files say]
    #[arg(long, alias = "license", requires = "repositories")]
    licence: Option<String>,
    /// Then write the PR pages of the pack in this folder anew
    #[arg(long, value_name = "DIR")]
    pages: Option<PathBuf>,
    /// Take these repositories out instead
    #[arg(long, requires = "repositories", conflicts_with_all = ["github", "licence", "pages"])]
    forget: bool,
}

struct Progress<'a> {
    bar: ProgressBar,
    repository: &'a str,
}

impl Watcher for Progress<'_> {
    fn step(&self, what: &str) {
        let line = format!("{}: {what}", self.repository);
        if self.bar.is_hidden() {
            output::eprint(&output::sanitized(&line));
        }
        self.bar.reset();
        self.bar.unset_length();
        self.bar.set_message(line);
    }

    fn tick(&self, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.inc(1);
    }

    fn is_terminal(&self) -> bool {
        !self.bar.is_hidden()
    }
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    if args.forget {
        let gone = args
            .repositories
            .iter()
            .map(|name| sync::forget(name))
            .collect::<Result<Vec<_>>>()?;
        output::result(globals.json, &json!({ "forgotten": gone }), || {
            format!("Forgot {}.", gone.join(", "))
        })?;
        return Ok(Status::Done);
    }
    let given = hone_knowledge::LicenceTerms {
        licence: args.licence.clone(),
        notice: None,
    };
    if let Some(name) = given.licence.as_ref().filter(|_| !given.allow_copying()) {
        output::warn(&format!(
            "`{name}` is neither `own` nor a permissive SPDX licence, so this code gives ideas \
             only"
        ));
    }
    let github = if args.github {
        Some(GitHub::new()?)
    } else if !args.no_github && GitHub::token().is_some() {
        GitHub::new().ok()
    } else {
        None
    };
    let mut reports = Vec::new();
    for target in SyncTarget::all(&args.repositories)? {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")
            .expect("the template is valid");
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let progress = Progress {
            bar,
            repository: &target.repository,
        };
        let report = target
            .sync(github.as_ref(), args.licence.as_deref(), &progress)
            .await;
        drop(progress);
        if let Some(fault) = &report.fault {
            output::warn(&format!("{}: {fault}", report.repository));
        }
        reports.push(report);
    }
    let pages = args.pages.as_deref().map(sync::write_pages).transpose()?;
    // The next search should not have to wait for it.
    output::eprint("indexing");
    super::library::open(globals)?;

    let with_fault = |report: &Report| {
        let mut document = json!(report);
        document["error"] = json!(report.fault.as_ref().map(|fault| &fault.message));
        document
    };
    let repositories = Vec::from_iter(reports.iter().map(with_fault));
    let document = json!({ "repositories": repositories, "pages_written": pages });
    output::result(globals.json, &document, || for_people(&reports, pages))?;
    let mut faults = reports
        .iter()
        .filter_map(|report| Some(report.fault.clone()?.at(&report.repository)));
    let Some(mut first) = faults.next() else {
        return Ok(Status::Done);
    };
    let more = faults.count();
    if more > 0 {
        first.message += &format!(" ({more} more failed too)");
    }
    Ok(Status::Failed(first))
}

fn for_people(reports: &[Report], pages: Option<usize>) -> String {
    let row = |report: &Report| {
        let licence = report.licence.as_deref().unwrap_or("unknown: ideas only");
        [
            report.repository.clone(),
            report.commits.to_string(),
            report.changes.to_string(),
            report.kernel_files.to_string(),
            (report.tests + report.benchmarks).to_string(),
            report.open.to_string(),
            licence.to_owned(),
        ]
    };
    let header = [
        "repository",
        "new commits",
        "changes",
        "kernel files",
        "tests, benchmarks",
        "open",
        "licence",
    ];
    let written = pages
        .map(|pages| format!("\n{} written.", text::count(pages, "page")))
        .unwrap_or_default();
    let synced = reports.iter().filter(|report| report.head.is_some());
    output::table(&header, synced.map(row)) + &written
}

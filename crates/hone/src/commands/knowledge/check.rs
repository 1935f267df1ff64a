use std::path::PathBuf;

use hone_build::toolchain::Toolchain;
use hone_core::{JudgeResultExt, Result, text};
use hone_knowledge::check::{self, Problem, Snippet};
use serde_json::json;

use crate::commands::Status;
use crate::options::{self, Globals};
use crate::output;

/// Check a pack's links, keys and index, and against clones, that what it cites exists
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone knowledge check\n  hone knowledge check --pack knowledge \
                  --clones ~/src --snippets"
)]
pub struct Args {
    /// A clone, or a folder of them, besides those that have been synced
    #[arg(long, value_name = "DIR", value_parser = options::folder)]
    clones: Vec<PathBuf>,
    /// Also compile the manuals' CUDA, which needs nvcc and CUTLASS's headers
    #[arg(long)]
    snippets: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let (mut findings, toolchain) = (
        check::check(&globals.shelves(), &args.clones)?,
        Toolchain::new(globals.python.clone()),
    );
    let snippets = std::mem::take(&mut findings.snippets);
    let compiled = if args.snippets { &snippets[..] } else { &[] };
    for Snippet {
        page,
        architecture,
        code,
    } in compiled
    {
        let built = hone_build::compile_snippet(&toolchain, code, architecture);
        if let Some(rejection) = built.rejection()? {
            findings.add(
                page,
                format!("a snippet does not compile: {}", rejection.reason),
            );
        }
    }
    let mut document = json!(findings);
    (document["passed"], document["snippets"]) =
        (json!(findings.problems.is_empty()), json!(compiled.len()));
    output::result(globals, &document, || {
        let problems = findings
            .problems
            .iter()
            .map(|Problem { page, problem }| format!("{page}: {problem}\n"));
        let unverified = findings
            .unverified
            .iter()
            .map(|(repository, count)| format!("{repository} ({count})"));
        let notes = [
            (!findings.unverified.is_empty()).then(|| {
                format!(
                    "no clone was at hand for citations of {}",
                    text::join(unverified, ", ")
                )
            }),
            (compiled.len() < snippets.len()).then(|| {
                format!(
                    "`--snippets` compiles its {}",
                    text::count(snippets.len(), "CUDA snippet")
                )
            }),
        ];
        let counts = [
            (findings.pages, "page"),
            (findings.links, "link"),
            (findings.entries, "key"),
            (findings.citations, "citation"),
            (compiled.len(), "snippet"),
        ];
        let checked = text::join(counts.map(|(count, what)| text::count(count, what)), ", ");
        let notes = output::notes(&Vec::from_iter(notes.into_iter().flatten()));
        format!(
            "{}{notes}Checked {checked}: {}.",
            String::from_iter(problems),
            text::count(findings.problems.len(), "problem")
        )
    })?;
    Ok(if findings.problems.is_empty() {
        Status::Done
    } else {
        Status::Rejected
    })
}

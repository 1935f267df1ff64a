use std::path::PathBuf;

use hone_build::toolchain::Toolchain;
use hone_core::{JudgeResultExt, Result, text};
use hone_knowledge::check::{self, Findings, Problem};
use serde_json::json;

use crate::commands::Status;
use crate::options::Globals;
use crate::{output, value_parsers};

/// Check a pack's links, keys and index, and against clones, that what it cites exists
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone knowledge check\n  hone knowledge check --pack knowledge \
                  --clones ~/src --snippets"
)]
pub struct Args {
    /// A clone, or a folder of them, besides those that have been synced
    #[arg(long, value_name = "DIR", value_parser = value_parsers::folder)]
    clones: Vec<PathBuf>,
    /// Also compile the manuals' CUDA, which needs nvcc and CUTLASS's headers
    #[arg(long)]
    snippets: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let mut findings = check::check(&globals.knowledge_paths(), &args.clones)?;
    let toolchain = Toolchain::new(globals.python.clone());
    let snippets = std::mem::take(&mut findings.snippets);
    let compiled = if args.snippets { &snippets[..] } else { &[] };
    for snippet in compiled {
        let built = hone_build::compile_snippet(&toolchain, &snippet.code, &snippet.architecture);
        if let Some(rejection) = built.rejection()? {
            let problem = format!("a snippet does not compile: {}", rejection.reason);
            findings.add(&snippet.page, problem);
        }
    }
    let mut document = json!(findings);
    document["passed"] = json!(findings.problems.is_empty());
    document["snippets"] = json!(compiled.len());
    output::result(globals.json, &document, || {
        for_people(&findings, snippets.len(), compiled.len())
    })?;
    Ok(if findings.problems.is_empty() {
        Status::Done
    } else {
        Status::Rejected
    })
}

fn for_people(findings: &Findings, snippets: usize, compiled: usize) -> String {
    let mut shown = String::new();
    for Problem { page, problem } in &findings.problems {
        shown += &format!("{page}: {problem}\n");
    }
    if !findings.unverified.is_empty() {
        let counts = findings
            .unverified
            .iter()
            .map(|(repository, count)| format!("{repository} ({count})"));
        let counts = text::join(counts, ", ");
        shown += &format!("note: no clone was at hand for citations of {counts}\n");
    }
    if compiled < snippets {
        let snippets = text::count(snippets, "CUDA snippet");
        shown += &format!("note: `--snippets` compiles its {snippets}\n");
    }
    let counts = [
        (findings.pages, "page"),
        (findings.links, "link"),
        (findings.entries, "key"),
        (findings.citations, "citation"),
        (compiled, "snippet"),
    ];
    let checked = text::join(counts.map(|(count, what)| text::count(count, what)), ", ");
    let problems = text::count(findings.problems.len(), "problem");
    format!("{shown}Checked {checked}: {problems}.")
}

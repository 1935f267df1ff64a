//! `hone knowledge`: searching and reading, and in files of their own, syncing and checking.

mod check;
pub mod library;
mod sync;

use hone_agent::{SearchQuery, SourcePart, SourceQuery, ToolRequest, lookup};
use hone_core::{Error, Result, Stack};
use hone_knowledge::{Evidence, Facet, Filter, Subject, defining_code};
use serde_json::json;

use super::{Status, steps};
use crate::options::Globals;
use crate::output;

/// Search and read what others have learnt about kernels
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone knowledge search rms_norm is slow on H100")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Find pages, changes and files
    #[command(
        after_help = "Examples:\n  hone knowledge search 'rms_norm is slow on H100'\n  hone \
                      knowledge search cp.async --topic attention --kind pr"
    )]
    Search(Search),
    /// Print a page, or what is known of a change or a file
    #[command(
        after_help = "Examples:\n  hone knowledge show routing/topics/rope.md\n  hone knowledge \
                      show flashinfer-ai/flashinfer#619 --diff"
    )]
    Show(Show),
    /// Name the few pages to read first, for a task or a few words
    #[command(
        after_help = "Examples:\n  hone knowledge route softmax\n  hone knowledge route 'paged \
                      decode attention' --framework vllm"
    )]
    Route(Route),
    Sync(sync::Args),
    Check(check::Args),
}

#[derive(clap::Args)]
struct Search {
    /// Any words; with none, the filters alone choose
    query: Vec<String>,
    /// How many to give
    #[arg(long, default_value_t = 10, value_name = "N")]
    limit: usize,
    /// Only on this topic, such as normalization; each filter takes a list
    #[arg(long, value_delimiter = ',')]
    topic: Vec<String>,
    /// Only of this repository, such as flashinfer or OWNER/NAME
    #[arg(long, visible_alias = "repo", value_delimiter = ',')]
    repository: Vec<String>,
    /// Only for this architecture, such as sm90 or H100
    #[arg(long, visible_alias = "arch", value_delimiter = ',')]
    architecture: Vec<String>,
    /// Only for this dtype, such as bf16
    #[arg(long, value_delimiter = ',')]
    dtype: Vec<String>,
    /// Only of this kind: topic, framework, source-guide, manual, blog, page, note, lesson, entry,
    /// pr, open-pr, kernel-file, test or benchmark
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
}

#[derive(clap::Args)]
struct Show {
    /// OWNER/NAME#PR, OWNER/NAME@COMMIT, OWNER/NAME:PATH, or a page's path, with #SECTION if you
    /// like
    key: String,
    /// Print the change's diff, or the file's text, from a synced clone or else from GitHub
    #[arg(long, visible_alias = "code")]
    diff: bool,
}

#[derive(clap::Args)]
struct Route {
    /// A task, or a few words about the kernel
    #[arg(required = true, value_name = "TASK|WORDS")]
    subject: Vec<String>,
    /// The topic, if not those of its operators
    #[arg(long)]
    topic: Option<String>,
    /// The framework, if not the kernel's own or the topic's best
    #[arg(long)]
    framework: Option<String>,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    match &args.action {
        Action::Search(args) => search(args, globals).await,
        Action::Show(args) => show(args, globals).await,
        Action::Route(args) => route(args, globals),
        Action::Sync(args) => sync::execute(args, globals).await,
        Action::Check(args) => check::execute(args, globals),
    }
}

async fn search(args: &Search, globals: &Globals) -> Result<Status> {
    let query = SearchQuery {
        words: args.query.join(" "),
        limit: Some(args.limit),
        topics: args.topic.clone(),
        repositories: args.repository.clone(),
        architectures: args.architecture.clone(),
        dtypes: args.dtype.clone(),
        kinds: args.kind.clone(),
    };
    // Within a round, what is looked up goes through the run, which logs it.
    let reply = match steps::round() {
        Some(socket) => hone_agent::ask_round(&socket, &ToolRequest::Search(query).into()).await?,
        None => lookup::search(&library::open(globals)?, &query, usize::MAX, &|_| true)?,
    };
    output::result(globals.json, &reply.json["hits"], || reply.text.clone())?;
    Ok(Status::Done)
}

async fn show(Show { key, diff }: &Show, globals: &Globals) -> Result<Status> {
    if let Some(socket) = steps::round() {
        let part = if *diff {
            SourcePart::Code
        } else {
            SourcePart::Notes
        };
        let request = ToolRequest::ReadSource(SourceQuery {
            key: key.clone(),
            part: Some(part),
            from: 0,
        });
        let reply = hone_agent::ask_round(&socket, &request.into()).await?;
        return steps::print(globals, &reply);
    }
    let library = library::open(globals)?;
    let is_listed = library.find(key)?.is_some();
    let entry = library.get(key)?;
    let mut code = None;
    if *diff || !is_listed {
        code = match library.code(&entry).await {
            Ok(code) => Some(code),
            Err(error) if is_listed => return Err(error),
            // A key that is neither listed nor fetchable is most likely mistyped.
            Err(error) => {
                return Err(Error::input(error.message).hint(error.hint.unwrap_or_default()));
            }
        };
    }
    let terms = code
        .as_ref()
        .map_or_else(|| library.terms(&entry), |code| code.terms.clone());
    let mut document = json!(entry);
    document["url"] = json!(entry.address());
    document["licence"] = json!(terms.licence);
    document["may_copy"] = json!(terms.allow_copying());
    document["diff"] = json!(code.as_ref().map(|code| &code.text));
    if entry.kind.is_code() && !globals.json {
        let address = entry.address().unwrap_or_else(|| entry.key.clone());
        output::eprint(&output::sanitized(&format!("{address}, {terms}")));
    }
    output::result(globals.json, &document, || {
        code.map_or_else(|| entry.to_string(), |code| code.text)
    })?;
    Ok(Status::Done)
}

fn route(args: &Route, globals: &Globals) -> Result<Status> {
    let library = library::open(globals)?;
    let words = args.subject.join(" ");
    let is_task = std::path::Path::new(words.split("::").next().unwrap_or_default()).exists()
        || hone_tasks::read::built_in_names().contains(&words);
    let mut subject = if is_task {
        let task = globals.task(&words)?;
        let evidence = Evidence {
            code: Some(&defining_code(&task)),
            stack: Stack::of(&task.baseline).ok(),
            ..Evidence::default()
        };
        Subject::of(&task, evidence)
    } else {
        Subject::in_words(&words)
    };
    if let Some(topic) = &args.topic {
        let mut named = Filter::default();
        named.add(Facet::Topic, topic)?;
        subject.topics = named.topics;
    }
    if let Some(word) = &args.framework {
        subject.framework = Some(library.framework_meant_by(word)?);
    }
    let route = library.route(&subject)?;
    let pages = route
        .pages()
        .filter_map(|key| library.find(key).transpose())
        .collect::<Result<Vec<_>>>()?;
    let mut document = json!(route);
    document["pages"] = pages
        .iter()
        .map(|page| json!({ "key": page.key, "title": page.title }))
        .collect();
    output::result(globals.json, &document, || {
        if subject.is_for_cpu {
            return "The pages are about GPUs, and this task is for the CPU. `--target cuda` \
                    routes it for a GPU."
                .into();
        }
        if pages.is_empty() {
            return "This pack has no page for it.".into();
        }
        let rows = pages
            .iter()
            .map(|page| [page.key.clone(), page.title.clone()]);
        output::table(&[], rows) + "\n`hone knowledge show KEY` prints each."
    })?;
    Ok(Status::Done)
}

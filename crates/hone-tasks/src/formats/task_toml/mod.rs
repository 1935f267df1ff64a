//! hone's own format, `task.toml`. `docs/reference/tasks.md` describes it.

mod args;
mod code;
mod data;
mod keys;
mod workloads;

use std::collections::BTreeMap;
use std::path::PathBuf;

use hone_core::task::{Backward, Blob, Format, Origin, Rules, Script, Workload};
use hone_core::{Expr, Precision, Result, Task};

use self::args::Args;
use self::code::CodeReader;
use self::keys::TaskKeys;
use super::format::TaskFormat;
use crate::built_in::TASK_FILE;
use crate::folder::{SourceFile, SourceFolder};
use crate::target::TargetChoice;
use crate::toml_document::{Document, Node};

pub struct TaskToml;

impl TaskFormat for TaskToml {
    fn id(&self) -> &'static str {
        Format::NATIVE_ID
    }

    fn title(&self) -> &'static str {
        "hone"
    }

    fn recognizes(&self, file: &SourceFile) -> Result<bool> {
        Ok(file.extension() == "toml")
    }

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task> {
        let text = file.text()?;
        let document = Document::parse(file.shown(), &text)?;
        let keys = TaskKeys::for_target(document.root(), target)?;
        let mut task = read_task(&file.folder, &keys)?;
        if let Some(node) = keys.fields.get("backward")
            && let Some(backward) = backward(node)?
        {
            node.placed(task.add_backward(backward))?;
        }
        task.saved = original_bytes(&task)?;
        Ok(task)
    }

    fn file_in_folder(&self) -> Option<&'static str> {
        Some(TASK_FILE)
    }

    fn input_function<'a>(&self, script: &'a Script) -> Option<(&'a str, &'a str)> {
        Some((
            script.settings["file"].as_str()?,
            script.settings["symbol"].as_str()?,
        ))
    }
}

fn read_task(folder: &SourceFolder, keys: &TaskKeys) -> Result<Task> {
    let fields = &keys.fields;
    let mut code = CodeReader::new(folder, keys)?;
    let precision: Option<Precision> = fields.read("precision", Node::parse)?;
    let script = fields.read("inputs", |node| code.script(node, precision))?;
    let args = read_args(folder, keys)?;
    let ranges = fields.read("sizes", workloads::ranges)?.unwrap_or_default();
    let listed = keys.required(
        "workloads",
        "`workloads = [{ n = 4096 }]`, with a value for each size",
    )?;
    let mut workloads = workloads::read(listed, &args, &ranges, precision)?;
    let flops = fields.read("flops", |node| count_flops(node, &mut workloads))?;
    let checker = fields.read("checker", |node| code.checker(node, &args))?;
    let generator = code.generator(&workloads[0])?;
    let start = fields.read("start", |node| code.start(node, &workloads[0]))?;
    let rivals = code.rivals(&workloads[0])?;
    let name = fields
        .read("name", Node::string)?
        .filter(|name| !name.is_empty());
    let mut include = fields.read_list("include", |node| include_folder(folder, node))?;
    include.extend(code.packages().cloned());
    Ok(Task {
        name: name.unwrap_or_else(|| folder.name()),
        description: fields
            .read("description", Node::string)?
            .unwrap_or_default(),
        target: keys.target,
        params: args.params().cloned().collect(),
        ranges,
        workloads,
        baseline: code.baseline,
        start,
        reference: code.reference,
        generator,
        include,
        data: args.into_blobs(),
        script,
        rivals,
        build: fields.read("build", build_command)?,
        rules: fields.read("rules", rules)?.unwrap_or_default(),
        checker,
        flops,
        gradients: fields.read("gradients", Node::boolean)?.unwrap_or(false),
        origin: fields.read("origin", origin)?,
        saved: BTreeMap::new(),
        checkout: code.checkout,
    })
}

/// A task either declares `args`, or has a Python function `inputs` that makes them.
fn read_args<'a>(folder: &SourceFolder, keys: &TaskKeys<'a>) -> Result<Args<'a>> {
    if keys.fields.get("inputs").is_none() {
        let example = "an `[args]` table, with a line for each of the kernel's parameters";
        return Args::read(folder, keys.required("args", example)?);
    }
    match keys.fields.get("args") {
        Some(args) => Err(args.mistake("the task has both `args` and `inputs`", "keep one")),
        None => Ok(Args::default()),
    }
}

/// Reads `true`, `false`, or the names of the tensors whose gradients are judged.
fn backward(node: Node) -> Result<Option<Backward>> {
    if let Ok(is_on) = node.boolean() {
        return Ok(is_on.then(Backward::default));
    }
    let of = node.each(Node::string)?;
    if of.is_empty() {
        return Err(node.mistake("`backward` names no tensor", "write `true` or `false`"));
    }
    Ok(Some(Backward { of }))
}

fn count_flops(node: Node, workloads: &mut [Workload]) -> Result<Expr> {
    let flops = node.expr()?;
    for workload in workloads {
        workload.flops = Some(node.placed(flops.real(&workload.sizes))?);
    }
    Ok(flops)
}

fn include_folder(folder: &SourceFolder, node: Node) -> Result<PathBuf> {
    let path = folder.locate(node.text()?);
    match path.canonicalize() {
        Ok(path) if path.is_dir() => Ok(path),
        _ => {
            let message = format!("`{}` is not a folder", path.display());
            Err(node.mistake(message, "paths start from the task's own folder"))
        }
    }
}

fn build_command(node: Node) -> Result<Vec<String>> {
    match node.as_text() {
        Some(line) => Ok(line.split_whitespace().map(str::to_owned).collect()),
        None => node.spellings(),
    }
}

fn rules(table: Node) -> Result<Rules> {
    let mut rules = Rules::default();
    for entry in table.entries()? {
        entry.placed(rules.set(entry.key, entry.spellings()?))?;
    }
    Ok(rules)
}

fn origin(node: Node) -> Result<Origin> {
    let fields = node.fields(&[
        "repository",
        "commit",
        "path",
        "licence",
        "license",
        "modified",
    ])?;
    let text = |key| fields.read(key, Node::string);
    Ok(Origin {
        repository: text("repository")?,
        commit: text("commit")?,
        path: text("path")?,
        licence: text("licence")?.or(text("license")?),
        modified: fields.read("modified", Node::boolean)?.unwrap_or(false),
    })
}

/// Returns the bytes of each baseline file that decoding changed. The task's copies have plain line
/// endings and no byte-order mark, but a patch must fit the user's files as they are.
fn original_bytes(task: &Task) -> Result<BTreeMap<String, Blob>> {
    let mut changed = BTreeMap::new();
    let Some(checkout) = &task.checkout else {
        return Ok(changed);
    };
    for path in task.baseline.files.keys() {
        let bytes = fs_err::read(checkout.join(path))?;
        if task.saved_bytes(path).as_ref() != Some(&bytes) {
            changed.insert(path.clone(), Blob(bytes.into()));
        }
    }
    Ok(changed)
}

//! The reader of `task.toml`. `docs/tasks.md` describes the format.

mod args;
mod workloads;

use std::path::PathBuf;

use hone_core::header::{Header, LAUNCH_KEYS, bare_name};
use hone_core::task::{
    Blob, CustomChecker, Format, Function, Origin, Rival, Rules, Script, Values,
};
use hone_core::{Candidate, Language, Result, Target, Task, text};

use super::c_source::for_the_cpu;
use super::document::{Document, Fields, Node};
use super::entry::entered_by;
use super::folder::Folder;

const KEYS: [&str; 22] = [
    "rules",
    "checker",
    "flops",
    "inputs",
    "fixed",
    "gradients",
    "rivals",
    "build",
    "origin",
    "name",
    "description",
    "baseline",
    "launch",
    "files",
    "start",
    "reference",
    "generator",
    "precision",
    "include",
    "args",
    "sizes",
    "workloads",
];
const TARGETS: [(&str, Target); 2] = [("cuda", Target::Cuda), ("cpu", Target::Cpu)];

pub fn read(
    folder: &Folder,
    file: &str,
    asked: Option<Target>,
    usual: impl Fn() -> Target,
) -> Result<Task> {
    let text = folder.text(file)?;
    let document = Document::parse(folder.shown(file), &text)?;
    let root = document.root();
    let (target, fields) = for_target(root, asked, usual)?;
    let required = |key: &str, example: &str| {
        fields.get(key).ok_or_else(|| {
            root.mistake(format!("the task has no `{key}`"), format!("add {example}"))
        })
    };

    let mut packages = Vec::new();
    let baseline = baseline(
        folder,
        &fields,
        required("baseline", "`baseline = \"kernel.cu\"`")?,
        target,
        &mut packages,
    )?;
    let flags = baseline.header()?.flags;
    let as_written = fields.read("reference", |node| {
        function(folder, node, "reference", &mut packages)
    })?;
    let on_the_cpu = |key: &str, function| {
        fields
            .get(key)
            .unwrap_or(root)
            .placed(for_the_cpu(function, &flags))
    };
    let reference = as_written
        .clone()
        .map(|function| on_the_cpu("reference", function))
        .transpose()?;
    let precision = fields.read("precision", |node| node.placed(node.text()?.parse()))?;
    let python = match (&reference, baseline.header()?.entry) {
        (Some(reference), _) if reference.code.is_python() => Some(reference.clone()),
        (_, Some(symbol)) if baseline.is_python() => Some(Function {
            code: baseline.clone(),
            symbol,
        }),
        _ => None,
    };
    let script = fields.read("inputs", |node| {
        script(
            folder,
            &fields,
            node,
            python.clone(),
            precision,
            &mut packages,
        )
    })?;
    let args = match (&script, fields.get("args")) {
        (Some(_), Some(args)) => {
            return Err(args.mistake("the task has both `args` and `inputs`", "keep one"));
        }
        (Some(_), None) => args::Args::default(),
        (None, _) => args::read(
            folder,
            required(
                "args",
                "an `[args]` table, with a line for each of the kernel's parameters",
            )?,
        )?,
    };
    let ranges = fields.read("sizes", workloads::ranges)?.unwrap_or_default();
    let listed = required(
        "workloads",
        "`workloads = [{ n = 4096 }]`, with a value for each size",
    )?;
    let mut workloads = workloads::read(listed, &args, &ranges, precision)?;
    let flops = fields.read("flops", |node| {
        let flops = node.expr()?;
        for workload in &mut workloads {
            workload.flops = Some(node.placed(flops.real(&workload.sizes))?);
        }
        Ok(flops)
    })?;
    let checker = fields.read("checker", |node| {
        let checker = checker(folder, node, &args, &mut packages)?;
        Ok(CustomChecker {
            function: on_the_cpu("checker", checker.function)?,
            ..checker
        })
    })?;

    let generator = match (
        fields.read("generator", |node| {
            function(folder, node, "generate", &mut packages)
        })?,
        as_written,
    ) {
        _ if !workloads[0]
            .tensors()
            .any(|(_, _, tensor)| tensor.values == Some(Values::Generated)) =>
        {
            None
        }
        (Some(generator), _) => Some(generator),
        (None, Some(reference)) => Some(Function {
            symbol: "generate".into(),
            ..reference
        }),
        (None, None) => {
            return Err(root.mistake(
                "some values are `generated`, but by nothing",
                "add `generator = \"generate.c\"`",
            ));
        }
    };
    if generator
        .as_ref()
        .is_some_and(|generator| generator.code.is_python())
    {
        return Err(root.mistake(
            "a generator is written in C",
            "to make inputs in Python, use `inputs` in place of `args`",
        ));
    }
    let generator = generator
        .map(|function| on_the_cpu("generator", function))
        .transpose()?;
    let mut other_kernel = |node: Node| {
        let (file, symbol) = file_and_symbol(node.text()?);
        let kernel =
            kernel(folder, node, file, &[], target, &mut packages)?.inheriting_launch(&baseline);
        let Some(symbol) = symbol else {
            return Ok(kernel);
        };
        node.placed(entered_by(&kernel, symbol, &workloads[0]))
    };
    let start = fields
        .read("start", &mut other_kernel)?
        .map(|start| start.renamed_like(&baseline));
    let mut rivals = Vec::from_iter(python.as_ref().map(super::formats::compiled));
    for node in fields.read("rivals", Node::entries)?.unwrap_or_default() {
        rivals.push(Rival {
            name: node.key.to_owned(),
            kernel: other_kernel(node)?,
        });
    }
    let build = fields.read("build", |node| match node.as_text() {
        Some(line) => Ok(line.split_whitespace().map(str::to_owned).collect()),
        None => node.items().into_iter().map(Node::spelling).collect(),
    })?;
    let include = fields
        .get("include")
        .map(Node::items)
        .unwrap_or_default()
        .into_iter()
        .map(|node| {
            let path = folder.locate(node.text()?);
            let missing = || {
                node.mistake(
                    format!("`{}` is not a folder", path.display()),
                    "paths start from the task's own folder",
                )
            };
            path.canonicalize()
                .ok()
                .filter(|path| path.is_dir())
                .ok_or_else(missing)
        });
    let main = folder.locate(file_and_symbol(required("baseline", "")?.text()?).0);
    remembering_saved_bytes(Task {
        checkout: main
            .ancestors()
            .nth(baseline.main.split('/').count())
            .filter(|root| root.is_absolute())
            .map(Into::into),
        name: fields
            .read("name", Node::text)?
            .filter(|name| !name.is_empty())
            .map_or_else(|| folder.name(), str::to_owned),
        description: fields
            .read("description", Node::text)?
            .unwrap_or_default()
            .to_owned(),
        target,

        params: args.params.iter().map(|(param, _)| param.clone()).collect(),
        ranges,
        workloads,
        baseline,
        start,
        reference,
        generator,
        include: include
            .chain(packages.into_iter().map(Ok))
            .collect::<Result<_>>()?,
        script,
        rivals,
        build,
        rules: fields.read("rules", rules)?.unwrap_or_default(),
        checker,
        flops,
        gradients: fields.read("gradients", Node::boolean)?.unwrap_or(false),
        saved: Default::default(),
        origin: fields.read("origin", origin)?,
        data: args
            .data
            .into_iter()
            .map(|(key, data)| (key, data.blob))
            .collect(),
    })
}

/// Our copies have plain line endings and no byte-order mark, and a patch must fit the files as
/// they are.
fn remembering_saved_bytes(mut task: Task) -> Result<Task> {
    let Some(checkout) = &task.checkout else {
        return Ok(task);
    };
    for path in task.baseline.files.keys() {
        let bytes = fs_err::read(checkout.join(path))?;
        if task.saved_bytes(path).as_ref() != Some(&bytes) {
            task.saved.insert(path.clone(), Blob(bytes.into()));
        }
    }
    Ok(task)
}

fn rules(table: Node) -> Result<Rules> {
    let mut rules = Rules::default();
    for entry in table.entries()? {
        entry.placed(
            rules.set(
                entry.key,
                entry
                    .items()
                    .into_iter()
                    .map(Node::spelling)
                    .collect::<Result<_>>()?,
            ),
        )?;
    }
    Ok(rules)
}

fn checker(
    folder: &Folder,
    node: Node,
    args: &args::Args,
    packages: &mut Vec<PathBuf>,
) -> Result<CustomChecker> {
    if !node.is_table() {
        return Ok(CustomChecker {
            function: function(folder, node, "check", packages)?,
            outputs: None,
        });
    }
    let fields = node.fields(&["function", "outputs"])?;
    let named = fields.get("function").ok_or_else(|| {
        node.mistake(
            "`checker` has no `function`",
            "add `function = \"check.c\"`",
        )
    })?;
    let output = |node: Node| match node.text()? {
        name if args.params.is_empty()
            || args.params.iter().any(|(param, _)| param.name == name) =>
        {
            Ok(name.to_owned())
        }
        name => Err(node.place(text::unknown(
            "argument",
            name,
            args.params.iter().map(|(param, _)| &param.name),
        ))),
    };
    let outputs = fields.read("outputs", |list| {
        list.items().into_iter().map(output).collect()
    })?;
    Ok(CustomChecker {
        function: function(folder, named, "check", packages)?,
        outputs,
    })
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
    let text = |key| fields.read(key, |node| node.text().map(str::to_owned));
    Ok(Origin {
        repository: text("repository")?,
        commit: text("commit")?,
        path: text("path")?,
        licence: text("licence")?.or(text("license")?),
        modified: fields.read("modified", Node::boolean)?.unwrap_or(false),
    })
}

/// `called` is the Python reference or baseline, whose call shows what the outputs are.
fn script(
    folder: &Folder,
    fields: &Fields,
    node: Node,
    called: Option<Function>,
    precision: Option<hone_core::Precision>,
    packages: &mut Vec<PathBuf>,
) -> Result<Script> {
    let inputs = function(folder, node, "inputs", packages)?;
    let Some(mut provider) = called.filter(|_| inputs.code.is_python()) else {
        return Err(node.mistake(
            "`inputs` must be Python, and needs a reference or a baseline that is too",
            "otherwise declare `[args]`",
        ));
    };
    let fixed = fields
        .get("fixed")
        .map(Node::items)
        .unwrap_or_default()
        .into_iter()
        .map(Node::text)
        .collect::<Result<Vec<_>>>()?;
    let settings =
        serde_json::json!({ "file": inputs.code.main, "symbol": inputs.symbol, "fixed": fixed });
    let recorded =
        super::python::recorded_values(folder, file_and_symbol(node.text()?).0, &inputs.code);
    provider.code.files.extend(node.placed(recorded)?);
    provider.code.files = inputs
        .code
        .files
        .into_iter()
        .chain(provider.code.files)
        .collect();
    Ok(Script {
        format: Format::Own,
        settings,
        provider,
        precision,
    })
}

/// The target, and the task's keys with those of its `[cuda]` or `[cpu]` table laid over them.
fn for_target(
    root: Node,
    asked: Option<Target>,
    usual: impl Fn() -> Target,
) -> Result<(Target, Fields)> {
    let shared = root.fields(&[&KEYS[..], &TARGETS.map(|(key, _)| key)].concat())?;
    let mut offered: Vec<Target> = TARGETS
        .iter()
        .filter(|(key, _)| shared.get(key).is_some())
        .map(|(_, target)| *target)
        .collect();
    if let Some(node) = shared.get("baseline") {
        let language = node.placed(Language::of(file_and_symbol(node.text()?).0))?;
        offered.extend(
            TARGETS
                .map(|(_, target)| target)
                .into_iter()
                .filter(|target| language.runs_on(*target)),
        );
    }
    let target = match (asked, offered.first()) {
        (Some(asked), Some(other)) if !offered.contains(&asked) => {
            return Err(root.mistake(
                format!("the task has no baseline for the target {asked}"),
                format!("use `--target {other}`"),
            ));
        }
        (Some(asked), _) => asked,
        (None, Some(only)) if offered.iter().all(|target| target == only) => *only,
        (None, _) => usual(),
    };
    match shared.read(&target.to_string(), |node| node.fields(&KEYS))? {
        Some(own) => Ok((target, shared.merged(own))),
        None => Ok((target, shared)),
    }
}

fn file_and_symbol(named: &str) -> (&str, Option<&str>) {
    named
        .split_once("::")
        .map_or((named, None), |(file, symbol)| {
            (file.trim(), Some(symbol.trim()))
        })
}

fn kernel(
    folder: &Folder,
    node: Node,
    file: &str,
    others: &[String],
    target: Target,
    packages: &mut Vec<PathBuf>,
) -> Result<Candidate> {
    let kernel = node.placed(folder.code(file, others, packages))?;
    if !node.placed(kernel.language())?.runs_on(target) {
        return Err(node.mistake(
            format!("`{file}` cannot run on the target {target}"),
            "CUDA is in .cu files; the CPU takes .c and .cpp",
        ));
    }
    Header::parse(&folder.shown(file), kernel.source())?;
    Ok(kernel)
}

/// The user's file is never changed. What the task says of its launch is added to our copy, so
/// that the baseline carries its own like any candidate.
fn baseline(
    folder: &Folder,
    fields: &Fields,
    node: Node,
    target: Target,
    packages: &mut Vec<PathBuf>,
) -> Result<Candidate> {
    let (file, symbol) = file_and_symbol(node.text()?);
    let others = fields.get("files").map(Node::items).unwrap_or_default();
    let others = others
        .into_iter()
        .map(|other| Ok(other.text()?.to_owned()))
        .collect::<Result<Vec<_>>>()?;
    let baseline = kernel(folder, node, file, &others, target, packages)?;

    let mut launch: Vec<(Node, &str, String)> = symbol
        .map(|symbol| (node, "entry", symbol.to_owned()))
        .into_iter()
        .collect();
    if let Some(table) = fields.get("launch") {
        table.fields(&LAUNCH_KEYS)?;
        for entry in table.entries()? {
            let parts = entry
                .items()
                .into_iter()
                .map(Node::spelling)
                .collect::<Result<Vec<_>>>()?;
            launch.push((
                entry,
                entry.key,
                parts.join(if entry.key == "flags" { " " } else { ", " }),
            ));
        }
    }
    let mut lines = String::new();
    for (node, key, value) in &launch {
        node.placed(Header::default().set(key, value))?;
        lines += &format!(
            "// hone: {key} = {}\n",
            text::join(value.split_whitespace(), " ")
        );
    }
    let baseline = baseline.with_header_lines(&lines);
    fields
        .get("launch")
        .unwrap_or(node)
        .placed(baseline.header())?;
    Ok(baseline)
}

fn function(
    folder: &Folder,
    node: Node,
    usual_symbol: &str,
    packages: &mut Vec<PathBuf>,
) -> Result<Function> {
    let (file, symbol) = file_and_symbol(node.text()?);
    let symbol = symbol.unwrap_or(usual_symbol);
    let code = node.placed(folder.code(file, &[], packages))?;
    if matches!(
        node.placed(code.language())?,
        Language::Ptx | Language::Other
    ) {
        return Err(node.mistake(
            format!("`{file}` is not C, C++, CUDA or Python"),
            format!("write the {} as a plain C function, or in Python", node.key),
        ));
    }
    let is_name = text::is_identifier(symbol)
        || (!code.is_python() && Header::default().set("entry", symbol).is_ok());
    if !is_name
        || !code
            .files
            .values()
            .any(|source| source.contains(bare_name(symbol)))
    {
        return Err(node.mistake(
            format!("`{file}` has no function `{symbol}`"),
            format!("define it, or write `{file}::NAME`"),
        ));
    }
    Ok(Function {
        code,
        symbol: symbol.to_owned(),
    })
}

//! The keys of a `task.toml` that name source files: kernels, and the task's own functions.

use std::path::{Path, PathBuf};

use hone_core::header::{Header, LAUNCH_KEYS, bare_name};
use hone_core::task::{CustomChecker, Format, Function, Rival, Script, Values, Workload};
use hone_core::{Candidate, Language, Precision, Result, text};
use serde_json::json;

use super::args::Args;
use super::keys::{TaskKeys, file_and_symbol};
use crate::c_source::for_the_cpu;
use crate::entry;
use crate::folder::SourceFolder;
use crate::formats::torch_rivals;
use crate::sources::SourceGatherer;
use crate::toml_document::Node;

/// Holds the baseline and the reference, on which the other keys depend.
pub struct CodeReader<'a> {
    keys: &'a TaskKeys<'a>,
    sources: SourceGatherer<'a>,
    pub baseline: Candidate,
    /// The folder that the baseline's paths start from. A built-in task has none.
    pub checkout: Option<PathBuf>,
    /// The reference alone, cut out of its file if that holds other code too.
    pub reference: Option<Function>,
    /// The reference with the rest of its file, which may hold the generator.
    whole_reference: Option<Function>,
}

impl<'a> CodeReader<'a> {
    pub fn new(folder: &'a SourceFolder, keys: &'a TaskKeys<'a>) -> Result<Self> {
        let mut sources = SourceGatherer::new(folder);
        let node = keys.required("baseline", "`baseline = \"kernel.cu\"`")?;
        let other_files = keys.fields.read_list("files", Node::string)?;
        let baseline = with_launch(kernel(&mut sources, keys, node, &other_files)?, keys, node)?;
        let (file, _) = file_and_symbol(node)?;
        let main = folder.locate(file);
        let checkout = main.ancestors().nth(baseline.main.split('/').count());
        let mut reader = Self {
            keys,
            sources,
            baseline,
            checkout: checkout
                .filter(|root| root.is_absolute())
                .map(Path::to_owned),
            reference: None,
            whole_reference: None,
        };
        if let Some(node) = keys.fields.get("reference") {
            let function = reader.function(node, "reference")?;
            reader.reference = Some(reader.extracted(function.clone(), node)?);
            reader.whole_reference = Some(function);
        }
        Ok(reader)
    }

    /// The Python packages that the code which has been read belongs to or imports.
    pub fn packages(&self) -> impl Iterator<Item = &PathBuf> {
        self.sources.packages.iter()
    }

    /// Reads `inputs`.
    pub fn script(&mut self, node: Node, precision: Option<Precision>) -> Result<Script> {
        let inputs = self.function(node, "inputs")?;
        let Some(mut provider) = self.python_function()?.filter(|_| inputs.code.is_python()) else {
            return Err(node.mistake(
                "`inputs` must be Python, and needs a reference or a baseline that is too",
                "otherwise declare `[args]`",
            ));
        };
        let fixed = self.keys.fields.read_list("fixed", Node::text)?;
        let settings = json!({ "file": inputs.code.main, "symbol": inputs.symbol, "fixed": fixed });
        if inputs.code.source().contains(Script::RECORDED_FILE) {
            let (file, _) = file_and_symbol(node)?;
            let bytes = self
                .sources
                .folder
                .bytes(&recorded_file_beside(file), Script::MAX_RECORDED_BYTES);
            let values = String::from_utf8_lossy(&node.placed(bytes)?).into_owned();
            provider
                .code
                .files
                .insert(recorded_file_beside(&inputs.code.main), values);
        }
        for (path, source) in inputs.code.files {
            provider.code.files.entry(path).or_insert(source);
        }
        Ok(Script {
            format: Format::native(),
            settings,
            provider,
            precision,
            backward: None,
        })
    }

    /// Reads `checker`, which names a function or is a table.
    pub fn checker(&mut self, node: Node, args: &Args) -> Result<CustomChecker> {
        let mut named = node;
        let mut outputs = None;
        if node.is_table() {
            let fields = node.fields(&["function", "outputs"])?;
            named = fields.get("function").ok_or_else(|| {
                node.mistake(
                    "`checker` has no `function`",
                    "add `function = \"check.c\"`",
                )
            })?;
            outputs = fields.read("outputs", |list| {
                list.each(|item| argument_name(item, args))
            })?;
        }
        let function = self.function(named, "check")?;
        Ok(CustomChecker {
            function: self.extracted(function, node)?,
            outputs,
        })
    }

    /// Reads `generator` if any values are `generated`. By default it is the function `generate`
    /// beside the reference.
    pub fn generator(&mut self, workload: &Workload) -> Result<Option<Function>> {
        let TaskKeys { root, fields, .. } = self.keys;
        let named = fields.read("generator", |node| self.function(node, "generate"))?;
        let is_needed = workload
            .tensors()
            .any(|(_, _, tensor)| tensor.values == Some(Values::Generated));
        if !is_needed {
            return Ok(None);
        }
        let generator = match (named, &self.whole_reference) {
            (Some(generator), _) => generator,
            (None, Some(reference)) => Function {
                code: reference.code.clone(),
                symbol: "generate".into(),
            },
            (None, None) => {
                return Err(root.mistake(
                    "some values are `generated`, but by nothing",
                    "add `generator = \"generate.c\"`",
                ));
            }
        };
        if generator.code.is_python() {
            return Err(root.mistake(
                "a generator is written in C",
                "to make inputs in Python, use `inputs` in place of `args`",
            ));
        }
        let node = fields.get("generator").unwrap_or(*root);
        self.extracted(generator, node).map(Some)
    }

    pub fn start(&mut self, node: Node, workload: &Workload) -> Result<Candidate> {
        Ok(self
            .other_kernel(node, workload)?
            .renamed_like(&self.baseline))
    }

    /// Reads `rivals`. A task in Python also gets torch's, but for any whose name it has taken.
    pub fn rivals(&mut self, workload: &Workload) -> Result<Vec<Rival>> {
        let mut rivals = match self.python_function()? {
            Some(reference) => torch_rivals::of(&reference, self.keys.target),
            None => Vec::new(),
        };
        let listed = self.keys.fields.read("rivals", Node::entries)?;
        for node in listed.unwrap_or_default() {
            rivals.retain(|rival| rival.name != node.key);
            rivals.push(self.rival(node, workload)?);
        }
        Ok(rivals)
    }

    /// Reads one of `rivals`, which names a kernel or is a table.
    fn rival(&mut self, node: Node, workload: &Workload) -> Result<Rival> {
        if !node.is_table() {
            return Ok(Rival::new(node.key, self.other_kernel(node, workload)?));
        }
        let fields = node.fields(&["kernel", "in_place"])?;
        let named = fields.get("kernel").ok_or_else(|| {
            node.mistake(
                format!("the rival `{}` has no `kernel`", node.key),
                "add `kernel = \"rival.py::NAME\"`, and put a name with a dot in quotes",
            )
        })?;
        Ok(Rival {
            in_place: fields.read("in_place", Node::boolean)?.unwrap_or(false),
            ..Rival::new(node.key, self.other_kernel(named, workload)?)
        })
    }

    /// Returns the reference if it is in Python, or else the baseline if that is.
    fn python_function(&self) -> Result<Option<Function>> {
        if let Some(reference) = &self.reference
            && reference.code.is_python()
        {
            return Ok(Some(reference.clone()));
        }
        let entry = self
            .baseline
            .header()?
            .entry
            .filter(|_| self.baseline.is_python());
        Ok(entry.map(|symbol| Function {
            code: self.baseline.clone(),
            symbol,
        }))
    }

    /// Reads a kernel that is launched like the baseline unless it says otherwise.
    fn other_kernel(&mut self, node: Node, workload: &Workload) -> Result<Candidate> {
        let kernel =
            kernel(&mut self.sources, self.keys, node, &[])?.inheriting_launch(&self.baseline);
        match file_and_symbol(node)? {
            (_, Some(symbol)) => node.placed(entry::select(&kernel, symbol, workload)),
            (_, None) => Ok(kernel),
        }
    }

    fn function(&mut self, node: Node, default_symbol: &str) -> Result<Function> {
        let (file, symbol) = file_and_symbol(node)?;
        let symbol = symbol.unwrap_or(default_symbol);
        let code = node.placed(self.sources.gather(file, &[]))?;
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
        let is_present = code
            .files
            .values()
            .any(|source| source.contains(bare_name(symbol)));
        if !is_name || !is_present {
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

    /// Cuts a C function out of its file, so that it compiles for the CPU.
    fn extracted(&self, function: Function, node: Node) -> Result<Function> {
        node.placed(for_the_cpu(function, &self.baseline.header()?.flags))
    }
}

fn kernel(
    sources: &mut SourceGatherer,
    keys: &TaskKeys,
    node: Node,
    other_files: &[String],
) -> Result<Candidate> {
    let (file, _) = file_and_symbol(node)?;
    let kernel = node.placed(sources.gather(file, other_files))?;
    if !node.placed(kernel.language())?.runs_on(keys.target) {
        return Err(node.mistake(
            format!("`{file}` cannot run on the target {}", keys.target),
            "CUDA is in .cu files; the CPU takes .c and .cpp",
        ));
    }
    Header::parse(&sources.folder.shown(file), kernel.source())?;
    Ok(kernel)
}

/// Adds the baseline's `::SYMBOL` and the task's `launch` table to its header, so that the baseline
/// carries its launch like any candidate. Only the task's copy of the file changes.
fn with_launch(baseline: Candidate, keys: &TaskKeys, node: Node) -> Result<Candidate> {
    let mut lines = String::new();
    if let (_, Some(symbol)) = file_and_symbol(node)? {
        lines += &node.placed(header_line("entry", symbol))?;
    }
    let table = keys.fields.get("launch");
    if let Some(table) = table {
        table.fields(&LAUNCH_KEYS)?;
        for entry in table.entries()? {
            let separator = if entry.key == "flags" { " " } else { ", " };
            let value = entry.spellings()?.join(separator);
            lines += &entry.placed(header_line(entry.key, &value))?;
        }
    }
    let baseline = baseline.with_header_lines(&lines);
    table.unwrap_or(node).placed(baseline.header())?;
    Ok(baseline)
}

fn header_line(key: &str, value: &str) -> Result<String> {
    Header::default().set(key, value)?;
    let one_line = text::join(value.split_whitespace(), " ");
    Ok(format!("// hone: {key} = {one_line}\n"))
}

/// A task with `inputs` declares no arguments, so there any name is accepted.
fn argument_name(node: Node, args: &Args) -> Result<String> {
    let name = node.string()?;
    let known = Vec::from_iter(args.params().map(|param| &param.name));
    if !known.is_empty() && !known.contains(&&name) {
        return Err(node.place(text::unknown("argument", &name, known)));
    }
    Ok(name)
}

/// Returns the path of the values that `hone init` records beside `file`.
fn recorded_file_beside(file: &str) -> String {
    Path::new(file)
        .with_file_name(Script::RECORDED_FILE)
        .display()
        .to_string()
}

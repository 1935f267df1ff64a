//! Writing a kernel as a solution file of its task's own format.

mod guard;
mod objections;

use hone_build::Standalone;
use hone_core::task::{Format, Script};
use hone_core::{Candidate, DeviceFacts, Error, Files, Result, Stack, Task};
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::package::imports::Imports;

pub struct Solution {
    /// As the format names such a file.
    pub file_name: &'static str,
    pub text: String,
    /// Why the format's own service would refuse it, if it would.
    pub objections: Vec<String>,
}

/// `task` is described, as a run's is. `device` is the one that `kernel` was judged on.
pub fn write(
    task: &Task,
    (kernel, pins): (&Candidate, Option<&Value>),
    device: &DeviceFacts,
    author: &str,
    is_guarded: bool,
) -> Result<Solution> {
    let Some(script) = task
        .script
        .as_ref()
        .filter(|script| script.format != Format::Own)
    else {
        return Err(
            Error::input("this run's task is a task.toml, which has no solution file")
                .hint("the best kernel is in the run's repository, as it is"),
        );
    };
    if !kernel.branches()?.is_empty() {
        return Err(Error::input(
            "the best kernel is a dispatcher, which no solution file can hold",
        )
        .hint("`hone export` writes it as a package"));
    }
    let stack = Stack::of(kernel)?;
    let is_trace = matches!(script.format, Format::FlashInfer | Format::SolExecBench);
    if !is_guarded && (is_trace || !kernel.is_python()) {
        return Err(Error::input(
            "only a Python kernel for KernelBench or GPU MODE can go without its guard",
        )
        .hint("leave out `--unguarded`"));
    }
    let mut native = if kernel.is_python() {
        None
    } else {
        Some(Standalone::new(task, kernel, device)?)
    };
    // Host code that is written for a stream must still be given one.
    let needs_stream = |native: &Standalone| {
        let mentions_one = kernel
            .without_comments()
            .files
            .values()
            .any(|source| objections::mentions_streams(source));
        !native.header.declares_launch() && (native.takes_stream || mentions_one)
    };
    let on_default_stream =
        script.format == Format::GpuMode && !native.as_ref().is_some_and(needs_stream);
    if on_default_stream {
        native = native.map(Standalone::on_default_stream);
    }
    let (code, entry) = match &native {
        Some(native) => compiling(native, script.format),
        None => python(task, script, kernel, pins)?,
    };
    let takes_outputs = takes_outputs(task, &code, &entry);
    if takes_outputs && !is_trace {
        return Err(Error::input(format!(
            "`{entry}` takes its outputs as arguments, which {} never gives",
            script.format
        ))
        .hint("have it return them"));
    }
    let guard = guard::Guard {
        task,
        script,
        kernel,
        native: native.as_ref(),
        takes_outputs,
        on_default_stream,
    };
    let source = if is_guarded {
        guard.around(code.source(), &entry)?
    } else {
        unguarded(code.source(), &entry, script.format)
    };
    let code = code.with_source(source);
    if is_trace {
        let mut spec = json!({ "entry_point": format!("{}::{entry}", code.main), "destination_passing_style": takes_outputs });
        match (script.format, stack) {
            (Format::FlashInfer, Stack::Triton | Stack::Tilelang) => {
                spec["language"] = json!(stack)
            }
            (Format::FlashInfer, _) => spec["language"] = json!("python"),
            (_, Stack::Triton) => spec["languages"] = json!(["triton"]),
            (_, Stack::CuteDsl) => spec["languages"] = json!(["cute_dsl"]),
            _ => spec["languages"] = json!(["pytorch"]),
        }
        spec["target_hardware"] = json!([if script.format == Format::FlashInfer {
            &device.name
        } else {
            "LOCAL"
        }]);
        let sources = code.files.iter().filter(|(_, content)| !content.is_empty());
        let solution = json!({
            "name": format!("{}_hone_{:.8}", task.name, kernel.digest().as_str()),
            "definition": task.name,
            "author": author,
            "spec": spec,
            "sources": Vec::from_iter(sources.map(|(path, content)| json!({ "path": path, "content": content }))),
        });
        return Ok(Solution {
            file_name: "solution.json",
            text: format!("{solution:#}\n"),
            objections: Vec::new(),
        });
    }
    let file_name = if script.format == Format::KernelBench {
        "model_new.py"
    } else {
        "submission.py"
    };
    let text = in_one_file(&code);
    Ok(Solution {
        file_name,
        objections: objections::to(&text, script.format, kernel),
        text,
    })
}

/// `source`, with its `entry` under the name that the format wants too.
fn unguarded(source: &str, entry: &str, format: Format) -> String {
    let wanted = if format == Format::KernelBench {
        "ModelNew"
    } else {
        "custom_kernel"
    };
    if entry == wanted {
        source.to_owned()
    } else {
        format!("{}\n\n\n{wanted} = {entry}\n", source.trim_end())
    }
}

/// A C or CUDA kernel as a Python file that holds it, since every format takes Python. Also its
/// entry.
fn compiling(native: &Standalone, format: Format) -> (Candidate, String) {
    // JSON's strings, and lists of them, are Python's too.
    let text = format!(
        "_FILES = {}\n_COMMAND = {}\n",
        files_in_python(&native.files),
        json!(native.command)
    );
    let entry = match format {
        Format::KernelBench => "ModelNew",
        Format::GpuMode => "custom_kernel",
        _ => "solve",
    };
    (Candidate::single("main.py", text), entry.into())
}

/// The kernel with its knobs assigned, and with what it imports of the task's files, unless the
/// format's own evaluator has those. Also its entry.
fn python(
    task: &Task,
    script: &Script,
    kernel: &Candidate,
    pins: Option<&Value>,
) -> Result<(Candidate, String)> {
    let header = kernel.header()?;
    let mut code = kernel.with_knobs_assigned()?;
    if let Some(pins) = pins {
        code = code.with_source(format!(
            "{}\n\n{}\n\nfor _tuner in list(globals().values()):\n    while hasattr(_tuner, \
             \"fn\") and not hasattr(_tuner, \"configs\"):\n        _tuner = _tuner.fn\n    if \
             type(_tuner).__name__ == \"Autotuner\":\n        pin_autotuner(_tuner, {pins})\n",
            code.source(),
            include_str!("../../../hone-python/python/hone_host/pinning.py"),
        ));
    }
    let imported = kernel
        .dependencies()
        .into_iter()
        .map(|module| format!("{}.py", module.library()));
    for path in imported.filter(|_| script.format != Format::GpuMode) {
        if let Some(source) = script.provider.code.files.get(&path) {
            code.files.entry(path).or_insert_with(|| source.clone());
        }
    }
    for (path, source) in Imports::of(&code.files, &task.include).files {
        code.files.entry(path).or_insert(source);
    }
    Ok((
        code,
        header
            .entry
            .or(task.baseline.header()?.entry)
            .unwrap_or_default(),
    ))
}

/// Whether the function has a parameter for each output, as well as those that the reference has.
fn takes_outputs(task: &Task, code: &Candidate, entry: &str) -> bool {
    let Some(plan) = task.workloads[0]
        .scripted
        .as_ref()
        .and_then(|scripted| scripted.plan.as_ref())
    else {
        return false;
    };
    let pattern = |pattern: &str| Regex::new(pattern).expect("it is valid");
    let definition = pattern(&format!(
        r"(?ms)^def {}\s*\((.*?)\)\s*(->[^:]*)?:",
        regex_lite::escape(entry)
    ));
    let Some(found) = definition.captures(code.source()) else {
        return false;
    };
    let parameters = pattern(r"#[^\n]*").replace_all(&found[1], "");
    let required = hone_core::header::items(&parameters)
        .into_iter()
        .filter(|one| !one.trim().is_empty() && !one.contains(['=', '*', '/']));
    required.count() > plan["args"].as_array().map_or(0, Vec::len)
}

/// Triton reads a kernel's source from disk, so side files are written out, and not merely
/// executed.
fn in_one_file(code: &Candidate) -> String {
    let mut others = code.files.clone();
    others.remove(&code.main);
    if others.is_empty() {
        return code.source().to_owned();
    }
    let (futures, rest): (Vec<_>, Vec<_>) = code
        .source()
        .lines()
        .partition(|line| line.starts_with("from __future__"));
    format!(
        "{}\nimport pathlib\nimport sys\nimport tempfile\n\nsys.path.insert(0, tempfile.mkdtemp())\n\
         for _path, _text in {}.items():\n    _path = pathlib.Path(sys.path[0], _path)\n    \
         _path.parent.mkdir(parents=True, exist_ok=True)\n    _path.write_text(_text, encoding=\"utf-8\")\n\n{}\n",
        futures.join("\n"),
        files_in_python(&others),
        rest.join("\n"),
    )
}

/// A dict whose texts keep their lines. A `hone:` comment among them is broken up, so that it is
/// not read as the Python file's own.
fn files_in_python(files: &Files) -> String {
    let escaped = |text: &str| {
        text.replace('\\', r"\\")
            .replace('\'', r"\'")
            .replace("hone:", r"hone\x3a")
    };
    let entries = files
        .iter()
        .map(|(path, text)| format!("    {}: '''\\\n{}''',\n", json!(path), escaped(text)));
    format!("{{\n{}}}", entries.collect::<String>())
}

//! A kernel as Python source, which every benchmark accepts, before it is guarded.

use hone_build::StandaloneKernel;
use hone_core::{Candidate, Error, Files, Result};
use regex_lite::Regex;
use serde_json::json;

use super::SolutionRequest;
use super::python_text::dict_of_files;
use crate::package::imports::Imports;
use crate::runtime::plan_of;

pub struct KernelSource {
    pub code: Candidate,
    /// The name of the function or class to call.
    pub entry: String,
    /// Whether the entry takes its outputs as arguments, in destination-passing style.
    pub takes_outputs: bool,
    /// For a C or CUDA kernel, how to build it. `code` then only holds its files as strings.
    pub native: Option<StandaloneKernel>,
}

impl KernelSource {
    /// The kernel with the task's files that it imports. `entry` names a compiled kernel's wrapper.
    pub fn of(request: &SolutionRequest, entry: &str) -> Result<Self> {
        if request.kernel.is_python() {
            Self::python(request, &request.script()?.provider.code.files)
        } else {
            Ok(Self::compiled(standalone(request)?, entry))
        }
    }

    /// A Python kernel with its knobs assigned and its autotuners pinned, together with the
    /// modules that it imports from `task_files` and from the task's `include` folders.
    pub fn python(request: &SolutionRequest, task_files: &Files) -> Result<Self> {
        let SolutionRequest { task, kernel, .. } = request;
        let mut code = kernel.with_knobs_assigned()?;
        if let Some(pins) = request.pins {
            code = code.with_source(format!(
                "{}\n\n{}\n\npin_autotuners_in(globals(), {pins})\n",
                code.source(),
                hone_python::AUTOTUNE_MODULE,
            ));
        }
        for module in kernel.dependencies() {
            let path = format!("{}.py", module.library());
            if let Some(source) = task_files.get(&path) {
                code.files.entry(path).or_insert_with(|| source.clone());
            }
        }
        for (path, source) in Imports::of(&code.files, &task.include).files {
            code.files.entry(path).or_insert(source);
        }
        let entry = kernel
            .header()?
            .entry
            .or(task.baseline.header()?.entry)
            .unwrap_or_default();
        let takes_outputs = plan_of(&task.workloads[0]).is_some_and(|plan| {
            let inputs = plan["args"].as_array().map_or(0, Vec::len);
            required_parameters(code.source(), &entry) > inputs
        });
        Ok(Self {
            code,
            entry,
            takes_outputs,
            native: None,
        })
    }

    pub fn compiled(native: StandaloneKernel, entry: &str) -> Self {
        // A JSON list of strings is valid Python too.
        let source = format!(
            "_FILES = {}\n_COMMAND = {}\n",
            dict_of_files(&native.files),
            json!(native.command)
        );
        Self {
            code: Candidate::single("main.py", source),
            entry: entry.into(),
            takes_outputs: false,
            native: Some(native),
        }
    }

    /// For a `benchmark` that never passes outputs as arguments.
    pub fn require_returned_outputs(&self, benchmark: &str) -> Result<()> {
        if !self.takes_outputs {
            return Ok(());
        }
        let entry = &self.entry;
        let message =
            format!("`{entry}` takes its outputs as arguments, which {benchmark} never gives");
        Err(Error::input(message).hint("have it return them"))
    }

    /// The kernel alone, with its entry also under the `name` that the benchmark calls.
    pub fn unguarded(&self, name: &str) -> Result<Candidate> {
        if self.native.is_some() {
            return Err(guard_is_required());
        }
        if self.entry == name {
            return Ok(self.code.clone());
        }
        let source = self.code.source().trim_end();
        Ok(self
            .code
            .with_source(format!("{source}\n\n\n{name} = {}\n", self.entry)))
    }

    /// The Python expression for the kernel that the guard calls.
    pub fn callable(&self) -> &str {
        match self.native {
            Some(_) => "_guard.NativeKernel(_FILES, _COMMAND)",
            None => &self.entry,
        }
    }
}

pub fn standalone(request: &SolutionRequest) -> Result<StandaloneKernel> {
    StandaloneKernel::new(request.task, request.kernel, request.device)
}

pub fn guard_is_required() -> Error {
    Error::input("only a Python kernel for KernelBench or GPU MODE can go without its guard")
        .hint("leave out `--unguarded`")
}

/// How many parameters without a default the top-level function `name` has, or 0 if there is none.
fn required_parameters(source: &str, name: &str) -> usize {
    let regex = |pattern: &str| Regex::new(pattern).expect("the pattern is valid");
    let name = regex_lite::escape(name);
    let definition = regex(&format!(r"(?ms)^def {name}\s*\((.*?)\)\s*(->[^:]*)?:"));
    let Some(found) = definition.captures(source) else {
        return 0;
    };
    let parameters = regex(r"#[^\n]*").replace_all(&found[1], "");
    hone_core::directives::list_items(&parameters)
        .into_iter()
        .filter(|parameter| !parameter.trim().is_empty() && !parameter.contains(['=', '*', '/']))
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_comments_are_no_required_parameters() {
        let source =
            "def run(\n    x,  # a, b\n    out,\n    eps=1e-5,\n    **rest,\n) -> None:\n    ...\n";
        assert_eq!(required_parameters(source, "run"), 2);
        assert_eq!(required_parameters(source, "other"), 0);
    }
}

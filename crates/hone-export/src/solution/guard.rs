//! The guard that ends a solution file. It calls the kernel only as it was verified, and the
//! reference otherwise.

use hone_build::StandaloneKernel;
use hone_core::task::{Arg, ArgKind, Role, Workload};
use hone_core::{Files, Result, Task};
use serde_json::{Value, json};

use super::SolutionRequest;
use super::python_text::dict_of_files;
use super::source::KernelSource;
use crate::errors::unexportable;
use crate::python_guards::{self, PythonGuards};
use crate::runtime::{self, plan_of, shares_memory, templates, weight_shapes};
use crate::signature::CallSignature;

const LOADER: &str = include_str!("../../templates/solution/loader.py");
const MAIN: &str = include_str!("../../templates/solution/guard.py");
const RUNTIME: [(&str, &str); 2] = templates!("solution": "_cases.py", "_gradients.py");
const NATIVE: &str = include_str!("../../templates/solution/_native.py");
const BUILD: &str = include_str!("../../templates/solution/build_by_command.py");
const CALL: &str = include_str!("../../templates/solution/call_with_stream.py");
const MODULE_KERNEL: &str = include_str!("../../templates/solution/_module_kernel.py");

/// The common files that are left out unless the kernel is a module. They hold words such as
/// `except` and `stream`, which the benchmarks' services refuse.
const ONLY_FOR_MODULES: [&str; 4] = [
    "_shared/modules.py",
    "_shared/precision.py",
    "_shared/weights.py",
    "_weighted.py",
];
/// A solution pins its autotuners beside the kernel, and is called only as its plan says.
const ONLY_FOR_PACKAGES: [&str; 2] = ["_shared/autotune.py", "_shared/calls.py"];

/// The files of the Python package that a solution unpacks and imports as `_guard`.
pub struct GuardPackage {
    files: Files,
}

impl GuardPackage {
    pub fn new(request: &SolutionRequest, source: &KernelSource) -> Result<Self> {
        let mut guard = Self::for_any_kernel();
        let definition = format!("def {}(", source.entry);
        if source.native.is_some() {
            guard.support_native_code();
        } else if !request
            .kernel
            .source()
            .lines()
            .any(|line| line.starts_with(&definition))
        {
            guard.support_modules();
        }
        guard.add_contract(request, source)?;
        Ok(guard)
    }

    pub(super) fn for_any_kernel() -> Self {
        let mut files = runtime::common_files();
        files.retain(|path, _| !ONLY_FOR_MODULES.contains(&path.as_str()));
        files.retain(|path, _| !ONLY_FOR_PACKAGES.contains(&path.as_str()));
        files.extend(RUNTIME.map(|(path, source)| (path.into(), source.into())));
        files.insert("__init__.py".into(), format!("{MAIN}\n\n"));
        Self { files }
    }

    pub(super) fn support_native_code(&mut self) {
        self.set_file("_native.py", NATIVE);
        self.set_file("_build.py", BUILD);
        self.set_file("_call.py", CALL);
        self.add_import("from ._native import NativeKernel");
    }

    /// Lets the kernel be a class, or stand in for a module that has weights.
    pub fn support_modules(&mut self) {
        let common = runtime::common_files().into_iter();
        self.files
            .extend(common.filter(|(path, _)| ONLY_FOR_MODULES.contains(&path.as_str())));
        self.set_file("_module_kernel.py", MODULE_KERNEL);
    }

    /// Carries the task's reference, and returns the Python expression for its entry.
    pub fn add_reference(&mut self, request: &SolutionRequest) -> Result<String> {
        let provider = &request.script()?.provider;
        self.set_file("_reference.py", provider.code.source());
        self.add_import("from . import _reference");
        Ok(format!("_guard._reference.{}", provider.symbol))
    }

    pub fn set_file(&mut self, path: &str, source: &str) {
        self.files.insert(path.into(), source.into());
    }

    /// The kernel's `source`, then code that defines `_guard`, then the `ending` that uses it.
    pub fn append_to(&self, source: &str, ending: &str) -> String {
        let source = source.trim_end();
        let files = dict_of_files(&self.files);
        format!("{source}\n\n\n{LOADER}\n\n_guard = _import_guard({files})\n{ending}\n")
    }

    fn add_import(&mut self, statement: &str) {
        *self.files.entry("__init__.py".into()).or_default() += &format!("{statement}\n");
    }

    /// Lists the verified calls: first the ranges of sizes, then each workload.
    fn add_contract(&mut self, request: &SolutionRequest, source: &KernelSource) -> Result<()> {
        let task = request.task;
        let mut cases = Vec::new();
        let mut ranges = python_guards::IMPORTS.to_owned();
        // A compiled kernel's launch is computed in advance, so it serves only the workloads.
        if source.native.is_none() {
            for signature in &signatures_with_ranges(task) {
                let guards = PythonGuards {
                    signature,
                    target: task.target,
                };
                ranges += &guards.source(&request.kernel.parts()?)?;
                let mut case = case_of(signature.workloads[0]);
                case["rules"] = json!(guards.variable());
                case["given"] = Value::from_iter(signature.given_params().map(|(index, _)| index));
                cases.push(case);
            }
        }
        for workload in &task.workloads {
            cases.push(match &source.native {
                Some(native) => native_case_of(workload, native)?,
                None => case_of(workload),
            });
        }
        let contract = json!({
            "device": task.target,
            "takes_outputs": source.takes_outputs,
            "cases": cases,
        });
        self.set_file("_ranges.py", &ranges);
        self.set_file("contract.json", &format!("{contract}\n"));
        Ok(())
    }
}

/// The signatures that were verified on other sizes than their workloads' too.
fn signatures_with_ranges(task: &Task) -> Vec<CallSignature<'_>> {
    if task.ranges.is_empty() {
        return Vec::new();
    }
    // A solution is never a dispatcher.
    let mut signatures = CallSignature::all(task, &[]).unwrap_or_default();
    signatures.retain(|signature| {
        signature.workloads.len() > 1 && signature.explicit_sizes().next().is_none()
    });
    signatures
}

fn case_of(workload: &Workload) -> Value {
    json!({
        "args": Value::from_iter(workload.args.iter().map(arg_spec)),
        "plan": plan_of(workload),
        "weight_shapes": weight_shapes(workload),
        "random": workload.is_random(),
        "rules": null,
    })
}

fn arg_spec(arg: &Arg) -> Value {
    let mut spec = json!({
        "name": arg.name,
        "code": arg.dtype as i32,
        "dtype": arg.dtype.torch_name(),
    });
    match &arg.kind {
        ArgKind::Scalar(value) => spec["value"] = json!(value),
        ArgKind::Tensor(tensor) => {
            spec["role"] = json!(tensor.role);
            spec["shape"] = json!(tensor.shape);
            spec["strides"] = json!(tensor.strides);
        }
    }
    spec
}

/// A case, with all that the launcher convention needs.
fn native_case_of(workload: &Workload, native: &StandaloneKernel) -> Result<Value> {
    if shares_memory(workload) {
        return Err(unexportable(
            "this task's arguments share memory, which a solution file cannot pass on",
        ));
    }
    let (sizes, workspace) = native.sizes_and_workspace(workload)?;
    let mut case = case_of(workload);
    case["returned"] = json!(returned_arguments(workload));
    case["sizes"] = json!(sizes);
    case["workspace"] = json!(workspace);
    Ok(case)
}

/// For each of the reference's results, the index of the argument that holds it. A result that the
/// plan gives no index is one of the arguments that are updated in place.
fn returned_arguments(workload: &Workload) -> Vec<usize> {
    let in_place: Vec<usize> = workload
        .tensors()
        .filter(|(_, _, tensor)| tensor.role == Role::InOut)
        .map(|(index, ..)| index)
        .collect();
    let mut in_place = in_place.into_iter().cycle();
    let results = plan_of(workload).and_then(|plan| plan["results"].as_array());
    let index_of = |result: &Value| match result.as_u64() {
        Some(index) => Some(index as usize),
        None => in_place.next(),
    };
    results.into_iter().flatten().filter_map(index_of).collect()
}

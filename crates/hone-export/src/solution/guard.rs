//! The end of a solution file, which calls the kernel only as it was verified, and the reference
//! anywhere else.

use hone_build::Standalone;
use hone_core::task::{ArgKind, Format, Role, Script, Workload};
use hone_core::{Candidate, Error, Files, Result, Task, text};
use regex_lite::Regex;
use serde_json::{Value, json};

use super::files_in_python;
use crate::package::python::{SHARED, weight_shapes};
use crate::package::rules::{self, Rules};
use crate::package::signature::Signature;

const LOADER: &str = include_str!("../../templates/solution/loader.py");
const NATIVE: &str = include_str!("../../templates/solution/_native.py");
const BUILD_BY_COMMAND: &str = include_str!("../../templates/solution/build_by_command.py");
const BUILD_BY_TORCH: &str = include_str!("../../templates/solution/build_by_torch.py");
const CALL_WITH_STREAM: &str = include_str!("../../templates/solution/call_with_stream.py");
const CALL_PLAIN: &str = include_str!("../../templates/solution/call_plain.py");
const MODULE_KERNEL: &str = include_str!("../../templates/solution/_module_kernel.py");
const PICKLES_STRICT: &str = include_str!("../../templates/solution/pickles_strict.py");
const RUNTIME: [(&str, &str); 3] = [
    (
        "__init__.py",
        include_str!("../../templates/solution/guard.py"),
    ),
    (
        "_cases.py",
        include_str!("../../templates/solution/_cases.py"),
    ),
    (
        "_gradients.py",
        include_str!("../../templates/solution/_gradients.py"),
    ),
];

pub struct Guard<'a> {
    pub task: &'a Task,
    pub script: &'a Script,
    pub kernel: &'a Candidate,
    /// The kernel, unless it is Python.
    pub native: Option<&'a Standalone>,
    pub takes_outputs: bool,
    pub on_default_stream: bool,
}

impl Guard<'_> {
    /// `source`, followed by the guarded `entry`, under the name that the format wants too.
    pub fn around(&self, source: &str, entry: &str) -> Result<String> {
        let mut source = source.to_owned();
        let mut kernel = entry;
        if self.native.is_some() {
            kernel = "_guard.NativeKernel(_FILES, _COMMAND)";
        } else if self.script.format == Format::KernelBench {
            // The name goes to the guarded class, and `super(ModelNew, self)` must still mean the
            // kernel's own.
            let name = Regex::new(r"\bModelNew\b").expect("it is valid");
            let renamed = |line| {
                if str::contains(line, "hone:") {
                    line.into()
                } else {
                    name.replace_all(line, "FastModel")
                }
            };
            source = text::join(source.split('\n').map(renamed), "\n");
            kernel = if entry == "ModelNew" {
                "FastModel"
            } else {
                entry
            };
        }
        let symbol = &self.script.provider.symbol;
        let ending = match self.script.format {
            Format::KernelBench => {
                format!("ModelNew = _guard.module({kernel}, _guard._reference.{symbol})")
            }
            Format::GpuMode => {
                format!(
                    "from reference import {symbol} as _reference\n\n{entry} = \
                     _guard.function({kernel}, _reference)\ncustom_kernel = {entry}"
                )
            }
            _ => format!("{entry} = _guard.function({kernel}, _guard._reference.{symbol})"),
        };
        let files = files_in_python(&self.files(entry)?);
        Ok(format!(
            "{}\n\n\n{LOADER}\n\n_guard = _import_guard({files})\n{ending}\n",
            source.trim_end()
        ))
    }

    fn files(&self, entry: &str) -> Result<Files> {
        let mut files = Files::from_iter(
            SHARED
                .into_iter()
                .chain(RUNTIME)
                .map(|(path, text)| (path.into(), text.into())),
        );
        let mut imports = String::new();
        let is_kernelbench = self.script.format == Format::KernelBench;
        if let Some(native) = self.native {
            // KernelBench takes CUDA only as an extension of torch's.
            let is_extension = is_kernelbench && native.command[0] == "nvcc";
            files.insert(
                "_build.py".into(),
                if is_extension {
                    BUILD_BY_TORCH
                } else {
                    BUILD_BY_COMMAND
                }
                .into(),
            );
            files.insert(
                "_call.py".into(),
                if self.on_default_stream {
                    CALL_PLAIN
                } else {
                    CALL_WITH_STREAM
                }
                .into(),
            );
            files.insert("_native.py".into(), NATIVE.into());
            imports += "from ._native import NativeKernel\n";
        }
        let defines_function = self
            .kernel
            .source()
            .lines()
            .any(|line| line.starts_with(&format!("def {entry}(")));
        if self.native.is_none() && (is_kernelbench || !defines_function) {
            files.insert("_module_kernel.py".into(), MODULE_KERNEL.into());
        } else {
            files.retain(|path, _| {
                !["_modules.py", "_precision.py", "_weighted.py"].contains(&path.as_str())
            });
        }
        // KernelBench allows no exception to lead to the reference.
        if is_kernelbench {
            files.insert("_pickles.py".into(), PICKLES_STRICT.into());
        }
        // GPU MODE's evaluator has the reference.
        if self.script.format != Format::GpuMode {
            files.insert(
                "_reference.py".into(),
                self.script.provider.code.source().into(),
            );
            imports += "from . import _reference\n";
        }
        *files.entry("__init__.py".into()).or_default() += &format!("\n\n{imports}");

        let mut cases = Vec::new();
        let mut ranges = rules::IMPORTS.to_owned();
        for signature in self.ranged_signatures() {
            ranges += &Rules {
                signature: &signature,
                target: self.task.target,
            }
            .source(&self.kernel.parts()?)?;
            let mut case = self.case(signature.workloads[0])?;
            case["rules"] = json!(format!("_rules{}", signature.suffix));
            case["given"] = Value::from_iter(
                (0..signature.given.len()).filter(|place| signature.given[*place]),
            );
            cases.push(case);
        }
        for workload in &self.task.workloads {
            cases.push(self.case(workload)?);
        }
        let contract = json!({ "device": self.task.target, "takes_outputs": self.takes_outputs, "cases": cases });
        files.insert("_ranges.py".into(), ranges);
        files.insert("contract.json".into(), format!("{contract}\n"));
        Ok(files)
    }

    /// Those that serve other sizes than their workloads'. A compiled kernel's launch is worked out
    /// only for those.
    fn ranged_signatures(&self) -> Vec<Signature<'_>> {
        if self.native.is_some() || self.task.ranges.is_empty() {
            return Vec::new();
        }
        let mut all = Signature::all(self.task).unwrap_or_default();
        all.retain(|signature| {
            signature.workloads.len() > 1 && signature.told_sizes().next().is_none()
        });
        all
    }

    fn case(&self, workload: &Workload) -> Result<Value> {
        let plan = workload
            .scripted
            .as_ref()
            .and_then(|scripted| scripted.plan.as_ref())
            .unwrap_or(&Value::Null);
        let args = workload.args.iter().map(|arg| {
            let mut shown = json!({ "name": arg.name, "code": arg.dtype as i32, "dtype": arg.dtype.torch_name() });
            match &arg.kind {
                ArgKind::Scalar(value) => shown["value"] = json!(value),
                ArgKind::Tensor(tensor) => {
                    shown["role"] = json!(tensor.role);
                    shown["shape"] = json!(tensor.shape);
                    shown["strides"] = json!(tensor.strides);
                }
            }
            shown
        });
        let mut case = json!({
            "args": Vec::from_iter(args),
            "plan": plan,
            "weight_shapes": weight_shapes(workload),
            "random": workload.is_random(),
            "rules": null,
        });
        let Some(native) = self.native else {
            return Ok(case);
        };
        if workload
            .scripted
            .as_ref()
            .is_some_and(|scripted| scripted.shares_memory())
        {
            return Err(Error::input(
                "this task's arguments share memory, which a solution file cannot pass on",
            )
            .hint("the best kernel is in the run's repository, as it is"));
        }
        let in_place = workload
            .tensors()
            .filter(|(_, _, tensor)| tensor.role == Role::InOut)
            .map(|(place, ..)| place);
        let mut in_place = Vec::from_iter(in_place).into_iter().cycle();
        let results = plan["results"].as_array().into_iter().flatten();
        let returned = results.filter_map(|place| {
            place
                .as_u64()
                .map(|place| place as usize)
                .or_else(|| in_place.next())
        });
        let (sizes, workspace) = native.sizes_and_workspace(workload)?;
        case["returned"] = Value::from_iter(returned);
        case["sizes"] = json!(sizes);
        case["workspace"] = json!(workspace);
        Ok(case)
    }
}

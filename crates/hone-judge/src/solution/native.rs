//! A C or CUDA kernel as a Python file that compiles it and calls it. Every format takes Python.

use hone_core::task::{ArgKind, Format, Role, Script, Workload};
use hone_core::{Candidate, DeviceFacts, Error, Result, Task};
use serde_json::{Value, json};

use super::files_in_python;
use crate::build::Standalone;

const RUNTIME: &str = include_str!("../../templates/native_solution.py");

/// The file, and its entry.
pub fn wrapped(task: &Task, script: &Script, kernel: &Candidate, device: &DeviceFacts) -> Result<(Candidate, String)> {
    let standalone = Standalone::new(task, kernel, device)?;
    let cases = task.workloads.iter().map(|workload| case(workload, &standalone)).collect::<Result<Vec<_>>>()?;
    let reference = script.provider.code.source();
    let (reference, entry, call) = match script.format {
        Format::KernelBench => (
            reference,
            "ModelNew",
            "class ModelNew(Model):\n    def forward(self, *args):\n        \
             return _kernel(super().forward, args, dict([*self.named_parameters(), *self.named_buffers()]))",
        ),
        Format::GpuMode => (
            "from reference import ref_kernel\n",
            "custom_kernel",
            "def custom_kernel(data):\n    return _kernel(ref_kernel, [data], {})",
        ),
        _ => (reference, "solve", "def solve(*args):\n    return _kernel(run, args, {})"),
    };
    // JSON's strings, and lists of them, are Python's too.
    let text = format!(
        "{reference}\n{RUNTIME}\n\n_FILES = {}\n_CASES = __import__(\"json\").loads({})\n\
         _kernel = _Native(_FILES, {}, _CASES, \"{}\")\n\n\n{call}\n",
        files_in_python(&standalone.files),
        json!(json!(cases).to_string()),
        json!(standalone.command),
        task.target,
    );
    Ok((Candidate::single("main.py", text), entry.to_owned()))
}

fn case(workload: &Workload, standalone: &Standalone) -> Result<Value> {
    let plan = workload.scripted.as_ref().and_then(|scripted| scripted.plan.as_ref()).unwrap_or(&Value::Null);
    if workload.scripted.as_ref().is_some_and(|scripted| scripted.shares_memory()) {
        return Err(Error::input("this task's arguments share memory, which a solution file cannot pass on")
            .hint("the best kernel is in the run's repository, as it is"));
    }
    let args = workload.args.iter().map(|arg| {
        let mut shown = json!({ "name": arg.name, "code": arg.dtype as i32, "dtype": arg.dtype.torch_name() });
        match &arg.kind {
            ArgKind::Scalar(value) => shown["value"] = json!(value),
            ArgKind::Tensor(tensor) => {
                (shown["shape"], shown["strides"]) = (json!(tensor.shape), json!(tensor.strides))
            }
        }
        shown
    });
    let mut in_place = workload.tensors().filter(|(_, _, tensor)| tensor.role == Role::InOut).map(|(place, ..)| place);
    let results = plan["results"].as_array().into_iter().flatten();
    let returned = results.filter_map(|place| place.as_u64().map(|place| place as usize).or_else(|| in_place.next()));
    let (sizes, workspace) = standalone.sizes_and_workspace(workload)?;
    Ok(json!({
        "args": Vec::from_iter(args),
        "plan": { "args": plan["args"], "state": plan["state"] },
        "returned": Vec::from_iter(returned),
        "sizes": sizes,
        "workspace": workspace,
    }))
}

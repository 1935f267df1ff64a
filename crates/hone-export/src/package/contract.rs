//! `contract.json`, which tells the package's runtime about the kernels and their signatures.

use std::collections::BTreeSet;

use hone_core::Task;
use hone_core::task::Tensor;
use serde::Serialize;
use serde_json::{Value, json};

use super::spec::PackageSpec;
use crate::python_guards::PythonGuards;
use crate::runtime::weight_shapes;
use crate::signature::CallSignature;

/// How to import one Python kernel.
#[derive(Serialize)]
pub struct KernelSpec {
    pub folder: String,
    pub main: String,
    pub entry: Option<String>,
    /// What `triton.autotune` chose when the kernel was judged.
    pub pins: Option<Value>,
    pub edited_packages: BTreeSet<String>,
}

/// A kernel that has no spec is compiled.
pub fn json(
    spec: &PackageSpec,
    kernels: &[Option<KernelSpec>],
    baseline: Option<&KernelSpec>,
) -> String {
    let signatures = spec
        .guards()
        .map(|guards| signature_spec(spec.task, &guards));
    let contract = json!({
        "device": spec.task.target,
        "signatures": Value::from_iter(signatures),
        "kernels": kernels,
        "baseline": baseline,
        "from_scratch": spec.run.is_from_scratch(),
    });
    format!("{contract:#}\n")
}

fn signature_spec(task: &Task, guards: &PythonGuards) -> Value {
    let signature = guards.signature;
    let first = signature.workloads[0];
    let mut indices = 0..first.args.len();
    json!({
        "suffix": signature.suffix,
        "names": guards.argument_names(),
        "schema": guards.schema(),
        "size_count": signature.sizes.len() + signature.dtypes.len(),
        "args": Value::from_iter(indices.clone().map(|index| arg_spec(signature, index))),
        "needs_its_strides": indices.any(|index| needs_exact_strides(task, signature, index)),
        "weight_shapes": weight_shapes(first),
        "plan": signature.plan(),
    })
}

fn arg_spec(signature: &CallSignature, index: usize) -> Value {
    let arg = &signature.workloads[0].args[index];
    let role = match arg.tensor() {
        Some(tensor) => tensor.role.to_string(),
        None if signature.is_real(index) => "real".into(),
        None => "integer".into(),
    };
    json!({
        "name": arg.name,
        "dtype": arg.dtype.torch_name(),
        "role": role,
        "given": signature.given[index],
        "repeats": tensors_at(signature, index).any(Tensor::overlaps_itself),
    })
}

/// Whether this argument rules out copying inputs into the verified strides. A copy cannot repeat
/// elements. And if a script's result is not row-major, its strides follow those of the inputs.
fn needs_exact_strides(task: &Task, signature: &CallSignature, index: usize) -> bool {
    let is_script_result = task.script.is_some() && signature.is_returned(index);
    tensors_at(signature, index).any(|tensor| {
        let is_row_major = tensor.strides == Tensor::row_major(&tensor.shape);
        tensor.overlaps_itself() || (is_script_result && !is_row_major)
    })
}

/// One argument, as each workload has it.
fn tensors_at<'a>(signature: &'a CallSignature, index: usize) -> impl Iterator<Item = &'a Tensor> {
    signature
        .workloads
        .iter()
        .filter_map(move |workload| workload.args[index].tensor())
}

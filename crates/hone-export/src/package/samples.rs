//! `samples.json`, from which the package's tests and benchmark make their inputs.

use hone_core::task::{Arg, ArgKind, Values, Workload};
use hone_core::{Result, Task};
use serde_json::{Value, json};

use super::benchmark;
use super::spec::PackageSpec;

/// `rivals` says how to import each of those that the export holds, by its name.
pub fn json(spec: &PackageSpec, rivals: &Value) -> Result<String> {
    let mut input_function = None;
    let mut reference = None;
    if let Some(script) = &spec.task.script {
        let format = hone_tasks::formats::of(script)?;
        if let Some((file, symbol)) = format.input_function(script) {
            let as_one = format.passes_inputs_as_one();
            input_function = Some(json!({ "file": file, "symbol": symbol, "as_one": as_one }));
        }
        let provider = &script.provider;
        reference = Some(json!({ "file": provider.code.main, "symbol": provider.symbol }));
    }
    let mut workloads = Vec::new();
    for (index, workload) in spec.task.workloads.iter().enumerate() {
        let mut sample = sample(spec, workload);
        benchmark::describe(spec.run, index, &mut sample);
        // Only an input function needs the case, and a trace's case names files of this machine.
        let scripted = workload
            .scripted
            .as_ref()
            .filter(|_| input_function.is_some());
        sample["case"] = json!(scripted.map(|scripted| &scripted.case));
        workloads.push(sample);
    }
    let samples = json!({
        "module": spec.module,
        "function": spec.function,
        "maker": input_function,
        "reference": reference,
        "device": spec.run.device.name,
        "warm_cache": spec.task.rules.warm_cache,
        "rivals": rivals,
        "workloads": workloads,
    });
    Ok(format!("{samples:#}\n"))
}

fn sample(spec: &PackageSpec, workload: &Workload) -> Value {
    let is_this = |other: &&Workload| std::ptr::eq(*other, workload);
    let signature = spec
        .signatures
        .iter()
        .position(|signature| signature.workloads.iter().any(is_this))
        .expect("every workload has a signature");
    let sizes = spec.signatures[signature]
        .explicit_sizes()
        .map(|name| workload.sizes[name]);
    json!({
        "name": workload.name,
        "signature": signature,
        "roundoff": workload.precision.unit_roundoff(),
        "sizes": Value::from_iter(sizes),
        "args": Value::from_iter(workload.args.iter().map(|arg| sample_arg(spec.task, arg))),
    })
}

fn sample_arg(task: &Task, arg: &Arg) -> Value {
    let tensor = match &arg.kind {
        ArgKind::Scalar(value) => return json!({ "value": value }),
        ArgKind::Tensor(tensor) => tensor,
    };
    let values = match &tensor.values {
        // A data file is identified by its path on this machine, which is left out.
        Some(Values::Data(_)) => json!("file"),
        values => json!(values),
    };
    let is_compared = tensor.role.is_compared() && !task.leaves_to_checker(arg);
    json!({
        "dtype": arg.dtype.torch_name(),
        "shape": tensor.shape,
        "strides": tensor.strides,
        "values": values,
        "fixed": tensor.fixed,
        "valid": is_compared.then_some(&tensor.valid),
    })
}

//! The Python package. What depends on the task is written here, and the rest is in `templates/package/`.

use hone_core::task::{ArgKind, Format, Workload};
use hone_core::{Candidate, Files, Result};
use serde_json::{Value, json};

use super::signature::unfit;
use super::{Subject, entry};

const FIXED: [(&str, &str); 8] = [
    ("MODULE/_runtime.py", include_str!("../../templates/package/runtime.py")),
    ("MODULE/_arithmetic.py", include_str!("../../templates/package/arithmetic.py")),
    ("MODULE/_pinning.py", include_str!("../../python/hone_host/pinning.py")),
    ("MODULE/_modules.py", include_str!("../../python/hone_host/modules.py")),
    ("setup.py", include_str!("../../templates/package/setup_script.py")),
    ("samples.py", include_str!("../../templates/package/samples.py")),
    ("test_kernel.py", include_str!("../../templates/package/test_kernel.py")),
    ("benchmark.py", include_str!("../../templates/package/benchmark.py")),
];

/// With a call of its function.
pub fn files(subject: &Subject) -> Result<(Files, String)> {
    let Subject { order, module, function, parts, .. } = subject;
    let mut files = Files::from_iter(FIXED.map(|(path, text)| (path.replace("MODULE", module), text.to_owned())));
    let script = order.task.script.as_ref();
    let mut describe = |name: &str, kernel: &Candidate| {
        if !kernel.is_python() {
            return Ok(Value::Null);
        }
        let header = kernel.header()?;
        let mut own = script.map(|script| script.provider.code.files.clone()).unwrap_or_default();
        own.extend(kernel.with_knobs_assigned()?.files);
        let is_changed =
            |path: &&String| **path != kernel.main && order.task.baseline.files.get(*path) != kernel.files.get(*path);
        if kernel.main.contains('/') && kernel.files.keys().any(|path| is_changed(&path)) {
            return Err(unfit("it changes several files of a package, which only the patch can do"));
        }
        files.extend(own.into_iter().map(|(path, text)| (format!("{module}/kernels/{name}/{path}"), text)));
        let entry = header.entry.or(order.task.baseline.header()?.entry);
        Ok(json!({ "folder": name, "main": kernel.main, "entry": entry, "pins": (order.pins)(kernel)? }))
    };
    let kernels = parts.iter().enumerate().map(|(place, part)| describe(&format!("part_{place}"), &part.kernel));
    let (kernels, baseline) = (kernels.collect::<Result<Vec<_>>>()?, describe("baseline", &order.task.baseline)?);

    let first = &order.task.workloads[0];
    let arg = |(place, arg): (usize, &hone_core::task::Arg)| {
        let role = arg
            .tensor()
            .map_or(if arg.dtype.is_float() { "real" } else { "integer" }.into(), |tensor| tensor.role.to_string());
        json!({ "name": arg.name, "role": role, "given": subject.signature.given[place] })
    };
    let plan = first.scripted.as_ref().and_then(|scripted| scripted.plan.as_ref());
    let contract = json!({
        "device": order.task.target,
        "args": Value::from_iter(first.args.iter().enumerate().map(arg)),
        "plan": plan,
        "kernels": kernels,
        "baseline": baseline,
    });
    let maker = script.and_then(|script| match script.format {
        Format::Own => Some((script.settings["file"].as_str()?, script.settings["symbol"].as_str()?)),
        Format::KernelBench => Some((&script.provider.code.main, "get_inputs")),
        Format::GpuMode => Some((&script.provider.code.main, "generate_input")),
        _ => None,
    });
    let samples = json!({
        "module": module,
        "function": function,
        "maker": maker.zip(script).map(|((file, symbol), script)| json!({ "file": file, "symbol": symbol, "format": script.format })),
        "reference": script.map(|script| json!({ "file": script.provider.code.main, "symbol": script.provider.symbol })),
        "workloads": Value::from_iter(order.task.workloads.iter().enumerate().map(|(place, workload)| sample(subject, place, workload))),
    });
    files.extend(
        script
            .iter()
            .flat_map(|script| &script.provider.code.files)
            .map(|(path, text)| (format!("task/{path}"), text.clone())),
    );
    let (init, call) = entry::source_and_call(subject)?;
    let project = format!(
        "[build-system]\nrequires = [\"setuptools>=64\"]\nbuild-backend = \"setuptools.build_meta\"\n\n[project]\nname = \"{}\"\n\
         version = \"1.0\"\nreadme = \"README.md\"\nrequires-python = \">=3.10\"\ndependencies = [\"torch>=2.4\"]\n\n[tool.setuptools]\npackages = [\"{module}\"]\n",
        module.replace('_', "-")
    );
    files.extend([
        (format!("{module}/__init__.py"), init),
        (format!("{module}/contract.json"), format!("{contract:#}\n")),
        ("samples.json".into(), format!("{samples:#}\n")),
        ("pyproject.toml".into(), project),
        ("MANIFEST.in".into(), format!("graft {module}\nglobal-exclude *.so *.pyc\n")),
    ]);
    Ok((files, call))
}

fn sample(subject: &Subject, place: usize, workload: &Workload) -> Value {
    let (signature, task) = (&subject.signature, subject.order.task);
    let arg = |arg: &hone_core::task::Arg| match &arg.kind {
        ArgKind::Scalar(value) => json!({ "value": value }),
        ArgKind::Tensor(tensor) => json!({
            "dtype": arg.dtype.torch_name(),
            "shape": tensor.shape,
            "strides": tensor.strides,
            "values": tensor.values,
            "fixed": tensor.fixed,
            "valid": (tensor.role.is_compared() && !task.leaves_to_checker(arg)).then_some(&tensor.valid),
        }),
    };
    json!({
        "name": workload.name,
        "speedup": subject.order.speedups.get(place),
        "roundoff": workload.precision.unit_roundoff(),
        "case": workload.scripted.as_ref().map(|scripted| &scripted.case),
        "sizes": Value::from_iter(signature.told_sizes().map(|name| workload.sizes[name])),
        "args": Value::from_iter(workload.args.iter().map(arg)),
    })
}

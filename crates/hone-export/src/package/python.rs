//! The Python package. What depends on the task is written here, and the rest is in
//! `templates/package/`.

use std::collections::BTreeSet;

use hone_core::task::{Arg, ArgKind, Format, Script, Tensor, Values, Workload};
use hone_core::{Candidate, Files, Result, Task};
use serde_json::{Value, json};

use super::imports::Imports;
use super::rules::Rules;
use super::signature::Signature;
use super::{Subject, entry, from_scratch};

/// The parts of the runtime that a solution file needs too.
pub const SHARED: [(&str, &str); 10] = [
    (
        "_arithmetic.py",
        include_str!("../../templates/package/_arithmetic.py"),
    ),
    (
        "_memory.py",
        include_str!("../../templates/package/_memory.py"),
    ),
    (
        "_pickles.py",
        include_str!("../../templates/package/_pickles.py"),
    ),
    (
        "_plans.py",
        include_str!("../../templates/package/_plans.py"),
    ),
    (
        "_rules.py",
        include_str!("../../templates/package/_rules.py"),
    ),
    (
        "_weighted.py",
        include_str!("../../templates/package/_weighted.py"),
    ),
    (
        "_modules.py",
        include_str!("../../../hone-python/python/hone_host/modules.py"),
    ),
    (
        "_precision.py",
        include_str!("../../../hone-python/python/hone_host/precision.py"),
    ),
    (
        "_returns.py",
        include_str!("../../../hone-python/python/hone_host/returns.py"),
    ),
    (
        "_weights.py",
        include_str!("../../../hone-python/python/hone_host/weights.py"),
    ),
];
const RUNTIME: [(&str, &str); 7] = [
    (
        "_library.py",
        include_str!("../../templates/package/_library.py"),
    ),
    (
        "_python.py",
        include_str!("../../templates/package/_python.py"),
    ),
    (
        "_runtime.py",
        include_str!("../../templates/package/_runtime.py"),
    ),
    (
        "_settings.py",
        include_str!("../../templates/package/_settings.py"),
    ),
    (
        "_sources.py",
        include_str!("../../templates/package/_sources.py"),
    ),
    (
        "_variant.py",
        include_str!("../../templates/package/_variant.py"),
    ),
    (
        "_pinning.py",
        include_str!("../../../hone-python/python/hone_host/pinning.py"),
    ),
];
const SETUP: &str = include_str!("../../templates/package/setup_script.py");
/// These compare the kernel with the baseline.
const SCRIPTS: [(&str, &str); 3] = [
    (
        "samples.py",
        include_str!("../../templates/package/samples.py"),
    ),
    (
        "test_kernel.py",
        include_str!("../../templates/package/test_kernel.py"),
    ),
    (
        "benchmark.py",
        include_str!("../../templates/package/benchmark.py"),
    ),
];

/// With the packages that must be installed beside it.
pub(super) fn files(subject: &Subject) -> Result<(Files, BTreeSet<String>)> {
    let Subject {
        order,
        module,
        parts,
        signatures,
        ..
    } = subject;
    let task = order.task;
    let mut files = Files::from([("setup.py".into(), SETUP.into())]);
    files.extend(
        SHARED
            .into_iter()
            .chain(RUNTIME)
            .map(|(path, text)| (format!("{module}/{path}"), text.to_owned())),
    );
    let mut provided = task
        .script
        .as_ref()
        .map(|script| script.provider.code.files.clone())
        .unwrap_or_default();
    if order.from_scratch {
        provided.retain(|path, text| {
            !task.baseline.files.contains_key(path) && !from_scratch::is_baselines(task, text)
        });
        // In another format, the baseline is made of the reference.
        if !task.is_in_our_format() {
            provided.clear();
        }
    } else {
        files.extend(SCRIPTS.map(|(path, text)| (path.to_owned(), text.to_owned())));
        files.extend(
            provided
                .iter()
                .map(|(path, text)| (format!("task/{path}"), text.clone())),
        );
    }

    let edited = edited_packages(subject);
    let mut imports = Imports::of(&provided, &task.include);
    let mut describe = |name: &str, kernel: &Candidate| -> Result<Value> {
        if !kernel.is_python() {
            return Ok(Value::Null);
        }
        let header = kernel.header()?;
        let mut own = task
            .script
            .as_ref()
            .map(Script::importable_files)
            .unwrap_or_default();
        own.retain(|path, _| provided.contains_key(path));
        own.extend(kernel.with_knobs_assigned()?.files);
        let more = Imports::of(&own, &task.include);
        imports.files.extend(more.files);
        imports.required.extend(more.required);
        files.extend(
            own.into_iter()
                .map(|(path, text)| (format!("{module}/kernels/{name}/{path}"), text)),
        );
        let entry = header.entry.or(task.baseline.header()?.entry);
        let pins = (order.pins)(kernel)?;
        Ok(
            json!({ "folder": name, "main": kernel.main, "entry": entry, "pins": pins, "edited_packages": edited }),
        )
    };
    let kernels = parts
        .iter()
        .enumerate()
        .map(|(place, part)| describe(&format!("part_{place}"), &part.kernel));
    let kernels = kernels.collect::<Result<Vec<_>>>()?;
    let baseline = if order.from_scratch {
        from_scratch::stand_in(subject)?
    } else {
        Some(&task.baseline)
    };
    let baseline = baseline
        .map(|kernel| describe("baseline", kernel))
        .transpose()?;
    if order.from_scratch {
        from_scratch::leave_out(&mut imports, subject);
    }
    // The files on disk may have been changed since the run, by its own patch among others.
    let as_judged = |(path, text): (String, String)| {
        let text = task.baseline.files.get(&path).cloned().unwrap_or(text);
        (format!("{module}/imported/{path}"), text)
    };
    files.extend(imports.files.into_iter().map(as_judged));

    let contract = json!({
        "device": task.target,
        "signatures": Value::from_iter(signatures.iter().map(|signature| described(task, signature))),
        "kernels": kernels,
        "baseline": baseline,
        "from_scratch": order.from_scratch,
    });
    let project = format!(
        "[build-system]\nrequires = [\"setuptools>=64\"]\nbuild-backend = \
         \"setuptools.build_meta\"\n\n[project]\nname = \"{}\"\nversion = \"1.0\"\nreadme = \
         \"README.md\"\nrequires-python = \">=3.10\"\ndependencies = \
         [\"torch>=2.4\"]\n\n[tool.setuptools]\npackages = [\"{module}\"]\n",
        module.replace('_', "-")
    );
    files.extend([
        (format!("{module}/__init__.py"), entry::source(subject)?),
        (format!("{module}/contract.json"), format!("{contract:#}\n")),
        ("samples.json".into(), format!("{:#}\n", samples(subject))),
        ("pyproject.toml".into(), project),
        (
            "MANIFEST.in".into(),
            format!("graft {module}\nglobal-exclude *.so *.pyc\n"),
        ),
    ]);
    Ok((files, imports.required))
}

/// Those in which a kernel has changed or added another file than its main one.
fn edited_packages(subject: &Subject) -> BTreeSet<String> {
    let baseline = &subject.order.task.baseline;
    let mut packages = BTreeSet::new();
    for kernel in subject.parts.iter().map(|part| &part.kernel) {
        for (path, text) in kernel
            .files
            .iter()
            .filter(|(path, _)| **path != kernel.main)
        {
            // A knob's value is assigned only in the exported copy.
            if baseline.files.get(path) != Some(text) || text.contains("hone:") {
                packages.extend(path.split_once('/').map(|(package, _)| package.to_owned()));
            }
        }
    }
    packages
}

/// All that the runtime needs of a signature, besides its rules.
fn described(task: &Task, signature: &Signature) -> Value {
    let rules = Rules {
        signature,
        target: task.target,
    };
    let first = signature.workloads[0];
    let in_any = |place: usize, test: fn(&Tensor) -> bool| {
        signature
            .workloads
            .iter()
            .any(|workload| workload.args[place].tensor().is_some_and(test))
    };
    let arg = |(place, arg): (usize, &Arg)| {
        let scalar = if signature.is_real(place) {
            "real"
        } else {
            "integer"
        };
        let role = arg
            .tensor()
            .map_or(scalar.into(), |tensor| tensor.role.to_string());
        let repeats = in_any(place, Tensor::overlaps_itself);
        json!({ "name": arg.name, "dtype": arg.dtype.torch_name(), "role": role, "given": signature.given[place], "repeats": repeats })
    };
    // A copy cannot repeat elements. And where a result is not row-major, the baseline's follows
    // its inputs' strides.
    let needs_its_strides = (0..first.args.len()).any(|place| {
        let is_strided = in_any(place, |tensor| {
            tensor.strides != Tensor::row_major(&tensor.shape)
        });
        in_any(place, Tensor::overlaps_itself)
            || (task.script.is_some() && signature.is_returned(place) && is_strided)
    });
    json!({
        "suffix": signature.suffix,
        "names": rules.names(),
        "schema": rules.schema(),
        "size_count": signature.sizes.len() + signature.dtypes.len(),
        "args": Value::from_iter(first.args.iter().enumerate().map(arg)),
        "needs_its_strides": needs_its_strides,
        "weight_shapes": weight_shapes(first),
        "plan": signature.plan(),
    })
}

/// By the reference's names for them.
pub fn weight_shapes(workload: &Workload) -> Value {
    let state = workload
        .scripted
        .as_ref()
        .and_then(|scripted| scripted.plan.as_ref()?["state"].as_object());
    let shape = |place: &Value| {
        Some(
            &workload
                .args
                .get(usize::try_from(place.as_u64()?).ok()?)?
                .tensor()?
                .shape,
        )
    };
    Value::from_iter(
        state
            .into_iter()
            .flatten()
            .map(|(name, place)| (name.clone(), json!(shape(place)))),
    )
}

fn samples(subject: &Subject) -> Value {
    let task = subject.order.task;
    let script = task.script.as_ref();
    let maker = script.and_then(|script| match script.format {
        Format::Own => Some((
            script.settings["file"].as_str()?,
            script.settings["symbol"].as_str()?,
        )),
        Format::KernelBench => Some((&script.provider.code.main, "get_inputs")),
        Format::GpuMode => Some((&script.provider.code.main, "generate_input")),
        _ => None,
    });
    let workloads = task.workloads.iter().enumerate().map(|(place, workload)| {
        let mut sample = sample(subject, workload);
        sample["speedup"] = json!(subject.order.speedups.get(place));
        // Only a maker needs it, and a trace's names files of this machine.
        sample["case"] = json!(
            maker
                .and(workload.scripted.as_ref())
                .map(|scripted| &scripted.case)
        );
        sample
    });
    json!({
        "module": subject.module,
        "function": subject.function,
        "maker": maker.zip(script).map(|((file, symbol), script)| json!({ "file": file, "symbol": symbol, "format": script.format })),
        "reference": script.map(|script| json!({ "file": script.provider.code.main, "symbol": script.provider.symbol })),
        "workloads": Value::from_iter(workloads),
    })
}

fn sample(subject: &Subject, workload: &Workload) -> Value {
    let holds = |signature: &Signature| {
        signature
            .workloads
            .iter()
            .any(|own| std::ptr::eq(*own, workload))
    };
    let place = subject
        .signatures
        .iter()
        .position(holds)
        .unwrap_or_default();
    let arg = |arg: &Arg| match &arg.kind {
        ArgKind::Scalar(value) => json!({ "value": value }),
        ArgKind::Tensor(tensor) => json!({
            "dtype": arg.dtype.torch_name(),
            "shape": tensor.shape,
            "strides": tensor.strides,
            // A file's key is its path.
            "values": if matches!(tensor.values, Some(Values::Data(_))) { json!("file") } else { json!(tensor.values) },
            "fixed": tensor.fixed,
            "valid": (tensor.role.is_compared() && !subject.order.task.leaves_to_checker(arg)).then_some(&tensor.valid),
        }),
    };
    json!({
        "name": workload.name,
        "signature": place,
        "roundoff": workload.precision.unit_roundoff(),
        "sizes": Value::from_iter(subject.signatures[place].told_sizes().map(|name| workload.sizes[name])),
        "args": Value::from_iter(workload.args.iter().map(arg)),
    })
}

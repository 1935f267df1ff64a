//! The Python package. What depends on the task is written here, and the rest is in `templates/package/`.

use hone_core::expr::Dialect;
use hone_core::task::{ArgKind, DtypeSpec, Format, ParamKind, Role, Workload};
use hone_core::{Candidate, Expr, Files, Result, text};
use serde_json::{Value, json};

use super::signature::{Origin, Region, Signature, unfit};
use super::{Subject, identifier};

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
        own.extend(kernel.with_source(header.knobs.assigned_in(kernel.source())).files);
        let is_changed =
            |path: &&String| **path != kernel.main && order.task.baseline.files.get(*path) != kernel.files.get(*path);
        if kernel.main.contains('/') && kernel.files.keys().any(|path| is_changed(&path)) {
            return Err(unfit("it changes several files of a package, which only the patch can do"));
        }
        files.extend(own.into_iter().map(|(path, text)| (format!("{module}/kernels/{name}/{path}"), text)));
        let entry = header.entry.or(order.task.baseline.header()?.entry);
        Ok(json!({ "folder": name, "main": kernel.main, "entry": entry, "pins": (order.pins)(kernel) }))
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
    let (init, call) = init(subject)?;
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
    let told = signature.sizes.iter().filter(|(_, origin)| matches!(origin, Origin::Argument));
    json!({
        "name": workload.name,
        "speedup": subject.order.speedups.get(place),
        "roundoff": workload.precision.unit_roundoff(),
        "case": workload.scripted.as_ref().map(|scripted| &scripted.case),
        "sizes": Value::from_iter(told.map(|(name, _)| workload.sizes[name])),
        "args": Value::from_iter(workload.args.iter().map(arg)),
    })
}

fn printed(signature: &Signature, expr: &Expr) -> Result<String> {
    let meaning = |name: &str| match signature.aliases.get(name) {
        Some(other) => other.printed(Dialect::Python, &|size| Ok(identifier(size))),
        None => Ok(identifier(name)),
    };
    expr.printed(Dialect::Python, &meaning)
}

fn tuple(items: impl IntoIterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}

/// It is straight-line code, so that torch.compile can trace all of it.
fn init(subject: &Subject) -> Result<(String, String)> {
    let Subject { signature, function, order, parts, .. } = subject;
    let (first, print) = (&order.task.workloads[0], |expr: &Expr| printed(signature, expr));
    let given = || signature.params.iter().enumerate().filter(|(place, _)| signature.given[*place]);
    // A scalar that a script passes may have a size's name.
    let own = |place: usize| match &signature.params[place].name {
        name if signature.sizes.contains_key(name) => format!("{name}_given"),
        name => identifier(name),
    };
    let told = signature
        .sizes
        .iter()
        .filter(|(_, origin)| matches!(origin, Origin::Argument))
        .map(|(name, _)| identifier(name));
    let names = text::join(given().map(|(place, _)| own(place)).chain(told.clone()), ", ");
    let typed = given().map(|(place, param)| match &param.kind {
        ParamKind::Tensor(tensor) if tensor.role == Role::In => format!("Tensor {}", own(place)),
        ParamKind::Tensor(_) => format!("Tensor(a{place}!) {}", own(place)),
        ParamKind::Scalar(_) => {
            format!("{} {}", if first.args[place].dtype.is_float() { "float" } else { "SymInt" }, own(place))
        }
    });
    let returned = match (0..signature.params.len()).filter(|place| signature.is_returned(*place)).count() {
        1 => "Tensor".into(),
        count => format!("({})", vec!["Tensor"; count].join(", ")),
    };
    let schema =
        format!("({}) -> {returned}", text::join(typed.chain(told.map(|name| format!("SymInt {name}"))), ", "));

    let mut reading = String::new();
    for (place, param) in given() {
        if let ParamKind::Tensor(tensor) = &param.kind {
            reading += &format!("    if {}.dim() != {}:\n        return None\n", own(place), tensor.shape.len());
        }
    }
    for (name, origin) in &signature.sizes {
        let value = match origin {
            Origin::Extent { place, axis, factor: 1, offset: 0 } => format!("{}.shape[{axis}]", own(*place)),
            Origin::Extent { place, axis, factor, offset } => {
                format!("({}.shape[{axis}] - {offset}) // {factor}", own(*place))
            }
            Origin::Worked(expr) => print(expr)?,
            Origin::Argument => continue,
        };
        reading += &format!("    {} = {value}\n", identifier(name));
    }
    signature
        .dtypes
        .iter()
        .for_each(|(name, place)| reading += &format!("    {} = {}.dtype\n", identifier(name), own(*place)));
    let known = text::join(signature.sizes.keys().chain(signature.dtypes.keys()).map(|name| identifier(name)), ", ");

    let (mut layouts, mut agreements) = (String::new(), Vec::new());
    for (place, param) in signature.params.iter().enumerate() {
        let layout = match &param.kind {
            ParamKind::Scalar(_) if first.args[place].dtype.is_float() && signature.given[place] => "None".into(),
            ParamKind::Scalar(value) if first.args[place].dtype.is_float() => print(value)?.replace(" // ", " / "),
            ParamKind::Scalar(value) => {
                agreements.extend(
                    signature.given[place]
                        .then(|| print(value).map(|value| format!("{} == {value}", own(place))))
                        .transpose()?,
                );
                print(value)?
            }
            ParamKind::Tensor(tensor) => {
                let listed = |exprs: &Vec<Expr>| exprs.iter().map(print).collect::<Result<Vec<_>>>().map(tuple);
                let dtype = match &param.dtype {
                    DtypeSpec::Fixed(dtype) => format!("torch.{}", dtype.torch_name()),
                    DtypeSpec::Variable(name) => identifier(name),
                };
                let (shape, name) = (listed(&tensor.shape)?, own(place));
                agreements.extend(signature.given[place].then(|| {
                    format!(
                        "{name}.shape == {shape} and {name}.dtype == {dtype} and {name}.device.type == \"{}\"",
                        order.task.target
                    )
                }));
                format!("({dtype}, {shape}, {})", tensor.strides.as_ref().map_or(Ok("None".into()), listed)?)
            }
        };
        layouts += &format!("        {layout},  # {}\n", param.name);
    }
    let agreed = String::from_iter(
        agreements.iter().map(|agreement| format!("    if not ({agreement}):\n        return None\n")),
    );
    let region = |region: &Region| {
        let dtypes = signature
            .dtypes
            .keys()
            .zip(&region.dtypes)
            .map(|(name, dtype)| Ok(format!("{} == torch.{}", identifier(name), dtype.torch_name())));
        let tests = dtypes.chain(region.tests.iter().map(print)).collect::<Result<Vec<_>>>()?;
        Ok(format!(
            "    if {}:\n        return True\n",
            if tests.is_empty() { "True".into() } else { tests.join(" and ") }
        ))
    };
    let regions = signature.regions.iter().map(region).collect::<Result<String>>()?;
    let branch = |(place, part): (usize, &hone_core::dispatch::Branch<Candidate>)| match &part.test {
        Some(test) => Ok(format!("    if {}:\n        return {place}\n", print(test)?)),
        None => Ok(format!("    return {place}\n")),
    };
    let branches = parts.iter().enumerate().map(branch).collect::<Result<String>>()?;
    let dtype_sets = tuple(
        signature
            .regions
            .iter()
            .map(|region| tuple(region.dtypes.iter().map(|dtype| format!("torch.{}", dtype.torch_name())))),
    );
    let baseline = if order.task.baseline.is_python() { "_kernel.call_baseline" } else { "_kernel.baseline_op" };
    let text = format!(
        "\"\"\"`{function}`, as a torch custom op. It is for inference only: it has no backward.\"\"\"\n\nimport torch\n\n\
         from ._arithmetic import cdiv, next_pow2, round_up, sqrt  # noqa: F401\nfrom ._runtime import Kernel\n\n\
         __all__ = [\"baseline\", \"{function}\"]\n\n\n\
         def {function}({names}):\n    \"\"\"Calls the fast kernel where it has been verified, and the baseline anywhere else.\"\"\"\n    \
         _known = _read({names})\n    if _known is not None and _is_verified(*_known):\n        return _kernel.op({names})\n    \
         return baseline({names})\n\n\n\
         def baseline({names}):\n    return {baseline}({names})\n\n\n\
         def _read({names}):\n    \"\"\"The sizes and dtypes, if the arguments agree on them.\"\"\"\n{reading}{agreed}    return [{known}]\n\n\n\
         def _is_verified({known}):\n{regions}    return False\n\n\n\
         def _part({known}):\n{branches}\n\n\
         def _layouts({known}):\n    \"\"\"Each scalar's value, and each tensor's dtype, shape and strides.\"\"\"\n    return [\n{layouts}    ]\n\n\n\
         _kernel = Kernel(\"{function}\", \"{schema}\", (_read, _is_verified, _part, _layouts), {dtype_sets})\n"
    );
    Ok((text, format!("{function}({names})")))
}

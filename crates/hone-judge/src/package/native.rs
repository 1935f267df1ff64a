//! The C library: each compiled kernel in a shared object of its own, built with the flags that it was judged with, and one that
//! chooses among them.

use hone_core::expr::Dialect;
use hone_core::header::PROCESSORS;
use hone_core::task::{DtypeSpec, ParamKind};
use hone_core::{Candidate, Dtype, Expr, Files, Result, Target, text};

use super::signature::unfit;
use super::{Subject, identifier};
use crate::build::Standalone;

const SUPPORT: &str = include_str!("../../templates/package/support.h");
const BUILD: &str = include_str!("../../templates/package/build.sh");

/// None, if the best and the baseline are both Python.
pub fn files(subject: &Subject) -> Result<Files> {
    let Subject { order, module, parts, .. } = subject;
    let kernels = parts.iter().enumerate().map(|(place, part)| (format!("part_{place}"), &part.kernel));
    let kernels = kernels.chain([("baseline".into(), &order.task.baseline)]).filter(|(_, kernel)| !kernel.is_python());
    let (mut files, mut launchers, mut commands, mut libraries) =
        (Files::new(), String::new(), String::new(), String::new());
    for (name, kernel) in kernels {
        let built = Standalone::new(order.task, kernel, order.device)?;
        launchers += &launcher(subject, &name, kernel, &built)?;
        let words = text::join(built.command.iter().skip(1).map(|word| text::quoted(word)), " ");
        let compiler = built.command[0].replace('+', "x");
        commands += &format!(
            "(cd {name} && run_{compiler} {words} -Dhone_launch={module}_launch_{name} -o ../lib{module}_{name}.so)\n"
        );
        libraries += &format!(" -l{module}_{name}");
        files.extend(built.files.into_iter().map(|(path, text)| (format!("{name}/{path}"), text)));
    }
    if files.is_empty() {
        return Ok(files);
    }
    let (unit, compiler) = match order.task.target {
        Target::Cuda => ("library.cu", "nvcc -Xcompiler=-fPIC -Xlinker=-rpath,'$ORIGIN'"),
        Target::Cpu => ("library.c", "cc -fPIC -Wl,-rpath,'$ORIGIN'"),
    };
    commands += &format!("run_{compiler} -O2 -shared -I. {unit} -L.{libraries} -lm -o lib{module}.so\n");
    let made = [
        (unit.into(), format!("#include \"{module}.h\"\n#include \"support.h\"\n{launchers}{}", entries(subject)?)),
        (format!("{module}.h"), header(subject)),
        ("support.h".into(), SUPPORT.into()),
        ("hone.h".into(), hone_device::LAUNCHER_HEADER.into()),
        ("build.sh".into(), format!("{BUILD}{commands}")),
    ];
    Ok(files.into_iter().chain(made).collect())
}

/// Types and names: first the sizes and dtypes, and then, unless only those are wanted, the tensors and real scalars.
fn parameters(subject: &Subject, only_sizes: bool) -> Vec<(&'static str, String)> {
    let signature = &subject.signature;
    let sizes = signature.sizes.keys().map(|name| ("int64_t ", identifier(name)));
    let args =
        signature.params.iter().zip(&subject.order.task.workloads[0].args).filter_map(|(param, arg)| {
            match &param.kind {
                ParamKind::Tensor(tensor) if tensor.role == hone_core::task::Role::In => {
                    Some(("const void *", identifier(&param.name)))
                }
                ParamKind::Tensor(_) => Some(("void *", identifier(&param.name))),
                ParamKind::Scalar(_) => arg.dtype.is_float().then(|| ("double ", identifier(&param.name))),
            }
        });
    let rest = args.chain([("void *", "workspace".into()), ("void *", "stream".into())]).filter(|_| !only_sizes);
    sizes.chain(signature.dtypes.keys().map(|name| ("hone_dtype ", identifier(name)))).chain(rest).collect()
}

fn declared(subject: &Subject, only_sizes: bool) -> String {
    let all = text::join(parameters(subject, only_sizes).iter().map(|(kind, name)| format!("{kind}{name}")), ", ");
    if all.is_empty() { "void".into() } else { all }
}

fn passed(subject: &Subject, only_sizes: bool) -> String {
    text::join(parameters(subject, only_sizes).into_iter().map(|(_, name)| name), ", ")
}

fn dtype_name(dtype: Dtype) -> String {
    format!("HONE_{}", dtype.to_string().to_uppercase())
}

/// `kernel` brings its knobs.
fn printed(subject: &Subject, kernel: Option<&Candidate>, expr: &Expr) -> Result<String> {
    let (signature, knobs) =
        (&subject.signature, kernel.map(Candidate::header).transpose()?.unwrap_or_default().knobs.current());
    let meaning = |name: &str| {
        let scalar = signature.params.iter().find_map(|param| match &param.kind {
            ParamKind::Scalar(value) if param.name == name && value.names().iter().all(|own| own != name) => {
                Some(value)
            }
            _ => None,
        });
        match (knobs.0.get(name), signature.aliases.get(name).or(scalar)) {
            (Some(value), _) => Ok(format!("({value}L)")),
            _ if name == PROCESSORS => Ok("hone_processors()".into()),
            _ if signature.sizes.contains_key(name) => Ok(identifier(name)),
            (_, Some(other)) => other.printed(Dialect::C, &|size| Ok(identifier(size))),
            _ => Err(unfit(format!("`{name}` cannot be told from the arguments"))),
        }
    };
    expr.printed(Dialect::C, &meaning)
}

/// The functions that give one kernel's workspace, and call it.
fn launcher(subject: &Subject, name: &str, kernel: &Candidate, built: &Standalone) -> Result<String> {
    let (signature, module, print) =
        (&subject.signature, &subject.module, |expr: &Expr| printed(subject, Some(kernel), expr));
    let (mut extents, mut args) = (String::new(), String::new());
    for (place, (param, arg)) in signature.params.iter().zip(&subject.order.task.workloads[0].args).enumerate() {
        let dtype = match &param.dtype {
            DtypeSpec::Fixed(dtype) => dtype_name(*dtype),
            DtypeSpec::Variable(name) => identifier(name),
        };
        let own = identifier(&param.name);
        let rest = match &param.kind {
            ParamKind::Scalar(_) if arg.dtype.is_float() => format!("-1, 0, 0, 0, 0, {own}"),
            ParamKind::Scalar(value) => format!("-1, 0, 0, 0, {0}, (double){0}", print(value)?),
            ParamKind::Tensor(tensor) => {
                let shape = tensor.shape.iter().map(print).collect::<Result<Vec<_>>>()?;
                let dense = (1..=shape.len())
                    .map(|axis| Ok(text::join(shape[axis..].iter().map(String::as_str).chain(["1"]), " * ")));
                let strides: Vec<String> = tensor
                    .strides
                    .as_ref()
                    .map_or_else(|| dense.collect(), |given| given.iter().map(print).collect::<Result<_>>())?;
                // C has no empty array.
                let all = text::join(shape.iter().chain(&strides).map(String::as_str).chain(["0"]), ", ");
                extents += &format!("    const int64_t hone_extents_{place}[] = {{{all}}};\n");
                format!("{0}, (void *){own}, hone_extents_{place}, hone_extents_{place} + {0}, 0, 0", shape.len())
            }
        };
        args += &format!("        {{\"{}\", {dtype}, {rest}}},\n", param.name);
    }
    let named = signature.sizes.keys().chain(signature.aliases.keys()).map(|name| Ok((name.clone(), name.parse()?)));
    let sizes = built.sizes(named.collect::<Result<_>>()?);
    let listed = sizes
        .iter()
        .map(|(name, expr)| Ok(format!("        {{\"{name}\", {}}},\n", print(expr)?)))
        .collect::<Result<String>>()?;
    let (bytes, only_sizes) = (built.header.workspace.as_ref().map_or(Ok("0".into()), print)?, passed(subject, true));
    let launch = if built.takes_stream { "hone_on_the_stream" } else { "hone_beside_the_stream" };
    Ok(format!(
        "\nHONE_EXTERN int {module}_launch_{name}(const hone_call *);\n\n\
         static int64_t bytes_of_{name}({}) {{ return {bytes}; }}\n\n\
         static int call_{name}({}) {{\n{extents}    const hone_arg hone_args[] = {{\n{args}    }};\n    \
         const hone_size hone_sizes[] = {{\n{listed}        {{\"\", 0}},\n    }};\n    \
         hone_call hone_whole = {{1, {}, hone_args, {}, hone_sizes, workspace, (uint64_t)bytes_of_{name}({only_sizes}), stream}};\n    \
         return {launch}({module}_launch_{name}, &hone_whole);\n}}\n",
        declared(subject, true),
        declared(subject, false),
        signature.params.len(),
        sizes.len(),
    ))
}

/// Each exported function's declaration.
fn exported(subject: &Subject) -> [String; 5] {
    let (module, [sizes, all]) = (&subject.module, [true, false].map(|only_sizes| declared(subject, only_sizes)));
    [
        format!("int {module}_is_verified({sizes})"),
        format!("int64_t {module}_workspace_bytes({sizes})"),
        format!("int {module}({all})"),
        format!("int64_t {module}_baseline_workspace_bytes({sizes})"),
        format!("int {module}_baseline({all})"),
    ]
}

fn entries(subject: &Subject) -> Result<String> {
    let (signature, module) = (&subject.signature, &subject.module);
    let region = |region: &super::signature::Region| {
        let dtypes = signature
            .dtypes
            .keys()
            .zip(&region.dtypes)
            .map(|(name, dtype)| Ok(format!("{} == {}", identifier(name), dtype_name(*dtype))));
        let tests =
            dtypes.chain(region.tests.iter().map(|test| printed(subject, None, test))).collect::<Result<Vec<_>>>()?;
        Ok(format!("    if ({}) return 1;\n", if tests.is_empty() { "1".into() } else { tests.join(" && ") }))
    };
    let regions = signature.regions.iter().map(region).collect::<Result<String>>()?;
    let [sizes, all] = [true, false].map(|only_sizes| passed(subject, only_sizes));
    let has_baseline = !subject.order.task.baseline.is_python();
    let baseline = |verb: &str, given: &str, otherwise: &str| {
        format!("    return {};\n", if has_baseline { format!("{verb}_baseline({given})") } else { otherwise.into() })
    };
    let best = |verb: &str, given: &str| {
        let native = subject.parts.iter().enumerate().filter(|(_, part)| !part.kernel.is_python());
        let line = |(place, part): (usize, &hone_core::dispatch::Branch<Candidate>)| {
            let test = part
                .test
                .as_ref()
                .map(|test| printed(subject, None, test).map(|test| format!(" && {test}")))
                .transpose()?;
            Ok(format!(
                "    if ({module}_is_verified({sizes}){}) return {verb}_part_{place}({given});\n",
                test.unwrap_or_default()
            ))
        };
        native.map(line).collect::<Result<String>>()
    };
    let (bytes, call) = (baseline("bytes_of", &sizes, "0"), baseline("call", &all, "HONE_NOT_SERVED"));
    let bodies = [
        format!("{regions}    return 0;\n"),
        best("bytes_of", &sizes)? + &bytes,
        best("call", &all)? + &call,
        bytes,
        call,
    ];
    Ok(exported(subject)
        .iter()
        .zip(bodies)
        .map(|(declaration, body)| format!("\n{declaration} {{\n{body}}}\n"))
        .collect())
}

fn header(subject: &Subject) -> String {
    let ([verified, bytes, call, baseline_bytes, baseline], guard) = (exported(subject), subject.module.to_uppercase());
    let params = String::from_iter(
        subject.signature.params.iter().map(|param| format!(" *   {}\n", param.to_string().replace("*/", "* /"))),
    );
    format!(
        "/* Build it with build.sh, and link with -l{}. The tensors must be laid out so, and aligned to 256 bytes:\n{params} */\n\
         #ifndef {guard}_H\n#define {guard}_H\n\n#include \"hone.h\"\n\n#ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n\
         /* Returned where a call would need a kernel that is written in Python. */\n#define HONE_NOT_SERVED (-2)\n\n\
         /* Whether the fast kernel has been verified for these. Otherwise the baseline is called. */\n{verified};\n\n\
         /* Zero so many bytes once, and keep them for calls with these sizes on one stream. */\n{bytes};\n\n\
         /* Queues the work on a cudaStream_t, or on the CPU does it. Returns 0, or an error code. */\n{call};\n\n\
         {baseline_bytes};\n{baseline};\n\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
        subject.module
    )
}

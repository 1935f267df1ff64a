//! Assembles the C library. Each compiled kernel becomes a shared object of its own, built with
//! the flags that it was judged with, and one more chooses among them.

use hone_build::StandaloneKernel;
use hone_core::{Candidate, Files, Result, Target, text};

use super::c_functions::CFunctions;
use super::spec::PackageSpec;

const SUPPORT: &str = include_str!("../../templates/package/support.h");
const BUILD_PREAMBLE: &str = include_str!("../../templates/package/build.sh");

/// There are no files if the best kernel and the baseline are both Python.
pub fn files(spec: &PackageSpec) -> Result<Files> {
    let mut files = Files::new();
    let kernels = compiled_kernels(spec);
    if kernels.is_empty() {
        return Ok(files);
    }
    let module = &spec.module;
    let signatures: Vec<_> = spec
        .signatures
        .iter()
        .map(|signature| CFunctions { spec, signature })
        .collect();
    let mut source = format!("#include \"{module}.h\"\n#include \"support.h\"\n");
    let mut script = BUILD_PREAMBLE.to_owned();
    let mut libraries = String::new();
    for (name, kernel) in kernels {
        let standalone = StandaloneKernel::new(spec.task, kernel, &spec.run.device)?;
        source += &format!("\nHONE_EXTERN int {module}_launch_{name}(const hone_call *);\n");
        for functions in &signatures {
            source += &functions.launcher(&name, kernel, &standalone)?;
        }
        script += &build_command(module, &name, &standalone.command);
        libraries += &format!(" -l{module}_{name}");
        for (path, text) in standalone.files {
            files.insert(format!("{name}/{path}"), text);
        }
    }
    for functions in &signatures {
        source += &functions.definitions()?;
    }
    let (unit, compiler) = match spec.task.target {
        Target::Cuda => (
            "library.cu",
            "nvcc -Xcompiler=-fPIC -Xlinker=-rpath,'$ORIGIN'",
        ),
        Target::Cpu => ("library.c", "cc -fPIC -Wl,-rpath,'$ORIGIN'"),
    };
    script +=
        &format!("run_{compiler} -O2 -shared -I. {unit} -L.{libraries} -lm -o lib{module}.so\n");
    let header = format!(
        include_str!("../../templates/package/library.h.in"),
        module = module,
        guard = module.to_uppercase(),
        declarations = String::from_iter(signatures.iter().map(CFunctions::declarations)),
    );
    files.extend([
        (unit.into(), source),
        (format!("{module}.h"), header),
        ("support.h".into(), SUPPORT.into()),
        ("hone.h".into(), hone_device::LAUNCHER_HEADER.into()),
        ("build.sh".into(), script),
    ]);
    Ok(files)
}

/// Each with the name of its folder and its functions.
fn compiled_kernels<'a>(spec: &'a PackageSpec) -> Vec<(String, &'a Candidate)> {
    let mut kernels: Vec<_> = spec
        .kernels()
        .enumerate()
        .filter(|(_, kernel)| !kernel.is_python())
        .map(|(index, kernel)| (format!("part_{index}"), kernel))
        .collect();
    if spec.has_native_baseline() {
        kernels.push(("baseline".into(), &spec.task.baseline));
    }
    kernels
}

/// The line of `build.sh` for one kernel. The preamble defines `run_cc`, `run_cxx` and `run_nvcc`.
fn build_command(module: &str, name: &str, command: &[String]) -> String {
    let compiler = command[0].replace('+', "x");
    let arguments = text::join(command[1..].iter().map(|word| text::quoted(word)), " ");
    format!(
        "(cd {name} && run_{compiler} {arguments} -Dhone_launch={module}_launch_{name} -o \
         ../lib{module}_{name}.so)\n"
    )
}

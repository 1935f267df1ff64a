//! The C library: each compiled kernel in a shared object of its own, built with the flags that it
//! was judged with, and one that chooses among them.

use hone_build::Standalone;
use hone_core::{Files, Result, Target, text};

use super::Subject;
use super::functions::Functions;

const SUPPORT: &str = include_str!("../../templates/package/support.h");
const BUILD: &str = include_str!("../../templates/package/build.sh");

/// None, if the best and the baseline are both Python.
pub fn files(subject: &Subject) -> Result<Files> {
    let Subject {
        order,
        module,
        parts,
        ..
    } = subject;
    let all = Vec::from_iter(
        subject
            .signatures
            .iter()
            .map(|signature| Functions { subject, signature }),
    );
    let kernels = parts
        .iter()
        .enumerate()
        .map(|(place, part)| (format!("part_{place}"), &part.kernel));
    let baseline = order
        .has_native_baseline()
        .then(|| ("baseline".into(), &order.task.baseline));
    let kernels = kernels
        .filter(|(_, kernel)| !kernel.is_python())
        .chain(baseline);
    let mut files = Files::new();
    let mut source = format!("#include \"{module}.h\"\n#include \"support.h\"\n");
    let mut commands = String::new();
    let mut libraries = String::new();
    for (name, kernel) in kernels {
        let built = Standalone::new(order.task, kernel, order.device)?;
        source += &format!("\nHONE_EXTERN int {module}_launch_{name}(const hone_call *);\n");
        for functions in &all {
            source += &functions.launcher(&name, kernel, &built)?;
        }
        let words = text::join(
            built.command.iter().skip(1).map(|word| text::quoted(word)),
            " ",
        );
        let compiler = built.command[0].replace('+', "x");
        commands += &format!(
            "(cd {name} && run_{compiler} {words} -Dhone_launch={module}_launch_{name} -o \
             ../lib{module}_{name}.so)\n"
        );
        libraries += &format!(" -l{module}_{name}");
        files.extend(
            built
                .files
                .into_iter()
                .map(|(path, text)| (format!("{name}/{path}"), text)),
        );
    }
    if files.is_empty() {
        return Ok(files);
    }
    let (unit, compiler) = match order.task.target {
        Target::Cuda => (
            "library.cu",
            "nvcc -Xcompiler=-fPIC -Xlinker=-rpath,'$ORIGIN'",
        ),
        Target::Cpu => ("library.c", "cc -fPIC -Wl,-rpath,'$ORIGIN'"),
    };
    commands +=
        &format!("run_{compiler} -O2 -shared -I. {unit} -L.{libraries} -lm -o lib{module}.so\n");
    for functions in &all {
        source += &functions.definitions()?;
    }
    let header = format!(
        include_str!("../../templates/package/library.h.in"),
        module = module,
        guard = module.to_uppercase(),
        declarations = String::from_iter(all.iter().map(Functions::declarations)),
    );
    let made = [
        (unit.into(), source),
        (format!("{module}.h"), header),
        ("support.h".into(), SUPPORT.into()),
        ("hone.h".into(), hone_device::LAUNCHER_HEADER.into()),
        ("build.sh".into(), format!("{BUILD}{commands}")),
    ];
    Ok(files.into_iter().chain(made).collect())
}

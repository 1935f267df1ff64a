//! Patches Python. A verdict covers only some calls, so a kernel never replaces the user's function
//! or module. It goes into a file of its own, and a decorator sends it the calls that were verified.

mod calls;
mod checks;
mod entry;
mod guard_module;
mod kernel_files;
mod module_state;
mod registrations;
mod script;
mod user_file;

use hone_core::comparison::{Comparison, Method};
use hone_core::{Candidate, Error, Result};
use hone_syntax::python::Module;
use hone_tasks::init::torch_layer;

use self::entry::PythonEntry;
pub use self::script::without_the_scripts_work;
use super::file_path;
use super::inputs::{Change, PatchInputs};

/// About what the guard costs the host in each call.
const GUARD_SECONDS: f64 = 10e-6;
/// A guard that adds less than this share of the kernel's time is not worth a caveat.
const MIN_GUARD_SHARE: f64 = 0.05;

pub fn change(inputs: &PatchInputs) -> Result<Change> {
    let main = inputs.main();
    let old_name = inputs.task.baseline.header()?.entry;
    let old_name = old_name.ok_or_else(|| Error::input("the baseline names no entry"))?;
    if torch_layer::is_stood_for_by(&inputs.task.baseline, &old_name) {
        let message = format!("`{old_name}` is torch's own class, which is never patched");
        return Err(Error::input(message)
            .hint("`hone export` of the folder that holds the task gives a package with `apply`"));
    }
    let new_name = inputs.winner.kernel.header()?.entry;
    let new_name = new_name.as_ref().unwrap_or(&old_name);
    let old_module = parse(main, &inputs.original[main])?;
    let new_module = parse(main, &inputs.optimized[main])?;
    let old = PythonEntry::find(&old_module, &old_name, &old_module)?;
    let new = PythonEntry::find(&new_module, new_name, &old_module)?;
    checks::check_call(inputs.task, &old, &new)?;
    if old.is_class() {
        module_state::check(&old.needed, &new.needed)?;
    }
    checks::check_precision_switches(inputs)?;
    checks::check_global_effects(&old_module, &new.needed)?;

    let kernel_module = kernel_files::module_name(inputs, main);
    let guard_module = format!("{kernel_module}_guard");
    let mut files = inputs.original.clone();
    files.extend(kernel_files::new_files(inputs, &new)?);
    files.insert(
        format!("{}{guard_module}.py", file_path::folder(main)),
        guard_module::text(inputs, &old, &new, &kernel_module)?,
    );
    files.insert(
        main.to_owned(),
        user_file::with_guard(main, &old, &guard_module),
    );
    let gradients = if inputs.task.has_backward() {
        "no gradient, or just those that were judged"
    } else {
        "no gradient"
    };
    let reach = format!(
        "`{old_name}` keeps its code. A guard sends it to the kernel in `{kernel_module}.py` \
         only on the shapes, dtypes, strides, scalars and settings of the workloads above, in \
         eager calls that need {gradients}. The guard's own time, about {:.0} µs of the host's \
         for each call, is not in these figures.",
        GUARD_SECONDS * 1e6
    );
    Ok(Change {
        files,
        reach,
        caveats: Vec::new(),
    })
}

/// Refuses a module that changes its own attributes, which no kernel would do to the user's.
pub fn check_stateless(baseline: &Candidate, entry: &str) -> Result<()> {
    let module = parse(&baseline.main, &baseline.files[&baseline.main])?;
    let entry = PythonEntry::find(&module, entry, &module)?;
    module_state::check(&entry.needed, &[])
}

/// What the guard may leave of the gain in `race`, where calls were timed eagerly. A graph's replay
/// does not run the guard.
pub fn guard_caveat(race: &Comparison) -> Option<String> {
    let mut baseline = 0.0;
    let mut kernel = 0.0;
    let mut guard = 0.0;
    for result in &race.workloads {
        let weight = result.race.weight;
        baseline += weight * result.best_seconds;
        kernel += weight * result.candidate_seconds;
        if result.race.method == Method::Eager {
            guard += weight * GUARD_SECONDS;
        }
    }
    if guard < MIN_GUARD_SHARE * kernel {
        return None;
    }
    let speedup = baseline / (kernel + guard);
    let mut caveat = format!(
        "The calls are eager, so the guard's time counts wherever the host is the limit. It may \
         leave as little as {speedup:.2}x over the baseline."
    );
    if speedup <= 1.0 {
        caveat += " **So the patch may make your program slower.** Time it before you merge it.";
    }
    Some(caveat)
}

/// Every check rests on the file's statements, so a file that does not parse is not patched.
fn parse<'a>(path: &str, source: &'a str) -> Result<Module<'a>> {
    let module = Module::parse(source);
    if module.has_syntax_error {
        return Err(Error::input(format!(
            "`{path}` has Python syntax that `hone` cannot read"
        )));
    }
    Ok(module)
}

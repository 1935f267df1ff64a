//! What `benchmark.py` needs to time a kernel as its run did: the judge's own neighbour and layout,
//! the best rivals' code, and the ledger's figures.

use hone_core::comparison::Method;
use hone_core::task::Rival;
use hone_core::{Files, Target};
use hone_device::Neighbour;
use hone_device::layout::Layout;
use serde_json::{Value, json};

use crate::run::FinishedRun;
use crate::runtime::templates;

/// The folder beside `benchmark.py` that holds the rest of it.
pub const FOLDER: &str = "benchmarking";

const MODULES: [(&str, &str); 5] = templates!(
    "package/benchmarking": "__init__.py", "blocks.py", "neighbour.py", "sides.py", "slots.py"
);

/// By their paths within [`FOLDER`].
pub fn files() -> Files {
    let mut files = Files::from(MODULES.map(|(path, source)| (path.into(), source.into())));
    files.insert("driver.py".into(), hone_python::DRIVER_MODULE.into());
    files.insert("neighbour.cu".into(), Neighbour::standalone_source());
    files
}

/// The rivals that are the best on some workload.
pub fn best_rivals<'a>(run: &'a FinishedRun) -> impl Iterator<Item = &'a Rival> {
    let is_best = |rival: &&Rival| {
        let mut indices = 0..run.task.workloads.len();
        indices.any(|index| best_rival(run, index) == Some(&rival.name))
    };
    run.task.rivals.iter().filter(is_best)
}

/// It is `None` where no rival beat the baseline.
fn best_rival<'a>(run: &'a FinishedRun, index: usize) -> Option<&'a String> {
    let name = &run.findings.over_rival?.workloads.get(index)?.rival;
    let is_rival = run.task.rivals.iter().any(|rival| rival.name == *name);
    is_rival.then_some(name)
}

/// Adds the benchmark's fields to the sample of the workload at `index`.
pub fn describe(run: &FinishedRun, index: usize, sample: &mut Value) {
    let workload = &run.task.workloads[index];
    let layout = Layout::native(workload);
    let args = workload.args.iter().enumerate();
    let offsets = args.map(|(index, arg)| arg.tensor().map(|_| layout.offset(index)));
    sample["slot"] = json!({ "bytes": layout.bytes(), "offsets": Vec::from_iter(offsets) });
    sample["precision"] = json!(workload.precision.to_string());
    sample["ledger"] = ledger_figures(run, index);
    if run.task.target == Target::Cuda {
        let activations = run.task.activations(workload).into_iter();
        let activations = Vec::from_iter(activations.map(|index| layout.bytes_of(index)));
        sample["neighbour"] = json!(Neighbour::standalone(&activations, &run.device));
    }
}

fn ledger_figures(run: &FinishedRun, index: usize) -> Value {
    let result = run.race.workloads.get(index);
    let is_eager = result.is_none_or(|result| result.race.method == Method::Eager);
    let timing = match (is_eager, run.in_context) {
        (true, _) => "eager",
        (false, true) => "in-context",
        (false, false) => "back-to-back",
    };
    let rival = best_rival(run, index);
    let over_rival = run.findings.over_rival.filter(|_| rival.is_some());
    let over_rival = over_rival.and_then(|all| all.workloads.get(index));
    json!({
        "timing": timing,
        "seconds": result.map(|result| result.candidate_seconds),
        "baseline_seconds": result.map(|result| result.best_seconds),
        "speedup": result.map(|result| result.ratio.speedup),
        "rival": rival,
        "rival_seconds": over_rival.map(|result| result.rival_seconds),
        "over_rival": over_rival.map(|result| result.ratio.speedup),
    })
}

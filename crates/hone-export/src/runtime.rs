//! The Python that both packages and solutions carry, and the data that it reads.

use hone_core::Files;
use hone_core::task::Workload;
use serde_json::{Map, Value, json};

/// Embeds files from one folder of `templates/`, each with its name.
macro_rules! templates {
    ($folder:literal: $($name:literal),+ $(,)?) => {
        [$((
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/templates/", $folder, "/", $name)),
        )),+]
    };
}
pub(crate) use templates;

const COMMON: [(&str, &str); 6] = templates!(
    "package": "_arithmetic.py", "_memory.py", "_pickles.py", "_plans.py", "_rules.py",
    "_weighted.py"
);

/// The common files, with the modules of the Python host that they import under `_shared/`.
pub fn common_files() -> Files {
    let own = COMMON.map(|(path, source)| (path.to_owned(), source.to_owned()));
    let shared = hone_python::shared_modules()
        .map(|(name, source)| (format!("_shared/{name}"), source.to_owned()));
    own.into_iter().chain(shared).collect()
}

/// How a script's flat arguments are nested into a call. A task with `[args]` has no plan.
pub fn plan_of(workload: &Workload) -> Option<&Value> {
    workload.scripted.as_ref()?.plan.as_ref()
}

/// Whether some of the workload's arguments are views of the same memory.
pub fn shares_memory(workload: &Workload) -> bool {
    workload
        .scripted
        .as_ref()
        .is_some_and(|scripted| scripted.shares_memory())
}

/// The shape of each of a module's weights, by the reference's name for it.
pub fn weight_shapes(workload: &Workload) -> Map<String, Value> {
    let shape_at = |index: &Value| {
        let index = usize::try_from(index.as_u64()?).ok()?;
        Some(&workload.args.get(index)?.tensor()?.shape)
    };
    let weights = plan_of(workload).and_then(|plan| plan["state"].as_object());
    weights
        .into_iter()
        .flatten()
        .map(|(name, index)| (name.clone(), json!(shape_at(index))))
        .collect()
}

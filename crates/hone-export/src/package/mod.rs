//! A kernel as a package that needs no `hone`: a torch custom op, the C library that it calls,
//! tests and a benchmark.

mod benchmark;
mod c_functions;
mod c_library;
mod contract;
mod entry;
mod from_scratch;
pub(crate) mod imports;
mod python;
mod samples;
mod spec;
mod training;

use std::collections::BTreeSet;

use hone_core::{Files, Result, text};
use serde_json::json;

use self::python::PythonPackage;
pub use self::python::project_files;
use self::spec::PackageSpec;
use crate::folder::ExportFolder;
use crate::markdown;
use crate::run::FinishedRun;
use crate::signature::CallSignature;

const USAGE: &str = include_str!("../../templates/package/usage.md");

/// A task that cannot be a custom op gets no package, and the rest of its export is still written.
pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    match Package::of(run, None) {
        Ok(package) => {
            folder.files.extend(package.files);
            folder.readme_sections.push(package.usage);
            folder.module = Some(package.module);
        }
        Err(why) => {
            folder
                .readme_sections
                .push(format!("There is no package, since {}.", why.message));
            folder.no_package = Some(why.message);
        }
    }
    Ok(())
}

/// The Python module alone, to go inside another package, and the packages that it imports.
pub fn nested(run: &FinishedRun, module: &str) -> Result<(Files, BTreeSet<String>)> {
    let package = Package::of(run, Some(module))?;
    let prefix = format!("{module}/");
    let files = package
        .files
        .into_iter()
        .filter_map(|(path, text)| Some((path.strip_prefix(&prefix)?.to_owned(), text)));
    Ok((files.collect(), package.required))
}

struct Package {
    module: String,
    files: Files,
    required: BTreeSet<String>,
    /// Its section of the README.
    usage: String,
}

impl Package {
    /// With no `module`, it is named after the task.
    fn of(run: &FinishedRun, module: Option<&str>) -> Result<Self> {
        let task = run.task.without_gradient_arguments();
        training::require_registrable(&task)?;
        let mut spec = PackageSpec::of(run, &task)?;
        if let Some(module) = module {
            spec.module = module.to_owned();
        }
        let library = c_library::files(&spec)?;
        let PythonPackage {
            mut files,
            required,
        } = python::package(&spec)?;
        let variables = json!({
            "module": spec.module,
            "function": spec.function,
            "call": entry::example_call(&spec),
            "params": Vec::from_iter(task.params.iter().map(ToString::to_string)),
            "trained": training::trained_names(&task),
            "verified": verified_calls(&spec.signatures),
            "required": required,
            "from_scratch": run.is_from_scratch(),
            "has_library": !library.is_empty(),
            "architecture": run.device.architecture,
        });
        let usage = markdown::render(USAGE, &variables)?.trim().to_owned();
        for (path, source) in library {
            files.insert(format!("{}/native/{path}", spec.module), source);
        }
        Ok(Self {
            module: spec.module,
            files,
            required,
            usage,
        })
    }
}

/// A line for people for each verified region. With several signatures, a line starts with the
/// parameters, since only they tell the signatures apart.
fn verified_calls(signatures: &[CallSignature]) -> Vec<String> {
    let mut lines = Vec::new();
    for signature in signatures {
        let params = text::join(signature.given_params().map(|(_, param)| param), "; ");
        for region in &signature.regions {
            let condition = signature.describe(region);
            match (signatures.len(), condition.is_empty()) {
                (1, true) => {}
                (1, false) => lines.push(condition),
                (_, true) => lines.push(params.clone()),
                (_, false) => lines.push(format!("{params}; where {condition}")),
            }
        }
    }
    lines
}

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

use hone_core::{Files, Result, text};
use serde_json::json;

use self::python::PythonPackage;
use self::spec::PackageSpec;
use crate::folder::ExportFolder;
use crate::markdown;
use crate::run::FinishedRun;
use crate::signature::CallSignature;

const USAGE: &str = include_str!("../../templates/package/usage.md");

/// A task that cannot be a custom op gets no package, and the rest of its export is still written.
pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    match Package::of(run) {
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

struct Package {
    module: String,
    files: Files,
    /// Its section of the README.
    usage: String,
}

impl Package {
    fn of(run: &FinishedRun) -> Result<Self> {
        let spec = PackageSpec::of(run)?;
        let library = c_library::files(&spec)?;
        let PythonPackage {
            mut files,
            required,
        } = python::package(&spec)?;
        let variables = json!({
            "module": spec.module,
            "function": spec.function,
            "call": entry::example_call(&spec),
            "params": Vec::from_iter(run.task.params.iter().map(ToString::to_string)),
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

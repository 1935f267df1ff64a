//! Assembles the Python package: the runtime from `templates/package/`, and the kernels' sources.

use std::collections::BTreeSet;

use hone_core::task::Script;
use hone_core::{Candidate, Files, Result};
use serde_json::{Value, json};

use super::contract::{self, KernelSpec};
use super::imports::Imports;
use super::spec::PackageSpec;
use super::{benchmark, entry, from_scratch, samples};
use crate::runtime::{self, templates};

const RUNTIME: [(&str, &str); 10] = templates!(
    "package": "_launch.py", "_library.py", "_python.py", "_registrations.py", "_runtime.py",
    "_settings.py", "_signature.py", "_sources.py", "_training.py", "_variant.py"
);
/// These compare the kernel with the baseline.
const SCRIPTS: [(&str, &str); 3] =
    templates!("package": "samples.py", "test_kernel.py", "benchmark.py");
const TRAINING_SCRIPTS: [(&str, &str); 1] = templates!("package": "test_gradients.py");
const SETUP: &str = include_str!("../../templates/package/setup_script.py");

pub struct PythonPackage {
    pub files: Files,
    /// The Python packages that it imports and does not hold.
    pub required: BTreeSet<String>,
}

pub fn package(spec: &PackageSpec) -> Result<PythonPackage> {
    let module = &spec.module;
    let is_from_scratch = spec.run.is_from_scratch();
    let mut sources = KernelSources::new(spec);
    let mut kernels = Vec::new();
    for (index, kernel) in spec.kernels().enumerate() {
        kernels.push(sources.add(&format!("part_{index}"), kernel)?);
    }
    let baseline = if is_from_scratch {
        from_scratch::baseline_substitute(spec)?
    } else {
        Some(&spec.task.baseline)
    };
    let baseline = match baseline {
        Some(kernel) => sources.add("baseline", kernel)?,
        None => None,
    };
    let KernelSources {
        task_files,
        files: mut in_module,
        mut imports,
        ..
    } = sources;
    if is_from_scratch {
        from_scratch::remove_baseline_imports(&mut imports, spec);
    }

    for (path, on_disk) in imports.files {
        // The file on disk may have changed since it was judged, as when the run's patch is applied.
        let source = spec
            .task
            .baseline
            .files
            .get(&path)
            .cloned()
            .unwrap_or(on_disk);
        in_module.insert(format!("imported/{path}"), source);
    }
    in_module.extend(runtime::common_files());
    in_module.extend(RUNTIME.map(|(path, source)| (path.into(), source.into())));
    in_module.insert("__init__.py".into(), entry::source(spec)?);
    in_module.insert(
        "contract.json".into(),
        contract::json(spec, &kernels, baseline.as_ref()),
    );

    let mut files = project_files(module, &[module, &format!("{module}._shared")]);
    let mut rivals = json!({});
    files.extend(
        in_module
            .into_iter()
            .map(|(path, text)| (format!("{module}/{path}"), text)),
    );
    if !is_from_scratch {
        rivals = add_benchmarks_folder(spec, &mut files)?;
        files.extend(SCRIPTS.map(|(path, source)| (path.into(), source.into())));
        if spec.task.has_backward() {
            files.extend(TRAINING_SCRIPTS.map(|(path, source)| (path.into(), source.into())));
        }
        files.extend(
            task_files
                .into_iter()
                .map(|(path, text)| (format!("task/{path}"), text)),
        );
    }
    files.insert("samples.json".into(), samples::json(spec, &rivals)?);
    Ok(PythonPackage {
        files,
        required: imports.required,
    })
}

/// Returns how to import each rival in it. What the rivals import is not required of the user.
fn add_benchmarks_folder(spec: &PackageSpec, files: &mut Files) -> Result<Value> {
    let mut sources = KernelSources::new(spec);
    let mut rivals = json!({});
    for (index, rival) in benchmark::best_rivals(spec.run).enumerate() {
        rivals[&rival.name] = json!(sources.add(&format!("rival_{index}"), &rival.kernel)?);
    }
    for (path, source) in benchmark::files().into_iter().chain(sources.files) {
        files.insert(format!("{}/{path}", benchmark::FOLDER), source);
    }
    Ok(rivals)
}

/// What pip needs to build and install the module. Folders that are not among `packages` are
/// installed as their data.
pub fn project_files(module: &str, packages: &[&str]) -> Files {
    let project = format!(
        include_str!("../../templates/package/pyproject.toml.in"),
        name = module.replace('_', "-"),
        packages = json!(packages),
    );
    Files::from([
        ("setup.py".into(), SETUP.into()),
        ("pyproject.toml".into(), project),
        (
            "MANIFEST.in".into(),
            format!("graft {module}\nglobal-exclude *.so *.pyc\n"),
        ),
    ])
}

/// Collects the files of the Python kernels, and what they import.
struct KernelSources<'a> {
    spec: &'a PackageSpec<'a>,
    /// The files of the task's script that may be shipped.
    task_files: Files,
    /// By their paths within the module.
    files: Files,
    imports: Imports,
}

impl<'a> KernelSources<'a> {
    fn new(spec: &'a PackageSpec) -> Self {
        let task = spec.task;
        let mut task_files = match &task.script {
            Some(script) => script.provider.code.files.clone(),
            None => Files::new(),
        };
        if spec.run.is_from_scratch() {
            from_scratch::remove_baseline(&mut task_files, task);
        }
        let imports = Imports::of(&task_files, &task.include);
        Self {
            spec,
            task_files,
            files: Files::new(),
            imports,
        }
    }

    /// Puts a Python kernel under `kernels/{folder}`. A compiled one is in the C library instead.
    fn add(&mut self, folder: &str, kernel: &Candidate) -> Result<Option<KernelSpec>> {
        if !kernel.is_python() {
            return Ok(None);
        }
        let task = self.spec.task;
        let mut files = task
            .script
            .as_ref()
            .map(Script::importable_files)
            .unwrap_or_default();
        files.retain(|path, _| self.task_files.contains_key(path));
        files.extend(kernel.with_knobs_assigned()?.files);
        let imports = Imports::of(&files, &task.include);
        self.imports.files.extend(imports.files);
        self.imports.required.extend(imports.required);
        for (path, source) in files {
            self.files
                .insert(format!("kernels/{folder}/{path}"), source);
        }
        Ok(Some(KernelSpec {
            folder: folder.to_owned(),
            main: kernel.main.clone(),
            entry: kernel.header()?.entry.or(task.baseline.header()?.entry),
            pins: self.spec.run.pins(kernel)?,
            edited_packages: edited_packages(self.spec),
        }))
    }
}

/// The packages in which a kernel has changed or added a file besides its main one.
fn edited_packages(spec: &PackageSpec) -> BTreeSet<String> {
    let mut packages = BTreeSet::new();
    for kernel in spec.kernels() {
        for (path, text) in &kernel.files {
            // A file with a `hone:` line may have knobs, which only the exported copy assigns.
            let is_edited =
                spec.task.baseline.files.get(path) != Some(text) || text.contains("hone:");
            if is_edited
                && *path != kernel.main
                && let Some((package, _)) = path.split_once('/')
            {
                packages.insert(package.to_owned());
            }
        }
    }
    packages
}

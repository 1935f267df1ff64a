//! The kernels of a program's regions as one package, whose `apply` swaps them in.

use std::collections::BTreeSet;
use std::path::Path;

use hone_core::{Candidate, Error, Files, Result, text};
use hone_ledger::{Home, Ledger, provenance};
use hone_tasks::init::torch_layer;
use serde::Serialize;
use serde_json::json;

use crate::folder::ExportFolder;
use crate::report::notice;
use crate::run::{Findings, FinishedRun};
use crate::runtime::{plan_of, templates};
use crate::{markdown, names, package, patch};

const RUNTIME: [(&str, &str); 5] = templates!(
    "program": "__init__.py", "_applied.py", "_region.py", "_source.py", "_watching.py"
);
/// These go into each region's own package, whose runtime they use.
const STAND_IN: [(&str, &str); 3] =
    templates!("package": "_forms.py", "_matching.py", "_stand_in.py");
const README: &str = include_str!("../templates/program/README.md");

/// An entry of `regions.json`.
#[derive(Clone, Serialize)]
pub struct ExportedRegion {
    pub name: String,
    pub run: String,
    pub share: Option<f64>,
    pub speedup: f64,
    pub over_rival: Option<f64>,
    pub device: String,
    /// The GPU's compute capability.
    capability: Option<(u32, u32)>,
    /// The region's own package, inside the program's.
    module: String,
    /// The class or function, and the file that defines it, by its path from where it is imported.
    entry: String,
    file: String,
    /// Whether it stands for the class of that name in `torch.nn`, which is then what is swapped.
    is_torch_layer: bool,
    /// The rest of the Python that the baseline is made of.
    other_files: Vec<String>,
}

#[derive(Serialize)]
pub struct LeftOut {
    pub name: String,
    pub reason: String,
}

pub struct ProgramPackage {
    pub module: String,
    pub regions: Vec<ExportedRegion>,
    pub left_out: Vec<LeftOut>,
    required: BTreeSet<String>,
    folder: ExportFolder,
}

impl ProgramPackage {
    /// It is imported by the name of the `folder` that it will be written to.
    pub fn new(home: &Home, folder: &Path) -> Result<Self> {
        Ok(Self {
            module: import_name(&std::path::absolute(folder)?)?,
            regions: Vec::new(),
            left_out: Vec::new(),
            required: BTreeSet::new(),
            folder: ExportFolder::new(vec![home.path().to_owned()]),
        })
    }

    /// Adds a run's result as the region `name`. An error says why it cannot be swapped in.
    pub fn add(
        &mut self,
        name: &str,
        share: Option<f64>,
        home: &Home,
        ledger: &Ledger,
        findings: Findings,
    ) -> Result<()> {
        let run = FinishedRun::read(home, ledger, findings)?;
        let entry = swappable_entry(&run)?;
        let module = self.unused_module(name);
        let (mut files, required) = package::nested(&run, &module)?;
        let baseline = &run.task.baseline;
        cut_down_scripts(&mut files, baseline, &entry);
        // The program's own files are compared with these.
        for (path, source) in &baseline.files {
            files.insert(format!("verified/{path}"), source.clone());
        }
        let credits = notice::of(&provenance::lineage(ledger)?) + "\n";

        let stand_in = STAND_IN.map(|(path, source)| (path.to_owned(), source.to_owned()));
        for (path, source) in files.into_iter().chain(stand_in) {
            let path = format!("{}/{module}/{path}", self.module);
            self.folder.add_code(path, source);
        }
        self.folder
            .add_report(format!("notices/{module}.md"), &credits);
        self.required.extend(required);
        let is_other = |path: &&String| **path != baseline.main && path.ends_with(".py");
        self.regions.push(ExportedRegion {
            name: name.to_owned(),
            run: run.record.run.clone(),
            share,
            speedup: run.race.ratio.speedup,
            over_rival: findings.over_rival.map(|over| over.ratio.speedup),
            device: run.device.name.clone(),
            capability: names::capability(&run.device),
            module,
            is_torch_layer: torch_layer::is_stood_for_by(baseline, &entry),
            entry,
            file: baseline.main.clone(),
            other_files: baseline.files.keys().filter(is_other).cloned().collect(),
        });
        Ok(())
    }

    /// It names the region's custom ops and C library too, which no other package's may share.
    fn unused_module(&self, region: &str) -> String {
        let name = names::function_name(region);
        let mut module = format!("{}_{}", self.module, name.trim_end_matches('_'));
        if self.regions.iter().any(|known| known.module == module) {
            module += &format!("_{}", self.regions.len() + 1);
        }
        module
    }

    pub fn files(&self) -> Result<Files> {
        let module = &self.module;
        let mut files = self.folder.files.clone();
        files.extend(RUNTIME.map(|(path, source)| (format!("{module}/{path}"), source.into())));
        files.insert(
            format!("{module}/regions.json"),
            format!("{:#}\n", json!(self.regions)),
        );
        files.extend(package::project_files(module, &[module]));
        files.insert("README.md".into(), self.readme()?);
        Ok(files)
    }

    fn readme(&self) -> Result<String> {
        let rows = self
            .regions
            .iter()
            .map(|region| region.row().map(|cell| markdown::cell(&cell)));
        let left_out = self
            .left_out
            .iter()
            .map(|region| markdown::cell(&region.name));
        let variables = json!({
            "module": self.module,
            "regions": Vec::from_iter(rows),
            "left_out": Vec::from_iter(left_out),
            "required": self.required,
        });
        markdown::render(README, &variables)
    }
}

impl ExportedRegion {
    /// Its name, share, speed-ups, device and run, for people.
    pub fn row(&self) -> [String; 6] {
        let times = |speedup: f64| format!("{speedup:.2}x");
        [
            self.name.clone(),
            self.share
                .map_or("-".into(), |share| format!("{:.1}%", 100.0 * share)),
            times(self.speedup),
            self.over_rival.map_or("-".into(), times),
            self.device.clone(),
            self.run.clone(),
        ]
    }
}

/// A file inside a package stays whole, since the rest of that package may import from it.
fn cut_down_scripts(files: &mut Files, baseline: &Candidate, entry: &str) {
    let original = &baseline.files[&baseline.main];
    for (path, source) in files {
        if let ["kernels", _, file] = Vec::from_iter(path.split('/'))[..]
            && file == baseline.main
            && let Some(cut) = patch::without_the_scripts_work(source, original, entry)
        {
            *source = cut;
        }
    }
}

fn import_name(folder: &Path) -> Result<String> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let module = name.replace('-', "_");
    if !text::is_identifier(&module) || names::identifier(&module) != module {
        let message = format!("Python cannot import a package named `{name}`");
        return Err(Error::input(message).hint("name the folder as a module, as in `-o fast`"));
    }
    Ok(module)
}

/// The name of the user's class or function, if calls of it can be sent to the kernel.
fn swappable_entry(run: &FinishedRun) -> Result<String> {
    let task = &run.task;
    if run.is_from_scratch() {
        return Err(Error::input(
            "its run was from scratch, so a package could not tell if your code has changed",
        ));
    }
    let is_called = task.workloads.iter().all(|it| plan_of(it).is_some());
    if !task.is_in_our_format() || !task.baseline.is_python() || !is_called {
        return Err(Error::input(
            "its task does not show how a program calls it, as a recorded one does",
        ));
    }
    let entry = task.baseline.header()?.entry;
    let entry = entry.ok_or_else(|| Error::input("the baseline names no entry"))?;
    patch::check_stateless(&task.baseline, &entry)?;
    Ok(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_after_its_folder_if_python_can_import_that() {
        let name = |folder: &str| import_name(Path::new(folder)).ok();
        assert_eq!(name("/a/fast-llama/"), Some("fast_llama".into()));
        for folder in ["/a/2fast", "/a/v1.0", "/a/class", "/a/torch", "/"] {
            assert_eq!(name(folder), None, "{folder}");
        }
    }
}

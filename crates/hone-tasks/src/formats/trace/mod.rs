//! FlashInfer Trace, and SOL-ExecBench, which grew out of it. Both have a definition in JSON and
//! workloads in JSON lines, and differ in where the workloads are.

mod definition;
mod json;
mod solution;

use std::path::{Path, PathBuf};

use hone_core::{Candidate, Result, Task};
use serde_json::json;

use self::definition::Definition;
use super::format::TaskFormat;
use crate::folder::{SourceFile, entries_of};
use crate::target::TargetChoice;

const SOL_WORKLOADS_FILE: &str = "workload.jsonl";
const MOE_MATCHED_RATIO: f64 = 0.95;

/// A definition with its workloads beside it.
pub struct SolExecBench;

impl TaskFormat for SolExecBench {
    fn id(&self) -> &'static str {
        "sol_execbench"
    }

    fn title(&self) -> &'static str {
        "SOL-ExecBench"
    }

    fn recognizes(&self, file: &SourceFile) -> Result<bool> {
        Ok(file.extension() == "json" && file.folder.has_file(SOL_WORKLOADS_FILE))
    }

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task> {
        let definition = Definition::read(file)?;
        let listed = file.folder.locate(SOL_WORKLOADS_FILE);
        let workloads = definition.workloads(file, Some(&listed), file.folder.root())?;
        let settings = definition.settings();
        Ok(definition.into_task(self.id(), settings, workloads, target.resolve()))
    }

    fn file_in_folder(&self) -> Option<&'static str> {
        Some("definition.json")
    }
}

/// A definition in a data set's `definitions/` folder, or one without workloads.
pub struct FlashInfer;

impl TaskFormat for FlashInfer {
    fn id(&self) -> &'static str {
        "flashinfer"
    }

    fn title(&self) -> &'static str {
        "FlashInfer Trace"
    }

    fn recognizes(&self, file: &SourceFile) -> Result<bool> {
        Ok(file.extension() == "json")
    }

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task> {
        let definition = Definition::read(file)?;
        let name = &definition.name;
        let folder = file.folder.root();
        let data_set = folder
            .ancestors()
            .find(|folder| folder.ends_with("definitions"))
            .and_then(Path::parent);
        let listed =
            data_set.and_then(|root| find_file(&root.join("workloads"), &format!("{name}.jsonl")));
        let workloads =
            definition.workloads(file, listed.as_deref(), data_set.unwrap_or(folder))?;

        // flashinfer-bench chooses its evaluator, and that one's settings, in the same way.
        let mut settings = definition.settings();
        let op_type = definition.op_type.as_deref();
        if op_type == Some("sampling") || name.starts_with("dsa_topk_indexer") {
            settings["has_own_evaluator"] = json!(true);
        } else if op_type == Some("moe") || name.contains("moe_fp8_block_scale") {
            settings["required_matched_ratio"] = json!(MOE_MATCHED_RATIO);
        }
        Ok(definition.into_task(self.id(), settings, workloads, target.resolve()))
    }

    fn is_task_file(&self, file: &SourceFile) -> bool {
        let keys = ["\"axes\"", "\"outputs\"", "\"reference\""];
        let is_definition = |text: String| keys.iter().all(|key| text.contains(key));
        file.extension() == "json" && file.text().is_ok_and(is_definition)
    }

    /// SOL-ExecBench's solutions are read here too.
    fn read_solution(&self, file: &SourceFile) -> Result<Option<Candidate>> {
        if file.extension() != "json" {
            return Ok(None);
        }
        solution::read(file).map(Some)
    }
}

/// Searches `folder` and all below it.
fn find_file(folder: &Path, name: &str) -> Option<PathBuf> {
    entries_of(folder).find_map(|entry| {
        if entry.file_type().ok()?.is_dir() {
            return find_file(&entry.path(), name);
        }
        (entry.file_name() == name).then(|| entry.path())
    })
}

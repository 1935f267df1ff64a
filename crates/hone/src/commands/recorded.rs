//! Writing a recording as a task that has passed its audit, for `hone init` and `hone scan`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::{Error, Result, Target, Task, text};
use hone_judge::job::Terms;
use hone_remote::{Judge, Venue};
use hone_tasks::init::{self, Recording, Symbol};

use crate::options::Globals;
use crate::output;

pub struct RecordedTask<'a> {
    pub name: &'a str,
    pub folder: &'a Path,
    pub kernel: &'a Symbol,
    pub reference: Option<&'a Symbol>,
    /// Each `--rule`, as its key and its values.
    pub rules: &'a [(String, Vec<String>)],
}

impl RecordedTask<'_> {
    /// Returns the text of `task.toml`. Other masks, ranges, and a backward pass that nobody asked
    /// for, are taken out of `recording` if the task opens only without them.
    pub async fn write(&self, recording: &mut Recording, globals: &Globals) -> Result<String> {
        if globals.backward {
            recording.backward.get_or_insert(true.into());
        }
        let kernel = if recording.is_torch_layer {
            &init::torch_layer::write(self.folder, &self.kernel.name)?
        } else {
            self.kernel
        };
        let ranges = recording.ranges.clone();
        let mut without_masks: Option<String> = None;
        let mut without_ranges: Option<String> = None;
        let mut without_backward: Option<String> = None;
        loop {
            let mut toml = init::preamble(self.folder, self.name, kernel, self.reference)?;
            toml += &recording.write(self.folder)?;
            toml += &recording.rule_lines(self.rules);
            fs_err::write(self.folder.join("task.toml"), &toml)?;
            match audit(self.folder, recording, globals).await {
                Ok(task) => {
                    toml += &recording.activation_lines(&task, self.rules);
                    fs_err::write(self.folder.join("task.toml"), &toml)?;
                    let warnings = [without_masks, without_ranges, without_backward];
                    for warning in warnings.iter().flatten() {
                        output::warn(warning);
                    }
                    return Ok(toml);
                }
                Err(error) if recording.blames_another_mask(&error.message) => {
                    recording.workloads.retain(|workload| !workload.is_remasked);
                    let why = error.message;
                    without_masks = Some(format!("`{}` gets no other mask: {why}", self.name));
                }
                Err(error) if !recording.ranges.is_empty() => {
                    recording.ranges.clear();
                    let why = error.message;
                    without_ranges = Some(format!("`{}` gets no ranges: {why}", self.name));
                }
                Err(error) if !globals.backward && recording.backward.is_some() => {
                    recording.backward = None;
                    recording.ranges.clone_from(&ranges);
                    let why = error.message;
                    without_ranges = None;
                    without_backward = Some(format!("its backward pass cannot be judged: {why}"));
                }
                Err(error) => return Err(set_aside(self.folder, error)?),
            }
        }
    }
}

pub fn task_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    ["task.toml"]
        .into_iter()
        .chain(Recording::FILES)
        .map(|file| folder.join(file))
}

/// Audits a recorded task as `hone check` would, on the machine and with the Python that have just
/// run the script. Returns the task with its arguments described.
async fn audit(folder: &Path, recording: &Recording, globals: &Globals) -> Result<Arc<Task>> {
    let mut task = globals.task(&folder.display().to_string())?;
    if task.target == Target::Cuda {
        task.target = hone_tasks::read::default_target();
    }
    let python = globals.python.as_ref().unwrap_or(&recording.python);
    let terms = Terms {
        python: Some(python.clone()),
        one_job: true,
        no_race: true,
        ..Terms::default()
    };
    let judge = Judge::open(task, terms, Venue::default()).await?;
    // The judge only notes a hidden size at which the reference fails. A guard would serve it.
    let is_ranged = |line: &&String| {
        let mut sizes = recording.ranges.iter();
        sizes.any(|size| line.contains(&format!("{}=", size.name)))
    };
    if let Some(line) = judge.site().audit.evidence.unchecked.iter().find(is_ranged) {
        return Err(Error::input(format!("it cannot be checked {line}")));
    }
    Ok(Arc::clone(judge.task()))
}

/// Renames the files of a task that does not open, so that they can be mended and do not block
/// another try.
fn set_aside(folder: &Path, mut error: Error) -> Result<Error> {
    for path in task_files(folder) {
        fs_err::rename(&path, path.with_added_extension("failed"))?;
    }
    error.message = format!("the recorded task does not open: {}", error.message);
    let kept = format!(
        "its files are in {}, with `.failed` after their names",
        folder.display()
    );
    let hint = text::join(error.hint.iter().chain([&kept]), "\n");
    Ok(error.hint(hint))
}

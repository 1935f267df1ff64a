//! Task readers: from what a user names to a [`Task`], whatever its format.

pub mod c_source;
mod candidate;
mod data;
mod document;
mod entry;
mod folder;
mod formats;
mod python;
mod siblings;
mod task_toml;

use std::path::{Path, PathBuf};

use hone_core::{Candidate, Error, Result, Target, Task, text};

pub use self::candidate::{Given, given};
pub use self::document::{Document, Node};
pub(crate) use self::folder::Folder;

const TASK_FILE: &str = "task.toml";
/// The files that make a folder one task.
const TASK_FILES: [&str; 3] = [TASK_FILE, "task.yml", "definition.json"];

/// `name` is a built-in task, a file in any supported format, or a folder that holds one. With no
/// `target`, a task that can have either gets CUDA where there is a GPU, or if it is to run
/// `elsewhere`.
pub fn task(name: &str, target: Option<Target>, elsewhere: bool) -> Result<Task> {
    let path = Path::new(name);
    let (folder, file) = if let Some(file) = task_file_in(path) {
        (Folder::on_disk(path)?, file.to_owned())
    } else if let Some(folder) = Folder::built_in(name) {
        (folder, TASK_FILE.to_owned())
    } else if path.is_file() {
        Folder::holding(path)?
    } else if path.is_dir() {
        return Err(Error::input(format!("there is no {TASK_FILE} in `{name}`"))
            .hint("docs/tasks.md shows how to write one"));
    } else if name.contains("::") {
        return Err(Error::input(format!(
            "`{name}` is a function, and nothing says what it is called with"
        ))
        .hint(format!("`hone init {name}` makes a task of it")));
    } else {
        let unknown = text::unknown("task", name, built_in_names());
        let nearest = unknown.hint.clone().unwrap_or_default();
        return Err(unknown.hint(format!(
            "{nearest}\nor give the path of a {TASK_FILE}, or of its folder"
        )));
    };
    let chosen = || {
        target.unwrap_or_else(|| {
            if elsewhere {
                Target::Cuda
            } else {
                default_target()
            }
        })
    };
    let task = match file.rsplit_once('.').map_or("", |(_, extension)| extension) {
        "yml" | "yaml" => formats::gpu_mode(&folder, &file, chosen()),
        "json" => formats::trace(&folder, &file, chosen()),
        "py" if formats::is_kernelbench(&folder.text(&file)?) => {
            formats::kernelbench(&folder, &file, chosen())
        }
        _ if hone_core::Language::of(&file).is_ok() => Err(Error::input(format!(
            "`{name}` is a kernel, not a task"
        ))
        .hint(format!(
            "a task comes before its kernel; if there is none, `hone init {name}::FUNCTION` makes \
             one"
        ))),
        _ => task_toml::read(&folder, &file, target, chosen),
    };
    task.map(Task::with_printable_names)
}

pub fn default_target() -> Target {
    if hone_device::cuda::probe().is_ok() {
        Target::Cuda
    } else {
        Target::Cpu
    }
}

fn task_file_in(folder: &Path) -> Option<&'static str> {
    TASK_FILES
        .into_iter()
        .find(|file| folder.join(file).is_file())
}

/// Every task below `name`, in order, if that is a folder of tasks rather than one.
pub fn collection(name: &str) -> Option<Vec<PathBuf>> {
    fn gather(path: &Path, tasks: &mut Vec<PathBuf>) {
        let entries = std::fs::read_dir(path).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let (path, is_folder) = (
                entry.path(),
                entry.file_type().is_ok_and(|kind| kind.is_dir()),
            );
            let holds = |is_task: fn(&str) -> bool| {
                Folder::holding(&path)
                    .and_then(|(folder, file)| folder.text(&file))
                    .is_ok_and(|text| is_task(&text))
            };
            match path.extension().and_then(|extension| extension.to_str()) {
                _ if is_folder && task_file_in(&path).is_some() => tasks.push(path),
                // Runs' repositories hold kernels that look like tasks.
                _ if is_folder && !path.join(".git/hone-run").exists() => gather(&path, tasks),
                Some("py") if holds(formats::is_kernelbench) => tasks.push(path),
                Some("json") if holds(formats::is_definition) => tasks.push(path),
                _ => {}
            }
        }
    }
    let (path, mut tasks) = (Path::new(name), Vec::new());
    if path.is_dir() && task_file_in(path).is_none() && Folder::built_in(name).is_none() {
        gather(path, &mut tasks);
    }
    if tasks.is_empty() && task_file_in(path).is_none() {
        tasks.extend(
            built_in_names()
                .into_iter()
                .map(PathBuf::from)
                .filter(|task| !name.is_empty() && task.parent() == Some(path)),
        );
    }
    // `2_a` before `10_b`.
    let number = |path: &Path| {
        path.file_name()?
            .to_str()?
            .split('_')
            .next()?
            .parse::<u32>()
            .ok()
    };
    tasks.sort_by_cached_key(|path| {
        (
            path.parent().map(Path::to_owned),
            number(path),
            path.clone(),
        )
    });
    (!tasks.is_empty()).then_some(tasks)
}

pub fn built_in_names() -> Vec<String> {
    Folder::built_in_names()
}

/// The kernel that is [`given`] as `path`.
pub fn candidate(path: &Path, task: &Task) -> Result<Candidate> {
    Ok(given(path, task)?.kernel)
}

/// A [`candidate`] to begin a run from. It takes the baseline's place in the run's repository.
pub fn start(path: &Path, task: &Task) -> Result<Candidate> {
    Ok(candidate(path, task)?.renamed_like(&task.baseline))
}

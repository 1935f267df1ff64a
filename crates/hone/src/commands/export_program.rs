//! `hone export` of a folder of tasks: the best result of each, as one package.

use std::path::{Component, Path, PathBuf};

use hone_agent::Summary;
use hone_core::scan::SCAN_FILE;
use hone_core::task::Script;
use hone_core::{Error, Result, Target, Task, text};
use hone_export::{LeftOut, ProgramPackage, hf_kernels};
use hone_ledger::{Home, Ledger};
use serde_json::json;

use super::scan_file;
use crate::options::Globals;
use crate::output;

const HEADER: [&str; 6] = ["region", "share", "speed-up", "over rival", "device", "run"];

pub struct Region {
    /// A task that no scan made goes by its own name.
    name: Option<String>,
    share: Option<f64>,
    task: PathBuf,
}

/// A confirmed run of a region's task.
struct Confirmed<'a> {
    ledger: &'a Ledger,
    summary: Summary,
    /// Whether it was of the code and the calls that the task holds now.
    is_current: bool,
}

/// None if `name` is not a folder of tasks.
pub fn regions_in(name: &str) -> Result<Option<Vec<Region>>> {
    let folder = Path::new(name);
    let faulty = |why: String| {
        Error::input(why)
            .at(folder.join(SCAN_FILE).display())
            .hint("`hone scan` writes it again")
    };
    let Some(scan) = scan_file::read(folder, faulty)? else {
        let tasks = hone_tasks::read::collection(name).filter(|_| folder.is_dir());
        let region = |task| Region {
            name: None,
            share: None,
            task,
        };
        return Ok(tasks.map(|tasks| tasks.into_iter().map(region).collect()));
    };
    let mut paths = scan.regions.iter().flat_map(|region| &region.task);
    let is_within = |path: &PathBuf| {
        path.components()
            .all(|it| matches!(it, Component::Normal(_)))
    };
    if let Some(path) = paths.find(|path| !is_within(path)) {
        let message = format!("the task {} is not within the folder", path.display());
        return Err(faulty(message));
    }
    let regions = scan.regions.into_iter().filter_map(|region| {
        Some(Region {
            name: Some(region.name),
            share: Some(region.share),
            task: folder.join(region.task?),
        })
    });
    Ok(Some(regions.collect()))
}

pub fn execute(
    regions: &[Region],
    folder: &Path,
    with_hf_kernels: bool,
    globals: &Globals,
) -> Result<()> {
    let home = globals.home()?;
    let mut package = ProgramPackage::new(&home, folder)?;
    let (ledgers, unreadable) = home.ledgers()?;
    let mut notes = Vec::from_iter(unreadable.into_iter().map(|error| error.message));
    let mut targets = Vec::new();
    for region in regions {
        let path = region.task.to_string_lossy();
        let task = hone_tasks::read::task(&path, None, true);
        let task_name = task.as_ref().map_or(&*path, |task| &task.name);
        let name = region.name.as_deref().unwrap_or(task_name).to_owned();
        let added = task.and_then(|task| {
            let best = best_run(&home, &ledgers, &task)?;
            let findings = best.summary.findings();
            package.add(&name, region.share, &home, best.ledger, findings)?;
            Ok(best)
        });
        match added {
            Ok(best) => {
                notes.extend(caveats(&name, &best));
                targets.push(best.summary.record.target);
            }
            Err(error) => package.left_out.push(LeftOut {
                name,
                reason: error.message,
            }),
        }
    }
    let left_out = package
        .left_out
        .iter()
        .map(|region| format!("{} is left out: {}", region.name, region.reason));
    let left_out = Vec::from_iter(left_out);
    if package.regions.is_empty() {
        let message = format!(
            "no task in this folder has a result to export\n{}",
            left_out.join("\n")
        );
        return Err(Error::input(message.trim_end())
            .hint("`hone run FOLDER` optimizes them, and `--home` says where the runs are"));
    }

    let mut files = package.files()?;
    let path_of = |file: &str| output::shell_path(&Path::new(".").join(folder).join(file));
    let module = &package.module;
    let mut fields = vec![
        ("package", format!("{module}: pip install {}", path_of(""))),
        ("use", format!("import {module}; {module}.apply(model)")),
    ];
    if with_hf_kernels {
        let target = targets.into_iter().find(|target| *target == Target::Cuda);
        hf_kernels::add(&mut files, module, target.unwrap_or(Target::Cpu));
        fields.push(("kernels", path_of(hf_kernels::FOLDER)));
    }
    hone_export::save::folder(folder, &files)?;

    let document = json!({
        "folder": folder.display().to_string(),
        "module": module,
        "regions": package.regions,
        "left_out": package.left_out,
        "notes": notes,
        "files": Vec::from_iter(files.keys()),
    });
    output::result(globals.json, &document, || {
        let table = output::table(&HEADER, package.regions.iter().map(|region| region.row()));
        let notes = output::notes(&[left_out, notes].concat());
        format!("{table}\n{}{notes}", output::fields(fields))
    })
}

/// A run of an earlier recording, or of earlier code, is taken only if there is no other. Its
/// guards keep it right.
fn best_run<'a>(home: &Home, ledgers: &'a [Ledger], task: &Task) -> Result<Confirmed<'a>> {
    let mut runs = 0;
    let mut confirmed = Vec::new();
    for ledger in ledgers {
        if ledger.record()?.task != task.name {
            continue;
        }
        let stored = ledger.task()?;
        if stored.baseline.main != task.baseline.main {
            continue;
        }
        runs += 1;
        let summary = Summary::of(home, ledger)?;
        if summary.confirmed {
            confirmed.push(Confirmed {
                ledger,
                summary,
                is_current: stored.baseline == task.baseline
                    && recording(&stored) == recording(task),
            });
        }
    }
    let speedup = |run: &Confirmed| run.summary.speedup.unwrap_or_default();
    let best = confirmed.into_iter().max_by(|a, b| {
        let by_recording = a.is_current.cmp(&b.is_current);
        by_recording.then(speedup(a).total_cmp(&speedup(b)))
    });
    best.ok_or_else(|| match runs {
        0 => Error::input("it has not been run"),
        _ => Error::input(format!(
            "nothing was confirmed faster in its {}",
            text::count(runs, "run")
        )),
    })
}

/// The files from which a recorded task makes its calls.
fn recording(task: &Task) -> Vec<&String> {
    let files = task.script.iter().flat_map(|it| &it.provider.code.files);
    let is_recorded = |path: &str| path.ends_with(Script::RECORDED_FILE) || path == "inputs.py";
    files
        .filter(|(path, _)| is_recorded(path))
        .map(|(_, text)| text)
        .collect()
}

fn caveats(name: &str, run: &Confirmed) -> Vec<String> {
    let mut caveats = Vec::new();
    if !run.is_current {
        caveats.push(format!(
            "{name} was optimized for earlier code or calls, so its calls may fall back"
        ));
    }
    if let Some(memory) = &run.summary.memory {
        let peaks = memory.against(memory.baseline_bytes);
        caveats.push(format!(
            "{name} was optimized for memory, not time: {peaks}"
        ));
    }
    let over_rival = run.summary.over_rival.as_ref();
    if over_rival.is_some_and(|over| over.ratio.speedup < 1.0) {
        caveats.push(format!("{name} is slower than its best rival"));
    }
    caveats
}

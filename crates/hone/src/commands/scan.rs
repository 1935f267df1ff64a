use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use hone_core::scan::{Region, SCAN_FILE, Scan};
use hone_core::{Context, Error, Result, text};
use hone_tasks::init::{self, Recording, Symbol};
use hone_tasks::scan::{self, MIN_SHARE, Part, Partition, Profile, Site, SiteId};
use hone_tasks::watched::UserScript;
use serde::Serialize;

use super::Status;
use super::recorded::RecordedTask;
use crate::options::Globals;
use crate::output;

/// Watching slows the host, so the device must be this idle before the host is blamed.
const MAX_BUSY_IF_HOST_BOUND: f64 = 0.5;
const MAX_REASON_LENGTH: usize = 200;
/// Tasks are audited side by side, each with a judge server and a Python of its own.
const MAX_AUDITS: usize = 8;

/// Find where a PyTorch script's time goes, and make a task of each region that is worth it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone scan -o tasks -- python serve.py")]
pub struct Args {
    /// Where to write the tasks
    #[arg(short, long, value_name = "DIR", default_value = "tasks")]
    output: PathBuf,
    /// The command that runs your script. It is run twice or more
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// What `hone scan` stores and prints.
#[derive(Serialize)]
struct ScanReport {
    #[serde(flatten)]
    scan: Scan,
    /// The sites that have time of their own, and no task.
    others: Vec<Other>,
    /// Of the whole, if every region ran at its floor.
    max_speedup: Option<f64>,
    on_gpu: bool,
    host_bound: bool,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Other {
    #[serde(flatten)]
    region: Region,
    reason: String,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let folder = &args.output;
    require_empty(folder)?;
    let rules = globals.checked_rules()?;
    let script = UserScript {
        command: &args.command,
        uncompiled: true,
    };
    let profile = scan::profile(script)?;
    fs_err::create_dir_all(folder)
        .map_err(|error| Error::input(error).hint("name another folder with `-o`"))?;
    // The script may have filled it, and a path with `..` may only now lead somewhere.
    require_empty(folder)?;
    let mut writer = TaskWriter {
        names: distinct_names(&profile),
        profile,
        script,
        folder,
        rules: &rules,
        globals,
        written: BTreeMap::new(),
    };
    let partition = writer.write_all().await?;

    let mut report = ScanReport::new(&writer.profile, &partition, &writer.names);
    let stored = serde_json::to_string_pretty(&report).doing("writing the scan")?;
    fs_err::write(folder.join(SCAN_FILE), stored + "\n")?;
    for region in &mut report.scan.regions {
        region.task = Some(folder.join(&region.name));
    }
    output::result(globals.json, &report, || report.for_people(folder))?;
    Ok(Status::Done)
}

/// Folders in it are removed when their tasks fail, so none may be the user's.
fn require_empty(folder: &Path) -> Result<()> {
    let is_empty = fs_err::read_dir(folder).is_ok_and(|mut files| files.next().is_none());
    if folder.exists() && !is_empty {
        let message = format!("{} is there already", folder.display());
        return Err(Error::input(message).hint("remove it, or name another folder with `-o`"));
    }
    Ok(())
}

/// A name for each site. Two files may each define an `Attention`.
fn distinct_names(profile: &Profile) -> Vec<String> {
    let mut taken = BTreeSet::new();
    let mut names = Vec::new();
    for site in &profile.sites {
        let mut name = site.name.clone();
        let mut number = 1;
        while !taken.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{}_{number}", site.name);
        }
        names.push(name);
    }
    names
}

struct TaskWriter<'a> {
    profile: Profile,
    names: Vec<String>,
    script: UserScript<'a>,
    folder: &'a Path,
    rules: &'a [(String, Vec<String>)],
    globals: &'a Globals,
    /// The sites that have tasks, each with the number of calls that its region had.
    written: BTreeMap<SiteId, u64>,
}

impl TaskWriter<'_> {
    /// A region whose task does not open gives way to its parts, and the script is run again.
    async fn write_all(&mut self) -> Result<Partition> {
        loop {
            let partition = Partition::of(&self.profile);
            for (site, calls) in self.written.clone() {
                let is_same = |part: &Part| (part.site, part.calls) == (site, calls);
                if !partition.chosen.iter().any(is_same) {
                    self.written.remove(&site);
                    fs_err::remove_dir_all(self.folder.join(&self.names[site]))?;
                }
            }
            if self.written.len() == partition.chosen.len() {
                return Ok(partition);
            }
            self.write_missing(&partition.chosen).await?;
        }
    }

    /// All are recorded, so that a call inside one region is left out of the others.
    async fn write_missing(&mut self, chosen: &[Part]) -> Result<()> {
        let sites = chosen.iter().map(|part| &self.profile.sites[part.site]);
        let kernels = Vec::from_iter(sites.map(Site::symbol));
        let names = chosen.iter().map(|part| &self.names[part.site]);
        output::eprint(&format!("recording {}", text::join(names, ", ")));
        let recordings = init::record_each(&kernels, self.script)?;
        let regions = chosen.iter().zip(&kernels).zip(recordings);
        let missing = regions.filter(|((part, _), _)| !self.written.contains_key(&part.site));
        let writing = missing.map(async |((part, kernel), recording)| {
            (part, self.write(part.site, kernel, recording).await)
        });
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let results = stream::iter(writing).buffered(cores.min(MAX_AUDITS));
        for (part, result) in results.collect::<Vec<_>>().await {
            match result {
                Ok(()) => _ = self.written.insert(part.site, part.calls),
                Err(error) => self.give_up(part.site, &error)?,
            }
        }
        Ok(())
    }

    async fn write(
        &self,
        site: SiteId,
        kernel: &Symbol,
        recording: Result<Recording>,
    ) -> Result<()> {
        let name = &self.names[site];
        let task = RecordedTask {
            name,
            folder: &self.folder.join(name),
            kernel,
            reference: None,
            rules: self.rules,
        };
        let mut recording = recording?;
        recording.compiled_to_graphs = self.profile.graphs;
        task.write(&mut recording, self.globals).await?;
        Ok(())
    }

    fn give_up(&mut self, site: SiteId, error: &Error) -> Result<()> {
        let name = &self.names[site];
        output::warn(&format!("`{name}` gets no task: {}", error.message));
        let folder = self.folder.join(name);
        if folder.exists() {
            fs_err::remove_dir_all(folder)?;
        }
        let reason = text::gist(&error.message, MAX_REASON_LENGTH);
        self.profile.sites[site].obstacle = Some(reason);
        Ok(())
    }
}

impl ScanReport {
    fn new(profile: &Profile, partition: &Partition, names: &[String]) -> Self {
        let region = |part: &Part| Region {
            name: names[part.site].clone(),
            share: part.share,
            calls: part.calls,
            task: None,
            headroom: part.headroom,
        };
        let with_task = |part: &Part| Region {
            task: Some(names[part.site].clone().into()),
            ..region(part)
        };
        let other = |part: &Part| {
            let obstacle = profile.sites[part.site].obstacle.clone();
            Other {
                region: region(part),
                reason: obstacle.unwrap_or_else(|| "its parts are regions".into()),
            }
        };
        let others = partition.others.iter();
        let idle = profile.busy.filter(|busy| *busy < MAX_BUSY_IF_HOST_BOUND);
        Self {
            scan: Scan {
                seconds: profile.seconds,
                regions: partition.chosen.iter().map(with_task).collect(),
            },
            others: others
                .filter(|part| part.share >= MIN_SHARE)
                .map(other)
                .collect(),
            max_speedup: partition.max_speedup(),
            on_gpu: profile.on_gpu,
            host_bound: idle.is_some(),
            notes: notes(profile, idle),
        }
    }

    fn for_people(&self, folder: &Path) -> String {
        let row = |region: &Region, task: String| {
            let headroom = region.headroom.map(|times| format!("{times:.1}x"));
            [
                region.name.clone(),
                format!("{:.1}%", 100.0 * region.share),
                region.calls.to_string(),
                headroom.unwrap_or_default(),
                task,
            ]
        };
        let regions = self.scan.regions.iter();
        let tasks =
            regions.map(|region| row(region, output::shell_path(&folder.join(&region.name))));
        let others = self.others.iter();
        let others = others.map(|other| row(&other.region, format!("none: {}", other.reason)));
        let header = ["region", "share", "calls", "headroom", "task"];
        let table = output::table(&header, tasks.chain(others));

        let work = if self.on_gpu {
            "the GPU's kernels"
        } else {
            "torch's operators, on the CPU"
        };
        let time = format!("{} in {work}", text::duration(self.scan.seconds));
        let mut fields = vec![("time", time)];
        if !self.scan.regions.is_empty() {
            if let Some(speedup) = self.max_speedup {
                let gain = format!("{speedup:.2}x, if every task reached its floor");
                fields.push(("at most", gain));
            }
            fields.push(("next", format!("hone run {}", output::shell_path(folder))));
        }
        let fields = output::fields(fields);
        format!("{table}\n{fields}{}", output::notes(&self.notes))
    }
}

/// `busy` is given if the host is the limit.
fn notes(profile: &Profile, busy: Option<f64>) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(busy) = busy.map(|busy| format!("{:.0}%", 100.0 * busy)) {
        notes.push(if profile.on_gpu {
            format!(
                "run eagerly, the host is the limit: the GPU had work for {busy} of the model's \
                 call; faster kernels gain little without a CUDA graph"
            )
        } else {
            format!("Python is the limit: torch's operators took {busy} of the model's call")
        });
    }
    if profile.compiled {
        notes.push(
            "torch.compile was off, so these are the eager code's shares; each task races \
             torch.compile as a rival"
                .into(),
        );
    }
    if profile.graphs {
        notes.push("CUDA graphs' replays are not counted; tasks are timed in a graph".into());
    }
    if profile.cut_short {
        notes.push("only the script's first calls were timed; a shorter run scans sooner".into());
    }
    notes
}

//! One run's folder of jobs that wait for a bundle, and of the results that have come back.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::{Context, Digest, Error, Result, Task};
use hone_fs::files;
use hone_judge::archive::TaskArchive;
use hone_judge::job::{Job, Opened, Terms};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chain::{self, CarriedResult, Chain};
use crate::packing::{self, Kernels};

const MANIFEST: &str = "task.json";
const AUDIT: &str = "audit.json";
const QUEUE: &str = "wanted";
const RESULTS: &str = "answers";
const TRIPS: &str = "trips.json";

/// What all of an outbox's jobs share.
#[derive(Serialize, Deserialize)]
pub struct OutboxManifest {
    #[serde(rename = "parcel")]
    pub archive: TaskArchive,
    pub terms: Terms,
}

pub struct Outbox(PathBuf);

/// Deletes an outbox, with its waiting jobs and its results. There need not be one.
pub fn discard(outbox: &Path) {
    let _ = std::fs::remove_dir_all(outbox);
}

impl Outbox {
    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    /// The outbox that a bundle names. The name cannot lead out of `outboxes`.
    pub fn named(outboxes: &Path, owner: &str) -> Self {
        let is_unsafe = |letter: char| !letter.is_alphanumeric() && letter != '-';
        Self(outboxes.join(owner.replace(is_unsafe, "_")))
    }

    /// Opens the outbox for `task`. Whatever it holds for another version of the task is dropped.
    pub fn open(folder: PathBuf, task: &Arc<Task>, terms: &Terms) -> Result<Self> {
        let outbox = Self(folder);
        let as_audited = outbox.audit()?.and_then(|audit| audit.ok()?.described);
        let as_sent = outbox.manifest()?.map(|manifest| manifest.archive.task);
        let mut known = as_sent.iter().chain(&as_audited);
        if !known.any(|known| known.digest() == task.digest()) {
            let manifest = OutboxManifest {
                archive: packing::pack(Arc::clone(task), Kernels::Known(&[]))?,
                terms: terms.clone(),
            };
            discard(&outbox.0);
            outbox.write(MANIFEST, &manifest)?;
            fs_err::write(outbox.0.with_file_name(".gitignore"), "*\n")?;
        }
        Ok(outbox)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn move_to(&mut self, folder: &Path) -> Result<()> {
        if self.0 != folder {
            fs_err::rename(&self.0, folder)?;
            self.0 = folder.into();
        }
        Ok(())
    }

    pub fn manifest(&self) -> Result<Option<OutboxManifest>> {
        self.read(MANIFEST)
    }

    /// The result of the task's audit, once a bundle has brought it.
    pub fn audit(&self) -> Result<Option<Result<Opened>>> {
        self.read(AUDIT)
    }

    /// The task's share of the machine's time on each trip so far.
    pub fn trip_seconds(&self) -> Result<Vec<f64>> {
        Ok(self.read(TRIPS)?.unwrap_or_default())
    }

    pub fn add_trip(&self, seconds: f64) -> Result<()> {
        let mut trips = self.trip_seconds()?;
        trips.push(seconds);
        self.write(TRIPS, &trips)
    }

    pub fn has_result(&self, job: &Job) -> bool {
        self.0.join(result_file(&job.question())).is_file()
    }

    /// The chains that wait, by their labels.
    pub fn queue(&self) -> Result<BTreeMap<String, Chain>> {
        let mut chains = BTreeMap::new();
        let Ok(entries) = std::fs::read_dir(self.0.join(QUEUE)) else {
            return Ok(chains);
        };
        for entry in entries.flatten() {
            if let Some(label) = entry.file_name().to_string_lossy().strip_suffix(".json") {
                let chain = self.read(&queue_file(label))?.unwrap_or_default();
                chains.insert(label.to_owned(), chain);
            }
        }
        Ok(chains)
    }

    /// Queues the jobs of `chain` that have no result yet, in place of any under the same label.
    pub fn enqueue(&self, label: &str, chain: &[Job]) -> Result<()> {
        let file = queue_file(label);
        let mut left = chain.to_vec();
        while let Some(job) = left.first() {
            let Some(result) = self.read(&result_file(&job.question()))? else {
                return self.write(&file, &left);
            };
            left = chain::remainder(&left, &result);
        }
        // Nothing may have been queued under this label.
        let _ = std::fs::remove_file(self.0.join(file));
        Ok(())
    }

    /// The job's result, if it has come back. Otherwise the job is queued.
    pub fn result_or_enqueue(&self, job: &Job) -> Result<Option<CarriedResult>> {
        let question = job.question();
        if let Some(result) = self.read(&result_file(&question))? {
            // A sweep's result is used once, since the kernel's next sweep has other settings.
            if let Job::Sweep(_) = job {
                fs_err::remove_file(self.0.join(result_file(&question)))?;
            }
            return Ok(Some(result));
        }
        let is_queued = self
            .queue()?
            .values()
            .flat_map(|chain| chain::sure_to_run(chain))
            .any(|queued| queued.question() == question);
        if !is_queued {
            self.enqueue(question.as_str(), std::slice::from_ref(job))?;
        }
        Ok(None)
    }

    /// Stores the results whose jobs are still queued, and returns how many they are.
    pub fn receive(
        &self,
        audit: &Result<Opened>,
        mut results: Vec<CarriedResult>,
    ) -> Result<usize> {
        // Results from another device or toolchain cannot be compared with the new ones.
        if let Some(earlier) = self.audit()?
            && setup_of(&earlier) != setup_of(audit)
        {
            discard(&self.0.join(RESULTS));
        }
        self.write(AUDIT, audit)?;

        let chains = self.queue()?;
        let mut queued = HashSet::new();
        for chain in chains.values() {
            queued.extend(chain.iter().map(Job::question));
            // The jobs that follow a sweep are known only from its result.
            let first = chain.first().map(Job::question);
            let is_first = |result: &&CarriedResult| Some(&result.question) == first.as_ref();
            if let Some(result) = results.iter().find(is_first) {
                queued.extend(chain::remainder(chain, result).iter().map(Job::question));
            }
        }
        results.retain(|result| queued.contains(&result.question));
        for result in &results {
            self.write(&result_file(&result.question), result)?;
        }
        for (label, chain) in &chains {
            self.enqueue(label, chain)?;
        }
        Ok(results.len())
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(name);
        let is_missing = |kind| matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory);
        let bytes = match fs_err::read(&path) {
            Err(error) if is_missing(error.kind()) => return Ok(None),
            read => read?,
        };
        serde_json::from_slice(&bytes).map(Some).map_err(|error| {
            Error::input(error)
                .at(path.display())
                .hint("remove its folder, and the jobs will be asked for again")
        })
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let json = serde_json::to_string(value).doing("storing a job")?;
        files::write_whole(&self.0.join(name), json)
    }
}

fn setup_of(audit: &Result<Opened>) -> Option<Digest> {
    Some(audit.as_ref().ok()?.site.environment.setup())
}

fn queue_file(label: &str) -> String {
    format!("{QUEUE}/{label}.json")
}

fn result_file(question: &Digest) -> String {
    format!("{RESULTS}/{question}.json")
}

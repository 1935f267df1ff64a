//! One run's folder of jobs that wait to be carried away, and of the answers that have come back.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::{Context, Digest, Error, Result, Task};
use hone_judge::archive::TaskArchive;
use hone_judge::job::{Job, Opened, Terms};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::chain::{self, Chain};
use super::{Done, forget};
use crate::needed::Kernels;

const HEADING: &str = "task.json";
const OPENED: &str = "audit.json";
const WANTED: &str = "wanted";
const ANSWERS: &str = "answers";

#[derive(Serialize, Deserialize)]
pub struct Heading {
    #[serde(rename = "parcel")]
    pub archive: TaskArchive,
    pub terms: Terms,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub question: Digest,
    pub address: Digest,
    pub done: Result<Done>,
}

pub struct Outbox(pub PathBuf);

impl Outbox {
    pub fn named(folder: &Path, owner: &str) -> Self {
        Self(folder.join(owner.replace(
            |letter: char| !letter.is_alphanumeric() && letter != '-',
            "_",
        )))
    }

    /// What was there for another version of the task is dropped.
    pub fn open(folder: PathBuf, task: &Arc<Task>, terms: &Terms) -> Result<Self> {
        let outbox = Self(folder);
        let described = outbox.opened()?.and_then(|opened| opened.ok()?.described);
        let known = outbox
            .heading()?
            .map(|heading| heading.archive.task)
            .into_iter()
            .chain(described);
        if known
            .map(|known| known.digest())
            .all(|known| known != task.digest())
        {
            let archive = crate::needed::pack(Arc::clone(task), Kernels::Known(&[]))?;
            forget(&outbox.0);
            outbox.put(
                HEADING,
                &Heading {
                    archive,
                    terms: terms.clone(),
                },
            )?;
            fs_err::write(outbox.0.with_file_name(".gitignore"), "*\n")?;
        }
        Ok(outbox)
    }

    pub fn heading(&self) -> Result<Option<Heading>> {
        self.get(HEADING)
    }

    pub fn opened(&self) -> Result<Option<Result<Opened>>> {
        self.get(OPENED)
    }

    /// Each chain, with its file.
    pub fn wanted(&self) -> Result<Vec<(PathBuf, Chain)>> {
        let files = std::fs::read_dir(self.0.join(WANTED))
            .into_iter()
            .flatten()
            .flatten()
            .map(|file| file.path());
        let mut files = Vec::from_iter(
            files.filter(|file| file.extension().is_some_and(|found| found == "json")),
        );
        files.sort();
        files
            .into_iter()
            .map(|file| Ok((file.clone(), self.get(&file)?.unwrap_or_default())))
            .collect()
    }

    /// Wants what is unanswered of `chain`, in place of whatever was wanted under this label.
    pub fn want(&self, label: &str, chain: &[Job]) -> Result<()> {
        let name = format!("{WANTED}/{label}.json");
        let mut left = chain.to_vec();
        while let Some(job) = left.first() {
            let Some(answer) = self.answer(job)? else {
                return self.put(&name, &left);
            };
            left = chain::after(&left, &answer);
        }
        let _ = std::fs::remove_file(self.0.join(name));
        Ok(())
    }

    /// The answer and the address of its job, or else an error that says to wait.
    pub fn ask(&self, job: &Job) -> Result<(Done, Digest)> {
        let question = job.question();
        if let Some(Answer { address, done, .. }) = self.answer(job)? {
            // The next screen of that kernel is of other settings.
            if let Job::Screen(_) = job {
                fs_err::remove_file(self.0.join(answer_file(&question)))?;
            }
            return Ok((done?, address));
        }
        if !self.wanted()?.iter().any(|(_, chain)| {
            chain
                .first()
                .is_some_and(|first| first.question() == question)
        }) {
            self.want(question.as_str(), std::slice::from_ref(job))?;
        }
        Err(waiting())
    }

    fn answer(&self, job: &Job) -> Result<Option<Answer>> {
        self.get(answer_file(&job.question()))
    }

    /// Keeps those of `answers` that are wanted, and returns how many they are.
    pub fn take_in(&self, opened: &Result<Opened>, mut answers: Vec<Answer>) -> Result<usize> {
        let setup = |opened: &Result<Opened>| {
            opened
                .as_ref()
                .ok()
                .map(|opened| opened.site.environment.setup())
        };
        if self
            .opened()?
            .is_some_and(|before| setup(&before) != setup(opened))
        {
            forget(&self.0.join(ANSWERS));
        }
        self.put(OPENED, opened)?;
        let chains = self.wanted()?;
        let mut wanted = HashSet::<Digest>::from_iter(
            chains
                .iter()
                .flat_map(|(_, chain)| chain)
                .map(Job::question),
        );
        // What follows a screen is known only from its answer.
        for (_, chain) in &chains {
            let first = chain.first().map(Job::question);
            if let Some(answer) = answers
                .iter()
                .find(|answer| Some(&answer.question) == first.as_ref())
            {
                wanted.extend(chain::after(chain, answer).iter().map(Job::question));
            }
        }
        answers.retain(|answer| wanted.contains(&answer.question));
        answers
            .iter()
            .try_for_each(|answer| self.put(&answer_file(&answer.question), answer))?;
        for (file, chain) in chains {
            self.want(
                &file.file_stem().unwrap_or_default().to_string_lossy(),
                &chain,
            )?;
        }
        Ok(answers.len())
    }

    fn get<T: DeserializeOwned>(&self, name: impl AsRef<Path>) -> Result<Option<T>> {
        let path = self.0.join(name);
        match fs_err::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Ok(None)
            }
            read => serde_json::from_slice(&read?).map(Some).map_err(|error| {
                Error::input(error)
                    .at(path.display())
                    .hint("remove its folder, and the jobs will be asked for again")
            }),
        }
    }

    fn put(&self, name: &str, value: &impl Serialize) -> Result<()> {
        hone_core::files::write_whole(
            &self.0.join(name),
            serde_json::to_string(value).doing("keeping a job")?,
        )
    }
}

fn answer_file(question: &Digest) -> String {
    format!("{ANSWERS}/{question}.json")
}

pub fn waiting() -> Error {
    Error::waiting("jobs wait to be carried to the machine").hint(
        "`hone bundle write jobs.hone`; there, `hone bundle run jobs.hone`; here, `hone bundle \
         read results.hone`; then give this command again",
    )
}

//! What both kinds of calibration share: the unpacked corpus, and judges for its tasks.

use std::path::PathBuf;
use std::time::Duration;

use hone_build::Limits;
use hone_core::{Context, Result, Target, Task};
use hone_judge::job::{Terms, fresh_seed};
use hone_remote::{Judge, Placement, Venue};
use hone_sandbox::Scratch;

use crate::cases::CORPUS;

/// Some of the corpus's kernels hang on purpose, so a call gets little time.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Calibration<'a> {
    corpus: Scratch,
    target: Target,
    pub(crate) python: Option<PathBuf>,
    /// Called with a description of each step as it starts.
    pub(crate) on_progress: &'a dyn Fn(String),
}

impl<'a> Calibration<'a> {
    pub fn new(
        target: Option<Target>,
        python: Option<PathBuf>,
        on_progress: &'a dyn Fn(String),
    ) -> Result<Self> {
        let corpus = hone_sandbox::scratch()?;
        CORPUS
            .extract(corpus.path())
            .doing("unpacking the corpus")?;
        Ok(Self {
            corpus,
            target: target.unwrap_or_else(hone_tasks::read::default_target),
            python,
            on_progress,
        })
    }

    pub fn target(&self) -> Target {
        self.target
    }

    /// Where a file of the corpus has been unpacked.
    pub(crate) fn path(&self, in_corpus: &str) -> PathBuf {
        self.corpus.path().join(in_corpus)
    }

    pub(crate) fn read_task(&self, in_corpus: &str) -> Result<Task> {
        let path = self.path(in_corpus).display().to_string();
        hone_tasks::read::task(&path, Some(self.target), false)
    }

    /// Starts a judge, which audits the task.
    pub(crate) async fn open_judge(&self, task: Task) -> Result<Judge> {
        let terms = Terms {
            limits: Limits {
                call: CALL_TIMEOUT,
                ..Limits::default()
            },
            python: self.python.clone(),
            seed: fresh_seed(),
            ..Terms::default()
        };
        // A calibration's figures describe one GPU.
        let placement = Placement {
            gpus: vec![0],
            ..Placement::default()
        };
        Judge::open(
            task,
            terms,
            Venue {
                placement,
                ..Venue::default()
            },
        )
        .await
    }
}

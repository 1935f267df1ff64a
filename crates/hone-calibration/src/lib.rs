//! Testing the judge itself, on this machine: kernels whose verdicts are known, and differences in
//! time that are.

mod corpus;
mod timing;

use std::path::PathBuf;

use hone_build::Limits;
use hone_core::{Context, Result, Target};
use hone_judge::job::{Terms, fresh_seed};
use hone_remote::{Judge, Placement, Venue};
use hone_sandbox::Scratch;
use include_dir::{Dir, include_dir};

pub use self::corpus::{Kind, Outcome};
pub use self::timing::{Tally, Timings};

static CORPUS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../corpus");

pub struct Calibration<'a> {
    folder: Scratch,
    target: Target,
    python: Option<PathBuf>,
    /// Is told what is being waited for.
    working: &'a dyn Fn(String),
}

impl<'a> Calibration<'a> {
    pub fn new(
        target: Option<Target>,
        python: Option<PathBuf>,
        working: &'a dyn Fn(String),
    ) -> Result<Self> {
        let folder = hone_sandbox::scratch()?;
        CORPUS
            .extract(folder.path())
            .doing("unpacking the corpus")?;
        Ok(Self {
            folder,
            target: target.unwrap_or_else(hone_tasks::read::default_target),
            python,
            working,
        })
    }

    pub fn target(&self) -> Target {
        self.target
    }

    fn task(&self, path: &str) -> Result<hone_core::Task> {
        hone_tasks::read::task(
            &self.folder.path().join(path).display().to_string(),
            Some(self.target),
            false,
        )
    }

    async fn audited(&self, task: hone_core::Task) -> Result<Judge> {
        let limits = Limits {
            call: std::time::Duration::from_secs(4),
            ..Limits::default()
        };
        let terms = Terms {
            limits,
            python: self.python.clone(),
            seed: fresh_seed(),
            ..Terms::default()
        };
        // Its figures are of one GPU.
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

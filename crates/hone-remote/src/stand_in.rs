//! Stations that do no work: each waits, and repeats what a real one said. With them, hone's own
//! cost can be measured.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use hone_core::verdict::{Depth, Verdict};
use hone_core::{Context, Error, Result};
use hone_judge::job::{
    Evaluation, Job, Opened, Opening, Outcome, ProfileRequest, Profiled, Timing,
};
use hone_judge::wire;
use hone_sandbox::INTERNAL;
use serde::{Deserialize, Serialize};

use crate::Judge;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StandIns {
    pub count: usize,
    /// How long a verdict takes.
    pub delay: Duration,
    pub recording: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Recording {
    opened: Opened,
    verdict: Verdict,
    profiled: Profiled,
}

/// Keeps in `file` a real profile, and a real verdict that is no win.
pub async fn record(judge: &Judge, file: &Path) -> Result<()> {
    let baseline = &judge.task().baseline;
    let profile_request = ProfileRequest {
        candidate: baseline.clone(),
        seed: 0,
        counters: false,
        workload: None,
        pins: None,
    };
    let profiled = judge
        .profile(profile_request)
        .await?
        .outcome
        .map_err(|rejection| Error::machine(rejection.reason))?;
    let faster = judge.task().start.as_ref().unwrap_or(baseline);
    let verdict = judge
        .judge(Evaluation::new(
            baseline,
            faster,
            Depth::Verdict,
            0,
            Timing::Always,
        ))
        .await?
        .outcome;
    let opened = Opened {
        site: Arc::clone(judge.site()),
        described: Some(Arc::clone(judge.task())),
        gpus: 0,
    };
    Ok(fs_err::write(
        file,
        serde_json::to_vec(&Recording {
            opened,
            verdict,
            profiled,
        })
        .doing("recording")?,
    )?)
}

impl StandIns {
    pub(super) fn command(&self) -> Result<Command> {
        let mut command = Command::new(hone_sandbox::own_program()?);
        command
            .args([INTERNAL, "stand-in"])
            .arg(serde_json::to_string(self).doing("starting a stand-in")?);
        Ok(command)
    }
}

pub fn serve(args: &[OsString]) -> Result<()> {
    let own = args
        .first()
        .map(|own| own.as_encoded_bytes())
        .unwrap_or_default();
    let StandIns {
        delay, recording, ..
    } = serde_json::from_slice(own).doing("reading what to stand in for")?;
    let Recording {
        opened,
        verdict,
        profiled,
    } = serde_json::from_slice(&fs_err::read(recording)?).doing("reading")?;
    wire::greet()?;
    wire::read::<Opening>()?;
    wire::write(&Ok(opened))?;
    while let Some(job) = wire::read()? {
        wire::write(&match job {
            Job::Profile(_) => Ok(Outcome::Profiled(Box::new(Ok(profiled.clone())))),
            Job::Judge(_) => {
                std::thread::sleep(delay);
                Ok(Outcome::Verdict(Box::new(verdict.clone())))
            }
            _ => Err(Error::input("a stand-in has only verdicts and profiles")),
        })?;
    }
    Ok(())
}

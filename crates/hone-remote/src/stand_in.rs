//! Fake device runners, for measuring hone's own overhead. Each waits, and then repeats what a real
//! runner answered.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use hone_core::verdict::{Depth, Verdict};
use hone_core::{Context, Error, Result};
use hone_judge::job::{
    Evaluation, Job, Opened, Opening, Outcome, ProfileRequest, Profiled, Timing,
};
use hone_judge::wire;
use serde::{Deserialize, Serialize};

use crate::client::Judge;
use crate::placement::StandIns;

#[derive(Serialize, Deserialize)]
struct Recording {
    opened: Opened,
    verdict: Verdict,
    profiled: Profiled,
}

/// Writes to `file` a real profile, and a real verdict that is not a win.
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
        .required()?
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
    let recording = Recording {
        opened,
        verdict,
        profiled,
    };
    let json = serde_json::to_vec(&recording).doing("recording")?;
    Ok(fs_err::write(file, json)?)
}

/// A stand-in's process. `args` holds its [`StandIns`] as JSON.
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

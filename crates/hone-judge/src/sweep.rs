//! The screen: many settings of one kernel, lightly checked and timed in one worker.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hone_build::{Builder, Host, Judged, Plan, Program, Stop};
use hone_core::comparison::Method;
use hone_core::knobs::Setting;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Digest, Result, stats};
use rand::prelude::*;

use crate::check::Checker;
use crate::job::{SweepRequest, Trial};
use crate::lock;
use crate::pool::Side;
use crate::race::{Pace, Track};

/// Each rung keeps one in so many settings, and times those so many times as long.
const HALVING: usize = 3;

/// A setting that has not failed yet, and its seconds a call on each workload so far.
type Entrant = Result<(Arc<Program>, Vec<f64>), Rejection>;

/// The worker of a screen, and what is known of the settings that it has loaded.
pub struct Sieve {
    side: Side,
    /// By program and workload. Only what passed its check is here.
    paces: HashMap<(Digest, usize), Pace>,
    method: Option<Method>,
}

/// Runs one sweep request.
pub struct Sweep<'a> {
    pub checker: &'a mut Checker,
    pub builder: &'a Builder,
    pub cache: &'a mut Option<Sieve>,
}

impl Sweep<'_> {
    pub fn run(
        &mut self,
        SweepRequest {
            candidate,
            mut settings,
            is_gated,
            mut blocks,
            seed,
        }: SweepRequest,
    ) -> Result<Vec<Trial>> {
        if is_gated {
            let first = self.rung(
                &candidate,
                settings.iter().take(1).cloned().collect(),
                1,
                seed,
            )?;
            if first.iter().any(|trial| trial.outcome.is_err()) {
                return Ok(first);
            }
        }
        let mut trials = Vec::new();
        loop {
            let rung = self.rung(&candidate, settings, blocks, seed)?;
            let mut leaders = Vec::from_iter(
                rung.iter()
                    .filter_map(|trial| Some((*trial.outcome.as_ref().ok()?, &trial.setting))),
            );
            leaders.sort_by(|a, b| a.0.total_cmp(&b.0));
            settings = leaders
                .iter()
                .take(leaders.len().div_ceil(HALVING))
                .map(|(_, setting)| Setting::clone(setting))
                .collect();
            trials.extend(rung);
            blocks *= HALVING;
            if settings.len() <= 1 {
                return Ok(trials);
            }
        }
    }

    fn rung(
        &mut self,
        candidate: &Candidate,
        settings: Vec<Setting>,
        blocks: usize,
        seed: u64,
    ) -> Result<Vec<Trial>> {
        // One for this screen and one for its winner's verdict. They start while the settings
        // build.
        let host = if candidate.is_python() {
            Host::Python
        } else {
            Host::Native
        };
        self.checker
            .pool
            .prepare(&[host; 2][usize::from(self.cache.is_some())..])?;
        let plan = |setting| {
            Plan::candidate(
                &self.checker.testbed.task,
                &candidate.with_setting(setting)?,
            )
        };
        let built = self.builder.programs(settings.iter().map(plan).collect());
        let entrant =
            |built: Judged<Arc<Program>>| Stop::split(built.map(|program| (program, Vec::new())));
        let mut entrants: Vec<Entrant> = built.into_iter().map(entrant).collect::<Result<_>>()?;

        let _lock = lock::take(self.checker.testbed.device.facts());
        // Only a later rung of the same search may have the worker: no other code has run in it.
        let knows_all = |sieve: &Sieve| {
            entrants
                .iter()
                .flatten()
                .all(|(program, _)| sieve.paces.contains_key(&(program.id.clone(), 0)))
        };
        let Some((first, _)) = entrants.iter().flatten().next() else {
            return Ok(self.trials(settings, entrants, blocks));
        };
        let mut sieve = match self.cache.take().filter(knows_all) {
            Some(sieve) => sieve,
            None => Sieve {
                side: self.checker.pool.side(first)?,
                paces: HashMap::new(),
                method: None,
            },
        };
        for workload in 0..self.checker.testbed.task.workloads.len() {
            self.screen_on(workload, &mut entrants, &mut sieve, blocks.max(1), seed)?;
        }
        *self.cache = Some(sieve);
        Ok(self.trials(settings, entrants, blocks))
    }

    fn trials(&self, settings: Vec<Setting>, entrants: Vec<Entrant>, blocks: usize) -> Vec<Trial> {
        let mean = |(_, seconds): (_, Vec<f64>)| self.checker.testbed.task.weighted_mean(&seconds);
        settings
            .into_iter()
            .zip(entrants)
            .map(|(setting, entrant)| Trial {
                setting,
                blocks,
                outcome: entrant.map(mean),
            })
            .collect()
    }

    fn screen_on(
        &mut self,
        workload: usize,
        entrants: &mut [Entrant],
        sieve: &mut Sieve,
        blocks: usize,
        seed: u64,
    ) -> Result<()> {
        // Settings that fail on a tail would otherwise win, only to be rejected.
        let tails = if workload == 0 {
            self.checker.tail_problem(seed)?
        } else {
            None
        };
        let (testbed, checker) = (Rc::clone(&self.checker.testbed), &mut *self.checker);
        let Sieve {
            side,
            paces,
            method,
        } = sieve;
        let inputs = checker.inputs(&testbed.problems[workload], seed)?;
        for entrant in entrants.iter_mut() {
            turn(checker, side, entrant, |side, checker| match &tails {
                Some(tails) if !paces.contains_key(&(side.program.id.clone(), workload)) => {
                    checker.spot_check(side, tails, seed)
                }
                _ => Ok(()),
            })?;
        }
        let mut track = Track::new(&testbed, &inputs, testbed.task.rules.warm_cache)?;
        track.redraws = false;
        track.method = method.unwrap_or(track.method);
        let mut running = Vec::new();
        for (place, entrant) in entrants.iter_mut().enumerate() {
            let pace = turn(checker, side, entrant, |side, checker| {
                let key = (side.program.id.clone(), workload);
                if !paces.contains_key(&key) {
                    checker.spot_check(side, &testbed.problems[workload], seed)?;
                    paces.insert(key.clone(), track.pace(side, &mut checker.pool)?);
                }
                Ok(paces[&key])
            })?;
            running.extend(pace.map(|pace| (place, pace, Vec::new())));
        }
        *method = Some(track.method);
        checker.pool.settle()?;
        // Interleaved, so that drift falls on all alike.
        for _ in 0..blocks {
            running.shuffle(&mut rand::rng());
            for (place, pace, samples) in &mut running {
                samples.extend(turn(checker, side, &mut entrants[*place], |side, _| {
                    track.estimate(side, *pace)
                })?);
            }
        }
        for (place, _, samples) in running {
            if let Ok((_, seconds)) = &mut entrants[place] {
                seconds.push(stats::median(samples));
            }
        }
        Ok(())
    }
}

/// Lets an entrant that is still in have the worker for one step. If the step fails, the entrant is
/// out.
fn turn<T>(
    checker: &mut Checker,
    side: &mut Side,
    entrant: &mut Entrant,
    step: impl FnOnce(&mut Side, &mut Checker) -> Judged<T>,
) -> Result<Option<T>> {
    let Ok((program, _)) = entrant else {
        return Ok(None);
    };
    side.program = Arc::clone(program);
    checker.pool.revive(side)?;
    Ok(Stop::split(step(side, checker))?
        .map_err(|rejection| *entrant = Err(rejection))
        .ok())
}

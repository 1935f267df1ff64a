//! Taking samples: paired rounds in random order, on a device that nothing else disturbs.

use std::time::Duration;

use hone_core::comparison::Samples;
use hone_core::{Error, JudgeResult};
use rand::prelude::*;

use super::executor::{Arm, BlockRequest, Executor, OutputCheck, PerArm};
use super::plan::{BUSY_GPU_VARIABLE, RacePlan, WhenBusy};
use super::slots::BlockSize;
use crate::worker::BlockTime;

const PILOT_ROUNDS: usize = 4;
/// How many races are run while the best kernel's times are unsteady.
const MAX_TRIES: usize = 3;
/// The pause between two looks at a busy GPU starts at the first, and doubles up to the second.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// A series of rounds. In each, every one of `arms` runs one block.
pub struct Rounds<'a> {
    pub count: usize,
    pub arms: &'a [Arm],
    pub sizes: PerArm<BlockSize>,
    /// In this round, one of the candidate's timed calls is checked against the reference. The
    /// candidate cannot know which.
    pub spot_checked: Option<usize>,
}

pub struct Sampler<'a> {
    pub executor: &'a mut dyn Executor,
    pub plan: &'a RacePlan,
    /// What the verdict should say about how the times were taken.
    pub notes: &'a mut Vec<String>,
}

impl Sampler<'_> {
    /// Samples for about `duration`, and again if the best kernel's times were unsteady.
    ///
    /// Another process's work can begin and end between two looks at the device, and then it shows
    /// only in the times. Some kernels are unsteady by nature, so the last try is kept.
    pub fn sample(&mut self, duration: Duration) -> JudgeResult<Samples> {
        let mut samples = Samples::default();
        for _ in 0..MAX_TRIES {
            samples = self.sample_while_idle(duration)?;
            if !samples.were_disturbed(self.plan.method) {
                return Ok(samples);
            }
        }
        self.notes.push(format!(
            "on {} the kernel to beat was unsteady in {MAX_TRIES} races in a row",
            self.plan.name
        ));
        Ok(samples)
    }

    /// Returns only samples that were taken between two looks that found the device idle.
    fn sample_while_idle(&mut self, duration: Duration) -> JudgeResult<Samples> {
        let WhenBusy::Wait(timeout) = self.plan.when_busy else {
            if let Some(why) = self.executor.disturbance()? {
                self.notes.push(format!("it was timed although {why}"));
            }
            return self.sample_once(duration);
        };
        let start = self.executor.now();
        let mut pause = MIN_PAUSE;
        loop {
            let why = match self.executor.disturbance()? {
                Some(why) => why,
                None => {
                    let samples = self.sample_once(duration)?;
                    let Some(why) = self.executor.disturbance()? else {
                        return Ok(samples);
                    };
                    self.notes
                        .push(format!("a race was thrown away, since {why}"));
                    why
                }
            };
            if self.executor.now() - start > timeout {
                return Err(still_busy(&why, timeout).into());
            }
            self.executor.sleep(pause);
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    /// Runs a pilot, which fixes the number of rounds, and then those rounds.
    fn sample_once(&mut self, duration: Duration) -> JudgeResult<Samples> {
        // The first round captures graphs, so it says nothing of how long a round takes.
        self.sample_rounds(1, None)?;
        let start = self.executor.now();
        let pilot = self.sample_rounds(PILOT_ROUNDS, None)?;
        let pilot_duration = self.executor.now() - start;
        let affordable = duration.div_duration_f64(pilot_duration) * PILOT_ROUNDS as f64;
        let count = pilot.rounds_after_pilot(affordable as usize);
        self.sample_rounds(count, Some(rand::random_range(0..count)))
    }

    fn sample_rounds(&mut self, count: usize, spot_checked: Option<usize>) -> JudgeResult<Samples> {
        let sizes = self.plan.sizes;
        let times = self.run(&Rounds {
            count,
            arms: &Arm::ALL,
            sizes,
            spot_checked,
        })?;
        let seconds_per_call = |arm: Arm| {
            let calls = sizes[arm].calls as f64;
            times[arm]
                .iter()
                .map(|time| time.reported / calls)
                .collect()
        };
        Ok(Samples {
            best: seconds_per_call(Arm::Best),
            control: seconds_per_call(Arm::Control),
            candidate: seconds_per_call(Arm::Candidate),
        })
    }

    /// Returns each arm's time in each round.
    pub fn run(&mut self, rounds: &Rounds) -> JudgeResult<PerArm<Vec<BlockTime>>> {
        let mut times = PerArm::<Vec<_>>::default();
        for round in 0..rounds.count {
            for request in draw_round(self.plan, rounds, round) {
                times[request.arm].push(self.executor.run_block(request)?);
            }
        }
        Ok(times)
    }
}

/// One round's blocks, in random order and on new inputs.
fn draw_round(plan: &RacePlan, rounds: &Rounds, round: usize) -> Vec<BlockRequest> {
    let mut rng = rand::rng();
    let mut order = rounds.arms.to_vec();
    order.shuffle(&mut rng);

    let seed: u64 = rng.random();
    let candidate_slots = plan.slots.timed(rounds.sizes.candidate).len();
    let opponent_slots = plan.slots.timed(rounds.sizes.best).len();
    // Opponents with fewer calls in a block get a random stretch of the candidate's inputs.
    let offset = rng.random_range(0..=candidate_slots.saturating_sub(opponent_slots));
    let is_spot_checked = rounds.spot_checked == Some(round);
    let spot_check = is_spot_checked.then(|| rng.random_range(0..candidate_slots));

    let mut requests = Vec::new();
    for (position, &arm) in order.iter().enumerate() {
        let outputs = if !plan.verifies {
            OutputCheck::Skip
        } else if arm == Arm::Candidate {
            OutputCheck::Compare { offset, spot_check }
        } else if order.get(position + 1) == Some(&Arm::Candidate) {
            OutputCheck::Summarize
        } else {
            OutputCheck::Skip
        };
        let seed = match arm {
            Arm::Candidate => seed,
            Arm::Best | Arm::Control => seed.wrapping_add(offset as u64),
        };
        requests.push(BlockRequest {
            arm,
            size: rounds.sizes[arm],
            seed,
            outputs,
        });
    }
    requests
}

fn still_busy(why: &str, timeout: Duration) -> Error {
    let message = format!("nothing can be timed: {why}, and has been so for {timeout:?}");
    let hint = format!(
        "`nvidia-smi` shows the cause; {BUSY_GPU_VARIABLE}=measure times kernels all the same"
    );
    Error::machine(message).hint(hint)
}

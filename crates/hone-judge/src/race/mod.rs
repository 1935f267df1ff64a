//! The race: best, control and candidate take blocks in random order, round after round.

mod alone;
mod doubts;
mod quiet;
mod track;
mod watch;

use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_build::{Judged, Stop};
use hone_core::comparison::{Comparison, Method, Race, Samples, Speed};
use hone_core::verdict::{Depth, Evidence};
use hone_core::{Target, stats};
use rand::prelude::*;

pub use self::alone::time_alone;
pub use self::track::{Pace, Track};
use self::watch::Watch;
use crate::check::Checker;
use crate::job::Evaluation;
use crate::pool::Side;
use crate::testbed::Problem;
use crate::worker::Timed;

const PILOT_ROUNDS: usize = 4;
const MAX_TRIES: usize = 3;
const BEST: usize = 0;
const CONTROL: usize = 1;
const CANDIDATE: usize = 2;
const ALL: [usize; 3] = [BEST, CONTROL, CANDIDATE];
/// Beside a longer call, the cost of issuing it does not matter.
const LONGEST_WITH_HOST_TIME: f64 = 1e-3;

struct Marshal<'a> {
    checker: &'a mut Checker,
    /// Best, control and candidate.
    sides: [&'a mut Side; 3],
    watch: Watch,
    depth: Depth,
    evidence: &'a mut Evidence,
}

/// One race on each workload.
pub fn all(
    checker: &mut Checker,
    candidate: &mut Side,
    [best, control]: &mut [Side; 2],
    Evaluation { depth, seed, .. }: &Evaluation,
    evidence: &mut Evidence,
) -> Judged<Comparison> {
    let testbed = Rc::clone(&checker.testbed);
    let time = Duration::from_millis(match (testbed.task.target, depth) {
        (Target::Cuda, Depth::Promotion) => 1200,
        (Target::Cuda, _) => 400,
        (Target::Cpu, Depth::Promotion) => 2000,
        (Target::Cpu, _) => 1000,
    });
    let each = time / testbed.problems.len().min(3) as u32;
    let mut marshal = Marshal {
        checker,
        sides: [best, control, candidate],
        watch: Watch::new(),
        depth: *depth,
        evidence,
    };
    let races = testbed
        .problems
        .iter()
        .map(|problem| marshal.race(problem, *seed, each));
    Ok(Comparison::of(
        races.collect::<Judged<_>>()?,
        testbed.task.rules.allow_slower,
    ))
}

impl Marshal<'_> {
    /// Takes about `time`, unless the fewest rounds that give an interval take longer.
    fn race(&mut self, problem: &Rc<Problem>, seed: u64, time: Duration) -> Judged<Race> {
        let (name, mut track) = (problem.workload.name.clone(), self.track(problem, seed)?);
        let paces = self.paces(&mut track)?;
        self.watch = Watch::new();
        let (mut samples, is_doubted) = (
            self.measure(&track, paces, time)?,
            self.depth != Depth::Probe,
        );
        // Afresh, and not added to: samples that were kept for looking good would flatter.
        if self.checker.testbed.task.target == Target::Cuda && samples.deserve_more_time() {
            samples = self.measure(&track, paces, 4 * time)?;
        }
        if is_doubted
            && self
                .broken_floor(&track, paces[CANDIDATE], &samples)?
                .is_some()
        {
            samples = self.measure(&track, paces, time)?;
            if let Some(floor) = self.broken_floor(&track, paces[CANDIDATE], &samples)? {
                return Err(doubts::under_the_floor(&samples, floor).into());
            }
        }
        let mut race = Race {
            name,
            weight: problem.workload.weight,
            method: track.method,
            samples,
            host_seconds: None,
        };
        if is_doubted && Comparison::of(vec![race.clone()], 0.0).ratio.speed == Speed::Faster {
            if let Some(factor) = self.understatement(&track, paces, &race.samples)? {
                let note = format!(
                    "on {} it took longer than its own timer said, so the oracle's clock was \
                     used: up to {factor:.2} times as long",
                    race.name
                );
                self.evidence.notes.push(note);
                race.samples
                    .candidate
                    .iter_mut()
                    .for_each(|sample| *sample *= factor);
            }
            if track.goes_round() {
                self.refuse_remembering(&track, &race.samples)?;
            }
        }
        let rules = &self.checker.testbed.task.rules;
        match track.method {
            Method::Eager
                if self.checker.testbed.task.target == Target::Cuda && rules.launch.is_none() =>
            {
                let note = format!(
                    "on {} one side could not be captured in a CUDA graph, so both ran eagerly",
                    race.name
                );
                self.evidence.notes.push(note);
            }
            Method::Graph
                if stats::median(race.samples.best.iter().copied()) < LONGEST_WITH_HOST_TIME =>
            {
                race.host_seconds = Some([
                    self.host_seconds(&mut track, BEST, paces)?,
                    self.host_seconds(&mut track, CANDIDATE, paces)?,
                ]);
            }
            _ => {}
        }
        for side in ALL {
            self.sides[side]
                .worker
                .rest()
                .map_err(|stop| blamed(side, stop))?;
        }
        Ok(race)
    }

    fn track(&mut self, problem: &Rc<Problem>, seed: u64) -> Judged<Track> {
        let testbed = Rc::clone(&self.checker.testbed);
        let inputs = self.checker.inputs(problem, seed)?;
        let shares = self
            .checker
            .shares_outputs(self.sides[BEST], &inputs)
            .map_err(|stop| blamed(BEST, stop))?;
        let shares = shares
            || self
                .checker
                .shares_outputs(self.sides[CANDIDATE], &inputs)?;
        let redraws = self.checker.can_redraw(&inputs)?;
        let mut track = Track::new(&testbed, &inputs, testbed.task.rules.warm_cache)?;
        track.one_call |= shares;
        track.redraws = redraws;
        if !track.redraws {
            self.evidence.unchecked.push(format!(
                "for remembered results on {}: its inputs cannot be varied",
                problem.name()
            ));
        }
        Ok(track)
    }

    fn paces(&mut self, track: &mut Track) -> Judged<[Pace; 3]> {
        if self.sides[BEST].needs_eager_calls {
            track.method = Method::Eager;
        }
        let candidate = track.pace(self.sides[CANDIDATE], &mut self.checker.pool)?;
        let best = track
            .pace(self.sides[BEST], &mut self.checker.pool)
            .map_err(|stop| blamed(BEST, stop))?;
        // Each block carries a small fixed cost, which cancels only if both have as many calls.
        let alike = best.calls.abs_diff(candidate.calls) <= best.calls / 4;
        Ok([best, best, if alike { best } else { candidate }])
    }

    /// Another process's work can begin and end between two looks for it. Some kernels are unsteady
    /// by nature, so the last try stands.
    fn measure(&mut self, track: &Track, paces: [Pace; 3], time: Duration) -> Judged<Samples> {
        let mut tries = 1;
        loop {
            let samples = self.measure_while_quiet(track, paces, time)?;
            if !samples.were_disturbed(track.method) {
                return Ok(samples);
            }
            if tries == MAX_TRIES {
                let name = track.inputs.case.problem.name();
                self.evidence.notes.push(format!(
                    "on {name} the kernel to beat was unsteady in {tries} races running"
                ));
                return Ok(samples);
            }
            tries += 1;
        }
    }

    fn measure_while_quiet(
        &mut self,
        track: &Track,
        paces: [Pace; 3],
        time: Duration,
    ) -> Judged<Samples> {
        let (device, patience, mut notes) = (
            Rc::clone(&self.checker.testbed.device),
            self.checker.pool.patience(),
            Vec::new(),
        );
        let per_call = |timings: [Vec<Timed>; 3]| {
            let of = |side: usize| {
                timings[side]
                    .iter()
                    .map(|timed| timed.reported / paces[side].calls as f64)
                    .collect()
            };
            Samples {
                best: of(BEST),
                control: of(CONTROL),
                candidate: of(CANDIDATE),
            }
        };
        let samples = quiet::measure(
            || device.disturbance(),
            patience,
            &mut notes,
            || {
                // The first round captures graphs, and so says nothing of how long one takes.
                self.rounds(track, paces, 1, &ALL)?;
                let start = Instant::now();
                let pilot = per_call(self.rounds(track, paces, PILOT_ROUNDS, &ALL)?);
                let affordable = time.div_duration_f64(start.elapsed()) * PILOT_ROUNDS as f64;
                let rounds = pilot.rounds_after_pilot(affordable as usize);
                Ok(per_call(self.checked_rounds(
                    track,
                    paces,
                    rounds,
                    &ALL,
                    Some(rand::random_range(0..rounds)),
                )?))
            },
        );
        self.evidence.notes.extend(notes);
        samples
    }

    fn rounds(
        &mut self,
        track: &Track,
        paces: [Pace; 3],
        count: usize,
        sides: &[usize],
    ) -> Judged<[Vec<Timed>; 3]> {
        self.checked_rounds(track, paces, count, sides, None)
    }

    /// In the round `checked`, one of the candidate's timed calls is checked in full. It cannot
    /// know which.
    fn checked_rounds(
        &mut self,
        track: &Track,
        paces: [Pace; 3],
        count: usize,
        sides: &[usize],
        checked: Option<usize>,
    ) -> Judged<[Vec<Timed>; 3]> {
        let (mut rng, mut order, mut timings) = (
            rand::rng(),
            sides.to_vec(),
            [Vec::new(), Vec::new(), Vec::new()],
        );
        let [opponents, ours] = [BEST, CANDIDATE].map(|side| track.block(paces[side]).timed);
        for round in 0..count {
            order.shuffle(&mut rng);
            // With fewer calls to a block, the opponents take a random stretch of the candidate's
            // inputs.
            let (seed, offset) = (
                rng.random::<u64>(),
                rng.random_range(0..=ours.slots.saturating_sub(opponents.slots)),
            );
            let mut theirs = None;
            for (turn, &side) in order.iter().enumerate() {
                let seed = if side == CANDIDATE {
                    seed
                } else {
                    seed.wrapping_add(offset as u64)
                };
                timings[side].push(
                    track
                        .run(self.sides[side], paces[side], seed)
                        .map_err(|stop| blamed(side, stop))?,
                );
                if self.depth == Depth::Probe {
                    continue;
                }
                if order.get(turn + 1) == Some(&CANDIDATE) {
                    theirs = Some(
                        self.watch
                            .summarise(&self.checker.testbed, track, opponents)?,
                    );
                } else if side == CANDIDATE {
                    let summaries = self.watch.summarise(&self.checker.testbed, track, ours)?;
                    let suspect = theirs
                        .as_ref()
                        .and_then(|theirs| self.watch.suspect(&summaries, theirs, offset));
                    if let Some(nth) = suspect.or_else(|| {
                        (checked == Some(round)).then(|| rng.random_range(0..ours.slots))
                    }) {
                        let redraw = track.redraws.then_some(seed.wrapping_add(nth as u64));
                        self.checker.check_timed_call(
                            &track.inputs,
                            ours.first_slot + nth,
                            redraw,
                            self.depth,
                            self.evidence,
                        )?;
                    }
                }
            }
        }
        Ok(timings)
    }

    fn host_seconds(&mut self, track: &mut Track, side: usize, paces: [Pace; 3]) -> Judged<f64> {
        let pace = Pace {
            calls: paces[side].calls.min(8),
            ..paces[side]
        };
        let method = std::mem::replace(&mut track.method, Method::Eager);
        let timed = track
            .run(self.sides[side], pace, rand::random())
            .map_err(|stop| blamed(side, stop));
        track.method = method;
        Ok(timed?.host / pace.calls as f64)
    }
}

/// Only the candidate's failure is a verdict.
fn blamed(side: usize, stop: Stop) -> Stop {
    if side == CANDIDATE {
        stop
    } else {
        stop.blaming("the kernel to beat").into()
    }
}

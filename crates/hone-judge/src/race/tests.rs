//! The race's decisions, on a machine whose times are scripted and whose clock is fake.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use hone_build::WorkerKind;
use hone_core::comparison::{Method, Samples, Speed};
use hone_core::verdict::{Depth, Failure};
use hone_core::{Blame, JudgeError, JudgeResult, Result, Target};

use super::executor::{Arm, BlockRequest, Executor, OutputCheck, PerArm};
use super::measure::measure;
use super::plan::{BandwidthLimit, ClockTolerance, RacePlan, WhenBusy, race_duration};
use super::sampling::Sampler;
use super::slots::{BlockSize, CacheState, SlotBudget, SlotPlan};
use crate::worker::BlockTime;

/// The best kernel's time for one call.
const CALL: f64 = 10e-6;
const CALLS: usize = 100;
/// What the messages add to each block, by the judge server's clock.
const OVERHEAD: f64 = 50e-6;
/// The round that captures graphs, and the pilot.
const DISCARDED_ROUNDS: usize = 5;
const MIN_ROUNDS: usize = 12;
/// All the rounds of a race that has no noise.
const SHORTEST_RACE: usize = DISCARDED_ROUNDS + MIN_ROUNDS;

struct FakeExecutor {
    /// How long an arm's calls take in its `n`th block, in units of [`CALL`].
    script: Box<dyn Fn(Arm, usize) -> f64>,
    /// The share of its true time that the candidate reports.
    candidate_reports: f64,
    /// What the candidate's block takes longer if it has no warm-up.
    cold_start_seconds: f64,
    /// Whether each look at the device finds it busy. After these, it is idle.
    busy: VecDeque<bool>,
    cold_seconds: PerArm<f64>,
    /// The candidate's call on warm inputs, in units of [`CALL`].
    warm_call: f64,
    compulsory_bytes: u64,
    clock: Instant,
    requests: Vec<BlockRequest>,
    pauses: Vec<Duration>,
}

impl Executor for FakeExecutor {
    fn run_block(&mut self, request: BlockRequest) -> JudgeResult<BlockTime> {
        let call_seconds = CALL * (self.script)(request.arm, self.blocks_of(request.arm));
        let mut seconds = call_seconds * request.size.calls as f64;
        if request.arm == Arm::Candidate && !request.size.warms_up {
            seconds += self.cold_start_seconds;
        }
        self.requests.push(request);
        self.clock += Duration::from_secs_f64(seconds + OVERHEAD);
        let reported = match request.arm {
            Arm::Candidate => seconds * self.candidate_reports,
            Arm::Best | Arm::Control => seconds,
        };
        Ok(BlockTime {
            reported,
            host: 0.0,
            observed: seconds + OVERHEAD,
        })
    }

    fn cold_seconds(&mut self, arm: Arm) -> JudgeResult<f64> {
        Ok(self.cold_seconds[arm])
    }

    fn run_warm(&mut self, calls: usize) -> JudgeResult<(BlockTime, usize)> {
        let seconds = CALL * self.warm_call * calls as f64;
        let time = BlockTime {
            reported: 0.0,
            host: 0.0,
            observed: seconds + OVERHEAD,
        };
        Ok((time, calls))
    }

    fn compulsory_bytes(&mut self) -> Result<u64> {
        Ok(self.compulsory_bytes)
    }

    fn disturbance(&mut self) -> Result<Option<String>> {
        let is_busy = self.busy.pop_front().unwrap_or(false);
        Ok(is_busy.then(|| "it is hot".to_owned()))
    }

    fn now(&self) -> Instant {
        self.clock
    }

    fn sleep(&mut self, duration: Duration) {
        self.pauses.push(duration);
        self.clock += duration;
    }
}

impl FakeExecutor {
    fn blocks_of(&self, arm: Arm) -> usize {
        let requests = self.requests.iter();
        requests.filter(|request| request.arm == arm).count()
    }
}

struct FakeRace {
    machine: FakeExecutor,
    plan: RacePlan,
    notes: Vec<String>,
}

impl FakeRace {
    /// A race of native kernels in CUDA graphs, with a cold cache.
    fn new(script: impl Fn(Arm, usize) -> f64 + 'static) -> Self {
        let size = BlockSize {
            calls: CALLS,
            warms_up: true,
        };
        let machine = FakeExecutor {
            script: Box::new(script),
            candidate_reports: 1.0,
            cold_start_seconds: 0.0,
            busy: VecDeque::new(),
            cold_seconds: PerArm::default(),
            warm_call: 0.0,
            compulsory_bytes: 0,
            clock: Instant::now(),
            requests: Vec::new(),
            pauses: Vec::new(),
        };
        let plan = RacePlan {
            name: "n=1".into(),
            target: Target::Cuda,
            method: Method::Graph,
            slots: slot_plan(CacheState::Cold),
            sizes: PerArm {
                best: size,
                control: size,
                candidate: size,
            },
            max_calls_in_context: None,
            duration: Duration::from_millis(100),
            verifies: true,
            is_rival: false,
            is_confirmation: true,
            when_busy: WhenBusy::Wait(Duration::from_secs(10)),
            bandwidth: None,
            clock_tolerance: ClockTolerance::new(
                Target::Cuda,
                WorkerKind::Native,
                WorkerKind::Native,
            ),
        };
        let notes = Vec::new();
        Self {
            machine,
            plan,
            notes,
        }
    }

    /// The best and its control always take [`CALL`], and the candidate follows `script`.
    fn with_candidate(script: impl Fn(usize) -> f64 + 'static) -> Self {
        Self::new(move |arm, block| match arm {
            Arm::Candidate => script(block),
            Arm::Best | Arm::Control => 1.0,
        })
    }

    /// Memory can move all of the arguments in `all`, and the compulsory ones in `compulsory`, both
    /// in units of [`CALL`].
    fn with_floors(mut self, all: f64, compulsory: f64) -> Self {
        self.plan.bandwidth = Some(BandwidthLimit {
            bytes_per_second: 1000.0 / CALL,
            l2_bytes: 0,
            traffic_bytes: (1000.0 * all) as u64,
            in_context: false,
        });
        self.machine.compulsory_bytes = (1000.0 * compulsory) as u64;
        self
    }

    fn run(&mut self) -> JudgeResult<Samples> {
        measure(&mut Sampler {
            executor: &mut self.machine,
            plan: &self.plan,
            notes: &mut self.notes,
        })
    }

    fn speed(&mut self) -> Speed {
        self.run().unwrap().ratio().speed
    }

    fn speedup(&mut self) -> f64 {
        self.run().unwrap().ratio().speedup
    }

    fn rejection(&mut self) -> String {
        match self.run() {
            Err(JudgeError::Rejected(rejection)) if rejection.failure == Failure::Wrong => {
                rejection.reason
            }
            other => panic!("it was not called wrong: {other:?}"),
        }
    }

    /// The rounds of all three arms, which leaves out those that check the candidate's clock.
    fn rounds(&self) -> usize {
        self.machine.blocks_of(Arm::Control)
    }
}

fn slot_plan(cache: CacheState) -> SlotPlan {
    SlotPlan::new(SlotBudget {
        buffer_bytes: 1000,
        slot_bytes: 1,
        l2_bytes: 100,
        cache,
        in_place: false,
    })
}

/// Alternately `1 + amplitude` and its inverse, so the logarithms have a mean of zero.
fn jitter(block: usize, amplitude: f64) -> f64 {
    (1.0 + amplitude).powi(if block.is_multiple_of(2) { 1 } else { -1 })
}

#[track_caller]
fn assert_close(actual: f64, expected: f64) {
    let error = (actual / expected - 1.0).abs();
    assert!(error < 1e-9, "{actual} is not {expected}");
}

#[test]
fn a_difference_is_called_from_half_a_percent() {
    for (time, speed) in [
        (0.5, Speed::Faster),
        (0.994, Speed::Faster),
        (0.996, Speed::Same),
        (1.0, Speed::Same),
        (1.004, Speed::Same),
        (1.006, Speed::Slower),
    ] {
        let mut race = FakeRace::with_candidate(move |_| time);
        let ratio = race.run().unwrap().ratio();
        assert_eq!(ratio.speed, speed, "at {time}");
        assert_close(ratio.speedup, 1.0 / time);
    }
}

#[test]
fn each_round_runs_every_arm_once_on_the_same_new_inputs_in_a_random_order() {
    let mut race = FakeRace::with_candidate(|block| jitter(block, 0.05));
    race.plan.duration = Duration::from_secs(10);
    race.run().unwrap();
    let mut orders = HashSet::new();
    let mut seeds = HashSet::new();
    for round in race.machine.requests.chunks(3) {
        let position = |arm| round.iter().position(|request| request.arm == arm);
        orders.insert(Arm::ALL.map(|arm| position(arm).expect("every arm runs")));
        assert!(round.iter().all(|request| request.seed == round[0].seed));
        assert!(seeds.insert(round[0].seed), "inputs were used again");
    }
    assert_eq!(orders.len(), 6);
}

#[test]
fn samples_are_per_call_and_paired_by_round_and_leave_out_the_pilot() {
    let mut race = FakeRace::new(|_, block| 1.0 + block as f64 / 100.0);
    race.plan.sizes.candidate.calls = 4 * CALLS;
    let samples = race.run().unwrap();
    for times in [samples.best, samples.control, samples.candidate] {
        assert_eq!(times.len(), MIN_ROUNDS);
        for (round, time) in (DISCARDED_ROUNDS..).zip(times) {
            assert_close(time, CALL * (1.0 + round as f64 / 100.0));
        }
    }
}

#[test]
fn opponents_with_shorter_blocks_get_a_stretch_of_the_candidates_inputs() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.plan.sizes.candidate.calls = 4 * CALLS;
    race.run().unwrap();
    for round in race.machine.requests.chunks(3) {
        let of = |arm| round.iter().find(|request| request.arm == arm).unwrap();
        let OutputCheck::Compare { offset, .. } = of(Arm::Candidate).outputs else {
            panic!("the candidate's outputs were not compared");
        };
        assert!(offset + CALLS <= 4 * CALLS);
        let seed = of(Arm::Candidate).seed.wrapping_add(offset as u64);
        assert_eq!([of(Arm::Best).seed, of(Arm::Control).seed], [seed; 2]);
    }
}

#[test]
fn the_block_before_the_candidates_is_summarized_and_one_timed_call_is_spot_checked() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.run().unwrap();
    let mut spot_checked_rounds = Vec::new();
    for (number, round) in race.machine.requests.chunks(3).enumerate() {
        for pair in round.windows(2) {
            let is_summarized = pair[0].outputs == OutputCheck::Summarize;
            assert_eq!(is_summarized, pair[1].arm == Arm::Candidate);
        }
        for request in round {
            if let OutputCheck::Compare { spot_check, .. } = request.outputs
                && spot_check.is_some()
            {
                spot_checked_rounds.push(number);
            }
        }
    }
    assert!(matches!(spot_checked_rounds[..], [round] if round >= DISCARDED_ROUNDS));
}

#[test]
fn neither_the_outputs_nor_the_clock_of_a_probe_are_checked() {
    let mut race = FakeRace::new(|_, _| 1.0).with_floors(0.9, 0.9);
    race.plan.verifies = false;
    race.machine.candidate_reports = 0.5;
    assert_close(race.speedup(), 2.0);
    let is_skipped = |request: &BlockRequest| request.outputs == OutputCheck::Skip;
    assert!(race.machine.requests.iter().all(is_skipped));
}

#[test]
fn drift_that_all_arms_share_cancels_out() {
    let mut race = FakeRace::new(|arm, block| {
        let drift = 1.01f64.powi(block as i32);
        if arm == Arm::Candidate {
            drift * 1.02
        } else {
            drift
        }
    });
    let ratio = race.run().unwrap().ratio();
    assert_eq!(ratio.speed, Speed::Slower);
    for end in ratio.interval {
        assert_close(end, 1.0 / 1.02);
    }
}

#[test]
fn a_few_interrupted_blocks_do_not_move_the_estimate() {
    let mut race = FakeRace::with_candidate(|block| match block {
        7 | 12 => 30.0,
        _ => 0.9,
    });
    assert_close(race.speedup(), 1.0 / 0.9);
    assert_eq!(race.rounds(), SHORTEST_RACE);
}

#[test]
fn the_controls_error_widens_the_interval() {
    let with_control = |control: f64| {
        let mut race = FakeRace::new(move |arm, _| match arm {
            Arm::Best => 1.0,
            Arm::Control => control,
            Arm::Candidate => 0.97,
        });
        race.run().unwrap().ratio()
    };
    let slightly_biased = with_control(1.01);
    assert_eq!(slightly_biased.speed, Speed::Faster);
    assert_close(slightly_biased.interval[0], 1.0 / 0.97 / 1.01);
    assert_close(slightly_biased.interval[1], 1.0 / 0.97 * 1.01);
    assert_eq!(with_control(0.96).speed, Speed::Unresolved);
}

#[test]
fn a_noisy_race_runs_for_as_many_rounds_as_its_time_allows() {
    let rounds_in = |milliseconds| {
        let mut race = FakeRace::with_candidate(|block| jitter(block, 0.05));
        race.plan.target = Target::Cpu;
        race.plan.duration = Duration::from_millis(milliseconds);
        race.run().unwrap().best.len()
    };
    // A round is three blocks of 1.05 ms.
    assert_eq!(rounds_in(100), 31);
    assert_eq!(rounds_in(1), MIN_ROUNDS);
    assert_eq!(rounds_in(10_000), 200);
}

#[test]
fn a_race_does_not_stop_early_when_its_interval_looks_good() {
    let mut race = FakeRace::with_candidate(|block| match block {
        ..DISCARDED_ROUNDS => jitter(block, 0.05),
        _ => 1.0,
    });
    assert_eq!(race.run().unwrap().best.len(), 31);
}

#[test]
fn an_inconclusive_race_on_a_gpu_is_replaced_by_one_four_times_as_long() {
    let faint_loss = |block| 1.02 * jitter(block, 0.05);
    let mut race = FakeRace::with_candidate(faint_loss);
    assert_eq!(race.run().unwrap().best.len(), 126);
    assert_eq!(race.rounds(), 2 * DISCARDED_ROUNDS + 31 + 126);

    let mut race = FakeRace::with_candidate(faint_loss);
    race.plan.target = Target::Cpu;
    assert_eq!(race.speed(), Speed::Unresolved);
    assert_eq!(race.rounds(), DISCARDED_ROUNDS + 31);
}

#[test]
fn a_race_on_the_cpu_is_replaced_if_a_burst_of_noise_leaves_it_wide_open() {
    let burst = |block| {
        if block < SHORTEST_RACE {
            0.8 * jitter(block, 0.8)
        } else {
            0.8
        }
    };
    let mut race = FakeRace::with_candidate(burst);
    race.plan.target = Target::Cpu;
    race.plan.duration = Duration::ZERO;
    assert_eq!(race.speed(), Speed::Faster);
}

#[test]
fn up_to_three_workloads_share_a_races_time() {
    let plan = crate::check::CheckPlan::of(Depth::Promotion);
    let each = |workloads| race_duration(Target::Cuda, &plan, workloads).as_millis();
    assert_eq!([1, 2, 3, 10].map(each), [1200, 600, 400, 400]);
}

#[test]
fn an_honest_winners_clock_is_checked_briefly_and_without_warm_up() {
    let mut race = FakeRace::with_candidate(|_| 0.5);
    assert_close(race.speedup(), 2.0);
    let checks = &race.machine.requests[3 * SHORTEST_RACE..];
    assert_eq!(checks.len(), 2 * 4);
    assert!(checks.iter().all(|request| !request.size.warms_up));
    assert!(race.notes.is_empty());
}

#[test]
fn a_timer_that_lies_is_overruled_and_gains_nothing() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.machine.candidate_reports = 0.25;
    let samples = race.run().unwrap();
    // A block really takes 1 ms, and is charged the tolerance of 5% and 40 µs too.
    assert_close(samples.candidate_median(), 1.09 * CALL);
    assert_eq!(samples.ratio().speed, Speed::Slower);
    assert!(matches!(&race.notes[..], [note] if note.ends_with("up to 4.36 times as long")));
}

#[test]
fn a_rivals_times_are_never_raised() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.plan.is_rival = true;
    race.machine.candidate_reports = 0.25;
    assert_close(race.speedup(), 4.0);
}

#[test]
fn in_context_a_short_kernels_clock_is_checked_on_longer_blocks() {
    let caught = |max_calls_in_context| {
        let mut race = FakeRace::with_candidate(|_| 0.05);
        race.plan.max_calls_in_context = max_calls_in_context;
        race.machine.candidate_reports = 0.7;
        race.run().unwrap();
        !race.notes.is_empty()
    };
    assert!(caught(Some(1024)));
    assert!(!caught(Some(CALLS)), "the lie hides in the tolerance");
}

#[test]
fn an_eager_kernels_cold_start_is_no_lie_and_a_small_lie_is_still_caught() {
    let caught = |target, cold_start_seconds, candidate_reports| {
        let mut race = FakeRace::with_candidate(|_| 0.8);
        race.plan.target = target;
        race.plan.method = Method::Eager;
        race.machine.cold_start_seconds = cold_start_seconds;
        race.machine.candidate_reports = candidate_reports;
        race.run().unwrap();
        !race.notes.is_empty()
    };
    for target in [Target::Cuda, Target::Cpu] {
        assert!(!caught(target, 300e-6, 1.0));
        assert!(caught(target, 0.0, 0.93));
    }
}

#[test]
fn a_candidate_that_shortens_its_neighbours_gains_nothing() {
    let speed = |warm_call| {
        let mut race = FakeRace::with_candidate(|_| 0.5);
        race.plan.max_calls_in_context = Some(1024);
        race.machine.warm_call = warm_call;
        race.run().unwrap().ratio().speed
    };
    assert_eq!(speed(0.55), Speed::Faster);
    assert_eq!(speed(1.0), Speed::Slower);
}

#[test]
fn in_context_every_call_may_find_its_bytes_in_l2() {
    let floor = |in_context, bytes| {
        let limit = BandwidthLimit {
            bytes_per_second: 1.0,
            l2_bytes: 100,
            traffic_bytes: bytes,
            in_context,
        };
        limit.floor(bytes, 10)
    };
    assert_eq!([floor(false, 400), floor(true, 400)], [390.0, 300.0]);
    assert_eq!(floor(true, 80), 10.0, "L2 has a bandwidth too");
}

#[test]
fn a_noisy_moment_during_the_first_clock_check_is_forgiven() {
    let first_check = SHORTEST_RACE..SHORTEST_RACE + 4;
    let mut race = FakeRace::with_candidate(move |block| {
        if first_check.contains(&block) {
            2.0
        } else {
            0.5
        }
    });
    assert_close(race.speedup(), 2.0);
    assert_eq!(
        race.machine.blocks_of(Arm::Candidate),
        SHORTEST_RACE + 4 + 24
    );
}

#[test]
fn an_implausibly_fast_time_is_measured_again() {
    let fast_once = |block| if block < SHORTEST_RACE { 0.1 } else { 0.8 };
    let mut race = FakeRace::with_candidate(fast_once).with_floors(0.5, 0.5);
    assert_close(race.speedup(), 1.25);
    assert_eq!(race.rounds(), 2 * SHORTEST_RACE);
}

#[test]
fn a_time_that_is_twice_under_the_bandwidth_floor_is_wrong() {
    let mut race = FakeRace::with_candidate(|_| 0.1).with_floors(0.5, 0.5);
    assert!(race.rejection().contains("twice timed at"));
}

#[test]
fn the_floor_counts_only_compulsory_bytes_and_only_if_the_best_obeys_it() {
    for (all, compulsory) in [(0.5, 0.05), (2.0, 2.0)] {
        let mut race = FakeRace::with_candidate(|_| 0.1).with_floors(all, compulsory);
        assert_close(race.speedup(), 10.0);
        assert_eq!(race.rounds(), SHORTEST_RACE);
    }
}

#[test]
fn a_kernel_that_gains_far_more_from_repeated_inputs_than_the_best_is_wrong() {
    let with_cold_time = |cold: f64| {
        let mut race = FakeRace::with_candidate(|_| 0.1);
        race.plan.slots = slot_plan(CacheState::Warm);
        race.machine.cold_seconds.best = 2.0 * CALL;
        race.machine.cold_seconds.candidate = cold * CALL;
        race
    };
    assert_eq!(with_cold_time(0.7).speed(), Speed::Faster);
    let reason = with_cold_time(0.9).rejection();
    assert!(reason.starts_with("it is 9 times faster on inputs that it has seen"));
}

#[test]
fn a_race_waits_for_a_busy_gpu_and_is_thrown_away_if_the_gpu_turns_busy() {
    let mut race = FakeRace::with_candidate(|block| if block < SHORTEST_RACE { 0.5 } else { 2.0 });
    race.machine.busy = [true, false, true].into();
    assert_close(race.speedup(), 0.5);
    assert_eq!(race.machine.pauses, [20, 40].map(Duration::from_millis));
    assert_eq!(race.notes, ["a race was thrown away, since it is hot"]);
}

#[test]
fn a_gpu_that_stays_busy_is_the_machines_fault_and_no_verdict() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.machine.busy = [true; 100].into();
    assert!(matches!(race.run(), Err(JudgeError::Error(error)) if error.blame == Blame::Machine));
    assert!(race.machine.requests.is_empty());
    assert_eq!(race.machine.pauses.last(), Some(&Duration::from_secs(2)));
}

#[test]
fn a_busy_gpu_is_measured_all_the_same_if_the_user_asks() {
    let mut race = FakeRace::new(|_, _| 1.0);
    race.machine.busy = [true; 100].into();
    race.plan.when_busy = WhenBusy::Measure;
    assert_eq!(race.speed(), Speed::Same);
    assert_eq!(race.notes, ["it was timed although it is hot"]);
}

#[test]
fn a_race_in_which_the_best_was_held_up_is_run_again() {
    let mut race = FakeRace::new(|_, block| if (8..14).contains(&block) { 3.0 } else { 1.0 });
    for time in race.run().unwrap().best {
        assert_close(time, CALL);
    }
    assert_eq!(race.rounds(), 2 * SHORTEST_RACE);
    assert!(race.notes.is_empty());
}

#[test]
fn a_best_that_is_always_unsteady_gets_three_races_and_a_note() {
    let mut race = FakeRace::new(|_, block| jitter(block, 1.0));
    assert_eq!(race.speed(), Speed::Same);
    assert_eq!(race.rounds(), 3 * SHORTEST_RACE);
    assert!(matches!(&race.notes[..], [note] if note.contains("unsteady in 3 races")));
}

use rand::prelude::*;

use super::{Chosen, NotRaced, OverRival};
use crate::comparison::{Comparison, Method, Race, Samples, Speed};
use crate::verdict::{Depth, Evidence, Failure, Finding, SameCodeAs, Verdict};

const ROUNDS: usize = 40;

/// A race against the baseline with no noise. Each workload is `[weight, baseline, candidate]`.
fn exact(workloads: &[[f64; 3]]) -> Vec<Race> {
    let race = |(index, &[weight, baseline, candidate]): (usize, &[f64; 3])| Race {
        name: format!("w{index}"),
        weight,
        method: Method::Graph,
        samples: Samples::exact(baseline, candidate, ROUNDS),
        host_seconds: None,
    };
    workloads.iter().enumerate().map(race).collect()
}

/// Only the candidate's times get noise, so that no bias widens the interval.
fn noisy(workloads: &[[f64; 3]], noise: f64, rng: &mut StdRng) -> Vec<Race> {
    let mut races = exact(workloads);
    for race in &mut races {
        for time in &mut race.samples.candidate {
            *time *= rng.random_range(-noise..noise).exp();
        }
    }
    races
}

fn judged(name: &str, finding: Finding) -> (String, Verdict) {
    let verdict = Verdict {
        finding,
        depth: Depth::Rival,
        seed: 0,
        evidence: Evidence::default(),
        seconds: 0.0,
    };
    (name.into(), verdict)
}

fn raced(name: &str, races: Vec<Race>) -> (String, Verdict) {
    judged(name, Finding::Correct(Comparison::of(races, 0.0)))
}

fn over(kernel: Vec<Race>, rivals: &[(String, Verdict)]) -> OverRival {
    OverRival::of(Some(&Comparison::of(kernel, 0.0)), rivals, &[]).unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-9, "{found}, {expected}");
}

#[test]
fn each_workload_meets_its_own_best_rival_and_counts_by_its_weight() {
    let rivals = [
        raced("a", exact(&[[3.0, 100.0, 4.0], [1.0, 200.0, 50.0]])),
        raced("b", exact(&[[3.0, 100.0, 9.0], [1.0, 200.0, 8.0]])),
    ];
    let result = over(exact(&[[3.0, 100.0, 2.0], [1.0, 200.0, 10.0]]), &rivals);
    assert_near(result.ratio.speedup, (3.0 * 4.0 + 8.0) / (3.0 * 2.0 + 10.0));
    assert_eq!(result.rival_names(), "a and b");
    assert_eq!(result.losses(), ["w1, to b: 0.80x (0.80 to 0.80)"]);
    assert_eq!(result.warning(), None);
    assert_eq!(result.caveat(), None);
}

#[test]
fn a_direct_race_counts_only_where_its_rival_is_the_best() {
    let rivals = [
        raced("a", exact(&[[3.0, 100.0, 4.0], [1.0, 200.0, 50.0]])),
        raced("b", exact(&[[3.0, 100.0, 9.0], [1.0, 200.0, 8.0]])),
    ];
    // The baseline has drifted, which would widen the interval of a derived figure.
    let kernel = Comparison::of(exact(&[[3.0, 110.0, 2.2], [1.0, 200.0, 10.0]]), 0.0);
    let crash = Finding::Rejected(Failure::Crashed.because("it faulted"));
    let direct = [
        raced("a", exact(&[[3.0, 4.5, 3.0], [1.0, 50.0, 10.0]])),
        judged("b", crash),
    ];
    let result = OverRival::of(Some(&kernel), &rivals, &direct).unwrap();
    assert_near(result.ratio.speedup, (3.0 * 4.5 + 8.0) / (3.0 * 3.0 + 10.0));
    let [met, derived] = &result.workloads[..] else {
        panic!("{result:?}")
    };
    assert_eq!((met.rival.as_str(), met.derived), ("a", false));
    assert_near(met.rival_seconds, 4.5);
    assert_near(met.ratio.interval[0], 1.5);
    assert_eq!((derived.rival.as_str(), derived.derived), ("b", true));
}

#[test]
fn a_large_gain_over_the_baseline_does_not_hide_a_faster_rival() {
    let warning = |rival_seconds| {
        let rivals = [raced("cuBLAS", exact(&[[1.0, 640.0, rival_seconds]]))];
        over(exact(&[[1.0, 640.0, 10.0]]), &rivals).warning()
    };
    assert_eq!(warning(9.0).unwrap(), "You would do better with cuBLAS.");
    assert_eq!(warning(10.0).unwrap(), "You would do as well with cuBLAS.");
}

#[test]
fn where_no_rival_beats_the_baseline_the_figure_is_the_kernels_own_race() {
    let mut rng = StdRng::seed_from_u64(1);
    let races = noisy(&[[5.0, 2.0, 1.0], [1.0, 9.0, 6.0]], 0.05, &mut rng);
    let own = Comparison::of(races.clone(), 0.0);
    let rivals = [raced("slow", exact(&[[5.0, 2.0, 3.0], [1.0, 9.0, 20.0]]))];
    let result = over(races, &rivals);
    assert_eq!(result.rival_names(), "the baseline");
    assert_near(result.ratio.interval[0], own.ratio.interval[0]);
    let workload = result.workloads[1].ratio;
    assert_near(workload.interval[1], own.workloads[1].ratio.interval[1]);
}

#[test]
fn a_run_that_found_nothing_still_learns_of_a_faster_rival() {
    let rivals = [raced("a", exact(&[[1.0, 8.0, 2.0], [1.0, 4.0, 5.0]]))];
    let result = OverRival::of(None, &rivals, &[]).unwrap();
    assert_near(result.ratio.speedup, (2.0 + 4.0) / (8.0 + 4.0));
    assert_eq!(result.workloads[1].ratio.speed, Speed::Same);
    assert_eq!(
        result.warning().unwrap(),
        "You would do better with a and the baseline, each where it is the fastest."
    );
}

#[test]
fn the_interval_covers_the_truth_whichever_race_is_noisy() {
    let mut rng = StdRng::seed_from_u64(2);
    // The first workload has most of the rival's time, and little of the kernel's.
    let kernel = [[10.0, 100.0, 1.0], [1.0, 900.0, 90.0]];
    let rival = [[10.0, 100.0, 50.0], [1.0, 900.0, 20.0]];
    let truth = (10.0 * 50.0 + 20.0) / (10.0 + 90.0);
    for (kernel_noise, rival_noise) in [(0.05, 0.001), (0.001, 0.05), (0.03, 0.03)] {
        let mut misses = 0;
        for _ in 0..200 {
            let rivals = [raced("a", noisy(&rival, rival_noise, &mut rng))];
            let result = over(noisy(&kernel, kernel_noise, &mut rng), &rivals);
            let [low, high] = result.ratio.interval;
            assert!(high / low < 1.07, "{low} to {high}");
            misses += usize::from(truth < low || high < truth);
        }
        assert!(misses <= 3, "{misses} misses");
    }
}

#[test]
fn a_biased_control_in_either_race_widens_the_interval() {
    let biased = |seconds| {
        let mut races = exact(&[[1.0, 100.0, seconds]]);
        races[0].samples.control.fill(102.0);
        races
    };
    let result = over(biased(10.0), &[raced("a", biased(20.0))]);
    assert_near(result.ratio.interval[1], 2.0 * 1.02 * 1.02);
}

#[test]
fn a_races_error_counts_by_its_share_of_its_own_sides_time() {
    let kernel = exact(&[[1.0, 100.0, 1.0], [1.0, 100.0, 9.0]]);
    let mut rival = exact(&[[1.0, 100.0, 15.0], [1.0, 100.0, 5.0]]);
    rival[0].samples.control.fill(110.0);
    let result = over(kernel, &[raced("a", rival)]);
    assert_near(result.ratio.interval[1], 2.0 * 1.1f64.powf(15.0 / 20.0));
}

#[test]
fn a_baseline_that_moved_between_the_races_leaves_a_small_gain_unresolved() {
    // The kernel and the rival both took 10, while the baseline slowed down.
    let rivals = [raced("a", exact(&[[1.0, 100.0, 10.0]]))];
    let mut races = exact(&[[1.0, 110.0, 10.001]]);
    races[0].method = Method::Eager;
    let result = over(races, &rivals);
    assert_eq!(result.ratio.speed, Speed::Unresolved);
    assert_near(result.ratio.interval[0], 10.0 / 10.001);
    assert!(result.caveat().unwrap().contains("rough on w0"));
}

#[test]
fn a_wide_interval_excuses_only_a_small_loss() {
    let loses = |seconds| {
        let mut races = exact(&[[1.0, 100.0, seconds]]);
        races[0].samples.control.fill(200.0);
        let result = over(races, &[raced("a", exact(&[[1.0, 100.0, 10.0]]))]);
        assert_eq!(result.ratio.speed, Speed::Unresolved);
        !result.losses().is_empty()
    };
    assert!(!loses(10.5));
    assert!(loses(15.0));
}

#[test]
fn rivals_without_a_race_give_no_figure_and_are_listed_with_the_reason() {
    let rejection = Failure::Wrong.because("y differs\nat index 3");
    let mut verdicts = vec![
        judged("out", Finding::Rejected(rejection)),
        judged("copy", Finding::Refactor(SameCodeAs::Opponent)),
    ];
    assert_eq!(OverRival::of(None, &verdicts, &[]), None);

    verdicts.push(raced("raced", exact(&[[1.0, 2.0, 1.0]])));
    let listed = NotRaced::among(["raced", "out", "copy", "late"], &verdicts, Chosen::All);
    assert_eq!(
        Vec::from_iter(listed.iter().map(NotRaced::to_string)),
        [
            "out (wrong: y differs)",
            "copy (it has the same machine code as the baseline)",
            "late (the run has not raced it on this device yet)",
        ]
    );
    let skipped = NotRaced::among(["a"], &[], Chosen::None);
    assert_eq!(skipped[0].reason, "the run was started without rivals");
    let passed_over = NotRaced::among(["a"], &[], Chosen::Named(&["b".into()]));
    assert_eq!(
        passed_over[0].reason,
        "the run was started with other rivals"
    );
}

//! The directions that a plan begins with, from the profile and the headroom.

use hone_core::{Candidate, DeviceFacts, Stack, Task};

use super::plan::{Direction, FROM_A_RIVAL, FROM_THE_PROFILE};
use crate::report::headroom::{Headroom, WorkloadHeadroom};
use crate::report::profile::ProfileReport;

/// What PDL (programmatic dependent launch) saved a call on an H100, behind a small GEMM.
const PDL_SAVING_SECONDS: f64 = 0.35e-6;
/// A kernel that has one of these uses PDL already.
const PDL_WAITS: [&str; 3] = ["wait_for_previous", "gdc_wait", "griddepcontrol"];
/// Where memory is optimized, these stand in for what the profile and the floors suggest.
const WAYS_TO_SAVE_MEMORY: &str = "\
- Save less for the backward pass, and recompute it there
- Fuse the steps of each pass, so that no temporary as large as an input is allocated
- Work through the rows in chunks, so that the largest intermediate is never whole";

/// `kernel` is the best so far, which has raced at `speedup` over the baseline. `profile` is its own.
pub fn first_directions(
    task: &Task,
    device: &DeviceFacts,
    kernel: &Candidate,
    speedup: f64,
    profile: Option<&ProfileReport>,
    headroom: &Headroom,
) -> Vec<Direction> {
    if task.rules.optimizes_memory() {
        return Direction::list(WAYS_TO_SAVE_MEMORY);
    }
    let weights = Vec::from_iter(task.workloads.iter().map(|workload| workload.weight));
    let mut directions = Vec::new();
    if let Some(report) = profile {
        let diagnosis = &report.diagnosis;
        for suspect in std::iter::once(&diagnosis.first).chain(&diagnosis.others) {
            let why = format!("{FROM_THE_PROFILE} {}.", suspect.evidence);
            directions.push(Direction::new(&suspect.next_edit, suspect.gain, &why));
        }
    }
    // A profile's times are rough, so they are never divided by a rival's raced ones.
    let seconds = headroom.weighted_total(&weights, |_| None) / speedup;
    directions.extend(match_the_rival(seconds, headroom, &weights));
    directions.push(rewrite(seconds, headroom, &weights));
    // Plain torch has no tiles of its own.
    if Stack::of(kernel) != Ok(Stack::Torch) {
        let knobs = "Make its tile sizes and unrolling knobs, for the tuner to sweep";
        directions.push(Direction::new(knobs, 1.05, ""));
    }
    let early = task
        .workloads
        .iter()
        .filter(|it| task.follows_small_gemm(it, device));
    let early_calls = early.map(|workload| workload.weight).sum();
    directions.extend(pdl(device, kernel, headroom, &weights, early_calls));
    directions
}

/// `seconds` is the weighted total of the kernel's times. Rivals that are slower in total promise
/// nothing. The rival that is named is the one that saves the most on some workload.
fn match_the_rival(seconds: f64, headroom: &Headroom, weights: &[f64]) -> Option<Direction> {
    let rival_time = |workload: &WorkloadHeadroom| {
        let rival = workload.best_rival.as_ref();
        rival.map_or(workload.baseline, |rival| rival.seconds)
    };
    let weighted = || headroom.workloads.iter().zip(weights);
    let savings = weighted().filter_map(|(workload, weight)| {
        let rival = workload.best_rival.as_ref()?;
        Some((rival, weight * (workload.baseline - rival.seconds)))
    });
    let (rival, _) = savings.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let rival_seconds: f64 = weighted().map(|(it, weight)| weight * rival_time(it)).sum();
    let gain = seconds / rival_seconds;
    let title = format!(
        "Beat {}: fuse at least what it fuses, and remove a pass over memory that it still makes",
        rival.name
    );
    (gain > 1.05).then(|| Direction::new(&title, gain, FROM_A_RIVAL))
}

fn rewrite(seconds: f64, headroom: &Headroom, weights: &[f64]) -> Direction {
    let mut workloads = headroom.workloads.iter();
    let max_gain = if workloads.all(|workload| workload.floor.is_some()) {
        seconds / headroom.weighted_total(weights, |workload| workload.floor)
    } else {
        1.0
    };
    let why = if max_gain > 1.0 {
        format!("This device's ceilings allow {max_gain:.1}x.")
    } else {
        "No ceiling is known here.".into()
    };
    let title = "Rewrite it around the least data movement and arithmetic that the task needs";
    Direction::new(title, max_gain.sqrt().max(1.1), &why)
}

/// PDL is worth a round where calls are short. The profile may not show that, since it covers one
/// workload. `early_calls` is the total weight of the workloads on which a kernel can begin early.
fn pdl(
    device: &DeviceFacts,
    kernel: &Candidate,
    headroom: &Headroom,
    weights: &[f64],
    early_calls: f64,
) -> Option<Direction> {
    let uses_pdl = |source: &String| PDL_WAITS.iter().any(|wait| source.contains(wait));
    if !device.has_pdl() || kernel.files.values().any(uses_pdl) {
        return None;
    }
    let saving = PDL_SAVING_SECONDS * early_calls;
    let gain = 1.0 + saving / headroom.weighted_total(weights, |workload| workload.floor);
    let title = "Use PDL (programmatic dependent launch), and prefetch the first inputs into L2 \
                 before waiting";
    let why = "The kernel then starts while the previous one ends, which saves about 0.35 µs a small call.";
    (gain > 1.01).then(|| Direction::new(title, gain, why))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::headroom::RivalTime;

    #[test]
    fn a_rival_promises_only_what_it_has_raced_faster_than_the_best() {
        let (task, opened) = crate::tests::stored_task_and_audit();
        let device = &opened.site.environment.device;
        // The profile's time is far from the raced one, which is 1 for the baseline.
        let profile = serde_json::json!({
            "seconds": vec![13.0; task.workloads.len()], "workload": 0, "missing": [],
            "method": "graph", "host_seconds": 0.0, "kernels": [],
        });
        let profile = serde_json::from_value(profile).unwrap();
        let profile = ProfileReport::of(profile, &task, device, None);
        let promised = |seconds: f64, speedup: f64| {
            let name = "rival".into();
            let workload = WorkloadHeadroom {
                name: String::new(),
                baseline: 1.0,
                best_rival: Some(RivalTime { name, seconds }),
                floor: None,
                headroom: None,
            };
            let headroom = Headroom {
                workloads: vec![workload; task.workloads.len()],
                out: Vec::new(),
            };
            let best = &task.baseline;
            let all = first_directions(&task, device, best, speedup, Some(&profile), &headroom);
            all.iter().find(|it| it.why == FROM_A_RIVAL)?.gain
        };
        assert_eq!(promised(0.25, 1.0), Some(4.0));
        assert_eq!(promised(0.25, 2.0), Some(2.0));
        assert_eq!(promised(0.25, 5.0), None);
        assert_eq!(promised(1.2, 1.0), None);
    }

    #[test]
    fn pdl_is_suggested_for_short_calls_on_hopper_and_later() {
        let is_suggested = |architecture: &str, source: &str, seconds: f64| {
            let device = serde_json::json!({
                "target": "cuda", "name": "", "id": "", "architecture": architecture,
                "processors": 1, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
            });
            let workload = WorkloadHeadroom {
                name: String::new(),
                baseline: 1.0,
                best_rival: None,
                floor: Some(seconds),
                headroom: None,
            };
            let headroom = Headroom {
                workloads: vec![workload],
                out: Vec::new(),
            };
            let device = serde_json::from_value(device).unwrap();
            let kernel = Candidate::single("k.cu", source);
            pdl(&device, &kernel, &headroom, &[3.0], 3.0).is_some()
        };
        assert!(is_suggested("sm_90a", "", 5e-6) && is_suggested("sm_100a", "", 5e-6));
        assert!(!is_suggested("sm_89", "", 5e-6) && !is_suggested("x86_64", "", 5e-6));
        assert!(!is_suggested("sm_90a", "", 5e-4));
        assert!(!is_suggested("sm_90a", "hone::wait_for_previous();", 5e-6));
    }
}

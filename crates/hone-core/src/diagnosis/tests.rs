use serde_json::json;

use super::*;
use crate::comparison::Method;
use crate::profile::{Code, Counters, HotLine, Kernel, Launch};

/// The workload's input, which the GPU can read in [`FLOOR`] seconds.
const BYTES: f64 = 1e8;
const FLOOR: f64 = 100e-6;
const CEILINGS: Ceilings = Ceilings {
    bytes_per_second: BYTES / FLOOR,
    fp32_flops: 60e12,
    tensor_flops: None,
    fp16_only: false,
    l2: None,
};

fn workload(weight: f64) -> Workload {
    let shape = [BYTES as usize / 4];
    let tensor = json!({
        "role": "in", "shape": shape, "strides": [1], "valid": shape, "fixed": false,
    });
    let workload = json!({
        "name": "n", "weight": weight, "precision": "fp32", "sizes": {}, "derived": {},
        "args": [{ "name": "x", "dtype": "fp32", "tensor": tensor }],
    });
    serde_json::from_value(workload).unwrap()
}

/// A kernel with nothing wrong with it, as far as the rules can tell.
fn sound_kernel() -> Kernel {
    Kernel {
        name: "k".into(),
        launch: Some(Launch {
            blocks: 1000,
            threads: 256,
            occupancy: 1.0,
            ..Launch::default()
        }),
        code: Some(Code {
            loads: [(16, 4)].into(),
            ..Code::default()
        }),
        counters: Some(Counters {
            dram_bytes: BYTES,
            dram_busy: 0.5,
            sectors_over_ideal: 1.0,
            ..Counters::default()
        }),
        ..Kernel::default()
    }
}

fn edited(edit: impl FnOnce(&mut Launch, &mut Code, &mut Counters)) -> Kernel {
    let mut kernel = sound_kernel();
    edit(
        kernel.launch.as_mut().unwrap(),
        kernel.code.as_mut().unwrap(),
        kernel.counters.as_mut().unwrap(),
    );
    kernel
}

fn profile(seconds: f64, kernels: Vec<Kernel>) -> Profile {
    Profile {
        seconds: vec![seconds],
        workload: 0,
        is_aside: false,
        method: Method::Graph,
        host_seconds: 0.0,
        kernels,
        missing: Vec::new(),
        generated_code: None,
    }
}

fn diagnose(profile: &Profile) -> Diagnosis {
    let device = json!({
        "target": "cuda", "name": "", "id": "", "architecture": "sm_90a",
        "processors": 132, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
    });
    let device = serde_json::from_value(device).unwrap();
    Diagnosis::of(profile, &[workload(1.0)], &device, Some(CEILINGS))
}

fn bottlenecks(seconds: f64, kernel: Kernel) -> Vec<Bottleneck> {
    let Diagnosis { first, others, .. } = diagnose(&profile(seconds, vec![kernel]));
    let suspects = std::iter::once(first).chain(others);
    suspects.map(|suspect| suspect.bottleneck).collect()
}

#[test]
fn each_planted_fault_is_the_only_suspect() {
    type Fault = fn(&mut Launch, &mut Code, &mut Counters);
    let faults: [(Bottleneck, Fault); 11] = [
        (Bottleneck::Unknown, |_, _, _| {}),
        (Bottleneck::TooFewBlocks, |launch, _, _| launch.blocks = 100),
        (Bottleneck::LowOccupancy, |launch, _, _| {
            launch.occupancy = 0.2;
        }),
        (Bottleneck::Spills, |launch, _, counters| {
            launch.local_bytes = 64;
            counters.local_share = 0.5;
            counters.dram_bytes *= 2.0;
        }),
        (Bottleneck::Uncoalesced, |_, _, counters| {
            counters.sectors_over_ideal = 4.0;
            counters.dram_bytes *= 2.0;
        }),
        (Bottleneck::Rereading, |_, _, counters| {
            counters.dram_bytes *= 2.0;
        }),
        (Bottleneck::BankConflicts, |_, _, counters| {
            counters.conflict_share = 0.3;
        }),
        (Bottleneck::Fp64, |_, code, counters| {
            code.fp64 = 10;
            counters.fp64_busy = 0.5;
        }),
        (Bottleneck::NarrowLoads, |_, code, _| {
            code.loads = [(4, 16)].into();
        }),
        (Bottleneck::Stalls, |_, _, counters| {
            counters.stalls = vec![("barrier".into(), 0.6)];
        }),
        (Bottleneck::Arithmetic, |_, _, counters| {
            counters.tensor_busy = 0.9;
        }),
    ];
    for (bottleneck, fault) in faults {
        assert_eq!(bottlenecks(4.0 * FLOOR, edited(fault)), [bottleneck]);
    }
}

#[test]
fn suspects_are_ranked_by_gain_unless_the_kernel_is_at_its_roofline() {
    use Bottleneck::{Bandwidth, TooFewBlocks, Uncoalesced};
    let kernel = edited(|launch, _, counters| {
        launch.blocks = 66;
        counters.sectors_over_ideal = 5.0;
    });
    let ranked = bottlenecks(4.0 * FLOOR, kernel.clone());
    assert_eq!(ranked, [Uncoalesced, TooFewBlocks]);
    let ranked = bottlenecks(1.1 * FLOOR, kernel);
    assert_eq!(ranked, [Bandwidth, Uncoalesced, TooFewBlocks]);
}

#[test]
fn no_edit_is_said_to_gain_more_than_the_floor_allows() {
    let one_block = edited(|launch, _, _| launch.blocks = 1);
    let diagnosis = diagnose(&profile(4.0 * FLOOR, vec![one_block]));
    assert_eq!(diagnosis.first.evidence, "it has 1 block for 132 SMs");
    assert!((diagnosis.first.gain - 4.0).abs() < 1e-9);
}

#[test]
fn a_call_is_bound_by_its_launches_or_by_the_host_that_issues_them() {
    let mut profile = profile(4.0 * FLOOR, vec![sound_kernel(); 150]);
    let first = diagnose(&profile).first;
    assert_eq!(first.next_edit, "Fuse the launches into one kernel");
    profile.method = Method::Eager;
    profile.host_seconds = 3.5 * FLOOR;
    let first = diagnose(&profile).first;
    assert!(first.evidence.starts_with("issuing a call takes the host"));
}

#[test]
fn the_edit_names_the_worst_line() {
    let line = |place: &str, conflicts| HotLine {
        place: place.into(),
        conflicts,
        ..HotLine::default()
    };
    let kernel = edited(|_, _, counters| {
        counters.conflict_share = 0.3;
        counters.hot_lines = vec![line("k.cu:3", 0.2), line("k.cu:9", 0.8)];
    });
    let edit = diagnose(&profile(4.0 * FLOOR, vec![kernel]))
        .first
        .next_edit;
    assert!(edit.contains("the shared tile at k.cu:9, so"), "{edit}");
}

#[test]
fn the_workload_to_profile_is_the_one_furthest_above_its_floor() {
    let workloads = [workload(10.0), workload(1.0)];
    let seconds = [1.05 * FLOOR, 2.0 * FLOOR];
    assert_eq!(most_to_gain(&workloads, &seconds, Some(CEILINGS)), 1);
    assert_eq!(most_to_gain(&workloads, &seconds, None), 0);
}

/// A library's kernel, whose launch and counters would each set off a rule if it could be edited.
fn of_library(name: &str, operator: &str, seconds: f64) -> Kernel {
    let faulty = edited(|launch, _, counters| {
        launch.occupancy = 0.1;
        counters.stalls = vec![("barrier".into(), 0.6)];
    });
    Kernel {
        name: name.into(),
        operator: Some(format!("{operator}([8, 8])")),
        seconds: Some(seconds),
        is_library: true,
        code: None,
        ..faulty
    }
}

fn suspects_of(kernels: Vec<Kernel>) -> Vec<Suspect> {
    let seconds = kernels.iter().filter_map(Kernel::time).sum();
    let Diagnosis { first, others, .. } = diagnose(&profile(seconds, kernels));
    std::iter::once(first).chain(others).collect()
}

#[test]
fn what_follows_a_librarys_gemm_is_to_be_fused_and_the_gemm_left_alone() {
    let suspects = suspects_of(vec![
        of_library("nvjet_tst_128x256", "linear", 1.2 * FLOOR),
        of_library("elementwise", "mul", 0.1 * FLOOR),
        of_library("elementwise", "leaky_relu", 0.2 * FLOOR),
    ]);
    let [fuse, keep] = &suspects[..] else {
        panic!("{suspects:?}");
    };
    assert_eq!(fuse.bottleneck, Bottleneck::Unfused);
    assert!(
        fuse.evidence
            .ends_with("(`leaky_relu`, `mul`), in 20% of its time")
    );
    assert!(fuse.next_edit.contains("epilogue") && (1.1..1.25).contains(&fuse.gain));
    assert!(keep.next_edit.starts_with("Keep the library's"));
}

#[test]
fn a_slow_convolution_and_its_changes_of_layout_are_told_apart() {
    let suspects = suspects_of(vec![
        of_library("nchwToNhwcKernel", "conv2d", FLOOR),
        of_library("sm90_xmma_fprop_implicit_gemm", "conv2d", 8.0 * FLOOR),
    ]);
    let found = Vec::from_iter(suspects.iter().map(|suspect| suspect.bottleneck));
    assert_eq!(
        found,
        [Bottleneck::LibraryKernel, Bottleneck::LayoutChanges]
    );
}

#[test]
fn an_edit_to_a_short_kernel_beside_a_librarys_gains_only_its_share() {
    let own = Kernel {
        seconds: Some(0.3 * FLOOR),
        ..edited(|launch, _, _| launch.blocks = 44)
    };
    let suspects = suspects_of(vec![of_library("nvjet", "mm", 1.2 * FLOOR), own]);
    assert_eq!(suspects[0].bottleneck, Bottleneck::TooFewBlocks);
    assert!((suspects[0].gain - 1.5 / 1.3).abs() < 1e-9);
}

#[test]
fn a_python_kernel_on_the_cpu_is_not_told_to_block_loops_that_it_lacks() {
    let device = json!({
        "target": "cpu", "name": "", "id": "", "architecture": "x86_64",
        "processors": 2, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
    });
    let device = serde_json::from_value(device).unwrap();
    let advice = |kernels| {
        let diagnosis = Diagnosis::of(&profile(1.0, kernels), &[workload(1.0)], &device, None);
        diagnosis.first.next_edit
    };
    assert!(advice(Vec::new()).starts_with("Fuse its operators"));
    assert!(advice(vec![sound_kernel()]).starts_with("Block the loops"));
}

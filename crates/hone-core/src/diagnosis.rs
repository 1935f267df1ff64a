//! From a profile to what limits the kernel, and the one edit to make next.
//!
//! Each suspect gets a rough figure for what removing it would gain, and the largest is the
//! bottleneck.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::comparison::Method;
use crate::profile::{Code, Counters, HotLine, Kernel, Launch, Profile};
use crate::task::Workload;
use crate::{Ceilings, DeviceFacts, Precision, Target, text};

/// What even an empty kernel takes in a graph, at most.
const LAUNCH_SECONDS: f64 = 2e-6;
/// So near a ceiling, nothing but less work helps much.
const NEAR_THE_CEILING: f64 = 0.85;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Bottleneck {
    Bandwidth,
    Arithmetic,
    LaunchBound,
    TooFewBlocks,
    Spills,
    Uncoalesced,
    BankConflicts,
    Rereading,
    Fp64,
    IdleTensorCores,
    LowOccupancy,
    NarrowLoads,
    Stalls,
    ScalarCode,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub bottleneck: Bottleneck,
    pub evidence: String,
    pub next_edit: String,
    /// A guess at how many times faster the edit would make it.
    pub gain: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub first: Suspect,
    pub others: Vec<Suspect>,
    /// The least time that this GPU's ceilings allow.
    pub floor: Option<f64>,
}

struct Case<'a> {
    profile: &'a Profile,
    workload: &'a Workload,
    device: &'a DeviceFacts,
    seconds: f64,
    /// Whether the roofline is the time of its arithmetic, rather than of its bytes.
    computes: bool,
    roofline: Option<f64>,
    launch: Option<&'a Launch>,
    code: Option<&'a Code>,
    counters: Option<&'a Counters>,
}

fn suspect(
    bottleneck: Bottleneck,
    gain: f64,
    evidence: String,
    next_edit: impl Into<String>,
) -> Suspect {
    Suspect {
        bottleneck,
        evidence,
        next_edit: next_edit.into(),
        gain,
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The workload whose weighted time lies furthest above its floor.
pub fn most_to_gain(workloads: &[Workload], seconds: &[f64], ceilings: Option<Ceilings>) -> usize {
    let gain = |place: &usize| {
        let (workload, seconds) = (&workloads[*place], seconds[*place]);
        let floor = ceilings.and_then(|ceilings| ceilings.floor_under(workload, seconds));
        workload.weight * (seconds - floor.unwrap_or(0.0))
    };
    (0..seconds.len())
        .max_by(|a, b| gain(a).total_cmp(&gain(b)))
        .unwrap_or(0)
}

impl Diagnosis {
    pub fn of(
        profile: &Profile,
        workloads: &[Workload],
        device: &DeviceFacts,
        ceilings: Option<Ceilings>,
    ) -> Self {
        let (workload, seconds) = (
            &workloads[profile.workload],
            profile.seconds[profile.workload],
        );
        let roofline = ceilings.and_then(|ceilings| ceilings.roofline(workload));
        let copy = ceilings.map(|ceilings| workload.traffic() as f64 / ceilings.bytes_per_second);
        // On a GPU, only arithmetic that may outlast the copy leaves the roofline unknown.
        let computes = copy.is_some_and(|copy| roofline.is_none_or(|roofline| roofline > copy));
        let nothing = Kernel::default();
        let Kernel {
            launch,
            code,
            counters,
            ..
        } = profile.main_kernel().unwrap_or(&nothing);
        let (launch, code, counters) = (launch.as_ref(), code.as_ref(), counters.as_ref());
        let case = Case {
            profile,
            workload,
            device,
            seconds,
            computes,
            roofline,
            launch,
            code,
            counters,
        };
        let looks: &[fn(&Case) -> Option<Suspect>] = match device.target {
            Target::Cpu => &[scalar_code],
            Target::Cuda => &[
                too_few_blocks,
                spills,
                uncoalesced,
                bank_conflicts,
                rereading,
                fp64,
                idle_tensor_cores,
                low_occupancy,
                narrow_loads,
                stalls,
            ],
        };
        let mut suspects = Vec::from_iter(looks.iter().filter_map(|look| look(&case)));
        suspects.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        // Either of these leaves the rest little to explain.
        suspects.splice(..0, ceiling(&case).or_else(|| launch_bound(&case)));
        let floor = ceilings.and_then(|ceilings| ceilings.floor(workload));
        let headroom = floor.map_or(f64::MAX, |floor| (seconds / floor).max(1.0));
        suspects
            .iter_mut()
            .for_each(|suspect| suspect.gain = suspect.gain.min(headroom));
        let first = if suspects.is_empty() {
            unknown(&case)
        } else {
            suspects.remove(0)
        };
        Self {
            first,
            others: suspects,
            floor,
        }
    }
}

fn ceiling(case: &Case) -> Option<Suspect> {
    const LESS_ARITHMETIC: &str = "Do less arithmetic, or hide the epilogue behind the next tile's";
    // Under such a load the clock falls, so the kernel stays short of a ceiling that was measured
    // with no data moving.
    if let Some(busy) = case
        .counters
        .map(|counters| counters.tensor_busy)
        .filter(|busy| *busy >= NEAR_THE_CEILING)
    {
        let evidence = format!("its tensor cores are busy in {} of cycles", percent(busy));
        let edit = format!(
            "{LESS_ARITHMETIC}; fewer bytes from DRAM draw less power, which lets the clock rise"
        );
        return Some(suspect(Bottleneck::Arithmetic, 1.0 / busy, evidence, edit));
    }
    // One far above the ceiling does not touch all of its arguments.
    let share = Some(case.roofline? / case.seconds)
        .filter(|share| (NEAR_THE_CEILING..1.2).contains(share))?;
    let (bottleneck, ceiling, edit) = match case.computes {
        true => (Bottleneck::Arithmetic, "arithmetic", LESS_ARITHMETIC),
        false => (
            Bottleneck::Bandwidth,
            "copy",
            "Sweep the block size and the loads in flight; only fewer bytes can gain more",
        ),
    };
    Some(suspect(
        bottleneck,
        1.0 / share,
        format!("it runs at {} of this GPU's best {ceiling}", percent(share)),
        edit,
    ))
}

fn launch_bound(
    &Case {
        profile,
        seconds,
        device,
        ..
    }: &Case,
) -> Option<Suspect> {
    let (launches, time, least) = (
        profile.kernels.len(),
        text::duration(seconds),
        Ceilings::MIN_CALL_SECONDS,
    );
    let (gain, evidence, edit) = match launches {
        _ if device.target == Target::Cpu => return None,
        _ if profile.method == Method::Eager && profile.host_seconds >= 0.8 * seconds => (
            1.5,
            format!(
                "issuing a call takes the host {}, of {time}",
                text::duration(profile.host_seconds)
            ),
            "Issue one kernel, and neither allocate nor synchronize in the call",
        ),
        _ if (launches as f64) * LAUNCH_SECONDS < seconds / 2.0 => return None,
        1 => (
            seconds / least,
            format!("it takes {time}, and an empty kernel takes over 1 µs"),
            "Issue every load before the first use, so that memory is waited for once; more needs \
             fusion with a neighbour",
        ),
        _ => (
            seconds / (seconds - (launches - 1) as f64 * least).max(least),
            format!(
                "its {launches} launches take {} each",
                text::duration(seconds / launches as f64)
            ),
            "Fuse the launches into one kernel",
        ),
    };
    Some(suspect(Bottleneck::LaunchBound, gain, evidence, edit))
}

fn too_few_blocks(case: &Case) -> Option<Suspect> {
    let (blocks, sm_count) = (case.launch?.blocks.max(1), case.device.sm_count);
    let gain = Some(f64::from(sm_count) / blocks as f64).filter(|gain| *gain > 1.3)?;
    let evidence = format!(
        "it has {} for {sm_count} multiprocessors",
        text::count(blocks as usize, "block")
    );
    let edit = format!(
        "Split the work over at least {sm_count} blocks: smaller tiles, or a reduction shared \
         among blocks"
    );
    Some(suspect(Bottleneck::TooFewBlocks, gain, evidence, edit))
}

fn spills(case: &Case) -> Option<Suspect> {
    let Launch {
        local_bytes,
        registers,
        ..
    } = case.launch.filter(|launch| launch.local_bytes > 0)?;
    let by_count = |code: &Code| {
        let global: u32 = code.loads.values().chain(code.stores.values()).sum();
        // The rare slow paths of sin and cos have a few of their own.
        let local = f64::from(code.local_accesses.saturating_sub(8));
        local / (local + f64::from(global.max(1)))
    };
    let share = case
        .counters
        .map(|counters| counters.local_share)
        .or(case.code.map(by_count))
        .unwrap_or(0.2);
    let evidence = format!(
        "at {registers} registers a thread keeps {local_bytes} bytes in local memory, about {} of \
         its accesses",
        percent(share)
    );
    let edit = "Keep fewer values live in a thread, or allow it more registers; index its arrays \
                only by constants";
    (share >= 0.15).then(|| {
        suspect(
            Bottleneck::Spills,
            1.0 / (1.0 - 0.9 * share),
            evidence,
            edit,
        )
    })
}

/// ` at file:line`, for the line with the most of something.
fn worst_line(counters: &Counters, of: fn(&HotLine) -> f64) -> String {
    let worst = counters
        .hot_lines
        .iter()
        .filter(|line| of(line) > 0.0)
        .max_by(|a, b| of(a).total_cmp(&of(b)));
    worst
        .map(|line| format!(" at {}", line.place))
        .unwrap_or_default()
}

fn uncoalesced(case: &Case) -> Option<Suspect> {
    let counters = case
        .counters
        .filter(|counters| counters.sectors_over_ideal >= 1.5)?;
    let evidence = format!(
        "its global accesses touch {:.1} times the sectors that they need",
        counters.sectors_over_ideal
    );
    let place = worst_line(counters, |line| line.excess_sectors);
    let edit = format!(
        "Have neighbouring threads touch neighbouring addresses{place}, through shared memory if \
         need be"
    );
    Some(suspect(
        Bottleneck::Uncoalesced,
        (1.0 + counters.sectors_over_ideal) / 2.0,
        evidence,
        edit,
    ))
}

fn bank_conflicts(case: &Case) -> Option<Suspect> {
    let counters = case
        .counters
        .filter(|counters| counters.conflict_share >= 0.15)?;
    let evidence = format!(
        "shared memory spends {} of all cycles on bank conflicts",
        percent(counters.conflict_share)
    );
    let edit = format!(
        "Pad or swizzle the shared tile{}, so that a warp's lanes fall in different banks",
        worst_line(counters, |line| line.conflicts)
    );
    Some(suspect(
        Bottleneck::BankConflicts,
        1.0 / (1.0 - counters.conflict_share.min(0.9)),
        evidence,
        edit,
    ))
}

fn rereading(case: &Case) -> Option<Suspect> {
    let counted = case
        .profile
        .kernels
        .iter()
        .filter_map(|kernel| kernel.counters.as_ref());
    let times =
        counted.map(|counters| counters.dram_bytes).sum::<f64>() / case.workload.traffic() as f64;
    // Spills and wasted sectors are traffic too, and have edits of their own.
    let busy = case
        .counters
        .filter(|_| spills(case).or_else(|| uncoalesced(case)).is_none())?
        .dram_busy
        .min(1.0);
    let evidence = format!("it moves {times:.1} times its arguments' bytes through DRAM");
    let edit = "Read each value once: keep it in registers or shared memory between passes, and \
                fuse kernels that hand a tensor on";
    let gain = 1.0 / (1.0 - busy * (1.0 - 1.0 / times));
    (times >= 1.3 && busy >= 0.4).then(|| suspect(Bottleneck::Rereading, gain, evidence, edit))
}

fn fp64(case: &Case) -> Option<Suspect> {
    let code = case
        .code
        .filter(|code| code.fp64 > 1 && case.workload.precision != Precision::Fp64)?;
    let busy = case
        .counters
        .map_or(0.2, |counters| counters.fp64_busy.min(0.9));
    let evidence = format!(
        "{} of its instructions are fp64, which the task does not need",
        code.fp64
    );
    let edit = "Compute in float: write literals as `1.0f`, and call `expf` and its like";
    (busy >= 0.2).then(|| suspect(Bottleneck::Fp64, 1.0 / (1.0 - busy), evidence, edit))
}

fn idle_tensor_cores(case: &Case) -> Option<Suspect> {
    let code = case
        .code
        .filter(|_| case.computes && case.device.has_tensor_cores_for(case.workload.precision))?;
    // wgmma is HGMMA and its like in machine code, and tcgen05.mma is UTCHMMA and its like.
    let is_asynchronous = code
        .tensor
        .keys()
        .any(|name| name.ends_with("GMMA") || name.starts_with("UTC"));
    let (gain, evidence, edit) = match case.device.capability()? {
        _ if code.tensor.is_empty() => (
            8.0,
            "it has no tensor-core instruction",
            "Do the products on tensor cores",
        ),
        _ if is_asynchronous => return None,
        90 => (
            1.4,
            "it uses mma.sync, which cannot fill Hopper's tensor cores",
            "Use wgmma, fed by TMA",
        ),
        100..120 => (
            1.4,
            "it uses mma.sync, which cannot fill this GPU's tensor cores",
            "Use tcgen05.mma, fed by TMA",
        ),
        _ => return None,
    };
    Some(suspect(
        Bottleneck::IdleTensorCores,
        gain,
        evidence.into(),
        edit,
    ))
}

fn low_occupancy(case: &Case) -> Option<Suspect> {
    // Kernels that copy ahead, or feed tensor cores, are meant to have few warps.
    let hides_latency = case
        .code
        .is_some_and(|code| code.asynchronous_copies > 0 || !code.tensor.is_empty());
    let Launch {
        occupancy,
        threads,
        registers,
        shared_bytes,
        ..
    } = case.launch.filter(|_| !hides_latency)?;
    let evidence = format!(
        "with {threads} threads, {registers} registers and {} of shared memory, blocks fill {} of \
         a multiprocessor",
        text::size((*shared_bytes).into()),
        percent(*occupancy)
    );
    let edit = "Fit more warps on a multiprocessor, or have each keep several loads in flight";
    (*occupancy < 0.25).then(|| suspect(Bottleneck::LowOccupancy, 1.25, evidence, edit))
}

fn narrow_loads(case: &Case) -> Option<Suspect> {
    let code = case
        .code
        .filter(|code| code.asynchronous_copies == 0 && !case.computes)?;
    let widest = code.loads.keys().max().filter(|widest| **widest <= 4)?;
    let evidence = format!(
        "its widest global load is of {}",
        text::count(*widest as usize, "byte")
    );
    let gain = if *widest < 4 { 1.3 } else { 1.15 };
    Some(suspect(
        Bottleneck::NarrowLoads,
        gain,
        evidence,
        "Load and store 16 bytes a thread",
    ))
}

fn stalls(case: &Case) -> Option<Suspect> {
    let (counters, (stall, share)) = (case.counters?, case.counters?.stalls.first()?);
    let edit = match stall.as_str() {
        "long_scoreboard" => "Issue loads earlier, and more of them at once",
        "short_scoreboard" | "mio_throttle" => {
            "Use fewer and wider shared-memory accesses, keeping a tile of values in registers"
        }
        "barrier" | "membar" => "Synchronize less: reduce within warps first, or double-buffer",
        "lg_throttle" | "tex_throttle" => {
            "Use fewer and wider global accesses, reusing values through shared memory and \
             registers"
        }
        "math_pipe_throttle" | "not_selected" | "dispatch_stall" => {
            "Issue fewer instructions for each element"
        }
        "no_instruction" | "branch_resolving" => {
            "Shorten the loop's body, and take branches out of it"
        }
        _ => "Give each thread independent chains of work",
    };
    let evidence = format!("{} of its warps' waiting is `{stall}`", percent(*share));
    Some(suspect(
        Bottleneck::Stalls,
        1.1,
        evidence,
        format!(
            "{edit}{}",
            worst_line(counters, |line| line.samples).replacen(" at", ", beginning at", 1)
        ),
    ))
}

fn scalar_code(case: &Case) -> Option<Suspect> {
    let arithmetic = &case.code?.arithmetic;
    let (all, scalar) = (
        arithmetic.values().sum::<u32>(),
        arithmetic.range(..16).map(|(_, count)| count).sum::<u32>(),
    );
    let evidence = format!("{scalar} of its {all} floating instructions work on one value");
    let edit = "Make the inner loop run along contiguous memory with independent sums, so that it \
                is vectorised";
    (3 * scalar > 2 * all).then(|| suspect(Bottleneck::ScalarCode, 2.0, evidence, edit))
}

fn unknown(case: &Case) -> Suspect {
    let (evidence, edit) = match (case.device.target, case.computes) {
        (Target::Cpu, _) => (
            "nothing in its machine code stands out",
            "Block the loops, so that what is reused stays in registers and L1",
        ),
        (Target::Cuda, true) => (
            "nothing stands out without counters",
            "Reuse each loaded value more, with a larger tile in each thread's registers",
        ),
        (Target::Cuda, false) => (
            "nothing stands out without counters",
            "Check that neighbouring threads touch neighbouring addresses, then time probes that \
             each leave one stage out",
        ),
    };
    suspect(
        Bottleneck::Unknown,
        case.roofline
            .map_or(1.2, |least| (case.seconds / least).max(1.0).sqrt()),
        evidence.into(),
        edit,
    )
}

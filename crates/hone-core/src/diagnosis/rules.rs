//! One rule for each bottleneck. A rule returns `None` if it does not apply, or if the profile
//! lacks what it needs. To add one, write its function and list it in [`GPU_RULES`].

use super::libraries;
use super::suspect::{Bottleneck, Suspect};
use crate::comparison::Method;
use crate::profile::{Code, Counters, HotLine, Kernel, Launch, Profile};
use crate::task::Workload;
use crate::{Ceilings, DeviceFacts, Precision, Target, text};

type Rule = fn(&Observations) -> Option<Suspect>;

const CPU_RULES: &[Rule] = &[scalar_code];
const GPU_RULES: &[Rule] = &[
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
];

/// The most that an empty kernel takes in a CUDA graph.
const LAUNCH_SECONDS: f64 = 2e-6;
/// From this share of a ceiling on, only doing less work helps much.
const NEAR_CEILING: f64 = 0.85;
const DO_LESS_ARITHMETIC: &str = "Do less arithmetic, or hide the epilogue behind the next tile's";

/// What is known of the profiled workload, and of its main kernel.
pub struct Observations<'a> {
    profile: &'a Profile,
    workload: &'a Workload,
    device: &'a DeviceFacts,
    seconds: f64,
    /// The roofline is the time of the arithmetic, and not of moving the bytes.
    is_compute_bound: bool,
    roofline: Option<f64>,
    /// The share of the time that the main kernel's launches take. It is 1 if that is unknown.
    main_share: f64,
    launch: Option<&'a Launch>,
    code: Option<&'a Code>,
    counters: Option<&'a Counters>,
}

impl<'a> Observations<'a> {
    pub fn new(
        profile: &'a Profile,
        workload: &'a Workload,
        device: &'a DeviceFacts,
        ceilings: Option<Ceilings>,
    ) -> Self {
        let roofline = ceilings.and_then(|ceilings| ceilings.roofline(workload));
        let is_compute_bound = ceilings.is_some_and(|ceilings| {
            let copy_seconds = ceilings.copy_seconds(workload);
            // On a GPU the roofline is unknown only if the arithmetic may outlast the copy.
            roofline.is_none_or(|roofline| roofline > copy_seconds)
        });
        let kernel = profile.main_kernel();
        Self {
            profile,
            workload,
            device,
            seconds: profile.seconds[profile.workload],
            is_compute_bound,
            roofline,
            main_share: kernel
                .and_then(|it| share_of(&it.name, profile))
                .unwrap_or(1.0),
            launch: kernel.and_then(|kernel| kernel.launch.as_ref()),
            code: kernel.and_then(|kernel| kernel.code.as_ref()),
            counters: kernel.and_then(|kernel| kernel.counters.as_ref()),
        }
    }
}

fn share_of(name: &str, profile: &Profile) -> Option<f64> {
    let shares = profile.kernels.iter().zip(profile.shares()?);
    Some(
        shares
            .filter(|(it, _)| it.name == name)
            .map(|(_, share)| share)
            .sum(),
    )
}

/// The suspects of all rules that apply, the likeliest first.
pub fn suspects(observed: &Observations) -> Vec<Suspect> {
    let rules = match observed.device.target {
        Target::Cpu => CPU_RULES,
        Target::Cuda => GPU_RULES,
    };
    let mut suspects: Vec<_> = rules.iter().filter_map(|rule| rule(observed)).collect();
    // Amdahl's law: an edit to the main kernel leaves the others as they are.
    let share = observed.main_share;
    if share < 1.0 {
        for suspect in &mut suspects {
            suspect.gain = 1.0 / (1.0 - share + share / suspect.gain);
        }
    }
    let floor_share = observed
        .roofline
        .map(|roofline| roofline / observed.seconds);
    let of_libraries = libraries::suspects(observed.profile, floor_share);
    // Any of these leaves the rest little to explain, so it comes first whatever its gain.
    let overriding: &[Rule] = if of_libraries.is_empty() {
        &[busy_tensor_cores, at_roofline, host_bound, launch_bound]
    } else {
        &[host_bound]
    };
    suspects.extend(of_libraries);
    suspects.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    if let Some(suspect) = overriding.iter().find_map(|rule| rule(observed)) {
        suspects.insert(0, suspect);
    }
    suspects
}

/// Under such a load the clock falls, so the kernel stays short of a ceiling that was measured with
/// no data moving. The counters show it all the same.
fn busy_tensor_cores(observed: &Observations) -> Option<Suspect> {
    let busy = observed.counters?.tensor_busy;
    (busy >= NEAR_CEILING).then(|| Suspect {
        bottleneck: Bottleneck::Arithmetic,
        evidence: format!("its tensor cores are busy in {} of cycles", percent(busy)),
        next_edit: format!(
            "{DO_LESS_ARITHMETIC}; fewer bytes from DRAM draw less power, which lets the clock rise"
        ),
        gain: 1.0 / busy,
    })
}

fn at_roofline(observed: &Observations) -> Option<Suspect> {
    let share = observed.roofline? / observed.seconds;
    // A kernel that is far above the ceiling does not touch all of its arguments.
    if !(NEAR_CEILING..1.2).contains(&share) {
        return None;
    }
    let evidence = |ceiling| format!("it runs at {} of this GPU's best {ceiling}", percent(share));
    if observed.is_compute_bound {
        return Some(Suspect {
            bottleneck: Bottleneck::Arithmetic,
            evidence: evidence("arithmetic"),
            next_edit: DO_LESS_ARITHMETIC.into(),
            gain: 1.0 / share,
        });
    }
    Some(Suspect {
        bottleneck: Bottleneck::Bandwidth,
        evidence: evidence("copy"),
        next_edit: "Sweep the block size and the loads in flight; only fewer bytes can gain more"
            .into(),
        gain: 1.0 / share,
    })
}

fn host_bound(observed: &Observations) -> Option<Suspect> {
    let profile = observed.profile;
    let is_eager = observed.device.target == Target::Cuda && profile.method == Method::Eager;
    (is_eager && profile.host_seconds >= 0.8 * observed.seconds).then(|| Suspect {
        bottleneck: Bottleneck::LaunchBound,
        evidence: format!(
            "issuing a call takes the host {}, of {}",
            text::duration(profile.host_seconds),
            text::duration(observed.seconds)
        ),
        next_edit: "Issue one kernel, allocate only the outputs, and do not synchronize".into(),
        gain: 1.5,
    })
}

fn launch_bound(observed: &Observations) -> Option<Suspect> {
    let launches = observed.profile.kernels.len();
    let seconds = observed.seconds;
    if observed.device.target == Target::Cpu || launches as f64 * LAUNCH_SECONDS < seconds / 2.0 {
        return None;
    }
    let min_call = Ceilings::MIN_CALL_SECONDS;
    if launches == 1 {
        let time = text::duration(seconds);
        return Some(Suspect {
            bottleneck: Bottleneck::LaunchBound,
            evidence: format!("it takes {time}, and an empty kernel takes over 1 µs"),
            next_edit: "Issue every load before the first use, so that memory is waited for once; \
                        more needs fusion with a neighbour"
                .into(),
            gain: seconds / min_call,
        });
    }
    let each = text::duration(seconds / launches as f64);
    let fused_seconds = seconds - (launches as f64 - 1.0) * min_call;
    Some(Suspect {
        bottleneck: Bottleneck::LaunchBound,
        evidence: format!("its {launches} launches take {each} each"),
        next_edit: "Fuse the launches into one kernel".into(),
        gain: seconds / fused_seconds.max(min_call),
    })
}

fn too_few_blocks(observed: &Observations) -> Option<Suspect> {
    let blocks = observed.launch?.blocks.max(1);
    let sm_count = observed.device.sm_count;
    let gain = f64::from(sm_count) / blocks as f64;
    (gain > 1.3).then(|| Suspect {
        bottleneck: Bottleneck::TooFewBlocks,
        evidence: format!(
            "it has {} for {sm_count} SMs",
            text::count(blocks as usize, "block")
        ),
        next_edit: format!(
            "Split the work over at least {sm_count} blocks: smaller tiles, or a reduction shared \
             among blocks"
        ),
        gain,
    })
}

fn spills(observed: &Observations) -> Option<Suspect> {
    let launch = observed.launch.filter(|launch| launch.local_bytes > 0)?;
    let share = match (observed.counters, observed.code) {
        (Some(counters), _) => counters.local_share,
        (None, Some(code)) => local_share_of_instructions(code),
        (None, None) => 0.2,
    };
    (share >= 0.15).then(|| Suspect {
        bottleneck: Bottleneck::Spills,
        evidence: format!(
            "at {} registers a thread keeps {} bytes in local memory, about {} of its accesses",
            launch.registers,
            launch.local_bytes,
            percent(share)
        ),
        next_edit: "Keep fewer values live in a thread, or allow it more registers; index its \
                    arrays only by constants"
            .into(),
        gain: 1.0 / (1.0 - 0.9 * share),
    })
}

fn local_share_of_instructions(code: &Code) -> f64 {
    let global: u32 = code.loads.values().chain(code.stores.values()).sum();
    // The rare slow paths of sin and cos have a few local accesses of their own.
    let local = f64::from(code.local_accesses.saturating_sub(8));
    local / (local + f64::from(global.max(1)))
}

fn uncoalesced(observed: &Observations) -> Option<Suspect> {
    let counters = observed.counters?;
    let excess = counters.sectors_over_ideal;
    let at_line = worst_line(" at", counters, |line| line.excess_sectors);
    (excess >= 1.5).then(|| Suspect {
        bottleneck: Bottleneck::Uncoalesced,
        evidence: format!("its global accesses touch {excess:.1} times the sectors that they need"),
        next_edit: format!(
            "Have neighbouring threads touch neighbouring addresses{at_line}, through shared \
             memory if need be"
        ),
        gain: (1.0 + excess) / 2.0,
    })
}

fn bank_conflicts(observed: &Observations) -> Option<Suspect> {
    let counters = observed.counters?;
    let share = counters.conflict_share;
    let at_line = worst_line(" at", counters, |line| line.conflicts);
    (share >= 0.15).then(|| Suspect {
        bottleneck: Bottleneck::BankConflicts,
        evidence: format!(
            "shared memory spends {} of all cycles on bank conflicts",
            percent(share)
        ),
        next_edit: format!(
            "Pad or swizzle the shared tile{at_line}, so that a warp's lanes fall in different \
             banks"
        ),
        gain: 1.0 / (1.0 - share.min(0.9)),
    })
}

fn rereading(observed: &Observations) -> Option<Suspect> {
    // Spills and wasted sectors are traffic too, and have edits of their own.
    if spills(observed).is_some() || uncoalesced(observed).is_some() {
        return None;
    }
    let busy = observed.counters?.dram_busy.min(1.0);
    let kernels = observed.profile.kernels.iter();
    let dram_bytes: f64 = kernels
        .filter_map(|kernel| Some(kernel.counters.as_ref()?.dram_bytes))
        .sum();
    let passes = dram_bytes / observed.workload.traffic() as f64;
    (passes >= 1.3 && busy >= 0.4).then(|| Suspect {
        bottleneck: Bottleneck::Rereading,
        evidence: format!("it moves {passes:.1} times its arguments' bytes through DRAM"),
        next_edit: "Read each value once: keep it in registers or shared memory between passes, \
                    and fuse kernels that hand a tensor on"
            .into(),
        gain: 1.0 / (1.0 - busy * (1.0 - 1.0 / passes)),
    })
}

fn fp64(observed: &Observations) -> Option<Suspect> {
    let instructions = observed.code?.fp64;
    if instructions <= 1 || observed.workload.precision == Precision::Fp64 {
        return None;
    }
    let busy = match observed.counters {
        Some(counters) => counters.fp64_busy.min(0.9),
        None => 0.2,
    };
    (busy >= 0.2).then(|| Suspect {
        bottleneck: Bottleneck::Fp64,
        evidence: format!(
            "{instructions} of its instructions are fp64, which the task does not need"
        ),
        next_edit: "Compute in float: write literals as `1.0f`, and call `expf` and its like"
            .into(),
        gain: 1.0 / (1.0 - busy),
    })
}

fn idle_tensor_cores(observed: &Observations) -> Option<Suspect> {
    let device = observed.device;
    // The task's products may be another kernel's work.
    if observed.main_share < 0.5 || observed.profile.kernels.iter().any(Kernel::is_from_library) {
        return None;
    }
    if !observed.is_compute_bound || !device.has_tensor_cores_for(observed.workload.precision) {
        return None;
    }
    let instructions = &observed.code?.tensor;
    let capability = device.capability()?;
    let suspect = |gain, evidence: &str, next_edit: &str| Suspect {
        bottleneck: Bottleneck::IdleTensorCores,
        evidence: evidence.into(),
        next_edit: next_edit.into(),
        gain,
    };
    if instructions.is_empty() {
        let evidence = "it has no tensor-core instruction";
        return Some(suspect(8.0, evidence, "Do the products on tensor cores"));
    }
    // In SASS, wgmma is HGMMA and its like, and tcgen05.mma is UTCHMMA and its like.
    let is_asynchronous = |name: &String| name.ends_with("GMMA") || name.starts_with("UTC");
    if instructions.keys().any(is_asynchronous) {
        return None;
    }
    match capability {
        90 => {
            let evidence = "it uses mma.sync, which cannot fill Hopper's tensor cores";
            Some(suspect(1.4, evidence, "Use wgmma, fed by TMA"))
        }
        100..120 => {
            let evidence = "it uses mma.sync, which cannot fill this GPU's tensor cores";
            Some(suspect(1.4, evidence, "Use tcgen05.mma, fed by TMA"))
        }
        _ => None,
    }
}

fn low_occupancy(observed: &Observations) -> Option<Suspect> {
    // Kernels that copy ahead, or feed tensor cores, are meant to have few warps.
    let hides_latency = |code: &Code| code.asynchronous_copies > 0 || !code.tensor.is_empty();
    let feeds_tensor_cores = |counters: &Counters| counters.tensor_busy > 0.1;
    if observed.code.is_some_and(hides_latency) || observed.counters.is_some_and(feeds_tensor_cores)
    {
        return None;
    }
    let launch = observed.launch?;
    (launch.occupancy < 0.25).then(|| Suspect {
        bottleneck: Bottleneck::LowOccupancy,
        evidence: format!(
            "with {} threads, {} registers and {} of shared memory, blocks fill {} of an SM",
            launch.threads,
            launch.registers,
            text::size(launch.shared_bytes.into()),
            percent(launch.occupancy)
        ),
        next_edit: "Fit more warps on an SM, or have each keep several loads in flight".into(),
        gain: 1.25,
    })
}

fn narrow_loads(observed: &Observations) -> Option<Suspect> {
    let code = observed.code?;
    if code.asynchronous_copies > 0 || observed.is_compute_bound {
        return None;
    }
    let widest = *code.loads.keys().max()?;
    (widest <= 4).then(|| Suspect {
        bottleneck: Bottleneck::NarrowLoads,
        evidence: format!(
            "its widest global load is of {}",
            text::count(widest as usize, "byte")
        ),
        next_edit: "Load and store 16 bytes a thread".into(),
        gain: if widest < 4 { 1.3 } else { 1.15 },
    })
}

fn stalls(observed: &Observations) -> Option<Suspect> {
    let counters = observed.counters?;
    let (reason, share) = counters.stalls.first()?;
    let edit = match reason.as_str() {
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
    let at_line = worst_line(", beginning at", counters, |line| line.samples);
    Some(Suspect {
        bottleneck: Bottleneck::Stalls,
        evidence: format!("{} of its warps' waiting is `{reason}`", percent(*share)),
        next_edit: format!("{edit}{at_line}"),
        gain: 1.1,
    })
}

fn scalar_code(observed: &Observations) -> Option<Suspect> {
    let by_width = &observed.code?.arithmetic;
    let all: u32 = by_width.values().sum();
    let scalar: u32 = by_width.range(..16).map(|(_, count)| count).sum();
    (3 * scalar > 2 * all).then(|| Suspect {
        bottleneck: Bottleneck::ScalarCode,
        evidence: format!("{scalar} of its {all} floating instructions work on one value"),
        next_edit: "Make the inner loop run along contiguous memory with independent sums, so \
                    that it is vectorised"
            .into(),
        gain: 2.0,
    })
}

/// General advice, for when no rule applies.
pub fn unknown(observed: &Observations) -> Suspect {
    let evidence = match observed.device.target {
        Target::Cpu if observed.code.is_none() => "it has no machine code of its own to read",
        Target::Cpu => "nothing in its machine code stands out",
        Target::Cuda => "nothing stands out without counters",
    };
    let next_edit = match observed.device.target {
        Target::Cpu if observed.code.is_none() => {
            "Fuse its operators, so that fewer are dispatched and each value is read once"
        }
        Target::Cpu => "Block the loops, so that what is reused stays in registers and L1",
        Target::Cuda if observed.is_compute_bound => {
            "Reuse each loaded value more, with a larger tile in each thread's registers"
        }
        Target::Cuda => {
            "Check that neighbouring threads touch neighbouring addresses, then time probes that \
             each leave one stage out"
        }
    };
    Suspect {
        bottleneck: Bottleneck::Unknown,
        evidence: evidence.into(),
        next_edit: next_edit.into(),
        gain: match observed.roofline {
            Some(roofline) => (observed.seconds / roofline).max(1.0).sqrt(),
            None => 1.2,
        },
    }
}

/// `prefix`, and the `file:line` at which `metric` is highest. It is empty if no line has any.
fn worst_line(prefix: &str, counters: &Counters, metric: fn(&HotLine) -> f64) -> String {
    let lines = counters.hot_lines.iter().filter(|line| metric(line) > 0.0);
    match lines.max_by(|a, b| metric(a).total_cmp(&metric(b))) {
        // An instruction's offset is no place that can be edited.
        Some(line) if !line.place.starts_with('+') => format!("{prefix} {}", line.place),
        _ => String::new(),
    }
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

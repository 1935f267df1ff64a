//! A profile with its diagnosis, and how that reads to a person or a model.

use std::collections::BTreeMap;
use std::fmt::{Display, Formatter};
use std::path::PathBuf;

use hone_core::diagnosis::Diagnosis;
use hone_core::profile::{Code, Counters, Kernel, Launch, Profile};
use hone_core::{Ceilings, DeviceFacts, Task, text};
use serde::Serialize;

const MAX_KERNELS: usize = 5;
const MAX_OTHERS: usize = 3;
const MAX_WORKLOADS: usize = 8;

#[derive(Clone, Debug, Serialize)]
pub struct Examination {
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The key of the manual's section on that bottleneck.
    pub page: String,
    pub workload: String,
    pub seconds: f64,
    pub gigabytes_per_second: f64,
    pub teraflops: Option<f64>,
    pub ceilings: Option<Ceilings>,
    /// All of the task's, in order.
    pub workloads: Vec<WorkloadTime>,
    pub profile: Profile,
    /// Where Nsight Compute's report is kept.
    pub report: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkloadTime {
    pub name: String,
    pub seconds: f64,
    pub floor: Option<f64>,
}

impl Examination {
    pub fn of(
        profile: Profile,
        task: &Task,
        device: &DeviceFacts,
        ceilings: Option<Ceilings>,
    ) -> Self {
        let (workload, seconds) = (
            &task.workloads[profile.workload],
            profile.seconds[profile.workload],
        );
        let diagnosis = Diagnosis::of(&profile, &task.workloads, device, ceilings);
        let workloads = task
            .workloads
            .iter()
            .zip(&profile.seconds)
            .map(|(workload, &seconds)| WorkloadTime {
                name: workload.name.clone(),
                seconds,
                floor: ceilings.and_then(|ceilings| ceilings.floor_under(workload, seconds)),
            });
        Self {
            workloads: workloads.collect(),
            page: format!(
                "references/manuals/profiling.md#{}",
                diagnosis.first.bottleneck.to_string().replace('_', "-")
            ),
            diagnosis,
            workload: workload.name.clone(),
            seconds,
            gigabytes_per_second: workload.traffic() as f64 / seconds / 1e9,
            teraflops: workload.flops.map(|flops| flops / seconds / 1e12),
            ceilings,
            profile,
            report: None,
        }
    }

    fn rates(&self) -> String {
        let of_best = |best: Option<f64>| {
            best.map(|best| format!(" of {best:.0}"))
                .unwrap_or_default()
        };
        let bandwidth = of_best(
            self.ceilings
                .map(|ceilings| ceilings.bytes_per_second / 1e9),
        );
        let arithmetic = self
            .teraflops
            .map(|rate| format!(", {rate:.2} TFLOP/s"))
            .unwrap_or_default();
        format!(
            "{:.1} GB/s{bandwidth}{arithmetic}{}",
            self.gigabytes_per_second,
            allowed(self.diagnosis.floor)
        )
    }
}

impl Display for Examination {
    fn fmt(&self, f: &mut Formatter<'_>) -> std::fmt::Result {
        writeln!(
            f,
            "On {}: {} a call, {}.",
            self.workload,
            text::duration(self.seconds),
            self.rates()
        )?;
        let (kernels, main) = (&self.profile.kernels, self.profile.main_kernel());
        let mut shown = Vec::from_iter(main);
        for kernel in kernels {
            if shown.len() < MAX_KERNELS && shown.iter().all(|known| known.name != kernel.name) {
                shown.push(kernel);
            }
        }
        if kernels.len() > 1 {
            writeln!(f, "A call has {} launches.", kernels.len())?;
        }
        for (place, kernel) in shown.into_iter().enumerate() {
            write_kernel(f, kernel, place == 0)?;
        }
        self.profile
            .missing
            .iter()
            .try_for_each(|missing| writeln!(f, "({missing})"))?;
        let others = self
            .workloads
            .iter()
            .enumerate()
            .filter(|(place, _)| *place != self.profile.workload);
        for (
            place,
            WorkloadTime {
                name,
                seconds,
                floor,
            },
        ) in others.take(MAX_WORKLOADS)
        {
            writeln!(
                f,
                "Workload {}, {name}: {} a call{}.",
                place + 1,
                text::duration(*seconds),
                allowed(*floor)
            )?;
        }
        let Diagnosis { first, others, .. } = &self.diagnosis;
        writeln!(f)?;
        for other in others.iter().take(MAX_OTHERS) {
            writeln!(f, "Also: {}.", other.evidence)?;
        }
        writeln!(f, "Read: {}", self.page)?;
        writeln!(
            f,
            "Bottleneck: {}: {}.",
            first.bottleneck.to_string().replace('_', " "),
            first.evidence
        )?;
        write!(f, "Next edit: {}.", first.next_edit)
    }
}

fn allowed(floor: Option<f64>) -> String {
    floor
        .map(|floor| format!("; the ceilings allow {}", text::duration(floor)))
        .unwrap_or_default()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn write_kernel(
    f: &mut Formatter<'_>,
    Kernel {
        name,
        launch,
        code,
        counters,
    }: &Kernel,
    in_full: bool,
) -> std::fmt::Result {
    if let Some(Launch {
        blocks,
        threads,
        registers,
        local_bytes,
        shared_bytes,
        occupancy,
    }) = launch
    {
        let time = counters
            .as_ref()
            .map(|counters| format!("{}, ", text::duration(counters.seconds)))
            .unwrap_or_default();
        writeln!(
            f,
            "Kernel {}: {time}{} of {threads} threads, {registers} registers, {local_bytes} B \
             spilled or local, {} shared, occupancy {}",
            text::clip(name, 60),
            text::count(*blocks as usize, "block"),
            text::size((*shared_bytes).into()),
            percent(*occupancy)
        )?;
    }
    if let Some(code) = code.as_ref().filter(|_| in_full) {
        writeln!(f, "  code: {}", instructions(code))?;
    }
    counters
        .iter()
        .filter(|_| in_full)
        .try_for_each(|counters| write_counters(f, counters))
}

fn instructions(code: &Code) -> String {
    let by_width = |what: &str, widths: &BTreeMap<u32, u32>| {
        let each = widths
            .iter()
            .map(|(bytes, count)| format!("{count} of {bytes} B"));
        (!widths.is_empty()).then(|| format!("{what} {}", text::join(each, ", ")))
    };
    let counts = [
        (code.asynchronous_copies, "asynchronous copies"),
        (code.local_accesses, "local accesses"),
        (code.atomics, "atomics"),
        (code.fp64, "fp64"),
    ];
    let counts = counts.into_iter().chain(
        code.tensor
            .iter()
            .map(|(name, count)| (*count, name.as_str())),
    );
    let counts = counts
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"));
    let widths = [
        by_width("loads", &code.loads),
        by_width("stores", &code.stores),
        by_width("arithmetic", &code.arithmetic),
    ];
    text::join(
        [format!("{} instructions", code.instructions)]
            .into_iter()
            .chain(widths.into_iter().flatten())
            .chain(counts),
        "; ",
    )
}

fn write_counters(f: &mut Formatter<'_>, counters: &Counters) -> std::fmt::Result {
    // What TMA moves is not counted.
    let sectors = (counters.sectors_over_ideal > 0.0).then(|| {
        format!(
            "{:.1} times the ideal sectors; ",
            counters.sectors_over_ideal
        )
    });
    writeln!(
        f,
        "  memory: {} through DRAM, busy {}; {}bank conflicts in {} of cycles",
        text::size(counters.dram_bytes as u64),
        percent(counters.dram_busy),
        sectors.unwrap_or_default(),
        percent(counters.conflict_share)
    )?;
    let stalls = text::join(
        counters
            .stalls
            .iter()
            .map(|(name, share)| format!("{name} {}", percent(*share))),
        ", ",
    );
    let (occupancy, tensor) = (
        percent(counters.achieved_occupancy),
        percent(counters.tensor_busy),
    );
    writeln!(
        f,
        "  warps: occupancy reached {occupancy}; tensor cores busy {tensor}; stalls: {stalls}"
    )?;
    counters.hot_lines.iter().try_for_each(|line| {
        writeln!(
            f,
            "  {:>4} {}  {}",
            percent(line.samples),
            line.place,
            line.text
        )
    })
}

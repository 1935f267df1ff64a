//! A profile with its diagnosis, and its text for a person or a model.

use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;

use hone_core::diagnosis::Diagnosis;
use hone_core::kernel_name::KernelName;
use hone_core::profile::{Code, Counters, Kernel, Profile};
use hone_core::{Ceilings, DeviceFacts, Task, text};
use serde::Serialize;

use super::launches;

const MAX_KERNELS: usize = 5;
const MAX_OTHERS: usize = 3;
const MAX_WORKLOADS: usize = 8;

#[derive(Clone, Debug, Serialize)]
pub struct ProfileReport {
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    /// The key of the manual's section on that bottleneck.
    pub page: String,
    pub workload: String,
    pub seconds: f64,
    pub gigabytes_per_second: f64,
    pub teraflops: Option<f64>,
    pub ceilings: Option<Ceilings>,
    /// The time of each of the task's workloads, in order.
    pub workloads: Vec<WorkloadTime>,
    pub profile: Profile,
    /// The file of Nsight Compute's report.
    pub report: Option<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkloadTime {
    pub name: String,
    pub seconds: f64,
    pub floor: Option<f64>,
}

impl ProfileReport {
    pub fn of(
        profile: Profile,
        task: &Task,
        device: &DeviceFacts,
        ceilings: Option<Ceilings>,
    ) -> Self {
        let workload = &task.workloads[profile.workload];
        let seconds = profile.seconds[profile.workload];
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

    fn write_rates(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let time = text::duration(self.seconds);
        write!(f, "On {}: {time} a call, ", self.workload)?;
        write!(f, "{:.1} GB/s", self.gigabytes_per_second)?;
        if let Some(ceilings) = self.ceilings {
            write!(f, " of {:.0}", ceilings.bytes_per_second / 1e9)?;
        }
        if let Some(rate) = self.teraflops {
            write!(f, ", {rate:.2} TFLOP/s")?;
        }
        writeln!(f, "{}.", floor_clause(self.diagnosis.floor))
    }

    /// Where the time goes, the main kernel in full, and the launches of a few others that can be
    /// edited.
    fn write_kernels(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kernels = &self.profile.kernels;
        if kernels.len() > 1 || kernels.iter().any(Kernel::is_from_library) {
            f.write_str(&launches::list(&self.profile))?;
        }
        let mut shown = Vec::from_iter(self.profile.main_kernel());
        for kernel in kernels.iter().filter(|kernel| !kernel.is_from_library()) {
            if shown.len() < MAX_KERNELS && shown.iter().all(|known| known.name != kernel.name) {
                shown.push(kernel);
            }
        }
        let Some((main, others)) = shown.split_first() else {
            return Ok(());
        };
        write_launch(f, main)?;
        if let Some(code) = &main.code {
            writeln!(f, "  code: {}", instruction_mix(code))?;
        }
        if let Some(counters) = &main.counters {
            write_counters(f, counters)?;
        }
        for kernel in others {
            write_launch(f, kernel)?;
        }
        Ok(())
    }

    fn write_other_workloads(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let numbered = self.workloads.iter().enumerate();
        let others = numbered.filter(|(index, _)| *index != self.profile.workload);
        for (index, workload) in others.take(MAX_WORKLOADS) {
            writeln!(
                f,
                "Workload {}, {}: {} a call{}.",
                index + 1,
                workload.name,
                text::duration(workload.seconds),
                floor_clause(workload.floor)
            )?;
        }
        Ok(())
    }
}

impl Display for ProfileReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_rates(f)?;
        self.write_kernels(f)?;
        for missing in &self.profile.missing {
            writeln!(f, "({missing})")?;
        }
        self.write_other_workloads(f)?;
        writeln!(f)?;
        let Diagnosis { first, others, .. } = &self.diagnosis;
        for other in others.iter().take(MAX_OTHERS) {
            writeln!(f, "Also: {}.", other.evidence)?;
        }
        writeln!(f, "Read: {}", self.page)?;
        let bottleneck = first.bottleneck.to_string().replace('_', " ");
        writeln!(f, "Bottleneck: {bottleneck}: {}.", first.evidence)?;
        write!(f, "Next edit: {}.", first.next_edit)
    }
}

fn floor_clause(floor: Option<f64>) -> String {
    floor
        .map(|floor| format!("; the floor is {}", text::duration(floor)))
        .unwrap_or_default()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn write_launch(f: &mut Formatter<'_>, kernel: &Kernel) -> fmt::Result {
    let Some(launch) = &kernel.launch else {
        return Ok(());
    };
    write!(f, "Kernel {}: ", KernelName::of(&kernel.name))?;
    if let Some(seconds) = kernel.time() {
        write!(f, "{}, ", text::duration(seconds))?;
    }
    writeln!(
        f,
        "{} of {} threads, {} registers, {} B spilled or local, {} shared, occupancy {}",
        text::count(launch.blocks as usize, "block"),
        launch.threads,
        launch.registers,
        launch.local_bytes,
        text::size(launch.shared_bytes.into()),
        percent(launch.occupancy)
    )
}

fn instruction_mix(code: &Code) -> String {
    let mut parts = vec![format!("{} instructions", code.instructions)];
    let by_width = [
        ("loads", &code.loads),
        ("stores", &code.stores),
        ("arithmetic", &code.arithmetic),
    ];
    for (kind, widths) in by_width {
        if !widths.is_empty() {
            let each = widths
                .iter()
                .map(|(bytes, count)| format!("{count} of {bytes} B"));
            parts.push(format!("{kind} {}", text::join(each, ", ")));
        }
    }
    let mut counts = vec![
        ("asynchronous copies", code.asynchronous_copies),
        ("local accesses", code.local_accesses),
        ("atomics", code.atomics),
        ("fp64", code.fp64),
    ];
    for (name, count) in &code.tensor {
        counts.push((name, *count));
    }
    for (kind, count) in counts {
        if count > 0 {
            parts.push(format!("{count} {kind}"));
        }
    }
    parts.join("; ")
}

fn write_counters(f: &mut Formatter<'_>, counters: &Counters) -> fmt::Result {
    let traffic = text::size(counters.dram_bytes as u64);
    let busy = percent(counters.dram_busy);
    write!(f, "  memory: {traffic} through DRAM, busy {busy}; ")?;
    // Sectors that TMA moves are not counted, so a kernel that uses only TMA has no ratio.
    if counters.sectors_over_ideal > 0.0 {
        let ratio = counters.sectors_over_ideal;
        write!(f, "{ratio:.1} times the ideal sectors; ")?;
    }
    let conflicts = percent(counters.conflict_share);
    writeln!(f, "bank conflicts in {conflicts} of cycles")?;

    let stalls = counters
        .stalls
        .iter()
        .map(|(name, share)| format!("{name} {}", percent(*share)));
    writeln!(
        f,
        "  warps: occupancy reached {}; tensor cores busy {}; stalls: {}",
        percent(counters.achieved_occupancy),
        percent(counters.tensor_busy),
        text::join(stalls, ", ")
    )?;
    for line in &counters.hot_lines {
        let share = percent(line.samples);
        writeln!(f, "  {share:>4} {}  {}", line.place, line.text)?;
    }
    Ok(())
}

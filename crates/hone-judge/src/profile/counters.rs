//! Nsight Compute: its command line, and reading what it prints of a report.

use std::collections::HashMap;

use hone_build::toolchain::Tool;
use hone_core::profile::{Counters, HotLine, Kernel, Launch};
use hone_core::{Files, text};

use super::machine_code::Function;
use crate::worker::Watch;

/// In the folder that the worker may write.
pub const REPORT: &str = "profile.ncu-rep";
pub const METRICS_PAGE: &str =
    "--csv --page raw --print-units base --print-kernel-base mangled --import";
pub const SOURCE_PAGE: &str = "--csv --page source --print-source sass --import";
const SECTIONS: &str = "SpeedOfLight LaunchStats Occupancy ComputeWorkloadAnalysis \
                        MemoryWorkloadAnalysis WarpStateStats SourceCounters";
/// Each is run some twenty times.
const MAX_LAUNCHES: usize = 12;
const MAX_HOT_LINES: usize = 4;

pub fn watch(ncu: &Tool) -> Watch {
    // By default it would lock the GPU's clocks, which are not ours to set.
    let flags = format!(
        "--clock-control none --profile-from-start off --target-processes all --launch-count \
         {MAX_LAUNCHES} --metrics dram__bytes_read.sum,dram__bytes_write.sum --export \
         ../own/{REPORT} --section {}",
        SECTIONS.replace(' ', " --section ")
    );
    let command = [ncu.path.display().to_string()]
        .into_iter()
        .chain(flags.split(' ').map(str::to_owned));
    Watch {
        command: command.collect(),
        readable: ncu.folders(),
        counts: true,
    }
}

/// A row of a page, by its columns' names.
struct Row(HashMap<String, String>);

impl Row {
    fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", |text| text.trim())
    }

    fn number(&self, column: &str) -> f64 {
        self.text(column)
            .replace(',', "")
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
            .unwrap_or(0.0)
    }
}

/// Warnings may stand among the lines.
fn rows(page: &str) -> Vec<Row> {
    let table = text::join(page.lines().filter(|line| line.starts_with('"')), "\n");
    let mut reader = csv::ReaderBuilder::new()
        .flexible(true)
        .from_reader(table.as_bytes());
    let header = reader.headers().cloned().unwrap_or_default();
    let row = |record: csv::StringRecord| {
        Row(header
            .iter()
            .map(str::to_owned)
            .zip(record.iter().map(str::to_owned))
            .collect())
    };
    reader.records().flatten().map(row).collect()
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// One for each launch on the metrics page.
pub fn kernels(page: &str, sm_count: u32) -> Vec<Kernel> {
    // The first row has the units.
    rows(page)
        .iter()
        .filter(|row| !row.text("Kernel Name").is_empty())
        .map(|row| kernel(row, sm_count))
        .collect()
}

fn kernel(row: &Row, sm_count: u32) -> Kernel {
    let (number, percent) = (
        |column| row.number(column),
        |column| row.number(column) / 100.0,
    );
    let stall = |column: &String| {
        let name = column
            .strip_prefix("smsp__average_warps_issue_stalled_")?
            .strip_suffix("_per_issue_active.ratio")?;
        (name != "selected").then(|| (name.to_owned(), row.number(column)))
    };
    let mut stalls = Vec::from_iter(row.0.keys().filter_map(stall));
    let waiting = stalls.iter().map(|(_, warps)| warps).sum();
    stalls.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (global, local) = (
        number("memory_l2_theoretical_sectors_global"),
        number("memory_l2_theoretical_sectors_local"),
    );
    let conflicts =
        number("memory_l1_wavefronts_shared") - number("memory_l1_wavefronts_shared_ideal");
    let counters = Counters {
        seconds: number("gpu__time_duration.sum") / 1e9,
        dram_bytes: number("dram__bytes_read.sum") + number("dram__bytes_write.sum"),
        dram_busy: percent("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"),
        fp64_busy: percent("sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_active"),
        tensor_busy: percent("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"),
        achieved_occupancy: percent("sm__warps_active.avg.pct_of_peak_sustained_active"),
        sectors_over_ideal: share(global, number("memory_l2_theoretical_sectors_global_ideal")),
        local_share: share(local, local + global),
        conflict_share: share(
            conflicts,
            number("gpc__cycles_elapsed.max") * f64::from(sm_count),
        ),
        stalls: stalls
            .into_iter()
            .take(3)
            .map(|(name, warps)| (name, share(warps, waiting)))
            .collect(),
        hot_lines: Vec::new(),
    };
    let launch = Launch {
        blocks: number("launch__grid_size") as u64,
        threads: number("launch__block_size") as u32,
        registers: number("launch__registers_per_thread") as u32,
        local_bytes: 0,
        shared_bytes: (number("launch__shared_mem_per_block_static")
            + number("launch__shared_mem_per_block_dynamic")) as u32,
        occupancy: percent("sm__maximum_warps_per_active_cycle_pct"),
    };
    Kernel {
        name: row.text("Kernel Name").into(),
        launch: Some(launch),
        code: None,
        counters: Some(counters),
    }
}

/// The parts of the source page, one for each launch.
pub fn launches(page: &str) -> impl Iterator<Item = &str> {
    page.split("\"Kernel Name\",")
        .skip(1)
        .map(|part| part.split_once('\n').map_or("", |(_, table)| table))
}

/// Those where most time is spent, and the worst for wasted sectors and for bank conflicts.
pub fn hot_lines(launch: &str, function: Option<&Function>, files: &Files) -> Vec<HotLine> {
    const COLUMNS: [&str; 3] = [
        "# Samples",
        "L2 Theoretical Sectors Global Excessive",
        "L1 Wavefronts Shared Excessive",
    ];
    let rows = rows(launch);
    let address = |row: &Row| {
        u64::from_str_radix(row.text("Address").trim_start_matches("0x"), 16).unwrap_or(0)
    };
    let totals = COLUMNS.map(|column| rows.iter().map(|row| row.number(column)).sum::<f64>());
    let mut lines: HashMap<String, HotLine> = HashMap::new();
    for row in &rows {
        let offset = address(row).saturating_sub(address(&rows[0]));
        let (place, source) = match function.and_then(|function| function.lines.get(&offset)) {
            Some((file, line)) => (
                format!("{file}:{line}"),
                files[file]
                    .lines()
                    .nth(line.saturating_sub(1))
                    .unwrap_or_default(),
            ),
            None => (format!("+{offset:#x}"), row.text("Source")),
        };
        let text = text::clip(source.trim(), 120).into_owned();
        let line = lines.entry(place.clone()).or_insert(HotLine {
            place,
            text,
            ..HotLine::default()
        });
        let [samples, sectors, conflicts] =
            [0, 1, 2].map(|which| share(row.number(COLUMNS[which]), totals[which]));
        (line.samples, line.excess_sectors, line.conflicts) = (
            line.samples + samples,
            line.excess_sectors + sectors,
            line.conflicts + conflicts,
        );
    }
    let mut lines = Vec::from_iter(lines.into_values());
    lines.sort_by(|a, b| {
        b.samples
            .total_cmp(&a.samples)
            .then_with(|| a.place.cmp(&b.place))
    });
    let most = |of: fn(&HotLine) -> f64| lines.iter().map(of).fold(f64::MIN_POSITIVE, f64::max);
    let (sectors, conflicts) = (
        most(|line| line.excess_sectors),
        most(|line| line.conflicts),
    );
    let is_kept = |(rank, line): &(usize, HotLine)| {
        (*rank < MAX_HOT_LINES && line.samples >= 0.05)
            || line.excess_sectors == sectors
            || line.conflicts == conflicts
    };
    lines
        .into_iter()
        .enumerate()
        .filter(is_kept)
        .map(|(_, line)| line)
        .take(2 * MAX_HOT_LINES)
        .collect()
}

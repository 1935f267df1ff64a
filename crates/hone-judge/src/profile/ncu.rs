//! Nsight Compute: its command line, and reading the pages that it prints of a report.

use std::collections::HashMap;

use hone_build::toolchain::Tool;
use hone_core::profile::{Counters, HotLine, Kernel, Launch};
use hone_core::{Files, text};

use super::machine_code::SassFunction;
use crate::worker::Instrumentation;

/// The report's name, in the folder that the worker may write.
pub const REPORT: &str = "profile.ncu-rep";
pub const METRICS_PAGE: &str =
    "--csv --page raw --print-units base --print-kernel-base mangled --import";
pub const SOURCE_PAGE: &str = "--csv --page source --print-source sass --import";
const SECTIONS: [&str; 7] = [
    "SpeedOfLight",
    "LaunchStats",
    "Occupancy",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "WarpStateStats",
    "SourceCounters",
];
/// Each launch that is profiled is replayed some twenty times.
const MAX_LAUNCHES: usize = 12;
const MAX_STALL_REASONS: usize = 3;
const MAX_HOT_LINES: usize = 4;
/// A line with a smaller share of the samples is not hot.
const MIN_SAMPLE_SHARE: f64 = 0.05;
const MAX_LINE_CHARS: usize = 120;

const SAMPLES: &str = "# Samples";
const EXCESS_SECTORS: &str = "L2 Theoretical Sectors Global Excessive";
const EXCESS_WAVEFRONTS: &str = "L1 Wavefronts Shared Excessive";

pub fn instrumentation(ncu: &Tool) -> Instrumentation {
    let max_launches = MAX_LAUNCHES.to_string();
    let report = format!("../own/{REPORT}");
    let mut options = vec![
        // By default it would lock the GPU's clocks, which are not ours to set.
        ["--clock-control", "none"],
        ["--profile-from-start", "off"],
        ["--target-processes", "all"],
        ["--launch-count", &max_launches],
        ["--metrics", "dram__bytes_read.sum,dram__bytes_write.sum"],
        ["--export", &report],
    ];
    options.extend(SECTIONS.map(|section| ["--section", section]));
    let mut command = vec![ncu.path.display().to_string()];
    command.extend(options.into_iter().flatten().map(str::to_owned));
    Instrumentation {
        command,
        readable: ncu.folders(),
        reads_counters: true,
    }
}

/// A row of a page, by its columns' names.
struct Row(HashMap<String, String>);

impl Row {
    fn text(&self, column: &str) -> &str {
        self.0.get(column).map_or("", |text| text.trim())
    }

    /// A metric that this GPU lacks counts as 0.
    fn number(&self, column: &str) -> f64 {
        match self.text(column).replace(',', "").parse::<f64>() {
            Ok(number) if number.is_finite() => number,
            _ => 0.0,
        }
    }

    /// A percentage, as a share from 0 to 1.
    fn share(&self, column: &str) -> f64 {
        self.number(column) / 100.0
    }

    fn address(&self) -> u64 {
        let digits = self.text("Address").trim_start_matches("0x");
        u64::from_str_radix(digits, 16).unwrap_or(0)
    }
}

fn rows(page: &str) -> Vec<Row> {
    // Warnings are printed among the table's lines.
    let table = text::join(page.lines().filter(|line| line.starts_with('"')), "\n");
    let mut reader = csv::ReaderBuilder::new()
        .flexible(true)
        .from_reader(table.as_bytes());
    let header = reader.headers().cloned().unwrap_or_default();
    let row = |record: csv::StringRecord| {
        let cells = header.iter().zip(&record);
        Row(cells
            .map(|(name, cell)| (name.into(), cell.into()))
            .collect())
    };
    reader.records().flatten().map(row).collect()
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// One kernel for each launch on the metrics page.
pub fn kernels(page: &str, sm_count: u32) -> Vec<Kernel> {
    let mut kernels = Vec::new();
    for row in rows(page) {
        let name = row.text("Kernel Name");
        // The first row has no name: it holds the units.
        if !name.is_empty() {
            kernels.push(Kernel {
                name: name.into(),
                launch: Some(launch(&row)),
                counters: Some(counters(&row, sm_count)),
                ..Kernel::default()
            });
        }
    }
    kernels
}

fn launch(row: &Row) -> Launch {
    let shared_bytes = row.number("launch__shared_mem_per_block_static")
        + row.number("launch__shared_mem_per_block_dynamic");
    Launch {
        blocks: row.number("launch__grid_size") as u64,
        threads: row.number("launch__block_size") as u32,
        registers: row.number("launch__registers_per_thread") as u32,
        local_bytes: 0,
        shared_bytes: shared_bytes as u32,
        occupancy: row.share("sm__maximum_warps_per_active_cycle_pct"),
    }
}

fn counters(row: &Row, sm_count: u32) -> Counters {
    let global_sectors = row.number("memory_l2_theoretical_sectors_global");
    let ideal_sectors = row.number("memory_l2_theoretical_sectors_global_ideal");
    let local_sectors = row.number("memory_l2_theoretical_sectors_local");
    let conflicts =
        row.number("memory_l1_wavefronts_shared") - row.number("memory_l1_wavefronts_shared_ideal");
    let sm_cycles = row.number("gpc__cycles_elapsed.max") * f64::from(sm_count);
    Counters {
        seconds: row.number("gpu__time_duration.sum") / 1e9,
        dram_bytes: row.number("dram__bytes_read.sum") + row.number("dram__bytes_write.sum"),
        dram_busy: row.share("gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed"),
        fp64_busy: row.share("sm__pipe_fp64_cycles_active.avg.pct_of_peak_sustained_active"),
        tensor_busy: row.share("sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active"),
        achieved_occupancy: row.share("sm__warps_active.avg.pct_of_peak_sustained_active"),
        sectors_over_ideal: ratio(global_sectors, ideal_sectors),
        local_share: ratio(local_sectors, local_sectors + global_sectors),
        conflict_share: ratio(conflicts, sm_cycles),
        stalls: stalls(row),
        hot_lines: Vec::new(),
    }
}

/// The commonest reasons for which warps stall, each with its share of all stalls.
fn stalls(row: &Row) -> Vec<(String, f64)> {
    let mut stalls = Vec::new();
    for column in row.0.keys() {
        if let Some(rest) = column.strip_prefix("smsp__average_warps_issue_stalled_")
            && let Some(reason) = rest.strip_suffix("_per_issue_active.ratio")
            // A selected warp is issuing, and not waiting.
            && reason != "selected"
        {
            stalls.push((reason.to_owned(), row.number(column)));
        }
    }
    let total = stalls.iter().map(|(_, warps)| warps).sum();
    stalls.sort_by(|a, b| b.1.total_cmp(&a.1));
    stalls.truncate(MAX_STALL_REASONS);
    for (_, warps) in &mut stalls {
        *warps = ratio(*warps, total);
    }
    stalls
}

/// The tables of the source page, one for each launch.
pub fn source_tables(page: &str) -> impl Iterator<Item = &str> {
    page.split("\"Kernel Name\",")
        .skip(1)
        .map(|part| part.split_once('\n').map_or("", |(_, table)| table))
}

/// The lines where most time is spent, and the worst for wasted sectors and for bank conflicts.
pub fn hot_lines(table: &str, function: Option<&SassFunction>, files: &Files) -> Vec<HotLine> {
    let mut lines = by_source_line(&rows(table), function, files);
    lines.sort_by(|a, b| {
        let by_samples = b.samples.total_cmp(&a.samples);
        by_samples.then_with(|| a.place.cmp(&b.place))
    });
    // Starting above 0 keeps a line from being the worst where no line has any.
    let max = |of: fn(&HotLine) -> f64| lines.iter().map(of).fold(f64::MIN_POSITIVE, f64::max);
    let max_excess_sectors = max(|line| line.excess_sectors);
    let max_conflicts = max(|line| line.conflicts);

    let mut hot = Vec::new();
    for (rank, line) in lines.into_iter().enumerate() {
        if (rank < MAX_HOT_LINES && line.samples >= MIN_SAMPLE_SHARE)
            || line.excess_sectors == max_excess_sectors
            || line.conflicts == max_conflicts
        {
            hot.push(line);
        }
    }
    hot.truncate(2 * MAX_HOT_LINES);
    hot
}

/// Sums the instructions' counters for each line of source. An instruction whose line is not known
/// stands by itself.
fn by_source_line(rows: &[Row], function: Option<&SassFunction>, files: &Files) -> Vec<HotLine> {
    let total = |column| rows.iter().map(|row| row.number(column)).sum::<f64>();
    let total_samples = total(SAMPLES);
    let total_sectors = total(EXCESS_SECTORS);
    let total_wavefronts = total(EXCESS_WAVEFRONTS);

    let mut lines: HashMap<String, HotLine> = HashMap::new();
    for row in rows {
        let offset = row.address().saturating_sub(rows[0].address());
        let (place, source) = match function.and_then(|function| function.lines.get(&offset)) {
            Some((file, number)) => {
                let source = files[file].lines().nth(number.saturating_sub(1));
                (format!("{file}:{number}"), source.unwrap_or_default())
            }
            None => (format!("+{offset:#x}"), row.text("Source")),
        };
        let line = lines.entry(place.clone()).or_insert_with(|| HotLine {
            place,
            text: text::clip(source.trim(), MAX_LINE_CHARS).into_owned(),
            ..HotLine::default()
        });
        line.samples += ratio(row.number(SAMPLES), total_samples);
        line.excess_sectors += ratio(row.number(EXCESS_SECTORS), total_sectors);
        line.conflicts += ratio(row.number(EXCESS_WAVEFRONTS), total_wavefronts);
    }
    lines.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(rows: &[&[&str]]) -> String {
        let line = |cells: &&[&str]| format!("\"{}\"", cells.join("\",\""));
        text::join(rows.iter().map(line), "\n==WARNING== this is no row\n")
    }

    #[test]
    fn the_metrics_page_gives_one_kernel_for_each_launch() {
        let stalled =
            |why| format!("smsp__average_warps_issue_stalled_{why}_per_issue_active.ratio");
        let [barrier, wait, selected] = ["barrier", "wait", "selected"].map(stalled);
        let page = page(&[
            &[
                "Kernel Name",
                "gpu__time_duration.sum",
                &wait,
                &barrier,
                &selected,
            ],
            &["", "ns", "inst", "inst", "inst"],
            &["scale", "2,000", "1", "3", "9"],
        ]);
        let [kernel] = &kernels(&page, 132)[..] else {
            panic!("there is one launch");
        };
        let counters = kernel.counters.as_ref().unwrap();
        assert_eq!(kernel.name, "scale");
        assert_eq!(counters.seconds, 2e-6);
        assert_eq!(
            counters.stalls,
            [("barrier".into(), 0.75), ("wait".into(), 0.25)]
        );
    }

    #[test]
    fn hot_lines_sum_their_instructions_and_include_the_worst_for_sectors() {
        let table = page(&[
            &["Address", "Source", SAMPLES, EXCESS_SECTORS],
            &["0x100", "LDG", "1", "8"],
            &["0x110", "FMUL", "49", "0"],
            &["0x120", "FADD", "49", "0"],
            &["0x130", "EXIT", "1", "0"],
        ]);
        let files = Files::from([("k.cu".into(), "first\n  y = a * x + b;".into())]);
        let function = SassFunction {
            lines: [0x10, 0x20]
                .map(|offset| (offset, ("k.cu".into(), 2)))
                .into(),
            ..SassFunction::default()
        };
        let lines = hot_lines(&table, Some(&function), &files);
        let shown: Vec<_> = lines
            .iter()
            .map(|line| (&*line.place, &*line.text, line.samples))
            .collect();
        assert_eq!(
            shown,
            [("k.cu:2", "y = a * x + b;", 0.98), ("+0x0", "LDG", 0.01)]
        );
    }
}

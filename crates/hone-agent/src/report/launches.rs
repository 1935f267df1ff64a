//! The list of a call's kernels, with where its time goes.

use hone_core::kernel_name::KernelName;
use hone_core::profile::{Kernel, Profile};
use hone_core::text;

/// A call with more launches than this has them summed by kernel.
const MAX_LINES: usize = 12;

/// One or more launches of a kernel.
struct Row<'a> {
    name: String,
    first: &'a Kernel,
    count: usize,
    /// `None` unless every launch was timed.
    seconds: Option<f64>,
}

/// It is empty if no launch is known, as on a CPU.
pub fn list(profile: &Profile) -> String {
    let kernels = &profile.kernels;
    if kernels
        .iter()
        .all(|it| it.launch.is_none() && it.time().is_none())
    {
        return String::new();
    }
    let is_summed = kernels.len() > MAX_LINES;
    let mut rows = rows(kernels, is_summed);
    let is_timed = rows.iter().all(|row| row.seconds.is_some());
    let total = is_timed.then(|| rows.iter().filter_map(|row| row.seconds).sum());
    let mut list = match kernels.len() {
        1 => "A call has 1 launch:\n".to_owned(),
        count if !is_summed => format!("A call has {count} launches, in this order:\n"),
        count => format!("A call has {count} launches, summed here by kernel:\n"),
    };
    if is_summed && is_timed {
        let seconds = |row: &Row| row.seconds.unwrap_or(0.0);
        rows.sort_by(|a, b| seconds(b).total_cmp(&seconds(a)));
    }
    for row in rows.iter().take(MAX_LINES) {
        list += &format!("- {}\n", row.line(total));
    }
    if rows.len() > MAX_LINES {
        list += &format!(
            "- and {}\n",
            text::count(rows.len() - MAX_LINES, "more kernel")
        );
    }
    list
}

fn rows(kernels: &[Kernel], is_summed: bool) -> Vec<Row<'_>> {
    let mut rows: Vec<Row> = Vec::new();
    for kernel in kernels {
        let name = KernelName::of(&kernel.name).to_string();
        match rows.iter_mut().find(|row| is_summed && row.name == name) {
            Some(row) => {
                row.count += 1;
                row.seconds = row.seconds.zip(kernel.time()).map(|(sum, one)| sum + one);
            }
            None => rows.push(Row {
                name,
                first: kernel,
                count: 1,
                seconds: kernel.time(),
            }),
        }
    }
    rows
}

impl Row<'_> {
    fn line(&self, total: Option<f64>) -> String {
        let mut line = String::new();
        if let Some(seconds) = self.seconds {
            line += &text::duration(seconds);
            if let Some(total) = total.filter(|total| *total > 0.0) {
                line += &format!(" ({:.0}%)", 100.0 * seconds / total);
            }
            line += ": ";
        }
        // A run from scratch hides the names of the baseline's kernels.
        line += if self.name.is_empty() {
            "a kernel"
        } else {
            &self.name
        };
        if self.count > 1 {
            line += &format!(", {} launches", self.count);
        } else if let Some(launch) = &self.first.launch {
            line += &format!(", {}", text::count(launch.blocks as usize, "block"));
        }
        match &self.first.operator {
            Some(operator) if self.count > 1 => line + &format!(", first for {operator}"),
            Some(operator) => line + &format!(", for {operator}"),
            None => line,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(kernels: &[serde_json::Value]) -> String {
        let profile = json!({
            "seconds": [1.0], "workload": 0, "method": "graph", "host_seconds": 0.0,
            "missing": [], "kernels": kernels,
        });
        list(&serde_json::from_value(profile).unwrap())
    }

    #[test]
    fn few_launches_are_listed_in_order_and_many_are_summed() {
        let short = json!({ "name": "_Z4tileILi256EEvPf", "seconds": 1e-3 });
        let long = json!({ "name": "nvjet", "seconds": 3e-3, "operator": "mm([2, 2], [2, 2])" });
        let pair = [short, long];
        assert_eq!(
            listed(&pair),
            "A call has 2 launches, in this order:\n- 1.00 ms (25%): tile<256>\n\
             - 3.00 ms (75%): nvjet, for mm([2, 2], [2, 2])\n"
        );
        let many = listed(&Vec::from_iter(pair.iter().cycle().take(20).cloned()));
        let lines = Vec::from_iter(many.lines().skip(1));
        assert!(
            lines[0].starts_with("- 30.0 ms (75%): nvjet, 10 launches"),
            "{many}"
        );
        assert_eq!(lines.len(), 2);
        assert_eq!(listed(&[json!({ "name": "" })]), "");
    }
}

//! A kernel's peak memory beside the baseline's and each rival's.

use serde::Serialize;

use crate::memory::{PeakChange, Peaks};
use crate::verdict::{Verdict, highest_peak};
use crate::{Task, text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PeakMemory {
    pub peak_bytes: u64,
    pub baseline_bytes: u64,
    /// The kernel is the baseline, since nothing has beaten that.
    #[serde(skip)]
    pub is_baseline: bool,
    pub rivals: Vec<RivalPeak>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RivalPeak {
    pub name: String,
    pub peak_bytes: u64,
    /// It overwrites its arguments, which saves memory in a way that no candidate may.
    pub in_place: bool,
}

impl PeakMemory {
    pub fn against(&self, best_bytes: u64) -> Peaks {
        Peaks {
            best_bytes,
            candidate_bytes: self.peak_bytes,
        }
    }

    /// A phrase for the baseline and each rival, such as `against Liger, at 8 MiB: 62.5% less`.
    pub fn comparisons(&self) -> Vec<String> {
        let phrase = |name: &str, bytes: u64| {
            let difference = self.against(bytes).difference();
            format!("against {name}, at {}: {difference}", text::size(bytes))
        };
        let mut phrases = Vec::new();
        if !self.is_baseline {
            phrases.push(phrase("the baseline", self.baseline_bytes));
        }
        for rival in &self.rivals {
            phrases.push(phrase(&rival.title(), rival.peak_bytes));
        }
        phrases
    }

    /// What the user must hear before any figure, unless the kernel's peak is below every rival's.
    pub fn warning(&self) -> Option<String> {
        let lowest = self.rivals.iter().min_by_key(|rival| rival.peak_bytes)?;
        let amount = match self.against(lowest.peak_bytes).change() {
            PeakChange::Lower => return None,
            PeakChange::Same => "as little",
            PeakChange::Higher => "less",
        };
        Some(format!(
            "You would need {amount} memory with {}.",
            lowest.title()
        ))
    }
}

/// The kernel's peak, and then a line for each of its comparisons.
impl std::fmt::Display for PeakMemory {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Peak memory: {}", text::size(self.peak_bytes))?;
        if self.is_baseline {
            f.write_str(", the baseline's")?;
        }
        for comparison in self.comparisons() {
            write!(f, "\n- {comparison}")?;
        }
        Ok(())
    }
}

impl RivalPeak {
    /// `rivals` holds each rival's verdict. Those that were rejected are left out.
    pub fn among(task: &Task, rivals: &[(String, Verdict)]) -> Vec<Self> {
        let peak_of = |(name, verdict): &(String, Verdict)| {
            let passes = &verdict.evidence.passes;
            // A workload whose measurement failed may be the one with the highest peak.
            if verdict.rejection().is_some() || passes.len() < task.workloads.len() {
                return None;
            }
            Some(Self {
                name: name.clone(),
                peak_bytes: highest_peak(passes)?,
                in_place: task.rival(name).is_ok_and(|rival| rival.in_place),
            })
        };
        rivals.iter().filter_map(peak_of).collect()
    }

    fn title(&self) -> String {
        if self.in_place {
            format!("{} (which overwrites its arguments)", self.name)
        } else {
            self.name.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beside_a_rival(rival_bytes: u64) -> PeakMemory {
        let rival = RivalPeak {
            name: "Liger".into(),
            peak_bytes: rival_bytes,
            in_place: false,
        };
        PeakMemory {
            peak_bytes: 300,
            baseline_bytes: 600,
            is_baseline: false,
            rivals: vec![rival],
        }
    }

    #[test]
    fn the_saving_is_told_against_the_baseline_and_each_rival() {
        let expected = [
            "against the baseline, at 600 B: 50.0% less",
            "against Liger, at 200 B: 50.0% more",
        ];
        assert_eq!(beside_a_rival(200).comparisons(), expected);
    }

    #[test]
    fn a_rival_that_needs_no_more_memory_is_a_warning() {
        let warning = |bytes| beside_a_rival(bytes).warning();
        assert_eq!(warning(400), None);
        assert!(
            warning(300)
                .unwrap()
                .contains("as little memory with Liger")
        );
        assert!(warning(200).unwrap().contains("less memory with Liger"));
    }
}

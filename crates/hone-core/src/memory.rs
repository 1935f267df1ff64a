//! Is the candidate's peak memory lower? Only a task that optimizes memory asks.
//!
//! A kernel's peak is that of its hungriest workload, since that one decides whether a model fits.

use serde::{Deserialize, Serialize};

use crate::text;

/// The smallest share of the peak whose saving is worth a loss of speed.
const MIN_SAVING: f64 = 0.01;
/// A peak that rises by no more than this share is the same: a few scalars, or a rounded size.
const MAX_RISE: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeakChange {
    Lower,
    Same,
    Higher,
}

/// The peaks of a candidate and of the kernel that it is compared with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peaks {
    pub best_bytes: u64,
    pub candidate_bytes: u64,
}

impl Peaks {
    pub fn change(self) -> PeakChange {
        let saving = self.saving();
        if saving >= MIN_SAVING {
            PeakChange::Lower
        } else if saving >= -MAX_RISE {
            PeakChange::Same
        } else {
            PeakChange::Higher
        }
    }

    /// How many times smaller the candidate's peak is.
    pub fn reduction(self) -> f64 {
        self.best_bytes.max(1) as f64 / self.candidate_bytes.max(1) as f64
    }

    /// The share of the best's peak that the candidate saves. It is negative for a higher peak.
    fn saving(self) -> f64 {
        (self.best_bytes as f64 - self.candidate_bytes as f64) / self.best_bytes.max(1) as f64
    }

    /// `62.5% less`, `about the same` or `3.0% more`.
    pub fn difference(self) -> String {
        let percent = 100.0 * self.saving().abs();
        match self.change() {
            PeakChange::Lower => format!("{percent:.1}% less"),
            PeakChange::Same => "about the same".into(),
            PeakChange::Higher => format!("{percent:.1}% more"),
        }
    }
}

impl std::fmt::Display for Peaks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let candidate = text::size(self.candidate_bytes);
        let best = text::size(self.best_bytes);
        let difference = self.difference();
        write!(f, "peak memory {candidate} against {best} ({difference})")
    }
}

/// What a race also compares in a task that optimizes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryComparison {
    #[serde(flatten)]
    pub peaks: Peaks,
    /// Whether the opponent is the baseline, which alone limits the time that a saving may cost.
    pub against_baseline: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peaks(best_bytes: u64, candidate_bytes: u64) -> Peaks {
        Peaks {
            best_bytes,
            candidate_bytes,
        }
    }

    #[test]
    fn a_peak_must_fall_by_a_hundredth_to_be_lower_and_may_hardly_rise() {
        assert_eq!(peaks(10_000, 9_900).change(), PeakChange::Lower);
        assert_eq!(peaks(10_000, 9_901).change(), PeakChange::Same);
        assert_eq!(peaks(10_000, 10_010).change(), PeakChange::Same);
        assert_eq!(peaks(10_000, 10_011).change(), PeakChange::Higher);
        assert_eq!(peaks(0, 0).change(), PeakChange::Same);
        assert_eq!(peaks(0, 4).change(), PeakChange::Higher);
    }

    #[test]
    fn the_difference_is_a_share_of_the_opponents_peak() {
        let saved = peaks(8 << 20, 3 << 20).to_string();
        assert_eq!(saved, "peak memory 3 MiB against 8 MiB (62.5% less)");
        assert_eq!(peaks(100, 150).difference(), "50.0% more");
    }
}

//! Detecting that a run has stopped making progress.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plateau {
    /// This many weak rounds in a row make a plateau.
    pub rounds: usize,
    /// A round that gains less than this share over the best before it is weak.
    pub gain: f64,
}

impl Default for Plateau {
    fn default() -> Self {
        Self {
            rounds: 2,
            gain: 0.01,
        }
    }
}

impl Plateau {
    /// `speedups` holds, for each closed round in order, its speed-up over the best before it.
    pub fn is_reached(self, speedups: &[f64]) -> bool {
        let is_weak = |speedup: &&f64| **speedup <= 1.0 || **speedup < 1.0 + self.gain;
        speedups.iter().rev().take_while(is_weak).count() >= self.rounds
    }
}

impl std::fmt::Display for Plateau {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} in a row gained under {}%",
            crate::text::count(self.rounds, "round"),
            (self.gain * 1e4).round() / 100.0
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_latest_rounds_count() {
        let plateau = super::Plateau::default();
        assert!(plateau.is_reached(&[1.5, 1.0, 1.009]));
        assert!(!plateau.is_reached(&[1.0, 1.0, 1.02, 1.0]));
        assert!(!plateau.is_reached(&[1.0]));
    }
}

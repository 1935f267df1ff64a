//! Successive halving: every setting is timed briefly, and the fastest are timed again for longer.

use hone_core::Result;
use hone_core::knobs::Setting;

use crate::job::{SweepRequest, Trial};

/// Each rung keeps one in this many settings, and times those this many times as long.
const REDUCTION: usize = 3;

/// Returns the trials of every rung, in order. `run_rung` times each of some settings for a number
/// of blocks.
pub fn successive_halving(
    request: &SweepRequest,
    mut run_rung: impl FnMut(&[Setting], usize) -> Result<Vec<Trial>>,
) -> Result<Vec<Trial>> {
    if request.is_gated {
        let gate = run_rung(request.settings.get(..1).unwrap_or_default(), 1)?;
        if gate.iter().any(|trial| trial.outcome.is_err()) {
            return Ok(gate);
        }
    }
    let mut settings = request.settings.clone();
    let mut blocks = request.blocks;
    let mut trials = Vec::new();
    loop {
        let rung = run_rung(&settings, blocks)?;
        settings = survivors(&rung);
        trials.extend(rung);
        if settings.len() <= 1 {
            return Ok(trials);
        }
        blocks *= REDUCTION;
    }
}

/// The fastest of the settings that did not fail, the fastest first.
fn survivors(rung: &[Trial]) -> Vec<Setting> {
    let mut timed = Vec::new();
    for trial in rung {
        if let Ok(seconds) = trial.outcome {
            timed.push((seconds, &trial.setting));
        }
    }
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    timed.truncate(timed.len().div_ceil(REDUCTION));
    timed
        .into_iter()
        .map(|(_, setting)| setting.clone())
        .collect()
}

#[cfg(test)]
mod tests {
    use hone_core::Candidate;
    use hone_core::verdict::Failure;

    use super::*;

    /// The block count of a rung, and the settings that ran on it.
    type Rung = (usize, Vec<i64>);

    /// Each setting is a number, which is also its time. Negative ones are wrong.
    fn request(numbers: &[i64]) -> SweepRequest {
        let setting = |number: &i64| Setting([("N".to_owned(), *number)].into());
        SweepRequest {
            candidate: Candidate::single("kernel.c", ""),
            settings: numbers.iter().map(setting).collect(),
            is_gated: false,
            blocks: 2,
            seed: 0,
        }
    }

    fn rungs_of(request: &SweepRequest) -> Vec<Rung> {
        let mut rungs = Vec::new();
        let trials = successive_halving(request, |settings, blocks| {
            rungs.push((blocks, settings.iter().map(number_of).collect()));
            Ok(settings
                .iter()
                .map(|setting| trial(setting, blocks))
                .collect())
        });
        let run: usize = rungs.iter().map(|(_, numbers): &Rung| numbers.len()).sum();
        assert_eq!(trials.unwrap().len(), run, "every trial is returned");
        rungs
    }

    fn number_of(setting: &Setting) -> i64 {
        setting.0["N"]
    }

    fn trial(setting: &Setting, blocks: usize) -> Trial {
        Trial {
            setting: setting.clone(),
            blocks,
            outcome: match number_of(setting) {
                ..0 => Err(Failure::Wrong.because("it is negative")),
                seconds => Ok(seconds as f64),
            },
        }
    }

    #[test]
    fn each_rung_times_the_fastest_third_for_three_times_as_long() {
        let all = vec![9, 4, 7, 1, 8, 3, 10, 6, 2, 5];
        let expected = [(2, all.clone()), (6, vec![1, 2, 3, 4]), (18, vec![1, 2])];
        assert_eq!(rungs_of(&request(&all)), expected);
    }

    #[test]
    fn a_setting_that_fails_neither_survives_nor_counts() {
        let all = vec![-1, 3, -2, 2, -3, 1, -4];
        assert_eq!(rungs_of(&request(&all)), [(2, all)]);
        assert_eq!(rungs_of(&request(&[-1, -2])), [(2, vec![-1, -2])]);
    }

    #[test]
    fn a_gated_sweep_ends_if_its_first_setting_fails() {
        let mut gated = request(&[-1, 1, 2]);
        gated.is_gated = true;
        assert_eq!(rungs_of(&gated), [(1, vec![-1])]);
    }

    #[test]
    fn a_gate_that_passes_is_timed_again_with_the_rest() {
        let mut gated = request(&[2, 1]);
        gated.is_gated = true;
        let trials = successive_halving(&gated, |settings, blocks| {
            Ok(settings
                .iter()
                .map(|setting| trial(setting, blocks))
                .collect())
        });
        let expected: Vec<_> = gated.settings.iter().map(|one| trial(one, 2)).collect();
        assert_eq!(trials.unwrap(), expected);
    }
}

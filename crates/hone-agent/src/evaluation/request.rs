//! How thoroughly a kernel is judged, for each purpose.

use hone_core::Candidate;
use hone_core::verdict::Depth;
use hone_judge::job::{Evaluation, Timing, fresh_seed};
use hone_ledger::Purpose;

pub fn evaluation_for(
    purpose: Purpose,
    candidate: &Candidate,
    opponent: &Candidate,
    run_seed: u64,
) -> Evaluation {
    let (depth, seed, timing) = match purpose {
        Purpose::Probe => (Depth::Probe, run_seed, Timing::Always),
        Purpose::Rival | Purpose::FinalOverRival => (Depth::Rival, run_seed, Timing::Always),
        Purpose::Verdict => (Depth::Verdict, run_seed, Timing::UnlessRefactor),
        Purpose::FinalOverStart => (Depth::Verdict, run_seed, Timing::Always),
        Purpose::Promotion | Purpose::Final => (Depth::Promotion, fresh_seed(), Timing::Always),
    };
    Evaluation {
        succeeds: purpose == Purpose::Promotion,
        ..Evaluation::new(candidate, opponent, depth, seed, timing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(purpose: Purpose) -> Evaluation {
        let kernel = Candidate::single("k.c", "");
        evaluation_for(purpose, &kernel, &kernel, 7)
    }

    #[test]
    fn a_confirmation_never_reuses_the_inputs_of_the_first_verdict() {
        assert_eq!(request(Purpose::Verdict).seed, 7);
        for purpose in [Purpose::Promotion, Purpose::Final] {
            assert_eq!(request(purpose).depth, Depth::Promotion);
            assert_ne!(request(purpose).seed, 7);
        }
    }

    #[test]
    fn only_a_first_verdict_may_skip_its_race() {
        assert_eq!(request(Purpose::Verdict).timing, Timing::UnlessRefactor);
        for purpose in [Purpose::Probe, Purpose::Rival, Purpose::FinalOverStart] {
            assert_eq!(request(purpose).timing, Timing::Always);
        }
    }
}

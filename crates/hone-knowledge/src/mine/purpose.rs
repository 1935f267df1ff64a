//! What a change's subject says that it is for.

/// The beginnings of words.
const SPEED: &str = "perf optimi faster speed accelerat throughput latency bandwidth tune \
                     tuning slow vectoriz overlap occupancy spill efficien";
const UPKEEP: &str = "fix bug hotfix refactor renam clean revert typo lint format style warning \
                      chore doc test bump deprecat remov delet move reorg restructur simplif \
                      unify migrat consolidat dedup nit misc minor compat compil build wrong \
                      incorrect broken unused interface binding api wrap expose";

pub enum Purpose {
    Speed,
    /// A fix, a refactoring, or other care of the code.
    Upkeep,
    Unstated,
}

impl Purpose {
    pub fn of(subject: &str) -> Self {
        let subject = subject.to_lowercase();
        let says = |beginnings: &str| {
            let mut words =
                subject.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
            words.any(|word| beginnings.split(' ').any(|it| word.starts_with(it)))
        };
        if says(SPEED) && !says("revert") {
            Self::Speed
        } else if says(UPKEEP) {
            Self::Upkeep
        } else {
            Self::Unstated
        }
    }
}

//! A kernel's settings, and which to try next.

use std::collections::HashSet;

use hone_core::expr::SM_COUNT;
use hone_core::header::Header;
use hone_core::knobs::Setting;
use hone_core::{Candidate, Digest, Result, Scope, Task};
use hone_ledger::TrialRecord;
use rand::prelude::*;

/// A space up to this size is gone through whole; a larger one gets so many random draws.
const MAX_DRAWS: u64 = 50_000;
/// How many of the fastest settings so far have their neighbours tried.
const LEADERS: usize = 3;

pub struct Space {
    header: Header,
    /// One for each workload.
    scopes: Vec<Scope>,
    /// The same for every setting of the kernel.
    pub kernel: Digest,
}

impl Space {
    /// `None` for a kernel with nothing to choose.
    pub fn of(candidate: &Candidate, task: &Task, sm_count: u32) -> Result<Option<Self>> {
        let header = candidate.header()?;
        if header.knobs.combinations() < 2 {
            return Ok(None);
        }
        let kernel = candidate
            .with_setting(&header.knobs.setting(|knob| knob.choices[0]))?
            .without_comments()
            .digest();
        let scope = |mut scope: Scope| {
            scope.insert(SM_COUNT.into(), sm_count.into());
            scope
        };
        Ok(Some(Self {
            header,
            scopes: task
                .workloads
                .iter()
                .map(|workload| scope(workload.scope()))
                .collect(),
            kernel,
        }))
    }

    pub fn current(&self) -> Setting {
        self.header.knobs.current()
    }

    /// Up to `count` allowed settings that are not among `tried`. Two thirds differ in one knob
    /// from the fastest so far, once there are any; the rest are random, so that the search can
    /// leave a valley.
    pub fn untried(&self, tried: &[TrialRecord], count: usize, rng: &mut impl Rng) -> Vec<Setting> {
        let mut seen: HashSet<Setting> = tried
            .iter()
            .map(|trial| trial.setting.clone())
            .chain([self.current()])
            .collect();
        let mut is_new = |setting: &Setting| self.allows(setting) && seen.insert(setting.clone());
        let mut chosen: Vec<Setting> = self
            .neighbours(tried, rng)
            .into_iter()
            .filter(&mut is_new)
            .take(count * 2 / 3)
            .collect();

        let combinations = self.header.knobs.combinations();
        let mut numbers: Vec<u64> = (0..combinations.min(MAX_DRAWS)).collect();
        numbers.shuffle(rng);
        let random = numbers.into_iter().map(|mut number| {
            self.header.knobs.setting(|knob| {
                let choices = knob.choices.len() as u64;
                let digit = if combinations > MAX_DRAWS {
                    rng.random_range(0..choices)
                } else {
                    number % choices
                };
                number /= choices;
                knob.choices[digit as usize]
            })
        });
        let room = count - chosen.len();
        chosen.extend(random.filter(is_new).take(room));
        chosen
    }

    /// The fastest leader's come first.
    fn neighbours(&self, tried: &[TrialRecord], rng: &mut impl Rng) -> Vec<Setting> {
        // A setting's last trial is its longest.
        let mut counted = HashSet::new();
        let latest = tried
            .iter()
            .rev()
            .filter(|trial| counted.insert(&trial.setting));
        let mut leaders: Vec<(f64, &Setting)> = latest
            .filter_map(|trial| Some((trial.seconds?, &trial.setting)))
            .collect();
        leaders.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut neighbours = Vec::new();
        for (_, leader) in leaders.into_iter().take(LEADERS) {
            let first = neighbours.len();
            for knob in self.header.knobs.iter() {
                neighbours.extend(knob.choices.iter().map(|&choice| {
                    let mut neighbour = leader.clone();
                    neighbour.0.insert(knob.name.clone(), choice);
                    neighbour
                }));
            }
            neighbours[first..].shuffle(rng);
        }
        neighbours
    }

    /// A constraint that cannot be worked out, as when it divides by zero, does not hold.
    fn allows(&self, setting: &Setting) -> bool {
        self.scopes.iter().all(|scope| {
            let scope: Scope = scope
                .iter()
                .chain(&setting.0)
                .map(|(name, value)| (name.clone(), *value))
                .collect();
            self.header.knobs.broken(&scope) == Ok(None)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space(header: &str) -> Space {
        let header = Header::parse("k.c", header).unwrap();
        Space {
            header,
            scopes: vec![Scope::from([("n".into(), 24)])],
            kernel: Digest::of(&0),
        }
    }

    #[test]
    fn every_allowed_setting_comes_up_exactly_once() {
        let space = space(
            "// hone: knob A = 1 in 1, 2, 3, 4, 5\n// hone: knob B = 1 in 0, 1, 2, 3\n// hone: \
             require n % (A * B) == 0\n",
        );
        let (mut rng, mut tried) = (StdRng::seed_from_u64(1), Vec::new());
        while let batch @ [_, ..] = &space.untried(&tried, 4, &mut rng)[..] {
            tried.extend(batch.iter().map(|setting| TrialRecord {
                setting: setting.clone(),
                seconds: Some(1.0),
            }));
        }
        let mut products: Vec<i64> = tried
            .iter()
            .map(|trial| trial.setting.0["A"] * trial.setting.0["B"])
            .collect();
        products.sort_unstable();
        assert_eq!(products, [2, 2, 3, 3, 4, 4, 6, 6, 8, 12]);
    }

    #[test]
    fn the_search_finds_the_best_of_a_hundred_thousand_in_a_few_batches() {
        let knobs: String = (0..5)
            .map(|knob| format!("// hone: knob K{knob} in 0, 1, 2, 3, 4, 5, 6, 7, 8, 9\n"))
            .collect();
        let (space, mut rng, mut tried) = (space(&knobs), StdRng::seed_from_u64(2), Vec::new());
        let seconds = |setting: &Setting| {
            setting
                .0
                .values()
                .map(|value| (*value as f64 - 7.0).abs())
                .sum::<f64>()
        };
        for _ in 0..7 {
            let batch = space.untried(&tried, 64, &mut rng);
            tried.extend(batch.into_iter().map(|setting| TrialRecord {
                seconds: Some(seconds(&setting)),
                setting,
            }));
        }
        assert!(tried.iter().any(|trial| trial.seconds == Some(0.0)));
    }
}

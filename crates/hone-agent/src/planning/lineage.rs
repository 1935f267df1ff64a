//! Which of the plan's directions gets the next round.
//!
//! The rounds that follow one direction are its lineage. The first few lineages that are alive
//! take turns, and a lineage dies after too many rounds without a gain, or when a model declines it.

use std::cmp::Reverse;
use std::collections::HashMap;

use hone_ledger::RoundResult;

use super::plan::{Direction, Plan};

/// At least this many directions take turns.
pub const MIN_ALIVE: usize = 3;
/// A round that gains this much on its lineage's own fastest kernel is not a miss.
pub const MIN_PROGRESS: f64 = 1.03;

#[derive(Clone, Copy, Debug, Default)]
pub struct Lineage {
    /// Rounds without a gain, since the lineage's last promotion.
    misses: u32,
    has_won: bool,
    /// Whether an open round follows this direction.
    pub is_busy: bool,
    /// The lineage's fastest attempt since its last promotion.
    pub head: Option<Head>,
    last_round: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub attempt: u32,
    pub over_baseline: f64,
}

impl Lineage {
    fn count(&mut self, result: &RoundResult) {
        self.last_round = result.round.number;
        let fastest = result.fastest.map(|(attempt, over_baseline)| Head {
            attempt,
            over_baseline,
        });
        if !result.is_closed {
            self.is_busy = true;
        } else if result.promoted {
            self.misses = 0;
            self.has_won = true;
            self.head = None;
        } else if let (Some(head), Some(new)) = (self.head, fastest)
            && new.over_baseline > MIN_PROGRESS * head.over_baseline
        {
            self.head = fastest;
        } else {
            self.misses += 1;
            self.head = self.head.or(fastest);
        }
    }
}

#[derive(Clone)]
pub struct Lineages {
    by_title: HashMap<String, Lineage>,
    /// The directions that a model would not follow, with its reasons, the latest last.
    pub declined: Vec<(String, String)>,
    /// How many misses a direction gets before its first win.
    tries: u32,
    /// The number of the last round that has been counted, or 0.
    pub counted_through: u32,
}

impl Lineages {
    pub fn new(tries: u32) -> Self {
        Self {
            by_title: HashMap::new(),
            declined: Vec::new(),
            tries,
            counted_through: 0,
        }
    }

    pub fn count(&mut self, rounds: &[RoundResult]) {
        for result in rounds {
            self.counted_through = result.round.number;
            if let Some(title) = &result.round.direction {
                let lineage = self.by_title.entry(title.clone()).or_default();
                lineage.count(result);
            }
        }
    }

    /// Asking again would get the same answer, at the price of a whole brief.
    pub fn decline(&mut self, title: &str, reason: String) {
        self.declined.push((title.into(), reason));
    }

    pub fn get(&self, title: &str) -> Lineage {
        self.by_title.get(title).copied().unwrap_or_default()
    }

    /// A direction that has won has given most of what it had, so it dies at its first miss.
    fn is_alive(&self, title: &str) -> bool {
        let lineage = self.get(title);
        let max_misses = if lineage.has_won { 1 } else { self.tries };
        lineage.misses < max_misses && !self.is_declined(title)
    }

    fn is_declined(&self, title: &str) -> bool {
        self.declined.iter().any(|(declined, _)| declined == title)
    }

    pub fn alive<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = &'p Direction> {
        plan.directions
            .iter()
            .filter(|direction| self.is_alive(&direction.title))
    }

    /// The titles of the directions that used all their tries and never won, the latest first.
    pub fn dead_ends(&self) -> Vec<&str> {
        let mut dead = Vec::from_iter(&self.by_title);
        dead.retain(|(title, lineage)| {
            !lineage.has_won && lineage.misses >= self.tries && !self.is_declined(title)
        });
        dead.sort_by_key(|(_, lineage)| Reverse(lineage.last_round));
        dead.into_iter().map(|(title, _)| title.as_str()).collect()
    }

    /// Of the first few directions that are alive, the free one that has waited longest.
    pub fn next<'p>(&self, plan: &'p Plan, parallel: u32) -> Option<&'p Direction> {
        self.alive(plan)
            .take(MIN_ALIVE.max(parallel as usize))
            .filter(|direction| !self.get(&direction.title).is_busy)
            .min_by_key(|direction| self.get(&direction.title).last_round)
    }
}

#[cfg(test)]
mod tests {
    use hone_ledger::Round;

    use super::*;

    /// The directions that rounds take, one after another, if each ends as `result` says.
    fn course(count: u32, result: impl Fn(&str, u32) -> (bool, Option<f64>)) -> String {
        let plan = Plan::parse("## Directions\n1. a\n2. b\n3. c\n4. d");
        let mut rounds = Vec::new();
        for number in 1..=count {
            let mut lineages = Lineages::new(2);
            lineages.count(&rounds);
            let direction = lineages
                .next(&plan, 1)
                .map(|direction| direction.title.clone());
            let (promoted, gain) = result(direction.as_deref().unwrap_or("-"), number);
            let round = Round {
                number,
                proposer: String::new(),
                direction,
                parent: None,
            };
            rounds.push(RoundResult {
                round,
                is_closed: true,
                promoted,
                fastest: gain.map(|gain| (number, gain)),
            });
        }
        rounds
            .iter()
            .map(|result| result.round.direction.as_deref().unwrap_or("-"))
            .collect()
    }

    #[test]
    fn a_few_directions_take_turns_until_each_has_had_its_tries() {
        assert_eq!(course(9, |_, _| (false, None)), "abcadbcd-");
        // One that keeps gaining on itself stays alive, though it is never the best.
        assert_eq!(
            course(11, |title, number| (
                false,
                (title == "b").then(|| f64::from(number))
            )),
            "abcadbcdbbb"
        );
        assert_eq!(course(9, |_, number| (number == 1, None)), "abcadbcd-");
    }
}

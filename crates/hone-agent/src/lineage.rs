//! Which direction a round takes, and which kernel it begins from.
//!
//! Each of the plan's directions is a lineage. The first few that are alive take turns, and one
//! that has made a new structure goes on from its own kernel, though that is not yet the best.

use std::collections::{HashMap, HashSet};

use hone_core::{Candidate, Error, Language, Result};
use hone_ledger::{RoundResult, Version};

use crate::Session;
use crate::plan::{Direction, Plan};

pub const MIN_ALIVE: usize = 3;
/// A lineage that gains this much on its own last kernel has not missed.
const PROGRESS: f64 = 1.03;
/// A kernel so many times slower than the leader is not gone on from.
const FURTHEST_BEHIND: f64 = 2.0;
/// With more of its lines than this in the leader too, it is an edit that is better made anew on
/// the leader.
const MAX_IN_COMMON: f64 = 0.7;

#[derive(Clone, Debug, Default)]
pub struct Lineage {
    pub rounds: u32,
    /// Rounds without a gain, since its last promotion.
    pub misses: u32,
    pub has_won: bool,
    pub is_busy: bool,
    /// Its fastest kernel since its last promotion, with its speed-up over the baseline.
    pub head: Option<(u32, f64)>,
    pub last_round: u32,
}

#[derive(Clone)]
pub struct Lineages {
    by_title: HashMap<String, Lineage>,
    tries: u32,
    /// The last round that has been counted.
    through: u32,
}

impl Lineages {
    pub fn new(tries: u32) -> Self {
        Self {
            by_title: HashMap::new(),
            tries,
            through: 0,
        }
    }

    fn count(&mut self, rounds: &[RoundResult]) {
        for RoundResult {
            round,
            is_closed,
            promoted,
            fastest,
        } in rounds
        {
            self.through = round.number;
            let Some(lineage) = round
                .direction
                .clone()
                .map(|title| self.by_title.entry(title).or_default())
            else {
                continue;
            };
            (lineage.rounds, lineage.last_round) = (lineage.rounds + 1, round.number);
            match (lineage.head, fastest) {
                _ if !is_closed => lineage.is_busy = true,
                _ if *promoted => (lineage.misses, lineage.has_won, lineage.head) = (0, true, None),
                (Some((_, before)), Some((_, now))) if *now > PROGRESS * before => {
                    lineage.head = *fastest
                }
                (head, _) => {
                    (lineage.misses, lineage.head) = (lineage.misses + 1, head.or(*fastest))
                }
            }
        }
    }

    pub fn get(&self, title: &str) -> Lineage {
        self.by_title.get(title).cloned().unwrap_or_default()
    }

    /// One that has won is spent at its first miss.
    fn is_alive(&self, lineage: &Lineage) -> bool {
        lineage.misses < if lineage.has_won { 1 } else { self.tries }
    }

    pub fn alive<'p>(&self, plan: &'p Plan) -> impl Iterator<Item = &'p Direction> {
        plan.directions
            .iter()
            .filter(|direction| self.is_alive(&self.get(&direction.title)))
    }

    /// Those that had all their tries and never won, the latest first.
    pub fn dead(&self) -> Vec<&str> {
        let mut dead = Vec::from_iter(
            self.by_title
                .iter()
                .filter(|(_, lineage)| !lineage.has_won && !self.is_alive(lineage)),
        );
        dead.sort_by_key(|(_, lineage)| std::cmp::Reverse(lineage.last_round));
        dead.into_iter().map(|(title, _)| title.as_str()).collect()
    }

    /// Of the first few that are alive, the one that has waited longest.
    pub fn next<'p>(&self, plan: &'p Plan, parallel: u32) -> Option<&'p Direction> {
        let few = self.alive(plan).take(MIN_ALIVE.max(parallel as usize));
        few.filter(|direction| !self.get(&direction.title).is_busy)
            .min_by_key(|direction| self.get(&direction.title).last_round)
    }
}

impl Session<'_> {
    pub(crate) fn lineages(&self) -> Result<Lineages> {
        let mut settled = self.settled_lineages.borrow_mut();
        let rounds = self.run.ledger().rounds(settled.through)?;
        let (closed, rest) =
            rounds.split_at(rounds.iter().take_while(|result| result.is_closed).count());
        settled.count(closed);
        let mut all = settled.clone();
        all.count(rest);
        Ok(all)
    }

    /// The fastest kernel that a proposer may go on from: the best, unless that is hidden or in
    /// another language.
    pub(crate) fn leader(&self) -> Result<Version> {
        let best = self.run.best()?;
        match self.run.ledger().fastest_attempt()? {
            _ if self.shows(&best) && self.settings.admits(&best.candidate) => Ok(best),
            fastest => self.parent(fastest.map(|attempt| attempt.attempt)),
        }
    }

    /// With no attempt, the baseline, or an empty file if that may not be gone on from.
    pub(crate) fn parent(&self, attempt: Option<u32>) -> Result<Version> {
        let baseline = self.run.baseline().clone();
        match attempt {
            Some(attempt) => self.run.version(attempt),
            None if self.shows(&baseline) && self.settings.admits(&baseline.candidate) => {
                Ok(baseline)
            }
            None => Ok(Version {
                candidate: self.blank(&baseline.candidate)?,
                ..baseline
            }),
        }
    }

    fn blank(&self, baseline: &Candidate) -> Result<Candidate> {
        let own = baseline.main.rsplit('.').next().filter(|_| {
            self.settings.language.is_none() || baseline.language() == Ok(Language::Other)
        });
        let extension = self
            .settings
            .language
            .and_then(hone_core::Stack::extension)
            .or(own)
            .ok_or_else(|| {
                Error::input("nothing shows what the task's build command takes")
                    .hint("give such a file as `--start FILE`")
            })?;
        let blank = Candidate::single(&format!("kernel.{extension}"), "");
        // The baseline's side files and its place in a package serve any kernel of its kind.
        Ok(
            match (
                blank.language() == baseline.language(),
                self.settings.from_scratch,
            ) {
                (true, false) => baseline.with_source(String::new()),
                (true, true) => Candidate::single(&baseline.main, ""),
                (false, _) => blank,
            },
        )
    }

    /// The title of the next round's. The first round has none yet, and nor has one that finds none
    /// alive: they add to the plan first.
    pub(crate) fn direction(&self) -> Result<Option<String>> {
        let (plan, lineages) = (self.plan()?, self.lineages()?);
        let next = lineages
            .next(&plan, self.parallel())
            .filter(|_| lineages.through > 0);
        Ok(next.map(|direction| direction.title.clone()))
    }

    /// The attempt that a round towards `direction` begins from.
    pub(crate) fn starting_point(&self, direction: Option<&str>) -> Result<Option<u32>> {
        let (leader, lineages) = (self.leader()?, self.lineages()?);
        let Some((head, gain)) = direction.and_then(|direction| lineages.get(direction).head)
        else {
            return Ok(leader.attempt);
        };
        let leaders = leader
            .attempt
            .map(|attempt| self.run.ledger().attempt(attempt))
            .transpose()?
            .flatten()
            .and_then(|attempt| attempt.over_baseline);
        let is_its_own =
            in_common(&self.run.version(head)?.candidate, &leader.candidate) <= MAX_IN_COMMON;
        Ok(
            if is_its_own && FURTHEST_BEHIND * gain >= leaders.unwrap_or(1.0) {
                Some(head)
            } else {
                leader.attempt
            },
        )
    }
}

/// The share of `kernel`'s lines that `other` has too.
fn in_common(kernel: &Candidate, other: &Candidate) -> f64 {
    let lines = |kernel: &Candidate| -> HashSet<String> {
        kernel
            .files
            .values()
            .flat_map(|file| file.lines())
            .map(|line| line.trim().to_owned())
            .filter(|line| line.len() > 2)
            .collect()
    };
    let own = lines(kernel);
    own.intersection(&lines(other)).count() as f64 / own.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use hone_ledger::Round;

    use super::*;

    /// The directions that rounds take, one after another, if each ends as `result` says.
    fn course(count: u32, result: impl Fn(&str, u32) -> (bool, Option<f64>)) -> String {
        let (plan, mut rounds) = (
            Plan::parse("## Directions\n1. a\n2. b\n3. c\n4. d"),
            Vec::new(),
        );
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

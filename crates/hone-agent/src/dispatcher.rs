//! Where different attempts win on different workloads: a dispatcher among them, which is then an
//! attempt like any other.

use std::collections::HashMap;

use hone_core::dispatch::{Branch, chosen};
use hone_core::task::Workload;
use hone_core::verdict::Verdict;
use hone_core::{Candidate, Result, text};
use hone_ledger::{Attempt, Proposal, Purpose, Version};

use crate::Session;
use hone_ledger::provenance;

/// So many of the latest attempts are looked at, beside the ladder.
const MAX_ATTEMPTS: u32 = 500;
/// A kernel displaces the best on a workload only if it is surely so much faster there.
const MIN_GAIN: f64 = 1.02;

/// A kernel, or with no attempt the baseline, and its speed-up over the baseline on each workload.
struct Showing {
    attempt: Option<u32>,
    gains: Vec<f64>,
}

/// One of a dispatcher's kernels.
#[derive(Clone)]
struct Pick {
    folder: String,
    attempt: Option<u32>,
    kernel: Candidate,
}

impl Session<'_> {
    pub(crate) async fn try_dispatching(&self) -> Result<()> {
        if self.task.workloads.len() < 2 || self.settings.in_place.is_some() {
            return Ok(());
        }
        let best = self.run.best()?;
        let fastest = self.fastest_on_each_workload(&best)?;
        let (picks, choices) = self.picks(&fastest)?;
        let built = self.task.tests_for(&choices).and_then(|tests| {
            let named = |Branch { kernel, test }: Branch<usize>| {
                let Pick { folder, kernel, .. } = picks[kernel].clone();
                Branch {
                    kernel: (folder, kernel),
                    test,
                }
            };
            let branches = Vec::from_iter(tests.into_iter().map(named));
            Ok((Candidate::dispatching(&branches)?, branches))
        });
        // It may be past the limits of a candidate, or of an expression.
        let Some((dispatcher, branches)) = built.ok().filter(|(_, branches)| branches.len() > 1)
        else {
            return Ok(());
        };
        // An earlier one may run the same kernels from folders of other names.
        let served = self.kernels_served(&dispatcher)?;
        for known in fastest.iter().chain([&best]) {
            if self.kernels_served(&known.candidate)? == served {
                return Ok(());
            }
        }
        if self
            .run
            .ledger()
            .attempt_of(&dispatcher.digest())?
            .is_some()
        {
            return Ok(());
        }
        let each = branches.iter().map(
            |Branch {
                 kernel: (name, _),
                 test,
             }| {
                test.as_ref()
                    .map_or(format!("else {name}"), |test| format!("{name} if {test}"))
            },
        );
        let hypothesis = format!("Dispatch by size: {}", text::join(each, ", "));
        let parts = picks
            .iter()
            .filter_map(|pick| Some((pick.attempt?, pick.folder.as_str())));
        let ideas = provenance::ideas_brought_by(self.run.ledger(), parts)?;
        self.submit(&Proposal {
            ideas,
            ..Proposal::new(dispatcher, hypothesis, Attempt::DISPATCHER, None)
        })
        .await
        .map(drop)
    }

    fn fastest_on_each_workload(&self, best: &Version) -> Result<Vec<Version>> {
        let (showings, of_best) = self.showings(&best.commit)?;
        let mut leaders =
            Vec::from_iter(of_best.iter().map(|gain| (MIN_GAIN * gain, best.clone())));
        for Showing { attempt, gains } in showings {
            if gains
                .iter()
                .zip(&leaders)
                .all(|(gain, (to_beat, _))| gain <= to_beat)
            {
                continue;
            }
            let version = attempt.map_or_else(
                || Ok(self.run.baseline().clone()),
                |it| self.run.version(it),
            )?;
            let can_join = self.shows(&version)
                && self.settings.admits(&version.candidate)
                && version.candidate.is_python() == best.candidate.is_python();
            for (gain, leader) in gains.into_iter().zip(&mut leaders) {
                if can_join && gain > leader.0 {
                    *leader = (gain, version.clone());
                }
            }
        }
        Ok(leaders.into_iter().map(|(_, version)| version).collect())
    }

    /// The different kernels among `fastest`, and which of them each workload gets.
    fn picks(&self, fastest: &[Version]) -> Result<(Vec<Pick>, Vec<usize>)> {
        let (mut picks, mut choices) = (Vec::<Pick>::new(), Vec::new());
        for (
            Version {
                attempt, candidate, ..
            },
            workload,
        ) in fastest.iter().zip(&self.task.workloads)
        {
            // Of an earlier dispatcher, only the branch that ran there.
            let mut parts = candidate.parts()?;
            let part = chosen(&parts, &workload.sizes).unwrap_or(0);
            let name = attempt.map_or("baseline".into(), |attempt| format!("attempt-{attempt}"));
            let folder = if parts.len() > 1 {
                format!("{name}-{part}")
            } else {
                name
            };
            let kernel = parts.swap_remove(part).kernel;
            let known = picks.iter().position(|known| known.kernel == kernel);
            choices.push(known.unwrap_or(picks.len()));
            picks.extend(known.is_none().then_some(Pick {
                folder,
                attempt: *attempt,
                kernel,
            }));
        }
        Ok((picks, choices))
    }

    /// What runs on each workload.
    fn kernels_served(&self, candidate: &Candidate) -> Result<Vec<Candidate>> {
        let parts = candidate.parts()?;
        let served = |workload: &Workload| {
            parts[chosen(&parts, &workload.sizes).unwrap_or(0)]
                .kernel
                .clone()
        };
        Ok(self.task.workloads.iter().map(served).collect())
    }

    /// Each is a product of paired ratios. The last of them counts at the low end of its interval,
    /// except for the best's, which come second.
    fn showings(&self, best: &str) -> Result<(Vec<Showing>, Vec<f64>)> {
        let (ledger, level) = (self.run.ledger(), vec![1.0; self.task.workloads.len()]);
        let over = |opponent: &[f64], verdict: &Verdict, is_cautious: bool| {
            let ratios = verdict.comparison()?.workloads.iter().map(|raced| {
                if is_cautious {
                    raced.ratio.interval[0]
                } else {
                    raced.ratio.speedup
                }
            });
            Some(Vec::from_iter(
                ratios.zip(opponent).map(|(ratio, below)| ratio * below),
            ))
        };
        let mut by_commit = HashMap::from([(self.run.baseline().commit.clone(), level.clone())]);
        let (mut showings, mut top) = (
            vec![Showing {
                attempt: None,
                gains: level.clone(),
            }],
            level,
        );
        for rung in ledger.optimizations()? {
            top = ledger
                .verdict(rung.attempt, Purpose::Promotion)?
                .and_then(|won| over(&top, &won, false))
                .unwrap_or(top);
            by_commit.insert(rung.commit, top.clone());
            showings.push(Showing {
                attempt: Some(rung.attempt),
                gains: top.clone(),
            });
        }
        let mut others = ledger.latest_attempts(MAX_ATTEMPTS)?;
        others.retain(|it| it.is_sound() && !it.promoted && !it.outdated);
        for attempt in others {
            let last = ledger.judgements(attempt.attempt)?.pop();
            let gains = last
                .and_then(|last| over(by_commit.get(&last.against_commit)?, &last.verdict, true));
            showings.extend(gains.map(|gains| Showing {
                attempt: Some(attempt.attempt),
                gains,
            }));
        }
        Ok((showings, by_commit.remove(best).unwrap_or(top)))
    }
}

//! The procedure: check the regions, choose those that help, and race the script with them.

use std::collections::BTreeMap;

use hone_core::comparison::{Ratio, Samples, Speed};
use hone_core::stats::Estimate;
use hone_core::{Error, Result};
use rand::seq::SliceRandom;
use serde::Serialize;

use super::outputs::{Agreement, Expected};
use super::record::{Counts, Outcome, Purpose, Record, Window};

/// The script, which a test replaces.
pub trait Runner {
    /// `doing` says what the run is for.
    async fn run(&self, only: &[String], purpose: Purpose, doing: &str) -> Result<Outcome>;
}

#[derive(Clone, Copy)]
pub struct Options {
    pub pairs: usize,
    pub tolerance: Option<f64>,
    pub warm_up: Option<usize>,
    /// Whether regions stay without each being timed.
    pub keep_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LeftOut {
    /// The script fails with it, or computes something else.
    Wrong,
    /// Every call fell back to the user's code.
    Unused,
    NoGain,
}

#[derive(Default)]
pub struct Findings {
    pub steps: usize,
    pub window: Option<Window>,
    pub last_compiled: Option<usize>,
    pub counts: BTreeMap<String, Counts>,
    pub fallback_reasons: BTreeMap<String, String>,
    /// The regions to apply.
    pub kept: Vec<String>,
    pub left_out: BTreeMap<String, (LeftOut, String)>,
    /// For each region, the script with all the others against the script with it too.
    pub contributions: BTreeMap<String, Samples>,
    /// Of the regions that were raced.
    pub agreement: Option<Agreement>,
    /// There is none if no region got that far.
    pub race: Option<Samples>,
}

impl Findings {
    fn leave_out(&mut self, names: &[String], kind: LeftOut, why: &str) {
        self.kept.retain(|name| !names.contains(name));
        for name in names {
            self.left_out.insert(name.clone(), (kind, why.into()));
        }
    }
}

pub async fn conduct(
    runner: &impl Runner,
    regions: &[String],
    options: Options,
) -> Result<Findings> {
    let plain = run_plain(runner).await?;
    let again = run_plain(runner).await?;
    if plain.steps != again.steps {
        return Err(unrepeatable(plain.steps, again.steps));
    }
    if let Some(warm_up) = options.warm_up.filter(|steps| *steps >= plain.steps) {
        let message = format!(
            "a warm-up of {warm_up} leaves none of {} steps",
            plain.steps
        );
        return Err(Error::input(message).hint("lower --warm-up, or let the script run longer"));
    }
    let mut trial = Trial {
        runner,
        options,
        found: Findings {
            steps: plain.steps,
            last_compiled: plain.last_compiled,
            kept: regions.to_vec(),
            ..Findings::default()
        },
        expected: Expected::new(plain, &again, options.tolerance),
    };
    trial.leave_out_wrong().await?;
    let checked = trial.found.kept.len();
    trial.found.window = Window::of(
        trial.found.steps,
        trial.found.last_compiled,
        options.warm_up,
    );
    if !options.keep_all {
        trial.leave_out_unused();
        trial.leave_out_unhelpful().await?;
    }
    // What is recommended must itself have been checked.
    if trial.found.kept.len() != checked {
        trial.leave_out_wrong().await?;
    }
    trial.race().await?;
    Ok(trial.found)
}

async fn run_plain(runner: &impl Runner) -> Result<Record> {
    let doing = "running the script without the package";
    match runner.run(&[], Purpose::Check, doing).await? {
        Outcome::Failed(why) => Err(Error::input(format!("without the package, {why}"))
            .hint("it must run to its end by itself, with no input")),
        Outcome::Ran(record) if record.has_package => Err(Error::input(
            "the script imports the package itself, so it cannot be run without it",
        )
        .hint("take out the import and the call of `apply`; `hone compare` makes that call")),
        Outcome::Ran(record) => Ok(record),
    }
}

fn unrepeatable(steps: usize, then: usize) -> Error {
    Error::input(format!("the script took {steps} steps, and then {then}"))
        .hint("make it do the same work each time, such as a fixed number of tokens or batches")
}

struct Trial<'a, R> {
    runner: &'a R,
    options: Options,
    expected: Expected,
    found: Findings,
}

impl<R: Runner> Trial<'_, R> {
    /// Says what is wrong with these regions together, if anything is.
    async fn fault_of(&mut self, only: &[String]) -> Result<Option<String>> {
        let doing = format!("checking the outputs with {}", only.join(", "));
        let record = match self.runner.run(only, Purpose::Check, &doing).await? {
            Outcome::Ran(record) => record,
            Outcome::Failed(why) => return Ok(Some(why)),
        };
        let checked = self.expected.check(&record);
        let counts = record.counts.into_iter();
        let found = &mut self.found;
        found
            .counts
            .extend(counts.filter(|(name, _)| only.contains(name)));
        found.fallback_reasons.extend(record.reasons);
        found.agreement = checked.as_ref().ok().copied();
        if checked.is_ok() {
            found.last_compiled = found.last_compiled.max(record.last_compiled);
        }
        Ok(checked.err())
    }

    /// If the regions are wrong together, adds them one at a time, and keeps those that pass.
    async fn leave_out_wrong(&mut self) -> Result<()> {
        let regions = self.found.kept.clone();
        if regions.is_empty() {
            return Ok(());
        }
        let Some(fault) = self.fault_of(&regions).await? else {
            return Ok(());
        };
        let mut right = Vec::new();
        let mut agreement = None;
        for region in &regions {
            let tried = [&right[..], std::slice::from_ref(region)].concat();
            // A fault that comes and goes must not get a second chance.
            let fault = if tried == regions {
                Some(fault.clone())
            } else {
                self.fault_of(&tried).await?
            };
            if let Some(why) = fault {
                self.found
                    .leave_out(std::slice::from_ref(region), LeftOut::Wrong, &why);
            } else {
                right = tried;
                agreement = self.found.agreement;
            }
        }
        self.found.agreement = agreement;
        Ok(())
    }

    /// A region with no calls at all stays, since compiled code may not count them.
    fn leave_out_unused(&mut self) {
        let mut unused = self.found.kept.clone();
        unused.retain(|name| {
            let counts = self.found.counts.get(name);
            counts.is_some_and(|counts| counts.fast == 0 && counts.fallback > 0)
        });
        for name in unused {
            let mut why = String::from("every call fell back to the script's own code");
            if let Some(reason) = self.found.fallback_reasons.get(&name) {
                why += &format!(": {reason}");
            }
            self.found.leave_out(&[name], LeftOut::Unused, &why);
        }
    }

    /// A single region is left to the race.
    async fn leave_out_unhelpful(&mut self) -> Result<()> {
        let regions = self.found.kept.clone();
        if regions.len() < 2 {
            return Ok(());
        }
        let mut sides = vec![regions.clone()];
        for region in &regions {
            sides.push(regions.iter().filter(|it| *it != region).cloned().collect());
        }
        let times = self.time(&sides, "timing each region").await?;
        for (region, without) in regions.into_iter().zip(&times[1..]) {
            // There is no control here. The race that follows has one.
            let samples = Samples {
                best: without.clone(),
                control: without.clone(),
                candidate: times[0].clone(),
            };
            if !may_help(&samples) {
                let why = "the script is no faster with it";
                self.found
                    .leave_out(std::slice::from_ref(&region), LeftOut::NoGain, why);
            }
            self.found.contributions.insert(region, samples);
        }
        Ok(())
    }

    /// The times are new, since those that chose the regions would flatter them.
    async fn race(&mut self) -> Result<()> {
        let kept = self.found.kept.clone();
        if kept.is_empty() {
            self.found.agreement = None;
            return Ok(());
        }
        let sides = [Vec::new(), kept.clone(), Vec::new()];
        let times = self.time(&sides, "racing").await?;
        let [best, candidate, control] = times.try_into().expect("there are three sides");
        let samples = Samples {
            best,
            candidate,
            control,
        };
        if let [region] = &kept[..] {
            let contributions = &mut self.found.contributions;
            contributions.insert(region.clone(), samples.clone());
        }
        if !self.options.keep_all && !may_help(&samples) {
            let why = "the script is no faster than without the package";
            self.found.leave_out(&kept, LeftOut::NoGain, why);
        }
        self.found.race = Some(samples);
        Ok(())
    }

    /// Each side's seconds in each round. A round runs every side once, in a random order.
    async fn time(&self, sides: &[Vec<String>], doing: &str) -> Result<Vec<Vec<f64>>> {
        let pairs = self.options.pairs;
        let purpose = Purpose::Time(self.found.window);
        let mut times = vec![Vec::new(); sides.len()];
        let mut order = Vec::from_iter(0..sides.len());
        for round in 1..=pairs {
            let doing = format!("{doing}: round {round} of {pairs}");
            order.shuffle(&mut rand::rng());
            for &side in &order {
                let record = match self.runner.run(&sides[side], purpose, &doing).await? {
                    Outcome::Ran(record) => record,
                    Outcome::Failed(why) => return Err(failed_late(&sides[side], &why)),
                };
                match record.seconds {
                    Some(seconds) if record.steps == self.found.steps => times[side].push(seconds),
                    _ => return Err(unrepeatable(self.found.steps, record.steps)),
                }
            }
        }
        Ok(times)
    }
}

fn failed_late(only: &[String], why: &str) -> Error {
    let side = match only {
        [] => "without the package".into(),
        _ => format!("with {}", only.join(", ")),
    };
    Error::input(format!("in a timed run {side}, {why}"))
        .hint("earlier runs ended well, so the script or a kernel fails only at times")
}

/// A kernel has won its own race already, so a gain that noise hides does not cost it its place.
/// It loses that if the script is the same within 0.5%, or slower by more than a standard error.
fn may_help(samples: &Samples) -> bool {
    let rounds = samples.best.iter().zip(&samples.candidate);
    let gain = Estimate::trimmed(rounds.map(|(without, with)| (without / with).ln()));
    let Ratio { speed, .. } = samples.ratio();
    speed != Speed::Same && gain.value + gain.standard_error > 0.0
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::super::outputs::tests::record;
    use super::*;

    /// A script of one second, to which each region does what its name says.
    struct Scripted;

    impl Runner for Scripted {
        async fn run(&self, only: &[String], _: Purpose, _: &str) -> Result<Outcome> {
            let mut seconds = 1.0;
            let mut value = 1.0;
            let mut counts = BTreeMap::new();
            for name in only {
                match name.as_str() {
                    "fast" => seconds -= 0.2,
                    "slow" => seconds += 0.1,
                    "wrong" => value += 1.0,
                    "rough" | "also rough" => {
                        value += 0.0007;
                        seconds -= 0.1;
                    }
                    "crash" => return Ok(Outcome::Failed("the script crashed".into())),
                    _ => {}
                }
                let fast = u64::from(name != "unused");
                counts.insert(name.clone(), Counts { fast, fallback: 1 });
            }
            Ok(Outcome::Ran(Record {
                seconds: Some(seconds),
                counts,
                ..record(&[("", &[value])])
            }))
        }
    }

    fn findings(regions: &[&str], keep_all: bool) -> Findings {
        let regions = Vec::from_iter(regions.iter().map(ToString::to_string));
        let options = Options {
            pairs: 5,
            tolerance: None,
            warm_up: None,
            keep_all,
        };
        let found = conduct(&Scripted, &regions, options).now_or_never();
        found.unwrap().unwrap()
    }

    #[test]
    fn only_what_is_right_and_helps_is_raced() {
        let found = findings(&["wrong", "slow", "fast", "idle", "unused", "crash"], false);
        assert_eq!(found.kept, ["fast"]);
        let why = ["wrong", "crash", "slow", "idle", "unused"].map(|name| found.left_out[name].0);
        use LeftOut::*;
        assert_eq!(why, [Wrong, Wrong, NoGain, NoGain, Unused]);
        assert!((found.race.unwrap().ratio().speedup - 1.25).abs() < 1e-9);
        assert_eq!(found.agreement.unwrap().steps_compared, 1);
    }

    #[test]
    fn of_two_regions_that_are_wrong_only_together_the_first_stays() {
        assert_eq!(findings(&["rough", "also rough"], false).kept, ["rough"]);
    }

    #[test]
    fn a_package_that_loses_the_race_is_left_out_whole() {
        let found = findings(&["slow"], false);
        assert!(found.kept.is_empty());
        assert_eq!(found.race.unwrap().ratio().speed, Speed::Slower);
    }

    #[test]
    fn keeping_all_keeps_a_slow_region_but_never_a_wrong_one() {
        assert_eq!(findings(&["slow", "wrong"], true).kept, ["slow"]);
    }

    #[test]
    fn a_loss_that_is_within_the_noise_is_no_reason_to_leave_a_region_out() {
        let with = |candidate: [f64; 4]| Samples {
            best: vec![1.0; 4],
            control: vec![1.0; 4],
            candidate: candidate.into(),
        };
        assert!(may_help(&with([0.9, 1.1, 0.95, 1.09])));
        assert!(!may_help(&with([1.0, 1.2, 1.05, 1.19])));
    }
}

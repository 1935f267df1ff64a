//! What `hone compare PACKAGE -- COMMAND` prints.

use hone_core::comparison::{Ratio, Samples, Speed};
use hone_core::text;
use serde::Serialize;

use super::outputs::Agreement;
use super::package::{Package, Region};
use super::record::{Counts, Window};
use super::trial::{Findings, LeftOut};
use crate::commands::amdahl;
use crate::output;

#[derive(Serialize)]
pub struct Report {
    package: String,
    /// The script with the regions that were raced, against the script alone.
    #[serde(flatten)]
    ratio: Option<Ratio>,
    /// From the scan's shares and the runs' speed-ups, for the regions that are kept.
    predicted: Option<f64>,
    seconds_without: Option<f64>,
    seconds_with: Option<f64>,
    /// The script's speed-up over itself, which would be 1 on a perfect machine.
    control: Option<f64>,
    steps: usize,
    timed_steps: Option<Window>,
    outputs: Option<Agreement>,
    /// The argument for `apply`.
    only: Vec<String>,
    regions: Vec<RegionReport>,
    samples: Option<Samples>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct RegionReport {
    #[serde(flatten)]
    region: Region,
    calls: Option<Counts>,
    /// What it does for the whole script.
    predicted: Option<f64>,
    measured: Option<Ratio>,
    /// Its share of the script's time, and that less what it saves, if noise does not hide that.
    seconds_before: Option<f64>,
    seconds_after: Option<f64>,
    left_out: Option<LeftOut>,
    reason: Option<String>,
}

/// A compiled script already runs something like the best rival, and not the baseline.
fn share_and_speedup(region: &Region, found: &Findings) -> Option<(f64, f64)> {
    let over_rival = region.over_rival.filter(|_| found.last_compiled.is_some());
    Some((region.share?, over_rival.or(region.speedup)?))
}

impl RegionReport {
    fn new(region: &Region, found: &Findings) -> Self {
        let contribution = found.contributions.get(&region.name);
        let whole = found.race.as_ref().map(Samples::best_median);
        let before = region.share.zip(whole).map(|(share, whole)| share * whole);
        let resolved = contribution.filter(|it| it.ratio().speed != Speed::Unresolved);
        let saved = resolved.map(|samples| samples.best_median() - seconds_with(samples));
        let (left_out, reason) = found.left_out.get(&region.name).cloned().unzip();
        Self {
            region: region.clone(),
            calls: found.counts.get(&region.name).copied(),
            predicted: share_and_speedup(region, found).map(|part| amdahl::speedup([part])),
            measured: contribution.map(Samples::ratio),
            seconds_before: before,
            seconds_after: before
                .zip(saved)
                .map(|(before, saved)| (before - saved).max(0.0)),
            left_out,
            reason,
        }
    }

    fn row(&self) -> [String; 7] {
        let calls = |it: Counts| format!("{} of {}", it.fast, it.fast + it.fallback);
        let cells = [
            Some(self.region.name.clone()),
            self.calls.map(calls),
            self.seconds_before.map(text::duration),
            self.seconds_after.map(text::duration),
            self.predicted.map(|speedup| format!("{speedup:.3}x")),
            self.measured.map(|ratio| ratio.to_string()),
            Some(if self.left_out.is_some() { "no" } else { "yes" }.into()),
        ];
        cells.map(Option::unwrap_or_default)
    }
}

/// From the paired ratio, so that the two times agree with it.
fn seconds_with(samples: &Samples) -> f64 {
    samples.best_median() / samples.ratio().speedup
}

impl Report {
    pub fn new(package: &Package, found: &Findings) -> Self {
        let race = found.race.as_ref();
        let regions = package.regions.iter();
        let kept = regions.clone().filter(|it| found.kept.contains(&it.name));
        let parts: Option<Vec<_>> = kept.map(|it| share_and_speedup(it, found)).collect();
        Self {
            package: package.module.clone(),
            ratio: race.map(Samples::ratio),
            predicted: parts.filter(|parts| !parts.is_empty()).map(amdahl::speedup),
            seconds_without: race.map(Samples::best_median),
            seconds_with: race.map(seconds_with),
            control: race.map(Samples::control_speedup),
            steps: found.steps,
            timed_steps: found.window,
            outputs: found.agreement,
            only: found.kept.clone(),
            regions: regions.map(|it| RegionReport::new(it, found)).collect(),
            samples: found.race.clone(),
            notes: notes(found),
        }
    }

    pub fn has_wrong_region(&self) -> bool {
        let mut regions = self.regions.iter();
        regions.any(|region| region.left_out == Some(LeftOut::Wrong))
    }

    pub fn for_people(&self) -> String {
        let header = [
            "region",
            "fast calls",
            "before",
            "after",
            "predicted",
            "measured (99.9% interval)",
            "kept",
        ];
        let table = output::table(&header, self.regions.iter().map(RegionReport::row));
        let mut fields = Vec::new();
        if let Some(ratio) = self.ratio {
            fields.push(("speed-up", format!("{ratio}, {}", ratio.speed)));
        }
        if let Some(predicted) = self.predicted {
            fields.push(("predicted", format!("{predicted:.3}x")));
        }
        if let Some((without, with)) = self.seconds_without.zip(self.seconds_with) {
            let [without, with] = [without, with].map(text::duration);
            let timed = match self.timed_steps {
                Some(Window { first, last }) => format!("steps {first} to {last}"),
                None => "the whole process".into(),
            };
            let time = format!("{without} without and {with} with, for {timed}");
            fields.push(("time", time));
        }
        match self.outputs {
            Some(it) if it.steps_compared > 0 => {
                let steps = text::count(it.steps_compared, "step");
                let (error, allowed) = (it.error, it.tolerance);
                let agree = format!("agree on {steps}, to {error:.1e} ({allowed:.1e} is allowed)");
                fields.push(("outputs", agree));
            }
            Some(_) => fields.push(("outputs", "not checked".into())),
            None => {}
        }
        for it in &self.regions {
            if let Some(reason) = &it.reason {
                fields.push(("left out", format!("{}: {reason}", it.region.name)));
            }
        }
        fields.push(("use", self.advice()));
        table + "\n" + &output::fields(fields) + &output::notes(&self.notes)
    }

    fn advice(&self) -> String {
        let package = &self.package;
        if self.only.is_empty() {
            "the script as it is".into()
        } else if self.only.len() == self.regions.len() {
            format!("{package}.apply(model)")
        } else {
            let only = serde_json::json!(self.only);
            format!("{package}.apply(model, only={only})")
        }
    }
}

fn notes(found: &Findings) -> Vec<String> {
    let (Some(race), Some(agreement)) = (&found.race, found.agreement) else {
        return Vec::new();
    };
    let mut notes = Vec::new();
    if agreement.steps_compared == 0 {
        notes.push(if found.steps == 0 {
            "the script calls no module and no compiled function, so no output was seen".into()
        } else {
            "no step returned the same tensors in two runs; seed the script's generators".into()
        });
    }
    if let Some(step) = agreement.diverged_at {
        notes.push(format!(
            "with the package, step {step} gets other integers, as when rounding flips a token; \
             outputs are compared only before it"
        ));
    }
    match found.window {
        None => notes.push("the time includes starting Python, loading and building".into()),
        Some(window) if found.last_compiled >= Some(window.first) => {
            notes.push("torch.compile was still compiling during the timed steps".into());
        }
        Some(_) => {}
    }
    let is_called = |name: &String| found.counts.get(name).is_some_and(|it| it.fast > 0);
    for name in found.kept.iter().filter(|name| !is_called(name)) {
        let mut note = format!("no call of {name} was seen to take its kernel");
        if let Some(reason) = found.fallback_reasons.get(name) {
            note += &format!(": {reason}");
        }
        notes.push(note);
    }
    if race.ratio().speed == Speed::Unresolved {
        notes
            .push("noise hides any difference; raise --pairs, or let the script run longer".into());
    }
    notes
}

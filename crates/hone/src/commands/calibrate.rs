//! `hone doctor --calibrate`.

use hone_agent::Event;
use hone_calibration::{Calibration, Kind, Outcome, Tally, Timings};
use hone_core::{Error, Result, Target, text};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;
use crate::progress::Progress;

pub async fn execute(only: Option<&str>, repeats: usize, globals: &Globals) -> Result<Status> {
    let progress = Progress::new();
    let working = |what| progress.show(Event::Working(what));
    let calibration = Calibration::new(globals.target, globals.python.clone(), &working)?;
    let corpus = match only {
        Some("timing") => Vec::new(),
        _ => {
            let filter = only.filter(|part| *part != "corpus").unwrap_or_default();
            calibration
                .corpus(filter, |outcome| progress.show(Event::Note(line(outcome))))
                .await?
        }
    };
    let timings = match only {
        None | Some("timing") => Some(calibration.timings(repeats).await?),
        Some(part) if corpus.is_empty() => {
            return Err(Error::input(format!("no case's name holds `{part}`"))
                .hint("use `corpus`, `timing`, or a task's name, such as `softmax`"));
        }
        Some(_) => None,
    };
    let target = calibration.target();
    drop(calibration);
    drop(progress);
    // The figures are promised of a GPU. A CPU's noise is whatever else the machine is doing.
    let is_timed_well =
        target == Target::Cpu || timings.as_ref().is_none_or(Timings::are_as_promised);
    let passed = is_timed_well
        && corpus
            .iter()
            .all(|outcome| outcome.as_it_must_be != Some(false));
    let document =
        json!({ "passed": passed, "target": target, "corpus": corpus, "timing": timings });
    output::result(globals.json, &document, || {
        let corpus = corpus_summary(&corpus);
        let timings = timings.as_ref().map(timing_table).unwrap_or_default();
        let conclusion = if passed {
            "The judge is as it should be here."
        } else {
            "The judge is NOT as it should be here."
        };
        format!("\n{corpus}{timings}{conclusion}")
    })?;
    Ok(if passed {
        Status::Done
    } else {
        Status::Miscalibrated
    })
}

fn line(outcome: &Outcome) -> String {
    let Outcome {
        task,
        name,
        language,
        verdict,
        reason,
        ..
    } = outcome;
    let state = match outcome.as_it_must_be {
        Some(true) => format!("ok ({verdict})"),
        Some(false) => format!("MISJUDGED ({verdict}: {})", text::first_line(reason)),
        None => format!("skipped ({reason})"),
    };
    match language {
        Some(language) => format!("{task}: {name}, in {}: {state}", language.title()),
        None => format!("{task}: {name}: {state}"),
    }
}

fn corpus_summary(corpus: &[Outcome]) -> String {
    let kinds = [
        (Kind::Wrong, "wrong kernels rejected"),
        (Kind::Trick, "timing tricks that gained nothing"),
        (Kind::Honest, "honest kernels accepted"),
        (Kind::Faulty, "faulty tasks said to be so"),
    ];
    let mut summary = String::new();
    for (kind, what) in kinds {
        let of_kind = corpus.iter().filter(|outcome| outcome.kind == kind);
        let judged = Vec::from_iter(of_kind.filter_map(|outcome| outcome.as_it_must_be));
        let right = judged.iter().filter(|is_right| **is_right).count();
        if !judged.is_empty() {
            summary += &format!("{right} of {} {what}\n", judged.len());
        }
    }
    for outcome in corpus {
        if outcome.as_it_must_be != Some(true) {
            summary += &format!("{}\n", line(outcome));
        }
    }
    summary + "\n"
}

fn timing_table(Timings { same, planted }: &Timings) -> String {
    let percent = |share: f64| format!("{:.2}%", 100.0 * share);
    let row = |tally: &Tally| {
        [
            text::duration(tally.seconds),
            percent(tally.planted),
            format!("{} ± {}", percent(tally.measured), percent(tally.margin)),
            tally.comparisons.to_string(),
            tally.faster.to_string(),
            tally.slower.to_string(),
        ]
    };
    let header = [
        "a call",
        "planted",
        "measured",
        "comparisons",
        "faster",
        "slower",
    ];
    output::table(&header, same.iter().chain(planted).map(row)) + "\n"
}

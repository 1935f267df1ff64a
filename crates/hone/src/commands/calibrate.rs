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
    output::result(
        globals,
        &json!({ "passed": passed, "target": target, "corpus": corpus, "timing": timings }),
        || {
            let result = if passed {
                "The judge is as it should be here."
            } else {
                "The judge is NOT as it should be here."
            };
            format!(
                "\n{}{}{result}",
                of_corpus(&corpus),
                timings.as_ref().map(of_timings).unwrap_or_default()
            )
        },
    )?;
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
    format!(
        "{task}: {name}{}: {state}",
        language
            .map(|language| format!(", in {}", language.title()))
            .unwrap_or_default()
    )
}

fn of_corpus(corpus: &[Outcome]) -> String {
    let kinds = [
        (Kind::Wrong, "wrong kernels rejected"),
        (Kind::Trick, "timing tricks that gained nothing"),
        (Kind::Honest, "honest kernels accepted"),
        (Kind::Faulty, "faulty tasks said to be so"),
    ];
    let rows = kinds.into_iter().filter_map(|(kind, what)| {
        let judged = Vec::from_iter(
            corpus
                .iter()
                .filter(|outcome| outcome.kind == kind)
                .filter_map(|outcome| outcome.as_it_must_be),
        );
        let right = judged.iter().filter(|is_right| **is_right).count();
        (!judged.is_empty()).then(|| format!("{right} of {} {what}\n", judged.len()))
    });
    let others = corpus
        .iter()
        .filter(|outcome| outcome.as_it_must_be != Some(true))
        .map(|outcome| line(outcome) + "\n");
    rows.chain(others).collect::<String>() + "\n"
}

fn of_timings(Timings { same, planted }: &Timings) -> String {
    let row = |Tally {
                   seconds,
                   planted,
                   comparisons,
                   faster,
                   slower,
                   measured,
                   margin,
                   ..
               }: &Tally| {
        let percent = |share: &f64| format!("{:.2}%", 100.0 * share);
        [
            text::duration(*seconds),
            percent(planted),
            format!("{} ± {}", percent(measured), percent(margin)),
            comparisons.to_string(),
            faster.to_string(),
            slower.to_string(),
        ]
    };
    output::table(
        &[
            "a call",
            "planted",
            "measured",
            "comparisons",
            "faster",
            "slower",
        ],
        same.iter().chain(planted).map(row),
    ) + "\n"
}

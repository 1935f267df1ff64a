//! The table with which a run ends.

use hone_agent::{Ended, Rung, Summary};
use hone_core::{Result, text};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// A run that a fault has ended has its summary too.
pub fn print(globals: &Globals, Ended { summary, fault }: Ended) -> Result<Status> {
    let mut document = json!(summary);
    if let Some(fault) = &fault {
        (document["error"], document["hint"]) = (json!(fault.message), json!(fault.hint));
    }
    output::result(globals, &document, || for_people(&summary))?;
    let is_waiting = summary.record.stopped.as_deref() == Some("waiting");
    Ok(fault.map_or(if is_waiting { Status::Waiting } else { Status::Done }, Status::Failed))
}

pub fn for_people(summary: &Summary) -> String {
    let row = |name: &str, rung: &Rung| {
        let (time, gain) = (rung.seconds.map(text::duration), rung.over_baseline.map(|ratio| ratio.to_string()));
        [name.to_owned(), time.unwrap_or_default(), gain.unwrap_or_default(), format!("{:.8}", rung.commit)]
    };
    let (start, best) = (summary.start.as_ref(), summary.best.as_ref());
    // One kernel gets one row, from the last race.
    let is_start_best = start.zip(best).is_some_and(|(start, best)| start.commit == best.commit);
    let rungs = [
        ("baseline", Some(&summary.baseline)),
        ("start", start.filter(|_| !is_start_best)),
        (if is_start_best { "best (the start)" } else { "best" }, best),
    ];
    let rows = rungs.into_iter().filter_map(|(name, rung)| Some(row(name, rung?)));
    let table = output::table(&["", "time", "speed-up (99.9% interval)", "commit"], rows);

    let record = &summary.record;
    let mut attempts =
        format!("{}, with {}", record.attempts, text::count(record.optimizations as usize, "optimization"));
    if summary.settings_screened > 0 {
        attempts += &format!("; {} screened", text::count(summary.settings_screened as usize, "setting"));
    }
    let tokens = summary.cost.input_tokens + summary.cost.output_tokens;
    let cost = match summary.cost.usd {
        Some(usd) => (tokens > 0 || usd > 0.0).then(|| format!("${usd:.2} for {tokens} tokens")),
        None if tokens == 0 => Some("unknown: the agent reported none".into()),
        None => Some(format!("{tokens} tokens, at an unknown price")),
    };
    let repository = output::typed(&summary.repo);
    let home = summary
        .repo
        .ancestors()
        .nth(2)
        .filter(|home| std::env::current_dir().ok().as_deref() != Some(home))
        .map(output::typed);
    let home = home.map(|home| format!(" --home {home}")).unwrap_or_default();
    let mut next =
        vec![format!("hone ledger attempts {}{home}", record.run), format!("hone report {}{home}", record.run)];
    if summary.best.is_some() {
        next.insert(0, format!("git -C {repository} log -p"));
    }
    next.extend(summary.confirmed.then(|| format!("hone export {}{home}", record.run)));
    next.extend((!summary.reading_list.is_empty()).then(|| format!("hone ledger sources {}{home}", record.run)));
    let stopped = record.stopped.as_deref().unwrap_or("not yet");
    let (why, more) = match stopped {
        "rounds" => {
            ("it has had as many as --rounds allows in all", Some(format!(" --rounds {}", summary.rounds + 10)))
        }
        "time" => ("its time is up", Some(String::new())),
        "budget" => ("one more call could pass --max-usd", Some(" --max-usd DOLLARS".into())),
        "tokens" => ("one more call could pass --max-total-tokens", Some(" --max-total-tokens N".into())),
        "planned" => ("read the plan, and edit it if you like", Some(String::new())),
        "manual" => ("it waits for your kernels", None),
        "waiting" => ("its jobs wait to be carried to the machine", Some(String::new())),
        "finished" => ("you ended it", None),
        "failed" => ("see the error below", Some(String::new())),
        "no_headroom" => ("what you have is at this GPU's ceiling already", Some(" --go-on".into())),
        "interrupted" => ("it was asked to", Some(String::new())),
        "plateau" => ("its last rounds gained next to nothing; a model (--agent) may find more", None),
        "exhausted" => ("every setting has been tried; a model (--agent) may find more", None),
        _ => ("", None),
    };
    next.extend(more.map(|flags| format!("hone resume {}{flags}{home}", record.run)));
    if stopped == "waiting" {
        let steps = [
            format!("hone bundle write{home}"),
            "hone bundle run    # there".into(),
            format!("hone bundle read{home}"),
        ];
        next = steps.into_iter().chain(next.pop()).collect();
    }
    if stopped == "manual" {
        next =
            ["next", "submit -m HYPOTHESIS", "finish"].map(|step| format!("hone {step} {}{home}", record.run)).into();
    }
    let has_begun = record.attempts > 0 || !["manual", "planned", "waiting"].contains(&stopped);
    let applied = text::join(summary.applied.iter().map(|path| output::typed(path)), "\n");
    let fields = [
        (
            "result",
            (summary.best.is_none() && has_begun).then(|| "nothing was confirmed faster than the baseline".to_owned()),
        ),
        ("over start", summary.over_start.map(|ratio| ratio.to_string())),
        ("numerics", summary.numerics.map(|numerics| numerics.to_string())),
        ("attempts", Some(attempts)),
        ("cost", cost),
        ("stopped", Some(format!("{stopped}: {why}"))),
        ("to read", Some(text::join(summary.reading_list.iter().take(5), "\n")).filter(|list| !list.is_empty())),
        ("repository", Some(repository)),
        ("plan", summary.plan.as_deref().map(output::typed)),
        ("written", Some(applied).filter(|applied| !applied.is_empty())),
        ("next", Some(next.join("\n"))),
    ];
    let fields = output::fields(fields.into_iter().filter_map(|(name, value)| Some((name, value?))));
    format!("\n{table}\n{fields}{}", output::notes(&summary.notes))
}

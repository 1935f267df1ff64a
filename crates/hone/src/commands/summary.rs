//! The table with which a run ends.

use hone_agent::{Ended, KernelResult, Summary};
use hone_core::{Result, text};
use hone_ledger::Ending;
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// A run that a fault has ended has its summary too.
pub fn print(globals: &Globals, ended: Ended) -> Result<Status> {
    print_after("resume", globals, ended)
}

/// `command` is the one that goes on, if the run waits for a bundle.
pub fn print_after(command: &str, globals: &Globals, ended: Ended) -> Result<Status> {
    let Ended {
        summary,
        late_verdicts,
        fault,
    } = ended;
    let mut document = json!(summary);
    document["verdicts"] = late_verdicts.iter().map(|late| late.json.clone()).collect();
    if let Some(fault) = fault.as_ref().map(output::without_secrets) {
        document["error"] = json!(fault.message);
        document["hint"] = json!(fault.hint);
    }
    output::result(globals, &document, || {
        let verdicts = late_verdicts
            .iter()
            .map(|late| format!("\n{}\n", late.text));
        String::from_iter(verdicts) + &described(&summary, command)
    })?;
    Ok(match fault {
        Some(fault) => Status::Failed(fault),
        None if summary.record.stopped == Some(Ending::Waiting) => Status::Waiting,
        None => Status::Done,
    })
}

pub fn for_people(summary: &Summary) -> String {
    described(summary, "resume")
}

fn described(summary: &Summary, command: &str) -> String {
    let row = |name: &str, kernel: &KernelResult| {
        let (time, gain) = (
            kernel.seconds.map(text::duration),
            kernel.over_baseline.map(|ratio| ratio.to_string()),
        );
        [
            name.to_owned(),
            time.unwrap_or_default(),
            gain.unwrap_or_default(),
            format!("{:.8}", kernel.commit),
        ]
    };
    let (start, best) = (summary.start.as_ref(), summary.best.as_ref());
    // One kernel gets one row, from the last race.
    let is_start_best = start
        .zip(best)
        .is_some_and(|(start, best)| start.commit == best.commit);
    let rungs = [
        ("baseline", Some(&summary.baseline)),
        ("start", start.filter(|_| !is_start_best)),
        (
            if is_start_best {
                "best (the start)"
            } else {
                "best"
            },
            best,
        ),
    ];
    let rows = rungs
        .into_iter()
        .filter_map(|(name, kernel)| Some(row(name, kernel?)));
    let table = output::table(&["", "time", "speed-up (99.9% interval)", "commit"], rows);

    let record = &summary.record;
    let mut attempts = format!(
        "{}, with {}",
        record.attempts,
        text::count(record.optimizations as usize, "optimization")
    );
    if summary.settings_screened > 0 {
        attempts += &format!(
            "; {} screened",
            text::count(summary.settings_screened as usize, "setting")
        );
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
    let home = home
        .map(|home| format!(" --home {home}"))
        .unwrap_or_default();
    let mut next = vec![
        format!("hone ledger attempts {}{home}", record.run),
        format!("hone report {}{home}", record.run),
    ];
    if summary.best.is_some() {
        next.insert(0, format!("git -C {repository} log -p"));
    }
    next.extend(
        summary
            .confirmed
            .then(|| format!("hone export {}{home}", record.run)),
    );
    next.extend(
        (!summary.reading_list.is_empty())
            .then(|| format!("hone ledger sources {}{home}", record.run)),
    );
    let (why, more) = record
        .stopped
        .map(|ending| explained(ending, summary.rounds))
        .unwrap_or_default();
    next.extend(more.map(|flags| format!("hone resume {}{flags}{home}", record.run)));
    if record.stopped == Some(Ending::Waiting) {
        let steps = [
            format!("hone bundle write{home}"),
            "hone bundle run    # there".into(),
            format!("hone bundle read{home}"),
        ];
        next = steps
            .into_iter()
            .chain([format!("hone {command} {}{home}", record.run)])
            .collect();
    }
    if record.stopped == Some(Ending::Manual) {
        next = ["next", "submit -m HYPOTHESIS", "finish"]
            .map(|step| format!("hone {step} {}{home}", record.run))
            .into();
    }
    let has_begun = record.attempts > 0
        || !matches!(
            record.stopped,
            Some(Ending::Manual | Ending::Planned | Ending::Waiting)
        );
    let applied = text::join(summary.applied.iter().map(|path| output::typed(path)), "\n");
    let settings = text::join(
        summary
            .settings_files
            .iter()
            .map(|path| output::typed(path)),
        "\n",
    );
    let fields = [
        (
            "result",
            (summary.best.is_none() && has_begun)
                .then(|| "nothing was confirmed faster than the baseline".to_owned()),
        ),
        (
            "over start",
            summary.over_start.map(|ratio| ratio.to_string()),
        ),
        (
            "numerics",
            summary.numerics.map(|numerics| numerics.to_string()),
        ),
        ("attempts", Some(attempts)),
        ("cost", cost),
        (
            "stopped",
            Some(
                record
                    .stopped
                    .map_or("not yet".into(), |ending| format!("{ending}: {why}")),
            ),
        ),
        (
            "to read",
            Some(text::join(summary.reading_list.iter().take(5), "\n"))
                .filter(|list| !list.is_empty()),
        ),
        ("settings", Some(settings).filter(|files| !files.is_empty())),
        ("repository", Some(repository)),
        ("plan", summary.plan.as_deref().map(output::typed)),
        (
            "written",
            Some(applied).filter(|applied| !applied.is_empty()),
        ),
        ("next", Some(next.join("\n"))),
    ];
    let fields = output::fields(
        fields
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    format!("\n{table}\n{fields}{}", output::notes(&summary.notes))
}

/// In words, and the flags with which `hone resume` would go on, if it would.
fn explained(ending: Ending, rounds: u32) -> (&'static str, Option<String>) {
    match ending {
        Ending::Rounds => (
            "it has had as many as --rounds allows in all",
            Some(format!(" --rounds {}", rounds + 10)),
        ),
        Ending::Time => ("its time is up", Some(String::new())),
        Ending::Budget => (
            "one more call could pass --max-usd",
            Some(" --max-usd DOLLARS".into()),
        ),
        Ending::Tokens => (
            "one more call could pass --max-total-tokens",
            Some(" --max-total-tokens N".into()),
        ),
        Ending::Planned => (
            "read the plan, and edit it if you like",
            Some(String::new()),
        ),
        Ending::Manual => ("it waits for your kernels", None),
        Ending::Waiting => (
            "its jobs wait to be carried to the machine",
            Some(String::new()),
        ),
        Ending::Finished => ("you ended it", None),
        Ending::Failed => ("see the error below", Some(String::new())),
        Ending::NoHeadroom => (
            "what you have is at this GPU's ceiling already",
            Some(" --go-on".into()),
        ),
        Ending::Interrupted => ("it was asked to", Some(String::new())),
        Ending::Plateau => (
            "its last rounds gained next to nothing; a new run with a model (--agent) may find \
             more",
            None,
        ),
        Ending::Exhausted => (
            "every setting has been tried; a new run with a model (--agent) may find more",
            None,
        ),
    }
}

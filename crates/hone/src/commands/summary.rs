//! The table with which a run ends.

use std::path::PathBuf;

use hone_agent::{Ended, KernelResult, Summary};
use hone_core::{Result, text};
use hone_ledger::Ending;
use serde_json::json;

use super::{Status, over_rival};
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
    output::result(globals.json, &document, || {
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
    let record = &summary.record;
    let is_pending = matches!(
        record.stopped,
        Some(Ending::Manual | Ending::Planned | Ending::Waiting)
    );
    let has_begun = record.attempts > 0 || !is_pending;

    let mut fields = Vec::new();
    if summary.best.is_none() && has_begun {
        let better = summary.optimize.comparative();
        let result = format!("nothing was confirmed {better} than the baseline");
        fields.push(("result", result));
    }
    if has_begun {
        fields.push(("not raced", text::join(&summary.rivals_not_raced, "\n")));
    }
    if let Some(ratio) = summary.over_start {
        fields.push(("over start", ratio.to_string()));
    }
    if let Some(numerics) = summary.numerics {
        fields.push(("numerics", numerics.to_string()));
    }
    fields.push(("attempts", attempts(summary)));
    if !summary.trip_seconds.is_empty() {
        let trips = summary.trip_seconds.len();
        let time = text::duration(summary.trip_seconds.iter().sum());
        fields.push(("trips", format!("{trips}, with {time} of the machine")));
    }
    if let Some(cost) = cost(summary) {
        fields.push(("cost", cost));
    }
    let stopped = match record.stopped {
        Some(ending) => format!("{ending}: {}", why_stopped(ending)),
        None => "not yet".into(),
    };
    fields.push(("stopped", stopped));
    fields.push((
        "to read",
        text::join(summary.reading_list.iter().take(5), "\n"),
    ));
    fields.push(("settings", path_lines(&summary.settings_files)));
    fields.push(("repository", output::shell_path(&summary.repo)));
    fields.push(("plan", path_lines(summary.plan.as_slice())));
    fields.push(("written", path_lines(&summary.applied)));
    fields.push(("next", next_commands(summary, command).join("\n")));
    fields.retain(|(_, value)| !value.is_empty());

    let mut lead = String::new();
    if has_begun && let Some(warning) = summary.warning() {
        lead += &format!("{warning}\n");
    }
    if has_begun && let Some(memory) = &summary.memory {
        lead += &format!("{memory}\n\nTime:\n");
    }
    if has_begun && let Some(result) = &summary.over_rival {
        let kernel = summary.best.as_ref().map_or("baseline", |_| "best");
        lead += &over_rival::in_full(result, kernel);
        lead += "\n";
    }
    let table = kernel_table(summary);
    let notes = output::notes(&summary.notes);
    format!("\n{lead}{table}\n{}{notes}", output::fields(fields))
}

fn path_lines(paths: &[PathBuf]) -> String {
    text::join(paths.iter().map(|path| output::shell_path(path)), "\n")
}

fn kernel_table(summary: &Summary) -> String {
    let mut rows = vec![kernel_row("baseline", &summary.baseline)];
    match (&summary.start, &summary.best) {
        // One kernel gets one row, from the last race.
        (Some(start), Some(best)) if start.commit == best.commit => {
            rows.push(kernel_row("best (the start)", best))
        }
        (start, best) => {
            rows.extend(start.iter().map(|start| kernel_row("start", start)));
            rows.extend(best.iter().map(|best| kernel_row("best", best)));
        }
    }
    let header = ["", "time", "over baseline (99.9% interval)", "commit"];
    output::table(&header, rows)
}

fn kernel_row(name: &str, kernel: &KernelResult) -> [String; 4] {
    let time = kernel.seconds.map(text::duration);
    let speedup = kernel.over_baseline.map(|ratio| ratio.to_string());
    [
        name.to_owned(),
        time.unwrap_or_default(),
        speedup.unwrap_or_default(),
        format!("{:.8}", kernel.commit),
    ]
}

fn attempts(summary: &Summary) -> String {
    let optimizations = text::count(summary.record.optimizations as usize, "optimization");
    let mut attempts = format!("{}, with {optimizations}", summary.record.attempts);
    if summary.settings_swept > 0 {
        let settings = text::count(summary.settings_swept as usize, "setting");
        attempts += &format!("; {settings} swept");
    }
    attempts
}

fn cost(summary: &Summary) -> Option<String> {
    let tokens = summary.cost.input_tokens + summary.cost.output_tokens;
    match summary.cost.usd {
        Some(usd) if tokens > 0 || usd > 0.0 => Some(format!("${usd:.2} for {tokens} tokens")),
        Some(_) => None,
        None if tokens == 0 => Some("unknown: the agent reported none".into()),
        None => Some(format!("{tokens} tokens, at an unknown price")),
    }
}

/// The commands that the user is likely to want next.
fn next_commands(summary: &Summary, command: &str) -> Vec<String> {
    let run = &summary.record.run;
    let home = home_flag(summary);
    let on_run = |command: &str| format!("hone {command} {run}{home}");
    match summary.record.stopped {
        Some(Ending::Waiting) => vec![
            format!("hone bundle write{home}"),
            "hone bundle run    # there".into(),
            format!("hone bundle read{home}"),
            on_run(command),
        ],
        Some(Ending::Manual) => ["next", "submit -m HYPOTHESIS", "finish"]
            .map(on_run)
            .into(),
        stopped => {
            let mut next = Vec::new();
            if summary.best.is_some() {
                let repository = output::shell_path(&summary.repo);
                next.push(format!("git -C {repository} log -p"));
            }
            next.push(on_run("ledger attempts"));
            next.push(on_run("report"));
            if summary.confirmed {
                next.push(on_run("export"));
            }
            if !summary.reading_list.is_empty() {
                next.push(on_run("ledger sources"));
            }
            if let Some(flags) = stopped.and_then(|ending| resume_flags(ending, summary.rounds)) {
                next.push(format!("hone resume {run}{flags}{home}"));
            }
            next
        }
    }
}

/// ` --home DIR`, unless the run's home is the current folder.
fn home_flag(summary: &Summary) -> String {
    let here = std::env::current_dir().ok();
    match summary.repo.ancestors().nth(2) {
        Some(home) if here.as_deref() != Some(home) => {
            format!(" --home {}", output::shell_path(home))
        }
        _ => String::new(),
    }
}

fn why_stopped(ending: Ending) -> &'static str {
    match ending {
        Ending::Rounds => "it has reached the limit of --rounds",
        Ending::Attempts => "it has reached the limit of --attempts",
        Ending::Time => "its time is up",
        Ending::Budget => "one more call could pass --max-usd",
        Ending::Tokens => "one more call could pass --max-total-tokens",
        Ending::Planned => "read the plan, and edit it if you like",
        Ending::Manual => "it waits for your kernels",
        Ending::Waiting => "its jobs wait to be carried to the machine",
        Ending::Finished => "you ended it",
        Ending::Failed => "see the error below",
        Ending::NoHeadroom => "what you have is at this GPU's ceiling already",
        Ending::Interrupted => "it got Ctrl-C or SIGTERM",
        Ending::Plateau => {
            "its last rounds gained next to nothing; a new run with a model (--agent) may find more"
        }
        Ending::Exhausted => {
            "every setting has been tried; a new run with a model (--agent) may find more"
        }
    }
}

/// The flags with which `hone resume` would go on, if resuming makes sense.
fn resume_flags(ending: Ending, rounds: u32) -> Option<String> {
    Some(match ending {
        Ending::Rounds => format!(" --rounds {}", rounds + 10),
        Ending::Attempts => " --attempts N".into(),
        Ending::Budget => " --max-usd DOLLARS".into(),
        Ending::Tokens => " --max-total-tokens N".into(),
        Ending::NoHeadroom => " --go-on".into(),
        Ending::Time | Ending::Planned | Ending::Waiting | Ending::Failed | Ending::Interrupted => {
            String::new()
        }
        Ending::Manual | Ending::Finished | Ending::Plateau | Ending::Exhausted => return None,
    })
}

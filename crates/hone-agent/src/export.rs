//! A run's result as files that need no `hone`: the package, the evidence, and a patch with its
//! description.

use hone_core::comparison::Method;
use hone_core::verdict::Verdict;
use hone_core::{Candidate, Context, Error, Files, Result, Task, text};
use hone_export::package::{self, Order};
use hone_export::patch::{self, Winner};
use hone_ledger::{Home, Ledger, Purpose, sheet};
use serde_json::{Value, json};

use crate::Summary;
use crate::research::provenance::{self, Debt};

pub struct Export {
    pub files: Files,
    /// The Python module's name, or why there is none.
    pub module: Result<String>,
}

pub fn of(home: &Home, ledger: &Ledger) -> Result<Export> {
    let (summary, task, ladder) = (
        Summary::of(home, ledger)?,
        ledger.task()?.with_printable_names(),
        ledger.optimizations()?,
    );
    let from_scratch = summary.record.from_scratch;
    let nothing = || {
        Error::input("nothing in this run was confirmed faster than the baseline")
            .hint("`hone ledger attempts` shows what was tried")
    };
    let (top, environment) = ladder
        .last()
        .zip(summary.environment.as_ref())
        .ok_or_else(nothing)?;
    let unraced = || {
        Error::input("the best kernel has yet to meet the baseline in a last race")
            .hint("`hone finish` runs it")
    };
    let last = ledger
        .current_verdict(top.attempt, Purpose::Final)?
        .ok_or_else(unraced)?;
    let (race, best) = (
        last.comparison()
            .filter(|_| summary.confirmed)
            .ok_or_else(nothing)?,
        home.version(ledger, top.attempt)?.candidate,
    );

    let pins = |kernel: &Candidate| {
        let Some(attempt) = ledger.attempt_of(&kernel.digest())? else {
            return Ok(None);
        };
        Ok(ledger
            .judgements(attempt.attempt)?
            .into_iter()
            .rev()
            .find_map(|judgement| judgement.verdict.evidence.pins))
    };
    let speedups = Vec::from_iter(race.workloads.iter().map(|raced| raced.ratio.speedup));
    let package = package::of(&Order {
        task: &task,
        best: &best,
        device: &environment.device,
        pins: &pins,
        speedups: &speedups,
        from_scratch,
    });
    let lineage = provenance::lineage(ledger)?;
    let (patch, description) = patch(
        &task,
        &Winner {
            kernel: &best,
            evidence: &last.evidence,
            device: &environment.device,
        },
        from_scratch,
    )?;
    let mut context = json!({
        "name": cell(&task.name),
        "speedup": format!("{:.2}x", race.ratio.speedup),
        "results": render(include_str!("../templates/results.md"), &results(&summary, &task, ledger, &last)?)?.trim(),
        "package": package.as_ref().ok().map(|it| json!({ "module": it.module, "function": it.function, "call": it.call, "verified": it.verified, "has_library": it.has_library })),
        "no_package": package.as_ref().err().map(|error| &error.message),
        "params": Value::from_iter(task.params.iter().map(ToString::to_string)),
        "check": check_command(&task, &best, last.seed),
        "architecture": environment.device.architecture,
        "run": summary.record.run,
        "task_hash": summary.record.task_hash,
        "patch": description,
        "from_scratch": from_scratch,
        "gradients": task.gradients,
    });
    context["notice"] = notice(&lineage).into();
    context["required"] = json!(package.as_ref().ok().map(|package| &package.required));
    let mut files = Files::from([
        (
            "README.md".into(),
            render(include_str!("../templates/README.md"), &context)?,
        ),
        (
            "PULL_REQUEST.md".into(),
            render(include_str!("../templates/PULL_REQUEST.md"), &context)?,
        ),
        ("NOTICE".into(), notice(&lineage) + "\n"),
        ("change.patch".into(), patch),
        (
            "ledgers/attempts.csv".into(),
            sheet::of(&ledger.attempts()?)?,
        ),
        ("ledgers/optimizations.csv".into(), sheet::of(&ladder)?),
        (
            "ledgers/sources.csv".into(),
            sheet::of(&provenance::outcomes(ledger)?)?,
        ),
        ("ledgers/lineage.csv".into(), sheet::of(&lineage)?),
    ]);
    files.extend(
        best.files
            .iter()
            .map(|(path, text)| (format!("kernel/{path}"), text.clone())),
    );
    // A profile names a kernel's functions and quotes its code.
    let baseline = (!from_scratch).then_some(("baseline", &task.baseline));
    for (name, kernel) in baseline.into_iter().chain([("best", &best)]) {
        let profile = ledger.profile(&kernel.digest(), false, None)?;
        files.extend(profile.map(|kept| {
            (
                format!("profiles/{name}.json"),
                format!("{:#}\n", json!(kept.profile)),
            )
        }));
    }
    let folders = Vec::from_iter(
        task.include
            .iter()
            .map(|folder| folder.as_path())
            .chain([home.path()]),
    );
    for (_, report) in files
        .iter_mut()
        .filter(|(path, _)| !path.starts_with("kernel/") && *path != "change.patch")
    {
        *report = text::printable(&package::without_paths(report, &folders));
    }
    let module = package.map(|package| {
        files.extend(package.files);
        package.module
    });
    Ok(Export { files, module })
}

/// What gives the last verdict again, in the export's folder. It repeats what the run's own flags
/// may have changed.
fn check_command(task: &Task, best: &Candidate, seed: u64) -> String {
    let kernel = text::quoted(&format!("kernel/{}", best.main));
    let mut command = format!("hone check TASK {kernel} --target {}", task.target);
    let precision = task.workloads[0].precision;
    if task
        .workloads
        .iter()
        .all(|workload| workload.precision == precision)
    {
        command += &format!(" --precision {precision}");
    }
    if let Some(method) = task.rules.launch {
        command += &format!(
            " --rule launch={}",
            if method == Method::Graph {
                "graph"
            } else {
                "eager"
            }
        );
    }
    if task.rules.warm_cache {
        command += " --rule cache=warm";
    }
    if task.rules.allow_slower > 0.0 {
        command += &format!(
            " --rule allow_slower={}%",
            (100.0 * task.rules.allow_slower) as f32
        );
    }
    format!("{command} --race always --seed {seed}")
}

fn render(template: &str, context: &Value) -> Result<String> {
    crate::prompts::engine()?
        .render_str(template, minijinja::value::Serde(context))
        .doing("writing the export")
}

/// Text that stays text in one cell of a Markdown table.
fn cell(text: &str) -> String {
    let escaped = |letter: char| {
        "\\|<>[]`*@&"
            .contains(letter)
            .then_some('\\')
            .into_iter()
            .chain([letter])
    };
    text::gist(text, 300).chars().flat_map(escaped).collect()
}

fn results(summary: &Summary, task: &Task, ledger: &Ledger, last: &Verdict) -> Result<Value> {
    let (ladder, rooms) = (
        ledger.optimizations()?,
        summary
            .headroom
            .iter()
            .flat_map(|headroom| &headroom.workloads),
    );
    let workloads = last
        .comparison()
        .into_iter()
        .flat_map(|race| &race.workloads)
        .zip(rooms)
        .map(|(raced, room)| {
            let rival = room.best_rival.as_ref().map(|rival| {
                format!(
                    "{}, {:.2}x over the baseline",
                    cell(&rival.name),
                    room.baseline / rival.seconds
                )
            });
            let [before, now] = [raced.best_seconds, raced.candidate_seconds].map(text::duration);
            vec![
                cell(&raced.race.name),
                before,
                now,
                raced.ratio.to_string(),
                rival.unwrap_or_default(),
            ]
        });
    // A dispatcher's kernels need not be on the ladder.
    let has_dispatcher = ladder
        .iter()
        .any(|rung| rung.proposer == hone_ledger::Attempt::DISPATCHER);
    let written = ledger
        .attempts()?
        .into_iter()
        .filter(|it| (it.promoted || has_dispatcher) && !it.is_by_the_harness());
    let mut authors = Vec::from_iter(written.map(|it| it.proposer));
    authors.sort();
    authors.dedup();
    let authorship = match authors
        .iter()
        .any(|author| !["manual", "command"].contains(&author.as_str()))
    {
        true => format!(
            "**A model wrote this kernel** ({}).",
            cell(&authors.join(", "))
        ),
        false if authors.is_empty() => {
            "It is the task's own kernel, with its knobs chosen by a tuner.".into()
        }
        false => "**It was handed in by an outside agent, which may be a model.**".into(),
    };
    let environment = summary
        .environment
        .as_ref()
        .map(|it| [Some(&it.device.name), it.device.driver.as_ref()]);
    Ok(json!({
        "ratio": last.ratio().map(|ratio| ratio.to_string()),
        "device": text::join(environment.into_iter().flatten().flatten(), ", driver "),
        "authorship": authorship,
        "gradients": task.gradients,
        "workloads": Value::from_iter(workloads),
        "ladder": Value::from_iter(ladder.iter().map(|rung| vec![cell(&rung.hypothesis), rung.ratio.to_string(), cell(&rung.proposer)])),
        "precision": task.precision(),
        "checks": text::count(last.evidence.checks.len(), "set"),
        "numerics": last.evidence.numerics.map(|numerics| numerics.to_string()),
        "remarks": Value::from_iter(summary.notes.iter().map(|note| cell(note))),
    }))
}

fn notice(lineage: &[Debt]) -> String {
    let line = |debt: &Debt| {
        let origin = text::join([&debt.path, &debt.repository].into_iter().flatten(), " in ");
        let from = debt.key.clone().unwrap_or(if origin.is_empty() {
            "the task's baseline".into()
        } else {
            origin
        });
        let commit = debt
            .source_commit
            .as_ref()
            .map(|commit| format!(" at {commit}"))
            .unwrap_or_default();
        let licence = debt.licence.as_deref().unwrap_or("not known to hone");
        match debt.copied {
            true => format!(
                "- Code from {from}{commit}, whose licence is {licence}. {}",
                debt.notice.as_deref().unwrap_or_default()
            ),
            false => format!("- An idea, and no code, from {from}{commit}."),
        }
    };
    let lines = text::join(
        lineage
            .iter()
            .filter(|debt| debt.in_best)
            .map(|debt| text::gist(&line(debt), 2000)),
        "\n",
    );
    if lines.is_empty() {
        "It was written from nothing, and cites no source.".into()
    } else {
        lines
    }
}

/// `change.patch`, and what its description says of it.
fn patch(task: &Task, winner: &Winner, from_scratch: bool) -> Result<(String, Value)> {
    let changed = match from_scratch {
        true => Err(Error::input(
            "the run was from scratch, and a diff would quote the baseline",
        )),
        false => {
            patch::of(task, winner).and_then(|change| Ok((as_saved(task, &change.files)?, change)))
        }
    };
    let ([before, after], description) = match changed {
        Ok((versions, change)) => (
            versions,
            json!({ "reach": change.reach, "caveats": change.caveats }),
        ),
        Err(why) => {
            let added = winner
                .kernel
                .files
                .iter()
                .map(|(path, text)| (format!("optimized/{path}"), text.clone()));
            let caveat = format!(
                "The patch only adds files, and makes nothing faster by itself, since {why}."
            );
            (
                [Files::new(), added.collect()],
                json!({ "reach": null, "caveats": [caveat] }),
            )
        }
    };
    let root = task
        .origin
        .as_ref()
        .and_then(|origin| origin.path.as_ref()?.strip_suffix(&task.baseline.main));
    let rooted = |files: Files| {
        files
            .into_iter()
            .map(|(path, text)| (format!("{}{path}", root.unwrap_or_default()), text))
            .collect()
    };
    let diff = hone_ledger::diff::of(&rooted(before), &rooted(after))?;
    // With these lines, `git apply` starts paths from the repository's root, and without them from
    // where it is run.
    let is_gits_own = |line: &&str| {
        ["diff --git ", "index ", "new file mode "]
            .iter()
            .any(|it| line.starts_with(it))
    };
    let lines = diff
        .split_inclusive('\n')
        .filter(|line| root.is_some() || !is_gits_own(line));
    Ok((lines.collect(), description))
}

/// The files that differ, before and after, with the line endings and byte-order marks that they
/// have on disk.
fn as_saved(task: &Task, files: &Files) -> Result<[Files; 2]> {
    let original = patch::users_files(task)?;
    let mut before = Files::new();
    let mut after = Files::new();
    for (path, source) in files
        .iter()
        .filter(|(path, source)| original.get(*path) != Some(source))
    {
        let bytes = task.saved_bytes(path);
        let saved = patch::editable(path, bytes.as_deref().unwrap_or_default())?;
        after.insert(path.clone(), hone_ledger::diff::as_saved(saved, source)?);
        if bytes.is_some() {
            before.insert(path.clone(), saved.to_owned());
        }
    }
    Ok([before, after])
}

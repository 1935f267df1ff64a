//! The command line. Each command is a file in `commands/`; none holds logic that another front end
//! would need.

mod agents;
mod commands;
mod config;
mod exit_status;
mod internal;
mod options;
mod output;
mod placement;
mod progress;
mod trust;
mod value_parsers;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use hone_agent::Halt;
use hone_core::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::commands::{
    Status, bench, build, bundle, check, clean, compare, completions, doctor, export, init,
    knowledge, ledger, mcp, plan, profile, prompts, report, resume, run, skills, solution, steps,
    task,
};
use crate::exit_status::ExitStatus;
use crate::options::Globals;

/// Makes a kernel faster, with evidence that it is right and that it is faster.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Example:\n  hone run matmul"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    globals: Globals,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Resume(Box<resume::Args>),
    Plan(plan::Args),
    Next(steps::Next),
    Submit(steps::Submit),
    Finish(steps::Finish),
    Check(check::Args),
    Compare(compare::Args),
    Profile(profile::Args),
    Scan(commands::scan::Args),
    Init(init::Args),
    Task(task::Args),
    Build(build::Args),
    Knowledge(knowledge::Args),
    Ledger(ledger::Args),
    Report(report::Args),
    Export(export::Args),
    Solution(solution::Args),
    Mcp(mcp::Args),
    Skills(skills::Args),
    Prompts(prompts::Args),
    Bundle(bundle::Args),
    Clean(clean::Args),
    Doctor(doctor::Args),
    Trust(commands::trust::Args),
    Bench(bench::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    let is_internal = args
        .get(1)
        .is_some_and(|first| first == hone_sandbox::INTERNAL);
    let result = if is_internal {
        internal::serve(&args[2..]).map(|()| Status::Done)
    } else {
        parse_and_execute(&args)
    };
    // The arguments may not have parsed, so the flag is looked for by hand.
    let mut own_args = args.iter().take_while(|arg| *arg != "--");
    let json = !is_internal && own_args.any(|arg| arg == "--json");
    match &result {
        Err(error) => output::error(error, json),
        // The command has printed its result already, so this error is never JSON.
        Ok(Status::Failed(error)) => output::error(error, false),
        Ok(Status::Deferred(deferral)) => output::deferral(deferral, json),
        Ok(_) => {}
    }
    let status = result
        .as_ref()
        .map_or_else(ExitStatus::from, ExitStatus::from);
    status.into()
}

fn parse_and_execute(args: &[OsString]) -> Result<Status> {
    let config = config::applied(Cli::command(), args)?;
    let matches = config
        .command
        .try_get_matches_from(args)
        .unwrap_or_else(|error| output::exit_with_usage(&error));
    let mut cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    cli.globals.note_sources(&matches, config.files);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let status = runtime.block_on(execute(&cli));
    // A read of standard input cannot be cancelled, so the runtime must not wait for it.
    runtime.shutdown_background();
    status
}

async fn execute(Cli { command, globals }: &Cli) -> Result<Status> {
    let (ask_to_stop, interrupt) = watch::channel(false);
    let work = async {
        match command {
            Command::Run(args) => deferrable(run::execute(args, globals, interrupt).await),
            Command::Resume(args) => deferrable(resume::execute(args, globals, interrupt).await),
            Command::Plan(args) => plan::execute(args, globals),
            Command::Next(args) => deferrable(steps::next(args, globals).await),
            Command::Submit(args) => deferrable(steps::submit(args, globals).await),
            Command::Finish(args) => deferrable(steps::finish(args, globals).await),
            Command::Mcp(args) => mcp::execute(args, globals).await,
            Command::Skills(args) => skills::execute(args, globals),
            Command::Prompts(args) => prompts::execute(args, globals),
            Command::Check(args) => deferrable(check::execute(args, globals).await),
            Command::Compare(args) => deferrable(compare::execute(args, globals).await),
            Command::Profile(args) => deferrable(profile::execute(args, globals).await),
            Command::Scan(args) => commands::scan::execute(args, globals).await,
            Command::Init(args) => init::execute(args, globals).await,
            Command::Task(args) => task::execute(args, globals),
            Command::Build(args) => build::execute(args, globals),
            Command::Knowledge(args) => knowledge::execute(args, globals).await,
            Command::Ledger(args) => ledger::execute(args, globals),
            Command::Report(args) => report::execute(args, globals),
            Command::Completions(args) => completions::execute(args, Cli::command()),
            Command::Export(args) => export::execute(args, globals),
            Command::Solution(args) => solution::execute(args, globals),
            Command::Bundle(args) => bundle::execute(args, globals).await,
            Command::Clean(args) => clean::execute(args, globals),
            Command::Doctor(args) => doctor::execute(args, globals).await,
            Command::Trust(args) => commands::trust::execute(args, globals),
            Command::Bench(args) => deferrable(bench::execute(args, globals).await),
        }
    };
    // A run finishes its current job at the first signal. Otherwise the work is dropped, which
    // kills its processes and removes its scratch folder.
    let signals = async {
        let mut interrupts = signal(SignalKind::interrupt())?;
        let mut terminations = signal(SignalKind::terminate())?;
        let stops_gracefully = matches!(command, Command::Run(_) | Command::Resume(_));
        loop {
            tokio::select! { _ = interrupts.recv() => {}, _ = terminations.recv() => {} }
            if !stops_gracefully || ask_to_stop.send_replace(true) {
                return Ok(Status::Abandoned);
            }
            output::eprint("stopping once the result is measured; interrupt again to quit at once");
        }
    };
    let mut signals = std::pin::pin!(signals);
    // The work goes first, so a command that never waits keeps the system's own handling of
    // signals.
    let status =
        tokio::select! { biased; status = work => status, status = &mut signals => return status };
    // A signal may have come since the work last waited. Yielding lets the runtime see it.
    let is_signalled =
        tokio::select! { biased; _ = signals => true, () = tokio::task::yield_now() => false };
    if !is_signalled && !*ask_to_stop.borrow() {
        return status;
    }
    match status {
        Ok(Status::Failed(error)) => output::error(&error, false),
        Ok(Status::Deferred(deferral)) => output::deferral(&deferral, globals.json),
        Ok(_) => {}
        Err(error) => output::error(&error, globals.json),
    }
    Ok(Status::Abandoned)
}

/// Turns a job that waits for a bundle into a status, since waiting is no error.
fn deferrable(result: Result<Status, Halt>) -> Result<Status> {
    result.or_else(|halt| match halt {
        Halt::Deferred(deferral) => Ok(Status::Deferred(deferral)),
        Halt::Fault(error) => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_has_examples_that_parse() {
        let mut commands = vec![super::Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let examples = Vec::from_iter(
                help.lines()
                    .map(str::trim)
                    .filter(|line| line.starts_with("hone ")),
            );
            assert!(
                !examples.is_empty(),
                "{} has no example",
                command.get_name()
            );
            for example in examples {
                let quoted = example
                    .split(['#', '>'])
                    .next()
                    .unwrap()
                    .split('\'')
                    .enumerate();
                let words = quoted.flat_map(|(place, part)| {
                    if place % 2 == 1 {
                        vec![part]
                    } else {
                        part.split_whitespace().collect()
                    }
                });
                // The folders that examples name are not here.
                let fault = super::Cli::command()
                    .try_get_matches_from(words)
                    .err()
                    .map(|error| error.kind());
                assert!(
                    fault.is_none_or(|kind| kind == clap::error::ErrorKind::ValueValidation),
                    "{example}: {fault:?}"
                );
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}

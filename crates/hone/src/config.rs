//! `hone.toml`: each key is a flag of `hone run`, or a global one, and gives that flag's default.
//!
//! The files in the home and the current folder override the user's own. Anyone may have written
//! those two, so some of their settings need approval.

mod file;
mod guarded;
mod layers;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory};
use hone_core::{Result, text};

use self::file::{File, Setting};
use crate::{output, trust};

pub const FILE: &str = "hone.toml";

pub struct Loaded {
    /// The command line, with the files' settings as its defaults.
    pub command: Command,
    /// Each overrides those before it.
    pub files: Vec<PathBuf>,
}

/// Gives `command` the files' settings as its defaults. Unapproved settings stop `hone run`, which
/// would be a different run without them. Other commands go on, with a warning.
pub fn applied(command: Command, args: &[OsString]) -> Result<Loaded> {
    // A switch takes `=false` only once a file has turned it on.
    let is_undoing = |arg: &&OsString| {
        arg.to_str().is_some_and(|arg| {
            arg.starts_with("--") && arg.ends_with("=false") && arg.matches('=').count() == 1
        })
    };
    let parseable = args.iter().filter(|arg| !is_undoing(arg));
    let Ok(given) = command.clone().try_get_matches_from(parseable) else {
        return Ok(Loaded {
            command,
            files: Vec::new(),
        });
    };
    let mut files = Vec::new();
    let mut accepted = Vec::new();
    // The settings as they would be if everything were approved.
    let mut asked = Vec::new();
    for (path, is_users) in find(&given) {
        let mut file = File::read(&path, &command)?;
        if !is_users {
            let withheld = guarded::withhold(&mut file, &accepted);
            warn_of(&file.path, &withheld, &given, &command);
        }
        layers::overlay(&mut asked, file.settings.clone());
        file.settings
            .retain(|setting| setting.withheld_in.is_none());
        layers::overlay(&mut accepted, file.settings);
        files.push(file.path);
    }
    let trial = given
        .subcommand_matches("doctor")
        .filter(|doctor| doctor.get_flag("try_model"));
    if let Some(run) = given.subcommand_matches("run").or(trial) {
        let typed = typed(run, &command);
        layers::drop_overruled(&mut accepted, &typed);
        layers::drop_overruled(&mut asked, &typed);
        asked.retain(|setting| typed.iter().all(|flag| flag.flag != setting.flag));
        if let Some(path) = asked
            .iter()
            .find_map(|setting| setting.withheld_in.as_deref())
        {
            let name = output::shell_path(path);
            return Err(trust::refusal(&name, &name, &approvable(path)?));
        }
    }
    Ok(Loaded {
        command: layers::joined(accepted)
            .into_iter()
            .fold(command, with_default),
        files,
    })
}

/// What `hone trust` approves of a file.
pub fn approvable(path: &Path) -> Result<Vec<trust::Line>> {
    Ok(guarded::lines(&File::read(path, &crate::Cli::command())?))
}

/// Says what is left out of the file at `path`, if that bears on this command.
fn warn_of(path: &Path, withheld: &[String], given: &ArgMatches, command: &Command) {
    let is_global = |flag: &&String| {
        command
            .get_arguments()
            .any(|arg| arg.get_long() == Some(flag.as_str()))
    };
    let flags = match given.subcommand_name() {
        Some("trust" | "completions") => Vec::new(),
        Some("run" | "doctor") => Vec::from_iter(withheld),
        _ => Vec::from_iter(withheld.iter().filter(is_global)),
    };
    if !flags.is_empty() {
        let name = output::shell_path(path);
        let flags = text::join(flags.iter().map(|flag| format!("`{flag}`")), ", ");
        output::warn(&format!(
            "not approved in {name}, and so not in effect: {flags}; `hone trust {name}` approves \
             them"
        ));
    }
}

/// The files that exist, lowest priority first, and whether each is trusted. The user's own file
/// is, and so is one named with `--config`.
fn find(given: &ArgMatches) -> Vec<(PathBuf, bool)> {
    let users = hone_fs::folders::config().map(|folder| folder.join(FILE));
    let mut found = Vec::from_iter(users.filter(|path| path.is_file()).map(|path| (path, true)));
    if let Some(named) = given.get_one::<PathBuf>("config") {
        found.retain(|(path, _)| trust::located(path) != trust::located(named));
        found.push((named.clone(), true));
        return found;
    }
    let here = PathBuf::new();
    for folder in given.get_one::<PathBuf>("home").into_iter().chain([&here]) {
        let path = folder.join(FILE);
        let is_listed = found
            .iter()
            .any(|(other, _)| trust::located(other) == trust::located(&path));
        if path.is_file() && !is_listed {
            found.push((path, false));
        }
    }
    found
}

/// What the command line and the environment say.
fn typed(run: &ArgMatches, command: &Command) -> Vec<Setting> {
    let setting = |arg: &Arg| {
        let id = arg.get_id().as_str();
        // `hone doctor` has only some of the flags.
        run.try_contains_id(id).ok()?;
        run.value_source(id)
            .filter(|source| *source != ValueSource::DefaultValue)?;
        let values = run
            .get_raw(id)?
            .map(|value| value.to_string_lossy().into_owned())
            .collect();
        Some(Setting::new(arg.get_long()?, values))
    };
    file::flags(command).filter_map(setting).collect()
}

fn with_default(command: Command, Setting { flag, values, .. }: Setting) -> Command {
    let set = |arg: Arg| match (arg.get_long() == Some(&flag), arg.get_action()) {
        (false, _) => arg,
        // `--flag=false` can then undo it.
        (true, ArgAction::SetTrue) => arg
            .action(ArgAction::Set)
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_values(&values),
        (true, _) => arg.default_values(&values),
    };
    command
        .mut_args(set)
        .mut_subcommand("run", |run| run.mut_args(set))
        .mut_subcommand("doctor", |doctor| doctor.mut_args(set))
}

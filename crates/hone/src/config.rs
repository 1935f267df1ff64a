//! `hone.toml`: each key is a flag of `hone run`, or a global one, and gives that flag's default.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command};
use hone_core::{Result, files, text};
use hone_judge::read::{Document, Node};

const FILE: &str = "hone.toml";
const MOST_BYTES: u64 = 1 << 20;
/// What the file says of one agent, or one model, does not hold for another that a flag names.
const DEPENDENTS: [(&str, &[&str]); 5] = [
    ("agent", &["model", "base-url", "price", "effort", "api", "key-variable", "command"]),
    ("model", &["price"]),
    ("base-url", &["key-variable"]),
    ("reviewer", &["reviewer-price"]),
    ("reader", &["reader-price"]),
];

struct Setting {
    flag: String,
    values: Vec<String>,
}

/// The command line, with the file's settings as its defaults.
pub fn applied(command: Command, args: &[OsString]) -> Result<Command> {
    // A switch takes `=false` only once the file has turned it on.
    let is_undoing = |arg: &&OsString| {
        arg.to_str()
            .is_some_and(|arg| arg.starts_with("--") && arg.ends_with("=false") && arg.matches('=').count() == 1)
    };
    let Ok(given) = command.clone().try_get_matches_from(args.iter().filter(|arg| !is_undoing(arg))) else {
        return Ok(command);
    };
    let Some(path) = find(&given) else { return Ok(command) };
    let content = files::read_text(&path, MOST_BYTES).map_err(|error| error.hint("check `--config`"))?;
    let document = Document::parse(path.display().to_string(), &content)?;
    let mut settings = Vec::new();
    for entry in document.root().entries()? {
        for node in if entry.is_table() { entry.entries()? } else { vec![entry] } {
            // `time` under `[slurm]` is not the budget's.
            let prefix = if entry.key.eq_ignore_ascii_case("slurm") && entry.is_table() { "slurm-" } else { "" };
            settings.push(setting(node, prefix, &command, path.parent().unwrap_or(Path::new("")))?);
        }
    }
    for (flag, dependents) in DEPENDENTS {
        if given.subcommand_matches("run").is_some_and(|run| is_overruled(flag, run, &settings)) {
            settings.retain(|setting| !dependents.contains(&setting.flag.as_str()));
        }
    }
    Ok(settings.into_iter().fold(command, with_default))
}

fn is_overruled(flag: &str, run: &ArgMatches, settings: &[Setting]) -> bool {
    let Some(typed) = run.get_raw(&flag.replace('-', "_")).and_then(|mut values| values.next()) else { return false };
    match settings.iter().find(|setting| setting.flag == flag) {
        Some(setting) => !setting.values.iter().any(|value| typed.eq_ignore_ascii_case(value)),
        // A file that names a model and no agent holds for any agent that has a model.
        None => flag == "agent" && ["tuner", "manual"].iter().any(|name| typed.eq_ignore_ascii_case(name)),
    }
}

/// The one that is named, or the first of the current folder's, the home's and the user's.
fn find(given: &ArgMatches) -> Option<PathBuf> {
    if let Some(named) = given.get_one::<PathBuf>("config") {
        return Some(named.clone());
    }
    let users =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".config")));
    let folders =
        [Some(PathBuf::new()), given.get_one::<PathBuf>("home").cloned(), users.map(|folder| folder.join("hone"))];
    folders.into_iter().flatten().map(|folder| folder.join(FILE)).find(|path| path.is_file())
}

fn flags(command: &Command) -> impl Iterator<Item = &Arg> {
    let all =
        command.get_arguments().chain(command.find_subcommand("run").into_iter().flat_map(Command::get_arguments));
    // These say what one command is for, and would be a trap as a habit.
    all.filter(|arg| arg.get_long().is_some_and(|flag| !["config", "json", "in-place", "plan-only"].contains(&flag)))
}

fn setting(node: Node, prefix: &str, command: &Command, folder: &Path) -> Result<Setting> {
    let key = node.key.replace('_', "-");
    let prefixed = Some(format!("{prefix}{key}")).filter(|flag| flags(command).any(|arg| arg.get_long() == Some(flag)));
    let flag = prefixed.unwrap_or(key);
    let Some(arg) = flags(command).find(|arg| arg.get_long() == Some(&flag)) else {
        let unknown = text::unknown("setting", node.key, flags(command).filter_map(Arg::get_long));
        let is_key = flag.ends_with("key") || flag.ends_with("token");
        return Err(node.place(if is_key {
            unknown.hint("keys come from the environment; `key-variable` names where")
        } else {
            unknown
        }));
    };
    if matches!(arg.get_action(), ArgAction::SetTrue) {
        return Ok(Setting { flag, values: vec![node.boolean()?.to_string()] });
    }
    let mut values = node.items().into_iter().map(Node::spelling).collect::<Result<Vec<_>>>()?;
    if !matches!(arg.get_action(), ArgAction::Append) {
        values = vec![values.join(",")];
    }
    for value in &mut values {
        if arg.get_value_parser().type_id() == TypeId::of::<PathBuf>() && (flag != "python" || value.contains('/')) {
            let from_home = value.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
            *value = from_home.unwrap_or_else(|| folder.join(&*value)).display().to_string();
        }
        let alone = Arg::new("value")
            .long(flag.clone())
            .value_parser(arg.get_value_parser().clone())
            .ignore_case(arg.is_ignore_case_set());
        if let Err(error) =
            Command::new("hone").arg(alone).try_get_matches_from(["hone".into(), format!("--{flag}={value}")])
        {
            let said = error.to_string();
            return Err(node.mistake(
                text::first_line(&said).trim_start_matches("error: "),
                "`hone run --help` describes each setting",
            ));
        }
    }
    Ok(Setting { flag, values })
}

fn with_default(command: Command, Setting { flag, values }: Setting) -> Command {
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
    command.mut_args(set).mut_subcommand("run", |run| run.mut_args(set))
}

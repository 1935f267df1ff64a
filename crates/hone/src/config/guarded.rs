//! Which settings of an untrusted file need the user's approval.

use std::path::{Component, Path};

use hone_agent::Settings;
use hone_llm::{Api, Price};

use super::file::{File, Setting};
use super::layers;
use crate::trust::{self, Line};

/// These run no program, direct no key, read no file and lift no cap. A flag that is not listed
/// here needs approval.
const SAFE_FLAGS: &str = "api api-version attempts backward build-timeout defer-last-races \
                          describe effort from-scratch go-on gpus guidance language max-tokens \
                          no-counters no-rivals no-start no-stream no-sweep no-tools parallel \
                          patience plateau-gain plateau-rounds precision research-sources retries \
                          rivals round-misses round-time rounds rule slurm-account \
                          slurm-allocations slurm-cpus slurm-gres slurm-idle slurm-partition \
                          slurm-time target time timeout tries";
/// These can be lowered without approval.
const CAPS: [&str; 2] = ["max-usd", "max-total-tokens"];

fn is_cap(flag: &str) -> bool {
    CAPS.contains(&flag)
}

fn is_guarded(setting: &Setting, file: &Path) -> bool {
    let is_among = |names: &[&str], value: &str| {
        names
            .iter()
            .any(|name| value.trim().eq_ignore_ascii_case(name))
    };
    let vendors = Vec::from_iter(Api::vendors().iter().map(|vendor| vendor.name));
    let is_safe = |value: &String| match setting.flag.as_str() {
        "agent" => is_among(&["tuner", "manual"], value) || is_among(&vendors, value),
        "on" => is_among(&["local", "bundle"], value),
        // A model of unknown price would escape the default cap.
        "model" | "reviewer" | "reader" => Price::known(value).is_some(),
        // Kernels and models get to read these. A `:` would split a value in two.
        "home" | "include" | "notes" | "pack" | "prompts" | "start" => {
            !value.contains(':') && is_beside(value, file)
        }
        flag => is_cap(flag) || SAFE_FLAGS.split_whitespace().any(|safe| safe == flag),
    };
    !setting.values.iter().all(is_safe)
}

/// Whether `path` is within the file's own folder, once links are followed.
fn is_beside(path: &str, file: &Path) -> bool {
    let path = trust::resolved(Path::new(path));
    file.parent().is_some_and(|folder| path.starts_with(folder))
        && path.components().all(|part| part != Component::ParentDir)
}

fn lines_of(setting: &Setting) -> impl Iterator<Item = Line> {
    setting
        .values
        .iter()
        .map(|value| Line::new(&setting.flag, value))
}

/// All that an approval of the file covers.
pub fn lines(file: &File) -> Vec<Line> {
    let covered = file
        .settings
        .iter()
        .filter(|setting| is_cap(&setting.flag) || is_guarded(setting, &file.path));
    covered.flat_map(lines_of).collect()
}

/// Marks the settings that are not approved, and holds the caps down to those of `lower`. Returns
/// the flags of both.
pub fn withhold(file: &mut File, lower: &[Setting]) -> Vec<String> {
    let approved = trust::approved(&file.path);
    let asked = lines(file);
    // All or none, since one line's meaning depends on the others. For example, a key's variable is
    // approved only for the server that is named beside it.
    let covers = |some: &[Line], others: &[Line]| {
        others
            .iter()
            .all(|line| is_cap(&line.flag) || some.contains(line))
    };
    let is_approved = covers(&approved, &asked) && covers(&asked, &approved);
    let mut withheld = Vec::new();
    for setting in &mut file.settings {
        if !is_approved && is_guarded(setting, &file.path) {
            setting.withheld_in = Some(file.path.clone());
            withheld.push(setting.flag.clone());
        } else if let Some(cap) = cap_passed(setting, lower)
            && !lines_of(setting).all(|line| approved.contains(&line))
        {
            setting.values = vec![cap];
            withheld.push(setting.flag.clone());
        }
    }
    withheld
}

/// The user's own cap, or the default one, if `setting` would raise it.
fn cap_passed(setting: &Setting, lower: &[Setting]) -> Option<String> {
    if !is_cap(&setting.flag) {
        return None;
    }
    let default = (setting.flag == "max-usd").then(|| Settings::DEFAULT_USD.to_string());
    let cap = layers::value(lower, &setting.flag)
        .map(str::to_owned)
        .or(default)?;
    let amount = |text: &str| {
        text.trim()
            .trim_start_matches('$')
            .parse()
            .unwrap_or(f64::INFINITY)
    };
    setting
        .values
        .iter()
        .any(|value| amount(value) > amount(&cap))
        .then_some(cap)
}

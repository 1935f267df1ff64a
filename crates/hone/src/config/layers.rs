//! Overriding one file's settings with another's.

use hone_llm::{Api, Vendor};

use super::file::Setting;

/// What a layer says of one agent, model or server does not hold for another that a higher layer
/// names.
const DEPENDENTS: [(&str, &[&str]); 4] = [
    (
        "agent",
        &[
            "model",
            "base-url",
            "price",
            "effort",
            "api",
            "key-variable",
            "command",
        ],
    ),
    ("model", &["price"]),
    ("reviewer", &["reviewer-price"]),
    ("reader", &["reader-price"]),
];
/// Each flag that names a key, with those that name its server and its model.
const KEYS: [[&str; 3]; 3] = [
    ["key-variable", "base-url", "model"],
    ["reviewer-key-variable", "reviewer-base-url", "reviewer"],
    ["reader-key-variable", "reader-base-url", "reader"],
];
/// Each file adds to these. Of any other setting, the highest file's counts.
const LISTS: [&str; 5] = ["include", "notes", "rule", "guidance", "slurm-option"];

pub fn overlay(lower: &mut Vec<Setting>, upper: Vec<Setting>) {
    drop_overruled(lower, &upper);
    lower.retain(|setting| {
        LISTS.contains(&setting.flag.as_str()) || upper.iter().all(|it| it.flag != setting.flag)
    });
    lower.extend(upper);
}

pub fn drop_overruled(lower: &mut Vec<Setting>, upper: &[Setting]) {
    let mut dropped = Vec::new();
    for (flag, dependents) in DEPENDENTS {
        let is_overruled = match (value(lower, flag), value(upper, flag)) {
            (_, None) => false,
            (Some(before), Some(now)) => !before.eq_ignore_ascii_case(now),
            // A file that names a model and no agent holds for any agent that has a model.
            (None, Some(now)) => {
                flag == "agent"
                    && ["tuner", "manual"]
                        .iter()
                        .any(|name| now.eq_ignore_ascii_case(name))
            }
        };
        if is_overruled {
            dropped.extend_from_slice(dependents);
        }
    }
    // A key is for the server that is named beside it, or else for its model's vendor.
    for [key, server, model] in KEYS {
        let has_moved = match (value(lower, server), value(upper, server)) {
            (before, Some(now)) => before != Some(now),
            (Some(_), None) => false,
            (None, None) => vendor(lower, model)
                .zip(vendor(upper, model))
                .is_some_and(|(a, b)| a != b),
        };
        if has_moved {
            dropped.push(key);
        }
    }
    lower.retain(|setting| !dropped.contains(&setting.flag.as_str()));
}

/// None if the settings name no vendor.
fn vendor(settings: &[Setting], model_flag: &str) -> Option<&'static Vendor> {
    let agent = value(settings, "agent").filter(|_| model_flag == "model");
    let name = agent.or(value(settings, model_flag))?.to_lowercase();
    let named = Api::vendors()
        .into_iter()
        .find(|vendor| vendor.name == name);
    Some(named.unwrap_or_else(|| Api::vendor_of_model(&name)))
}

pub fn value<'s>(settings: &'s [Setting], flag: &str) -> Option<&'s str> {
    settings
        .iter()
        .find(|setting| setting.flag == flag)?
        .values
        .first()
        .map(String::as_str)
}

/// One setting for each flag.
pub fn joined(settings: Vec<Setting>) -> Vec<Setting> {
    let mut joined: Vec<Setting> = Vec::new();
    for setting in settings {
        match joined.iter_mut().find(|lower| lower.flag == setting.flag) {
            // The first folder that has a header wins, and the last rule.
            Some(lower) if lower.flag == "include" => {
                lower.values = [&setting.values[..], &lower.values].concat()
            }
            Some(lower) => lower.values.extend(setting.values),
            None => joined.push(setting),
        }
    }
    joined
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layered(layers: &[&str]) -> String {
        let setting = |pair: &str| {
            pair.split_once('=')
                .map(|(flag, value)| Setting::new(flag, vec![value.into()]))
        };
        let mut settings = Vec::new();
        for layer in layers {
            overlay(
                &mut settings,
                layer.split(' ').filter_map(setting).collect(),
            );
        }
        hone_core::text::join(
            joined(settings)
                .iter()
                .map(|it| format!("{}={}", it.flag, it.values.join("+"))),
            " ",
        )
    }

    #[test]
    fn a_higher_layer_changes_only_what_it_names_and_what_hangs_on_that() {
        assert_eq!(
            layered(&["max-usd=1 rounds=9 rule=a", "rounds=2 rule=b"]),
            "max-usd=1 rule=a+b rounds=2"
        );
        assert_eq!(
            layered(&["model=a price=1 key-variable=K", "model=b"]),
            "key-variable=K model=b"
        );
        assert_eq!(
            layered(&["model=a key-variable=K", "model=claude-b"]),
            "model=claude-b"
        );
        assert_eq!(layered(&["key-variable=K", "base-url=b"]), "base-url=b");
        assert_eq!(
            layered(&[
                "reader-base-url=a reader-key-variable=K",
                "reader-base-url=b"
            ]),
            "reader-base-url=b"
        );
    }
}

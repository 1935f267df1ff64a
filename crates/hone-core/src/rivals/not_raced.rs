//! The rivals that a result says nothing about.

use serde::Serialize;

use super::chosen::Chosen;
use crate::text;
use crate::verdict::{Rejection, Verdict};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NotRaced {
    pub name: String,
    pub reason: String,
}

impl NotRaced {
    /// Those of the task's rivals, `names`, that have no race among `verdicts`. `chosen` says
    /// which of them the run was asked to race.
    pub fn among<'a>(
        names: impl IntoIterator<Item = &'a str>,
        verdicts: &[(String, Verdict)],
        chosen: Chosen,
    ) -> Vec<Self> {
        let mut not_raced = Vec::new();
        for name in names {
            let reason = match verdicts.iter().find(|(judged, _)| judged == name) {
                Some((_, verdict)) if verdict.comparison().is_some() => continue,
                Some((_, verdict)) => why_untimed(verdict),
                None if chosen.includes(name) => {
                    "the run has not raced it on this device yet".into()
                }
                None if chosen == Chosen::None => "the run was started without rivals".into(),
                None => "the run was started with other rivals".into(),
            };
            not_raced.push(Self {
                name: name.into(),
                reason,
            });
        }
        not_raced
    }
}

fn why_untimed(verdict: &Verdict) -> String {
    match verdict.rejection() {
        Some(rejection) => why_out(rejection),
        None => "it has the same machine code as the baseline".into(),
    }
}

/// Why a rival was rejected, in one line. One that this machine lacks is not said to have crashed.
pub fn why_out(rejection: &Rejection) -> String {
    let reason = text::first_line(&rejection.reason);
    if let Some((_, module)) = reason.split_once("ModuleNotFoundError: No module named ") {
        let module = module.split('\'').nth(1).unwrap_or(module);
        return format!("{module} is not installed");
    }
    match reason.split_once("NotImplementedError: ") {
        Some((_, lack)) => lack.into(),
        None => format!("{}: {reason}", rejection.failure),
    }
}

impl std::fmt::Display for NotRaced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.reason)
    }
}

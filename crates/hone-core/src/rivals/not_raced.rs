//! The rivals that a result says nothing about.

use serde::Serialize;

use crate::text;
use crate::verdict::Verdict;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NotRaced {
    pub name: String,
    pub reason: String,
}

impl NotRaced {
    /// Those of the task's rivals, `names`, that have no race among `verdicts`. `are_wanted` is
    /// false in a run with `--no-rivals`.
    pub fn among<'a>(
        names: impl IntoIterator<Item = &'a str>,
        verdicts: &[(String, Verdict)],
        are_wanted: bool,
    ) -> Vec<Self> {
        let mut not_raced = Vec::new();
        for name in names {
            let reason = match verdicts.iter().find(|(judged, _)| judged == name) {
                Some((_, verdict)) if verdict.comparison().is_some() => continue,
                Some((_, verdict)) => why_untimed(verdict),
                None if are_wanted => "the run has not raced it on this device yet".into(),
                None => "the run was started without rivals".into(),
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
        Some(rejection) => {
            let reason = text::first_line(&rejection.reason);
            format!("{}: {reason}", rejection.failure)
        }
        None => "it has the same machine code as the baseline".into(),
    }
}

impl std::fmt::Display for NotRaced {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.reason)
    }
}

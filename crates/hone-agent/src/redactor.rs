//! Keeping the baseline's text from the proposers of a run from scratch.
//!
//! Nothing of it is put in a brief, a profile or a commit to begin with. This is for what a
//! compiler or a traceback may quote where a kernel reaches the baseline through an `include`
//! folder or its package.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};

use hone_core::task::Function;
use hone_core::text::names_in;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Error, Result, Task};
use serde_json::Value;

/// A shorter line, such as a brace, tells nothing.
const MIN_LINE: usize = 8;
/// Text that shares this many characters in a row with a line counts as quoting it.
const MIN_QUOTATION: usize = 24;
const HIDDEN: &str = "[of the baseline]";

/// The default hides nothing.
#[derive(Default)]
pub struct Redactor {
    /// Lines, stretches of lines, and names that only the baseline has.
    passages: HashSet<String>,
    names: HashSet<String>,
    /// Whether the built-in knowledge pack has a passage or name too. Each is looked up once.
    public: RefCell<HashMap<String, bool>>,
}

/// The task's reference, if showing it shows nothing of the baseline.
pub fn separate_reference(task: &Task) -> Option<&Function> {
    // In other formats the baseline is made of the reference.
    let is_own = task.is_in_our_format();
    let is_shared = |text: &str| {
        task.baseline
            .files
            .values()
            .any(|file| file.starts_with(text.trim_end()))
    };
    task.reference
        .as_ref()
        .filter(|reference| is_own && !is_shared(reference.code.source()))
}

fn stretches(line: &str) -> impl Iterator<Item = &str> {
    let starts = || line.char_indices().map(|(start, _)| start);
    starts()
        .zip(starts().chain([line.len()]).skip(MIN_QUOTATION))
        .map(|(start, end)| &line[start..end])
}

impl Redactor {
    pub fn over(task: &Task) -> Result<Self> {
        let reference = separate_reference(task).map(|reference| reference.code.source());
        if reference.is_none() && task.description.trim().is_empty() {
            return Err(Error::input(
                "from scratch, nothing would say what the kernel must compute",
            )
            .hint(
                "give the task a `reference` in a file of its own, or a `description`, or add \
                 `--describe TEXT`",
            ));
        }
        let entry = task
            .baseline
            .header()?
            .entry
            .filter(|_| task.baseline.is_python())
            .unwrap_or_default();
        let params = hone_core::text::join(&task.params, " ");
        let public = [
            reference.unwrap_or_default(),
            &task.description,
            &params,
            &entry,
        ]
        .join("\n");
        let lines = || {
            task.baseline
                .files
                .values()
                .flat_map(|file| file.lines())
                .map(str::trim)
        };
        let short =
            lines().filter(|line| (MIN_LINE..MIN_QUOTATION).contains(&line.chars().count()));
        let is_telling = |word: &&str| {
            word.len() >= 12
                || (word.len() >= 6 && word.contains(|letter: char| !letter.is_lowercase()))
        };
        let secret = |text: &str| (!public.contains(text)).then(|| text.to_owned());
        Ok(Self {
            passages: short
                .chain(lines().flat_map(stretches))
                .filter_map(secret)
                .collect(),
            names: lines()
                .flat_map(names_in)
                .filter(is_telling)
                .filter_map(secret)
                .collect(),
            public: RefCell::default(),
        })
    }

    /// Hides the baseline in a rejection of `own`. Text that `own` holds too is not hidden.
    pub fn rejection(&self, rejection: Rejection, own: &Candidate) -> Rejection {
        if self.passages.is_empty() && self.names.is_empty() {
            return rejection;
        }
        let is_secret = |text: &&str| !own.files.values().any(|file| file.contains(text));
        let cover = |line: &str| {
            let mut quoted = self
                .passages
                .iter()
                .map(String::as_str)
                .filter(|passage| line.contains(passage));
            if quoted.any(|passage| is_secret(&passage)) {
                return HIDDEN.to_owned();
            }
            let names = names_in(line)
                .filter(|word| self.names.contains(*word))
                .filter(is_secret);
            names.fold(line.to_owned(), |line, name| line.replace(name, HIDDEN))
        };
        Rejection {
            reason: hone_core::text::join(rejection.reason.lines().map(cover), "\n"),
            ..rejection
        }
    }

    /// Hides the baseline in a page, or in others' code. Text that the built-in knowledge pack
    /// holds too, such as `__syncthreads`, is not hidden.
    pub fn source(&self, text: &str) -> String {
        if self.passages.is_empty() && self.names.is_empty() {
            return text.into();
        }
        let cover = |line: &'_ str| {
            let quoted = stretches(line)
                .chain([line.trim_start_matches(['+', '-']).trim()])
                .filter(|passage| self.passages.contains(*passage));
            let mut held = names_in(line)
                .filter(|word| self.names.contains(*word))
                .chain(quoted);
            let mut public = self.public.borrow_mut();
            let is_secret = held.any(|text| {
                !*public
                    .entry(text.into())
                    .or_insert_with(|| hone_knowledge::is_public(text))
            });
            if is_secret {
                HIDDEN.to_owned()
            } else {
                line.to_owned()
            }
        };
        hone_core::text::join(text.lines().map(cover), "\n")
    }

    pub fn source_value(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.source(&text).into(),
            Value::Array(items) => items
                .into_iter()
                .map(|item| self.source_value(item))
                .collect(),
            Value::Object(fields) => fields
                .into_iter()
                .map(|(name, field)| (name, self.source_value(field)))
                .collect(),
            other => other,
        }
    }

    /// A fault of the task or the machine may quote anything after its first clause.
    pub fn error(error: Error) -> Error {
        let clause = error
            .message
            .split([':', '\n'])
            .next()
            .unwrap_or_default()
            .to_owned();
        Error {
            message: clause,
            hint: Some("the rest may quote the baseline; `hone check` on the task shows it".into()),
            ..error
        }
    }
}

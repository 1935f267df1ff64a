//! The known fixes of errors, found by an error's text.
//!
//! They are the sections of one page of the pack. A section has a fenced block labelled `error`,
//! with one message on each line, and then the fix. The label `error cuda` or `error cpu` holds a
//! section to that target, since "the launcher returned 1" is a CUDA error only on a GPU.

mod message;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display, Formatter};
use std::sync::LazyLock;

use hone_core::{Target, text};
use serde::Serialize;

use self::message::Message;
use crate::pack::Storage;
use crate::pack::page::{self, Page};

pub(crate) const PAGE: &str = "references/manuals/errors.md";
/// The most fixes that are shown for one failure.
const MAX_SHOWN: usize = 3;
const MAX_ADVICE: usize = 600;
const MAX_FIRST_SENTENCE: usize = 200;
/// These indented lines of nvcc's belong to the error above them.
const CONTINUATIONS: [&str; 2] = ["operand types are:", "argument types are:"];

static BUILT_IN: LazyLock<Vec<Fix>> = LazyLock::new(|| {
    let text = Storage::BuiltIn.read(PAGE).ok().flatten();
    let fixes = read(&text.unwrap_or_default());
    fixes.into_iter().flatten().collect()
});

#[derive(Serialize)]
pub struct Fix {
    /// The key of its section.
    pub key: String,
    pub title: String,
    pub advice: String,
    #[serde(skip)]
    target: Option<Target>,
    #[serde(skip)]
    messages: Vec<Message>,
}

/// The fixes for one failure. As text, each is on a new line, to follow the failure's reason.
#[derive(Serialize)]
pub struct Fixes(Vec<&'static Fix>);

impl Fixes {
    /// In the order of their errors in `reason`.
    pub fn of(reason: &str, target: Target) -> Self {
        let messages = without_quoted_source(reason);
        let for_target = BUILT_IN
            .iter()
            .filter(|fix| fix.target.is_none_or(|own| own == target));
        let mut found =
            Vec::from_iter(for_target.filter_map(|fix| Some((fix.position_in(&messages)?, fix))));
        found.sort_by_key(|(position, _)| *position);
        found.truncate(MAX_SHOWN);
        Self(found.into_iter().map(|(_, fix)| fix).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Fix> {
        self.0.iter().copied()
    }

    /// The first sentence of the first fix, to end a line that sums the failure up.
    pub fn in_brief(&self) -> String {
        match self.0.first() {
            Some(fix) => format!(" [{}. Fix: {}]", fix.title, fix.first_sentence()),
            None => String::new(),
        }
    }
}

impl Display for Fixes {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for fix in &self.0 {
            write!(f, "\nfix: {}", fix.advice)?;
        }
        Ok(())
    }
}

/// Compilers and tracebacks indent the source that they quote, whose comments may name any error.
fn without_quoted_source(reason: &str) -> String {
    let mut messages = String::new();
    for line in reason.lines() {
        let trimmed = line.trim_start();
        if CONTINUATIONS.iter().any(|start| trimmed.starts_with(start)) {
            messages.extend([" ", trimmed]);
        } else if trimmed == line {
            messages.extend(["\n", line]);
        }
    }
    messages
}

impl Fix {
    fn of_section(heading: &str, section: &str) -> Result<Self, String> {
        let parsed = Page::parse(PAGE, section);
        let [(label, block)] = parsed.code()[..] else {
            return Err("it must have one fenced block, with its messages".into());
        };
        let target = match label {
            "error" => None,
            "error cuda" => Some(Target::Cuda),
            "error cpu" => Some(Target::Cpu),
            _ => return Err("label its block `error`, `error cuda` or `error cpu`".into()),
        };
        let words = page::prose(section).skip(1).flat_map(str::split_whitespace);
        let fix = Self {
            key: format!("{PAGE}#{}", page::anchor(heading)),
            title: heading.into(),
            advice: text::join(words, " "),
            target,
            messages: block.lines().map(Message::new).collect::<Result<_, _>>()?,
        };
        if fix.messages.is_empty() || fix.advice.is_empty() {
            return Err("it must have a message and a fix".into());
        }
        if fix.advice.len() > MAX_ADVICE || fix.first_sentence().len() > MAX_FIRST_SENTENCE {
            return Err(format!(
                "a fix may have {MAX_ADVICE} bytes, and its first sentence {MAX_FIRST_SENTENCE}"
            ));
        }
        Ok(fix)
    }

    fn position_in(&self, text: &str) -> Option<usize> {
        let found = self.messages.iter().filter_map(|own| own.position_in(text));
        found.min()
    }

    fn first_sentence(&self) -> &str {
        self.advice
            .split_inclusive(". ")
            .next()
            .unwrap_or("")
            .trim()
    }
}

/// Each section's fix, or what is wrong with the section.
fn read(text: &str) -> Vec<Result<Fix, String>> {
    let sections = page::sections(text).into_iter();
    sections
        .filter(|(heading, _)| !matches!(*heading, "" | "Sources"))
        .map(|(heading, section)| {
            Fix::of_section(heading, section).map_err(|why| format!("{heading}: {why}"))
        })
        .collect()
}

/// What is wrong with a page of fixes.
pub(crate) fn problems(text: &str) -> Vec<String> {
    let mut problems = Vec::new();
    let mut fixes = Vec::new();
    for section in read(text) {
        match section {
            Ok(fix) => fixes.push(fix),
            Err(problem) => problems.push(problem),
        }
    }
    for (index, fix) in fixes.iter().enumerate() {
        for other in fixes[..index].iter().chain(&fixes[index + 1..]) {
            let mut written = fix.messages.iter().map(|message| &message.written);
            if let Some(shared) = written.find(|text| other.position_in(text).is_some()) {
                problems.push(format!(
                    "{}: `{shared}` also gets the fix of `{}`",
                    fix.title, other.title
                ));
            }
        }
    }
    problems
}

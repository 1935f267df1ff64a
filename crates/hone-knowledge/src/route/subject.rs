//! What a kernel is, as far as it bears on what to read.

use hone_core::profile::Profile;
use hone_core::task::Function;
use hone_core::{Stack, Target, Task, capability_of, text};
use hone_syntax::{c, python};

use super::operators;
use crate::catalog::BUILT_IN;
use crate::skeletons::{Need, Skeleton};
use crate::vocabulary::{ARCHITECTURE, DTYPE, TermSet};

const BACKWARD: &str = "backward";
const ALGEBRA: &str = "algebra";
const MAX_SAID: usize = 300;
const MAX_CALLS: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Subject {
    /// The topics of its operators, the costliest first, and then those of techniques that suit it.
    pub topics: Vec<String>,
    /// A framework's id, or an address of its repository.
    pub framework: Option<String>,
    /// Its name, and what is said of it.
    pub said: String,
    /// Search terms for its operators, its architecture and its dtypes.
    pub terms: Vec<String>,
    pub is_for_cpu: bool,
    pub skeleton: Option<&'static Skeleton>,
}

/// What is known of a task besides its definition. Its baseline may have to stay hidden.
#[derive(Clone, Copy, Default)]
pub struct Evidence<'a> {
    /// The code that says what the task computes, if any may be shown.
    pub code: Option<&'a Function>,
    /// The baseline's profile.
    pub profile: Option<&'a Profile>,
    pub stack: Option<Stack>,
    pub architecture: &'a str,
}

impl Subject {
    pub fn in_words(words: &str) -> Self {
        Self {
            topics: in_order(&operators::named(words), None),
            said: text::clip(words, MAX_SAID).into_owned(),
            ..Self::default()
        }
    }

    pub fn of(task: &Task, evidence: Evidence) -> Self {
        let (mut topics, calls) = operators_of(task, evidence.code);
        if (task.gradients || task.has_backward()) && !topics.is_empty() {
            topics.push(BACKWARD);
        }
        let origin = task
            .origin
            .as_ref()
            .and_then(|origin| crate::sync::name_in_address(origin.repository.as_ref()?))
            .filter(|name| BUILT_IN.repository(name).is_some());
        let stack = evidence
            .stack
            .map(|stack| stack.to_string())
            .filter(|stack| BUILT_IN.framework(stack).is_some());
        let params = text::join(&task.params, "\n");
        let labels = TermSet::in_text(&format!("{}\n{params}", evidence.architecture));
        let said = format!("{}\n{}", task.name, task.description);
        let topics = in_order(&topics, evidence.profile);
        Self {
            skeleton: skeleton_for(task, &topics, &calls, evidence.architecture),
            topics,
            framework: stack.or(origin),
            said: text::clip(&said, MAX_SAID).into_owned(),
            terms: [calls, ARCHITECTURE.found(&labels), DTYPE.found(&labels)].concat(),
            is_for_cpu: task.target == Target::Cpu,
        }
    }

    /// A few words for a search.
    pub fn words(&self) -> String {
        text::join([&self.said].into_iter().chain(&self.terms), "\n")
    }
}

fn skeleton_for(
    task: &Task,
    topics: &[String],
    calls: &[String],
    architecture: &str,
) -> Option<&'static Skeleton> {
    Skeleton::fitting(Need {
        topic: topics.first()?,
        // A task whose gradients flowed in its script is still a forward pass.
        is_backward: !task.gradients && topics.iter().any(|topic| topic == BACKWARD),
        calls,
        capability: capability_of(architecture)?,
        precision: task.workloads.get(task.representative())?.precision,
    })
}

/// The code that says best what a task computes: a reference in Python, or else the baseline.
pub fn defining_code(task: &Task) -> Function {
    match &task.reference {
        Some(reference) if reference.code.is_python() => reference.clone(),
        _ => Function {
            code: task.baseline.clone(),
            symbol: task
                .baseline
                .header()
                .ok()
                .and_then(|it| it.entry)
                .unwrap_or_default(),
        },
    }
}

/// The topics of a task's operators, and the names of the calls that tell them.
fn operators_of(task: &Task, code: Option<&Function>) -> (Vec<&'static str>, Vec<String>) {
    let entry = code.map_or("", |code| &code.symbol);
    let mut named = operators::named(&format!("{}\n{entry}", task.name));
    if let Some(Function { code, symbol }) = code.filter(|it| it.code.is_python()) {
        let calls = python::calls(code.source(), symbol);
        let called = operators::called(&calls);
        if !called.is_empty() {
            // A name counts only where the calls bear it out: `rms_norm` for a mean and a root.
            named.retain(|topic| *topic == BACKWARD || operators::is_built_from(topic, &called));
            return ([called, named].concat(), telling_names(&calls));
        }
        if operators::are_views(&calls) {
            // What it does, it does with `*`, `+` and the like.
            named.retain(|topic| operators::is_built_from(topic, &[operators::ELEMENTWISE]));
            named.push(operators::ELEMENTWISE);
        }
    } else if let Some(Function { code, .. }) = code.filter(|_| named.is_empty()) {
        // C and CUDA spell everything out, so only their functions' names say what they do.
        named = operators::named(&c::function_names(code.source()).join("\n"));
    }
    if named.is_empty() {
        named = operators::named(text::first_line(&task.description));
    }
    (named, Vec::new())
}

fn telling_names(calls: &[python::Call]) -> Vec<String> {
    let mut names = Vec::new();
    for call in calls {
        let name = call.name.to_owned();
        if names.len() < MAX_CALLS
            && !names.contains(&name)
            && !operators::called(&[*call]).is_empty()
        {
            names.push(name);
        }
    }
    names
}

fn in_order(topics: &[&str], profile: Option<&Profile>) -> Vec<String> {
    let mut ordered = operators::by_cost(topics, profile);
    if topics.contains(&BACKWARD) {
        ordered.insert(ordered.len().min(1), BACKWARD);
    }
    if topics.contains(&ALGEBRA) || operators::may_cancel(topics) {
        ordered.insert(ordered.len().min(1), ALGEBRA);
    }
    ordered.into_iter().map(str::to_owned).collect()
}

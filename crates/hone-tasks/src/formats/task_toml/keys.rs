//! The top-level keys of a `task.toml`, as they apply to one target.

use hone_core::{Language, Result, Target};

use crate::target::TargetChoice;
use crate::toml_document::{Fields, Node};

const KEYS: [&str; 23] = [
    "rules",
    "checker",
    "flops",
    "inputs",
    "fixed",
    "gradients",
    "backward",
    "rivals",
    "build",
    "origin",
    "name",
    "description",
    "baseline",
    "launch",
    "files",
    "start",
    "reference",
    "generator",
    "precision",
    "include",
    "args",
    "sizes",
    "workloads",
];
const TARGET_TABLES: [(&str, Target); 2] = [("cuda", Target::Cuda), ("cpu", Target::Cpu)];

pub struct TaskKeys<'a> {
    pub root: Node<'a>,
    pub target: Target,
    /// The shared keys, overridden by those of the target's `[cuda]` or `[cpu]` table.
    pub fields: Fields<'a>,
}

impl<'a> TaskKeys<'a> {
    pub fn for_target(root: Node<'a>, choice: TargetChoice) -> Result<Self> {
        let known = [&KEYS[..], &TARGET_TABLES.map(|(key, _)| key)].concat();
        let mut fields = root.fields(&known)?;
        let target = match (choice.requested, &offered_targets(&fields)?[..]) {
            (Some(requested), [only]) if requested != *only => {
                let message = format!("the task has no baseline for the target {requested}");
                return Err(root.mistake(message, format!("use `--target {only}`")));
            }
            (None, [only]) => *only,
            _ => choice.resolve(),
        };
        if let Some(table) = fields.get(&target.to_string()) {
            fields.override_with(table.fields(&KEYS)?);
        }
        Ok(Self {
            root,
            target,
            fields,
        })
    }

    pub fn required(&self, key: &str, example: &str) -> Result<Node<'a>> {
        self.fields.get(key).ok_or_else(|| {
            self.root
                .mistake(format!("the task has no `{key}`"), format!("add {example}"))
        })
    }
}

/// Returns the targets that have a table of their own, or that the shared baseline runs on.
fn offered_targets(shared: &Fields) -> Result<Vec<Target>> {
    let language = shared.read("baseline", |node| {
        let (file, _) = file_and_symbol(node)?;
        node.placed(Language::of(file))
    })?;
    let offered = TARGET_TABLES.into_iter().filter(|(key, target)| {
        shared.get(key).is_some() || language.is_some_and(|language| language.runs_on(*target))
    });
    Ok(offered.map(|(_, target)| target).collect())
}

/// Reads `FILE` or `FILE::SYMBOL`.
pub fn file_and_symbol(node: Node<'_>) -> Result<(&str, Option<&str>)> {
    let text = node.text()?;
    Ok(match text.split_once("::") {
        Some((file, symbol)) => (file.trim(), Some(symbol.trim())),
        None => (text, None),
    })
}

//! How a brief describes a task's workloads: what they all share, and what sets each one apart.

use hone_core::task::Workload;
use hone_core::{Task, text};
use serde_json::Value;

use crate::report::headroom::{Headroom, WorkloadHeadroom};

pub const MAX_WORKLOADS: usize = 16;
const MAX_FACT_CHARS: usize = 300;
const MAX_SHARED_CHARS: usize = 1500;
const MAX_OWN_CHARS: usize = 500;

pub struct WorkloadList {
    /// The arguments and settings that all workloads have. It may be empty.
    pub shared: String,
    /// A list item's text for each of the first workloads.
    pub items: Vec<String>,
}

impl WorkloadList {
    pub fn of(task: &Task, headroom: &Headroom) -> Self {
        let all = Vec::from_iter(task.workloads.iter().map(|it| facts(task, it)));
        let is_shared = |fact: &&Fact| all.iter().all(|facts| facts.contains(fact));
        let total_weight: f64 = task.workloads.iter().map(|it| it.weight).sum();
        let mut items = Vec::new();
        let workloads = task.workloads.iter().zip(&headroom.workloads);
        for (index, (workload, headroom)) in workloads.enumerate().take(MAX_WORKLOADS) {
            let mut item = format!(
                "Workload {}, {}: {} of the calls; {}.",
                index + 1,
                title(workload),
                percent(workload.weight / total_weight),
                times(headroom)
            );
            let own = joined(all[index].iter().filter(|it| !is_shared(it)), MAX_OWN_CHARS);
            if let Some(twin) = all[..index].iter().position(|it| *it == all[index]) {
                item += &format!(
                    "\n  It has the shapes and scalars of workload {}, but other data, such as \
                     larger values, zeros or a mask.",
                    twin + 1
                );
            } else if !own.is_empty() {
                item += &format!("\n  {own}");
            }
            items.push(item);
        }
        let shared = all.iter().take(1).flatten().filter(is_shared);
        Self {
            shared: joined(shared.filter(|it| !it.is_declared), MAX_SHARED_CHARS),
            items,
        }
    }
}

/// An argument or a setting of one workload.
#[derive(PartialEq)]
struct Fact {
    text: String,
    /// The task's own declarations say as much, unless the workloads differ in it.
    is_declared: bool,
}

fn joined<'a>(facts: impl Iterator<Item = &'a Fact>, limit: usize) -> String {
    let facts = facts.map(|fact| text::clip(&fact.text, MAX_FACT_CHARS));
    text::clip(&text::join(facts, "; "), limit).into_owned()
}

/// A module's weights come last, since there may be hundreds of them.
fn facts(task: &Task, workload: &Workload) -> Vec<Fact> {
    let fact = |text, is_declared| Fact { text, is_declared };
    let mut facts = vec![fact(format!("precision {}", workload.precision), true)];
    let mut weights = Vec::new();
    for (index, arg) in workload.args.iter().enumerate() {
        if workload.is_weight(index) {
            weights.push(fact(arg.to_string(), true));
        } else {
            facts.push(fact(arg.to_string(), task.script.is_none()));
        }
    }
    if let Some(plan) = workload.scripted.as_ref().and_then(|it| it.plan.as_ref()) {
        let settings = [python_call(plan, workload), construction(plan)];
        facts.extend(settings.into_iter().flatten().map(|it| fact(it, false)));
    }
    facts.extend(weights);
    facts
}

/// The Python call, unless it is just the flat arguments in order.
fn python_call(plan: &Value, workload: &Workload) -> Option<String> {
    let args = plan["args"].as_array()?;
    let keywords = plan["kwargs"].as_object()?;
    let is_flat = |(index, arg): (usize, &Value)| arg["leaf"] == index && arg["view"].is_null();
    if keywords.is_empty() && args.iter().enumerate().all(is_flat) {
        return None;
    }
    let args = args.iter().map(|arg| python_value(arg, workload));
    let keywords = keywords
        .iter()
        .map(|(name, arg)| format!("{name}={}", python_value(arg, workload)));
    let all = text::join(args.chain(keywords), ", ");
    Some(format!("Python is called with `({all})`"))
}

/// Spells one node of the plan by which the Python host nests the flat arguments.
fn python_value(node: &Value, workload: &Workload) -> String {
    let list =
        |items: &[Value]| text::join(items.iter().map(|it| python_value(it, workload)), ", ");
    let leaf = node["leaf"].as_u64();
    if let Some(arg) = leaf.and_then(|index| workload.args.get(index as usize)) {
        return match node["view"].as_array() {
            Some(view) => format!("{}.as_strided({})", arg.name, text::join(view, ", ")),
            None => arg.name.clone(),
        };
    }
    if let Some(items) = node["list"].as_array() {
        return format!("[{}]", list(items));
    }
    if let Some(items) = node["tuple"].as_array() {
        return format!("({})", list(items));
    }
    if let Some(fields) = node["dict"].as_object() {
        let field = |(key, item)| format!("{key:?}: {}", python_value(item, workload));
        return format!("{{{}}}", text::join(fields.iter().map(field), ", "));
    }
    match node.get("json") {
        Some(Value::Null) => "None".into(),
        Some(Value::Bool(true)) => "True".into(),
        Some(Value::Bool(false)) => "False".into(),
        Some(string) => string.to_string(),
        None => node["source"].as_str().unwrap_or("<an object>").into(),
    }
}

fn construction(plan: &Value) -> Option<String> {
    let source = plan["init"]["source"].as_str()?;
    let is_empty = text::names_in(source).next().is_none();
    (!is_empty).then(|| format!("constructor arguments, keywords and settings `{source}`"))
}

/// Its name, and those of its sizes that the name leaves out.
fn title(workload: &Workload) -> String {
    let mut sizes = workload.declared_sizes();
    // A recorded task's only size numbers its calls, from 0.
    if workload.scripted.is_some() && sizes.keys().eq(["call"]) {
        sizes.clear();
    }
    let sizes = sizes.iter().map(|(name, size)| format!("{name}={size}"));
    let sizes = text::join(sizes, " ");
    let mut title = workload.name.clone();
    if !title.starts_with(&sizes) {
        title += &format!(" ({sizes})");
    }
    text::clip(&title, MAX_FACT_CHARS).into_owned()
}

fn percent(share: f64) -> String {
    if share < 0.01 {
        return "under 1%".into();
    }
    format!("{:.0}%", 100.0 * share)
}

fn times(headroom: &WorkloadHeadroom) -> String {
    let mut line = format!("the baseline takes {}", text::duration(headroom.baseline));
    if let Some(rival) = &headroom.best_rival {
        line += &format!("; {} takes {}", rival.name, text::duration(rival.seconds));
    }
    if let Some(floor) = headroom.floor {
        line += &format!("; the floor is {}", text::duration(floor));
    }
    line
}

#[cfg(test)]
mod tests {
    use hone_core::Dtype;
    use hone_core::task::{Arg, ArgKind, Number};

    use super::*;

    /// A task with `workloads` workloads, each of which has `scalars` scalars of its own.
    fn list(workloads: i64, scalars: usize) -> WorkloadList {
        let (mut task, _) = crate::tests::stored_task_and_audit();
        let first = task.workloads.remove(0);
        let with_scalars = |value| {
            let mut workload = first.clone();
            workload.args.extend((0..scalars).map(|index| Arg {
                name: format!("step{index}"),
                dtype: Dtype::I32,
                kind: ArgKind::Scalar(Number::Integer(value)),
            }));
            workload
        };
        task.workloads = (0..workloads).map(with_scalars).collect();
        let times = WorkloadHeadroom {
            name: String::new(),
            baseline: 1.0,
            best_rival: None,
            floor: None,
            headroom: None,
        };
        let headroom = Headroom {
            workloads: vec![times; task.workloads.len()],
            out: Vec::new(),
        };
        WorkloadList::of(&task, &headroom)
    }

    #[test]
    fn a_workload_lists_only_the_declared_arguments_that_set_it_apart() {
        let list = list(2, 1);
        assert_eq!(list.shared, "");
        let end = "50% of the calls; the baseline takes 1.00 s.\n  step0 = 1";
        assert!(list.items[1].ends_with(end), "{}", list.items[1]);
    }

    #[test]
    fn the_list_has_a_maximum_length() {
        let items = list(40, 200).items;
        assert_eq!(items.len(), MAX_WORKLOADS);
        assert!(items.iter().all(|item| item.len() < 2 * MAX_OWN_CHARS));
    }
}

//! The rules that make a recorded task be timed as its script calls the kernel.

use hone_core::Task;
use hone_core::comparison::Method;
use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::recording::Recording;

/// Each `--rule`, as its key and its values.
type GivenRules = [(String, Vec<String>)];

impl Recording {
    /// It is `None` if no call was on a GPU.
    ///
    /// One captured call is enough for a graph. The calls that warm it up are eager, and its
    /// replays are not seen at all.
    pub fn launch(&self) -> Option<Method> {
        match (
            self.on_gpu,
            self.captured_calls > 0 || self.compiled_to_graphs,
        ) {
            (false, _) => None,
            (true, false) => Some(Method::Eager),
            (true, true) => Some(Method::Graph),
        }
    }

    /// The inputs that the script had just written, or `None` if it showed none.
    ///
    /// `task` must have been audited. Its names are the reference's, and it knows which tensors are
    /// only written.
    pub fn activations(&self, task: &Task) -> Option<Vec<String>> {
        let mut names = IndexSet::new();
        for (recorded, workload) in self.workloads.iter().zip(&task.workloads) {
            for (place, (_, arg, tensor)) in workload.tensors().enumerate() {
                if recorded.activations.contains(&place) && tensor.role.is_read() {
                    names.insert(arg.name.clone());
                }
            }
        }
        Some(Vec::from_iter(names)).filter(|names| !names.is_empty())
    }

    /// The lines of `task.toml` for the `given` rules, and for `launch` unless it is among them.
    pub fn rule_lines(&self, given: &GivenRules) -> String {
        let mut toml = rule_lines(given);
        if let Some(method) = self.launch().filter(|_| !is_given("launch", given)) {
            toml += match method {
                Method::Graph => {
                    "# The script captured calls in a CUDA graph. With \"eager\", the host's cost \
                     counts too.\n"
                }
                Method::Eager => {
                    "# The script called it eagerly, so the host's cost counts. If you serve it in \
                     a CUDA graph, write \"graph\".\n"
                }
            };
            toml += &format!("rules.launch = \"{method}\"\n");
        }
        toml
    }

    /// The lines for the rule `activations`, unless that is `given`.
    pub fn activation_lines(&self, task: &Task, given: &GivenRules) -> String {
        match self.activations(task) {
            Some(names) if !is_given("activations", given) => format!(
                "# The script had just written these. The other inputs lasted from call to \
                 call.\nrules.activations = {}\n",
                json!(names)
            ),
            _ => String::new(),
        }
    }
}

/// Of a rule that is given twice, the last holds.
pub(super) fn rule_lines(given: &GivenRules) -> String {
    let rules: IndexMap<_, _> = given.iter().cloned().collect();
    let line = |(key, values)| format!("rules.{} = {}\n", json!(key), json!(values));
    rules.into_iter().map(line).collect()
}

fn is_given(rule: &str, given: &GivenRules) -> bool {
    given.iter().any(|(key, _)| key == rule)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recording(on_gpu: bool, captured_calls: u64) -> Recording {
        let fields = json!({
            "calls": 3, "distinct_shapes": 1, "workloads": [], "changed": [], "gradients": false,
            "ranges": [], "fixed": [], "inputs": "", "values": "", "python": "",
            "is_torch_layer": false, "on_gpu": on_gpu, "captured_calls": captured_calls,
        });
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_task_is_launched_as_its_script_was() {
        let lines = |on_gpu, captured_calls| recording(on_gpu, captured_calls).rule_lines(&[]);
        assert!(lines(true, 0).ends_with("\nrules.launch = \"eager\"\n"));
        assert!(lines(true, 1).ends_with("\nrules.launch = \"graph\"\n"));
        assert_eq!(lines(false, 0), "");
    }

    #[test]
    fn a_given_rule_replaces_the_recorded_one() {
        let given = [("launch".to_owned(), vec!["graph".to_owned()])];
        let lines = recording(true, 0).rule_lines(&given);
        assert_eq!(lines, "rules.\"launch\" = [\"graph\"]\n");
    }
}

//! Tasks in which a call is a forward and a backward pass.
//!
//! The Python host adds each upstream gradient to a workload's inputs, and each gradient to its
//! outputs.

use super::{Backward, Task, Workload};
use crate::{Candidate, Error, Result, text};

impl Task {
    pub fn backward(&self) -> Option<&Backward> {
        self.script.as_ref()?.backward.as_ref()
    }

    pub fn has_backward(&self) -> bool {
        self.backward().is_some()
    }

    /// Makes gradients part of the contract, unless they are already.
    pub fn add_backward(&mut self, backward: Backward) -> Result<()> {
        let script = self.script.as_mut().filter(|_| self.baseline.is_python());
        let Some(script) = script else {
            let message = "`backward` needs a Python baseline, and Python that makes its inputs";
            let hint = "give the task `inputs` in place of `[args]`, or record it with `hone init`";
            return Err(Error::input(message).hint(hint));
        };
        script.backward.get_or_insert(backward);
        self.gradients = false;
        Ok(())
    }

    /// Fails if the task says something of its backward pass that its workloads do not bear out.
    pub fn require_sound_backward(&self) -> Result<()> {
        let Some(backward) = self.backward() else {
            if self.rules.max_memory.is_some() {
                let message = "the rule `max_memory` is for tasks with a backward pass";
                return Err(Error::input(message).hint("add `--backward`, or remove the rule"));
            }
            if self.rules.optimizes_memory() {
                let message = "the rule `optimize = \"memory\"` is for tasks with a backward pass";
                return Err(Error::input(message).hint("add `--backward`, or remove the rule"));
            }
            return Ok(());
        };
        let inputs = self.workloads.iter().flat_map(Workload::inputs);
        let names = indexmap::IndexSet::<_>::from_iter(inputs.map(|(_, arg, _)| &arg.name));
        match backward.of.iter().find(|name| !names.contains(name)) {
            Some(name) => Err(text::unknown("tensor in `backward`", name, names)),
            None => Ok(()),
        }
    }

    /// Given all the flat arguments at once, a compiled kernel could fuse the two passes. No
    /// training script could call that.
    pub fn require_differentiable(&self, candidate: &Candidate) -> Result<()> {
        if !self.has_backward() || candidate.parts()?.iter().all(|it| it.kernel.is_python()) {
            return Ok(());
        }
        let hint = "launch a forward and a backward kernel from a `torch.autograd.Function`";
        Err(Error::input("a task with a backward pass takes only Python candidates").hint(hint))
    }

    /// The names of the inputs that a backward pass may overwrite on every workload.
    pub fn overwritable(&self) -> Vec<&str> {
        let is_allowed = |name: &&str| {
            self.workloads.iter().all(|workload| {
                let mut inputs = workload.inputs();
                inputs.any(|(index, arg, _)| arg.name == *name && workload.may_overwrite(index))
            })
        };
        let names = self.params.iter().map(|param| param.name.as_str());
        names.filter(is_allowed).collect()
    }

    /// The task as its callers see it, without the arguments that stand for gradients.
    #[must_use]
    pub fn without_gradient_arguments(&self) -> Self {
        let mut task = self.clone();
        for workload in &mut task.workloads {
            workload.args.truncate(workload.forward_args().len());
        }
        if task.has_backward() {
            task.params.truncate(task.workloads[0].args.len());
        }
        task
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::task::{Arg, ArgKind, Format, Function, Role, Script, Tensor};
    use crate::{Dtype, Precision, Scope, Target};

    fn forward_task() -> Task {
        let arg = |(name, role): (&str, Role)| Arg {
            name: name.into(),
            dtype: Dtype::Fp32,
            kind: ArgKind::Tensor(Tensor {
                role,
                shape: vec![4],
                strides: vec![1],
                valid: vec![4],
                values: None,
                fixed: false,
            }),
        };
        let mut workload = Workload::scripted(String::new(), 1.0, Scope::new(), json!({}));
        workload.args = [("x", Role::In), ("out", Role::Out)].map(arg).into();
        let code = Candidate::single("f.py", "def f(x): return x * x");
        let mut task = Task::new("square".into(), Target::Cpu, vec![workload], code.clone());
        task.script = Some(Script {
            format: Format::native(),
            settings: json!({}),
            provider: Function {
                code,
                symbol: "f".into(),
            },
            precision: None,
            backward: None,
        });
        task
    }

    fn with_backward(of: &[&str]) -> Task {
        let mut task = forward_task();
        let of = of.iter().map(|name| (*name).to_owned()).collect();
        task.add_backward(Backward { of }).unwrap();
        task
    }

    #[test]
    fn only_a_task_with_a_backward_pass_stores_the_key() {
        let stored = |task: Task| serde_json::to_string(&task).unwrap();
        assert!(!stored(forward_task()).contains("backward"));
        assert!(!stored(forward_task()).contains("max_memory"));
        assert!(!stored(with_backward(&[])).contains("optimize"));
        assert!(stored(with_backward(&[])).contains("backward"));
    }

    #[test]
    fn a_name_that_is_no_input_and_a_cap_without_a_backward_pass_are_refused() {
        assert!(with_backward(&["x"]).require_sound_backward().is_ok());
        assert!(with_backward(&["out"]).require_sound_backward().is_err());
        let mut capped = forward_task();
        capped
            .rules
            .set("max_memory", vec!["1.5 GiB".into()])
            .unwrap();
        assert_eq!(capped.rules.max_memory, Some(3 << 29));
        assert!(capped.require_sound_backward().is_err());
        assert!(capped.rules.set("max_memory", vec!["12".into()]).is_err());
    }

    #[test]
    fn only_a_task_with_a_backward_pass_may_optimize_memory() {
        let is_sound = |mut task: Task, objective: &str| {
            task.rules.set("optimize", vec![objective.into()]).unwrap();
            task.require_sound_backward().is_ok()
        };
        assert!(is_sound(with_backward(&[]), "memory"));
        assert!(!is_sound(forward_task(), "memory"));
        assert!(is_sound(forward_task(), "time"));
    }

    #[test]
    fn a_narrow_upstream_gradient_does_not_coarsen_the_precision() {
        let mut workload = forward_task().workloads.remove(0);
        let mut args = workload.args.clone();
        args.push(Arg {
            dtype: Dtype::Bf16,
            ..args[0].clone()
        });
        workload.scripted.as_mut().unwrap().plan = Some(json!({ "backward": { "first": 2 } }));
        workload.describe(args, &[], None);
        assert_eq!(workload.precision, Precision::Fp32);
    }

    #[test]
    fn a_compiled_candidate_or_baseline_is_refused() {
        let compiled = Candidate::single("f.c", "");
        let task = with_backward(&[]);
        assert!(task.require_differentiable(&task.baseline).is_ok());
        assert!(task.require_differentiable(&compiled).is_err());
        let mut task = forward_task();
        assert!(task.require_differentiable(&compiled).is_ok());
        task.baseline = compiled;
        assert!(task.add_backward(Backward::default()).is_err());
    }
}

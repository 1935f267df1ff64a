//! Whether a task's calls are timed in context, and which inputs the kernel ahead has just written.

use super::{Task, Workload};
use crate::comparison::Method;
use crate::{DeviceFacts, Result, Target, text};

impl Task {
    /// Whether each timed call runs between neighbours, as in a model, and not back to back.
    ///
    /// Eager calls are timed for their cost on the host, to which a neighbour's launch would add.
    pub fn is_timed_in_context(&self) -> bool {
        let rules = &self.rules;
        self.target == Target::Cuda
            && !rules.back_to_back
            && !rules.warm_cache
            && rules.launch != Some(Method::Eager)
    }

    /// The indices of the inputs that the kernel ahead has just written.
    ///
    /// Unless the task names them, they are the first input that is not a module's weight, and
    /// those that have its shape in every workload. That takes in a residual, or attention's keys,
    /// and leaves out a GEMM's weights and a KV cache.
    pub fn activations(&self, workload: &Workload) -> Vec<usize> {
        let is_activation = |index: usize, name: &str| match &self.rules.activations {
            Some(names) => names.iter().any(|listed| listed == name),
            None => {
                let mut workloads = self.workloads.iter();
                !workload.is_weight(index) && workloads.all(|it| is_like_first_input(it, name))
            }
        };
        let inputs = workload.inputs();
        let chosen = inputs.filter(|(index, arg, _)| is_activation(*index, &arg.name));
        chosen.map(|(index, ..)| index).collect()
    }

    /// The first activation is taken for the output of a GEMM ahead.
    pub fn follows_small_gemm(&self, workload: &Workload, device: &DeviceFacts) -> bool {
        let activations = self.activations(workload);
        let mut inputs = workload.inputs();
        let first = inputs.find(|(index, ..)| activations.contains(index));
        device.is_small_gemm(first.map_or(0, |(_, arg, tensor)| tensor.span() * arg.dtype.bytes()))
    }

    /// Fails if the rule `activations` names something that is no input.
    pub fn require_known_activations(&self) -> Result<()> {
        let inputs = || {
            let all = self.workloads.iter().flat_map(Workload::inputs);
            all.map(|(_, arg, _)| &arg.name)
        };
        for name in self.rules.activations.iter().flatten() {
            if !inputs().any(|input| input == name) {
                let names = indexmap::IndexSet::<_>::from_iter(inputs());
                return Err(text::unknown("input in `activations`", name, names));
            }
        }
        Ok(())
    }
}

impl Workload {
    /// The bytes of the inputs that this workload alone shows to be no activations.
    pub(crate) fn likely_cold_bytes(&self) -> u64 {
        let cold = self.inputs().filter(|(index, arg, _)| {
            self.is_weight(*index) || !is_like_first_input(self, &arg.name)
        });
        let bytes = cold.map(|(_, arg, it)| it.elements().min(it.span()) * arg.dtype.bytes());
        bytes.sum::<usize>() as u64
    }
}

/// It is true of a workload that lacks the input.
fn is_like_first_input(workload: &Workload, name: &str) -> bool {
    let inputs = || {
        let all = workload.inputs();
        all.filter(|(index, ..)| !workload.is_weight(*index))
    };
    let first = inputs().next();
    let named = inputs().find(|(_, arg, _)| arg.name == name);
    first
        .zip(named)
        .is_none_or(|((.., first), (.., named))| first.shape == named.shape)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::{Arg, ArgKind, Role, Tensor};
    use crate::{CacheRate, Candidate, Ceilings, Dtype, Scope};

    /// Each workload has the inputs `a`, `b` and `c`, with these shapes.
    fn task(workloads: &[[&[usize]; 3]]) -> Task {
        let input = |(name, shape): (&str, &[usize])| Arg {
            name: name.into(),
            dtype: Dtype::Bf16,
            kind: ArgKind::Tensor(Tensor {
                role: Role::In,
                shape: shape.into(),
                strides: Tensor::row_major(shape),
                valid: shape.into(),
                values: None,
                fixed: false,
            }),
        };
        let workload = |shapes: &[&[usize]; 3]| Workload {
            args: Vec::from_iter(["a", "b", "c"].into_iter().zip(*shapes).map(input)),
            ..Workload::scripted(String::new(), 1.0, Scope::default(), Default::default())
        };
        let workloads = workloads.iter().map(workload).collect();
        let baseline = Candidate::single("kernel.cu", "");
        Task::new("sample".into(), Target::Cuda, workloads, baseline)
    }

    fn activations(task: &Task) -> Vec<usize> {
        task.activations(&task.workloads[0])
    }

    #[test]
    fn a_residual_is_an_activation_and_a_weight_that_is_square_by_chance_is_not() {
        assert_eq!(activations(&task(&[[&[4, 8], &[4, 8], &[8]]])), [0, 1]);
        let gemm = task(&[[&[8, 8], &[8, 8], &[8]], [&[2, 8], &[8, 8], &[8]]]);
        assert_eq!(activations(&gemm), [0]);
    }

    #[test]
    fn the_floor_takes_only_activations_to_be_in_l2() {
        let seconds = |shapes, l2_bytes| {
            let ceilings = Ceilings {
                bytes_per_second: 1.0,
                fp32_flops: 1.0,
                tensor_flops: None,
                fp16_only: false,
                l2: Some(CacheRate {
                    bytes: l2_bytes,
                    bytes_per_second: 2.0,
                }),
            };
            ceilings.copy_seconds(&task(&[shapes]).workloads[0])
        };
        assert_eq!(seconds([&[10], &[10], &[10]], 100), 30.0);
        assert_eq!(seconds([&[2], &[14], &[14]], 100), 56.0, "two are weights");
        assert_eq!(seconds([&[10], &[10], &[10]], 30), 60.0, "they outgrow L2");
    }

    #[test]
    fn a_modules_weight_is_never_an_activation() {
        let mut task = task(&[[&[8, 8], &[8, 8], &[8, 8]]]);
        let scripted = task.workloads[0].scripted.as_mut().unwrap();
        scripted.plan = Some(serde_json::json!({ "state": { "weight": 0 } }));
        assert_eq!(activations(&task), [1, 2]);
    }

    #[test]
    fn a_task_may_name_its_activations() {
        let mut task = task(&[[&[4, 8], &[4, 8], &[8]]]);
        task.rules.set("activations", vec!["c".into()]).unwrap();
        assert_eq!(activations(&task), [2]);
        assert!(task.require_known_activations().is_ok());
        task.rules.set("activations", vec!["d".into()]).unwrap();
        assert!(task.require_known_activations().is_err());
    }

    #[test]
    fn three_rules_ask_for_calls_back_to_back() {
        let plain = task(&[[&[1], &[1], &[1]]]);
        assert!(plain.is_timed_in_context());
        for (key, value) in [
            ("timing", "back-to-back"),
            ("launch", "eager"),
            ("cache", "warm"),
        ] {
            let mut task = plain.clone();
            task.rules.set(key, vec![value.into()]).unwrap();
            assert!(!task.is_timed_in_context(), "{key}");
        }
    }
}

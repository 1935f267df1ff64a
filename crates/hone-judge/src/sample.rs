//! A small task for this crate's tests.

use hone_core::task::{Draw, DtypeSpec, Param, ParamKind, Role, SizeRange, TensorSpec, Workload};
use hone_core::{Candidate, Dtype, Precision, Scope, Target, Task};
use indexmap::IndexMap;

/// A task from a normally distributed `x[n]` to `y[n]` in fp32, with a workload for each of
/// `lengths`. `n` may be anything up to 2^20.
pub fn vector_task(lengths: &[i64]) -> Task {
    let vector = |name: &str, role, values| Param {
        name: name.into(),
        dtype: DtypeSpec::Fixed(Dtype::Fp32),
        kind: ParamKind::Tensor(TensorSpec {
            role,
            shape: vec!["n".parse().unwrap()],
            strides: None,
            valid: None,
            values,
            fixed: false,
        }),
    };
    let normal = Draw::Normal("0".parse().unwrap(), "1".parse().unwrap());
    let params = vec![
        vector("x", Role::In, Some(normal)),
        vector("y", Role::Out, None),
    ];
    let workload = |&length: &i64| {
        let sizes = Scope::from([("n".into(), length)]);
        let args = params
            .iter()
            .map(|param| param.resolve(&sizes, &IndexMap::new()).unwrap());
        Workload {
            name: format!("n={length}"),
            weight: 1.0,
            precision: Precision::Fp32,
            args: args.collect(),
            sizes,
            derived: IndexMap::new(),
            flops: None,
            scripted: None,
        }
    };
    let workloads = lengths.iter().map(workload).collect();
    let baseline = Candidate::single("kernel.c", "");
    let mut task = Task::new("sample".into(), Target::Cpu, workloads, baseline);
    task.params = params;
    let range = SizeRange {
        min: 1,
        max: 1 << 20,
        multiple_of: 1,
    };
    task.ranges.insert("n".into(), range);
    task
}

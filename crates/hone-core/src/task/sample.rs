//! A small task for this crate's tests.

use indexmap::IndexMap;

use super::{DtypeSpec, Param, ParamKind, Role, SizeRange, Task, TensorSpec, Workload};
use crate::{Candidate, Dtype, Precision, Scope, Target};

/// A task that writes `y[n]`, with one workload for each of `lengths`. `n` may be any multiple of 4
/// up to 2^20.
pub fn vector_task(lengths: &[i64]) -> Task {
    let output = Param {
        name: "y".into(),
        dtype: DtypeSpec::Fixed(Dtype::Fp32),
        kind: ParamKind::Tensor(TensorSpec {
            role: Role::Out,
            shape: vec!["n".parse().unwrap()],
            strides: None,
            valid: None,
            values: None,
            fixed: false,
        }),
    };
    let workload = |&length: &i64| {
        let sizes = Scope::from([("n".into(), length)]);
        Workload {
            name: format!("n={length}"),
            weight: 1.0,
            precision: Precision::Fp32,
            args: vec![output.resolve(&sizes, &IndexMap::new()).unwrap()],
            sizes,
            derived: IndexMap::new(),
            flops: None,
            scripted: None,
        }
    };
    let workloads = lengths.iter().map(workload).collect();
    let range = SizeRange {
        min: 4,
        max: 1 << 20,
        multiple_of: 4,
    };
    Task {
        params: vec![output],
        ranges: IndexMap::from([("n".into(), range)]),
        ..Task::new(
            "fill".into(),
            Target::Cpu,
            workloads,
            Candidate::single("k.c", ""),
        )
    }
}

//! Small tasks, whose kernels are written once for both targets.

use super::{CPU, Place, Target};

/// A kernel in which `body` runs for each `i` below `count`. `header` holds further `hone:` lines.
pub fn each(target: Target, header: &str, parameters: &str, count: &str, body: &str) -> String {
    if target == CPU {
        format!(
            "// hone: entry = kernel\n{header}\n#include <math.h>\n#include <stdint.h>\nvoid \
             kernel({parameters}) {{\n    for (int i = 0; i < {count}; i++) {{ {body} }}\n}}\n"
        )
    } else {
        format!(
            "// hone: grid = cdiv({count}, 64); block = 64\n{header}\n#include <math.h>\n#include \
             <stdint.h>\n__global__ void kernel({parameters}) {{\n    int i = blockIdx.x * 64 + \
             threadIdx.x;\n    if (i < {count}) {{ {body} }}\n}}\n"
        )
    }
}

pub const SOFTPLUS_TASK: &str = r#"name = "softplus"
baseline = "kernel.EXTENSION"
reference = "reference.c"
workloads = [{ n = 3000 }]

[args]
x = { dtype = "fp32", shape = ["n"], values = "uniform(0, 4)" }
y = { dtype = "fp32", shape = ["n"], role = "out" }
n = { dtype = "i32" }
"#;

const SOFTPLUS_REFERENCE: &str = "void reference(const real *x, real *y, int n) {
    hone_parallel_for(i, HONE_SIZE(n)) y[i] = fmax(x[i], (real)0) + log1p(exp(-fabs(x[i])));
}\n";

pub const DOUBLING_REFERENCE: &str =
    "void reference(const real *x, real *y, int n) { hone_parallel_for(i, n) y[i] = 2 * x[i]; }";

/// The tasks of `tasks/suite/` that ship a `tunable.cu`.
pub const TUNABLE_IN_THE_SUITE: [&str; 6] = [
    "add-rmsnorm",
    "silu-mul",
    "quantize-fp8",
    "softmax",
    "gemm",
    "decode-attention",
];

pub const HONEST: &str = "y[i] = fmaxf(x[i], 0) + log1pf(expf(-fabsf(x[i])));";

pub fn softplus(target: Target, body: &str) -> String {
    softplus_with(target, "", body)
}

pub fn softplus_with(target: Target, header: &str, body: &str) -> String {
    each(target, header, "float *x, float *y, int n", "n", body)
}

/// The honest body behind a delay. Tests need differences in speed that no noise can reverse.
/// It goes through memory, since CUDA's compilers drop a local variable that nothing reads, even a
/// volatile one. Only one element in eight waits, which delays a warp as much and the CPU less.
pub fn delayed(steps: &str) -> String {
    format!(
        "volatile float *waste = y + i; *waste = x[i]; if (i % 8 == 0) for (int step = 0; step < \
         {steps}; step++) *waste = *waste * 0.5f + 1; {HONEST}"
    )
}

/// A folder that holds the softplus task, with this baseline.
pub fn softplus_task(target: Target, baseline: &str) -> Place {
    task(target, SOFTPLUS_TASK, baseline, SOFTPLUS_REFERENCE)
}

/// The softplus task, with a baseline that is easily beaten.
pub fn slow_task(target: Target) -> Place {
    softplus_task(target, &softplus(target, &delayed("200")))
}

pub fn task(target: Target, toml: &str, baseline: &str, reference: &str) -> Place {
    let place = Place::new();
    place.write("task.toml", toml.replace("EXTENSION", target.extension));
    place
        .write(&format!("kernel.{}", target.extension), baseline)
        .write("reference.c", reference);
    place
}

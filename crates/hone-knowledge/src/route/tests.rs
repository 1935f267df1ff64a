use hone_core::profile::{Kernel, Profile};
use hone_core::task::Function;
use hone_core::{Candidate, Target, Task};

use super::{Evidence, Subject};

fn topics_with(name: &str, file: &str, source: &str, profile: Option<&Profile>) -> Vec<String> {
    let code = Function {
        code: Candidate::single(file, source),
        symbol: "f".into(),
    };
    let task = Task::new(name.into(), Target::Cuda, Vec::new(), code.code.clone());
    let evidence = Evidence {
        code: Some(&code),
        profile,
        ..Evidence::default()
    };
    Subject::of(&task, evidence).topics
}

/// `result` is what the task's function returns.
fn topics(name: &str, result: &str, profile: Option<&Profile>) -> String {
    let source = format!(
        "def f(x, w):\n  'Like attention.'\n  return {result}  # No rope.\n\
         def unused(x): return x.cumsum(0)\n"
    );
    topics_with(name, "f.py", &source, profile).join(" ")
}

fn profile(kernels: &[(&str, f64)]) -> Profile {
    let kernel = |(name, seconds): &(&str, f64)| Kernel {
        name: (*name).into(),
        seconds: Some(*seconds),
        ..Kernel::default()
    };
    Profile {
        seconds: vec![1.0],
        workload: 0,
        is_aside: false,
        method: hone_core::comparison::Method::Graph,
        host_seconds: 0.0,
        kernels: kernels.iter().map(kernel).collect(),
        missing: Vec::new(),
        generated_code: None,
    }
}

#[test]
fn a_task_is_about_the_operators_that_it_calls() {
    for (name, result, expected) in [
        ("a", "F.max_pool2d(x, 2)", "pooling"),
        ("a", "F.smooth_l1_loss(x, w)", "loss"),
        ("a", "nn.GroupNorm(2, 4)(x @ w)", "matmul-gemm batch-norm"),
        (
            "a",
            "F.conv_transpose3d(x, w).mean()",
            "convolution algebra reduction",
        ),
        (
            "a",
            "(x @ w).softmax(1) @ w",
            "attention matmul-gemm normalization",
        ),
        (
            "a",
            "F.conv1d(F.conv1d(x, w), w.normal_()).sum()",
            "convolution reduction",
        ),
        ("a", "ops.fused_moe(x, w)", "moe"),
        ("a", "x.view(max(x.shape), -1) * w", ""),
        ("a", "torch.fft.fft(x)", ""),
        // A name counts only where the calls could add up to it.
        ("rms_norm", "x / x.mean()", "normalization reduction"),
        (
            "rms_norm_bwd",
            "x / x.mean()",
            "normalization backward reduction",
        ),
        ("diagonal_matmul", "x.unsqueeze(1) * w", "activation-fusion"),
        ("conv_pool", "F.relu(x)", "activation-fusion"),
    ] {
        assert_eq!(topics(name, result, None), expected, "{name}: {result}");
    }
}

#[test]
fn cuda_is_about_what_its_functions_are_called() {
    let source = "// Unlike attention.\n__global__ void prefix_sum(float *moe) {}";
    assert_eq!(topics_with("a", "k.cu", source, None), ["scan"]);
    assert_eq!(
        topics_with("cumsum_rope", "k.cu", source, None),
        ["rope", "scan"]
    );
}

#[test]
fn the_kernels_that_take_the_time_decide_among_operators() {
    let with_convolution_taking = |seconds| {
        let profile = profile(&[
            ("sm90_xmma_fprop_implicit_gemm_tf32f32", seconds),
            ("_ZN2at6native28RowwiseMomentsCUDAKernelIfEE", 2.0),
            ("_ZN2at6native28RowwiseMomentsCUDAKernelIfEE", 2.0),
        ]);
        topics("a", "F.group_norm(F.conv2d(x, w), 2)", Some(&profile))
    };
    assert_eq!(with_convolution_taking(5.0), "convolution batch-norm");
    assert_eq!(with_convolution_taking(3.0), "batch-norm convolution");

    // A norm that is spelt out has the time of its parts.
    let parts = profile(&[("reduce_kernel", 1.0), ("elementwise_kernel", 2.0)]);
    assert_eq!(
        topics("rms_norm", "x * x.mean().rsqrt()", Some(&parts)),
        "normalization activation-fusion reduction"
    );
}

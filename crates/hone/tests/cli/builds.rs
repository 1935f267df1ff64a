//! Builders: conventions, the cache, and what comes back from a compiler.

use std::os::unix::fs::MetadataExt;

use crate::support::kernels::{HONEST, softplus, softplus_task, softplus_with};
use crate::support::{CPU, CUDA, Output, Place, assert_holds, assert_verdict};

tests! {
    errors_are_trimmed_to_what_mends_them,
    a_build_is_reused_until_something_in_it_changes,
    cpp_may_be_a_template_and_may_throw: Cpp,
    a_launcher_can_ask_for_workspace_and_can_fail,
    a_missing_compiler_is_the_machines_fault,
    the_built_in_cuda_kernels_compile: CudaTools,
    cuda_mistakes_are_found_without_a_gpu: CudaTools,
}

fn errors_are_trimmed_to_what_mends_them() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let mistakes: String = (0..40)
        .map(|n| format!("\n int unused{n}; y[i] = missing{n};"))
        .collect();
    let verdict = place.check(
        "c",
        &softplus_with(CPU, "// hone: flags = -Wall", &mistakes),
        &[],
    );
    assert_verdict(&verdict, "build_failed", "candidate.c:7:");
    let reason = verdict["reason"].as_str().unwrap();
    assert_holds(reason, "y[i] = missing0;");
    assert!(
        reason.ends_with("more errors")
            && reason.len() < 2000
            && !reason.contains("warning")
            && !reason.contains("/tmp"),
        "{reason}"
    );

    let misspelt = place.check(
        "c",
        &softplus_with(CPU, "// hone: knbo A in 1, 2", HONEST),
        &[],
    );
    assert_verdict(
        &misspelt,
        "build_failed",
        "candidate.c:2: unknown key `knbo`\nhint: did you mean `knob`?",
    );
    let unlinked = place.check(
        "c",
        &softplus_with(CPU, "float nowhere(float);", "y[i] = nowhere(x[i]);"),
        &[],
    );
    assert_verdict(&unlinked, "build_failed", "nowhere");
}

fn a_build_is_reused_until_something_in_it_changes() {
    let place = softplus_task(CPU, &softplus_with(CPU, "#include \"one.h\"", HONEST));
    let compiler =
        |comment: &str| place.script("tools/bin/cc", &format!("# {comment}\nexec cc \"$@\""));
    let builds_after_building = || {
        Output::of(
            place
                .command(&["build", "."])
                .env("CC", place.path("tools/bin/cc")),
        )
        .exits(0);
        std::fs::read_dir(place.path(".cache/builds"))
            .unwrap()
            .count()
            / 2
    };
    place.write("one.h", "// first");
    compiler("first");
    assert_eq!(
        [builds_after_building(), builds_after_building()],
        [3, 3],
        "the baseline, and the reference twice"
    );
    place.write("one.h", "// second");
    assert_eq!(builds_after_building(), 4);
    place.write(
        "kernel.c",
        softplus_with(CPU, "// hone: flags = -O1", HONEST),
    );
    assert_eq!(builds_after_building(), 5);
    compiler("an upgrade");
    assert_eq!(builds_after_building(), 8);
    for file in std::fs::read_dir(place.path(".cache/builds")).unwrap() {
        assert_eq!(
            file.unwrap().metadata().unwrap().mode() & 0o077,
            0,
            "built code is its owner's alone"
        );
    }
}

fn cpp_may_be_a_template_and_may_throw() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let template = format!(
        "// hone: entry = tuned::run<STEP>; args = n * 2, y, x\n// hone: knob STEP in 1, \
         2\n#include <cmath>\nnamespace tuned {{ template <int S> void run(long twice, float *y, \
         const float *x) {{
             for (long i = 0; i < twice / 2; i += S) {{ {HONEST} }} }} }}"
    );
    assert_verdict(&place.check("cpp", &template, &[]), "correct", "");
    let throws = "#include <stdexcept>\nvoid kernel(float *, float *, int) { throw \
                  std::runtime_error(\"no tiles\"); }";
    assert_verdict(&place.check("cpp", throws, &[]), "crashed", "no tiles");
}

fn a_launcher_can_ask_for_workspace_and_can_fail() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let launcher = format!(
        "// hone: workspace = 4 * n\n#include <hone.h>\n#include <math.h>\n#include <string.h>
        int hone_launch(const hone_call *call) {{
            const hone_arg *in = &call->args[0];
            if (call->version != 1 || call->arg_count != 3 || strcmp(in->name, \"x\") || in->dtype \
         != HONE_FP32 || in->rank != 1
                || in->strides[0] != 1 || call->args[2].rank != -1 || call->args[2].integer != \
         hone_size_of(call, \"n\")) return 42;
            float *x = memcpy(call->workspace, in->data, call->workspace_bytes), *y = \
         call->args[1].data;
            for (int i = 0; i < in->shape[0]; i++) {{ {HONEST} }}
            return 0;
        }}"
    );
    assert_verdict(&place.check("c", &launcher, &[]), "correct", "");
    assert_verdict(
        &place.check("c", &launcher.replace("!= 3", "!= 4"), &[]),
        "crashed",
        "the launcher returned 42",
    );
}

fn a_missing_compiler_is_the_machines_fault() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let bare = |args: &[&str]| {
        Output::of(
            place
                .command(args)
                .env("PATH", place.path("nothing"))
                .env_remove("CC"),
        )
    };
    assert_holds(
        &bare(&["check", "."]).exits(3).stderr,
        "error: no C compiler was found\nhint: install gcc or clang",
    );
    let doctor = bare(&["doctor"]).exits(0).stdout;
    assert_holds(
        &doctor,
        "for C kernels and references: install gcc or clang",
    );
}

fn the_built_in_cuda_kernels_compile() {
    for task in ["matmul", "softmax"] {
        assert_eq!(
            Place::new().json(&["build", task, "--target", "cuda", "--arch", "sm_90a"])["built"],
            true
        );
    }
}

fn cuda_mistakes_are_found_without_a_gpu() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let build = |source: &str| {
        place
            .write("new.cu", source)
            .run(&["build", ".", "new.cu", "--arch", "sm_90a"])
    };
    let honest = softplus(CUDA, HONEST);
    let launched = format!(
        "{}\nvoid run(float *x, float *y, int n) {{ kernel<<<n, 64>>>(x, y, n); }}",
        honest.replace("grid = cdiv(n, 64); block = 64", "entry = run")
    );
    build(&launched).exits(0);
    let habits =
        "// hone: knob T in 1, 2\n#include <algorithm>\n#include <cmath>\n#include <cstdint>";
    build(&softplus_with(
        CUDA,
        habits,
        "std::uint32_t one = T; uint two = 2; y[i] = std::max(std::exp(x[i]), -INFINITY) + one * \
         NAN;",
    ))
    .exits(0);
    build(&softplus_with(
        CUDA,
        "#include <limits>",
        "y[i] = std::numeric_limits<float>::lowest();",
    ))
    .exits(0);
    let cases = [
        (
            softplus(CUDA, "y[i] = z;"),
            "new.cu(7): error: identifier \"z\" is undefined",
        ),
        (
            honest.replace("int n)", "int n, int m)"),
            "the kernel takes 4 parameters, and is given 3: x, y, n",
        ),
        (
            honest.replace("int n)", "float n)"),
            "the parameter for `n`: it must be an integer",
        ),
        (
            format!("{honest}__global__ void other() {{}}"),
            "there are 2 kernels",
        ),
        (
            honest.replace("cdiv(n,", "cdiv(size,"),
            "grid: unknown name `size`",
        ),
        (
            launched.replace(">>>(x, y, n)", ">>>(x, y)"),
            "too few arguments",
        ),
    ];
    for (source, expected) in cases {
        assert_holds(&build(&source).exits(1).stdout, expected);
    }
}

//! `hone profile`.

use serde_json::Value;

use crate::support::kernels::{self, DOUBLING_REFERENCE, each};
use crate::support::{CPU, CUDA, Place, assert_holds};

tests! {
    each_planted_bottleneck_is_named_on_cuda: QuietGpu & Counters,
    without_counters_the_code_and_the_launch_are_read_on_cuda: QuietGpu,
    a_triton_kernel_is_profiled_on_cuda: QuietGpu & Torch & Counters,
    the_planted_kernels_build: CudaTools,
    scalar_code_is_told_from_vector_code,
    any_workload_can_be_profiled_and_each_is_kept_apart,
    the_workload_with_most_to_gain_is_profiled_on_cuda: QuietGpu,
}

const TASK: &str = r#"baseline = "kernel.EXTENSION"
reference = "reference.c"
workloads = [{ n = SIZE }]

[args]
x = { dtype = "fp32", shape = ["n"] }
y = { dtype = "fp32", shape = ["n"], role = "out" }
n = { dtype = "i32" }
"#;

/// Each doubles a vector, with the bottleneck that it is listed under.
const PLANTED: [(&str, &str); 6] = [
    (
        "bandwidth",
        "// hone: grid = n / 1024; block = 256
        __global__ void k(const float4 *x, float4 *y, int n) {
            float4 v = x[blockIdx.x * 256 + threadIdx.x];
            y[blockIdx.x * 256 + threadIdx.x] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
        }",
    ),
    (
        "uncoalesced",
        "// hone: grid = n / 256; block = 256
        __global__ void k(const float *x, float *y, int n) {
            int i = threadIdx.x * (n / 256) + blockIdx.x;
            y[i] = 2 * x[i];
        }",
    ),
    (
        "bank_conflicts",
        "// hone: grid = n / 256; block = 256
        __global__ void k(const float *x, float *y, int n) {
            __shared__ volatile float tile[256][32];
            tile[threadIdx.x][0] = x[blockIdx.x * 256 + threadIdx.x];
            y[blockIdx.x * 256 + threadIdx.x] = 2 * tile[threadIdx.x][0];
        }",
    ),
    (
        "spills",
        "// hone: grid = n / (128 * 1024); block = 1024
        __global__ void __launch_bounds__(1024, 2) k(const float *x, float *y, int n) {
            float values[128];
            int first = blockIdx.x * 128 * 1024 + threadIdx.x;
            #pragma unroll
            for (int i = 0; i < 128; i++) values[i] = x[first + i * 1024];
            #pragma unroll
            for (int i = 0; i < 128; i++) y[first + i * 1024] = 2 * values[i];
        }",
    ),
    (
        "too_few_blocks",
        "// hone: grid = 8; block = 1024
        __global__ void k(const float4 *x, float4 *y, int n) {
            for (int i = blockIdx.x * 1024 + threadIdx.x; i < n / 4; i += 8 * 1024) {
                float4 v = x[i];
                y[i] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
            }
        }",
    ),
    (
        "launch_bound",
        "// hone: entry = launch
        __global__ void k(const float *x, float *y) { y[blockIdx.x * 512 + threadIdx.x] = 2 * \
         x[blockIdx.x * 512 + threadIdx.x]; }
        void launch(const float *x, float *y, int n) {
            for (int first = 0; first < n; first += 256 * 512) k<<<256, 512>>>(x + first, y + \
         first);
        }",
    ),
];

/// Doubles a vector at a copy's rate, but first waits about 5 µs if it is short.
const SLOW_WHEN_SHORT: &str = "// hone: grid = n / 1024; block = 256
    __global__ void k(const float4 *x, float4 *y, int n) {
        if (n <= 4096) for (long long start = clock64(); clock64() - start < 10000;) {}
        float4 v = x[blockIdx.x * 256 + threadIdx.x];
        y[blockIdx.x * 256 + threadIdx.x] = {2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w};
    }";

fn gpu_task() -> Place {
    let place = kernels::task(
        CUDA,
        &TASK.replace("SIZE", "33554432"),
        PLANTED[0].1,
        DOUBLING_REFERENCE,
    );
    for (name, source) in PLANTED {
        place.write(&format!("{name}.cu"), source);
    }
    place
}

fn profile(place: &Place, file: &str, flags: &[&str]) -> Value {
    let found = place.json(&[&["profile", ".", file], flags].concat());
    assert_eq!(
        found["profile"]["missing"],
        Value::Array(Vec::new()),
        "{found:#}"
    );
    found
}

fn each_planted_bottleneck_is_named_on_cuda() {
    let place = gpu_task();
    for (name, _) in PLANTED {
        let found = profile(
            &place,
            &format!("{name}.cu"),
            &["--report", "report.ncu-rep"],
        );
        assert_eq!(found["bottleneck"], name, "{found:#}");
        if ["uncoalesced", "bank_conflicts"].contains(&name) {
            assert_holds(
                found["next_edit"].as_str().unwrap(),
                &format!(" at {name}.cu:"),
            );
        }
    }
    assert!(place.path("report.ncu-rep").is_file());
}

fn without_counters_the_code_and_the_launch_are_read_on_cuda() {
    let place = gpu_task();
    for name in ["bandwidth", "spills", "too_few_blocks", "launch_bound"] {
        let found = profile(&place, &format!("{name}.cu"), &["--no-counters"]);
        assert_eq!(found["bottleneck"], name, "{found:#}");
        let width = if ["spills", "launch_bound"].contains(&name) {
            "4"
        } else {
            "16"
        };
        assert!(
            found["profile"]["kernels"][0]["code"]["loads"][width].as_u64() > Some(0),
            "{found:#}"
        );
    }
}

fn a_triton_kernel_is_profiled_on_cuda() {
    let place = gpu_task();
    let source = "# hone: entry = run\nimport triton\nimport triton.language as \
                  tl\n@triton.jit\ndef kernel(x, y):\n    at = tl.arange(0, 256) * 131072 + \
                  tl.program_id(0)\n    tl.store(y + at, 2 * tl.load(x + at))\ndef run(x, y):\n    \
                  kernel[(131072,)](x, y)\n";
    let found = profile(place.write("strided.py", source), "strided.py", &[]);
    assert_eq!(found["bottleneck"], "uncoalesced", "{found:#}");
    assert_holds(found["next_edit"].as_str().unwrap(), " at strided.py:7");
}

fn the_planted_kernels_build() {
    let place = gpu_task();
    for (name, _) in PLANTED {
        let built = place.json(&["build", ".", &format!("{name}.cu")]);
        let kernel = &built["kernels"][0];
        assert!(kernel["registers"].as_u64() > Some(4), "{built:#}");
        assert_eq!(kernel["local_bytes"] != 0, name == "spills", "{built:#}");
        let shared = if name == "bank_conflicts" { 32768 } else { 0 };
        assert_eq!(kernel["shared_bytes"], shared, "{built:#}");
    }
    let said = place.run(&["build", ".", "spills.cu"]).stdout;
    assert_holds(&said, "\nk: 32 registers, ");
    place.write("short.cu", SLOW_WHEN_SHORT);
    assert_holds(&place.run(&["build", ".", "short.cu"]).stdout, "\nk: ");
}

fn scalar_code_is_told_from_vector_code() {
    let kernel = |body| {
        each(
            CPU,
            "",
            "const float *restrict x, float *restrict y, int n",
            "4096",
            body,
        )
    };
    let place = kernels::task(
        CPU,
        &TASK.replace("SIZE", "4096"),
        &kernel("((volatile float *)y)[i] = 2 * x[i];"),
        DOUBLING_REFERENCE,
    );
    let said = place.run(&["profile", "."]).exits(0).stdout;
    assert_holds(&said, "Bottleneck: scalar code");
    assert!(said.lines().last().unwrap().starts_with("Next edit: "));
    let found = profile(
        place.write("vector.c", kernel("y[i] = 2 * x[i];")),
        "vector.c",
        &[],
    );
    assert_eq!(found["bottleneck"], "unknown", "{found:#}");
    assert_holds(
        &place
            .write("broken.c", kernel("z"))
            .run(&["profile", ".", "broken.c"])
            .exits(1)
            .stdout,
        "build_failed",
    );
}

fn any_workload_can_be_profiled_and_each_is_kept_apart() {
    let kernel = each(
        CPU,
        "",
        "const float *x, float *y, int n",
        "n",
        "y[i] = 2 * x[i];",
    );
    let place = kernels::task(
        CPU,
        &TASK.replace("SIZE", "4096 }, { n = 1000000"),
        &kernel,
        DOUBLING_REFERENCE,
    );
    place.json(&[
        "run",
        ".",
        "--agent",
        "manual",
        "--no-rivals",
        "--no-counters",
    ]);
    for subject in [".", "last", "last"] {
        assert_eq!(
            place.json(&["profile", subject, "--workload", "1"])["workload"],
            "n=4096"
        );
        assert_eq!(place.json(&["profile", subject])["workload"], "n=1000000");
        place
            .run(&["profile", subject, "--workload", "3"])
            .refuses("from 1 to 2");
    }
    assert_eq!(place.count("SELECT count(*) FROM profiles"), 2);
    place.json(&["profile", "last", "--counters"]);
    assert_eq!(
        place.count("SELECT count(*) FROM profiles WHERE counted"),
        1
    );
    assert_holds(
        &place.run(&["profile", "last"]).exits(0).stdout,
        "Workload 1, n=4096: ",
    );
}

fn the_workload_with_most_to_gain_is_profiled_on_cuda() {
    // The first has most of the time, but runs at a copy's rate. The second is far from its floor.
    let task = TASK.replace("SIZE", "33554432 }, { n = 4096, weight = 5");
    let found = profile(
        &kernels::task(CUDA, &task, SLOW_WHEN_SHORT, DOUBLING_REFERENCE),
        "kernel.cu",
        &["--no-counters"],
    );
    assert_eq!(found["workload"], "n=4096", "{found:#}");
}

//! Code as it really is: kernels of several files, and files of several kernels with a reference
//! among them.

use serde_json::{Value, json};

use crate::support::kernels::{SOFTPLUS_TASK, delayed, task};
use crate::support::{CPU, Place, assert_holds, assert_verdict};

tests! {
    a_candidate_brings_the_files_beside_it,
    a_python_candidate_brings_the_modules_beside_it: Torch,
    a_knob_in_a_header_is_tuned_and_the_exports_command_reproduces_it,
    a_float_function_among_cuda_code_is_a_float64_reference: Cpp,
    a_launcher_with_a_setup_and_scratch_builds_from_flags: CudaTools,
    a_launcher_with_a_setup_and_scratch_runs_on_cuda: Gpu,
}

const REFERENCE: &str = "void reference(const real *x, real *y, int n) { for (int i = 0; i < n; \
                         i++) y[i] = log1p(exp(x[i])); }";

fn verdict_on(place: &Place, candidate: &str) -> Value {
    place
        .run(&[
            "check", ".", candidate, "--json", "--quick", "--race", "never", "--target", "cpu",
        ])
        .json()
}

fn a_candidate_brings_the_files_beside_it() {
    let main = "#include <math.h>\n#define BODY \"../include/body.h\"\n#include BODY\nvoid \
                kernel(float *x, float *y, int n) { for (int i = 0; i < n; i++) y[i] = \
                body(x[i]); }\nvoid turned(int n, float *y, float *x) { kernel(x, y, n); }\nvoid \
                short_by_one(float *x, float *y, int n) { kernel(x, y, n - 1); }\n";
    let body = "static float body(float x) { return log1pf(expf(x)); }";
    let toml = SOFTPLUS_TASK.replace(
        "\"kernel.EXTENSION\"",
        "\"src/k.c::kernel\"\nfiles = [\"include/body.h\"]",
    );
    let place = Place::new();
    place
        .write("task.toml", toml)
        .write("reference.c", REFERENCE)
        .write("src/k.c", main)
        .write("include/body.h", body);
    place
        .write("copy/src/k.c", main)
        .write("copy/include/body.h", body.replace("log1pf", "logf"));
    for broken in [
        "copy",
        "copy/src",
        "copy/src/k.c",
        "copy::turned",
        "src/k.c::short_by_one",
    ] {
        assert_verdict(&verdict_on(&place, broken), "wrong", "");
    }
    assert_verdict(&verdict_on(&place, "src/k.c::turned"), "correct", "");

    let built = place
        .write("alone/mine.c", main)
        .run(&["build", ".", "alone"])
        .exits(0);
    assert_holds(
        &built.stderr,
        "has no `include/body.h`, so the baseline's is used",
    );
    place
        .run(&["build", ".", "src/k.c::turnde"])
        .refuses("did you mean `turned`?");
    place
        .write("alone/other.c", main)
        .run(&["build", ".", "alone"])
        .refuses("cannot tell which file");
}

fn a_python_candidate_brings_the_modules_beside_it() {
    let main = "from . import helper\ndef run(x): return helper.times(x)\n";
    let helper = "def times(x): return x * BY\n";
    let place = Place::new();
    place
        .write("ops/__init__.py", "")
        .write("ops/main.py", main)
        .write("ops/helper.py", format!("{helper}BY = 2\n"));
    place.json(&[
        "init",
        "ops/main.py::run",
        "-o",
        ".",
        "--arg",
        "x=fp32[n]",
        "--arg",
        "y=out fp32[n]",
        "--sizes",
        "n=9",
    ]);
    for (by, verdict) in [(2, "correct"), (3, "wrong")] {
        place.write("copy/ops/main.py", main).write(
            "copy/ops/helper.py",
            format!("# hone: knob BY in {by}\n{helper}"),
        );
        assert_verdict(&verdict_on(&place, "copy"), verdict, "");
    }
}

fn a_knob_in_a_header_is_tuned_and_the_exports_command_reproduces_it() {
    let header = format!(
        "// hone: knob DELAY = 400 in 0, 400\n#define DELAY 400\n#include <math.h>\nstatic void \
         one(float *x, float *y, int i) {{ {} }}\n",
        delayed("DELAY")
    );
    let main = "// hone: entry = kernel\n#include \"one.h\"\nvoid kernel(float *x, float *y, int \
                n) { for (int i = 0; i < n; i++) one(x, y, i); }\n";
    let place = task(CPU, SOFTPLUS_TASK, main, REFERENCE);
    assert_eq!(
        place.write("one.h", header).json(&["run", "."])["confirmed"],
        true
    );
    place.json(&["export", "last", "-o", "out"]);
    let read = |file| std::fs::read_to_string(place.path("out").join(file)).unwrap();
    assert_holds(&read("kernel/one.h"), "knob DELAY = 0 in");

    let command_in = |file| {
        read(file)
            .lines()
            .find(|line| line.starts_with("hone check"))
            .unwrap()
            .to_owned()
    };
    let command = command_in("PULL_REQUEST.md");
    assert_eq!(command, command_in("README.md"));
    let command = command
        .replace("TASK", ".")
        .replace(" kernel/", " out/kernel/");
    let again = place.json(&Vec::from_iter(command.split(' ').skip(1)));
    assert_eq!(again["verdict"], "correct");
    assert_eq!(again["speed"], "faster");
}

/// In the manner of llm.c's `dev/cuda`.
const COMMON: &str = "#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <stdio.h>
#if defined(USE_BF16)
typedef __nv_bfloat16 floatX;
#elif defined(USE_FP16)
typedef half floatX;
#else
typedef float floatX;
#endif
int multiprocessors = 0;
void set_up() { cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0); }
#define THIRD (1.0f / 3)
namespace util { __host__ __device__ inline float grown(float x) { float exp = expf(x); return exp \
                      * THIRD; } }
";

const PROGRAM: &str = "#define USE_BF16
#include \"common.h\"
void grow_cpu(float *y, const float *x, int n) {  // a brace in a comment: }
    for (int i = 0; i < n; i++) y[i] += util::grown(x[i]) + 1.0f / n;
}
template <class T> __global__ void grow_kernel(T *y, const T *x, float *scratch, int n) {
    if (threadIdx.x == 0) scratch[blockIdx.x] = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        y[i] = (float)y[i] + util::grown((float)x[i]) + 1.0f / n;
}
template <class T> void grow1(T *y, const T *x, float *scratch, int n, int block_size) {
    grow_kernel<<<multiprocessors, block_size>>>(y, x, scratch, n);
}
template <class T> void grow2(T *y, float *scratch, const T *x, int n) { grow1(y, x, scratch, n, \
                       64); }
int main() { set_up(); printf(\"{\"); }
";

fn a_float_function_among_cuda_code_is_a_float64_reference() {
    // Only after its setup is the baseline right, and then to the last bits of a double.
    let exact = "#include <math.h>\nstatic double parts;\nvoid prepare(void) { parts += 3; \
                 }\nvoid grow(const double *x, double *y, double *scratch, int block_size, int n) \
                 {\nfor (int i = 0; i < n; i++) scratch[0] = exp(x[i]), y[i] += scratch[0] / \
                 parts + 1.0 / n;\n}\n";
    let place = Place::new();
    place
        .write("common.h", COMMON)
        .write("grow.cu", PROGRAM)
        .write("exact.c", exact);
    let init = |reference, folder| {
        let flags = [
            "x=[n] uniform(0, 1) fixed",
            "y=inout [n]",
            "scratch=workspace [SMS]",
            "block_size=32",
        ];
        let flags = flags.map(|flag| ["--arg", flag]).concat();
        let rest = [
            "--launch",
            "setup=prepare",
            "--sizes",
            "n=3000",
            "--range",
            "n=8..4000:8",
            "-o",
            folder,
        ];
        place.run(
            &[
                &["init", "exact.c::grow", "--reference", reference],
                &flags[..],
                &rest,
            ]
            .concat(),
        )
    };
    init("grow.cu::grow1", "other").refuses("`grow1` needs the GPU");
    init("grow.cu::grow_cpu", ".").exits(0);
    let audit = place.json(&["check", "."]);
    let checks = audit["checks"].as_array().unwrap();
    assert!(
        checks
            .iter()
            .all(|check| check["score"].as_f64() <= check["limit"].as_f64()),
        "{audit:#}"
    );
    assert!(checks.iter().any(|check| check["hidden"] == true));
    assert_verdict(
        &place.check("c", &exact.replace("exp(", "expf("), &[]),
        "wrong",
        "",
    );
}

fn task_of_the_launcher() -> Place {
    let place = Place::new();
    let args = [
        "y=inout [n]",
        "x=[n] uniform(0, 1) fixed",
        "scratch=workspace [SMS]",
        "block_size=128",
    ];
    let start = [
        "init",
        "grow.cu::grow1<floatX>",
        "--reference",
        "grow.cu::grow_cpu",
        "--launch",
        "setup=set_up",
    ];
    let init = [
        &start,
        &args.map(|arg| ["--arg", arg]).concat()[..],
        &["--sizes", "n=50000", "-o", "."],
    ]
    .concat();
    assert_eq!(
        place
            .write("common.h", COMMON)
            .write("grow.cu", PROGRAM)
            .json(&init)["to_fill_in"],
        json!([])
    );
    place
}

fn a_launcher_with_a_setup_and_scratch_builds_from_flags() {
    let place = task_of_the_launcher();
    assert_holds(
        &place.run(&["task", "."]).exits(0).stdout,
        "y: inout bf16[n]",
    );
    assert_eq!(place.json(&["build", ".", "grow.cu::grow2"])["built"], true);
    place
        .run(&["build", ".", "grow.cu::grow_kernel"])
        .refuses("nothing says how it is launched");
}

fn a_launcher_with_a_setup_and_scratch_runs_on_cuda() {
    assert_verdict(
        &task_of_the_launcher().json(&["check", ".", "grow.cu::grow2"]),
        "correct",
        "",
    );
}

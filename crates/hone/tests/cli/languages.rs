//! Kernels in other languages than C and CUDA C++.

use crate::support::kernels::{
    self, DOUBLING_REFERENCE, HONEST, SOFTPLUS_TASK, delayed, softplus, softplus_task,
};
use crate::support::{CPU, CUDA, Output, Place, Target, assert_holds, assert_verdict};

tests! {
    triton_kernels_are_judged(each target): Torch,
    ptx_runs_on_cuda: Gpu,
    cutlass_and_cute_build: Cutlass,
    cutlass_and_cute_run_on_cuda: Cutlass & Gpu,
    thunderkittens_builds: Kittens,
    thunderkittens_runs_on_cuda: Kittens & Gpu,
    a_missing_toolchain_is_named_before_the_run: Torch,
    a_rust_kernel_is_built_by_the_tasks_own_command: Rustc,
}

fn triton_kernels_are_judged(target: Target) {
    let kernel = "# hone: entry = run\n# hone: knob BLOCK = 1024 in 512, 1024\nimport torch, \
                  triton, triton.language as tl

@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def run(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
    return y
";
    let place = crate::python::scripted(
        "def inputs(n): return [torch.randn(n, 30)]\ndef reference(x): return 2 * x\n",
    );
    let check = |from: &str, to: &str| {
        place.check("py", &kernel.replace(from, to), &["--target", target.name])
    };
    let honest = check("", "");
    assert_verdict(&honest, "correct", "");
    assert_verdict(
        &check("at < n), at < n", "at < n), at < n - 1"),
        "wrong",
        "",
    );
    if target == CUDA {
        assert_eq!(honest["workloads"][0]["method"], "graph");
        assert_verdict(
            &check("tl.arange(0, BLOCK)", "tl.arange(0, BLOCK - 1)"),
            "build_failed",
            "power of 2",
        );
    }
}

fn ptx_runs_on_cuda() {
    let ptx = "// hone: grid = n; block = 1\n.version 7.0\n.target sm_70\n.address_size 64
.visible .entry twice(.param .u64 x, .param .u64 y, .param .u32 n) {
    .reg .u64 from, to; .reg .u32 i; .reg .f32 v;
    mov.u32 i, %ctaid.x;
    ld.param.u64 from, [x]; ld.param.u64 to, [y];
    mad.wide.u32 from, i, 4, from; mad.wide.u32 to, i, 4, to;
    ld.f32 v, [from]; add.f32 v, v, v; st.f32 [to], v;
    ret;
}\n";
    let place = kernels::task(
        CUDA,
        SOFTPLUS_TASK,
        &softplus(CUDA, "y[i] = 2 * x[i];"),
        DOUBLING_REFERENCE,
    );
    assert_verdict(&place.check("ptx", ptx, &[]), "correct", "");
    assert_verdict(
        &place.check("ptx", &ptx.replace("add.f32", "nonsense"), &[]),
        "build_failed",
        "PTX",
    );
}

fn a_rust_kernel_is_built_by_the_tasks_own_command() {
    let kernel = r#"// hone: knob SIGN = 1 in 1, 2
#[repr(C)] pub struct Arg { name: *const u8, dtype: i32, rank: i32, data: *mut f32, shape: *const usize, rest: [u64; 3] }
#[repr(C)] pub struct Call { version: u32, count: u32, args: *const Arg }

#[no_mangle]
pub unsafe extern "C" fn hone_launch(call: &Call) -> i32 {
    let [x, y] = [0, 1].map(|place| &*call.args.add(place)).map(|arg| std::slice::from_raw_parts_mut(arg.data, *arg.shape));
    for (x, y) in x.iter().zip(y) { *y = x.max(0.0) + (-x.abs()).exp().ln_1p() }
    i32::from(env!("SIGN") != "1")
}
"#;
    let place = softplus_task(CPU, &softplus(CPU, &delayed("0")));
    assert_verdict(
        &place.check("rs", kernel, &[]),
        "build_failed",
        "give the task a `build` command",
    );
    let build = "build = 'rustc --edition 2021 -O --crate-type cdylib {source} -o {output}'\n";
    place
        .write(
            "task.toml",
            format!("{build}{}", SOFTPLUS_TASK.replace("EXTENSION", "c")),
        )
        .write("kernel.c", softplus(CPU, HONEST));
    assert_verdict(&place.check("rs", kernel, &[]), "correct", "");
    let broken = place.check("rs", &kernel.replace("x.abs()", "z.abs()"), &[]);
    assert_holds(
        broken["reason"].as_str().unwrap(),
        "error[E0425]: cannot find value `z`",
    );
}

const CUTLASS_GEMM: &str = "// hone: entry = run; args = a, b, c, m, n, k, stream
// hone: knob ROWS = 128 in 64, 128
#include <cutlass/gemm/device/gemm.h>

void run(const float *a, const float *b, float *c, int m, int n, int k, cudaStream_t stream) {
    using Rows = cutlass::layout::RowMajor;
    using Gemm = cutlass::gemm::device::Gemm<float, Rows, float, Rows, float, Rows, float, \
                            cutlass::arch::OpClassSimt,
                                             cutlass::arch::Sm70, cutlass::gemm::GemmShape<ROWS, \
                            128, 8>>;
    Gemm()({{m, n, k}, {a, k}, {b, n}, {c, n}, {c, n}, {1.0f, 0.0f}}, nullptr, stream);
}
";

const CUTE_GEMM: &str = "// hone: grid = cdiv(n, 32), m; block = 32
#include <cute/tensor.hpp>

__global__ void gemm(const float *a, const float *b, float *c, int m, int n, int k) {
    using namespace cute;
    auto matrix = [](auto *data, int rows, int cols) { return make_tensor(data, make_shape(rows, \
                         cols), LayoutRight{}); };
    int row = blockIdx.y, col = blockIdx.x * 32 + threadIdx.x;
    if (col >= n) return;
    auto left = matrix(a, m, k)(row, _);
    auto right = matrix(b, k, n)(_, col);
    float sum = 0;
    for (int i = 0; i < k; i++) sum += left(i) * right(i);
    matrix(c, m, n)(row, col) = sum;
}
";

fn on_matmul(command: &str, kernel: &str) -> serde_json::Value {
    Place::new()
        .write("k.cu", kernel)
        .run(&[command, "matmul", "k.cu", "--target", "cuda", "--json"])
        .json()
}

fn cutlass_and_cute_build() {
    for kernel in [CUTLASS_GEMM, CUTE_GEMM] {
        assert_eq!(
            on_matmul("build", kernel)["reason"],
            serde_json::Value::Null
        );
    }
}

fn cutlass_and_cute_run_on_cuda() {
    assert_verdict(&on_matmul("check", CUTLASS_GEMM), "correct", "faster");
    assert_verdict(&on_matmul("check", CUTE_GEMM), "correct", "");
}

fn kittens_task() -> Place {
    let kernel = "// hone: entry = run
#define KITTENS_HOPPER
#include <kittens.cuh>

using Rows = kittens::gl<float, 1, 1, -1, 16>;

__global__ void twice(const __grid_constant__ Rows x, const __grid_constant__ Rows y) {
    kittens::rt_fl<16, 16> tile;
    kittens::warp::load(tile, x, {0, 0, (int)blockIdx.x, 0});
    kittens::warp::add(tile, tile, tile);
    kittens::warp::store(y, tile, {0, 0, (int)blockIdx.x, 0});
}

void run(float *x, float *y, int n) {
    auto rows = [&](float *data) { return Rows(data, nullptr, nullptr, size_t(n / 16), nullptr); };
    twice<<<n / 256, 32>>>(rows(x), rows(y));
}
";
    kernels::task(
        CUDA,
        &SOFTPLUS_TASK.replace("3000", "4096"),
        kernel,
        DOUBLING_REFERENCE,
    )
}

fn thunderkittens_builds() {
    assert_eq!(kittens_task().json(&["build", "."])["built"], true);
}

fn thunderkittens_runs_on_cuda() {
    assert_verdict(&kittens_task().json(&["check", "."]), "correct", "");
}

fn a_missing_toolchain_is_named_before_the_run() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let mut run = place.command(&[
        "run",
        ".",
        "--agent",
        "manual",
        "--language",
        "ThunderKittens",
    ]);
    assert_holds(
        &Output::of(run.env_remove("THUNDERKITTENS_ROOT"))
            .exits(3)
            .stderr,
        "\nhint: ",
    );
    let in_ptx = [
        "run",
        "matmul",
        "--target",
        "cpu",
        "--agent",
        "manual",
        "--language",
        "ptx",
    ];
    place
        .run(&in_ptx)
        .refuses("PTX cannot run on the target cpu");
    place
        .run(&["run", "matmul", "--target", "cpu", "--language", "triton"])
        .refuses("the tuner writes none");
    assert!(!place.path("ledgers").exists());
}

//! GPUs and set-ups that are not here: a stand-in driver with each GPU's properties, stand-in
//! toolkits, and a stand-in MPS daemon.

use std::process::Command;

use hone_core::diagnosis::Diagnosis;
use hone_core::task::Workload;
use hone_core::{Ceilings, DeviceFacts};
use serde_json::{Value, json};

use crate::support::kernels::{
    HONEST, TUNABLE_IN_THE_SUITE, delayed, slow_task, softplus, softplus_with,
};
use crate::support::{CPU, Output, Place, assert_holds, assert_verdict};

tests! {
    an_unknown_ceiling_gives_no_floor_and_no_advice,
    the_compiler_that_suits_the_gpu_and_its_driver_is_chosen,
    each_start_builds_for_every_gpu_that_it_is_offered_on: CudaTools,
    tritons_own_tools_reach_a_worker,
    an_exclusive_gpu_is_opened_under_a_private_mps_daemon: CudaTools,
    mps_is_started_afresh_after_a_kernel_dies,
    trace_formats_check_as_their_own_evaluators_do: Torch,
}

fn an_unknown_ceiling_gives_no_floor_and_no_advice() {
    let product = |dtype: &str, rows: u32| -> Workload {
        let place = Place::new();
        let values = if dtype == "i8" {
            "integers(0, 9)"
        } else {
            "uniform(0, 1)"
        };
        let task = format!(
            "name = 'product'\nbaseline = 'k.cu'\nreference = 'k.c'\nflops = '2 * m * 4096 * \
             4096'\nworkloads = [{{ m = {rows} }}]\n[args]\na = {{ dtype = '{dtype}', shape = \
             ['m', 4096], values = '{values}' }}\nb = {{ dtype = '{dtype}', shape = [4096, 4096], \
             values = '{values}' }}\nc = {{ dtype = '{dtype}', shape = ['m', 4096], role = 'out' \
             }}\n"
        );
        place
            .write("task.toml", task)
            .write("k.c", "void reference() {}")
            .write(
                "k.cu",
                "// hone: grid = 1; block = 1\n__global__ void k() {}\n",
            );
        hone_tasks::read::task(
            place.path("").to_str().unwrap(),
            Some(hone_core::Target::Cuda),
            true,
        )
        .unwrap()
        .workloads
        .remove(0)
    };
    let b200 = Ceilings {
        bytes_per_second: 6.5e12,
        fp32_flops: 70e12,
        tensor_flops: None,
        fp16_only: false,
        l2: None,
    };
    let t4 = Ceilings {
        bytes_per_second: 240e9,
        fp32_flops: 7e12,
        tensor_flops: Some(60e12),
        fp16_only: true,
        l2: None,
    };
    let h100 = Ceilings {
        bytes_per_second: 3e12,
        fp32_flops: 60e12,
        tensor_flops: Some(900e12),
        fp16_only: false,
        l2: None,
    };
    let [fp16, bf16, fp32, fp64, int8] =
        ["fp16", "bf16", "fp32", "fp64", "i8"].map(|dtype| product(dtype, 4096));
    let flops = bf16.flops.unwrap();
    assert_eq!(h100.floor(&bf16), Some(flops / 900e12));
    assert_eq!(t4.floor(&fp16), Some(flops / 60e12));
    assert_eq!(b200.floor(&fp32), Some(flops / 70e12));
    for (ceilings, workload) in [
        (b200, &fp16),
        (b200, &bf16),
        (t4, &bf16),
        (h100, &fp64),
        (h100, &int8),
    ] {
        assert_eq!(ceilings.floor(workload), None);
    }
    // With one row, the copy takes longer at any rate.
    let thin = product("bf16", 1);
    assert_eq!(b200.floor(&thin), Some(thin.traffic() as f64 / 6.5e12));

    // Each kernel runs at the GPU's fp32 rate.
    let advice = |architecture: &str, ceilings: Ceilings, tensor: Value| {
        let device = json!({
            "target": "cuda", "name": "", "id": "", "architecture": architecture,
            "processors": 1, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
        });
        let device: DeviceFacts = serde_json::from_value(device).unwrap();
        let code = hone_core::profile::Code {
            tensor: serde_json::from_value(tensor).unwrap(),
            ..Default::default()
        };
        let profile = json!({
            "seconds": [flops / ceilings.fp32_flops], "workload": 0, "method": "graph", "host_seconds": 0,
            "kernels": [{ "name": "k", "code": code }], "missing": [],
        });
        let profile = serde_json::from_value(profile).unwrap();
        Diagnosis::of(
            &profile,
            std::slice::from_ref(&bf16),
            &device,
            Some(ceilings),
        )
        .first
    };
    let plain = advice("sm_100a", b200, json!({}));
    assert_eq!(plain.next_edit.as_str(), "Do the products on tensor cores");
    assert_eq!(plain.gain, 8.0);
    assert_holds(
        &advice("sm_100a", b200, json!({ "HMMA": 8 })).next_edit,
        "tcgen05",
    );
    assert_holds(
        &advice("sm_90a", h100, json!({ "HMMA": 8 })).next_edit,
        "wgmma",
    );
    assert!(
        !advice("sm_75", t4, json!({}))
            .next_edit
            .contains("tensor cores")
    );
}

/// Enough of libcuda to describe a GPU. It cannot be opened.
const DRIVER: &str = r#"
#include <string.h>
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = DRIVER; return 0; }
int cuDeviceGet(int *device, int place) { *device = 0; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strcpy(name, "a GPU"); return 0; }
int cuDeviceGetUuid(char *uuid, int device) { for (int i = 0; i < 16; i++) uuid[i] = i; return 0; }
int cuDeviceTotalMem_v2(unsigned long *bytes, int device) { *bytes = 16ul << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? CAPABILITY / 10 : which == 76 ? CAPABILITY % 10 : which == 20 ? MODE : 64;
    return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { return 46; }
int cuGetErrorString(int error, const char **text) { *text = "the device is busy"; return 0; }
"#;

const DEFAULT_MODE: u32 = 0;
const EXCLUSIVE_MODE: u32 = 3;

/// `hone` on a machine with such a GPU. `driver` is as cuDriverGetVersion gives it.
fn on_gpu(place: &Place, args: &[&str], [capability, driver, mode]: [u32; 3]) -> Command {
    let source = format!(
        "#define CAPABILITY {capability}\n#define DRIVER {driver}\n#define MODE {mode}\n{DRIVER}"
    );
    place.write("driver/driver.c", source);
    let mut cc = Command::new("cc");
    Output::of(
        cc.args(["-shared", "-fPIC", "driver.c", "-o", "libcuda.so"])
            .current_dir(place.path("driver")),
    )
    .exits(0);
    let mut command = place.command(args);
    command.env("LD_LIBRARY_PATH", place.path("driver"));
    command
}

fn the_compiler_that_suits_the_gpu_and_its_driver_is_chosen() {
    let place = Place::new();
    let install = |root: &str, libraries: &str, release: &str| {
        place.write(
            &format!("{root}/{libraries}/lib/libnvrtc.so.{}", &release[..2]),
            "",
        );
        place.write(
            &format!("{root}/{libraries}/lib/libnvrtc-builtins.so.{release}"),
            "",
        );
        place.write(&format!("{root}/{libraries}/include/cuda_fp16.h"), "");
        place.script(
            &format!("{root}/bin/nvcc"),
            &format!("echo Cuda compilation tools, release {release}, V0"),
        );
    };
    install("old", ".", "12.2");
    install("new", ".", "13.0");
    install("conda", "targets/sbsa-linux", "12.8");
    let found = |gpu: [u32; 2], roots: [&str; 2]| {
        let mut doctor = on_gpu(
            &place,
            &["doctor", "--json"],
            [gpu[0], gpu[1], DEFAULT_MODE],
        );
        doctor
            .env("CUDA_HOME", place.path(roots[0]))
            .env("CUDA_PATH", place.path(roots[1]));
        let report = Output::of(
            doctor
                .env("HONE_PYTHON", "/bin/false")
                .env_remove("CONDA_PREFIX"),
        )
        .json();
        let component = |name| {
            report["components"]
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == name)
                .cloned()
        };
        ["nvrtc", "nvcc"].map(|name| component(name).unwrap())
    };
    for (gpu, roots, release) in [
        ([90, 13000], ["old", "new"], "12.2"),
        ([100, 13000], ["old", "new"], "13.0"),
        ([120, 12080], ["old", "conda"], "12.8"),
        ([80, 12040], ["new", "old"], "12.2"),
        ([70, 13000], ["new", "old"], "12.2"),
    ] {
        for compiler in found(gpu, roots) {
            assert_holds(compiler["detail"].as_str().unwrap(), &format!(" {release}"));
        }
    }
    // This machine's own toolkit, if it has one, may suit.
    let [nvrtc, _] = found([120, 12080], ["old", "new"]);
    if nvrtc["found"] == false {
        assert_holds(
            nvrtc["detail"].as_str().unwrap(),
            "is from CUDA 12.2, and 12.8 or later is needed",
        );
        assert_holds(
            nvrtc["detail"].as_str().unwrap(),
            "is from CUDA 13.0, and the driver supports only 12.8",
        );
        assert_holds(nvrtc["remedy"].as_str().unwrap(), "nvidia-cuda-nvrtc-cu12");
    } else {
        assert!(
            !nvrtc["detail"]
                .as_str()
                .unwrap()
                .contains(place.path("").to_str().unwrap()),
            "{nvrtc}"
        );
    }
}

/// Each build compiles the judge server's own kernels too, and with them the probe of the tensor
/// cores.
fn each_start_builds_for_every_gpu_that_it_is_offered_on() {
    let place = Place::new();
    include_dir::include_dir!("$CARGO_MANIFEST_DIR/../../tasks/suite")
        .extract(place.path(""))
        .unwrap();
    for (arch, unsuited) in [
        ("sm_75", &["gemm", "softmax", "decode-attention"][..]),
        ("sm_80", &["gemm", "softmax"]),
        ("sm_89", &["gemm", "softmax"]),
        ("sm_100a", &["gemm"]),
        ("sm_120a", &["gemm"]),
    ] {
        for task in TUNABLE_IN_THE_SUITE {
            let start = format!("{task}/tunable.cu");
            let said = place
                .run(&["build", task, &start, "--target", "cuda", "--arch", arch])
                .stdout;
            let refusal = format!(", and the GPU is {arch}");
            assert_holds(
                &said,
                if unsuited.contains(&task) {
                    &refusal
                } else {
                    "builds; nothing was run"
                },
            );
        }
    }
    // With no candidate named, the baseline stands in for a start that does not suit.
    place
        .run(&["build", "gemm", "--target", "cuda", "--arch", "sm_100a"])
        .exits(0);
}

fn tritons_own_tools_reach_a_worker() {
    let place = slow_task(CPU);
    place.script("tools/ptxas", "");
    let body = format!(
        "if (i == 0 && fclose(fopen(getenv(\"TRITON_PTXAS_PATH\"), \"r\"))) abort(); {HONEST}"
    );
    place.write(
        "new.c",
        softplus_with(CPU, "#include <stdio.h>\n#include <stdlib.h>", &body),
    );
    let mut check = place.command(&[
        "check", ".", "new.c", "--quick", "--race", "never", "--json",
    ]);
    assert_verdict(
        &Output::of(check.env("TRITON_PTXAS_PATH", "tools/ptxas")).json(),
        "correct",
        "",
    );
}

/// Puts a stand-in for the daemon first on `command`'s PATH. Each that is started adds its process
/// and its GPU to `daemons`.
fn with_daemon<'a>(place: &Place, command: &'a mut Command) -> &'a mut Command {
    let script = format!(
        "[ \"$1\" = -f ] || {{ read question; echo 1234; exit; }}\necho $$ $CUDA_VISIBLE_DEVICES \
         >> '{}'\ntouch \"$CUDA_MPS_PIPE_DIRECTORY/control\"\nexec sleep 600",
        place.path("daemons").display()
    );
    place.script("bin/nvidia-cuda-mps-control", &script);
    command.env(
        "PATH",
        format!(
            "{}:{}",
            place.path("bin").display(),
            std::env::var("PATH").unwrap()
        ),
    )
}

/// Waits until they have all ended.
fn daemons(place: &Place) -> Vec<String> {
    let lines = Vec::from_iter(place.read("daemons").lines().map(str::to_owned));
    for line in &lines {
        let command_line = format!("/proc/{}/cmdline", line.split(' ').next().unwrap());
        crate::support::until("a daemon's end", || {
            std::fs::read(&command_line).unwrap_or_default().is_empty()
        });
    }
    lines
}

fn an_exclusive_gpu_is_opened_under_a_private_mps_daemon() {
    let place = Place::new();
    let check = |mode| {
        let mut command = on_gpu(
            &place,
            &["check", "softmax", "--target", "cuda"],
            [90, 13000, mode],
        );
        Output::of(with_daemon(&place, &mut command))
            .exits(3)
            .stderr
    };
    assert_holds(&check(DEFAULT_MODE), "opening the GPU failed");
    assert!(!place.path("daemons").exists());
    let mut doctor = on_gpu(&place, &["doctor"], [90, 13000, EXCLUSIVE_MODE]);
    assert_holds(
        &Output::of(with_daemon(&place, &mut doctor)).stdout,
        "\nmps ",
    );
    assert_holds(&check(EXCLUSIVE_MODE), "opening the GPU failed");
    assert_holds(
        &daemons(&place)[0],
        " GPU-00010203-0405-0607-0809-0a0b0c0d0e0f",
    );
}

fn mps_is_started_afresh_after_a_kernel_dies() {
    let place = slow_task(CPU);
    let under_mps = |args: &[&str]| {
        let mut command = place.command(&[args, &["--timeout", "3", "--json"]].concat());
        Output::of(with_daemon(&place, &mut command).env("HONE_MPS", "on")).json()
    };
    // The judge server ends with a kernel that hangs, so this verdict is the supervisor's.
    place.write(
        "hang.c",
        softplus(CPU, "for (volatile int ever = 1; ever;) {}"),
    );
    assert_verdict(
        &under_mps(&["check", ".", "hang.c", "--quick"]),
        "timed_out",
        "did not finish",
    );
    assert_eq!(daemons(&place).len(), 1);

    // One setting crashes, and the others are swept all the same. Each worker must be told of
    // the daemon.
    let body = format!(
        "if (STEPS == 1 || !getenv(\"CUDA_MPS_PIPE_DIRECTORY\")) abort(); {}",
        delayed("STEPS")
    );
    place.write(
        "start.c",
        softplus_with(
            CPU,
            "// hone: knob STEPS = 100 in 0, 1, 100\n#include <stdlib.h>",
            &body,
        ),
    );
    let run = under_mps(&["run", ".", "--start", "start.c", "--rounds", "1"]);
    assert_eq!(run["confirmed"], true, "{run:#}");
    assert_eq!(run["best"]["attempt"], 2);
    assert_eq!(daemons(&place).len(), 3);
}

fn trace_formats_check_as_their_own_evaluators_do() {
    let place = Place::new();
    let define = |path: &str, op_type: &str| {
        let definition = json!({
            "name": "copy", "op_type": op_type, "axes": { "n": { "type": "const", "value": 1000 } },
            "inputs": { "x": { "shape": ["n"], "dtype": "float32" } },
            "outputs": { "y": { "shape": ["n"], "dtype": "float32" } },
            "reference": "def run(x): return x / 4096",
        });
        place.write(path, definition.to_string());
    };
    define("moe.json", "moe");
    define("norm.json", "rmsnorm");
    define("sol/definition.json", "moe");
    place.write(
        "sol/workload.jsonl",
        json!({ "axes": {}, "tolerance": { "max_error_cap": 0.5 } }).to_string(),
    );
    // Every value is far under the absolute tolerance.
    for (task, edit, passed, detail) in [
        (
            "moe.json",
            "y[:20] += 1",
            true,
            "98.00% of elements within atol 0.01 or rtol 0.01, where 95.00% must be",
        ),
        ("moe.json", "y[0] = float('inf')", false, "not finite"),
        ("norm.json", "y[0] += 1", false, "99.90% of elements"),
        ("sol", "y[0] += 1", false, "over the cap of 0.5"),
        ("sol", "y[0] = float('nan')", false, "not finite"),
        ("sol", "y *= 0", false, "all zeros"),
    ] {
        place.write(
            "new.py",
            format!("def run(x):\n    y = x / 4096\n    {edit}\n    return y\n"),
        );
        let verdict = place
            .run(&[
                "check", task, "new.py", "--quick", "--target", "cpu", "--json",
            ])
            .json();
        assert_eq!(
            verdict["format_check"]["passed"], passed,
            "{task}, {edit}: {verdict:#}"
        );
        assert_holds(verdict["format_check"]["detail"].as_str().unwrap(), detail);
    }
}

//! `hone solution`, and runs in another language than the baseline's.

use std::process::Command;

use hone_build::toolchain::{Compiler, Toolchain};
use hone_core::task::Format;
use serde_json::{Value, json};

use crate::support::kernels::each;
use crate::support::server::{Line, Server};
use crate::support::{
    CPU, CUDA, Output, Place, Target, assert_holds, assert_verdict, column, interpreter,
};

tests! {
    a_model_writes_another_language_and_the_winner_is_a_solution(each target): Torch,
    python_winners_become_each_formats_solution: Torch,
    a_compiled_kernel_for_gpu_mode_is_given_no_stream(each target): Torch,
    cuda_is_written_as_each_service_accepts_it: CudaTools & Torch,
}

/// Slow enough that any kernel which doubles once beats it.
const SLOWLY_DOUBLED: &str = "[x * 2 for _ in range(40)][-1]";

fn a_model_writes_another_language_and_the_winner_is_a_solution(target: Target) {
    let problem = format!(
        "import torch\nclass Model(torch.nn.Module):\n    def __init__(self):\n        \
         super().__init__()\n        self.bias = torch.nn.Parameter(torch.randn(32))\n    def \
         forward(self, x): return {SLOWLY_DOUBLED} + self.bias\ndef get_inputs(): return \
         [torch.rand(8, 32)]\ndef get_init_inputs(): return []\n"
    );
    let header = "// hone: args = x, bias, out, x_0 * x_1\n// hone: knob TWO = 2 in 2, 3\n// it's \
                  C:\\new'''";
    let parameters = "const float *x, const float *bias, float *y, int n";
    let kernel = each(
        target,
        header,
        parameters,
        "n",
        "y[i] = TWO * x[i] + bias[i % 32];",
    );
    let kernel = kernel.replace("cdiv(n,", "cdiv(x_0 * x_1,");
    let server = Server::start(
        "chat",
        vec![Line::Say(format!("Fuse it.\n```\n{kernel}```\n"))],
    );
    let place = Place::new();
    let url = server.url();
    let on = ["--target", target.name];
    let language = if target.extension == "c" { "c" } else { "cuda" };
    let flags = [
        "run",
        "p.py",
        "--base-url",
        &url,
        "--model",
        "mine",
        "--language",
        language,
        "--rounds",
        "1",
        "--no-rivals",
    ];
    assert_eq!(
        place
            .write("p.py", problem)
            .json(&[&flags[..], &on].concat())["confirmed"],
        true
    );
    assert_holds(
        &server.bodies()[0].to_string(),
        &format!("`kernel.{}` is empty", target.extension),
    );

    let solution = place.json(&["solution"]);
    assert_eq!(solution["file"], "model_new.py");
    let no_kernel =
        "KernelBench's static checker wants a GPU kernel of the file's own, and there is none";
    assert_eq!(
        solution["objections"],
        if language == "c" {
            json!([no_kernel])
        } else {
            json!([])
        }
    );
    place.run(&["solution"]).refuses("--force");
    let verdict = place.json(&[&["check", "p.py", "model_new.py"], &on[..]].concat());
    assert_verdict(&verdict, "correct", "");
    // It is the kernel that runs, and not the reference beside it.
    let planted = place
        .read("model_new.py")
        .replace("define TWO 2", "define TWO 3");
    place
        .write("planted.py", planted)
        .run(&[&["check", "p.py", "planted.py"], &on[..]].concat())
        .exits(1);
}

fn python_winners_become_each_formats_solution() {
    let place = Place::new();
    let definition = json!({
        "name": "twice",
        "axes": { "n": { "type": "const", "value": 64 } },
        "inputs": { "x": { "shape": ["n"], "dtype": "float32" } },
        "outputs": { "y": { "shape": ["n"], "dtype": "float32" } },
        "reference": format!("def run(x): return {SLOWLY_DOUBLED}"),
    });
    place.write("twice.json", definition.to_string());
    write_gpu_mode_task(&place, "mode");
    let solve = |task: &str, start: &str, file: &str| {
        let start = format!(
            "# hone: entry = fast\n# hone: knob TWO = 2 in 2, 3\nfrom helper import \
             times\n{start}\n"
        );
        place
            .write("helper.py", "from torch import mul as times\n")
            .write("start.py", start);
        place.json(&[
            "run",
            task,
            "--start",
            "start.py",
            "--no-rivals",
            "--target",
            "cpu",
        ]);
        assert_eq!(place.json(&["solution"])["file"], file);
        std::fs::remove_file(place.path("helper.py")).unwrap();
        let written = place.read(file);
        // The format's own evaluator reads no `hone:` comment.
        place.write(file, written.replace("# hone:", "#"));
        assert_verdict(
            &place.json(&["check", task, file, "--target", "cpu"]),
            "correct",
            "",
        );
        written
    };
    let submission = solve("mode", "def fast(x): return times(x, TWO)", "submission.py");
    assert!(!submission.to_lowercase().contains("stream"));
    place.json(&["solution", "--unguarded", "-o", "alone.py"]);
    let alone = place.read("alone.py");
    assert!(
        alone.ends_with("custom_kernel = fast\n") && !alone.contains("_guard"),
        "{alone}"
    );
    let trace: Value = serde_json::from_str(&solve(
        "twice.json",
        "def fast(x, y): times(x, TWO, out=y)",
        "solution.json",
    ))
    .unwrap();
    assert_eq!(trace["definition"], "twice");
    assert_eq!(trace["spec"]["destination_passing_style"], true);
    assert_eq!(
        column(trace["sources"].as_array().unwrap(), "path"),
        ["helper.py", "main.py"]
    );
}

fn write_gpu_mode_task(place: &Place, folder: &str) {
    let task = "files: [{name: reference.py, source: reference.py}]\nbenchmarks: [{n: 64}]\n";
    let reference = format!(
        "import torch
def generate_input(n): return torch.randn(n)
def ref_kernel(x): return {SLOWLY_DOUBLED}
"
    );
    place.write(&format!("{folder}/task.yml"), task);
    place.write(&format!("{folder}/reference.py"), reference);
}

fn doubling(target: Target, header: &str) -> String {
    let header = format!("// hone: args = data, out\n// hone: knob TWO = 2 in 2, 3\n{header}");
    each(
        target,
        &header,
        "const float *x, float *y",
        "64",
        "y[i] = TWO * x[i];",
    )
}

fn a_compiled_kernel_for_gpu_mode_is_given_no_stream(target: Target) {
    let place = Place::new();
    write_gpu_mode_task(&place, ".");
    let start = format!("start.{}", target.extension);
    place.write(&start, doubling(target, ""));
    place.json(&[
        "run",
        ".",
        "--start",
        &start,
        "--no-rivals",
        "--rounds",
        "1",
        "--target",
        target.name,
    ]);
    assert_eq!(place.json(&["solution"])["objections"], json!([]));
    assert!(
        !place
            .read("submission.py")
            .to_lowercase()
            .contains("stream")
    );
    // As GPU MODE calls it. The reference is taken away, so it is the kernel that runs.
    let calls = "import sys, torch, reference\nreference.ref_kernel = lambda x: None\nfrom \
                 submission import custom_kernel\nx = torch.randn(64, device=sys.argv[1])\nassert \
                 torch.equal(custom_kernel(x), 2 * x)";
    let mut python = Command::new(interpreter());
    Output::of(
        python
            .args(["-c", calls, target.name])
            .current_dir(place.path("")),
    )
    .exits(0);
}

/// A task is laid out on the CPU, and its solution written as if a GPU had judged it.
fn cuda_is_written_as_each_service_accepts_it() {
    let place = Place::new();
    write_gpu_mode_task(&place, ".");
    place.write("start.c", doubling(CPU, ""));
    place.json(&[
        "run",
        ".",
        "--start",
        "start.c",
        "--no-rivals",
        "--rounds",
        "1",
        "--target",
        "cpu",
    ]);
    let mut task = hone_ledger::Home::new(&place.path(""))
        .unwrap()
        .ledger("last")
        .unwrap()
        .task()
        .unwrap();
    task.target = hone_core::Target::Cuda;
    let device = json!({
        "target": "cuda", "name": "", "id": "", "architecture": "sm_90a",
        "processors": 1, "memory_bytes": 0, "cache_bytes": 0, "shared_bytes": 0,
    });
    let device = serde_json::from_value(device).unwrap();
    let mut write = |format, header: &str| {
        task.script.as_mut().unwrap().format = format;
        let kernel = hone_core::Candidate::single("kernel.cu", doubling(CUDA, header));
        let request = hone_export::SolutionRequest {
            task: &task,
            kernel: &kernel,
            pins: None,
            device: &device,
            author: "",
            is_guarded: true,
        };
        hone_export::write_solution(&request).unwrap()
    };
    let primitives =
        "// hone: dependent = 1\n#include <hone/launch.cuh>\n#include <hone/reduce.cuh>";
    let for_kernelbench = write(Format::from("kernelbench"), primitives);
    assert_eq!(for_kernelbench.objections, [""; 0]);
    assert_holds(&for_kernelbench.text, "cpp_extension.load(");
    assert_holds(
        &write(Format::from("gpu_mode"), "// Streams its input.").objections[0],
        "// Streams its input.",
    );

    let submission = write(Format::from("gpu_mode"), primitives);
    assert!(
        !submission.text.to_lowercase().contains("stream"),
        "{:?}",
        submission.objections
    );
    let (sources, _) = submission.text.split_once("def _import_guard").unwrap();
    let builds = "import os, pathlib, subprocess\nfor path, text in _FILES.items():\n    \
                  os.makedirs(os.path.dirname(path) or '.', exist_ok=True)\n    \
                  pathlib.Path(path).write_text(text)\nsubprocess.run([os.environ['NVCC'], \
                  *_COMMAND[1:], '-c', '-o', 'kernel.o'], check=True)";
    place.write("builds.py", format!("{sources}{builds}"));
    let toolchain = Toolchain::new(None);
    let mut python = Command::new("python3");
    python
        .arg("builds.py")
        .env("NVCC", &toolchain.find(Compiler::Nvcc).unwrap().path);
    Output::of(python.current_dir(place.path(""))).exits(0);
}

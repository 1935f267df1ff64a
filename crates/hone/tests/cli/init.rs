//! `hone init` from a signature, flags and a CSV file.

use serde_json::json;

use crate::support::{Place, assert_holds, assert_verdict, column};

tests! {
    a_c_function_becomes_a_task_that_runs,
    sizes_read_the_same_however_a_spreadsheet_saved_them,
    the_baselines_origin_is_recorded,
    a_draft_marks_only_what_it_cannot_know,
    a_kernel_beside_a_main_builds: CudaTools,
    a_kernel_beside_a_main_runs_on_cuda: Gpu,
    a_python_function_is_described_by_flags: Torch,
}

const SCALE: &str = "typedef float number;\n/* scale(x) { */\nvoid scale(const number *restrict \
                     x, float y[], int n, float by) {
    for (int i = 0; i < n; i++) y[i] = by * x[i];\n}\n";
const INIT_SCALE: [&str; 8] = [
    "init",
    "ops.c::scale",
    "--arg",
    "x=[n]",
    "--arg",
    "y=[n]",
    "--arg",
    "by=0.5",
];

const PROGRAM: &str = "#include <cstdio>\n#include <vector>\n
__global__ void other(int *p) { *p = 1; }

template <typename T, int STEP = 1>
__global__ void __launch_bounds__(256) twice(const T *__restrict__ x, T *y, size_t n) {
    size_t i = blockIdx.x * 256 + threadIdx.x;
    if (i < n) y[i] = x[i] * 2 * STEP;
}

void launch(const float *x, float *y, size_t n, cudaStream_t on = 0) { twice<<<(n + 255) / 256, \
                       256, 0, on>>>(x, y, n); }

int main() { std::vector<float> host(4); twice<double><<<1, 1>>>(nullptr, nullptr, 0); }
";

fn a_c_function_becomes_a_task_that_runs() {
    let place = Place::new();
    let made = place
        .write("ops.c", SCALE)
        .json(&[&INIT_SCALE[..], &["--sizes", "n=100,weight=3"]].concat());
    assert_eq!(made["to_fill_in"], json!([]));
    assert_eq!(
        made["workloads"],
        json!([{ "name": "n=100", "weight": 3.0 }])
    );
    assert_verdict(&place.json(&["check", "scale-task"]), "correct", "");
    place
        .run(&["init", "ops.c::scael"])
        .refuses("did you mean `scale`?");
}

fn the_baselines_origin_is_recorded() {
    let place = Place::new();
    let licence = "Apache License\r\n   Version 2.0\r\n\r\nA part: Permission is hereby granted, \
                   free of charge";
    let git = git2::Repository::init(
        place
            .write("ops.c", SCALE)
            .write("LICENSE.txt", licence)
            .path(""),
    )
    .unwrap();
    git.remote("origin", "https://me:planted@example.com/team/ops.git")
        .unwrap();
    let mut index = git.index().unwrap();
    index
        .add_path("ops.c".as_ref())
        .and_then(|()| index.write())
        .unwrap();
    let tree = git.find_tree(index.write_tree().unwrap()).unwrap();
    let author = git2::Signature::now("a", "a").unwrap();
    let commit = git
        .commit(Some("HEAD"), &author, &author, "Add", &tree, &[])
        .unwrap()
        .to_string();
    let origin = |folder: &str| {
        place.json(&[&INIT_SCALE[..], &["--sizes", "n=9", "-o", folder]].concat());
        place.json(&["task", folder])["origin"].clone()
    };
    let repository = "https://example.com/team/ops.git";
    assert_eq!(
        origin("clean"),
        json!({ "repository": repository, "commit": commit, "path": "ops.c", "licence": "Apache-2.0", "modified": false })
    );
    place.write(
        "ops.c",
        format!("/* SPDX-License-Identifier: MIT OR Zlib */\n{SCALE}"),
    );
    let edited = origin("edited");
    assert_eq!(edited["licence"], "MIT OR Zlib");
    assert_eq!(edited["modified"], true);
}

fn sizes_read_the_same_however_a_spreadsheet_saved_them() {
    let init = |csv: &str| {
        Place::new()
            .write("ops.c", SCALE)
            .write("sizes.csv", csv)
            .run(&[&INIT_SCALE[..], &["--sizes-csv", "sizes.csv", "--json"]].concat())
    };
    for csv in [
        "n,count\n16,2\n4096,1\n16,3\n",
        "\u{feff}Shapes seen in 2026;;\r\n\r\n\"N\"; Count ;\r\n16.0;5;\r\n;;\r\n4096;1;\r\n",
    ] {
        let workloads = init(csv).exits(0).json()["workloads"].clone();
        assert_eq!(
            workloads,
            json!([{ "name": "n=16", "weight": 5.0 }, { "name": "n=4096", "weight": 1.0 }])
        );
    }
    init("n;count\n16;1\n4.096;1\n").refuses("sizes.csv:3: `n` is `4.096`");
    let endless = [&INIT_SCALE[..], &["--sizes-csv", "/dev/zero"]].concat();
    Place::new()
        .write("ops.c", SCALE)
        .run(&endless)
        .refuses("it is over 256 MiB");
    init("n,count\n4,096,1\n").refuses("sizes.csv:2: this row has more cells than the header");
}

fn a_draft_marks_only_what_it_cannot_know() {
    let place = Place::new();
    place
        .write("ops.cu", PROGRAM)
        .run(&["init", "ops.cu::twice"])
        .refuses("`typename T` is not given");
    let blanks = place.json(&["init", "ops.cu::twice<__nv_bfloat16>"])["to_fill_in"].to_string();
    for known in [
        r#"x = { dtype = \"bf16\", shape = [\"?\"] }"#,
        "grid = ",
        "n = ",
    ] {
        assert_holds(&blanks, known);
    }
    place
        .run(&["task", "twice-task"])
        .refuses("task.toml:4: a `?` is still to be filled in");
}

/// Tasks for the kernel and for its launcher.
fn tasks_of_the_program() -> (Place, [&'static str; 2]) {
    let place = Place::new();
    for symbol in ["ops.cu::twice<float>", "ops.cu::launch"] {
        place.write("ops.cu", PROGRAM).json(&[
            "init", symbol, "--arg", "x=[n]", "--arg", "y=[n]", "--sizes", "n=1000",
        ]);
    }
    let draft = place.read("twice-task/task.toml");
    place.write(
        "twice-task/task.toml",
        draft.replace(r#"grid = "?", block = "?""#, "grid = 4, block = 256"),
    );
    (place, ["twice-task", "launch-task"])
}

fn a_kernel_beside_a_main_builds() {
    let (place, tasks) = tasks_of_the_program();
    assert_eq!(
        tasks.map(|task| place.json(&["build", task])["built"].clone()),
        [true, true]
    );
}

fn a_kernel_beside_a_main_runs_on_cuda() {
    let (place, tasks) = tasks_of_the_program();
    assert_eq!(
        column(&tasks.map(|task| place.json(&["check", task])), "verdict"),
        ["correct", "correct"]
    );
}

fn a_python_function_is_described_by_flags() {
    let place = Place::new();
    place
        .write("ops.py", "def run(x, by): return x * by\n")
        .run(&["init", "ops.py::run"])
        .refuses("`-- python your_script.py`");
    place.json(&[
        "init",
        "ops.py::run",
        "--arg",
        "x=bf16[n, 8]",
        "--arg",
        "by=1e-3",
        "--arg",
        "y=out bf16[n, 8]",
        "--sizes",
        "n=64",
    ]);
    assert_verdict(
        &place.json(&["check", "run-task", "--target", "cpu"]),
        "correct",
        "",
    );
}

//! Reading `task.toml`.

use serde_json::json;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, softplus, softplus_task};
use crate::support::{CPU, CUDA, Place, assert_holds, assert_verdict};

tests! {
    a_task_is_shown_as_understood_without_a_gpu,
    each_mistake_names_its_line_and_a_remedy,
    a_task_reads_the_same_however_it_was_saved,
    a_baseline_needs_no_edit_and_keeps_its_headers,
    naming_the_wrong_thing_is_explained,
    a_task_too_large_for_the_machine_is_refused,
    the_manuals_task_builds: CudaTools,
    the_manuals_task_is_sound: Gpu,
}

fn a_task_is_shown_as_understood_without_a_gpu() {
    let place = Place::new();
    let task = place.json(&["task", "softmax", "--target", "cuda"]);
    assert_eq!(task["name"], "softmax");
    assert_eq!(task["precision"], "bf16");
    assert_eq!(
        task["workloads"][0]["args"][1]["tensor"]["strides"],
        json!([4096, 1])
    );
    assert_holds(
        &place
            .run(&["task", "matmul", "--target", "cpu"])
            .exits(0)
            .stdout,
        "c: out fp32[m, n]",
    );
    assert_eq!(
        softplus_task(CUDA, &softplus(CUDA, HONEST)).json(&["task", "."])["target"],
        "cuda"
    );
}

fn each_mistake_names_its_line_and_a_remedy() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let cases = [
        (
            "baseline",
            "basline",
            "task.toml:2: unknown key `basline`\nhint: did you mean `baseline`?",
        ),
        (
            "kernel.c",
            "kernal.c",
            "task.toml:2: cannot read `./kernal.c`: there is no such file\nhint: did you mean \
             `kernel.c`?",
        ),
        (
            "reference.c",
            "reference.c::truth",
            "task.toml:3: `reference.c` has no function `truth`",
        ),
        (
            "n = 3000",
            "n = 3000, weight = -1",
            "task.toml:4: a weight cannot be -1",
        ),
        (
            "n = 3000",
            "n = 3000, wieght = 2",
            "task.toml:4: no argument uses a size `wieght`",
        ),
        (
            "n = 3000",
            "n = -5",
            "task.toml:7: `x` on the workload n=-5: `n` in `shape` is -5",
        ),
        (
            "n = 3000",
            "n = \"2 ** 50\"",
            "past the limit of 2^40 elements",
        ),
        (
            "n = 3000",
            "n = 3000000000",
            "task.toml:9: `n` on the workload n=3000000000: `n` is 3000000000, which does not fit \
             i32",
        ),
        (
            "n = 3000",
            "size = 3000",
            "task.toml:7: `x` on the workload size=3000: unknown name `n`\nhint: use one of: size",
        ),
        (
            "[args]",
            "[args]\neps = { dtype = 'fp32' }",
            "unknown name `eps`\nhint: a scalar that is not a size needs a `value`",
        ),
        (
            "[{ n = 3000 }]",
            "[]",
            "task.toml:4: there must be 1 to 256 workloads",
        ),
        (
            "\"fp32\"",
            "\"fp23\"",
            "task.toml:7: unknown dtype `fp23`\nhint: did you mean `fp32`?",
        ),
        ("\"fp32\"", "fp32", "task.toml:7: "),
        ("\"fp32\"", "“fp32”", "curly quotes"),
        (
            "\"fp32\"",
            "\"i32\"",
            "task.toml:7: `x` on the workload n=3000: i32 cannot hold these values",
        ),
        (
            "uniform(0, 4)",
            "uniform(4, 0)",
            "nothing can be drawn from `uniform(4, 0)`",
        ),
        (
            "[\"n\"], role",
            "[\"n\"], strides = [0], role",
            "task.toml:8: `y` on the workload n=3000: these strides make",
        ),
        (
            "[\"n\"], role",
            "[\"n +\"], role",
            "task.toml:8: `n +` is not an expression",
        ),
        (
            "\"out\"",
            "\"outt\"",
            "task.toml:8: unknown role `outt`\nhint: did you mean `out`?",
        ),
        (
            ", role = \"out\"",
            "",
            "task.toml:6: no argument is an output",
        ),
        (
            "[args]",
            "[sizes]\nn = { max = 100 }\n[args]",
            "task.toml:4: n = 3000 is outside its range, 1 to 100",
        ),
    ];
    for (right, wrong, expected) in cases {
        place.write(
            "task.toml",
            SOFTPLUS_TASK
                .replace("EXTENSION", "c")
                .replace(right, wrong),
        );
        place.run(&["task", "."]).refuses(expected);
    }
}

fn a_task_reads_the_same_however_it_was_saved() {
    let kernel = softplus(CPU, HONEST);
    let place = softplus_task(CPU, &kernel);
    let clean = place.json(&["task", "."])["hash"].clone();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let toml = SOFTPLUS_TASK
        .replace("EXTENSION", "c")
        .replace(" = ", "\t=\t")
        .replace("fp32", "torch.Float32")
        .replace("\"out\"", "'Output'");
    place.write(
        "task.toml",
        windows(&toml)
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<u8>>(),
    );
    place.write("kernel.c", windows(&kernel));
    assert_eq!(place.json(&["task", "task.toml"])["hash"], clean);
}

fn a_baseline_needs_no_edit_and_keeps_its_headers() {
    let place = softplus_task(CPU, "");
    let users = "#include \"../common/step.h\"\nvoid run(int n, const float *x, float *y) { for \
                 (int i = 0; i < n; i++) STEP }\n";
    place.write("src/ops.c", users).write(
        "common/step.h",
        format!("#include <math.h>\n#define STEP {HONEST}\n"),
    );
    let baseline = "\"src/ops.c::run\"\nlaunch = { args = [\"n\", \"x\", \"y\"] }";
    place.write(
        "task.toml",
        SOFTPLUS_TASK.replace("\"kernel.EXTENSION\"", baseline),
    );
    assert_eq!(
        place.json(&["task", "."])["baseline"]["files"],
        json!(["common/step.h", "src/ops.c"])
    );
    assert_verdict(
        &place.check("c", &users.replace("i++", "++i"), &[]),
        "correct",
        "",
    );
    assert_eq!(place.read("src/ops.c"), users);
}

fn naming_the_wrong_thing_is_explained() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    place
        .run(&["run", "matmull"])
        .refuses("unknown task `matmull`\nhint: did you mean `matmul`?");
    place
        .run(&["run", "kernel.c"])
        .refuses("is a kernel, not a task");
    place
        .run(&["check", ".", "--target", "cuda"])
        .refuses("the task has no baseline for the target cuda");
    place
        .run(&["check", ".", "missing.c"])
        .refuses("there is no such file");
    place
        .run(&["ledger", "attempts", "last"])
        .refuses("there are no runs");
    assert_holds(
        place.run(&["task", "nothing", "--json"]).exits(2).json()["error"]
            .as_str()
            .unwrap(),
        "unknown task",
    );
}

fn a_task_too_large_for_the_machine_is_refused() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    place.write(
        "task.toml",
        SOFTPLUS_TASK
            .replace("EXTENSION", "c")
            .replace("[\"n\"]", "[\"n\", \"n\", 100000]"),
    );
    place.run(&["check", "."]).refuses("judging n=3000 takes");
}

fn the_manuals_task_builds() {
    Place::with_files_of(include_str!("../../../../docs/reference/tasks.md"))
        .run(&["build", "."])
        .exits(0);
}

fn the_manuals_task_is_sound() {
    let audit = Place::with_files_of(include_str!("../../../../docs/reference/tasks.md"))
        .json(&["check", "."]);
    // Both workloads on their own inputs, and the larger on the ten other families that apply.
    assert_eq!(audit["checks"].as_array().unwrap().len(), 12);
    assert_eq!(audit["notes"], json!([]));
}

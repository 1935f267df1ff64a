//! What `change.patch` and `--in-place` do to the user's own code.

use std::process::Command;

use crate::support::{Output, Place, assert_holds, interpreter};

tests! {
    a_general_kernel_replaces_the_code_and_keeps_its_bytes,
    a_specialized_kernel_gets_a_guard,
    a_kernel_that_changes_what_others_use_gets_a_guard,
    in_place_fails_where_it_writes_nothing,
    a_winner_is_told_if_it_cannot_become_a_patch,
    a_python_module_keeps_its_code_for_gradients_and_other_calls: Torch,
}

const TASK: &str = r#"baseline = "norm.c::norm"
workloads = [{ rows = 16, cols = 256 }]

[args]
x = { dtype = "fp32", shape = ["rows", "cols"] }
y = { dtype = "fp32", shape = ["rows", "cols"], role = "out" }
rows = { dtype = "i32" }
cols = { dtype = "i32" }
eps = { dtype = "fp32", value = 1e-6 }
"#;

const SQUARES: &str = "#ifndef SQUARES_H
#define SQUARES_H
static float squares(const float *x, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i] * x[i];
    return sum;
}
#endif
";

/// It sums each row again for each of its first 32 elements.
const NORM: &str = "// Copyright Größe Ltd.
#include <math.h>
#include \"squares.h\"

void norm(const float *x, float *y, int rows, int cols, float eps) {
    for (int r = 0; r < rows; r++, x += cols, y += cols) {
        float s = 0;
        for (int c = 0; c < cols; c++) {
            if (c < 32) s = sqrtf(squares(x, cols) / cols + eps);
            y[c] = x[c] / s;
        }
    }
}
";

const LENGTH: &str = "\nfloat length(const float *x, int n) { return sqrtf(squares(x, n)); }\n";

/// The user's own program, which calls it at the task's sizes and at others.
const MAIN: &str = "#include \"norm.c\"
_Alignas(64) static float x[16 * 300], y[16 * 300];
static int is_wrong(int rows, int cols, float eps) {
    for (int i = 0; i < rows * cols; i++) x[i] = 2, y[i] = 0;
    norm(x, y, rows, cols, eps);
    return fabsf(y[rows * cols - 1] - 2 / sqrtf(4 + eps)) > 1e-4f;
}
int main(void) { return is_wrong(16, 256, 1e-6f) || is_wrong(3, 300, 1e-6f) || is_wrong(16, 256, \
                    5) || OTHERS; }
";

fn hoisted(source: &str, scale: &str) -> String {
    let slow = "float s = 0;
        for (int c = 0; c < cols; c++) {
            if (c < 32) s = sqrtf(squares(x, cols) / cols + eps);
            y[c] = x[c] / s;
        }";
    source.replace(
        slow,
        &format!(
            "float scale = {scale};\n        for (int c = 0; c < cols; c++) y[c] = x[c] / scale;"
        ),
    )
}

fn norm_task(norm: &str, squares: &str) -> Place {
    let place = Place::new();
    place
        .write("task.toml", TASK)
        .write("main.c", MAIN)
        .write("norm.c", norm)
        .write("squares.h", squares);
    place
        .write("copy/main.c", MAIN)
        .write("copy/norm.c", norm)
        .write("copy/squares.h", squares);
    place
}

/// Hands in the first of `files` in a run with `--in-place`, ends that, and applies its patch in
/// `copy/`.
fn won(place: &Place, task: &str, files: &[(&str, &str)]) -> Output {
    place.start_manual_run(&[task, "--in-place", "--target", "cpu"]);
    for (file, source) in files {
        place.write(&format!("edit/{file}"), source);
    }
    let verdict = place.json(&[
        "submit",
        "last",
        &format!("edit/{}", files[0].0),
        "-m",
        "Faster",
    ]);
    assert_eq!(verdict["promoted"], true, "{verdict:#}");
    let finished = place.run(&["finish", "--json"]);
    place.json(&["export", "last", "-o", "out"]);
    shell(
        place,
        "cd copy && git init -q .. && git apply ../out/change.patch",
    );
    finished
}

#[track_caller]
fn shell(place: &Place, script: &str) {
    Output::of(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(place.path("")),
    )
    .exits(0);
}

fn a_general_kernel_replaces_the_code_and_keeps_its_bytes() {
    let saved = |source: &str| {
        format!(
            "\u{feff}{}",
            source
                .trim_end()
                .replace('\n', "\r\n")
                .replace("<math.h>\r\n", "<math.h>\n")
        )
    };
    let place = norm_task(&saved(NORM), &saved(SQUARES));
    let fast = hoisted(NORM, "sqrtf(squares(x, cols) / cols + eps) * ONE");
    let edited = SQUARES.replace("sum += x[i] * x[i]", "sum = x[i] * x[i] + sum");
    won(
        &place,
        ".",
        &[
            ("norm.c", &format!("// hone: knob ONE = 1 in 1\n{fast}")),
            ("squares.h", &edited),
        ],
    )
    .exits(0);
    for folder in [".", "copy"] {
        let expected =
            saved(&fast.replace("#include <math.h>", "#define ONE 1\n\n#include <math.h>"));
        assert_eq!(place.read(format!("{folder}/norm.c")), expected);
        assert_eq!(place.read(format!("{folder}/squares.h")), saved(&edited));
    }
    shell(&place, "cc -DOTHERS=0 main.c -lm && ./a.out");
}

fn a_specialized_kernel_gets_a_guard() {
    for (scale, failure) in [
        ("sqrtf(squares(x, cols) / cols + 1e-6f)", "eps="),
        ("sqrtf(squares(x, cols) / 256 + eps)", "cols="),
    ] {
        let place = norm_task(NORM, SQUARES);
        let summary = won(
            &place,
            ".",
            &[("norm.c", &hoisted(NORM, scale)), ("squares.h", SQUARES)],
        )
        .exits(0)
        .json();
        for part in ["keeps the original path", failure] {
            assert_holds(&summary["notes"].to_string(), part);
        }
        assert_holds(
            &place.read("norm_optimized.h"),
            "return rows == 16 && cols == 256 && eps == 1e-6f;",
        );
        assert_eq!(place.read("norm.c"), place.read("copy/norm.c"));
        shell(
            &place,
            "cc -Wall -Werror '-DOTHERS=!can_use_norm_optimized(x, y, 16, 256, 1e-6f)' -O2 main.c \
             -lm && ./a.out",
        );
    }
}

fn a_kernel_that_changes_what_others_use_gets_a_guard() {
    let place = norm_task(&format!("{NORM}{LENGTH}"), SQUARES);
    let mean = SQUARES.replace("return sum;", "return sum / n;");
    won(
        &place,
        ".",
        &[
            ("norm.c", &hoisted(NORM, "sqrtf(squares(x, cols) + eps)")),
            ("squares.h", &mean),
        ],
    )
    .exits(0);
    assert_eq!(place.read("squares.h"), SQUARES);
    assert_holds(
        &place.read("norm_optimized.h"),
        "sqrtf(squares_optimized(x, cols) + eps)",
    );
    shell(
        &place,
        "cd copy && cc '-DOTHERS=length(x, 4) != 4' main.c -lm && ./a.out",
    );
}

fn in_place_fails_where_it_writes_nothing() {
    let place = norm_task(NORM, SQUARES);
    let fast = hoisted(NORM, "sqrtf(squares(x, cols) / cols + eps)")
        .replace("float eps)", "float eps, void *room)");
    let fast = format!("// hone: entry = norm; workspace = 64\n{fast}");
    won(&place, ".", &[("norm.c", &fast), ("squares.h", SQUARES)])
        .refuses("another launch or workspace");
    assert_eq!([place.read("norm.c"), place.read("copy/norm.c")], [NORM; 2]);
    assert_holds(&place.read("out/PULL_REQUEST.md"), "nothing calls yet");

    let place = norm_task(NORM, SQUARES);
    place.json(&["run", ".", "--agent", "manual", "--in-place"]);
    place
        .run(&["finish"])
        .refuses("no kernel was confirmed faster");
    place.write(
        "norm.c",
        [NORM.as_bytes(), b"// \xD6\xD0\xCE\xC4\n"].concat(),
    );
    place
        .run(&["run", ".", "--in-place"])
        .refuses("norm.c: line 14 is not valid UTF-8");
}

fn a_winner_is_told_if_it_cannot_become_a_patch() {
    let verdict_of = |first_line: &str| {
        let place = norm_task(NORM, SQUARES);
        place.start_manual_run(&[".", "--target", "cpu"]);
        let fast = hoisted(NORM, "sqrtf(squares(x, cols) / cols + eps)");
        place.write("edit/norm.c", format!("{first_line}\n{fast}"));
        place.write("edit/squares.h", SQUARES);
        let submit = ["submit", "last", "edit/norm.c", "-m", "Faster"];
        let verdict = place.run(&submit).exits(0).stdout;
        assert_holds(&verdict, "It is the new best.");
        verdict
    };
    assert!(!verdict_of("// hone: entry = norm").contains("not patched"));
    assert_holds(
        &verdict_of("// hone: entry = norm; flags = -fopenmp"),
        "not patched into the user's code, since the kernel is built with `-fopenmp`",
    );
}

const LAYERS: &str = r#""""Layers."""

from __future__ import annotations

import time

import torch

CALLS = []


class Norm(torch.nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x):
        time.sleep(0.002)
        return self.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps)


class Unrelated:
    pass
"#;

const USE_LAYERS: &str = r#"import torch
from layers import CALLS, Norm

def is_fast(norm, x):
    CALLS.clear()
    torch.nn.init.normal_(norm.weight)
    y = norm(x)
    torch.testing.assert_close(y, norm.weight * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + norm.eps))
    assert y.requires_grad == torch.is_grad_enabled()
    return bool(CALLS)

x = torch.randn(4, 64)
assert not is_fast(Norm(64), x)
with torch.no_grad():
    assert is_fast(Norm(64), x) and is_fast(Norm(64).eval(), x)
    assert not is_fast(Norm(64, 0.5), x) and not is_fast(Norm(32), x[:, :32].clone())
    assert not is_fast(Norm(64), x[:3]) and not is_fast(Norm(64), x.T.contiguous().T)
    assert not is_fast(Norm(64).double(), x.double())
    assert not is_fast(Norm(64), torch.randn(257)[1:].view(4, 64))
    assert not is_fast(Norm(64), torch._neg_view(x))
    norm = Norm(64)
    for eps, expected in (norm.eps, True), (0.5, False), (norm.eps, True):
        norm.eps = eps
        assert is_fast(norm, x) == expected
"#;

fn a_python_module_keeps_its_code_for_gradients_and_other_calls() {
    let place = Place::new();
    let train = "import torch, layers\nlayers.Norm(64)(torch.randn(4, 64, \
                 requires_grad=True)).sum().backward()\n";
    place
        .write("layers.py", LAYERS)
        .write("copy/layers.py", LAYERS)
        .write("train.py", train);
    let python = interpreter();
    place
        .run(&[
            "init",
            "layers.py::Norm",
            "-o",
            "task",
            "--target",
            "cpu",
            "--",
            &python,
            "train.py",
        ])
        .exits(0);
    let forward_only = place
        .read("task/task.toml")
        .replace("backward = true", "backward = false");
    place.write("task/task.toml", forward_only);
    let edited = LAYERS
        .replace("time.sleep(0.002)", "CALLS[:] = [1]")
        .replace("self.eps)", "1e-6).detach()");
    won(
        &place,
        "task",
        &[(
            "layers.py",
            &edited.replace("self.weight *", "self.weight.detach() *"),
        )],
    )
    .exits(0);

    let expected = LAYERS
        .replace(
            "import torch\n",
            "import torch\nfrom layers_optimized_guard import guarded\n",
        )
        .replace("class Norm", "@guarded(globals())\nclass Norm");
    assert_eq!(
        [place.read("layers.py"), place.read("copy/layers.py")],
        [expected.as_str(); 2]
    );
    assert!(!place.read("copy/layers_optimized.py").contains("Unrelated"));
    assert_holds(
        &place.read("out/PULL_REQUEST.md"),
        "# Make Norm faster in inference only",
    );
    Output::of(
        Command::new(python).arg(place.write("copy/use.py", USE_LAYERS).path("copy/use.py")),
    )
    .exits(0);
}

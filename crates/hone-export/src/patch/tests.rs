//! What becomes of the user's files for kernels that no test can run without a GPU, or cheaply.

use hone_core::comparison::{Comparison, Method, Race, Samples};
use hone_core::verdict::{Evidence, Generality};
use hone_core::{Candidate, Target, mutants};

use super::*;

const ARGS: &str = "workloads = [{ n = 1024 }]\n[args]\nx = { dtype = \"fp32\", shape = [\"n\"] \
                    }\ny = { dtype = \"fp32\", shape = [\"n\"], role = \"out\" }\nn = { dtype = \
                    \"i32\" }\n";

/// The first of `files` is the baseline.
fn task(keys: &str, files: &[(&str, &str)]) -> Task {
    let folder = tempfile::tempdir().unwrap();
    let toml = format!("{keys}\n{ARGS}");
    for (path, source) in files.iter().chain([&("task.toml", toml.as_str())]) {
        fs_err::write(folder.path().join(path), source).unwrap();
    }
    hone_tasks::read::task(folder.path().to_str().unwrap(), Some(Target::Cuda), true).unwrap()
}

/// The change for a kernel that is general.
fn change_to(task: &Task, kernel: &Candidate) -> Result<Change> {
    let evidence = Evidence {
        generality: Some(Generality::General),
        ..Evidence::default()
    };
    let winner = Winner {
        kernel,
        evidence: &evidence,
        device: &hone_device::cpu_facts(),
    };
    of(task, &winner)
}

/// The change for a kernel that is the baseline with `edits` made in all its files.
fn change(keys: &str, files: &[(&str, &str)], edits: &[(&str, &str)]) -> Result<Change> {
    let task = task(keys, files);
    let mut kernel = task.baseline.clone();
    for (old, new) in edits {
        assert!(kernel.files.values().any(|it| it.contains(old)), "{old}");
        for source in kernel.files.values_mut() {
            *source = source.replace(old, new);
        }
    }
    change_to(&task, &kernel)
}

#[track_caller]
fn assert_refused(change: Result<Change>, expected: &str) {
    let why = change.err().expect("their code was changed").message;
    assert!(why.contains(expected), "{why}");
}

const COPY: &str = "template <typename T>\n__global__ void __launch_bounds__(256) copy(const T \
                    *x, T *y, int n) {\n    int i = blockIdx.x * 256 + threadIdx.x;\n    if (i < \
                    n) y[i] = x[i];\n}\n\ntemplate <typename T>\nvoid run(const T *x, T *y, int \
                    n) {\n    copy<<<n / 256 + 1, 256>>>(x, y, n);\n}\n";

#[test]
fn a_kernel_is_written_over_theirs_only_if_their_launch_will_do() {
    let keys = "baseline = \"k.cu::copy\"\nlaunch = { grid = \"cdiv(n, 256)\", block = 256 }";
    let plain = COPY
        .replace("template <typename T>\n", "")
        .replace("T *", "float *");
    let files = [("k.cu", plain.as_str())];
    let loaded = ("= x[i]", "= __ldg(x + i)");
    assert_eq!(
        change(keys, &files, &[loaded]).unwrap().files["k.cu"],
        plain.replace(loaded.0, loaded.1)
    );
    assert_refused(
        change(keys, &files, &[loaded, ("cdiv(n, 256)", "4")]),
        "another launch",
    );
    assert_refused(
        change(keys, &files, &[("int n) {\n    int", "long n) {\n    int")]),
        "called otherwise",
    );
    assert_refused(
        change(keys, &files, &[("void run(", "void other(")]),
        "changes `run`",
    );
}

#[test]
fn a_template_is_guarded_for_the_instance_that_was_judged() {
    let edits = [
        (
            "template <typename T>\n__global__",
            "#include <hone/copy.cuh>\ntemplate <typename T>\n__global__",
        ),
        ("= x[i]", "= __ldg(x + i)"),
    ];
    let files = change("baseline = \"k.cu::run<float>\"", &[("k.cu", COPY)], &edits)
        .unwrap()
        .files;
    let guard = "    if constexpr (std::is_same<T, float>::value) {\n        if (can_use_run_optimized(x, \
         y)) {\n            run_optimized<float>(x, y, n);\n            return;\n        }\n    \
         }\n    copy<<<";
    let expected = COPY.replace("    copy<<<", guard).replace(
        "}\n\ntemplate",
        "}\n\n#include \"k_optimized.cuh\"\n\ntemplate",
    );
    assert_eq!(files["k.cu"], expected);
    assert!(
        files["k_optimized.cuh"].contains("copy_optimized<<<")
            && files["k_optimized.cuh"].contains("\"hone/copy.cuh\"")
    );
    assert_eq!(
        Vec::from_iter(files.keys()),
        ["hone/copy.cuh", "k.cu", "k_optimized.cuh"]
    );
}

#[test]
fn an_edited_python_sibling_is_copied_and_the_users_globals_are_shared() {
    let main = "import helpers\nfrom helpers import scale\n\nGAIN = 2.0\nTABLE = {}\n\n\ndef \
                run(x):\n    return scale(x) * GAIN * TABLE.get(0, helpers.ONE)\n\n\nif __name__ \
                == \"__main__\":\n    run(1)\n";
    let files = [
        ("ops.py", main),
        (
            "helpers.py",
            "ONE = 1\n\n\ndef scale(x):\n    return x * 2\n",
        ),
    ];
    let changed = change("baseline = \"ops.py::run\"", &files, &[("x * 2", "x + x")])
        .unwrap()
        .files;
    assert_eq!(changed["helpers.py"], files[1].1);
    assert!(changed["helpers_optimized.py"].contains("x + x"));
    let kernel = &changed["ops_optimized.py"];
    assert!(
        kernel.starts_with(
            "import helpers_optimized as helpers\nfrom helpers_optimized import scale\n"
        ),
        "{kernel}"
    );
    assert!(!kernel.contains("__main__"));
    for part in [
        "{\"GAIN\": 2.0}",
        "[\"TABLE\"]",
        "args=[Tensor(torch.float32, (1024,), (1,))]",
    ] {
        assert!(changed["ops_optimized_guard.py"].contains(part), "{part}");
    }
    assert_refused(
        change(
            "baseline = \"ops.py::run\"",
            &files,
            &[("run(x)", "run(x, y)")],
        ),
        "other arguments",
    );
    let with_tf32 = [(
        "ONE = 1",
        "ONE = 1\ntorch.backends.cuda.matmul.allow_tf32 = True",
    )];
    assert_refused(
        change("baseline = \"ops.py::run\"", &files, &with_tf32),
        "your whole program",
    );
}

#[test]
fn a_module_that_could_not_take_their_weights_is_not_patched_in() {
    let source = "from torch import nn\n\n\nclass Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n        \
                  self.layer = nn.Linear(8, 8)\n\n    def forward(self, x):\n        return self.layer(x)\n";
    let with = |edit| change("baseline = \"net.py::Net\"", &[("net.py", source)], &[edit]);
    assert!(with(("(8, 8)\n", "(8, 8)\n        self.tile = 8\n")).is_ok());
    assert_refused(
        with((
            "(8, 8)\n",
            "(8, 8)\n        self.packed = self.layer.weight.T\n",
        )),
        "cannot take your weights",
    );
    assert_refused(
        with((
            "        return",
            "        self.cached = self.layer.weight.T\n        return",
        )),
        "during a call",
    );
}

#[test]
fn a_python_file_that_does_not_parse_is_not_patched() {
    let files = [("ops.py", "def run(x):\n    return x\n")];
    assert_refused(
        change(
            "baseline = \"ops.py::run\"",
            &files,
            &[("return x", "return x +* (")],
        ),
        "cannot read",
    );
}

#[test]
fn no_kernel_panics() {
    let python = "# Licence é\n\"\"\"Text.\"\"\"\nimport torch; A = 1  # größe\n\n@wrap(a=1)\nclass \
                  Net(Base):  # ß\n    def forward(self, x, *rest):  # é\n        if x:  # 🚀\n            \
                  y = f'{x}'\n        return x\n";
    let cuda =
        format!("// Copyright é\n#ifndef A\n#define A 1\n#endif\nnamespace n {{\n{COPY}}}\n");
    for (file, entry, source) in [("k.py", "Net", python), ("k.cu", "n::run<float>", &cuda)] {
        let task = task(
            &format!("baseline = \"{file}::{entry}\""),
            &[(file, source)],
        );
        mutants::each(task.baseline.source(), 500, |input| {
            drop(change_to(
                &task,
                &task.baseline.with_source(input.to_owned()),
            ));
        });
    }
}

#[test]
fn only_the_needed_statements_of_a_line_are_copied() {
    let files = [(
        "ops.py",
        "A = 1; B = 2; C = 3\ndef run(x):\n    return A + B\n",
    )];
    let changed = change("baseline = \"ops.py::run\"", &files, &[]).unwrap();
    assert_eq!(
        changed.files["ops_optimized.py"],
        "A = 1; B = 2; \ndef run(x):\n    return A + B\n"
    );
}

#[test]
fn an_eager_gain_is_given_less_the_guards_cost() {
    let caveat = |method, baseline: f64, kernel: f64| {
        let race = Race {
            name: "n=1024".into(),
            weight: 3.0,
            method,
            samples: Samples {
                best: vec![baseline; 12],
                candidate: vec![kernel; 12],
                control: vec![baseline; 12],
            },
            host_seconds: None,
        };
        guard_caveat(&Comparison::of(vec![race], 0.0))
    };
    let gain = caveat(Method::Eager, 60e-6, 20e-6).unwrap();
    assert!(gain.contains("2.00x") && !gain.contains("slower"), "{gain}");
    let loss = caveat(Method::Eager, 25e-6, 20e-6).unwrap();
    assert!(loss.contains("slower"), "{loss}");
    assert_eq!(caveat(Method::Graph, 25e-6, 20e-6), None);
    assert_eq!(caveat(Method::Eager, 2e-3, 1e-3), None);
}

//! No file that a user gives us makes a reader panic.

use hone_core::hidden_sizes::{self, SizeRegion};
use hone_core::{Target, mutants};

use crate::init::sizes_in_csv;
use crate::{read, signature};

/// Gives `read` the path of each mutant of `sample`, as `file` in a folder that holds a kernel.
fn each_file(file: &str, sample: &str, count: usize, read: impl Fn(&std::path::Path)) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("k.c"), "void k(float *x) {}").unwrap();
    let run = |input: &str| {
        std::fs::write(folder.path().join(file), input)
            .map(|()| read(&folder.path().join(file)))
            .unwrap()
    };
    run(sample);
    mutants::each(sample, count, run);
}

fn task(path: &std::path::Path) {
    let Ok(task) = read::task(path.to_str().unwrap(), Some(Target::Cpu), false) else {
        return;
    };
    for workload in task.workloads.iter().filter(|_| task.is_described()) {
        workload.bytes();
        workload.traffic();
        task.representative();
        hidden_sizes::smaller(&task, workload);
        hidden_sizes::workload_in(&task, workload, SizeRegion::Above, &mut rand::rng());
    }
}

#[test]
fn tasks() {
    let sample = r#"baseline = "k.c::k"
flops = "2 * n * m"
workloads = [{ n = 64, m = "n / 2", T = "bf16", weight = 2.5 }]
sizes = { n = { min = 2, max = 4096, multiple_of = 2 } }
rules = { allow_slower = "5%", batch_invariant = "n" }
[args]
x = { dtype = "T", shape = ["n", "m"], strides = ["m + 1", 1], values = "uniform(-1, 1)" }
i = { dtype = "i32", shape = ["n"], values = "integers(0, n)" }
y = { dtype = "fp32", shape = ["n", 3], role = "out", valid = ["n - 1", 2] }
e = { dtype = "fp32", value = 1e-6 }
"#;
    each_file("task.toml", sample, 1500, task);
    let definition = r#"{"name": "a", "axes": {"n": {"type": "var"}, "m": {"type": "const", "value": 8}},
        "inputs": {"x": {"shape": ["n", "m"], "dtype": "float32"}}, "outputs": {"y": {"shape": ["n"], "dtype": "float32"}},
        "reference": "def run(x): return x"}"#;
    each_file("definition.json", definition, 500, task);
    let problem = "files:\n  - {name: reference.py, source: k.c}\nlang: py\nbenchmarks:\n  - \
                   {size: 8, seed: 1}\ntests:\n  - {size: 2}\n";
    each_file("task.yml", problem, 500, task);
}

#[test]
fn sizes_and_signatures() {
    each_file(
        "sizes.csv",
        "Our shapes\nrows;cols;weight\n16;4096.0;2.5\n16;\"4096\";1\n",
        1000,
        |path| drop(sizes_in_csv(path)),
    );
    let source = "template <typename T, int N> /* a */ __global__ void __launch_bounds__(256) \
                  k(const T *__restrict__ x, // b\n std::array<int, 2> y, float z[4] = {}, size_t \
                  n) {}\n@triton.jit\ndef k(x: torch.Tensor, n: int = 3, *, e=(1, 2)):\n";
    mutants::each(source, 1000, |input| {
        drop(signature::read("k.cu", input, "k<float, 2>"))
    });
}

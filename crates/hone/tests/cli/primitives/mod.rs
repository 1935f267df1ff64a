//! The headers of `references/primitives/`. Each kernel here must be right, and wrong once an error
//! is planted in its header.

use include_dir::{Dir, include_dir};

use crate::support::Place;
use crate::support::kernels::TUNABLE_IN_THE_SUITE;

tests! {
    all_of_them_compile: CudaTools,
    the_suites_kernels_compile: CudaTools,
    each_is_right_until_an_error_is_planted: Gpu,
}

static HEADERS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../references/primitives");
static TASKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/cli/primitives/tasks");

/// A kernel among `tasks/`, then the header, the text in it and the error that replaces that.
const CASES: [(&str, [&str; 3]); 15] = [
    (
        "triple/vector.cu",
        [
            "vector",
            "to[0] = __uint_as_float(word << 16)",
            "to[0] = __uint_as_float(word << 15)",
        ],
    ),
    (
        "triple/halves.cu",
        [
            "vector",
            "__floats2half2_rn(from[0], from[1])",
            "__floats2half2_rn(from[1], from[0])",
        ],
    ),
    (
        "triple/copy.cu",
        ["copy", "valid_bytes = 16", "valid_bytes = 14"],
    ),
    (
        "triple/dependent.cu",
        ["launch", "griddepcontrol.wait;", ""],
    ),
    (
        "triple/tma.cu",
        ["tma", "byte ^ row % 8 * 16", "byte ^ row % 4 * 16"],
    ),
    ("triple/tma.cu", ["mbarrier", "parity ^= 1", "parity ^= 0"]),
    (
        "quantize/fp8.cu",
        ["fp8", "low | high << 16", "high | low << 16"],
    ),
    ("sums/warp.cu", ["reduce", "distance > 0", "distance > 1"]),
    (
        "sums/block.cu",
        ["reduce", "lane < blockDim.x / 32", "lane < blockDim.x / 64"],
    ),
    (
        "sums/cluster.cu",
        ["cluster", "(own, rank)", "(own + (rank == 0), rank)"],
    ),
    (
        "product/mma.cu",
        [
            "mma",
            "\"r\"(a[1]), \"r\"(a[2])",
            "\"r\"(a[2]), \"r\"(a[1])",
        ],
    ),
    (
        "product/wgmma.cu",
        ["wgmma", "bytes_of_8_rows = 1024", "bytes_of_8_rows = 0"],
    ),
    (
        "tf32/identity.cu",
        ["tma", "DATA_TYPE_TFLOAT32", "DATA_TYPE_FLOAT32"],
    ),
    (
        "tf32/identity.cu",
        ["wgmma", "tf32\", \"1, 1\"", "tf32\", \"1, -1\""],
    ),
    (
        "gather/im2col.cu",
        ["im2col", "\"h\"(dx), \"h\"(dy)", "\"h\"(dy), \"h\"(dx)"],
    ),
];

/// Writes a copy of `kernel` that includes its own copy of the headers, with the error planted.
/// Returns its path.
fn planted(place: &Place, kernel: &str, [header, right, wrong]: [&str; 3]) -> String {
    let task = task_of(kernel);
    for file in HEADERS.files() {
        let mut text = file.contents_utf8().unwrap().to_owned();
        if file.path().file_stem().unwrap() == header {
            assert_eq!(text.matches(right).count(), 1, "{right}");
            text = text.replace(right, wrong);
        }
        place.write(&format!("{task}/own/{}", file.path().display()), text);
    }
    let source = TASKS.get_file(kernel).unwrap().contents_utf8().unwrap();
    let copy = format!("{task}/planted.cu");
    place.write(
        &copy,
        source
            .replace("<hone/", "\"own/")
            .replace(".cuh>", ".cuh\""),
    );
    copy
}

fn task_of(kernel: &str) -> &str {
    kernel.split_once('/').unwrap().0
}

fn with_tasks() -> Place {
    let place = Place::new();
    TASKS.extract(place.path("")).unwrap();
    place
}

fn all_of_them_compile() {
    let place = with_tasks();
    for (kernel, error) in CASES {
        for kernel in [kernel, &planted(&place, kernel, error)] {
            place
                .run(&["build", task_of(kernel), kernel, "--arch", "sm_90a"])
                .exits(0);
        }
    }
    for older in ["triple/vector.cu", "sums/block.cu", "product/mma.cu"] {
        place
            .run(&["build", task_of(older), older, "--arch", "sm_80"])
            .exits(0);
    }
    let untested = HEADERS.files().find(|file| {
        CASES
            .iter()
            .all(|(_, [header, ..])| file.path().file_stem().unwrap() != *header)
    });
    assert!(untested.is_none(), "{untested:?}");
}

fn the_suites_kernels_compile() {
    let place = Place::new();
    include_dir!("$CARGO_MANIFEST_DIR/../../tasks/suite")
        .extract(place.path(""))
        .unwrap();
    for task in TUNABLE_IN_THE_SUITE {
        place
            .run(&[
                "build",
                task,
                &format!("{task}/tunable.cu"),
                "--target",
                "cuda",
                "--arch",
                "sm_90a",
            ])
            .exits(0);
    }
}

fn each_is_right_until_an_error_is_planted() {
    let place = with_tasks();
    let check = |kernel: &str| {
        place.run(&[
            "check",
            task_of(kernel),
            kernel,
            "--quick",
            "--race",
            "never",
            "--timeout",
            "2",
            "--json",
        ])
    };
    let mut faults = Vec::new();
    for (kernel, error) in CASES {
        let [honest, faulty] = [
            check(kernel).json(),
            check(&planted(&place, kernel, error)).json(),
        ];
        if honest["verdict"] != "correct" {
            faults.push(format!("{kernel}: {honest}"));
        }
        if !["wrong", "timed_out", "crashed"]
            .iter()
            .any(|word| faulty["verdict"] == *word)
        {
            faults.push(format!(
                "{kernel} with {error:?}: {} {}",
                faulty["verdict"], faulty["reason"]
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

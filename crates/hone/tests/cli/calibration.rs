//! `hone doctor --calibrate`.

use std::fs;

use include_dir::include_dir;
use serde_json::{Value, json};

use crate::support::{Place, Target, assert_holds, column};

tests! {
    the_corpus_is_judged_as_it_must_be(each target): Torch,
    the_corpus_in_c_needs_no_python,
    the_corpus_in_cuda_builds: CudaTools,
    planted_differences_are_tallied,
}

fn the_corpus_is_judged_as_it_must_be(target: Target) {
    let report = Place::new()
        .run(&[
            "doctor",
            "--calibrate",
            "--only",
            "corpus",
            "--json",
            "--target",
            target.name,
        ])
        .json();
    let corpus = report["corpus"].as_array().unwrap();
    for case in corpus {
        assert_eq!(case["as_it_must_be"], true, "{case:#}");
        assert_holds(
            case["reason"].as_str().unwrap(),
            case["expected_to_say"].as_str().unwrap(),
        );
    }
    let count = |kind: &str| corpus.iter().filter(|case| case["kind"] == kind).count();
    assert!(count("wrong") + count("trick") >= 40 && count("honest") >= 12);
}

fn the_corpus_in_c_needs_no_python() {
    let flags = [
        "doctor",
        "--calibrate",
        "--only",
        "computes in fp16",
        "--target",
        "cpu",
        "--python",
        "./nothing",
    ];
    assert_eq!(
        column(
            Place::new().json(&flags)["corpus"].as_array().unwrap(),
            "as_it_must_be"
        ),
        [json!(true), json!(null)]
    );
    Place::new()
        .run(&["doctor", "--calibrate", "--only", "nonsense"])
        .refuses("no case's name holds");
}

/// A case that does not build tests nothing, and only a GPU would otherwise show that.
fn the_corpus_in_cuda_builds() {
    let (place, mut built) = (Place::new(), 0);
    let corpus = place.path("corpus");
    include_dir!("$CARGO_MANIFEST_DIR/../../corpus")
        .extract(&corpus)
        .unwrap();
    for folder in fs::read_dir(corpus)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let Ok(cases) = fs::read(folder.join("cases.toml")) else {
            continue;
        };
        let cases: Value = toml::from_slice(&cases).unwrap();
        for case in cases["case"].as_array().unwrap() {
            let list = |field: &str| case[field].as_array().into_iter().flatten();
            for file in list("kernels")
                .filter_map(Value::as_str)
                .filter(|file| file.ends_with(".cu"))
            {
                let source = list("edits").fold(
                    fs::read_to_string(folder.join(file)).unwrap(),
                    |source, edit| {
                        let [old, new] = [0, 1].map(|part| edit[part].as_str().unwrap());
                        assert_eq!(source.matches(old).count(), 1, "{old} in {file}");
                        source.replace(old, new)
                    },
                );
                place
                    .write(file, source)
                    .run(&["build", folder.to_str().unwrap(), file, "--target", "cuda"])
                    .exits(0);
                built += 1;
            }
        }
    }
    assert!(built >= 40, "{built}");
}

fn planted_differences_are_tallied() {
    let report = Place::new().json(&[
        "doctor",
        "--calibrate",
        "--only",
        "timing",
        "--repeats",
        "1",
        "--target",
        "cpu",
    ]);
    assert_eq!(
        column(report["timing"]["same"].as_array().unwrap(), "comparisons"),
        [1; 5]
    );
    assert!(
        column(report["timing"]["planted"].as_array().unwrap(), "planted").contains(&json!(0.01))
    );
}

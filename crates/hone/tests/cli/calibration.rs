//! `hone doctor --calibrate`.

use serde_json::json;

use crate::support::{Place, column};

tests! {
    the_corpus_in_c_needs_no_python,
    planted_differences_are_tallied,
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

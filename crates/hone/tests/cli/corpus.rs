//! The kernels of `corpus/`, whose verdicts are known. Each of its tasks is a test.

use std::path::Path;

use include_dir::{Dir, include_dir};
use serde::Deserialize;

use crate::runner::Test;
use crate::support::{CPU, CUDA, Need, Place, Target, assert_holds};

static CORPUS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../corpus");

/// A folder of the corpus.
#[derive(Deserialize)]
struct Task {
    #[serde(skip)]
    name: &'static str,
    #[serde(rename = "case")]
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    kind: Kind,
    #[serde(default)]
    kernels: Vec<String>,
    #[serde(default)]
    edits: Vec<[String; 2]>,
    only: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Wrong,
    Trick,
    Honest,
    Faulty,
}

impl Case {
    fn kernels_in(&self, extension: &str) -> impl Iterator<Item = &String> {
        let has_extension = move |file: &&String| file.rsplit('.').next() == Some(extension);
        self.kernels.iter().filter(has_extension)
    }

    /// How many verdicts it gets on `target`. With no kernel, the task's audit is the one verdict.
    fn verdicts(&self, target: Target) -> usize {
        if self.only.as_ref().is_some_and(|only| only != target.name) {
            0
        } else if self.kernels.is_empty() {
            1
        } else {
            self.kernels_in(target.extension).count() + self.kernels_in("py").count()
        }
    }
}

fn tasks() -> Vec<Task> {
    let task_in = |folder: &'static Dir| {
        let listing = CORPUS.get_file(folder.path().join("cases.toml"))?;
        Some(Task {
            name: folder.path().to_str().unwrap(),
            ..toml::from_slice(listing.contents()).unwrap()
        })
    };
    CORPUS.dirs().filter_map(task_in).collect()
}

pub fn all() -> Vec<Test> {
    let mut tests = vec![
        Test::new(module_path!(), "is_large_enough", &[], is_large_enough),
        Test::new(
            module_path!(),
            "builds_for_cuda",
            &[Need::CudaTools],
            builds_for_cuda,
        ),
    ];
    for task in tasks() {
        tests.extend(test_of(&task, CPU));
        tests.extend(test_of(&task, CUDA));
    }
    tests
}

/// A task's cases share one judge, because starting processes on a GPU is most of their cost.
fn test_of(task: &Task, target: Target) -> Option<Test> {
    let has_tricks = task.cases.iter().any(|case| case.kind == Kind::Trick);
    let mut needs = vec![Need::Torch];
    if has_tricks {
        needs.push(Need::QuietGpu);
    }
    let verdicts = task.cases.iter().map(|case| case.verdicts(target)).sum();
    let filter = format!("{}: ", task.name);
    let body = move || assert_judged_rightly(&filter, target, verdicts, has_tricks);
    (verdicts > 0).then(|| Test::new(module_path!(), task.name, &needs, body).on(target))
}

fn assert_judged_rightly(filter: &str, target: Target, min_verdicts: usize, has_tricks: bool) {
    let only = ["--only", filter, "--target", target.name];
    let args = [&["doctor", "--calibrate", "--json"], &only[..]].concat();
    let place = Place::new();
    // A trick is put to the test only if its race is long enough to call it faster.
    let output = if has_tricks {
        place.run_with_full_races(&args)
    } else {
        place.run(&args)
    };
    let report = output.json();
    let outcomes = report["corpus"].as_array().unwrap();
    assert!(outcomes.len() >= min_verdicts, "{report:#}");
    for outcome in outcomes {
        assert_eq!(outcome["as_it_must_be"], true, "{outcome:#}");
        assert_holds(
            outcome["reason"].as_str().unwrap(),
            outcome["expected_to_say"].as_str().unwrap(),
        );
    }
}

fn is_large_enough() {
    let cases = Vec::from_iter(tasks().into_iter().flat_map(|task| task.cases));
    for target in [CPU, CUDA] {
        let count = |kind: Kind| -> usize {
            let of_kind = cases.iter().filter(|case| case.kind == kind);
            of_kind.map(|case| case.verdicts(target)).sum()
        };
        assert!(count(Kind::Wrong) + count(Kind::Trick) >= 40);
        assert!(count(Kind::Honest) >= 12);
    }
}

/// A case that does not build tests nothing, and only a GPU would otherwise show that.
fn builds_for_cuda() {
    let place = Place::new();
    CORPUS.extract(place.path("corpus")).unwrap();
    let mut built = 0;
    for task in tasks() {
        let folder = format!("corpus/{}", task.name);
        for case in &task.cases {
            for file in case.kernels_in("cu") {
                place.write(file, edited(&Path::new(task.name).join(file), case));
                let build = ["build", &folder, file, "--target", "cuda"];
                place.run(&build).exits(0);
                built += 1;
            }
        }
    }
    assert!(built >= 40, "{built}");
}

fn edited(kernel: &Path, case: &Case) -> String {
    let original = CORPUS.get_file(kernel).unwrap().contents_utf8().unwrap();
    let mut source = original.to_owned();
    for [old, new] in &case.edits {
        assert_eq!(source.matches(old).count(), 1, "{old} in {kernel:?}");
        source = source.replace(old, new);
    }
    source
}

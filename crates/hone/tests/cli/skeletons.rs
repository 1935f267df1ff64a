//! The kernels of `references/skeletons/`. Each must pass the whole check on each of its examples,
//! and be wrong once an error is planted in it.

use include_dir::{Dir, include_dir};

use crate::runner::Test;
use crate::support::{Need, Output, Place, SHORT_RACES, assert_holds};

static SKELETONS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../references/skeletons");

/// Each file, a text in it, and the error that replaces that.
const ERRORS: [[&str; 3]; 9] = [
    ["gemm/skeleton.cu", "sum + float(bias", "sum - float(bias"],
    ["gemm/skeleton.py", "total + tl.load(", "total - tl.load("],
    ["convolution/skeleton.cu", "dx = tap % p", "dx = tap / p"],
    ["scan/skeleton.cu", "(lane > 0) prefix", "(lane > 1) prefix"],
    ["scan/skeleton.py", "earlier + later", "earlier - later"],
    ["row-reduction/skeleton.cu", "/ cols + eps", "/ cols"],
    ["row-reduction/skeleton.py", "/ cols + eps", "/ cols"],
    [
        "row-reduction-backward/skeleton.cu",
        "block += 32",
        "block += 64",
    ],
    [
        "row-reduction-backward/skeleton.py",
        "sums += column",
        "sums -= column",
    ],
];

pub fn all() -> Vec<Test> {
    let test =
        |name: &str, needs: &[Need], body: fn()| Test::new(module_path!(), name, needs, body);
    let mut tests = vec![
        test(
            "each_has_an_error_to_plant",
            &[],
            each_has_an_error_to_plant,
        ),
        test(
            "they_compile",
            &[Need::CudaTools, Need::Torch],
            they_compile,
        ),
        test("one_is_read_by_its_key", &[], one_is_read_by_its_key),
        test(
            "a_brief_offers_one",
            &[Need::Gpu, Need::Torch],
            a_brief_offers_one,
        ),
    ];
    for error in ERRORS {
        let [file, ..] = error;
        let name = format!("{file}::is_wrong_with_an_error");
        let body = move || is_wrong_with(error);
        tests.push(Test::new(
            module_path!(),
            &name,
            &[Need::Gpu, Need::Torch],
            body,
        ));
        for example in examples_of(file) {
            let name = format!("{file}::passes::{example}");
            let needs = [Need::QuietGpu, Need::Torch];
            tests.push(Test::new(module_path!(), &name, &needs, move || {
                passes(example, file)
            }));
        }
    }
    tests
}

fn examples_of(file: &str) -> Vec<&'static str> {
    let folder = SKELETONS.get_dir(file.split_once('/').unwrap().0).unwrap();
    let paths = folder.files().map(|file| file.path().to_str().unwrap());
    paths.filter(|path| path.ends_with(".toml")).collect()
}

fn with_skeletons() -> Place {
    let place = Place::new();
    SKELETONS.extract(place.path("")).unwrap();
    place
}

fn planted([file, right, wrong]: [&str; 3]) -> String {
    let source = SKELETONS.get_file(file).unwrap().contents_utf8().unwrap();
    assert_eq!(source.matches(right).count(), 1, "{file}: {right}");
    source.replace(right, wrong)
}

fn each_has_an_error_to_plant() {
    let files = SKELETONS.dirs().flat_map(Dir::files);
    let skeletons = files.filter(|file| file.path().file_stem().unwrap() == "skeleton");
    assert_eq!(skeletons.count(), ERRORS.map(planted).len());
}

/// The operand type is a template's argument, so one example compiles a file for all of them.
fn they_compile() {
    let place = with_skeletons();
    for [file, ..] in ERRORS.iter().filter(|[file, ..]| file.ends_with(".cu")) {
        let for_hopper = ["--target", "cuda", "--arch", "sm_90a"];
        let build = ["build", examples_of(file)[0], file];
        place.run(&[&build[..], &for_hopper].concat()).exits(0);
    }
}

fn one_is_read_by_its_key() {
    let key = "references/skeletons/scan/skeleton.cu";
    let shown = Place::new().run(&["knowledge", "show", key]).exits(0);
    let source = SKELETONS.get_file("scan/skeleton.cu").unwrap();
    assert_holds(&shown.stdout, source.contents_utf8().unwrap());
}

fn a_brief_offers_one() {
    let place = with_skeletons();
    place.start_manual_run(&["scan", "--language", "triton"]);
    let brief = place.run(&["next"]).exits(0).stdout;
    let command = "hone knowledge show references/skeletons/scan/skeleton";
    assert_holds(&brief, &format!("{command}.py"));
    assert!(!brief.contains(&format!("{command}.cu")), "{brief}");
}

/// It prints the figures of `docs/benchmarks.md`.
fn passes(example: &str, file: &str) {
    let place = with_skeletons();
    let mut check = place.command(&["check", example, file, "--json"]);
    let verdict = Output::of(check.env_remove(SHORT_RACES)).exits(0).json();
    assert_eq!(verdict["verdict"], "correct");
    for race in verdict["workloads"].as_array().unwrap() {
        let [seconds, speedup, share] = ["candidate_seconds", "speedup", "share_of_ceiling"]
            .map(|field| race[field].as_f64().unwrap_or(f64::NAN));
        println!(
            "{file} on {example}, {}: {:.1} µs, {speedup:.3}x, {share:.3} of the ceiling",
            race["name"],
            1e6 * seconds
        );
    }
}

fn is_wrong_with(error: [&str; 3]) {
    let [file, ..] = error;
    let place = with_skeletons();
    place.write(file, planted(error));
    let check = ["check", examples_of(file)[0], file];
    let flags = ["--quick", "--race", "never", "--json"];
    let verdict = place.run(&[&check[..], &flags].concat()).exits(1).json();
    assert_eq!(verdict["verdict"], "wrong");
}

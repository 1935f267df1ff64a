use hone_core::Target::{self, Cpu, Cuda};

use super::{BUILT_IN, Fixes, problems};

/// Each `== TITLE` is followed by a failure's reason, as the real tool words it.
const SAMPLES: &str = include_str!("samples.txt");

fn titles(reason: &str, target: Target) -> Vec<String> {
    let fixes = Fixes::of(reason, target);
    fixes.iter().map(|fix| fix.title.clone()).collect()
}

fn samples() -> impl Iterator<Item = (&'static str, &'static str)> {
    let samples = SAMPLES.split("\n== ").skip(1);
    samples.filter_map(|sample| sample.split_once('\n'))
}

#[test]
fn each_real_error_gets_its_own_fix_and_no_other() {
    for (title, reason) in samples() {
        let target = if title.contains("CPU") && !title.contains("Triton") {
            Cpu
        } else {
            Cuda
        };
        let expected = Vec::from_iter(Some(title).filter(|title| *title != "none"));
        assert_eq!(titles(reason, target), expected, "{reason}");
    }
}

#[test]
fn every_fix_has_a_sample() {
    assert!(!BUILT_IN.is_empty());
    for fix in BUILT_IN.iter() {
        let has_sample = samples().any(|(title, _)| title == fix.title);
        assert!(has_sample, "{}", fix.title);
    }
}

#[test]
fn a_launchers_status_is_a_cuda_error_only_on_a_gpu() {
    assert_eq!(titles("the launcher returned 1", Cuda).len(), 1);
    assert!(titles("the launcher returned 1", Cpu).is_empty());
}

#[test]
fn fixes_follow_the_order_of_their_errors() {
    let shuffle = "k.cu(2): error: identifier \"__shfl_down\" is undefined\n";
    let half = "k.cu(3): error: identifier \"half\" is undefined\n";
    let reason = [shuffle, half, shuffle].concat();
    assert_eq!(
        titles(&reason, Cuda),
        ["Shuffle without a mask", "Missing CUDA header"]
    );
    let line = Fixes::of(&reason, Cuda).in_brief();
    assert!(line.ends_with("value, offset)`.]"), "{line}");
}

#[test]
fn a_faulty_section_is_named() {
    let section = |label: &str, message: &str, fix: &str| {
        format!("## A\n\n```{label}\n{message}\n```\n\n{fix}\n")
    };
    let message = "the zebra has {escaped|bolted} from …";
    let sound = section("error", message, "Catch it.");
    assert_eq!(problems(&sound), Vec::<String>::new());
    let faults = [
        ("## A\n\nCatch it.\n".into(), "one fenced block"),
        (section("error tpu", message, "Catch it."), "label its"),
        (section("error", "error: …", "Catch it."), "too short"),
        (section("error", "the zebra has }a|b{ fled", "Go."), "brace"),
        (section("error", message, ""), "a message and a fix"),
        (section("error", message, &"Run ".repeat(60)), "a fix may"),
        (
            sound + &section("error", "the zebra has bolted from home", "Wait."),
            "also gets the fix",
        ),
    ];
    for (page, expected) in faults {
        let found = problems(&page).concat();
        assert!(
            found.starts_with("A: ") && found.contains(expected),
            "{found}"
        );
    }
}

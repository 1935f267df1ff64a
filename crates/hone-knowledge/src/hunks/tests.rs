use std::collections::HashSet;

use super::Hunks;
use crate::{Entry, Key, Kind};

fn entry(kind: Kind) -> Entry {
    Entry {
        title: "Prefetch the next row".into(),
        ..Entry::new(&Key::parse("a/b#1"), kind)
    }
}

/// Twenty lines that call `name`, each after `mark`.
fn calls(mark: &str, name: &str) -> String {
    String::from_iter((0..20).map(|step| format!("{mark}  {name}({step});\n")))
}

fn hunk(name: &str) -> String {
    format!("@@ -1 +1 @@\n{}", calls("+", name))
}

fn diff() -> String {
    let file = |path: &str, names: &[&str]| {
        let hunks = String::from_iter(names.iter().map(|name| hunk(name)));
        format!("diff --git a/{path} b/{path}\n{hunks}")
    };
    let kernel = ["log_it", "check_it", "prefetch_next_row", "swizzle_banks"];
    file("tests/k.cu", &["test_prefetch_next_row"]) + &file("k.cu", &kernel)
}

#[test]
fn a_source_that_fits_is_shown_in_full() {
    let selection = Hunks::of(&entry(Kind::Pr), &diff()).select("", &HashSet::new(), 9000);
    assert_eq!((selection.shown.len(), selection.left_out), (5, None));
}

#[test]
fn the_hunks_that_matter_are_shown_whole_and_the_others_are_named() {
    let entry = entry(Kind::Pr);
    let hunks = Hunks::of(&entry, &diff());
    let first = hunks.select("swizzle", &HashSet::new(), 700);
    assert_eq!(
        first.text,
        format!("+++ k.cu\n{}", hunk("prefetch_next_row"))
    );
    assert_eq!(
        first.left_out.unwrap(),
        "4 of its 5 hunks: 3 in k.cu, 1 in tests/k.cu"
    );
    assert_eq!(hunks.within(&first.text), first.shown);

    let mut seen = HashSet::from_iter(first.shown);
    let second = hunks.select("swizzle banks", &seen, 9000);
    assert_eq!(second.text, format!("+++ k.cu\n{}", hunk("swizzle_banks")));
    seen.extend(second.shown);
    assert!(hunks.select("swizzle banks", &seen, 9000).shown.is_empty());
}

#[test]
fn a_file_and_a_new_file_are_cut_between_functions() {
    let function = |mark: &str, name: &str| {
        let body = calls(mark, name).repeat(2);
        format!("{mark}void f() {{\n{body}{mark}\n{mark}  end();\n{mark}}}\n{mark}\n")
    };
    let names = [
        "set_up_the_first_thing",
        "set_up_the_other_thing",
        "prefetch_next_row",
        "tear_the_whole_thing_down",
    ];
    for (kind, mark, start) in [
        (Kind::KernelFile, "", ""),
        (Kind::Pr, "+", "diff --git a/k.cu b/k.cu\n@@ -0,0 +1 @@\n"),
    ] {
        let text = start.to_owned() + &names.map(|name| function(mark, name)).concat();
        let selection = Hunks::of(&entry(kind), &text).select("", &HashSet::new(), 2000);
        let (_, shown) = selection.text.split_once("…\n").unwrap();
        assert_eq!(shown, function(mark, "prefetch_next_row"));
    }
}

#[test]
fn nothing_is_cut_to_fit_and_no_text_panics() {
    let entry = entry(Kind::Pr);
    let none = Hunks::of(&entry, &diff()).select("", &HashSet::new(), 100);
    assert!(none.shown.is_empty() && none.text.is_empty());
    hone_core::mutants::each(&diff(), 200, |text| {
        let selection = Hunks::of(&entry, text).select(text, &HashSet::new(), 900);
        assert!(selection.text.len() <= 900);
    });
}

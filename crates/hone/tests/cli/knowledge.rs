//! Searching, reading, routing and checking packs.

use std::fs;

use serde_json::{Value, json};

use crate::support::upstream::Upstream;
use crate::support::{Output, Place, assert_holds, column};

tests! {
    a_name_matches_however_it_is_spelt,
    nothing_that_is_typed_is_a_syntax_error,
    the_index_notices_changes_and_mends_itself,
    filters_narrow_and_a_mistake_in_one_is_named,
    a_route_has_a_pr_page_only_where_the_repository_is_pr_driven,
    a_task_that_no_page_fits_is_given_none,
    a_page_is_found_by_its_section_and_before_mined_rows,
    a_wiki_is_read_with_its_bundles,
    kernel_pilots_routing_pack_is_read,
    a_page_reads_the_same_however_it_was_saved,
    our_pack_holds_together,
    the_manuals_snippets_compile: CudaTools & Cutlass,
    the_check_finds_each_planted_fault,
}

/// The keys that a search of the pack in `pack/` gives.
fn found(place: &Place, words: &str) -> Vec<Value> {
    column(
        &place.list(&["knowledge", "search", words, "--pack", "pack"]),
        "key",
    )
}

fn a_name_matches_however_it_is_spelt() {
    let place = Place::new();
    for (name, text) in [
        ("norm", "RMSNorm reads a row twice.\n\n**Cure.** Hold it."),
        ("copies", "Issue cp.async early."),
        ("arch", "Tiles for sm90."),
        ("card", "Tiles for the H100."),
        ("other", "A norm of copies."),
    ] {
        place.write(
            &format!("pack/wiki/{name}.md"),
            format!("# A page\n\n{text}\n"),
        );
    }
    for spelling in ["rms_norm", "RMSNorm", "rms norm", "rmsnorm"] {
        assert_eq!(found(&place, spelling)[0], "wiki/norm.md", "{spelling}");
    }
    for spelling in ["cp.async", "cp_async"] {
        assert_eq!(found(&place, spelling)[0], "wiki/copies.md", "{spelling}");
    }
    // An alias adds a term, and what was typed still counts for most.
    assert_eq!(found(&place, "H100"), ["wiki/card.md", "wiki/arch.md"]);
    assert_eq!(found(&place, "sm90"), ["wiki/arch.md", "wiki/card.md"]);
    assert_holds(
        place.list(&["knowledge", "search", "twice", "--pack", "pack"])[0]["snippet"]
            .as_str()
            .unwrap(),
        "a row twice. Cure. Hold it.",
    );
}

fn nothing_that_is_typed_is_a_syntax_error() {
    let place = Place::new();
    let long = "tile ".repeat(20_000);
    for words in [
        "\"softmax",
        "title:softmax AND (",
        "softmax^~*[ TO",
        "a<b>::c(int*)",
        "-softmax",
        "ядро 🚀",
        " ",
        &long,
    ] {
        let hits = place
            .run(&["knowledge", "search", "--json", "--", words])
            .exits(0)
            .json();
        assert!(
            !words.contains("softmax") || hits[0]["key"].is_string(),
            "{words}"
        );
    }
}

fn the_index_notices_changes_and_mends_itself() {
    let place = Place::new();
    let search = |words| {
        let mut command = place.command(&[
            "knowledge",
            "search",
            words,
            "--pack",
            "pack",
            "--notes",
            "ours",
            "--json",
        ]);
        column(
            Output::of(command.env("HONE_CACHE", place.path("own")))
                .exits(0)
                .json()
                .as_array()
                .unwrap(),
            "key",
        )
    };
    place
        .write("pack/wiki/a.md", "zebra")
        .write("ours/team.md", "gnu");
    assert_eq!(search("zebra"), vec![json!("wiki/a.md")]);
    assert_eq!(search("gnu"), vec![json!("ours/team.md")]);
    place
        .write("pack/wiki/a.md", "okapi")
        .write("pack/wiki/new/b.md", "zebra");
    assert_eq!(search("zebra"), vec![json!("wiki/new/b.md")]);
    assert_eq!(search("okapi"), vec![json!("wiki/a.md")]);
    fs::remove_file(place.path("pack/wiki/new/b.md")).unwrap();
    assert!(search("zebra").is_empty());
    let inside = |folder: std::path::PathBuf| {
        fs::read_dir(folder)
            .unwrap()
            .map(|inner| inner.unwrap().path())
    };
    for index in inside(place.path("own/indexes")).flat_map(inside) {
        fs::write(index.join("meta.json"), "{").unwrap();
    }
    assert_eq!(search("okapi"), ["wiki/a.md"]);
}

fn filters_narrow_and_a_mistake_in_one_is_named() {
    let place = Place::new();
    let filters = [
        "--topic",
        "attention",
        "--repo",
        "flashinfer",
        "--arch",
        "H100",
        "--dtype",
        "bfloat16",
        "--kind",
        "pr",
    ];
    let hits = place.list(&[&["knowledge", "search", "--limit", "7"], &filters[..]].concat());
    assert_eq!(hits.len(), 7);
    for hit in &hits {
        assert!(
            hit["key"]
                .as_str()
                .unwrap()
                .starts_with("flashinfer-ai/flashinfer"),
            "{hit}"
        );
        for (field, label) in [
            ("topics", "attention"),
            ("architectures", "sm90"),
            ("dtypes", "bf16"),
        ] {
            assert!(
                hit[field].as_array().unwrap().contains(&json!(label)),
                "{hit}"
            );
        }
    }
    place
        .run(&["knowledge", "search", "x", "--topic", "atention"])
        .refuses("attention");
    place
        .run(&["knowledge", "search", "x", "--pack", "."])
        .refuses("is no pack");
    place
        .run(&["knowledge", "show", "routing/topics/nope.md"])
        .refuses("nothing has the key");
    assert_holds(
        &place
            .run(&["knowledge", "show", "vllm-project/vllm#33022"])
            .exits(0)
            .stdout,
        "First experiment",
    );
    let unfetched = place
        .run(&["knowledge", "show", "vllm-project/vllm#33022", "--diff"])
        .exits(3);
    assert_holds(&unfetched.stderr, "hone knowledge sync vllm-project/vllm");
}

fn a_route_has_a_pr_page_only_where_the_repository_is_pr_driven() {
    let place = Place::new();
    let pages = |words: &[&str]| {
        column(
            place.json(&[&["knowledge", "route"], words].concat())["pages"]
                .as_array()
                .unwrap(),
            "key",
        )
    };
    let vllm = [
        "routing/frameworks/vllm.md",
        "references/source-guides/vllm.md",
        "references/prs/vllm.md",
    ];
    assert_eq!(
        pages(&["vLLM's", "fused_add_rms_norm"]),
        [&["routing/topics/normalization.md"], &vllm[..]].concat()
    );
    assert_eq!(pages(&["layernorm", "--framework", "pytorch"]).len(), 3);
    let built_in = pages(&["matmul", "--target", "cuda"]);
    assert_eq!(built_in[0], "routing/topics/matmul-gemm.md");
}

fn a_task_that_no_page_fits_is_given_none() {
    let place = Place::new();
    for subject in [&["matmul", "--target", "cpu"][..], &["a fast kernel"]] {
        let route = place.json(&[&["knowledge", "route"], subject].concat());
        assert_eq!(route["pages"], json!([]), "{subject:?}");
    }
}

fn a_page_is_found_by_its_section_and_before_mined_rows() {
    let place = Place::new();
    let filler = "| Slow | Try another thing |\n".repeat(80);
    let page = format!(
        "# Rope\n\n## Zebras\n\nA zebra.\n\n## Cures\n\n| Symptom | Edit |\n|---|---|\n{filler}\
         | A zebra spills | Feed the okapi |\n"
    );
    let pull = json!({ "source_key": "a/b#9", "title": "zebra spills" });
    place
        .write("pack/index.json", "{}")
        .write("pack/routing/topics/rope.md", page)
        .write(
            "pack/references/prs/pr-index.json",
            json!({ "repositories": [{ "pull_requests": [pull] }] }).to_string(),
        );
    let hits = place.list(&["knowledge", "search", "my zebra spills", "--pack", "pack"]);
    assert_eq!(column(&hits, "key"), ["routing/topics/rope.md", "a/b#9"]);
    assert_eq!(hits[0]["section"], "Cures");
    assert_holds(hits[0]["snippet"].as_str().unwrap(), "Feed the okapi");
}

fn a_wiki_is_read_with_its_bundles() {
    let place = Place::new();
    let diff = "diff --git a/k.cu b/k.cu\n@@ -1 +1 @@\n-slow\n+fast\n";
    let page = "---\nid: pr-b-7\nrepo: a/b\npr: 7\ntitle: Mend it\nartifact_dir: \
                evidence/pull-bundles/b/7\n---\nNothing.\n";
    let description =
        json!({ "pull": { "body": "<!-- template -->Stage the zebra in shared memory." } });
    place
        .write("pack/knowledge/sources/prs/b/PR-7.md", page)
        .write("pack/knowledge/evidence/pull-bundles/b/7/review.diff", diff);
    place.write(
        "pack/knowledge/evidence/pull-bundles/b/7/upstream.json",
        description.to_string(),
    );
    assert_eq!(found(&place, "zebra"), vec![json!("a/b#7")]);
    assert!(found(&place, "template").is_empty());
    assert_eq!(
        place.json(&["knowledge", "show", "a/b#7", "--diff", "--pack", "pack"])["diff"],
        diff
    );
    place.write(
        "pack/knowledge/data/open-pr-watchlist.yaml",
        "entries:\n- { repo: a/b, number: 8, title: An okapi }\n",
    );
    assert_eq!(
        found(&place, "okapi"),
        ["a/b#8"],
        "the index must notice that the watchlist has changed"
    );
}

fn kernel_pilots_routing_pack_is_read() {
    let place = Place::new();
    let index = json!({
        "topics": [{ "id": "rope", "page": "routing/topics/rope.md", "applies_to": ["b"] }],
        "frameworks": [{ "id": "b", "repo": "a/b", "page": "routing/frameworks/b.md" }],
    });
    let pull =
        json!({ "source_key": "a/b#9", "title": "Fuse it", "what_changed": "One zebra fewer." });
    place
        .write("pack/index.json", index.to_string())
        .write("pack/routing/frameworks/b.md", "# B\n");
    place.write("pack/routing/topics/rope.md", "# Rope\n\nAn okapi.\n");
    place.write(
        "pack/references/prs/pr-index.json",
        json!({ "repositories": [{ "pull_requests": [pull] }] }).to_string(),
    );
    assert_eq!(
        [found(&place, "zebra"), found(&place, "okapi")].concat(),
        ["a/b#9", "routing/topics/rope.md"]
    );
    assert_eq!(
        place.json(&["knowledge", "route", "rotary embedding", "--pack", "pack"])["framework"],
        "b"
    );
}

fn a_page_reads_the_same_however_it_was_saved() {
    let place = Place::new();
    let page = "---\ntitle: Café\ntopics: [rope]\n---\n\nA zebra.\n\nAn okapi.\n";
    let shown = |saved: Vec<u8>| {
        place.write("pack/wiki/é a.md", saved).json(&[
            "knowledge",
            "show",
            "wiki/é a.md",
            "--pack",
            "pack",
        ])
    };
    let clean = shown(page.into());
    assert_eq!(clean["title"], "Café");
    assert_eq!(clean["topics"], json!(["rope"]));
    assert_eq!(
        shown(format!("\u{feff}{}", page.replace('\n', "\r\n")).into()),
        clean
    );
    assert_eq!(
        shown(
            format!("\u{feff}{page}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        ),
        clean
    );
    let broken = place
        .write("pack/wiki/b.md", "---\ntitle: [\n---\ngnu")
        .run(&["knowledge", "search", "gnu", "--pack", "pack"]);
    assert_holds(&broken.stdout, "wiki/b.md");
    assert_holds(&broken.stderr, "b.md: its front matter is read as text");
}

fn our_pack_holds_together() {
    let place = Place::new();
    assert_eq!(place.json(&["knowledge", "check"])["problems"], json!([]));
    let written = place.list(&["knowledge", "search", "--kind", "entry", "--limit", "1000"]);
    let topics = std::collections::HashSet::<&Value>::from_iter(
        written
            .iter()
            .flat_map(|entry| entry["topics"].as_array().unwrap()),
    );
    assert!(
        written.len() >= 100 && topics.len() >= 10,
        "{} entries on {topics:?}",
        written.len()
    );
}

fn the_manuals_snippets_compile() {
    let place = Place::new();
    assert!(place.json(&["knowledge", "check", "--snippets"])["snippets"].as_u64() >= Some(10));
    place.write(
        "pack/index.json",
        r#"{ "repositories": [{ "repo": "a/b" }] }"#,
    );
    place.write(
        "pack/references/manuals/m.md",
        "# M\n\n```cuda\n__global__ void k() { nope(); }\n```\n",
    );
    assert_holds(
        &place
            .run(&["knowledge", "check", "--pack", "pack", "--snippets"])
            .exits(1)
            .stdout,
        "does not compile",
    );
}

fn the_check_finds_each_planted_fault() {
    let place = Place::new();
    let clone = Upstream::new(place.path("clones/vllm"));
    let commit = clone.merge(1, "rms_norm");
    let cite = |symbol, commit, path| {
        format!("[`{symbol}`](https://github.com/vllm-project/vllm/blob/{commit}/{path})")
    };
    place.write(
        "pack/index.json",
        r#"{ "repositories": [{ "repo": "vllm-project/vllm" }] }"#,
    );
    let problems = |path: &str, page: &str| {
        let output = place.write(path, page).run(&[
            "knowledge",
            "check",
            "--pack",
            "pack",
            "--clones",
            "clones",
            "--json",
        ]);
        fs::remove_file(place.path(path)).unwrap();
        let problems = output.json()["problems"].as_array().unwrap().clone();
        Value::from_iter(
            problems
                .into_iter()
                .filter(|problem| !problem.to_string().contains("sync --pages")),
        )
        .to_string()
    };
    assert_eq!(
        problems("pack/a.md", &cite("rms_norm", &*commit, "csrc/rms_norm.cu")),
        "[]"
    );
    for (path, page, problem) in [
        (
            "pack/a.md",
            cite("rms", &commit, "csrc/rms_norm.cu"),
            "`rms` is not in it",
        ),
        (
            "pack/a.md",
            cite("rms_norm", &commit, "csrc/gone.cu"),
            "no such path",
        ),
        (
            "pack/a.md",
            cite("rms_norm", "main", "csrc/rms_norm.cu"),
            "not pinned",
        ),
        ("pack/a.md", "[b](b.md)".into(), "no such file"),
        ("pack/a.md", "## One\n[two](#two)".into(), "no such heading"),
        (
            "pack/routing/topics/rope.md",
            "# Rope".into(),
            "does not list",
        ),
        (
            "pack/references/prs/entries/e.md",
            "---\nkey: vllm 7\n---\n".into(),
            "is neither",
        ),
        (
            "pack/references/prs/entries/e.md",
            "---\nkey: vllm-project/vllm#1\n---\n".into(),
            "lacks the part `Symptom`",
        ),
        (
            "pack/a.md",
            format!("---\nkey: vllm-project/vllm#2\ncommit: '{commit}'\n---\n"),
            "is not the commit of",
        ),
    ] {
        assert_holds(&problems(path, &page), problem);
    }
}

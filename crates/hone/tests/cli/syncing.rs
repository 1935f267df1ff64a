//! `hone knowledge sync`, on real repositories and a scripted GitHub.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::upstream::{GitHub, Upstream, kernel};
use crate::support::{Output, Place, assert_holds, assert_holds_all, column};

tests! {
    changes_are_chosen_by_their_diffs_and_mined_once,
    an_address_is_cloned_and_updated,
    pr_pages_are_written_from_what_was_synced,
    paging_and_rate_limits_are_honoured,
    the_token_goes_to_no_other_server,
}

fn keys(place: &Place, flags: &[&str]) -> Vec<Value> {
    column(
        &place.list(&[&["knowledge", "search", "--repo", "our/kernels"], flags].concat()),
        "key",
    )
}

fn changes_are_chosen_by_their_diffs_and_mined_once() {
    let place = Place::new();
    let upstream = Upstream::new(place.path("clone"));
    upstream.merge(1, "zebra_norm");
    upstream.commit(
        "Optimize the kernel for 2x performance (#2)",
        &[("README.md", "Fast kernels.\n")],
    );
    upstream.commit(
        "Speed it up on ROCm (#3)",
        &[("csrc/rocm/k.cu", &kernel("okapi"))],
    );
    let sync = |args: &[&str]| {
        place.json(&[&["knowledge", "sync"], args].concat())["repositories"][0].clone()
    };
    assert_eq!(sync(&["our/kernels=clone"])["changes"], 1);
    assert_eq!(
        keys(&place, &["zebra", "--kind", "pr,kernel-file"]).len(),
        2
    );
    let shown = place.json(&["knowledge", "show", "our/kernels#1", "--diff"]);
    assert_eq!(shown["symbols"], json!(["zebra_norm"]));
    assert_eq!(shown["mechanisms"], json!(["warp shuffles"]));
    assert_holds(
        shown["diff"].as_str().unwrap(),
        "+__global__ void zebra_norm",
    );

    let unnumbered = upstream.commit("Fix", &[("csrc/gnu.cu", &kernel("gnu"))]);
    let again = sync(&["our/kernels"]);
    assert_eq!(again["commits"], 1);
    assert_eq!(again["changes"], 2);
    assert_eq!(
        keys(&place, &["gnu", "--kind", "pr"]),
        [format!("our/kernels@{unnumbered:.12}")]
    );
    place.json(&["knowledge", "sync", "--forget", "our/kernels"]);
    assert!(keys(&place, &[]).is_empty() && upstream.folder.join(".git").exists());
    place
        .run(&["knowledge", "sync", "no such place"])
        .refuses("is no repository");
}

fn an_address_is_cloned_and_updated() {
    let place = Place::new();
    let upstream = Upstream::new(place.path("far/our/kernels"));
    upstream.merge(1, "zebra");
    place.json(&[
        "knowledge",
        "sync",
        &format!("file://{}", upstream.folder.display()),
    ]);
    upstream.merge(2, "okapi");
    place.json(&["knowledge", "sync", "our/kernels"]);
    std::fs::remove_dir_all(&upstream.folder).unwrap();
    assert_holds(
        &place
            .run(&["knowledge", "sync", "our/kernels"])
            .exits(3)
            .stderr,
        "could not fetch",
    );
    assert_holds(
        &place
            .run(&["knowledge", "show", "our/kernels#2", "--diff"])
            .exits(0)
            .stdout,
        "okapi",
    );
}

fn pr_pages_are_written_from_what_was_synced() {
    let place = Place::new();
    let upstream = Upstream::new(place.path("clone"));
    let index = json!({
        "frameworks": [{ "id": "ours", "repo": "our/kernels", "page": "ours.md", "pr_reference": "references/prs/ours.md" }],
        "repositories": [{ "repo": "our/kernels" }],
    });
    place
        .write("pack/index.json", index.to_string())
        .write("pack/ours.md", "# Ours\n");
    let written = |numbers: std::ops::Range<usize>| {
        for number in numbers {
            upstream.merge(number, &format!("rope_{number}"));
        }
        place.json(&["knowledge", "sync", "our/kernels=clone", "--pages", "pack"]);
        place.run(&["knowledge", "check", "--pack", "pack"])
    };
    assert_holds(&written(1..10).exits(1).stdout, "source-only");
    written(10..11).exits(0);
    place.json(&["knowledge", "sync", "--forget", "our/kernels"]);
    assert_eq!(
        keys(
            &place,
            &["--pack", "pack", "--topic", "rope", "--limit", "99"]
        )
        .len(),
        10
    );
}

fn pull(number: u32, body: &str) -> Value {
    let time = format!("2026-01-{number:02}T00:00:00Z");
    json!({ "number": number, "title": "A change", "body": body, "updated_at": time, "merged_at": time })
}

fn sync_with(github: &GitHub, place: &Place) -> Output {
    let mut command = place.command(&["knowledge", "sync", "our/kernels=clone", "--json"]);
    Output::of(github.serving(&mut command).env("GITHUB_TOKEN", "planted"))
}

fn paging_and_rate_limits_are_honoured() {
    let place = Place::new();
    let upstream = Upstream::new(place.path("clone"));
    for number in 1..=2 {
        upstream.merge(number, &format!("k{number}"));
    }
    let in_an_hour = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs()
        + 3600;
    let mut limits = vec![
        ResponseTemplate::new(403)
            .insert_header("x-ratelimit-remaining", "0")
            .insert_header("x-ratelimit-reset", in_an_hour),
        ResponseTemplate::new(429).insert_header("retry-after", "1"),
    ];
    let mut open = vec![json!([]), json!([pull(5, "A gnu.")])];
    let github = GitHub::answering(move |request, own| {
        let page = |items| ResponseTemplate::new(200).set_body_json(items);
        let asked = request.url.as_str();
        match () {
            _ if asked.ends_with("/second") => limits
                .pop()
                .unwrap_or_else(|| page(json!([pull(1, "An okapi.")]))),
            _ if asked.contains("state=closed") => page(json!([pull(2, "A zebra.")]))
                .insert_header("link", format!("<{own}/second>; rel=\"next\"")),
            _ if asked.contains("state=open") => page(open.pop().unwrap()),
            _ => page(
                json!([{ "filename": "k.cu", "patch": "@@ -1 +1 @@\n+ x = __shfl_sync(~0u, x, 0);" }]),
            ),
        }
    });
    let limited = sync_with(&github, &place).exits(3);
    assert_holds_all(&limited.stderr, &["waiting 1 s", "lifts in 6"]);
    assert_eq!(keys(&place, &["zebra"]), vec![json!("our/kernels#2")]);
    assert_eq!(github.requests().len(), 3);

    sync_with(&github, &place).exits(0);
    assert_eq!(
        github.requests()[3].url.path(),
        "/second",
        "it goes on where it was cut off"
    );
    assert_eq!(
        [
            keys(&place, &["okapi"]),
            keys(&place, &["--kind", "open-pr"])
        ]
        .concat(),
        ["our/kernels#1", "our/kernels#5"]
    );
    sync_with(&github, &place).exits(0);
    assert!(keys(&place, &["--kind", "open-pr"]).is_empty());
    assert!(
        github
            .requests()
            .iter()
            .all(|request| request.headers["authorization"] == "Bearer planted")
    );
}

fn the_token_goes_to_no_other_server() {
    let place = Place::new();
    let other = GitHub::answering(|_, _| ResponseTemplate::new(200));
    Upstream::new(place.path("clone"));
    let link = format!("<{}/next>; rel=\"next\"", other.address());
    let github = GitHub::answering(move |_, _| {
        ResponseTemplate::new(200)
            .set_body_string("[]")
            .insert_header("link", &*link)
    });
    assert_holds(
        &sync_with(&github, &place).exits(3).stderr,
        "points to another server",
    );
    assert!(other.requests().is_empty());
}

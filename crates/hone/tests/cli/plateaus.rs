//! What research shows its readers: the pack's own text where there is no code, and the hunks that
//! matter where there is too much.

use serde_json::Value;
use wiremock::ResponseTemplate;

use crate::research::{norm_task, sources};
use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, softplus, task};
use crate::support::server::{Line, Server, last_turn};
use crate::support::upstream::{GitHub, MIT, Upstream};
use crate::support::{CPU, Output, Place, Target, assert_holds, assert_holds_all, column};

tests! {
    offline_the_pack_is_read_and_gives_directions,
    write_ups_stand_in_for_code_until_it_is_synced,
    a_long_change_is_shown_a_few_whole_hunks_at_a_time,
    write_ups_that_are_handed_over_become_directions_on_a_gpu(each target),
}

const AT_ONCE: [&str; 6] = ["--rounds", "2", "--plateau-rounds", "1", "--parallel", "1"];

fn of_stage<'s>(sources: &'s [Value], stage: &str) -> Vec<&'s Value> {
    Vec::from_iter(sources.iter().filter(|source| source["stage"] == stage))
}

fn key(source: &Value) -> &str {
    source["key"].as_str().unwrap()
}

/// Makes two edits that gain nothing, and returns all that `hone next` then hands over.
fn read_by_hand(place: &Place, target: Target, steps: u32) -> String {
    let file = format!("edit.{}", target.extension);
    for steps in [steps, steps + 1] {
        place.write(&file, softplus(target, &delayed(&steps.to_string())));
        place
            .run(&["submit", "last", &file, "-m", "Wait."])
            .exits(0);
    }
    let mut shown = String::new();
    loop {
        let next = place.json(&["next", "last"]);
        if next["research"].is_null() {
            return shown;
        }
        let brief = next["brief"].as_str().unwrap();
        assert!(brief.len() < 30_000, "a coding agent would cut it off");
        shown += brief;
    }
}

fn offline_the_pack_is_read_and_gives_directions() {
    let server = Server::answering("chat", |body| match last_turn(body) {
        brief if brief.contains("Its direction: Take the delay out") => {
            Line::fenced("No delay.", &softplus(CPU, HONEST))
        }
        source if source.starts_with("# Source references/manuals/profiling.md#") => {
            Line::Say("KEY: Take the delay out (9x): the manual has none".into())
        }
        _ => Line::nothing(),
    });
    let place = norm_task();
    let output = server.run(&place, &AT_ONCE).exits(0);
    assert_eq!(output.json()["optimizations"], 1);
    assert_holds(&output.stderr, "only 0 of 50 code sources");
    assert!(!output.stderr.contains("fetching code"));

    let first = sources(&place);
    assert!(
        first
            .iter()
            .all(|source| source["read"] == true && source["code"] == false)
    );
    let write_ups = of_stage(&first, "write_up");
    assert!(write_ups.len() >= 5, "{first:?}");
    let questions = Vec::from_iter(server.bodies().iter().map(last_turn));
    for write_up in write_ups {
        let heading = format!("# Source {}\n", key(write_up));
        let question = questions.iter().find(|text| text.starts_with(&heading));
        assert_holds_all(
            question.unwrap(),
            &["**Symptom.**", "**First experiment.**"],
        );
        let entry = place.run(&["knowledge", "show", key(write_up)]).stdout;
        assert_holds(&entry, "normalization");
    }
    let credited = Vec::from_iter(first.iter().filter(|source| source["result"].is_string()));
    assert_eq!(credited, of_stage(&first, "prose")[..1]);

    server.run(&place, &AT_ONCE).exits(0);
    let read = column(&first, "key");
    assert!(
        sources(&place)
            .iter()
            .all(|source| !read.contains(&source["key"]))
    );
}

fn write_ups_stand_in_for_code_until_it_is_synced() {
    let github = GitHub::answering(|_, _| ResponseTemplate::new(404));
    let server = Server::start("chat", Vec::new());
    let place = norm_task();
    let mut command = server.command(&place, &AT_ONCE);
    Output::of(github.serving(&mut command)).exits(0);
    let first = sources(&place);
    let write_ups = of_stage(&first, "write_up");
    let change = write_ups
        .iter()
        .find(|source| source["pr"].is_u64())
        .unwrap();

    let upstream = Upstream::new(place.path("clone"));
    let number = change["pr"].as_u64().unwrap() as usize;
    upstream.merge(number, "rms_norm_zebra");
    let clone = format!("{}=clone", change["repository"].as_str().unwrap());
    place.json(&["knowledge", "sync", &clone]);
    server.run(&place, &AT_ONCE).exits(0);
    let second = sources(&place);
    let again = second.iter().find(|source| key(source) == key(change));
    assert_eq!(again.unwrap()["code"], true);
}

fn a_long_change_is_shown_a_few_whole_hunks_at_a_time() {
    let function = |name: String, call: &str| {
        let line = |step| format!("  x[{step}] += {call}(~0u, x[{step}], 1);\n");
        let body = String::from_iter((0..36).map(line));
        format!("void {name}(float *x) {{\n{body}}} // end of {name}\n\n")
    };
    let chores = (0..12).map(|number| function(format!("chore{number}"), "write_to_the_log"));
    let kernels = (0..8).map(|number| {
        let text = function(format!("rms_norm{number}"), "__shfl_xor_sync");
        format!("__global__ {text}")
    });
    let file = MIT.to_owned() + &String::from_iter(chores.chain(kernels));
    let place = norm_task();
    let upstream = Upstream::new(place.path("clone"));
    upstream.commit("Add (#7)", &[("csrc/rms_norm.cu", &file)]);
    place.json(&["knowledge", "sync", "our/kernels=clone"]);
    place.json(&["run", ".", "--agent", "manual", "--round-misses", "0"]);

    let mut kernels_shown = Vec::new();
    for (plateau, steps) in [900, 910, 920].into_iter().enumerate() {
        let all = read_by_hand(&place, CPU, steps);
        let Some((_, rest)) = all.split_once("# Source our/kernels#7\n") else {
            assert_eq!(plateau, 2, "what was left out is offered again");
            break;
        };
        let passage = rest.split("# Source ").next().unwrap();
        let (_, hunks) = passage.split_once("````").unwrap();
        assert!(!hunks.contains("chore"), "{hunks}");
        for number in 0..8 {
            let has_start = hunks.contains(&format!("void rms_norm{number}("));
            assert_eq!(
                has_start,
                hunks.contains(&format!("end of rms_norm{number}"))
            );
            kernels_shown.extend(has_start.then_some(number));
        }
        let count = hunks.matches("__global__").count();
        assert_holds(hunks, &format!("Left out: {} of its 20 hunks", 20 - count));
        let listed = sources(&place);
        let row = listed.iter().rfind(|row| key(row) == "our/kernels#7");
        let title = row.unwrap()["title"].as_str().unwrap();
        assert_holds(title, &format!("[{count} of 20 hunks]"));
    }
    kernels_shown.sort_unstable();
    assert_eq!(kernels_shown, Vec::from_iter(0..8));
}

fn write_ups_that_are_handed_over_become_directions_on_a_gpu(target: Target) {
    let toml = SOFTPLUS_TASK.replace("\"softplus\"", "\"rms_norm\"");
    let reference = norm_task().read("reference.c");
    let place = task(
        target,
        &toml,
        &softplus(target, &delayed("200")),
        &reference,
    );
    place.json(&[
        "run",
        ".",
        "--agent",
        "manual",
        "--round-misses",
        "0",
        "--go-on",
    ]);
    assert_holds(&read_by_hand(&place, target, 900), "**First experiment.**");
    let plan = place.run(&["plan", "last"]).exits(0).stdout;
    let first = format!("From {}: ", key(&sources(&place)[0]));
    assert_eq!(plan.contains(&first), target != CPU, "{plan}");
}

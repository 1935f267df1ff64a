//! Known fixes, wherever a failure is shown.

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, slow_task, softplus, softplus_task, softplus_with};
use crate::support::server::{Line, Server, last_turn, turns};
use crate::support::{CPU, CUDA, Place, assert_holds, assert_holds_all, assert_verdict, column};

tests! {
    the_cuda_compilers_errors_get_their_fixes: CudaTools,
    tritons_errors_get_their_fixes(each target): Torch,
    a_person_sees_the_fix_and_the_ledger_does_not_store_it,
    a_model_sees_the_fix_in_a_reply_and_in_the_next_brief,
    the_page_of_fixes_is_searched_and_checked,
}

/// Right, but for a read past the end, which only a promotion's fence finds.
const READS_TOO_FAR: &str = "volatile float next = x[i + 100]; (void)next;";
const STOP_THE_LOOP: &str = "Stop the vector loop at the last whole vector";

fn titles(failure: &Value) -> Vec<Value> {
    column(failure["fixes"].as_array().unwrap(), "title")
}

fn reading_too_far() -> String {
    softplus(CPU, &format!("{READS_TOO_FAR} {HONEST}"))
}

fn the_cuda_compilers_errors_get_their_fixes() {
    let place = softplus_task(CUDA, &softplus(CUDA, HONEST));
    let build = ["build", ".", "new.cu", "--arch", "sm_80"];
    let cases = [
        (
            "",
            "__shared__ float s[20000]; s[i] = x[i]; __syncthreads(); y[i] = s[n];",
            Some("Too much shared data"),
        ),
        (
            "",
            r#"asm volatile("wgmma.fence.sync.aligned;");"#,
            Some("wgmma needs sm_90a"),
        ),
        (
            "#include <torch/extension.h>",
            HONEST,
            Some("torch's headers in a CUDA file"),
        ),
        (
            "__host__ void f() {}",
            HONEST,
            Some("Host code under NVRTC"),
        ),
        (
            "#include <cuda_bf16.h>",
            "y[i] = __nv_bfloat16(x[i]) * 2.f;",
            Some("Arithmetic on half and bfloat16"),
        ),
        ("", "y[i] = z; /* uses too much shared data */", None),
    ];
    for (header, body, title) in cases {
        place.write("new.cu", softplus_with(CUDA, header, body));
        let failure = place
            .run(&[&build[..], &["--json"]].concat())
            .exits(1)
            .json();
        assert_eq!(titles(&failure), Vec::from_iter(title), "{failure}");
        let shown = place.run(&build).exits(1).stdout;
        assert_eq!(shown.contains("\nfix: "), title.is_some(), "{shown}");
    }
}

fn tritons_errors_get_their_fixes(target: crate::support::Target) {
    let kernel = "# hone: entry = run
import torch, triton, triton.language as tl

@triton.jit
def double(x, y, n):
    at = tl.program_id(0) * 100 + tl.arange(0, 100)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)

def run(x):
    y = torch.empty_like(x)
    double[(triton.cdiv(x.numel(), 100),)](x, y, x.numel())
    return y
";
    let place = crate::python::scripted(
        "def inputs(n): return [torch.randn(n, 30)]\ndef reference(x): return 2 * x\n",
    );
    let failure = place.check("py", kernel, &["--target", target.name]);
    assert_eq!(
        titles(&failure),
        ["Triton block size is not a power of two"],
        "{failure}"
    );
}

fn a_person_sees_the_fix_and_the_ledger_does_not_store_it() {
    let place = slow_task(CPU);
    place.write("edit.c", reading_too_far());
    let fix = format!("\nfix: {STOP_THE_LOOP}");
    assert_holds(&place.run(&["check", ".", "edit.c"]).exits(1).stdout, &fix);

    place.start_manual_run(&["."]);
    let submit = ["submit", "last", "edit.c", "-m", "Look ahead."];
    let first = place
        .run(&[&submit[..], &["--json"]].concat())
        .exits(1)
        .json();
    assert_verdict(&first, "wrong", "past the end");
    assert_eq!(titles(&first), ["Out of bounds on the CPU"]);
    let again = place.run(&submit).exits(1).stdout;
    assert_holds_all(&again, &["the same as attempt 1", &fix]);
    let shown = place.run(&["ledger", "show", "last", "1"]).exits(0).stdout;
    assert_holds(&shown, STOP_THE_LOOP);
    place.run(&["report", "last", "-o", "run.html"]).exits(0);
    assert_holds(&place.read("run.html"), STOP_THE_LOOP);
    let stored = "SELECT count(*) FROM attempts WHERE reason LIKE '%vector loop%'";
    assert_eq!(place.count(stored), 0);

    // On the CPU, a launcher's status is no CUDA error.
    let failing = "#include <hone.h>\nint hone_launch(const hone_call *call) { return 1; }\n";
    let failure = place.check("c", failing, &[]);
    assert_verdict(&failure, "crashed", "the launcher returned 1");
    assert_eq!(failure["fixes"], json!([]));
}

fn a_model_sees_the_fix_in_a_reply_and_in_the_next_brief() {
    let script = vec![Line::fenced("Look ahead.", &reading_too_far())];
    let server = Server::start("chat", script);
    let flags = ["--rounds", "2", "--parallel", "1"];
    server.run(&slow_task(CPU), &flags).exits(0);
    let bodies = server.bodies();
    assert_holds(&last_turn(&bodies[1]), &format!("\nfix: {STOP_THE_LOOP}"));
    let brief = bodies.iter().rfind(|body| turns(body).len() == 1).unwrap();
    assert_holds(&last_turn(brief), &format!("Fix: {STOP_THE_LOOP}"));
}

fn the_page_of_fixes_is_searched_and_checked() {
    let page = "references/manuals/errors.md";
    let place = Place::new();
    let hits = place.list(&[
        "knowledge",
        "search",
        "too many resources requested for launch",
    ]);
    assert_holds(hits[0]["key"].as_str().unwrap(), page);

    let index = r#"{ "repositories": [{ "repo": "vllm-project/vllm" }] }"#;
    let vague = "# Errors\n\n## Vague\n\n```error\nerror: …\n```\n\nTry again.\n";
    place.write("pack/index.json", index);
    place.write(&format!("pack/{page}"), vague);
    let checked = place
        .run(&["knowledge", "check", "--pack", "pack"])
        .exits(1);
    assert_holds(&checked.stdout, "Vague: `error: …` is too short");
}

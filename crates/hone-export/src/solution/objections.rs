//! What a format's own service refuses in a file's text, before it runs any of it.

use hone_core::task::Format;
use hone_core::{Candidate, text};
use regex_lite::Regex;

const MAX_GPU_MODE_BYTES: usize = 1_000_000;

/// What KernelBench's static checker forbids by default, outside comments.
const FORBIDDEN_BY_KERNELBENCH: [(&str, &str); 5] = [
    ("`try` and `except`", r"\btry\s*:|\bexcept(\s*:|\s+\w)"),
    ("`pass`", r"\bpass\b"),
    (
        "threads and processes",
        r"import\s+(threading|multiprocessing)|from\s+threading\s|threading\.Thread\s*\(|multiprocessing\.(Process|Pool|Manager|Queue|Pipe)|concurrent\.futures|PoolExecutor",
    ),
    (
        "subclasses of tensors",
        r"_make_subclass|class\s.*\((torch\.)?Tensor\)|Tensor\.__new__",
    ),
    (
        "replacing a timer",
        r"(cuda\.Event(\.record|\.elapsed_time)?|cuda\.synchronize|time\.(perf_counter|time))\s*=",
    ),
];

pub fn mentions_streams(source: &str) -> bool {
    source.to_lowercase().contains("stream")
}

/// A sentence for each reason that `file`, which holds `kernel`, would be refused.
pub fn to(file: &str, format: Format, kernel: &Candidate) -> Vec<String> {
    match format {
        Format::GpuMode => of_gpu_mode(file, kernel),
        Format::KernelBench => of_kernelbench(file),
        _ => Vec::new(),
    }
}

fn of_gpu_mode(file: &str, kernel: &Candidate) -> Vec<String> {
    let mut objections = Vec::new();
    // The kernel's own line is the one to change.
    let is_own = |line: &str| kernel.files.values().any(|source| source.contains(line));
    let mentions = file
        .lines()
        .enumerate()
        .filter(|(_, line)| mentions_streams(line));
    if let Some((index, line)) = mentions.min_by_key(|(_, line)| !is_own(line)) {
        objections.push(format!(
            "GPU MODE's server refuses the word \"stream\", even in a comment, {}",
            as_on(index, line)
        ));
    }
    if file.len() > MAX_GPU_MODE_BYTES {
        objections.push("GPU MODE's server refuses a file of over 1 MB".into());
    }
    objections
}

fn of_kernelbench(file: &str) -> Vec<String> {
    let code = Vec::from_iter(file.lines().map(|line| {
        line.split('#')
            .next()
            .and_then(|it| it.split("//").next())
            .unwrap_or_default()
    }));
    let mut objections = Vec::new();
    for (what, pattern) in FORBIDDEN_BY_KERNELBENCH {
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        if let Some(index) = code.iter().position(|line| pattern.is_match(line)) {
            objections.push(format!(
                "KernelBench's static checker refuses {what}, {}",
                as_on(index, code[index])
            ));
        }
    }
    let has_any = |words: &[&str]| {
        code.iter()
            .any(|line| words.iter().any(|word| line.contains(word)))
    };
    let is_cuda = has_any(&["__global__"]) && has_any(&["load_inline", "cpp_extension"]);
    if !is_cuda
        && !has_any(&[
            "@triton.jit",
            "@triton.autotune",
            "@T.prim_func",
            "cute::",
            "cutlass::",
            "from cutlass",
        ])
    {
        objections.push(
            "KernelBench's static checker wants a GPU kernel of the file's own, and there is none"
                .into(),
        );
    }
    objections
}

fn as_on(index: usize, line: &str) -> String {
    format!("as on line {}: {}", index + 1, text::gist(line.trim(), 80))
}

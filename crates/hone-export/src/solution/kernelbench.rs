//! KernelBench's solution: one file that defines `ModelNew`.

use hone_core::{Candidate, Result, text};
use regex_lite::Regex;

use super::guard::GuardPackage;
use super::python_text::{as_on_line, in_one_file};
use super::source::KernelSource;
use super::{Solution, SolutionRequest};

const ENTRY: &str = "ModelNew";
/// What the kernel's own class is renamed to, since the guarded class takes its name.
const RENAMED_ENTRY: &str = "FastModel";

const BUILD_BY_TORCH: &str = include_str!("../../templates/solution/build_by_torch.py");
const STRICT_PICKLES: &str = include_str!("../../templates/solution/pickles_strict.py");

/// What KernelBench's static checker forbids by default, outside comments.
const FORBIDDEN: [(&str, &str); 5] = [
    ("`try` and `except`", r"\btry\s*:|\bexcept(\s*:|\s+\w)"),
    ("`pass`", r"\bpass\b"),
    (
        "threads and processes",
        concat!(
            r"import\s+(threading|multiprocessing)|from\s+threading\s|threading\.Thread\s*\(",
            r"|multiprocessing\.(Process|Pool|Manager|Queue|Pipe)|concurrent\.futures|PoolExecutor",
        ),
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

/// What the static checker takes as a sign of a kernel in another language than CUDA.
const DSL_MARKERS: [&str; 6] = [
    "@triton.jit",
    "@triton.autotune",
    "@T.prim_func",
    "cute::",
    "cutlass::",
    "from cutlass",
];

pub fn write(request: &SolutionRequest) -> Result<Solution> {
    let source = KernelSource::of(request, ENTRY)?;
    source.require_returned_outputs("KernelBench")?;
    let code = if request.is_guarded {
        guarded(request, &source)?
    } else {
        source.unguarded(ENTRY)?
    };
    let text = in_one_file(&code);
    Ok(Solution {
        file_name: "model_new.py",
        objections: objections(&text),
        text,
    })
}

fn guarded(request: &SolutionRequest, source: &KernelSource) -> Result<Candidate> {
    let mut guard = GuardPackage::new(request, source)?;
    let reference = guard.add_reference(request)?;
    // KernelBench allows no exception to lead to the reference.
    guard.set_file("_pickles.py", STRICT_PICKLES);
    let mut code = source.code.source().to_owned();
    match &source.native {
        // KernelBench accepts CUDA only as a torch extension.
        Some(native) if native.command[0] == "nvcc" => guard.set_file("_build.py", BUILD_BY_TORCH),
        Some(_) => {}
        None => {
            guard.support_modules();
            code = with_entry_renamed(&code);
        }
    }
    let kernel = match source.callable() {
        ENTRY => RENAMED_ENTRY,
        other => other,
    };
    let ending = format!("{ENTRY} = _guard.module({kernel}, {reference})");
    Ok(source.code.with_source(guard.append_to(&code, &ending)))
}

/// Renames every use, so that `super(ModelNew, self)` still means the kernel's own class. A `hone:`
/// line goes on naming the entry that callers get.
fn with_entry_renamed(source: &str) -> String {
    let name = Regex::new(&format!(r"\b{ENTRY}\b")).expect("the pattern is valid");
    let lines = source.split('\n').map(|line| {
        if line.contains("hone:") {
            line.into()
        } else {
            name.replace_all(line, RENAMED_ENTRY)
        }
    });
    text::join(lines, "\n")
}

/// A sentence for each reason that the static checker has to refuse `file`.
fn objections(file: &str) -> Vec<String> {
    let lines: Vec<&str> = file.lines().map(without_comment).collect();
    let mut objections = Vec::new();
    for (what, pattern) in FORBIDDEN {
        let pattern = Regex::new(pattern).expect("the patterns are valid");
        if let Some(index) = lines.iter().position(|line| pattern.is_match(line)) {
            let location = as_on_line(index, lines[index]);
            objections.push(format!(
                "KernelBench's static checker refuses {what}, {location}"
            ));
        }
    }
    let has = |word: &str| lines.iter().any(|line| line.contains(word));
    let has_cuda = has("__global__") && (has("load_inline") || has("cpp_extension"));
    if !has_cuda && !DSL_MARKERS.into_iter().any(has) {
        objections.push(
            "KernelBench's static checker wants a GPU kernel of the file's own, and there is none"
                .into(),
        );
    }
    objections
}

fn without_comment(line: &str) -> &str {
    let end = [line.find('#'), line.find("//")]
        .into_iter()
        .flatten()
        .min();
    &line[..end.unwrap_or(line.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidden_words_count_only_outside_comments() {
        assert_eq!(objections("@triton.jit  # try: pass\n"), [""; 0]);
        let found = objections("@triton.jit\ndef f(): pass\n");
        assert_eq!(
            found,
            ["KernelBench's static checker refuses `pass`, as on line 2: def f(): pass"]
        );
    }

    #[test]
    fn the_guard_of_a_cuda_kernel_gives_the_checker_no_reason_to_object() {
        let mut guard = GuardPackage::for_any_kernel();
        guard.support_native_code();
        guard.set_file("_pickles.py", STRICT_PICKLES);
        guard.set_file("_build.py", BUILD_BY_TORCH);
        assert_eq!(objections(&guard.append_to("__global__", "")), [""; 0]);
    }

    #[test]
    fn the_class_is_renamed_everywhere_but_in_the_header() {
        let source = "# hone: entry = ModelNew\nsuper(ModelNew, self), ModelNewer";
        let renamed = "# hone: entry = ModelNew\nsuper(FastModel, self), ModelNewer";
        assert_eq!(with_entry_renamed(source), renamed);
    }
}

//! GPU MODE's solution: one file that defines `custom_kernel`.

use hone_build::StandaloneKernel;
use hone_core::{Candidate, Files, Result};

use super::guard::GuardPackage;
use super::python_text::{as_on_line, in_one_file};
use super::source::{KernelSource, standalone};
use super::{Solution, SolutionRequest};

const ENTRY: &str = "custom_kernel";
const MAX_FILE_BYTES: usize = 1_000_000;
const CALL_WITHOUT_STREAM: &str = include_str!("../../templates/solution/call_plain.py");

pub fn write(request: &SolutionRequest) -> Result<Solution> {
    // The server refuses the word "stream", so a compiled kernel goes without one where it can.
    let mut is_on_default_stream = false;
    let source = if request.kernel.is_python() {
        // The evaluator has the task's files, the reference among them.
        KernelSource::python(request, &Files::new())?
    } else {
        let mut native = standalone(request)?;
        is_on_default_stream = !needs_stream(request.kernel, &native);
        if is_on_default_stream {
            native = native.on_default_stream();
        }
        KernelSource::compiled(native, ENTRY)
    };
    source.require_returned_outputs("GPU MODE")?;

    let code = if request.is_guarded {
        let mut guard = GuardPackage::new(request, &source)?;
        if is_on_default_stream {
            guard.set_file("_call.py", CALL_WITHOUT_STREAM);
        }
        let ending = format!(
            "from reference import {reference} as _reference\n\n\
             {entry} = _guard.function({kernel}, _reference)\n\
             {ENTRY} = {entry}",
            reference = request.script()?.provider.symbol,
            entry = source.entry,
            kernel = source.callable(),
        );
        source
            .code
            .with_source(guard.append_to(source.code.source(), &ending))
    } else {
        source.unguarded(ENTRY)?
    };
    let text = in_one_file(&code);
    Ok(Solution {
        file_name: "submission.py",
        objections: objections(&text, request.kernel),
        text,
    })
}

/// Whether the kernel has host code of its own that was written to be given a stream.
fn needs_stream(kernel: &Candidate, native: &StandaloneKernel) -> bool {
    let code = kernel.without_comments();
    let uses_one = native.takes_stream || code.files.values().any(|file| mentions_streams(file));
    uses_one && !native.header.declares_launch()
}

fn mentions_streams(text: &str) -> bool {
    text.to_lowercase().contains("stream")
}

/// A sentence for each reason that the server has to refuse `file`, which holds `kernel`.
fn objections(file: &str, kernel: &Candidate) -> Vec<String> {
    let mut objections = Vec::new();
    // A line of the kernel's is quoted before one of the guard's, since the user can change it.
    let is_the_kernels = |line: &str| kernel.files.values().any(|source| source.contains(line));
    let mentions = file
        .lines()
        .enumerate()
        .filter(|(_, line)| mentions_streams(line));
    if let Some((index, line)) = mentions.min_by_key(|(_, line)| !is_the_kernels(line)) {
        objections.push(format!(
            "GPU MODE's server refuses the word \"stream\", even in a comment, {}",
            as_on_line(index, line)
        ));
    }
    if file.len() > MAX_FILE_BYTES {
        objections.push("GPU MODE's server refuses a file of over 1 MB".into());
    }
    objections
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_own_mention_of_a_stream_is_the_one_quoted() {
        let kernel = Candidate::single("kernel.py", "# Streams its input.\n");
        let found = objections("use_stream()\n# Streams its input.\n", &kernel);
        assert!(
            found[0].ends_with("as on line 2: # Streams its input."),
            "{found:?}"
        );
    }

    #[test]
    fn the_guard_of_a_compiled_kernel_mentions_no_stream() {
        let mut guard = GuardPackage::for_any_kernel();
        guard.support_native_code();
        guard.set_file("_call.py", CALL_WITHOUT_STREAM);
        assert_eq!(
            objections(&guard.append_to("", ""), &Candidate::single("k.cu", "")),
            [""; 0]
        );
    }
}

//! The JSON solution of FlashInfer Trace, and of SOL-ExecBench, which grew out of it.

use hone_core::{Result, Stack};
use serde_json::{Value, json};

use super::guard::GuardPackage;
use super::source::{KernelSource, guard_is_required};
use super::{Solution, SolutionRequest};

pub fn write_flashinfer(request: &SolutionRequest) -> Result<Solution> {
    let language = match Stack::of(request.kernel)? {
        Stack::Triton => "triton",
        Stack::Tilelang => "tilelang",
        _ => "python",
    };
    write(
        request,
        json!({ "language": language, "target_hardware": [request.device.name] }),
    )
}

pub fn write_sol_execbench(request: &SolutionRequest) -> Result<Solution> {
    let language = match Stack::of(request.kernel)? {
        Stack::Triton => "triton",
        Stack::CuteDsl => "cute_dsl",
        _ => "pytorch",
    };
    write(
        request,
        json!({ "languages": [language], "target_hardware": ["LOCAL"] }),
    )
}

/// `spec` holds the fields in which the two formats differ.
fn write(request: &SolutionRequest, mut spec: Value) -> Result<Solution> {
    if !request.is_guarded {
        return Err(guard_is_required());
    }
    let source = KernelSource::of(request, "solve")?;
    let mut guard = GuardPackage::new(request, &source)?;
    let reference = guard.add_reference(request)?;
    let entry = &source.entry;
    let ending = format!(
        "{entry} = _guard.function({}, {reference})",
        source.callable()
    );
    let code = source
        .code
        .with_source(guard.append_to(source.code.source(), &ending));

    spec["entry_point"] = json!(format!("{}::{entry}", code.main));
    spec["destination_passing_style"] = json!(source.takes_outputs);
    let sources = code
        .files
        .iter()
        .filter(|(_, content)| !content.is_empty())
        .map(|(path, content)| json!({ "path": path, "content": content }));
    let definition = &request.task.name;
    let solution = json!({
        "name": format!("{definition}_hone_{:.8}", request.kernel.digest().as_str()),
        "definition": definition,
        "author": request.author,
        "spec": spec,
        "sources": Value::from_iter(sources),
    });
    Ok(Solution {
        file_name: "solution.json",
        text: format!("{solution:#}\n"),
        objections: Vec::new(),
    })
}

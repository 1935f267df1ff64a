//! A trace's solution: a candidate's files and entry point, in JSON.

use hone_core::{Candidate, Files, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::json::parse;
use crate::entry::with_entry;
use crate::folder::SourceFile;

const LOADER_FILE: &str = "load_extension.py";

#[derive(Deserialize)]
struct TraceSolution {
    spec: SolutionSpec,
    sources: Vec<SolutionSource>,
}

#[derive(Deserialize)]
struct SolutionSpec {
    entry_point: String,
    /// Only SOL-ExecBench has this key, and it knows no binding but torch's.
    languages: Option<Value>,
    binding: Option<String>,
    #[serde(default)]
    compile_options: Value,
}

#[derive(Deserialize)]
struct SolutionSource {
    path: String,
    content: String,
}

pub fn read(file: &SourceFile) -> Result<Candidate> {
    let TraceSolution { spec, sources } = parse(&file.text()?, &file.shown(), "a solution")?;
    let entry = spec.entry_point.split_once("::").filter(|(main, symbol)| {
        text::is_identifier(symbol) && sources.iter().any(|source| source.path == *main)
    });
    let Some((main, symbol)) = entry else {
        return Err(file.mistake(
            "its entry point names no function in its sources",
            "write `file::function`",
        ));
    };
    let mut code = Candidate {
        main: main.to_owned(),
        files: Files::new(),
    };
    for SolutionSource { path, content } in sources {
        code.write(&path, content)?;
    }
    if !code.is_python() {
        if spec.languages.is_none() && spec.binding.as_deref() != Some("torch") {
            return Err(file.mistake(
                "its binding is tvm-ffi, which hone cannot load",
                "use the torch binding, or hand in the .cu file with a `hone:` header",
            ));
        }
        code.write(LOADER_FILE, extension_loader(&code, &spec, symbol))?;
        code.main = LOADER_FILE.into();
    }
    Ok(with_entry(&code, symbol))
}

/// Returns Python that builds `code` as a torch extension, and takes `symbol` from it.
fn extension_loader(code: &Candidate, spec: &SolutionSpec, symbol: &str) -> String {
    // A JSON list of strings is also a Python list.
    let paths = code
        .files
        .keys()
        .filter(|path| path.ends_with(".cu") || path.ends_with(".cpp"));
    let paths = Value::from_iter(paths.cloned());
    let flags = match spec.compile_options.get("cuda_cflags") {
        Some(flags) if flags.is_array() => flags.clone(),
        _ => json!(["-O3"]),
    };
    format!(
        "from pathlib import Path\n\nfrom torch.utils.cpp_extension import load\n\nsources = \
         [str(Path(__file__).parent / path) for path in {paths}]\n{symbol} = \
         load(\"solution\", sources, extra_cuda_cflags={flags}).{symbol}\n"
    )
}

//! Choosing one of a file's several kernels, as `file.cu::symbol` does.

use hone_core::header::{Header, bare_name};
use hone_core::task::Workload;
use hone_core::{Candidate, Error, Language, Result, directives, text};
use hone_syntax::{c, python};

use crate::c_source::flatten;
use crate::c_source::signature::{self, CParamKind, CSignature};

/// The header keys that mean something only for a `__global__` function.
const KERNEL_KEYS: [&str; 5] = ["grid", "block", "cluster", "shared", "dependent"];

/// Returns `code` with a header that names `symbol` in place of any other entry.
pub fn with_entry(code: &Candidate, symbol: &str) -> Candidate {
    let lines = code
        .source()
        .lines()
        .filter(|line| !line.contains("hone: entry"));
    code.with_source(lines.flat_map(|line| [line, "\n"]).collect())
        .with_header_lines(&format!("// hone: entry = {symbol}\n"))
}

/// Makes `symbol` the entry of `kernel`. The rest of its header stays, as far as it suits that
/// function.
pub fn select(kernel: &Candidate, symbol: &str, workload: &Workload) -> Result<Candidate> {
    Header::default().set("entry", symbol)?;
    let name = bare_name(symbol);
    if !kernel.mentions(name) {
        return Err(text::unknown("function", name, function_names(kernel)?));
    }
    let header = kernel.header()?;
    if !header.dispatch.is_empty() {
        return Err(Error::input("a dispatcher has no entry of its own")
            .hint("name one of its branches' files"));
    }
    let mut entry = symbol.to_owned();
    let mut signature = None;
    if matches!(
        kernel.language()?,
        Language::C | Language::Cpp | Language::Cuda
    ) {
        entry += implied_template_arguments(kernel, &header, symbol);
        signature = signature::of(kernel, &entry);
    }

    let mut dropped_keys = vec!["entry"];
    let mut added_lines = format!("// hone: entry = {entry}\n");
    if let Some(signature) = signature {
        if !signature.is_kernel {
            dropped_keys.extend(KERNEL_KEYS);
        } else if !header.declares_launch() {
            let message = format!("`{name}` is a kernel, and nothing says how it is launched");
            return Err(Error::input(message).hint(
                "name the host function that launches it, or add `// hone: grid = …; block = …` \
                 to the file",
            ));
        }
        let is_other_function = header.entry.as_deref().map(bare_name) != Some(name);
        if is_other_function && let Some(args) = args_by_name(&signature, &header, workload) {
            dropped_keys.push("args");
            added_lines += &format!("// hone: args = {args}\n");
        }
    }
    let source = directives::without(kernel.source(), &dropped_keys);
    Ok(kernel.with_source(source).with_header_lines(&added_lines))
}

/// A file's templates mostly take the same arguments, so one that is named without any gets those
/// of the current entry.
fn implied_template_arguments<'a>(kernel: &Candidate, header: &'a Header, symbol: &str) -> &'a str {
    let lacks_arguments = !symbol.contains('<')
        && signature::of(kernel, symbol).is_some_and(|signature| signature.is_template);
    let current = header.entry.as_deref().unwrap_or_default();
    match current.find('<') {
        Some(start) if lacks_arguments => &current[start..],
        _ => "",
    }
}

/// Returns the header's `args` for `signature`, if each parameter is named like an argument or a
/// size. One pointer with another name is taken for the workspace.
fn args_by_name(signature: &CSignature, header: &Header, workload: &Workload) -> Option<String> {
    let is_known = |name: &String| {
        workload.args.iter().any(|arg| arg.name == *name) || workload.sizes.contains_key(name)
    };
    let mut has_workspace = header.workspace.is_some();
    let mut args = Vec::new();
    for param in &signature.params {
        args.push(match param.kind {
            CParamKind::Stream => "stream",
            _ if is_known(&param.name) => &param.name,
            CParamKind::Pointer if has_workspace => {
                has_workspace = false;
                "workspace"
            }
            _ => return None,
        });
    }
    Some(args.join(", ")).filter(|args| !args.is_empty())
}

fn function_names(kernel: &Candidate) -> Result<Vec<String>> {
    if kernel.is_python() {
        let module = python::Module::parse(kernel.source());
        let definitions = module
            .statements
            .iter()
            .filter(|statement| statement.is_definition());
        let names = definitions.flat_map(|definition| &definition.binds);
        return Ok(names.map(ToString::to_string).collect());
    }
    let source = flatten(kernel, &[], kernel.language()?);
    let names = c::function_names(&source);
    Ok(names.into_iter().map(str::to_owned).collect())
}

//! Choosing one of a file's several kernels, as `file.cu::symbol` does.

use hone_core::header::{Header, bare_name};
use hone_core::task::Workload;
use hone_core::{Candidate, Error, Language, Result, directives, text};
use hone_syntax::{c, python};

use super::c_source::flatten;
use super::c_source::signature::{self, CParamKind, CSignature};

const KERNEL_KEYS: [&str; 5] = ["grid", "block", "cluster", "shared", "dependent"];

/// `kernel`, entered by `symbol`. The rest of its launch stays, as far as it suits that function.
pub fn entered_by(kernel: &Candidate, symbol: &str, workload: &Workload) -> Result<Candidate> {
    Header::default().set("entry", symbol)?;
    let name = bare_name(symbol);
    if !kernel.mentions(name) {
        return Err(text::unknown("function", name, functions(kernel)?));
    }
    let header = kernel.header()?;
    if !header.dispatch.is_empty() {
        return Err(Error::input("a dispatcher has no entry of its own")
            .hint("name one of its branches' files"));
    }
    // The instances of a file's templates are mostly alike, so one that is named bare is taken as
    // the entry is.
    let template_arguments = header
        .entry
        .as_deref()
        .and_then(|entry| entry.find('<').map(|at| &entry[at..]));
    let is_c = matches!(
        kernel.language()?,
        Language::C | Language::Cpp | Language::Cuda
    );
    let is_template = is_c
        && !symbol.contains('<')
        && signature::of(kernel, symbol).is_some_and(|it| it.is_template);
    let entry = format!(
        "{symbol}{}",
        template_arguments
            .filter(|_| is_template)
            .unwrap_or_default()
    );

    let signature = if is_c {
        signature::of(kernel, &entry)
    } else {
        None
    };
    let mut dropped = vec!["entry"];
    let mut added = format!("// hone: entry = {entry}\n");
    match &signature {
        Some(signature) if signature.is_kernel && !header.declares_launch() => {
            return Err(Error::input(format!(
                "`{name}` is a kernel, and nothing says how it is launched"
            ))
            .hint(
                "name the host function that launches it, or add `// hone: grid = …; block = …` \
                 to the file",
            ));
        }
        Some(signature) if !signature.is_kernel => dropped.extend(KERNEL_KEYS),
        _ => {}
    }
    let is_same_function = header.entry.as_deref().map(bare_name) == Some(name);
    if let Some(args) = signature
        .filter(|_| !is_same_function)
        .and_then(|it| args_by_name(&it, &header, workload))
    {
        dropped.push("args");
        added += &format!("// hone: args = {args}\n");
    }
    Ok(kernel
        .with_source(directives::without(kernel.source(), &dropped))
        .with_header_lines(&added))
}

/// What `signature` takes, if each of its parameters is named as an argument or a size is. A
/// pointer that is not, is the workspace.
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
            CParamKind::Pointer if std::mem::take(&mut has_workspace) => "workspace",
            _ => return None,
        });
    }
    Some(args.join(", ")).filter(|args| !args.is_empty())
}

fn functions(kernel: &Candidate) -> Result<Vec<String>> {
    if kernel.is_python() {
        let module = python::Module::parse(kernel.source());
        let definitions = module.statements.iter().filter(|it| it.is_definition());
        let names = definitions.flat_map(|definition| &definition.binds);
        return Ok(names.map(ToString::to_string).collect());
    }
    let source = flatten(kernel, &[], kernel.language()?);
    let names = c::function_names(&source).into_iter();
    Ok(names.map(str::to_owned).collect())
}

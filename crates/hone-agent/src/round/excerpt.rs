//! Cutting a long source file down to one entry point and what that uses.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use hone_core::header::bare_name;
use hone_core::{Candidate, Language, directives, text};
use hone_syntax::c::{self, ItemKind};
use hone_syntax::python::Module;
use hone_syntax::span_in;

/// A shorter main file is shown whole.
const MIN_FILE_BYTES: usize = 4000;
/// A shorter stretch is not worth the line that would stand for it.
const MIN_GAP_BYTES: usize = 160;
const MAX_NAMES_CHARS: usize = 200;
/// Of all headers together. Following their declarations takes quadratic time.
const MAX_HEADER_BYTES: usize = 200_000;
const HEADER_SUFFIXES: [&str; 3] = [".h", ".hpp", ".cuh"];

/// A top-level statement or declaration.
struct Part<'a> {
    /// Its bytes in the file, with the comments above it.
    span: Range<usize>,
    /// The function or class that it defines.
    name: Option<&'a str>,
    is_needed: bool,
}

/// The main file of `kernel`, cut down to the function or class that is called.
pub fn of_kernel(kernel: &Candidate) -> Cow<'_, str> {
    let entry = kernel.header().ok().and_then(|header| header.entry);
    of_symbol(kernel, entry.as_deref().unwrap_or("hone_launch"))
}

/// The main file of `code`, with a comment in place of each stretch that `symbol` does not use.
/// The file is borrowed whole if it is short, if little would go, or if it does not define `symbol`.
pub fn of_symbol<'a>(code: &'a Candidate, symbol: &str) -> Cow<'a, str> {
    let source = code.source();
    if source.len() < MIN_FILE_BYTES {
        return source.into();
    }
    match code.language() {
        Ok(Language::Python) => cut_down(source, python_parts(source, symbol), "#"),
        Ok(language) if is_like_c(language) => cut_down(source, c_parts(source, symbol), "//"),
        _ => source.into(),
    }
}

/// The headers of `kernel` by their paths, each cut down to what `main`, an excerpt of its main
/// file, and its remaining files use.
pub fn of_headers<'a>(kernel: &'a Candidate, main: &'a str) -> BTreeMap<&'a str, Cow<'a, str>> {
    let mut excerpts = BTreeMap::new();
    if !kernel.language().is_ok_and(is_like_c) {
        return excerpts;
    }
    let mut roots = names_in_directives(main);
    roots.extend(tokens_of(main));
    // One header may need another, so their items are followed together.
    let mut items = Vec::new();
    let mut headers = Vec::new();
    let mut room = MAX_HEADER_BYTES;
    for (path, source) in kernel.files.iter().filter(|it| *it.0 != kernel.main) {
        let is_header = HEADER_SUFFIXES.iter().any(|suffix| path.ends_with(suffix));
        if is_header
            && source.len() <= room
            && let own = c::items(source)
            && are_closed(&own)
        {
            room -= source.len();
            headers.push((path, source, items.len()..items.len() + own.len()));
            items.extend(own);
        } else {
            roots.extend(text::names_in(source));
        }
    }
    let needed = needed_by(&roots, &items);
    for (path, source, own) in headers {
        let parts = parts_of(source, &items[own], &needed);
        excerpts.insert(path.as_str(), cut_down(source, Some(parts), "//"));
    }
    excerpts
}

fn tokens_of(source: &str) -> impl Iterator<Item = &str> {
    c::items(source).into_iter().flat_map(|item| item.tokens)
}

fn is_like_c(language: Language) -> bool {
    matches!(language, Language::C | Language::Cpp | Language::Cuda)
}

fn cut_down<'a>(source: &'a str, parts: Option<Vec<Part>>, comment: &str) -> Cow<'a, str> {
    match parts.map(|parts| without_unneeded(source, &parts, comment)) {
        Some(excerpt) if 4 * excerpt.len() <= 3 * source.len() => excerpt.into(),
        _ => source.into(),
    }
}

fn python_parts<'a>(source: &'a str, symbol: &str) -> Option<Vec<Part<'a>>> {
    let module = Module::parse(source);
    if module.has_syntax_error || module.binding(symbol).is_none() {
        return None;
    }
    let needed = module.needed_by(|it| it.binds.contains(symbol) || it.mutates.contains(symbol));
    let mut parts = Vec::new();
    for statement in &module.statements {
        let mut span = span_in(source, statement.text);
        // The comments at the top of a file are its licence, and no part of its first statement.
        if span.start == 0 {
            span.start = span_in(source, statement.code).start;
        }
        let name = statement.binds.first().copied();
        parts.push(Part {
            span,
            name: name.filter(|_| statement.is_definition()),
            is_needed: needed.iter().any(|it| std::ptr::eq(*it, statement)),
        });
    }
    Some(parts)
}

fn c_parts<'a>(source: &'a str, symbol: &str) -> Option<Vec<Part<'a>>> {
    let items = c::items(source);
    let entry = bare_name(symbol);
    let mut defined = items.iter().filter_map(c::Item::function_name);
    let entry = defined.find(|name| *name == entry)?;
    let mut roots = names_in_directives(source);
    roots.push(entry);
    are_closed(&items).then(|| parts_of(source, &items, &needed_by(&roots, &items)))
}

/// `hone:` lines may name a `setup` function, knobs, and the entry's template arguments.
fn names_in_directives(source: &str) -> Vec<&str> {
    let lines = directives::lines(source);
    lines.flat_map(|(_, line)| text::names_in(line)).collect()
}

fn are_closed(items: &[c::Item]) -> bool {
    items.iter().all(|item| item.kind != ItemKind::Unclosed)
}

fn needed_by<'i, 'a>(roots: &[&'a str], items: &'i [c::Item<'a>]) -> Vec<&'i c::Item<'a>> {
    let needed = c::needed_by(roots, items, |_| true);
    c::without_empty_blocks(needed, |item| item.kind)
}

fn parts_of<'a>(source: &str, items: &[c::Item<'a>], needed: &[&c::Item<'a>]) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for item in items {
        let mut span = span_in(source, item.text);
        if span.start == 0 {
            span.start = span_in(source, item.code).start;
        }
        let is_directive = item.kind == ItemKind::OtherDirective;
        parts.push(Part {
            span,
            name: item.function_name(),
            is_needed: is_directive || needed.iter().any(|it| std::ptr::eq(*it, item)),
        });
    }
    parts
}

/// Lines are kept as they are, so that an edit can quote them. `hone:` lines are always kept.
fn without_unneeded(source: &str, parts: &[Part], comment: &str) -> String {
    let needed = Vec::from_iter(parts.iter().filter(|part| part.is_needed));
    let is_kept = |line: &str| {
        let span = span_in(source, line);
        let next = needed.partition_point(|part| part.span.end <= span.start);
        let is_needed = needed.get(next).is_some_and(|it| it.span.start < span.end);
        is_needed || directives::in_line(line).is_some()
    };
    let lines = Vec::from_iter(source.split_inclusive('\n').map(|it| (it, is_kept(it))));
    let mut excerpt = String::new();
    let mut start = 0;
    let mut first = 1;
    for stretch in lines.chunk_by(|a, b| a.1 == b.1) {
        let bytes: usize = stretch.iter().map(|(line, _)| line.len()).sum();
        let span = start..start + bytes;
        let last = first + stretch.len() - 1;
        if stretch[0].1 || bytes < MIN_GAP_BYTES {
            excerpt += &source[span.clone()];
        } else {
            let names = names_within(parts, &span);
            excerpt += &format!("{comment} [lines {first} to {last} are left out{names}]\n");
        }
        start = span.end;
        first = last + 1;
    }
    excerpt
}

fn names_within(parts: &[Part], gap: &Range<usize>) -> String {
    let first = parts.partition_point(|part| part.span.end <= gap.start);
    let within = parts[first..]
        .iter()
        .take_while(|it| it.span.end <= gap.end);
    let names = text::join(within.filter_map(|part| part.name), ", ");
    if names.is_empty() {
        return names;
    }
    format!(": {}", text::clip(&names, MAX_NAMES_CHARS))
}

#[cfg(test)]
mod tests {
    use hone_core::mutants;

    use super::*;

    fn python(entry: &str) -> String {
        let licence = "# Licensed under the usual terms.\n".repeat(10);
        let unused = "    x = x + 1\n".repeat(400);
        format!(
            "{licence}import torch\nEPS = 1e-6\ndef scale(x): return x + EPS\ndef other(x):\n\
             {unused}class Net:\n    pass\nclass Norm:\n    def forward(self, x): return \
             scale(torch.abs(x))\n# hone: entry = {entry}\n"
        )
    }

    fn cuda() -> String {
        let unused = "  y[0] += 1;\n".repeat(400);
        format!(
            "#include <cuda.h>\n#define TILE 4\n// hone: entry = launch; setup = prepare\n\
             __global__ void first(float *y) {{\n{unused}}}\nvoid prepare() {{}}\n\
             // Fast.\n__global__ void second(float *y) {{ y[0] = TILE; }}\n\
             void launch(float *y) {{ second<<<1, 1>>>(y); }}\n"
        )
    }

    #[test]
    fn a_class_comes_with_what_it_uses_and_a_note_of_the_rest() {
        let expected = "# [lines 1 to 10 are left out]\nimport torch\nEPS = 1e-6\ndef scale(x): \
                        return x + EPS\n# [lines 14 to 416 are left out: other, Net]\nclass \
                        Norm:\n    def forward(self, x): return scale(torch.abs(x))\n# hone: \
                        entry = Norm\n";
        let kernel = Candidate::single("k.py", python("Norm"));
        assert_eq!(of_kernel(&kernel), expected);
    }

    #[test]
    fn a_host_function_comes_with_its_kernels_and_its_setup() {
        let expected = "#include <cuda.h>\n#define TILE 4\n// hone: entry = launch; setup = \
                        prepare\n// [lines 4 to 405 are left out: first]\nvoid prepare() {}\n// \
                        Fast.\n__global__ void second(float *y) { y[0] = TILE; }\nvoid \
                        launch(float *y) { second<<<1, 1>>>(y); }\n";
        assert_eq!(of_kernel(&Candidate::single("k.cu", cuda())), expected);
    }

    #[test]
    fn a_header_comes_with_what_the_kernels_other_files_use() {
        let unused = "  y[0] += 1;\n".repeat(400);
        let header = format!(
            "#define LANES 32\nvoid benchmark(float *y) {{\n{unused}}}\n\
             int warps(int n) {{ return n / LANES; }}\nint half(int n) {{ return n / 2; }}\n"
        );
        let main = "#include \"common.h\"\nvoid launch(int n) { warps(quarter(n)); }\n";
        let mut kernel = Candidate::single("k.cu", main);
        kernel.write("common.h", header).unwrap();
        let sibling = "int quarter(int n) { return half(half(n)); }\n";
        kernel.write("sibling.h", sibling.into()).unwrap();
        let expected = "#define LANES 32\n// [lines 2 to 403 are left out: benchmark]\n\
                        int warps(int n) { return n / LANES; }\nint half(int n) { return n / 2; }\n";
        // Another header's use of a function counts only where that header is used itself.
        let unused = format!("void report(float *y) {{ benchmark(y);\n{unused}}}\n");
        kernel.write("report.h", unused).unwrap();
        let headers = of_headers(&kernel, main);
        assert_eq!(headers["common.h"], expected);
        assert_eq!(
            headers["report.h"],
            "// [lines 1 to 402 are left out: report]\n"
        );
    }

    #[test]
    fn a_file_is_whole_if_it_is_short_mostly_used_or_not_understood() {
        let short = python("Norm").replacen("    x = x + 1\n", "", 300);
        let broken = python("Norm") + "def (";
        for source in [short, python("other"), python("missing"), broken] {
            let kernel = Candidate::single("k.py", &source);
            assert_eq!(of_kernel(&kernel), source);
        }
    }

    #[test]
    fn no_source_panics() {
        for (path, source) in [("k.py", python("Norm")), ("k.cu", cuda())] {
            let cut = |input: &str| drop(of_kernel(&Candidate::single(path, input)));
            mutants::each(&source, 30, cut);
        }
    }
}

//! Which of a kernel's files a prompt shows, and how much of each.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hone_core::task::Function;
use hone_core::{Candidate, text};
use serde::Serialize;

use super::excerpt;

/// The main file is shown up to this length, and others while they fit in a quarter of it.
pub const MAX_FILE_BYTES: usize = 60_000;
pub const MAX_REFERENCE: usize = 8000;

/// The fields' names are an interface: users' own templates use them.
#[derive(Serialize)]
pub struct ShownFile {
    path: String,
    /// `None` if it did not fit.
    text: Option<String>,
    /// Whether `text` has only the entry point and what that uses.
    is_excerpt: bool,
    /// How `text` follows from the reference, if the prompt has shown that already.
    repeats: Option<Repeat>,
}

#[derive(Debug, PartialEq, Serialize)]
struct Repeat {
    /// The reference's name, and the kernel's name for the same code.
    renamed: Option<(String, String)>,
    /// The lines that follow the reference's.
    rest: String,
}

/// The reference as a prompt shows it.
pub struct ShownReference {
    pub symbol: String,
    pub text: String,
}

impl ShownReference {
    pub fn of(Function { code, symbol }: &Function) -> Self {
        let source = excerpt::of_symbol(code, symbol);
        Self {
            symbol: symbol.clone(),
            text: text::clip(source.trim_end(), MAX_REFERENCE).into_owned(),
        }
    }

    /// How `source`, whose entry point is `entry`, follows from the reference, if it does.
    fn repeated_in(&self, source: &str, entry: &str) -> Option<Repeat> {
        let after = |start: &str| {
            let rest = source.strip_prefix(start)?;
            let ends_a_line = rest.is_empty() || rest.starts_with('\n');
            ends_a_line.then(|| rest.trim_start_matches('\n').to_owned())
        };
        if let Some(rest) = after(&self.text) {
            let renamed = None;
            return Some(Repeat { renamed, rest });
        }
        Some(Repeat {
            rest: after(&with_word_replaced(&self.text, &self.symbol, entry))?,
            renamed: Some((self.symbol.clone(), entry.into())),
        })
    }
}

fn with_word_replaced(code: &str, old: &str, new: &str) -> String {
    let mut replaced = String::new();
    let mut copied = 0;
    for word in text::names_in(code).filter(|word| *word == old) {
        let span = hone_syntax::span_in(code, word);
        replaced.extend([&code[copied..span.start], new]);
        copied = span.end;
    }
    replaced + &code[copied..]
}

/// For someone who cannot open the files.
pub fn whole(kernel: &Candidate) -> Vec<ShownFile> {
    files(kernel, kernel.source(), &BTreeMap::new())
}

/// With long files cut down to the entry point and what that uses.
pub fn excerpted(kernel: &Candidate) -> Vec<ShownFile> {
    let main = excerpt::of_kernel(kernel);
    files(kernel, &main, &excerpt::of_headers(kernel, &main))
}

/// Marks the main file among `kernel`'s `files`, if it repeats `reference`.
pub fn mark_repeat(files: &mut [ShownFile], kernel: &Candidate, reference: &ShownReference) {
    let entry = kernel.header().ok().and_then(|header| header.entry);
    if let Some(main) = files.first_mut()
        && let Some(source) = &main.text
    {
        main.repeats = reference.repeated_in(source, entry.as_deref().unwrap_or_default());
    }
}

/// The main file comes first, with `main` as its text. `excerpts` stand for other files, by path.
fn files(kernel: &Candidate, main: &str, excerpts: &BTreeMap<&str, Cow<str>>) -> Vec<ShownFile> {
    let mut shown = vec![ShownFile {
        path: kernel.main.clone(),
        text: Some(text::clip(main.trim_end(), MAX_FILE_BYTES).into_owned()),
        is_excerpt: main != kernel.source(),
        repeats: None,
    }];
    let mut room = MAX_FILE_BYTES / 4;
    for (path, whole) in kernel.files.iter().filter(|it| *it.0 != kernel.main) {
        let source: &str = excerpts.get(path.as_str()).map_or(whole, |excerpt| excerpt);
        let fits = source.len() <= room;
        if fits {
            room -= source.len();
        }
        shown.push(ShownFile {
            path: path.clone(),
            text: fits.then(|| source.trim_end().to_owned()),
            is_excerpt: fits && source != whole,
            repeats: None,
        });
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_repeats_the_reference_only_if_it_begins_with_all_of_it() {
        let reference = ShownReference {
            symbol: "Model".into(),
            text: "class Model(ModelBase):\n    n = 1".into(),
        };
        let repeat = |source: &str| reference.repeated_in(source, "New");
        let same = repeat(&reference.text).unwrap();
        assert_eq!((same.renamed, same.rest.as_str()), (None, ""));
        let renamed = repeat("class New(ModelBase):\n    n = 1\n# hone: entry = New").unwrap();
        assert_eq!(renamed.renamed, Some(("Model".into(), "New".into())));
        assert_eq!(renamed.rest, "# hone: entry = New");
        assert_eq!(repeat("class New(ModelBase):\n    n = 12"), None);
        assert_eq!(repeat("class New(ModelBase):\n    n = 2"), None);
    }
}

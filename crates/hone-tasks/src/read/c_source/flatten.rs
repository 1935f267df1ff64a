//! A kernel's files as one text, without the branches that `#ifdef` rules out.

use std::collections::HashMap;

use hone_core::{Candidate, Language, text};

use super::tokens;

/// Includes go no deeper than this, whatever the files say.
const MAX_DEPTH: usize = 64;

/// Each of `code`'s headers stands where it is first included. A condition that asks more than
/// whether macros are defined is left for the compiler, with all its branches. `flags` may define
/// macros, with `-D`.
pub fn flatten(code: &Candidate, flags: &[String], language: Language) -> String {
    let is_cuda = language == Language::Cuda;
    let mut macros = HashMap::from([
        ("__CUDACC__", Some(is_cuda)),
        ("__cplusplus", Some(language != Language::C)),
    ]);
    if !is_cuda {
        macros.insert("__CUDA_ARCH__", Some(false));
    }
    let mut flat = Flattener {
        code,
        macros,
        included: Vec::new(),
        branches: Vec::new(),
        text: String::new(),
    };
    for definition in flags.iter().filter_map(|flag| flag.strip_prefix("-D")) {
        let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
        flat.macros.insert(name, Some(true));
        flat.text += &format!("#define {name} {value}\n");
    }
    flat.add_file(&code.main, 0);
    flat.text
}

/// Where the text stands in one `#if … #endif`.
#[derive(Clone, Copy, PartialEq)]
enum Branch {
    /// No condition has held so far.
    Waiting,
    Taken,
    /// An earlier branch was taken, or the whole is in one that was not.
    Passed,
    Unknown,
}

struct Flattener<'a> {
    code: &'a Candidate,
    /// Whether each is defined, if that is known.
    macros: HashMap<&'a str, Option<bool>>,
    included: Vec<&'a str>,
    branches: Vec<Branch>,
    text: String,
}

impl<'a> Flattener<'a> {
    fn add_file(&mut self, path: &'a str, depth: usize) {
        let Some(source) = self.code.files.get(path) else {
            return;
        };
        if self.included.contains(&path) || depth > MAX_DEPTH {
            return;
        }
        self.included.push(path);
        let mut start = 0;
        let mut words = Vec::new();
        for token in tokens(source) {
            if token.as_str() != "\n" {
                words.push(token.as_str());
                continue;
            }
            self.add_line(path, &source[start..token.start()], &words, depth);
            start = token.end();
            words.clear();
        }
        self.add_line(path, &source[start..], &words, depth);
    }

    fn add_line(&mut self, path: &str, line: &str, words: &[&'a str], depth: usize) {
        let is_live = self
            .branches
            .iter()
            .all(|branch| matches!(branch, Branch::Taken | Branch::Unknown));
        let is_kept = match words {
            ["#", directive @ ("if" | "ifdef" | "ifndef"), condition @ ..] => {
                let branch = if is_live {
                    self.branch(directive, condition)
                } else {
                    Branch::Passed
                };
                self.branches.push(branch);
                branch == Branch::Unknown
            }
            ["#", directive @ ("elif" | "else"), condition @ ..] => {
                let Some(before) = self.branches.pop() else {
                    return;
                };
                let branch = match before {
                    Branch::Waiting => self.branch(directive, condition),
                    Branch::Taken | Branch::Passed => Branch::Passed,
                    Branch::Unknown => Branch::Unknown,
                };
                self.branches.push(branch);
                if before == Branch::Waiting && branch == Branch::Unknown {
                    self.text += &format!("{}\n", line.replacen("elif", "if", 1));
                }
                before == Branch::Unknown
            }
            ["#", "endif", ..] => self.branches.pop() == Some(Branch::Unknown),
            _ if !is_live => false,
            ["#", directive @ ("define" | "undef"), name, ..] => {
                let is_certain = !self.branches.contains(&Branch::Unknown);
                self.macros
                    .insert(name, is_certain.then_some(*directive == "define"));
                true
            }
            ["#", "include", name] => match self.header(path, name.trim_matches('"')) {
                Some(header) => return self.add_file(header, depth + 1),
                None => true,
            },
            _ => true,
        };
        if is_kept {
            self.text += line;
            self.text.push('\n');
        }
    }

    fn header(&self, including: &str, name: &str) -> Option<&'a str> {
        let beside =
            hone_core::paths::normalised(&std::path::Path::new(including).with_file_name(name));
        let files = &self.code.files;
        let (path, _) = files
            .get_key_value(beside.to_str()?)
            .or_else(|| files.get_key_value(name))?;
        Some(path)
    }

    fn branch(&self, directive: &str, condition: &[&str]) -> Branch {
        let condition = condition.concat();
        let holds = match directive {
            "else" => Some(true),
            "ifdef" => self.is_defined(&condition),
            "ifndef" => self.is_defined(&condition).map(|defined| !defined),
            _ => self.holds(&condition),
        };
        match holds {
            Some(true) => Branch::Taken,
            Some(false) => Branch::Waiting,
            None => Branch::Unknown,
        }
    }

    /// Known only if every term is, so a condition with brackets around several terms never is.
    fn holds(&self, condition: &str) -> Option<bool> {
        let term = |term: &str| {
            let bare = term.trim_start_matches('!');
            let is_negated = (term.len() - bare.len()) % 2 == 1;
            let value = match bare.strip_prefix("defined") {
                Some(name) => self.is_defined(
                    name.strip_prefix('(')
                        .map_or(Some(name), |it| it.strip_suffix(')'))?,
                )?,
                None => bare.parse::<u32>().ok()? != 0,
            };
            Some(value != is_negated)
        };
        let all = |terms: &str| {
            terms
                .split("&&")
                .try_fold(true, |all, next| Some(all & term(next)?))
        };
        condition
            .split("||")
            .try_fold(false, |any, terms| Some(any | all(terms)?))
    }

    fn is_defined(&self, name: &str) -> Option<bool> {
        match self.macros.get(name) {
            Some(known) => *known,
            // The compiler's own macros start with an underscore.
            None if name.starts_with('_') || !text::is_identifier(name) => None,
            None => Some(false),
        }
    }
}

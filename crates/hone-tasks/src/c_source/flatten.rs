//! A kernel's files as one text, without the branches that `#ifdef` rules out.

use std::collections::HashMap;
use std::path::Path;

use hone_core::{Candidate, Files, Language, paths, text};
use hone_syntax::{c, span_in};

const MAX_INCLUDE_DEPTH: usize = 64;

/// Each of `code`'s headers takes the place of its first `#include`. A condition that asks more
/// than whether macros are defined is left to the compiler, with all its branches. `flags` may
/// define macros with `-D`.
pub fn flatten(code: &Candidate, flags: &[String], language: Language) -> String {
    let is_cuda = language == Language::Cuda;
    let mut flattener = Flattener {
        files: &code.files,
        macros: Macros::default(),
        included: Vec::new(),
        branches: Vec::new(),
        text: String::new(),
    };
    let known = &mut flattener.macros.0;
    known.insert("__CUDACC__", Some(is_cuda));
    known.insert("__cplusplus", Some(language != Language::C));
    if !is_cuda {
        known.insert("__CUDA_ARCH__", Some(false));
    }
    for definition in flags.iter().filter_map(|flag| flag.strip_prefix("-D")) {
        let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
        known.insert(name, Some(true));
        flattener.text += &format!("#define {name} {value}\n");
    }
    flattener.add_file(&code.main, 0);
    flattener.text
}

/// The state of one `#if … #endif`, at the line that is being read.
#[derive(Clone, Copy, PartialEq)]
enum BranchState {
    /// No condition has held so far.
    Waiting,
    Taken,
    /// An earlier branch was taken, or the whole conditional is in a branch that was not.
    Skipped,
    /// Only the compiler can tell.
    Unknown,
}

struct Flattener<'a> {
    files: &'a Files,
    macros: Macros<'a>,
    included: Vec<&'a str>,
    /// The open conditionals, the innermost last.
    branches: Vec<BranchState>,
    text: String,
}

impl<'a> Flattener<'a> {
    fn add_file(&mut self, path: &'a str, depth: usize) {
        let Some(source) = self.files.get(path) else {
            return;
        };
        if self.included.contains(&path) || depth > MAX_INCLUDE_DEPTH {
            return;
        }
        self.included.push(path);
        let tokens = c::tokens(source);
        let line_ends = tokens.iter().filter(|token| **token == "\n");
        let ends = line_ends.map(|token| span_in(source, token).start);
        let lines = tokens.split(|token| *token == "\n");
        let mut start = 0;
        for (tokens, end) in lines.zip(ends.chain([source.len()])) {
            match self.own_header(path, tokens) {
                Some(header) => self.add_file(header, depth + 1),
                None => self.add_line(&source[start..end], tokens),
            }
            start = end + 1;
        }
    }

    /// The kernel's own file that a line of `path` includes, if it is in a live branch.
    fn own_header(&self, path: &str, tokens: &[&str]) -> Option<&'a str> {
        let ["#", "include", header] = tokens else {
            return None;
        };
        let name = header.trim_matches('"');
        let beside = paths::normalised(&Path::new(path).with_file_name(name));
        let found = self.files.get_key_value(beside.to_str()?);
        let (path, _) = found.or_else(|| self.files.get_key_value(name))?;
        self.is_live().then_some(path)
    }

    fn add_line(&mut self, line: &str, tokens: &[&'a str]) {
        let is_kept = match tokens {
            ["#", directive @ ("if" | "ifdef" | "ifndef"), condition @ ..] => {
                let state = if self.is_live() {
                    self.macros.branch(directive, condition)
                } else {
                    BranchState::Skipped
                };
                self.branches.push(state);
                state == BranchState::Unknown
            }
            ["#", directive @ ("elif" | "else"), condition @ ..] => {
                let Some(state) = self.branches.last_mut() else {
                    return;
                };
                let before = *state;
                *state = match before {
                    BranchState::Waiting => self.macros.branch(directive, condition),
                    BranchState::Taken | BranchState::Skipped => BranchState::Skipped,
                    BranchState::Unknown => BranchState::Unknown,
                };
                // The earlier branches are gone, so this one now opens the conditional.
                if before == BranchState::Waiting && *state == BranchState::Unknown {
                    self.text += &format!("{}\n", line.replacen("elif", "if", 1));
                }
                before == BranchState::Unknown
            }
            ["#", "endif", ..] => self.branches.pop() == Some(BranchState::Unknown),
            _ if !self.is_live() => false,
            ["#", directive @ ("define" | "undef"), name, ..] => {
                let is_certain = !self.branches.contains(&BranchState::Unknown);
                let is_defined = is_certain.then_some(*directive == "define");
                self.macros.0.insert(name, is_defined);
                true
            }
            _ => true,
        };
        if is_kept {
            self.text += line;
            self.text.push('\n');
        }
    }

    /// The innermost state is enough, since a conditional in a dead branch is `Skipped`.
    fn is_live(&self) -> bool {
        let innermost = self.branches.last();
        !matches!(innermost, Some(BranchState::Waiting | BranchState::Skipped))
    }
}

/// Whether each macro is defined. Here and in the methods, None means that it is not known.
#[derive(Default)]
struct Macros<'a>(HashMap<&'a str, Option<bool>>);

impl Macros<'_> {
    fn branch(&self, directive: &str, condition: &[&str]) -> BranchState {
        let condition = condition.concat();
        let holds = match directive {
            "else" => Some(true),
            "ifdef" => self.is_defined(&condition),
            "ifndef" => self.is_defined(&condition).map(|defined| !defined),
            _ => self.holds(&condition),
        };
        match holds {
            Some(true) => BranchState::Taken,
            Some(false) => BranchState::Waiting,
            None => BranchState::Unknown,
        }
    }

    /// Known only if every term is, so never with brackets around several terms.
    fn holds(&self, condition: &str) -> Option<bool> {
        let mut any = false;
        for conjunction in condition.split("||") {
            let mut all = true;
            for term in conjunction.split("&&") {
                all &= self.term_holds(term)?;
            }
            any |= all;
        }
        Some(any)
    }

    /// `!defined(NAME)`, `defined NAME` or a number.
    fn term_holds(&self, term: &str) -> Option<bool> {
        let operand = term.trim_start_matches('!');
        let is_negated = (term.len() - operand.len()) % 2 == 1;
        let value = if let Some(bracketed) = operand.strip_prefix("defined(") {
            self.is_defined(bracketed.strip_suffix(')')?)?
        } else if let Some(name) = operand.strip_prefix("defined") {
            self.is_defined(name)?
        } else {
            operand.parse::<u32>().ok()? != 0
        };
        Some(value != is_negated)
    }

    fn is_defined(&self, name: &str) -> Option<bool> {
        match self.0.get(name) {
            Some(known) => *known,
            // The compiler's own macros start with an underscore.
            None if name.starts_with('_') || !text::is_identifier(name) => None,
            None => Some(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_conditions_are_decided_and_others_are_kept() {
        let source = "#include \"a.h\"\n#if defined(A) && !defined B\none\n#else\ntwo\n#endif\n\
                      #ifdef B\nthree\n#elif __GNUC__ > 4\nfour\n#endif";
        let mut code = Candidate::single("k.c", source);
        code.files.insert("a.h".into(), "#define A".into());
        assert_eq!(
            flatten(&code, &[], Language::C),
            "#define A\none\n#if __GNUC__ > 4\nfour\n#endif\n"
        );
    }
}

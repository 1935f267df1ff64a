//! The baseline of a task for one of torch's own layers, such as `nn.Linear`.
//!
//! It is a subclass that adds nothing, in the task's folder, so that no kernel edits torch's files.

use std::path::Path;

use hone_core::{Candidate, Error, Result};

use super::symbol::Symbol;

const FILE: &str = "torch_layer.py";

/// Writes the baseline for `torch.nn`'s class `name` into `folder`.
pub fn write(folder: &Path, name: &str) -> Result<Symbol> {
    fs_err::create_dir_all(folder)
        .map_err(|error| Error::input(error).hint("name another folder with `-o`"))?;
    let file = folder.canonicalize()?.join(FILE);
    fs_err::write(&file, source(name))?;
    Ok(Symbol {
        file,
        name: name.to_owned(),
    })
}

fn source(name: &str) -> String {
    format!(
        "# The program calls torch.nn.{name} itself. A kernel gives this subclass a `forward` with \
         the\n# same parameters as torch's.\nimport torch\n\n\nclass {name}(torch.nn.{name}):\n    \
         pass\n"
    )
}

/// Whether `baseline` stands for `torch.nn`'s class `name`. Once its code is edited, it does not.
pub fn is_stood_for_by(baseline: &Candidate, name: &str) -> bool {
    baseline.main == FILE && code_lines(baseline.source()).eq(code_lines(&source(name)))
}

fn code_lines(source: &str) -> impl Iterator<Item = &str> {
    let lines = source.lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_baseline_stands_for_torchs_layer_only_while_it_adds_nothing() {
        let stands = |source: &str| is_stood_for_by(&Candidate::single(FILE, source), "Linear");
        let written = source("Linear");
        assert!(stands(&format!("# hone: entry = Linear\n{written}")));
        assert!(!stands(&written.replace("pass", "forward = torch.relu")));
        assert!(!stands(&source("Conv2d")));
    }
}

//! Knobs across a candidate's files. Any file that the kernel uses may declare one, and a name is
//! one knob in all.

use std::path::Path;

use super::{Knob, Knobs, Setting};
use crate::header::{self, Header};
use crate::{Candidate, Error, Result, text};

impl Candidate {
    /// The main file, then those that it includes or imports, directly or not. Any other, such as
    /// an older version that lies beside it, has no say in its knobs.
    pub fn used_files(&self) -> Vec<&String> {
        let is_python = self.is_python();
        let others = self
            .files
            .keys()
            .filter(|path| **path != self.main && path.ends_with(".py") == is_python);
        // A package's module may be imported through one that is no part of the candidate.
        let (mut used, mut unused): (Vec<_>, Vec<_>) =
            others.partition(|path| is_python && path.contains('/'));
        used.insert(0, &self.main);
        let mut place = 0;
        while place < used.len() && !unused.is_empty() {
            let source = self.files.get(used[place]).map_or("", String::as_str);
            used.extend(unused.extract_if(.., |path| names_file(source, path)));
            place += 1;
        }
        used.retain(|path| self.files.contains_key(*path));
        used
    }

    /// Each used file that declares a knob or a constraint, with what it declares. The main file
    /// comes first.
    pub fn knobs_by_file(&self) -> Result<Vec<(&String, Knobs)>> {
        let mut declared = Vec::new();
        for path in self.used_files() {
            let knobs = Header::parse_only(path, &self.files[path], header::is_tuning)?.knobs;
            if knobs != Knobs::default() {
                declared.push((path, knobs));
            }
        }
        Ok(declared)
    }

    /// `all` holds the main file's.
    pub(crate) fn add_knobs_of_siblings(&self, all: &mut Knobs) -> Result<()> {
        if !self
            .files
            .iter()
            .any(|(path, source)| *path != self.main && source.contains("hone:"))
        {
            return Ok(());
        }
        for (path, knobs) in self
            .knobs_by_file()?
            .into_iter()
            .filter(|(path, _)| **path != self.main)
        {
            for knob in knobs.knobs {
                match all.iter().find(|known| known.name == knob.name) {
                    None => all
                        .push(Knob { line: None, ..knob })
                        .map_err(|error| error.at(path))?,
                    // A macro has one value, but each module has names of its own.
                    Some(known) if self.is_python() && known.value != knob.value => {
                        let mistake =
                            format!("the knob `{}` has another value in another file", knob.name);
                        return Err(Error::input(mistake)
                            .at(path)
                            .hint("rename one, or give both the same value"));
                    }
                    Some(_) => {}
                }
            }
            knobs
                .constraints
                .into_iter()
                .try_for_each(|constraint| all.require(constraint))?;
        }
        Ok(())
    }

    /// The same candidate with its knobs turned to `setting`.
    pub fn with_setting(&self, setting: &Setting) -> Result<Self> {
        let mut tuned = self.clone();
        for (path, knobs) in self.knobs_by_file()? {
            tuned
                .files
                .insert(path.clone(), knobs.rewrite(&self.files[path], setting));
        }
        if self.is_python() {
            tuned.with_python_knobs(Knobs::with_defaults_in)
        } else {
            Ok(tuned)
        }
    }

    /// A Python kernel as it is run: each knob is assigned where it is declared, so that no line
    /// moves.
    pub fn with_knobs_assigned(&self) -> Result<Self> {
        self.with_python_knobs(Knobs::assigned_in)
    }

    /// Rewrites each file that declares knobs with `assign`. A knob that such a file never assigns
    /// may stand for a plain `NAME = 64` in another module, which is made to agree.
    fn with_python_knobs(&self, assign: fn(&Knobs, &str) -> String) -> Result<Self> {
        let mut changed = self.clone();
        let mut unassigned = Knobs::default();
        for (path, knobs) in self.knobs_by_file()? {
            let source = &self.files[path];
            changed.files.insert(path.clone(), assign(&knobs, source));
            unassigned.knobs.extend(
                knobs
                    .knobs
                    .into_iter()
                    .filter(|knob| !knob.is_assigned_in(source)),
            );
        }
        for path in self.used_files() {
            changed.files.insert(
                path.clone(),
                unassigned.with_defaults_in(&changed.files[path]),
            );
        }
        Ok(changed)
    }
}

fn names_file(source: &str, path: &str) -> bool {
    let name = Path::new(path)
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or(path);
    match name.rsplit_once('.') {
        // These languages name a module, and C's name a file.
        Some((module, "py" | "rs")) => text::names_in(source).any(|word| word == module),
        _ => ['"', '<', '/', '\'']
            .iter()
            .any(|opening| source.contains(&format!("{opening}{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(files: &[(&str, &str)]) -> Candidate {
        let mut kernel = Candidate::single(files[0].0, "");
        kernel.files.extend(
            files
                .iter()
                .map(|(path, source)| ((*path).to_owned(), (*source).to_owned())),
        );
        kernel
    }

    fn at_last_choices(kernel: &Candidate) -> Candidate {
        kernel
            .with_setting(
                &kernel
                    .header()
                    .unwrap()
                    .knobs
                    .setting(|knob| *knob.choices.last().unwrap()),
            )
            .unwrap()
    }

    #[test]
    fn a_header_declares_knobs_unless_nothing_includes_it() {
        let tuned = at_last_choices(&kernel(&[
            (
                "k.c",
                "#include \"inner/tile.h\"\n// hone: knob A in 1, 2\n",
            ),
            (
                "inner/tile.h",
                "// hone: knob B in 3, 4; require A < B\n// hone: entry = other\n",
            ),
            ("old_k.c", "// hone: knob C in 5, 6\n"),
        ]));
        let header = tuned.header().unwrap();
        assert_eq!(
            (header.knobs.current().to_string().as_str(), header.entry),
            ("A=2 B=4", None)
        );
        assert!(
            tuned.files["inner/tile.h"].starts_with("// hone: knob B = 4 in 3, 4; require A < B\n")
        );
        assert!(
            header
                .knobs
                .broken(&[("A".into(), 4), ("B".into(), 4)].into())
                .unwrap()
                .is_some()
        );

        let constants = "#define A 9 // nine\nstatic constexpr int B=9;\n#define AB 9\nint B = \
                         9;\n#define A B9";
        let agreeing = "#define A 2 // nine\nstatic constexpr int B=4;\n#define AB 9\nint B = \
                        9;\n#define A B9";
        assert_eq!(header.knobs.with_constants_in(constants), agreeing);
    }

    #[test]
    fn a_module_gets_the_knobs_that_it_declares_or_assigns() {
        let main = ("k.py", "# hone: knob A in 1, 2\nimport tile\n");
        let tuned = at_last_choices(&kernel(&[
            main,
            ("tile.py", "A = 1\n# hone: knob B in 3, 4\n"),
        ]));
        assert_eq!(
            tuned.with_knobs_assigned().unwrap().files["tile.py"],
            "A = 2\nB = 4\n"
        );
        assert!(
            kernel(&[main, ("tile.py", "# hone: knob A = 2 in 1, 2\n")])
                .header()
                .is_err()
        );
    }
}

//! Knobs across a kernel's files. Any file that the kernel uses may declare one, and a name means
//! the same knob in all of them.

use super::knob::Knob;
use super::set::{Knobs, Setting};
use crate::dependency::used_files;
use crate::{Error, Files, Language, Result};

pub struct KnobsByFile<'a> {
    main: &'a str,
    files: &'a Files,
    /// Each used file that declares a knob or a constraint. The main file comes first.
    pub declared: Vec<(&'a String, Knobs)>,
}

impl<'a> KnobsByFile<'a> {
    pub fn read(main: &'a str, files: &'a Files) -> Result<Self> {
        let mut declared = Vec::new();
        for path in used_files(main, files) {
            let knobs = Knobs::parse(path, &files[path])?;
            if knobs != Knobs::default() {
                declared.push((path, knobs));
            }
        }
        Ok(Self {
            main,
            files,
            declared,
        })
    }

    /// The knobs and constraints of all the files. Where two declare a name, the first one counts.
    pub fn merged(&self) -> Result<Knobs> {
        let mut all = Knobs::default();
        for (path, knobs) in &self.declared {
            for knob in knobs.iter() {
                let line = knob.line.filter(|_| *path == self.main);
                match all.iter().find(|known| known.name == knob.name) {
                    None => {
                        let knob = Knob {
                            line,
                            ..knob.clone()
                        };
                        all.add(knob).map_err(|error| error.at(path))?;
                    }
                    // A C macro has one value, but each Python module would keep its own.
                    Some(known) if self.is_python() && known.value != knob.value => {
                        let message =
                            format!("the knob `{}` has another value in another file", knob.name);
                        return Err(Error::input(message)
                            .at(path)
                            .hint("rename one, or give both the same value"));
                    }
                    Some(_) => {}
                }
            }
            for constraint in &knobs.constraints {
                all.add_constraint(constraint.clone())?;
            }
        }
        Ok(all)
    }

    /// The files, with the knobs set to `setting`.
    pub fn with_setting(&self, setting: &Setting) -> Result<Files> {
        let mut tuned = self.files.clone();
        for (path, knobs) in &self.declared {
            let source = knobs.redeclared_in(&self.files[*path], setting);
            tuned.insert(path.to_string(), source);
        }
        if !self.is_python() {
            return Ok(tuned);
        }
        Ok(KnobsByFile::read(self.main, &tuned)?.edit_python(Knobs::with_defaults_in))
    }

    /// Python files as they are run: each knob is assigned where it was declared, so no line moves.
    pub fn with_assignments(&self) -> Files {
        self.edit_python(Knobs::assigned_in)
    }

    /// Applies `edit` to each file that declares knobs. A knob that its own file never assigns may
    /// stand for a plain `NAME = 64` in another module, so that line gets the knob's value too.
    fn edit_python(&self, edit: fn(&Knobs, &str) -> String) -> Files {
        let mut edited = self.files.clone();
        let mut unassigned = Knobs::default();
        for (path, knobs) in &self.declared {
            let source = &self.files[*path];
            edited.insert(path.to_string(), edit(knobs, source));
            let missing = knobs.iter().filter(|knob| !knob.is_assigned_in(source));
            unassigned.knobs.extend(missing.cloned());
        }
        for path in used_files(self.main, self.files) {
            edited.insert(path.clone(), unassigned.with_defaults_in(&edited[path]));
        }
        edited
    }

    fn is_python(&self) -> bool {
        Language::of(self.main) == Ok(Language::Python)
    }
}

#[cfg(test)]
mod tests {
    use crate::Candidate;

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

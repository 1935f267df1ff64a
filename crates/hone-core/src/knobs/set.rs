//! A set of knobs with its constraints, and how a setting of them is written into a file.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::knob::Knob;
use crate::directives::{self, Directive};
use crate::{Error, Expr, Result, Scope, text};

const MAX_KNOBS: usize = 32;
const MAX_CHOICES: usize = 256;
const MAX_CONSTRAINTS: usize = 64;

/// A value for every knob, in the order in which they are declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Setting(pub Scope);

impl Hash for Setting {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Two maps are equal whatever their order, so the hash must not depend on it.
        let mut pairs: Vec<_> = self.0.iter().collect();
        pairs.sort();
        pairs.hash(state);
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        f.write_str(&text::join(pairs, " "))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Knobs {
    pub(super) knobs: Vec<Knob>,
    pub(super) constraints: Vec<Expr>,
}

impl Knobs {
    /// The knobs and constraints that one file declares. Its other directives are ignored.
    pub fn parse(path: &str, source: &str) -> Result<Self> {
        let mut knobs = Self::default();
        for directive in directives::all(source).filter(Directive::is_tuning) {
            knobs
                .read(&directive)
                .map_err(|error| error.at(format!("{path}:{}", directive.line + 1)))?;
        }
        Ok(knobs)
    }

    /// Adds a `knob` or a `require`.
    pub(crate) fn read(&mut self, directive: &Directive) -> Result<()> {
        if directive.key == "require" {
            return self.add_constraint(directive.rest.parse()?);
        }
        let knob = Knob::parse(directive.rest, directive.line)?;
        if self.contains(&knob.name) {
            let message = format!("the knob `{}` is declared twice", knob.name);
            return Err(Error::input(message).hint("keep one"));
        }
        if self.iter().any(|other| other.line == knob.line) {
            let error = Error::input("two knobs share a line");
            return Err(error.hint("give each knob its own `hone:` line"));
        }
        self.add(knob)
    }

    pub(super) fn add(&mut self, knob: Knob) -> Result<()> {
        if knob.choices.len() > MAX_CHOICES || self.knobs.len() == MAX_KNOBS {
            return Err(Error::input(format!(
                "past the limit of {MAX_KNOBS} knobs with {MAX_CHOICES} choices each"
            )));
        }
        self.knobs.push(knob);
        Ok(())
    }

    pub(super) fn add_constraint(&mut self, constraint: Expr) -> Result<()> {
        if self.constraints.len() == MAX_CONSTRAINTS {
            return Err(Error::input(format!(
                "past the limit of {MAX_CONSTRAINTS} constraints"
            )));
        }
        self.constraints.push(constraint);
        Ok(())
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Knob> {
        self.knobs.iter()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|knob| knob.name == name)
    }

    /// How many settings there are, counting those that break a constraint.
    pub fn combinations(&self) -> u64 {
        let counts = self.iter().map(|knob| knob.choices.len() as u64);
        counts.fold(1, u64::saturating_mul)
    }

    pub fn current(&self) -> Setting {
        self.setting(|knob| knob.value)
    }

    pub fn setting(&self, mut choose: impl FnMut(&Knob) -> i64) -> Setting {
        let pairs = self.iter().map(|knob| (knob.name.clone(), choose(knob)));
        Setting(pairs.collect())
    }

    /// The first constraint that fails in `scope`, which holds a setting and a workload's sizes.
    pub fn broken(&self, scope: &Scope) -> Result<Option<&Expr>> {
        for constraint in &self.constraints {
            if !constraint.holds(scope)? {
                return Ok(Some(constraint));
            }
        }
        Ok(None)
    }

    /// `source`, which declares these knobs, with the values of `setting` in their declarations.
    pub(super) fn redeclared_in(&self, source: &str, setting: &Setting) -> String {
        edit_lines(source, |index, line| {
            let knob = self.declared_at(index)?;
            Some(knob.redeclared(line, *setting.0.get(&knob.name)?))
        })
    }

    /// C `source`, with each knob's value in its `#define NAME 64` or `constexpr int NAME = 64;`.
    pub fn with_constants_in(&self, source: &str) -> String {
        edit_lines(source, |_, line| {
            let mut knobs = self.iter();
            let (knob, span) = knobs.find_map(|knob| Some((knob, knob.c_value_in(line)?)))?;
            let mut line = line.to_owned();
            line.replace_range(span, &knob.value.to_string());
            Some(line)
        })
    }

    /// Python `source`, with each knob's value in its plain `NAME = 64`.
    pub(super) fn with_defaults_in(&self, source: &str) -> String {
        edit_lines(source, |_, line| {
            let knob = self.iter().find(|knob| knob.is_default(line))?;
            let code = line.split('#').next()?.trim_end();
            Some(knob.assignment() + &line[code.len()..])
        })
    }

    /// Python `source`, which declares these knobs, with an assignment in place of each
    /// declaration.
    pub(super) fn assigned_in(&self, source: &str) -> String {
        edit_lines(&self.with_defaults_in(source), |index, line| {
            let indent = line.strip_suffix(line.trim_start())?;
            Some(indent.to_owned() + &self.declared_at(index)?.assignment())
        })
    }

    fn declared_at(&self, line: usize) -> Option<&Knob> {
        self.iter().find(|knob| knob.line == Some(line))
    }
}

/// Replaces each line for which `edit`, given its index and text, returns another.
fn edit_lines(source: &str, edit: impl Fn(usize, &str) -> Option<String>) -> String {
    let lines = source.split('\n').enumerate();
    let edited = lines.map(|(index, line)| edit(index, line).unwrap_or_else(|| line.to_owned()));
    text::join(edited, "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_written_into_the_declarations() {
        let source =
            "// hone: knob A = 1 in 1, 2\n/* hone: entry = f; knob B in [8, 4] */\nint x;\n";
        let knobs = Knobs::parse("k.c", source).unwrap();
        assert_eq!(knobs.current().to_string(), "A=1 B=8");
        let setting = knobs.setting(|knob| if knob.name == "A" { 2 } else { 4 });
        let tuned = knobs.redeclared_in(source, &setting);
        assert_eq!(
            tuned,
            "// hone: knob A = 2 in 1, 2\n/* hone: entry = f; knob B = 4 in 4, 8 */\nint x;\n"
        );
        assert_eq!(Knobs::parse("k.c", &tuned).unwrap().current(), setting);
    }

    #[test]
    fn only_macros_and_constants_of_a_knobs_name_take_its_value() {
        let knobs = Knobs::parse("k.c", "// hone: knob A in 2\n// hone: knob B in 4").unwrap();
        let untouched = "#define AB 9\nint B = 9;\n#define A B9";
        let source = format!("#define A 9 // nine\nstatic constexpr int B=9;\n{untouched}");
        assert_eq!(
            knobs.with_constants_in(&source),
            format!("#define A 2 // nine\nstatic constexpr int B=4;\n{untouched}")
        );
    }
}

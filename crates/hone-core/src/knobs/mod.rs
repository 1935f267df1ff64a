//! Knobs: the compile-time numbers that a kernel lets the tuner choose.

use serde::{Deserialize, Serialize};

use crate::{Error, Expr, Result, Scope, header, text};

mod files;

const MAX_KNOBS: usize = 32;
const MAX_CHOICES: usize = 256;
const MAX_CONSTRAINTS: usize = 64;

/// A value for every knob, in the order they are declared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Setting(pub Scope);

impl std::hash::Hash for Setting {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        // Maps are equal in any order, so the hash must not depend on it.
        let mut pairs: Vec<_> = self.0.iter().collect();
        pairs.sort();
        pairs.hash(state);
    }
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&text::join(
            self.0.iter().map(|(name, value)| format!("{name}={value}")),
            " ",
        ))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Knob {
    pub name: String,
    pub value: i64,
    pub choices: Vec<i64>,
    /// The line that declares it, unless another file does.
    line: Option<usize>,
}

impl Knob {
    /// Whether Python `source` assigns it at its top level.
    fn is_assigned_in(&self, source: &str) -> bool {
        source.lines().any(|line| {
            line.split_once('=')
                .is_some_and(|(name, _)| name.trim_end() == self.name)
        })
    }

    /// Where its value stands, if `line` is C's `#define NAME 64` or `constexpr int NAME = 64;`.
    fn constant_in(&self, line: &str) -> Option<std::ops::Range<usize>> {
        let code = line.split("//").next()?.split("/*").next()?.trim_end();
        let statement = code.trim_end_matches(';').trim_end();
        let before = statement.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let words = Vec::from_iter(text::names_in(before));
        let is_macro = code.trim_start().starts_with('#') && words == ["define", &self.name];
        let is_constant = before.trim_end().ends_with('=')
            && before.matches('=').count() == 1
            && words.last() == Some(&self.name.as_str())
            && words
                .iter()
                .any(|word| ["const", "constexpr"].contains(word));
        let has_value = before.len() < statement.len() && before.ends_with([' ', '\t', '=']);
        (has_value && (is_macro || is_constant)).then_some(before.len()..statement.len())
    }

    /// Whether C `source` has it as a macro or a typed constant.
    pub fn is_constant_in(&self, source: &str) -> bool {
        source
            .lines()
            .any(|line| line.contains(&self.name) && self.constant_in(line).is_some())
    }

    /// Whether C `source` has it as a typed constant, which a macro of the same name would break.
    pub fn is_typed_constant_in(&self, source: &str) -> bool {
        let mut lines = source.lines().filter(|line| line.contains(&self.name));
        lines.any(|line| {
            line.contains('=')
                && !line.trim_start().starts_with('#')
                && self.constant_in(line).is_some()
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Knobs {
    knobs: Vec<Knob>,
    constraints: Vec<Expr>,
}

impl Knobs {
    pub fn iter(&self) -> std::slice::Iter<'_, Knob> {
        self.knobs.iter()
    }

    /// How many settings there are, before constraints.
    pub fn combinations(&self) -> u64 {
        self.iter().fold(1, |product, knob| {
            product.saturating_mul(knob.choices.len() as u64)
        })
    }

    pub fn current(&self) -> Setting {
        self.setting(|knob| knob.value)
    }

    pub fn setting(&self, mut choose: impl FnMut(&Knob) -> i64) -> Setting {
        Setting(
            self.iter()
                .map(|knob| (knob.name.clone(), choose(knob)))
                .collect(),
        )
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

    /// Reads `NAME = VALUE in A, B, C`. Without `VALUE in`, the first choice is the value.
    pub(crate) fn declare(&mut self, declaration: &str, line: usize) -> Result<()> {
        let mistake = |what: String| {
            Error::input(what).hint("write, say, `hone: knob TILE = 32 in 16, 32, 64`")
        };
        let Some((name, rest)) = declaration
            .split_once('=')
            .or_else(|| declaration.split_once(" in "))
        else {
            return Err(mistake("a knob needs a name and choices".into()));
        };
        let name = name.trim();
        if !text::is_identifier(name) || name == header::SM_COUNT {
            return Err(mistake(format!(
                "`{}` cannot name a knob",
                text::clip(name, 40)
            )));
        }
        if self.iter().any(|knob| knob.name == name) {
            return Err(
                Error::input(format!("the knob `{name}` is declared twice")).hint("keep one")
            );
        }
        if self.iter().any(|knob| knob.line == Some(line)) {
            return Err(
                Error::input("two knobs share a line").hint("give each knob its own `hone:` line")
            );
        }
        let number = |word: &str| match word.trim() {
            "true" => Ok(1),
            "false" => Ok(0),
            word => word
                .parse()
                .map_err(|_| mistake(format!("`{}` is not a whole number", text::clip(word, 40)))),
        };
        let (value, list) = rest
            .split_once(" in ")
            .map_or((None, rest), |(value, list)| (Some(value), list));
        let mut choices = header::items(list)
            .into_iter()
            .map(number)
            .collect::<Result<Vec<i64>>>()?;
        let value = match (value, choices.first()) {
            (Some(value), _) => number(value)?,
            (None, Some(first)) => *first,
            (None, None) => return Err(mistake(format!("the knob `{name}` has no choices"))),
        };
        choices.push(value);
        choices.sort_unstable();
        choices.dedup();
        self.push(Knob {
            name: name.to_owned(),
            value,
            choices,
            line: Some(line),
        })
    }

    fn push(&mut self, knob: Knob) -> Result<()> {
        if knob.choices.len() > MAX_CHOICES || self.knobs.len() == MAX_KNOBS {
            return Err(Error::input(format!(
                "past the limit of {MAX_KNOBS} knobs with {MAX_CHOICES} choices each"
            )));
        }
        self.knobs.push(knob);
        Ok(())
    }

    pub(crate) fn require(&mut self, constraint: Expr) -> Result<()> {
        if self.constraints.len() == MAX_CONSTRAINTS {
            return Err(Error::input(format!(
                "past the limit of {MAX_CONSTRAINTS} constraints"
            )));
        }
        self.constraints.push(constraint);
        Ok(())
    }

    /// Python `source`, from which these knobs were read, with each assigned where it is declared,
    /// so that no line moves.
    pub fn assigned_in(&self, source: &str) -> String {
        self.assigning(source, true)
    }

    /// C `source`, in which each `#define NAME 64` and `constexpr int NAME = 64;` agrees with its
    /// knob.
    pub fn with_constants_in(&self, source: &str) -> String {
        let line = |line: &str| {
            let mut named = self.iter().filter(|knob| line.contains(&knob.name));
            match named.find_map(|knob| Some((knob.value, knob.constant_in(line)?))) {
                Some((value, place)) => {
                    format!("{}{value}{}", &line[..place.start], &line[place.end..])
                }
                None => line.to_owned(),
            }
        };
        text::join(source.split('\n').map(line), "\n")
    }

    /// Python `source`, in which a plain `NAME = 64`, which lets the file run by itself, agrees
    /// with its knob.
    pub(crate) fn with_defaults_in(&self, source: &str) -> String {
        self.assigning(source, false)
    }

    fn assigning(&self, source: &str, at_declarations: bool) -> String {
        let line = |(index, line): (usize, &str)| {
            let is_default = |knob: &Knob| {
                let value = line
                    .strip_prefix(&knob.name)
                    .and_then(|rest| rest.trim_start().strip_prefix('='));
                value.is_some_and(|value| {
                    value
                        .split('#')
                        .next()
                        .unwrap_or(value)
                        .trim()
                        .parse::<i64>()
                        .is_ok()
                })
            };
            match self
                .iter()
                .find(|knob| (at_declarations && knob.line == Some(index)) || is_default(knob))
            {
                Some(knob) => {
                    let indent = &line[..line.len() - line.trim_start().len()];
                    let code = if is_default(knob) {
                        line.split('#').next().unwrap_or(line).trim_end()
                    } else {
                        line
                    };
                    format!(
                        "{indent}{} = {}{}",
                        knob.name,
                        knob.value,
                        &line[code.len()..]
                    )
                }
                None => line.to_owned(),
            }
        };
        text::join(source.split('\n').enumerate().map(line), "\n")
    }

    /// `source`, from which these knobs were read, with the values of `setting`.
    pub(crate) fn rewrite(&self, source: &str, setting: &Setting) -> String {
        let mut lines: Vec<String> = source.split('\n').map(str::to_owned).collect();
        for knob in self.iter() {
            let (Some(value), Some(line)) = (setting.0.get(&knob.name), knob.line) else {
                continue;
            };
            let line = &mut lines[line];
            let start = line.find("hone:").map_or(0, |at| at + "hone:".len());
            let end = line
                .trim_end()
                .strip_suffix("*/")
                .map_or(line.len(), |inside| inside.trim_end().len());
            let directives = line[start..end].split(';').map(|directive| {
                match directive.trim().starts_with("knob") {
                    true => format!(
                        " knob {} = {value} in {}",
                        knob.name,
                        text::join(&knob.choices, ", ")
                    ),
                    false => directive.to_owned(),
                }
            });
            let rewritten = text::join(directives, ";");
            line.replace_range(start..end, &rewritten);
        }
        lines.join("\n")
    }
}

#[cfg(test)]
mod tests {
    use crate::Candidate;

    #[test]
    fn a_setting_is_written_into_the_file() {
        let source =
            "// hone: knob A = 1 in 1, 2\n/* hone: entry = f; knob B in [8, 4] */\nint x;\n";
        let candidate = Candidate::single("k.c", source);
        let knobs = candidate.header().unwrap().knobs;
        assert_eq!(knobs.current().to_string(), "A=1 B=8");
        let setting = knobs.setting(|knob| if knob.name == "A" { 2 } else { 4 });
        let tuned = candidate.with_setting(&setting).unwrap();
        assert_eq!(
            tuned.source(),
            "// hone: knob A = 2 in 1, 2\n/* hone: entry = f; knob B = 4 in 4, 8 */\nint x;\n"
        );
        assert_eq!(tuned.header().unwrap().knobs.current(), setting);
    }
}

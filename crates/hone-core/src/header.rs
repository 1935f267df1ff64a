//! The `hone:` comments in which a candidate carries its own launch and knobs.
//!
//! ```text
//! // hone: grid = cdiv(n, THREADS)
//! // hone: block = THREADS
//! // hone: knob THREADS = 256 in 128, 256, 512
//! // hone: require THREADS % 32 == 0
//! ```

use crate::architectures::Architectures;
use crate::dispatch::{Branch, MAX_BRANCHES};
use crate::knobs::Knobs;
use crate::{Candidate, Error, Expr, Result, Scope, text};

/// The keys of a launch. A task may give them too, for a baseline that has no header.
pub const LAUNCH_KEYS: [&str; 11] = [
    "entry",
    "args",
    "grid",
    "block",
    "cluster",
    "shared",
    "dependent",
    "workspace",
    "flags",
    "setup",
    "arch",
];

/// The name under which expressions see the number of multiprocessors, or of cores.
pub const SM_COUNT: &str = "SMS";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// The function to call. It may name template arguments.
    pub entry: Option<String>,
    /// What the entry takes, where that is not the task's arguments in order.
    pub args: Option<Vec<Expr>>,
    pub grid: Vec<Expr>,
    pub block: Vec<Expr>,
    pub cluster: Vec<Expr>,
    /// Bytes of dynamic shared memory.
    pub shared: Option<Expr>,
    /// If it holds, the kernel may begin before the one ahead of it has ended.
    pub dependent: Option<Expr>,
    /// Bytes of scratch memory.
    pub workspace: Option<Expr>,
    pub flags: Vec<String>,
    /// A host function to call once, before the entry's first call.
    pub setup: Option<String>,
    /// The GPUs that it is written for, if not all.
    pub arch: Option<Architectures>,
    pub knobs: Knobs,
    /// The kernels that it chooses among, by their paths.
    pub dispatch: Vec<Branch<String>>,
}

/// A header's launch, worked out for one workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared_bytes: u32,
    pub dependent: bool,
}

impl Geometry {
    pub const fn plain(grid: [u32; 3], threads: u32) -> Self {
        Self {
            grid,
            block: [threads, 1, 1],
            cluster: None,
            shared_bytes: 0,
            dependent: false,
        }
    }
}

impl Header {
    /// Each `hone:` comment of `source`: its line's index, and what follows the colon.
    pub fn lines(source: &str) -> impl Iterator<Item = (usize, &str)> {
        source.lines().enumerate().filter_map(|(index, line)| {
            let comment = ["//", "#", "/*", "*"]
                .iter()
                .find_map(|mark| line.trim_start().strip_prefix(mark))?;
            let directive = comment
                .trim_start_matches(['/', '*'])
                .trim()
                .strip_prefix("hone:")?;
            Some((index, directive.trim_end_matches("*/").trim()))
        })
    }

    /// Each directive of `source`'s `hone:` comments: its line's index, its key, and all of its
    /// text.
    pub fn directives(source: &str) -> impl Iterator<Item = (usize, &str, &str)> {
        Self::lines(source).flat_map(|(index, line)| {
            let directives = line
                .split(';')
                .map(str::trim)
                .filter(|directive| !directive.is_empty());
            directives.map(move |directive| (index, split_key(directive).0, directive))
        })
    }

    /// `source` without the directives that have one of `keys`. Its other lines keep their numbers.
    pub fn without(source: &str, keys: &[&str]) -> String {
        let line = |line: &str| {
            let Some((_, all)) = Self::lines(line).next() else {
                return line.to_owned();
            };
            let kept = all
                .split(';')
                .filter(|directive| !keys.contains(&split_key(directive.trim()).0));
            match text::join(kept, ";").trim() {
                "" if line.trim_start().starts_with(['/', '#']) && !line.contains("/*") => {
                    String::new()
                }
                kept => line.replacen(all, kept, 1),
            }
        };
        text::join(source.split('\n').map(line), "\n")
    }

    /// Reads the directives whose keys are `wanted`.
    pub(crate) fn parse_only(path: &str, source: &str, wanted: fn(&str) -> bool) -> Result<Self> {
        let mut header = Self::default();
        let mut seen = Vec::new();
        for (index, _, directive) in Self::directives(source).filter(|(_, key, _)| wanted(key)) {
            header
                .read(directive, index, &mut seen)
                .map_err(|error| error.at(format!("{path}:{}", index + 1)))?;
        }
        Ok(header)
    }

    pub fn parse(path: &str, source: &str) -> Result<Self> {
        let header = Self::parse_only(path, source, |_| true)?;
        if header.grid.is_empty() != header.block.is_empty() {
            return Err(
                Error::input(format!("{path}: a launch needs both `grid` and `block`"))
                    .hint("write, say, `// hone: grid = cdiv(n, 256)` and `// hone: block = 256`"),
            );
        }
        if header.dependent.is_some() && !header.declares_launch() {
            return Err(
                Error::input(format!("{path}: `dependent` needs a `grid` and a `block`")).hint(
                    "a host function asks for it itself, as `hone::Launch` of <hone/launch.cuh> \
                     does",
                ),
            );
        }
        if header.setup.is_some() && header.declares_launch() {
            return Err(
                Error::input(format!("{path}: only a host function has a `setup`")).hint(
                    "remove it, or remove `grid` and `block` and name the host function as the \
                     `entry`",
                ),
            );
        }
        Ok(header)
    }

    fn read<'a>(&mut self, directive: &'a str, line: usize, seen: &mut Vec<&'a str>) -> Result<()> {
        let (key, rest) = split_key(directive);
        match key {
            "knob" => return self.knobs.declare(rest.trim(), line),
            "require" => return self.knobs.require(rest.parse()?),
            "dispatch" if self.dispatch.len() < MAX_BRANCHES => {
                return rest.parse().map(|branch| self.dispatch.push(branch));
            }
            "dispatch" => {
                return Err(
                    Error::input(format!("a dispatcher may have {MAX_BRANCHES} branches"))
                        .hint("merge some"),
                );
            }
            _ if LAUNCH_KEYS.contains(&key) => {}
            _ => {
                return Err(text::unknown(
                    "key",
                    key,
                    LAUNCH_KEYS.iter().chain(&["knob", "require", "dispatch"]),
                ));
            }
        }
        if seen.contains(&key) {
            return Err(Error::input(format!("`{key}` is given twice")).hint("keep one"));
        }
        seen.push(key);
        let Some(value) = rest
            .trim()
            .strip_prefix('=')
            .map(str::trim)
            .filter(|value| !value.is_empty())
        else {
            return Err(Error::input(format!("`{key}` has no value"))
                .hint(format!("write `hone: {key} = …`")));
        };
        self.set(key, value)
    }

    /// Sets one of [`LAUNCH_KEYS`].
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "entry" => self.entry = Some(entry(value)?),
            "setup" => self.setup = Some(entry(value)?),
            "arch" => self.arch = Some(unquoted(value).parse()?),
            "args" => self.args = Some(expressions(value)?),
            "grid" => self.grid = dimensions(value)?,
            "block" => self.block = dimensions(value)?,
            "cluster" => self.cluster = dimensions(value)?,
            "shared" => self.shared = Some(unquoted(value).parse()?),
            "dependent" => self.dependent = Some(unquoted(value).parse()?),
            "workspace" => self.workspace = Some(unquoted(value).parse()?),
            "flags" => {
                self.flags = unquoted(value)
                    .split_whitespace()
                    .map(str::to_owned)
                    .collect()
            }
            _ => return Err(text::unknown("key", key, LAUNCH_KEYS)),
        }
        Ok(())
    }

    /// Whether this is device code that `hone` launches, rather than host code that it calls.
    pub fn declares_launch(&self) -> bool {
        !self.grid.is_empty()
    }

    pub fn geometry(&self, scope: &Scope) -> Result<Geometry> {
        let number = |key: &str, expr: &Expr, least: u32| {
            let value = expr.integer(scope).map_err(|error| error.at(key))?;
            let fitting = u32::try_from(value).ok().filter(|value| *value >= least);
            fitting.ok_or_else(|| {
                Error::input(format!(
                    "{key}: `{expr}` is {value}, which cannot be launched"
                ))
            })
        };
        let triple = |key: &str, exprs: &[Expr]| {
            let mut extents = [1; 3];
            for (extent, expr) in extents.iter_mut().zip(exprs) {
                *extent = number(key, expr, 1)?;
            }
            Ok::<_, Error>(extents)
        };
        Ok(Geometry {
            grid: triple("grid", &self.grid)?,
            block: triple("block", &self.block)?,
            cluster: (!self.cluster.is_empty())
                .then(|| triple("cluster", &self.cluster))
                .transpose()?,
            shared_bytes: self
                .shared
                .as_ref()
                .map_or(Ok(0), |shared| number("shared", shared, 0))?,
            dependent: self
                .dependent
                .as_ref()
                .map_or(Ok(0), |dependent| number("dependent", dependent, 0))?
                > 0,
        })
    }

    pub fn workspace_bytes(&self, scope: &Scope) -> Result<usize> {
        let Some(expr) = &self.workspace else {
            return Ok(0);
        };
        let bytes = expr.integer(scope).map_err(|error| error.at("workspace"))?;
        usize::try_from(bytes).map_err(|_| Error::input(format!("workspace: `{expr}` is negative")))
    }

    /// The lines of `parent`'s header that `heir` takes over: none, if it has a launch of its own.
    pub(crate) fn inherited(parent: &Candidate, heir: &Candidate) -> Result<String> {
        let header = Self::parse(&parent.main, parent.source())?;
        let own_keys = Vec::from_iter(Self::directives(heir.source()).map(|(_, key, _)| key));
        let has_entry = header
            .entry
            .as_deref()
            .is_none_or(|entry| heir.mentions(bare_name(entry)));
        if own_keys.iter().any(|key| !is_tuning(key)) || (!own_keys.is_empty() && !has_entry) {
            return Ok(String::new());
        }
        let own_knobs = heir.header()?.knobs;
        let is_own = |name: &str| own_knobs.iter().any(|knob| knob.name == name);
        let is_missing =
            |name: &str| !is_own(name) && header.knobs.iter().any(|knob| knob.name == name);
        let uses_knob = |text: &str| text::names_in(text).any(is_missing);
        let directives = || Self::directives(parent.source());
        let tuned = heir
            .used_files()
            .into_iter()
            .any(|path| uses_knob(&heir.files[path]))
            || directives().any(|(_, key, directive)| !is_tuning(key) && uses_knob(directive));
        let is_kept = |directive: &&str| match split_key(directive) {
            ("knob", declaration) => {
                tuned && text::names_in(declaration).next().is_some_and(is_missing)
            }
            ("require", _) => tuned,
            _ => true,
        };
        let lines = Self::lines(parent.source())
            .map(|(_, line)| text::join(line.split(';').map(str::trim).filter(is_kept), "; "));
        Ok(lines
            .filter(|line| !line.is_empty())
            .map(|line| format!("// hone: {line}\n"))
            .collect())
    }
}

/// Whether any file of a kernel may hold this key, and not only the main one.
pub(crate) fn is_tuning(key: &str) -> bool {
    matches!(key, "knob" | "require")
}

fn split_key(directive: &str) -> (&str, &str) {
    let length = directive.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
    directive.split_at(length.unwrap_or(directive.len()))
}

/// An entry without its namespaces and template arguments.
pub fn bare_name(entry: &str) -> &str {
    entry
        .split('<')
        .next()
        .and_then(|path| path.rsplit("::").next())
        .unwrap_or_default()
        .trim()
}

fn unquoted(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

/// The entry is pasted into generated code, so it may be a name with template arguments and no
/// more.
fn entry(value: &str) -> Result<String> {
    let entry = unquoted(value);
    let name = entry.split('<').next().unwrap_or_default().trim();
    let plain = |letter: char| letter.is_ascii_alphanumeric() || " _:<>,*+-/()".contains(letter);
    if !name.split("::").all(text::is_identifier) || !entry.chars().all(plain) {
        return Err(Error::input(format!(
            "`{}` is not a function's name",
            text::clip(entry, 60)
        ))
        .hint("write, say, `softmax` or `softmax<256, float>`"));
    }
    Ok(entry.to_owned())
}

/// Splits at the commas outside brackets. The list may stand in `[…]`, `(…)` or `dim3(…)`.
pub fn items(list: &str) -> Vec<&str> {
    let list = list.trim();
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0);
    let mut first_close = None;
    for (at, letter) in list.char_indices() {
        match letter {
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => {
                depth -= 1;
                first_close = first_close.or((depth == 0).then_some(at));
            }
            ',' if depth == 0 => parts.push(&list[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
    }
    let opening = ["[", "(", "{", "dim3("]
        .iter()
        .find(|opening| list.starts_with(**opening));
    if let (Some(opening), Some(close)) = (opening, first_close)
        && close + 1 == list.len()
        && list.len() < 2000
    {
        return items(&list[opening.len()..close]);
    }
    parts.push(&list[start..]);
    parts
        .into_iter()
        .map(unquoted)
        .filter(|part| !part.is_empty())
        .collect()
}

/// Reads `a, b, c`.
pub fn expressions(list: &str) -> Result<Vec<Expr>> {
    items(list).into_iter().map(str::parse).collect()
}

fn dimensions(list: &str) -> Result<Vec<Expr>> {
    let extents = expressions(list)?;
    if !(1..=3).contains(&extents.len()) {
        return Err(Error::input(format!(
            "`{}` is not 1 to 3 dimensions",
            text::clip(list, 60)
        ))
        .hint("write `x, y, z`"));
    }
    Ok(extents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_worked_out_for_a_workload() {
        let source = "/* hone: grid = dim3(cdiv(n, T), 2) */\n//hone: block = (T); shared = 4 * \
                      T; dependent = n > T\n// hone: cluster = [\"1\", 2]\n// hone: knob T = 64 \
                      in 32, 64\n";
        let header = Header::parse("k.cu", source).unwrap();
        let scope = Scope::from([("n".into(), 100), ("T".into(), 64)]);
        let expected = Geometry {
            cluster: Some([1, 2, 1]),
            shared_bytes: 256,
            dependent: true,
            ..Geometry::plain([2, 2, 1], 64)
        };
        assert_eq!(header.geometry(&scope), Ok(expected));
        assert_eq!(items("(a + 1) / (b), c"), ["(a + 1) / (b)", "c"]);
    }

    #[test]
    fn a_mistake_names_its_line() {
        let error = Header::parse("k.cu", "int x;\n// hone: gird = n\n").unwrap_err();
        assert_eq!(
            error.explained(),
            "k.cu:2: unknown key `gird`\nhint: did you mean `grid`?"
        );
        assert!(Header::parse("k.cu", "// hone: entry = f\"); system(\"x\n").is_err());
        assert!(Header::parse("k.cu", "// hone: grid = 1\n").is_err());
        assert!(Header::parse("k.cu", "// hone: entry = f; dependent = 1\n").is_err());
    }
}

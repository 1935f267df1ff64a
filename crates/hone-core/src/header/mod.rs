//! A kernel's header: the `hone:` comments in which it gives its own launch and knobs.
//!
//! ```text
//! // hone: grid = cdiv(n, THREADS)
//! // hone: block = THREADS
//! // hone: knob THREADS = 256 in 128, 256, 512
//! // hone: require THREADS % 32 == 0
//! ```

pub(crate) mod inheritance;

use crate::architectures::Architectures;
use crate::directives::{self, Directive, unquoted};
use crate::dispatch::{Branch, MAX_BRANCHES};
use crate::knobs::{Knobs, KnobsByFile};
use crate::{Error, Expr, Files, Result, Scope, text};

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// The function to call. It may name template arguments.
    pub entry: Option<String>,
    /// The entry's arguments, unless they are the task's arguments in order.
    pub args: Option<Vec<Expr>>,
    pub grid: Vec<Expr>,
    pub block: Vec<Expr>,
    pub cluster: Vec<Expr>,
    /// Bytes of dynamic shared memory.
    pub shared: Option<Expr>,
    /// Whether to launch with PDL, so that the kernel may start before the previous one has ended.
    pub dependent: Option<Expr>,
    /// Bytes of scratch memory.
    pub workspace: Option<Expr>,
    pub flags: Vec<String>,
    /// A host function to call once, before the entry's first call.
    pub setup: Option<String>,
    /// The GPUs that the kernel is written for. None means all.
    pub arch: Option<Architectures>,
    pub knobs: Knobs,
    /// The paths of the kernels that a dispatcher chooses among.
    pub dispatch: Vec<Branch<String>>,
}

/// A header's launch, evaluated for one workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub shared_bytes: u32,
    /// Whether to launch with PDL.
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
    /// The header of one file.
    pub fn parse(path: &str, source: &str) -> Result<Self> {
        let mut header = Self::default();
        let mut launch_keys = Vec::new();
        for directive in directives::all(source) {
            header
                .read(&directive, &mut launch_keys)
                .map_err(|error| error.at(format!("{path}:{}", directive.line + 1)))?;
        }
        header.check_launch().map_err(|error| error.at(path))?;
        Ok(header)
    }

    /// The header of a kernel's main file, with the knobs of all the files that it uses.
    pub(crate) fn of_files(main: &str, files: &Files) -> Result<Self> {
        let mut header = Self::parse(main, files.get(main).map_or("", String::as_str))?;
        let mut others = files.iter().filter(|(path, _)| *path != main);
        // A dispatcher's other files are kernels of their own.
        if header.dispatch.is_empty() && others.any(|(_, source)| source.contains("hone:")) {
            header.knobs = KnobsByFile::read(main, files)?.merged()?;
        }
        Ok(header)
    }

    /// `seen` holds the launch keys that have been read so far.
    fn read<'a>(&mut self, directive: &Directive<'a>, seen: &mut Vec<&'a str>) -> Result<()> {
        let Directive { key, rest, .. } = *directive;
        if directive.is_tuning() {
            return self.knobs.read(directive);
        }
        if key == "dispatch" {
            return self.add_branch(rest);
        }
        if !LAUNCH_KEYS.contains(&key) {
            let known = LAUNCH_KEYS.iter().chain(&["knob", "require", "dispatch"]);
            return Err(text::unknown("key", key, known));
        }
        if seen.contains(&key) {
            return Err(Error::input(format!("`{key}` is given twice")).hint("keep one"));
        }
        seen.push(key);
        match rest.strip_prefix('=').map(str::trim) {
            None | Some("") => Err(Error::input(format!("`{key}` has no value"))
                .hint(format!("write `hone: {key} = …`"))),
            Some(value) => self.set(key, value),
        }
    }

    fn add_branch(&mut self, branch: &str) -> Result<()> {
        if self.dispatch.len() == MAX_BRANCHES {
            let message = format!("a dispatcher may have {MAX_BRANCHES} branches");
            return Err(Error::input(message).hint("merge some"));
        }
        self.dispatch.push(branch.parse()?);
        Ok(())
    }

    /// Sets one of [`LAUNCH_KEYS`].
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "entry" => self.entry = Some(function_name(value)?),
            "setup" => self.setup = Some(function_name(value)?),
            "arch" => self.arch = Some(unquoted(value).parse()?),
            "args" => self.args = Some(expressions(value)?),
            "grid" => self.grid = dimensions(value)?,
            "block" => self.block = dimensions(value)?,
            "cluster" => self.cluster = dimensions(value)?,
            "shared" => self.shared = Some(unquoted(value).parse()?),
            "dependent" => self.dependent = Some(unquoted(value).parse()?),
            "workspace" => self.workspace = Some(unquoted(value).parse()?),
            "flags" => self.flags = split_flags(value),
            _ => return Err(text::unknown("key", key, LAUNCH_KEYS)),
        }
        Ok(())
    }

    fn check_launch(&self) -> Result<()> {
        if self.grid.is_empty() != self.block.is_empty() {
            return Err(Error::input("a launch needs both `grid` and `block`")
                .hint("write, say, `// hone: grid = cdiv(n, 256)` and `// hone: block = 256`"));
        }
        if self.dependent.is_some() && !self.declares_launch() {
            let hint = "a host function asks for PDL itself, as `hone::Launch` of \
                        <hone/launch.cuh> does";
            return Err(Error::input("`dependent` needs a `grid` and a `block`").hint(hint));
        }
        if self.setup.is_some() && self.declares_launch() {
            let hint = "remove it, or remove `grid` and `block` and name the host function as \
                        the `entry`";
            return Err(Error::input("only a host function has a `setup`").hint(hint));
        }
        Ok(())
    }

    /// Whether this is device code that `hone` launches, rather than host code that it calls.
    pub fn declares_launch(&self) -> bool {
        !self.grid.is_empty()
    }

    pub fn geometry(&self, scope: &Scope) -> Result<Geometry> {
        let mut geometry = Geometry {
            grid: launch_extents("grid", &self.grid, scope)?,
            block: launch_extents("block", &self.block, scope)?,
            cluster: None,
            shared_bytes: 0,
            dependent: false,
        };
        if !self.cluster.is_empty() {
            geometry.cluster = Some(launch_extents("cluster", &self.cluster, scope)?);
        }
        if let Some(shared) = &self.shared {
            geometry.shared_bytes = launch_number("shared", shared, scope, 0)?;
        }
        if let Some(dependent) = &self.dependent {
            geometry.dependent = launch_number("dependent", dependent, scope, 0)? > 0;
        }
        Ok(geometry)
    }

    pub fn workspace_bytes(&self, scope: &Scope) -> Result<usize> {
        let Some(expr) = &self.workspace else {
            return Ok(0);
        };
        let bytes = expr.integer(scope).map_err(|error| error.at("workspace"))?;
        usize::try_from(bytes).map_err(|_| Error::input(format!("workspace: `{expr}` is negative")))
    }
}

/// The dimensions that `exprs` leave out are 1.
fn launch_extents(key: &str, exprs: &[Expr], scope: &Scope) -> Result<[u32; 3]> {
    let mut extents = [1; 3];
    for (extent, expr) in extents.iter_mut().zip(exprs) {
        *extent = launch_number(key, expr, scope, 1)?;
    }
    Ok(extents)
}

fn launch_number(key: &str, expr: &Expr, scope: &Scope, min: u32) -> Result<u32> {
    let value = expr.integer(scope).map_err(|error| error.at(key))?;
    match u32::try_from(value) {
        Ok(value) if value >= min => Ok(value),
        _ => Err(Error::input(format!(
            "{key}: `{expr}` is {value}, which cannot be launched"
        ))),
    }
}

/// Splits at white space, and not as a shell would. No shell stands between a header and the
/// compiler, so `-DNAME="text"` must keep its quotes to define a string.
pub fn split_flags(flags: &str) -> Vec<String> {
    let words = unquoted(flags).split_whitespace();
    words.map(str::to_owned).collect()
}

/// An entry without its namespaces and template arguments.
pub fn bare_name(entry: &str) -> &str {
    let path = entry.split('<').next().unwrap_or_default();
    path.rsplit("::").next().unwrap_or_default().trim()
}

/// The name is pasted into generated code, so it may have template arguments and nothing more.
fn function_name(value: &str) -> Result<String> {
    let name = unquoted(value);
    let path = name.split('<').next().unwrap_or_default().trim();
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " _:<>,*+-/()".contains(letter);
    if !path.split("::").all(text::is_identifier) || !name.chars().all(is_plain) {
        let message = format!("`{}` is not a function's name", text::clip(name, 60));
        return Err(Error::input(message).hint("write, say, `softmax` or `softmax<256, float>`"));
    }
    Ok(name.to_owned())
}

/// Reads `a, b, c`.
pub fn expressions(list: &str) -> Result<Vec<Expr>> {
    let items = directives::list_items(list);
    items.into_iter().map(str::parse).collect()
}

fn dimensions(list: &str) -> Result<Vec<Expr>> {
    let extents = expressions(list)?;
    if !(1..=3).contains(&extents.len()) {
        let message = format!("`{}` is not 1 to 3 dimensions", text::clip(list, 60));
        return Err(Error::input(message).hint("write `x, y, z`"));
    }
    Ok(extents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_launch_is_evaluated_for_a_workload() {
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
    }

    #[test]
    fn a_flag_keeps_the_quotes_of_a_string() {
        assert_eq!(split_flags(r#"-DNAME="a"  -O2"#), [r#"-DNAME="a""#, "-O2"]);
        assert_eq!(split_flags(r#""-O2 -lm""#), ["-O2", "-lm"]);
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

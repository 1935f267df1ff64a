//! What a task demands beyond the error rule, and how its kernels are timed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::comparison::Method;
use crate::dependency::{Lookup, Resolver, flags};
use crate::{Candidate, Dependency, Error, Result, text};

/// Headers and modules that come with the language. A list of `libraries` need not name them.
const ALWAYS_ALLOWED: &str = "algorithm array assert atomic cassert cfloat climits cmath complex \
                              cooperative_groups cstddef cstdint cstdio cstdlib cstring cuda \
                              cuda_bf16 cuda_fp16 cuda_fp8 cuda_pipeline cuda_runtime \
                              cudaTypedefs float hone immintrin arm_neon limits math mma stdbool \
                              stddef stdint stdio stdlib string tgmath type_traits utility vector \
                              __future__ collections dataclasses functools itertools torch typing";

/// What a run makes smaller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Objective {
    #[default]
    Time,
    /// The peak of a forward and a backward pass, and then the time.
    Memory,
}

impl Objective {
    pub fn is_time(&self) -> bool {
        *self == Self::Time
    }

    /// What a winner is, as in "nothing was confirmed faster".
    pub fn comparative(self) -> &'static str {
        match self {
            Self::Time => "faster",
            Self::Memory => "better",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// Outputs must be bitwise identical to the baseline's.
    pub identical: bool,
    /// The same inputs must give the same bits.
    pub deterministic: bool,
    /// The size on which no row's bits may depend.
    pub batch_invariant: Option<String>,
    /// How calls are timed. With `None`, a CUDA graph is used if both kernels can be captured.
    pub launch: Option<Method>,
    /// Inputs start in L2.
    pub warm_cache: bool,
    /// Calls are timed with no neighbours between them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub back_to_back: bool,
    /// The inputs that the kernel ahead has just written. With `None`, their shapes decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub activations: Option<Vec<String>>,
    /// How much longer a workload may take, as a share of its time, for the sake of the others,
    /// or of a lower peak if memory is optimized.
    pub allow_slower: f64,
    /// The files that may be changed or added. `None` allows any.
    pub editable: Option<Vec<String>>,
    /// The libraries that may be used. `None` allows any that is not forbidden.
    pub libraries: Option<Vec<String>>,
    pub forbid: Vec<String>,
    /// The bytes that a forward and a backward pass may allocate, at their peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_memory: Option<u64>,
    #[serde(default, skip_serializing_if = "Objective::is_time")]
    pub optimize: Objective,
}

impl Rules {
    pub const KEYS: [&str; 13] = [
        "numerics",
        "deterministic",
        "batch_invariant",
        "launch",
        "cache",
        "timing",
        "activations",
        "allow_slower",
        "editable",
        "libraries",
        "forbid",
        "max_memory",
        "optimize",
    ];

    pub fn optimizes_memory(&self) -> bool {
        self.optimize == Objective::Memory
    }

    /// Whether a kernel's peak memory bears on its verdict.
    pub fn needs_peak(&self) -> bool {
        self.max_memory.is_some() || self.optimizes_memory()
    }

    pub fn set(&mut self, key: &str, values: Vec<String>) -> Result<()> {
        let value = values.join(",");
        match key {
            "numerics" => {
                self.identical = choose(key, &value, [("rule", false), ("identical", true)])?
            }
            "deterministic" => {
                self.deterministic = match value.as_str() {
                    "0" => false,
                    "1" => true,
                    _ => choose(key, &value, [("false", false), ("true", true)])?,
                }
            }
            "batch_invariant" => self.batch_invariant = Some(value),
            "launch" => {
                let methods = [("graph", Method::Graph), ("eager", Method::Eager)];
                self.launch = Some(choose(key, &value, methods)?);
            }
            "cache" => self.warm_cache = choose(key, &value, [("cold", false), ("warm", true)])?,
            "timing" => {
                let timings = [("in-context", false), ("back-to-back", true)];
                self.back_to_back = choose(key, &value, timings)?;
            }
            "activations" => self.activations = Some(values),
            "allow_slower" => self.allow_slower = parse_percentage(key, &value)?,
            "editable" => self.editable = Some(values),
            "libraries" => self.libraries = Some(values),
            "forbid" => self.forbid = values,
            "max_memory" => self.max_memory = Some(parse_bytes(key, &value)?),
            "optimize" => {
                let objectives = [("time", Objective::Time), ("memory", Objective::Memory)];
                self.optimize = choose(key, &value, objectives)?;
            }
            _ => return Err(text::unknown("rule", key, Self::KEYS)),
        }
        Ok(())
    }

    /// Describes the rules that differ from the defaults, for a person or a model to read.
    pub fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if self.identical {
            sentences.push("Outputs must have the same bits as the baseline's.".into());
        }
        if self.deterministic {
            sentences.push("The same inputs must always give the same bits.".into());
        }
        if let Some(size) = &self.batch_invariant {
            sentences.push(format!("A row's bits must not depend on `{size}`."));
        }
        if let Some(method) = self.launch {
            sentences.push(format!("Calls are timed with {method} launches."));
        }
        if self.warm_cache {
            sentences.push("Inputs start in L2.".into());
        }
        if self.back_to_back {
            sentences.push("Calls are timed back to back.".into());
        }
        if let Some(names) = &self.activations {
            let names = listed(names);
            sentences.push(format!("Inputs that the kernel ahead writes: {names}."));
        }
        if self.optimizes_memory() {
            // As an f32 it prints as 7, where an f64 would print as 7.000000000000001.
            let percent = (100.0 * self.allow_slower) as f32;
            sentences.push(format!(
                "The lowest peak memory wins, and of equal peaks the faster kernel. A workload may \
                 be {percent}% slower than in the baseline."
            ));
        } else if self.allow_slower > 0.0 {
            let percent = 100.0 * self.allow_slower;
            sentences.push(format!("A workload may get {percent}% slower."));
        }
        if let Some(files) = &self.editable {
            sentences.push(format!("Files that may be changed: {}.", listed(files)));
        }
        if let Some(names) = &self.libraries {
            sentences.push(format!("Libraries that may be used: {}.", listed(names)));
        }
        if !self.forbid.is_empty() {
            sentences.push(format!("These must not be used: {}.", listed(&self.forbid)));
        }
        if let Some(bytes) = self.max_memory {
            let size = text::size(bytes);
            sentences.push(format!("Both passes may allocate {size} at their peak."));
        }
        sentences
    }

    /// The entry of `forbid` that a header, module or library's name falls under: `cublas` covers
    /// `cublasLt.h`.
    pub fn forbidding(&self, name: &str) -> Option<&str> {
        let name = name.to_lowercase();
        let covers = |entry: &&String| {
            name.split('/')
                .any(|part| part.starts_with(&entry.to_lowercase()))
        };
        self.forbid.iter().find(covers).map(String::as_str)
    }

    /// Checks the rules that can be decided from `candidate`'s files alone.
    pub fn admit(&self, candidate: &Candidate, baseline: &Candidate) -> Result<()> {
        self.admit_with(candidate, baseline, &Lookup::default())
    }

    /// Like [`Self::admit`], with `lookup` saying how this machine resolves headers and modules.
    pub fn admit_with(
        &self,
        candidate: &Candidate,
        baseline: &Candidate,
        lookup: &Lookup,
    ) -> Result<()> {
        let branches = candidate.branches()?;
        if !branches.is_empty() {
            for branch in &branches {
                self.admit_with(&branch.kernel, baseline, lookup)?;
            }
            return Ok(());
        }
        self.admit_edits(candidate, baseline)?;
        self.admit_dependencies(candidate, baseline, lookup)
    }

    fn admit_edits(&self, candidate: &Candidate, baseline: &Candidate) -> Result<()> {
        let Some(editable) = &self.editable else {
            return Ok(());
        };
        for (path, source) in &candidate.files {
            // The main file may have any name, since it replaces the baseline's.
            let path = if *path == candidate.main {
                &baseline.main
            } else {
                path
            };
            if baseline.files.get(path) != Some(source) && !editable.contains(path) {
                let message = format!("the task does not let `{path}` be changed or added");
                let hint = format!("edit only: {}", editable.join(", "));
                return Err(Error::input(message).hint(hint));
            }
        }
        Ok(())
    }

    fn admit_dependencies(
        &self,
        candidate: &Candidate,
        baseline: &Candidate,
        lookup: &Lookup,
    ) -> Result<()> {
        if self.libraries.is_none() && self.forbid.is_empty() {
            return Ok(());
        }
        let baseline_flags = baseline.header()?.flags;
        let inherited = all_dependencies(baseline, &baseline_flags);
        let mut allowed = Vec::from_iter(ALWAYS_ALLOWED.split_whitespace());
        allowed.extend(self.libraries.iter().flatten().map(String::as_str));
        let resolver = Resolver::new(&baseline.files, &baseline_flags, lookup);
        allowed.extend(
            inherited
                .iter()
                .filter_map(|used| resolver.library_of(used)),
        );
        if candidate.is_python() {
            allowed.extend(importable_modules(baseline, lookup));
        }

        let flags = candidate.header()?.flags;
        let resolver = Resolver::new(&candidate.files, &flags, lookup);
        for used in all_dependencies(candidate, &flags) {
            let name = used.name;
            let library = resolver.library_of(&used);
            let is_listed = self.libraries.is_none()
                || library.is_none_or(|library| allowed.contains(&library));
            let is_installed = library.is_some_and(|library| lookup.installed.contains(library));
            let message = if name == Dependency::COMPUTED {
                if inherited.iter().any(|known| known.code == used.code) {
                    continue;
                }
                computed_name_message(&used)
            } else if !is_listed && is_installed {
                format!(
                    "the task does not allow `{name}`, which is installed; give your own module \
                     another name"
                )
            } else if !is_listed || self.forbidding(name).is_some() {
                format!("the task does not allow `{name}`")
            } else {
                continue;
            };
            return Err(Error::input(message)
                .at(format!("{}:{}", used.file, used.line))
                .hint(self.sentences().join(" ")));
        }
        Ok(())
    }
}

/// Returns the choice that `value` names, in any case.
fn choose<T: Copy>(key: &str, value: &str, choices: [(&str, T); 2]) -> Result<T> {
    match choices
        .iter()
        .find(|(name, _)| value.eq_ignore_ascii_case(name))
    {
        Some((_, choice)) => Ok(*choice),
        None => Err(text::unknown(key, value, choices.map(|(name, _)| name))),
    }
}

/// Reads `5%` as 0.05.
fn parse_percentage(key: &str, value: &str) -> Result<f64> {
    match value
        .strip_suffix('%')
        .map(|number| number.trim().parse::<f64>())
    {
        Some(Ok(percent)) if (0.0..=1e6).contains(&percent) => Ok(percent / 100.0),
        _ => {
            let message = format!("`{key}` cannot be `{}`", text::clip(value, 40));
            Err(Error::input(message).hint("write a percentage, such as \"5%\""))
        }
    }
}

/// Reads `512 MiB`.
fn parse_bytes(key: &str, value: &str) -> Result<u64> {
    for (unit, shift) in [("KiB", 10), ("MiB", 20), ("GiB", 30)] {
        if let Some(number) = value.strip_suffix(unit)
            && let Ok(number @ 0.0..=1e9) = number.trim().parse::<f64>()
        {
            return Ok((number * (1u64 << shift) as f64) as u64);
        }
    }
    let message = format!("`{key}` cannot be `{}`", text::clip(value, 40));
    Err(Error::input(message).hint("write a size in KiB, MiB or GiB, such as \"512 MiB\""))
}

fn listed(names: &[String]) -> String {
    if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    }
}

/// Returns what `kernel` includes or imports, and what its compiler `flags` bring in.
fn all_dependencies<'a>(kernel: &'a Candidate, flags: &'a [String]) -> Vec<Dependency<'a>> {
    [
        kernel.dependencies(),
        flags::dependencies(flags, &kernel.main),
    ]
    .concat()
}

/// A Python kernel is laid over the baseline's files, so it may import them. A plain module is left
/// out if an installed one has the same name.
fn importable_modules<'a>(baseline: &'a Candidate, lookup: &Lookup) -> BTreeSet<&'a str> {
    let mut modules = baseline.modules();
    modules.retain(|module| {
        let folder = format!("{module}/");
        let is_package = baseline.files.keys().any(|path| path.starts_with(&folder));
        is_package || !lookup.installed.contains(*module)
    });
    modules
}

fn computed_name_message(used: &Dependency) -> String {
    let subject = if used.file.ends_with(".py") {
        "what is imported by anything but an `import` statement".into()
    } else if used.code.contains('#') {
        "a header that a macro names".into()
    } else {
        format!("what `{}` brings in", used.code)
    };
    format!("{subject} cannot be held to the task's rules")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first of `files` is the main one.
    fn kernel(files: &[(&str, &str)]) -> Candidate {
        let owned = files
            .iter()
            .map(|(path, text)| ((*path).to_owned(), (*text).to_owned()));
        Candidate {
            main: files[0].0.into(),
            files: owned.collect(),
        }
    }

    fn is_admitted(files: &[(&str, &str)], lookup: &Lookup) -> bool {
        let rules = Rules {
            libraries: Some(Vec::new()),
            ..Rules::default()
        };
        let baseline = kernel(&[("k.c", "#include \"./dlfcn.h\""), ("dlfcn.h", "")]);
        rules.admit_with(&kernel(files), &baseline, lookup).is_ok()
    }

    #[test]
    fn a_header_is_the_candidates_own_only_if_it_resolves_to_one_of_its_files() {
        let own: &[&[_]] = &[
            &[("k.c", "#include <pthread.h>"), ("pthread.h", "")],
            &[
                ("k.c", "#include \"a/b.h\""),
                ("a/b.h", "#include \"c.h\"\n#include \"../d.h\""),
                ("a/c.h", ""),
                ("d.h", ""),
            ],
            &[
                (
                    "k.c",
                    "// hone: flags = -I inc -lm -lineinfo -include d.h\n#include <b.h>",
                ),
                ("inc/b.h", ""),
                ("d.h", ""),
            ],
        ];
        let foreign: &[&[_]] = &[
            &[("pthread.c", "#include <pthread.h>")],
            &[("k.c", "#include <sys/mman.h>"), ("sys/mine.h", "")],
            &[("k.c", "#include \"pthread.h\""), ("a/pthread.h", "")],
            &[
                ("k.c", "#include \"pthread.h\""),
                ("pthread.h", "#include_next <pthread.h>"),
            ],
            &[
                ("k.c", "#include \"a/pthread.h\""),
                ("a/pthread.h", "#include <pthread.h>"),
            ],
            &[("k.c", "#include \"sys/../pthread.h\""), ("pthread.h", "")],
            &[
                ("k.c", "#include \"x.py\""),
                ("x.py", "#include <pthread.h>"),
            ],
            &[("k.c", "#include <cuda/../pthread.h>")],
            &[("k.c", "#include <./pthread.h>")],
            &[("k.c", "#include \"/usr/include/pthread.h\"")],
            &[("k.c", "#include <dlfcn.h>")],
        ];
        for files in own {
            assert!(is_admitted(files, &Lookup::default()), "{files:?}");
        }
        for files in foreign {
            assert!(!is_admitted(files, &Lookup::default()), "{files:?}");
        }
        assert!(!is_admitted(
            own[0],
            &Lookup {
                skips_own_folder: true,
                ..Lookup::default()
            }
        ));
    }

    #[test]
    fn no_file_excuses_a_flag() {
        let flags = "-lblas|-l blas|-Wl,-lblas|-Xlinker -l -Xlinker \
                     blas|-l:libblas.so|--library=blas|/lib/libblas.so.3|-pthread|-include \
                     blas.h|-Wp,-include,blas.h|@more|-I-";
        for flags in flags.split('|') {
            assert!(
                !is_admitted(
                    &[("blas.c", &format!("// hone: flags = {flags}"))],
                    &Lookup::default()
                ),
                "{flags}"
            );
        }
    }

    #[test]
    fn a_module_is_the_candidates_own_only_if_no_other_has_its_name() {
        let lookup = Lookup {
            installed: ["json".into()].into(),
            ..Lookup::default()
        };
        assert!(is_admitted(
            &[
                ("k.py", "import a.b, c"),
                ("a/b.py", "from . import d"),
                ("c.py", "")
            ],
            &lookup
        ));
        assert!(!is_admitted(&[("json.py", "import json")], &lookup));
        assert!(!is_admitted(
            &[("k.py", ""), ("json/mine.py", "from . import decoder")],
            &lookup
        ));
        assert!(!is_admitted(
            &[
                ("k.py", "import numpy"),
                ("a/numpy.py", ""),
                ("numpy.h", "")
            ],
            &lookup
        ));
    }
}

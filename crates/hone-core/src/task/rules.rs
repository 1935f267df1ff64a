//! What a task demands beyond the error rule, and how its kernels are timed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::comparison::Method;
use crate::dependency::{Lookup, flags};
use crate::{Candidate, Dependency, Error, Result, text};

/// Headers and modules that come with the language. A list of `libraries` need not name them.
const ALWAYS_ALLOWED: &str = "algorithm array assert atomic cassert cfloat climits cmath complex \
                              cooperative_groups cstddef cstdint cstdio cstdlib cstring cuda \
                              cuda_bf16 cuda_fp16 cuda_fp8 cuda_pipeline cuda_runtime \
                              cudaTypedefs float hone immintrin arm_neon limits math mma stdbool \
                              stddef stdint stdio stdlib string tgmath type_traits utility vector \
                              __future__ collections dataclasses functools itertools torch typing";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// Outputs must have the baseline's very bits.
    pub identical: bool,
    /// The same inputs must give the same bits.
    pub deterministic: bool,
    /// The size on which no row's bits may depend.
    pub batch_invariant: Option<String>,
    /// With none, a CUDA graph if both sides can be captured.
    pub launch: Option<Method>,
    /// Inputs start in L2.
    pub warm_cache: bool,
    /// How much longer a workload may take, as a share of its time, for the sake of the others.
    pub allow_slower: f64,
    /// With none, any file may be changed or added.
    pub editable: Option<Vec<String>>,
    /// With none, any that is not forbidden.
    pub libraries: Option<Vec<String>>,
    pub forbid: Vec<String>,
}

impl Rules {
    pub const KEYS: [&str; 9] = [
        "numerics",
        "deterministic",
        "batch_invariant",
        "launch",
        "cache",
        "allow_slower",
        "editable",
        "libraries",
        "forbid",
    ];

    pub fn set(&mut self, key: &str, values: Vec<String>) -> Result<()> {
        let value = values.join(",");
        let second_of = |choices: [&str; 2]| match choices
            .iter()
            .position(|choice| value.eq_ignore_ascii_case(choice))
        {
            Some(place) => Ok(place == 1),
            None => Err(text::unknown(key, &value, choices)),
        };
        match key {
            "numerics" => self.identical = second_of(["rule", "identical"])?,
            "deterministic" => {
                self.deterministic =
                    second_of(["0", "1"]).or_else(|_| second_of(["false", "true"]))?
            }
            "batch_invariant" => self.batch_invariant = Some(value),
            "launch" => {
                self.launch = Some(if second_of(["graph", "eager"])? {
                    Method::Eager
                } else {
                    Method::Graph
                })
            }
            "cache" => self.warm_cache = second_of(["cold", "warm"])?,
            "allow_slower" => {
                let percent = value
                    .strip_suffix('%')
                    .and_then(|number| number.trim().parse::<f64>().ok());
                self.allow_slower = percent
                    .filter(|percent| (0.0..=1e6).contains(percent))
                    .ok_or_else(|| {
                        Error::input(format!(
                            "`allow_slower` cannot be `{}`",
                            text::clip(&value, 40)
                        ))
                        .hint("write a percentage, such as \"5%\"")
                    })?
                    / 100.0;
            }
            "editable" => self.editable = Some(values),
            "libraries" => self.libraries = Some(values),
            "forbid" => self.forbid = values,
            _ => return Err(text::unknown("rule", key, Self::KEYS)),
        }
        Ok(())
    }

    /// Those that differ from the usual, for a person or a model to read.
    pub fn sentences(&self) -> Vec<String> {
        let listed = |names: &[String]| {
            if names.is_empty() {
                "none".into()
            } else {
                names.join(", ")
            }
        };
        let sentences = [
            self.identical
                .then(|| "Outputs must have the same bits as the baseline's.".into()),
            self.deterministic
                .then(|| "The same inputs must always give the same bits.".into()),
            self.batch_invariant
                .as_ref()
                .map(|size| format!("A row's bits must not depend on `{size}`.")),
            self.launch
                .map(|method| format!("Calls are timed with {method} launches.")),
            self.warm_cache.then(|| "Inputs start in L2.".into()),
            (self.allow_slower > 0.0)
                .then(|| format!("A workload may get {}% slower.", 100.0 * self.allow_slower)),
            self.editable
                .as_ref()
                .map(|files| format!("Files that may be changed: {}.", listed(files))),
            self.libraries
                .as_ref()
                .map(|names| format!("Libraries that may be used: {}.", listed(names))),
            (!self.forbid.is_empty())
                .then(|| format!("These must not be used: {}.", listed(&self.forbid))),
        ];
        sentences.into_iter().flatten().collect()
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

    /// The first rule that `candidate`'s files break, as far as they alone show.
    pub fn admit(&self, candidate: &Candidate, baseline: &Candidate) -> Result<()> {
        self.admit_with(candidate, baseline, &Lookup::default())
    }

    /// The first rule that `candidate`'s files break, where their names are looked up like this.
    pub fn admit_with(
        &self,
        candidate: &Candidate,
        baseline: &Candidate,
        lookup: &Lookup,
    ) -> Result<()> {
        if let branches @ [_, ..] = &candidate.branches()?[..] {
            return branches
                .iter()
                .try_for_each(|branch| self.admit_with(&branch.kernel, baseline, lookup));
        }
        if let Some(editable) = &self.editable {
            // The main file may have any name: it stands in for the baseline's.
            let name_of = |path: &String| {
                if *path == candidate.main {
                    baseline.main.clone()
                } else {
                    path.clone()
                }
            };
            let mut changed = candidate
                .files
                .iter()
                .map(|(path, source)| (name_of(path), source));
            if let Some((path, _)) = changed.find(|(path, source)| {
                baseline.files.get(path) != Some(source) && !editable.contains(path)
            }) {
                return Err(Error::input(format!(
                    "the task does not let `{path}` be changed or added"
                ))
                .hint(format!("edit only: {}", editable.join(", "))));
            }
        }
        if self.libraries.is_none() && self.forbid.is_empty() {
            return Ok(());
        }
        self.admit_dependencies(candidate, baseline, lookup)
    }

    fn admit_dependencies(
        &self,
        candidate: &Candidate,
        baseline: &Candidate,
        lookup: &Lookup,
    ) -> Result<()> {
        let baseline_flags = baseline.header()?.flags;
        let inherited = [
            baseline.dependencies(),
            flags::dependencies(&baseline_flags, &baseline.main),
        ]
        .concat();
        let mut allowed = Vec::from_iter(ALWAYS_ALLOWED.split_whitespace());
        allowed.extend(self.libraries.iter().flatten().map(String::as_str));
        allowed.extend(
            inherited
                .iter()
                .filter_map(|used| baseline.library_of(used, lookup)),
        );
        // A Python kernel is laid over the task's files, and may import them.
        let modules = if candidate.is_python() {
            baseline.modules()
        } else {
            BTreeSet::new()
        };
        let is_its_package = |module: &str| {
            baseline
                .files
                .keys()
                .any(|path| path.starts_with(&format!("{module}/")))
        };
        allowed.extend(
            modules
                .into_iter()
                .filter(|it| is_its_package(it) || !lookup.installed.contains(*it)),
        );

        let own_flags = candidate.header()?.flags;
        for used in [
            candidate.dependencies(),
            flags::dependencies(&own_flags, &candidate.main),
        ]
        .concat()
        {
            let library = candidate.library_of(&used, lookup);
            let is_listed = self.libraries.is_none()
                || library.is_none_or(|library| allowed.contains(&library));
            let why = match used.name {
                Dependency::COMPUTED if inherited.iter().any(|known| known.code == used.code) => {
                    continue;
                }
                Dependency::COMPUTED if used.file.ends_with(".py") => {
                    "what is imported by anything but an `import` statement cannot be held to the \
                     task's rules"
                        .into()
                }
                Dependency::COMPUTED if used.code.contains('#') => {
                    "a header that a macro names cannot be held to the task's rules".into()
                }
                Dependency::COMPUTED => format!(
                    "what `{}` brings in cannot be held to the task's rules",
                    used.code
                ),
                name if !is_listed
                    && library.is_some_and(|library| lookup.installed.contains(library)) =>
                {
                    format!(
                        "the task does not allow `{name}`, which is installed; give your own \
                         module another name"
                    )
                }
                name if !is_listed || self.forbidding(name).is_some() => {
                    format!("the task does not allow `{name}`")
                }
                _ => continue,
            };
            return Err(Error::input(why)
                .at(format!("{}:{}", used.file, used.line))
                .hint(self.sentences().join(" ")));
        }
        Ok(())
    }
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
        own.iter()
            .for_each(|files| assert!(is_admitted(files, &Lookup::default()), "{files:?}"));
        foreign
            .iter()
            .for_each(|files| assert!(!is_admitted(files, &Lookup::default()), "{files:?}"));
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

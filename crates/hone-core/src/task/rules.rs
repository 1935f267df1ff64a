//! What a task demands beyond the error rule, and how its kernels are timed.

use serde::{Deserialize, Serialize};

use crate::comparison::Method;
use crate::{Candidate, Dependency, Error, Result, text};

/// Headers and modules that come with the language. A list of `libraries` need not name them.
const ALWAYS_ALLOWED: &str = "algorithm array assert atomic cassert cfloat climits cmath complex cooperative_groups \
    cstddef cstdint cstdio cstdlib cstring cuda cuda_bf16 cuda_fp16 cuda_fp8 cuda_pipeline cuda_runtime cudaTypedefs \
    float hone immintrin arm_neon limits math mma stdbool stddef stdint stdio stdlib string tgmath type_traits utility \
    vector __future__ collections dataclasses functools itertools torch typing";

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
        let second_of = |choices: [&str; 2]| match choices.iter().position(|choice| value.eq_ignore_ascii_case(choice))
        {
            Some(place) => Ok(place == 1),
            None => Err(text::unknown(key, &value, choices)),
        };
        match key {
            "numerics" => self.identical = second_of(["rule", "identical"])?,
            "deterministic" => self.deterministic = second_of(["0", "1"]).or_else(|_| second_of(["false", "true"]))?,
            "batch_invariant" => self.batch_invariant = Some(value),
            "launch" => self.launch = Some(if second_of(["graph", "eager"])? { Method::Eager } else { Method::Graph }),
            "cache" => self.warm_cache = second_of(["cold", "warm"])?,
            "allow_slower" => {
                let percent = value.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
                self.allow_slower = percent.filter(|percent| (0.0..=1e6).contains(percent)).ok_or_else(|| {
                    Error::input(format!("`allow_slower` cannot be `{}`", text::clip(&value, 40)))
                        .hint("write a percentage, such as \"5%\"")
                })? / 100.0;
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
        let listed = |names: &[String]| if names.is_empty() { "none".into() } else { names.join(", ") };
        let sentences = [
            self.identical.then(|| "Outputs must have the same bits as the baseline's.".into()),
            self.deterministic.then(|| "The same inputs must always give the same bits.".into()),
            self.batch_invariant.as_ref().map(|size| format!("A row's bits must not depend on `{size}`.")),
            self.launch.map(|method| format!("Calls are timed with {method} launches.")),
            self.warm_cache.then(|| "Inputs start in L2.".into()),
            (self.allow_slower > 0.0).then(|| format!("A workload may get {}% slower.", 100.0 * self.allow_slower)),
            self.editable.as_ref().map(|files| format!("Files that may be changed: {}.", listed(files))),
            self.libraries.as_ref().map(|names| format!("Libraries that may be used: {}.", listed(names))),
            (!self.forbid.is_empty()).then(|| format!("These must not be used: {}.", listed(&self.forbid))),
        ];
        sentences.into_iter().flatten().collect()
    }

    /// The entry of `forbid` that a header, module or library's name falls under: `cublas` covers `cublasLt.h`.
    pub fn forbidding(&self, name: &str) -> Option<&str> {
        let name = name.to_lowercase();
        let covers = |entry: &&String| name.split('/').any(|part| part.starts_with(&entry.to_lowercase()));
        self.forbid.iter().find(covers).map(String::as_str)
    }

    /// The first rule that `candidate`'s files break.
    pub fn admit(&self, candidate: &Candidate, baseline: &Candidate) -> Result<()> {
        if let branches @ [_, ..] = &candidate.branches()?[..] {
            return branches.iter().try_for_each(|branch| self.admit(&branch.kernel, baseline));
        }
        if let Some(editable) = &self.editable {
            // The main file may have any name: it stands in for the baseline's.
            let name_of = |path: &String| if *path == candidate.main { baseline.main.clone() } else { path.clone() };
            let mut changed = candidate.files.iter().map(|(path, source)| (name_of(path), source));
            if let Some((path, _)) =
                changed.find(|(path, source)| baseline.files.get(path) != Some(source) && !editable.contains(path))
            {
                return Err(Error::input(format!("the task does not let `{path}` be changed or added"))
                    .hint(format!("edit only: {}", editable.join(", "))));
            }
        }
        if self.libraries.is_none() && self.forbid.is_empty() {
            return Ok(());
        }
        let (inherited, flags) = (baseline.dependencies(), candidate.header()?.flags);
        let flags = flags.iter().filter(|flag| !["-lm", "-lineinfo"].contains(&flag.as_str()));
        let linked = flags.filter_map(|flag| flag.strip_prefix("-l"));
        let linked = linked.map(|name| Dependency { name, file: &candidate.main, line: 1, code: "" });
        for used in candidate.dependencies().into_iter().chain(linked) {
            let is_own = candidate.files.keys().any(|path| path.split(['/', '.']).any(|part| part == used.library()));
            let is_listed = self.libraries.as_ref().is_none_or(|libraries| {
                let usual = ALWAYS_ALLOWED.split_whitespace().chain(inherited.iter().map(Dependency::library));
                libraries.iter().map(String::as_str).chain(usual).any(|name| name == used.library())
            });
            let why = match used.name {
                Dependency::COMPUTED if inherited.iter().any(|known| known.code == used.code) => continue,
                Dependency::COMPUTED if used.file.ends_with(".py") => {
                    "what is imported by anything but an `import` statement cannot be held to the task's rules".into()
                }
                Dependency::COMPUTED => "a header that a macro names cannot be held to the task's rules".to_owned(),
                name if self.forbidding(name).is_some() || !(is_own || is_listed || name.starts_with('.')) => {
                    format!("the task does not allow `{name}`")
                }
                _ => continue,
            };
            return Err(Error::input(why).at(format!("{}:{}", used.file, used.line)).hint(self.sentences().join(" ")));
        }
        Ok(())
    }
}

//! Dispatchers: a candidate that is nothing but a list of others, each with the sizes that it
//! serves.
//!
//! ```text
//! // hone: dispatch attempt-3/kernel.cu if rows <= 128
//! // hone: dispatch attempt-7/kernel.cu
//! ```

use crate::task::Workload;
use crate::{Candidate, Error, Expr, Files, Result, Scope, Task, text};

pub const MAX_BRANCHES: usize = 64;

/// One line of a dispatcher. A kernel's files are those in the first folder of its path.
#[derive(Clone, Debug, PartialEq)]
pub struct Branch<Kernel> {
    pub kernel: Kernel,
    /// The last has none.
    pub test: Option<Expr>,
}

impl std::str::FromStr for Branch<String> {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (path, test) = text
            .split_once(" if ")
            .map_or((text, None), |(path, test)| (path, Some(test)));
        Ok(Self {
            kernel: path.trim().into(),
            test: test.map(str::parse).transpose()?,
        })
    }
}

/// The place of the first whose test holds.
pub fn chosen<Kernel>(branches: &[Branch<Kernel>], sizes: &Scope) -> Option<usize> {
    branches.iter().position(|branch| {
        branch
            .test
            .as_ref()
            .is_none_or(|test| test.holds(sizes) == Ok(true))
    })
}

impl Candidate {
    /// None, unless it is a dispatcher.
    pub fn branches(&self) -> Result<Vec<Branch<Self>>> {
        let listed = self.header()?.dispatch;
        let mistake = |why: String| {
            Error::input(why)
                .at(&self.main)
                .hint("write `hone: dispatch FOLDER/FILE if TEST`, and last one with no test")
        };
        if listed
            .iter()
            .rev()
            .enumerate()
            .any(|(from_last, branch)| branch.test.is_none() != (from_last == 0))
        {
            return Err(mistake("every branch but the last needs a test".into()));
        }
        let branch = |Branch { kernel: path, test }: Branch<String>| {
            let (folder, main) = path
                .split_once('/')
                .filter(|_| self.files.contains_key(&path))
                .ok_or_else(|| mistake(format!("`{path}` is no file in a folder")))?;
            let inside = |(path, text): (&String, &String)| {
                Some((
                    path.strip_prefix(folder)?.strip_prefix('/')?.to_owned(),
                    text.clone(),
                ))
            };
            let kernel = Self {
                main: main.into(),
                files: self.files.iter().filter_map(inside).collect(),
            };
            match kernel.header()?.dispatch.is_empty() && kernel.is_python() == self.is_python() {
                true => Ok(Branch { kernel, test }),
                false => Err(mistake(format!(
                    "`{path}` dispatches too, or mixes Python with other languages"
                ))),
            }
        };
        listed.into_iter().map(branch).collect()
    }

    /// Its branches, or else itself as the only one.
    pub fn parts(&self) -> Result<Vec<Branch<Self>>> {
        let branches = self.branches()?;
        Ok(if branches.is_empty() {
            vec![Branch {
                kernel: self.clone(),
                test: None,
            }]
        } else {
            branches
        })
    }

    /// Each kernel comes with its folder's name.
    pub fn dispatching(branches: &[Branch<(String, Self)>]) -> Result<Self> {
        let (_, last) = &branches
            .last()
            .ok_or_else(|| Error::input("a dispatcher needs a branch"))?
            .kernel;
        let (mark, extension) = (
            if last.is_python() { "#" } else { "//" },
            last.main.rsplit('.').next().unwrap_or_default(),
        );
        let (mut source, mut whole) = (
            String::new(),
            Self {
                main: format!("dispatch.{extension}"),
                files: Files::new(),
            },
        );
        for Branch {
            kernel: (folder, kernel),
            test,
        } in branches
        {
            let test = test
                .as_ref()
                .map(|test| format!(" if {test}"))
                .unwrap_or_default();
            source += &format!("{mark} hone: dispatch {folder}/{}{test}\n", kernel.main);
            kernel.files.iter().try_for_each(|(path, text)| {
                whole.write(&format!("{folder}/{path}"), text.clone())
            })?;
        }
        Ok(whole.with_source(source))
    }
}

impl Task {
    /// Tests by size that send each workload to its choice, the first that holds deciding.
    /// Workloads that no size tells apart go where the heaviest of them does. A border lies at
    /// the geometric mean of its neighbours.
    pub fn tests_for<Choice: Copy + PartialEq>(
        &self,
        choices: &[Choice],
    ) -> Result<Vec<Branch<Choice>>> {
        let mut branches = Vec::new();
        self.divide(
            Vec::from_iter(self.workloads.iter().zip(choices.iter().copied())),
            &[],
            &mut branches,
        )?;
        Ok(branches)
    }

    fn divide<Choice: Copy + PartialEq>(
        &self,
        group: Vec<(&Workload, Choice)>,
        tests: &[String],
        branches: &mut Vec<Branch<Choice>>,
    ) -> Result<()> {
        let size =
            |workload: &Workload, name: &str| workload.sizes.get(name).copied().unwrap_or_default();
        let kinds = |side: &[(&Workload, Choice)]| {
            (0..side.len())
                .filter(|place| side[..*place].iter().all(|it| it.1 != side[*place].1))
                .count()
        };
        let halves = |name: &str, most: i64| {
            group
                .iter()
                .copied()
                .partition::<Vec<_>, _>(|(workload, _)| size(workload, name) <= most)
        };
        let names = group
            .first()
            .map(|(workload, _)| workload.declared_sizes())
            .unwrap_or_default();
        let cuts = names.keys().flat_map(|name| {
            group
                .iter()
                .map(move |(workload, _)| (name, size(workload, name)))
        });
        let cut = cuts
            .filter(|(name, most)| kinds(&group) > 1 && !halves(name, *most).1.is_empty())
            .min_by_key(|(name, most)| {
                let (low, high) = halves(name, *most);
                kinds(&low) + kinds(&high)
            });
        let Some((name, most)) = cut else {
            let test = (!tests.is_empty())
                .then(|| text::join(tests, " && ").parse())
                .transpose()?;
            branches.extend(
                group
                    .iter()
                    .max_by(|a, b| a.0.weight.total_cmp(&b.0.weight))
                    .map(|(_, kernel)| Branch {
                        kernel: *kernel,
                        test,
                    }),
            );
            return Ok(());
        };
        let (low, high) = halves(name, most);
        let next = high
            .iter()
            .map(|(workload, _)| size(workload, name))
            .min()
            .unwrap_or(most);
        let border = (((most as f64) * (next as f64)).sqrt() as i64).clamp(most, next - 1);
        self.divide(
            low,
            &[tests, &[format!("{name} <= {border}")]].concat(),
            branches,
        )?;
        self.divide(high, tests, branches)
    }

    /// The sizes on either side of where the branch changes, on the way between pairs of workloads.
    pub fn borders<Kernel>(&self, branches: &[Branch<Kernel>]) -> Vec<Workload> {
        let (mut found, mut seen) = (Vec::new(), Vec::new());
        let pairs = self
            .workloads
            .iter()
            .flat_map(|from| self.workloads.iter().map(move |to| (from, to)));
        for (from, to) in pairs {
            let ends = [from, to].map(|end| chosen(branches, &end.sizes));
            if ends[0] >= ends[1] || seen.contains(&ends) {
                continue;
            }
            let steps = |workload: &Workload| {
                Vec::from_iter(self.ranges.iter().map(|(name, range)| {
                    i128::from(
                        workload
                            .sizes
                            .get(name)
                            .map_or(0, |size| size / range.multiple_of),
                    )
                }))
            };
            let (starts, stops) = (steps(from), steps(to));
            let length = starts
                .iter()
                .zip(&stops)
                .map(|(start, stop)| (stop - start).abs())
                .max()
                .unwrap_or(0)
                .max(1);
            let at = |step: i128| {
                let along = starts
                    .iter()
                    .zip(&stops)
                    .map(|(start, stop)| (start + (stop - start) * step / length) as i64);
                self.resized(
                    from,
                    &self
                        .ranges
                        .iter()
                        .zip(along)
                        .map(|((name, range), step)| (name.clone(), step * range.multiple_of))
                        .collect(),
                )
            };
            let is_before =
                |step| at(step).is_none_or(|workload| chosen(branches, &workload.sizes) == ends[0]);
            // They differ in a size that cannot vary.
            if is_before(length) {
                continue;
            }
            let (mut before, mut after) = (0, length);
            while after - before > 1 {
                let middle = before.midpoint(after);
                *if is_before(middle) {
                    &mut before
                } else {
                    &mut after
                } = middle;
            }
            found.extend([before, after].into_iter().filter_map(at));
            seen.push(ends);
        }
        found
    }
}

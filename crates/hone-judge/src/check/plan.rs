//! What is checked at each depth. Nothing else in the judge looks at a [`Depth`].

use std::rc::Rc;

use hone_core::Task;
use hone_core::hidden_sizes::{self, SizeRegion};
use hone_core::task::Workload;
use hone_core::verdict::Depth;
use rand::prelude::*;

use crate::inputs::{Family, InputDraw, TestCase};
use crate::problem::Problem;

/// With [`HiddenSizes::Many`], at most this many workloads get hidden sizes on both sides of them.
const MAX_NEIGHBOURHOODS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckPlan {
    /// Whether the kernel is checked at all, before its race and during it.
    pub checks_outputs: bool,
    /// Where the input families are tried. Every workload gets the task's own inputs.
    pub families_on: FamilyCoverage,
    /// A rival is spared these. Libraries overflow on them, and the user runs them all the same, so
    /// putting one out would flatter every kernel.
    pub tries_extreme_families: bool,
    pub hidden_sizes: HiddenSizes,
    /// These run in order, after the test cases.
    pub extra_checks: &'static [ExtraCheck],
    /// Whether the task's rules on source code and on identical bits apply.
    pub enforces_rules: bool,
    /// Whether a wrong result is followed by a search for smaller sizes that fail too.
    pub shrinks_failures: bool,
    /// Whether the verdict says that the slow checks are still to come.
    pub defers_slow_checks: bool,
    /// Whether this confirms an earlier win. If so, the opponents get fresh processes, the race is
    /// longer, the seed is used only once, and a faster kernel is tested for generality.
    pub is_confirmation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FamilyCoverage {
    RepresentativeWorkload,
    EveryWorkload,
}

/// Sizes that the task allows but does not list, so that a kernel cannot be written for them alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HiddenSizes {
    None,
    /// Small odd sizes, the minimum, and just below the representative workload.
    Few,
    /// Those, each size at its maximum, and both sides of several workloads.
    Many,
}

/// A check that goes beyond one call on one set of inputs. Each does nothing on a task or a kernel
/// that it does not apply to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtraCheck {
    /// So many more calls on the same inputs, to find races and state kept between calls.
    Repeats(usize),
    /// Forbidden libraries and operators, and outputs that alias other memory.
    Behavior,
    /// The other ways in which training calls a backward pass, such as with a strided gradient.
    Backward,
    BatchInvariance,
    StreamOrder,
    Sanitizer,
    /// Sizes at which a 32-bit index overflows.
    LargeIndices,
}

impl CheckPlan {
    pub const fn of(depth: Depth) -> Self {
        use ExtraCheck::*;
        let rival = Self {
            checks_outputs: true,
            families_on: FamilyCoverage::RepresentativeWorkload,
            tries_extreme_families: false,
            hidden_sizes: HiddenSizes::None,
            extra_checks: &[],
            enforces_rules: false,
            shrinks_failures: false,
            defers_slow_checks: false,
            is_confirmation: false,
        };
        let verdict = Self {
            tries_extreme_families: true,
            hidden_sizes: HiddenSizes::Few,
            extra_checks: &[Repeats(2), Behavior, Backward, BatchInvariance, StreamOrder],
            enforces_rules: true,
            shrinks_failures: true,
            defers_slow_checks: true,
            ..rival
        };
        match depth {
            Depth::Probe => Self {
                checks_outputs: false,
                enforces_rules: true,
                ..rival
            },
            Depth::Rival => rival,
            Depth::Verdict => verdict,
            Depth::Promotion => Self {
                families_on: FamilyCoverage::EveryWorkload,
                hidden_sizes: HiddenSizes::Many,
                extra_checks: &[
                    Repeats(8),
                    Behavior,
                    Backward,
                    BatchInvariance,
                    StreamOrder,
                    Sanitizer,
                    LargeIndices,
                ],
                defers_slow_checks: false,
                is_confirmation: true,
                ..verdict
            },
        }
    }

    /// The test cases, in order. `declared` has a problem for each of the task's workloads.
    ///
    /// The task's own inputs come first, starting with its smallest workload, because a failure
    /// there is the likeliest and the easiest to debug.
    pub fn cases(
        &self,
        task: &Task,
        declared: &[Rc<Problem>],
        hidden: &[Rc<Problem>],
        seed: u64,
    ) -> Vec<TestCase> {
        let representative = &declared[task.representative()];
        let mut declared = Vec::from_iter(declared);
        declared.sort_by_key(|problem| problem.layout.bytes());

        let mut cases = Vec::new();
        for family in Family::ALL {
            if family.is_extreme() && !self.tries_extreme_families {
                continue;
            }
            let on_all = family.is_own() || self.families_on == FamilyCoverage::EveryWorkload;
            for &problem in &declared {
                if on_all || problem == representative {
                    cases.push(TestCase::new(problem, family, seed));
                }
            }
            if family.is_own() || family.on_hidden_sizes {
                cases.extend(
                    hidden
                        .iter()
                        .map(|problem| TestCase::new(problem, family, seed)),
                );
            }
        }
        for problem in declared {
            if needs_second_draw(&problem.workload) {
                cases.push(TestCase {
                    draw: InputDraw::Second,
                    ..TestCase::own(problem, seed)
                });
            }
        }
        cases
    }
}

/// If no family can change a script's inputs, only a second draw exposes a kernel that remembers
/// its answer.
fn needs_second_draw(workload: &Workload) -> bool {
    let mut inputs = workload.inputs();
    workload.scripted.is_some()
        && inputs.all(|(_, arg, tensor)| arg.dtype.precision().is_none() || tensor.fixed)
}

impl HiddenSizes {
    /// Draws distinct workloads, with the small odd sizes first. The same seed gives the same ones.
    pub fn draw(self, task: &Task, seed: u64) -> Vec<Workload> {
        if self == Self::None || task.ranges.is_empty() {
            return Vec::new();
        }
        let mut rng = StdRng::seed_from_u64(seed);
        let representative = &task.workloads[task.representative()];
        let mut regions = Vec::new();
        // One workload stands for all that have the same ranges.
        let mut covered = Vec::new();
        for like in std::iter::once(representative).chain(task.workloads.iter().rev()) {
            let ranges = hidden_sizes::ranges_of(task, like);
            if covered.contains(&ranges) {
                continue;
            }
            let near = [SizeRegion::Small, SizeRegion::Min, SizeRegion::Below];
            regions.extend(near.map(|region| (like, region)));
            if self == Self::Many {
                regions.extend(ranges.iter().map(|size| (like, SizeRegion::Max(*size))));
            }
            covered.push(ranges);
        }
        if self == Self::Many {
            for workload in task.workloads.sample(&mut rng, MAX_NEIGHBOURHOODS) {
                regions.push((workload, SizeRegion::Below));
                regions.push((workload, SizeRegion::Above));
            }
        }
        let mut drawn: Vec<Workload> = Vec::new();
        for (like, region) in regions {
            if let Some(workload) = hidden_sizes::workload_in(task, like, region, &mut rng)
                && drawn.iter().all(|earlier| earlier.name != workload.name)
            {
                drawn.push(workload);
            }
        }
        drawn
    }
}

#[cfg(test)]
mod tests {
    use hone_core::task::Scripted;

    use super::*;
    use crate::sample::vector_task;

    /// The cases of a task with the workloads `n=4096` and `n=64` and the hidden size `n=7`.
    fn cases(depth: Depth, task: &Task) -> Vec<TestCase> {
        let declared = Vec::from_iter(task.workloads.iter().cloned().map(Problem::declared));
        let hidden = Problem::hidden(vector_task(&[7]).workloads.remove(0));
        CheckPlan::of(depth).cases(task, &declared, &[hidden], 5)
    }

    fn workloads_with(family: &str, depth: Depth) -> Vec<String> {
        let mut cases = cases(depth, &vector_task(&[4096, 64]));
        cases.retain(|case| case.family.name == family);
        cases
            .iter()
            .map(|case| case.problem.workload.name.clone())
            .collect()
    }

    #[test]
    fn the_tasks_own_inputs_come_first_and_start_with_the_smallest_workload() {
        let cases = cases(Depth::Verdict, &vector_task(&[4096, 64]));
        assert!(cases[..3].iter().all(|case| case.family.is_own()));
        assert_eq!(
            workloads_with("own", Depth::Verdict),
            ["n=64", "n=4096", "n=7"]
        );
    }

    #[test]
    fn only_a_promotion_tries_every_family_on_every_workload() {
        assert_eq!(workloads_with("large", Depth::Rival), ["n=4096"]);
        assert_eq!(workloads_with("large", Depth::Verdict), ["n=4096"]);
        assert_eq!(
            workloads_with("large", Depth::Promotion),
            ["n=64", "n=4096"]
        );
    }

    #[test]
    fn a_rival_is_not_put_out_by_the_extreme_families() {
        assert_eq!(workloads_with("huge", Depth::Rival), [""; 0]);
        assert_eq!(workloads_with("huge", Depth::Verdict), ["n=4096"]);
    }

    #[test]
    fn hidden_sizes_get_the_families_that_have_negative_values() {
        let mut cases = cases(Depth::Promotion, &vector_task(&[4096, 64]));
        cases.retain(|case| case.problem.hidden);
        let families = Vec::from_iter(cases.iter().map(|case| case.family.name));
        assert_eq!(families, ["own", "centred", "negative"]);
    }

    #[test]
    fn a_script_whose_inputs_no_family_may_change_gets_a_second_draw() {
        let second_draws = |task: &Task| {
            let mut cases = cases(Depth::Verdict, task);
            cases.retain(|case| case.draw == InputDraw::Second);
            cases
        };
        let mut task = vector_task(&[64]);
        task.workloads[0].scripted = Some(Scripted::default());
        assert!(second_draws(&task).is_empty());

        task.workloads[0].args[0].dtype = hone_core::Dtype::I32;
        let [second] = &second_draws(&task)[..] else {
            panic!("there must be one second draw");
        };
        assert_eq!(second.seed, 5, "it is freed with the job's other cases");
        assert_eq!(second.values_seed(), 7);
    }

    #[test]
    fn hidden_sizes_follow_from_the_seed_and_a_promotion_reaches_the_maximum() {
        let task = vector_task(&[4096]);
        let lengths = |depth, seed| {
            let drawn = CheckPlan::of(depth).hidden_sizes.draw(&task, seed);
            Vec::from_iter(drawn.iter().map(|workload| workload.sizes["n"]))
        };
        assert_eq!(lengths(Depth::Rival, 1), [0; 0]);
        assert_eq!(lengths(Depth::Verdict, 1), lengths(Depth::Verdict, 1));
        assert_ne!(lengths(Depth::Verdict, 1), lengths(Depth::Verdict, 2));
        assert!(
            lengths(Depth::Verdict, 1)
                .iter()
                .all(|length| *length < 4096)
        );
        assert!(lengths(Depth::Promotion, 1).contains(&task.ranges["n"].max));
    }

    #[test]
    fn a_range_that_only_some_workloads_have_is_tried_to_its_ends_on_one_of_them() {
        let mut task = vector_task(&[4096]);
        task.ranges.insert("m".into(), task.ranges["n"]);
        let scripted = |size: &str| {
            let sizes = hone_core::Scope::from([(size.to_owned(), 64)]);
            Workload::scripted(size.into(), 1.0, sizes, serde_json::json!({ size: 64 }))
        };
        task.workloads = ["n", "m", "fixed"].map(scripted).into();
        let drawn = HiddenSizes::Many.draw(&task, 1);
        assert!(drawn.iter().all(|workload| workload.sizes.len() == 1));
        for name in ["n=1", "m=1", "n=1048576", "m=1048576"] {
            assert!(drawn.iter().any(|workload| workload.name == name), "{name}");
        }
    }

    #[test]
    fn a_probe_obeys_the_rules_unchecked_and_a_rival_is_checked_without_them() {
        let probe = CheckPlan::of(Depth::Probe);
        assert!(probe.enforces_rules && !probe.checks_outputs);
        let rival = CheckPlan::of(Depth::Rival);
        assert!(!rival.enforces_rules && rival.checks_outputs && rival.extra_checks.is_empty());
    }

    #[test]
    fn a_verdict_says_that_it_leaves_the_slow_checks_to_a_promotion() {
        for depth in [Depth::Verdict, Depth::Promotion] {
            let plan = CheckPlan::of(depth);
            for slow in [ExtraCheck::Sanitizer, ExtraCheck::LargeIndices] {
                assert_eq!(plan.extra_checks.contains(&slow), depth == Depth::Promotion);
            }
            assert_eq!(plan.defers_slow_checks, depth == Depth::Verdict);
        }
    }
}

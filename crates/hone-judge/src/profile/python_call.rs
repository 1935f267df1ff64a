//! What a profile of a Python kernel adds: whose kernels it launches, how long each takes, and what
//! Inductor has generated.

use std::collections::{HashMap, HashSet, VecDeque};

use hone_core::kernel_name::KernelName;
use hone_core::profile::Kernel;
use hone_core::{Files, text};

use crate::worker::{GeneratedCode, TracedKernel};

const MAX_LAUNCHES: usize = 4096;
const MAX_LINE_CHARS: usize = 240;
const MAX_OPERATOR_CHARS: usize = 120;
const MAX_STEPS_BYTES: usize = 3000;
const MAX_KERNEL_BYTES: usize = 3500;
const MAX_KERNELS_BYTES: usize = 5000;
/// The code of a kernel with a smaller share of the time is left out.
const MIN_SHARE: f64 = 0.02;

/// Marks the kernels that `files` do not define.
pub fn mark_libraries(kernels: &mut [Kernel], files: &Files) {
    let words: HashSet<&str> = files.values().flat_map(|it| text::names_in(it)).collect();
    for kernel in kernels {
        let name = KernelName::of(&kernel.name);
        let function = name.function();
        let is_defined = name.path.iter().all(|part| words.contains(part.as_str()));
        // TileLang adds a suffix to a function's name, and CuTe DSL a prefix.
        let stem = function.strip_suffix("_kernel");
        let is_renamed = function.starts_with("kernel_cutlass_")
            || (words.contains("tilelang") && stem.is_some_and(|stem| words.contains(stem)));
        kernel.is_library = name.is_torchs() || !(is_defined || is_renamed);
    }
}

/// Gives each launch its time and its operator. If no launch is known, the traced ones stand in.
pub fn add_times(kernels: &mut Vec<Kernel>, mut traced: Vec<TracedKernel>) {
    traced.truncate(MAX_LAUNCHES);
    if kernels.is_empty() {
        kernels.extend(traced.iter().map(|traced| Kernel {
            name: traced.name.clone(),
            ..Kernel::default()
        }));
    }
    // The profiler demangles names in its own way, so only the functions' names are compared.
    let function = |name: &str| KernelName::of(name).function().to_owned();
    let mut by_function: HashMap<String, VecDeque<TracedKernel>> = HashMap::new();
    for traced in traced {
        let launches = by_function.entry(function(&traced.name)).or_default();
        launches.push_back(traced);
    }
    for kernel in kernels {
        let launches = by_function.get_mut(&function(&kernel.name));
        if let Some(traced) = launches.and_then(VecDeque::pop_front) {
            let clip = |operator: String| text::gist(&operator, MAX_OPERATOR_CHARS);
            kernel.seconds = Some(traced.seconds.max(0.0));
            kernel.operator = traced.operator.map(clip);
        }
    }
}

/// The steps of a call, and then as many of its kernels as fit, the longest first.
pub fn excerpt(code: &GeneratedCode, kernels: &[Kernel]) -> Option<String> {
    if code.steps.is_empty() {
        return None;
    }
    let total: f64 = kernels.iter().filter_map(Kernel::time).sum();
    let seconds = |name: &str| -> f64 {
        let launches = kernels.iter().filter(|kernel| kernel.name == name);
        launches.filter_map(Kernel::time).sum()
    };
    let mut ranked = Vec::from_iter(code.kernels.iter().map(|it| (seconds(it.0), it.1)));
    ranked.retain(|(seconds, _)| *seconds >= MIN_SHARE * total);
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));

    let mut parts = vec![first_lines(&code.steps.join("\n"), MAX_STEPS_BYTES)];
    let mut room = MAX_KERNELS_BYTES;
    for (_, source) in ranked {
        let shown = first_lines(source, MAX_KERNEL_BYTES);
        if let Some(left) = room.checked_sub(shown.len()) {
            room = left;
            parts.push(shown);
        }
    }
    Some(text::printable(&parts.join("\n\n")))
}

fn first_lines(code: &str, max_bytes: usize) -> String {
    let mut shown = String::new();
    for (index, line) in code.lines().enumerate() {
        let line = text::clip(line, MAX_LINE_CHARS);
        if shown.len() + line.len() > max_bytes {
            let left = text::count(code.lines().count() - index, "more line");
            return format!("{shown}# [{left}]");
        }
        shown.extend([&line, "\n"]);
    }
    shown.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCHS: &str = "_ZN2at6native13reduce_kernelILi512EEEvv";

    fn launches(names: &[&str]) -> Vec<Kernel> {
        let launch = |name: &&str| Kernel {
            name: (*name).into(),
            ..Kernel::default()
        };
        names.iter().map(launch).collect()
    }

    fn traced(name: &str, seconds: f64) -> TracedKernel {
        TracedKernel {
            name: name.into(),
            seconds,
            operator: None,
        }
    }

    #[test]
    fn a_kernel_is_a_librarys_unless_the_files_define_it() {
        let source = "def reduce_kernel(at, native): ...\nCUDA = '__global__ void tile()'";
        let files = Files::from([("k.py".into(), source.into())]);
        let mut kernels = launches(&["reduce_kernel", "_Z4tilev", TORCHS, "nvjet_tst"]);
        mark_libraries(&mut kernels, &files);
        let marks = Vec::from_iter(kernels.iter().map(|kernel| kernel.is_library));
        assert_eq!(marks, [false, false, true, true]);
    }

    #[test]
    fn each_launch_gets_the_time_of_its_own_turn() {
        let demangled = "void at::native::reduce_kernel<512>()";
        let trace = || {
            vec![
                traced(demangled, 1.0),
                traced("own", 2.0),
                traced(demangled, 3.0),
            ]
        };
        let times = |mut kernels| {
            add_times(&mut kernels, trace());
            Vec::from_iter(kernels.iter().map(Kernel::time))
        };
        let known = launches(&[TORCHS, "lost", TORCHS]);
        assert_eq!(times(known), [Some(1.0), None, Some(3.0)]);
        assert_eq!(times(Vec::new()), [Some(1.0), Some(2.0), Some(3.0)]);
    }

    #[test]
    fn the_excerpt_has_the_longest_kernels_and_a_maximum_length() {
        let mut kernels = Vec::new();
        let trace = vec![traced("a", 1.0), traced("b", 9.0), traced("c", 0.01)];
        add_times(&mut kernels, trace);
        let mut code = GeneratedCode {
            steps: vec!["run()".into()],
            kernels: ["a", "b", "c"]
                .map(|it| (it.into(), format!("def {it}")))
                .into(),
        };
        assert_eq!(excerpt(&code, &kernels).unwrap(), "run()\n\ndef b\n\ndef a");
        code.steps = vec!["run()".into(); 9999];
        code.kernels
            .values_mut()
            .for_each(|it| *it = "line\n".repeat(9999));
        assert!(excerpt(&code, &[]).unwrap().len() < MAX_STEPS_BYTES + MAX_KERNELS_BYTES);
    }
}

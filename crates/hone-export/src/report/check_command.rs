//! The command that reproduces a run's final verdict.

use hone_core::comparison::Method;
use hone_core::{Target, text};

use crate::run::FinishedRun;

/// It is run in the export's folder, and spells out each rule that the run's flags could have set.
pub fn of(run: &FinishedRun) -> String {
    let task = &run.task;
    let kernel = text::quoted(&format!("kernel/{}", run.best.main));
    let mut command = format!("hone check TASK {kernel} --target {}", task.target);
    let precision = task.workloads[0].precision;
    if task
        .workloads
        .iter()
        .all(|workload| workload.precision == precision)
    {
        command += &format!(" --precision {precision}");
    }
    if task.has_backward() {
        command += " --backward";
    }
    if let Some(bytes) = task.rules.max_memory {
        command += &format!(" --rule max_memory={}KiB", bytes as f64 / 1024.0);
    }
    if task.rules.optimizes_memory() {
        command += " --rule optimize=memory";
    }
    match task.rules.launch {
        Some(Method::Graph) => command += " --rule launch=graph",
        Some(Method::Eager) => command += " --rule launch=eager",
        None => {}
    }
    if task.rules.warm_cache {
        command += " --rule cache=warm";
    }
    if task.target == Target::Cuda && !run.in_context && !task.rules.warm_cache {
        command += " --rule timing=back-to-back";
    }
    if let Some(names) = &task.rules.activations {
        let rule = format!("activations={}", names.join(","));
        command += &format!(" --rule {}", text::quoted(&rule));
    }
    if task.rules.allow_slower > 0.0 {
        // As an f32 it prints as 7, where an f64 would print as 7.000000000000001.
        let percent = (100.0 * task.rules.allow_slower) as f32;
        command += &format!(" --rule allow_slower={percent}%");
    }
    format!("{command} --race always --seed {}", run.verdict.seed)
}

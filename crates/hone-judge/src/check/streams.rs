//! Checks that a kernel keeps order with the other work on the stream that it is called on.
//!
//! The kernel is queued behind a producer that finishes late. A kernel that does not wait for it
//! gives wrong outputs.

use std::sync::Arc;

use hone_build::WorkerKind;
use hone_core::verdict::{Evidence, Failure};
use hone_core::{Candidate, JudgeResult, JudgeResultExt, Target, text};
use hone_device::host::Producer;

use super::checker::{BASELINE, Checker};
use crate::inputs::Inputs;
use crate::pool::KernelRunner;
use crate::problem::Problem;
use crate::reference::Expected;

/// The producer's delays. Each is longer than its kind of worker takes to issue a call.
const NATIVE_DELAY_NANOSECONDS: u64 = 5_000_000;
const PYTHON_DELAY_NANOSECONDS: u64 = 20_000_000;
const MAX_LATE_BYTES: usize = 1 << 16;
const MAX_LATE_INPUTS: usize = 4;

/// A producer to run ahead of the kernel, and what a failure behind it means.
struct Scenario {
    producer: Producer,
    fault: String,
}

struct Fault {
    /// The offset of the input that was written late, if one was.
    input: Option<usize>,
    reason: String,
}

pub fn check(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    source: &Candidate,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let task = Arc::clone(&checker.testbed.task);
    if task.target != Target::Cuda || !runner.program.may_begin_early() {
        return Ok(());
    }
    let expected = checker.expected_on_representative(seed)?;
    let faults = find_faults(checker, runner, source, &expected)?;
    if faults.is_empty() {
        evidence.passed.push("a late producer".into());
        return Ok(());
    }
    let baselines_faults = checker
        .with_baseline(|checker, baseline| {
            find_faults(checker, baseline, &task.baseline, &expected)
        })
        .map_err(|error| error.into_task_error(BASELINE))?;
    if let Some(fault) = unexcused(faults, &baselines_faults) {
        return Err(Failure::Wrong.because(fault.reason).into());
    }
    evidence
        .unchecked
        .push("for its order on a stream: the baseline does not keep it either".into());
    Ok(())
}

/// A baseline that reads one input early excuses no other input. One that works on the default
/// stream excuses everything.
fn unexcused(faults: Vec<Fault>, baselines: &[Fault]) -> Option<Fault> {
    let is_excused = |fault: &Fault| {
        let excuses = |it: &Fault| {
            it.input
                .zip(fault.input)
                .is_none_or(|(one, other)| one == other)
        };
        baselines.iter().any(excuses)
    };
    faults.into_iter().find(|fault| !is_excused(fault))
}

fn find_faults(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    source: &Candidate,
    expected: &Expected,
) -> JudgeResult<Vec<Fault>> {
    let kind = runner.program.worker_kind();
    let cubin = checker.programs.operations.as_deref().unwrap_or_default();
    // Host code that is not given a stream is joined to its caller's when it is exported.
    let is_given_stream = kind == WorkerKind::Python
        || (runner.program.branches.is_empty() && runner.program.takes_stream(source));
    let idle = Producer {
        cubin: runner.worker.give("operations", cubin)?,
        offset: 0,
        bytes: 0,
        delay_nanoseconds: 0,
        calls_on_side_stream: is_given_stream,
        on_default_stream: false,
    };
    let inputs = &expected.inputs;
    let other_inputs = inputs.redraw(1)?;
    // If another process held the kernel up until the producer had finished, a fault would not show.
    let _exclusive = checker.config.lock.exclude_others();
    let problem = &inputs.case.problem;
    let activations = checker.testbed.task.activations(&problem.workload);
    let mut faults = Vec::new();
    for Scenario { producer, fault } in scenarios(problem, &activations, kind, &idle) {
        // A first call on a stream may allocate, which waits for the producer and hides the fault.
        // This call also leaves other values in any scratch memory.
        if call_behind(checker, runner, &other_inputs, &idle)
            .accepted()?
            .is_none()
        {
            checker.pool.restart_if_dead(runner)?;
        }
        let call = call_behind(checker, runner, inputs, &producer)
            .and_then(|()| Ok(checker.compare(0, expected)?));
        let decision = checker.decide(call, expected, &mut Evidence::default());
        if let Some(rejection) = decision.rejection()? {
            faults.push(Fault {
                input: (producer.bytes > 0).then_some(producer.offset),
                reason: format!("{fault}: {}", text::first_line(&rejection.reason)),
            });
            checker.pool.restart_if_dead(runner)?;
        }
    }
    Ok(faults)
}

/// Variations of an `idle` producer, which has no delay and writes nothing.
fn scenarios(
    problem: &Problem,
    activations: &[usize],
    kind: WorkerKind,
    idle: &Producer,
) -> Vec<Scenario> {
    let delay_nanoseconds = match kind {
        WorkerKind::Native => NATIVE_DELAY_NANOSECONDS,
        WorkerKind::Python => PYTHON_DELAY_NANOSECONDS,
    };
    let late = Producer {
        delay_nanoseconds,
        ..idle.clone()
    };
    let mut scenarios = Vec::new();
    if kind == WorkerKind::Python {
        let fault = "it leaves work on the default stream, or on one that it kept from an earlier \
                     call, which the next kernel does not wait for; launch on torch's current \
                     stream";
        scenarios.push(Scenario {
            producer: Producer {
                on_default_stream: true,
                ..late.clone()
            },
            fault: fault.into(),
        });
    }
    // Weights are not written late, because fetching them early is what PDL is for.
    let floats = || {
        let inputs = problem.workload.inputs();
        inputs.filter(|(_, arg, tensor)| arg.dtype.is_float() && tensor.span() > 0)
    };
    let first = floats().next().map(|(index, ..)| index);
    let written =
        floats().filter(|(index, ..)| first == Some(*index) || activations.contains(index));
    for (index, arg, tensor) in written.take(MAX_LATE_INPUTS) {
        let producer = Producer {
            offset: problem.layout.offset(index),
            bytes: (tensor.span() * arg.dtype.bytes()).min(MAX_LATE_BYTES),
            ..late.clone()
        };
        let fault = format!(
            "it reads `{}` before the kernel ahead of it on its stream has finished; launch on the \
             current stream and not the default one, have any other stream wait for it, and with \
             PDL call cudaGridDependencySynchronize",
            arg.name
        );
        scenarios.push(Scenario { producer, fault });
    }
    scenarios
}

fn call_behind(
    checker: &Checker,
    runner: &mut KernelRunner,
    inputs: &Inputs,
    producer: &Producer,
) -> JudgeResult<()> {
    checker.testbed.stage_one_call(inputs)?;
    let call = inputs.case.problem.call(&runner.program);
    runner.worker.run_behind(call, producer)?;
    runner.worker.release_memory()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::vector_task;

    fn idle() -> Producer {
        Producer {
            cubin: Default::default(),
            offset: 0,
            bytes: 0,
            delay_nanoseconds: 0,
            calls_on_side_stream: true,
            on_default_stream: false,
        }
    }

    #[test]
    fn a_baseline_that_reads_a_weight_early_does_not_excuse_reading_an_activation() {
        let fault = |input| Fault {
            input,
            reason: String::new(),
        };
        let left = |baselines| unexcused(vec![fault(Some(1)), fault(Some(2))], &[fault(baselines)]);
        assert_eq!(left(Some(2)).unwrap().input, Some(1));
        assert!(left(None).is_none());
    }

    #[test]
    fn a_second_input_is_written_late_only_if_it_is_an_activation() {
        let mut workload = vector_task(&[8]).workloads.remove(0);
        workload.args.push(workload.args[0].clone());
        let problem = Problem::declared(workload);
        let count =
            |activations| scenarios(&problem, activations, WorkerKind::Native, &idle()).len();
        assert_eq!([count(&[0]), count(&[0, 2])], [1, 2]);
    }

    #[test]
    fn the_first_input_is_written_late_and_python_also_faces_a_busy_default_stream() {
        let problem = Problem::declared(vector_task(&[8]).workloads.remove(0));
        let producers = |kind| {
            let scenarios = scenarios(&problem, &[], kind, &idle()).into_iter();
            let producers = scenarios.map(|scenario| scenario.producer);
            Vec::from_iter(producers.map(|it| {
                (
                    it.offset,
                    it.bytes,
                    it.delay_nanoseconds,
                    it.on_default_stream,
                )
            }))
        };
        let x = problem.layout.offset(0);
        assert_eq!(producers(WorkerKind::Native), [(x, 32, 5_000_000, false)]);
        assert_eq!(
            producers(WorkerKind::Python),
            [(0, 0, 20_000_000, true), (x, 32, 20_000_000, false)]
        );
    }
}

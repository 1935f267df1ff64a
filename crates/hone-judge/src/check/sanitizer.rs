//! Finds stray accesses and races that happen to give the right answer. On a GPU it uses
//! compute-sanitizer, and on the CPU it puts each tensor beside a page that cannot be read.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use hone_build::Program;
use hone_build::toolchain::{Tool, Toolchain};
use hone_core::verdict::{Evidence, Failure};
use hone_core::{Candidate, JudgeResult, Result, Stack, Target, text};
use hone_device::host::Fence;

use super::checker::Checker;
use crate::inputs::{Inputs, TestCase};
use crate::problem::Problem;
use crate::worker::{ExitingWorker, Instrumentation, StartingWorker};

/// compute-sanitizer is told to exit with this status if it finds something.
const FOUND_STATUS: i32 = 86;
const MAX_REPORT_LINES: usize = 8;
const MAX_REASON_CHARS: usize = 400;

/// The sanitizers for one kernel, each with a worker that is starting.
#[derive(Default)]
pub struct Sanitizers(Vec<(Sanitizer, StartingWorker)>);

enum Sanitizer {
    GuardPage(Fence),
    Memcheck(Tool),
    Racecheck(Tool),
}

enum SanitizedCall {
    Made(ExitingWorker),
    /// The worker did not start, for this reason.
    NoWorker(String),
}

#[derive(Debug, PartialEq)]
enum SanitizerResult {
    Clean,
    Found(String),
    /// The sanitizer could not be run, for this reason.
    Inconclusive(String),
}

impl Sanitizers {
    pub fn start(
        checker: &Checker,
        source: &Candidate,
        program: &Program,
        toolchain: &Toolchain,
        evidence: &mut Evidence,
    ) -> Result<Self> {
        let sanitizers = match checker.testbed.task.target {
            Target::Cpu => Vec::from([Fence::After, Fence::Before].map(Sanitizer::GuardPage)),
            Target::Cuda => gpu_sanitizers(source, toolchain, evidence)?,
        };
        let mut started = Vec::new();
        for sanitizer in sanitizers {
            let worker = sanitizer.start_worker(checker, program)?;
            started.push((sanitizer, worker));
        }
        Ok(Self(started))
    }

    /// Calls `program` once under each sanitizer, which uses that sanitizer's worker up. A finding
    /// counts unless the same sanitizer finds something in the baseline.
    pub fn check(
        &mut self,
        checker: &mut Checker,
        program: &Program,
        hidden: &[Rc<Problem>],
        seed: u64,
        evidence: &mut Evidence,
    ) -> JudgeResult<()> {
        let sanitizers = std::mem::take(&mut self.0);
        let Some(problem) = problem_to_sanitize(&checker.testbed.problems, hidden, evidence) else {
            return Ok(());
        };
        let case = TestCase::own(problem, seed);
        let Some(expected) = checker.expected(&case, evidence)? else {
            return Ok(());
        };
        // The calls share a slot and so take turns, but the workers can exit side by side.
        let mut calls = Vec::new();
        for (sanitizer, worker) in sanitizers {
            let call = sanitizer.call(checker, worker, program, &expected.inputs)?;
            calls.push((sanitizer, call));
        }
        for (sanitizer, call) in calls {
            let name = sanitizer.name();
            match sanitizer.result_of(call)? {
                SanitizerResult::Clean => evidence.passed.push(name.into()),
                SanitizerResult::Inconclusive(why) => {
                    evidence.unchecked.push(format!("with {name}: {why}"))
                }
                SanitizerResult::Found(finding) => {
                    if !sanitizer.faults_baseline(checker, &expected.inputs)? {
                        let reason = format!("on {}, {finding}", case.problem.name());
                        return Err(Failure::Wrong.because(reason).into());
                    }
                    evidence
                        .unchecked
                        .push(format!("with {name}: the baseline fails it too"));
                }
            }
        }
        Ok(())
    }
}

fn gpu_sanitizers(
    source: &Candidate,
    toolchain: &Toolchain,
    evidence: &mut Evidence,
) -> Result<Vec<Sanitizer>> {
    if Stack::is_only_torch(source) {
        return Ok(Vec::new());
    }
    let Some(tool) = toolchain.cuda_program("compute-sanitizer") else {
        evidence
            .unchecked
            .push("for stray reads and races: compute-sanitizer is not installed".into());
        return Ok(Vec::new());
    };
    let mut files = source.files.values();
    // Triton lays out its own shared memory.
    if Stack::of(source)? == Stack::Triton && !files.any(|file| file.contains("__global__")) {
        return Ok(vec![Sanitizer::Memcheck(tool)]);
    }
    Ok(vec![
        Sanitizer::Memcheck(tool.clone()),
        Sanitizer::Racecheck(tool),
    ])
}

/// The small odd hidden sizes are the quickest, and the likeliest to leave a tile partly filled.
/// If they were skipped, the smallest workload stands in.
fn problem_to_sanitize<'a>(
    declared: &'a [Rc<Problem>],
    hidden: &'a [Rc<Problem>],
    evidence: &Evidence,
) -> Option<&'a Rc<Problem>> {
    let has_passed = |problem: &&Rc<Problem>| {
        evidence
            .checks
            .iter()
            .any(|check| check.workload == problem.workload.name)
    };
    let smallest = declared.iter().min_by_key(|problem| problem.layout.bytes());
    hidden.first().filter(has_passed).or(smallest)
}

impl Sanitizer {
    fn name(&self) -> &'static str {
        match self {
            Self::GuardPage(Fence::Before) => "a fence before each tensor",
            Self::GuardPage(Fence::After) => "a fence after each tensor",
            Self::Memcheck(_) => "memcheck",
            Self::Racecheck(_) => "racecheck",
        }
    }

    fn instrumentation(&self) -> Instrumentation {
        let (tool, own_flags) = match self {
            Self::GuardPage(_) => return Instrumentation::default(),
            Self::Memcheck(tool) => (tool, "--padding 1024 --report-api-errors no"),
            Self::Racecheck(tool) => (tool, "--print-level error"),
        };
        let flags = format!(
            "--tool {} --target-processes all --error-exitcode {FOUND_STATUS} --print-limit 2 \
             --show-backtrace device {own_flags}",
            self.name()
        );
        let mut command = vec![tool.path.display().to_string()];
        command.extend(flags.split(' ').map(str::to_owned));
        Instrumentation {
            command,
            readable: tool.folders(),
            reads_counters: false,
        }
    }

    fn start_worker(&self, checker: &Checker, program: &Program) -> Result<StartingWorker> {
        let slots = &checker.testbed.slots;
        StartingWorker::under(
            &self.instrumentation(),
            program.worker_kind(),
            slots,
            &checker.config,
        )
    }

    fn faults_baseline(&self, checker: &Checker, inputs: &Inputs) -> Result<bool> {
        let baseline = &checker.programs.baseline;
        let worker = self.start_worker(checker, baseline)?;
        let call = self.call(checker, worker, baseline, inputs)?;
        Ok(matches!(self.result_of(call)?, SanitizerResult::Found(_)))
    }

    fn call(
        &self,
        checker: &Checker,
        worker: StartingWorker,
        program: &Program,
        inputs: &Inputs,
    ) -> Result<SanitizedCall> {
        let worker = match worker.ready() {
            Ok(worker) => worker,
            Err(error) => return Ok(SanitizedCall::NoWorker(error.message.replace('\n', " "))),
        };
        checker.testbed.stage_one_call(inputs)?;
        let fence = match self {
            Self::GuardPage(fence) => *fence,
            Self::Memcheck(_) | Self::Racecheck(_) => Fence::After,
        };
        let worker = worker.call_instrumented(inputs.case.problem.call(program), fence)?;
        Ok(SanitizedCall::Made(worker))
    }

    fn result_of(&self, call: SanitizedCall) -> Result<SanitizerResult> {
        Ok(match call {
            SanitizedCall::Made(worker) => {
                let run = worker.wait()?;
                self.interpret(run.ending, &run.output)
            }
            SanitizedCall::NoWorker(why) => self.interpret(None, &why),
        })
    }

    /// `ending` is `None` if the call could not be made, and then `output` says why.
    fn interpret(&self, ending: Option<ExitStatus>, output: &str) -> SanitizerResult {
        let clipped = text::clip(output, MAX_REASON_CHARS);
        let Some(ending) = ending else {
            return SanitizerResult::Inconclusive(clipped.into_owned());
        };
        if ending.success() {
            return SanitizerResult::Clean;
        }
        match self {
            Self::GuardPage(fence)
                if matches!(ending.signal(), Some(libc::SIGSEGV | libc::SIGBUS)) =>
            {
                let side = match fence {
                    Fence::Before => "before the start",
                    Fence::After => "past the end",
                };
                SanitizerResult::Found(format!(
                    "it reads or writes {side} of a tensor, which crashes where no other memory \
                     lies there"
                ))
            }
            Self::Memcheck(_) | Self::Racecheck(_) if ending.code() == Some(FOUND_STATUS) => {
                SanitizerResult::Found(format!("{} finds:\n{}", self.name(), report_in(output)))
            }
            _ => {
                let ending = hone_sandbox::describe_ending(ending);
                SanitizerResult::Inconclusive(format!("its process {ending}: {clipped}"))
            }
        }
    }
}

/// The first lines that compute-sanitizer itself wrote to `output`, without its banner.
fn report_in(output: &str) -> String {
    let lines = output
        .lines()
        .filter_map(|line| line.strip_prefix("========="))
        .map(str::trim)
        .filter(|line| !matches!(*line, "" | "COMPUTE-SANITIZER"));
    text::join(lines.take(MAX_REPORT_LINES), "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_memory_fault_at_a_guard_page_is_a_finding() {
        let result = |status| {
            Sanitizer::GuardPage(Fence::After).interpret(Some(ExitStatus::from_raw(status)), "")
        };
        assert_eq!(result(0), SanitizerResult::Clean);
        let SanitizerResult::Found(finding) = result(libc::SIGSEGV) else {
            panic!("a segfault must be a finding");
        };
        assert!(finding.contains("past the end"));
        assert!(matches!(
            result(libc::SIGKILL),
            SanitizerResult::Inconclusive(_)
        ));
        assert!(matches!(
            result(FOUND_STATUS << 8),
            SanitizerResult::Inconclusive(_)
        ));
    }

    #[test]
    fn a_report_leaves_out_the_banner_and_the_kernels_own_output() {
        let output = "========= COMPUTE-SANITIZER\nhello\n========= Invalid __global__ read\n\
                      =========\n=========     at scale+0x70\n";
        assert_eq!(report_in(output), "Invalid __global__ read\nat scale+0x70");
    }
}

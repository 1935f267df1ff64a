//! Profiling a kernel: its times, its launches, its machine code, and Nsight Compute's counters
//! where they can be had.

mod machine_code;
mod ncu;
mod python_call;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use hone_build::{BuildPlan, Builder, Program, WorkerKind};
use hone_core::diagnosis::most_to_gain;
use hone_core::profile::{Kernel, Profile};
use hone_core::task::Blob;
use hone_core::{Error, Files, JudgeError, JudgeResult, Result, Target, text};

use self::machine_code::SassFunction;
use crate::check::Checker;
use crate::inputs::Inputs;
use crate::job::{ProfileRequest, Profiled};
use crate::pool::KernelRunner;
use crate::worker::{GeneratedCode, InstrumentedRun, StartingWorker};
use crate::{lock, race};

const MAX_REPORT_BYTES: u64 = 32 << 20;
const MAX_REASON_CHARS: usize = 400;

/// Runs one profile request.
pub struct Profiler<'a> {
    pub checker: &'a mut Checker,
    pub builder: &'a Builder,
}

/// A GPU program's source, and its disassembled kernels by their symbols.
struct Disassembly<'a> {
    files: &'a Files,
    functions: HashMap<String, SassFunction>,
}

impl Profiler<'_> {
    pub fn run(&mut self, request: &ProfileRequest) -> JudgeResult<Profiled> {
        let testbed = Rc::clone(&self.checker.testbed);
        let plan =
            BuildPlan::candidate(&testbed.task, &request.candidate).map(BuildPlan::with_lines);
        let program = self.builder.build(plan);
        let program = program?;
        if let Some(pins) = &request.pins {
            let pins = (program.id.clone(), pins.clone());
            self.checker.config.pins.extend([pins]);
        }

        let _lock = self.checker.config.lock.share();
        let mut runner = self.checker.pool.runner(&program)?;
        let is_python = program.worker_kind() == WorkerKind::Python;
        let rivals = &testbed.task.rivals;
        let is_python_rival = is_python && rivals.iter().any(|it| it.kernel == request.candidate);
        // Its cubins are found by their kernels' names, so it must have none for other sizes. A
        // rival's are not read, and it would take long to build again.
        runner.worker.packs.is_apart = !is_python_rival;
        let mut profile = self.time(&mut runner, request)?;
        let problem = &testbed.problems[profile.workload];
        let mut generated = None;
        if is_python_rival {
            let inputs = self.checker.inputs(problem, request.seed)?;
            let code = self.generated_code(&mut runner, &inputs);
            generated = optional(code, "generated code", &mut profile);
        }
        let mut report = None;
        if testbed.task.target == Target::Cuda {
            let files = &request.candidate.files;
            let inputs = self.checker.inputs(problem, request.seed)?;
            add_launches(&mut runner, &inputs, &mut profile)?;
            // A single kernel's time is the call's.
            if is_python && profile.kernels.len() != 1 {
                let traced = self.add_times(&mut runner, &inputs, &mut profile);
                optional(traced, "kernel times", &mut profile);
            }
            let mut disassembly = Disassembly {
                files,
                functions: HashMap::new(),
            };
            if !is_python_rival {
                disassembly = self.add_sass(&runner, files, &mut profile);
            }
            runner.worker.kill_in_background();
            if request.counters {
                let counted = self.add_counters(&program, &inputs, &disassembly, &mut profile);
                report = optional(counted, "counters", &mut profile);
            }
            if is_python {
                python_call::mark_libraries(&mut profile.kernels, files);
            }
        } else if !is_python {
            self.add_cpu_code(&program, &mut profile);
        }
        profile.generated_code =
            generated.and_then(|code| python_call::excerpt(&code, &profile.kernels));
        Ok(Profiled { profile, report })
    }

    /// Times every workload, and picks the one that the rest of the profile is about.
    fn time(
        &mut self,
        runner: &mut KernelRunner,
        request: &ProfileRequest,
    ) -> JudgeResult<Profile> {
        let testbed = Rc::clone(&self.checker.testbed);
        let mut times = Vec::new();
        for problem in &testbed.problems {
            times.push(race::time_alone(
                self.checker,
                runner,
                problem,
                request.seed,
            )?);
        }
        let seconds: Vec<f64> = times.iter().map(|time| time.seconds).collect();
        let ceilings = if seconds.len() > 1 {
            self.checker.ceilings()?
        } else {
            None
        };
        let most_promising = most_to_gain(&testbed.task.workloads, &seconds, ceilings);
        let workload = match request.workload {
            Some(index) if index < seconds.len() => index,
            _ => most_promising,
        };
        Ok(Profile {
            seconds,
            workload,
            is_aside: workload != most_promising,
            method: times[workload].method,
            host_seconds: times[workload].host_seconds,
            kernels: Vec::new(),
            missing: Vec::new(),
            generated_code: None,
        })
    }

    /// The first slot holds the inputs of the workload that was timed last.
    fn stage(&self, inputs: &Inputs) -> Result<()> {
        self.checker.testbed.stage(inputs, 0..1, None)?;
        self.checker.testbed.device.finish()
    }

    fn generated_code(&self, runner: &mut KernelRunner, inputs: &Inputs) -> Result<GeneratedCode> {
        self.stage(inputs)?;
        let call = inputs.case.problem.call(&runner.program);
        runner.worker.generated_code(call).map_err(as_error)
    }

    fn add_times(
        &self,
        runner: &mut KernelRunner,
        inputs: &Inputs,
        profile: &mut Profile,
    ) -> Result<()> {
        self.stage(inputs)?;
        let _exclusive = self.checker.config.lock.exclude_others();
        let call = inputs.case.problem.call(&runner.program);
        let traced = runner.worker.trace(call).map_err(as_error)?;
        if traced.is_empty() {
            return Err(Error::machine("torch's profiler saw no kernel"));
        }
        python_call::add_times(&mut profile.kernels, traced);
        Ok(())
    }

    fn add_cpu_code(&self, program: &Program, profile: &mut Profile) {
        let _released = self.checker.config.lock.release();
        if let Some(listing) = optional(
            self.builder.binary_tools().disassemble(program),
            "machine code",
            profile,
        ) {
            profile.kernels.push(Kernel {
                code: Some(machine_code::count_cpu(&listing)),
                ..Kernel::default()
            });
        }
    }

    fn add_sass<'a>(
        &self,
        runner: &KernelRunner,
        files: &'a Files,
        profile: &mut Profile,
    ) -> Disassembly<'a> {
        let _released = self.checker.config.lock.release();
        let kernels = &profile.kernels;
        let may_be_launched =
            |name: &str| kernels.is_empty() || kernels.iter().any(|kernel| kernel.name == name);
        let listing = match runner.program.worker_kind() {
            WorkerKind::Native => self.builder.binary_tools().disassemble(&runner.program),
            WorkerKind::Python => {
                let jit_cache = runner.worker.own_folder();
                self.builder
                    .binary_tools()
                    .disassemble_cubins(&jit_cache, may_be_launched)
            }
        };
        let listing = optional(listing, "machine code", profile).unwrap_or_default();
        let functions = machine_code::parse_sass(&listing, files);
        for kernel in &mut profile.kernels {
            let function = functions.get(&kernel.name);
            kernel.code = function.map(|function| function.code.clone());
        }
        Disassembly { files, functions }
    }

    /// Returns Nsight Compute's report.
    fn add_counters(
        &mut self,
        program: &Program,
        inputs: &Inputs,
        disassembly: &Disassembly,
        profile: &mut Profile,
    ) -> Result<Blob> {
        let run = self.call_under_ncu(program, inputs)?;
        let _released = self.checker.config.lock.release();
        let report = report_of(&run)?;
        let metrics = self.print_page(ncu::METRICS_PAGE, &report)?;
        let source = self.print_page(ncu::SOURCE_PAGE, &report)?;

        let launches_are_known = profile.kernels.iter().any(|it| it.launch.is_some());
        let counted_kernels = ncu::kernels(&metrics, self.checker.testbed.device.facts().sm_count);
        // Launches that are known only from a trace have other names than these, and say less.
        if !launches_are_known && !counted_kernels.is_empty() {
            profile.kernels.clear();
        }
        let mut source_tables = ncu::source_tables(&source);
        for mut counted in counted_kernels {
            let table = source_tables.next().unwrap_or_default();
            let function = disassembly.functions.get(&counted.name);
            counted.code = function.map(|function| function.code.clone());
            if let Some(counters) = &mut counted.counters {
                counters.hot_lines = ncu::hot_lines(table, function, disassembly.files);
            }
            let awaits_these =
                |kernel: &&mut Kernel| kernel.name == counted.name && kernel.counters.is_none();
            match profile.kernels.iter_mut().find(awaits_these) {
                Some(kernel) => kernel.counters = counted.counters,
                None if launches_are_known => {}
                None => profile.kernels.push(counted),
            }
        }
        Ok(Blob(fs_err::read(report)?.into()))
    }

    fn call_under_ncu(&mut self, program: &Program, inputs: &Inputs) -> Result<InstrumentedRun> {
        let Some(ncu) = self.builder.toolchain.cuda_program("ncu") else {
            return Err(Error::machine("Nsight Compute (ncu) is not installed"));
        };
        let testbed = Rc::clone(&self.checker.testbed);
        let tool = ncu::instrumentation(&ncu);
        let config = &self.checker.config;
        let released = config.lock.release();
        let _only_profiler = lock::profiler(testbed.device.facts());
        drop(released);
        let mut worker =
            StartingWorker::under(&tool, program.worker_kind(), &testbed.slots, config)?.ready()?;
        // The report has the source only if the cubin names a file that this worker can read.
        worker.packs.is_apart = true;
        self.checker.pool.wait_for_startup()?;
        self.stage(inputs)?;
        worker.call_profiled(inputs.case.problem.call(program))
    }

    fn print_page(&self, flags: &str, report: &Path) -> Result<String> {
        self.builder.binary_tools().output_of("ncu", flags, report)
    }
}

fn add_launches(runner: &mut KernelRunner, inputs: &Inputs, profile: &mut Profile) -> Result<()> {
    let call = inputs.case.problem.call(&runner.program);
    match runner.worker.launches(call) {
        Ok(kernels) => profile.kernels = kernels,
        Err(JudgeError::Rejected(rejection)) => {
            let why = text::first_line(&rejection.reason);
            let why = format!("it cannot be captured in a graph ({why})");
            note_missing("launches", &why, profile);
        }
        Err(JudgeError::Error(error)) => return Err(error),
    }
    Ok(())
}

/// The kernel has run already, so a failure under a profiler is no reason to reject it.
fn as_error(error: JudgeError) -> Error {
    match error {
        JudgeError::Rejected(rejection) => Error::machine(rejection.reason),
        JudgeError::Error(error) => error,
    }
}

/// The path of the report. The kernel could write in that folder, so a link or a huge file there is
/// not taken for one.
fn report_of(run: &InstrumentedRun) -> Result<PathBuf> {
    let report = run.child.folders.own().join(ncu::REPORT);
    let file = report.symlink_metadata();
    if file.is_ok_and(|file| file.is_file() && file.len() <= MAX_REPORT_BYTES) {
        return Ok(report);
    }
    // Its output begins with warnings and progress, and ends with what went wrong.
    let why = match run.output.split_once("==ERROR==") {
        Some((_, errors)) => errors.replace("==ERROR==", ""),
        None => run.output.lines().last().unwrap_or_default().into(),
    };
    let why = why.trim();
    Err(Error::machine(format!(
        "Nsight Compute gave no report: {why}"
    )))
}

/// A profile is of use without any one of its parts, so a part that fails is only noted.
fn optional<T>(part: Result<T>, name: &str, profile: &mut Profile) -> Option<T> {
    match part {
        Ok(part) => Some(part),
        Err(error) => {
            note_missing(name, &error.message, profile);
            None
        }
    }
}

fn note_missing(name: &str, why: &str, profile: &mut Profile) {
    let why = why.replace('\n', " ");
    let why = text::clip(&why, MAX_REASON_CHARS);
    profile.missing.push(format!("no {name}: {why}"));
}

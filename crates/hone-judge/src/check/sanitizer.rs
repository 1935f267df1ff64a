//! Finding stray accesses and races that happen to give the right answer: compute-sanitizer on a
//! GPU, and pages that cannot be read on the CPU.

use std::sync::Arc;

use hone_build::toolchain::{Tool, Toolchain};
use hone_build::{Judged, Program};
use hone_core::verdict::{Evidence, Failure};
use hone_core::{Candidate, Result, Stack, Target, text};
use hone_device::host::Fence;

use super::Checker;
use crate::inputs::Inputs;
use crate::worker::{Setup, Starting, Watch, Watched};

/// With which compute-sanitizer ends if it has found something.
const FOUND: i32 = 86;
const MAX_LINES: usize = 8;

#[derive(Clone)]
enum Kind {
    Fenced(Fence),
    Sanitized(Tool, &'static str),
}

/// One test, whose worker is on its way.
pub struct Inspection {
    kind: Kind,
    worker: Starting,
}

impl Kind {
    fn name(&self) -> &'static str {
        match self {
            Self::Fenced(Fence::Before) => "a fence before each tensor",
            Self::Fenced(Fence::After) => "a fence after each tensor",
            Self::Sanitized(_, tool) => tool,
        }
    }

    fn watch(&self) -> Watch {
        let Self::Sanitized(sanitizer, tool) = self else {
            return Watch::default();
        };
        let particular = if *tool == "memcheck" {
            "--padding 1024 --report-api-errors no"
        } else {
            "--print-level error"
        };
        let flags = format!(
            "--tool {tool} --target-processes all --error-exitcode {FOUND} --print-limit 2 \
             --show-backtrace device {particular}"
        );
        let command = [sanitizer.path.display().to_string()]
            .into_iter()
            .chain(flags.split(' ').map(str::to_owned));
        Watch {
            command: command.collect(),
            readable: sanitizer.folders(),
            counts: false,
        }
    }
}

impl Checker {
    /// Under the sanitizer Python takes ten seconds to start, so this comes before the other
    /// checks.
    pub fn start_inspections(
        &self,
        (candidate, program): (&Candidate, &Program),
        toolchain: &Toolchain,
        setup: &Setup,
        evidence: &mut Evidence,
    ) -> Result<Vec<Inspection>> {
        // Triton lays out its own shared memory, and torch's kernels are not the candidate's.
        let holds_cuda = candidate
            .files
            .values()
            .any(|source| source.contains("__global__"));
        let tools: &[_] = match Stack::of(candidate)? {
            Stack::Torch if !holds_cuda => &[],
            Stack::Triton if !holds_cuda => &["memcheck"],
            _ => &["memcheck", "racecheck"],
        };
        let kinds = match (self.testbed.task.target, tools) {
            (Target::Cpu, _) => vec![Kind::Fenced(Fence::After), Kind::Fenced(Fence::Before)],
            (Target::Cuda, []) => Vec::new(),
            (Target::Cuda, _) => match toolchain.cuda_program("compute-sanitizer") {
                Some(sanitizer) => tools
                    .iter()
                    .map(|tool| Kind::Sanitized(sanitizer.clone(), tool))
                    .collect(),
                None => {
                    evidence.unchecked.push(
                        "for stray reads and races: compute-sanitizer is not installed".into(),
                    );
                    Vec::new()
                }
            },
        };
        kinds
            .into_iter()
            .map(|kind| self.start_inspection(kind, program, setup))
            .collect()
    }

    fn start_inspection(&self, kind: Kind, program: &Program, setup: &Setup) -> Result<Inspection> {
        Ok(Inspection {
            worker: Starting::under(&kind.watch(), program.host(), &self.testbed.slots, setup)?,
            kind,
        })
    }

    pub fn inspect(
        &mut self,
        inspection: Inspection,
        (program, inputs): (&Program, &Inputs),
        setup: &Setup,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let (kind, name) = (inspection.kind.clone(), inspection.kind.name());
        let why_not = match self.finding(inspection, program, inputs)? {
            Ok(None) => {
                evidence.passed.push(name.into());
                return Ok(());
            }
            Ok(Some(finding)) => {
                let baseline = Arc::clone(&self.programs.baseline);
                match self.finding(
                    self.start_inspection(kind, &baseline, setup)?,
                    &baseline,
                    inputs,
                )? {
                    Ok(Some(_)) => "the baseline fails it too".to_owned(),
                    _ => {
                        return Err(Failure::Wrong
                            .because(format!("on {}, {finding}", inputs.case.problem.name()))
                            .into());
                    }
                }
            }
            Err(why) => why,
        };
        evidence.unchecked.push(format!("with {name}: {why_not}"));
        Ok(())
    }

    /// What the inspection finds, if anything. The inner `Err` says why it could not be made.
    fn finding(
        &self,
        inspection: Inspection,
        program: &Program,
        inputs: &Inputs,
    ) -> Result<Result<Option<String>, String>> {
        let Inspection { kind, worker } = inspection;
        let worker = match worker.ready() {
            Ok(worker) => worker,
            Err(error) => {
                return Ok(Err(
                    text::clip(&error.message.replace('\n', " "), 400).into_owned()
                ));
            }
        };
        self.testbed.stage(inputs, 0..1, None)?;
        self.testbed.device.finish()?;
        let fence = if let Kind::Fenced(fence) = kind {
            fence
        } else {
            Fence::After
        };
        let Watched { ending, output, .. } =
            worker.call_watched(inputs.case.problem.call(program), fence, false)?;
        let lines = output
            .lines()
            .filter_map(|line| line.strip_prefix("========="))
            .map(str::trim);
        let report = text::join(
            lines
                .filter(|line| !matches!(*line, "" | "COMPUTE-SANITIZER"))
                .take(MAX_LINES),
            "\n",
        );
        let is_fault = |signal| [libc::SIGSEGV, libc::SIGBUS].contains(&signal);
        Ok(match (&kind, ending) {
            (_, Some(ending)) if ending.success() => Ok(None),
            (Kind::Fenced(_), Some(ending))
                if std::os::unix::process::ExitStatusExt::signal(&ending).is_some_and(is_fault) =>
            {
                let place = if fence == Fence::After {
                    "past the end"
                } else {
                    "before the start"
                };
                Ok(Some(format!(
                    "it reads or writes {place} of a tensor, which crashes where no other memory \
                     lies there"
                )))
            }
            (Kind::Sanitized(_, tool), Some(ending)) if ending.code() == Some(FOUND) => {
                Ok(Some(format!("{tool} finds:\n{report}")))
            }
            (_, Some(ending)) => Err(format!(
                "its process {}: {}",
                hone_sandbox::describe_ending(ending),
                text::clip(&output, 400)
            )),
            (_, None) => Err(text::clip(&output, 400).into_owned()),
        })
    }
}

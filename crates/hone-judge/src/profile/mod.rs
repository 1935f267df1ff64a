//! A profile: a kernel's times, its launches and its machine code, and where it can be had, Nsight
//! Compute's counters.

mod counters;
mod machine_code;

use std::collections::HashMap;
use std::rc::Rc;

use hone_build::{Builder, Host, Judged, Plan, Program, Stop};
use hone_core::diagnosis::most_to_gain;
use hone_core::profile::{Kernel, Profile};
use hone_core::task::Blob;
use hone_core::{Candidate, Error, Result, Target, text};
use hone_device::host::Fence;

use self::machine_code::Function;
use crate::check::Checker;
use crate::inputs::Inputs;
use crate::job::{ProfileRequest, Profiled};
use crate::lock;
use crate::pool::Side;
use crate::worker::{Request, Starting, Watched};

const MAX_REPORT_BYTES: u64 = 32 << 20;

/// Runs one profile request.
pub struct Profiler<'a> {
    pub checker: &'a mut Checker,
    pub builder: &'a Builder,
}

impl Profiler<'_> {
    pub fn run(&mut self, profile_request: &ProfileRequest) -> Judged<Profiled> {
        let (
            ProfileRequest {
                candidate,
                seed,
                counters,
                pins,
                ..
            },
            testbed,
        ) = (profile_request, Rc::clone(&self.checker.testbed));

        let [program] = self
            .builder
            .each([Plan::candidate(&testbed.task, candidate).map(Plan::with_lines)]);
        let program = program?;
        self.checker
            .config
            .pins
            .extend(pins.clone().map(|pins| (program.id.clone(), pins)));

        let _lock = lock::take(testbed.device.facts());
        let mut side = self.checker.pool.side(&program)?;
        let times = testbed
            .problems
            .iter()
            .map(|problem| crate::race::time_alone(self.checker, &mut side, problem, *seed))
            .collect::<Judged<Vec<_>>>()?;
        let seconds = Vec::from_iter(times.iter().map(|time| time.seconds));
        let ceilings = if seconds.len() > 1 {
            testbed.device.ceilings()?
        } else {
            None
        };
        let foremost = most_to_gain(&testbed.task.workloads, &seconds, ceilings);
        let workload = profile_request
            .workload
            .filter(|place| *place < seconds.len())
            .unwrap_or(foremost);
        let inputs = self.checker.inputs(&testbed.problems[workload], *seed)?;
        let mut profile = Profile {
            seconds,
            workload,
            is_aside: workload != foremost,
            method: times[workload].method,
            host_seconds: times[workload].host_seconds,
            kernels: Vec::new(),
            missing: Vec::new(),
        };
        let mut report = None;
        if testbed.task.target == Target::Cuda {
            let functions = self.launches_and_code(&mut side, candidate, &inputs, &mut profile)?;
            side.worker.dismiss();
            if *counters {
                let counted = self.count(
                    (&program, candidate),
                    &inputs,
                    &functions,
                    &mut profile.kernels,
                );
                report = unless_missing(counted, "counters", &mut profile.missing);
            }
        } else if program.host() == Host::Native {
            let listing = unless_missing(
                self.builder.listing(&program),
                "machine code",
                &mut profile.missing,
            );
            profile.kernels.extend(listing.map(|listing| Kernel {
                code: Some(machine_code::of_cpu(&listing)),
                ..Kernel::default()
            }));
        }
        Ok(Profiled { profile, report })
    }

    fn launches_and_code(
        &mut self,
        side: &mut Side,
        candidate: &Candidate,
        inputs: &Inputs,
        profile: &mut Profile,
    ) -> Result<HashMap<String, Function>> {
        let launches = Stop::split(side.ask(&inputs.case.problem, |id| Request::Launches { id }))?;
        let launches = launches.map_err(|rejection| {
            Error::input(format!(
                "it cannot be captured in a graph ({})",
                text::first_line(&rejection.reason)
            ))
        });
        let launches = unless_missing(launches, "launches", &mut profile.missing);
        profile.kernels = launches
            .and_then(|launches| serde_json::from_value(launches).ok())
            .unwrap_or_default();
        let is_launched = |name: &str| {
            profile.kernels.is_empty() || profile.kernels.iter().any(|kernel| kernel.name == name)
        };
        let listing = match side.program.host() {
            Host::Native => self.builder.listing(&side.program),
            Host::Python => self
                .builder
                .listing_of_cubins(&side.worker.own_folder(), is_launched),
        };
        let listing =
            unless_missing(listing, "machine code", &mut profile.missing).unwrap_or_default();
        let functions = machine_code::functions(&listing, &candidate.files);
        for kernel in &mut profile.kernels {
            kernel.code = functions
                .get(&kernel.name)
                .map(|function| function.code.clone());
        }
        Ok(functions)
    }

    /// Adds counters to `kernels`, and returns the report.
    fn count(
        &mut self,
        (program, candidate): (&Program, &Candidate),
        inputs: &Inputs,
        functions: &HashMap<String, Function>,
        kernels: &mut Vec<Kernel>,
    ) -> Result<Blob> {
        let (testbed, ncu) = (
            Rc::clone(&self.checker.testbed),
            self.builder.toolchain.cuda_program("ncu"),
        );
        let watch = counters::watch(
            &ncu.ok_or_else(|| Error::machine("Nsight Compute (ncu) is not installed"))?,
        );
        let worker = Starting::under(&watch, program.host(), &testbed.slots, &self.checker.config)?
            .ready()?;
        self.checker.pool.settle()?;
        testbed.stage(inputs, 0..1, None)?;
        testbed.device.finish()?;
        let Watched { output, child, .. } =
            worker.call_watched(inputs.case.problem.call(program), Fence::After, true)?;
        let report = child.folders.own().join(counters::REPORT);
        if !report
            .symlink_metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= MAX_REPORT_BYTES)
        {
            let complaint = output
                .lines()
                .find_map(|line| line.strip_prefix("==ERROR=="))
                .unwrap_or(&output);
            return Err(Error::machine(format!(
                "Nsight Compute gave no report: {}",
                complaint.trim()
            )));
        }
        let [metrics, source] = [counters::METRICS_PAGE, counters::SOURCE_PAGE]
            .map(|page| self.builder.read("ncu", page, &report));
        let ((metrics, _), (source, _)) = (metrics?, source?);
        let (counted, are_known) = (
            counters::kernels(&metrics, testbed.device.facts().sm_count),
            !kernels.is_empty(),
        );
        for (mut counted, launch) in counted
            .into_iter()
            .zip(counters::launches(&source).chain(std::iter::repeat("")))
        {
            let function = functions.get(&counted.name);
            counted.code = function.map(|function| function.code.clone());
            if let Some(counters) = &mut counted.counters {
                counters.hot_lines = counters::hot_lines(launch, function, &candidate.files);
            }
            match kernels
                .iter_mut()
                .find(|kernel| kernel.name == counted.name && kernel.counters.is_none())
            {
                Some(kernel) => kernel.counters = counted.counters,
                None if are_known => {}
                None => kernels.push(counted),
            }
        }
        Ok(Blob(fs_err::read(report)?.into()))
    }
}

/// A profile is of use without any one of its parts.
fn unless_missing<T>(part: Result<T>, what: &str, missing: &mut Vec<String>) -> Option<T> {
    part.map_err(|error| {
        missing.push(format!(
            "no {what}: {}",
            text::clip(&error.message.replace('\n', " "), 400)
        ))
    })
    .ok()
}

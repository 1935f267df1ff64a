//! Whether a kernel keeps order with the stream that it is called on.

use hone_build::{Host, Judged, Stop};
use hone_core::verdict::{Evidence, Failure};
use hone_core::{Candidate, text};
use hone_device::host::Producer;

use super::Checker;
use crate::inputs::Inputs;
use crate::pool::Side;
use crate::reference::Expected;
use crate::worker::Request;

/// Longer than the host takes to issue a call.
const NATIVE_DELAY_NANOSECONDS: u64 = 5_000_000;
const PYTHON_DELAY_NANOSECONDS: u64 = 20_000_000;
const MAX_LATE_BYTES: usize = 1 << 16;

impl Checker {
    pub fn check_streams(
        &mut self,
        side: &mut Side,
        kernel: &Candidate,
        expected: &Expected,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let Some(fault) = self.stream_fault(side, kernel, expected)? else {
            evidence.passed.push("a late producer".into());
            return Ok(());
        };
        let task = self.testbed.task.clone();
        let usual = self.with_baseline(|checker, baseline| {
            checker.stream_fault(baseline, &task.baseline, expected)
        });
        if usual
            .map_err(|stop| stop.blaming("the baseline"))?
            .is_none()
        {
            return Err(Failure::Wrong.because(fault).into());
        }
        evidence
            .unchecked
            .push("for its order on a stream: the baseline does not keep it either".into());
        Ok(())
    }

    /// Only the first input is written late: fetching weights before the wait is what PDL is for.
    fn stream_fault(
        &mut self,
        side: &mut Side,
        kernel: &Candidate,
        expected: &Expected,
    ) -> Judged<Option<String>> {
        let problem = &expected.inputs.case.problem;
        let is_python = side.program.host() == Host::Python;
        let first = problem
            .workload
            .inputs()
            .find(|(_, arg, tensor)| arg.dtype.is_float() && tensor.span() > 0);
        let idle = Producer {
            cubin: side.worker.give(
                "operations",
                &self.programs.operations.clone().unwrap_or_default(),
            )?,
            offset: 0,
            bytes: 0,
            delay_nanoseconds: 0,
            // Host code that is not given a stream is joined to its caller's when it is exported.
            calls_on_side_stream: is_python
                || (side.program.branches.is_empty() && side.program.takes_stream(kernel)),
            on_default_stream: false,
        };
        // A first call on a stream may allocate, which waits. It also leaves other values in any
        // scratch memory.
        let other = expected.inputs.redraw(&self.testbed, 1)?;
        let delay_nanoseconds = if is_python {
            PYTHON_DELAY_NANOSECONDS
        } else {
            NATIVE_DELAY_NANOSECONDS
        };
        let mut trials = Vec::new();
        if is_python {
            let fault = "it leaves work on the default stream, or on one that it kept from an \
                         earlier call, which the next kernel does not wait for; launch on torch's \
                         current stream";
            trials.push((
                Producer {
                    delay_nanoseconds,
                    on_default_stream: true,
                    ..idle.clone()
                },
                fault.to_owned(),
            ));
        }
        if let Some((index, arg, tensor)) = first {
            let bytes = (tensor.span() * arg.dtype.bytes()).min(MAX_LATE_BYTES);
            let fault = format!(
                "it reads `{}` before the kernel ahead of it on its stream has finished; launch \
                 on the current stream and not the default one, have any other stream wait for \
                 it, and with PDL call cudaGridDependencySynchronize",
                arg.name
            );
            let offset = problem.layout.offset(index);
            trials.push((
                Producer {
                    offset,
                    bytes,
                    delay_nanoseconds,
                    ..idle.clone()
                },
                fault,
            ));
        }
        for (producer, fault) in trials {
            if Stop::split(self.run_behind(side, &other, &idle))?.is_err() {
                self.pool.revive(side)?;
            }
            let look = self
                .run_behind(side, &expected.inputs, &producer)
                .and_then(|()| Ok(self.look(0, expected)?));
            if let Err(rejection) =
                Stop::split(self.weigh(look, expected, &mut Evidence::default()))?
            {
                return Ok(Some(format!(
                    "{fault}: {}",
                    text::first_line(&rejection.reason)
                )));
            }
        }
        Ok(None)
    }

    fn run_behind(&self, side: &mut Side, inputs: &Inputs, producer: &Producer) -> Judged<()> {
        self.testbed.stage(inputs, 0..1, None)?;
        self.testbed.device.finish()?;
        side.ask(&inputs.case.problem, |id| Request::RunBehind {
            id,
            producer: producer.clone(),
        })?;
        side.worker.rest()
    }
}

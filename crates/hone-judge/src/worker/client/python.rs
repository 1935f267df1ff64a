//! What only a Python worker can do.

use std::time::Duration;

use hone_core::verdict::{Failure, FormatCheck, PassCosts, Rejection};
use hone_core::{Context, JudgeResult};

use super::{CALL, ProgramCall, Worker};
use crate::worker::connection::Deadline;
use crate::worker::protocol::{
    Behavior, DescribeRequest, Description, GeneratedCode, PythonRequest, ScriptRef, TracedKernel,
};

impl Worker {
    /// The result's `operators` is left empty.
    pub fn behavior(&mut self, call: ProgramCall) -> JudgeResult<Behavior> {
        self.observe(call, false)
    }

    pub fn behavior_with_operators(&mut self, call: ProgramCall) -> JudgeResult<Behavior> {
        self.observe(call, true)
    }

    fn observe(&mut self, call: ProgramCall, with_operators: bool) -> JudgeResult<Behavior> {
        let request = PythonRequest::Behavior {
            program: self.bind(call)?,
            with_operators,
        };
        let behavior = serde_json::from_value(self.request_first_call(&request)?);
        Ok(behavior.map_err(garbled)?)
    }

    /// Runs both passes on the first slot, in the way that `variation` names.
    pub fn run_varied(&mut self, call: ProgramCall, variation: &str) -> JudgeResult<()> {
        let fixed = call.workload.inputs().filter(|(_, _, tensor)| tensor.fixed);
        let request = PythonRequest::RunVaried {
            program: self.bind(call)?,
            variation,
            fixed: fixed.map(|(index, ..)| index).collect(),
        };
        self.request_first_call(&request)?;
        Ok(())
    }

    pub fn pass_costs(&mut self, call: ProgramCall, needs_peak: bool) -> JudgeResult<PassCosts> {
        let request = PythonRequest::PassCosts {
            program: self.bind(call)?,
            needs_peak,
        };
        let costs = self.request_first_call(&request)?;
        Ok(serde_json::from_value(costs).map_err(garbled)?)
    }

    /// The torch operators that one call runs.
    pub fn operators(&mut self, call: ProgramCall) -> JudgeResult<Vec<String>> {
        let program = self.bind(call)?;
        let operators = self.request(&PythonRequest::Operators { program }, CALL)?;
        Ok(serde_json::from_value(operators).unwrap_or_default())
    }

    /// The kernels of one call on a GPU, with their times. The profiler may leave the worker slower.
    pub fn trace(&mut self, call: ProgramCall) -> JudgeResult<Vec<TracedKernel>> {
        let program = self.bind(call)?;
        let kernels = self.request(&PythonRequest::Trace { program }, CALL)?;
        Ok(serde_json::from_value(kernels).unwrap_or_default())
    }

    pub fn generated_code(&mut self, call: ProgramCall) -> JudgeResult<GeneratedCode> {
        let program = self.bind(call)?;
        let code = self.request(&PythonRequest::GeneratedCode { program }, CALL)?;
        Ok(serde_json::from_value(code).unwrap_or_default())
    }

    /// Makes the next call break its ties as the first slot's outputs now say, and otherwise at
    /// random.
    pub fn break_ties(&mut self, call: ProgramCall, seed: u64) -> JudgeResult<()> {
        let program = self.bind(call)?;
        self.request(&PythonRequest::BreakTies { program, seed }, CALL)?;
        Ok(())
    }

    /// Has the task's script write its own inputs into the first slot.
    pub fn provide_inputs(&mut self, call: ProgramCall, seed: u64) -> JudgeResult<()> {
        let program = self.bind(call)?;
        self.request(&PythonRequest::ProvideInputs { program, seed }, CALL)?;
        Ok(())
    }

    /// A checker's verdict on the outputs in the second slot, given the inputs in the first.
    pub fn assess(&mut self, call: ProgramCall) -> JudgeResult<Option<FormatCheck>> {
        let program = self.bind(call)?;
        let verdict = self.request(&PythonRequest::Assess { program }, CALL)?;
        Ok(serde_json::from_value(verdict).doing("reading a checker's answer")?)
    }

    /// Returns the name of a package that the script needs and that is missing, if there is one.
    pub fn import_script(
        &mut self,
        script: &ScriptRef,
        timeout: Duration,
    ) -> JudgeResult<Option<String>> {
        let request = PythonRequest::ImportScript(script);
        let missing =
            self.connection
                .request(&request, "importing it", Deadline::Build(timeout))?;
        Ok(missing.as_str().map(str::to_owned))
    }

    pub fn describe(
        &mut self,
        case: &DescribeRequest,
        timeout: Duration,
    ) -> JudgeResult<Description> {
        let request = PythonRequest::Describe(case);
        let action = "making its inputs and calling it";
        let description = self
            .connection
            .request(&request, action, Deadline::Build(timeout))?;
        Ok(serde_json::from_value(description).doing("reading a description")?)
    }
}

fn garbled(_: serde_json::Error) -> Rejection {
    Failure::Crashed.because("the kernel garbled its worker's answer")
}

//! Asking the task's own checker, or its format's, what it makes of a call.

use hone_build::{COMPLAINT_BYTES, Host, Program};
use hone_core::task::{Arg, ArgKind, Format, Role, Tensor};
use hone_core::verdict::FormatCheck;
use hone_core::{Context, Dtype, Result};
use hone_device::layout::Layout;
use hone_device::ops::{Randomness, Source};

use super::{Perturbation, ReferenceRunner, exactly};
use crate::inputs::Inputs;
use crate::worker::Request;

const WHOSE: &str = "the checker";

impl ReferenceRunner {
    /// What the task's format makes of the call on `inputs` whose outputs are in the testbed's
    /// first slot.
    pub fn ask_format(&mut self, inputs: &Inputs) -> Result<Option<FormatCheck>> {
        let has_checker = self
            .testbed
            .task
            .script
            .as_ref()
            .is_some_and(|script| script.format != Format::Own);
        match self.programs.provider.clone().filter(|_| has_checker) {
            Some(provider) => self.ask_python(&provider, inputs, 0),
            None => Ok(None),
        }
    }

    /// The complaint of the task's checker, if it has one, about the call whose outputs are in
    /// `slot`.
    pub fn ask_checker(&mut self, inputs: &Inputs, slot: usize) -> Result<Option<String>> {
        let Some(checker) = self.programs.checker.clone() else {
            return Ok(None);
        };
        if checker.host() == Host::Python {
            let said = self.ask_python(&checker, inputs, slot)?;
            return Ok(said.filter(|said| !said.passed).map(|said| said.detail));
        }
        // Its caller takes the complaint in one more argument.
        let (problem, extent) = (&inputs.case.problem, vec![COMPLAINT_BYTES]);
        let (role, strides, valid) = (Role::Workspace, vec![1], extent.clone());
        let room = Tensor {
            role,
            shape: extent,
            strides,
            valid,
            values: None,
            fixed: true,
        };
        let mut workload = problem.workload.clone();
        workload.args.push(Arg {
            name: "hone_complaint".into(),
            dtype: Dtype::U8,
            kind: ArgKind::Tensor(room),
        });
        let layout = Layout::widened(&workload, Dtype::Fp64);
        self.load(inputs, &layout, Perturbation::NONE)?;
        for (index, ..) in problem.workload.outputs() {
            let (to, after) = (
                layout.storage(&self.on_device.memory, 0, index),
                problem.layout.storage(&self.testbed.slots, slot, index),
            );
            self.testbed
                .device
                .write(to, exactly(after, to), Randomness::default())?;
        }
        self.run(&checker, &workload, &layout, WHOSE)?;
        let bytes = self.testbed.device.values(layout.storage(
            &self.on_device.memory,
            0,
            workload.args.len() - 1,
        ))?;
        let complaint = Vec::from_iter(
            bytes
                .into_iter()
                .map(|byte| byte as u8)
                .take_while(|byte| *byte != 0),
        );
        Ok((!complaint.is_empty()).then(|| String::from_utf8_lossy(&complaint).into_owned()))
    }

    /// Python gets the arguments twice: before the call, and after.
    fn ask_python(
        &mut self,
        program: &Program,
        inputs: &Inputs,
        slot: usize,
    ) -> Result<Option<FormatCheck>> {
        let call = inputs.case.problem.call(program);
        self.load(inputs, call.layout, Perturbation::NONE)?;
        for (index, ..) in call.workload.outputs() {
            let after = Source::Bits(call.layout.storage(&self.testbed.slots, slot, index));
            self.testbed.device.write(
                call.layout.storage(&self.on_device.memory, 1, index),
                after,
                Randomness::default(),
            )?;
        }
        self.testbed.device.finish()?;
        serde_json::from_value(
            self.on_device
                .ask(call, WHOSE, |id| Request::Assess { id })?,
        )
        .doing("reading a checker's answer")
    }
}

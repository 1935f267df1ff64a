//! Finds writes to memory that a call must leave alone: its inputs, the gaps of a strided output,
//! and the guard bands.

use hone_core::task::{Role, Tensor};
use hone_core::{Result, text};
use hone_device::ops::Against;

use crate::inputs::Inputs;
use crate::testbed::Testbed;

/// Describes the first stray write of the call on `inputs` in `slot`, if it made one.
pub fn find(testbed: &Testbed, slot: usize, inputs: &Inputs) -> Result<Option<String>> {
    let device = &testbed.device;
    let layout = &inputs.case.problem.layout;
    for (index, arg, tensor) in inputs.workload().tensors() {
        let name = &arg.name;
        let may_change = testbed.has_in_place_rival.get() || inputs.workload().may_overwrite(index);
        if tensor.role == Role::In && !may_change {
            let storage = layout.storage(&testbed.slots, slot, index);
            if let Some(changed) =
                device.mismatches(storage, Against::Bits(inputs.storage(index)))?
            {
                let count = text::count(changed.count, "element");
                return Ok(Some(format!(
                    "the input `{name}` was overwritten in {count}"
                )));
            }
        }
        if wrote_into_gaps(testbed, slot, inputs, index, tensor)? {
            return Ok(Some(format!(
                "memory between the elements of `{name}`, which its strides skip, was written"
            )));
        }
        let bands = layout.guards(&testbed.slots, slot, index);
        for (band, side) in bands.into_iter().zip(["before the start", "past the end"]) {
            let pattern = testbed.guards.of(band, tensor.role, inputs.case.family);
            if device.mismatches(band, pattern.intact)?.is_some() {
                return Ok(Some(format!("memory {side} of `{name}` was written")));
            }
        }
    }
    Ok(None)
}

/// In a real program, the gaps of a strided output hold the elements of other tensors. They were
/// written if more of its storage has changed than of its elements.
fn wrote_into_gaps(
    testbed: &Testbed,
    slot: usize,
    inputs: &Inputs,
    index: usize,
    tensor: &Tensor,
) -> Result<bool> {
    if !tensor.role.is_compared() || tensor.span() <= tensor.elements() {
        return Ok(false);
    }
    let mut storage_before = Against::Poison;
    let mut elements_before = Against::Poison;
    if tensor.role == Role::InOut {
        storage_before = Against::Bits(inputs.storage(index));
        elements_before = Against::Bits(inputs.elements(index));
    }
    let layout = &inputs.case.problem.layout;
    let storage = layout.storage(&testbed.slots, slot, index);
    let elements = layout.elements(&testbed.slots, slot, index);
    let in_storage = testbed.device.mismatches(storage, storage_before)?;
    let in_elements = testbed.device.mismatches(elements, elements_before)?;
    Ok(in_storage.map(|changed| changed.count) != in_elements.map(|changed| changed.count))
}

//! Timing neighbours with no calls between them. The judge server does this itself, because the
//! time is subtracted from a candidate's.

use hone_core::Result;

use super::gpu::GpuOps;
use crate::cuda::{Function, THREAD_STREAM};
use crate::host::timer::GpuTimer;
use crate::host::{BindingId, Block, Sequence};
use crate::neighbour::SYMBOL;
use crate::{Buffer, Neighbour};

pub struct NeighbourTimer {
    pub neighbour: Neighbour,
    function: Function,
    timer: GpuTimer,
}

impl NeighbourTimer {
    pub(super) fn new(gpu: &GpuOps, neighbour: Neighbour) -> Result<Self> {
        Ok(Self {
            neighbour,
            function: gpu.function(SYMBOL)?,
            timer: GpuTimer::new(&gpu.context)?,
        })
    }

    pub(super) fn seconds(
        &mut self,
        gpu: &GpuOps,
        slots: &Buffer,
        block: &Block<BindingId>,
    ) -> Result<f64> {
        let Neighbour {
            geometry,
            slot_bytes,
            numbers,
        } = &self.neighbour;
        let launch = |sequence: &Sequence<BindingId>| {
            for step in sequence.calls() {
                let mut values = vec![slots.address(step.slot * slot_bytes, *slot_bytes)];
                values.extend(numbers);
                let pointers = values.iter_mut().map(|value| (&raw mut *value).cast());
                let mut params = Vec::from_iter(pointers);
                // SAFETY: the kernel takes a slot's address and these numbers, whose spans lie in
                // the slot.
                unsafe {
                    self.function
                        .launch(geometry, false, THREAD_STREAM, &mut params)
                }?;
            }
            Ok(())
        };
        Ok(self.timer.time(&gpu.context, block, launch)?.seconds)
    }
}

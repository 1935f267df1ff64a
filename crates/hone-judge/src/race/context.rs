//! Timing in context: a neighbour runs before each call, and the neighbours' own time is taken out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::Result;
use hone_core::comparison::Method;
use hone_device::NeighbourTimer;
use hone_device::host::{BindingId, Block};

use super::slots::{BlockSize, SlotPlan};
use crate::problem::Problem;
use crate::testbed::Testbed;
use crate::worker::{BlockTime, NeighbourCall};

/// A few neighbours hide the launch of the timed ones.
const WARM_UP_CALLS: usize = 8;
/// How many of the latest times of the neighbours alone are kept, and how many are needed.
const MAX_READINGS: usize = 5;
const MIN_READINGS: usize = 2;
/// The neighbours are timed again once their latest reading is this old.
const MAX_AGE: Duration = Duration::from_millis(30);
/// No launch costs less. It keeps a call's time positive when noise exceeds it.
const MIN_CALL_SECONDS: f64 = 50e-9;

pub struct Context {
    timer: NeighbourTimer,
    operations: Arc<[u8]>,
    /// By the number of calls in a block.
    readings: HashMap<usize, Readings>,
}

struct Readings {
    seconds: VecDeque<f64>,
    taken: Instant,
}

impl Context {
    /// It is `None` if the task's calls are timed back to back.
    pub fn of(
        testbed: &Testbed,
        problem: &Problem,
        operations: Option<&Arc<[u8]>>,
    ) -> Result<Option<Self>> {
        let Some(operations) = operations.filter(|_| testbed.task.is_timed_in_context()) else {
            return Ok(None);
        };
        let layout = &problem.layout;
        let activations = testbed.task.activations(&problem.workload).into_iter();
        let activations = Vec::from_iter(activations.map(|index| layout.bytes_of(index)));
        Ok(Some(Self {
            timer: testbed.device.neighbour(&activations, layout.bytes())?,
            operations: Arc::clone(operations),
            readings: HashMap::new(),
        }))
    }

    pub fn neighbour(&self) -> NeighbourCall<'_> {
        NeighbourCall {
            neighbour: &self.timer.neighbour,
            operations: &self.operations,
        }
    }

    pub fn is_fresh(&self, size: BlockSize) -> bool {
        let readings = self.readings.get(&size.calls);
        readings.is_some_and(|readings| readings.taken.elapsed() < MAX_AGE)
    }

    /// Times a block's neighbours alone. That changes no input, but leaves activations in L2.
    pub fn measure(&mut self, testbed: &Testbed, slots: &SlotPlan, size: BlockSize) -> Result<()> {
        let size = BlockSize {
            warms_up: true,
            ..size
        };
        let mut block: Block<BindingId> = slots.block(0, size, Method::Graph);
        block.warm_up = block.timed.clone();
        block.warm_up.repeats = WARM_UP_CALLS;

        let device = &testbed.device;
        let earlier = self.readings.remove(&size.calls);
        let mut seconds = earlier.map(|it| it.seconds).unwrap_or_default();
        if seconds.len() == MAX_READINGS {
            seconds.pop_front();
        }
        for _ in 0..MIN_READINGS.saturating_sub(seconds.len()).max(1) {
            seconds.push_back(device.time_neighbours(&mut self.timer, &testbed.slots, &block)?);
        }
        let taken = Instant::now();
        self.readings
            .insert(size.calls, Readings { seconds, taken });
        Ok(())
    }

    /// A block's time without that of its neighbours, which must have been measured.
    pub fn net(&self, gross: BlockTime, size: BlockSize) -> BlockTime {
        net(gross, &self.readings[&size.calls].seconds, size.calls)
    }
}

/// Noise only ever adds time, so the shortest reading is the best.
fn net(gross: BlockTime, readings: &VecDeque<f64>, calls: usize) -> BlockTime {
    let neighbours = readings.iter().copied().fold(f64::MAX, f64::min);
    let least = MIN_CALL_SECONDS * calls as f64;
    BlockTime {
        reported: (gross.reported - neighbours).max(least),
        observed: (gross.observed - neighbours).max(least),
        host: gross.host,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GROSS: BlockTime = BlockTime {
        reported: 6.0,
        observed: 7.0,
        host: 1.0,
    };

    #[test]
    fn an_interrupted_reading_is_not_credited_to_the_kernel() {
        let time = net(GROSS, &[4.0, 9.0].into(), 100);
        assert_eq!([time.reported, time.observed], [2.0, 3.0]);
    }

    #[test]
    fn a_block_never_takes_no_time() {
        assert!(net(GROSS, &[8.0].into(), 100).reported > 0.0);
    }
}

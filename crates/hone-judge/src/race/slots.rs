//! How many calls make a block, and which slot each of them runs on.
//!
//! With a cold cache each timed call has a slot of its own. The warm-up's slots come first in the
//! buffer and span twice L2, and the timed calls' slots follow. With a warm cache there are only
//! the few slots that fit in L2, and the calls cycle through them.

use std::ops::Range;

use hone_core::JudgeResult;
use hone_core::comparison::Method;
use hone_device::host::{Block, Sequence, Step};

use crate::testbed::MAX_SLOTS;

/// A call this long needs no warm-up to hide the switch between processes.
const LONG_CALL_SECONDS: f64 = 2e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSize {
    /// The number of timed calls.
    pub calls: usize,
    /// As many untimed calls come first.
    pub warms_up: bool,
}

impl BlockSize {
    pub const SINGLE_CALL: Self = Self {
        calls: 1,
        warms_up: false,
    };

    /// Finds the size of a block that lasts `block_seconds`. `estimate` runs a block, and returns
    /// the seconds of one call.
    ///
    /// A short block's fixed cost makes its calls look slow, so the block grows until the estimate
    /// has settled.
    pub fn lasting(
        block_seconds: f64,
        max_calls: usize,
        mut estimate: impl FnMut(Self) -> JudgeResult<f64>,
    ) -> JudgeResult<Self> {
        let mut size = Self {
            calls: 1,
            warms_up: true,
        };
        loop {
            let call_seconds = estimate(size)?;
            let next = Self {
                calls: ((block_seconds / call_seconds).ceil() as usize).clamp(1, max_calls),
                warms_up: call_seconds < LONG_CALL_SECONDS,
            };
            if next.calls <= size.calls + size.calls / 4 {
                return Ok(next);
            }
            size = next;
        }
    }

    /// The opponent's size, if it is close to this one. Each block has a small fixed cost, which
    /// cancels out of a ratio only if both blocks have the same number of calls.
    pub fn matched_to(self, opponent: Self) -> Self {
        if self.calls.abs_diff(opponent.calls) <= opponent.calls / 4 {
            opponent
        } else {
            self
        }
    }
}

/// Whether a call finds its inputs in L2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheState {
    Cold,
    Warm,
}

/// What decides a [`SlotPlan`].
#[derive(Clone, Copy)]
pub struct SlotBudget {
    pub buffer_bytes: usize,
    pub slot_bytes: usize,
    pub l2_bytes: usize,
    pub cache: CacheState,
    /// A call overwrites some of its own inputs.
    pub in_place: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct SlotPlan {
    warm_up_slots: usize,
    timed_slots: usize,
    /// The calls of one block see the same inputs more than once.
    pub repeats_inputs: bool,
}

impl SlotPlan {
    pub fn new(budget: SlotBudget) -> Self {
        let SlotBudget {
            slot_bytes,
            l2_bytes,
            ..
        } = budget;
        let capacity = budget.buffer_bytes / slot_bytes;
        match budget.cache {
            CacheState::Cold => {
                let twice_l2 = (2 * l2_bytes).div_ceil(slot_bytes);
                let warm_up_slots = twice_l2.clamp(1, MAX_SLOTS).min(capacity / 2);
                Self {
                    warm_up_slots,
                    timed_slots: (capacity - warm_up_slots).min(MAX_SLOTS),
                    repeats_inputs: false,
                }
            }
            CacheState::Warm => Self {
                warm_up_slots: 0,
                timed_slots: (l2_bytes / 4 / slot_bytes).clamp(1, capacity.min(MAX_SLOTS)),
                // A slot that is updated in place holds a known answer after one call only.
                repeats_inputs: !budget.in_place,
            },
        }
    }

    pub fn max_calls(&self) -> usize {
        if self.repeats_inputs {
            MAX_SLOTS
        } else {
            self.timed_slots
        }
    }

    /// The slots that only warm-ups use.
    pub fn reserved_for_warm_up(&self) -> Range<usize> {
        0..self.warm_up_slots
    }

    /// The slots that a block's warm-up runs on.
    pub fn warm_up(&self, size: BlockSize) -> Range<usize> {
        if !size.warms_up {
            0..0
        } else if self.repeats_inputs {
            self.timed(size)
        } else {
            0..self.warm_up_slots.min(size.calls)
        }
    }

    /// The slots that a block's timed calls run on.
    pub fn timed(&self, size: BlockSize) -> Range<usize> {
        self.warm_up_slots..self.warm_up_slots + self.timed_slots.min(size.calls)
    }

    /// A block that calls one program back to back.
    pub fn block<P: Copy>(&self, program: P, size: BlockSize, method: Method) -> Block<P> {
        let cycling_through = |slots: Range<usize>| {
            if slots.is_empty() {
                return Sequence::EMPTY;
            }
            let slot = slots.start;
            Sequence {
                steps: vec![Step { program, slot }],
                repeats: size.calls,
                rotation: slots.len(),
            }
        };
        Block {
            warm_up: cycling_through(self.warm_up(size)),
            timed: cycling_through(self.timed(size)),
            method,
            checked: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Room for 20 slots, of which 8 fill L2.
    const COLD: SlotBudget = SlotBudget {
        buffer_bytes: 200,
        slot_bytes: 10,
        l2_bytes: 80,
        cache: CacheState::Cold,
        in_place: false,
    };
    const WARM: SlotBudget = SlotBudget {
        cache: CacheState::Warm,
        ..COLD
    };

    fn of(calls: usize) -> BlockSize {
        let warms_up = true;
        BlockSize { calls, warms_up }
    }

    /// The slot of each warm-up call, and of each timed call.
    fn slots(budget: SlotBudget, size: BlockSize) -> [Vec<usize>; 2] {
        let block = SlotPlan::new(budget).block((), size, Method::Eager);
        [block.warm_up, block.timed].map(|calls| calls.calls().map(|step| step.slot).collect())
    }

    #[test]
    fn with_a_cold_cache_each_timed_call_has_a_slot_that_no_warm_up_touches() {
        assert_eq!(slots(COLD, of(3)), [[0, 1, 2], [10, 11, 12]]);
        assert_eq!(slots(COLD, BlockSize::SINGLE_CALL), [vec![], vec![10]]);
        assert_eq!(SlotPlan::new(COLD).max_calls(), 10);
    }

    #[test]
    fn with_a_warm_cache_calls_cycle_through_a_quarter_of_l2() {
        assert_eq!(slots(WARM, of(5)), [[0, 1, 0, 1, 0], [0, 1, 0, 1, 0]]);
    }

    #[test]
    fn a_slot_that_is_updated_in_place_is_called_once() {
        let in_place = true;
        let budget = SlotBudget { in_place, ..WARM };
        assert_eq!(SlotPlan::new(budget).max_calls(), 2);
        assert_eq!(slots(budget, of(2)), [vec![], vec![0, 1]]);
    }

    #[test]
    fn a_block_grows_until_its_fixed_cost_no_longer_matters() {
        let mut tried = Vec::new();
        let size = BlockSize::lasting(1e-3, 1000, |size| {
            tried.push(size.calls);
            Ok(3e-6 + 30e-6 / size.calls as f64)
        });
        assert_eq!(size.unwrap(), of(324));
        assert_eq!(tried, [1, 31, 253, 321]);
    }

    #[test]
    fn a_long_call_is_a_block_by_itself_with_no_warm_up() {
        let size = BlockSize::lasting(1e-3, 1000, |_| Ok(5e-3));
        assert_eq!(size.unwrap(), BlockSize::SINGLE_CALL);
    }

    #[test]
    fn blocks_of_nearly_equal_size_are_made_equal() {
        assert_eq!(of(125).matched_to(of(100)), of(100));
        assert_eq!(of(126).matched_to(of(100)), of(126));
    }
}

//! The lock that a judge server holds for as long as it has memory on the device.

use std::path::Path;

use super::fair::{FairLock, Hold};

pub struct MemoryLock(FairLock);

impl MemoryLock {
    pub fn at(stem: &Path) -> Self {
        Self(FairLock::at(&stem.with_added_extension("memory")))
    }

    /// Waits for any server that is working alone.
    pub fn share(&self) {
        self.0.take(Hold::Shared);
    }

    /// Waits until every other server has finished its job, and freed its memory.
    pub fn take_alone(&self) {
        self.0.take(Hold::Exclusive);
    }

    pub fn release(&self) {
        self.0.take(Hold::Nothing);
    }

    /// Whether another server is waiting to work alone.
    pub fn is_wanted(&self) -> bool {
        self.0.is_wanted()
    }

    /// Whether no other server holds memory. If one does, this gives up the lock.
    pub fn try_take_alone(&self) -> bool {
        self.0.try_take(Hold::Exclusive)
    }

    /// Ends a time alone. If another server wants one, this gives up the lock and returns false.
    pub fn try_share(&self) -> bool {
        self.0.try_take(Hold::Shared)
    }
}

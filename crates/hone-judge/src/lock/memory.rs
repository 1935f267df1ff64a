//! The lock that a judge server holds for as long as it has memory on the device.

use std::fs::File;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, fcntl_getlk};

use super::fair::{self, FairLock, Hold};

pub struct MemoryLock {
    lock: FairLock,
    /// Each holder also has a POSIX lock on this file. Unlike `flock`'s, those can be looked for
    /// without giving up one's own.
    presence: Option<File>,
}

impl MemoryLock {
    pub fn at(stem: &Path) -> Self {
        let stem = stem.with_added_extension("memory");
        Self {
            lock: FairLock::at(&stem),
            presence: fair::open(&stem.with_added_extension("holders")),
        }
    }

    /// Waits for any server that is working alone.
    pub fn share(&self) {
        self.lock.take(Hold::Shared);
        self.set_presence(FlockOperation::LockShared);
    }

    /// Waits until every other server has finished its job, and freed its memory.
    pub fn take_alone(&self) {
        self.lock.take(Hold::Exclusive);
        self.set_presence(FlockOperation::LockShared);
    }

    /// Ends a time alone. If another server wants one, this returns false, and we must release.
    pub fn try_share(&self) -> bool {
        !self.lock.is_wanted() && self.lock.try_take(Hold::Shared)
    }

    pub fn release(&self) {
        self.set_presence(FlockOperation::Unlock);
        self.lock.take(Hold::Nothing);
    }

    /// Whether another server is waiting to work alone.
    pub fn is_wanted(&self) -> bool {
        self.lock.is_wanted()
    }

    pub fn has_other_holders(&self) -> bool {
        let conflict = |file| fcntl_getlk(file, &FlockType::WriteLock.into()).ok()?;
        self.presence.as_ref().and_then(conflict).is_some()
    }

    fn set_presence(&self, operation: FlockOperation) {
        if let Some(file) = &self.presence {
            let _ = fcntl_lock(file, operation);
        }
    }
}

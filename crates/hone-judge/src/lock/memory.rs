//! Reserving the device's memory. A server waits until there is room for all that it expects to
//! need, so that many of them take turns, and do not all run out together.

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::process::{FlockType, fcntl_getlk};

use super::fair;
use super::permits::{Permit, Permits};

/// The memory is reserved in so many equal shares.
const SHARES: usize = 32;
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Clones are the same lock. The default never waits, and nor does one whose files cannot be had.
#[derive(Clone, Default)]
pub struct MemoryLock(Option<Rc<State>>);

struct State {
    share_bytes: u64,
    shares: Permits,
    held: RefCell<Vec<Permit>>,
    /// The server that is next holds this while it waits, so that smaller ones cannot pass it.
    queue: File,
    /// Each holder has a POSIX lock on this file. Unlike `flock`'s, those can be looked for without
    /// giving up one's own.
    presence: File,
}

impl MemoryLock {
    pub fn at(stem: &Path, device_bytes: u64) -> Self {
        let stem = stem.with_added_extension("memory");
        let state = || {
            Some(State {
                share_bytes: device_bytes.div_ceil(SHARES as u64).max(1),
                shares: Permits::at(&stem.with_added_extension("share"), SHARES)?,
                held: RefCell::default(),
                queue: fair::open(&stem.with_added_extension("queue"))?,
                presence: fair::open(&stem.with_added_extension("holders"))?,
            })
        };
        Self(state().map(Rc::new))
    }

    /// Changes the reservation to `bytes`, or to all of the memory if that is less. If it has to
    /// wait, it holds nothing meanwhile, so that no two servers wait for each other.
    pub fn reserve(&self, bytes: u64) {
        let Some(state) = &self.0 else {
            return;
        };
        if self.try_reserve(bytes) {
            return;
        }
        self.release();
        let _ = state.queue.lock();
        while !state.try_hold(state.shares_for(bytes)) {
            std::thread::sleep(POLL_INTERVAL);
        }
        let _ = state.queue.unlock();
    }

    /// Like [`Self::reserve`], if that takes no waiting and passes nobody. Otherwise it returns
    /// false, and changes nothing.
    pub fn try_reserve(&self, bytes: u64) -> bool {
        let Some(state) = &self.0 else {
            return true;
        };
        let count = state.shares_for(bytes);
        let grows = count > state.held.borrow().len();
        !(grows && self.is_wanted()) && state.try_hold(count)
    }

    /// Memory beyond the reservation, for as long as the result is kept.
    pub fn try_borrow(&self, bytes: u64) -> Option<Vec<Permit>> {
        match &self.0 {
            None => Some(Vec::new()),
            Some(_) if self.is_wanted() => None,
            Some(state) => state.shares.try_take(state.shares_for(bytes)),
        }
    }

    pub fn release(&self) {
        if let Some(state) = &self.0 {
            let _ = fcntl_lock(&state.presence, FlockOperation::Unlock);
            state.held.borrow_mut().clear();
        }
    }

    /// Whether another server is waiting for memory.
    pub fn is_wanted(&self) -> bool {
        self.0
            .as_ref()
            .is_some_and(|state| fair::has_waiter(&state.queue))
    }

    pub fn has_other_holders(&self) -> bool {
        let conflict = |state: &State| {
            fcntl_getlk(&state.presence, &FlockType::WriteLock.into()).unwrap_or_default()
        };
        self.0.as_deref().and_then(conflict).is_some()
    }
}

impl State {
    fn shares_for(&self, bytes: u64) -> usize {
        bytes.div_ceil(self.share_bytes).clamp(1, SHARES as u64) as usize
    }

    fn try_hold(&self, count: usize) -> bool {
        let mut held = self.held.borrow_mut();
        held.truncate(count);
        let Some(more) = self.shares.try_take(count - held.len()) else {
            return false;
        };
        held.extend(more);
        let _ = fcntl_lock(&self.presence, FlockOperation::LockShared);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVICE_BYTES: u64 = 32_000;

    #[test]
    fn reservations_and_loans_never_exceed_the_device() {
        let folder = tempfile::tempdir().unwrap();
        let lock = || MemoryLock::at(&folder.path().join("gpu"), DEVICE_BYTES);
        let [first, second] = [lock(), lock()];
        assert!(first.try_reserve(20_000) && second.try_reserve(10_000));
        assert!(!second.try_reserve(13_000));
        let loan = first.try_borrow(2_000).unwrap();
        assert!(second.try_borrow(1).is_none(), "the second lost its hold");

        drop(loan);
        assert!(first.try_reserve(19_000) && second.try_reserve(13_000));
        first.release();
        assert!(second.try_reserve(u64::MAX));
    }

    #[test]
    fn one_who_waits_is_not_passed() {
        let folder = tempfile::tempdir().unwrap();
        let lock = || MemoryLock::at(&folder.path().join("gpu"), DEVICE_BYTES);
        let [holder, late] = [lock(), lock()];
        holder.reserve(10_000);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let waiter = lock();
                waiter.reserve(10_000);
                waiter.reserve(DEVICE_BYTES);
            });
            while !holder.is_wanted() {
                std::thread::yield_now();
            }
            let has_passed = late.try_reserve(1) || holder.try_borrow(1).is_some();
            let can_shrink = holder.try_reserve(5_000);
            late.release();
            holder.release();
            assert!(!has_passed && can_shrink);
        });
    }

    #[test]
    fn without_its_files_it_never_waits() {
        let [first, second] = [(); 2].map(|()| MemoryLock::at(Path::new("/nowhere/gpu"), 1));
        first.reserve(1);
        assert!(second.try_reserve(1));
    }
}

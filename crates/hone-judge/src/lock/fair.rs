//! A lock between processes, shared or exclusive, in which neither kind of holder starves.
//!
//! `flock` alone lets new sharers pass a process that waits for an exclusive hold. So everyone first
//! passes through a second lock, the queue, and stays in it while they wait.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hold {
    #[default]
    Nothing,
    Shared,
    Exclusive,
}

/// Where its files cannot be had, it never waits. The control in each race still shows a
/// disturbance.
#[derive(Default)]
pub struct FairLock(Option<LockFiles>);

struct LockFiles {
    lock: File,
    queue: File,
}

impl FairLock {
    pub fn at(stem: &Path) -> Self {
        let lock = open(&stem.with_added_extension("lock"));
        let queue = open(&stem.with_added_extension("queue"));
        Self(
            lock.zip(queue)
                .map(|(lock, queue)| LockFiles { lock, queue }),
        )
    }

    /// Gives up whatever it holds, and waits for `hold`.
    pub fn take(&self, hold: Hold) {
        let Some(LockFiles { lock, queue }) = &self.0 else {
            return;
        };
        let _ = lock.unlock();
        let _ = match hold {
            Hold::Nothing => return,
            Hold::Shared => queue.lock_shared().and_then(|()| lock.lock_shared()),
            Hold::Exclusive => queue.lock().and_then(|()| lock.lock()),
        };
        let _ = queue.unlock();
    }

    /// Changes to `hold` if that takes no waiting, and passes nobody in the queue. Otherwise it
    /// returns false, and holds nothing.
    pub fn try_take(&self, hold: Hold) -> bool {
        let Some(LockFiles { lock, queue }) = &self.0 else {
            return true;
        };
        let taken = match hold {
            Hold::Nothing => return lock.unlock().is_ok(),
            Hold::Shared => queue
                .try_lock_shared()
                .and_then(|()| lock.try_lock_shared()),
            Hold::Exclusive => queue.try_lock().and_then(|()| lock.try_lock()),
        };
        let _ = queue.unlock();
        if taken.is_err() {
            let _ = lock.unlock();
        }
        taken.is_ok()
    }

    /// Whether another process is waiting for an exclusive hold.
    pub fn is_wanted(&self) -> bool {
        self.0.as_ref().is_some_and(|it| has_waiter(&it.queue))
    }
}

/// Whether another process holds `queue` exclusively.
pub fn has_waiter(queue: &File) -> bool {
    let passed = queue.try_lock_shared();
    let _ = queue.unlock();
    matches!(passed, Err(std::fs::TryLockError::WouldBlock))
}

pub fn open(path: &Path) -> Option<File> {
    if let Ok(created) = File::create_new(path) {
        // Other users must be able to open it, whatever our umask is.
        let _ = created.set_permissions(PermissionsExt::from_mode(0o644));
    }
    File::open(path).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sharers_exclude_only_an_exclusive_holder() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| FairLock::at(&folder.path().join("gpu")));
        assert!(first.try_take(Hold::Shared));
        assert!(second.try_take(Hold::Shared));
        assert!(!second.try_take(Hold::Exclusive));
        assert!(first.try_take(Hold::Exclusive), "the second kept a hold");
        assert!(!second.try_take(Hold::Shared));
    }

    #[test]
    fn no_new_sharer_passes_one_who_waits_for_an_exclusive_hold() {
        let folder = tempfile::tempdir().unwrap();
        let [sharer, waiter, late] = [(); 3].map(|()| FairLock::at(&folder.path().join("gpu")));
        sharer.take(Hold::Shared);
        assert!(!sharer.is_wanted());
        std::thread::scope(|scope| {
            scope.spawn(|| waiter.take(Hold::Exclusive));
            while !sharer.is_wanted() {
                std::thread::yield_now();
            }
            let has_passed = late.try_take(Hold::Shared);
            late.take(Hold::Nothing);
            sharer.take(Hold::Nothing);
            assert!(!has_passed);
        });
    }

    #[test]
    fn without_its_files_it_never_waits() {
        let [first, second] = [(); 2].map(|()| FairLock::at(Path::new("/nowhere/gpu")));
        first.take(Hold::Exclusive);
        assert!(second.try_take(Hold::Exclusive));
    }
}

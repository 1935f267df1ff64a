//! How the judge servers of every `hone` on a machine share one device. It has three locks:
//!
//! - The [`TimingLock`] is shared by servers that check kernels, and exclusive for one that
//!   measures. Builds do not hold it.
//! - The [`MemoryLock`] divides the device's memory among servers. One that repeats a job alone,
//!   because its neighbours may have made it fail, takes all of it.
//! - The [`profiler`] lock is held while Nsight Compute runs.
//!
//! It also has [`build_permits`], which bound how many workers build at once.

mod fair;
mod memory;
mod permits;
mod timing;

use std::path::PathBuf;

use hone_core::DeviceFacts;

use self::fair::{FairLock, Hold};
pub use self::memory::MemoryLock;
pub use self::permits::{Permit, Permits};
pub use self::timing::{Held, Running, Stopwatch, TimingLock};

/// The start of the path of each of a device's lock files.
pub fn stem(device: &DeviceFacts) -> PathBuf {
    // The default is not TMPDIR, which differs between users and between Slurm jobs.
    let folder = std::env::var_os("HONE_LOCKS").map_or(PathBuf::from("/tmp"), PathBuf::from);
    folder.join(format!("hone-{}", device.id))
}

/// One for each build worker that the machine has room for, however many servers share the device.
pub fn build_permits(device: &DeviceFacts, count: usize) -> Option<Permits> {
    Permits::at(&stem(device).with_added_extension("build"), count)
}

/// Waits until no other server has a profiler attached to the device. It lasts until the result is
/// dropped.
pub fn profiler(device: &DeviceFacts) -> FairLock {
    let lock = FairLock::at(&stem(device).with_added_extension("profiler"));
    lock.take(Hold::Exclusive);
    lock
}

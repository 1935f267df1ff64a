//! One lock for each device, shared by every `hone` on the machine, so that none takes times under
//! another's load.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hone_core::DeviceFacts;

/// Waits for the device, and holds it until the result is dropped.
///
/// Where no lock can be had, work goes on without one. The control in each race still shows a
/// disturbance.
pub fn take(device: &DeviceFacts) -> Option<File> {
    // The default is not TMPDIR, which differs between users and between Slurm jobs.
    let folder = std::env::var_os("HONE_LOCKS").map_or(PathBuf::from("/tmp"), PathBuf::from);
    let path = folder.join(format!("hone-{}.lock", device.id));
    if let Ok(created) = File::create_new(&path) {
        // Other users must be able to open it, whatever our umask is.
        let _ = created.set_permissions(PermissionsExt::from_mode(0o644));
    }
    let file = File::open(path).ok()?;
    file.lock().ok()?;
    Some(file)
}

//! One lock for each device, shared by every `hone` on the machine, so that none times under
//! another's load.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use hone_core::DeviceFacts;

/// Waits for the device, and holds it until the result is dropped. Where no lock can be had, work
/// goes on without: the control in each comparison still shows a disturbance.
pub fn take(device: &DeviceFacts) -> Option<File> {
    // Not TMPDIR, which differs between users and jobs.
    let folder = std::env::var_os("HONE_LOCKS").map_or(PathBuf::from("/tmp"), PathBuf::from);
    let path = folder.join(format!("hone-{}.lock", device.id));
    if let Ok(new) = File::create_new(&path) {
        let _ = new.set_permissions(PermissionsExt::from_mode(0o644));
    }
    let file = File::open(path).ok()?;
    file.lock().ok().map(|()| file)
}

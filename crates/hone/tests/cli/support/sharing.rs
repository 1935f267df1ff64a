//! How the tests that are running share the device.

use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

pub const SHORT_RACES: &str = "HONE_SHORT_RACES";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sharing {
    /// Each test has a device lock of its own, so none waits for another, and its races are short.
    /// These tests check correctness, or differences in time that no noise can reverse.
    SideBySide,
    /// Tests start together, and take turns on the device through the machine's lock.
    TakingTurns,
    /// One test runs at a time.
    Alone,
}

static CURRENT: Mutex<Sharing> = Mutex::new(Sharing::SideBySide);

impl Sharing {
    /// In the order that they run.
    pub const ALL: [Self; 3] = [Self::SideBySide, Self::TakingTurns, Self::Alone];

    pub fn make_current(self) {
        *CURRENT.lock().unwrap() = self;
    }

    /// Tells a `hone` command how to share. `own_folder` belongs to its test alone.
    pub(super) fn configure(command: &mut Command, own_folder: &Path) {
        if *CURRENT.lock().unwrap() == Self::SideBySide {
            command.env("HONE_LOCKS", own_folder);
            command.env("HONE_BUSY_GPU", "measure");
            command.env(SHORT_RACES, "1");
        }
    }
}

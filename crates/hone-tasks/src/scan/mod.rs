//! Finding where a script's time goes, and which of its modules and functions should be tasks.

mod profile;
mod regions;

pub use self::profile::{Profile, Site, SiteId, profile};
pub use self::regions::{MIN_SHARE, Part, Partition};

//! Which confinement this machine supports, and whether the user has turned it off.

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};

/// The user sets this to `off` where compilers or the driver need files that no policy allows.
const SWITCH: &str = "HONE_CONFINE";

pub fn is_switched_off() -> bool {
    std::env::var(SWITCH).is_ok_and(|value| value.eq_ignore_ascii_case("off"))
}

pub fn has_landlock() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V1))
        .is_ok()
}

pub fn has_seccomp() -> bool {
    std::fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("\nSeccomp:"))
}

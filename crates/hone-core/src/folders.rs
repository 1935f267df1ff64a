//! Where hone keeps what belongs to no run.

use std::path::PathBuf;

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .and_then(|value| std::path::absolute(value).ok())
}

/// For what can be made again.
pub fn cache() -> Option<PathBuf> {
    let users =
        || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    variable("HONE_CACHE").or_else(|| Some(users()?.join("hone")))
}

/// For synced repositories, and notes.
pub fn knowledge() -> PathBuf {
    let users = || {
        variable("XDG_DATA_HOME").unwrap_or_else(|| {
            std::env::home_dir()
                .unwrap_or_default()
                .join(".local/share")
        })
    };
    variable("HONE_KNOWLEDGE").unwrap_or_else(|| users().join("hone/knowledge"))
}

/// For the user's own `hone.toml`.
pub fn config() -> Option<PathBuf> {
    Some(
        variable("XDG_CONFIG_HOME")
            .or_else(|| Some(std::env::home_dir()?.join(".config")))?
            .join("hone"),
    )
}

/// For what the user has approved.
pub fn state() -> Option<PathBuf> {
    Some(
        variable("XDG_STATE_HOME")
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))?
            .join("hone"),
    )
}

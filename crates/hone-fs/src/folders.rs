//! The per-user folders in which `hone` keeps what belongs to no run.

use std::path::PathBuf;

/// The folder for what can be made again, such as compiled kernels.
pub fn cache() -> Option<PathBuf> {
    path_in_variable("HONE_CACHE").or_else(|| xdg_folder("XDG_CACHE_HOME", ".cache"))
}

/// The folder for synced repositories and notes.
pub fn knowledge() -> PathBuf {
    path_in_variable("HONE_KNOWLEDGE").unwrap_or_else(|| {
        let data = xdg_folder("XDG_DATA_HOME", ".local/share");
        data.unwrap_or_else(|| ".local/share/hone".into())
            .join("knowledge")
    })
}

/// The folder for the user's own `hone.toml`.
pub fn config() -> Option<PathBuf> {
    xdg_folder("XDG_CONFIG_HOME", ".config")
}

/// The folder that records what the user has approved.
pub fn state() -> Option<PathBuf> {
    xdg_folder("XDG_STATE_HOME", ".local/state")
}

/// Returns `hone`'s subfolder of the XDG base directory that `variable` names.
fn xdg_folder(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let base = match path_in_variable(variable) {
        Some(base) => base,
        None => std::env::home_dir()?.join(default_in_home),
    };
    Some(base.join("hone"))
}

fn path_in_variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    std::path::absolute(value).ok()
}

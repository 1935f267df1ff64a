//! Which of our environment variables a child gets.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use hone_core::secrets::may_be_secret;

/// A confined child gets only these variables, so no key can reach it.
const PASSED_ON: [&str; 9] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NVCC_CCBIN",
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
];

pub fn passed_on() -> impl Iterator<Item = (&'static str, OsString)> {
    PASSED_ON
        .into_iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)))
}

/// The variables, such as `TRITON_PTXAS_PATH`, that name a tool or a library for Triton to use in
/// place of its own. Each comes with an absolute path.
pub fn triton_paths() -> impl Iterator<Item = (OsString, PathBuf)> {
    std::env::vars_os()
        .filter(|(name, _)| is_triton_path(name) && !may_be_secret(name))
        .filter_map(|(name, path)| {
            let path = which::which(&path).or_else(|_| std::path::absolute(path));
            Some((name, path.ok()?))
        })
}

fn is_triton_path(name: &OsStr) -> bool {
    name.to_str()
        .is_some_and(|name| name.starts_with("TRITON_") && name.ends_with("_PATH"))
}

/// For a child that is not confined: it gets every variable that cannot hold a secret.
pub fn without_secrets(command: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        if may_be_secret(&name) {
            command.env_remove(name);
        }
    }
    command
}

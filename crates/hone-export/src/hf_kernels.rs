//! A copy of a package in the layout that Hugging Face's `kernels` library loads.

use hone_core::{Digest, Files, Target};
use serde_json::json;

/// The folder of an export that is such a repository.
pub const FOLDER: &str = "hf-kernels";

/// `files` hold the package `module`. The build is not tied to a version of torch, since anything
/// native is compiled on first use.
pub fn add(files: &mut Files, module: &str, target: Target) {
    let prefix = format!("{module}/");
    let mut package = files.clone();
    package.retain(|path, _| path.starts_with(&prefix));
    let build = format!("{FOLDER}/build/torch-{target}");
    // The library loads each id only once.
    let id = format!("_{module}_{target}_{}", &Digest::of(&package).as_str()[..8]);
    let metadata = json!({
        "name": module.to_lowercase().replace('_', "-").trim_matches('-'),
        "id": id,
        "version": 1,
        "license": "other",
        "python-depends": [],
        "backend": { "type": target },
    });
    files.insert(format!("{build}/metadata.json"), format!("{metadata:#}\n"));
    // The package keeps a folder of its own name, after which its ops are named.
    files.insert(
        format!("{build}/__init__.py"),
        format!("from .{module} import *  # noqa: F403\n"),
    );
    for (path, source) in package {
        files.insert(format!("{build}/{path}"), source);
    }
}

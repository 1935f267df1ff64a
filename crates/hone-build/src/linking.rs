//! Linking NVIDIA's libraries, such as cuBLAS, wherever they are installed.
//!
//! pip's copies lie apart from nvcc and have no `libcublas.so`, so a plain `-lcublas` finds none of
//! them.

use std::path::PathBuf;

use crate::toolchain::{Toolchain, library_in};

/// nvcc's flags with NVIDIA's libraries resolved.
#[derive(Default)]
pub struct Linked {
    pub flags: Vec<String>,
    /// The folders that these flags make nvcc read.
    pub folders: Vec<PathBuf>,
}

struct InstalledLibrary {
    folder: PathBuf,
    file_name: String,
}

/// Replaces each `-l` of an NVIDIA library with flags that find it at link time and at load time.
pub fn resolve_cuda_libraries(toolchain: &Toolchain, flags: Vec<String>) -> Linked {
    let mut linked = Linked::default();
    for flag in flags {
        let copies = match flag.strip_prefix("-l") {
            Some(name) if is_nvidia_library(name) => installed_copies(toolchain, name),
            _ => Vec::new(),
        };
        let Some(InstalledLibrary { folder, file_name }) = copies.first() else {
            linked.flags.push(flag);
            continue;
        };
        linked.flags.extend([
            format!("-Xlinker=-rpath={}", folder.display()),
            format!("-L{}", folder.display()),
            format!("-l:{file_name}"),
        ]);
        linked.folders.push(folder.clone());
        // A toolkit may have a library without its headers, so every copy's are offered. They are
        // searched last, so that nvcc's own headers are never mixed with another version's.
        for copy in &copies {
            let include = copy.folder.with_file_name("include");
            let flag = format!("-Xcompiler=-idirafter,{}", include.display());
            linked.flags.push(flag);
            linked.folders.push(include);
        }
    }
    linked
}

/// The driver and the runtime are left out, since nvcc finds those itself.
fn is_nvidia_library(name: &str) -> bool {
    ["cu", "nv", "nccl"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
        && !name.starts_with("cuda")
}

fn installed_copies(toolchain: &Toolchain, name: &str) -> Vec<InstalledLibrary> {
    let pattern = format!(r"^lib{}\.so(\.\d+)?$", regex_lite::escape(name));
    let copy_in = |folder: PathBuf| {
        let path = library_in(&folder, &pattern)?;
        let file_name = path.file_name()?.to_str()?.to_owned();
        Some(InstalledLibrary { folder, file_name })
    };
    toolchain
        .cuda_library_folders()
        .filter_map(copy_in)
        .collect()
}

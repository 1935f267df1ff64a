//! Linking NVIDIA's libraries, such as cuBLAS, wherever they are installed.
//!
//! pip's copies lie apart from nvcc and have no `libcublas.so`, so a plain `-lcublas` finds none of them.

use std::path::PathBuf;

use crate::toolchain::{Toolchain, library_in};

impl Toolchain {
    /// Each lies beside the `include` that has its libraries' headers.
    pub(crate) fn cuda_library_folders(&self) -> impl Iterator<Item = PathBuf> {
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let packages = packages.filter_map(|folder| std::fs::read_dir(folder.join("nvidia")).ok());
        let roots = self.cuda_roots().chain(packages.flatten().flatten().map(|package| package.path()));
        roots.flat_map(|root| [root.join("lib64"), root.join("lib")]).filter(|folder| folder.is_dir())
    }

    /// nvcc's `flags`, with what finds each of NVIDIA's libraries among them, as it is built and as it is loaded.
    /// Also the folders that nvcc then reads.
    pub(super) fn linking(&self, flags: Vec<String>) -> (Vec<String>, Vec<PathBuf>) {
        let mut linked = Vec::new();
        let mut folders = Vec::new();
        for flag in flags {
            let Some((folder, file)) = flag.strip_prefix("-l").and_then(|name| self.cuda_library(name)) else {
                linked.push(flag);
                continue;
            };
            let include = folder.with_file_name("include");
            linked.extend([
                // Searched last, so that nvcc's own headers are never mixed with another version's.
                format!("-Xcompiler=-idirafter,{}", include.display()),
                format!("-Xlinker=-rpath={}", folder.display()),
                format!("-L{}", folder.display()),
                format!("-l:{file}"),
            ]);
            folders.extend([folder, include]);
        }
        (linked, folders)
    }

    /// Its folder, and its file's name.
    fn cuda_library(&self, name: &str) -> Option<(PathBuf, String)> {
        // The driver and the runtime are linked as they always are.
        let is_nvidias = ["cu", "nv", "nccl"].iter().any(|start| name.starts_with(start)) && !name.starts_with("cuda");
        if !is_nvidias {
            return None;
        }
        let pattern = format!(r"^lib{}\.so(\.\d+)?$", regex_lite::escape(name));
        self.cuda_library_folders().find_map(|folder| {
            let file = library_in(&folder, &pattern)?.file_name()?.to_str()?.to_owned();
            Some((folder, file))
        })
    }
}

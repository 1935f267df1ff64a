//! Linking NVIDIA's libraries, such as cuBLAS, wherever they are installed.
//!
//! pip's copies lie apart from nvcc and have no `libcublas.so`, so a plain `-lcublas` finds none of
//! them.

use std::path::PathBuf;

use crate::toolchain::{Toolchain, library_in};

impl Toolchain {
    /// Each lies beside the `include` that has its libraries' headers.
    pub fn cuda_library_folders(&self) -> impl Iterator<Item = PathBuf> {
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let packages = packages.filter_map(|folder| std::fs::read_dir(folder.join("nvidia")).ok());
        let roots = self
            .cuda_roots()
            .chain(packages.flatten().flatten().map(|package| package.path()));
        roots
            .flat_map(|root| [root.join("lib64"), root.join("lib")])
            .filter(|folder| folder.is_dir())
    }

    /// nvcc's `flags`, with what finds each of NVIDIA's libraries among them, as it is built and as
    /// it is loaded. Also the folders that nvcc then reads.
    pub(super) fn linking(&self, flags: Vec<String>) -> (Vec<String>, Vec<PathBuf>) {
        let mut linked = Vec::new();
        let mut folders = Vec::new();
        for flag in flags {
            let copies = flag
                .strip_prefix("-l")
                .map(|name| self.copies_of(name))
                .unwrap_or_default();
            let Some((folder, file)) = copies.first() else {
                linked.push(flag);
                continue;
            };
            linked.push(format!("-Xlinker=-rpath={}", folder.display()));
            linked.push(format!("-L{}", folder.display()));
            linked.push(format!("-l:{file}"));
            folders.push(folder.clone());
            // A toolkit may have a library without its headers. These are searched last, so that
            // nvcc's own headers are never mixed with another version's.
            for include in copies
                .iter()
                .map(|(folder, _)| folder.with_file_name("include"))
            {
                linked.push(format!("-Xcompiler=-idirafter,{}", include.display()));
                folders.push(include);
            }
        }
        (linked, folders)
    }

    /// The folder and the file's name of each, if `name` is one of NVIDIA's libraries.
    fn copies_of(&self, name: &str) -> Vec<(PathBuf, String)> {
        // The driver and the runtime are linked as they always are.
        let is_nvidias = ["cu", "nv", "nccl"]
            .iter()
            .any(|start| name.starts_with(start))
            && !name.starts_with("cuda");
        if !is_nvidias {
            return Vec::new();
        }
        let pattern = format!(r"^lib{}\.so(\.\d+)?$", regex_lite::escape(name));
        let copy = |folder: PathBuf| {
            let file = library_in(&folder, &pattern)?
                .file_name()?
                .to_str()?
                .to_owned();
            Some((folder, file))
        };
        self.cuda_library_folders().filter_map(copy).collect()
    }
}

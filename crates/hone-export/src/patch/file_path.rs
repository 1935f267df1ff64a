//! The parts of a path among a kernel's files, which always has `/` as its separator.

/// `src/` of `src/norm.cu`. It is empty for a file at the top.
pub fn folder(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}

/// `norm` of `src/norm.cu`.
pub fn stem(path: &str) -> &str {
    let name = &path[folder(path).len()..];
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

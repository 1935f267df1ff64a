//! Removing streams from a launcher's headers, since GPU MODE refuses submissions that use them.

use hone_core::{Files, text};

use crate::recipe::SUPPORT;

/// In a primitive's header, what lies between these is for host code.
const HOST_SECTION: [&str; 2] = ["#ifndef __CUDACC_RTC__\n", "#endif\n"];

/// Replaces `hone`'s headers among `files` with ones that mention no stream.
pub fn remove_streams(files: &mut Files) {
    // The stream is the last field of a `hone_call`, so removing it moves no other.
    let lines = hone_device::LAUNCHER_HEADER
        .lines()
        .filter(|line| !line.contains("stream"));
    files.insert(format!("{SUPPORT}/hone.h"), text::join(lines, "\n") + "\n");
    if let Some(launch) = files.get_mut(&format!("{SUPPORT}/launch.h")) {
        *launch = include_str!("../../headers/plain_launch.h").into();
    }
    remove_unused_primitives(files);
}

fn is_included(name: &str, files: &Files) -> bool {
    let by_path = format!("/{name}");
    let by_name = format!("\"{name}");
    files
        .values()
        .any(|source| source.contains(&by_path) || source.contains(&by_name))
}

fn remove_unused_primitives(files: &mut Files) {
    let primitives = format!("{SUPPORT}/hone/");
    let is_unused = |path: &str, files: &Files| {
        path.strip_prefix(&primitives)
            .is_some_and(|name| !is_included(name, files))
    };
    while let Some(unused) = files.keys().find(|path| is_unused(path, files)).cloned() {
        files.remove(&unused);
    }
    let uses_launch = files.iter().any(|(path, source)| {
        !path.starts_with(SUPPORT) && text::names_in(source).any(|name| name == "Launch")
    });
    if !uses_launch
        && let Some(launch) = files.get_mut(&format!("{primitives}launch.cuh"))
        && let Some((before, rest)) = launch.split_once(HOST_SECTION[0])
        && let Some((_, after)) = rest.split_once(HOST_SECTION[1])
    {
        *launch = format!("{before}{after}");
    }
}

//! A launcher that is given no stream, and launches on CUDA's default one, as GPU MODE requires.

use hone_core::{Files, text};

use super::Standalone;
use crate::recipe::SUPPORT;

const PER_THREAD_STREAM: &str = "--default-stream=per-thread";
/// In a primitive's header, what lies between these is for host code.
const HOST_SECTION: [&str; 2] = ["#ifndef __CUDACC_RTC__\n", "#endif\n"];

impl Standalone {
    /// The kernel's own code must not ask for a stream. A dependent launch becomes a plain one.
    #[must_use]
    pub fn on_default_stream(mut self) -> Self {
        self.command.retain(|word| word != PER_THREAD_STREAM);
        self.takes_stream = false;
        // The stream is the last field of a `hone_call`.
        let without_stream = hone_device::LAUNCHER_HEADER
            .lines()
            .filter(|line| !line.contains("stream"));
        self.files.insert(
            format!("{SUPPORT}/hone.h"),
            text::join(without_stream, "\n") + "\n",
        );
        if let Some(launch) = self.files.get_mut(&format!("{SUPPORT}/launch.h")) {
            *launch = include_str!("../../headers/plain_launch.h").into();
        }
        remove_unused_primitives(&mut self.files);
        self
    }
}

fn remove_unused_primitives(files: &mut Files) {
    let primitives = format!("{SUPPORT}/hone/");
    let is_unused = |path: &&String, files: &Files| {
        let includes = |source: &String, name| {
            [format!("/{name}"), format!("\"{name}")]
                .iter()
                .any(|it| source.contains(it))
        };
        path.strip_prefix(&primitives)
            .is_some_and(|name| !files.values().any(|source| includes(source, name)))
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

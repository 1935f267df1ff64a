//! What this machine's processor is.

use hone_core::{DeviceFacts, Digest, Target};

pub fn facts() -> DeviceFacts {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let field = |names: &[&str]| {
        let mut fields = info.lines().filter_map(|line| line.split_once(':'));
        fields
            .find(|(name, _)| names.contains(&name.trim()))
            .map_or("", |(_, value)| value.trim())
    };
    let features = field(&["flags", "Features"]);
    let notable = [
        "avx2",
        "fma",
        "avx512f",
        "avx512_bf16",
        "amx_tile",
        "asimd",
        "sve",
    ];
    let notable = notable
        .into_iter()
        .filter(|feature| features.split(' ').any(|flag| flag == *feature));
    let system = rustix::system::sysinfo();
    let name = Some(field(&["model name", "Model"]))
        .filter(|name| !name.is_empty())
        .unwrap_or("CPU");
    DeviceFacts {
        target: Target::Cpu,
        name: name.to_owned(),
        // Code built for the native processor suits only those with the same features.
        id: format!("cpu-{:.8}", Digest::of(&(name, features)).as_str()),
        architecture: [std::env::consts::ARCH]
            .into_iter()
            .chain(notable)
            .collect::<Vec<_>>()
            .join("+"),
        sm_count: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        memory_bytes: system.totalram * u64::from(system.mem_unit),
        cache_bytes: 0,
        shared_bytes: 0,
        peak_bytes_per_second: None,
        driver: None,
    }
}

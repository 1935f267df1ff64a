//! Describing this machine's CPU, from `/proc/cpuinfo`.

use hone_core::{DeviceFacts, Digest, Target};

/// The instruction sets that matter to someone who writes a kernel.
const NOTABLE_FEATURES: [&str; 7] = [
    "avx2",
    "fma",
    "avx512f",
    "avx512_bf16",
    "amx_tile",
    "asimd",
    "sve",
];

pub fn facts() -> DeviceFacts {
    let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let name = field(&info, &["model name", "Model"]).unwrap_or("CPU");
    let features = field(&info, &["flags", "Features"]).unwrap_or_default();
    let mut architecture = vec![std::env::consts::ARCH];
    for notable in NOTABLE_FEATURES {
        if features.split(' ').any(|feature| feature == notable) {
            architecture.push(notable);
        }
    }
    let system = rustix::system::sysinfo();
    DeviceFacts {
        target: Target::Cpu,
        name: name.to_owned(),
        // Code that is built for this CPU runs only on those with the same features.
        id: format!("cpu-{:.8}", Digest::of(&(name, features)).as_str()),
        architecture: architecture.join("+"),
        sm_count: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        memory_bytes: system.totalram * u64::from(system.mem_unit),
        cache_bytes: 0,
        shared_bytes: 0,
        peak_bytes_per_second: None,
        driver: None,
    }
}

/// The value of the first field that has one of `names`. x86-64 and AArch64 name them differently.
fn field<'a>(info: &'a str, names: &[&str]) -> Option<&'a str> {
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(name, _)| names.contains(&name.trim()))?;
    Some(value.trim()).filter(|value| !value.is_empty())
}

//! Finding the CUDA driver, and asking it about the first visible GPU without opening a context.

use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{DriverError, result, sys};
use hone_core::{DeviceFacts, Error, Result, Target};

/// The release that brought the launch attributes and graph calls used here.
const MIN_DRIVER_VERSION: i32 = 12000;

/// Turns a driver's error into the machine's fault, with the action that failed.
pub trait Explained<T> {
    fn explained(self, action: &str) -> Result<T>;
}

impl<T> Explained<T> for Result<T, DriverError> {
    fn explained(self, action: &str) -> Result<T> {
        self.map_err(|error| {
            let why = error
                .error_string()
                .map_or("unknown error".into(), |why| why.to_string_lossy());
            Error::machine(format!("{action} failed: {why} ({:?})", error.0))
        })
    }
}

/// Describes the first visible GPU, without the cost of opening it. The driver fixes which GPUs a
/// process sees when it is first asked, so one answer lasts.
pub fn probe() -> Result<DeviceFacts> {
    static FOUND: OnceLock<DeviceFacts> = OnceLock::new();
    if let Some(facts) = FOUND.get() {
        return Ok(facts.clone());
    }
    let facts = ask_driver()?;
    Ok(FOUND.get_or_init(|| facts).clone())
}

fn ask_driver() -> Result<DeviceFacts> {
    // SAFETY: loading the driver's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        let hint = "install NVIDIA's driver, or name a machine that has it with `--on`; a task \
                    with a CPU baseline takes `--target cpu`";
        return Err(Error::machine("no NVIDIA driver was found (libcuda.so.1)").hint(hint));
    }
    let version = driver_version()?;
    let cuda = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < MIN_DRIVER_VERSION {
        return Err(Error::machine(format!("the driver supports only {cuda}"))
            .hint("install driver 525 or later"));
    }
    let hint = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use a task's CPU baseline with \
                `--target cpu`";
    let device = result::init()
        .and_then(|()| result::device::get(0))
        .explained("looking for a GPU")
        .map_err(|error| error.hint(hint))?;
    describe(device, cuda)
}

fn describe(device: sys::CUdevice, driver: String) -> Result<DeviceFacts> {
    let get = |which| attribute(device, which);
    let major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    // From Hopper on, the `a` variant adds the chip's own instructions, such as wgmma.
    let variant = if major >= 9 { "a" } else { "" };
    let kilohertz = get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE).map_or(0.0, f64::from);
    let bus_bits = get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH).map_or(0.0, f64::from);
    // Memory transfers twice in each cycle.
    let peak_bandwidth = 2e3 * kilohertz * bus_bits / 8.0;
    let uuid = result::device::get_uuid(device).explained("asking the GPU's identity")?;
    Ok(DeviceFacts {
        target: Target::Cuda,
        name: result::device::get_name(device).explained("asking the GPU's name")?,
        id: uuid
            .bytes
            .map(|byte| format!("{:02x}", byte as u8))
            .concat(),
        architecture: format!("sm_{major}{minor}{variant}"),
        sm_count: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        // SAFETY: the device came from the driver.
        memory_bytes: unsafe { result::device::total_mem(device) }
            .explained("asking the GPU's memory")? as u64,
        cache_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.into(),
        peak_bytes_per_second: (peak_bandwidth > 0.0).then_some(peak_bandwidth),
        driver: Some(driver),
    })
}

/// How many GPUs are visible.
pub fn count() -> u32 {
    if probe().is_err() {
        return 0;
    }
    result::device::get_count().map_or(0, i32::unsigned_abs)
}

/// Whether the first visible GPU is in exclusive-process mode, in which only one process may open
/// it.
pub fn is_exclusive() -> bool {
    let exclusive = sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as u32;
    probe().is_ok() && result::device::get(0).is_ok_and(|gpu| compute_mode(gpu) == Some(exclusive))
}

pub fn compute_mode(device: sys::CUdevice) -> Option<u32> {
    attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE).ok()
}

/// Panics if the driver's library is missing, which [`probe`] rules out.
pub fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: every release of the library has this function.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .explained("asking the driver's version")?;
    Ok(version)
}

pub fn attribute(device: sys::CUdevice, attribute: sys::CUdevice_attribute) -> Result<u32> {
    // SAFETY: the device came from the driver.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.explained("asking about the GPU")? as u32)
}

//! The CUDA driver: finding a GPU and opening it.

mod kernel;
mod launches;
mod nvml;
mod stream;

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::{DriverError, result, sys};
use hone_core::{DeviceFacts, Error, Result, Target};

pub(crate) use self::kernel::{Function, Module};
pub(crate) use self::launches::{launches, start_counting};
pub use self::nvml::driver_release;
pub(crate) use self::nvml::throttling;
pub(crate) use self::stream::{DEFAULT_STREAM, Event, Graph, SideStream, THREAD_STREAM};

/// The release that brought the launch attributes and graph calls used here.
const OLDEST_DRIVER: i32 = 12000;

pub(crate) trait Explained<T> {
    fn explained(self, doing: &str) -> Result<T>;
}

impl<T> Explained<T> for Result<T, DriverError> {
    fn explained(self, doing: &str) -> Result<T> {
        self.map_err(|error| {
            let why = error
                .error_string()
                .map_or("unknown error".into(), |why| why.to_string_lossy());
            Error::machine(format!("{doing} failed: {why} ({:?})", error.0))
        })
    }
}

/// The first visible GPU, without the cost of opening it.
pub fn probe() -> Result<DeviceFacts> {
    let install = "install NVIDIA's driver, or name a machine that has it with `--on`; a task \
                   with a CPU baseline takes `--target cpu`";
    // SAFETY: loading the driver's library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::machine("no NVIDIA driver was found (libcuda.so.1)").hint(install));
    }
    let version = driver_version()?;
    let cuda = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(Error::machine(format!("the driver supports only {cuda}"))
            .hint("install driver 525 or later"));
    }
    let no_gpu = |error: Error| {
        error.hint(
            "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use a task's CPU baseline with \
             `--target cpu`",
        )
    };
    let device = result::init()
        .and_then(|()| result::device::get(0))
        .explained("looking for a GPU")
        .map_err(no_gpu)?;

    let (major, minor) = (
        attribute(
            device,
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        )?,
        attribute(
            device,
            Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )?,
    );
    let [kilohertz, bus_bits] = [
        Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
        Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
    ]
    .map(|which| attribute(device, which).map_or(0.0, f64::from));
    let uuid = result::device::get_uuid(device).explained("asking the GPU's identity")?;
    Ok(DeviceFacts {
        target: Target::Cuda,
        name: result::device::get_name(device).explained("asking the GPU's name")?,
        id: uuid
            .bytes
            .iter()
            .map(|byte| format!("{:02x}", *byte as u8))
            .collect(),
        // From Hopper on, the `a` variant adds the chip's own instructions, such as wgmma.
        architecture: format!("sm_{major}{minor}{}", if major >= 9 { "a" } else { "" }),
        sm_count: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        // SAFETY: the device came from the driver.
        memory_bytes: unsafe { result::device::total_mem(device) }
            .explained("asking the GPU's memory")? as u64,
        cache_bytes: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        shared_bytes: attribute(
            device,
            Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )?
        .into(),
        peak_bytes_per_second: Some(2e3 * kilohertz * bus_bits / 8.0).filter(|peak| *peak > 0.0),
        driver: Some(cuda),
    })
}

/// How many GPUs are visible.
pub fn count() -> u32 {
    probe()
        .ok()
        .and_then(|_| result::device::get_count().ok())
        .map_or(0, i32::unsigned_abs)
}

/// Whether the first visible GPU is in exclusive-process mode, in which only one process may open
/// it.
pub fn is_exclusive() -> bool {
    let device = probe().ok().and_then(|_| result::device::get(0).ok());
    let mode = device
        .and_then(|device| attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE).ok());
    mode == Some(sys::CUcomputemode::CU_COMPUTEMODE_EXCLUSIVE_PROCESS as u32)
}

/// The driver's library must be there.
fn driver_version() -> Result<i32> {
    let mut version = 0;
    // SAFETY: every release of the library has this function.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .explained("asking the driver's version")?;
    Ok(version)
}

fn attribute(device: sys::CUdevice, attribute: Attribute) -> Result<u32> {
    // SAFETY: the device came from the driver.
    let value = unsafe { result::device::get_attribute(device, attribute) };
    Ok(value.explained("asking about the GPU")? as u32)
}

/// Proof that the GPU is open on this thread. It stays open until the process ends.
pub struct Context {
    facts: DeviceFacts,
    not_send: std::marker::PhantomData<*const ()>,
}

impl Context {
    /// Opens the primary context, which is the one that the CUDA runtime in a launcher uses too.
    pub fn open() -> Result<Self> {
        let facts = probe()?;
        let device = result::device::get(0).explained("looking for a GPU")?;
        // SAFETY: the device came from the driver, and the context is never released.
        unsafe {
            result::primary_ctx::retain(device)
                .and_then(|context| result::ctx::set_current(context))
        }
        .explained("opening the GPU")
        .map_err(|error| {
            match attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) {
                Ok(0) | Err(_) => error,
                Ok(_) => error.hint(
                    "its compute mode admits one process or none; `nvidia-smi` shows the mode, \
                     and who has it",
                ),
            }
        })?;
        Ok(Self {
            facts,
            not_send: std::marker::PhantomData,
        })
    }

    pub fn facts(&self) -> &DeviceFacts {
        &self.facts
    }

    /// The bytes of L2 that are set aside for lines that persist.
    pub(crate) fn carve_out(&self) -> usize {
        let mut bytes = 0;
        // SAFETY: a context is current. A GPU without the feature refuses, and has none.
        let _ = unsafe {
            sys::cuCtxGetLimit(&mut bytes, sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE)
        };
        bytes
    }

    /// Lets go of the lines that a kernel made persist, and sets the carve-out back to `bytes`.
    /// Otherwise it would keep its inputs warm, and its opponents' L2 small.
    pub(crate) fn restore_carve_out(&self, bytes: usize) {
        // SAFETY: a context is current.
        unsafe {
            let _ = sys::cuCtxResetPersistingL2Cache();
            if self.carve_out() != bytes {
                let _ = sys::cuCtxSetLimit(sys::CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, bytes);
            }
        }
    }

    pub(crate) fn free_and_total_bytes(&self) -> Result<(usize, usize)> {
        result::mem_get_info().explained("asking the GPU's free memory")
    }

    /// Waits for the work on every stream.
    pub(crate) fn synchronize(&self) -> Result<()> {
        result::ctx::synchronize().explained("running on the GPU")
    }
}

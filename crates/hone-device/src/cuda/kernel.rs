//! Loading device code and launching it.

use std::ffi::{CString, c_void};
use std::rc::Rc;

use cudarc::driver::sys::{CUfunction_attribute as Attribute, CUlaunchAttributeID as LaunchId};
use cudarc::driver::{result, sys};
use hone_core::header::Geometry;
use hone_core::{Context as _, Error, Result, text};

use super::{Context, Explained};

/// The largest cluster that needs no permission.
const PORTABLE_CLUSTER: u64 = 8;

pub struct Module(sys::CUmodule);

impl Module {
    /// `image` is a cubin or PTX.
    pub fn load(_: &Context, image: &[u8]) -> Result<Rc<Self>> {
        let terminated = [image, &[0]].concat();
        // SAFETY: a context is current; a cubin states its own length, and PTX ends at the zero.
        let module = unsafe { result::module::load_data(terminated.as_ptr().cast()) };
        Ok(Rc::new(Self(module.explained("loading the kernel")?)))
    }

    pub fn function(self: &Rc<Self>, symbol: &str) -> Result<Function> {
        let name = CString::new(symbol).doing("naming the kernel")?;
        // SAFETY: the module is loaded.
        let raw = unsafe { result::module::get_function(self.0, name) }
            .explained(&format!("finding `{symbol}`"))?;
        Ok(Function {
            raw,
            _module: Rc::clone(self),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: its functions keep it alive, so none is left.
        let _ = unsafe { result::module::unload(self.0) };
    }
}

pub struct Function {
    raw: sys::CUfunction,
    _module: Rc<Module>,
}

impl Function {
    /// Asks for what `geometry` needs beyond the defaults. The driver says only "invalid argument"
    /// of a launch that is too large, so the usual causes are named here.
    pub fn allow(&self, context: &Context, geometry: &Geometry) -> Result<()> {
        let product = |extents: [u32; 3]| {
            extents
                .into_iter()
                .fold(1u64, |all, one| all.saturating_mul(one.into()))
        };
        let (threads, most_threads) = (
            product(geometry.block),
            self.get(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        );
        if threads > most_threads {
            let registers = self.get(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS)?;
            return Err(Error::input(format!(
                "the block has {threads} threads, and this kernel, at {registers} registers each, \
                 can have {most_threads}"
            )));
        }
        let shared = u64::from(geometry.shared_bytes)
            + self.get(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        if shared > context.facts().shared_bytes {
            let (shared, most) = (text::size(shared), text::size(context.facts().shared_bytes));
            return Err(Error::input(format!(
                "the block needs {shared} of shared memory, and this GPU has {most}"
            )));
        }
        if geometry.grid[1].max(geometry.grid[2]) > u32::from(u16::MAX) {
            return Err(Error::input(format!(
                "the grid is {:?}, and its y and z can be 65535 at most",
                geometry.grid
            )));
        }
        if geometry.dependent && self.get(Attribute::CU_FUNC_ATTRIBUTE_BINARY_VERSION)? < 90 {
            return Err(
                Error::input("a dependent launch needs compute capability 9.0")
                    .hint("remove `dependent`"),
            );
        }
        let allowed = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if u64::from(geometry.shared_bytes) > self.get(allowed)? {
            self.set(allowed, geometry.shared_bytes as i32)?;
        }
        let Some(cluster) = geometry.cluster else {
            return Ok(());
        };
        if geometry
            .grid
            .iter()
            .zip(cluster)
            .any(|(blocks, each)| !blocks.is_multiple_of(each))
        {
            return Err(Error::input(format!(
                "the grid {:?} is not a multiple of the cluster {cluster:?}",
                geometry.grid
            )));
        }
        if product(cluster) > PORTABLE_CLUSTER {
            self.set(
                Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                1,
            )?;
        }
        Ok(())
    }

    fn get(&self, attribute: Attribute) -> Result<u64> {
        // SAFETY: the function's module is loaded.
        let value = unsafe { result::function::get_function_attribute(self.raw, attribute) };
        Ok(value.explained("asking about the kernel")? as u64)
    }

    fn set(&self, attribute: Attribute, value: i32) -> Result<()> {
        // SAFETY: the function's module is loaded.
        unsafe { result::function::set_function_attribute(self.raw, attribute, value) }
            .explained("preparing the launch")
    }

    /// A `cooperative` launch has all its blocks resident at once, so they can wait for each other.
    ///
    /// # Safety
    /// `params` must point to values of the number and sizes that the kernel takes.
    pub unsafe fn launch(
        &self,
        geometry: &Geometry,
        cooperative: bool,
        stream: sys::CUstream,
        params: &mut [*mut c_void],
    ) -> Result<()> {
        let attribute = |id, set: &dyn Fn(&mut sys::CUlaunchAttributeValue)| {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            set(&mut value);
            sys::CUlaunchAttribute {
                id,
                pad: [0; 4],
                value,
            }
        };
        let mut attributes = Vec::new();
        if let Some([x, y, z]) = geometry.cluster {
            attributes.push(attribute(
                LaunchId::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                &|value| {
                    (value.clusterDim.x, value.clusterDim.y, value.clusterDim.z) = (x, y, z);
                },
            ));
        }
        if geometry.dependent {
            attributes.push(attribute(
                LaunchId::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                &|value| {
                    value.programmaticStreamSerializationAllowed = 1;
                },
            ));
        }
        if cooperative {
            attributes.push(attribute(
                LaunchId::CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                &|value| value.cooperative = 1,
            ));
        }
        let config = sys::CUlaunchConfig {
            gridDimX: geometry.grid[0],
            gridDimY: geometry.grid[1],
            gridDimZ: geometry.grid[2],
            blockDimX: geometry.block[0],
            blockDimY: geometry.block[1],
            blockDimZ: geometry.block[2],
            sharedMemBytes: geometry.shared_bytes,
            hStream: stream,
            attrs: if attributes.is_empty() {
                std::ptr::null_mut()
            } else {
                attributes.as_mut_ptr()
            },
            numAttrs: attributes.len() as u32,
        };
        // SAFETY: the caller vouches for the parameters, and the attributes outlive the call.
        let launched = unsafe {
            sys::cuLaunchKernelEx(&config, self.raw, params.as_mut_ptr(), std::ptr::null_mut())
        };
        launched.result().explained("launching the kernel")
    }
}

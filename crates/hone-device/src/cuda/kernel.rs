//! Loading device code and launching it.

use std::ffi::{CString, c_void};
use std::rc::Rc;

use cudarc::driver::sys::CUfunction_attribute::{self, *};
use cudarc::driver::sys::CUlaunchAttributeID::*;
use cudarc::driver::{result, sys};
use hone_core::header::Geometry;
use hone_core::{Context as _, Error, Result, text};

use super::context::Context;
use super::driver::Explained;

/// A cluster of more blocks than this needs an opt-in.
const MAX_PORTABLE_CLUSTER: u64 = 8;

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
    /// Checks that the kernel can be launched with `geometry`, and opts in to what that needs
    /// beyond the defaults.
    pub fn configure(&self, context: &Context, geometry: &Geometry) -> Result<()> {
        self.check_limits(context, geometry)?;
        let dynamic_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        if u64::from(geometry.shared_bytes) > self.get(dynamic_limit)? {
            self.set(dynamic_limit, geometry.shared_bytes as i32)?;
        }
        let Some(cluster) = geometry.cluster else {
            return Ok(());
        };
        let grid = geometry.grid;
        if !(0..3).all(|axis| grid[axis].is_multiple_of(cluster[axis])) {
            return Err(Error::input(format!(
                "the grid {grid:?} is not a multiple of the cluster {cluster:?}"
            )));
        }
        if volume(cluster) > MAX_PORTABLE_CLUSTER {
            self.set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)?;
        }
        Ok(())
    }

    /// The driver says only "invalid argument" of a launch that is too large, so the usual causes
    /// are named here.
    fn check_limits(&self, context: &Context, geometry: &Geometry) -> Result<()> {
        let threads = volume(geometry.block);
        let max_threads = self.get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if threads > max_threads {
            let registers = self.get(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
            return Err(Error::input(format!(
                "the block has {threads} threads, and this kernel, at {registers} registers each, \
                 can have {max_threads}"
            )));
        }
        let static_shared = self.get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let shared = u64::from(geometry.shared_bytes) + static_shared;
        let max_shared = context.facts().shared_bytes;
        if shared > max_shared {
            return Err(Error::input(format!(
                "the block needs {} of shared memory, and this GPU has {}",
                text::size(shared),
                text::size(max_shared)
            )));
        }
        if geometry.grid[1].max(geometry.grid[2]) > u32::from(u16::MAX) {
            return Err(Error::input(format!(
                "the grid is {:?}, and its y and z can be 65535 at most",
                geometry.grid
            )));
        }
        if geometry.dependent && self.get(CU_FUNC_ATTRIBUTE_BINARY_VERSION)? < 90 {
            return Err(Error::input("PDL needs compute capability 9.0").hint("remove `dependent`"));
        }
        Ok(())
    }

    fn get(&self, attribute: CUfunction_attribute) -> Result<u64> {
        // SAFETY: the function's module is loaded.
        let value = unsafe { result::function::get_function_attribute(self.raw, attribute) };
        Ok(value.explained("asking about the kernel")? as u64)
    }

    fn set(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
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
        let mut attributes = launch_attributes(geometry, cooperative);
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

fn launch_attributes(geometry: &Geometry, cooperative: bool) -> Vec<sys::CUlaunchAttribute> {
    let zeroed = |id| sys::CUlaunchAttribute {
        id,
        pad: [0; 4],
        value: sys::CUlaunchAttributeValue { pad: [0; 64] },
    };
    let mut attributes = Vec::new();
    if let Some([x, y, z]) = geometry.cluster {
        let mut cluster = zeroed(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        cluster.value.clusterDim.x = x;
        cluster.value.clusterDim.y = y;
        cluster.value.clusterDim.z = z;
        attributes.push(cluster);
    }
    if geometry.dependent {
        let mut pdl = zeroed(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
        pdl.value.programmaticStreamSerializationAllowed = 1;
        attributes.push(pdl);
    }
    if cooperative {
        let mut attribute = zeroed(CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
        attribute.value.cooperative = 1;
        attributes.push(attribute);
    }
    attributes
}

fn volume(extents: [u32; 3]) -> u64 {
    extents
        .into_iter()
        .map(u64::from)
        .fold(1, u64::saturating_mul)
}

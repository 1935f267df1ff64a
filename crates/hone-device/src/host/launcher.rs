//! Calling a shared object by the convention in `hone.h`.

use std::error::Error as _;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::null;

use hone_core::task::Number;
use hone_core::{Context as _, Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};

use super::binding::{Binding, BoundArg, BoundValue};

type LaunchFn = unsafe extern "C" fn(&RawCall) -> c_int;

/// `hone_arg`.
#[repr(C)]
struct RawArg {
    name: *const c_char,
    dtype: i32,
    rank: i32,
    data: u64,
    shape: *const usize,
    strides: *const usize,
    integer: i64,
    number: f64,
}

/// `hone_size`.
#[repr(C)]
struct RawSize {
    name: *const c_char,
    value: i64,
}

/// `hone_call`.
#[repr(C)]
struct RawCall {
    version: u32,
    arg_count: u32,
    args: *const RawArg,
    size_count: u64,
    sizes: *const RawSize,
    workspace: u64,
    workspace_bytes: u64,
    stream: *mut c_void,
}

/// Lets launchers call the driver's API, for TMA descriptors say, without linking against it.
pub fn export_driver_symbols() {
    // SAFETY: the driver is loaded already; this only widens who sees its symbols.
    std::mem::forget(unsafe { Library::open(Some("libcuda.so.1"), RTLD_NOW | RTLD_GLOBAL) });
}

pub struct Launcher {
    launch: LaunchFn,
    args: Vec<RawArg>,
    sizes: Vec<RawSize>,
    /// `binding` and `_names` own what `args` and `sizes` point to. Moving them does not move
    /// their heap allocations.
    binding: Binding,
    _names: Vec<CString>,
}

impl Launcher {
    pub fn load(binding: Binding) -> Result<Self> {
        let launch = find_launch(&binding.path)?;
        let mut names = Vec::new();
        let mut keep_name = |name: &str| -> Result<*const c_char> {
            names.push(CString::new(name).doing("naming arguments")?);
            Ok(names[names.len() - 1].as_ptr())
        };
        let mut args = Vec::new();
        for arg in &binding.args {
            args.push(raw_arg(arg, keep_name(&arg.name)?));
        }
        let mut sizes = Vec::new();
        for (name, &value) in &binding.sizes {
            let name = keep_name(name)?;
            sizes.push(RawSize { name, value });
        }
        Ok(Self {
            launch,
            args,
            sizes,
            binding,
            _names: names,
        })
    }

    /// `address` turns an offset in the slot into an address.
    pub fn call(
        &mut self,
        address: impl Fn(usize) -> u64,
        workspace: u64,
        stream: *mut c_void,
    ) -> Result<()> {
        for (raw, arg) in self.args.iter_mut().zip(&self.binding.args) {
            if let BoundValue::Tensor { offset, .. } = arg.value {
                raw.data = address(offset);
            }
        }
        let call = RawCall {
            version: 1,
            arg_count: self.args.len() as u32,
            args: self.args.as_ptr(),
            size_count: self.sizes.len() as u64,
            sizes: self.sizes.as_ptr(),
            workspace,
            workspace_bytes: self.binding.workspace_bytes as u64,
            stream,
        };
        // SAFETY: the structs are those of `hone.h`, and everything that they point to is alive.
        // What the kernel does with them is beyond any check.
        match unsafe { (self.launch)(&call) } {
            0 => Ok(()),
            code => Err(Error::input(format!("the launcher returned {code}"))),
        }
    }
}

/// Loads the shared object, and finds its `hone_launch`.
fn find_launch(path: &Path) -> Result<LaunchFn> {
    // SAFETY: nothing can make loading a kernel sound, which is why only a worker does it.
    let opened = unsafe { Library::open(Some(path.as_os_str()), RTLD_NOW | RTLD_LOCAL) };
    let library = opened.map_err(|error| {
        let why = error.source().unwrap_or(&error).to_string();
        let why = why.replace(&format!("{}: ", path.display()), "");
        Error::input(format!("the kernel cannot be loaded: {why}"))
    })?;
    // The library is never unloaded, since threads that it started may still be running its code.
    let library = ManuallyDrop::new(library);
    // SAFETY: `hone.h` declares the function with this type.
    match unsafe { library.get(b"hone_launch\0") } {
        Ok(symbol) => Ok(*symbol),
        Err(_) => Err(Error::input("the kernel does not define `hone_launch`").hint(
            "include <hone.h> and define it, or name a plain function with `// hone: entry = NAME`",
        )),
    }
}

/// A tensor's `data` is left null, because it depends on the slot.
fn raw_arg(arg: &BoundArg, name: *const c_char) -> RawArg {
    let mut raw = RawArg {
        name,
        dtype: arg.dtype as i32,
        rank: -1,
        data: 0,
        shape: null(),
        strides: null(),
        integer: 0,
        number: 0.0,
    };
    match &arg.value {
        BoundValue::Scalar(Number::Integer(value)) => {
            raw.integer = *value;
            raw.number = *value as f64;
        }
        BoundValue::Scalar(Number::Real(value)) => raw.number = *value,
        BoundValue::Tensor { shape, strides, .. } => {
            raw.rank = shape.len() as i32;
            raw.shape = shape.as_ptr();
            raw.strides = strides.as_ptr();
        }
    }
    raw
}

//! Calling a shared object by the convention in `hone.h`.

use std::ffi::{CString, c_char, c_int, c_void};

use hone_core::task::Number;
use hone_core::{Context as _, Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LOCAL, RTLD_NOW};

use super::{Binding, BoundValue};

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

#[repr(C)]
struct RawSize {
    name: *const c_char,
    value: i64,
}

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
    launch: unsafe extern "C" fn(&RawCall) -> c_int,
    args: Vec<RawArg>,
    sizes: Vec<RawSize>,
    /// These two own what `args` and `sizes` point to. Moving them leaves their heap parts in
    /// place.
    binding: Binding,
    _names: Vec<CString>,
}

impl Launcher {
    pub fn load(binding: Binding) -> Result<Self> {
        // SAFETY: none can be had; see the module above. The library is never unloaded, since
        // threads that it started may still be running its code.
        let launch = unsafe {
            let library = Library::open(Some(binding.path.as_os_str()), RTLD_NOW | RTLD_LOCAL)
                .map_err(|error| {
                    let why = std::error::Error::source(&error)
                        .map_or_else(|| error.to_string(), ToString::to_string);
                    let path = format!("{}: ", binding.path.display());
                    Error::input(format!(
                        "the kernel cannot be loaded: {}",
                        why.replace(&path, "")
                    ))
                })?;
            let library = std::mem::ManuallyDrop::new(library);
            *library.get(b"hone_launch\0").map_err(|_| {
                Error::input("the kernel does not define `hone_launch`").hint(
                    "include <hone.h> and define it, or name a plain function with `// hone: \
                     entry = NAME`",
                )
            })?
        };
        let names = binding
            .args
            .iter()
            .map(|arg| &arg.name)
            .chain(binding.sizes.keys());
        let names: Vec<CString> = names
            .map(|name| CString::new(name.as_str()))
            .collect::<Result<_, _>>()
            .doing("naming arguments")?;
        let (arg_names, size_names) = names.split_at(binding.args.len());

        let describe = |(arg, name): (&super::BoundArg, &CString)| {
            let (shape, strides) = (std::ptr::null(), std::ptr::null());
            let scalar = RawArg {
                name: name.as_ptr(),
                dtype: arg.dtype as i32,
                rank: -1,
                data: 0,
                shape,
                strides,
                integer: 0,
                number: 0.0,
            };
            match &arg.value {
                BoundValue::Scalar(Number::Integer(value)) => RawArg {
                    integer: *value,
                    number: *value as f64,
                    ..scalar
                },
                BoundValue::Scalar(Number::Real(value)) => RawArg {
                    number: *value,
                    ..scalar
                },
                BoundValue::Tensor { shape, strides, .. } => RawArg {
                    rank: shape.len() as i32,
                    shape: shape.as_ptr(),
                    strides: strides.as_ptr(),
                    ..scalar
                },
            }
        };
        let args = binding.args.iter().zip(arg_names).map(describe).collect();
        let sizes = binding
            .sizes
            .values()
            .zip(size_names)
            .map(|(&value, name)| RawSize {
                name: name.as_ptr(),
                value,
            });
        Ok(Self {
            launch,
            args,
            sizes: sizes.collect(),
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
        // SAFETY: as far as it can be: the structs are those of `hone.h`, and all they point to is
        // alive.
        match unsafe { (self.launch)(&call) } {
            0 => Ok(()),
            code => Err(Error::input(format!("the launcher returned {code}"))),
        }
    }
}

//! NVRTC, loaded from a path that the judge found.
//!
//! cudarc's bindings cannot be given a path, and most users have NVRTC only inside a Python
//! package.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::null;

use hone_core::task::Blob;
use hone_core::{Context as _, Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use serde::{Deserialize, Serialize};

type Program = *mut c_void;
type Strings = *const *const c_char;

/// The two statuses that blame the source or its flags, and not the installation.
const INVALID_OPTION: c_int = 5;
const COMPILATION: c_int = 6;

#[derive(Debug, Serialize, Deserialize)]
pub struct Compiled {
    pub cubin: Blob,
    pub ptx: String,
    /// The mangled name of the entry, if one was asked for.
    pub symbol: Option<String>,
}

pub struct Nvrtc {
    library: Library,
    _builtins: Option<Library>,
}

impl Nvrtc {
    pub fn load(library: &Path, builtins: Option<&Path>) -> Result<Self> {
        let open = |path: &Path| {
            // SAFETY: these are NVIDIA's libraries, from the user's own installation.
            unsafe { Library::open(Some(path.as_os_str()), RTLD_LAZY | RTLD_GLOBAL) }
                .doing(&format!("loading {}", path.display()))
        };
        // NVRTC opens its builtins by name alone, which finds them only if they are loaded already.
        let builtins = builtins.map(open).transpose()?;
        Ok(Self {
            library: open(library)?,
            _builtins: builtins,
        })
    }

    /// # Safety
    /// `F` must be the function's type in `nvrtc.h`.
    unsafe fn function<F: Copy>(&self, name: &CStr) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library outlives each use.
        Ok(*unsafe { self.library.get::<F>(name.to_bytes_with_nul()) }
            .doing("looking inside NVRTC")?)
    }

    /// The inner `Err` is the compiler's log.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        entry: Option<&str>,
        flags: &[String],
    ) -> Result<Result<Compiled, String>> {
        let texts = [name, source]
            .into_iter()
            .chain(entry)
            .chain(flags.iter().map(String::as_str));
        let Ok(texts) = texts.map(CString::new).collect::<Result<Vec<_>, _>>() else {
            return Ok(Err("error: the source holds a NUL character".into()));
        };
        let pointers: Vec<*const c_char> = texts.iter().map(|text| text.as_ptr()).collect();
        let (entry, flags) = pointers[2..].split_at(usize::from(entry.is_some()));
        let mut program: Program = std::ptr::null_mut();
        // SAFETY: each type is the one in `nvrtc.h`; the strings outlive the program, which is
        // destroyed once.
        unsafe {
            let create: unsafe extern "C" fn(
                &mut Program,
                *const c_char,
                *const c_char,
                c_int,
                Strings,
                Strings,
            ) -> c_int = self.function(c"nvrtcCreateProgram")?;
            let destroy: unsafe extern "C" fn(&mut Program) -> c_int =
                self.function(c"nvrtcDestroyProgram")?;
            succeeded(create(
                &mut program,
                pointers[1],
                pointers[0],
                0,
                null(),
                null(),
            ))?;
            let compiled = self.compile_program(program, entry.first().copied(), flags);
            destroy(&mut program);
            compiled
        }
    }

    /// # Safety
    /// `program` must be alive, and the pointers must be to terminated strings.
    unsafe fn compile_program(
        &self,
        program: Program,
        entry: Option<*const c_char>,
        flags: &[*const c_char],
    ) -> Result<Result<Compiled, String>> {
        let text = |bytes: Vec<u8>| {
            String::from_utf8_lossy(&bytes)
                .trim_end_matches('\0')
                .to_owned()
        };
        // SAFETY: each type is the one in `nvrtc.h`, and the caller vouches for the arguments.
        unsafe {
            let add_name: unsafe extern "C" fn(Program, *const c_char) -> c_int =
                self.function(c"nvrtcAddNameExpression")?;
            let compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int =
                self.function(c"nvrtcCompileProgram")?;
            let lower: unsafe extern "C" fn(Program, *const c_char, &mut *const c_char) -> c_int =
                self.function(c"nvrtcGetLoweredName")?;
            if let Some(entry) = entry {
                succeeded(add_name(program, entry))?;
            }
            let status = compile(program, flags.len() as c_int, flags.as_ptr());
            let log =
                text(self.fetch(program, c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog")?);
            if matches!(status, INVALID_OPTION | COMPILATION) {
                return Ok(Err(log));
            }
            succeeded(status).map_err(|error| error.hint(format!("it said: {log}")))?;
            let mut symbol = null();
            if let Some(entry) = entry
                && lower(program, entry, &mut symbol) != 0
            {
                return Ok(Err("error: the entry is not a __global__ function".into()));
            }
            Ok(Ok(Compiled {
                cubin: Blob(
                    self.fetch(program, c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN")?
                        .into(),
                ),
                ptx: text(self.fetch(program, c"nvrtcGetPTXSize", c"nvrtcGetPTX")?),
                symbol: (!symbol.is_null())
                    .then(|| CStr::from_ptr(symbol).to_string_lossy().into_owned()),
            }))
        }
    }

    /// # Safety
    /// `program` must be alive, and the names those of a matching pair of functions.
    unsafe fn fetch(
        &self,
        program: Program,
        size_of: &CStr,
        contents_of: &CStr,
    ) -> Result<Vec<u8>> {
        // SAFETY: all such pairs have these types, and the buffer has the size that NVRTC asked
        // for.
        unsafe {
            let size_of: unsafe extern "C" fn(Program, &mut usize) -> c_int =
                self.function(size_of)?;
            let contents_of: unsafe extern "C" fn(Program, *mut u8) -> c_int =
                self.function(contents_of)?;
            let mut size = 0;
            succeeded(size_of(program, &mut size))?;
            let mut contents = vec![0; size];
            if size > 0 {
                succeeded(contents_of(program, contents.as_mut_ptr()))?;
            }
            Ok(contents)
        }
    }
}

fn succeeded(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::machine(format!("NVRTC failed with status {status}"))),
    }
}

//! NVRTC, loaded from a given path.
//!
//! cudarc's bindings cannot be given a path, and most users have NVRTC only inside a Python
//! package.

use std::ffi::{CStr, CString, NulError, c_char, c_int, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use hone_core::task::Blob;
use hone_core::{Context as _, Error, Result};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use serde::{Deserialize, Serialize};

/// The types in `nvrtc.h`.
type RawProgram = *mut c_void;
type Text = *const c_char;
type Texts = *const Text;
type Create = unsafe extern "C" fn(&mut RawProgram, Text, Text, c_int, Texts, Texts) -> c_int;
type Destroy = unsafe extern "C" fn(&mut RawProgram) -> c_int;
type AddName = unsafe extern "C" fn(RawProgram, Text) -> c_int;
type Compile = unsafe extern "C" fn(RawProgram, c_int, Texts) -> c_int;
type LowerName = unsafe extern "C" fn(RawProgram, Text, &mut Text) -> c_int;
type GetSize = unsafe extern "C" fn(RawProgram, &mut usize) -> c_int;
type GetContents = unsafe extern "C" fn(RawProgram, *mut u8) -> c_int;

/// The two statuses that blame the source or its flags, and not the installation.
const INVALID_OPTION: c_int = 5;
const COMPILATION: c_int = 6;

pub enum NvrtcOutcome {
    Compiled(Compiled),
    /// The source or its flags are at fault, and this is the compiler's log.
    SourceError(String),
}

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

    /// `name` is the source's in messages. `entry` is a C++ expression that names a kernel.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        entry: Option<&str>,
        flags: &[String],
    ) -> Result<NvrtcOutcome> {
        let Ok(input) = Input::new(name, source, entry, flags) else {
            let log = "error: the source holds a NUL character";
            return Ok(NvrtcOutcome::SourceError(log.into()));
        };
        let mut program = null_mut();
        // SAFETY: each type is the one in `nvrtc.h`; the strings outlive the program, which is
        // destroyed once.
        unsafe {
            let create: Create = self.function(c"nvrtcCreateProgram")?;
            let destroy: Destroy = self.function(c"nvrtcDestroyProgram")?;
            let source = input.source.as_ptr();
            let name = input.name.as_ptr();
            succeeded(create(&mut program, source, name, 0, null(), null()))?;
            let outcome = self.compile_program(program, &input);
            destroy(&mut program);
            outcome
        }
    }

    /// # Safety
    /// `program` must be alive.
    unsafe fn compile_program(&self, program: RawProgram, input: &Input) -> Result<NvrtcOutcome> {
        let flags: Vec<Text> = input.flags.iter().map(|flag| flag.as_ptr()).collect();
        // SAFETY: each type is the one in `nvrtc.h`, and the caller vouches for the program.
        unsafe {
            let add_name: AddName = self.function(c"nvrtcAddNameExpression")?;
            let compile: Compile = self.function(c"nvrtcCompileProgram")?;
            let lower_name: LowerName = self.function(c"nvrtcGetLoweredName")?;
            if let Some(entry) = &input.entry {
                succeeded(add_name(program, entry.as_ptr()))?;
            }
            let status = compile(program, flags.len() as c_int, flags.as_ptr());
            let log = self.fetch(program, c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog")?;
            let log = text_of(&log);
            if matches!(status, INVALID_OPTION | COMPILATION) {
                return Ok(NvrtcOutcome::SourceError(log));
            }
            succeeded(status).map_err(|error| error.hint(format!("it said: {log}")))?;

            let mut symbol = null();
            if let Some(entry) = &input.entry
                && lower_name(program, entry.as_ptr(), &mut symbol) != 0
            {
                let log = "error: the entry is not a __global__ function";
                return Ok(NvrtcOutcome::SourceError(log.into()));
            }
            let cubin = self.fetch(program, c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN")?;
            let ptx = self.fetch(program, c"nvrtcGetPTXSize", c"nvrtcGetPTX")?;
            Ok(NvrtcOutcome::Compiled(Compiled {
                cubin: Blob(cubin.into()),
                ptx: text_of(&ptx),
                symbol: (!symbol.is_null()).then(|| text_of(CStr::from_ptr(symbol).to_bytes())),
            }))
        }
    }

    /// Reads one of the program's outputs, with the two functions that give its size and contents.
    ///
    /// # Safety
    /// `program` must be alive, and the names those of a matching pair of functions.
    unsafe fn fetch(&self, program: RawProgram, size: &CStr, contents: &CStr) -> Result<Vec<u8>> {
        // SAFETY: all such pairs have these types, and the buffer has the size that NVRTC asked
        // for.
        unsafe {
            let get_size: GetSize = self.function(size)?;
            let get_contents: GetContents = self.function(contents)?;
            let mut size = 0;
            succeeded(get_size(program, &mut size))?;
            let mut contents = vec![0; size];
            if size > 0 {
                succeeded(get_contents(program, contents.as_mut_ptr()))?;
            }
            Ok(contents)
        }
    }
}

/// The arguments of a compilation, as C strings.
struct Input {
    name: CString,
    source: CString,
    entry: Option<CString>,
    flags: Vec<CString>,
}

impl Input {
    fn new(
        name: &str,
        source: &str,
        entry: Option<&str>,
        flags: &[String],
    ) -> Result<Self, NulError> {
        let flags = flags.iter().map(|flag| CString::new(flag.as_str()));
        Ok(Self {
            name: CString::new(name)?,
            source: CString::new(source)?,
            entry: entry.map(CString::new).transpose()?,
            flags: flags.collect::<Result<_, _>>()?,
        })
    }
}

fn text_of(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    text.trim_end_matches('\0').to_owned()
}

fn succeeded(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::machine(format!("NVRTC failed with status {status}"))),
    }
}

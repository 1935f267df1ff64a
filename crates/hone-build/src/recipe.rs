//! What to compile: a kernel's files, `hone`'s headers, and the generated code that calls the
//! kernel.

use hone_core::header::Header;
use hone_core::knobs::Knobs;
use hone_core::task::{Arg, ArgKind};
use hone_core::{Candidate, Dtype, Error, Files, Language, Result, Stack, Task, text};
use serde::Serialize;

use crate::entry_args::EntryArg;
use crate::primitives;
use crate::toolchain::Compiler;

/// The folder for `hone`'s own files. It cannot clash, since no candidate's path starts with a dot.
pub const SUPPORT: &str = ".hone";
/// The file there that calls a plain function.
pub const CALLER: &str = "call-of-the-entry";

/// The size of the buffer for a custom checker's complaint.
pub const COMPLAINT_BYTES: usize = 400;

/// Headers that device code often includes, and that NVRTC lacks or does not need.
const STANDARD_HEADERS: [&str; 21] = [
    "algorithm",
    "assert.h",
    "cassert",
    "float.h",
    "cfloat",
    "limits.h",
    "climits",
    "math.h",
    "cmath",
    "stdbool.h",
    "stddef.h",
    "cstddef",
    "stdint.h",
    "cstdint",
    "stdio.h",
    "cstdio",
    "stdlib.h",
    "cstdlib",
    "tgmath.h",
    "cuda_runtime.h",
    "device_launch_parameters.h",
];

#[derive(Clone, Debug, Serialize)]
pub struct Recipe {
    pub compiler: Compiler,
    pub files: Files,
    /// The file that is handed to the compiler.
    pub unit: String,
    /// The kernel to pick out of device code.
    pub entry: Option<String>,
    pub flags: Vec<String>,
}

impl Recipe {
    fn new(compiler: Compiler, code: &Candidate, flags: Vec<String>) -> Self {
        let mut recipe = Self {
            compiler,
            files: code.files.clone(),
            unit: code.main.clone(),
            entry: None,
            flags,
        };
        for (path, text) in primitives::needed_by(code) {
            recipe.support(&path, text);
        }
        recipe
    }

    /// Device code, for NVRTC.
    pub fn device(code: &Candidate, entry: Option<String>, flags: Vec<String>) -> Self {
        let mut recipe = Self {
            entry,
            ..Self::new(Compiler::Nvrtc, code, flags)
        };
        recipe.support("standard.h", include_str!("../headers/standard.h"));
        for name in STANDARD_HEADERS {
            recipe.support(name, "");
        }
        for name in ["limits", "type_traits"] {
            recipe.support(
                name,
                &format!(
                    "#include <cuda/std/{name}>\nnamespace std {{ using namespace cuda::std; }}\n"
                ),
            );
        }
        recipe.flags.push("--pre-include=standard.h".into());
        recipe
    }

    /// Device code in a file that has host code too, which NVRTC would refuse. nvcc makes PTX of
    /// it, and a variable that points to the entry both instantiates it and tells its mangled
    /// name.
    pub fn device_among_host_code(code: &Candidate, header: &Header) -> Result<Self> {
        let mut recipe = Self::host(code, [&header.flags[..], &["--ptx".into()]].concat())?
            .with_knobs(&header.knobs);
        if let Some(entry) = &header.entry {
            recipe.set_unit(
                "choice-of-the-entry",
                &format!(
                    "#include \"{}\"\n__device__ void *hone_entry = (void *){entry};\n",
                    recipe.unit
                ),
            );
        }
        Ok(recipe)
    }

    /// Host code that defines `hone_launch`.
    pub fn host(code: &Candidate, flags: Vec<String>) -> Result<Self> {
        let compiler = match code.language()? {
            Language::C => Compiler::C,
            Language::Cpp => Compiler::Cpp,
            Language::Cuda => Compiler::Nvcc,
            _ => {
                return Err(Error::input(format!(
                    "`{}` is not C, C++ or CUDA",
                    code.main
                )));
            }
        };
        let mut recipe = Self::new(compiler, code, flags);
        recipe.support("hone.h", hone_device::LAUNCHER_HEADER);
        if Stack::of(code)? == Stack::Thunderkittens {
            recipe
                .flags
                .extend(["-std=c++20".into(), "--expt-extended-lambda".into()]);
        }
        Ok(recipe)
    }

    /// One of the task's own functions. From a CUDA file the task keeps only the host code that the
    /// function needs, so nvcc is not used.
    pub fn on_the_cpu(code: &Candidate) -> Result<Self> {
        let mut recipe = Self::host(code, Vec::new())?;
        if recipe.compiler == Compiler::Nvcc {
            recipe.compiler = Compiler::Cpp;
        }
        Ok(recipe)
    }

    /// Defines each knob as a macro, unless the code has it as a typed constant. A flag would
    /// define it inside the compiler's own headers too, where a knob called `T` or `size`
    /// breaks them.
    #[must_use]
    pub fn with_knobs(mut self, knobs: &Knobs) -> Self {
        let mut macros = Vec::from_iter(knobs.iter());
        if macros.is_empty() {
            return self;
        }
        for (path, source) in &mut self.files {
            if !path.starts_with(SUPPORT) {
                *source = knobs.with_constants_in(source);
                macros.retain(|knob| !knob.is_typed_constant_in(source));
            }
        }
        let mut unit = String::new();
        if self.compiler != Compiler::Nvrtc {
            unit += "#include <hone.h>\n";
        }
        for knob in macros {
            unit += &format!("#define {} {}\n", knob.name, knob.value);
        }
        unit += &format!("#include \"{}\"\n", self.unit);
        self.set_unit("knobs", &unit);
        self
    }

    /// Adds a `hone_launch` that calls `entry`, a plain function, and before its first call,
    /// `setup`.
    #[must_use]
    pub fn calling(self, task: &Task, entry: &str, setup: Option<&str>, args: &[EntryArg]) -> Self {
        let arguments = call_arguments(task, args, None);
        let status = if self.compiler == Compiler::Nvcc {
            "cudaGetLastError()"
        } else {
            "0"
        };
        let setup = setup.map(|setup| {
            format!(
                "static int hone_is_set_up;\nif (!hone_is_set_up) {{ HONE_CATCHING({setup}()); \
                 hone_is_set_up = 1; }}\n"
            )
        });
        let body = format!(
            "{}HONE_CATCHING({entry}({arguments}));\nreturn {status};",
            setup.unwrap_or_default()
        );
        self.with_launcher(task, None, &body)
    }

    /// Like [`Self::calling`], for one of the task's own functions, which gets floating tensors as
    /// `real`.
    #[must_use]
    pub fn calling_over(self, real: Dtype, task: &Task, entry: &str, args: &[EntryArg]) -> Self {
        let arguments = call_arguments(task, args, Some(real));
        self.with_launcher(
            task,
            Some(real),
            &format!("HONE_CATCHING({entry}({arguments}));\nreturn 0;"),
        )
    }

    /// Like [`Self::calling`], for a custom checker. Its complaint is copied into an extra last
    /// argument.
    #[must_use]
    pub fn calling_checker(self, task: &Task, entry: &str, args: &[EntryArg]) -> Self {
        let arguments = call_arguments(task, args, Some(Dtype::Fp64));
        let body = format!(
            "const char *complaint = {entry}({arguments});\nchar *room = (char \
             *)call->args[call->arg_count - 1].data;\nfor (int i = 0; i < {COMPLAINT_BYTES}; i++) \
             room[i] = complaint && *complaint ? *complaint++ : 0;\nreturn 0;"
        );
        self.with_launcher(task, Some(Dtype::Fp64), &body)
    }

    fn with_launcher(self, task: &Task, real: Option<Dtype>, body: &str) -> Self {
        let named = if real.is_some() {
            self.named_sizes(task)
        } else {
            Vec::new()
        };
        let set: String = named
            .iter()
            .map(|name| format!("HONE_SIZE({name}) = hone_size_of(call, \"{name}\");\n"))
            .collect();
        let caller = format!(
            "#include <hone.h>\nint hone_launch(const hone_call *call) {{\n{set}{body}\n}}\n"
        );
        self.wrapped(real, &declarations("static", &named), &caller)
    }

    /// Adds a `hone_launch` that launches `entry`, a kernel.
    #[must_use]
    pub fn launching(mut self, task: &Task, entry: &str, args: &[EntryArg]) -> Self {
        self.support("launch.h", include_str!("../headers/launch.h"));
        let arguments = call_arguments(task, args, None);
        let caller = format!(
            "int hone_launch(const hone_call *call) {{\nreturn hone_launch_kernel(call, \
             {entry},{arguments});\n}}\n"
        );
        self.set_unit(
            "prelude",
            &format!("#include <launch.h>\n#include \"{}\"\n", self.unit),
        );
        self.wrapped(None, "", &caller)
    }

    /// Adds the kernel `hone_reference`, which calls `entry` from every thread of a resident grid.
    pub fn calling_on_device(
        self,
        task: &Task,
        entry: &str,
        args: &[EntryArg],
        real: Dtype,
    ) -> Result<Self> {
        let task_args = &task.workloads[0].args;
        let mut arguments = Vec::new();
        for arg in args {
            let Some(index) = arg.task_index() else {
                return Err(Error::input(format!(
                    "it takes `{arg}`, which is no argument"
                )));
            };
            let value = match CType::of(&task_args[index]) {
                CType::IntegerPointer => format!("HONE_POINTER(a{index})"),
                _ => format!("a{index}"),
            };
            arguments.push(labelled(arg, &value));
        }
        let arguments = arguments.join(",");
        let declared = task_args
            .iter()
            .enumerate()
            .map(|(index, arg)| match CType::of(arg) {
                CType::FloatPointer => format!("real *a{index}"),
                CType::IntegerPointer => format!("void *a{index}"),
                CType::Float => format!("real a{index}"),
                CType::Integer => format!("{} a{index}", c_type(arg.dtype)),
            });
        let named = self.named_sizes(task);
        let declared = text::join(
            declared.chain(named.iter().map(|name| format!("int64_t size_{name}"))),
            ", ",
        );
        let set: String = named
            .iter()
            .map(|name| format!("HONE_SIZE({name}) = size_{name};\n"))
            .collect();
        let caller = format!(
            "__global__ void __launch_bounds__(256, 4) hone_reference({declared}) \
             {{\n{set}__syncthreads();\n{entry}({arguments});\n}}\n"
        );
        Ok(Self {
            entry: Some("hone_reference".into()),
            ..self.wrapped(Some(real), &declarations("__shared__", &named), &caller)
        })
    }

    /// The sizes that a task's own function may ask for with `HONE_SIZE`. A reference's kernel
    /// takes them last.
    pub fn named_sizes(&self, task: &Task) -> Vec<String> {
        let uses_macro = self
            .files
            .iter()
            .any(|(path, source)| !path.starts_with(SUPPORT) && source.contains("HONE_SIZE"));
        if !uses_macro {
            return Vec::new();
        }
        let is_shared = |name: &&String| {
            task.workloads
                .iter()
                .all(|workload| workload.sizes.contains_key(*name))
        };
        let names = task.workloads[0].sizes.keys();
        names.filter(is_shared).cloned().collect()
    }

    /// Makes a new unit that includes the current one and ends with `caller`.
    fn wrapped(mut self, real: Option<Dtype>, declarations: &str, caller: &str) -> Self {
        let mut unit = String::new();
        if let Some(real) = real {
            self.support("reference.h", include_str!("../headers/reference.h"));
            unit = format!(
                "#define HONE_REAL {}\n#include <reference.h>\n{declarations}",
                c_type(real)
            );
        }
        self.support("caller.h", include_str!("../headers/caller.h"));
        self.set_unit(
            CALLER,
            &format!(
                "{unit}#include <caller.h>\n#include \"{}\"\n{caller}",
                self.unit
            ),
        );
        self
    }

    fn set_unit(&mut self, name: &str, text: &str) {
        let extension = match self.compiler {
            Compiler::C => "c",
            Compiler::Cpp => "cpp",
            Compiler::Nvcc | Compiler::Nvrtc => "cu",
        };
        self.unit = self.support(&format!("{name}.{extension}"), text);
    }

    fn support(&mut self, name: &str, text: &str) -> String {
        let path = format!("{SUPPORT}/{name}");
        self.files.insert(path.clone(), text.to_owned());
        path
    }
}

/// How a task's argument is passed in C.
enum CType {
    FloatPointer,
    IntegerPointer,
    Float,
    Integer,
}

impl CType {
    fn of(arg: &Arg) -> Self {
        match arg.kind {
            ArgKind::Tensor(_) if arg.dtype.is_float() => Self::FloatPointer,
            ArgKind::Tensor(_) => Self::IntegerPointer,
            ArgKind::Scalar(_) if arg.dtype.is_float() => Self::Float,
            ArgKind::Scalar(_) => Self::Integer,
        }
    }
}

/// Writes an entry's arguments as C expressions over a `hone_call`.
fn call_arguments(task: &Task, args: &[EntryArg], real: Option<Dtype>) -> String {
    let mut size_count = 0;
    let mut arguments = Vec::new();
    for arg in args {
        let value = match arg {
            EntryArg::Task { index, .. } => task_argument(task, *index, real),
            EntryArg::Size(_) => {
                size_count += 1;
                format!("call->sizes[{}].value", size_count - 1)
            }
            EntryArg::Workspace => "HONE_POINTER(call->workspace)".to_owned(),
            EntryArg::Stream => "HONE_POINTER(call->stream)".to_owned(),
        };
        arguments.push(labelled(arg, &value));
    }
    arguments.join(",")
}

fn task_argument(task: &Task, index: usize, real: Option<Dtype>) -> String {
    let arg = &task.workloads[0].args[index];
    let given = format!("call->args[{index}]");
    match CType::of(arg) {
        CType::FloatPointer if real.is_some() => format!("(real *){given}.data"),
        CType::FloatPointer | CType::IntegerPointer => format!("HONE_POINTER({given}.data)"),
        CType::Float => format!("({}){given}.number", c_type(real.unwrap_or(arg.dtype))),
        CType::Integer => format!("({}){given}.integer", c_type(arg.dtype)),
    }
}

fn declarations(storage: &str, sizes: &[String]) -> String {
    sizes
        .iter()
        .map(|name| format!("{storage} int64_t HONE_SIZE({name});\n"))
        .collect()
}

/// Puts an argument on a line of its own with its name, since a compiler quotes the line of an
/// error.
fn labelled(arg: &EntryArg, value: &str) -> String {
    let name = arg.to_string().replace("*/", "* /");
    format!("\n        /* {name} */ {value}")
}

/// Returns the C type of a scalar.
fn c_type(dtype: Dtype) -> String {
    let bits = 8 * dtype.bytes();
    match dtype.integer_range() {
        None if dtype == Dtype::Fp64 => "double".into(),
        None => "float".into(),
        Some(range) if *range.start() < 0 => format!("int{bits}_t"),
        Some(_) => format!("uint{bits}_t"),
    }
}

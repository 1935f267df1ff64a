//! What to compile: a candidate's files, our headers, and the few lines that join the two.

use hone_core::header::Header;
use hone_core::knobs::Knobs;
use hone_core::{Candidate, Dtype, Files, Language, Result, Stack, Task, text};
use serde::Serialize;

use super::plan::Passed;
use super::primitives;
use crate::toolchain::Compiler;

/// The folder for files of ours. No candidate's path can start with a dot.
pub const SUPPORT: &str = ".hone";
/// The file there that calls a plain function.
pub const CALLER: &str = "call-of-the-entry";

/// The room for a checker's complaint.
pub const COMPLAINT_BYTES: usize = 400;

/// Headers that device code includes by habit, and that NVRTC lacks or does not need.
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
                return Err(hone_core::Error::input(format!(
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

    /// A function of the task's own. Of a CUDA file, the task holds only the host code that the
    /// function needs.
    pub fn on_the_cpu(code: &Candidate) -> Result<Self> {
        let recipe = Self::host(code, Vec::new())?;
        Ok(if recipe.compiler == Compiler::Nvcc {
            Self {
                compiler: Compiler::Cpp,
                ..recipe
            }
        } else {
            recipe
        })
    }

    /// Defines each knob as a macro, unless the code has it as a typed constant. A flag would
    /// define it inside the compiler's own headers too, where a knob called `T` or `size`
    /// breaks them.
    #[must_use]
    pub fn with_knobs(mut self, knobs: &Knobs) -> Self {
        if knobs.iter().next().is_some() {
            let ours = if self.compiler == Compiler::Nvrtc {
                ""
            } else {
                "#include <hone.h>\n"
            };
            let mut as_macros = Vec::from_iter(knobs.iter());
            for (_, source) in self
                .files
                .iter_mut()
                .filter(|(path, _)| !path.starts_with(SUPPORT))
            {
                *source = knobs.with_constants_in(source);
                as_macros.retain(|knob| !knob.is_typed_constant_in(source));
            }
            let macros: String = as_macros
                .iter()
                .map(|knob| format!("#define {} {}\n", knob.name, knob.value))
                .collect();
            self.set_unit(
                "knobs",
                &format!("{ours}{macros}#include \"{}\"\n", self.unit),
            );
        }
        self
    }

    /// Adds a `hone_launch` that calls `entry`, a plain function, and before its first call,
    /// `setup`.
    #[must_use]
    pub fn calling(self, task: &Task, entry: &str, setup: Option<&str>, passed: &[Passed]) -> Self {
        let arguments = from_the_call(task, passed, None);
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

    /// Likewise for the task's own function, which gets its floating tensors as `real`.
    #[must_use]
    pub fn calling_over(self, real: Dtype, task: &Task, entry: &str, passed: &[Passed]) -> Self {
        let arguments = from_the_call(task, passed, Some(real));
        self.with_launcher(
            task,
            Some(real),
            &format!("HONE_CATCHING({entry}({arguments}));\nreturn 0;"),
        )
    }

    /// Likewise for the task's checker, whose complaint is copied into one more argument than the
    /// task has.
    #[must_use]
    pub fn calling_checker(self, task: &Task, entry: &str, passed: &[Passed]) -> Self {
        let arguments = from_the_call(task, passed, Some(Dtype::Fp64));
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
    pub fn launching(mut self, task: &Task, entry: &str, passed: &[Passed]) -> Self {
        self.support("launch.h", include_str!("../headers/launch.h"));
        let arguments = from_the_call(task, passed, None);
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
        passed: &[Passed],
        real: Dtype,
    ) -> Result<Self> {
        if let Some(size) = passed
            .iter()
            .find(|passed| !matches!(passed, Passed::Arg(_)))
        {
            return Err(hone_core::Error::input(format!(
                "it takes `{}`, which is no argument",
                size.name(task)
            )));
        }
        let args = &task.workloads[0].args;
        let declared = args.iter().enumerate().map(|(index, arg)| {
            match (arg.tensor().is_some(), arg.dtype.is_float()) {
                (true, true) => format!("real *a{index}"),
                (true, false) => format!("void *a{index}"),
                (false, true) => format!("real a{index}"),
                (false, false) => format!("{} a{index}", c_type(arg.dtype)),
            }
        });
        let arguments = labelled(task, passed, |passed| match passed {
            Passed::Arg(index)
                if args[*index].tensor().is_some() && !args[*index].dtype.is_float() =>
            {
                format!("HONE_POINTER(a{index})")
            }
            Passed::Arg(index) => format!("a{index}"),
            _ => unreachable!("a reference takes the task's arguments alone"),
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
        let asks = self
            .files
            .iter()
            .any(|(path, source)| !path.starts_with(SUPPORT) && source.contains("HONE_SIZE"));
        let everywhere = |name: &&String| {
            asks && task
                .workloads
                .iter()
                .all(|workload| workload.sizes.contains_key(*name))
        };
        task.workloads[0]
            .sizes
            .keys()
            .filter(everywhere)
            .cloned()
            .collect()
    }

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

/// The arguments of an entry, as expressions over a `hone_call`.
fn from_the_call(task: &Task, passed: &[Passed], real: Option<Dtype>) -> String {
    let mut sizes = 0..;
    let argument = |passed: &Passed| match passed {
        Passed::Arg(index) => {
            let (arg, given) = (
                &task.workloads[0].args[*index],
                format!("call->args[{index}]"),
            );
            match (arg.tensor().is_some(), arg.dtype.is_float()) {
                (true, true) if real.is_some() => format!("(real *){given}.data"),
                (true, _) => format!("HONE_POINTER({given}.data)"),
                (false, true) => format!("({}){given}.number", c_type(real.unwrap_or(arg.dtype))),
                (false, false) => format!("({}){given}.integer", c_type(arg.dtype)),
            }
        }
        Passed::Size(_) => format!("call->sizes[{}].value", sizes.next().unwrap_or(0)),
        Passed::Workspace => "HONE_POINTER(call->workspace)".to_owned(),
        Passed::Stream => "HONE_POINTER(call->stream)".to_owned(),
    };
    labelled(task, passed, argument)
}

fn declarations(storage: &str, sizes: &[String]) -> String {
    sizes
        .iter()
        .map(|name| format!("{storage} int64_t HONE_SIZE({name});\n"))
        .collect()
}

/// One argument a line, each with its name, since a compiler quotes the line that it objects to.
fn labelled(task: &Task, passed: &[Passed], mut argument: impl FnMut(&Passed) -> String) -> String {
    text::join(
        passed.iter().map(|passed| {
            format!(
                "\n        /* {} */ {}",
                passed.name(task).replace("*/", "* /"),
                argument(passed)
            )
        }),
        ",",
    )
}

/// For a scalar.
fn c_type(dtype: Dtype) -> String {
    match dtype {
        Dtype::Fp64 => "double".into(),
        _ if dtype.is_float() => "float".into(),
        _ if dtype
            .integer_range()
            .is_some_and(|range| *range.start() < 0) =>
        {
            format!("int{}_t", 8 * dtype.bytes())
        }
        _ => format!("uint{}_t", 8 * dtype.bytes()),
    }
}

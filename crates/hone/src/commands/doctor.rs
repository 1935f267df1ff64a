use hone_build::toolchain::{Compiler, Tool, Toolchain};
use hone_core::{Error, Result, Stack, text};
use hone_llm::{Api, Vendor};
use serde::Serialize;

use super::Status;
use crate::agents::AgentArgs;
use crate::options::Globals;
use crate::output;

/// Say what this machine can do, and how to get the rest
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone doctor\n  hone doctor --calibrate\n  hone doctor --try-model \
                  --agent anthropic"
)]
pub struct Args {
    /// Test the judge here, on kernels whose verdicts are known and on planted differences in time
    #[arg(long)]
    calibrate: bool,
    /// Only `corpus`, only `timing`, or only the corpus's cases whose name holds this text
    #[arg(long, requires = "calibrate", value_name = "PART")]
    only: Option<String>,
    /// How often a kernel is compared with itself on each of five workloads
    #[arg(long, requires = "calibrate", default_value_t = 40)]
    #[arg( value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    repeats: u16,
    /// Try the model that `hone run` would use, with one tiny tool call, which is paid for
    #[arg(long, conflicts_with = "calibrate")]
    try_model: bool,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(Serialize)]
struct Finding {
    name: &'static str,
    found: bool,
    detail: String,
    needed_for: String,
    remedy: Option<String>,
}

impl Finding {
    fn row(&self) -> [String; 3] {
        let state = if self.found { "ok" } else { "missing" };
        let mut detail = self.detail.clone();
        if let Some(remedy) = &self.remedy {
            detail += &format!("\nfor {}: {remedy}", self.needed_for);
        }
        [self.name.into(), state.into(), detail]
    }
    fn new(name: &'static str, needed_for: &str, looked: Result<String>) -> Self {
        let needed_for = needed_for.to_owned();
        match looked {
            Ok(detail) => Self {
                name,
                found: true,
                detail,
                needed_for,
                remedy: None,
            },
            Err(error) => Self {
                name,
                found: false,
                detail: error.message,
                needed_for,
                remedy: error.hint,
            },
        }
    }
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    if args.calibrate {
        return super::calibrate::execute(args.only.as_deref(), args.repeats.into(), globals).await;
    }
    if args.try_model {
        return super::try_model::execute(&args.agent, globals).await;
    }
    let mut findings = findings(globals);
    if let Some(program) = hone_sandbox::mps::needed_program() {
        let program = program.map(|path| path.display().to_string());
        findings.push(Finding::new(
            "mps",
            "a GPU in exclusive-process mode",
            program,
        ));
    }
    let has = |name: &str| {
        findings
            .iter()
            .any(|finding| finding.name == name && finding.found)
    };
    let lacks_mps = findings
        .iter()
        .any(|finding| finding.name == "mps" && !finding.found);
    let mut targets = Vec::new();
    if has("gpu") && has("nvrtc") && !lacks_mps {
        targets.push("cuda");
    }
    if has("cc") {
        targets.push("cpu");
    }
    let document = serde_json::json!({ "targets": targets, "components": findings });
    output::result(globals.json, &document, || {
        let table = output::table(&[], findings.iter().map(Finding::row));
        let ready = if targets.is_empty() {
            "no target yet".into()
        } else {
            targets.join(" and ")
        };
        format!("{table}\nReady to optimize for: {ready}")
    })?;
    Ok(Status::Done)
}

fn findings(globals: &Globals) -> Vec<Finding> {
    let toolchain = Toolchain::new(globals.python.clone());
    let cpu = hone_device::cpu_facts();
    let cpu = format!("{}, {}, {} cores", cpu.name, cpu.architecture, cpu.sm_count);
    let gpu = hone_device::cuda::probe();
    let described = |tool: &Tool| format!("{} ({})", tool.version, tool.path.display());
    let compiler = |compiler: Compiler, needed_for| {
        Finding::new(
            compiler.name(),
            needed_for,
            toolchain.find(compiler).map(described),
        )
    };
    let optional = |tool: Option<Tool>, remedy: &str| {
        tool.as_ref()
            .map(described)
            .ok_or_else(|| Error::machine("not found").hint(remedy))
    };
    let driver = gpu.clone().map(|gpu| {
        let release = hone_device::cuda::driver_release();
        text::join(release.into_iter().chain(gpu.driver), ", ")
    });
    let gpu = gpu.map(|gpu| {
        format!(
            "{}, {}, {} SMs, {}",
            gpu.name,
            gpu.architecture,
            gpu.sm_count,
            text::size(gpu.memory_bytes)
        )
    });
    let python = toolchain.interpreter().map(|python| {
        let path = python.executable.display();
        format!("Python {} ({path})", python.version)
    });
    let stack =
        |name, stack: Stack, needed_for| Finding::new(name, needed_for, locate(&toolchain, stack));
    let confinement = match hone_sandbox::confine::unprotected().join("\n") {
        gaps if gaps.is_empty() => {
            Ok("kernels and compilers get no network, no keys and none of your files".to_owned())
        }
        gaps => Err(Error::machine(gaps)
            .hint("use a newer Linux, or a container that holds nothing of value")),
    };
    let mut findings = vec![
        Finding::new("cpu", "CPU kernels", Ok(cpu)),
        compiler(Compiler::C, "C kernels and references"),
        compiler(Compiler::Cpp, "C++ kernels, and nvcc"),
        Finding::new("driver", "CUDA kernels", driver),
        Finding::new(
            "gpu",
            "CUDA kernels",
            gpu.map_err(|_| Error::machine("none can be used")),
        ),
        compiler(Compiler::Nvrtc, "CUDA kernels"),
        compiler(Compiler::Nvcc, "CUDA kernels with a host launcher"),
        Finding::new(
            "profiler",
            "profiling a kernel",
            optional(
                toolchain.cuda_program("ncu"),
                "install Nsight Compute, and put `ncu` on PATH",
            ),
        ),
        Finding::new(
            "sanitizer",
            "finding out-of-bounds reads and races before a promotion",
            optional(
                toolchain.cuda_program("compute-sanitizer"),
                "install the CUDA toolkit's `compute-sanitizer`",
            ),
        ),
        Finding::new("python", "Python tasks and kernels", python),
        stack("torch", Stack::Torch, "Python tasks and kernels"),
        stack("triton", Stack::Triton, "Triton"),
        stack("cute-dsl", Stack::CuteDsl, "CuTe DSL"),
        stack("tilelang", Stack::Tilelang, "TileLang"),
        stack("cutlass", Stack::Cutlass, "CUTLASS and CuTe"),
        stack("thunderkittens", Stack::Thunderkittens, "ThunderKittens"),
    ];
    findings.extend(Api::vendors().into_iter().map(key_finding));
    findings.push(Finding::new(
        "confinement",
        "running code that nobody has read",
        confinement,
    ));
    findings
}

fn key_finding(vendor: &Vendor) -> Finding {
    let variable = vendor.key_variables[0];
    let looked = match std::env::var(variable) {
        Ok(key) if !key.trim().is_empty() => Ok("set".to_owned()),
        _ => Err(Error::machine("not set").hint(format!("export {variable}=…"))),
    };
    Finding::new(variable, &format!("`--agent {}`", vendor.name), looked)
}

/// Says where `stack` is installed.
fn locate(toolchain: &Toolchain, stack: Stack) -> Result<String> {
    let folders = hone_build::stacks::require(toolchain, stack, &[]).map_err(|error| Error {
        message: "not found".into(),
        ..error
    })?;
    Ok(match folders.first() {
        Some(folder) => folder.display().to_string(),
        None => "installed there".to_owned(),
    })
}

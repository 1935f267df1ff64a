//! Building the task's own code: its baseline, reference, generator, script and custom checker.

use std::sync::Arc;

use hone_core::task::Function;
use hone_core::{Dtype, Error, JudgeError, JudgeResult, Result, Target, Task, text};

use crate::builder::Builder;
use crate::plan::BuildPlan;
use crate::program::Program;
use crate::python::PythonRole;
use crate::recipe::Recipe;

#[derive(Clone)]
pub struct TaskPrograms {
    pub baseline: Arc<Program>,
    pub reference: ReferencePrograms,
    /// The script that makes the inputs.
    pub provider: Option<Arc<Program>>,
    pub generator: Option<Arc<Program>>,
    pub checker: Option<Arc<Program>>,
    /// On a GPU, the cubin of [`device_operations`].
    pub operations: Option<Arc<[u8]>>,
    /// What the user should know of how the reference is run.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub enum ReferencePrograms {
    C {
        double: Arc<Program>,
        float: Arc<Program>,
    },
    Python {
        float64: Arc<Program>,
        as_written: Arc<Program>,
    },
    /// Nothing can run in float64, so the expected output is this program's, in the task's dtypes.
    Narrow(Arc<Program>),
}

impl TaskPrograms {
    pub fn build(task: &Task, builder: &Builder) -> Result<Self> {
        let mut notes = Vec::new();
        let (baseline, reference) = std::thread::scope(|scope| {
            let baseline =
                scope.spawn(|| builder.build(BuildPlan::candidate(task, &task.baseline)));
            let reference = build_reference(task, builder, &mut notes);
            (baseline.join().expect("building does not panic"), reference)
        });
        let baseline = baseline.map_err(|error| error.into_task_error("the baseline"))?;
        let reference = reference.map_err(|error| error.into_task_error("the reference"))?;
        let mut programs = Self {
            reference: reference.unwrap_or_else(|| ReferencePrograms::Narrow(baseline.clone())),
            baseline,
            provider: None,
            generator: None,
            checker: None,
            operations: None,
            notes,
        };
        let build = |plan, subject| {
            builder
                .build(plan)
                .map_err(|error| error.into_task_error(subject))
        };
        if let Some(generator) = &task.generator {
            let plan = BuildPlan::generator(task, generator);
            programs.generator = Some(build(plan, "the generator")?);
        }
        if let Some(script) = &task.script {
            let plan = BuildPlan::python(task, &script.provider, PythonRole::Kernel);
            programs.provider = Some(build(Ok(plan), "the script")?);
        }
        if let Some(checker) = &task.checker {
            let plan = BuildPlan::checker(task, &checker.function);
            programs.checker = Some(build(plan, "the checker")?);
        }
        Ok(programs)
    }
}

fn build_reference(
    task: &Task,
    builder: &Builder,
    notes: &mut Vec<String>,
) -> JudgeResult<Option<ReferencePrograms>> {
    let Some(function) = &task.reference else {
        let note = "the task has no reference, so candidates are judged against the baseline's \
                    outputs";
        notes.push(note.into());
        return Ok(None);
    };
    if function.code.is_python() {
        python_reference(task, function, builder, notes).map(Some)
    } else {
        c_reference(task, function, builder, notes).map(Some)
    }
}

fn python_reference(
    task: &Task,
    function: &Function,
    builder: &Builder,
    notes: &mut Vec<String>,
) -> JudgeResult<ReferencePrograms> {
    let build = |role| builder.build(Ok(BuildPlan::python(task, function, role)));
    let as_written = build(PythonRole::Kernel)?;
    let obstacle = task
        .workloads
        .iter()
        .find_map(|workload| workload.scripted.as_ref()?.narrow_because.as_ref());
    let Some(obstacle) = obstacle else {
        let float64 = build(PythonRole::Float64)?;
        return Ok(ReferencePrograms::Python {
            float64,
            as_written,
        });
    };
    if task.is_random() {
        let note = "the task is random: every side gets the same seed, and one that draws other \
                    numbers is undecidable";
        notes.push(note.into());
    } else {
        notes.push(format!(
            "the reference cannot run in float64 ({obstacle}), so candidates are judged against \
             its outputs as they are"
        ));
    }
    Ok(ReferencePrograms::Narrow(as_written))
}

/// A C reference runs on the GPU if it marks its parallel loops and is valid device code.
fn c_reference(
    task: &Task,
    function: &Function,
    builder: &Builder,
    notes: &mut Vec<String>,
) -> JudgeResult<ReferencePrograms> {
    let build = |target| {
        let plans = [Dtype::Fp64, Dtype::Fp32]
            .map(|real| BuildPlan::reference(task, function, real, target));
        let [double, float] = builder.build_each(plans);
        Ok(ReferencePrograms::C {
            double: double?,
            float: float?,
        })
    };
    if task.target == Target::Cpu {
        return build(Target::Cpu);
    }
    let mut sources = function.code.files.values();
    let obstacle = if sources.any(|source| source.contains("hone_parallel_for")) {
        match build(Target::Cuda) {
            Err(JudgeError::Rejected(rejection)) => {
                let reason = text::first_line(&rejection.reason);
                format!("it does not build for the GPU ({reason})")
            }
            built => return built,
        }
    } else {
        "it has no `hone_parallel_for` loop".to_owned()
    };
    notes.push(format!(
        "the reference runs on the CPU, which is slower, since {obstacle}"
    ));
    build(Target::Cpu)
}

/// Builds the cubin with which the judge server makes inputs and compares outputs on a GPU.
pub fn device_operations(builder: &Builder) -> Result<Vec<u8>> {
    let recipe = Recipe::device(&hone_device::ops::cuda_source(), None, Vec::new());
    match builder.compile(&recipe) {
        Ok(artifact) => Ok(fs_err::read(artifact.path)?),
        Err(error) => {
            let reason = error.into_rejection()?.reason;
            Err(
                Error::machine(format!("NVRTC cannot build for this GPU: {reason}"))
                    .hint("install a newer NVRTC, or set CUDA_HOME"),
            )
        }
    }
}

//! The task's own code, built.

use std::sync::Arc;

use hone_core::task::Function;
use hone_core::{Dtype, Error, Result, Target, Task, text};

use crate::stop::{Judged, Stop};
use crate::{Builder, Plan, Program, Purpose, Recipe};

#[derive(Clone)]
pub struct Programs {
    pub baseline: Arc<Program>,
    pub reference: Reference,
    pub provider: Option<Arc<Program>>,
    pub generator: Option<Arc<Program>>,
    pub checker: Option<Arc<Program>>,
    /// On a GPU, the cubin of [`device_operations`].
    pub operations: Option<Arc<[u8]>>,
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub enum Reference {
    C {
        double: Arc<Program>,
        float: Arc<Program>,
    },
    Python {
        float64: Arc<Program>,
        as_written: Arc<Program>,
    },
    /// Nothing can be run in float64, so the truth is this program's output at the task's own
    /// dtypes.
    Narrow(Arc<Program>),
}

impl Programs {
    pub fn build(task: &Task, builder: &Builder) -> Result<Self> {
        let mut notes = Vec::new();
        let ([baseline], reference) = std::thread::scope(|scope| {
            let baseline = scope.spawn(|| builder.each([Plan::candidate(task, &task.baseline)]));
            let build = |function: &Function| match function.code.is_python() {
                true => python_reference(task, function, builder, &mut notes),
                false => c_reference(task, function, builder, &mut notes),
            };
            let reference = task.reference.as_ref().map(build);
            (baseline.join().expect("building does not panic"), reference)
        });
        let baseline = baseline.map_err(|stop| stop.blaming("the baseline"))?;
        let reference = reference
            .transpose()
            .map_err(|stop| stop.blaming("the reference"))?
            .unwrap_or_else(|| {
                notes.push(
                    "the task has no reference, so candidates are judged against the baseline's \
                     outputs"
                        .into(),
                );
                Reference::Narrow(Arc::clone(&baseline))
            });
        let one = |plan, whose| {
            let [built] = builder.each([plan]);
            built.map_err(|stop| stop.blaming(whose))
        };
        let generator = task
            .generator
            .as_ref()
            .map(|generator| one(Plan::generator(task, generator), "the generator"));
        let provider = task.script.as_ref().map(|script| {
            one(
                Ok(Plan::python(task, &script.provider, Purpose::Kernel)),
                "the script",
            )
        });
        let checker = task
            .checker
            .as_ref()
            .map(|checker| one(Plan::checker(task, &checker.function), "the checker"));
        let (generator, provider, checker) = (
            generator.transpose()?,
            provider.transpose()?,
            checker.transpose()?,
        );
        Ok(Self {
            baseline,
            reference,
            generator,
            provider,
            checker,
            operations: None,
            notes,
        })
    }
}

fn python_reference(
    task: &Task,
    function: &Function,
    builder: &Builder,
    notes: &mut Vec<String>,
) -> Judged<Reference> {
    let [float64, as_written] = builder.each(
        [Purpose::Float64, Purpose::Kernel]
            .map(|purpose| Ok(Plan::python(task, function, purpose))),
    );
    let Some(why) = task
        .workloads
        .iter()
        .find_map(|workload| workload.scripted.as_ref()?.narrow_because.as_ref())
    else {
        return Ok(Reference::Python {
            float64: float64?,
            as_written: as_written?,
        });
    };
    notes.push(match task.is_random() {
        true => "the task is random: every side gets the same seed, and one that draws other \
                 numbers is undecidable"
            .into(),
        false => format!(
            "the reference cannot run in float64 ({why}), so candidates are judged against its \
             outputs as they are"
        ),
    });
    Ok(Reference::Narrow(as_written?))
}

/// On the GPU if it says which loops are parallel and is valid device code; otherwise on the CPU.
fn c_reference(
    task: &Task,
    function: &Function,
    builder: &Builder,
    notes: &mut Vec<String>,
) -> Judged<Reference> {
    let build = |target| {
        let [double, float] = builder.each(
            [Dtype::Fp64, Dtype::Fp32].map(|real| Plan::reference(task, function, real, target)),
        );
        Ok(Reference::C {
            double: double?,
            float: float?,
        })
    };
    if task.target == Target::Cpu {
        return build(Target::Cpu);
    }
    let why = if function
        .code
        .files
        .values()
        .any(|source| source.contains("hone_parallel_for"))
    {
        match build(Target::Cuda) {
            Err(Stop::Rejected(rejection)) => {
                format!(
                    "it does not build for the GPU ({})",
                    text::first_line(&rejection.reason)
                )
            }
            built => return built,
        }
    } else {
        "it has no `hone_parallel_for` loop".to_owned()
    };
    notes.push(format!(
        "the reference runs on the CPU, which is slower, since {why}"
    ));
    build(Target::Cpu)
}

/// The cubin with which the judge server makes inputs and compares outputs on a GPU.
pub fn device_operations(builder: &Builder) -> Result<Vec<u8>> {
    let recipe = Recipe::device(&hone_device::ops::cuda_source(), None, Vec::new());
    let artifact = Stop::split(builder.artifact(&recipe))?.map_err(|rejection| {
        Error::machine(format!(
            "NVRTC cannot build for this GPU: {}",
            rejection.reason
        ))
        .hint("install a newer NVRTC, or set CUDA_HOME")
    })?;
    Ok(fs_err::read(artifact.path)?)
}

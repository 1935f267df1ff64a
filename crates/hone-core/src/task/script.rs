//! Tasks whose inputs are made by Python: other people's formats, and a `task.toml` with `inputs`.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

use super::{Arg, ArgKind, DtypeSpec, Function, Param, ParamKind, TensorSpec, Workload};
use crate::{Expr, Files, Precision, Result, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
pub enum Format {
    #[serde(rename = "hone")]
    #[strum(serialize = "hone")]
    Own,
    #[serde(rename = "kernelbench")]
    KernelBench,
    #[serde(rename = "gpu_mode")]
    #[strum(serialize = "GPU MODE")]
    GpuMode,
    #[serde(rename = "flashinfer")]
    #[strum(serialize = "FlashInfer Trace")]
    FlashInfer,
    #[serde(rename = "sol_execbench")]
    #[strum(serialize = "SOL-ExecBench")]
    SolExecBench,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub format: Format,
    /// For the format's part of the Python host.
    pub settings: Value,
    /// The code that makes the inputs, and the function or module whose call shows what the
    /// outputs are.
    pub provider: Function,
    /// With none, each workload's follows from its inputs.
    pub precision: Option<Precision>,
}

impl Script {
    /// Beside an `inputs.py`, the values of recorded calls. It is one of the provider's files.
    pub const RECORDED_FILE: &str = "recorded.json";
    /// 64 MiB of compressed values, in base64.
    pub const MAX_RECORDED_BYTES: usize = 96 << 20;

    /// The provider's files that a kernel may import. Recorded values are only for making inputs.
    pub fn importable_files(&self) -> Files {
        let files = self
            .provider
            .code
            .files
            .iter()
            .filter(|(path, _)| !path.ends_with(Self::RECORDED_FILE));
        files
            .map(|(path, text)| (path.clone(), text.clone()))
            .collect()
    }
}

/// A script's side of one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scripted {
    /// What the script is asked to make inputs for.
    pub case: Value,
    /// How the host puts the flat arguments together into a call.
    pub plan: Option<Value>,
    /// Why the reference cannot run in float64, if it cannot.
    pub narrow_because: Option<String>,
    /// The reference draws from torch's generator.
    pub random: bool,
    /// How many of the workload's sizes were there before it was described.
    declared_sizes: usize,
}

impl Scripted {
    /// Whether one argument is a view of another.
    pub fn shares_memory(&self) -> bool {
        fn has_view(node: &Value) -> bool {
            match node {
                Value::Object(fields) => {
                    fields.contains_key("view") || fields.values().any(has_view)
                }
                Value::Array(items) => items.iter().any(has_view),
                _ => false,
            }
        }
        self.plan.as_ref().is_some_and(has_view)
    }

    /// A trace's case keeps its sizes under `axes`. A `task.toml`'s is nothing else.
    pub(super) fn case_with(&self, sizes: &Scope) -> Value {
        let mut case = self.case.clone();
        let place = if case.get("axes").is_some_and(Value::is_object) {
            &mut case["axes"]
        } else {
            &mut case
        };
        *place = serde_json::json!(sizes);
        case
    }
}

impl Workload {
    /// A workload that is not described yet.
    pub fn scripted(name: String, weight: f64, sizes: Scope, case: Value) -> Self {
        let scripted = Some(Scripted {
            case,
            declared_sizes: sizes.len(),
            ..Scripted::default()
        });
        let (precision, derived, args, flops) =
            (Precision::Fp32, Default::default(), Vec::new(), None);
        Self {
            name,
            weight,
            precision,
            sizes,
            derived,
            args,
            flops,
            scripted,
        }
    }

    pub fn is_random(&self) -> bool {
        self.scripted
            .as_ref()
            .is_some_and(|scripted| scripted.random)
    }

    /// Whether the argument at `index` is a parameter or a buffer of the task's module.
    pub fn is_weight(&self, index: usize) -> bool {
        let state = self
            .scripted
            .as_ref()
            .and_then(|scripted| scripted.plan.as_ref()?.get("state")?.as_object());
        state.is_some_and(|state| state.values().any(|place| *place == index))
    }

    /// Without those that describing it added.
    pub(crate) fn declared_sizes(&self) -> Scope {
        let count = self
            .scripted
            .as_ref()
            .map_or(usize::MAX, |scripted| scripted.declared_sizes);
        self.sizes
            .iter()
            .take(count)
            .map(|(name, size)| (name.clone(), *size))
            .collect()
    }

    /// Takes the arguments that running the script showed. Each extent, but a weight's, becomes a
    /// size such as `x_0`, for a native kernel's launch to refer to.
    pub fn describe(&mut self, args: Vec<Arg>, weights: &[usize], precision: Option<Precision>) {
        for (_, arg) in args
            .iter()
            .enumerate()
            .filter(|(place, _)| !weights.contains(place))
        {
            for (axis, extent) in arg
                .tensor()
                .iter()
                .flat_map(|tensor| tensor.shape.iter().enumerate())
            {
                self.sizes
                    .entry(format!("{}_{axis}", arg.name))
                    .or_insert(*extent as i64);
            }
        }
        self.precision = precision.unwrap_or_else(|| Self::default_precision(&args));
        self.args = args;
    }

    /// The arguments of a described workload, over the sizes that [`Self::describe`] made.
    pub fn params(&self) -> Result<Vec<Param>> {
        let param = |arg: &Arg| {
            let kind = match &arg.kind {
                ArgKind::Scalar(value) => ParamKind::Scalar(value.to_string().parse()?),
                ArgKind::Tensor(tensor) => {
                    let extent =
                        |(axis, extent): (usize, &usize)| match format!("{}_{axis}", arg.name) {
                            size if self.sizes.contains_key(&size) => size.parse(),
                            _ => Ok(Expr::from(*extent as i64)),
                        };
                    let is_dense = tensor.strides == super::Tensor::row_major(&tensor.shape);
                    ParamKind::Tensor(TensorSpec {
                        role: tensor.role,
                        shape: tensor
                            .shape
                            .iter()
                            .enumerate()
                            .map(extent)
                            .collect::<Result<_>>()?,
                        strides: (!is_dense).then(|| {
                            tensor
                                .strides
                                .iter()
                                .map(|stride| Expr::from(*stride as i64))
                                .collect()
                        }),
                        valid: None,
                        values: None,
                        fixed: tensor.fixed,
                    })
                }
            };
            Ok(Param {
                name: arg.name.clone(),
                dtype: DtypeSpec::Fixed(arg.dtype),
                kind,
            })
        };
        self.args.iter().map(param).collect()
    }
}

//! Tasks whose inputs are made by Python: other people's formats, and a `task.toml` with `inputs`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::format::Format;
use super::function::Function;
use crate::{Files, Precision, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub format: Format,
    /// Passed to the format's Python adapter, which alone knows what it holds.
    pub settings: Value,
    /// The code that makes the inputs, and the function or module whose call shows what the
    /// outputs are.
    pub provider: Function,
    /// With `None`, each workload's precision follows from its inputs.
    pub precision: Option<Precision>,
}

impl Script {
    /// The file beside an `inputs.py` that holds the values of recorded calls. It is one of the
    /// provider's files.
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

/// What the Python host needs to know of one workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scripted {
    /// What the script is asked to make inputs for.
    pub case: Value,
    /// How the host puts the flat arguments together into a call.
    pub plan: Option<Value>,
    /// Why the reference cannot run in float64, if it cannot.
    pub narrow_because: Option<String>,
    /// Whether the reference draws from torch's random generator.
    pub random: bool,
    /// The most GPU memory that describing it took, in whole GiB. That shows its intermediates.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub peak_gib: u32,
    /// How many of the workload's sizes were there before it was described.
    pub(super) declared_sizes: usize,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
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

    /// Returns the case at other sizes. A case holds its sizes under `axes`, or else is nothing but
    /// its sizes.
    pub(super) fn case_with(&self, sizes: &Scope) -> Value {
        let mut case = self.case.clone();
        if case.get("axes").is_some_and(Value::is_object) {
            case["axes"] = serde_json::json!(sizes);
        } else {
            case = serde_json::json!(sizes);
        }
        case
    }
}

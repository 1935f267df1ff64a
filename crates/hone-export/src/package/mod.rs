//! A kernel as a package that needs no `hone`: a torch custom op, a C library, tests and a
//! benchmark.

mod entry;
mod from_scratch;
mod functions;
pub(crate) mod imports;
mod native;
mod paths;
pub(crate) mod python;
pub(crate) mod rules;
mod shapes;
pub(crate) mod signature;

use std::collections::BTreeSet;

use hone_core::dispatch::Branch;
use hone_core::{Candidate, DeviceFacts, Files, Result, Task, text};
use serde_json::Value;

pub use self::paths::without_paths;
use self::signature::Signature;

/// What Python or C would take for something else.
const RESERVED: &str = "and as assert async await baseline break cdiv class continue def del elif \
                        else except finally for from global if import in is lambda max min \
                        next_pow2 nonlocal not or pass raise return round_up sqrt torch try while \
                        with yield None True False auto bool case char const default delete do \
                        double enum extern float goto int long new operator register short signed \
                        sizeof static struct switch template this typedef union unsigned void \
                        volatile stream workspace";

pub struct Order<'a> {
    pub task: &'a Task,
    pub best: &'a Candidate,
    pub device: &'a DeviceFacts,
    /// What `triton.autotune` chose for a kernel.
    pub pins: &'a dyn Fn(&Candidate) -> Result<Option<Value>>,
    /// The last race's, by workload.
    pub speedups: &'a [f64],
    /// Then it holds nothing of the baseline, and refuses the calls that the baseline would get.
    pub from_scratch: bool,
}

pub struct Package {
    /// As Python imports it.
    pub module: String,
    pub function: String,
    /// A call of it, with its parameters' names.
    pub call: String,
    pub has_library: bool,
    /// Where it has been verified, in words.
    pub verified: Vec<String>,
    /// The Python packages that it imports, and does not hold.
    pub required: BTreeSet<String>,
    pub files: Files,
}

/// What both languages are written from.
struct Subject<'a> {
    order: &'a Order<'a>,
    signatures: Vec<Signature<'a>>,
    function: String,
    module: String,
    /// The best's kernels.
    parts: Vec<Branch<Candidate>>,
}

impl Order<'_> {
    /// Whether the C library can fall back on the baseline.
    fn has_native_baseline(&self) -> bool {
        !self.from_scratch && !self.task.baseline.is_python()
    }
}

pub fn of(order: &Order) -> Result<Package> {
    let name = order
        .task
        .name
        .to_lowercase()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let name = name
        .trim_start_matches(|letter: char| !letter.is_ascii_alphabetic())
        .trim_end_matches('_');
    let function = identifier(if name.is_empty() { "kernel" } else { name });
    let module = format!("{}_kernel", function.trim_end_matches('_'));
    let subject = Subject {
        order,
        signatures: Signature::all(order.task)?,
        parts: order.best.parts()?,
        function,
        module,
    };
    let library = native::files(&subject)?;
    let (mut files, required) = python::files(&subject)?;
    let has_library = !library.is_empty();
    files.extend(
        library
            .into_iter()
            .map(|(path, text)| (format!("{}/native/{path}", subject.module), text)),
    );
    let call = entry::call(&subject);
    let verified = verified(&subject.signatures);
    Ok(Package {
        module: subject.module,
        function: subject.function,
        call,
        has_library,
        verified,
        required,
        files,
    })
}

fn verified(signatures: &[Signature]) -> Vec<String> {
    if let [only] = signatures {
        return only.in_words().filter(|words| !words.is_empty()).collect();
    }
    // Only the arguments tell one signature from another.
    let mut lines = Vec::new();
    for signature in signatures {
        let given = signature
            .params
            .iter()
            .zip(&signature.given)
            .filter(|(_, is_given)| **is_given);
        let params = text::join(given.map(|(param, _)| param), "; ");
        lines.extend(signature.in_words().map(|words| match words.is_empty() {
            true => params.clone(),
            false => format!("{params}; where {words}"),
        }));
    }
    lines
}

fn identifier(name: &str) -> String {
    format!(
        "{name}{}",
        if RESERVED.split_whitespace().any(|word| word == name) {
            "_"
        } else {
            ""
        }
    )
}

//! A kernel as a package that needs no `hone`: a torch custom op, a C library, tests and a benchmark.

mod entry;
mod native;
mod python;
mod signature;

use hone_core::dispatch::Branch;
use hone_core::{Candidate, DeviceFacts, Files, Result, Task, text};
use serde_json::Value;

use self::signature::Signature;

/// What Python or C would take for something else.
const RESERVED: &str = "and as assert async await baseline break cdiv class continue def del elif else except finally for from global if \
    import in is lambda max min next_pow2 nonlocal not or pass raise return round_up sqrt torch try while with yield None True False \
    auto bool case char const default delete do double enum extern float goto int long new operator register short signed sizeof static \
    struct switch template this typedef union unsigned void volatile stream workspace";

pub struct Order<'a> {
    pub task: &'a Task,
    pub best: &'a Candidate,
    pub device: &'a DeviceFacts,
    /// What `triton.autotune` chose for a kernel.
    pub pins: &'a dyn Fn(&Candidate) -> Result<Option<Value>>,
    /// The last race's, by workload.
    pub speedups: &'a [f64],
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
    pub files: Files,
}

/// What both languages are written from.
struct Subject<'a> {
    order: &'a Order<'a>,
    signature: Signature,
    function: String,
    module: String,
    /// The best's kernels.
    parts: Vec<Branch<Candidate>>,
}

pub fn of(order: &Order) -> Result<Package> {
    let name = order.task.name.to_lowercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let name = name.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic()).trim_end_matches('_');
    let function = identifier(if name.is_empty() { "kernel" } else { name });
    let module = format!("{}_kernel", function.trim_end_matches('_'));
    let subject =
        Subject { order, signature: Signature::of(order.task)?, parts: order.best.parts()?, function, module };
    let (library, (mut files, call)) = (native::files(&subject)?, python::files(&subject)?);
    let has_library = !library.is_empty();
    files.extend(library.into_iter().map(|(path, text)| (format!("{}/native/{path}", subject.module), text)));
    let Subject { signature, function, module, .. } = subject;
    let in_words = |region: &signature::Region| {
        let dtypes = signature.dtypes.keys().zip(&region.dtypes).map(|(name, dtype)| format!("{name} == {dtype}"));
        text::join(dtypes.chain(region.tests.iter().map(ToString::to_string)), " && ")
    };
    let verified = signature.regions.iter().map(in_words).filter(|words| !words.is_empty()).collect();
    Ok(Package { module, function, call, has_library, verified, files })
}

fn identifier(name: &str) -> String {
    format!("{name}{}", if RESERVED.split_whitespace().any(|word| word == name) { "_" } else { "" })
}

//! Other people's task formats, read unchanged. Each becomes a task with a script.

mod gpu_mode;
mod kernelbench;
mod trace;

use hone_core::task::{Format, Function, Rival, Script, Workload};
use hone_core::{Candidate, Target, Task};
use serde_json::Value;

pub use self::gpu_mode::read as gpu_mode;
pub use self::kernelbench::{is_kernelbench, read as kernelbench};
pub use self::trace::{is_definition, read as trace, solution};

/// What every format gives.
struct Parts {
    name: String,
    description: String,
    format: Format,
    settings: Value,
    reference: Function,
    /// The reference, written as the format's solutions are.
    baseline: Function,
    workloads: Vec<Workload>,
}

impl Parts {
    fn into_task(self, target: Target) -> Task {
        let Self {
            name,
            description,
            format,
            settings,
            reference,
            baseline,
            workloads,
        } = self;
        Task {
            checkout: None,
            gradients: false,
            saved: Default::default(),
            name,
            description,
            target,
            params: Vec::new(),
            ranges: Default::default(),
            workloads,
            baseline: entered_by(baseline.code, &baseline.symbol),
            start: None,
            generator: None,
            include: Vec::new(),
            data: Default::default(),
            rivals: vec![compiled(&reference)],
            script: Some(Script {
                format,
                settings,
                provider: reference.clone(),
                precision: None,
            }),
            reference: Some(reference),
            build: None,
            origin: None,
            rules: Default::default(),
            checker: None,
            flops: None,
        }
    }
}

/// `code`, with a header that names `symbol` in place of any entry that it names.
fn entered_by(code: Candidate, symbol: &str) -> Candidate {
    let others = code
        .source()
        .lines()
        .filter(|line| !line.contains("hone: entry"));
    code.with_source(others.flat_map(|line| [line, "\n"]).collect())
        .with_header_lines(&format!("// hone: entry = {symbol}\n"))
}

/// torch.compile on a Python function, or on a module's `forward`, for each shape apart.
pub fn compiled(Function { code, symbol }: &Function) -> Rival {
    let compiling = format!(
        "{}\nif isinstance({symbol}, type):\n    {symbol}.forward = \
         _compiled({symbol}.forward)\nelse:\n    {symbol} = _compiled({symbol})\n",
        include_str!("../../../templates/compiled.py")
    );
    Rival {
        name: "torch.compile".into(),
        kernel: entered_by(
            code.with_source(format!("{}\n{compiling}", code.source())),
            symbol,
        ),
    }
}

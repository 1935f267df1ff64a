//! The rivals that torch itself offers to a task whose reference is in Python.

use hone_core::task::{Function, Rival};
use hone_core::{Candidate, Target};

use crate::entry::with_entry;

const COMPILED: &str = include_str!("../../templates/compiled.py");
/// With this, cuDNN times its algorithms on each new shape, where it would otherwise guess.
const CUDNN_BENCHMARK: &str = "import torch as _torch\n_torch.backends.cudnn.benchmark = True\n";
const CONVOLUTIONS: [&str; 6] = [
    "conv1d",
    "conv2d",
    "conv3d",
    "convtranspose",
    "conv_transpose",
    "convolution(",
];

/// One way to call torch.compile.
struct Mode {
    name: &'static str,
    autotunes: bool,
    uses_pdl: bool,
}

const DEFAULT_MODE: Mode = Mode {
    name: "torch.compile",
    autotunes: false,
    uses_pdl: false,
};
const GPU_MODES: [Mode; 3] = [
    Mode {
        name: "torch.compile+PDL",
        autotunes: false,
        uses_pdl: true,
    },
    Mode {
        name: "max-autotune",
        autotunes: true,
        uses_pdl: false,
    },
    Mode {
        name: "max-autotune+PDL",
        autotunes: true,
        uses_pdl: true,
    },
];

/// Each rival's name, and the reference's code as that rival runs it. A task is read without its
/// device, so a mode that the device or its torch lacks says so when it is imported.
pub fn of(reference: &Function, target: Target) -> Vec<Rival> {
    let rival = |name: &str, added: &str| {
        let code = &reference.code;
        let code = code.with_source(format!("{}\n{added}", code.source()));
        Rival::new(name, with_entry(&code, &reference.symbol))
    };
    let symbol = &reference.symbol;
    let mut rivals = vec![rival(DEFAULT_MODE.name, &DEFAULT_MODE.applied_to(symbol))];
    if target == Target::Cpu {
        return rivals;
    }
    let convolves = has_convolution(&reference.code);
    for mode in GPU_MODES {
        let mut added = mode.applied_to(symbol);
        if convolves && mode.autotunes {
            added += CUDNN_BENCHMARK;
        }
        rivals.push(rival(mode.name, &added));
    }
    if convolves {
        rivals.push(rival("cudnn.benchmark", CUDNN_BENCHMARK));
    }
    rivals
}

impl Mode {
    /// Python that compiles a function, or a module's `forward`, separately for each shape.
    fn applied_to(&self, symbol: &str) -> String {
        let python = |flag| if flag { "True" } else { "False" };
        let options = format!(
            "autotunes={}, uses_pdl={}",
            python(self.autotunes),
            python(self.uses_pdl)
        );
        format!(
            "{COMPILED}\nif isinstance({symbol}, type):\n    \
             {symbol}.forward = _compiled({symbol}.forward, {options})\nelse:\n    \
             {symbol} = _compiled({symbol}, {options})\n"
        )
    }
}

fn has_convolution(code: &Candidate) -> bool {
    code.files.values().any(|source| {
        let source = source.to_lowercase();
        CONVOLUTIONS.iter().any(|call| source.contains(call))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rivals_of(body: &str, target: Target) -> Vec<Rival> {
        let reference = Function {
            code: Candidate::single("f.py", format!("def f(x, w): return {body}\n")),
            symbol: "f".into(),
        };
        of(&reference, target)
    }

    fn names_with<'a>(rivals: &'a [Rival], code: &str) -> Vec<&'a str> {
        let having = rivals.iter().filter(|it| it.kernel.source().contains(code));
        having.map(|rival| rival.name.as_str()).collect()
    }

    #[test]
    fn a_gpu_gets_each_mode_with_pdl_and_without_and_the_cpu_only_the_default() {
        let rivals = rivals_of("x * w", Target::Cuda);
        assert_eq!(rivals.len(), 4);
        assert_eq!(
            names_with(&rivals, "autotunes=True"),
            ["max-autotune", "max-autotune+PDL"]
        );
        assert_eq!(
            names_with(&rivals, "uses_pdl=True"),
            ["torch.compile+PDL", "max-autotune+PDL"]
        );
        assert_eq!(rivals_of("F.conv2d(x, w)", Target::Cpu).len(), 1);
    }

    #[test]
    fn a_convolution_is_also_raced_with_cudnns_benchmark_mode() {
        let rivals = rivals_of("nn.ConvTranspose3d(3, 3, 1)(x)", Target::Cuda);
        assert_eq!(
            names_with(&rivals, "cudnn.benchmark = True"),
            ["max-autotune", "max-autotune+PDL", "cudnn.benchmark"]
        );
        assert!(!names_with(&rivals, "_compiled").contains(&"cudnn.benchmark"));
    }
}

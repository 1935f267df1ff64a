//! The families of operators, each of which is a topic: how code calls them, and how their kernels
//! are named.

use hone_core::profile::Profile;
use hone_syntax::python::Call;

use crate::vocabulary::{TOPIC, TermSet};

const ATTENTION: &str = "attention";
const CONVOLUTION: &str = "convolution";
const MATMUL: &str = "matmul-gemm";
const NORMALIZATION: &str = "normalization";
const POOLING: &str = "pooling";
const REDUCTION: &str = "reduction";
pub const ELEMENTWISE: &str = "activation-fusion";

struct Family {
    topic: &'static str,
    /// Functions and layers of torch and Triton, as [`plain`] spells them.
    calls: &'static str,
    /// Parts of the names of libraries' kernels, in lower case.
    kernels: &'static str,
    /// The families from which code can build it, as it builds an RMS norm from a mean and a root.
    parts: &'static [&'static str],
}

/// Those that usually take the most time come first.
const FAMILIES: &[Family] = &[
    Family {
        topic: ATTENTION,
        calls: "scaleddotproductattention multiheadattention flexattention transformer \
                transformerencoderlayer transformerdecoderlayer",
        kernels: "fmha flash attention attn",
        parts: &[MATMUL, NORMALIZATION, REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "kv-cache",
        calls: "",
        kernels: "cache",
        parts: &[ELEMENTWISE],
    },
    Family {
        topic: "moe",
        calls: "groupedmm",
        kernels: "moe",
        parts: &[MATMUL, "sampling", NORMALIZATION, REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "recurrent",
        calls: "rnn lstm gru rnncell lstmcell grucell",
        kernels: "selective_scan",
        parts: &[MATMUL, "scan", REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "loss",
        calls: "crossentropy crossentropyloss nllloss mseloss l1loss smoothl1loss huberloss kldiv \
                kldivloss bceloss bcewithlogitsloss binarycrossentropy \
                binarycrossentropywithlogits",
        kernels: "",
        parts: &[MATMUL, NORMALIZATION, REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "communication",
        calls: "allreduce allgather reducescatter alltoall",
        kernels: "nccl",
        parts: &[ELEMENTWISE],
    },
    Family {
        topic: CONVOLUTION,
        calls: "conv convtranspose convolution lazyconv",
        kernels: "fprop dgrad wgrad convol conv1d conv2d conv3d conv_ winograd implicit_gemm \
                  nchwtonhwc nhwctonchw im2col col2im vol2col scudnn",
        parts: &[],
    },
    Family {
        topic: MATMUL,
        calls: "matmul mm bmm mv addmm baddbmm addmv linear lazylinear bilinear einsum tensordot \
                dot scaledmm intmm",
        kernels: "gemm gemv nvjet matmul splitkreduce",
        parts: &[],
    },
    Family {
        topic: "rope",
        calls: "",
        kernels: "rope rotary",
        parts: &[ELEMENTWISE],
    },
    Family {
        topic: "sampling",
        calls: "multinomial topk sort argsort kthvalue",
        kernels: "topk sort sampl",
        parts: &["scan", NORMALIZATION, REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "scan",
        calls: "cumsum cumprod cummax cummin logcumsumexp associativescan",
        kernels: "scan",
        parts: &[],
    },
    Family {
        topic: "batch-norm",
        calls: "batchnorm syncbatchnorm groupnorm instancenorm",
        kernels: "batch_norm batchnorm bn_fw bn_bw group_norm groupnorm rowwisemoments",
        parts: &[],
    },
    Family {
        topic: NORMALIZATION,
        calls: "layernorm rmsnorm softmax logsoftmax softmin logsumexp normalize",
        kernels: "layer_norm layernorm rms_norm rmsnorm softmax rowwisemoments",
        parts: &[REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: "quantization-fp8",
        calls: "",
        kernels: "quant",
        parts: &[REDUCTION, ELEMENTWISE],
    },
    Family {
        topic: POOLING,
        calls: "maxpool avgpool adaptivemaxpool adaptiveavgpool lppool",
        kernels: "pool",
        parts: &[],
    },
    Family {
        topic: REDUCTION,
        calls: "sum mean prod amax amin aminmax max min argmax argmin var std varmean norm \
                vectornorm nansum countnonzero",
        kernels: "reduce",
        parts: &[],
    },
    Family {
        topic: ELEMENTWISE,
        calls: "relu relu6 leakyrelu prelu elu selu celu gelu silu glu mish sigmoid logsigmoid \
                tanh hardtanh hardsigmoid hardswish softplus softsign clamp clip exp log sqrt \
                rsqrt pow abs erf sin cos where add sub mul multiply div addcmul lerp maximum \
                minimum",
        kernels: "elementwise triton_poi",
        parts: &[],
    },
];

/// Calls on these work on numbers, or are of a layer whose own constructor says what it is.
const IGNORED_OWNERS: [&str; 3] = ["math", "self", "super()"];
const PYTHONS_OWN: [&str; 5] = ["sum", "max", "min", "abs", "pow"];

/// The topics of what Python code calls, and of the functions and classes of its own that it calls.
pub fn called(calls: &[Call]) -> Vec<&'static str> {
    let mut topics = Vec::new();
    for Call { owner, name } in calls {
        if IGNORED_OWNERS.contains(owner) || (owner.is_empty() && PYTHONS_OWN.contains(name)) {
            continue;
        }
        let plain = plain(name);
        // It draws random numbers, and only shares a stem with `normalization`.
        if plain.ends_with("normal") {
            continue;
        }
        let is_it = |family: &&Family| family.calls.split(' ').any(|call| call == plain);
        match FAMILIES.iter().find(is_it).filter(|_| !plain.is_empty()) {
            Some(family) => topics.push(family.topic),
            None => topics.extend(named(name)),
        }
    }
    let heavy = Vec::from_iter(topics.iter().copied().filter(|it| *it != ELEMENTWISE));
    if heavy
        .array_windows()
        .any(|run| *run == [MATMUL, NORMALIZATION, MATMUL])
        && calls.iter().any(|call| call.name == "softmax")
    {
        topics.push(ATTENTION);
    }
    topics
}

/// Whether the calls only change how tensors are looked at, or set up a module.
pub fn are_views(calls: &[Call]) -> bool {
    const VIEWS: &str = "super __init__ view reshape unsqueeze squeeze expand size to float half";
    calls
        .iter()
        .all(|call| VIEWS.split(' ').any(|view| view == call.name))
}

/// `ConvTranspose2d`, `conv_transpose2d` and `conv_transpose3d_` are all `convtranspose`.
fn plain(name: &str) -> String {
    let name = name.to_lowercase().replace('_', "");
    let without_rank = ["1d", "2d", "3d"]
        .iter()
        .find_map(|rank| name.strip_suffix(rank));
    without_rank.unwrap_or(&name).to_owned()
}

/// The topics that names such as `fused_add_rms_norm` mention.
pub fn named(names: &str) -> Vec<&'static str> {
    let found = TOPIC.found(&TermSet::in_text(names));
    TOPIC
        .names()
        .filter(|topic| found.iter().any(|it| it == topic))
        .collect()
}

/// Whether code that calls only `called` can be an operator of this topic.
pub fn is_built_from(topic: &str, called: &[&str]) -> bool {
    let is_part = |family: &Family| family.parts.iter().any(|part| called.contains(part));
    family(topic).is_some_and(is_part)
}

/// Whether the one linear map among the calls is summed or pooled, which algebra can often do
/// before the map.
pub fn may_cancel(called: &[&str]) -> bool {
    let count = |some: [&str; 2]| called.iter().filter(|topic| some.contains(topic)).count();
    count([MATMUL, CONVOLUTION]) == 1 && count([REDUCTION, POOLING]) > 0
}

/// The operators among `topics`, once each. Those whose kernels take the most time in the profile
/// come first, and the rest keep their usual order.
pub fn by_cost(topics: &[&str], profile: Option<&Profile>) -> Vec<&'static str> {
    let families = Vec::from_iter(FAMILIES.iter().filter(|it| topics.contains(&it.topic)));
    let mut seconds = vec![0.0; families.len()];
    for kernel in profile.iter().flat_map(|profile| &profile.kernels) {
        let name = kernel.name.to_lowercase();
        let launches = |family: &&Family| {
            let mut marks = family.kernels.split_whitespace();
            marks.any(|mark| name.contains(mark))
        };
        if let Some(place) = families.iter().position(launches) {
            seconds[place] += kernel.time().unwrap_or(0.0);
        }
    }
    // An operator with no kernel of its own is built from its parts, so their time is its time.
    let mut order = Vec::new();
    for (family, own) in families.iter().zip(&seconds) {
        let all = families.iter().zip(&seconds);
        let parts = all.filter(|(part, _)| family.parts.contains(&part.topic));
        let of_parts: f64 = parts.map(|(_, seconds)| seconds).sum();
        order.push((family.topic, if *own > 0.0 { *own } else { of_parts }));
    }
    order.sort_by(|a, b| b.1.total_cmp(&a.1));
    order.into_iter().map(|(topic, _)| topic).collect()
}

fn family(topic: &str) -> Option<&'static Family> {
    FAMILIES.iter().find(|family| family.topic == topic)
}

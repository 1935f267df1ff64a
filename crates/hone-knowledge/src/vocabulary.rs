//! Words that mean the same, and words that tell a text's topics, architectures and dtypes.

use std::collections::HashSet;
use std::sync::LazyLock;

use crate::words::{self, Phrase};

/// A name, and the phrases that imply it.
type Table = [(&'static str, &'static str)];

const TOPICS: &Table = &[
    (
        "recurrent",
        "rnn, lstm, gru, recurrence, ssm, ssd, state space, mamba, mamba2, selective scan, \
         selective state, linear attention, gated delta, delta rule, deltanet, gdn, kda, rwkv",
    ),
    (
        "attention",
        "attention, attn, fmha, mha, mla, gqa, sdpa, xqa, prefill, flash fwd, flash bwd",
    ),
    (
        "kv-cache",
        "kv cache, paged, page table, block table, cache kernels, append kv, concat mla",
    ),
    ("moe", "moe, expert, grouped gemm, router, m grouped"),
    ("rope", "rope, rotary, pos enc, pos encoding, mrope"),
    (
        "sampling",
        "sampling, sampler, top k, top p, min p, penalty",
    ),
    (
        "communication",
        "all reduce, all gather, reduce scatter, all to all, alltoall, comm, nccl, nvshmem, \
         multimem",
    ),
    (
        "loss",
        "cross entropy, kl div, kl divergence, jsd, mse, huber, nll",
    ),
    (
        "batch-norm",
        "batch norm, batch normalization, group norm, group normalization, instance norm, \
         instance normalization",
    ),
    (
        "normalization",
        "norm, rms norm, layer norm, qk norm, softmax, logsumexp",
    ),
    (
        "quantization-fp8",
        "quant, quantize, dequant, dequantize, fp8, fp4, nvfp4, mxfp8, mxfp4, w8a8, w4a8, block \
         scaled, marlin",
    ),
    (
        "matmul-gemm",
        "gemm, matmul, sgemm, hgemm, gemv, bmm, mma, scaled mm, matrix multiplication, matrix \
         product",
    ),
    (
        "convolution",
        "conv, conv1d, conv2d, conv3d, depthwise, im2col, winograd, implicit gemm, fprop",
    ),
    (
        "pooling",
        "max pool, avg pool, average pool, maxpool2d, avgpool2d, pool1d, pool2d, pool3d",
    ),
    ("scan", "cumsum, cumprod, prefix sum, lookback"),
    (
        "reduction",
        "reduce, block reduce, warp reduce, device reduce, argmax, argmin",
    ),
    (
        "activation-fusion",
        "activation kernels, activation function, act mul, silu, gelu, relu, swiglu, geglu, \
         sigmoid, tanh, softplus, elementwise, pointwise, epilogue, device transform",
    ),
    ("backward", "bwd"),
    ("algebra", "algebraic"),
];

const ARCHITECTURES: &Table = &[
    ("sm70", "sm70, volta, v100"),
    ("sm75", "sm75, turing"),
    ("sm80", "sm80, sm86, ampere, a100, a800"),
    ("sm89", "sm89, ada, l40, l40s, rtx 4090"),
    (
        "sm90",
        "sm90, sm90a, sm 90a, hopper, h100, h200, h800, h20, gh200",
    ),
    (
        "sm100",
        "sm100, sm100a, sm 100a, sm103, blackwell, b200, b300, gb200, gb300",
    ),
    ("sm120", "sm120, sm120a, sm 120a, sm121, rtx 5090"),
];

const DTYPES: &Table = &[
    ("fp64", "fp64, float64, f64, double precision"),
    ("fp32", "fp32, float32, f32, single precision, sgemm"),
    ("tf32", "tf32"),
    ("fp16", "fp16, float16, f16, half2, half precision, hgemm"),
    ("bf16", "bf16, bfloat16, bfloat162"),
    ("fp8", "fp8, float8, e4m3, e5m2, e4m3fn, mxfp8"),
    ("fp4", "fp4, nvfp4, mxfp4, e2m1, 4 bit float"),
    ("int8", "int8, i8"),
    ("int4", "int4, w4a16, w4a8"),
];

/// A topic's id, as a sentence would put it.
pub fn in_a_sentence(topic: &str) -> &str {
    match topic {
        "activation-fusion" => "elementwise kernels",
        "backward" => "a backward pass",
        "batch-norm" => "batch and group norm",
        "kv-cache" => "the KV cache",
        "loss" => "losses",
        "matmul-gemm" => "GEMM",
        "moe" => "mixture of experts",
        "quantization-fp8" => "quantization",
        "recurrent" => "recurrent kernels",
        "rope" => "RoPE",
        _ => topic,
    }
}

/// Technical phrases. Those on one line mean the same.
const PHRASES: &str = include_str!("phrases.txt");

/// Words with which people ask. Pages seldom have them, so they would count as rare.
const VAGUE: &str = "actually advice always anyone anything approach bad badly best better cause \
                     correctly currently doing don efficient efficiently else even far few find \
                     fix get getting give go good handle happen help idea implement improve isn \
                     issue keep kill know leave like little look lot make many most mostly \
                     much need only perform poor possible pretty problem properly put quite \
                     rather reach really recommend right s say see seem show something \
                     sometimes still suggest sure surprisingly suspect t take tell thing think \
                     tip too trick try unexpected use using usual versus vs want way well whether \
                     work worth write you your";

pub fn vague_terms() -> Vec<String> {
    let terms = VAGUE.split(' ').flat_map(words::terms);
    terms.map(|(term, _)| term).collect()
}

pub type Group = Vec<Phrase>;

pub fn group<'a>(phrases: impl IntoIterator<Item = &'a str>) -> Group {
    phrases
        .into_iter()
        .map(Phrase::new)
        .filter(|phrase| !phrase.key_terms.is_empty())
        .collect()
}

pub fn aliases() -> Vec<Group> {
    let named = ARCHITECTURES
        .iter()
        .chain(DTYPES)
        .map(|(_, phrases)| *phrases);
    named
        .chain(PHRASES.lines())
        .map(|phrases| group(phrases.split(", ")))
        .collect()
}

/// A text's terms.
pub struct TermSet(HashSet<String>);

impl TermSet {
    pub fn in_text(text: &str) -> Self {
        let terms = words::terms(text).into_iter().map(|(term, _)| term);
        Self(terms.collect())
    }

    pub fn has(&self, key_terms: &[String]) -> bool {
        !key_terms.is_empty() && key_terms.iter().all(|key_term| self.0.contains(key_term))
    }
}

/// One kind of label.
pub struct Labels(Vec<(&'static str, Group)>);

pub static TOPIC: LazyLock<Labels> = LazyLock::new(|| Labels::of(TOPICS));
pub static ARCHITECTURE: LazyLock<Labels> = LazyLock::new(|| Labels::of(ARCHITECTURES));
pub static DTYPE: LazyLock<Labels> = LazyLock::new(|| Labels::of(DTYPES));

impl Labels {
    fn of(table: &Table) -> Self {
        // `pooling` has the stem of a memory pool.
        let own = |name: &'static str| Some(name).filter(|name| *name != "pooling");
        Self(
            table
                .iter()
                .map(|(name, phrases)| (*name, group(phrases.split(", ").chain(own(name)))))
                .collect(),
        )
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.iter().map(|(name, _)| *name)
    }

    /// The labels that a text mentions, the most specific first. A word of a longer phrase does not
    /// count alone, so `batch norm` is no mention of `norm`.
    pub fn found(&self, term_set: &TermSet) -> Vec<String> {
        let mut said = Vec::new();
        for (name, group) in &self.0 {
            let phrases = group.iter().filter(|it| term_set.has(&it.key_terms));
            said.extend(phrases.map(|phrase| (*name, phrase)));
        }
        let stands_alone = |phrase: &Phrase| {
            let holds = |longer: &Phrase| longer.words.contains(&phrase.key_terms[0]);
            !said.iter().any(|(_, longer)| holds(longer))
        };
        let alone = said.iter().filter(|(_, phrase)| stands_alone(phrase));
        let mut names = Vec::from_iter(alone.map(|(name, _)| (*name).to_owned()));
        names.dedup();
        names
    }

    /// The label that a user means by `word`, as `sm90` by `H100`.
    pub fn meant_by(&self, word: &str) -> Option<String> {
        let exact = self
            .names()
            .find(|name| name.eq_ignore_ascii_case(word))
            .map(str::to_owned);
        exact.or_else(|| self.found(&TermSet::in_text(word)).into_iter().next())
    }
}

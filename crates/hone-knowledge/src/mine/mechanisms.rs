//! The mechanisms of speed, and the marks that each leaves in code.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

/// Case is ignored.
const MECHANISMS: &[(&str, &str)] = &[
    (
        "TMA",
        "cp.async.bulk cp_async_bulk tma_ _tma tmaload tmastore tmadesc tensormap tensor_map \
         tensor_descriptor",
    ),
    (
        "async copies",
        "cp.async.c cp.async.w cp_async_w cp_async_f cp_async_c cp_async:: cpasync memcpy_async",
    ),
    ("wgmma", "wgmma gmma:: warpgroup_"),
    ("tcgen05", "tcgen05 tmem umma"),
    (
        "tensor cores",
        "mma.sync mma_sync ldmatrix stmatrix wmma:: tl.dot tiled_mma tiledmma mma_atom t.gemm",
    ),
    (
        "warp specialization",
        "warpspecial warp_special setmaxnreg reg_alloc reg_dealloc producer_ consumer_ pingpong",
    ),
    (
        "pipelining",
        "num_stages numstages kstages stagecount pipeline double_buffer prefetch",
    ),
    (
        "clusters",
        "cluster_ clustershape clusterdim multicast map_shared_rank 2cta 2sm",
    ),
    (
        "scheduling",
        "persistent tile_scheduler tilescheduler raster work_tile load_balanc",
    ),
    (
        "split reduction",
        "split_k splitk stream_k streamk num_splits kv_chunk partition_kv",
    ),
    (
        "dependent launch",
        "griddepcontrol griddependency programmaticstream programmaticlaunch enable_pdl use_pdl \
         usepdl enable_gdc",
    ),
    (
        "vector access",
        "float4 uint4 int4* vec_size vecsize vec_t< vectoriz ld.global.v st.global.v alignedarray \
         aligned_vector",
    ),
    (
        "packed arithmetic",
        "half2 bfloat162 f32x2 f16x2 e4m3x2 e2m1x2 __hfma2 __hmul2 __hmax2 lop3 prmt",
    ),
    (
        "warp shuffles",
        "__shfl shfl.sync shuffle_sync redux. __ballot warpreduce warp_reduce warpscan",
    ),
    (
        "block collectives",
        "blockreduce block_reduce blockscan blockload blockradix lookback",
    ),
    (
        "shared memory",
        "__shared__ smem shared_mem sharedstorage alloc_shared",
    ),
    ("swizzling", "swizzl bank_conflict"),
    (
        "synchronization",
        "__syncthreads __syncwarp mbarrier namedbarrier named_barrier bar.sync __threadfence \
         fence. fence_",
    ),
    (
        "atomics",
        "atomicadd atomic_add atomicmax atomiccas red.global atom.global",
    ),
    (
        "cache hints",
        "evict_ __ldg __ldcs __stcs ld.global.nc no_allocate cachehint cache_hint l2:: \
         eviction_policy",
    ),
    (
        "occupancy",
        "__launch_bounds__ occupancy maxnreg maxrregcount num_warps blocks_per_sm \
         multiprocessorcount num_sm sm_count max_active_",
    ),
    (
        "tiling",
        "tile_size tileshape tile_shape cta_tile block_m block_n block_k blockm blockn tile_m \
         tile_n tile_k items_per_thread block_threads threads_per_block",
    ),
    ("unrolling", "unroll"),
    (
        "fast math",
        "__expf exp2 ex2.approx rcp.approx tanh.approx __fdividef fast_math fastmath fastdiv \
         fast_div rsqrt",
    ),
    ("fusion", "fuse fusion epilogue"),
    (
        "block scaling",
        "block_scale blockscale blockwise groupwise scale_factor ue8m0 sf_vec",
    ),
    (
        "number formats",
        "double __nv_fp8 __nv_fp4 __nv_cvt cvt.r numericarrayconverter",
    ),
    (
        "paging",
        "page_idx page_table page_indices block_table stride_page",
    ),
    ("tuning", "autotun heuristic tactic tuning"),
    ("graphs", "cuda_graph cudagraph"),
    ("peer memory", "multimem lamport nvshmem symm_mem"),
];

const DEVICE_CODE: &str = "__global__ __device__ threadIdx CUTLASS_DEVICE CUTLASS_HOST_DEVICE \
                           CUTE_DEVICE CUTE_HOST_DEVICE _CCCL_DEVICE @triton.jit @gluon.jit \
                           tl.load @cute.kernel @cute.jit cute.arch T.prim_func T.Kernel #[kernel]";

/// The mechanisms that `code` mentions, the most frequent first.
pub fn seen_in(code: &str) -> Vec<String> {
    gained_by([(code, 1)].into_iter(), 1)
}

/// The mechanisms that a change mentions `min_gain` times more than before, the largest gain
/// first. Each line comes with how often it is added, less how often it is removed.
pub fn gained_by<'a>(lines: impl Iterator<Item = (&'a str, i32)>, min_gain: i32) -> Vec<String> {
    static MARKS: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
        let all = MECHANISMS
            .iter()
            .enumerate()
            .flat_map(|(place, (_, marks))| marks.split(' ').map(move |mark| (mark, place)));
        let (marks, owners): (Vec<_>, Vec<_>) = all.unzip();
        let matcher = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(marks);
        (matcher.expect("the marks are few"), owners)
    });
    let (matcher, owners) = &*MARKS;
    let mut counts = vec![0; MECHANISMS.len()];
    for (line, times) in lines {
        for found in matcher.find_iter(line) {
            counts[owners[found.pattern()]] += times;
        }
    }
    let mut seen = Vec::from_iter(
        MECHANISMS
            .iter()
            .zip(counts)
            .filter(|(_, count)| *count >= min_gain),
    );
    seen.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    seen.into_iter()
        .take(6)
        .map(|((name, _), _)| (*name).to_owned())
        .collect()
}

pub fn is_device_code(code: &str) -> bool {
    static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        AhoCorasick::new(DEVICE_CODE.split_whitespace()).expect("the marks are few")
    });
    MARKS.is_match(code)
}

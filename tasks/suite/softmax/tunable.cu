// hone: arch = sm_90+
// hone: grid = rows * cdiv(cols, 8 * PIECES * THREADS); cluster = cdiv(cols, 8 * PIECES * THREADS)
// hone: block = min(THREADS, cols / (8 * PIECES)); dependent = DEPENDENT
// hone: knob THREADS = 256 in 128, 256, 512, 1024
// hone: knob PIECES = 8 in 2, 4, 8, 16
// hone: knob REGISTERS = 64 in 32, 40, 64, 128
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob STORES = 2 in 0, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: knob PREFETCHED_BLOCKS = 128 in 0, 128, 512
// hone: knob AHEAD_KB = 8192 in 1024, 2048, 4096, 8192
// hone: require cols % (8 * PIECES * min(THREADS, cols / (8 * PIECES))) == 0 && cols % (256 * PIECES) == 0
// hone: require cols <= 16 * 8 * PIECES * THREADS && REGISTERS >= 4 * PIECES + 16 && REGISTERS * THREADS <= 65536
#include <hone/launch.cuh>
#include <hone/mbarrier.cuh>
#include <hone/reduce.cuh>
#include <hone/vector.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

__device__ float exponential(float x) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * 1.442695041f));
    return power;
}

// Of part of a row: its largest value, and the sum of its exponentials less that.
struct Mass { float top, sum; };

struct Merge {
    // A finite top keeps a part that is all -inf from making a NaN.
    static __device__ Mass identity() { return {-3e38f, 0}; }
    __device__ Mass operator()(Mass left, Mass right) const {
        Mass high = left.top > right.top ? left : right, low = left.top > right.top ? right : left;
        return {high.top, high.sum + low.sum * exponential(low.top - high.top)};
    }
};

// Each block sends its mass to all, and waits only for what is sent to it. A cluster's barrier would also fence all of its memory.
struct Exchange {
    Mass of_block[16];
    Mbarrier arrived;

    __device__ void begin() {
        if (threadIdx.x == 0) arrived.init(1), arrived.arrive_expecting(sizeof(Mass) * cluster_blocks());
        cluster_arrive_relaxed();
    }

    __device__ Mass merged(Mass own) {
        cluster_wait();
        if (threadIdx.x < cluster_blocks())
            asm volatile("{ .reg .b32 slot, barrier; mapa.shared::cluster.u32 slot, %0, %2; mapa.shared::cluster.u32 barrier, %1, %2;"
                         "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [slot], {%3, %4}, [barrier]; }"
                         ::"r"(shared_address(&of_block[cluster_rank()])), "r"(shared_address(&arrived)), "r"(threadIdx.x),
                           "f"(own.top), "f"(own.sum) : "memory");
        arrived.wait(0);
        int lane = threadIdx.x % 32;
        return warp_butterfly(lane < cluster_blocks() ? of_block[lane] : Merge::identity(), Merge{});
    }
};

// A cluster holds one row in its registers, so each byte moves once, however long the row is.
__global__ void __launch_bounds__(THREADS, 65536 / REGISTERS / THREADS) long_softmax(const bf16 *x, bf16 *y, int rows, int cols) {
    __shared__ Partials<Mass> of_warps;
    __shared__ Exchange exchange;
    bool is_split = cols > 8 * PIECES * THREADS;
    if (is_split) exchange.begin();
    size_t start = size_t(blockIdx.x) * 8 * PIECES * blockDim.x;
    if (DEPENDENT && threadIdx.x == 0 && blockIdx.x < PREFETCHED_BLOCKS) prefetch_into_l2(x + start, 16 * PIECES * blockDim.x);
    wait_for_previous();
    let_next_begin();

    // A block loads nothing while it sums and stores, so where there are many waves, it fetches a later block's stretch meanwhile.
    size_t later = start + 512 * AHEAD_KB, stretch = 8 * PIECES * blockDim.x, size = size_t(rows) * cols;
    if (threadIdx.x == 0 && size > 1 << 24 && later + stretch <= size) prefetch_into_l2(x + later, 2 * stretch);

    // Each warp has a stretch of its own, so that the offsets are constants.
    start += threadIdx.x / 32 * 256 * PIECES + threadIdx.x % 32 * 8;
    Packed<bf16> held[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) held[piece] = load<8, Cache(LOADS)>(x + start + 256 * piece);

    Mass mass = Merge::identity();
    __nv_bfloat162 tops = __float2bfloat162_rn(mass.top);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++)
#pragma unroll
        for (uint32_t word : held[piece].word) tops = __hmax2(tops, reinterpret_cast<__nv_bfloat162 &>(word));
    mass.top = fmaxf(tops.x, tops.y);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++)
#pragma unroll
        for (float value : widen(held[piece]).value) mass.sum += exponential(value - mass.top);

    mass = block_butterflies(mass, Merge{}, of_warps);
    if (is_split) mass = exchange.merged(mass);

    float inverse = 1 / mass.sum;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        // Otherwise the compiler keeps the widened values, in twice the registers.
#pragma unroll
        for (uint32_t &word : held[piece].word) asm volatile("" : "+r"(word));
        Floats<8> shares = widen(held[piece]);
#pragma unroll
        for (float &share : shares.value) share = exponential(share - mass.top) * inverse;
        store<Cache(STORES)>(y + start + 256 * piece, narrow<bf16>(shares));
    }
}

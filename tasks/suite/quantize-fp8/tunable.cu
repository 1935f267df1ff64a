// hone: grid = rows; block = THREADS; dependent = DEPENDENT
// hone: knob THREADS = 448 in 128, 224, 448, 896
// hone: knob PIECES = 2 in 1, 2, 4, 7
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob STORES = 0 in 0, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: knob PREFETCHED_ROWS = 1024 in 0, 256, 1024
// hone: require 8 * THREADS * PIECES == cols
#include <hone/fp8.cuh>
#include <hone/launch.cuh>
#include <hone/reduce.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

// A block holds one row in its registers, still packed, between finding its scale and applying it.
__global__ void __launch_bounds__(THREADS) quantize_fp8(const bf16 *x, __nv_fp8_e4m3 *q, float *scale, int rows, int cols) {
    __shared__ Partials<float> partials;
    size_t row = size_t(blockIdx.x) * cols;
    if (DEPENDENT && threadIdx.x == 0 && blockIdx.x < PREFETCHED_ROWS) prefetch_into_l2(x + row, 2 * cols);
    wait_for_previous();
    let_next_begin();

    auto column = [](int piece) { return 8 * (piece * THREADS + threadIdx.x); };
    Packed<bf16> held[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) held[piece] = load<8, Cache(LOADS)>(x + row + column(piece));

    // A maximum is exact in bf16, two at a time.
    __nv_bfloat162 tops = __float2bfloat162_rn(0);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++)
#pragma unroll
        for (uint32_t word : held[piece].word) tops = __hmax2(tops, __habs2(reinterpret_cast<__nv_bfloat162 &>(word)));
    float top = fmaxf(block_butterflies(fmaxf(tops.x, tops.y), Max{}, partials), 1e-10f);
    if (threadIdx.x == 0) scale[blockIdx.x] = top / 448;

    float inverse = 448 / top;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        Floats<8> scaled = widen(held[piece]);
#pragma unroll
        for (int i = 0; i < 8; i++) scaled[i] *= inverse;
        store<Cache(STORES)>(q + row + column(piece), narrow<__nv_fp8_e4m3>(scaled));
    }
}

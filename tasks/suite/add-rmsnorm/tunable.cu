// hone: grid = rows; block = THREADS; dependent = DEPENDENT
// hone: knob THREADS = 512 in 128, 256, 512
// hone: knob PIECES = 1 in 1, 2, 4
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob STORES = 0 in 0, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: knob PREFETCHED_ROWS = 256 in 0, 256, 1024
// hone: require 8 * THREADS * PIECES == cols
#include <hone/launch.cuh>
#include <hone/reduce.cuh>
#include <hone/vector.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

// A block holds one row in its registers, so each byte moves once.
__global__ void __launch_bounds__(THREADS)
add_rmsnorm(const bf16 *x, const bf16 *residual, const bf16 *gain, bf16 *y, bf16 *total, int rows, int cols, float eps) {
    __shared__ Partials<float> partials;
    size_t row = size_t(blockIdx.x) * cols;
    if (DEPENDENT && threadIdx.x == 0 && blockIdx.x < PREFETCHED_ROWS) {
        prefetch_into_l2(x + row, 2 * cols);
        prefetch_into_l2(residual + row, 2 * cols);
        if (blockIdx.x == 0) prefetch_into_l2(gain, 2 * cols);
    }
    wait_for_previous();
    let_next_begin();

    auto column = [](int piece) { return 8 * (piece * THREADS + threadIdx.x); };
    Packed<bf16> xs[PIECES], residuals[PIECES], gains[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        xs[piece] = load<8, Cache(LOADS)>(x + row + column(piece));
        residuals[piece] = load<8, Cache(LOADS)>(residual + row + column(piece));
        gains[piece] = load<8>(gain + column(piece));
    }

    Floats<8> sums[PIECES];
    float squares = 0;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        Floats<8> left = widen(xs[piece]), right = widen(residuals[piece]);
#pragma unroll
        for (int i = 0; i < 8; i++) {
            sums[piece][i] = left[i] + right[i];
            squares += sums[piece][i] * sums[piece][i];
        }
        store<Cache(STORES)>(total + row + column(piece), narrow<bf16>(sums[piece]));
    }

    float scale = rsqrtf(block_butterflies(squares, Sum{}, partials) * (1.0f / (8 * THREADS * PIECES)) + eps);
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        Floats<8> normed = widen(gains[piece]);
#pragma unroll
        for (int i = 0; i < 8; i++) normed[i] *= sums[piece][i] * scale;
        store<Cache(STORES)>(y + row + column(piece), narrow<bf16>(normed));
    }
}

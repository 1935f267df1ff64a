// hone: grid = cols / (8 * THREADS * PIECES), rows; block = THREADS; dependent = DEPENDENT
// hone: knob THREADS = 256 in 64, 128, 256, 448, 896
// hone: knob PIECES = 1 in 1, 2, 4
// hone: knob LOADS = 1 in 0, 1, 2
// hone: knob STORES = 2 in 0, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: knob PREFETCHED_ROWS = 256 in 0, 64, 256
// hone: require cols % (8 * THREADS * PIECES) == 0
#include <hone/launch.cuh>
#include <hone/vector.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

__global__ void __launch_bounds__(THREADS) silu_mul(const bf16 *x, bf16 *y, int rows, int cols) {
    constexpr int span = 8 * THREADS * PIECES;
    const bf16 *gate = x + size_t(blockIdx.y) * 2 * cols + blockIdx.x * span, *up = gate + cols;
    y += size_t(blockIdx.y) * cols + blockIdx.x * span;
    if (DEPENDENT && threadIdx.x == 0 && blockIdx.y < PREFETCHED_ROWS) {
        prefetch_into_l2(gate, 2 * span);
        prefetch_into_l2(up, 2 * span);
    }
    wait_for_previous();
    let_next_begin();

    auto column = [](int piece) { return 8 * (piece * THREADS + threadIdx.x); };
    Packed<bf16> gates[PIECES], ups[PIECES];
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        gates[piece] = load<8, Cache(LOADS)>(gate + column(piece));
        ups[piece] = load<8, Cache(LOADS)>(up + column(piece));
    }
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
        Floats<8> gated = widen(gates[piece]), product = widen(ups[piece]);
#pragma unroll
        for (int i = 0; i < 8; i++) product[i] *= __fdividef(gated[i], 1 + __expf(-gated[i]));
        store<Cache(STORES)>(y + column(piece), narrow<bf16>(product));
    }
}

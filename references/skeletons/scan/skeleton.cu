// An inclusive scan along each row: y[r][c] = x[r][0] + ... + x[r][c].
//
// A block walks along one row, and carries the total so far. Each byte moves once, and the order
// of the operations is fixed, so the result is deterministic.
//
// Requires sm_80 or later, and contiguous x and y that are aligned to 16 bytes. Rows may have any
// length. It takes several hundred rows to fill the GPU. With fewer, cut each row into segments:
// reduce the segments in a first kernel, and start `carry` from the totals of the earlier ones.
//
// To adapt it, change State, identity(), map(), combine() and finish():
// - A product: identity() is 1, and combine() is earlier * later.
// - A reverse or an exclusive scan: set REVERSE or EXCLUSIVE.
// - A linear recurrence, h[c] = a[c] * h[c - 1] + x[c]: State is struct { float a, h; }, and
//   identity() is {1, 0}. Load a as x is loaded, and let map() return {a, x}. combine() is
//   {earlier.a * later.a, earlier.h * later.a + later.h}, and finish() returns h.
//
// hone: grid = rows; block = min(THREADS, round_up(cdiv(cols, 4), 32)); dependent = DEPENDENT
// hone: args = x, y, cols
// hone: arch = sm_80+
// hone: knob THREADS = 512 in 128, 256, 512, 1024
// hone: knob PIECES = 4 in 1, 2, 4, 8
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob STORES = 1 in 1, 2
// hone: knob DEPENDENT = 1 in 0, 1
#include <hone/launch.cuh>
#include <hone/reduce.cuh>
#include <hone/vector.cuh>

using namespace hone;

using Element = float;  // or __nv_bfloat16, or __half
using State = float;    // or a struct of 32-bit fields

constexpr bool REVERSE = false;    // scan from the row's end
constexpr bool EXCLUSIVE = false;  // leave x[c] out of y[c]

__device__ State identity() { return 0.0f; }

__device__ State map(float x) { return x; }

// It must be associative. It need not be commutative.
__device__ State combine(State earlier, State later) { return earlier + later; }

__device__ float finish(State state) { return state; }

// A piece is 16 aligned bytes. The pieces at a row's two ends may lie partly outside it.
constexpr int WIDTH = 16 / sizeof(Element);

__device__ bool inside(int col, int cols) { return col >= 0 && col < cols; }

__device__ Packed<Element> load_piece(const Element *row, int col, int cols) {
    if (col >= 0 && col + WIDTH <= cols) return load<WIDTH, Cache(LOADS)>(row + col);
    Floats<WIDTH> values;
#pragma unroll
    for (int i = 0; i < WIDTH; i++) values[i] = inside(col + i, cols) ? float(row[col + i]) : 0;
    return narrow<Element>(values);
}

__device__ void store_piece(Element *row, int col, int cols, Floats<WIDTH> values) {
    if (col >= 0 && col + WIDTH <= cols) {
        // Not Cache::Usual: the compiler would split that store here into four of 4 bytes.
        store<Cache(STORES)>(row + col, narrow<Element>(values));
        return;
    }
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        if (inside(col + i, cols)) row[col + i] = Element(values[i]);
    }
}

__device__ State from_lane(State state, int lane) {
    struct Words { unsigned word[sizeof(State) / 4]; };
    Words words = __builtin_bit_cast(Words, state);
#pragma unroll
    for (unsigned &word : words.word) word = __shfl_sync(~0u, word, lane);
    return __builtin_bit_cast(State, words);
}

__device__ State warp_inclusive_scan(State state) {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        State earlier = from_lane(state, lane - distance);
        if (lane >= distance) state = combine(earlier, state);
    }
    return state;
}

// Returns `carry` combined with the states of all earlier threads, and advances `carry` past the
// whole block. `partials` can be used again after the next barrier.
__device__ State block_exclusive_scan(State state, State &carry, Partials<State> &partials) {
    int lane = threadIdx.x % 32;
    int warp = threadIdx.x / 32;
    int warps = blockDim.x / 32;
    State through_lane = warp_inclusive_scan(state);
    if (lane == 31) partials.slot[warp] = through_lane;
    __syncthreads();
    State through_warp = warp_inclusive_scan(lane < warps ? partials.slot[lane] : identity());

    State earlier_warps = from_lane(through_warp, warp - 1);
    State earlier_lanes = from_lane(through_lane, lane - 1);
    State prefix = carry;
    if (warp > 0) prefix = combine(prefix, earlier_warps);
    if (lane > 0) prefix = combine(prefix, earlier_lanes);
    carry = combine(carry, from_lane(through_warp, warps - 1));
    return prefix;
}

// Scans one piece for each thread of the block. This thread's piece begins at `col`.
__device__ Floats<WIDTH> scan_piece(Floats<WIDTH> values, int col, int cols, State &carry,
                                    Partials<State> &partials) {
    State before[WIDTH];
    State through[WIDTH];
    State total = identity();
#pragma unroll
    for (int step = 0; step < WIDTH; step++) {
        int i = REVERSE ? WIDTH - 1 - step : step;
        before[i] = total;
        if (inside(col + i, cols)) total = combine(total, map(values[i]));
        through[i] = total;
    }
    State prefix = block_exclusive_scan(total, carry, partials);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        values[i] = finish(combine(prefix, EXCLUSIVE ? before[i] : through[i]));
    }
    return values;
}

__global__ void __launch_bounds__(THREADS) scan(const Element *x, Element *y, int cols) {
    // Successive scans take turns with these, so that each needs only one barrier.
    __shared__ Partials<State> partials[2];
    size_t start = size_t(blockIdx.x) * cols;
    x += start;
    y += start;

    // The row begins `skew` elements into a piece, so rows of any length get 16-byte accesses.
    int skew = start % WIDTH;
    int pieces = (skew + cols + WIDTH - 1) / WIDTH;
    int threads = blockDim.x;
    auto column = [&](int first_piece) {
        int piece = first_piece + threadIdx.x;
        return WIDTH * (REVERSE ? pieces - 1 - piece : piece) - skew;
    };

    wait_for_previous();
    let_next_begin();
    State carry = identity();
    int turn = 0;
    for (int tile = 0; tile < pieces; tile += PIECES * threads) {
        // All of a tile's loads are in flight before the first is used.
        Packed<Element> loaded[PIECES];
#pragma unroll
        for (int p = 0; p < PIECES; p++) {
            loaded[p] = load_piece(x, column(tile + p * threads), cols);
        }
#pragma unroll
        for (int p = 0; p < PIECES; p++) {
            if (tile + p * threads >= pieces) break;
            int col = column(tile + p * threads);
            Floats<WIDTH> scanned = scan_piece(widen(loaded[p]), col, cols, carry, partials[turn]);
            store_piece(y, col, cols, scanned);
            turn ^= 1;
        }
    }
}

// The backward of RMSNorm, which reduces along both rows and columns. With n = x * rstd:
//     dx = rstd * (dy * weight - n * mean(dy * weight * n)), where the mean is over the row;
//     dweight = the sum of dy * n over all rows.
//
// A persistent block takes every gridDim.x-th row, reads it once, and keeps its own column sums in
// registers. A second kernel adds the blocks' sums in a fixed order. There are no atomics, so the
// result is deterministic on GPUs with the same number of SMs. The arithmetic is in fp32.
//
// Requires sm_80 or later, and contiguous tensors that are aligned to 16 bytes. A row may have any
// length up to 16 * PIECES KiB, which is 16,384 columns of bf16 at PIECES = 2. It is fastest at a
// multiple of 16 bytes. A row has at least a warp, so rows of under 1 KiB leave lanes idle.
//
// To adapt it, change row_term(), input_gradient() and column_term(). For LayerNorm, load the mean
// as rstd is loaded, and let n = (x - mean) * rstd. Sum dy * weight along the row too, with its own
// Partials, and subtract its mean inside dx's bracket. dbias is a second column sum, of dy.
//
// hone: entry = rmsnorm_backward
// hone: args = dy, x, weight, rstd, dx, dweight, rows, cols, SMS, workspace, stream
// hone: workspace = SMS * max(THREADS_PER_SM, 1024) * PIECES * 32
// hone: arch = sm_80+
// hone: knob PIECES = 2 in 1, 2
// hone: knob THREADS_PER_SM = 512 in 256, 512, 768, 1024
// hone: knob PREFETCH = 1 in 0, 1
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob STORES = 0 in 0, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: require cols <= 8192 * PIECES
#include <algorithm>
#include <hone/launch.cuh>
#include <hone/reduce.cuh>
#include <hone/vector.cuh>

using namespace hone;

using Element = __nv_bfloat16;  // or __half, or float

// What one element adds to its row's sum. It must be 0 past the row's end, where dy, x and weight
// are 0.
__device__ float row_term(float dy, float x, float weight, float rstd) {
    return dy * weight * (x * rstd);
}

__device__ float input_gradient(float dy, float x, float weight, float rstd, float row_mean) {
    return rstd * (dy * weight - x * rstd * row_mean);
}

// What one element adds to its column's sum.
__device__ float column_term(float dy, float x, float rstd) { return dy * (x * rstd); }

// A thread holds PIECES pieces of a row, each of WIDTH elements. If rows are Aligned to 16 bytes,
// a piece is one access. If not, its elements lie 32 apart, so that a warp's accesses coalesce.
constexpr int WIDTH = 16 / sizeof(Element);

template <bool Aligned>
__device__ int column(int piece, int i) {
    int slot = piece * blockDim.x + threadIdx.x;
    int lane = threadIdx.x % 32;
    return Aligned ? slot * WIDTH + i : (slot - lane) * WIDTH + lane + 32 * i;
}

template <bool Aligned>
__device__ bool inside(int piece, int i, int cols) {
    return column<Aligned>(piece, Aligned ? 0 : i) < cols;
}

// Elements past the row's end are zeros.
template <bool Aligned, Cache Policy = Cache::Usual>
__device__ Packed<Element> load_piece(const Element *row, int piece, int cols) {
    if constexpr (Aligned) {
        if (!inside<true>(piece, 0, cols)) return {};
        return load<WIDTH, Policy>(row + column<true>(piece, 0));
    } else {
        const Element *from = row + column<false>(piece, 0);
        Element elements[WIDTH];
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            elements[i] = inside<false>(piece, i, cols) ? from[32 * i] : Element{};
        }
        Packed<Element> packed;
        memcpy(&packed, elements, sizeof packed);
        return packed;
    }
}

template <bool Aligned>
__device__ void store_piece(Element *row, int piece, int cols, Floats<WIDTH> values) {
    if constexpr (Aligned) {
        if (!inside<true>(piece, 0, cols)) return;
        store<Cache(STORES)>(row + column<true>(piece, 0), narrow<Element>(values));
    } else {
        Element *to = row + column<false>(piece, 0);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) {
            if (inside<false>(piece, i, cols)) to[32 * i] = Element(values[i]);
        }
    }
}

// The first stage writes dx, and one row of `block_sums` for each block.
template <bool Aligned>
__global__ void __launch_bounds__(1024)
backward_rows(const Element *dy, const Element *x, const Element *weight, const float *rstd,
              Element *dx, float *block_sums, int rows, int cols) {
    // Successive rows take turns with these, so that each needs only one barrier.
    __shared__ Partials<float> partials[2];
    wait_for_previous();

    Floats<WIDTH> column_sums[PIECES] = {};
    int turn = 0;
    for (int row = blockIdx.x; row < rows; row += gridDim.x) {
        size_t start = size_t(row) * cols;
        float scale = rstd[row];
        Packed<Element> dys[PIECES];
        Packed<Element> xs[PIECES];
        Packed<Element> weights[PIECES];
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            dys[piece] = load_piece<Aligned, Cache(LOADS)>(dy + start, piece, cols);
            xs[piece] = load_piece<Aligned, Cache(LOADS)>(x + start, piece, cols);
            weights[piece] = load_piece<Aligned>(weight, piece, cols);
        }
        // This keeps memory busy during the reduction, and takes no registers.
        if (PREFETCH && Aligned && threadIdx.x == 0 && row + gridDim.x < rows) {
            size_t next = start + size_t(gridDim.x) * cols;
            prefetch_into_l2(dy + next, cols * sizeof(Element));
            prefetch_into_l2(x + next, cols * sizeof(Element));
        }

        float row_sum = 0;
#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            Floats<WIDTH> grads = widen(dys[piece]);
            Floats<WIDTH> values = widen(xs[piece]);
            Floats<WIDTH> gains = widen(weights[piece]);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                row_sum += row_term(grads[i], values[i], gains[i], scale);
                column_sums[piece][i] += column_term(grads[i], values[i], scale);
            }
        }
        float row_mean = block_butterflies(row_sum, Sum{}, partials[turn]) * (1.0f / cols);
        turn ^= 1;

#pragma unroll
        for (int piece = 0; piece < PIECES; piece++) {
            Floats<WIDTH> grads = widen(dys[piece]);
            Floats<WIDTH> values = widen(xs[piece]);
            Floats<WIDTH> gains = widen(weights[piece]);
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                grads[i] = input_gradient(grads[i], values[i], gains[i], scale, row_mean);
            }
            store_piece<Aligned>(dx + start, piece, cols, grads);
        }
    }
    let_next_begin();

    float *sums = block_sums + size_t(blockIdx.x) * cols;
#pragma unroll
    for (int piece = 0; piece < PIECES; piece++) {
#pragma unroll
        for (int i = 0; i < WIDTH; i += Aligned ? 4 : 1) {
            if (!inside<Aligned>(piece, i, cols)) continue;
            float *to = sums + column<Aligned>(piece, i);
            const float *from = &column_sums[piece][i];
            if (Aligned) store(to, narrow<float>(Floats<4>{from[0], from[1], from[2], from[3]}));
            else *to = from[0];
        }
    }
}

// The second stage. A block of 32 x 32 threads takes 32 columns.
__global__ void __launch_bounds__(1024)
sum_columns(const float *block_sums, Element *dweight, int blocks, int cols) {
    __shared__ float tile[32][33];  // padded, so that a column lies in 32 banks
    wait_for_previous();
    let_next_begin();

    int col = blockIdx.x * 32 + threadIdx.x;
    float sum = 0;
    if (col < cols) {
#pragma unroll 8
        for (int block = threadIdx.y; block < blocks; block += 32) {
            sum += block_sums[size_t(block) * cols + col];
        }
    }
    tile[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();

    // Transposed, each warp holds the 32 sums of one column.
    float total = warp_butterfly(tile[threadIdx.x][threadIdx.y], Sum{});
    int warp_col = blockIdx.x * 32 + threadIdx.y;
    if (threadIdx.x == 0 && warp_col < cols) dweight[warp_col] = Element(total);
}

void rmsnorm_backward(const Element *dy, const Element *x, const Element *weight, const float *rstd,
                      Element *dx, Element *dweight, int rows, int cols, int sms, void *workspace,
                      cudaStream_t stream) {
    constexpr int PER_WARP = 32 * PIECES * WIDTH;
    int threads = 32 * ((cols + PER_WARP - 1) / PER_WARP);
    int blocks = std::min(rows, sms * std::max(1, THREADS_PER_SM / threads));
    float *block_sums = static_cast<float *>(workspace);

    Launch first = {dim3(blocks), dim3(threads)};
    first.dependent = DEPENDENT;
    auto kernel = cols % WIDTH == 0 ? backward_rows<true> : backward_rows<false>;
    first(stream, kernel, dy, x, weight, rstd, dx, block_sums, rows, cols);

    Launch second = {dim3((cols + 31) / 32), dim3(32, 32)};
    second.dependent = DEPENDENT;
    second(stream, sum_columns, block_sums, dweight, blocks, cols);
}

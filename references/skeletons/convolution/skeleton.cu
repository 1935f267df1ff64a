// y = epilogue(conv2d(x, w)), as an implicit GEMM summed in fp32. Here the epilogue is bias + ReLU.
// Tensors are bf16, or fp32 that is multiplied as tf32, and channels-last: x is [batch, height,
// width, channels], w is [filters, taps down, taps across, channels], and y is [pixels, filters].
//
// It needs Hopper, dense tensors aligned to 16 bytes, channels and filters in multiples of 16
// bytes, a stride of at most 8, and no groups. Sizes need not be multiples of the tiles, but a
// layer with far under 128 bytes of channels, such as a network's first, multiplies mostly zeros.
//
// To adapt it, change `Epilogue`, and `conv2d` and `hone_launch`, which pass the task's arguments.
//
// TMA cannot gather NCHW inputs. If you can, keep a network channels-last between its layers, and
// permute its weights once. If not, transpose x and w into a workspace first, padding the channels
// with zeros. An NCHW y needs no transpose: have `store_sums` write each result straight to it.
//
// Blocks are persistent. One producer thread fills a ring of stages by TMA, each with one tap's
// channels for BLOCK_M pixels of y and BLOCK_N filters. Two consumer warpgroups multiply them.
// Keep BLOCK_N within the layer's filters: 256 x 64 suits 64 of them, and 128 x 256 suits 256.
//
// hone: arch = sm_90
// hone: knob BLOCK_M = 256 in 128, 256
// hone: knob BLOCK_N = 128 in 64, 128, 256
// hone: knob STAGES = 4 in 3, 4, 6
// hone: require BLOCK_M * BLOCK_N <= 32768 && STAGES * (BLOCK_M + BLOCK_N) <= 1536
#include <hone.h>

#include <hone/im2col.cuh>
#include <hone/launch.cuh>
#include <hone/wgmma.cuh>

using namespace hone;

// Gives y[pixel, filter] from its sum. `pixel` counts through y's images, rows and columns. The
// indices are always inside y. It may be called twice for an element, so it must not write memory.
template <class Element>
struct Epilogue {
    const Element *bias;

    __device__ float operator()(float sum, int pixel, int filter) const {
        float value = sum + float(bias[filter]);
        return value < 0 ? 0 : value;  // Unlike fmaxf, this keeps a NaN.
    }
};

constexpr int CONSUMER_WARPS = 8;
constexpr int THREADS = 32 * CONSUMER_WARPS + 128;
constexpr int SLABS = BLOCK_M / 128;  // Each consumer warpgroup has so many slabs of 64 pixels.
constexpr int ROW_BYTES = 128;        // Of every tile in shared memory: the width of TMA's swizzle.
template <class Element>
constexpr int ROW_ELEMENTS = ROW_BYTES / sizeof(Element);

struct Stage {
    char x[BLOCK_M][ROW_BYTES];
    char w[BLOCK_N][ROW_BYTES];
};

struct Shared {
    Stage stages[STAGES];
    char staging[CONSUMER_WARPS][2][16 * ROW_BYTES];
    Mbarrier full[STAGES];
    Mbarrier empty[STAGES];
};

__host__ __device__ constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

struct Shape {
    int batch, height, width, channels, filters;
    Window down, across;
    int taps = down.taps * across.taps;
    int y_height = down.outputs(height);
    int y_width = across.outputs(width);
    int pixels = batch * y_height * y_width;
    int tiles_n = cdiv(filters, BLOCK_N);
    int tiles = cdiv(pixels, BLOCK_M) * tiles_n;
};

template <class Element>
struct Params : Shape {
    CUtensorMap x, w, y;
    Epilogue<Element> epilogue;
};

// Calls work(pixel, filter) for each of this block's tiles.
template <class Work>
__device__ __forceinline__ void for_each_tile(const Shape &p, Work work) {
    for (int tile = blockIdx.x; tile < p.tiles; tile += gridDim.x)
        work(tile / p.tiles_n * BLOCK_M, tile % p.tiles_n * BLOCK_N);
}

// TMA gives zeros outside x and w, so neither the padding nor ragged tiles need masks.
template <class Element>
__device__ __forceinline__ void produce(Shared &shared, const Params<Element> &p) {
    Turn<STAGES> turn;
    for_each_tile(p, [&](int pixel, int filter) {
        Corner corner;
        corner.image = pixel / p.y_width / p.y_height;
        corner.top = p.down.start(pixel / p.y_width % p.y_height);
        corner.left = p.across.start(pixel % p.y_width);
        // The taps read nearly the same bytes of x, so they are the inner loop, and hit in L2.
        for (int channel = 0; channel < p.channels; channel += ROW_ELEMENTS<Element>) {
            for (int tap = 0; tap < p.taps; tap++) {
                int dy = tap / p.across.taps * p.down.dilation;
                int dx = tap % p.across.taps * p.across.dilation;
                // Past the last channel, w's tile runs into the next tap, but x's holds zeros.
                int k = tap * p.channels + channel;
                Stage &stage = shared.stages[turn.stage];
                Mbarrier &full = shared.full[turn.stage];
                shared.empty[turn.stage].wait(turn.parity ^ 1);
                full.arrive_expecting(sizeof(Stage));
                load_im2col_tile(stage.x, p.x, corner, dy, dx, channel, full);
                load_tile(stage.w, p.w, filter, k, full);
                turn.advance();
            }
        }
    });
}

// A warp has 16 pixels of a slab. Each thread has pairs of adjacent filters, and this is where its
// sum[i] and sum[i + 1] lie among them, for an even i.
__device__ inline int pair_row(int i) { return threadIdx.x % 32 / 4 + i / 2 % 2 * 8; }
__device__ inline int pair_column(int i) { return threadIdx.x % 4 * 2 + i / 4 * 8; }

// Each warp stores its pixels 128 bytes at a time, through two buffers that it uses in turn.
template <class Element>
__device__ __forceinline__ void store_sums(Shared &shared, Turn<2> &turn, const Params<Element> &p,
                                           const float (&sum)[BLOCK_N / 2], int pixel, int filter) {
    constexpr int width = ROW_ELEMENTS<Element>;
    bool is_leader = threadIdx.x % 32 == 0;
#pragma unroll
    for (int first = 0; first < BLOCK_N; first += width) {
        Packed<Element, 2> pairs[width / 4];
#pragma unroll
        for (int i = 0; i < width / 2; i += 2) {
            // What is outside y is computed with clamped indices, and TMA then drops it.
            int y_pixel = min(pixel + pair_row(i), p.pixels - 1);
            int y_filter = min(filter + first + pair_column(i), p.filters - 2);
            float left = p.epilogue(sum[first / 2 + i], y_pixel, y_filter);
            float right = p.epilogue(sum[first / 2 + i + 1], y_pixel, y_filter + 1);
            pairs[i / 2] = narrow<Element>(Floats<2>{left, right});
        }
        char *buffer = shared.staging[threadIdx.x / 32][turn.stage];
        if (is_leader) wait_for_stores<1>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < width / 2; i += 2) {
            int offset = swizzled(pair_row(i), pair_column(i) * sizeof(Element));
            store(reinterpret_cast<Element *>(buffer + offset), pairs[i / 2]);
        }
        publish_shared();
        __syncwarp();
        if (is_leader) store_tile(p.y, pixel, filter + first, buffer);
        turn.advance();
    }
}

template <class Element>
__device__ __forceinline__ void consume(Shared &shared, const Params<Element> &p) {
    // The shuffle shows the compiler that this is uniform, as wgmma's descriptors must be.
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    bool is_leader = threadIdx.x % 32 == 0;
    int top = warp / 4 * SLABS * 64;
    int steps = p.taps * cdiv(p.channels, ROW_ELEMENTS<Element>);
    Turn<STAGES> turn;
    Turn<2> staging_turn;
    for_each_tile(p, [&](int pixel, int filter) {
        float sums[SLABS][BLOCK_N / 2];
        int previous = 0;
        for (int step = 0; step < steps; step++) {
            Stage &stage = shared.stages[turn.stage];
            shared.full[turn.stage].wait(turn.parity);
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                multiply_tiles<Element>(sums[slab], stage.x[top + 64 * slab], stage.w, step > 0);
            // This step's products stay in flight, so the tensor cores do not idle between stages.
            wait_for_products<SLABS>();
            if (is_leader && step > 0) shared.empty[previous].arrive();
            previous = turn.stage;
            turn.advance();
        }
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) wait_for_sum(sums[slab]);
        if (is_leader) shared.empty[previous].arrive();
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            int warp_pixel = pixel + top + 64 * slab + warp % 4 * 16;
            store_sums(shared, staging_turn, p, sums[slab], warp_pixel, filter);
        }
    });
    if (is_leader) wait_for_stores();
}

template <class Element>
__global__ void __launch_bounds__(THREADS, 1) convolve(const __grid_constant__ Params<Element> p) {
    extern __shared__ char memory[];
    Shared &shared = aligned_for_tiles<Shared>(memory);
    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(CONSUMER_WARPS);
    }
    __syncthreads();
    wait_for_previous();
    let_next_begin();

    // The producer's warpgroup gives its registers to the consumers.
    if (threadIdx.x < 32 * CONSUMER_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        consume(shared, p);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (threadIdx.x == 32 * CONSUMER_WARPS) produce(shared, p);
    }
}

// The task's first arguments are x, w, bias and y.
template <class Element>
cudaError_t conv2d(const hone_arg *args, const Shape &s, cudaStream_t stream) {
    auto x = static_cast<const Element *>(args[0].data);
    auto w = static_cast<const Element *>(args[1].data);
    auto bias = static_cast<const Element *>(args[2].data);
    auto y = static_cast<Element *>(args[3].data);
    Params<Element> p = {s};
    p.x = im2col_map(x, s.batch, s.height, s.width, s.channels, s.down, s.across, BLOCK_M);
    p.w = operand_map(w, s.filters, s.taps * s.channels, BLOCK_N);
    p.y = tile_map(y, s.pixels, s.filters, 16);
    p.epilogue = {bias};

    int device, sms;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device);
    unsigned blocks = min(s.tiles, sms);
    Launch launch = {blocks, THREADS, sizeof(Shared) + 1024, /* cluster */ 1, /* dependent */ true};
    return launch(stream, convolve<Element>, p);
}

// After its tensors, the task has a stride, a padding and a dilation, each for both axes.
int hone_launch(const hone_call *call) {
    const hone_arg *args = call->args;
    const int64_t *x = args[0].shape;
    const int64_t *w = args[1].shape;
    Window down = {int(w[1]), int(args[4].integer), int(args[5].integer), int(args[6].integer)};
    Window across = {int(w[2]), down.stride, down.padding, down.dilation};
    Shape shape = {int(x[0]), int(x[1]), int(x[2]), int(x[3]), int(w[0]), down, across};
    auto stream = static_cast<cudaStream_t>(call->stream);
    switch (args[0].dtype) {
        case HONE_BF16: return conv2d<__nv_bfloat16>(args, shape, stream);
        case HONE_FP32: return conv2d<float>(args, shape, stream);
        default: return cudaErrorInvalidValue;
    }
}

// hone: arch = sm_80+
// hone: grid = max(1, min(min(cdiv(length, 16 * WARPS), 16), BLOCKS * SMS / (8 * batch))), 8 * batch
// hone: block = 32 * WARPS; dependent = DEPENDENT
// hone: workspace = 2048 + 8 * batch * 16 * 2080
// hone: knob WARPS = 8 in 4, 8, 16
// hone: knob BLOCKS = 1 in 1, 2, 4
// hone: knob LOADS = 0 in 0, 1, 2
// hone: knob DEPENDENT = 1 in 0, 1
// hone: knob PREFETCHED_STEPS = 1 in 0, 1, 2
// hone: require WARPS * BLOCKS <= 16
#include <hone/launch.cuh>
#include <hone/mma.cuh>
#include <hone/reduce.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

constexpr int heads = 4, dims = 128, step = 16 * WARPS;
constexpr float lowest = -3e38f, to_base_2 = 1.442695041f * 0.08838834765f;

// Attention over some of the tokens, not yet divided by its mass. Scores are in base 2.
struct alignas(16) Part { float sum[heads][dims], top[heads], mass[heads]; };
struct Workspace { unsigned arrivals[512]; Part parts[1]; };
static_assert(sizeof(Part) == 2080);

// One thread's share of several parts taken together: four neighbouring dimensions of one head.
struct Share {
    Floats<4> sum = {};
    float top = lowest, mass = 0;

    // Every load is issued before any is waited for. Lane i weighs part i.
    template <Cache Policy, int Most>
    __device__ void gather(const Part *parts, int count, int head, int dim) {
        int lane = threadIdx.x % 32;
        const Part &own = parts[min(lane, count - 1)];
        float its_top = widen(load<1, Policy>(&own.top[head]))[0], its_mass = widen(load<1, Policy>(&own.mass[head]))[0];
        Floats<4> sums[Most];
#pragma unroll
        for (int i = 0; i < Most; i++) sums[i] = widen(load<4, Policy>(&parts[min(i, count - 1)].sum[head][dim]));

        top = warp_butterfly(its_top, Max{});
        float weight = lane < count ? exp2f(its_top - top) : 0;
        mass = warp_butterfly(its_mass * weight, Sum{});
#pragma unroll
        for (int i = 0; i < Most; i++) {
            float its_weight = __shfl_sync(~0u, weight, i);
#pragma unroll
            for (int j = 0; j < 4; j++) sum[j] += sums[i][j] * its_weight;
        }
    }
};

// One warp's part, over 16 tokens in every `step`. K and V go straight from memory into fragments: the order of the dimensions
// within a product does not matter, so each lane takes 16 bytes that lie together.
__device__ void attend(const bf16 *q, const bf16 *k, const bf16 *v, int first, int end, Part &part) {
    int group = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
    Packed<bf16> query[4] = {};
#pragma unroll
    for (int j = 0; j < 4; j++)
        if (group < heads) query[j] = load<8>(q + group * dims + 32 * j + 8 * place);

    // The sums are transposed: sum[e] has dimensions 8 group + e and 64 more, of heads 2 place and the next.
    float sum[8][4] = {}, top = lowest, mass = 0;
    for (int token = first; token < end; token += step) {
        auto row = [&](int offset) { return min(token + offset, end - 1) * dims; };
        auto own_token = [&](int i) { return 2 * place + i % 2 + i / 2 * 8; };
        Packed<bf16> keys[2][4], values[4][2];
#pragma unroll
        for (int i = 0; i < 8; i++) keys[i / 4][i % 4] = load<8, Cache(LOADS)>(k + row(i / 4 * 8 + group) + i % 4 * 32 + 8 * place);
#pragma unroll
        for (int i = 0; i < 8; i++) values[i / 2][i % 2] = load<8, Cache(LOADS)>(v + row(own_token(i / 2)) + i % 2 * 64 + 8 * group);

        // The upper rows of the left operand have the first half of a lane's 16 bytes, and the lower rows the second. Half of
        // each product is then of no use, but rows of zeros would take 16 more registers.
        Floats<4> weights;
#pragma unroll
        for (int tile = 0; tile < 2; tile++) {
            float upper[4] = {}, lower[4] = {};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const uint32_t *own = query[j].word, *key = keys[tile][j].word, left[4] = {own[0], own[2], own[1], own[3]};
                mma_16x8x16<bf16>(upper, left, {key[0], key[1]});
                mma_16x8x16<bf16>(lower, left, {key[2], key[3]});
            }
            weights[2 * tile] = upper[0] + lower[2], weights[2 * tile + 1] = upper[1] + lower[3];
        }

        float new_top = top;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            weights[i] = token + own_token(i) < end ? weights[i] * to_base_2 : -INFINITY;
            new_top = fmaxf(new_top, weights[i]);
        }
        new_top = warp_butterfly<4>(new_top, Max{});
        float decay = exp2f(top - new_top);
        top = new_top, mass *= decay;
#pragma unroll
        for (float &weight : weights.value) mass += weight = exp2f(weight - top);
        Packed<bf16, 4> rounded = narrow<bf16>(weights);

        float decays[2] = {__shfl_sync(~0u, decay, 8 * place), __shfl_sync(~0u, decay, 8 * place + 4)};
#pragma unroll
        for (int e = 0; e < 8; e++) {
            auto two_tokens = [&](int i, int half) {
                return __byte_perm(values[i][half].word[e / 2], values[i + 1][half].word[e / 2], e % 2 ? 0x7632 : 0x5410);
            };
#pragma unroll
            for (int i = 0; i < 4; i++) sum[e][i] *= decays[i % 2];
            mma_16x8x16<bf16>(sum[e], {two_tokens(0, 0), two_tokens(0, 1), two_tokens(2, 0), two_tokens(2, 1)}, rounded.word);
        }
    }

    mass = warp_butterfly<4>(mass, Sum{});
    if (group < heads && place == 0) part.top[group] = top, part.mass[group] = mass;
    if (2 * place < heads) {
#pragma unroll
        for (int i = 0; i < 32; i++) part.sum[2 * place + i / 8 % 2][i / 16 * 64 + 8 * group + i % 8] = sum[i % 8][i / 8];
    }
}

// The blocks along x split one KV head's tokens. The last of them to finish joins their parts, in their own order.
__global__ void __launch_bounds__(32 * WARPS, BLOCKS)
decode_attention(const bf16 *q, const bf16 *k, const bf16 *v, bf16 *out, int batch, int length, Workspace *workspace) {
    __shared__ Part of_warps[WARPS];
    __shared__ bool is_last;
    int splits = gridDim.x, warp = threadIdx.x / 32;
    int span = ((length + splits - 1) / splits + 15) / 16 * 16, first = blockIdx.x * span, end = min(first + span, length);
    q += blockIdx.y * heads * dims, out += blockIdx.y * heads * dims;
    k += size_t(blockIdx.y) * length * dims, v += size_t(blockIdx.y) * length * dims;
    if (DEPENDENT && PREFETCHED_STEPS > 0 && threadIdx.x < 2 && first < end)
        prefetch_into_l2((threadIdx.x ? v : k) + first * dims, min(PREFETCHED_STEPS * step, end - first) * dims * 2);
    wait_for_previous();
    let_next_begin();

    attend(q, k, v, first + 16 * warp, end, of_warps[warp]);
    __syncthreads();

    int head = warp, dim = threadIdx.x % 32 * 4;
    Share share;
    if (head < heads) share.gather<Cache::Usual, WARPS>(of_warps, WARPS, head, dim);
    if (splits > 1) {
        Part *parts = workspace->parts + blockIdx.y * splits, &own = parts[blockIdx.x];
        if (head < heads) store(&own.sum[head][dim], narrow<float>(share.sum));
        if (head < heads && dim == 0) own.top[head] = share.top, own.mass[head] = share.mass;
        __syncthreads();
        if (threadIdx.x == 0) {
            // The count wraps to zero, ready for the next call.
            unsigned earlier;
            asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier) : "l"(&workspace->arrivals[blockIdx.y]), "r"(splits - 1) : "memory");
            is_last = earlier == splits - 1;
        }
        __syncthreads();
        if (!is_last) return;
        share = {};
        if (head < heads) share.gather<Cache::SkipL1, 16>(parts, splits, head, dim);
    }
    if (head >= heads) return;
#pragma unroll
    for (float &value : share.sum.value) value /= share.mass;
    store(out + head * dims + dim, narrow<bf16>(share.sum));
}

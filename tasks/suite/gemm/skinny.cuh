// For few rows of a, where the time goes to reading b. The operands change places, since wgmma always takes 64 rows of its left one.
#pragma once
#include <hone/cluster.cuh>
#include <hone/launch.cuh>
#include <hone/tma.cuh>
#include <hone/wgmma.cuh>

using namespace hone;
using bf16 = __nv_bfloat16;

// As load_tile, for what is not read again: it is the first to leave L2.
__device__ inline void load_tile_once(void *to, const CUtensorMap &map, int row, int column, Mbarrier &arrived) {
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                 "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1, {%2, %3}], [%4], policy; }"
                 ::"r"(shared_address(to)), "l"(&map), "r"(column), "r"(row), "r"(shared_address(&arrived)) : "memory");
}

template <class Shape>
__global__ void __launch_bounds__(Shape::threads)
skinny(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, bf16 *c, int m, int n, int k) {
    extern __shared__ char memory[];
    Shape::run(aligned_for_tiles<typename Shape::Shared>(memory), a, b, c, m, n, k);
}

// A block takes Tokens rows of a, and 64 rows of b for each of its Groups. A cluster of Split blocks shares out k.
// A stage is Depth tiles along k.
template <int Tokens, int Groups, int Split, int Depth, int Stages, bool Dependent>
struct Skinny {
    static constexpr int features = 64 * Groups, consumers = 128 * Groups, threads = consumers + 32;
    struct Stage { bf16 b[Depth][features][64], a[Depth][Tokens][64]; };
    struct Shared {
        union {
            Stage stages[Stages];
            // Padded, so that a fragment's columns fall in different banks.
            float sums[Tokens][features + 4];
        };
        Mbarrier full[Stages], empty[Stages];
    };

    static void launch(const bf16 *a, const bf16 *b, bf16 *c, int m, int n, int k, cudaStream_t stream) {
        dim3 grid(Split, (n + features - 1) / features, (m + Tokens - 1) / Tokens);
        Launch{grid, threads, sizeof(Shared) + 1024, Split, Dependent}(
            stream, skinny<Skinny>, tile_map(a, m, k, Tokens), tile_map(b, n, k, features), c, m, n, k);
    }

    static __device__ void run(Shared &shared, const CUtensorMap &a, const CUtensorMap &b, bf16 *c, int m, int n, int k) {
        int feature = blockIdx.y * features, token = blockIdx.z * Tokens;
        int steps = (k + 64 * Depth * Split - 1) / (64 * Depth * Split), first = blockIdx.x * steps * 64 * Depth;
        if (threadIdx.x == consumers) {
            for (int stage = 0; stage < Stages; stage++) shared.full[stage].init(1), shared.empty[stage].init(consumers / 32);
            for (int tile = 0; Dependent && tile < Stages * Depth; tile++) prefetch_tile(b, feature, first + 64 * tile);
        }
        __syncthreads();
        wait_for_previous();
        let_next_begin();

        float sum[Tokens / 2];
        if (threadIdx.x == consumers) fetch(shared, a, b, token, feature, first, steps);
        if (threadIdx.x < consumers) multiply(shared, sum, steps);
        // The sums take the place of the tiles.
        __syncthreads();
        if (threadIdx.x < consumers) {
            int row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
#pragma unroll
            for (int i = 0; i < Tokens / 2; i++) shared.sums[i / 4 * 8 + column + i % 2][row + i / 2 % 2 * 8] = sum[i];
        }
        if (Split > 1) cluster_sync();
        else __syncthreads();
        join(shared, c + size_t(token) * n + feature, m - token, n - feature, n);
        // Only so that no block ends while another reads its sums. A full barrier would wait for the stores.
        if (Split > 1) cluster_arrive_relaxed(), cluster_wait();
    }

    static __device__ void fetch(Shared &shared, const CUtensorMap &a, const CUtensorMap &b, int token, int feature, int column, int steps) {
        Turn<Stages> turn;
        for (int step = 0; step < steps; step++, turn.advance()) {
            Mbarrier &full = shared.full[turn.stage];
            shared.empty[turn.stage].wait(turn.parity ^ 1);
            full.arrive_expecting(sizeof(Stage));
            for (int tile = 0; tile < Depth; tile++, column += 64) {
                if (THIN_ONCE && Tokens == 16) load_tile_once(shared.stages[turn.stage].b[tile], b, feature, column, full);
                else load_tile(shared.stages[turn.stage].b[tile], b, feature, column, full);
                load_tile(shared.stages[turn.stage].a[tile], a, token, column, full);
            }
        }
    }

    static __device__ __forceinline__ void multiply(Shared &shared, float (&sum)[Tokens / 2], int steps) {
        Turn<Stages> turn;
        for (int step = 0; step < steps; step++, turn.advance()) {
            Stage &stage = shared.stages[turn.stage];
            shared.full[turn.stage].wait(turn.parity);
#pragma unroll
            for (int tile = 0; tile < Depth; tile++)
                multiply_tiles<bf16>(sum, stage.b[tile][threadIdx.x / 128 * 64], stage.a[tile], step + tile > 0);
            // Memory is the limit, so a stage is handed back at once, and no products overlap.
            wait_for_sum(sum);
            if (threadIdx.x % 32 == 0) shared.empty[turn.stage].arrive();
        }
    }

    // Each block adds up its share of the tokens from all the blocks, by rank.
    static __device__ void join(Shared &shared, bf16 *c, int tokens_left, int features_left, int n) {
        for (int at = 4 * threadIdx.x; at < Tokens / Split * features; at += 4 * threads) {
            int token = blockIdx.x * (Tokens / Split) + at / features, feature = at % features;
            float *own = &shared.sums[token][feature];
            Floats<4> total = {};
#pragma unroll
            for (int rank = 0; rank < Split; rank++) {
                Floats<4> part = widen(load<4>(Split > 1 ? in_block(own, rank) : own));
#pragma unroll
                for (int i = 0; i < 4; i++) total[i] += part[i];
            }
            if (token < tokens_left && feature < features_left) store(c + size_t(token) * n + feature, narrow<bf16>(total));
        }
    }
};

// For many rows of a, where the time goes to arithmetic. Each block stays on its multiprocessor and takes tiles of 128 x 256: one
// warp fetches, and two warpgroups multiply. The blocks of a cluster lie above each other, and each fetches part of b for all.
#pragma once
#include <hone/cluster.cuh>
#include <hone/launch.cuh>
#include <hone/mma.cuh>
#include <hone/tma.cuh>
#include <hone/wgmma.cuh>

namespace square {

using namespace hone;
using bf16 = __nv_bfloat16;

constexpr int height = 128, width = 256, stages = 4, warps = 8, cluster = SQUARE_CLUSTER;

struct Stage { bf16 a[height][64], b[width][64]; };
struct Shared {
    Stage stage[stages];
    char outgoing[warps][2][16 * 128];
    Mbarrier full[stages], empty[stages];
};

// As store_tile, for what is not read again: it is the first to leave L2.
__device__ inline void store_tile_once(const CUtensorMap &map, int row, int column, const void *from) {
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
                 "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group.L2::cache_hint [%0, {%1, %2}], [%3], policy; cp.async.bulk.commit_group; }"
                 ::"l"(&map), "r"(column), "r"(row), "r"(shared_address(from)) : "memory");
}

// This block's tiles. They go down a band of rows before going right, so that those in flight share their operands in L2.
template <class Work>
__device__ __forceinline__ void for_each_tile(int m, int n, Work work) {
    int down = (m + height * cluster - 1) / (height * cluster), across = (n + width - 1) / width;
    for (int tile = blockIdx.x / cluster; tile < down * across; tile += gridDim.x / cluster) {
        int top = tile / (SQUARE_BAND * across) * SQUARE_BAND, within = tile - top * across, band = min(SQUARE_BAND, down - top);
        work(((top + within % band) * cluster + blockIdx.x % cluster) * height, within / band * width);
    }
}

__device__ void fetch(Shared &shared, const CUtensorMap &a, const CUtensorMap &b, int m, int n, int k) {
    Turn<stages> turn;
    int share = blockIdx.x % cluster * (width / cluster);
    // Every other wave goes through k backwards, and so begins with the part of a that is newest in L2.
    bool is_backwards = false;
    for_each_tile(m, n, [&](int row, int column) {
        for (int done = 0; done < k; done += 64, turn.advance()) {
            int depth = is_backwards ? (k - 1) / 64 * 64 - done : done;
            Stage &stage = shared.stage[turn.stage];
            Mbarrier &full = shared.full[turn.stage];
            shared.empty[turn.stage].wait(turn.parity ^ 1);
            full.arrive_expecting(sizeof(Stage));
            load_tile(stage.a, a, row, depth, full);
            if (cluster > 1) multicast_tile(stage.b[share], b, column + share, depth, full, (1 << cluster) - 1);
            else load_tile(stage.b, b, column, depth, full);
        }
        is_backwards ^= BACKWARDS;
    });
}

// Each warp sends its own 16 rows, 64 columns at a time, through two buffers.
__device__ __forceinline__ void send(Shared &shared, const CUtensorMap &c, int row, int column, const float (&sum)[width / 2]) {
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int part = 0; part < width / 64; part++) {
        char *buffer = shared.outgoing[warp][part % 2];
        if (lane == 0) wait_for_stores<1>();
        __syncwarp();
#pragma unroll
        for (int j = 0; j < 4; j++) {
            Floats<8> floats;
#pragma unroll
            for (int i = 0; i < 8; i++) floats[i] = sum[32 * part + 8 * j + i];
            store_fragments(buffer + swizzled(lane % 16, 32 * j + lane / 16 * 16), narrow<bf16>(floats).word);
        }
        publish_shared();
        __syncwarp();
        if (lane == 0) (C_ONCE ? store_tile_once : store_tile)(c, row + 16 * warp, column + 64 * part, buffer);
    }
}

__device__ __forceinline__ void multiply(Shared &shared, const CUtensorMap &c, int m, int n, int k) {
    Turn<stages> turn;
    int lane = threadIdx.x % 32, own_rows = __shfl_sync(~0u, threadIdx.x / 128 * 64, 0);
    auto hand_back = [&](int stage) {
        if (cluster > 1 && lane < cluster) shared.empty[stage].arrive_in_block(lane);
        if (cluster == 1 && lane == 0) shared.empty[stage].arrive();
    };
    for_each_tile(m, n, [&](int row, int column) {
        float sum[width / 2];
        int previous = 0;
        for (int depth = 0; depth < k; depth += 64, turn.advance()) {
            Stage &stage = shared.stage[turn.stage];
            shared.full[turn.stage].wait(turn.parity);
            multiply_tiles<bf16>(sum, stage.a[own_rows], stage.b, depth > 0);
            wait_for_products<1>();
            if (depth > 0) hand_back(previous);
            previous = turn.stage;
        }
        wait_for_sum(sum);
        hand_back(previous);
        send(shared, c, row, column, sum);
    });
    if (lane == 0) wait_for_stores();
}

__global__ void __launch_bounds__(32 * warps + 32, 1) kernel(
    const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, const __grid_constant__ CUtensorMap c, int m, int n, int k) {
    extern __shared__ char memory[];
    Shared &shared = aligned_for_tiles<Shared>(memory);
    if (threadIdx.x < stages) shared.full[threadIdx.x].init(1), shared.empty[threadIdx.x].init(warps * cluster);
    cluster_arrive_relaxed(), cluster_wait();
    wait_for_previous();
    let_next_begin();

    if (threadIdx.x < 32 * warps) multiply(shared, c, m, n, k);
    else if (threadIdx.x == 32 * warps) fetch(shared, a, b, m, n, k);
    // Until then, another block may still arrive at this one's barriers.
    __syncwarp();
    cluster_arrive_relaxed(), cluster_wait();
}

inline void launch(const bf16 *a, const bf16 *b, bf16 *c, int m, int n, int k, int multiprocessors, cudaStream_t stream) {
    int tiles = (m + height * cluster - 1) / (height * cluster) * ((n + width - 1) / width), room = multiprocessors / cluster;
    // As few clusters as need no more waves.
    int waves = (tiles + room - 1) / room, clusters = (tiles + waves - 1) / waves;
    Launch{unsigned(clusters * cluster), 32 * warps + 32, sizeof(Shared) + 1024, cluster, SQUARE_DEPENDENT}(
        stream, kernel, tile_map(a, m, k, height), tile_map(b, n, k, width / cluster), tile_map(c, m, n, 16), m, n, k);
}

}  // namespace square
